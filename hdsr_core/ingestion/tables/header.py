"""Detection of the header among the first rows of a text file or a sheet."""

import re
from collections.abc import Sequence
from itertools import combinations, pairwise, takewhile
from typing import NamedTuple

from hdsr_core.ingestion.column_names import ANY_SUBJECT_PATTERN, ANY_TIME_PATTERN, filter_names
from hdsr_core.ingestion.tables.cell_parsing import contains_number, get_missing_tokens, is_number
from hdsr_core.ingestion.tables.timestamps import DATE_REGEX
from hdsr_core.utils.formatting import format_count

MAX_HEADER_SEARCH_ROWS = 100
_MAX_EXTRA_HEADER_ROWS = 4  # on either side of the main header row
_KEY_HEADER_PATTERN = f"{ANY_SUBJECT_PATTERN}|{ANY_TIME_PATTERN}|date"

TextRows = Sequence[Sequence[str]]


class TableHeader(NamedTuple):
    """The column names of a table, and the position of its data."""

    names: list[str] | None  # None if the table has no header
    data_row_index: int
    notes: tuple[str, ...]  # describe the rows that are neither names nor data


def parse_header(rows: TextRows) -> TableHeader:
    """Find the header of a table, below any title. It may have several rows: stacked names, units or descriptions.

    Args:
        rows: The first rows of a file as text. At least one cell must be non-empty.

    Returns:
        The header. Its names come from one row if that names each column once, and else from the fewest rows that do.
    """
    row_index, has_header = _find_first_row(rows)
    if not has_header:
        return TableHeader(None, row_index, _describe_skipped_rows(rows[:row_index], "above the table"))
    width = max(map(len, rows[row_index:MAX_HEADER_SEARCH_ROWS]))
    cells = [
        [cell.strip() for cell in row[:width]] + [""] * (width - len(row)) for row in rows[:MAX_HEADER_SEARCH_ROWS]
    ]
    lower_rows = _find_lower_header_rows(cells, row_index)
    data_row_index = max(lower_rows, default=row_index) + 1

    # A title as wide as the table resembles a header, but names no subject or time.
    candidates = [row_index, *(index for index in lower_rows if all(cells[index][1 : len(rows[index])]))]
    main_row = next((index for index in candidates if filter_names(_KEY_HEADER_PATTERN, cells[index])), row_index)
    lower_rows = [index for index in lower_rows if index > main_row]
    names, name_rows = _combine_header_rows(cells, main_row, [*lower_rows, *_find_upper_header_rows(cells, main_row)])

    unused_rows = [index for index in range(data_row_index) if index not in name_rows]
    notes = (
        *_describe_skipped_rows([rows[index] for index in unused_rows if index < main_row], "above the table"),
        *_describe_skipped_rows([rows[index] for index in unused_rows if index > main_row], "below the header"),
    )
    name_count = max(len(rows[index]) for index in name_rows)
    return TableHeader(names[:name_count], data_row_index, notes)


def _find_lower_header_rows(cells: list[list[str]], header_index: int) -> list[int]:
    """Return the indices of the rows directly below the header that have no value, but a word above numbers."""
    nonempty_rows = [index for index in range(header_index + 1, len(cells)) if any(cells[index])]
    word_rows = list(takewhile(lambda index: not any(map(_is_value, cells[index])), nonempty_rows))
    data_rows = [cells[index] for index in nonempty_rows[len(word_rows) :]]
    if not word_rows or not data_rows or len(word_rows) > _MAX_EXTRA_HEADER_ROWS:
        return []
    columns = [set(column) for column in zip(*data_rows, strict=True)]
    missing_tokens = get_missing_tokens()

    def is_header_row(index: int) -> bool:
        words = [(cell, column) for cell, column in zip(cells[index], columns, strict=True) if cell]
        words = [(cell, column) for cell, column in words if cell.casefold() not in missing_tokens]
        has_word_above_values = any(
            not contains_number(cell.casefold()) and any(map(_is_value, column)) for cell, column in words
        )
        recurs_in_data = any(cell in column for cell, column in words)
        is_index_name_row = not cells[header_index][0] and cells[index][0] and len(words) == 1  # as pandas writes it
        return bool(has_word_above_values or is_index_name_row) and not recurs_in_data

    return list(takewhile(is_header_row, word_rows))


def _find_upper_header_rows(cells: list[list[str]], header_index: int) -> list[int]:
    """Return the indices of the rows directly above the header that may name groups of its columns, nearest first."""

    def is_header_row(index: int) -> bool:
        return any(cells[index][1:]) and not any(map(_is_value, cells[index]))

    return list(takewhile(is_header_row, range(header_index - 1, -1, -1)))[:_MAX_EXTRA_HEADER_ROWS]


def _combine_header_rows(cells: list[list[str]], main_row: int, other_rows: list[int]) -> tuple[list[str], list[int]]:
    """Return distinct names from `main_row` and the fewest `other_rows`, and the indices of the rows used."""
    has_name = [any(column) for column in zip(*(cells[index] for index in (main_row, *other_rows)), strict=True)]
    for count in range(len(other_rows) + 1):
        for added_rows in combinations(other_rows, count):
            name_rows = sorted((main_row, *added_rows))
            names = _join_levels([cells[index] for index in name_rows])
            required = [name for name, is_named in zip(names[1:], has_name[1:], strict=True) if is_named]
            if all(required) and len({names[0], *required}) == len(required) + 1:
                # pandas writes the name of the index in a row of its own.
                index_rows = [index for index in other_rows if index > main_row and not any(cells[index][1:])]
                if index_rows:
                    return [cells[index_rows[0]][0], *names[1:]], [*name_rows, index_rows[0]]
                return names, name_rows
    return cells[main_row], [main_row]


def _join_levels(levels: list[list[str]]) -> list[str]:
    """Return each column's cells in `levels`, joined by "_". A group's name extends over the blank cells after it."""
    if len(levels) == 1:
        return levels[0]
    filled_levels = [list(level) for level in levels]
    for level, lower_level in reversed(list(pairwise(filled_levels))):
        for index in range(1, len(level)):
            if not level[index] and lower_level[index]:
                level[index] = level[index - 1]
    # A level with one name throughout, such as that of the program, distinguishes nothing.
    filled_levels = [level for level in filled_levels if len(set(level[1:])) > 1 or len(level) < 3]
    return [
        "_".join(dict.fromkeys(level[index] for level in filled_levels if level[index]))
        for index in range(len(levels[0]))
    ]


def _find_first_row(rows: TextRows) -> tuple[int, bool]:
    """Return the index of a table's first row, and whether that row is a header.

    Args:
        rows: The first rows of a file as text. At least one cell must be non-empty.

    Returns:
        The first full row with the most words, as a header, if it has no number or date. Otherwise the first full
        row, as a header, if it indexes the samples or has more words than any other. Otherwise the first data row.
    """
    nonempty_cells = [[cell.strip() for cell in row if cell.strip()] for row in rows[:MAX_HEADER_SEARCH_ROWS]]
    word_counts = [_count_words(cells) for cells in nonempty_cells]
    full_rows = _find_full_rows(nonempty_cells)

    best_row = max(full_rows, key=word_counts.__getitem__)
    if word_counts[best_row] and not any(map(_is_number_or_date, nonempty_cells[best_row])):
        return best_row, True

    first_row, *other_rows = full_rows
    has_id_header = word_counts[first_row] > 0 or not rows[first_row][0].strip()
    has_most_words = word_counts[first_row] > max((word_counts[index] for index in other_rows), default=0)
    if _is_sample_index_row(nonempty_cells[first_row], has_id_header) or has_most_words:
        return first_row, True

    short_data_rows = (index for index in range(first_row) if nonempty_cells[index] and not word_counts[index])
    return next(short_data_rows, first_row), False


def _find_full_rows(nonempty_cells: list[list[str]]) -> list[int]:
    """Return the indices of the non-comment rows with over half the maximum cell count, or else the first non-empty."""
    max_cell_count = max(map(len, nonempty_cells))
    full_rows = [
        index
        for index, cells in enumerate(nonempty_cells)
        if 2 * len(cells) > max_cell_count and not cells[0].startswith("# ")
    ]
    return full_rows or [next(index for index, cells in enumerate(nonempty_cells) if cells)]


def _is_number_or_date(cell: str) -> bool:
    return is_number(cell) or DATE_REGEX.match(cell) is not None


def _is_value(cell: str) -> bool:
    """Return True if `cell` is a number, a date or a time of day."""
    return _is_number_or_date(cell) or re.match(r"\d+:\d\d", cell) is not None


def _count_words(cells: list[str]) -> int:
    """Return the number of `cells` that are not a number, a date or a missing-value token."""
    missing_tokens = get_missing_tokens()
    return sum(not (_is_number_or_date(cell) or cell.casefold() in missing_tokens) for cell in cells)


def _is_sample_index_row(cells: list[str], has_id_header: bool) -> bool:
    """Return True if `cells` count up by 1 from 0 or 1.

    With `has_id_header` (the row has a word, or its first cell is empty), dates and any evenly increasing numbers
    also qualify.
    """
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    if len(numbers) < 3:
        date_count = sum(DATE_REGEX.match(cell) is not None for cell in cells)
        return has_id_header and not numbers and date_count >= 3
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    increases_evenly = min(steps) > 0 and max(steps) < 1.1 * min(steps)
    counts_from_start = numbers[0] in (0, 1) and steps[0] == 1
    return increases_evenly and (has_id_header or counts_from_start)


def _describe_skipped_rows(rows: TextRows, location: str) -> tuple[str, ...]:
    """Return a note on the non-empty `rows`, or no note if there are none."""
    lines = [" ".join(row).strip() for row in rows if "".join(row).strip()]
    return (f"Skipped {format_count(len(lines), 'line')} {location}, beginning {lines[0][:40]!r}.",) if lines else ()
