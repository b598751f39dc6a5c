"""Normalization of a raw frame's index and headers, and removal of rows and columns that are not data."""

import re
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdsr_core.data.native_format import INPUT_PREFIX
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import (
    ANY_SUBJECT_PATTERN,
    ANY_TIME_PATTERN,
    COUNTER_PATTERN,
    filter_names,
    matches_pattern,
    normalize_name,
)
from hdsr_core.ingestion.tables.cell_parsing import format_cell_as_name
from hdsr_core.ingestion.tables.timestamps import contains_timestamps
from hdsr_core.utils.formatting import format_names

_SUMMARY_LABEL_PATTERN = r"|(grand )?totals?|sum|mean|average|median|sd"  # also matches the "" of a blank row
_SUMMARY_SEARCH_ROW_COUNT = 6


class CleanedFrame(NamedTuple):
    """The result of `clean_frame`."""

    frame: pd.DataFrame  # has unique string headers without `INPUT_PREFIX`, and a default index
    marked_inputs: list[str]  # the headers that began with `INPUT_PREFIX`
    notes: list[str]  # describe what was removed


def clean_frame(frame: pd.DataFrame, subject_columns: tuple[str, ...]) -> CleanedFrame:
    """Normalize a frame, and drop blank columns, side tables, duplicate columns, repeated headers and summary rows.

    Args:
        frame: The cells as a reader returned them. Not modified.
        subject_columns: The names that the user passed as `subject`, if any.

    Returns:
        The cleaned frame, its marked inputs, and notes for the user.

    Raises:
        DataError: If the frame is empty, or two different columns have the same header.
    """
    frame = _move_index_to_columns(_join_header_levels(frame))
    if frame.empty:
        raise DataError("The table is empty: it has no rows of data.")
    _convert_list_cells_to_text(frame)
    headers = [_normalize_header(header, index) for index, header in enumerate(frame.columns)]
    frame = frame.set_axis([header.removeprefix(INPUT_PREFIX) for header in headers], axis=1)

    frame = _drop_blank_columns(frame)
    frame, side_table_notes = _drop_side_table(frame, subject_columns)
    frame = _drop_duplicate_columns(frame)
    frame = _drop_repeated_headers(frame)
    frame, summary_notes = _drop_summary_rows(frame)

    marked_inputs = [header.removeprefix(INPUT_PREFIX) for header in headers if header.startswith(INPUT_PREFIX)]
    marked_inputs = [name for name in marked_inputs if name in frame]
    return CleanedFrame(frame.reset_index(drop=True), marked_inputs, side_table_notes + summary_notes)


def _join_header_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with the levels of hierarchical headers joined, as in "nose_x". A constant level is omitted."""
    if frame.columns.nlevels == 1:
        return frame
    levels = [frame.columns.get_level_values(index) for index in range(frame.columns.nlevels)]
    levels = [level for level in levels if level.nunique() > 1] or levels[-1:]
    parts_by_column = ([format_cell_as_name(part) for part in parts] for parts in zip(*levels, strict=True))
    return frame.set_axis(
        ["_".join(part for part in parts if part and not part.startswith("Unnamed: ")) for parts in parts_by_column],
        axis=1,
    )


def _move_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `frame` with a default index. Index levels with a name or a role become columns."""
    if any(frame.index.names) or not isinstance(frame.index, pd.RangeIndex):
        level_names = _name_index_levels(frame)
        new_levels = [index for index, name in enumerate(level_names) if name and name not in frame.columns]
        if new_levels:
            frame = frame.rename_axis(level_names).reset_index(new_levels)
    return frame.reset_index(drop=True)


def _name_index_levels(frame: pd.DataFrame) -> list[Any]:
    """Return the name of each index level, or the role of a level without one, or None if it has no role.

    An unnamed level is the time if it has timestamps, or is the last numeric one of several. The first of the others
    is the subject, and the rest are trials. A role that a header already names is not assigned by position.
    """
    names: list[Any] = list(frame.index.names)
    levels = {index: frame.index.get_level_values(index) for index, name in enumerate(names) if not name}
    headers = [*map(str, frame.columns), *map(str, filter(None, names))]
    is_hierarchical = len(names) > 1

    dated = [
        index for index, level in levels.items() if level.dtype.kind == "m" or contains_timestamps(pd.Series(level))
    ]
    numeric = [index for index, level in levels.items() if is_hierarchical and level.dtype.kind in "iuf"]
    has_time_column = is_hierarchical and (
        filter_names(f"{ANY_TIME_PATTERN}|{COUNTER_PATTERN}", headers)
        or any(contains_timestamps(column) for _, column in frame.items())
    )
    is_time_level_named = is_hierarchical and len(levels) == 1 and 0 in levels
    if dated:
        names[dated[-1]] = "time"
        del levels[dated[-1]]
    elif numeric and not is_time_level_named:
        names[numeric[-1]] = None if has_time_column else "time"  # beside a time column, it numbers the rows
        del levels[numeric[-1]]

    has_subject_column = filter_names(ANY_SUBJECT_PATTERN, headers)
    for position, (index, level) in enumerate(levels.items()):
        if not has_subject_column and (is_hierarchical or _has_repeated_text(level)):
            names[index] = ("subject", "trial")[position] if position < 2 else f"trial {position}"
    return names


def _has_repeated_text(level: pd.Index) -> bool:
    return level.dtype.kind == "O" and level.nunique() <= len(level) / 2


def _convert_list_cells_to_text(frame: pd.DataFrame) -> None:
    """Replace list-like cells with their text, in place, so that every cell is hashable."""
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind != "O":
            continue
        column = frame.iloc[:, index]
        if pd.api.types.infer_dtype(column).startswith("mixed"):
            cells = [str(cell) if pd.api.types.is_list_like(cell) else cell for cell in column]
            frame.isetitem(index, pd.array(cells, dtype=object))


def _normalize_header(header: object, index: int) -> str:
    """Return `header` as text with single spaces, or "unnamed N" if the header of column `index` is blank."""
    return " ".join(format_cell_as_name(header).split()) or f"unnamed {index + 1}"


def _drop_blank_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` without the columns that have neither a header nor a value."""
    is_blank = [matches_pattern(r"unnamed \d+", name) and column.isna().all() for name, column in frame.items()]
    return frame.loc[:, ~np.array(is_blank)] if any(is_blank) else frame


def _drop_side_table(frame: pd.DataFrame, subject_columns: tuple[str, ...]) -> tuple[pd.DataFrame, list[str]]:
    """Return `frame` without a table of subjects that was pasted beside the data, and a note if there was one.

    A side table begins at a further id column that is unique and has at most half as many values as the first id
    column. It includes each column to the right that has values only in the rows of those ids.
    """
    id_indices = _find_id_columns(frame, subject_columns)
    for id_index in id_indices[1:]:
        ids = frame.iloc[:, id_index]
        has_id = ids.notna()
        is_sparse = 0 < has_id.sum() <= frame.iloc[:, id_indices[0]].count() / 2
        if is_sparse and ids[has_id].is_unique:
            column_indices = range(frame.shape[1])
            side_indices = [index for index in column_indices[id_index:] if frame.iloc[:, index][~has_id].isna().all()]
            note = (
                f"Left out {format_names(frame.columns[side_indices])}: a separate table beside the rows. "
                "Save it as a file and add --labels FILE to use it."
            )
            return frame.iloc[:, [index for index in column_indices if index not in side_indices]], [note]
    return frame, []


def _find_id_columns(frame: pd.DataFrame, subject_columns: tuple[str, ...]) -> list[int]:
    """Return the indices of the subject id columns, ignoring a deduplication suffix as in "id.1"."""
    subject_names = set(map(normalize_name, subject_columns))
    base_names = [normalize_name(re.sub(r"[._]+\d+$", "", header)) for header in frame.columns]
    return [
        index
        for index, name in enumerate(base_names)
        if name in subject_names or matches_pattern(ANY_SUBJECT_PATTERN, name)
    ]


def _drop_duplicate_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with one column per header. Columns that share a header must be equal."""
    is_duplicate = frame.columns.duplicated()
    for name in frame.columns[is_duplicate]:
        if frame.iloc[:, frame.columns == name].nunique(axis=1, dropna=False).max() > 1:
            raise DataError(f"Two different columns are both named {name!r}.", fix="rename one.")
    return frame.loc[:, ~is_duplicate]


def _drop_repeated_headers(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` without the rows that repeat its header, as concatenated files have them."""
    if frame.shape[1] < 2 or any(dtype.kind != "O" for dtype in frame.dtypes):
        return frame  # a repeated header makes every column text
    is_header = (frame.iloc[:, -2:].astype(str) == list(frame.columns[-2:])).all(axis=1)
    return frame[~is_header]


def _drop_summary_rows(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return `frame` without trailing rows that begin with distinct labels such as "Total", and a note on them."""
    last_rows = frame.tail(_SUMMARY_SEARCH_ROW_COUNT)
    first_cells = [row.dropna().iloc[0] if row.count() else "" for _, row in last_rows.iterrows()]
    summary_cells = list(takewhile(lambda cell: matches_pattern(_SUMMARY_LABEL_PATTERN, cell), reversed(first_cells)))
    labels = [cell for cell in summary_cells if cell]
    follows_data = len(summary_cells) < len(first_cells)
    if labels and follows_data and len(set(labels)) == len(labels):
        return frame.iloc[: -len(summary_cells)], [f"Left out the last rows, {format_names(labels)}: a summary."]
    return frame, []
