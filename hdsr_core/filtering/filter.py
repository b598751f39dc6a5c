"""Teacher forcing as a filter: each subject's forcing gain, prediction errors and final state.

`codes` is (subjects, code size) and `gains` is (subjects,), for the subjects of `series`.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from hdsr_core.filtering.kernels import sum_errors
from hdsr_core.filtering.windows import Windows, get_max_row_spans, get_rows_per_pass, get_warmup_steps, iterate_windows
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.rows import Batch, Rows
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

CANDIDATE_GAINS = np.logspace(-2, 0, LANES)
"""The forcing gains that are compared. They run in parallel, one in each lane."""

MAX_FILTER_STEPS = 2048
"""The steps after which a sample's effect on the state is below float32 precision, even at the lowest gain."""

_MAX_RESIDUAL = 1e6
"""The value that replaces a non-finite prediction, and the default clipping threshold of residuals."""

_COHORT_COST_STEPS = 200
"""The weight of the cohort's mean gain costs, in steps of a subject's series."""

_FORECAST_ROWS_PER_SUBJECT = 4


def repeat_across_lanes(values: FloatArray, lanes: int = LANES) -> Tensor:
    """Return `values`, (rows,), as a float32 tensor, (rows, lanes)."""
    return to_float32_tensor(np.repeat(values[:, None], lanes, 1))


def compute_residuals(rows: Rows, batch: Batch) -> Tensor:
    """Return the one-step residuals, shaped like `batch.truth` and NaN exactly where it is."""
    return rows.predict(batch, batch.gain).nan_to_num(_MAX_RESIDUAL, _MAX_RESIDUAL, _MAX_RESIDUAL) - batch.truth


def _sum_residuals(rows: Rows, batch: Batch, clip_thresholds: FloatArray | None = None) -> FloatArray:
    """Return `sum_errors` of the one-step residuals, (3, rows, channels, lanes)."""
    if clip_thresholds is None:
        clip_thresholds = np.full(batch.precision.shape, _MAX_RESIDUAL)
    return sum_errors(compute_residuals(rows, batch), clip_thresholds.astype(np.float32))


def _group_by_step_count(
    model: HierarchicalModel, step_counts: IntArray, lanes: int, warmup_steps: int = 0
) -> Iterator[tuple[int, IntArray]]:
    """Yield each value of `step_counts`, (subjects,), with the subjects that have it, in groups that fit one pass."""
    for step_count in map(int, np.unique(step_counts)):
        group = np.flatnonzero(step_counts == step_count)
        pass_count = math.ceil(len(group) / get_rows_per_pass(model, step_count + warmup_steps, lanes))
        for subject_indices in np.array_split(group, pass_count):
            yield step_count, subject_indices


def compute_gain_costs(
    model: HierarchicalModel, series: EncodedSeries, codes: Tensor, max_steps: int, rng: np.random.Generator | None
) -> FloatArray:
    """Return the log one-step MSE at each of `CANDIDATE_GAINS`, minus each subject's minimum, (subjects, gains).

    Args:
        max_steps: The maximum length of the window that is scored for each subject.
        rng: Draws the position of that window. With None, it lies at the end of the series.
    """
    costs = np.zeros((len(series), LANES))
    warmup_steps = get_warmup_steps(model)
    spans = get_max_row_spans(model, series.lengths)
    step_counts = np.minimum(2 ** np.ceil(np.log2(spans)), max_steps).astype(np.int64)
    for step_count, subject_indices in _group_by_step_count(model, step_counts, LANES, warmup_steps):
        last_starts = np.maximum(series.lengths[subject_indices] - step_count, 0)
        starts = (last_starts * (rng.random(len(subject_indices)) if rng else 1)).astype(np.int64)
        windows = Windows(
            series=series,
            subject_indices=subject_indices,
            starts=np.repeat(starts[:, None], LANES, 1),
            step_count=step_count,
            wraps_around=False,
        )
        rows = model.build_rows(codes[subject_indices], windows.times)
        gains = to_float32_tensor(np.tile(CANDIDATE_GAINS, (len(subject_indices), 1)))
        squared_sums, counts, _ = _sum_residuals(rows, windows.build_batch(rows, gains, warmup_steps))
        if model.dynamics.noise.pools_channels:
            costs[subject_indices] = np.log(squared_sums.sum(1) / np.maximum(counts.sum(1), 1) + 1e-12)
        else:  # every channel has the same weight, whatever its MSE
            costs[subject_indices] = np.log(squared_sums / np.maximum(counts, 1) + 1e-12).mean(1)
    return np.asarray(costs - costs.min(1, keepdims=True))


def count_gain_cost_steps(model: HierarchicalModel, lengths: IntArray, max_steps: int) -> IntArray:
    """Return the weight, in steps, of each subject's own costs from windows of up to `max_steps`, (subjects,).

    The code of a stochastic model adapts to its gain, so a gain that differs by chance makes codes incomparable. Only
    the scored steps count there.
    """
    is_limited = model.dynamics.noise.drives_state and not model.config.predicts_noise
    return np.minimum(lengths, max_steps) if is_limited else lengths


def select_gains(costs: FloatArray, lengths: IntArray, mean_costs: FloatArray) -> FloatArray:
    """Return the gain with the lowest cost for each subject, (subjects,). Ties go to the highest gain.

    Args:
        costs: (subjects, gains); see `compute_gain_costs`.
        lengths: (subjects,); see `count_gain_cost_steps`.
        mean_costs: (gains,), the cohort's mean costs, towards which those of a short series are shrunk.
    """
    total_costs = costs * lengths[:, None] + _COHORT_COST_STEPS * mean_costs
    return np.asarray(CANDIDATE_GAINS[::-1][total_costs[:, ::-1].argmin(1)])


def iterate_batches(
    model: HierarchicalModel, window_sets: Iterable[Windows], codes: Tensor, gains: FloatArray
) -> Iterator[tuple[Windows, Rows, Batch]]:
    """Yield each of `window_sets` with its rows of weights and its batch, which starts from the filtered state."""
    for windows in window_sets:
        rows = model.build_rows(codes[windows.subject_indices], windows.times)
        batch = windows.build_batch(rows, repeat_across_lanes(gains[windows.subject_indices]), get_warmup_steps(model))
        yield windows, rows, batch


def _accumulate_residuals(
    model: HierarchicalModel,
    series: EncodedSeries,
    batches: Iterable[tuple[Windows, Rows, Batch]],
    clip_thresholds: FloatArray | None,
) -> ResidualStatistics:
    """Return the sums of the residuals in `batches`, by subject and channel."""
    totals = np.zeros((len(series), 3, model.problem.channels))
    for windows, rows, batch in batches:
        row_thresholds = None if clip_thresholds is None else clip_thresholds[windows.subject_indices]
        sums = _sum_residuals(rows, batch, row_thresholds)
        np.add.at(totals, windows.subject_indices, sums.sum(3).transpose(1, 0, 2))
    return ResidualStatistics(*totals.transpose(1, 0, 2))


def compute_one_step_errors(
    model: HierarchicalModel,
    series: EncodedSeries,
    codes: Tensor,
    gains: FloatArray,
    max_steps: float = math.inf,
    clip_thresholds: FloatArray | None = None,
) -> ResidualStatistics:
    """Return the statistics of the one-step residuals at the scored steps.

    Args:
        max_steps: The approximate maximum number of steps per subject.
        clip_thresholds: (subjects, channels), the absolute value at which residuals are clipped.
    """
    window_sets = iterate_windows(model, series, np.arange(len(series)), max_steps)
    return _accumulate_residuals(model, series, iterate_batches(model, window_sets, codes, gains), clip_thresholds)


def _disable_forcing(windows: Windows, rows: Rows, batch: Batch) -> tuple[Windows, Rows, Batch]:
    """Mask, in place, the samples of `batch` after the first, except at restarts. Return the arguments."""
    batch.samples[:, 1:].masked_fill_(batch.restart[:, 1:, None] == 0, math.nan)
    return windows, rows, batch


def compute_forecast_errors(
    model: HierarchicalModel, series: EncodedSeries, codes: Tensor, gains: FloatArray, horizon: int
) -> ResidualStatistics:
    """Return the residual statistics of unforced rollouts of `horizon` steps.

    Each subject has 64 of them, which start at evenly spaced scored steps.
    """
    scored_steps = np.flatnonzero(series.loss_mask)
    edges = scored_steps.searchsorted(series.subject_offsets)
    origin_count = _FORECAST_ROWS_PER_SUBJECT * LANES
    origin_indices = edges[:-1, None] + np.diff(edges)[:, None] * np.arange(origin_count) // origin_count
    origins = np.append(scored_steps, 0)[origin_indices]  # a last subject without scored steps indexes past the end
    starts = (origins - 1 - series.subject_offsets[:-1, None]).reshape(-1, LANES)
    subject_indices = np.repeat(np.arange(len(series)), _FORECAST_ROWS_PER_SUBJECT)
    rows_per_pass = get_rows_per_pass(model, horizon + get_warmup_steps(model))
    window_sets = (
        Windows(
            series=series,
            subject_indices=subject_indices[row : row + rows_per_pass],
            starts=starts[row : row + rows_per_pass],
            step_count=horizon,
            wraps_around=False,
        )
        for row in range(0, len(subject_indices), rows_per_pass)
    )
    batches = (_disable_forcing(*item) for item in iterate_batches(model, window_sets, codes, gains))
    return _accumulate_residuals(model, series, batches, None)


def estimate_final_states(
    model: HierarchicalModel, series: EncodedSeries, codes: Tensor, gains: FloatArray
) -> FloatArray:
    """Return each subject's filtered state after forcing with its last step, (subjects, state size)."""
    states = np.zeros((len(series), model.state_size), np.float32)
    step_counts = np.minimum(-(-series.lengths // 64) * 64, MAX_FILTER_STEPS)
    for step_count, subject_indices in _group_by_step_count(model, step_counts, 1):
        last_steps = series.lengths[subject_indices, None] - 1
        windows = Windows(series=series, subject_indices=subject_indices, starts=last_steps, step_count=1)
        rows = model.build_rows(codes[subject_indices])
        batch = windows.build_batch(rows, repeat_across_lanes(gains[subject_indices], 1), step_count - 1)
        drive = rows.drive(batch, batch.gain)
        forcing_scale, forcing_offset = drive.affine(model.problem.latent)
        forced_states = rows.model.force(
            batch.start.mT, forcing_scale[0], forcing_offset[0], drive.state_bound[:, None, None], batch.restart[:, 0]
        )
        states[subject_indices] = forced_states[:, 0]
    return states
