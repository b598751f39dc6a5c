"""The Kalman filter's statistics match a dense Gaussian distribution, and finite differences."""

import attrs
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, solve_discrete_are
from scipy.stats import multivariate_normal

import hdsr_core
from hdsr_core import ROBUST, DSRModel, FilterInput, FlatWeights, KalmanFilter, NoiseVariances, Problem, Weight
from hdsr_core.filtering.kalman import filter as filter_module
from hdsr_core.filtering.kalman import reduction
from hdsr_core.interfaces.state_space import DIFFUSE_VARIANCE
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.parallel import configure_execution

PROBLEM = Problem(channels=2, latent=3, inputs=1, subjects=3)
TRIAL_LENGTHS = ((9,), (5, 1, 7), (2,))
"""Of each subject."""

FIELD = {"name": "vector-field", "degree": 2, "knots": 3, "centres": 2, "substeps": 2}


@attrs.frozen(kw_only=True)
class LinearModel(DSRModel):
    def weights(self, problem):
        return {"A": Weight((3, 3), 2.0), "C": Weight((3, 1), 0.5), "h": Weight((3,), 1.5)}

    def init(self, problem, sample, rng):
        return {name: torch.zeros(spec.shape) for name, spec in self.weights(problem).items()}

    def step(self, w, z, u):
        return z @ w["A"].mT + u @ w["C"].mT + w["h"][:, None]


def build_case(model, seed, trial_lengths=TRIAL_LENGTHS):
    """Return a filter of random series with gaps, and random departures and noise variances of each subject."""
    rng = np.random.default_rng(seed)
    config = hdsr_core.build(model=model, hier="random-effects", trainer="kalman", features=1).config
    config = attrs.evolve(
        config, model=config.model.fill(latent=3).resolve(PROBLEM), trainer=config.trainer.resolve(PROBLEM)
    )
    generator = torch.Generator().manual_seed(seed)
    weights = FlatWeights.from_model(
        HierarchicalModel(config=config.to_resolved(), problem=PROBLEM).initialize_parameters(
            torch.randn(64, 2, generator=generator), generator
        )
    )
    lengths = np.concatenate(trial_lengths)
    values = 0.7 * rng.standard_normal((lengths.sum(), 2), np.float32)
    values[rng.random(values.shape) < 0.25] = np.nan
    series = EncodedSeries(
        values=values,
        inputs=rng.standard_normal((len(values), 1), np.float32),
        subject_offsets=np.cumsum([0, *map(sum, trial_lengths)]),
        reset_mask=np.isin(np.arange(len(values)), lengths.cumsum() - lengths),
        loss_mask=np.ones(len(values), bool),
        source_indices=np.arange(len(values)),
    )
    departures = 0.15 * rng.normal(size=(len(series), len(weights.scales)))
    variances = (rng.uniform(0.1, 0.5, (len(series), 3)), rng.uniform(0.2, 0.6, (len(series), 2)))
    noise = NoiseVariances(*variances, np.array([np.corrcoef(draws) for draws in rng.normal(size=(len(series), 3, 8))]))
    return KalmanFilter(weights, series), departures, noise


def build_dense_gaussian(kalman_filter, departures, noise, subject):
    """Return the mean and covariance of a subject's stacked latent states under `LinearModel`, and its series."""
    series = kalman_filter.series.select_subject(subject)
    A, C, h = (value[subject].numpy() for value in kalman_filter.weights.to_raw_weights(departures).values())
    is_continued = ~series.reset_mask
    propagator = np.linalg.inv(np.eye(3 * len(is_continued)) - np.kron(np.diag(is_continued[1:], -1), A))
    prior_variance = np.where(np.pad(~np.isnan(series.values), ((0, 0), (0, 1))), DIFFUSE_VARIANCE, 1.0)
    covariances = np.where(
        is_continued[:, None, None], noise.process_covariance[subject], prior_variance[:, None] * np.eye(3)
    )
    mean = propagator @ ((series.inputs @ C.T + h) * is_continued[:, None]).ravel()
    return mean, propagator @ block_diag(*covariances) @ propagator.T, series


def build_observations(series, variance):
    """Return the observed values, the matrix that selects them from the stacked states, and their noise covariance."""
    step_count = len(series.values)
    is_observed = ~np.isnan(series.values).ravel()
    selector = block_diag(*[np.eye(2, 3)] * step_count)[is_observed]
    return series.values.ravel()[is_observed], selector, np.diag(np.tile(variance, step_count)[is_observed])


def compute_dense_log_likelihood(kalman_filter, departures, noise, subject, *, only_resets=False):
    """Return the log density of a subject's values without its constant; or of those at the starts of its trials."""
    mean, covariance, series = build_dense_gaussian(kalman_filter, departures, noise, subject)
    if only_resets:
        series = attrs.evolve(series, values=np.where(series.reset_mask[:, None], series.values, np.nan))
    values, selector, noise_covariance = build_observations(series, noise.observation[subject])
    if not len(values):
        return 0.0
    distribution = multivariate_normal(selector @ mean, selector @ covariance @ selector.T + noise_covariance)
    return distribution.logpdf(values) + len(values) * np.log(2 * np.pi) / 2


def compute_central_differences(function, point, step=1e-5):
    """Return the central differences of `function` at the vector `point`, along the last axis."""
    offsets = step * np.eye(len(point))
    return np.stack([(function(point + offset) - function(point - offset)) / (2 * step) for offset in offsets], -1)


@pytest.mark.parametrize("seed", range(3))
def test_loss_and_final_state_match_a_dense_gaussian(seed):
    kalman_filter, departures, noise = case = build_case(LinearModel(), seed)
    statistics = kalman_filter.run(departures, noise)
    for subject in range(3):
        first_samples = compute_dense_log_likelihood(*case, subject, only_resets=True)
        assert_allclose(-statistics.loss[subject], compute_dense_log_likelihood(*case, subject) - first_samples, 1e-8)

        mean, covariance, series = build_dense_gaussian(*case, subject)
        values, selector, noise_covariance = build_observations(series, noise.observation[subject])
        gain = covariance @ selector.T @ np.linalg.inv(selector @ covariance @ selector.T + noise_covariance)
        expected_covariance = (covariance - gain @ selector @ covariance)[-3:, -3:]
        assert_allclose(statistics.final_states[subject], (mean + gain @ (values - selector @ mean))[-3:], atol=1e-9)
        assert_allclose(statistics.final_covariances[subject], expected_covariance, atol=1e-9)
        factor = statistics.compute_final_state_factors(3)[subject]
        assert_allclose(factor @ factor.T, expected_covariance, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_noise_scores_are_the_derivatives_of_the_dense_log_likelihood(seed):
    kalman_filter, departures, noise = build_case(LinearModel(), seed)
    statistics = kalman_filter.run(departures, noise)
    scores = np.concatenate([statistics.process_scores.reshape(3, 2, 9), statistics.observation_scores], 2)
    for subject in range(3):

        def compute_log_likelihood(variances, subject=subject):
            rows = np.tile(variances, (3, 1))
            covariance = rows[:, :9].reshape(3, 3, 3)
            varied = NoiseVariances(np.ones((3, 3)), rows[:, 9:], (covariance + covariance.mT) / 2)
            return compute_dense_log_likelihood(kalman_filter, departures, varied, subject)

        expected = compute_central_differences(
            compute_log_likelihood, np.append(noise.process_covariance[subject], noise.observation[subject])
        )
        assert_allclose((scores[subject, 0] - scores[subject, 1]) / 2, expected, atol=1e-6)


def test_gradient_and_hessian_are_exact_in_weights_that_leave_the_gain_unchanged():
    """The loss of a linear model is quadratic in `C` and `h`."""
    kalman_filter, departures, noise = build_case(LinearModel(), 0)
    indices = np.arange(9, 15)
    statistics = kalman_filter.run(departures, noise, indices)
    for offset in 0.1 * np.random.default_rng(0).normal(size=(3, 6)):
        shifted = kalman_filter.run(departures + np.append(np.zeros(9), offset), noise)
        expected_change = offset @ statistics.hessians @ offset / 2 - statistics.gradients @ offset
        assert_allclose(shifted.loss - statistics.loss, expected_change, atol=1e-10)


@pytest.mark.parametrize("model", [LinearModel(), FIELD, FIELD | {"discrete": True}], ids=["linear", "flow", "map"])
def test_gradient_and_hessian_match_finite_differences_at_constant_gains(model, monkeypatch):
    """One series has an outlier, unscored steps and a reset, and spans two chunks of the design matrix."""
    monkeypatch.setattr(reduction, "MAX_JACOBIAN_VALUES", 1)
    kalman_filter, departures, noise = build_case(model, 0, [(30, 45)])
    weights = kalman_filter.weights
    series = kalman_filter.series
    series.values[20, 0] = 9
    series.loss_mask[40:45] = False
    values = series.values.astype(float)
    inputs = series.inputs.astype(float)
    model = weights.model.config.model
    output = model.run_kalman_filter(
        weights.to_raw_weights(departures),
        FilterInput(
            values=values,
            inputs=inputs,
            reset_mask=series.reset_mask,
            offsets=series.subject_offsets,
            process_covariance=noise.process_covariance,
            observation_variance=noise.observation,
        ),
    )
    indices = np.flatnonzero(weights.scales)[::2]
    offsets = 1e-6 * np.eye(len(weights.scales))[indices]
    w = weights.to_raw_weights(departures + np.vstack([offsets, -offsets]))
    state = np.zeros((2 * len(indices), 3))
    innovations = np.zeros((*values.shape, len(state)))
    for step, sample in enumerate(values):
        u = torch.tensor(inputs[step]).expand(len(state), 1, 1)
        state = model.step(w, torch.tensor(state)[:, None], u)[:, 0].numpy() * ~series.reset_mask[step]
        for channel in np.flatnonzero(~np.isnan(sample)):
            innovations[step, channel] = sample[channel] - state[:, channel]
            state = state + np.outer(innovations[step, channel], output.gains[step, channel])

    is_scored = ~np.isnan(values) & (series.loss_mask & ~series.reset_mask)[:, None]
    std = np.sqrt(output.variances[is_scored])
    residuals = output.innovations[is_scored] / std
    design = -np.subtract(*np.split(innovations[is_scored], 2, 1)) / (2e-6 * std[:, None])
    clipped = residuals.clip(-ROBUST, ROBUST)
    assert (clipped != residuals).any()
    statistics = kalman_filter.run(departures, noise, indices)
    assert_allclose(statistics.loss[0], (np.log(std) + clipped * (residuals - clipped / 2)).sum())
    assert_allclose(statistics.gradients[0], clipped @ design, rtol=1e-5, atol=1e-6)
    assert_allclose(statistics.hessians[0], design.T * (clipped / residuals) @ design, rtol=1e-5, atol=1e-6)


def test_statistics_are_independent_of_the_thread_count_and_of_other_subjects(monkeypatch):
    """The second subject's windows are spread over three tasks."""
    monkeypatch.setattr(filter_module, "MAX_WINDOW_STEPS", 10)
    monkeypatch.setattr(filter_module, "TASK_STEPS", 10)
    kalman_filter, departures, noise = build_case(FIELD, 0, [(25,), (100, 73), (1,), (31,)])
    indices = np.flatnonzero(kalman_filter.weights.scales)
    results = []
    for thread_count in (1, 3):
        with configure_execution(thread_count):
            results.append(attrs.asdict(kalman_filter.run(departures, noise, indices)))
    alone = attrs.evolve(kalman_filter, series=kalman_filter.series.select_subject(1))
    for name, array in attrs.asdict(alone.run(departures[1:2], noise.select_rows(slice(1, 2)), indices)).items():
        assert_array_equal(results[1][name], results[0][name], err_msg=name)
        assert_allclose(results[0][name][1:2], array, atol=1e-10, err_msg=name)


def test_covariance_of_unstable_dynamics_converges_to_the_riccati_solution():
    A = np.array([[1.1, 0.7, 0.1], [-0.6, 1.2, 0.3], [0.2, 0.1, 0.5]])
    series = FilterInput(
        values=np.zeros((200, 2)),
        inputs=np.zeros((200, 1)),
        reset_mask=np.arange(200) == 0,
        offsets=np.array([0, 200]),
        process_covariance=0.1 * np.eye(3)[None],
        observation_variance=np.array([[0.3, 0.7]]),
    )
    w = {"A": torch.tensor(A)[None], "C": torch.zeros(1, 3, 1).double(), "h": torch.zeros(1, 3).double()}
    covariance = LinearModel().run_kalman_filter(w, series).final_covariance[0]
    expected = solve_discrete_are(A.T, np.eye(3, 2), 0.1 * np.eye(3), np.diag([0.3, 0.7]))
    assert_allclose(A @ covariance @ A.T + 0.1 * np.eye(3), expected)


def test_diverging_subject_has_an_infinite_loss_and_leaves_the_others_unchanged():
    kalman_filter, departures, noise = build_case(LinearModel(), 0)
    expected = kalman_filter.run(departures, noise).loss
    departures[0] = 1e200
    assert_array_equal(kalman_filter.run(departures, noise).loss, [np.inf, *expected[1:]])
