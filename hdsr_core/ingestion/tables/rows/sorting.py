"""Stable sorting of rows by group and time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdsr_core.ingestion.tables.chunking import build_column, take_rows
from hdsr_core.ingestion.tables.rows.time_axis import TimeArray
from hdsr_core.ingestion.tables.table import GroupCodes
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.ragged import find_run_starts


class SortedRows(NamedTuple):
    """Rows sorted by group and then by time. Each array has one entry per sorted row."""

    order: IntArray | None  # indices into the table, or None if the table's rows are exactly these, in this order
    is_group_start: NDArray[np.bool_]
    times: TimeArray


def sort_rows(group_codes: GroupCodes, times: TimeArray, is_valid: NDArray[np.bool_]) -> SortedRows:
    """Sort the valid rows by group and then by time. Ties keep their order.

    Args:
        group_codes: Each row's group, (rows,). At least 0 in valid rows.
        times: Each row's time, (rows,). Finite in valid rows.
        is_valid: Which rows to include, (rows,).

    Returns:
        The sorted rows.
    """
    if is_valid.all():
        return _sort_all_rows(group_codes, times)
    valid_indices = np.flatnonzero(is_valid)
    rows = _sort_all_rows(take_rows(group_codes, valid_indices), take_rows(times, valid_indices))
    return rows._replace(order=valid_indices if rows.order is None else take_rows(valid_indices, rows.order))


def _sort_all_rows(group_codes: GroupCodes, times: TimeArray) -> SortedRows:
    """Return the first of these orders that is sorted: the table's, an approximate sort, and an exact sort."""
    if (group_codes[1:] >= group_codes[:-1]).all():
        rows = SortedRows(None, find_run_starts(group_codes), times)
        if _is_sorted_within_groups(rows):
            return rows

    order, is_group_start = _sort_approximately(group_codes, times)
    rows = SortedRows(order, is_group_start, take_rows(times, order))
    if _is_sorted_within_groups(rows):
        return rows

    # Complex numbers sort by real and then imaginary part. A stable sort is fast on nearly sorted keys.
    correction = np.argsort(np.cumsum(is_group_start) + 1j * rows.times, kind="stable")
    return SortedRows(take_rows(order, correction), is_group_start, take_rows(rows.times, correction))


def _is_sorted_within_groups(rows: SortedRows) -> bool:
    return bool((rows.is_group_start[1:] | (rows.times[1:] >= rows.times[:-1])).all())


def _sort_approximately(group_codes: GroupCodes, times: TimeArray) -> tuple[IntArray, NDArray[np.bool_]]:
    """Return the order by group and quantized time, and the mask of group starts in that order, both (rows,).

    The group, the quantized time and the row index are packed into one int64, from the high bits to the low, because
    sorting integers is ten times as fast as any `argsort`.
    """
    row_bits = len(times).bit_length()
    group_bits = int(group_codes.max()).bit_length()
    time_bits = min(63 - group_bits - row_bits, 52)
    half_minimum = times.min() / 2  # differences of halved times cannot overflow
    half_range = float(times.max() / 2 - half_minimum)
    if half_range == 0:
        half_range = 1.0

    def pack_keys(block: slice) -> IntArray:
        keys: IntArray = ((times[block] / 2 - half_minimum) / half_range * (2**time_bits - 1)).astype(np.int64)
        keys |= group_codes[block].astype(np.int64) << time_bits
        keys <<= row_bits
        keys |= np.arange(block.start, block.stop)
        return keys

    keys = build_column(pack_keys, len(times), np.int64)
    keys.sort()
    smallest_group_keys = np.arange(group_codes.max() + 1) << (time_bits + row_bits)
    is_group_start = np.zeros(len(keys), bool)
    is_group_start[np.searchsorted(keys, smallest_group_keys)] = True
    keys &= 2**row_bits - 1  # leaves the row indices
    return keys, is_group_start
