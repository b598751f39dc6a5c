"""Detection of the kind of each input, and resampling of inputs according to their kinds."""

import shlex
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.imputation import EVENT, HELD
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import find_name
from hdsr_core.ingestion.options import UnsupportedOptionError
from hdsr_core.ingestion.tables.rows.resampling import RowMask, TimeGrid, resample_columns
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.table import ColumnArrays, ParsedTable
from hdsr_core.utils.array_types import FloatArray

MAX_BLANK_FRACTION = 0.1  # of the rows with a channel value; with more, a blank is a convention and not an omission
_MAX_ADJACENT_FRACTION = 0.2  # of an event's nonzero values, that directly follow another


def _get_declared_kinds(table: ParsedTable, inputs: ColumnArrays) -> dict[str, str]:
    """Return the kinds that the `input_kind` option gives to `inputs`. A text column's kind applies to its levels."""
    input_kind = table.options.input_kind
    if input_kind is None:
        return {}
    if not inputs:
        raise UnsupportedOptionError.for_source("a table without --inputs", "input_kind")
    if isinstance(input_kind, str):
        return dict.fromkeys(inputs, input_kind)
    source_columns = {name: _get_source_column(table, name) for name in inputs}
    known_names = dict.fromkeys([*source_columns.values(), *inputs])
    kinds = {find_name(name, known_names, "input"): kind for name, kind in input_kind.items()}
    return {name: kind for name, column in source_columns.items() if (kind := kinds.get(name, kinds.get(column)))}


def resolve_input_kinds(
    table: ParsedTable, rows: RowIndex, inputs: ColumnArrays, has_channel: RowMask | None
) -> dict[str, str]:
    """Return the kind of each input: as declared, or else as its values show. An undeclared text input has none.

    Args:
        table: The table in long form.
        rows: Its sorted rows.
        inputs: The inputs, each (table rows,).
        has_channel: Which sorted rows have a channel value, or None if all do.

    Raises:
        DataError: If an input without a declared kind is blank in many rows.
    """
    kinds = _get_declared_kinds(table, inputs)
    for name in inputs:
        if name in kinds or name not in table.frame:
            continue
        values = rows.reorder(inputs[name])
        blank_fraction = _compute_blank_fraction(values, has_channel)
        if blank_fraction > MAX_BLANK_FRACTION:
            prefix = f"{name}=" if len(inputs) > 1 else ""
            raise DataError(
                f"The input {name!r} is blank in {blank_fraction:.0%} of the rows with a channel value. "
                "It may be an event (a meal, a dose) or be held (an infusion rate).",
                fix=f"add --input-kind {shlex.quote(prefix + EVENT)} if it is 0 between its values, "
                f"or --input-kind {shlex.quote(prefix + HELD)} if it keeps its last value.",
            )
        kinds[name] = EVENT if _has_isolated_pulses(values) else HELD
    return {name: kinds[name] for name in inputs if name in kinds}


def _compute_blank_fraction(values: NDArray[Any], has_channel: RowMask | None) -> float:
    is_blank = np.isnan(values if has_channel is None else values[has_channel])
    return np.count_nonzero(is_blank) / max(len(is_blank), 1)


def _has_isolated_pulses(values: NDArray[Any]) -> bool:
    """Return True if the sorted `values` are 0 but for single rows."""
    is_nonzero = values[~np.isnan(values)] != 0
    adjacent_count = np.count_nonzero(is_nonzero[1:] & is_nonzero[:-1])
    return not is_nonzero.all() and bool(adjacent_count < _MAX_ADJACENT_FRACTION * is_nonzero.sum())


def mask_blank_levels(table: ParsedTable, inputs: ColumnArrays, kinds: dict[str, str]) -> ColumnArrays:
    """Return `inputs` with NaN where the text column of a held level is blank, so that the last level continues."""
    masked = dict(inputs)
    for name, kind in kinds.items():
        if kind == HELD and name not in table.frame:
            is_blank = table.get_categories(_get_source_column(table, name)).codes < 0
            masked[name] = np.where(is_blank, np.nan, inputs[name])
    return masked


def _get_source_column(table: ParsedTable, input_name: str) -> str:
    """Return the header from which `input_name` derives: itself, or the "column" of "column=level"."""
    return max((header for header in table.headers if f"{input_name}=".startswith(f"{header}=")), key=len)


def resample_inputs(
    table: ParsedTable, inputs: ColumnArrays, kinds: dict[str, str], rows: RowIndex, grid: TimeGrid
) -> FloatArray:
    """Return `resample_columns` of `inputs`, (samples, inputs), in which rows of one sample are combined by kind.

    Events are summed. A held input takes its last value, unless it is recorded in all rows and `dt` downsamples it.
    """
    samples = resample_columns(inputs, rows, grid)
    if not grid.merged_row_count or grid.sample_indices is None:
        return samples
    for target, (name, column) in zip(samples.T, inputs.items(), strict=True):
        values = rows.reorder(column)
        is_observed = ~np.isnan(values)
        sample_indices = grid.sample_indices[is_observed]
        if kinds.get(name) == EVENT:
            target[sample_indices] = np.bincount(sample_indices, values[is_observed])[sample_indices]
        elif name in kinds and not (table.options.dt and is_observed.mean() >= 1 - MAX_BLANK_FRACTION):
            is_last = np.diff(sample_indices, append=-1) != 0
            target[sample_indices[is_last]] = values[is_observed][is_last]
    return samples
