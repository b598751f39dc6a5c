"""The Kalman estimator through the public interface: its selection, its components and its results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hdsr_core
from hdsr_core import Cohort, OptionError
from hdsr_core.fitting import pipeline
from hdsr_core.serialization import container
from hdsr_core.serialization.format_v1 import ModelHeader

KALMAN_NAMES = ("vector-field", "random-effects", "kalman")
GTF_NAMES = ("shplrnn", "linear", "gtf")
LINEAR_FIELD = {"name": "vector-field", "degree": 1}


def fit_model(data, model=LINEAR_FIELD, updates=12, dynamics="deterministic", fit_options=(), **options):
    estimator = hdsr_core.build(model, trainer={"name": "kalman", "updates": updates, "dynamics": dynamics}, **options)
    return estimator.fit(data, **{"check": False, "progress": False, **dict(fit_options)})


def get_component_names(settings):
    return tuple(settings[kind]["name"] for kind in ("model", "hier", "trainer"))


def assert_same_fit(actual, expected):
    assert actual.settings == expected.settings
    pd.testing.assert_frame_equal(actual.history, expected.history, check_exact=True)
    pd.testing.assert_frame_equal(actual.features, expected.features, check_exact=True)
    assert_array_equal(actual.generate(10).values, expected.generate(10).values)


def assert_results_are_finite(model, data, tmp_path):
    """Assert that the results of `model` are finite, and are unchanged by saving and loading."""
    model.save(tmp_path / "model.hdsr")
    assert_same_fit(hdsr_core.load(tmp_path / "model.hdsr"), model)
    forecast = model.forecast(data, 3)
    assert (forecast.lower.values <= forecast.upper.values).all()
    for result in (model.features, model.generate(20).values, forecast.values, forecast.lower.values):
        assert np.isfinite(result).all(axis=None)


@pytest.fixture(scope="module")
def default_model(waves):
    return hdsr_core.build().fit(waves(5, 200), progress=False)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model": "vector-field"}, KALMAN_NAMES),
        ({"hier": "random-effects"}, KALMAN_NAMES),
        ({"trainer": "kalman"}, KALMAN_NAMES),
        ({"trainer": {"name": "kalman"}, "model": {"degree": 2}}, KALMAN_NAMES),
        ({"model": "vector-field", "trainer": "gtf"}, ("vector-field", "random-effects", "gtf")),
        ({"model": "rnn", "trainer": "kalman"}, ("rnn", "random-effects", "kalman")),
        ({"model": {"hidden": 32}}, GTF_NAMES),
        ({"trainer": {"updates": 10}}, GTF_NAMES),
        ({"obs": "identity"}, GTF_NAMES),
        ({"preset": "paper"}, GTF_NAMES),
        ({"drift": True}, GTF_NAMES),
    ],
    ids=str,
)
def test_named_component_brings_its_partners_and_ends_the_choice(settings, expected):
    config = hdsr_core.build(**settings).config
    assert get_component_names(config.to_settings()) == expected
    assert not config.selects_components


def test_default_chooses_the_field_for_an_oscillator_and_recovers_its_frequencies(default_model):
    assert get_component_names(default_model.settings) == KALMAN_NAMES
    assert "VectorField, RandomEffects" in repr(default_model)
    assert default_model.check.error < 1.1 * default_model.check.baseline_error
    generated = np.asarray(default_model.generate(200, noise=False))
    angles = np.unwrap(np.arctan2(generated[..., 0], generated[..., 1]))
    assert_allclose((angles[:, -1] - angles[:, 0]) / 199, np.linspace(0.2, 0.24, 5), rtol=0.01)
    assert abs(np.corrcoef(default_model.features["f1"], np.arange(5))[0, 1]) > 0.999


@pytest.mark.parametrize("check", [False, True])
def test_settings_reproduce_the_default_fit(default_model, waves, check):
    refitted = hdsr_core.build(**default_model.settings).fit(waves(5, 200), check=check, progress=False)
    assert_same_fit(refitted, default_model)


def test_features_preprocess_and_device_leave_the_choice_open(waves):
    estimator = hdsr_core.build(features=3, preprocess={"bounds": [-2, 2]})
    model = estimator.fit(waves(5, 200), device="cpu", check=False, progress=False)
    assert get_component_names(model.settings) == KALMAN_NAMES
    assert model.features.shape == (5, 3)
    assert list(model.settings["preprocess"]["bounds"]) == [-2, 2]


def test_evaluate_scores_near_the_floor(default_model, waves):
    scores = default_model.evaluate(waves(5, 1000, seed=1))
    assert not scores["diverged"].any()
    assert (scores["d_h"] < scores["floor_d_h"] + 0.05).all()


def test_infer_recovers_the_features_of_new_series(default_model, waves):
    inferred = default_model.infer(waves(5, 100, seed=1))
    expected = default_model.features["f1"]
    assert_allclose(inferred.features["f1"], expected, atol=0.05 * expected.std())
    assert (inferred.feature_errors["f1"] > default_model.feature_errors["f1"]).all()
    assert (default_model.feature_errors["f1"] > 0).all()


def test_at_interpolates_between_subjects(default_model, tmp_path):
    virtual = default_model.at(default_model.features.iloc[[0, 4]].mean())
    generated = np.asarray(virtual.generate(100, start=[[0.0, 1.0]], noise=False))[0]
    assert_allclose(np.diff(np.unwrap(np.arctan2(*generated.T))).mean(), 0.22, rtol=0.01)
    virtual.save(tmp_path / "virtual.hdsr")
    assert_same_fit(hdsr_core.load(tmp_path / "virtual.hdsr"), virtual)


@pytest.mark.parametrize("observation_std", [0.0, 1.0])
def test_forecast_covers_near_its_level_and_generation_keeps_the_variance(autoregressive, observation_std):
    data = np.random.default_rng(1).normal(autoregressive(16, 400), observation_std)
    model = fit_model(data[:, :300], updates=20, dynamics="stochastic")
    is_covered = []
    for stop in range(300, 400, 10):
        forecast = model.forecast(data[:, stop - 30 : stop], 5, level=0.8)
        future = data[:, stop : stop + 5]
        is_covered.append((np.asarray(forecast.lower) < future) & (future < np.asarray(forecast.upper)))
    assert_allclose(np.mean(is_covered, (0, 1, 3)), 0.8, atol=0.07)
    assert_allclose(np.asarray(model.generate(2000)).std(1).mean(), data.std(1).mean(), rtol=0.07)


def test_response_to_inputs_is_recovered_despite_missing_values():
    rng = np.random.default_rng(0)
    inputs = rng.normal(3, 2, (3, 200, 1))
    states = np.zeros(inputs.shape)
    for step in range(1, 200):
        states[:, step] = 0.7 * states[:, step - 1] + inputs[:, step]
    values = np.where(rng.random(states.shape) < 0.3, np.nan, rng.normal(states, 0.1))
    values[:, 179] = states[:, 179]  # a series ends at its last observed sample
    model = fit_model(Cohort.from_arrays(values[:, :180], inputs=inputs[:, :180]), updates=20)
    assert_allclose(np.asarray(model.generate(20, inputs=inputs[:, 180:], noise=False)), states[:, 180:], atol=0.1)


def test_map_is_chosen_for_the_logistic_map():
    states = np.full((3, 150, 1), 0.3)
    for step in range(1, 150):
        states[:, step, 0] = np.array([3.7, 3.8, 3.9]) * states[:, step - 1, 0] * (1 - states[:, step - 1, 0])
    model = fit_model(np.random.default_rng(0).normal(states, 0.002), {"degree": 2}, updates=25)
    assert model.settings["model"]["discrete"]
    generated = np.asarray(model.generate(2, start=np.full((3, 1), 0.5), noise=False))
    assert_allclose(generated[:, 1, 0], np.array([3.7, 3.8, 3.9]) / 4, atol=0.005)


DEGENERATE_COHORTS = {
    "one subject": lambda x: x[:1],
    "two samples": lambda x: x[:, :2],
    "unequal lengths": lambda x: [x[0], x[1, :1], x[2, :3]],
    "constant channel": lambda x: x * [1, 0] + 5,
    "constant subject": lambda x: x * np.array([1, 1, 0])[:, None, None],
    "unobserved channel of a subject": lambda x: [x[0], x[1], x[2] * [1, np.nan]],
    "no consecutive samples": lambda x: np.where(np.arange(60)[:, None] % 2, np.nan, x),
}


@pytest.mark.parametrize("name", DEGENERATE_COHORTS)
def test_degenerate_cohort_gives_finite_results(waves, name, tmp_path):
    data = DEGENERATE_COHORTS[name](waves(3, 60))
    model = fit_model(data, {"knots": 3, "centres": 3}, dynamics=None, fit_options={"check": True})
    assert_results_are_finite(model, data, tmp_path)
    assert_results_are_finite(model.infer(data), data, tmp_path)
    assert np.isfinite(model.at(model.features).generate(5).values).all()


@pytest.mark.parametrize(
    "preprocess", [{"embed": 2, "lag": 3}, {"stride": 2}, {"smooth": 1.0}, {"season": 7}, {"bounds": [-2, 2]}], ids=str
)
def test_preprocessing_options_apply(waves, preprocess, tmp_path):
    data = waves(3, 120)
    model = fit_model(data[:, :110], preprocess=preprocess)
    assert_allclose(np.asarray(model.forecast(data[:, :110], 5)), data[:, 110:115], atol=0.3)
    assert_results_are_finite(model, data, tmp_path)


@pytest.mark.parametrize(
    ("model", "hier"),
    [
        ({"name": "shplrnn", "hidden": 3}, "random-effects"),
        ({"name": "shplrnn", "hidden": 3, "delays": 2}, "linear"),
        ({"name": "rnn", "hidden": 2}, "random-effects"),
        ({"name": "lstm", "hidden": 2}, "linear"),
        *[(LINEAR_FIELD, hier) for hier in ("linear", {"name": "mlp", "hidden": 4}, "outer", "independent")],
        (LINEAR_FIELD | {"latent": 3}, "random-effects"),
    ],
    ids=str,
)
def test_kalman_trains_other_models_and_hierarchizers(waves, model, hier, tmp_path):
    data = waves(3, 25, frequency=0.5)
    fitted = fit_model(data, model, updates=4, hier=hier)
    assert fitted.history["error"].iloc[-1] < 0.1 < fitted.history["error"].iloc[0]
    assert_results_are_finite(fitted, data, tmp_path)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": {"name": "shplrnn", "hidden": 400}}, r"has at least 2,0\d\d weights"),
        ({"model": {"name": "shplrnn", "hidden": 1, "delays": 33}}, "state has at least 66 coordinates"),
        ({"model": "vector-field", "hier": "linear", "features": 30}, "shared parameters"),
        ({"obs": "linear"}, "needs channels that are the first latent coordinates"),
        ({"drift": True}, "does not support `drift`"),
    ],
    ids=["weights", "state", "hierarchizer", "obs", "drift"],
)
def test_kalman_refuses_with_the_reason(waves, options, reason):
    with pytest.raises(OptionError, match=rf"{reason}(.|\n)*trainer='gtf'"):
        fit_model(waves(3, 100), **options)


def test_gtf_trains_the_field(waves, tmp_path):
    data = waves(3, 40)
    trainer = {"name": "gtf", "dynamics": "deterministic", "updates": 40, "window": 2, "batch": 3, "rate": 0.1}
    model = hdsr_core.build(LINEAR_FIELD | {"substeps": 1}, trainer=trainer).fit(data, check=False, progress=False)
    assert model.history["error"].iloc[-1] < model.history["error"].iloc[0] / 2
    assert_results_are_finite(model, data, tmp_path)
    assert_results_are_finite(model.infer(data), data, tmp_path)


def test_unconverged_fit_says_so(waves, default_model):
    assert "had not converged" in fit_model(waves(3, 200), updates=2).summary()
    assert "had not converged" not in default_model.summary()


@pytest.mark.parametrize(("limit", "value"), [("MAX_SOLVER_SUBJECTS", 6), ("MAX_SOLVER_HESSIAN_ELEMENTS", 6 * 6**2)])
def test_subjects_outside_the_solvers_sample_get_their_features_in_order(waves, monkeypatch, limit, value):
    monkeypatch.setattr(pipeline, limit, value)
    model = fit_model(waves(15, 80))
    assert model.fitted.model.problem.subjects == 6
    assert abs(np.corrcoef(model.features["f1"], np.arange(15))[0, 1]) > 0.999
    assert_allclose(model.features.mean(), 0, atol=1e-4)


def test_series_longer_than_the_solvers_limit_keep_their_differences(waves, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_SOLVER_VALUES", 1920)
    model = fit_model(waves(3, 1000))
    problem = model.fitted.model.problem
    assert (problem.subjects, problem.samples) == (3, 960)
    generated = np.asarray(model.generate(200, noise=False))
    angles = np.unwrap(np.arctan2(generated[..., 0], generated[..., 1]))
    assert_allclose((angles[:, -1] - angles[:, 0]) / 199, np.linspace(0.2, 0.24, 3), rtol=0.001)


@pytest.mark.parametrize("option", ["substeps", "discrete"])
def test_load_rejects_an_unresolved_option_of_the_field(waves, option, tmp_path):
    path = tmp_path / "model.hdsr"
    fit_model(waves(2, 30), updates=2).save(path)
    header, arrays = container.read_container(path, "model")
    header[ModelHeader.RESOLVED_CONFIG]["model"]["options"][option] = None
    container.write_container(path, "model", header, arrays)
    with pytest.raises(hdsr_core.StorageError, match=option):
        hdsr_core.load(path)


def test_sweep_compares_the_estimators(tmp_path):
    spec = {
        "data": {"simulate": "lorenz63", "subjects": 3, "steps": 200, "test_steps": 400},
        "matrix": {"model": [{"name": "shplrnn", "hidden": 4}, {"name": "vector-field", "degree": 2}]},
        "fixed": {"trainer": {"dynamics": "deterministic", "updates": 15}},
        "scores": ["d_stsp", "one_step"],
    }
    sweep = hdsr_core.sweep(spec, tmp_path, workers=1, progress=False)
    assert [get_component_names(sweep.model(run).settings) for run in range(2)] == [GTF_NAMES, KALMAN_NAMES]
    assert sweep.results["one_step"].iloc[1] < sweep.results["one_step"].iloc[0]


@pytest.mark.parametrize("are_artefacts", [False, True])
def test_outliers_are_kept_only_if_the_field_predicts_them(are_artefacts):
    """An input pulse drives each true spike, which lasts one sample. An artefact has no cause."""
    rng = np.random.default_rng(0)
    pulses = np.zeros((4, 400, 1))
    pulses[np.arange(4)[:, None], rng.integers(20, 280, (4, 2))] = 1
    logistic = np.full((4, 400, 1), 0.3) + rng.uniform(0, 0.1, (4, 1, 1))
    for t in range(1, 400):
        logistic[:, t] = 3.9 * logistic[:, t - 1] * (1 - logistic[:, t - 1])
    spikes = 20 * (np.roll(pulses, 7, 1) if are_artefacts else pulses)
    x = np.concatenate([logistic, spikes + np.roll(logistic, 1, 1)], 2)
    data = hdsr_core.Cohort.from_arrays(rng.normal(x, 0.003), inputs=pulses)
    model = hdsr_core.build(model={"name": "vector-field", "degree": 2, "discrete": True}).fit(data, check=False)
    assert model.settings["preprocess"]["drop_wild"] is are_artefacts
    assert model.fitted.own.outlier_count.any() == are_artefacts
