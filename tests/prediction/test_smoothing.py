import attrs
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core.cli import main

NOISE_STD = 0.1


def hide_samples(x):
    """Return `x` without a fifth of its samples, the last included, and their mask."""
    is_hidden = np.random.default_rng(1).random(x.shape[:2]) < 0.2
    is_hidden[:, 0] = False
    is_hidden[:, -1] = True
    return np.where(is_hidden[..., None], np.nan, x), is_hidden


def is_covered(estimate, truth):
    return (np.asarray(estimate.lower) <= truth) & (truth <= np.asarray(estimate.upper))


@pytest.fixture(scope="module")
def oscillation():
    """Slow sines and cosines, (subjects, samples, 2), and the same with noise."""
    angles = np.arange(601) * np.linspace(0.04, 0.042, 3)[:, None]
    signal = np.stack([np.sin(angles), np.cos(angles)], -1)
    return signal, np.random.default_rng(0).normal(signal, NOISE_STD)


def test_imputation_beats_interpolation_and_its_band_covers(model, x):
    visible, is_hidden = hide_samples(x)
    estimate = model.estimate_observations(visible)
    lines = np.stack([pd.DataFrame(series).interpolate() for series in visible])
    assert ((np.asarray(estimate) - x)[is_hidden] ** 2).mean() < ((lines - x)[is_hidden] ** 2).mean()
    assert 0.85 < is_covered(estimate, x)[is_hidden].mean() < 0.95


def test_the_predictor_agrees_with_a_forecast(model, x):
    predicted = np.asarray(model.estimate_observations(x, method="predictor"))[:, -1]
    np.testing.assert_allclose(predicted, np.asarray(model.forecast(x[:, :-1], 1))[:, 0], atol=0.1)


def test_each_method_denoises_a_chaotic_flow_more_than_the_last(lorenz_field):
    model, data = lorenz_field
    truth = np.asarray(model.generate(1500, noise=False))  # longer than a window of the training filter
    noise_std = np.sqrt(model.fitted.own.observation_variance) * model.fitted.own.scale
    noisy = np.random.default_rng(0).normal(truth, noise_std[:, None])
    estimates = [model.estimate_observations(noisy, method=method) for method in ("predictor", "filter", "smoother")]
    errors = [(((np.asarray(estimate) - truth) / noise_std[:, None])[:, 20:] ** 2).mean() for estimate in estimates]
    assert 0.2 > errors[0] > errors[1] > 2 * errors[2]
    assert is_covered(estimates[2], truth).mean() > 0.85
    states = model.estimate_states(data)
    observations = np.asarray(states) * model.fitted.own.scale[:, None] + model.fitted.own.offset[:, None]
    assert states.channels == ("z0", "z1", "z2")
    np.testing.assert_allclose(observations, model.estimate_observations(data))


def test_a_long_gap_in_a_chaotic_flow_has_a_bounded_band(lorenz_field):
    model, _ = lorenz_field
    truth = np.asarray(model.generate(2500, noise=False))
    visible = truth.copy()
    visible[:, 200:-200] = np.nan
    estimate = model.estimate_observations(visible)
    assert (estimate.upper.values - estimate.lower.values < 20 * truth.std((0, 1))).all()
    assert is_covered(estimate, truth).mean() > 0.75
    assert ((np.asarray(estimate) - truth)[:, -100:].std((0, 1)) < 0.05 * truth.std((0, 1))).all()


@pytest.mark.parametrize(
    "options",
    [
        {"preprocess": {"stride": 4, "smooth": 1}, "model": {"hidden": 16}},
        {"preprocess": {"embed": 2, "lag": 3}, "model": {"hidden": 16}, "obs": "linear", "drift": True},
    ],
    ids=["averaged", "embedded"],
)
def test_estimates_are_at_the_samples_and_causal(oscillation, quick_fit, options):
    signal, noisy = oscillation
    model = quick_fit(noisy, "deterministic", 20, **options)
    visible, _ = hide_samples(noisy)
    assert (np.asarray(model.estimate_observations(visible)) - signal).std() < 0.6 * NOISE_STD
    changed = noisy.copy()
    changed[:, 301:] += 0.2
    for method, stop in (("filter", 301), ("predictor", 302)):
        before, after = (np.asarray(model.estimate_observations(data, method=method)) for data in (noisy, changed))
        np.testing.assert_allclose(before[:, :stop], after[:, :stop], atol=1e-6)
    table = model.compute_log_likelihood(noisy)
    assert (table["observation_count"] == noisy[0].size).all()
    noise_entropy = np.log(2 * np.pi * np.e * NOISE_STD**2) / 2
    assert -0.6 < table["log_likelihood"].sum() / noisy.size + noise_entropy < 0.02


def test_a_model_with_internal_state_scores_as_its_own_filter(autoregressive, quick_fit):
    x = autoregressive(2, 60)
    model = quick_fit(x, updates=2, model={"name": "lstm", "latent": 3})
    results = model.fitted.own
    expected = -np.log(2 * np.pi * np.e * results.variance * results.scale**2).mean() / 2
    assert model.compute_log_likelihood(x)["log_likelihood"].sum() / x.size == pytest.approx(expected, abs=0.1)
    assert model.estimate_states(x).channels == ("z0", "z1", "z2")


def test_a_season_bounds_and_a_constant_channel_are_restored(autoregressive, quick_fit):
    season = 8 * np.sin(np.arange(200) * 2 * np.pi / 10)[:, None]
    x = (autoregressive(3) + season).clip(-9, 9)
    x[0, :, 1] = 2
    model = quick_fit(x, updates=5, preprocess={"season": 10, "bounds": (-9, 9)})
    visible, is_hidden = hide_samples(x)
    estimate = model.estimate_observations(visible)
    assert (np.asarray(estimate) - x)[is_hidden].std() < 1.5
    assert estimate.lower.values.min() == -9 and estimate.upper.values.max() == 9
    assert (estimate.lower["0"][:, 1] == 2).all() and (estimate.upper["0"][:, 1] == 2).all()
    assert model.compute_log_likelihood(x)["observation_count"].tolist() == [200, 400, 400]


def test_the_log_likelihood_is_in_the_units_of_the_data(model, x, quick_fit):
    table = model.compute_log_likelihood(x)
    unit_innovation_density = -np.log(2 * np.pi * np.e) / 2
    assert table["log_likelihood"].sum() / x.size == pytest.approx(unit_innovation_density, abs=0.06)
    scaled = quick_fit(1024 * x).compute_log_likelihood(1024 * x)
    np.testing.assert_allclose(scaled["log_likelihood"], table["log_likelihood"] - 400 * np.log(1024), atol=1)


def test_new_trials_keep_their_segments_and_are_independent(model, x):
    data = hdsr_core.Cohort.from_arrays({"4": [x[4, :30], x[4, 90:140]], "1": [x[1, :1]]})
    data = attrs.evolve(data, starts=[5, 70, 2])
    estimate = model.estimate_observations(data)
    assert estimate.subjects == ("4", "1")
    np.testing.assert_array_equal(estimate.lower.times, data.times)
    np.testing.assert_array_equal(estimate.offsets, data.offsets)
    np.testing.assert_allclose(estimate["4"][30:], model.estimate_observations({"4": x[4, 90:140]})["4"], atol=1e-4)


@pytest.mark.parametrize(("name", "value"), [("method", "smooth"), ("level", 1), ("level", "high")])
def test_invalid_options_are_rejected(model, x, name, value):
    with pytest.raises(hdsr_core.OptionError, match=name):
        model.estimate_states(x, **{name: value})


def test_the_command_writes_the_estimates_with_bands(model, x, tmp_path):
    model.save(tmp_path / "model.hdsr")
    hdsr_core.Cohort.from_arrays(x).write(tmp_path / "data.csv")
    paths = [str(tmp_path / name) for name in ("model.hdsr", "data.csv", "out.npz")]
    result = CliRunner().invoke(main, ["smooth", *paths[:2], "--method", "predictor", "--out", paths[2]])
    assert result.exit_code == 0, result.output
    expected = model.estimate_observations(x, method="predictor")
    np.testing.assert_allclose(hdsr_core.read(paths[2]).upper.values, expected.upper.values, atol=1e-3)
