"""Merging of year, month, day, hour, minute and second columns into one column of timestamps."""

from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd

from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import (
    BEEP_PATTERN,
    COUNTER_PATTERN,
    LETTER_T_PATTERN,
    filter_names,
    matches_pattern,
    normalize_name,
)
from hdsr_core.ingestion.tables.cell_parsing import format_cell_as_name
from hdsr_core.ingestion.tables.key_columns import (
    MAX_DUPLICATE_FRACTION,
    find_named_subject_columns,
    get_largest_subject_rows,
    get_unassigned_columns,
    is_counter,
    is_evenly_spaced,
)
from hdsr_core.ingestion.tables.table import ColumnNames, GroupCodes, ParsedTable
from hdsr_core.ingestion.tables.timestamps import (
    MONTH_ABBREVIATIONS,
    contains_times_of_day,
    contains_timestamps,
    expand_two_digit_years,
)
from hdsr_core.utils.formatting import format_names

HeadersByUnit = dict[str, str]


class DateUnit(NamedTuple):
    """The headers and the inclusive range of one part of a timestamp."""

    header_pattern: str
    minimum: int
    maximum: int


DATE_UNITS = {
    "year": DateUnit(r"year|yr|yyyy", 0, 9999),
    "month": DateUnit(r"month|mon|mo", 1, 12),
    "day": DateUnit(r"day( of (the )?month)?|date|dy|dd", 1, 31),
    "hour": DateUnit(r"hour|hh", 0, 24),
    "minute": DateUnit(r"minute|min", 0, 60),
    "second": DateUnit(r"second|sec", 0, 61),
}
MAX_INVALID_DATE_FRACTION = 0.1  # of the distinct dates; with more, the columns are not calendar dates
_CALENDAR_UNITS = ("year", "month", "day")


def merge_date_parts(table: ParsedTable) -> ParsedTable:
    """Replace the columns of a date's parts with one column "date" or "datetime", if they are the table's time.

    Args:
        table: The table. Its `time` option may name the parts, or the merged column.

    Returns:
        The table with the merged column, or `table` if fewer than two parts make up its time.

    Raises:
        DataError: If the parts in a row do not form a valid date.
    """
    if table.options.time is None:
        headers_by_unit = _match_units(table.headers)
    else:
        time_names = [part for name in table.options.time for part in _expand_merged_name(table, name)]
        if len(_match_units(time_names)) < 2:
            return table
        table.options = attrs.evolve(table.options, time=time_names)
        headers_by_unit = _match_units(list(table.find_headers(time_names)))
    if len(headers_by_unit) < 2:
        return table

    parts = _parse_parts(table, headers_by_unit)
    if table.options.time is None:
        headers_by_unit = _select_time_units(table, headers_by_unit, parts)
        if not headers_by_unit:
            return table
        parts = parts[list(headers_by_unit)]

    part_headers = list(headers_by_unit.values())
    timestamps = _build_timestamps(parts)
    is_invalid = timestamps.isna() & parts.notna().all(axis=1)
    if is_invalid.any():
        raise _make_invalid_date_error(table, part_headers, int(is_invalid.argmax()))
    return _replace_parts(table, part_headers, timestamps, "datetime" if "hour" in headers_by_unit else "date")


def _expand_merged_name(table: ParsedTable, name: str) -> list[str]:
    """Return the headers of the parts if `name` is the name that `_replace_parts` gives them, and else `[name]`.

    A fitted model requests its time column by the merged name.
    """
    base_name, _, joined_headers = name.partition(" of ")
    if base_name not in ("date", "datetime") or _has_header(table, name):
        return [name]
    if joined_headers:
        part_headers = joined_headers.split("/")
    else:
        headers_by_unit = _match_units(table.headers)
        if base_name == "date":
            headers_by_unit = _keep_calendar_units(headers_by_unit)
        part_headers = list(headers_by_unit.values())
    if len(part_headers) > 1 and all(_has_header(table, header) for header in part_headers):
        return part_headers
    return [name]


def _has_header(table: ParsedTable, name: str) -> bool:
    return normalize_name(name) in map(normalize_name, table.headers)


def _match_units(headers: list[str]) -> HeadersByUnit:
    """Return the header of each unit from the year down, stopping at the first unit without exactly one match."""
    headers_by_unit: HeadersByUnit = {}
    for unit, definition in DATE_UNITS.items():
        matches = filter_names(definition.header_pattern, headers)
        if len(matches) != 1:
            break
        if matches_pattern("min", matches[0]) and filter_names("max", headers):
            break  # beside "max", "min" is a minimum
        headers_by_unit[unit] = matches[0]
    return headers_by_unit


def _keep_calendar_units(headers_by_unit: HeadersByUnit) -> HeadersByUnit:
    return {unit: header for unit, header in headers_by_unit.items() if unit in _CALENDAR_UNITS}


def _parse_parts(table: ParsedTable, headers_by_unit: HeadersByUnit) -> pd.DataFrame:
    """Return a frame with one float column per unit. Month names become 1 to 12, and other words -1."""
    month_numbers = {abbreviation: number for number, abbreviation in enumerate(MONTH_ABBREVIATIONS, start=1)}
    parts = {}
    for unit, header in headers_by_unit.items():
        numbers = table.get_numbers(header)
        if numbers is None:
            codes, levels = table.get_categories(header)
            level_values = [month_numbers.get(level[:3].lower(), -1) if unit == "month" else -1 for level in levels]
            parts[unit] = np.array([*level_values, np.nan])[codes]
        elif table.options.time is None:
            parts[unit] = numbers.values
        else:
            parts[unit] = table.require_numbers(header)
    return pd.DataFrame(parts, dtype=float)


def _build_timestamps(parts: pd.DataFrame) -> pd.Series:
    """Return a timestamp per row of `parts`: NaT if a part is missing or out of range, or there is no such date."""
    parts = parts.apply(_mask_out_of_range)
    dates = parts.reindex(columns=list(_CALENDAR_UNITS), fill_value=1)
    dates = dates.where(dates % 1 == 0)
    dates = dates.assign(year=expand_two_digit_years(dates["year"]))
    midnights: pd.Series = pd.to_datetime(dates, errors="coerce").dt.as_unit("us")
    seconds = parts.reindex(columns=["hour", "minute", "second"], fill_value=0.0) @ np.array([3600, 60, 1])
    return midnights.add(pd.to_timedelta((1e6 * seconds).round(), unit="us"))


def _mask_out_of_range(part: pd.Series) -> pd.Series:
    """Return `part`, which is named after its unit, with NaN outside that unit's range."""
    definition = DATE_UNITS[str(part.name)]
    return part.where(part.between(definition.minimum, definition.maximum))


def _make_invalid_date_error(table: ParsedTable, part_headers: list[str], row_index: int) -> DataError:
    cells = (f"{header} {format_cell_as_name(table.frame[header].iloc[row_index])}" for header in part_headers)
    return DataError(
        f"There is no date with {', '.join(cells)}.",
        where=f"data row {row_index + 1}",
        fix="correct it, or name another --time.",
    )


def _select_time_units(table: ParsedTable, headers_by_unit: HeadersByUnit, parts: pd.DataFrame) -> HeadersByUnit:
    """Return the entries of `headers_by_unit` that make up the time, or {} if the parts are not the time."""
    other_names = get_unassigned_columns(table, list(headers_by_unit.values()))
    other_columns = [table.frame[name] for name in other_names]
    subject_columns = find_named_subject_columns(table, is_long_form=True) or ()
    subject_codes = table.get_group_codes(subject_columns)
    calendar_parts = parts[list(_keep_calendar_units(headers_by_unit))]

    if any(contains_timestamps(column) and _varies_within_subject(column, subject_codes) for column in other_columns):
        return {}  # a column of timestamps takes priority
    if not _is_calendar_date(calendar_parts, subject_codes):
        return {}
    if _identifies_subject_rows(parts[["year"]], subject_codes):
        return {}  # a yearly survey is spaced by years, whatever the months in which it took place

    has_time_within_day = "day" in headers_by_unit and any(
        contains_times_of_day(column) or matches_pattern(BEEP_PATTERN, column.name) for column in other_columns
    )
    if not has_time_within_day:
        parts_identify_rows = _identifies_subject_rows(parts, subject_codes)
        if _has_better_time_column(table, other_names, subject_columns, parts_identify_rows):
            return {}
    if has_time_within_day or _identifies_subject_rows(calendar_parts, subject_codes):
        headers_by_unit = _keep_calendar_units(headers_by_unit)
    if not _varies_within_subject(parts[list(headers_by_unit)], subject_codes):
        return {}  # a date of birth
    return headers_by_unit


def _varies_within_subject(values: pd.Series | pd.DataFrame, subject_codes: GroupCodes) -> bool:
    """Return True if any column of `values` has several values within one subject."""
    return bool(values.groupby(subject_codes).nunique().to_numpy().max() > 1)


def _identifies_subject_rows(parts: pd.DataFrame, subject_codes: GroupCodes) -> bool:
    """Return True if less than `MAX_DUPLICATE_FRACTION` of the rows repeat the subject and `parts` of another."""
    return bool(parts.assign(subject=subject_codes).dropna().duplicated().mean() < MAX_DUPLICATE_FRACTION)


def _has_better_time_column(
    table: ParsedTable, names: list[str], subject_columns: ColumnNames, parts_identify_rows: bool
) -> bool:
    """Return True if `names` include an evenly spaced "t", or any counter if the date is too coarse for the rows."""
    if parts_identify_rows:
        subject_rows = get_largest_subject_rows(table, subject_columns)
        return any(is_evenly_spaced(table, name, subject_rows) for name in filter_names(LETTER_T_PATTERN, names))
    return any(is_counter(table, name) for name in filter_names(f"{LETTER_T_PATTERN}|{COUNTER_PATTERN}", names))


def _is_calendar_date(calendar_parts: pd.DataFrame, subject_codes: GroupCodes) -> bool:
    """Return True if the year, month and optional day are valid dates, and the day is not a day of the study."""
    dates = calendar_parts.assign(subject=subject_codes).dropna().drop_duplicates()
    if dates.empty or _build_timestamps(dates.drop(columns="subject")).isna().mean() > MAX_INVALID_DATE_FRACTION:
        return False
    if "day" not in dates:
        return bool(dates["year"].min() > 99)
    # A day of the study increases by 1 where the month changes, whereas a day of the month restarts.
    steps = dates.sort_values(["subject", *_CALENDAR_UNITS]).diff()
    is_month_change = (steps["subject"] == 0) & (steps["month"] != 0)
    is_study_day = (steps["day"][is_month_change] == 1).mean() > 0.5
    return not is_study_day


def _replace_parts(table: ParsedTable, part_headers: list[str], timestamps: pd.Series, name: str) -> ParsedTable:
    """Return `table` with `timestamps` as column `name`, and without the parts that have no other role."""
    requested_time = table.options.time
    other_time_columns = [header for header in table.find_headers(requested_time or ()) if header not in part_headers]
    table.options = attrs.evolve(table.options, time=None)  # so that the parts count as unassigned
    frame = table.frame.drop(columns=[header for header in get_unassigned_columns(table) if header in part_headers])
    if _has_header(table, name):
        name = f"{name} of {'/'.join(part_headers)}"
    frame.insert(0, name, timestamps)
    # The last other time column is a beep or a time of day, and follows the date. Any before it are the trial.
    time_columns = (*other_time_columns[:-1], name, *other_time_columns[-1:]) if requested_time else None
    return table.replace_frame(frame, f"Joined {format_names(part_headers)} into {name!r}.", time=time_columns)
