"""Conversion of a table with one row per value, in which a column names the channel, to one column per channel."""

import numpy as np
import pandas as pd

from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import DESIGN_PATTERN, ROW_NUMBER_PATTERN, matches_pattern
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.tables.key_columns import find_named_subject_columns, find_time_columns, get_unassigned_columns
from hdsr_core.ingestion.tables.table import ColumnNames, GroupCodes, ParsedTable
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.ragged import find_run_starts, index_within_runs


def pivot_channels(table: ParsedTable) -> ParsedTable:
    """Create one column for each level of the `pivot` columns.

    Args:
        table: A table with the `pivot` option set.

    Returns:
        The pivoted table. Rows are combined only if they are equal in all columns other than the pivot, the value and
        row numbers. Repeated values of one channel remain separate rows.

    Raises:
        DataError: If there is not exactly one value column, or no row names a channel.
    """
    frame = table.frame
    pivot_columns = table.find_headers(table.options.pivot or ())
    subject_columns = find_named_subject_columns(table) or ()
    time_columns = find_time_columns(table, subject_columns)
    value_column = _find_value_column(table, subject_columns, time_columns)
    index_columns = [
        name
        for name in table.headers
        if name not in (*pivot_columns, value_column) and not matches_pattern(ROW_NUMBER_PATTERN, name)
    ]

    # Sort the rows that name a channel by sample, and then by channel.
    channel_codes = table.get_group_codes(pivot_columns)
    source_rows = np.flatnonzero(channel_codes >= 0)
    if not len(source_rows):
        raise DataError(
            f"No row names a channel in {format_names(pivot_columns)}.", fix="fill it in, or check --pivot."
        )
    sample_codes = _compute_sample_codes(frame, index_columns)
    source_rows = source_rows[np.lexsort((channel_codes[source_rows], sample_codes[source_rows]))]
    sample_codes = sample_codes[source_rows]
    channel_codes = channel_codes[source_rows]

    # Find the target cell of each source row. The n-th repeat of a channel goes to the n-th row of its sample.
    repeat_indices = index_within_runs(find_run_starts(sample_codes, channel_codes))
    row_keys = sample_codes * (repeat_indices.max() + 1) + repeat_indices
    _, first_of_row, target_rows = np.unique(row_keys, return_index=True, return_inverse=True)
    _, first_of_channel, target_columns = np.unique(channel_codes, return_index=True, return_inverse=True)

    row_count = len(first_of_row)
    channel_count = len(first_of_channel)
    check_expansion_ratio(8.0 * row_count * channel_count, 8.0 * frame.size, "The pivoted table", "check --pivot.")
    values = np.full((row_count, channel_count), np.nan)
    values[target_rows, target_columns] = table.require_numbers(value_column)[source_rows]
    value_frame = pd.DataFrame(values, columns=table.format_keys(pivot_columns, source_rows[first_of_channel]))
    index_frame = frame[index_columns].iloc[source_rows[first_of_row]].reset_index(drop=True)

    note = f"Used {format_names(pivot_columns)} as the name of the channel whose value is in {value_column!r}."
    return table.replace_frame(pd.concat([index_frame, value_frame], axis=1), note, pivot=None, time=time_columns)


def _find_value_column(table: ParsedTable, subject_columns: ColumnNames, time_columns: ColumnNames) -> str:
    """Return the only unassigned numeric column that varies within a subject and is not a design column."""
    subject_codes = table.get_group_codes(subject_columns)
    candidates = [
        name
        for name in get_unassigned_columns(table, subject_columns + time_columns)
        if not matches_pattern(DESIGN_PATTERN, name)
        and table.is_numeric(name)
        and table.frame[name].groupby(subject_codes).nunique().max() > 1
    ]
    if len(candidates) != 1:
        raise DataError(
            f"--pivot needs one column of values, but there are {len(candidates)}: {format_names(candidates)}."
        )
    return candidates[0]


def _compute_sample_codes(frame: pd.DataFrame, index_columns: list[str]) -> GroupCodes:
    """Return a code per row, (rows,), shared by the rows that are equal in `index_columns`, empty cells included."""
    if not index_columns:
        return np.zeros(len(frame), np.int64)
    return frame.groupby(index_columns, dropna=False, observed=True).ngroup().to_numpy()
