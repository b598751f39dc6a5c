"""Detection of labels: columns with at most one value per subject."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import GROUP_PATTERN, PERSONAL_PATTERN, matches_pattern
from hdsr_core.ingestion.tables.cell_parsing import get_missing_tokens, normalize_level
from hdsr_core.ingestion.tables.rows.row_index import RowIndex
from hdsr_core.ingestion.tables.table import ColumnArrays, ColumnNames, ParsedTable
from hdsr_core.utils.ragged import find_run_starts

SCREENING_ROW_COUNT = 5000  # a check of this many rows rejects most columns without a pass over the whole table
_MIN_IDENTIFYING_FRACTION = 0.75  # distinct values per subject; below 1, since surnames recur
_MIN_IDENTIFIED_SUBJECTS = 3  # two subjects in two groups also have distinct labels


def find_labels(
    table: ParsedTable, rows: RowIndex, numeric_columns: ColumnArrays, requested: ColumnNames, candidates: list[str]
) -> ColumnArrays:
    """Reduce the columns that are constant within each subject to one value per subject.

    Args:
        table: The table in long form.
        rows: Its sorted rows.
        numeric_columns: The values of the numeric columns, with NaN for sentinels.
        requested: The columns that the user named as labels.
        candidates: Further columns to check.

    Returns:
        An array of shape (subjects,) per label. If several columns identify the subject, each is also a label.

    Raises:
        DataError: If a `requested` column varies within a subject.
    """
    subject_components = rows.subject_columns if len(rows.subject_columns) > 1 else ()
    all_rows = _index_all_rows(table, rows) if rows.row_count < len(table.frame) else rows
    labels = {}
    for name in (*subject_components, *requested, *candidates):
        # A value that only rows without a time have, as in a baseline form, also describes the subject.
        is_untimed = all_rows is not rows and not rows.reorder(table.frame[name].notna().to_numpy()).any()
        label_rows = all_rows if is_untimed else rows
        numbers = table.get_numbers(name)
        if numbers is not None and not numbers.error and name in numeric_columns and not table.needs_text_form(name):
            label = _find_numeric_label(numeric_columns[name], label_rows, is_requested=name in requested)
        else:
            label = _find_text_label(table, label_rows, name)
        if label is not None:
            labels[name] = label
        elif name in requested:
            raise DataError(
                f"Column {name!r} is not a label: it changes within a subject.",
                fix="add it to --subject for features at each of its values, or name it with --inputs.",
            )
    return labels


def find_identifying_labels(labels: ColumnArrays, person_count: int) -> list[str]:
    """Return the `labels` that may identify a person: by their header, as e-mail addresses, or as unique text."""
    names = []
    for name, values in labels.items():
        levels = [value for value in values if isinstance(value, str)]
        is_unique_text = len(set(levels)) >= max(
            _MIN_IDENTIFYING_FRACTION * min(len(levels), person_count), _MIN_IDENTIFIED_SUBJECTS
        )
        if (
            matches_pattern(PERSONAL_PATTERN, name)
            or any(re.fullmatch(r"\S+@\S+\.\w+", level) for level in levels)
            or (is_unique_text and not matches_pattern(GROUP_PATTERN, name))
        ):
            names.append(name)
    return names


def _index_all_rows(table: ParsedTable, rows: RowIndex) -> RowIndex:
    """Return all table rows of the subjects in `rows`, with or without a time, grouped by subject."""
    codes = table.get_group_codes(rows.subject_columns)
    subject_codes = codes[rows.get_table_indices(np.flatnonzero(rows.is_subject_start))]
    order = np.flatnonzero(np.isin(codes, subject_codes))
    order = order[np.argsort(codes[order], kind="stable")]
    is_start = find_run_starts(codes[order])
    return rows._replace(order=order, is_subject_start=is_start, is_trial_start=is_start, times=np.zeros(len(order)))


def _find_numeric_label(values: NDArray[Any], rows: RowIndex, *, is_requested: bool) -> NDArray[Any] | None:
    """Return the value of each subject, (subjects,), as int64 if all are integers; or None if `values` is no label."""
    if not is_requested and rows.is_subject_start.all():
        return None  # with one row per subject, every column is trivially constant
    label = _reduce_to_subjects(values, rows)
    if label is None or (not is_requested and np.isnan(label).all()):
        return None
    is_integer_valued = np.array_equal(label, np.rint(label)) and np.abs(label).max() < 2**53
    return label.astype(np.int64) if is_integer_valued else label


def _find_text_label(table: ParsedTable, rows: RowIndex, name: str) -> NDArray[Any] | None:
    """Return the text of each subject in column `name`, (subjects,), or None if it varies within a subject.

    Levels with equal `normalize_level` take their most frequent spelling. A missing-value token such as "NA" is
    ignored beside other text, but is the label of a subject that has no other.
    """
    screened_rows = np.arange(min(SCREENING_ROW_COUNT, rows.row_count))
    screened_level_count = table.frame[name].iloc[rows.get_table_indices(screened_rows)].nunique()
    if screened_level_count > 2 * rows.is_subject_start[screened_rows].sum() + 10:
        return None

    codes, levels = table.get_categories(name)
    level_counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    most_frequent_codes = {normalize_level(levels[code]): code for code in np.argsort(level_counts)}  # the last wins
    missing_tokens = get_missing_tokens(table.options.missing)
    canonical_codes = [
        np.nan if level.casefold() in missing_tokens else most_frequent_codes[normalize_level(level)]
        for level in levels
    ]
    label_codes = _reduce_to_subjects(np.array([*canonical_codes, np.nan])[codes], rows)
    if label_codes is None:
        return None
    fallback_codes = np.maximum.reduceat(rows.reorder(codes), np.flatnonzero(rows.is_subject_start))
    label_codes = np.where(np.isnan(label_codes), fallback_codes, label_codes)
    return np.take(np.array([*levels, None], dtype=object), label_codes.astype(int))


def _reduce_to_subjects(values: NDArray[Any], rows: RowIndex) -> NDArray[np.float64] | None:
    """Return each subject's only non-NaN value, or NaN if it has none: (subjects,). Return None if one has several."""
    for row_count in (min(SCREENING_ROW_COUNT, rows.row_count), rows.row_count):
        sorted_values = values[rows.get_table_indices(np.arange(row_count))]
        subject_starts = np.flatnonzero(rows.is_subject_start[:row_count])
        minima = np.fmin.reduceat(sorted_values, subject_starts)
        maxima = np.fmax.reduceat(sorted_values, subject_starts)
        if (minima < maxima).any():
            return None
    return np.asarray(minima, dtype=float)
