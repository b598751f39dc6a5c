"""The comparison of each subject's free runs with an excerpt of its data, at a bounded cost per subject.

A run is one trial of the excerpt. The filter reads its first samples, the context, and the model then runs freely under
the recorded inputs. The result for a subject does not depend on the other subjects.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import compute_elapsed_times
from hdsr_core.interfaces.constants import LANES
from hdsr_core.metrics.replicates import MIN_DIFFERENCES, ReplicateComparison, compare_with_replicates
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.forecasting import create_sampler, filter_context
from hdsr_core.preprocessing import kernels
from hdsr_core.preprocessing.subsampling import iterate_chunks
from hdsr_core.runtime.parallel import parallel_map
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges, find_run_starts, index_within_runs

MIN_EXCERPT_STEPS = 96
MAX_EXCERPT_STEPS = 512
EXCERPT_VALUES = 2048
"""An excerpt has the model steps that hold this many values, within those two limits."""

MAX_EXCERPT_SAMPLES = 4096
MAX_RUNS = 32
MAX_CONTEXT_STEPS = 16

REPLICATE_COUNTS = (LANES, 3 * LANES)
"""The replicates of each stage. Only a subject that fails or nearly fails one enters the next, whose result counts."""

_MIN_RETEST_SCORE = 0.8

_MAX_BATCH_VALUES = 1 << 21
_MAX_TASK_VALUES = 3 << 17
"""The approximate number of simulated values in memory at once, and in one thread's task."""

_MIN_GAIN_FRACTION = 0.25
"""Without process noise, this fraction of the gain still perturbs the state, so that chaotic replicates separate."""


def add_free_run_check(fitted: FittedModel, cohort: Cohort) -> FittedModel:
    """Return `fitted` with the columns `free_run_*`, for a `cohort` that has its subjects in its order."""
    comparisons = []
    first_index = 0
    for chunk in iterate_chunks(cohort):
        results = fitted.own.select_rows(slice(first_index, first_index + len(chunk)))
        comparisons.append(_compare_chunk(fitted, results, chunk))
        first_index += len(chunk)
    differences, standard_errors, scores = np.concatenate(comparisons, 1)
    failures = (scores > 1).astype(np.float32)
    failures[fitted.own.observation_count.max(1) == 0] = 1
    results = attrs.evolve(
        fitted.own,
        free_run_differences=differences,
        free_run_standard_errors=standard_errors,
        free_run_failures=failures,
    )
    return attrs.evolve(fitted, own=results)


def _compare_chunk(fitted: FittedModel, results: SubjectResults, chunk: Cohort) -> NDArray[np.float32]:
    """Return the fields of `ReplicateComparison`, (3, subjects, statistics), for `results` and their `chunk`."""
    is_excluded = np.isnan(fitted.preprocessor.standardise_samples(chunk, results)[0])
    values = np.where(is_excluded, np.float64(np.nan), chunk.values)
    starts = kernels.find_first_observed(values, chunk.bounds)
    stops = chunk.bounds[1:]
    step_count = np.clip(EXCERPT_VALUES // len(chunk.channels), MIN_EXCERPT_STEPS, MAX_EXCERPT_STEPS)
    max_length = min(step_count * fitted.preprocessor.options.stride, MAX_EXCERPT_SAMPLES)
    if fitted.model.config.drift is not None:  # the subject's code is that of its last sample
        starts = np.maximum(starts, stops - np.minimum(chunk.lengths // 4, max_length))
    lengths = np.minimum(stops - starts, max_length)
    comparison = np.zeros((3, len(chunk), len(MIN_DIFFERENCES)), np.float32)
    pending = np.arange(len(chunk))

    def compare_subjects(length: int, replicate_count: int, indices: IntArray) -> None:
        rows = np.minimum(starts[indices, None] + np.arange(length), stops[indices, None] - 1).clip(0)
        recorded = np.where((np.arange(length) < lengths[indices, None])[..., None], values[rows], np.nan)
        excerpts = _Excerpts(fitted, results.select_rows(indices), chunk, rows, recorded, replicate_count)
        comparison[:, indices] = excerpts.compare_with_free_runs()

    for replicate_count in REPLICATE_COUNTS:
        for length, group in _group_by_length(lengths[pending]):
            subject_values = length * len(chunk.channels) * replicate_count
            for batch in _split_subjects(pending[group], subject_values, _MAX_BATCH_VALUES):
                tasks = _split_subjects(batch, subject_values, _MAX_TASK_VALUES)
                parallel_map(partial(compare_subjects, length, replicate_count), tasks)
        pending = np.flatnonzero((comparison[2] > _MIN_RETEST_SCORE).any(1))
    return comparison


def _split_subjects(indices: IntArray, subject_values: int, max_values: int) -> list[IntArray]:
    """Return equal parts of `indices` that simulate about `max_values` at most, at `subject_values` per subject."""
    return np.array_split(indices, min(math.ceil(len(indices) * subject_values / max_values), len(indices)))


def _group_by_length(lengths: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each distinct length, rounded up by at most half, with the indices of `lengths` that round to it."""
    units = 2 ** np.floor(np.log2(lengths.clip(1)) - 1).clip(2)
    rounded = (np.ceil(lengths.clip(1) / units) * units).astype(np.int64)
    for length in np.unique(rounded):
        yield int(length), np.flatnonzero(rounded == length)


@attrs.frozen(eq=False)
class _Excerpts:
    """The excerpts of the subjects of `results`.

    Attributes:
        rows: (subjects, samples), the index in `cohort.values` of each sample.
        recorded: (subjects, samples, channels), NaN where a value is missing, excluded, or past the excerpt's end.
        replicate_count: A multiple of `LANES`.
    """

    fitted: FittedModel
    results: SubjectResults
    cohort: Cohort
    rows: IntArray
    recorded: FloatArray
    replicate_count: int

    @cached_property
    def _runs(self) -> tuple[IntArray, IntArray]:
        """The index in `rows.ravel()` of each run's first observed sample, and the length up to its last one."""
        cohort = self.cohort
        options = self.fitted.preprocessor.options
        # The sampler cannot skip the seasonal phases of a gap.
        is_reset = find_run_starts(cohort.owners, cohort.trials) | (not options.bridge or options.season > 0)
        observed = np.flatnonzero(~np.isnan(self.recorded).all(2))
        trials = is_reset.cumsum()[cohort.offsets.searchsorted(self.rows.ravel()[observed], "right") - 1]
        is_first = find_run_starts(trials)
        starts = observed[is_first]
        lengths = observed[np.roll(is_first, -1)] + 1 - starts
        starts, lengths = starts[lengths > 1], lengths[lengths > 1]
        is_kept = self._rank_runs(starts) < MAX_RUNS
        return starts[is_kept], lengths[is_kept]

    def _rank_runs(self, starts: IntArray) -> IntArray:
        """Return the index of each run among those of its subject."""
        return index_within_runs(find_run_starts(starts // self.rows.shape[1]))

    def compare_with_free_runs(self) -> ReplicateComparison:
        """Return the test of each subject's samples after the contexts against its replicates."""
        subject_count, length, channel_count = self.recorded.shape
        scale = self.results.amplitude[:, None] * self.fitted.preprocessor.within_subject_std
        replicates = np.zeros((subject_count, channel_count, self.replicate_count, length), np.float32)
        is_simulated = np.zeros((subject_count, length), bool)
        for start, lanes, values in self._iterate_replicates():
            subject, first = divmod(start, length)
            samples = slice(first, first + values.shape[2])
            replicates[subject, :, lanes, samples] = values
            is_simulated[subject, samples] = True
        recorded = (self.fitted.transform_values(self.recorded) - self.results.mean[:, None]) / scale[:, None]
        recorded[~is_simulated] = np.nan
        replicates *= (self.results.scale / scale).astype(np.float32)[..., None, None]
        return compare_with_replicates(recorded.mT, replicates)

    def _iterate_replicates(self) -> Iterator[tuple[int, slice, NDArray[np.float32]]]:
        """Yield a run's start in `rows.ravel()`, a range of replicates, and their values, (channels, lanes, time)."""
        starts, lengths = self._runs
        if not len(starts):
            return
        max_context_length = MAX_CONTEXT_STEPS * self.fitted.preprocessor.options.stride
        context_lengths = (lengths // 8).clip(1, max_context_length)
        results = self._filter_contexts(starts, context_lengths)
        ranks = self._rank_runs(starts)
        starts, lengths = starts + context_lengths, lengths - context_lengths
        for length, group in _group_by_length(lengths):
            indices = starts[group, None] + np.minimum(np.arange(length), lengths[group, None] - 1)
            inputs = self.cohort.inputs[self.rows.ravel()[indices]]
            inputs = np.where(np.isnan(inputs), self.fitted.preprocessor.input_mean, inputs)
            offsets = None
            if self.cohort.has_exact_times:  # replicates have the recorded times, so statistics by index compare
                rows = self.rows.ravel()[np.hstack([indices[:, :1] - 1, indices])]
                offsets = compute_elapsed_times(self.cohort, rows)[:, 1:]
            sampler = create_sampler(self.fitted, results.select_rows(group), inputs, offsets)
            for lane in range(0, self.replicate_count, LANES):
                values = sampler.sample_replicates(MAX_RUNS * (self.replicate_count + lane) + ranks[group])
                for run, run_values in zip(group, np.moveaxis(values, 3, 1), strict=True):
                    yield int(starts[run]), slice(lane, lane + LANES), run_values[..., : lengths[run]]

    def _filter_contexts(self, starts: IntArray, lengths: IntArray) -> SubjectResults:
        """Return one row per run, with the state after the `lengths` samples from `starts`."""
        cohort = self.cohort
        indices = concatenate_ranges(starts, lengths)
        rows = self.rows.ravel()[indices]
        offsets = compute_offsets(lengths)
        contexts = Cohort(
            values=self.recorded.reshape(-1, len(cohort.channels))[indices],
            inputs=cohort.inputs[rows],
            offsets=offsets,
            owners=np.arange(len(starts)),
            subjects=range(len(starts)),
            channels=cohort.channels,
            input_names=cohort.input_names,
            schema=cohort.schema,
            starts=cohort.compute_times(rows[offsets[:-1]]),
            exact_times=cohort.compute_times(rows) if cohort.has_exact_times else None,
        )
        run_results = self.results.select_rows(starts // self.rows.shape[1])
        results = filter_context(attrs.evolve(self.fitted, own=run_results, subjects=contexts.subjects), contexts)
        return attrs.evolve(results, gain=results.gain * results.has_process_noise.clip(_MIN_GAIN_FRACTION))
