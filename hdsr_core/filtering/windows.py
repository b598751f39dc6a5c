"""Window positions within an `EncodedSeries`, and the batches that are built from them."""

import math
from collections.abc import Iterator

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.filtering.kernels import gather_windows
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.forcing import find_partial_samples
from hdsr_core.interfaces.hierarchizer import total_size
from hdsr_core.interfaces.problem import Problem
from hdsr_core.interfaces.rows import Batch, Rows
from hdsr_core.modeling.drift import TIME_BLOCK_COUNT
from hdsr_core.modeling.hierarchical_model import HierarchicalModel, compute_state_bound
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.ragged import concatenate_ranges

MAX_ARRAY_ELEMENTS = 1 << 20
"""The approximate maximum size of one array in a pass over the data on the CPU. A GPU allows 16 times as many."""

MIN_WARMUP_STEPS = 32
MAX_WARMUP_STEPS = 400
"""The range of the steps that are filtered before a window, besides the delays."""


@attrs.frozen(kw_only=True, eq=False)
class Windows:
    """The positions of a batch's windows in `series`.

    Attributes:
        subject_indices: (rows,), the subject of each row.
        starts: (rows, lanes), the first step of each window within its subject.
        step_count: The length of each window.
        wraps_around: Whether a window is still scored after it wraps from the subject's last step to its first.
    """

    series: EncodedSeries
    subject_indices: IntArray
    starts: IntArray
    step_count: int
    wraps_around: bool = True

    @property
    def times(self) -> Tensor:
        """The centre of each row's windows as a fraction of its subject's length, (rows,), from 0 to 1."""
        centres = self.starts.mean(1) + self.step_count / 2
        return to_float32_tensor((centres / self.series.lengths[self.subject_indices]).clip(0, 1))

    def build_batch(self, rows: Rows, gain: Tensor, warmup_steps: int) -> Batch:
        """Return the data of these windows, with a `precision` of 1.

        Args:
            gain: (rows, lanes), the forcing gain.
            warmup_steps: The steps before each window that are filtered to get its start state. With 0, a window
                starts from its first sample.
        """
        batch = self._gather_batch(rows, gain)
        if warmup_steps:
            batch = initialize_from_warmup(rows, self.build_warmup_batch(rows, gain, warmup_steps), batch)
        else:
            batch.restart[:, 0] = 1
        return _add_state_prior(rows, batch)

    def build_warmup_batch(self, rows: Rows, gain: Tensor, warmup_steps: int) -> Batch:
        """Return the batch of the `warmup_steps` steps before each window."""
        return attrs.evolve(self, starts=self.starts - warmup_steps, step_count=warmup_steps).build_batch(rows, gain, 0)

    def _gather_batch(self, rows: Rows, gain: Tensor) -> Batch:
        """Return the data of these windows on `rows.device`, with a start state of zero."""
        series = self.series
        problem = rows.problem
        row_count, lane_count = self.starts.shape
        if self.wraps_around:
            loss_stops = np.full(row_count, np.iinfo(np.int64).max)
        else:
            loss_stops = series.lengths[self.subject_indices]
        samples, truth, inputs, restart = gather_windows(
            series, self.subject_indices, self.starts, loss_stops, self.step_count, rows.device
        )
        state_bound = compute_state_bound(problem.radius, series.radii[self.subject_indices])
        return Batch(
            samples=samples,
            truth=truth,
            inputs=inputs,
            restart=restart,
            start=samples.new_zeros(row_count, rows.model.state_size(problem), lane_count),
            gain=gain.to(rows.device),
            precision=samples.new_ones(row_count, problem.channels),
            state_bound=to_float32_tensor(state_bound).to(rows.device),
        )


def initialize_from_warmup(rows: Rows, warmup_batch: Batch, batch: Batch) -> Batch:
    """Return `batch` with the filter's final state on `warmup_batch` as its `start`."""
    _, final_state = rows.model.rollout(rows.w, warmup_batch.start, rows.drive(warmup_batch, warmup_batch.gain))
    return attrs.evolve(batch, start=final_state)


def _add_state_prior(rows: Rows, batch: Batch) -> Batch:
    """Return `batch`, with the states of one filter pass as its `prior` if partly observed samples need one."""
    if rows.obs.direct:
        return batch
    if not (batch.samples.sum().isnan() and find_partial_samples(batch.samples).any()):
        return batch
    states, _ = rows.model.rollout(rows.w, batch.start, rows.drive(batch, batch.gain))
    return attrs.evolve(batch, prior=torch.cat([batch.start[:, None, : states.shape[2]], states[:, :-1]], 1))


def get_warmup_steps(model: HierarchicalModel) -> int:
    """Return the number of steps after which the filter no longer depends on its initial state."""
    problem = model.problem
    unobserved_steps = min(round(4 * problem.timescale), MAX_WARMUP_STEPS) if problem.unobserved else 0
    return max(MIN_WARMUP_STEPS, unobserved_steps, min(model.config.training.window_length, 100)) + problem.delays


def get_max_row_spans(model: HierarchicalModel, lengths: IntArray) -> IntArray:
    """Return the steps that one row may span in series of `lengths`: all of them, or with drift one time block."""
    return np.maximum(lengths // TIME_BLOCK_COUNT, np.minimum(lengths, 32)) if model.config.drift else lengths


def get_rows_per_pass(model: HierarchicalModel, step_count: int, lanes: int = LANES) -> int:
    """Return the number of rows, at least 1, whose windows and weights fit in `MAX_ARRAY_ELEMENTS`."""
    width = max(model.problem.latent, model.problem.channels, model.problem.inputs)
    max_elements = MAX_ARRAY_ELEMENTS if model.device.type == "cpu" else 16 * MAX_ARRAY_ELEMENTS
    return max(1, max_elements // max(step_count * lanes * width, total_size(model.specs) // 4))


def sample_windows(
    model: HierarchicalModel,
    series: EncodedSeries,
    subject_indices: IntArray,
    step_count: int,
    rng: np.random.Generator,
) -> Windows:
    """Return random windows, stratified over each row's series or, with drift, over one random time block of it."""
    lengths = series.lengths[subject_indices, None]
    spans = get_max_row_spans(model, lengths)
    span_starts = rng.random(lengths.shape) * lengths
    if model.config.drift:  # wrapping around would mix the two ends of the drift in one row
        span_starts = (span_starts - (spans + step_count) / 2).clip(0, np.maximum(lengths - spans - step_count, 0))
    starts = span_starts + spans * (np.arange(LANES) + rng.random((len(subject_indices), LANES))) / LANES
    return Windows(
        series=series, subject_indices=subject_indices, starts=starts.astype(np.int64), step_count=step_count
    )


def iterate_windows(
    model: HierarchicalModel, series: EncodedSeries, subject_indices: IntArray, max_steps: float = math.inf
) -> Iterator[Windows]:
    """Yield windows that score each step of these subjects once, or an even sample of a series over `max_steps`.

    A subject's windows depend only on its length, and not on the other subjects.
    """
    lengths = series.lengths[subject_indices]
    step_counts = (2 ** np.ceil(np.log2(get_max_row_spans(model, lengths) / LANES))).clip(1, 128).astype(np.int64)
    for step_count in map(int, np.unique(step_counts)):
        in_group = step_counts == step_count
        block_counts = -(-lengths[in_group] // (step_count * LANES))  # one row covers one block
        row_counts = np.minimum(block_counts, max(max_steps / (step_count * LANES), 1)).astype(np.int64)
        row_subjects = np.repeat(subject_indices[in_group], row_counts)
        row_indices = concatenate_ranges(0, row_counts)
        blocks = row_indices * np.repeat(block_counts, row_counts) // np.repeat(row_counts, row_counts)
        starts = (blocks[:, None] * LANES + np.arange(LANES)) * step_count
        rows_per_pass = get_rows_per_pass(model, step_count + get_warmup_steps(model))
        for row in range(0, len(row_subjects), rows_per_pass):
            yield Windows(
                series=series,
                subject_indices=row_subjects[row : row + rows_per_pass],
                starts=starts[row : row + rows_per_pass],
                step_count=step_count,
                wraps_around=False,
            )


def mask_initial_transient(series: EncodedSeries, problem: Problem) -> EncodedSeries:
    """Return `series` with each trial's burn-in unscored, if the model is initialized from `problem.regression`.

    Such a model predicts badly until it has seen `problem.delays` samples, whatever its weights.
    """
    return series if problem.regression is None else series.mask_burn_in(problem.delays)
