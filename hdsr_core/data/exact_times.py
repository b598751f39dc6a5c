"""Cohorts with exact times: their validation, typical interval and segments, and conversion to and from a grid."""

from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.bands import transform_bands
from hdsr_core.errors import DataError
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import format_count
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges, find_run_starts

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

MAX_GAP_INTERVALS = 100
"""A gap of more than this many typical intervals, both the cohort's and the subject's own, starts a new segment."""

GRID_TOLERANCE = 1e-6
"""A time within this fraction of `dt` of a grid point lies on it."""

_MAX_INTERVAL_CHANNELS = 16


def compute_intervals(cohort: Cohort) -> NDArray[np.float64]:
    """Return the time since the previous sample of the same segment, (samples,); NaN at the start of a segment."""
    intervals = np.diff(cohort.times, prepend=np.nan)
    intervals[cohort.offsets[:-1][np.diff(cohort.offsets) > 0]] = np.nan
    return intervals


def compute_elapsed_times(cohort: Cohort, rows: IntArray) -> NDArray[np.float64]:
    """Return the time since the first of `rows`, (..., samples), which are consecutive along their last axis.

    A break between segments, and a repeated row, count as one `schema.dt`.
    """
    intervals = np.diff(cohort.compute_times(rows))
    is_break = (np.diff(cohort.offsets.searchsorted(rows, "right")) != 0) | (intervals <= 0)
    return np.cumulative_sum(np.where(is_break, cohort.schema.dt, intervals), axis=-1, include_initial=True)


def validate_exact_times(cohort: Cohort) -> None:
    """Raise DataError unless the times of `cohort` are finite, and strictly increasing within each segment."""
    times = cohort.times
    is_invalid = ~np.isfinite(times)
    if not is_invalid.any():
        is_invalid = compute_intervals(cohort) <= 0
    if not is_invalid.any():
        return
    row = int(is_invalid.argmax())
    subject_index = np.searchsorted(cohort.bounds, row, "right") - 1
    location = f"subject {cohort.subjects[subject_index]!r}, sample {row - cohort.bounds[subject_index]}"
    if not np.isfinite(times[row]):
        raise DataError(f"A sample has the time {times[row]}.", where=location, fix="give each sample a finite time.")
    raise DataError(
        f"Times must increase, but {times[row]:.12g} follows {times[row - 1]:.12g}.",
        where=location,
        fix="sort the samples by time, and merge those with the same time.",
    )


def _find_observation_intervals(cohort: Cohort) -> tuple[NDArray[np.float64], IntArray]:
    """Return the intervals between successive observations of the same channel in a segment, and their subjects.

    Channels that are sampled just after one another therefore add no short intervals.
    """
    times = cohort.times
    segments = np.repeat(np.arange(len(cohort.owners)), np.diff(cohort.offsets))
    is_observed = ~np.isnan(cohort.values[:, :: len(cohort.channels) // _MAX_INTERVAL_CHANNELS + 1])
    intervals = [np.empty(0)]
    subject_indices = [np.empty(0, np.int64)]
    for mask in is_observed.T[: 1 if is_observed.all() else None]:
        has_predecessor = np.diff(segments[mask]) == 0
        intervals.append(np.diff(times[mask])[has_predecessor])
        subject_indices.append(cohort.owners[segments[mask][1:][has_predecessor]])
    return np.concatenate(intervals), np.concatenate(subject_indices)


def estimate_typical_interval(cohort: Cohort) -> float:
    """Return the median interval between observations of a channel, or else between samples, or else `schema.dt`."""
    intervals = _find_observation_intervals(cohort)[0]
    if not len(intervals):
        intervals = compute_intervals(cohort)
        intervals = intervals[intervals > 0]
    return float(f"{np.median(intervals):.6g}") if len(intervals) else cohort.schema.dt


def _estimate_subject_intervals(cohort: Cohort) -> NDArray[np.float64]:
    """Return each subject's lower median interval, (subjects,); 0 for one with fewer than two intervals."""
    intervals, subject_indices = _find_observation_intervals(cohort)
    counts = np.bincount(subject_indices, minlength=len(cohort))
    sorted_intervals = np.append(intervals[np.lexsort((intervals, subject_indices))], 0)
    return sorted_intervals[np.where(counts > 1, compute_offsets(counts)[:-1] + (counts - 1) // 2, -1)]


def _replace_segments(cohort: Cohort, first_rows: IntArray, **changes: object) -> Cohort:
    """Return `cohort`, whose subjects must not be empty, with a segment starting at each of `first_rows`."""
    parents = cohort.offsets.searchsorted(first_rows, "right") - 1
    layout = {
        "offsets": np.append(first_rows, len(cohort.values)),
        "owners": cohort.owners[parents],
        "trials": cohort.trials[parents],
        "starts": cohort.times[first_rows],
    }
    bands = transform_bands(cohort, lambda band: _replace_segments(band, first_rows, **changes))
    return attrs.evolve(cohort, **layout, **bands, **changes)  # type: ignore[arg-type]  # `changes` are any fields


def convert_to_exact_times(cohort: Cohort, dt: float | None = None, max_gap: float | None = None) -> Cohort:
    """Return `cohort` with exact times and their typical interval, and with a new segment after each long gap.

    Args:
        cohort: If it is on a grid, the segments of each trial are joined: a night becomes a long interval.
        dt: The typical interval of the result; by default `estimate_typical_interval`.
        max_gap: The longest interval within a segment; by default that of `MAX_GAP_INTERVALS`.
    """
    times = cohort.times
    is_kept = find_run_starts(cohort.owners, cohort.trials) | cohort.has_exact_times
    is_start = np.diff(times, prepend=np.inf) <= 0
    is_start[cohort.offsets[:-1][is_kept & (np.diff(cohort.offsets) > 0)]] = True
    joined = _replace_segments(cohort, np.flatnonzero(is_start), exact_times=times)
    dt = dt or estimate_typical_interval(joined)
    max_gaps = MAX_GAP_INTERVALS * np.maximum(_estimate_subject_intervals(joined), dt)
    is_gap = compute_intervals(joined) > (max_gap + GRID_TOLERANCE * dt if max_gap else max_gaps.repeat(joined.lengths))
    notes = cohort.notes
    if is_gap.any():
        note = f"Started {format_count(int(is_gap.sum()), 'new segment')} after a long gap."
        notes = tuple(dict.fromkeys((*notes, note)))
    schema = attrs.evolve(cohort.schema, dt=dt)
    return _replace_segments(joined, np.flatnonzero(is_start | is_gap), schema=schema, notes=notes)


def count_whole_steps(durations: FloatArray, dt: float) -> IntArray | None:
    """Return `durations / dt` as integers, or None unless all are whole numbers within `GRID_TOLERANCE`."""
    steps = durations / dt
    is_whole = (abs(steps - np.rint(steps)) <= GRID_TOLERANCE) & (abs(steps) < 2**53)
    return np.rint(steps).astype(np.int64) if is_whole.all() else None


def convert_to_grid(cohort: Cohort, dt: float, *, max_step: int = MAX_GAP_INTERVALS) -> Cohort | None:
    """Return `cohort` on a grid of `dt`, with NaN in the values and inputs of the samples that it skips.

    Return None unless each interval is a whole number of steps, from 1 to `max_step`.
    """
    lengths = np.diff(cohort.offsets)
    steps = count_whole_steps(cohort.times - np.repeat(cohort.starts, lengths), dt)
    if steps is None:
        return None
    increments = np.where(concatenate_ranges(0, lengths) > 0, np.diff(steps, prepend=0), 1)
    if ((increments < 1) | (increments > max_step)).any():
        return None
    row_offsets = compute_offsets(increments)

    def expand_rows(array: NDArray[np.floating]) -> NDArray[np.floating]:
        if row_offsets[-1] == len(array):
            return array
        expanded = np.full((row_offsets[-1], array.shape[1]), np.nan, array.dtype)
        expanded[row_offsets[1:] - 1] = array
        return expanded

    return attrs.evolve(
        cohort,
        values=expand_rows(cohort.values),
        inputs=expand_rows(cohort.inputs),
        offsets=row_offsets[cohort.offsets],
        exact_times=None,
        schema=attrs.evolve(cohort.schema, dt=dt),
        **transform_bands(cohort, lambda band: convert_to_grid(band, dt, max_step=max_step)),
    )


def assign_times(cohort: Cohort, times: NDArray[np.float64]) -> Cohort:
    """Return `cohort` with `times`, (samples,): on a grid if they are evenly spaced, and otherwise as exact times."""
    cohort = attrs.evolve(cohort, exact_times=times)
    intervals = compute_intervals(cohort)
    dt = 1.0 if np.isnan(intervals).all() else float(f"{np.nanmean(intervals):.12g}")
    return convert_to_grid(cohort, dt, max_step=1) or convert_to_exact_times(cohort)
