"""Parsing of table cells as numbers or as categories."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.native_format import FORMULA_PATTERN
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import format_flag, get_natural_sort_key
from hdsr_core.ingestion.tables.chunking import map_blocks, split_into_blocks

MISSING_TOKENS: tuple[str, ...] = (
    *("", "NA", "N/A", "NaN", "NaT", "NULL", "None", "<NA>", "#N/A", "#NULL!", "n.a.", "missing"),
    *(".", "-", "--", "?", "\N{EN DASH}", "\N{EM DASH}"),
)
_MAX_SAMPLED_CELLS = 500
_BOOLEAN_DIGITS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_THOUSANDS_SEPARATORS = {".": "[,' ]", ",": "[.' ]"}  # a character class for each decimal mark
_ANNOTATED_NUMBER_REGEX = re.compile(r"[^\w#]{0,2}? ?([-+]?\d[\d.,]*) ?[^\d:]{0,8}")  # "(2.5)", "<5", "12 kg"
_AMBIGUOUS_NUMBER_REGEX = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # "1,234"


def _compile_number_regex(decimal: str) -> re.Pattern[str]:
    """Return the regex of a number with the decimal mark `decimal` and optional thousands separators."""
    integer = rf"\d+|[1-9]\d{{0,2}}({_THOUSANDS_SEPARATORS[decimal]}\d{{3}})+"
    return re.compile(rf"[-+]?(({integer})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.I)


_NUMBER_REGEXES = {decimal: _compile_number_regex(decimal) for decimal in ".,"}


class ParsedNumbers(NamedTuple):
    """A column parsed as numbers."""

    values: NDArray[Any]  # (rows,), with NaN where a cell is missing or invalid
    error: DataError | None = None  # describes an invalid or ambiguous cell; raised only if the column is used


class Categories(NamedTuple):
    """A column parsed as categories."""

    codes: NDArray[np.int32]  # (rows,): indices into `levels`, or -1 for an empty cell
    levels: list[str]  # the distinct names, in natural order


def is_number(cell: str) -> bool:
    """Return True if `cell` is a number with either decimal mark."""
    return any(regex.fullmatch(cell) for regex in _NUMBER_REGEXES.values())


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of `cells`, or None if they conflict or are all ambiguous, as "1,234" is."""
    marks = {
        mark
        for cell in cells
        for mark, other_mark in ((".", ","), (",", "."))
        if mark in cell and _NUMBER_REGEXES[mark].fullmatch(cell) and not _NUMBER_REGEXES[other_mark].fullmatch(cell)
    }
    return marks.pop() if len(marks) == 1 else None


def get_missing_tokens(extra_tokens: Iterable[str] | None = None) -> set[str]:
    """Return `MISSING_TOKENS` and `extra_tokens`, case-folded."""
    return {token.casefold() for token in (*MISSING_TOKENS, *(extra_tokens or ()))}


def sample_cells(column: pd.Series) -> pd.Series:
    """Return up to `_MAX_SAMPLED_CELLS` non-null cells, taken at a constant stride through `column`."""
    stride = len(column) // _MAX_SAMPLED_CELLS + 1
    cells = get_cells(column, range(0, len(column), stride)).dropna()
    return cells if len(cells) else column.dropna().head(_MAX_SAMPLED_CELLS)


def get_cells(column: pd.Series, row_indices: Iterable[int]) -> pd.Series:
    """Return the cells at a few `row_indices`. Unlike `iloc`, this does not first copy a chunked pyarrow column."""
    cells = column.array
    return pd.Series([cells[index] for index in row_indices], dtype=object)


def parse_numbers(column: pd.Series, missing: Iterable[str] | None, decimal: str | None) -> ParsedNumbers | None:
    """Parse a column as numbers. Booleans, "yes" and "no" become 1 and 0, and durations become seconds.

    Args:
        column: The cells, (rows,).
        missing: Tokens that mean a missing value, in addition to `MISSING_TOKENS`.
        decimal: The decimal mark to assume if the column's cells do not determine one.

    Returns:
        The numbers, or None if most cells are not numeric.
    """
    if column.dtype.kind in "iuf" and isinstance(column.dtype, np.dtype):
        return ParsedNumbers(column.to_numpy())
    if column.dtype.kind in "biuf":
        return ParsedNumbers(column.to_numpy(float, na_value=np.nan))
    if column.dtype.kind == "m":
        return ParsedNumbers(column.dt.total_seconds().to_numpy())
    if column.dtype.kind in "Mc":
        return None
    return _parse_text_column(column, get_missing_tokens(missing), decimal)


def _parse_text_column(column: pd.Series, missing_tokens: set[str], decimal: str | None) -> ParsedNumbers | None:
    """Return `parse_numbers` of a column of text or mixed objects. Each distinct cell is parsed once."""
    sampled_cells = [cell for cell in map(_normalize_cell, sample_cells(column)) if cell not in missing_tokens]
    if 2 * sum(map(contains_number, sampled_cells)) < len(sampled_cells):
        return None

    codes, uniques = pd.factorize(column)
    cells = [
        "" if cell in missing_tokens else _BOOLEAN_DIGITS.get(cell, cell) for cell in map(_normalize_cell, uniques)
    ]
    decimal = detect_decimal_mark(cells) or decimal
    cells.append("")  # a null cell has code -1, which selects this entry
    cell_values = np.array([_parse_number(cell, decimal or ".") for cell in cells])
    is_nonempty = np.array([bool(cell) for cell in cells])
    values = cell_values[codes]
    is_invalid = (np.isnan(cell_values) & is_nonempty)[codes]

    if is_invalid.any():
        if not sampled_cells and np.isnan(values).all():
            return None  # sparse text, which the sample missed
        return ParsedNumbers(values, _make_invalid_number_error(column, int(is_invalid.argmax())))
    if decimal is None:
        return ParsedNumbers(values, find_ambiguous_mark_error(column.name, cells))
    return ParsedNumbers(values)


def _make_invalid_number_error(column: pd.Series, row_index: int) -> DataError:
    cell = str(column.iloc[row_index]).strip()
    return DataError(
        f"Column {column.name!r} is numeric, but {cell!r} is not a number.",
        where=f"data row {row_index + 1}",
        fix=f"correct it, or add {format_flag('missing', [cell])} if it means a missing value, or name the --channels.",
    )


def find_ambiguous_mark_error(
    column_name: object, cells: list[str], *, has_comma_locale: bool = False
) -> DataError | None:
    """Return an error for the first of `cells` whose value depends on the unknown decimal mark, or else None.

    "1,234" always does. "1.234" does beside an integer far above all such cells, as 980 does, or if
    `has_comma_locale` is set. Otherwise its point is a decimal mark.
    """
    ambiguous_cells = [cell for cell in cells if _AMBIGUOUS_NUMBER_REGEX.fullmatch(cell)]
    largest_point_value = max((abs(float(cell)) for cell in ambiguous_cells if "." in cell), default=0)
    integers = [int(cell) for cell in cells if re.fullmatch(r"\d{1,18}", cell)]
    largest_integer = max(integers, default=0)
    is_point_ambiguous = largest_integer < 1000 and (has_comma_locale or largest_integer > 2 * largest_point_value)
    for cell in ambiguous_cells:
        if "," in cell or is_point_ambiguous:
            mark, other_mark = ",." if "," in cell else ".,"
            return DataError(
                f"In column {column_name!r}, the {mark!r} of {cell!r} may be a decimal mark or a thousands separator.",
                fix=f"add --decimal {mark} for a decimal mark, or --decimal {other_mark} if it separates thousands.",
            )
    return None


def contains_number(cell: str) -> bool:
    """Return True if `cell` is a boolean word or a number, possibly with a unit or other annotation."""
    match = _ANNOTATED_NUMBER_REGEX.fullmatch(cell)
    return cell in _BOOLEAN_DIGITS or is_number(cell) or (match is not None and is_number(match[1]))


def _normalize_cell(cell: object) -> str:
    """Return `cell` as case-folded text with single spaces, an ASCII minus, and no leading "'" or trailing "%"."""
    if isinstance(cell, float | np.floating | Decimal):
        return _format_without_decimal_mark(float(cell))
    text = " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())
    return text.replace("\N{MINUS SIGN}", "-").removeprefix("'").removesuffix("%").strip()


def _format_without_decimal_mark(number: float) -> str:
    """Return `number` as an integer mantissa and exponent, so that it does not affect `detect_decimal_mark`."""
    if number.is_integer():
        return str(int(number))
    if not np.isfinite(number):
        return str(number)
    digits, exponent = f"{number:.16e}".replace(".", "").split("e")
    return f"{digits}e{int(exponent) - 16}"


def _parse_number(cell: str, decimal: str) -> float:
    """Return the value of `cell`, or NaN if it is not a number with the decimal mark `decimal`."""
    if not _NUMBER_REGEXES[decimal].fullmatch(cell):
        return np.nan
    return float(re.sub(_THOUSANDS_SEPARATORS[decimal], "", cell).replace(",", "."))


def format_cell_as_name(cell: object) -> str:
    """Return `cell` as stripped text. 7.0 gives "7", and the apostrophe that escapes a formula ("'=1+1") is removed."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    text = unicodedata.normalize("NFC", str(cell)).replace("\N{NO-BREAK SPACE}", " ").strip()
    is_escaped_formula = text.startswith("'") and re.match(FORMULA_PATTERN, text[1:])
    return text[1:] if is_escaped_formula else text


def normalize_level(level: str) -> str:
    """Return `level` case-folded and without a trailing full stop. Levels that differ only so are likely typos."""
    return unicodedata.normalize("NFKC", level).casefold().removesuffix(".")


def parse_categories(column: pd.Series) -> Categories:
    """Return the codes, (rows,), and the levels of `column`. Cells with equal `format_cell_as_name` share a level."""
    codes = np.empty(len(column), np.int32)

    def factorize_block(block: slice) -> pd.Series:
        codes[block], uniques = pd.factorize(column.iloc[block])
        return pd.Series(uniques)

    # Factorize each block separately. `codes` then indexes the distinct cells of its block.
    block_uniques = map_blocks(factorize_block, len(column))

    # Find the levels, and the final code of each distinct cell of each block.
    name_indices, uniques = pd.factorize(pd.concat(block_uniques))
    names = [format_cell_as_name(cell) for cell in uniques.tolist()]
    if all(re.fullmatch(r"(\d+\.0)?", name) for name in names):  # integers that were saved as floats
        names = [name.removesuffix(".0") for name in names]
    levels = sorted(filter(None, dict.fromkeys(names)), key=get_natural_sort_key)
    code_by_level = {level: code for code, level in enumerate(levels)}
    final_codes = np.array([code_by_level.get(name, -1) for name in names], dtype=np.int32)[name_indices]

    # Translate each block's codes. The appended entry maps -1 to itself.
    lookup_tables = np.split(final_codes, np.cumsum(list(map(len, block_uniques))))
    for block, lookup_table in zip(split_into_blocks(len(column)), lookup_tables, strict=False):
        codes[block] = np.append(lookup_table, np.int32(-1))[codes[block]]
    return Categories(codes, levels)
