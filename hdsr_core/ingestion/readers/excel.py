"""The reader of Excel workbooks."""

import datetime
import io
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, final

import pandas as pd

from hdsr_core.data.schema import make_default_names
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import find_name, format_flag
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import TABLE_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.readers.numpy_files import open_archive
from hdsr_core.ingestion.tables.cell_parsing import format_cell_as_name, is_number
from hdsr_core.ingestion.tables.header import MAX_HEADER_SEARCH_ROWS, parse_header
from hdsr_core.ingestion.tables.table import Table, stack_tables
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.imports import import_optional

SheetRows = list[tuple[Any, ...]]
MergedRange = tuple[int, int, int]  # the first row, the row after the last, and the first column, from 0

_MIN_NUMERIC_ROWS = 3  # a sheet with fewer is treated as notes
_MERGED_RANGE_REGEX = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_DURATION_FORMAT_REGEX = re.compile(r"\[(h+|m+|s+)\]", re.I)  # as in [h]:mm


@final
class ExcelReader(Reader):
    """Reads the only sheet with numbers, or the sheet that `variable` names. With "*", each sheet is a subject."""

    suffixes = (".xlsx", ".xlsm", ".xls")
    options = TABLE_OPTIONS | {"variable"}

    def read(self, path: Path, options: ReadOptions) -> Table:
        """Return the selected sheet as a table, or all sheets stacked if `options.variable` is "*"."""
        read_sheets = _read_xls_sheets if path.suffix.lower() == ".xls" else _read_xlsx_sheets
        sheets = {name: rows for name, rows in read_sheets(path, options.variable) if rows}
        if not sheets:
            raise DataError("The workbook is empty.")
        numeric_sheets = {name: rows for name, rows in sheets.items() if _has_numeric_rows(rows)}
        sheets = numeric_sheets or sheets
        if options.variable == "*":
            return stack_tables({name: _build_table(rows) for name, rows in sheets.items()}, options)
        if len(sheets) > 1:
            example_flag = format_flag("variable", list(sheets)[:1])
            raise DataError(
                f"More than one sheet may be the data: {format_names(sheets)}.",
                fix=f"add {example_flag} or another sheet name, or --variable '*' if each sheet is one subject.",
            )
        (rows,) = sheets.values()
        return _build_table(rows)


def _read_xlsx_sheets(path: Path, variable: str | None) -> Iterator[tuple[str, SheetRows]]:
    """Yield the name and the non-empty rows of each selected sheet of an .xlsx or .xlsm file."""
    openpyxl = import_optional("openpyxl", "excel")
    open_archive(path).close()  # checks the archive's size limits
    with path.open("rb") as file:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visibility = {sheet.title: sheet.sheet_state == "visible" for sheet in workbook.worksheets}
        for name in _select_sheets(visibility, variable):
            sheet = workbook[name]
            sheet.reset_dimensions()  # the declared size of a sheet may be wrong
            rows = _collect_nonempty_rows(sheet.iter_rows(values_only=True), name, path.stat().st_size)
            yield name, _arrange_rows(rows, _read_merged_ranges(sheet, openpyxl))


def _read_merged_ranges(sheet: Any, openpyxl: Any) -> list[MergedRange]:
    """Return the merged ranges of a read-only worksheet, which openpyxl does not parse in that mode."""
    with sheet._get_source() as source:
        references = _MERGED_RANGE_REGEX.findall(source.read())
    boundaries = (openpyxl.utils.range_boundaries(reference.decode()) for reference in references)
    return [(first_row - 1, last_row, first_column - 1) for first_column, first_row, _, last_row in boundaries]


def _read_xls_sheets(path: Path, variable: str | None) -> Iterator[tuple[str, SheetRows]]:
    """Yield the name and the non-empty rows of each selected sheet of an Excel 97 to 2003 file."""
    xlrd = import_optional("xlrd", "excel")
    with xlrd.open_workbook(path, logfile=io.StringIO(), ragged_rows=True, formatting_info=True) as workbook:
        visibility = {sheet.name: not sheet.visibility for sheet in workbook}
        for name in _select_sheets(visibility, variable):
            sheet = workbook[name]
            cells = (tuple(_convert_xls_cell(cell, xlrd, workbook) for cell in row) for row in sheet)
            rows = _collect_nonempty_rows(cells, name, path.stat().st_size)
            yield name, _arrange_rows(rows, [bounds[:3] for bounds in sheet.merged_cells])


def _convert_xls_cell(cell: Any, xlrd: Any, workbook: Any) -> Any:
    """Return the value of an xlrd cell in the type that openpyxl would give it."""
    if cell.ctype == xlrd.XL_CELL_DATE:
        number_format = workbook.format_map[workbook.xf_list[cell.xf_index].format_key].format_str
        if _DURATION_FORMAT_REGEX.search(number_format or ""):
            return datetime.timedelta(milliseconds=round(cell.value * 86_400_000))
        timestamp = xlrd.xldate_as_datetime(cell.value, workbook.datemode)
        return timestamp.time() if cell.value < 1 else timestamp
    if cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer():
        return int(cell.value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code[cell.value]
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    return None if cell.value == "" else cell.value


def _select_sheets(visibility: dict[str, bool], variable: str | None) -> list[str]:
    """Return the sheet that `variable` names, or all visible sheets if it is None or "*"."""
    if variable is None or variable == "*":
        return [name for name, is_visible in visibility.items() if is_visible]
    return [find_name(str(variable), visibility, "sheet")]


def _collect_nonempty_rows(
    rows: Iterable[tuple[Any, ...]], sheet_name: str, file_size: int
) -> dict[int, tuple[Any, ...]]:
    """Return the `rows` with a value by index, and raise as soon as they exceed the limit for `file_size` bytes."""
    nonempty_rows = {}
    column_count = 0
    for index, row in enumerate(rows):
        if row.count(None) < len(row):
            nonempty_rows[index] = row
            column_count = max(column_count, len(row))
            table_bytes = 8.0 * len(nonempty_rows) * column_count
            check_expansion_ratio(table_bytes, file_size, f"The sheet {sheet_name!r}", "delete stray cells.")
    return nonempty_rows


def _arrange_rows(rows: dict[int, tuple[Any, ...]], merged_ranges: list[MergedRange]) -> SheetRows:
    """Return `rows` in order, with each merged cell's value in all its rows.

    In a sheet with a single column, a blank row between two others is an empty cell, and is restored.
    """
    indices = list(rows)
    for first_row, end_row, column in merged_ranges:
        value = rows.get(first_row, ())[column : column + 1]
        for index in indices[bisect_right(indices, first_row) : bisect_left(indices, end_row)] if value else ():
            padded = rows[index] + (None,) * (column - len(rows[index]))
            rows[index] = padded[:column] + value + padded[column + 1 :]
    used_columns = {
        column
        for index in indices[:MAX_HEADER_SEARCH_ROWS]
        for column, cell in enumerate(rows[index])
        if cell is not None
    }
    if len(used_columns) == 1:
        return [rows.get(index, ()) for index in range(indices[0], indices[-1] + 1)]
    return list(rows.values())


def _has_numeric_rows(rows: SheetRows) -> bool:
    """Return True if at least `_MIN_NUMERIC_ROWS` of the first rows contain a number."""
    numeric_row_count = sum(any(is_number(str(cell)) for cell in row) for row in rows[:MAX_HEADER_SEARCH_ROWS])
    return numeric_row_count >= _MIN_NUMERIC_ROWS


def _build_table(rows: SheetRows) -> Table:
    """Return the table in `rows`, without any title rows above it."""
    text_rows = [
        ["" if cell is None else format_cell_as_name(cell) for cell in row] for row in rows[:MAX_HEADER_SEARCH_ROWS]
    ]
    header = parse_header(text_rows)
    data_rows = rows[header.data_row_index :]
    width = max(map(len, data_rows), default=0)
    frame = pd.DataFrame([row + (None,) * (width - len(row)) for row in data_rows])
    if header.names is None:
        headers = list(make_default_names(frame.shape[1]))
    else:
        headers = header.names + [""] * (frame.shape[1] - len(header.names))
    frame = frame.reindex(columns=range(len(headers))).set_axis(headers, axis=1)
    return Table(frame, header.notes)
