"""Estimation of the sampling interval `dt` from the intervals between rows."""

import contextlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import DataError
from hdsr_core.ingestion.tables.chunking import build_column
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.rows.time_axis import TimeArray
from hdsr_core.utils.ragged import count_per_run

MAX_SKIPPED_SAMPLES = 10  # consecutive missing samples within one segment
MAX_INTERVAL_STEPS = MAX_SKIPPED_SAMPLES + 1.5  # an interval that exceeds this multiple of dt ends a segment
GRID_TOLERANCE_STEPS = 0.25  # the allowed distance of an interval from a multiple of dt, in units of dt
MAX_OFF_GRID_FRACTION = 0.35  # of the intervals
_MAX_SAMPLED_INTERVALS = 200_000
_SAMPLED_RUN_COUNT = 1000
_RATE_TOLERANCE = 0.05  # the relative difference up to which two intervals have the same sampling rate
_MIN_BURST_INTERVALS = 20
_MIN_CHANNEL_INTERVALS = 3  # fewer intervals between rows with channel values do not determine a step


class UnevenTimesError(DataError):
    """The times are valid, but fit no common grid."""


def estimate_channel_interval(
    rows: RowIndex, intervals: TimeArray, get_subject_name: Callable[[int], str], has_channel: NDArray[np.bool_] | None
) -> float:
    """Return `estimate_sampling_interval` of the rows that the mask `has_channel` selects, or of all if it is None.

    The step of all rows applies only if they lie exactly on its grid, and the selected rows have no exact step of
    their own. The empty rows then stand for missing samples.
    """
    if has_channel is None:
        return estimate_sampling_interval(rows, intervals, get_subject_name)
    exact_dt = None
    with contextlib.suppress(DataError):
        dt = estimate_sampling_interval(rows, intervals, get_subject_name)
        exact_dt = dt if _fits_grid_exactly(intervals, dt) else None
    if exact_dt and has_channel.mean() > 0.9:
        return exact_dt

    selected = np.flatnonzero(has_channel)
    channel_rows = rows.select(selected)
    channel_intervals = channel_rows.compute_intervals()
    if np.count_nonzero(channel_intervals) < _MIN_CHANNEL_INTERVALS:
        return estimate_sampling_interval(rows, intervals, get_subject_name)
    try:
        dt = estimate_sampling_interval(channel_rows, channel_intervals, lambda row: get_subject_name(selected[row]))
    except DataError:
        if exact_dt is None:
            raise
        return exact_dt
    return exact_dt if exact_dt and not _fits_grid_exactly(channel_intervals, dt) else dt


def _fits_grid_exactly(intervals: TimeArray, dt: float) -> bool:
    steps = _sample_positive_intervals(intervals) / dt
    return bool((np.abs(steps - np.rint(steps)) < 1e-3).all())


def estimate_sampling_interval(rows: RowIndex, intervals: TimeArray, get_subject_name: Callable[[int], str]) -> float:
    """Estimate the step `dt` of which the intervals between rows are multiples.

    Args:
        rows: The sorted rows.
        intervals: Each row's time minus that of the previous row, (row_count,). 0 at the start of a trial.
        get_subject_name: Returns the subject of a sorted row, for error messages.

    Returns:
        `dt` in the unit of `rows.times`, or 1 if no interval is positive.

    Raises:
        UnevenTimesError: If the times are not evenly spaced, or subjects have different sampling rates.
        DataError: If they are the times of arrival at a receiver.
    """
    sampled_intervals = _sample_positive_intervals(intervals)
    if not len(sampled_intervals):
        return 1.0
    is_in_seconds = rows.schema.clock == "stamps"
    if is_in_seconds:  # seconds since 1970 have a rounding error of 2e-7, and timestamps a resolution of 1e-6
        sampled_intervals = sampled_intervals.round(6).clip(1e-6)
    dt, off_grid_fraction = _find_base_interval(sampled_intervals)
    _validate_common_rate(rows, intervals, dt, get_subject_name)
    _reject_arrival_times(rows, intervals, dt)
    if off_grid_fraction > MAX_OFF_GRID_FRACTION:
        low, high = np.quantile(sampled_intervals, [0.1, 0.9])
        raise UnevenTimesError(
            f"The times in {rows.time_columns[-1]!r} are not evenly spaced: "
            f"most intervals lie between {low:.4g} and {high:.4g}{' seconds' if is_in_seconds else ''}.",
            fix=f"add --dt {dt:.4g} to assign each row to the nearest such step, or --time none to use the row order.",
        )
    dt = _refine_interval(sampled_intervals, dt)
    mean_dt, standard_error = _estimate_mean_interval(sampled_intervals, dt)

    # Rounding may change dt by no more than its uncertainty, and must not cause drift over the longest trial.
    max_trial_length = np.diff(np.flatnonzero(rows.is_trial_start), append=len(intervals)).max()
    tolerance = min(4 * standard_error, GRID_TOLERANCE_STEPS * mean_dt / max_trial_length) + 1e-12 * mean_dt
    return _round_interval(mean_dt, tolerance, (86_400, 3600, 60, 1) if is_in_seconds else (1,))


def _reject_arrival_times(rows: RowIndex, intervals: TimeArray, dt: float) -> None:
    """Raise if rows come in bursts, so that their mean interval is far from `dt`: a receiver's clock stamped them."""
    first_intervals = intervals[:_MAX_SAMPLED_INTERVALS][~rows.is_trial_start[:_MAX_SAMPLED_INTERVALS]]
    is_high_rate = rows.schema.clock == "stamps" and dt < 0.1
    short_intervals = first_intervals[first_intervals < max(MAX_INTERVAL_STEPS * dt, 0.25 * is_high_rate)]
    if len(short_intervals) < _MIN_BURST_INTERVALS:
        return
    mean_interval = short_intervals.mean()
    has_shared_times = np.mean(short_intervals == 0) > 0.1
    if (mean_interval > 1.5 * dt and (is_high_rate or has_shared_times)) or (is_high_rate and mean_interval < 0.8 * dt):
        raise DataError(
            f"The times in {rows.time_columns[-1]!r} are not evenly spaced: the rows come in bursts, "
            f"{mean_interval:.3g}{' seconds' if rows.schema.clock == 'stamps' else ''} apart on average.",
            fix=f"add --time none --dt {mean_interval:.3g} if each row is the next sample, "
            "--dt STEP alone to assign each row to the nearest such step, or --sampling exact to keep the times.",
        )


def _sample_positive_intervals(intervals: TimeArray) -> TimeArray:
    """Return the positive values among at most `_MAX_SAMPLED_INTERVALS` intervals, taken in evenly spaced runs."""
    stride = len(intervals) // _MAX_SAMPLED_INTERVALS
    if stride:
        blocks = intervals[: stride * _MAX_SAMPLED_INTERVALS].reshape(_SAMPLED_RUN_COUNT, -1)
        intervals = blocks[:, : _MAX_SAMPLED_INTERVALS // _SAMPLED_RUN_COUNT]
    return intervals[intervals > 0]


def _find_base_interval(intervals: TimeArray) -> tuple[float, float]:
    """Return a first estimate of `dt`, and the fraction of `intervals` that are not multiples of it.

    The first candidate is the median. If most samples are skipped, the median is several steps, so a candidate from a
    lower quantile replaces it if that is clearly shorter and fits far better at a stricter tolerance.
    """
    dt = np.inf
    off_grid_fraction = np.inf
    for quantile in (0.5, 0.25, 0.1, 0.02):
        candidate = float(np.quantile(intervals, quantile, method="lower"))
        candidate = float(np.median(intervals[np.abs(intervals / candidate - 1) < GRID_TOLERANCE_STEPS]))
        is_first = dt == np.inf
        if candidate < 0.75 * dt and (is_first or dt < MAX_SKIPPED_SAMPLES * candidate):
            tolerance = GRID_TOLERANCE_STEPS if is_first else GRID_TOLERANCE_STEPS / 5
            candidate_fraction = _compute_off_grid_fraction(intervals, candidate, tolerance)
            if is_first or candidate_fraction < off_grid_fraction / 4:
                dt = candidate
                off_grid_fraction = candidate_fraction
    return dt, off_grid_fraction


def _compute_off_grid_fraction(intervals: TimeArray, dt: float, tolerance: float) -> float:
    """Return the fraction of the intervals within segments that are over `tolerance * dt` from a multiple of `dt`."""
    steps = intervals[intervals < MAX_INTERVAL_STEPS * dt] / dt
    return float(np.mean(np.abs(steps - np.maximum(np.rint(steps), 1)) > tolerance))


def _refine_interval(intervals: TimeArray, dt: float) -> float:
    """Return `dt` re-estimated from short intervals, since a small error would miscount the steps in a long one."""
    for max_step_count in (1, 3):
        has_jitter = _compute_off_grid_fraction(intervals, dt, 1e-6) > 0.5
        if has_jitter:
            step_counts = np.rint(intervals / dt)
            is_short = (step_counts >= 1) & (step_counts <= max_step_count)
            dt = intervals[is_short].sum() / step_counts[is_short].sum()
    return dt


def _estimate_mean_interval(intervals: TimeArray, dt: float) -> tuple[float, float]:
    """Return the mean duration of a step over the intervals within segments, and its standard error."""
    step_counts = np.rint(intervals / dt)
    is_used = (step_counts >= 1) & (step_counts <= MAX_SKIPPED_SAMPLES + 1)
    is_exact_grid = np.mean(np.abs(intervals[is_used] / step_counts[is_used] - dt) < 1e-9 * dt) > 0.95
    if is_exact_grid:
        is_used &= np.abs(intervals - step_counts * dt) < 1e-6 * dt  # excludes the few outliers
    mean_dt = intervals[is_used].sum() / step_counts[is_used].sum()
    standard_error = np.std(intervals[is_used] - step_counts[is_used] * mean_dt) / np.sqrt(is_used.sum())
    return mean_dt, standard_error


def _round_interval(dt: float, tolerance: float, units: tuple[int, ...]) -> float:
    """Return the value within `tolerance` of `dt` that has the fewest significant digits in any of `units`."""
    usable_units = [unit for unit in units if unit == 1 or unit < 1.1 * dt]
    for digit_count in range(1, 15):
        for unit in usable_units:
            rounded = float(f"{dt / unit:.{digit_count}g}") * unit
            if abs(rounded - dt) <= tolerance:
                return rounded
    return float(dt)


def _validate_common_rate(
    rows: RowIndex, intervals: TimeArray, dt: float, get_subject_name: Callable[[int], str]
) -> None:
    """Raise if a subject is sampled evenly, but at an interval other than `dt`."""
    starts = np.flatnonzero(rows.is_subject_start)
    ends = np.append(starts[1:], len(intervals))
    interval_counts = ends - starts - count_per_run(intervals == 0, starts)
    differs = build_column(lambda block: np.abs(intervals[block] - dt) >= _RATE_TOLERANCE * dt, len(intervals), bool)
    matching_counts = ends - starts - count_per_run(differs, starts)

    other_dt_by_start: dict[int, float] = {}
    for subject in np.flatnonzero((interval_counts >= 5) & (matching_counts < 0.1 * interval_counts)):
        subject_intervals = intervals[starts[subject] : ends[subject]]
        subject_dt = float(np.median(subject_intervals[subject_intervals > 0]))
        regular_count = np.sum(np.abs(subject_intervals - subject_dt) < _RATE_TOLERANCE * subject_dt)
        if regular_count >= 0.8 * interval_counts[subject] and abs(subject_dt / dt - 1) > _RATE_TOLERANCE:
            other_dt_by_start[int(starts[subject])] = subject_dt
    if other_dt_by_start:
        other_start, other_dt = next(iter(other_dt_by_start.items()))
        reference_start = int(starts[matching_counts.argmax()])
        raise UnevenTimesError(
            f"Sampling rates differ: subject {get_subject_name(other_start)!r} has a sample every {other_dt:.6g}, "
            f"and subject {get_subject_name(reference_start)!r} every {dt:.6g}.",
            fix=f"add --dt {max(dt, *other_dt_by_start.values()):.6g} to resample all subjects to the slowest rate.",
        )
