"""Assignment of a role to each non-key column: channel, input, label, or excluded."""

import enum
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import (
    ANY_SUBJECT_PATTERN,
    COUNTER_PATTERN,
    DESIGN_PATTERN,
    LAGGED_PATTERN,
    ROW_NUMBER_PATTERN,
    TIME_PATTERN,
    TIMESTAMP_PATTERN,
    filter_names,
    matches_pattern,
)
from hdsr_core.ingestion.missing_values import find_sentinels, mask_sentinels
from hdsr_core.ingestion.tables.key_columns import get_unassigned_columns
from hdsr_core.ingestion.tables.numeric_timestamps import find_unix_unit
from hdsr_core.ingestion.tables.roles.labels import SCREENING_ROW_COUNT, find_identifying_labels, find_labels
from hdsr_core.ingestion.tables.roles.lagged_columns import find_lagged_copies
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.table import ColumnArrays, ColumnNames, ParsedTable
from hdsr_core.ingestion.tables.timestamps import contains_times_of_day, contains_timestamps
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.ragged import find_run_starts

MAX_INPUT_LEVELS = 32  # of a categorical input
_MIN_EPOCH_TIME = 1e7  # larger values under a header with "time" or "date" are Unix times or compact dates
_CLOCK_PATTERN = r"(.+ )?(time|clock|elapsed|uptime|millis|micros|ticks?)( .+)?"
_MIN_CLOCK_STEPS = 8


class ExclusionReason(enum.StrEnum):
    """Why a column has no role. Each value is the text of a note."""

    TIMESTAMPS = "timestamps"
    VARYING_TEXT = "text that varies within a subject"
    NO_VALUES = "no values"
    DESIGN = "part of the study design"
    ROW_COUNTER = "a row counter"
    LAGGED_COPY = "a lagged copy of another column"
    IDENTIFYING = "it may identify a person; name it with --labels to keep it"
    NOT_IN_CHANNELS = "not among --channels"
    NOT_IN_LABELS = "not among --labels"


class ColumnRoles(NamedTuple):
    """The values of the non-key columns, by role and name."""

    channels: ColumnArrays  # each (table rows,), in the table's row order
    inputs: ColumnArrays  # likewise
    labels: ColumnArrays  # each (subjects,)


def assign_roles(table: ParsedTable, rows: RowIndex) -> ColumnRoles:
    """Assign the roles that the options name, and detect the others.

    Args:
        table: The table in long form. Notes on sentinels and excluded columns are appended to it.
        rows: Its sorted rows.

    Returns:
        The channels, inputs and labels.

    Raises:
        DataError: If no channel remains, or a column does not suit its role.
        OptionError: If a requested channel also has another role.
    """
    channels, inputs, requested_labels = _find_requested_columns(table, rows)
    unassigned = get_unassigned_columns(table, rows.key_columns)
    numeric_columns = _parse_numeric_columns(table, [*channels, *inputs, *requested_labels, *unassigned])
    labels = find_labels(table, rows, numeric_columns, requested_labels, unassigned)

    reasons = {
        name: _find_exclusion_reason(table, rows, name, numeric_columns.get(name))
        for name in unassigned
        if name not in labels
    }
    if table.options.channels is None:
        candidates = _select_channel_candidates(reasons)
        compared_columns = {name: numeric_columns[name] for name in (*candidates, *inputs) if name in numeric_columns}
        copies = find_lagged_copies(compared_columns, rows)
        channels = tuple(name for name in candidates if name not in copies)
        reasons |= dict.fromkeys(copies, ExclusionReason.LAGGED_COPY)
    if table.options.label_names is not None:
        reasons |= {name: ExclusionReason.NOT_IN_LABELS for name in labels if name not in requested_labels}
    detected_labels = {name: values for name, values in labels.items() if name in unassigned}
    person_count = max((len(table.get_categories(name).levels) for name in rows.subject_columns), default=1)
    reasons |= dict.fromkeys(find_identifying_labels(detected_labels, person_count), ExclusionReason.IDENTIFYING)
    excluded = {
        name: reason or ExclusionReason.NOT_IN_CHANNELS
        for name, reason in reasons.items()
        if name not in channels and name not in inputs
    }

    notes = _describe_exclusions(excluded)
    has_only_inputs = table.options.channels == () and inputs  # a table of future inputs
    if not channels and not has_only_inputs:
        if labels:
            notes.append(f"Constant within each subject: {format_names(labels)}.")
        raise DataError(" ".join(["No column is left to model.", *notes]), fix="name the --channels.")
    table.notes += notes
    for name in channels:
        table.require_numbers(name)
    return ColumnRoles(
        channels={name: numeric_columns[name] for name in channels},
        inputs=_encode_inputs(table, inputs, numeric_columns),
        labels={name: values for name, values in labels.items() if name not in excluded},
    )


def _find_requested_columns(table: ParsedTable, rows: RowIndex) -> tuple[ColumnNames, ColumnNames, ColumnNames]:
    """Return the channels, inputs and labels that the options name. The inputs default to the marked columns."""
    options = table.options
    channels = table.find_headers(options.channels or ())
    labels = table.find_headers(options.label_names or ())
    if options.inputs is None:
        inputs = tuple(name for name in table.marked_inputs if name not in channels)
    else:
        inputs = table.find_headers(options.inputs)
    for name in channels:
        if name in inputs + labels + rows.key_columns:
            raise OptionError(f"Column {name!r} was named as a channel, but also has another role.")
    return channels, inputs, labels


def _parse_numeric_columns(table: ParsedTable, names: list[str]) -> ColumnArrays:
    """Return the numeric columns among `names`, with NaN for sentinels such as -99.

    A counter may pass through any number, so it is searched for sentinels only as a requested channel or input.
    """
    options = table.options
    columns = {name: numbers.values for name in names if (numbers := table.get_numbers(name)) is not None}
    requested = table.find_headers((*(options.channels or ()), *(options.inputs or ())))
    counters = [
        name
        for name in filter_names(f"{ROW_NUMBER_PATTERN}|{COUNTER_PATTERN}", columns)
        if table.is_integer_valued(name) and name not in requested
    ]
    searched_columns = {name: values for name, values in columns.items() if name not in counters}
    sentinels_by_column, notes = find_sentinels(searched_columns, options.missing)
    table.notes += notes
    return columns | {name: mask_sentinels(columns[name], sentinels) for name, sentinels in sentinels_by_column.items()}


def _find_exclusion_reason(
    table: ParsedTable, rows: RowIndex, name: str, values: NDArray[Any] | None
) -> ExclusionReason | None:
    """Return why column `name` is not a channel, or None if it can be one. `values` is None if it is not numeric."""
    if values is None:
        column = table.frame[name]
        is_time = contains_timestamps(column) or contains_times_of_day(column)
        return ExclusionReason.TIMESTAMPS if is_time else ExclusionReason.VARYING_TEXT
    if _is_empty_column(table, name, values):
        return ExclusionReason.NO_VALUES
    if _is_numeric_timestamp(name, values) or _is_clock(name, values, rows):
        return ExclusionReason.TIMESTAMPS
    if _is_design_column(table, rows, name):
        return ExclusionReason.ROW_COUNTER if matches_pattern(ROW_NUMBER_PATTERN, name) else ExclusionReason.DESIGN
    if matches_pattern(LAGGED_PATTERN, name):
        return ExclusionReason.LAGGED_COPY
    if table.is_integer_valued(name) and _is_row_counter(values, rows):
        return ExclusionReason.ROW_COUNTER
    return None


def _is_empty_column(table: ParsedTable, name: str, values: NDArray[Any]) -> bool:
    """Return True if all `values` of column `name` are missing, and none of them because its cell is invalid."""
    numbers = table.get_numbers(name)
    if numbers is None or numbers.error:
        return False
    return bool(np.isnan(values[:SCREENING_ROW_COUNT]).all() and np.isnan(values).all())


def _is_numeric_timestamp(name: str, values: NDArray[Any]) -> bool:
    if matches_pattern(f"{TIME_PATTERN}|{TIMESTAMP_PATTERN}|.*time ?stamp.*", name):
        return True
    return matches_pattern(r".*(time|date).*", name) and bool(np.nanmin(values) > _MIN_EPOCH_TIME)


def _is_clock(name: str, values: NDArray[Any], rows: RowIndex) -> bool:
    """Return True if `values` only increase within trials, and are Unix times or have a header that names a time."""
    steps = _compute_screened_steps(values, rows)
    steps = steps[~np.isnan(steps)]
    if len(steps) < _MIN_CLOCK_STEPS or (steps < 0).any():
        return False
    if matches_pattern(_CLOCK_PATTERN, name) and (steps > 0).all():
        return True
    first_values = values[:SCREENING_ROW_COUNT]
    if find_unix_unit(name, first_values) is None:
        return False
    return bool(np.nanmax(first_values) < 1.02 * np.nanmin(first_values))  # a span of up to a year


def _compute_screened_steps(values: NDArray[Any], rows: RowIndex) -> NDArray[np.float64]:
    """Return the differences between consecutive `values` of one trial, in the first sorted rows."""
    screened_rows = np.arange(min(SCREENING_ROW_COUNT, rows.row_count))
    steps = np.diff(values[rows.get_table_indices(screened_rows)].astype(float))
    return steps[~rows.is_trial_start[screened_rows][1:]]


def _is_design_column(table: ParsedTable, rows: RowIndex, name: str) -> bool:
    """Return True for integers under a design or id header, and for the duration of a survey with times of day."""
    if matches_pattern(r"duration( .+)?", name) and rows.schema.day_length is not None:
        return True
    has_design_header = matches_pattern(f"{DESIGN_PATTERN}|{ANY_SUBJECT_PATTERN}", name) or re.search("[a-z]Id$", name)
    return bool(has_design_header) and table.is_integer_valued(name)


def _is_row_counter(values: NDArray[Any], rows: RowIndex) -> bool:
    """Return True if the integer `values` mostly increase by 1 within trials, or are a permutation of a range."""
    if values.dtype.kind == "f" and not np.isnan(values).any():
        return False  # without missing cells, a float column was written with decimal points, so it is a measurement

    steps = _compute_screened_steps(values, rows)
    if len(steps) >= 4 and not (steps <= 0).any() and np.mean(steps == 1) > 0.5:  # a blank cell gives NaN steps
        return True
    wraps = steps[steps <= 0]  # a counter of 8 or more bits that overflows, with few lost rows
    if len(wraps) and (wraps <= -250).all() and np.mean(steps == 1) > 0.9:
        return True

    observed = values[~np.isnan(values)]
    fills_range = len(observed) >= 12 and np.ptp(observed) + 1 == len(observed)
    return bool(fills_range and find_run_starts(np.sort(observed)).all())


def _select_channel_candidates(reasons: dict[str, ExclusionReason | None]) -> list[str]:
    """Return the columns without an exclusion reason, or else apparent counters, since a ramp may be the only data."""
    candidates = [name for name, reason in reasons.items() if reason is None]
    return candidates or [
        name
        for name, reason in reasons.items()
        if reason is ExclusionReason.ROW_COUNTER and not matches_pattern(ROW_NUMBER_PATTERN, name)
    ]


def _describe_exclusions(excluded: dict[str, ExclusionReason]) -> list[str]:
    """Return one note per reason, which lists its columns."""
    names_by_reason: dict[ExclusionReason, list[str]] = {}
    for name, reason in excluded.items():
        names_by_reason.setdefault(reason, []).append(name)
    return [f"Left out {format_names(names)}: {reason}." for reason, names in names_by_reason.items()]


def _encode_inputs(table: ParsedTable, names: ColumnNames, numeric_columns: ColumnArrays) -> ColumnArrays:
    """Return numeric inputs unchanged, and each text input as one-hot columns named "column=level"."""
    inputs: ColumnArrays = {}
    for name in names:
        if name in numeric_columns:
            table.require_numbers(name)
            inputs[name] = numeric_columns[name]
            continue
        codes, levels = table.get_categories(name)
        if len(levels) > MAX_INPUT_LEVELS:
            raise DataError(
                f"The input {name!r} is text with {len(levels):,} distinct values. The limit is {MAX_INPUT_LEVELS}."
            )
        inputs |= {f"{name}={level}": (codes == code).astype(np.float32) for code, level in enumerate(levels)}
    return inputs
