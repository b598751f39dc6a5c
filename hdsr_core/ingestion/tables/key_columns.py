"""Detection of the key columns, which give each row's subject, trial and time.

A `find_*` function follows the user's options and the headers. An `infer_*` function is the fallback, which uses the
values alone.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import (
    ANY_TIME_PATTERN,
    BEEP_PATTERN,
    COUNTER_PATTERN,
    DAY_PATTERN,
    DESIGN_PATTERN,
    EXPLICIT_SUBJECT_PATTERN,
    LETTER_T_PATTERN,
    RECORD_ID_PATTERN,
    ROW_NUMBER_PATTERN,
    SUBJECT_PATTERNS,
    TIME_PATTERN,
    TIMESTAMP_PATTERN,
    filter_names,
    format_flag,
    matches_pattern,
)
from hdsr_core.ingestion.tables.cell_parsing import get_cells
from hdsr_core.ingestion.tables.numeric_timestamps import find_unix_unit
from hdsr_core.ingestion.tables.table import ColumnNames, ParsedTable
from hdsr_core.ingestion.tables.timestamps import contains_times_of_day, contains_timestamps
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.formatting import format_names

MAX_DUPLICATE_FRACTION = 0.2  # columns identify rows if a smaller fraction of the rows are duplicates in them
_MAX_RESOLVED_DUPLICATE_FRACTION = 0.02  # the stricter limit for a column that alone resolves duplicate keys
_MIN_EVEN_SPACING_ROWS = 8
_UNIX_HEADER_PATTERN = r".*(time|date|stamp|unix|epoch).*|(.+ )?(ts|at)"


def get_unassigned_columns(table: ParsedTable, assigned: Sequence[str] = ()) -> list[str]:
    """Return the headers that are not in `assigned`, not marked as inputs, and not named in any option."""
    options = table.options
    role_options = [options.subject, options.time, options.trial]
    if not options.pivot:  # before a pivot, channels and inputs name columns that do not exist yet
        role_options += [options.channels, options.inputs]
    role_options += [options.label_names, options.pivot]
    named_columns = table.find_headers(name for names in role_options for name in names or ())
    excluded = {*assigned, *table.marked_inputs, *named_columns}
    return [name for name in table.headers if name not in excluded]


def find_named_subject_columns(table: ParsedTable, *, is_long_form: bool = False) -> ColumnNames | None:
    """Find the subject columns from the `subject` option, or else from the headers.

    Args:
        table: The table to search.
        is_long_form: Whether a subject is expected to have several rows. A column with a different id in every row is
            then skipped, unless its header matches `EXPLICIT_SUBJECT_PATTERN`.

    Returns:
        The headers; () if the option is "none"; or None if neither the option nor a header names the subject.

    Raises:
        DataError: If the matching columns are empty, or group the rows differently from each other.
    """
    if table.options.subject is not None:
        return table.find_headers(table.options.subject)
    unassigned = get_unassigned_columns(table)
    for pattern in SUBJECT_PATTERNS:
        matches = filter_names(pattern, unassigned)
        if matches and not table.frame[matches].notna().any(axis=None):
            raise DataError(f"Column {matches[0]!r} is empty.", fix="fill it in, or name another with --subject.")
        candidates = [name for name in matches if _is_discrete(table, name)]
        if is_long_form and pattern != EXPLICIT_SUBJECT_PATTERN:
            candidates = [name for name in candidates if len(table.get_categories(name).levels) < len(table.frame)]
        if not candidates:
            continue
        if any(table.count_groups([name]) != table.count_groups(candidates) for name in candidates):
            raise _make_ambiguity_error("subject", candidates, "More than one column may name the subject.")
        return (candidates[0],)
    return None


def infer_subject_columns(table: ParsedTable, time_columns: ColumnNames) -> ColumnNames:
    """Return the only text column that distinguishes rows of equal time, or () if the table is one subject.

    Raises:
        DataError: If there are candidates, but not exactly one text column, or no `time_columns` to confirm it.
    """
    if time_columns and _identifies_rows(table, time_columns):
        return ()
    unassigned = get_unassigned_columns(table, time_columns)
    for name in filter_names(RECORD_ID_PATTERN, unassigned):
        if time_columns and find_distinguishing_columns(table, [name], time_columns):
            return (name,)
    names = [
        name
        for name in unassigned
        if not matches_pattern(DESIGN_PATTERN, name) or matches_pattern(RECORD_ID_PATTERN, name)
    ]
    if time_columns:
        candidates = find_distinguishing_columns(table, names, time_columns)
        if len(candidates) == 1 and not table.is_numeric(candidates[0]):
            return (candidates[0],)
        if not candidates:
            return find_named_subject_columns(table) or ()  # each subject has one row
    else:
        candidates = [name for name in names if _resembles_id_column(table, name)]
        if not candidates:
            return ()
    raise _make_ambiguity_error("subject", candidates, "No header names the subject.")


def find_time_columns(table: ParsedTable, subject_columns: ColumnNames) -> ColumnNames:
    """Find the time columns. The first of these rules that applies decides:

    1. The `time` option.
    2. A day with a beep number.
    3. A day or date with a time of day.
    4. One column, in this order: headed "time"; headed "timestamp" or the like; containing timestamps; headed "t";
       containing times of day; a counter such as "week"; Unix times under a header such as "sent at". A day is added
       if that column restarts each day.

    Returns:
        One header; two headers, with the day first; or () if no rule applies.

    Raises:
        DataError: If several columns are equally likely.
    """
    if table.options.time is not None:
        return table.find_headers(table.options.time)

    unassigned = get_unassigned_columns(table, subject_columns)
    timestamps = [name for name in unassigned if contains_timestamps(table.frame[name])]
    times_of_day = [name for name in unassigned if contains_times_of_day(table.frame[name])]
    candidates = [
        name for name in unassigned if name in timestamps or name in times_of_day or _has_time_header(table, name)
    ]
    days = [
        name for name in filter_names(DAY_PATTERN, candidates) if name in timestamps or table.is_integer_valued(name)
    ]
    beeps = [name for name in filter_names(BEEP_PATTERN, candidates) if table.is_integer_valued(name)]
    subject_rows = get_largest_subject_rows(table, subject_columns)
    varying_timestamps = [name for name in timestamps if _is_varying(table.frame[name], subject_rows)]  # no birth date

    if days and len(beeps) == 1:
        return (days[0], beeps[0])

    dates = days or varying_timestamps
    if dates and times_of_day:
        if _identifies_rows(table, (*subject_columns, dates[0])):
            return (dates[0],)  # with one row per day, a time of day is a measurement, such as bedtime
        preferred = filter_names(TIME_PATTERN, times_of_day) or times_of_day
        return (dates[0], _select_time_column(table, subject_columns, preferred))

    candidates_by_priority = (
        filter_names(TIME_PATTERN, candidates),
        filter_names(TIMESTAMP_PATTERN, candidates),
        varying_timestamps,
        filter_names(LETTER_T_PATTERN, candidates),
        times_of_day,
        [name for name in filter_names(COUNTER_PATTERN, candidates) if is_counter(table, name)],
        [name for name in filter_names(_UNIX_HEADER_PATTERN, unassigned) if _has_unix_times(table, name, subject_rows)],
    )
    best_candidates = next(filter(None, candidates_by_priority), None)
    if best_candidates is None:
        return ()
    time_column = _select_time_column(table, subject_columns, best_candidates)
    if days and _restarts_each_day(table, subject_columns, days[0], time_column):
        return (days[0], time_column)
    return (time_column,)


def infer_time_columns(table: ParsedTable, subject_columns: ColumnNames) -> ColumnNames:
    """Return the first column of evenly spaced numbers that each subject has once each, in any order, or else ()."""
    if table.options.time is not None:
        return ()
    numeric_columns = [
        name
        for name in get_unassigned_columns(table, subject_columns)
        if table.is_numeric(name) and not matches_pattern(ROW_NUMBER_PATTERN, name)
    ]
    subject_rows = get_largest_subject_rows(table, subject_columns)
    candidates = [name for name in numeric_columns if is_evenly_spaced(table, name, subject_rows)]
    if subject_columns:  # subjects share their times, so the values must recur
        candidates = [name for name in candidates if _has_frequent_duplicates(table, (name,))]
    leaves_a_channel = len(numeric_columns) > len(candidates) or table.options.channels
    if candidates and leaves_a_channel and _compute_duplicate_fraction(table, (*subject_columns, candidates[0])) == 0:
        return (candidates[0],)
    return ()


def find_trial_columns(
    table: ParsedTable, key_columns: ColumnNames, subject_columns: ColumnNames, pattern: str
) -> ColumnNames:
    """Return the discrete columns outside `key_columns` that match `pattern` and subdivide a subject's rows."""
    return tuple(
        name
        for name in filter_names(pattern, get_unassigned_columns(table, key_columns))
        if _is_discrete(table, name)
        and table.count_groups((*subject_columns, name)) > table.count_groups(subject_columns)
    )


def find_distinguishing_columns(table: ParsedTable, names: Sequence[str], key_columns: ColumnNames) -> list[str]:
    """Find the discrete columns among `names`, with repeated values, that distinguish rows of equal `key_columns`.

    Returns:
        The columns that each resolve nearly all duplicates, or else the text columns that each resolve some.
    """
    candidates = [
        name
        for name in names
        if _is_discrete(table, name) and 1 < table.frame[name].nunique() <= table.frame[name].count() / 2
    ]
    fractions = {name: _compute_duplicate_fraction(table, (*key_columns, name)) for name in candidates}
    sufficient_columns = [name for name in candidates if fractions[name] < _MAX_RESOLVED_DUPLICATE_FRACTION]
    if sufficient_columns:
        return sufficient_columns
    return [
        name
        for name in candidates
        if is_text_column(table, name) and fractions[name] < _compute_duplicate_fraction(table, key_columns)
    ]


def get_largest_subject_rows(table: ParsedTable, subject_columns: ColumnNames) -> IntArray:
    """Return the row indices of the subject with the most rows, as counted in a sample of at most 100,000 rows."""
    subject_codes = table.get_group_codes(subject_columns)
    sampled_codes = subject_codes[:: len(subject_codes) // 100_000 + 1]
    row_counts = np.bincount(sampled_codes + 1, minlength=2)[1:]  # skips code -1, the rows without a subject
    return np.flatnonzero(subject_codes == row_counts.argmax())


def is_evenly_spaced(table: ParsedTable, name: str, row_indices: IntArray) -> bool:
    """Return True if column `name` has distinct numbers at `row_indices`, and over 60% of their gaps are minimal."""
    numbers = table.get_numbers(name)
    if numbers is None or len(row_indices) < _MIN_EVEN_SPACING_ROWS:
        return False
    values = numbers.values[row_indices]
    if not np.isfinite(values).all():
        return False
    steps = np.diff(np.sort(values))
    return bool(steps.min() > 0 and np.mean(steps < 1.01 * steps.min()) > 0.6)


def is_counter(table: ParsedTable, name: str) -> bool:
    """Return True if column `name`, such as "hour" or "step", has integers, or increases in over 80% of its rows."""
    if not table.is_numeric(name):
        return False
    return table.is_integer_valued(name) or float(np.mean(np.diff(table.require_numbers(name)) > 0)) > 0.8


def is_text_column(table: ParsedTable, name: str) -> bool:
    """Return True if column `name` contains neither numbers nor timestamps."""
    return not table.is_numeric(name) and not contains_timestamps(table.frame[name])


def _make_ambiguity_error(role: str, candidates: Sequence[str], cause: str) -> DataError:
    """Return the error that asks the user to choose among `candidates` with the flag `--role`."""
    return DataError(
        f"{cause} The candidates are {format_names(candidates)}.",
        fix=f"add {format_flag(role, candidates[:1])} or another of them, or --{role} none if there is no such column.",
    )


def _select_time_column(table: ParsedTable, subject_columns: ColumnNames, candidates: list[str]) -> str:
    """Return the best of `candidates`: prefer those that identify a subject's rows, then evenly spaced ones."""
    if len(candidates) > 1:
        candidates = [name for name in candidates if _identifies_rows(table, (*subject_columns, name))] or candidates
        subject_rows = get_largest_subject_rows(table, subject_columns)
        candidates = [name for name in candidates if is_evenly_spaced(table, name, subject_rows)] or candidates
    if len(candidates) > 1:
        raise _make_ambiguity_error("time", candidates, "More than one column may be the time.")
    return candidates[0]


def _restarts_each_day(table: ParsedTable, subject_columns: ColumnNames, day_column: str, time_column: str) -> bool:
    """Return True if the integers in `time_column` identify a subject's rows only together with `day_column`."""
    return (
        day_column != time_column
        and table.is_integer_valued(time_column)
        and _has_frequent_duplicates(table, (*subject_columns, time_column))
        and _identifies_rows(table, (*subject_columns, day_column, time_column))
    )


def _identifies_rows(table: ParsedTable, names: ColumnNames) -> bool:
    return _compute_duplicate_fraction(table, names) < MAX_DUPLICATE_FRACTION


def _has_frequent_duplicates(table: ParsedTable, names: ColumnNames) -> bool:
    return _compute_duplicate_fraction(table, names) > MAX_DUPLICATE_FRACTION


def _compute_duplicate_fraction(table: ParsedTable, names: ColumnNames) -> float:
    """Return the fraction of rows that equal an earlier row in the columns `names`."""
    if len(names) == 1 and table.frame[names[0]].dtype.kind in "iuf":
        values = table.require_numbers(names[0])
        if (values[1:] > values[:-1]).all():
            return 0.0  # avoids hashing one long series, which is slow
    return float(table.frame[list(names)].dropna().duplicated().sum() / len(table.frame))


def _is_varying(column: pd.Series, row_indices: IntArray) -> bool:
    """Return True if `column` has several values at `row_indices`. A sample of 100 rows is checked first."""
    sampled_indices = row_indices[:: len(row_indices) // 100 + 1]
    return get_cells(column, sampled_indices).nunique() > 1 or column.iloc[row_indices].nunique() > 1


def _is_discrete(table: ParsedTable, name: str) -> bool:
    """Return True if column `name` can define groups: it is not empty, and not a float column with fractions."""
    column = table.frame[name]
    return bool(column.notna().any()) and (column.dtype.kind != "f" or table.is_integer_valued(name))


def _has_time_header(table: ParsedTable, name: str) -> bool:
    """Return True if column `name` is not empty, and is headed "time" or is numeric with a time or counter header."""
    if not matches_pattern(f"{ANY_TIME_PATTERN}|{COUNTER_PATTERN}", name) or table.frame[name].isna().all():
        return False
    return table.is_numeric(name) or matches_pattern(TIME_PATTERN, name)


def _has_unix_times(table: ParsedTable, name: str, row_indices: IntArray) -> bool:
    """Return True if column `name` has Unix times that vary among `row_indices`."""
    numbers = table.get_numbers(name)
    if numbers is None or find_unix_unit(name, numbers.values[row_indices]) is None:
        return False
    return _is_varying(table.frame[name], row_indices)


def _resembles_id_column(table: ParsedTable, name: str) -> bool:
    """Return True if column `name` has text, or integers in one run each, with at least 3 rows per value on average."""
    if not _is_discrete(table, name) or contains_timestamps(table.frame[name]):
        return False
    codes, levels = pd.factorize(table.frame[name])
    if not 1 < len(levels) <= np.count_nonzero(codes >= 0) / 3:
        return False
    if not table.is_numeric(name):
        return True
    run_count = np.count_nonzero(np.diff(codes[codes >= 0])) + 1
    return bool(run_count == len(levels))
