"""Assignment of sorted rows to a regular time grid, in segments that end at long gaps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.schema import SECONDS_PER_DAY
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import matches_pattern
from hdsr_core.ingestion.limits import MAX_GRID_STEPS
from hdsr_core.ingestion.options import ReadOptions, UnsupportedOptionError
from hdsr_core.ingestion.tables.chunking import map_blocks
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.rows.sampling_interval import (
    GRID_TOLERANCE_STEPS,
    MAX_INTERVAL_STEPS,
    MAX_SKIPPED_SAMPLES,
    estimate_channel_interval,
)
from hdsr_core.ingestion.tables.rows.time_axis import TimeArray
from hdsr_core.ingestion.tables.table import ColumnArrays
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import compute_offsets, count_per_run, find_run_starts

# A gap is a night if it lasts at least MIN_NIGHT_SECONDS and includes the time of day DAY_BOUNDARY_SECONDS (04:00).
MIN_NIGHT_SECONDS = 6 * 3600.0
DAY_BOUNDARY_SECONDS = 4 * 3600.0
_CONTINUOUS_COUNTER_PATTERN = r"(frame|sample|packet|second|sec|minute|min)s?( .+)?"  # no night follows one of these

RowMask = NDArray[np.bool_]


class TimeGrid(NamedTuple):
    """The mapping from sorted rows to the samples of a cohort.

    Attributes:
        dt: The sampling interval.
        first_rows: Each segment's first sorted row, (segments,).
        start_times: The time of each segment's first sample, (segments,).
        offsets: Each segment's first sample, followed by the sample count, (segments + 1,).
        sample_indices: Each sorted row's sample, (rows,), or None if row i is sample i.
        merged_row_count: The number of rows that have the same sample as the previous row.
        exact_times: Each sample's time, (samples,), if the samples are not `dt` apart.
    """

    dt: float
    first_rows: IntArray
    start_times: TimeArray
    offsets: IntArray
    sample_indices: IntArray | None = None
    merged_row_count: int = 0
    exact_times: TimeArray | None = None

    @property
    def sample_count(self) -> int:
        """The number of samples in all segments."""
        return int(self.offsets[-1])


def build_time_grid(
    rows: RowIndex,
    options: ReadOptions,
    get_subject_name: Callable[[int], str],
    has_channel: RowMask | None,
    inputs: ColumnArrays,
) -> TimeGrid:
    """Split the rows into segments, and assign each row to its nearest sample.

    Args:
        rows: The sorted rows.
        options: The user's options, of which `dt` and `gap` are used.
        get_subject_name: Returns the subject of a sorted row, for error messages.
        has_channel: Which sorted rows have a channel value, or None if all do. They set the grid's step and phase.
        inputs: The inputs and sparse channels, each (table rows,). The grid includes each row that has one.

    Returns:
        The grid. Without a time column, each trial is one segment and each row one sample.

    Raises:
        DataError: If the times fit no regular grid, or the grid would be too long.
        OptionError: If `dt` or `gap` does not apply to the time columns.
    """
    if not rows.time_columns:
        return _build_row_order_grid(rows, options)
    intervals = rows.compute_intervals()
    dt = _resolve_dt(rows, intervals, options, get_subject_name, has_channel)
    _validate_trial_spans(rows, dt, get_subject_name)

    follows_break = _find_breaks(rows, intervals, dt, options.gap)
    if options.dt and follows_break.any() and follows_break[intervals > 0].all():
        raise DataError(
            f"With --dt {dt:g}, every row is a separate segment.", fix="give --dt in the unit of the time column."
        )
    is_segment_start = rows.is_trial_start | follows_break
    first_rows = np.flatnonzero(is_segment_start)
    row_counts = np.diff(first_rows, append=rows.row_count)
    if _is_regular(intervals, is_segment_start, dt, int(row_counts.max())):
        return TimeGrid(dt, first_rows, rows.times[first_rows], compute_offsets(row_counts))
    del intervals  # lowers the peak memory of the next step

    fit_phase = options.dt is None
    if has_channel is None or rows.schema.clock == "counters":
        sample_indices, start_times = _find_nearest_samples(rows.times, first_rows, row_counts, dt, fit_phase=fit_phase)
    else:
        has_input = np.zeros(rows.row_count, bool)
        for values in inputs.values():
            has_input |= rows.reorder(~np.isnan(values))
        sample_indices, start_times = _align_to_channel_rows(
            rows.times, first_rows, has_channel, has_input, dt, fit_phase=fit_phase
        )
    offsets = compute_offsets(np.maximum.reduceat(sample_indices, first_rows) + 1)
    sample_indices += np.repeat(offsets[:-1], row_counts)
    merged_row_count = int(np.count_nonzero(sample_indices[1:] <= sample_indices[:-1]))
    if merged_row_count or offsets[-1] > rows.row_count:
        return TimeGrid(dt, first_rows, start_times, offsets, sample_indices, merged_row_count)
    return TimeGrid(dt, first_rows, start_times, offsets)


def _build_row_order_grid(rows: RowIndex, options: ReadOptions) -> TimeGrid:
    """Return the grid of a table without a time column."""
    if options.gap:
        raise OptionError("--gap needs a time column.", fix="name it with --time.")
    dt = 1.0 if options.dt is None else options.dt
    first_rows = np.flatnonzero(rows.is_trial_start)
    return TimeGrid(dt, first_rows, np.zeros(len(first_rows)), np.append(first_rows, rows.row_count))


def _resolve_dt(
    rows: RowIndex,
    intervals: TimeArray,
    options: ReadOptions,
    get_subject_name: Callable[[int], str],
    has_channel: RowMask | None,
) -> float:
    """Return 1 for day and beep numbers, or else `options.dt`, or else an estimate from `intervals`."""
    if rows.schema.clock == "counters":
        if options.dt not in (None, 1):
            raise UnsupportedOptionError.for_source("day and beep numbers", "dt")
        return 1.0
    if options.dt is not None:
        return options.dt
    return estimate_channel_interval(rows, intervals, get_subject_name, has_channel)


def _validate_trial_spans(rows: RowIndex, dt: float, get_subject_name: Callable[[int], str]) -> None:
    """Raise if the first and last row of a trial are more than `MAX_GRID_STEPS` steps of `dt` apart."""
    first_rows = np.flatnonzero(rows.is_trial_start)
    last_rows = np.append(first_rows[1:], rows.row_count) - 1
    step_counts = (rows.times[last_rows] - rows.times[first_rows]) / dt
    if step_counts.max() > MAX_GRID_STEPS:
        trial = step_counts.argmax()
        first_number, last_number = rows.get_table_indices(np.array([first_rows[trial], last_rows[trial]])) + 1
        raise DataError(
            f"Two times lie {step_counts[trial]:.3g} steps of {dt:g} apart. "
            f"The limit for one trial is {MAX_GRID_STEPS:,}.",
            where=f"subject {get_subject_name(first_rows[trial])!r}, data rows {first_number} and {last_number}",
            fix="correct the wrong time, or separate the recordings with --trial.",
        )


def _find_breaks(rows: RowIndex, intervals: TimeArray, dt: float, gap: float | None) -> NDArray[np.bool_]:
    """Return a mask, (rows,), of the rows after an interval above `gap`, or by default after a night or a long gap."""
    if gap:
        return intervals > gap + 1e-6 * dt
    if rows.schema.clock == "counters":
        beeps_per_day = rows.schema.beeps
        follows_break = intervals > max(beeps_per_day, MAX_SKIPPED_SAMPLES + 1)
        if beeps_per_day > 1 and not matches_pattern(_CONTINUOUS_COUNTER_PATTERN, rows.time_columns[0]):
            follows_break |= find_run_starts(rows.times // beeps_per_day)
        return follows_break
    follows_break = intervals > MAX_INTERVAL_STEPS * dt
    if rows.schema.clock == "stamps" and dt < MIN_NIGHT_SECONDS:
        candidates = np.flatnonzero(intervals >= max(MIN_NIGHT_SECONDS, 2.5 * dt))
        boundary = _find_day_boundary(rows)
        days_before = (rows.times[candidates - 1] - boundary) // SECONDS_PER_DAY
        days_after = (rows.times[candidates] - boundary) // SECONDS_PER_DAY
        follows_break[candidates[days_before < days_after]] = True
    return follows_break


def _find_day_boundary(rows: RowIndex) -> float:
    """Return the time of day in seconds that a night spans: `DAY_BOUNDARY_SECONDS`, unless the times are in UTC.

    UTC says nothing of the local time, so the boundary is then the hour that is farthest from any row.
    """
    if rows.schema.zone != "UTC":
        return DAY_BOUNDARY_SECONDS
    hours = np.unique(rows.times[:100_000] % SECONDS_PER_DAY // 3600)
    gaps = np.diff(hours, append=hours[0] + 24)
    return float(3600 * (hours[gaps.argmax()] + (gaps.max() + 1) / 2)) if gaps.max() > 3 else DAY_BOUNDARY_SECONDS


def _is_regular(intervals: TimeArray, is_segment_start: NDArray[np.bool_], dt: float, max_row_count: int) -> bool:
    """Return True if all intervals are so close to `dt` that `max_row_count` rows cannot drift to another sample."""
    tolerance = GRID_TOLERANCE_STEPS * dt / max_row_count

    def is_regular_block(block: slice) -> bool:
        return bool((is_segment_start[block] | (np.abs(intervals[block] - dt) < tolerance)).all())

    return all(map_blocks(is_regular_block, len(intervals)))


def _find_nearest_samples(
    times: TimeArray, first_rows: IntArray, row_counts: IntArray, dt: float, *, fit_phase: bool
) -> tuple[IntArray, TimeArray]:
    """Return each row's nearest sample within its segment, (rows,), and each segment's start time, (segments,).

    A segment's grid starts at its first row. With `fit_phase`, it is shifted if that row is out of phase with the rest.
    """
    start_times = times[first_rows]
    residuals = np.repeat(-start_times, row_counts)  # updated in place, to allocate only one array
    residuals += times
    residuals /= dt
    sample_indices = np.rint(residuals, out=np.empty(len(residuals), np.int64), casting="unsafe")
    residuals -= sample_indices  # now the distance from the nearest sample, in steps
    if max(residuals.max(), -residuals.min()) > 0.4:
        phases = _estimate_phases(residuals, first_rows, row_counts) if fit_phase else np.zeros(len(first_rows))
        residuals -= np.repeat(phases + 1e-6, row_counts)  # a row midway between two samples goes to the earlier
        sample_indices += residuals > 0.5
        sample_indices -= residuals < -0.5
        start_times = start_times + phases.round(2) * dt
    return sample_indices, start_times


def _align_to_channel_rows(
    times: TimeArray, first_rows: IntArray, has_channel: RowMask, has_input: RowMask, dt: float, *, fit_phase: bool
) -> tuple[IntArray, TimeArray]:
    """Return the result of `_find_nearest_samples` for grids whose phase is set by the rows that `has_channel` marks.

    Any other row extends its segment only if it has an input, or is as close to a sample as those rows are.
    """
    row_counts = np.diff(first_rows, append=len(times))
    is_anchor = has_channel | np.repeat(count_per_run(has_channel, first_rows) == 0, row_counts)
    anchor_counts = count_per_run(is_anchor, first_rows)
    anchor_indices, start_times = _find_nearest_samples(
        times[is_anchor], compute_offsets(anchor_counts)[:-1], anchor_counts, dt, fit_phase=fit_phase
    )
    steps = (times - np.repeat(start_times, row_counts)) / dt
    sample_indices = np.ceil(steps - 0.5 - 1e-6).astype(np.int64)
    sample_indices[is_anchor] = anchor_indices
    distances = np.abs(steps - sample_indices)
    is_included = is_anchor | has_input | (distances <= distances[has_channel].max(initial=0) + 1e-6)
    included_offsets = compute_offsets(count_per_run(is_included, first_rows))[:-1]
    first_indices = np.minimum.reduceat(sample_indices[is_included], included_offsets)
    last_indices = np.maximum.reduceat(sample_indices[is_included], included_offsets)
    sample_indices -= np.repeat(first_indices, row_counts)
    sample_indices = sample_indices.clip(0, np.repeat(last_indices - first_indices, row_counts))
    return sample_indices, start_times + first_indices * dt


def _estimate_phases(residuals: TimeArray, first_rows: IntArray, row_counts: IntArray) -> TimeArray:
    """Return each segment's circular mean of `residuals` in steps, (segments,), or 0 if it is small or ill-defined."""
    angles = np.multiply(residuals, 2 * np.pi, dtype=np.float32)
    cosine_sums = np.add.reduceat(np.cos(angles), first_rows)
    sine_sums = np.add.reduceat(np.sin(angles), first_rows)
    mean_vectors = (cosine_sums + 1j * sine_sums) / row_counts
    mean_angles = np.angle(mean_vectors)
    is_significant = (np.abs(mean_vectors) > 0.3) & (np.abs(mean_angles) > 0.6)
    phases: TimeArray = np.where(is_significant, mean_angles / (2 * np.pi), 0.0).astype(float)
    return phases.clip(-0.49, 0.49)


def resample_columns(columns: ColumnArrays, rows: RowIndex, grid: TimeGrid) -> FloatArray:
    """Copy columns of a table onto a time grid.

    Args:
        columns: Numeric columns in the table's row order.
        rows: The sorted rows.
        grid: The grid of `rows`.

    Returns:
        The samples, (grid.sample_count, len(columns)): float32 if all columns are, and else float64. A sample with
        several rows is their mean, and a sample without a row is NaN.
    """
    is_float32 = bool(columns) and all(values.dtype == np.float32 for values in columns.values())
    samples: FloatArray = np.empty((grid.sample_count, len(columns)), "float32" if is_float32 else "float64")
    if not columns:
        return samples
    column_pairs = list(zip(samples.T, columns.values(), strict=True))

    if grid.sample_indices is not None:
        if grid.merged_row_count:
            for target, values in column_pairs:
                target[:] = _average_by_sample(rows.reorder(values), grid.sample_indices, grid.sample_count)
            return samples
        map_blocks(lambda block: samples[block].fill(np.nan), grid.sample_count)

    def copy_block(block: slice) -> None:
        source_indices = block if rows.order is None else rows.order[block]
        target_indices = block if grid.sample_indices is None else grid.sample_indices[block]
        for target, values in column_pairs:
            target[target_indices] = values[source_indices]

    map_blocks(copy_block, rows.row_count, len(columns))
    return samples


def _average_by_sample(values: NDArray[Any], sample_indices: IntArray, sample_count: int) -> NDArray[np.float64]:
    """Return the mean of the non-NaN `values` of each sample, (sample_count,), or NaN where there is none."""
    is_observed = ~np.isnan(values)
    sums = np.bincount(sample_indices[is_observed], values[is_observed], sample_count)
    counts = np.bincount(sample_indices[is_observed], minlength=sample_count)
    with np.errstate(invalid="ignore"):
        return sums / counts
