"""Accuracy of small fits to known systems, and end-to-end fits to real recordings."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import hdsr_core
from hdsr_core import Cohort, build
from hdsr_core.cli import main


def test_lorenz_fit_is_deterministic_beats_the_baseline_and_recovers_rho():
    data = hdsr_core.simulate("lorenz63", steps=500, test_steps=1000).train
    model = build(features=1, model={"hidden": 48}, trainer={"updates": 400}).fit(data)
    assert model.settings["trainer"]["dynamics"] == "deterministic"
    assert model.summary().startswith("Prediction: better")
    assert model.features["f1"].corr(data.labels["rho"]) ** 2 > 0.98


@pytest.fixture(scope="module")
def linear_study(autoregressive):
    x = autoregressive(16, 400)
    return build(trainer={"updates": 200}).fit(x[:, :300]), x


def test_linear_process_is_fitted_as_stochastic_and_reported_as_linear(linear_study):
    model, _ = linear_study
    assert model.settings["trainer"]["dynamics"] == "stochastic"
    assert model.verdict.prediction in ("equal", "undetermined") and model.verdict.nonlinearity != "detected"
    assert not model.diagnostics["flagged"].any()
    assert np.corrcoef(model.features["f1"], np.arange(16))[0, 1] ** 2 > 0.8


def test_generated_series_match_each_subjects_std_and_autocorrelation(linear_study):
    generated = np.asarray(linear_study[0].generate(5000))
    ar_coefficients = np.linspace(0.3, 0.9, 16)
    np.testing.assert_allclose(generated.std(1).mean(1), (1 - ar_coefficients**2) ** -0.5, rtol=0.25)
    np.testing.assert_allclose([np.corrcoef(s[1:, 0], s[:-1, 0])[0, 1] for s in generated], ar_coefficients, atol=0.15)


@pytest.mark.parametrize(("level", "tolerance"), [(0.9, 0.04), (0.5, 0.06)])
def test_prediction_intervals_have_nominal_coverage(level, tolerance, linear_study):
    model, x = linear_study
    covered = []
    for end in range(300, 400, 5):
        forecast = model.forecast(x[:, :end], 5, level=level)
        truth = x[:, end : end + 5]
        covered.append((np.asarray(forecast.lower) <= truth) & (truth <= np.asarray(forecast.upper)))
    assert np.mean(covered) == pytest.approx(level, abs=tolerance)


def compute_holdout_result(data, **options):
    return build(trainer={"dynamics": "stochastic", "updates": 100, "batch": 8}, **options).fit(data).check


@pytest.mark.parametrize("options", [{}, {"season": 12}, {"embed": 3}, {"standardise": "subject"}], ids=str)
def test_holdout_error_on_white_noise_shows_no_leakage(options):
    check = compute_holdout_result(np.random.default_rng(1).standard_normal((8, 400, 1)), preprocess=options)
    assert min(check.error, check.baseline_error) > 0.9


def test_baseline_fits_a_linear_response_to_inputs_with_unequal_means():
    rng = np.random.default_rng(1)
    doses = 5.0 * (rng.random((8, 300, 1)) < np.linspace(0.05, 0.6, 8)[:, None, None])
    x = lfilter([1], [1, -0.7], doses + rng.normal(0, 0.1, doses.shape), axis=1)
    assert compute_holdout_result(Cohort.from_arrays(x, inputs=doses)).baseline_error < 2.5 * 0.1**2 / x.var()


def test_excess_delays_do_not_raise_the_holdout_error():
    x = lfilter([1], [1, -1.6, 0.8], np.random.default_rng(1).standard_normal((6, 500, 1)), axis=1)
    check = compute_holdout_result(x, model={"delays": 8})
    assert check.error < 1.04 * check.baseline_error


EMA_FILES = ["bringmann2013.txt", "bringmann2016.csv", "fried2021.csv", "rowland2020.csv", "wright_daily_diary.csv"]


@pytest.mark.parametrize("name", ["bonn_eeg/bonn_eeg.npz", *(f"ema/{name}" for name in EMA_FILES)])
def test_real_recordings_fit_and_generate_series_with_their_std(name, real_data, tmp_path):
    source = real_data / name
    data = hdsr_core.read(source)
    if name.startswith("bonn"):
        data = data.select(data.subjects[::50])
        source = tmp_path / "subset.npz"
        data.write(source)
    for arguments in (
        ["fit", source, "--out", tmp_path, "--trainer", "gtf,updates=10,batch=8", "--no-report"],
        ["generate", tmp_path / "model.hdsr", "--steps", 200, "--out", tmp_path / "runs.npz"],
    ):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    features = pd.read_csv(tmp_path / "features.csv")["f1"]
    generated = hdsr_core.read(tmp_path / "runs.npz")
    assert len(features) == len(data) and np.isfinite(features).all()
    assert (generated.subjects, generated.channels) == (data.subjects, data.channels)
    np.testing.assert_allclose(generated.values.std(0), np.nanstd(data.values, 0), rtol=0.5)


def test_short_evoked_responses_have_holdout_error_near_the_baseline(real_data):
    data = hdsr_core.read(real_data / "formats/seaborn_fmri.csv", trial="event", pivot="region")
    check = hdsr_core.build().fit(data).check
    assert check.error < 1.5 * check.baseline_error


def test_very_short_chaotic_series_have_holdout_error_near_the_baseline():
    check = hdsr_core.build().fit(hdsr_core.simulate("lorenz63-grid", steps=30).train).check
    assert check.error < 1.5 * check.baseline_error


def test_one_jump_has_a_small_effect_on_features():
    noise = np.random.default_rng(0).standard_normal((8, 2000, 1)) * np.linspace(1, 2, 8)[:, None, None]
    perturbed_noise = noise[:1].copy()
    perturbed_noise[0, 1000] += 45
    coefficients = np.linspace(0.995, 0.7, 8)
    x = np.stack([lfilter([1], [1, -a], series, axis=0) for a, series in zip(coefficients, noise, strict=True)])
    jumped = lfilter([1], [1, -coefficients[0]], perturbed_noise, axis=1)
    model = hdsr_core.build(trainer={"dynamics": "stochastic"}, preprocess={"drop_wild": False}, noise_features=[])
    model.fit(x, check=False)
    feature_shift = np.linalg.norm(model.infer(jumped).features - model.infer(x[:1]).features)
    assert feature_shift < 0.3 * np.ptp(model.features["f1"])


def test_drifting_lorenz_system_is_deterministic_and_its_path_follows_the_parameter():
    simulation = hdsr_core.simulate("lorenz63-drift", seed=2, steps=10_000)
    model = hdsr_core.build(drift=True, features=1).fit(simulation.train, seed=2, check=False, progress=False)
    rho = np.asarray(simulation.path)[0, np.linspace(0, 9999, 100).astype(int), 0]
    assert model.settings["trainer"]["dynamics"] == "deterministic"
    assert np.corrcoef(np.asarray(model.feature_path(100))[:, 0], rho)[0, 1] ** 2 > 0.98
