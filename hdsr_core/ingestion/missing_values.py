"""Detection and masking of sentinels: numbers such as 9999 and -99 that encode a missing value."""

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.errors import DataError
from hdsr_core.utils.formatting import format_names

_POSITIVE_CODES = [
    *(10**digits - 1 for digits in range(3, 10)),
    *(99, 777, 888, 997, 998, 7777, 8888, 9998, 999.9, 9999.9),
]
CANDIDATE_CODES = np.array(
    [*_POSITIVE_CODES, *(-code for code in _POSITIVE_CODES), -9, -66, -77, -88, -97, -98, -99.9, -99.99, -999.25]
)
MAX_REFERENCE_VALUES = 200_000  # A column's other values are subsampled to this count before a code is compared.
MIN_CERTAIN_COUNT = 3  # A code that is not all nines must occur this often to be masked without a question.
MIN_FREQUENCY_RATIO = 10  # A code within the range is ambiguous if it is this many times as frequent as nearby values.


class _Evidence(enum.Enum):
    """How strongly a column indicates that a candidate code is a sentinel."""

    DECLARED = enum.auto()  # The user listed it.
    CERTAIN = enum.auto()  # It is a sentinel, also in the other columns that have any evidence for it.
    AMBIGUOUS = enum.auto()  # It raises an error, unless it is certain in another column.
    WEAK = enum.auto()  # It is a value, unless it is certain in another column.


def find_sentinels(
    columns: Mapping[str, NDArray[Any]], declared: tuple[str, ...] | None
) -> tuple[dict[str, list[float]], list[str]]:
    """Find the numbers that encode a missing value.

    Args:
        columns: Arrays of shape (rows,), by name.
        declared: The user's codes, used in addition to those detected. An empty tuple disables detection.

    Returns:
        The sentinels of each column that has any, and a note for each sentinel that was not declared.

    Raises:
        DataError: If a number may be either a sentinel or a value.
    """
    if declared == ():
        return {}, []
    declared_codes = parse_numeric_codes(declared or ())
    evidence_by_column = {name: _classify_codes(values, declared_codes) for name, values in columns.items()}
    certain_codes = {
        code
        for evidence_by_code in evidence_by_column.values()
        for code, evidence in evidence_by_code.items()
        if evidence is _Evidence.CERTAIN
    }
    sentinels: dict[str, list[float]] = {}
    for name, evidence_by_code in evidence_by_column.items():
        for code, evidence in evidence_by_code.items():
            if evidence is _Evidence.AMBIGUOUS and code not in certain_codes:
                raise DataError(
                    f"The value {code:.10g} is anomalous in {name!r}: it may be a missing-value code.",
                    fix=f"add --missing={code:.10g} if it is, or --missing none if every number is a value.",
                )
            if evidence is _Evidence.DECLARED or code in certain_codes:
                sentinels.setdefault(name, []).append(code)
    notes = []
    for code in sorted(certain_codes):
        names = [name for name, codes in sentinels.items() if code in codes]
        notes.append(f"Treated {code:.10g} as missing in {format_names(names, 6)}.")
    return sentinels, notes


def parse_numeric_codes(declared: tuple[str, ...]) -> NDArray[np.float64]:
    """Return the entries of `declared` that parse as numbers, (codes,)."""
    return pd.to_numeric(pd.Series(declared, dtype=object), errors="coerce").dropna().to_numpy(float)


def mask_sentinels(values: NDArray[Any], codes: list[float]) -> NDArray[Any]:
    """Return a floating-point copy of `values` with NaN wherever it equals one of `codes`."""
    dtype = values.dtype if values.dtype.kind == "f" else float
    return np.where(np.isin(values, np.array(codes, dtype)), np.nan, values)


def _classify_codes(values: NDArray[Any], declared_codes: NDArray[np.float64]) -> dict[float, _Evidence]:
    """Return the evidence for each candidate or declared code in the column `values`, omitting ordinary values."""
    values = values if values.dtype.kind == "f" else values.astype(float)
    minimum = np.fmin.reduce(values, initial=np.inf)
    maximum = np.fmax.reduce(values, initial=-np.inf)
    # float32 rounds some codes, such as -999.9, so the exact codes are keyed by their rounded values.
    exact_codes = {float(values.dtype.type(code)): float(code) for code in (*CANDIDATE_CODES, *declared_codes)}
    in_range = np.array([code for code in exact_codes if minimum <= code <= maximum], values.dtype)
    is_code = np.isin(values, in_range) if len(in_range) < 10 else pd.Index(values, copy=False).isin(in_range)
    if not is_code.any():
        return {}
    reference = values[~is_code & ~np.isnan(values)]
    reference_count = len(reference)
    if reference_count > MAX_REFERENCE_VALUES:
        stride = reference_count // MAX_REFERENCE_VALUES + 1
        reference = np.append(reference[::stride], [reference.min(), reference.max()])
    sampled_fraction = len(reference) / max(reference_count, 1)
    evidence_by_code = {}
    for rounded_code, count in zip(*np.unique(values[is_code], return_counts=True), strict=True):
        code = exact_codes[float(rounded_code)]
        if code in declared_codes:
            evidence_by_code[code] = _Evidence.DECLARED
        elif evidence := _classify_code(code, count, sampled_fraction, reference):
            evidence_by_code[code] = evidence
    return evidence_by_code


def _classify_code(code: float, count: int, sampled_fraction: float, reference: NDArray[Any]) -> _Evidence | None:
    """Return the evidence that `code`, which occurs `count` times, is a sentinel, or None for an ordinary value.

    `reference` holds the fraction `sampled_fraction` of the column's other values, with their minimum and maximum.
    """
    # Few occurrences of a code that is not all nines, such as 888 or -66, may as well be outliers.
    is_all_nines = set(f"{abs(code):.10g}") <= {"9", "."}
    strongest = _Evidence.CERTAIN if is_all_nines or count >= MIN_CERTAIN_COUNT else _Evidence.AMBIGUOUS
    if not len(reference):
        return strongest if abs(code) > 99 or code == -99 else _Evidence.WEAK
    minimum = reference.min()
    maximum = reference.max()
    distance = max(minimum - code, code - maximum)
    value_range = maximum - minimum
    is_common = code in (99, -9)  # These are valid values on many scales, so they need more evidence.
    is_only_negative = code < 0 <= minimum and not (is_common and count < 2)
    if distance > (3 * max(value_range, 1) if is_common else value_range) or is_only_negative:
        return strongest
    if distance > (value_range if is_common else value_range / 4):
        return _Evidence.AMBIGUOUS
    if count >= MIN_FREQUENCY_RATIO and not is_common:
        nearby = reference[np.abs(reference - code) < abs(code) / 4]
        if count * sampled_fraction >= MIN_FREQUENCY_RATIO * np.unique(nearby, return_counts=True)[1].max(initial=1):
            return _Evidence.AMBIGUOUS
    return _Evidence.WEAK if distance > 0 and not is_common else None
