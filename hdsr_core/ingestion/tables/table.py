"""The raw table that a reader returns, the table with cached column parsing, and the stacking of tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.native_format import INPUT_PREFIX
from hdsr_core.data.own_channels import make_own_names
from hdsr_core.data.schema import make_default_names
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import KNOWN_SUBJECT_PATTERN, filter_names, find_name, normalize_name
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.tables.cell_parsing import (
    Categories,
    ParsedNumbers,
    detect_decimal_mark,
    parse_categories,
    parse_numbers,
    sample_cells,
)
from hdsr_core.ingestion.tables.cleaning import clean_frame
from hdsr_core.utils.formatting import format_names

_MIN_SESSION_COLUMNS = 8

ColumnNames = tuple[str, ...]
ColumnArrays = dict[str, NDArray[Any]]
GroupCodes = NDArray[np.integer[Any]]


@attrs.frozen(eq=False)
class Table:
    """The unparsed result of a table reader.

    Attributes:
        frame: The cells under their headers.
        notes: Messages for the user about how the file was read.
        decimal: The decimal mark, if known.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    decimal: str | None = None


class ParsedTable:
    """A cleaned table that parses each column at most once as numbers, and at most once as categories.

    Attributes:
        frame: The cells, with unique string headers and a default index.
        options: The user's options, and those that reshaping has determined.
        notes: Messages for the user. Each step of reading appends to them.
        marked_inputs: The columns whose headers began with `INPUT_PREFIX`.
        decimal: The decimal mark for columns that do not determine one themselves, if known.
        has_generated_subject_ids: Whether the subject column only numbers the rows of a wide table without ids.
    """

    def __init__(self, table: Table, options: ReadOptions) -> None:
        cleaned = clean_frame(table.frame, options.subject or ())
        self.frame = cleaned.frame
        self.options = options
        self.notes = [*table.notes, *cleaned.notes]
        self.marked_inputs = cleaned.marked_inputs
        self.decimal = options.decimal or table.decimal or _detect_frame_decimal_mark(self.frame)
        self.has_generated_subject_ids = False
        self._number_cache: dict[str, ParsedNumbers | None] = {}
        self._category_cache: dict[str, Categories] = {}
        self._group_cache: dict[ColumnNames, NDArray[np.int32]] = {}

    @property
    def headers(self) -> list[str]:
        """The column names, in order."""
        return list(self.frame.columns)

    def find_headers(self, names: Iterable[str]) -> ColumnNames:
        """Return the header that `find_name` matches to each of the user's `names`."""
        return tuple(find_name(name.removeprefix(INPUT_PREFIX), self.headers) for name in names)

    def get_numbers(self, name: str) -> ParsedNumbers | None:
        """Return the cached `parse_numbers` of column `name`: None if the column is not numeric."""
        if name not in self._number_cache:
            self._number_cache[name] = parse_numbers(self.frame[name], self.options.missing, self.decimal)
        return self._number_cache[name]

    def require_numbers(self, name: str) -> NDArray[Any]:
        """Return the numbers of column `name`, (rows,). Raise DataError if a cell is neither a number nor missing."""
        numbers = self.get_numbers(name)
        if numbers is None:
            example = str(self.frame[name].dropna().iloc[0])
            raise DataError(
                f"Column {name!r} must be numeric, but contains {example!r}.",
                fix="encode it as numbers, or name other columns with --time and --channels.",
            )
        if numbers.error:
            raise numbers.error
        return numbers.values

    def get_categories(self, name: str) -> Categories:
        """Return the cached `parse_categories` of column `name`."""
        if name not in self._category_cache:
            self._category_cache[name] = parse_categories(self.frame[name])
        return self._category_cache[name]

    def is_numeric(self, name: str) -> bool:
        """Return True if most cells of column `name` are numbers."""
        return self.get_numbers(name) is not None

    def is_integer_valued(self, name: str) -> bool:
        """Return True if column `name` is numeric and none of its numbers has a fractional part."""
        numbers = self.get_numbers(name)
        if numbers is None:
            return False
        if numbers.values.dtype.kind != "f":
            return True
        # The first rows reject most columns without a pass over all of them.
        return not (_has_fractions(numbers.values[:1000]) or _has_fractions(numbers.values))

    def needs_text_form(self, name: str) -> bool:
        """Return True if column `name` has cells whose spelling a number would lose, such as "007" or "yes"."""
        column = self.frame[name]
        if column.dtype.kind not in "Ob":
            return False
        return bool(column.head(5000).astype(str).str.match(r"(?i)0\d|true|false|yes|no$").any())

    def get_group_codes(self, names: Sequence[str]) -> GroupCodes:
        """Number the distinct combinations of levels in the columns `names`, from 0 and in natural order.

        Returns:
            Each row's code, (rows,): -1 where any of the columns is empty, and 0 everywhere if `names` is empty.
        """
        if not names:
            return np.zeros(len(self.frame), np.int32)
        if len(names) == 1:
            return self.get_categories(names[0]).codes
        names = tuple(names)
        if names not in self._group_cache:
            self._group_cache[names] = self._combine_group_codes(names)
        return self._group_cache[names]

    def count_groups(self, names: Sequence[str]) -> int:
        """Return the number of distinct combinations of levels in the columns `names`."""
        return int(self.get_group_codes(names).max()) + 1

    def _combine_group_codes(self, names: ColumnNames) -> NDArray[np.int32]:
        """Return the group codes of two or more columns, by subdividing the groups of all but the last."""
        outer_codes = self.get_group_codes(names[:-1])
        inner = self.get_categories(names[-1])
        is_complete = (outer_codes >= 0) & (inner.codes >= 0)
        combined = np.where(is_complete, outer_codes.astype(np.int64) * len(inner.levels) + inner.codes, -1)
        codes = pd.factorize(combined, sort=True)[0]
        shift = 0 if is_complete.all() else 1  # incomplete rows sort first, so their code 0 must become -1
        return np.subtract(codes, shift, dtype=np.int32)

    def format_keys(self, names: Sequence[str], row_indices: NDArray[np.integer[Any]]) -> list[str]:
        """Return the levels of the columns `names` at each of `row_indices`, joined by "/", as in "10720/1"."""
        levels_by_column = []
        for name in names:
            codes, levels = self.get_categories(name)
            levels_by_column.append([levels[code] for code in codes[row_indices]])
        if len(names) == 1:
            return levels_by_column[0]
        return ["/".join(map(_escape_slashes, row_levels)) for row_levels in zip(*levels_by_column, strict=True)]

    def replace_frame(self, frame: pd.DataFrame, note: str, **option_changes: Any) -> ParsedTable:
        """Return a table of the reshaped `frame`, with `note` appended and `option_changes` applied to the options."""
        options = attrs.evolve(self.options, **option_changes)
        table = ParsedTable(Table(frame, (*self.notes, note), self.decimal), options)
        table.marked_inputs += [name for name in self.marked_inputs if name in table.frame]
        table.has_generated_subject_ids = self.has_generated_subject_ids
        return table


def _has_fractions(values: NDArray[Any]) -> bool:
    return bool((np.rint(values) != values)[~np.isnan(values)].any())


def _escape_slashes(level: str) -> str:
    return level.replace("%", "%25").replace("/", "%2F")


def _detect_frame_decimal_mark(frame: pd.DataFrame) -> str | None:
    """Return the decimal mark of all text columns together: "0,35" in one disambiguates "8.315" in another."""
    text_columns = (frame.iloc[:, index] for index, dtype in enumerate(frame.dtypes) if dtype.kind in "OU")
    cells = (cell for column in text_columns for cell in sample_cells(column))
    return detect_decimal_mark(cell.strip() for cell in cells if isinstance(cell, str))


def stack_tables(tables: Mapping[str, Table], options: ReadOptions, *, are_subjects: bool = False) -> Table:
    """Concatenate the rows of several files or sheets.

    Args:
        tables: The tables by name. Their headers are matched regardless of case and punctuation.
        options: The user's options.
        are_subjects: Whether each table is known to be a subject's, whatever its columns.

    Returns:
        One table. If there is no subject column, the names become a column "subject". Otherwise they become a column
        "file" if `options.subject` or `options.trial` refers to it.

    Raises:
        DataError: If a table has too few columns in common with the first, unless both resemble sessions.
    """
    parsed_tables = {name: ParsedTable(table, options) for name, table in _name_own_columns(tables).items()}
    first_name, first_table = next(iter(parsed_tables.items()))
    frames = []
    for name, table in parsed_tables.items():
        frame = _match_headers(table, first_table)
        unshared_headers = list(frame.columns.symmetric_difference(first_table.headers))
        if unshared_headers:
            are_sessions = are_subjects or (_resembles_session(table) and _resembles_session(first_table))
            if not are_sessions and 2 * len(unshared_headers) >= len(first_table.headers) + len(table.headers) - 2:
                raise DataError(
                    f"{name!r} and {first_name!r} have different columns: {format_names(unshared_headers)}.",
                    fix="select the subjects' files with a glob pattern, such as 'data/sub*.csv'.",
                )
            first_table.notes.append(f"Only one of {name!r} and {first_name!r} has {format_names(unshared_headers)}.")
        frames.append(frame.rename(columns={header: INPUT_PREFIX + header for header in table.marked_inputs}))
    stacked_frame = pd.concat(frames, ignore_index=True)

    source_codes = np.repeat(np.arange(len(frames)), list(map(len, frames)))
    source_names = pd.Series(pd.Categorical.from_codes(source_codes, pd.Index(list(parsed_tables))))
    has_subject_column = options.subject or filter_names(KNOWN_SUBJECT_PATTERN, first_table.headers)
    if not has_subject_column:
        stacked_frame = pd.concat([source_names.rename("subject"), stacked_frame], axis=1)
    elif "file" in (*(options.subject or ()), *(options.trial or ())) and "file" not in stacked_frame:
        stacked_frame = pd.concat([source_names.rename("file"), stacked_frame], axis=1)

    decimal_marks = {table.decimal for table in parsed_tables.values()} - {None}
    notes = dict.fromkeys(note for table in parsed_tables.values() for note in table.notes)
    return Table(stacked_frame, tuple(notes), decimal_marks.pop() if len(decimal_marks) == 1 else None)


def _resembles_session(table: ParsedTable) -> bool:
    """Return whether `table` has the many channels of a recording, and not the subject column of a table of labels."""
    return len(table.headers) >= _MIN_SESSION_COLUMNS and not filter_names(KNOWN_SUBJECT_PATTERN, table.headers)


def _name_own_columns(tables: Mapping[str, Table]) -> Mapping[str, Table]:
    """Return `tables` with the columns of each headerless one as channels of its own, if their numbers differ."""
    widths = {name: table.frame.shape[1] for name, table in tables.items()}
    is_unnamed = all(tuple(table.frame.columns) == make_default_names(widths[name]) for name, table in tables.items())
    if not is_unnamed or len(set(widths.values())) == 1:
        return tables
    return {
        name: attrs.evolve(table, frame=table.frame.set_axis(make_own_names(name, widths[name]), axis=1))
        for name, table in tables.items()
    }


def _match_headers(table: ParsedTable, reference: ParsedTable) -> pd.DataFrame:
    """Return the frame of `table`, with each header spelled as in `reference` if their normalized names are equal."""
    spellings = {normalize_name(header): header for header in reference.headers}
    unmatched_headers = [header for header in table.headers if header not in reference.frame]
    return table.frame.rename(
        columns={header: spellings.get(normalize_name(header), header) for header in unmatched_headers}
    )
