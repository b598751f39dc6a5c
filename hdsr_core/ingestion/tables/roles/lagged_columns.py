"""Detection of columns that are copies of another column, shifted by a few rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.ingestion.column_names import normalize_name
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.table import ColumnArrays

LAGS = (1, 2, 3)
MAX_COMPARED_ROWS = 2000
MIN_MATCHING_FRACTION = 0.95
MIN_MATCHING_ROWS = 20
MIN_MATCHING_ROWS_FOR_RELATED_NAMES = 3  # applies if one name contains the other


def find_lagged_copies(columns: ColumnArrays, rows: RowIndex) -> set[str]:
    """Find the columns that equal another column at one of `LAGS`.

    Args:
        columns: Numeric columns in the table's row order.
        rows: The sorted rows, of which the first `MAX_COMPARED_ROWS` are compared.

    Returns:
        The names of the copies. The set is empty if every column would be one.
    """
    if len(columns) < 2:
        return set()
    names = list(columns)
    compared_rows = np.arange(min(MAX_COMPARED_ROWS, rows.row_count))
    table_indices = rows.get_table_indices(compared_rows)
    matrix = np.stack([values[table_indices] for values in columns.values()], axis=1, dtype=float)
    trial_codes = np.cumsum(rows.is_trial_start[compared_rows])

    copies = set()
    for lag in LAGS:
        for source_index, lagged_index, match_count in _find_lagged_pairs(matrix, trial_codes, lag):
            original = names[source_index]
            copy = names[lagged_index]
            if normalize_name(copy) in normalize_name(original):  # "x" lags "x_next", but "x_next" is the copy
                copy, original = original, copy
            has_related_name = normalize_name(original) in normalize_name(copy)
            if match_count >= (MIN_MATCHING_ROWS_FOR_RELATED_NAMES if has_related_name else MIN_MATCHING_ROWS):
                copies.add(copy)
    return set() if len(copies) == len(names) else copies


def _find_lagged_pairs(matrix: NDArray[Any], trial_codes: NDArray[Any], lag: int) -> Iterator[tuple[int, int, int]]:
    """Yield (source column, lagged column, match count) for pairs that match in `MIN_MATCHING_FRACTION` of the rows.

    `matrix` is (rows, columns). Only rows in which the source differs from its value `lag` rows earlier in the same
    trial are compared, since slowly changing columns would otherwise match by chance.
    """
    current = matrix[lag:]
    previous = matrix[:-lag]
    is_same_trial = trial_codes[lag:] == trial_codes[:-lag]
    has_changed = (np.abs(current - previous) > 0) & is_same_trial[:, None]
    for source_index in np.flatnonzero(has_changed.any(axis=0)):
        changed_rows = np.flatnonzero(has_changed[:, source_index])
        source_values = previous[changed_rows, source_index]
        # The first 8 rows rule out most columns cheaply.
        match_counts, observed_counts = _count_matches(current[changed_rows[:8]], source_values[:8])
        candidates = np.flatnonzero(match_counts >= 0.7 * observed_counts)
        match_counts, observed_counts = _count_matches(current[np.ix_(changed_rows, candidates)], source_values)
        for candidate, match_count, observed_count in zip(candidates, match_counts, observed_counts, strict=True):
            if match_count and match_count >= MIN_MATCHING_FRACTION * observed_count:
                yield int(source_index), int(candidate), int(match_count)


def _count_matches(matrix: NDArray[Any], source_values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return, for each column of `matrix`, how many rows equal `source_values` and how many are not NaN."""
    return (matrix == source_values[:, None]).sum(axis=0), (~np.isnan(matrix)).sum(axis=0)
