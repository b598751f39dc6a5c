"""The rows of a table sorted by subject, trial and time, with the boundaries of subjects and trials."""

from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.schema import CohortSchema
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import PERIOD_PATTERN, TRIAL_PATTERN, format_flag
from hdsr_core.ingestion.tables.cell_parsing import normalize_level
from hdsr_core.ingestion.tables.chunking import take_rows
from hdsr_core.ingestion.tables.key_columns import (
    find_distinguishing_columns,
    find_named_subject_columns,
    find_time_columns,
    find_trial_columns,
    get_unassigned_columns,
    infer_subject_columns,
    infer_time_columns,
)
from hdsr_core.ingestion.tables.rows.sorting import sort_rows
from hdsr_core.ingestion.tables.rows.time_axis import TimeArray, build_time_axis
from hdsr_core.ingestion.tables.table import ColumnNames, GroupCodes, ParsedTable
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.ragged import count_per_run, find_run_starts, index_within_runs

MAX_DUPLICATE_TIME_FRACTION = 0.3  # of one subject's rows; more indicate a second series, not entry errors


class RowIndex(NamedTuple):
    """The rows in which no key is missing, sorted by subject, trial and time. Each array has shape (row_count,).

    Attributes:
        order: Each sorted row's index in the table, or None if the table's rows are exactly these, in this order.
        is_subject_start: True at the first row of each subject.
        is_trial_start: True at the first row of each trial, and therefore of each subject.
        times: Each row's time. Without a time column, this is its index within its trial.
        schema: The names of the key columns and the unit of `times`. Its `dt` is not yet set.
        subject_columns: The headers that identify a subject, or (); `trial_columns` and `time_columns` likewise.
    """

    order: IntArray | None
    is_subject_start: NDArray[np.bool_]
    is_trial_start: NDArray[np.bool_]
    times: TimeArray
    schema: CohortSchema
    subject_columns: ColumnNames
    trial_columns: ColumnNames
    time_columns: ColumnNames

    @property
    def row_count(self) -> int:
        """The number of sorted rows."""
        return len(self.times)

    @property
    def key_columns(self) -> ColumnNames:
        """The subject, trial and time columns."""
        return self.subject_columns + self.trial_columns + self.time_columns

    @property
    def is_duplicate_time(self) -> NDArray[np.bool_]:
        """True at each row that has the trial and time of the previous row."""
        return ~(self.is_trial_start | find_run_starts(self.times))

    def compute_intervals(self) -> TimeArray:
        """Return each row's time minus that of the previous row, with 0 at the start of each trial."""
        intervals = np.zeros(self.row_count)
        np.subtract(self.times[1:], self.times[:-1], out=intervals[1:])
        intervals[self.is_trial_start] = 0
        return intervals

    def reorder(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return a column of the table, `values`, in sorted order: (row_count,)."""
        return values if self.order is None else take_rows(values, self.order)

    def get_table_indices(self, sorted_rows: IntArray) -> IntArray:
        """Return the index in the table of each of `sorted_rows`."""
        return sorted_rows if self.order is None else self.order[sorted_rows]

    def select(self, sorted_rows: IntArray) -> RowIndex:
        """Return the index of only the increasing `sorted_rows`."""
        return self._replace(
            order=self.get_table_indices(sorted_rows),
            is_subject_start=find_run_starts(np.cumsum(self.is_subject_start)[sorted_rows]),
            is_trial_start=find_run_starts(np.cumsum(self.is_trial_start)[sorted_rows]),
            times=self.times[sorted_rows],
        )


def build_row_index(table: ParsedTable) -> RowIndex:
    """Determine the subject, trial and time columns, and sort the rows by them.

    Args:
        table: The table in long form.

    Returns:
        The sorted rows.

    Raises:
        DataError: If the key columns are ambiguous.
        OptionError: If one column has two key roles.
    """
    subject_columns, trial_columns, time_columns = _resolve_key_columns(table)
    times, schema = build_time_axis(table, time_columns)
    rows = _sort_by_keys(table, times, schema, subject_columns, trial_columns, time_columns)

    if table.options.trial is None:
        # A period counts as a trial only if it is needed to explain duplicate times.
        has_conflict = _find_time_conflict(rows) is not None
        pattern = f"{TRIAL_PATTERN}|{PERIOD_PATTERN}" if has_conflict else TRIAL_PATTERN
        detected_columns = find_trial_columns(table, rows.key_columns, subject_columns, pattern)
        if detected_columns:
            trial_columns += detected_columns
            trial_rows = _sort_by_keys(table, times, schema, subject_columns, trial_columns, time_columns)
            mean_length_exceeds_two = trial_rows.is_trial_start.mean() < 0.5
            if has_conflict or mean_length_exceeds_two:
                rows = trial_rows

    _validate_subject_spellings(table, rows)
    return rows


def _resolve_key_columns(table: ParsedTable) -> tuple[ColumnNames, ColumnNames, ColumnNames]:
    """Return the subject columns, the trial columns that the options name, and at most two time columns."""
    subject_columns = find_named_subject_columns(table, is_long_form=True)
    time_columns = find_time_columns(table, subject_columns or ())
    if subject_columns is None:
        subject_columns = infer_subject_columns(table, time_columns)
    if not time_columns:
        time_columns = infer_time_columns(table, subject_columns)
    # Any time columns before the last two identify the trial.
    trial_columns = table.find_headers(table.options.trial or ()) + time_columns[:-2]
    time_columns = time_columns[-2:]
    key_columns = subject_columns + trial_columns + time_columns
    for name in key_columns:
        if key_columns.count(name) > 1:
            raise OptionError(f"Column {name!r} was named for two of subject, trial and time.")
    return subject_columns, trial_columns, time_columns


def _sort_by_keys(
    table: ParsedTable,
    times: TimeArray,
    schema: CohortSchema,
    subject_columns: ColumnNames,
    trial_columns: ColumnNames,
    time_columns: ColumnNames,
) -> RowIndex:
    """Return the rows sorted by these keys. Trials are ordered by time if none overlap, and else by name."""
    subject_codes = table.get_group_codes(subject_columns)
    trial_codes = table.get_group_codes(subject_columns + trial_columns) if trial_columns else subject_codes
    is_valid = (trial_codes >= 0) & ~np.isnan(times)
    if not is_valid.any():
        key_columns = subject_columns + trial_columns + time_columns
        raise DataError(f"No row has a value in each of {format_names(key_columns)}.")
    schema = attrs.evolve(schema, subject=subject_columns or ("subject",), trial=trial_columns or ("trial",))

    def sort_within_groups(group_codes: GroupCodes) -> RowIndex:
        order, is_start, sorted_times = sort_rows(group_codes, times, is_valid)
        rows = RowIndex(order, is_start, is_start, sorted_times, schema, subject_columns, trial_columns, time_columns)
        if not trial_columns:
            return rows
        return rows._replace(
            is_subject_start=find_run_starts(rows.reorder(subject_codes)),
            is_trial_start=find_run_starts(rows.reorder(trial_codes)),
        )

    if trial_columns and time_columns:
        rows = sort_within_groups(subject_codes)
        has_contiguous_trials = rows.is_trial_start.sum() <= trial_codes.max() + 1
        if has_contiguous_trials and (rows.is_subject_start | find_run_starts(rows.times)).all():
            return rows
    rows = sort_within_groups(trial_codes)
    if time_columns:
        return rows
    return rows._replace(times=index_within_runs(rows.is_trial_start).astype(float))


def _find_time_conflict(rows: RowIndex) -> int | None:
    """Return the first duplicate sorted row of the first subject with too many duplicate times, or None."""
    is_duplicate = rows.is_duplicate_time
    if not is_duplicate.any():
        return None
    subject_starts = np.flatnonzero(rows.is_subject_start)
    row_counts = np.diff(subject_starts, append=rows.row_count)
    duplicate_counts = count_per_run(is_duplicate, subject_starts)
    exceeds_limit = duplicate_counts > np.maximum(MAX_DUPLICATE_TIME_FRACTION * row_counts, 1)
    if not exceeds_limit.any():
        return None
    start = subject_starts[exceeds_limit.argmax()]
    return int(start + is_duplicate[start:].argmax())


def validate_duplicate_times(table: ParsedTable, rows: RowIndex) -> None:
    """Raise if a subject has too many duplicate times.

    Exact copies of rows are accepted. With the `dt` option, so are rows that no other column distinguishes.
    """
    conflict_row = _find_time_conflict(rows)
    if conflict_row is None:
        return
    duplicate_rows = np.flatnonzero(rows.is_duplicate_time)
    duplicates = table.frame.iloc[rows.get_table_indices(duplicate_rows)].reset_index(drop=True)
    predecessors = table.frame.iloc[rows.get_table_indices(duplicate_rows - 1)].reset_index(drop=True)
    if duplicates.equals(predecessors):
        return
    unassigned = get_unassigned_columns(table, rows.key_columns)
    distinguishing_columns = find_distinguishing_columns(table, unassigned, rows.key_columns)
    if table.options.dt and not distinguishing_columns:
        return
    example = table.frame.iloc[rows.get_table_indices(np.array([conflict_row]))[0]]
    raise DataError(
        f"{len(duplicate_rows):,} rows repeat the {format_names(rows.key_columns)} of another row.",
        where=", ".join(f"{name} {example[name]}" for name in rows.key_columns),
        fix=_suggest_duplicate_fix(rows, distinguishing_columns),
    )


def _suggest_duplicate_fix(rows: RowIndex, distinguishing_columns: list[str]) -> str:
    if not distinguishing_columns:
        return (
            "name a column that distinguishes them with --subject, --trial or --time; average them with --dt STEP; "
            "or use the row order with --time none."
        )
    trial_flag = format_flag("trial", (*rows.trial_columns, *distinguishing_columns))
    subject_flag = format_flag("subject", (*rows.subject_columns, *distinguishing_columns))
    pivot_flag = format_flag("pivot", distinguishing_columns[-1:])
    return (
        f"they differ in {format_names(distinguishing_columns)}. Add {trial_flag} if these are trials, "
        f"{subject_flag} for features of each, or {pivot_flag} if that column names the channel."
    )


def _validate_subject_spellings(table: ParsedTable, rows: RowIndex) -> None:
    """Raise for ids such as "p1" and "P1", of which one is likely a typo. If they share a time, both are subjects."""
    for name in rows.subject_columns:
        codes, levels = table.get_categories(name)
        similar_pair = _find_similar_levels(levels)
        if similar_pair is None:
            continue
        first_code, second_code = similar_pair
        if rows.time_columns:
            sorted_codes = rows.reorder(codes)
            if np.intersect1d(rows.times[sorted_codes == second_code], rows.times[sorted_codes == first_code]).size:
                continue  # the ids in this column are case-sensitive
        raise DataError(
            f"{levels[first_code]!r} and {levels[second_code]!r} in column {name!r} may be one subject or two.",
            fix="spell them identically, or make them differ in more than case and a trailing full stop.",
        )


def _find_similar_levels(levels: list[str]) -> tuple[int, int] | None:
    """Return the indices of the first two `levels` with equal `normalize_level`, or None if there are none."""
    first_indices: dict[str, int] = {}
    for index, level in enumerate(levels):
        first_index = first_indices.setdefault(normalize_level(level), index)
        if first_index != index:
            return first_index, index
    return None
