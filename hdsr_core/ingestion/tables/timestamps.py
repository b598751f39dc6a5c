"""Detection and parsing of timestamps and times of day. An ambiguous order of day and month is an error."""

import contextlib
import re

import numpy as np
import pandas as pd

from hdsr_core.errors import DataError
from hdsr_core.ingestion.tables.cell_parsing import get_missing_tokens, sample_cells
from hdsr_core.ingestion.tables.chunking import build_column
from hdsr_core.ingestion.tables.time_zones import localize_timestamps, rewrite_zones, split_iana_zones
from hdsr_core.utils.formatting import format_names

MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_YEAR_FIRST_PATTERN = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d$|\d{8}T\d"
_YEAR_LAST_PATTERN = r"^(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(?!\d),?"
_MONTH_NAME_PATTERN = rf"({'|'.join(MONTH_ABBREVIATIONS)})[a-z]*\.?"
_NAMED_MONTH_DATE_PATTERN = rf"([a-z]+,? )?(\d\d?(st|nd|rd|th|\.)?[- ]?)?{_MONTH_NAME_PATTERN}[- ,]*\d"
DATE_REGEX = re.compile(f"{_YEAR_FIRST_PATTERN}|{_YEAR_LAST_PATTERN}|{_NAMED_MONTH_DATE_PATTERN}", re.I)

_TIME_OF_DAY_REGEX = re.compile(r"\d{1,3}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?$", re.I)
_TIME_OF_DAY_FIELDS_PATTERN = (
    r"(?i)^(?P<hour>\d+):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<am_pm>[ap]m)?$"
)
_UTC_OFFSET_PATTERN = r"\d:\d\d(?:\.\d+)? ?(?:[AaPp][Mm] )?(?:\d{4} )?(?:Z|[-+]\d\d(?::?\d\d)?)$"


def contains_timestamps(column: pd.Series) -> bool:
    """Return True if most cells of `column` are dates, with or without a time of day."""
    return column.dtype.kind == "M" or _matches_most_cells(DATE_REGEX, column)


def contains_times_of_day(column: pd.Series) -> bool:
    """Return True if most cells of `column` are times of day without a date, such as 09:30."""
    return _matches_most_cells(_TIME_OF_DAY_REGEX, column)


def _matches_most_cells(regex: re.Pattern[str], column: pd.Series) -> bool:
    """Return True if `regex` matches over half of a sample of the non-missing cells of a non-numeric `column`."""
    if column.dtype.kind in "biufcm":
        return False
    missing_tokens = get_missing_tokens()
    cells = [str(cell).strip() for cell in sample_cells(column)]
    matches = [regex.match(cell) is not None for cell in cells if cell.casefold() not in missing_tokens]
    return 2 * sum(matches) > len(matches)


def parse_times_of_day(column: pd.Series) -> np.ndarray:
    """Return the times of day in `column` as seconds since midnight, (rows,), with NaN for missing cells."""
    codes, cells = _factorize_as_text(column)
    fields = cells.str.extract(_TIME_OF_DAY_FIELDS_PATTERN)
    hours = pd.to_numeric(fields["hour"])
    minutes = pd.to_numeric(fields["minute"])
    seconds = pd.to_numeric(fields["second"].str.replace(",", "."))
    is_pm = fields["am_pm"].str.lower().eq("pm")
    hours = hours.where(fields["am_pm"].isna(), hours % 12 + 12 * is_pm)
    _validate_all_parsed(column.name, cells, hours)
    total_seconds = (3600 * hours + 60 * minutes + seconds.fillna(0)).to_numpy(float)
    return np.append(total_seconds, np.nan).take(codes)


def parse_timestamps(column: pd.Series, date_format: str | None) -> pd.DatetimeIndex:
    """Parse a column as timestamps.

    Args:
        column: The cells, (rows,).
        date_format: A `strptime` format, or None to infer the format.

    Returns:
        The timestamps, (rows,), with NaT for missing cells. If their UTC offsets differ, all are converted to the
        offset of the earliest.

    Raises:
        DataError: If a cell cannot be parsed, or the format is ambiguous or inconsistent.
    """
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column)
    if date_format is None:
        iso_timestamps = _parse_naive_iso_column(column)
        if iso_timestamps is not None:
            return iso_timestamps
    codes, cells = _factorize_as_text(column)
    has_zone_directive = re.search("%[zZ]|(?<!%)[A-Z]{3}", date_format or "") is not None
    rewritten_cells, zone_names = cells, None
    if not has_zone_directive:
        cells, zone_names = split_iana_zones(cells)
        rewritten_cells = rewrite_zones(cells, column.name)
    has_offsets = _has_utc_offsets(column.name, rewritten_cells)
    if date_format is None:
        rewritten_cells = _rewrite_year_first(rewritten_cells, str(column.name))
    elif has_offsets and not has_zone_directive and not rewritten_cells.equals(cells):
        date_format += " %z"
    try:
        timestamps = _parse_distinct_cells(column.name, cells, rewritten_cells, date_format, has_offsets=has_offsets)
    except (ValueError, re.error) as error:
        raise DataError(
            f"Cannot parse the timestamps in {column.name!r}: {error}",
            fix="use one format for all of them, or check --date-format.",
        ) from error
    if zone_names is not None and not has_offsets:
        timestamps = localize_timestamps(timestamps, zone_names, column.name)
    return pd.DatetimeIndex(timestamps.array.take(codes, allow_fill=True))


def _parse_naive_iso_column(column: pd.Series) -> pd.DatetimeIndex | None:
    """Return the timestamps of a string column in ISO 8601 without a time zone, or None for any other column.

    Blocks are parsed separately, so that the cells never all exist as Python objects at once.
    """
    if not isinstance(column.dtype, pd.StringDtype):
        return None
    try:
        timestamps = build_column(lambda block: _parse_naive_iso_block(column.iloc[block]), len(column), "M8[us]")
    except ValueError:
        return None
    return pd.DatetimeIndex(timestamps, copy=False)


def _parse_naive_iso_block(cells: pd.Series) -> np.ndarray:
    """Return `cells` as datetime64. Raise ValueError if they are not ISO 8601, or have a time zone."""
    if isinstance(cells.array, pd.arrays.ArrowStringArray):  # several times as fast as pandas, and stricter
        with contextlib.suppress(ValueError):
            return np.asarray(cells.array.__arrow_array__().cast("timestamp[us]"))
    timestamps = pd.to_datetime(cells, format="ISO8601", cache=False)
    if timestamps.dt.tz is not None:
        raise ValueError("The timestamps have a time zone.")
    return timestamps.to_numpy()


def _factorize_as_text(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each row's code, and the distinct cells as stripped text with NaN for missing-value tokens."""
    codes, uniques = pd.factorize(column)
    if uniques.dtype.kind == "f":
        uniques = uniques.astype(np.int64)
    cells = pd.Series(uniques).astype(str).str.strip()
    return codes, cells.mask(cells.str.lower().isin(get_missing_tokens()))


def _has_utc_offsets(column_name: object, cells: pd.Series) -> bool:
    """Return True if all non-missing `cells` end with a UTC offset, and False if none does. Raise for a mixture."""
    has_offset = cells.str.contains(_UTC_OFFSET_PATTERN, na=False)
    if has_offset.any() and not has_offset[cells.notna()].all():
        raise DataError(
            f"Column {column_name!r} has timestamps with and without a time zone: "
            f"{cells[has_offset].iloc[0]!r} and {cells[~has_offset].dropna().iloc[0]!r}.",
            fix="use one format for all of them.",
        )
    return bool(has_offset.any())


def _parse_distinct_cells(
    column_name: object, cells: pd.Series, rewritten_cells: pd.Series, date_format: str | None, *, has_offsets: bool
) -> pd.DatetimeIndex:
    """Return the timestamps of `rewritten_cells`. Error messages quote the original `cells`."""
    timestamps = pd.to_datetime(rewritten_cells, format=date_format or "ISO8601", errors="coerce", utc=has_offsets)
    if date_format is None and (timestamps.isna() & cells.notna()).any():
        # Not ISO 8601, so infer each cell's format.
        is_date = rewritten_cells.map(lambda cell: DATE_REGEX.match(str(cell)) is not None)
        timestamps = pd.to_datetime(rewritten_cells.where(is_date), format="mixed", errors="coerce", utc=has_offsets)
    _validate_all_parsed(column_name, cells, timestamps)
    index = pd.DatetimeIndex(timestamps)
    if not has_offsets:
        return index
    earliest = pd.to_datetime(rewritten_cells.iloc[index.argmin()], format=date_format)
    return index.tz_convert(earliest.tzinfo)


def _rewrite_year_first(cells: pd.Series, column_name: str) -> pd.Series:
    """Return `cells` with dates such as 31/01/2024 rewritten as 2024-01-31. Other cells are unchanged."""
    if not cells.str.match(_YEAR_LAST_PATTERN, na=False).any():
        return cells
    fields = cells.str.extract(_YEAR_LAST_PATTERN + "(.*)").dropna()
    fields = fields.set_axis(["first", "separator", "second", "year", "suffix"], axis=1)
    if _is_day_first(fields, cells[fields.index], column_name):
        days = fields["first"]
        months = fields["second"]
    else:
        days = fields["second"]
        months = fields["first"]
    years = expand_two_digit_years(fields["year"].astype(int))
    dates = years.astype(str) + "-" + months.str.zfill(2) + "-" + days.str.zfill(2)
    return (dates + fields["suffix"]).combine_first(cells)


def _is_day_first(fields: pd.DataFrame, cells: pd.Series, column_name: str) -> bool:
    """Return True if the day precedes the month in the `fields` of `cells`. Raise unless one order fits them all.

    A field above 12 is the day. Without such a field, "." as the separator means day first.
    """
    first = fields["first"].astype(int)
    second = fields["second"].astype(int)
    first_is_day = bool((first > 12).any())
    second_is_day = bool((second > 12).any())
    if first_is_day and second_is_day:
        examples = format_names(cells.iloc[[int(first.argmax()), int(second.argmax())]])
        raise DataError(
            f"Column {column_name!r} mixes day-first and month-first dates: {examples}.", fix="use one order."
        )
    if first_is_day or second_is_day:
        return first_is_day
    if fields["separator"].eq(".").all():
        return True
    if (first == second).all():
        return False  # both orders give the same dates
    example = cells[first != second].iloc[0]
    separator = fields["separator"].iloc[0]
    year_format = "%Y" if int(fields["year"].iloc[0]) > 99 else "%y"
    time_format = ("", " %H:%M", " %H:%M:%S")[min(example.count(":"), 2)]
    if re.search(r"(?i)\d ?[ap]m\b", example):
        time_format = time_format.replace("%H", "%I") + " %p"
    day_first_format = separator.join(("%d", "%m", year_format)) + time_format
    month_first_format = separator.join(("%m", "%d", year_format)) + time_format
    raise DataError(
        f"In column {column_name!r}, {example!r} may have the day or the month first.",
        fix=f"add --date-format '{day_first_format}' or --date-format '{month_first_format}'.",
    )


def expand_two_digit_years(years: pd.Series) -> pd.Series:
    """Return `years` with values up to 99 mapped to 1969 through 2068, as in `strptime`."""
    return years.where(years > 99, years + np.where(years < 69, 2000, 1900))


def _validate_all_parsed(column_name: object, cells: pd.Series, parsed: pd.Series) -> None:
    """Raise for the first non-missing entry of `cells` whose entry in `parsed` is missing."""
    invalid_cells = cells[parsed.isna() & cells.notna()]
    if len(invalid_cells):
        raise DataError(
            f"{invalid_cells.iloc[0]!r} in column {column_name!r} is not a time.",
            fix="correct it, or specify the format, as in --date-format '%d/%m/%Y %H:%M'.",
        )
