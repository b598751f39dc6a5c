"""Conversion of the zone designators in timestamps, such as "CEST" and "GMT+0200", to numeric UTC offsets."""

import re
import zoneinfo

import pandas as pd

from hdsr_core.errors import DataError
from hdsr_core.utils.formatting import format_names

# Abbreviations are not unique worldwide. Only the differences between those in one column affect the intervals.
_NAMES_BY_OFFSET = {
    "-1000": "HST",
    "-0900": "AKST",
    "-0800": "PST AKDT",
    "-0700": "MST PDT",
    "-0600": "CST MDT",
    "-0500": "EST CDT",
    "-0400": "AST EDT",
    "-0330": "NST",
    "-0300": "ADT",
    "-0230": "NDT",
    "+0000": "UTC GMT WET",
    "+0100": "CET MEZ BST WEST",
    "+0200": "EET CEST MESZ",
    "+0300": "EEST MSK",
    "+0800": "AWST",
    "+0900": "JST KST",
    "+0930": "ACST",
    "+1000": "AEST",
    "+1030": "ACDT",
    "+1100": "AEDT",
    "+1200": "NZST",
    "+1300": "NZDT",
}
_OFFSETS_BY_NAME = {name: offset for offset, names in _NAMES_BY_OFFSET.items() for name in names.split()}
_PREFIXED_OFFSET_PATTERN = r" ?(?:GMT|UTC) ?([-+])(\d\d?)(?::?(\d\d))?(?: \(.*\))?$"
# A name follows a time of day, and precedes the end or, as the `date` command writes it, the year.
_ZONE_NAME_PATTERN = r"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ([A-Z]{3,5})((?: \d{4})?)$"
_IANA_ZONE_PATTERN = r"(?<=[\dZMm])(?: | ?\[)([A-Z][A-Za-z]+(?:/[A-Z][\w+-]+){1,2})\]?$"


def split_iana_zones(cells: pd.Series) -> tuple[pd.Series, pd.Series | None]:
    """Return `cells` without suffixes such as " Europe/Berlin" or "[Europe/Berlin]", and their names or else None."""
    if not cells.str.contains("[a-zA-Z]/[A-Z]", na=False).any():
        return cells, None
    names = cells.str.extract(_IANA_ZONE_PATTERN)[0]
    return cells.str.replace(_IANA_ZONE_PATTERN, "", regex=True), names if names.notna().any() else None


def localize_timestamps(timestamps: pd.DatetimeIndex, zone_names: pd.Series, column_name: object) -> pd.DatetimeIndex:
    """Return the naive `timestamps`, each local to its entry of `zone_names`, in the zone of the earliest.

    Raises:
        DataError: If a zone is absent or unknown, or a clock change repeats or skips a time.
    """
    fix = "replace the zone names with offsets, such as +01:00."
    utc_timestamps = pd.Series(pd.NaT, range(len(timestamps)), timestamps.tz_localize("UTC").dtype)
    for name in zone_names.dropna().unique():
        try:
            zone = zoneinfo.ZoneInfo(name)
        except zoneinfo.ZoneInfoNotFoundError as error:
            raise DataError(f"Column {column_name!r} has the unknown time zone {name!r}.", fix=fix) from error
        is_in_zone = zone_names.eq(name).to_numpy(bool, na_value=False)
        localized = timestamps[is_in_zone].tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        utc_timestamps[is_in_zone] = localized.tz_convert("UTC")
    unresolved = timestamps[utc_timestamps.isna().to_numpy() & timestamps.notna()]
    if len(unresolved):
        raise DataError(
            f"{unresolved[0]} in column {column_name!r} has no time zone, or a clock change repeats or skips it.",
            fix=fix,
        )
    return pd.DatetimeIndex(utc_timestamps).tz_convert(zone_names.iloc[utc_timestamps.argmin()])


def rewrite_zones(cells: pd.Series, column_name: object) -> pd.Series:
    """Return the timestamps `cells` with each zone as an offset such as "+0200".

    A single name in the whole column is removed instead, which leaves wall-clock time.

    Raises:
        DataError: If there are several names, and the offset of one is not known.
    """
    if not cells.str.contains("[A-Z]{3}", na=False).any():
        return cells
    cells = cells.str.replace(_PREFIXED_OFFSET_PATTERN, _format_offset, regex=True)
    names = cells.str.extract(_ZONE_NAME_PATTERN)[1].dropna().unique()
    if len(names) == 1 and not cells.str.contains(r":\d\d [-+]\d{4}$", na=False).any():
        return cells.str.replace(_ZONE_NAME_PATTERN, r"\1\3", regex=True)
    if not set(names) <= _OFFSETS_BY_NAME.keys():
        raise DataError(
            f"Column {column_name!r} has the time zones {format_names(names)}, whose offsets are not all known.",
            fix="replace the names with offsets, such as +01:00.",
        )
    return cells.str.replace(
        _ZONE_NAME_PATTERN, lambda match: f"{match[1]}{match[3]} {_OFFSETS_BY_NAME[match[2]]}", regex=True
    )


def _format_offset(match: re.Match[str]) -> str:
    sign, hours, minutes = match.groups()
    return f" {sign}{hours:0>2}{minutes or '00'}"
