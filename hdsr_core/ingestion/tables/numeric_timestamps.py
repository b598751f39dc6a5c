"""Detection and conversion of timestamps that are stored as numbers: Unix times and spreadsheet serial dates."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.schema import SECONDS_PER_DAY
from hdsr_core.ingestion.column_names import matches_pattern

_UNIX_SECONDS_RANGE = (631_152_000, 4_102_444_800)  # 1990 to 2100
_UNIT_PATTERNS = {  # by units per second
    1: r"s|secs?|seconds?",
    10**3: r"ms|msec|millis(econds?)?",
    10**6: r"us|μs|usec|micros(econds?)?",
    10**9: r"ns|nanos(econds?)?",
}
_SERIAL_DAYS_RANGE = (25_569, 73_051)  # 1970 to 2100, in days since 30 December 1899
_SCREENED_VALUE_COUNT = 1000


def find_unix_unit(name: str, values: NDArray[Any]) -> int | None:
    """Return the units per second if `values` are Unix times, or else None. A unit in the header `name` must agree.

    A few zeros, which exports write for a missing time, are ignored.
    """
    header_units = [unit for unit, pattern in _UNIT_PATTERNS.items() if matches_pattern(f".+ ({pattern})", name)]
    low, high = _UNIX_SECONDS_RANGE
    for unit in header_units or _UNIT_PATTERNS:
        if _is_within_range(values, low * unit, high * unit):
            return unit
    return None


def _is_within_range(values: NDArray[Any], low: float, high: float) -> bool:
    """Return True if `values` lie between `low` and `high`, apart from NaN and a minority of zeros."""
    for subset in (values[:_SCREENED_VALUE_COUNT], values):  # the first values reject most columns
        is_zero = subset == 0
        is_inside = (subset >= low) & (subset <= high)
        if not (is_inside | is_zero | np.isnan(subset)).all():
            return False
    return bool(is_inside.sum() > is_zero.sum())


def convert_numeric_timestamps(name: str, values: NDArray[np.float64]) -> pd.DatetimeIndex | None:
    """Convert the time column `name` to timestamps.

    Args:
        name: Its header.
        values: Its numbers, (rows,), with NaN where missing.

    Returns:
        Unix times in UTC, or spreadsheet serial dates without a zone; or None if `values` are neither.
    """
    unit = find_unix_unit(name, values)
    if unit is not None:
        return _build_index(np.where(values == 0, np.nan, values) * (1e6 / unit)).tz_localize("UTC")
    if matches_pattern(rf".+ ({'|'.join(_UNIT_PATTERNS.values())}|min|minutes|h|hours)", name):
        return None
    if not _is_within_range(values, *_SERIAL_DAYS_RANGE):
        return None

    seconds = (np.where(values == 0, np.nan, values) - _SERIAL_DAYS_RANGE[0]) * SECONDS_PER_DAY
    # Five decimals of a day resolve 0.9 seconds, so the times are rounded to the resolution that they show.
    resolution = 60.0 if _is_multiple(seconds, 60, 0.5) else 1.0 if _is_multiple(seconds, 1, 0.05) else 1e-3
    # Without "date" in the header, the evidence is whole seconds of a day that are not round decimal numbers.
    has_clock_fractions = resolution >= 1 and not _is_multiple(values, 0.01, 1e-7)
    if not (matches_pattern(r".*date.*", name) or has_clock_fractions):
        return None
    return _build_index(np.rint(seconds / resolution) * (resolution * 1e6))


def _is_multiple(values: NDArray[np.float64], step: float, tolerance: float) -> bool:
    """Return True if each of `values` is NaN or within `tolerance` of a multiple of `step`."""
    return not (np.abs(values - np.rint(values / step) * step) > tolerance).any()


def _build_index(microseconds: NDArray[np.float64]) -> pd.DatetimeIndex:
    """Return the timestamps that are `microseconds` after the start of 1970, with NaT for NaN."""
    return pd.DatetimeIndex(np.rint(microseconds).astype("datetime64[us]"))
