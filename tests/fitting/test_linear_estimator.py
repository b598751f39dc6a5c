"""The linear state-space model on cohorts whose truth is known."""

import numpy as np
import pytest
from scipy import signal

import hdsr_core
from hdsr_core import DataError, OptionError, analysis


def simulate_autoregression(coefficient, shape, seed=0):
    noise = np.random.default_rng(seed).standard_normal((shape[0], 100 + shape[1], shape[2]))
    return signal.lfilter([1], [1, -coefficient], noise, axis=1)[:, 100:]


def fit_linear_model(x):
    return hdsr_core.build(model={"name": "var", "delays": 1}).fit(x, check=False)


def compute_coverage(model, x, context_length):
    forecast = model.forecast(x[:, :context_length], x.shape[1] - context_length)
    truth = x[:, context_length:]
    return ((np.asarray(forecast.lower) <= truth) & (truth <= np.asarray(forecast.upper))).mean((0, 2))


@pytest.fixture(scope="module")
def noise_groups():
    """Subjects with the same dynamics, whose levels differ, and of which the odd ones have a noisier last channel."""
    x = simulate_autoregression(0.3, (60, 80, 2))
    x[1::2, :, 1] *= 1.8
    x += np.arange(60)[:, None, None] % 2 * 5
    return x, hdsr_core.build().fit(x)


def test_default_keeps_level_and_noise_out_of_the_dynamics(noise_groups):
    x, model = noise_groups
    assert model.settings["model"]["name"] == "var"
    assert not model.check.has_nonlinear_evidence
    jacobians = analysis.mean_jacobian(model).to_numpy().reshape(60, 2, 2)
    np.testing.assert_allclose(jacobians[::2].mean(0), jacobians[1::2].mean(0), atol=0.01)
    np.testing.assert_allclose(jacobians.mean(0), 0.3 * np.eye(2), atol=0.04)
    generated = np.asarray(model.generate(1000))
    for group in (slice(0, None, 2), slice(1, None, 2)):
        np.testing.assert_allclose(generated[group].std(1).mean(0), x[group].std(1).mean(0), rtol=0.06)
        np.testing.assert_allclose(generated[group].mean((0, 1)), x[group].mean((0, 1)), atol=0.1)


def test_settings_and_saved_file_reproduce_the_model(noise_groups, tmp_path):
    x, model = noise_groups
    model.save(tmp_path / "model.hdsr")
    expected = np.asarray(model.forecast(x, 20).upper)
    for other in (hdsr_core.load(tmp_path / "model.hdsr"), hdsr_core.build(**model.settings).fit(x, check=False)):
        np.testing.assert_array_equal(other.features, model.features)
        np.testing.assert_array_equal(np.asarray(other.forecast(x, 20).upper), expected)


def test_each_subjects_inertia_is_better_than_least_squares_and_invariant_to_scale():
    coefficients = np.linspace(0.05, 0.6, 80)
    x = np.concatenate([simulate_autoregression(a, (1, 60, 1), seed) for seed, a in enumerate(coefficients)])
    model = fit_linear_model(x)
    estimates = analysis.mean_jacobian(model).to_numpy().ravel()
    least_squares = [np.polyfit(series[:-1], series[1:], 1)[0] for series in x[..., 0]]
    assert np.linalg.norm(estimates - coefficients) < 0.9 * np.linalg.norm(least_squares - coefficients)
    assert abs(np.corrcoef(model.features["f1"], coefficients)[0, 1]) > 0.7
    inferred = [analysis.mean_jacobian(model.infer(factor * x[:5])).to_numpy().ravel() for factor in (1, 3)]
    np.testing.assert_allclose(inferred[1], inferred[0], atol=1e-4)
    np.testing.assert_allclose(inferred[0], estimates[:5], atol=0.01)


def test_each_subject_has_its_own_observation_noise():
    states = simulate_autoregression(0.8, (30, 200, 1))
    noise_std = np.repeat([0.2, 1.5], 15)[:, None, None]
    x = states + noise_std * np.random.default_rng(1).standard_normal(states.shape)
    model = fit_linear_model(x)
    errors = ((np.asarray(model.estimate_observations(x)) - states) ** 2).reshape(2, -1).mean(1)
    assert errors[0] < 0.08  # one split for both groups gives over 0.2
    assert errors[1] < 0.4 * 1.5**2
    assert analysis.mean_jacobian(model).to_numpy().mean() == pytest.approx(0.8, abs=0.05)


def test_process_noise_is_correlated_across_channels():
    x = simulate_autoregression(0.5, (10, 150, 2)) @ np.array([[1, 0.8], [0, 0.6]])
    generated = fit_linear_model(x).generate(500).values
    assert np.corrcoef(generated.T)[0, 1] == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(("coefficient", "slope"), [(0.5, 0.1), (1, 0), (1, 0.3)])
def test_intervals_of_trends_and_random_walks_cover_at_long_horizons(coefficient, slope):
    x = simulate_autoregression(coefficient, (200, 400, 1))
    x += slope * np.linspace(0.5, 1.5, 200)[:, None, None] * np.arange(400)[:, None]
    coverage = compute_coverage(fit_linear_model(x[:, :100]), x, 100)[[0, 9, 99, 299]]
    assert ((coverage >= 0.8) & (coverage <= 0.97)).all(), coverage


@pytest.mark.parametrize("length", [3, 10])
def test_intervals_of_short_series_cover(length):
    x = simulate_autoregression(0.6, (500, length + 5, 1)) + np.random.default_rng(1).standard_normal((500, 1, 1))
    coverage = compute_coverage(hdsr_core.build().fit(x[:, :length]), x, length)
    assert ((coverage >= 0.8) & (coverage <= 0.97)).all(), coverage


@pytest.mark.parametrize("count", [1, 2, 3])
def test_forecast_follows_or_covers_a_final_jump(noise_groups, count):
    x, model = noise_groups
    shifted = x.copy()
    shifted[:, -count:] += 30
    forecast = model.forecast(shifted, 1)
    lower, upper = (np.asarray(band)[:, 0] - x.mean(1) for band in (forecast.lower, forecast.upper))
    assert np.median(upper) > 29
    assert np.median(lower) > 24 or np.median(lower) < 1


def test_exponential_growth_continues():
    rates = np.linspace(0.02, 0.04, 5)[:, None, None]
    x = np.exp(rates * np.arange(145)[:, None]) * np.random.default_rng(0).normal(1, 0.005, (5, 145, 1))
    forecast = np.asarray(hdsr_core.build().fit(x[:, :100]).forecast(x[:, :100], 45))
    np.testing.assert_allclose(forecast[:, -1], x[:, -1], rtol=0.3)


def test_double_well_is_detected_as_nonlinear_and_has_two_stable_points():
    rng = np.random.default_rng(0)
    x = np.ones((8, 3200))
    for step in range(1, 3200):
        x[:, step] = 1.05 * x[:, step - 1] - 0.05 * x[:, step - 1] ** 3 + 0.12 * rng.standard_normal(8)
    model = hdsr_core.build().fit(x[:, ::4, None])
    assert model.check.has_nonlinear_evidence
    stable = analysis.fixed_points(model).query("stable")["x0"].to_numpy().reshape(8, 2)
    np.testing.assert_allclose(np.sort(stable), np.tile([-1, 1], (8, 1)), atol=0.15)


def test_better_sharing_of_linear_weights_is_no_evidence_of_nonlinearity():
    """One coefficient serves all channels of a subject, which only the field's hierarchy can exploit."""
    x = np.concatenate(
        [simulate_autoregression(a, (1, 40, 3), seed) for seed, a in enumerate(np.linspace(0, 0.8, 128))]
    )
    model = hdsr_core.build().fit(x)
    assert model.check.nonlinear_gain < 0.01
    assert model.settings["model"]["name"] == "var"


def test_summary_names_a_fit_that_has_not_converged(noise_groups):
    x, model = noise_groups
    assert "not converged" not in model.summary()
    assert "not converged" in hdsr_core.build(model="var", trainer={"updates": 1}).fit(x, check=False).summary()


def test_unsupported_data_and_components_are_refused():
    x = simulate_autoregression(0.5, (20, 30, 2))
    with pytest.raises(DataError, match="No series has 3 samples"):
        hdsr_core.build().fit(x[:, :2])
    with pytest.raises(OptionError, match="needs a VAR model"):
        hdsr_core.build(model="shplrnn", trainer="linear-kalman").fit(x)
    with pytest.raises(OptionError, match="needs random effects"):
        hdsr_core.build(model="var", hier="mlp").fit(x)


def test_fit_with_drifting_features_is_tested_against_a_linear_model(autoregressive, short_fits):
    model = hdsr_core.build(drift=True, trainer={"updates": 20}).fit(autoregressive(4, 120, 1))
    assert np.isfinite(model.check.nonlinear_gain)
