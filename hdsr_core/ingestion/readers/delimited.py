"""The reader of delimited text files, such as CSV and TSV."""

import csv
import gzip
import io
import re
import warnings
from collections import Counter
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, Literal, cast, final

import pandas as pd

from hdsr_core.data.schema import make_default_names
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import ANY_SUBJECT_PATTERN, matches_pattern, normalize_name
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import TABLE_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.tables.cell_parsing import (
    MISSING_TOKENS,
    detect_decimal_mark,
    find_ambiguous_mark_error,
    get_missing_tokens,
    is_number,
)
from hdsr_core.ingestion.tables.header import parse_header
from hdsr_core.ingestion.tables.table import Table

TextRows = list[list[str]]

PREVIEW_LINE_COUNT = 300
DELIMITERS = "\t;|, "  # in order of priority, since commas and spaces also occur within cells
_MIN_DELIMITER_SCORE = 0.5
_QUOTED_CELL_PATTERN = r'^"([^"]*)"$'
# With dtype `str`, pandas first creates a Python object per cell, and its threads then contend for the GIL.
_TEXT_DTYPE = "large_string[pyarrow]" if pd.StringDtype().storage == "pyarrow" else "str"


class _LiteralQuoteError(Exception):
    """A tab-delimited file has an unbalanced quotation mark, so its writer did not use quoting."""


@final
class TextReader(Reader):
    """Reads delimited text with pandas. The first lines determine the delimiter, the header and the decimal mark."""

    suffixes = (".csv", ".tsv", ".txt", ".tab", ".dat", ".csv.gz", ".tsv.gz")
    options = TABLE_OPTIONS | {"encoding"}

    def read(self, path: Path, options: ReadOptions) -> Table:
        """Return the table in the file, which is decoded with `options.encoding`, or as UTF-8 by default."""
        try:
            encoding = options.encoding or "utf-8-sig"
            try:
                return _read_table(path, options, encoding, csv.QUOTE_MINIMAL)
            except _LiteralQuoteError:
                return _read_table(path, options, encoding, csv.QUOTE_NONE)
        except UnicodeError as error:
            raise DataError(
                f"The file is not {options.encoding or 'UTF-8'} text.",
                fix="save it as 'CSV UTF-8', or name its encoding: --encoding cp1252, or --encoding utf-16.",
            ) from error
        except pd.errors.ParserError as error:
            parser_message = str(error).rpartition("C error: ")[2].strip()
            raise DataError(
                f"The rows do not form a table: {parser_message}.",
                fix="check the delimiters and quotation marks in that row.",
            ) from error


def _read_table(path: Path, options: ReadOptions, encoding: str, quoting: Literal[0, 3]) -> Table:
    """Infer the format from a preview of the first lines, then parse the whole file. `quoting` is as in `csv`."""
    text_size = _get_uncompressed_size(path)
    check_expansion_ratio(text_size, path.stat().st_size, "The file")

    preview = _read_preview(path, encoding)
    if quoting == csv.QUOTE_NONE:
        delimiter = "\t"
        lines = preview.split("\n")
        preview_rows = [[re.sub(_QUOTED_CELL_PATTERN, r"\1", cell) for cell in line.split("\t")] for line in lines]
    else:
        delimiter, preview_rows = _split_preview(preview)
    header = parse_header(preview_rows)
    data_rows = [row for row in preview_rows[header.data_row_index :] if "".join(row).strip()]
    if not data_rows:
        raise DataError("The table is empty: it has no rows of data.")
    max_row_length = max(map(len, data_rows))
    if header.names is not None:
        headers = _pad_header_for_row_names(header.names, data_rows)
    else:
        headers = list(make_default_names(max_row_length))
    column_count = max(len(headers), max_row_length)
    _check_table_size(data_rows, column_count, text_size)
    decimal = options.decimal or detect_decimal_mark(cell.strip() for row in data_rows[:100] for cell in row[:200])
    text_indices = _find_text_columns(headers, data_rows, options)
    if decimal == delimiter:  # pandas must then take "." for the decimal mark, and would misread "8.536"
        text_indices |= {index for row in data_rows for index, cell in enumerate(row) if "." in cell}

    settings: dict[str, Any] = {
        "sep": r"\s+" if delimiter == " " else delimiter,
        "header": None,
        "names": range(column_count),
        "skiprows": header.data_row_index,
        "quoting": quoting,
        "encoding": encoding,
        "decimal": decimal if decimal and decimal != delimiter else ".",
        "skipinitialspace": True,
        "keep_default_na": False,
        "skip_blank_lines": column_count > 1,  # in a single column, a blank line is an empty cell
        "na_values": _build_na_values(column_count, text_indices, options),
    }
    allows_literal_quotes = delimiter == "\t" and quoting != csv.QUOTE_NONE
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(path, dtype=dict.fromkeys(text_indices, _TEXT_DTYPE), **settings)
    except pd.errors.ParserError as error:
        if allows_literal_quotes and "EOF inside string" in str(error):
            raise _LiteralQuoteError from error
        raise
    frame = frame.astype(dict.fromkeys(text_indices, str))
    if quoting == csv.QUOTE_NONE:
        frame = frame.replace(_QUOTED_CELL_PATTERN, r"\1", regex=True)
    elif _may_contain_quotes(path) and (row_index := _find_unclosed_quote(frame, delimiter)) is not None:
        if allows_literal_quotes:
            raise _LiteralQuoteError
        raise DataError(
            "A quotation mark opens a cell that includes the following rows.",
            where=f"data row {row_index + 1}",
            fix="close the quotation mark in that row, or delete it.",
        )
    frame = _apply_headers(frame, headers, delimiter)
    if decimal is None:
        _reject_ambiguous_points(frame, data_rows, delimiter, options)
    return Table(frame, header.notes, decimal)


def _may_contain_quotes(path: Path) -> bool:
    """Return False if the file has no quotation mark. This is much faster than a search of its parsed cells."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".gz" or any(b'"' in block for block in iter(lambda: file.read(2**18), b""))


def _find_unclosed_quote(frame: pd.DataFrame, delimiter: str) -> int | None:
    """Return the index of a row with a cell that includes a line break and then the start of another row, or None."""
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind != "O":
            continue
        text = column.astype(str)
        has_line_break = text.str.contains("\n", regex=False, na=False)
        if not has_line_break.any():
            continue
        for row_index, cell in text[has_line_break].items():
            # From one cell to the same column of a later row, each line break adds the delimiters of a whole row.
            last_line = cell.rpartition("\n")[2]
            has_row_delimiters = cell.count(delimiter) >= cell.count("\n") * (frame.shape[1] - 1) > 0
            is_prose = delimiter == " " or (delimiter != "\t" and not re.search(rf"\{delimiter}(?!\s)", cell))
            if has_row_delimiters and last_line.count(delimiter) >= position and not is_prose:
                return cast("int", row_index)
    return None


def _reject_ambiguous_points(frame: pd.DataFrame, data_rows: TextRows, delimiter: str, options: ReadOptions) -> None:
    """Raise if a column that may be used has numbers such as "8.536", which pandas has taken for decimals."""
    used_names = set(map(normalize_name, (*(options.channels or ()), *(options.inputs or ()))))
    cells_by_column = list(zip_longest(*data_rows, fillvalue=""))
    if detect_decimal_mark(cell.strip() for cells in cells_by_column[:200] for cell in cells):
        return
    for (header, column), cells in zip(frame.items(), cells_by_column, strict=False):
        point_cells = [cell.strip() for cell in cells if "," not in cell]
        is_used = options.channels is None or normalize_name(header) in used_names
        if not is_used or column.dtype.kind != "f" or not any("." in cell for cell in point_cells):
            continue
        # An integer such as 980 may first occur after the preview.
        maximum = column.max()
        if len(frame) > len(data_rows) and maximum.is_integer() and column[column % 1 != 0].max() < maximum / 2:
            point_cells.append(str(int(maximum)))
        # Semicolons delimit files in the locales whose decimal mark is a comma.
        if error := find_ambiguous_mark_error(header, point_cells, has_comma_locale=delimiter == ";"):
            raise error


def _get_uncompressed_size(path: Path) -> int:
    """Return the size of the file's text in bytes."""
    if path.suffix.lower() != ".gz":
        return path.stat().st_size
    with path.open("rb") as file:
        file.seek(-4, io.SEEK_END)  # a gzip file ends with its uncompressed size
        return int.from_bytes(file.read(), "little")


def _read_preview(path: Path, encoding: str) -> str:
    """Return the first `PREVIEW_LINE_COUNT` lines, without a byte-order mark."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        file = open_file(path, "rt", encoding=encoding)
    except LookupError as error:
        raise OptionError(f"Unknown encoding {encoding!r}.", fix="try utf-8, cp1252 or utf-16.") from error
    with file:
        preview = "".join(islice(file, PREVIEW_LINE_COUNT))
    if "\0" in preview:
        raise DataError(
            "The file is not plain text: it contains NUL bytes.", fix="if it is UTF-16, add --encoding utf-16."
        )
    if not preview.strip(DELIMITERS + '\n"'):
        raise DataError("The file is empty.")
    return preview.removeprefix("\ufeff")


def _split_preview(preview: str) -> tuple[str, TextRows]:
    """Return the delimiter with the highest score, and the rows into which it splits `preview`."""
    if _is_single_numeric_column(preview):
        return "\t", [[line] for line in preview.split("\n")]
    best_score = -1.0
    best_delimiter = ","
    best_rows: TextRows = []
    for delimiter in DELIMITERS:
        if delimiter == " " and best_score >= _MIN_DELIMITER_SCORE:
            continue  # spaces delimit only where no other character does
        text = re.sub(r"(?m)^ +| +$", "", preview) if delimiter == " " else preview
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # with the wrong delimiter, a long line is one cell that exceeds the field size limit
            continue
        score = _score_delimiter(delimiter, rows)
        if score > best_score:
            best_score = score
            best_delimiter = delimiter
            best_rows = rows
    return best_delimiter, best_rows


def _is_single_numeric_column(preview: str) -> bool:
    """Return True if `preview` is one header above one number per line. Any comma is then a decimal mark."""
    header, *cells = preview.split()
    line_count = len(preview.split("\n"))
    return "," not in header and not is_number(header) and line_count > len(cells) and all(map(is_number, cells))


def _score_delimiter(delimiter: str, rows: TextRows) -> float:
    """Return the fraction of `rows` with several cells, plus a tenth of the fraction with the commonest such length.

    A score of at most `_MIN_DELIMITER_SCORE` becomes 0, or 0.1 for the tab, which is the fallback for one column.
    """
    row_lengths = [len(row) for row in rows if row]
    length_counts = Counter(length for length in row_lengths if length > 1)
    score = (length_counts.total() + max(length_counts.values(), default=0) / 10) / len(row_lengths)
    if score > _MIN_DELIMITER_SCORE:
        return score
    return 0.1 if delimiter == "\t" else 0.0


def _pad_header_for_row_names(header: list[str], data_rows: TextRows) -> list[str]:
    """Return `header`, with an empty name in front if the rows begin with unique row names, as R writes them."""
    has_extra_cell = all(len(row) == len(header) + 1 for row in data_rows)
    has_last_value = any(row[-1].strip() for row in data_rows)  # otherwise the extra cell is a trailing delimiter
    has_unique_first_cells = len({row[0] for row in data_rows}) == len(data_rows)
    return ["", *header] if has_extra_cell and has_last_value and has_unique_first_cells else header


def _check_table_size(data_rows: TextRows, column_count: int, text_size: int) -> None:
    """Raise if the table, extrapolated from `data_rows` to `text_size` bytes of text, would exceed the size limit."""
    preview_size = sum(len(row) + sum(map(len, row)) for row in data_rows)
    estimated_row_count = text_size / preview_size * len(data_rows)
    table_bytes = 8.0 * column_count * estimated_row_count
    check_expansion_ratio(table_bytes, text_size, "The table", "check that its header matches its rows.")


def _find_text_columns(headers: list[str], data_rows: TextRows, options: ReadOptions) -> set[int]:
    """Return the indices of the columns that pandas must read as text."""
    key_names = {*(options.subject or ()), *(options.trial or ()), *(options.pivot or ())}
    normalized_key_names = set(map(normalize_name, key_names))
    missing_tokens = get_missing_tokens(options.missing)
    indices = set()
    for index, header in enumerate(headers):
        is_key = normalize_name(header) in normalized_key_names or matches_pattern(ANY_SUBJECT_PATTERN, header)
        if is_key or _is_categorical([row[index] for row in data_rows if index < len(row)], missing_tokens):
            indices.add(index)
    return indices


def _is_categorical(cells: list[str], missing_tokens: set[str]) -> bool:
    """Return True if `cells` include a number with a leading zero, or are repeated words without any number."""
    distinct_cells = {cell.strip() for cell in cells}
    observed_cells = {cell for cell in distinct_cells if cell.casefold() not in missing_tokens}
    if any(re.fullmatch(r"0\d+", cell) for cell in observed_cells):
        return True
    has_repeats = len(distinct_cells) <= len(cells) / 2
    return has_repeats and distinct_cells != {""} and not any(map(is_number, observed_cells))


def _build_na_values(column_count: int, text_indices: set[int], options: ReadOptions) -> dict[int, list[str]]:
    """Return the `na_values` of `pd.read_csv`. In a text column only an empty cell is missing: "NA" may be an id."""
    tokens = (*MISSING_TOKENS, "nan", "na", "null", *(options.missing or ()))
    non_numeric_tokens = [token for token in tokens if not is_number(token)]
    return {index: [""] if index in text_indices else non_numeric_tokens for index in range(column_count)}


def _apply_headers(frame: pd.DataFrame, headers: list[str], delimiter: str) -> pd.DataFrame:
    """Return the first `len(headers)` columns of `frame` under those names. All further columns must be empty."""
    has_extra_cells = frame.iloc[:, len(headers) :].notna().any(axis=1)
    if has_extra_cells.any():
        raise DataError(
            f"A row has more cells than the header's {len(headers)}.",
            where=f"data row {has_extra_cells.to_numpy().argmax() + 1}",
            fix=f"name every column, and put quotation marks around any cell that contains {delimiter!r}.",
        )
    return frame.iloc[:, : len(headers)].set_axis(headers, axis=1)
