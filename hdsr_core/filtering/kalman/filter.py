"""One pass of the Kalman filter over a cohort, reduced to statistics by subject."""

import itertools
from functools import cached_property

import attrs
import numpy as np

from hdsr_core.filtering.kalman.centring import LinearWeights
from hdsr_core.filtering.kalman.reduction import reduce_filter_output
from hdsr_core.filtering.kalman.subdivision import subdivide_series
from hdsr_core.interfaces.filter_sums import FilterRequest, FilterSums
from hdsr_core.interfaces.state_space import FilterInput, NoiseVariances
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.parallel import parallel_map
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.linear_algebra import compute_square_roots
from hdsr_core.utils.ragged import concatenate_ranges

MAX_WINDOW_STEPS = 1024
"""A longer series is cut into equal windows, which are filtered side by side, each from the prior."""

WINDOWS_PER_VECTOR = 8
TASK_STEPS = 4096
"""A thread's task has at least this many steps, in whole vectors of windows. The thread count changes no task."""

_MAX_CHEAP_STEP_COST = 4000
_CHEAP_TASK_FACTOR = 4
"""Tasks are this much longer if a step takes fewer multiply-adds than `_MAX_CHEAP_STEP_COST`."""


@attrs.frozen(kw_only=True, eq=False)
class FilterStatistics(FilterSums):
    """The sums of each subject, with derivatives in the departures and `process_scores` of the latent coordinates."""

    @property
    def residuals(self) -> ResidualStatistics:
        return ResidualStatistics(self.squared_errors, self.counts, self.absolute_errors)

    def compute_final_state_factors(self, latent: int) -> FloatArray:
        """Return the symmetric square roots, (subjects, latent, latent), of the final latent covariances."""
        return compute_square_roots(self.final_covariances[:, :latent, :latent])


@attrs.frozen(eq=False)
class _Task:
    """Consecutive windows, as the rows of `series`, and each one's subject."""

    subject_indices: IntArray
    series: EncodedSeries

    @cached_property
    def group_offsets(self) -> IntArray:
        """The first row of each subject, and then the number of rows."""
        return np.flatnonzero(np.diff(self.subject_indices, prepend=-1, append=-1))


def build_filter_input(series: EncodedSeries, noise: NoiseVariances, state_size: int) -> FilterInput:
    """Return the filter's arguments for `series`, which `subdivide_series` has returned, and each row's `noise`."""
    row_count, latent = noise.process.shape
    process_covariance = np.zeros((row_count, state_size, state_size))
    process_covariance[:, :latent, :latent] = noise.process_covariance
    return FilterInput(
        values=series.values.astype(np.float64),
        inputs=series.inputs.astype(np.float64),
        reset_mask=series.reset_mask,
        offsets=series.subject_offsets,
        process_covariance=process_covariance,
        observation_variance=noise.observation,
        intervals=series.intervals,
    )


@attrs.frozen(eq=False)
class KalmanFilter:
    """Filters `series` with the model of `weights`, whose channels are its first latent coordinates."""

    weights: FlatWeights
    series: EncodedSeries

    @property
    def is_centred(self) -> bool:
        """Whether each subject's own mean was subtracted from its series."""
        return self.weights.model.config.preprocess.standardise in ("centre", "subject")

    @cached_property
    def _centred_weights(self) -> LinearWeights | None:
        """The weights whose gradient needs a correction, because each subject's mean was subtracted."""
        return LinearWeights.find_in(self.weights) if self.is_centred else None

    @cached_property
    def _tasks(self) -> list[_Task]:
        return self._create_tasks(TASK_STEPS)

    @cached_property
    def _long_tasks(self) -> list[_Task]:
        return self._create_tasks(_CHEAP_TASK_FACTOR * TASK_STEPS)

    def _create_tasks(self, min_step_count: int) -> list[_Task]:
        lengths = self.series.lengths
        counts = -(-lengths // MAX_WINDOW_STEPS)
        subjects = np.repeat(np.arange(len(lengths)), counts)
        starts = concatenate_ranges(0, counts) * lengths[subjects] // counts[subjects]
        offsets = np.append(self.series.subject_offsets[subjects] + starts, len(self.series.values))
        size = WINDOWS_PER_VECTOR * -(-min_step_count // (WINDOWS_PER_VECTOR * int(np.diff(offsets).max())))
        tasks = []
        for first in range(0, len(subjects), size):
            windows = self.series.select_rows(offsets[first : first + size + 1])
            reset_mask = windows.reset_mask.copy()
            reset_mask[windows.subject_offsets[:-1]] = True
            windows = subdivide_series(self.weights.model, attrs.evolve(windows, reset_mask=reset_mask))[0]
            tasks.append(_Task(subjects[first : first + size], windows))
        return tasks

    def run(
        self, departures: FloatArray, noise: NoiseVariances, indices: IntArray | None = None, *, scores: bool = True
    ) -> FilterStatistics:
        """Return the statistics of each subject under its `departures`, (subjects, weights), and its `noise`.

        Args:
            indices: The departures in which to differentiate; by default none.
            scores: Whether to compute the scores of the noise variances. If not, they are zero.
        """
        columns = np.zeros(0, np.int64) if indices is None else indices
        size = self.weights.model.state_size
        step_cost = 10 * size**3 + 16 * np.count_nonzero(departures[0]) + size * len(columns) ** 2 // 2
        tasks = self._long_tasks if step_cost < _MAX_CHEAP_STEP_COST else self._tasks
        results = parallel_map(lambda task: self._run_task(task, departures, noise, columns, scores), tasks)
        return results[0] if len(tasks) == 1 else _merge_tasks(tasks, results)

    def _run_task(
        self, task: _Task, departures: FloatArray, noise: NoiseVariances, indices: IntArray, scores: bool
    ) -> FilterStatistics:
        model = self.weights.model
        series = build_filter_input(task.series, noise.select_rows(task.subject_indices), model.state_size)
        raw = self.weights.to_raw_weights(departures[task.subject_indices])
        request = FilterRequest(
            group_offsets=task.group_offsets,
            score_mask=task.series.loss_mask & ~series.reset_mask,
            indices=indices,
            needs_scores=scores,
        )
        latent = slice(model.problem.latent)
        scales = self.weights.scales[indices]
        with np.errstate(all="ignore"):  # a diverging filter has an infinite loss, which the caller rejects
            sums = model.config.model.reduce_kalman_filter(raw, series, request) or reduce_filter_output(
                model.config.model, raw, model.problem, series, request
            )
            converted = {
                "loss": np.where(np.isfinite(sums.loss), sums.loss, np.inf),
                "process_scores": sums.process_scores[..., latent, latent],
                "hessians": np.multiply(sums.hessians, np.outer(scales, scales), out=sums.hessians),
                "gradients": sums.gradients * scales + self._compute_centring_gradients(series, request, sums),
            }
        return FilterStatistics(**attrs.asdict(sums, recurse=False) | converted)

    def _compute_centring_gradients(self, series: FilterInput, request: FilterRequest, sums: FilterSums) -> FloatArray:
        """Return each subject's correction of the gradient; zeros unless `_centred_weights` exist."""
        corrections = np.zeros(sums.gradients.shape)
        if len(request.indices) and self._centred_weights is not None:
            for group, (start, stop) in enumerate(itertools.pairwise(series.offsets[request.group_offsets])):
                continued = start + np.flatnonzero(~series.reset_mask[start:stop])
                corrections[group] = self._centred_weights.compute_centring_gradient(
                    sums.transitions[group],
                    np.ones(len(continued)) if series.intervals is None else series.intervals[continued],
                    ~np.isnan(series.values[continued]).all(1),
                    stop - start - len(continued),
                    request.indices,
                )
        return corrections


def _merge_tasks(tasks: list[_Task], results: list[FilterStatistics]) -> FilterStatistics:
    """Return the statistics of all subjects. One whose windows span several tasks gets their sum, or the last state."""
    subjects = np.concatenate([task.subject_indices[task.group_offsets[:-1]] for task in tasks])
    offsets = np.flatnonzero(np.diff(subjects, prepend=-1, append=-1))
    fields = {}
    for name in attrs.fields_dict(FilterStatistics):
        parts = np.concatenate([getattr(result, name) for result in results])
        if len(subjects) >= len(offsets):
            parts = parts[offsets[1:] - 1] if name.startswith("final") else np.add.reduceat(parts, offsets[:-1])
        fields[name] = parts
    return FilterStatistics(**fields)
