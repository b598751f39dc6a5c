"""Teacher forcing's choice between a nonlinear, a linear and an integrated map for stochastic dynamics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import hdsr_core
from hdsr_core import OptionError, analysis


def simulate_autoregression(coefficient, shape):
    return lfilter([1], [1, -coefficient], np.random.default_rng(0).standard_normal(shape), axis=1)


def fit_model(data, dynamics="stochastic", **model):
    trainer = {"dynamics": dynamics, "updates": 150, "batch": 16}
    return hdsr_core.build(model, trainer=trainer, features=2).fit(data, check=False, progress=False)


def compute_coverage(model, x, context_length):
    forecast = model.forecast(x[:, :context_length], x.shape[1] - context_length)
    truth = x[:, context_length:]
    return ((np.asarray(forecast.lower) <= truth) & (truth <= np.asarray(forecast.upper))).mean((0, 2))


def test_groups_that_differ_only_in_noise_have_equal_couplings():
    x = simulate_autoregression(0.3, (60, 100, 4))
    x[1::2, :, 2:] *= 1.8
    model = fit_model(x)
    jacobians = analysis.mean_jacobian(model, steps=200).to_numpy().reshape(60, 16)
    assert model.settings["model"]["linear"]
    assert stats.ttest_ind(jacobians[::2], jacobians[1::2]).pvalue.min() > 0.05 / 16


def test_threshold_process_keeps_a_nonlinear_map():
    x = np.random.default_rng(0).standard_normal((16, 300, 1))
    for t in range(1, 300):
        x[:, t] += 0.8 * abs(x[:, t - 1])
    assert not fit_model(x).settings["model"]["linear"]


def test_trend_continues_beyond_the_range_of_the_data():
    x = simulate_autoregression(0.5, (16, 500, 2))
    x[..., 1] += np.linspace(0.05, 0.15, 16)[:, None] * np.arange(500)
    model = fit_model(x[:, :200])
    assert list(model.settings["model"]["integrated"]) == [1]
    assert np.asarray(model.forecast(x[:, :200], 300))[:, -1, 1].mean() == pytest.approx(x[:, -1, 1].mean(), rel=0.1)
    assert compute_coverage(model, x, 200)[-100:].mean() > 0.85


def test_interval_of_a_random_walk_widens():
    x = simulate_autoregression(1, (100, 450, 1))
    coverage = compute_coverage(fit_model(x[:, :150]), x, 150)[[0, 9, 99, 299]]
    assert ((coverage >= 0.8) & (coverage <= 0.97)).all()


def test_exponential_growth_continues():
    x = np.exp(np.linspace(0.02, 0.04, 5)[:, None, None] * np.arange(145)[:, None])
    samples = np.random.default_rng(0).normal(x[:, :100], 0.01)
    assert_allclose(np.asarray(fit_model(samples, None).forecast(samples, 45))[:, -1], x[:, -1], rtol=0.3)


def test_free_runs_of_activity_with_days_of_zeros_keep_their_spread():
    rng = np.random.default_rng(0)
    intensity = np.exp(simulate_autoregression(0.5, (8, 720, 1))) * (np.arange(720)[:, None] % 24 >= 7)
    is_worn = rng.random((8, 30, 1)) > np.linspace(0, 0.7, 8)[:, None, None]
    x = intensity * is_worn.repeat(24, 1)
    assert (np.asarray(fit_model(x).generate(2000)).std(1) < 2 * x.std(1)).all()


def test_free_runs_of_collinear_channels_keep_their_spread():
    x = simulate_autoregression(0.6, (8, 200, 2))
    x = np.concatenate([x, 2 * x[..., :1]], 2)
    assert_allclose(np.asarray(fit_model(x, linear=False).generate(2000)).std(1), x.std(1), rtol=0.25)


@pytest.mark.parametrize("options", [{"integrated": [2]}, {"integrated": [0], "linear": False}])
def test_invalid_unit_roots_are_rejected(options):
    with pytest.raises(OptionError, match="`integrated` is"):
        fit_model(simulate_autoregression(0.5, (4, 50, 2)), **options)
