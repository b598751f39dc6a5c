"""Detection of rows that record an input, and hold 0 in a channel only because a number is required there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import DataError
from hdsr_core.ingestion.tables.rows.resampling import RowMask
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.table import ColumnArrays, ParsedTable
from hdsr_core.utils.formatting import format_count


def mask_placeholder_rows(
    table: ParsedTable, rows: RowIndex, channels: ColumnArrays, inputs: ColumnArrays
) -> ColumnArrays:
    """Mask a channel's zeros if it has one wherever an input is nonzero, and a measurement contradicts one of them.

    Args:
        table: The table in long form. Notes are appended to it. `missing="none"` disables the search.
        rows: Its sorted rows.
        channels: The channels, each (table rows,).
        inputs: The inputs, likewise.

    Returns:
        `channels`, with NaN for the placeholders.

    Raises:
        DataError: If zeros may be either placeholders or measurements.
    """
    if table.options.missing == ():
        return channels
    input_masks = {name: rows.reorder(np.abs(values) > 0) for name, values in inputs.items()}
    return {name: _mask_channel(table, rows, name, values, input_masks) for name, values in channels.items()}


def _mask_channel(
    table: ParsedTable, rows: RowIndex, name: str, values: NDArray[Any], input_masks: dict[str, RowMask]
) -> NDArray[Any]:
    """Return the channel `values` with NaN for placeholders. `input_masks` marks each input's nonzero sorted rows."""
    is_zero = rows.reorder(values == 0)
    zero_count = np.count_nonzero(is_zero)
    if not zero_count:
        return values
    is_nonzero = rows.reorder(np.abs(values) > 0)
    is_duplicate = rows.is_duplicate_time
    is_contradicted = np.zeros_like(is_zero)  # another row of the same time has a nonzero value
    if is_duplicate.any():
        time_codes = np.cumsum(~is_duplicate)
        is_contradicted = is_zero & (np.bincount(time_codes, is_nonzero) > 0)[time_codes]

    is_suspect = np.zeros_like(is_zero)
    for input_name, has_input in input_masks.items():
        is_candidate = is_zero & has_input
        if (has_input & is_nonzero).any() or 2 * is_candidate.sum() < zero_count:
            continue
        if (is_candidate & is_contradicted).any():
            is_placeholder = np.zeros(len(values), bool)
            is_placeholder[rows.get_table_indices(np.flatnonzero(is_candidate))] = True
            row_count = format_count(is_candidate.sum(), "row")
            table.notes.append(f"Treated 0 as missing in {name!r} in the {row_count} with a value of {input_name!r}.")
            return np.where(is_placeholder, np.nan, values)
        is_in_run = is_candidate[1:] & is_candidate[:-1] & ~rows.is_trial_start[1:]
        if not is_in_run.any():  # a run of zeros is a state, such as sleep
            is_suspect |= is_candidate & ~rows.is_trial_start  # a series may well begin at 0

    is_interior_zero = is_zero & ~rows.is_trial_start
    if is_contradicted.sum() == is_duplicate.sum() and 2 * is_contradicted.sum() > is_interior_zero.sum():
        is_suspect |= is_contradicted
    if is_suspect.sum() > 1:
        row_numbers = np.sort(rows.get_table_indices(np.flatnonzero(is_suspect)))[:5] + 1
        raise DataError(
            f"In {format_count(is_suspect.sum(), 'row')}, the 0 in {name!r} may be a placeholder: "
            "each has an input, or the time of another row with a measurement.",
            where=f"data rows {', '.join(map(str, row_numbers))}",
            fix="empty those cells, name any doses with --inputs, or add --missing none if every number is a value.",
        )
    return values
