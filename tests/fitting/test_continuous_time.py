"""The default on exact times: drift, networks, intervals, inputs and a log scale."""

import attrs
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import expm, solve_continuous_lyapunov

import hdsr_core
from hdsr_core import Cohort, DataError, OptionError, analysis

DRIFT = np.array([[-1.0, 0.5], [0.0, -0.6]])
DIFFUSION = np.array([[1.0, 0.5], [0.5, 1.0]])
STATIONARY = solve_continuous_lyapunov(DRIFT, -DIFFUSION)
LINEAR_FIELD = {"name": "vector-field", "degree": 1, "latent": 2}


def compute_residual_covariance(interval):
    return STATIONARY - expm(DRIFT * interval) @ STATIONARY @ expm(DRIFT * interval).T


@pytest.fixture(scope="module")
def diary():
    """60 subjects of one linear process, each about a level of its own, at 40 random times."""
    rng = np.random.default_rng(0)
    intervals = rng.exponential(0.6, (60, 40))
    intervals[:, 0] = 50
    transitions = expm(DRIFT * intervals[..., None, None])
    factors = np.linalg.cholesky(STATIONARY - transitions @ STATIONARY @ transitions.mT)
    values = np.matvec(factors, rng.standard_normal((60, 40, 2)))
    for index in range(1, 40):
        values[:, index] += np.matvec(transitions[:, index], values[:, index - 1])
    return Cohort.from_arrays(values + rng.normal(0, 2, (60, 1, 2)), times=intervals.cumsum(1))


@pytest.fixture(scope="module")
def model(diary):
    estimator = hdsr_core.build(LINEAR_FIELD, trainer={"name": "kalman", "dynamics": "stochastic"})
    return estimator.fit(diary, check=False, progress=False)


def test_drift_is_within_three_standard_errors_despite_levels(model):
    terms = pd.MultiIndex.from_tuples([("x0", "x0"), ("x0", "x1"), ("x1", "x1")])
    table = analysis.estimate_coefficients(model).loc[terms]
    assert (abs(table["estimate"] - [-1, 0.5, -0.6]) < 3 * table["standard_error"]).all()
    assert (table["standard_error"] < 0.08).all()


@pytest.mark.parametrize("lag", [0.25, 2])
def test_networks_are_those_of_the_stated_interval(model, lag):
    temporal = analysis.estimate_network(model, "temporal", lag=lag, level=0.999)
    assert (temporal["lower"] < expm(DRIFT * lag).ravel()).all()
    assert (temporal["upper"] > expm(DRIFT * lag).ravel()).all()
    assert (temporal["upper"] - temporal["lower"] < 0.3).all()
    covariance = compute_residual_covariance(lag)
    edge = analysis.estimate_network(model, "contemporaneous", lag=lag, level=0.999).loc["x0", "x1"]
    assert edge["lower"] < covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]) < edge["upper"]


def test_subjects_and_their_independent_levels_have_networks(model):
    for kind in ("temporal", "contemporaneous"):
        edges = analysis.estimate_network(model, kind, "3").loc[[("x0", "x1")]]
        assert ((edges["lower"] < edges["estimate"]) & (edges["estimate"] < edges["upper"])).all()
    edge = analysis.estimate_network(model, "between", level=0.99).loc["x0", "x1"]
    assert edge["lower"] < 0 < edge["upper"]


@pytest.mark.parametrize("lag", [0, -1, np.nan, 1e12, "1", True])
def test_invalid_interval_is_refused(model, lag):
    with pytest.raises(OptionError, match="lag must be a number"):
        analysis.estimate_network(model, "temporal", lag=lag)


def test_forecast_variance_grows_with_the_interval(model, diary):
    times = [0.05, 0.7, 6]
    forecast = model.forecast(diary, times=times)
    variances = (((np.asarray(forecast.upper) - np.asarray(forecast.lower)) / 3.29) ** 2).mean(0)
    assert_allclose(variances, [compute_residual_covariance(time).diagonal() for time in times], rtol=0.2)


def test_forecast_interval_includes_the_uncertainty_of_the_weights(model, diary):
    own = model.fitted.own
    widths = []
    for errors in (np.zeros_like(own.weight_standard_errors), np.full_like(own.weight_standard_errors, 0.3)):
        fitted = attrs.evolve(model.fitted, own=attrs.evolve(own, weight_standard_errors=errors))
        forecast = hdsr_core.Estimator(model.config, fitted).forecast(diary.select("0"), times=[2])
        widths.append(forecast.upper.values - forecast.lower.values)
    assert (widths[1] > 1.05 * widths[0]).all()


@pytest.fixture(scope="module")
def pooled_model(diary):
    """The times are in seconds. The zero of x0 is 4 standard deviations from its mean, and that of x1 over 50."""
    values = np.asarray(diary)[:15]
    values = values - values.mean(1, keepdims=True) + [4, 50]
    data = Cohort.from_arrays(values, times=3600 * diary.times.reshape(60, -1)[:15])
    options = {"preprocess": {"standardise": "pooled", "log": {}}, "trainer": {"dynamics": "stochastic"}}
    return hdsr_core.build(LINEAR_FIELD, **options).fit(data, check=False, progress=False)


def test_interval_of_an_absent_edge_is_not_narrowed_by_the_levels(pooled_model):
    network = analysis.estimate_network(pooled_model, "temporal", lag=3600)
    widths = network["upper"] - network["lower"]
    assert widths["x1", "x0"] > 0.5 * widths["x0", "x1"]


@pytest.mark.parametrize("kind", ["temporal", "contemporaneous"])
def test_default_lag_is_refused_if_it_is_far_below_the_typical_interval(pooled_model, kind):
    with pytest.raises(OptionError, match=f"--lag {pooled_model.fitted.schema.dt:.0f}"):
        analysis.estimate_network(pooled_model, kind)


def test_unobserved_sample_within_an_interval_leaves_the_likelihood_unchanged(model, diary):
    subject = diary.select("0")
    times = np.sort(np.append(subject.times, (subject.times[1:] + subject.times[:-1]) / 2))
    values = np.full((len(times), 2), np.nan)
    values[::2] = subject.values
    padded = Cohort.from_arrays([values], times=[times], subjects=["0"])
    assert_allclose(model.compute_log_likelihood(padded), model.compute_log_likelihood(subject), atol=0.1)


def test_map_asks_for_a_grid(diary):
    with pytest.raises(OptionError, match="--dt"):
        hdsr_core.build({"name": "vector-field", "discrete": True}).fit(diary, progress=False)


def test_event_is_a_jump_at_its_own_time_and_a_held_input_changes_the_decay():
    """dx/dt = -(0.5 + 0.5 * held) x, and a dose adds twice its size."""
    rng = np.random.default_rng(0)
    intervals = rng.exponential(0.3, (6, 120))
    doses = rng.uniform(0.5, 1.5, intervals.shape) * (rng.random(intervals.shape) < 0.15)
    held = rng.uniform(0, 2, (6, 12)).repeat(10, 1)
    values = np.ones(intervals.shape)
    for index in range(1, 120):
        decay = np.exp(-(0.5 + 0.5 * held[:, index - 1]) * intervals[:, index])
        values[:, index] = (values[:, index - 1] + 2 * doses[:, index - 1]) * decay
    data = Cohort.from_arrays(
        (values + 0.02 * rng.standard_normal(values.shape))[..., None],
        times=intervals.cumsum(1),
        inputs=np.stack([doses, held], 2),
        input_names=["dose", "held"],
        input_kind={"dose": "event"},
    )
    field = {"name": "vector-field", "degree": 2, "latent": 1}
    fitted = hdsr_core.build(field, trainer={"name": "kalman", "dynamics": "deterministic"})
    estimates = analysis.estimate_coefficients(fitted.fit(data, check=False, progress=False))["estimate"]["x0"]
    assert_allclose(estimates[["x0", "x0*held", "dose"]], [-0.5, -0.5, 2], rtol=0.03)
    assert (abs(estimates.drop(["x0", "x0*held", "dose"])) < 0.02).all()
    with pytest.raises(DataError, match="deterministic"):
        analysis.estimate_network(fitted, "temporal")


def test_positive_channel_with_proportional_noise_is_the_model_of_its_log(diary, tmp_path):
    logs = diary.select(diary.subjects[:12])
    times = logs.times.reshape(12, -1)
    positive = Cohort.from_arrays(np.where([True, False], np.exp(np.asarray(logs)), np.asarray(logs)), times=times)
    options = {"preprocess": {"standardise": "centre"}, "trainer": {"name": "kalman", "dynamics": "stochastic"}}
    expected, actual = (
        hdsr_core.build(LINEAR_FIELD, **options).fit(data, check=False, progress=False)
        for data in (Cohort.from_arrays(np.asarray(logs), times=times), positive)
    )
    actual.save(tmp_path / "model.hdsr")
    actual = hdsr_core.load(tmp_path / "model.hdsr")
    assert list(actual.settings["preprocess"]["log"]) == ["x0"]
    assert ("log(x0)", "log(x0)") in analysis.estimate_coefficients(actual).index

    def take_log(values):
        return np.stack([np.log(np.asarray(values)[..., 0]), np.asarray(values)[..., 1]], -1)

    assert_allclose(take_log(actual.generate(5, start=[2, 1])), expected.generate(5, start=[np.log(2), 1]), atol=0.01)
    with torch.no_grad():
        step = actual.to_module("0")(torch.tensor([2.0, 1]))
        assert_allclose(take_log(step), expected.to_module("0")(torch.tensor([np.log(2), 1])), atol=0.01)
    forecast = actual.forecast(positive, times=[3])
    reference = expected.forecast(logs, times=[3])
    assert_allclose(take_log(forecast.upper), reference.upper, atol=0.01)
    assert (take_log(forecast)[..., 0] > np.asarray(reference)[..., 0] + 0.1).all()  # a mean, not a median
    assert_allclose(take_log(forecast.median), reference.median, atol=0.01)
    assert_allclose(reference.select("3").median.values, reference["3"], atol=0.1)
    assert_allclose(actual.estimate_observations(positive).values, positive.values, rtol=0.02, atol=0.02)
    assert_allclose(
        actual.compute_log_likelihood(positive)["log_likelihood"] + np.asarray(logs)[..., 0].sum(1),
        expected.compute_log_likelihood(logs)["log_likelihood"],
        atol=0.1,
    )
    assert_allclose(actual.diagnostics["flagged"], expected.diagnostics["flagged"])
    change = analysis.simulate_intervention(actual, "0", steps=2, clamp={"x0": 1e-3})
    assert (change.values[:, 0] < 0).all()
    with pytest.raises(OptionError, match="log scale"):
        analysis.simulate_intervention(actual, "0", steps=2, impulse={"x0": 1})


@pytest.mark.parametrize(("log", "message"), [({"y": 1}, "not a channel"), ({"x0": 0}, "floor")])
def test_invalid_log_option_is_refused(diary, log, message):
    with pytest.raises(OptionError, match=message):
        hdsr_core.build(preprocess={"log": log}).fit(diary, progress=False)
