"""The extended Kalman smoother of a model that was fitted with the Kalman filter."""

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.filtering.kalman.filter import build_filter_input
from hdsr_core.filtering.kalman.subdivision import subdivide_series
from hdsr_core.filtering.smoothing.blocks import LinearizedBlock
from hdsr_core.filtering.smoothing.estimates import Method, StepEstimates
from hdsr_core.filtering.smoothing.prior import compute_channel_prior
from hdsr_core.filtering.smoothing.smoother import run_smoother
from hdsr_core.interfaces.state_space import FilterInput, FilterOutput, integrate_process_noise
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.state_space_results import StateSpaceResults
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import index_within_runs

MIN_PROCESS_NOISE_RATIO = 1e-5
"""The least ratio of process to observation variance. It stands for the errors of the weights and of the linearisation,
without which the bands of a deterministic model are too narrow."""

_MIN_GAP_STEPS = 8
_LOST_VARIANCE_RATIO = 25.0
"""In a gap of at least `_MIN_GAP_STEPS`, the state is lost once its variance is this many times that of the data."""


def run_extended_smoother(
    model: HierarchicalModel, results: StateSpaceResults, series: EncodedSeries, method: Method
) -> StepEstimates:
    """Return the estimates of the model, linearised along one pass of its own filter over each whole series."""
    size = model.state_size
    latent = model.problem.latent
    channel_count = model.problem.channels
    series, sample_steps = subdivide_series(model, series)
    min_process_variance = MIN_PROCESS_NOISE_RATIO * results.observation_variance.mean(1, keepdims=True)
    noise = attrs.evolve(results.noise, process=np.maximum(results.process_variance, min_process_variance))
    means, variances = compute_channel_prior(results)
    filter_input, output = _run_reference_filter(model, results, build_filter_input(series, noise, size), variances)
    previous_states = np.roll(output.states, 1, 0)
    padding = ((0, 0), (0, size - channel_count))
    prior_means = np.pad(means, padding)
    prior_covariances = np.pad(variances, padding, constant_values=1)[:, None] * np.eye(size)
    latent_covariances = noise.process_covariance
    subject_indices = series.subject_indices

    def linearize(steps: slice) -> LinearizedBlock:
        step_count = steps.stop - steps.start
        corrections = np.vecmat(output.innovations[steps], output.gains[steps])
        row_indices = subject_indices[steps]
        subjects: slice | IntArray = slice(None)
        covariances = latent_covariances
        if series.intervals is not None:  # each step has a covariance, and so a row, of its own
            subjects, row_indices = row_indices, np.arange(step_count)
            transitions = output.transitions[steps, :latent, :latent]
            covariances = integrate_process_noise(covariances[subjects], transitions, series.intervals[steps])
        return LinearizedBlock(
            values=filter_input.values[steps],
            reset_mask=filter_input.reset_mask[steps],
            reference_states=previous_states[steps],
            reference_predictions=output.states[steps] - corrections,
            transitions=output.transitions[steps].copy(),
            readouts=np.tile(np.eye(channel_count, latent), (step_count, 1, 1)),
            readout_offsets=np.zeros((step_count, channel_count)),
            process_scales=np.ones((step_count, latent)),
            row_indices=row_indices,
            process_covariances=covariances,
            observation_variances=np.array(results.observation_variance[subjects], np.float64),
            prior_means=prior_means[subjects],
            prior_covariances=prior_covariances[subjects],
        )

    estimates = run_smoother(linearize, filter_input.reset_mask, size, channel_count, method)
    return StepEstimates(**{name: array[sample_steps] for name, array in attrs.asdict(estimates).items()})


def _run_reference_filter(
    model: HierarchicalModel, results: StateSpaceResults, series: FilterInput, channel_variances: FloatArray
) -> tuple[FilterInput, FilterOutput]:
    """Return `series` with resets from where the state is lost in a gap to the gap's end, and its filter's output.

    Chaos makes the covariance grow exponentially in a gap, until it overflows.

    Args:
        channel_variances: (subjects, channels), of the data.
    """
    weights = FlatWeights.from_model(model)
    w = model.config.model.constrain(weights.to_raw_weights(weights.expand_codes(results.code)), model.problem)

    def run_filter(resets: NDArray[np.bool_]) -> tuple[FilterInput, FilterOutput]:
        filter_input = attrs.evolve(series, reset_mask=series.reset_mask | resets)
        with np.errstate(all="ignore"):
            return filter_input, model.config.model.run_kalman_filter(w, filter_input)

    gap_positions = index_within_runs(series.reset_mask | ~np.isnan(series.values).all(1))
    is_in_long_gap = gap_positions >= _MIN_GAP_STEPS
    # A first pass restarts after each long gap, so that an overflow in one does not hide the next.
    first_pass = run_filter(np.roll(is_in_long_gap, 1) & (gap_positions == 0))
    if not is_in_long_gap.any():
        return first_pass
    limits = _LOST_VARIANCE_RATIO * np.repeat(channel_variances.clip(1), np.diff(series.offsets), 0)
    exceeds_limit = is_in_long_gap & ~(first_pass[1].variances < limits).all(1)
    steps = np.arange(len(gap_positions))
    is_lost = np.maximum.accumulate(np.where(exceeds_limit, steps, -1)) > steps - gap_positions
    return run_filter(is_lost | np.roll(is_lost, 1))
