"""Conversion of the time columns to one numeric axis."""

import datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.schema import SECONDS_PER_DAY, CohortSchema
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import matches_pattern
from hdsr_core.ingestion.tables.chunking import build_column
from hdsr_core.ingestion.tables.numeric_timestamps import convert_numeric_timestamps
from hdsr_core.ingestion.tables.table import ColumnNames, ParsedTable
from hdsr_core.ingestion.tables.timestamps import (
    contains_times_of_day,
    contains_timestamps,
    parse_times_of_day,
    parse_timestamps,
)

TimeArray = NDArray[np.float64]


def build_time_axis(table: ParsedTable, time_columns: ColumnNames) -> tuple[TimeArray, CohortSchema]:
    """Convert the time columns to numbers.

    Args:
        table: The table in long form.
        time_columns: No header, for the row order; one header; or a day followed by a beep number or a time of day.

    Returns:
        Each row's time, (rows,), with NaN where it is missing, and the schema that converts times back to the columns.
    """
    options = table.options
    if not time_columns:
        if options.timestamp_format:
            raise OptionError("--date-format is set, but there is no time column.", fix="name it with --time.")
        return np.arange(len(table.frame), dtype=float), CohortSchema()
    if len(time_columns) == 2:
        return _build_two_column_axis(table, time_columns)

    (name,) = time_columns
    column = table.frame[name]
    if _is_date_column(table, name):
        return _build_date_axis(table, parse_timestamps(column, options.timestamp_format), time_columns)
    if contains_times_of_day(column):
        seconds = parse_times_of_day(column)
        if (np.diff(seconds) < -0.9 * SECONDS_PER_DAY).any() and np.nanmax(seconds) < SECONDS_PER_DAY:
            raise DataError(f"The times in {name!r} pass midnight.", fix="add the day: --time DATE,TIME.")
        return seconds, CohortSchema(time=time_columns)
    times = _parse_numeric_times(table, name)
    timestamps = _detect_numeric_timestamps(table, name, times)
    if timestamps is None:
        return times, CohortSchema(time=time_columns)
    return _build_date_axis(table, timestamps, time_columns)


def _detect_numeric_timestamps(table: ParsedTable, name: str, times: TimeArray) -> pd.DatetimeIndex | None:
    """Return the numbers `times` of column `name` as timestamps, with a note; or None if they are plain numbers."""
    if table.options.date_format or table.frame[name].dtype.kind == "m":
        return None
    timestamps = convert_numeric_timestamps(name, times)
    if timestamps is not None:
        kind = "Unix times, in UTC" if timestamps.tz else "a spreadsheet's serial dates"
        table.notes.append(f"Read {name!r} as {kind}. Add --date-format none to keep its numbers.")
    return timestamps


def _build_date_axis(
    table: ParsedTable, timestamps: pd.DatetimeIndex, time_columns: ColumnNames
) -> tuple[TimeArray, CohortSchema]:
    """Return the times and schema of `timestamps`: in months if they are monthly dates, and else in seconds."""
    requires_seconds = table.options.dt or table.options.gap or table.options.sampling == "exact"
    if not requires_seconds and _is_monthly(timestamps):
        return _build_monthly_axis(timestamps, time_columns)
    return _build_timestamp_axis(timestamps, time_columns)


def _is_date_column(table: ParsedTable, name: str) -> bool:
    """Return True if `date_format` is set, or column `name` has timestamps or compact dates such as 20240131."""
    column = table.frame[name]
    if table.options.timestamp_format or contains_timestamps(column):
        return True
    if not matches_pattern(r".*date.*|day", name) or column.dtype.kind not in "iuf":
        return False
    return bool(column.dropna().between(1900_01_01, 2100_12_31).all())


def _parse_numeric_times(table: ParsedTable, name: str) -> TimeArray:
    """Return a float copy of column `name`, (rows,), with NaN for the numeric codes of the `missing` option."""
    numbers = table.require_numbers(name)
    times = build_column(numbers.__getitem__, len(numbers), float)
    if numbers.dtype.kind == "f" and np.isinf(times).any():
        raise DataError(f"Column {name!r} contains an infinite time.", where=f"data row {np.isinf(times).argmax() + 1}")
    sentinels = pd.to_numeric(pd.Series(table.options.missing or (), dtype=object), errors="coerce").dropna()
    for sentinel in sentinels:
        # A counter may pass through 99 or 9999, so a value with close neighbours is a real time.
        has_neighbours = ((times != sentinel) & (np.abs(times - sentinel) <= 2)).any()
        if not has_neighbours:
            times[times == sentinel] = np.nan
    return times


def _convert_to_seconds(timestamps: pd.DatetimeIndex) -> TimeArray:
    """Return the local time of `timestamps` as seconds since 1970, (rows,), with NaN for NaT."""
    datetimes = (timestamps.tz_localize(None) if timestamps.tz else timestamps).to_numpy()
    epoch = np.datetime64(0, "us")  # nanoseconds would cover only the years 1677 to 2262
    second = np.timedelta64(1, "s")
    return build_column(lambda block: (datetimes[block].astype(epoch.dtype) - epoch) / second, len(datetimes), float)


def _is_monthly(timestamps: pd.DatetimeIndex) -> bool:
    """Return True if `timestamps` are dates without a time zone that all begin a month, or all end one."""
    if timestamps.tz:
        return False
    for subset in (timestamps[:100], timestamps):  # the first rows reject most tables
        dates = subset.dropna()
        if not dates.is_normalized or not (dates.is_month_start.all() or dates.is_month_end.all()):
            return False
    return True


def _build_monthly_axis(timestamps: pd.DatetimeIndex, time_columns: ColumnNames) -> tuple[TimeArray, CohortSchema]:
    """Return months since 1970 and their schema. In seconds the times would be uneven, as months differ in length."""
    months = np.asarray((timestamps.year - 1970) * 12.0 + timestamps.month - 1)
    is_month_start = timestamps.dropna().is_month_start.all()
    return months, CohortSchema(time=time_columns, clock="month starts" if is_month_start else "month ends")


def _build_timestamp_axis(timestamps: pd.DatetimeIndex, time_columns: ColumnNames) -> tuple[TimeArray, CohortSchema]:
    """Return seconds since 1970 and their schema. With a time zone, all times use the UTC offset of the earliest."""
    if timestamps.tz is None or timestamps.isna().all():
        return _convert_to_seconds(timestamps), CohortSchema(time=time_columns, clock="stamps")
    utc_offset = (timestamps.min().utcoffset() or datetime.timedelta()).total_seconds()
    zone_name = getattr(timestamps.tz, "key", None) or getattr(timestamps.tz, "zone", None)
    zone = zone_name or str(datetime.timezone(datetime.timedelta(seconds=utc_offset)))
    seconds = _convert_to_seconds(timestamps.tz_convert("UTC")) + utc_offset
    return seconds, CohortSchema(time=time_columns, clock="stamps", zone=zone, utc_offset=utc_offset)


def _build_two_column_axis(table: ParsedTable, time_columns: ColumnNames) -> tuple[TimeArray, CohortSchema]:
    """Return the times and schema of a date or day number, followed by a time of day or a beep number."""
    day_column, within_day_column = time_columns
    is_date = _is_date_column(table, day_column)
    if is_date:
        dates = parse_timestamps(table.frame[day_column], table.options.timestamp_format)
        days = _convert_to_seconds(dates) // SECONDS_PER_DAY
    else:
        days = _parse_counter(table, day_column)

    if contains_times_of_day(table.frame[within_day_column]):
        seconds = days * SECONDS_PER_DAY + parse_times_of_day(table.frame[within_day_column])
        return seconds, CohortSchema(time=time_columns, clock="stamps", dated=is_date)

    beeps = _parse_counter(table, within_day_column)
    first_beep = int(np.nanmin(beeps))
    beeps_per_day = int(np.nanmax(beeps)) - first_beep + 1
    schema = CohortSchema(
        time=time_columns, clock="counters", beeps=beeps_per_day, first_beep=first_beep, dated=is_date
    )
    return days * beeps_per_day + beeps - first_beep, schema


def _parse_counter(table: ParsedTable, name: str) -> TimeArray:
    """Return the day or beep numbers in column `name`, (rows,). They must be integers that float64 holds exactly."""
    values = _parse_numeric_times(table, name)
    is_representable = np.fmax.reduce(np.abs(values)) < 2**53  # also False if all values are NaN
    if not (table.is_integer_valued(name) and is_representable):
        raise DataError(
            f"Two time columns must be a day and a beep or time of day, but {name!r} does not contain integers.",
            fix="name one column with --time, and the column within which it restarts with --trial.",
        )
    return values
