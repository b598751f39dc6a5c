"""The choice between a regular grid and exact times, and the assignment of sorted rows to samples at exact times."""

from collections.abc import Callable

import numpy as np

from hdsr_core.ingestion.options import MissingTimesError, ReadOptions
from hdsr_core.ingestion.tables.rows.resampling import TimeGrid
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.rows.sampling_interval import UnevenTimesError
from hdsr_core.ingestion.tables.table import ColumnArrays


def select_time_grid(
    rows: RowIndex, options: ReadOptions, channels: ColumnArrays, build_regular_grid: Callable[[], TimeGrid]
) -> TimeGrid:
    """Return the regular grid or exact times, as `options` say; by default the grid, if the rows fit one.

    Args:
        channels: The channels whose distinct samples the default must not average, each (table rows,).
    """
    if options.sampling == "exact":
        return _build_exact_grid(rows)
    if options.requires_grid:
        return build_regular_grid()
    try:
        grid = build_regular_grid()
    except UnevenTimesError:
        return _build_exact_grid(rows)
    return _build_exact_grid(rows) if _averages_distinct_samples(rows, grid, channels) else grid


def _build_exact_grid(rows: RowIndex) -> TimeGrid:
    """Return one sample per distinct time, and one segment per trial. `dt` is not yet estimated."""
    if not rows.time_columns:
        raise MissingTimesError(
            "Exact times need a time column.", fix="name it with --time, or give the interval as --dt."
        )
    is_new_sample = ~rows.is_duplicate_time
    sample_indices = np.cumsum(is_new_sample) - 1
    first_rows = np.flatnonzero(rows.is_trial_start)
    sample_count = int(sample_indices[-1]) + 1
    merged_row_count = rows.row_count - sample_count
    return TimeGrid(
        dt=1.0,
        first_rows=first_rows,
        start_times=rows.times[first_rows],
        offsets=np.append(sample_indices[first_rows], sample_count),
        sample_indices=sample_indices if merged_row_count else None,
        merged_row_count=merged_row_count,
        exact_times=rows.times[is_new_sample],
    )


def _averages_distinct_samples(rows: RowIndex, grid: TimeGrid, channels: ColumnArrays) -> bool:
    """Return True if a sample of `grid` has two values of one channel that differ, and whose times differ."""
    if not grid.merged_row_count or grid.sample_indices is None:
        return False
    is_merged = grid.sample_indices[1:] == grid.sample_indices[:-1]
    merged_rows = np.flatnonzero(np.append(is_merged, False) | np.append(False, is_merged))
    for column in channels.values():
        values = column[rows.get_table_indices(merged_rows)]
        observed_rows = merged_rows[~np.isnan(values)]
        is_distinct = (np.diff(rows.times[observed_rows]) != 0) & (np.diff(values[~np.isnan(values)]) != 0)
        if (is_distinct & (np.diff(grid.sample_indices[observed_rows]) == 0)).any():
            return True
    return False
