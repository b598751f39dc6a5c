"""Conversion of wide tables, with one row per series or one column per subject, to long form."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.native_format import INPUT_PREFIX
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import (
    ANY_TIME_PATTERN,
    COUNTER_PATTERN,
    KNOWN_SUBJECT_PATTERN,
    ROW_NUMBER_PATTERN,
    TRIAL_PATTERN,
    filter_names,
    matches_pattern,
)
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.tables.key_columns import (
    find_named_subject_columns,
    find_time_columns,
    get_unassigned_columns,
    is_text_column,
)
from hdsr_core.ingestion.tables.table import ColumnNames, ParsedTable
from hdsr_core.ingestion.tables.timestamps import contains_timestamps
from hdsr_core.utils.formatting import format_names

HeaderSequences = dict[str, dict[float | str, str]]
"""Numbered headers by stem and then by number, as in {"pt": {1.0: "pt1", 2.0: "pt2"}}. Dates have the stem ""."""

_NUMBERED_HEADER_REGEX = re.compile(r"(?P<stem>.*?)[ _.]*(?P<number>(?:(?<!\w)-)?\d+(?:\.\d+)?)")
_TIME_STEM_PATTERN = r"t|time|pt|day|week|sample|step|frame"
_MIN_SEQUENCE_LENGTH = 3
_MIN_TRIAL_SAMPLE_COLUMNS = 20  # with fewer, a subject's rows are taken to be samples of numbered channels


def melt_wide_table(table: ParsedTable) -> ParsedTable:
    """Convert a wide table to long form.

    Args:
        table: The table. Its `axes` option gives the orientation; if that is None, the headers determine it.

    Returns:
        A table with one row per sample. This is `table` itself if it is not wide.

    Raises:
        DataError: If the orientation is ambiguous, or the headers do not suit it.
        OptionError: If `axes` is not valid for a table.
    """
    axes = table.options.axes
    if axes not in (None, "st", "ts", "tc"):
        raise OptionError("A table has two axes.", fix="use --axes subjects,time or time,subjects or time,channels.")
    if axes == "tc":
        return table
    if axes == "ts":
        return _melt_subject_columns(table)

    sequences = _find_header_sequences(table.headers)
    if axes == "st":
        if not sequences:
            raise DataError("No headers number the samples.", fix="name those columns t1, t2 and so on.")
        return _melt_series_rows(table, sequences, _find_row_id_columns(table, sequences))

    if sequences and _allows_series_rows(table, sequences):
        subject_columns = _find_row_id_columns(table, sequences)
        if _has_row_per_series(table, sequences, subject_columns):
            return _melt_series_rows(table, sequences, subject_columns)
    return _melt_subject_columns(table) if _has_column_per_subject(table, sequences) else table


def _find_header_sequences(headers: list[str]) -> HeaderSequences:
    """Return the sequences of at least `_MIN_SEQUENCE_LENGTH` headers that are dates, or are like pt1, pt2."""
    sequences: HeaderSequences = {}
    for header in headers:
        if _is_date_header(header):
            sequences.setdefault("", {})[header] = header
            continue
        match = _NUMBERED_HEADER_REGEX.fullmatch(header)
        if match and not matches_pattern(ROW_NUMBER_PATTERN, header):
            sequences.setdefault(match["stem"], {})[float(match["number"])] = header
    return {stem: sequence for stem, sequence in sequences.items() if len(sequence) >= _MIN_SEQUENCE_LENGTH}


def _is_date_header(header: str) -> bool:
    is_plain_number = re.fullmatch(r"[\d.]+", header) is not None and header.count(".") < 2
    return header[:1].isdigit() and not is_plain_number and contains_timestamps(pd.Series([header]))


def _get_sample_headers(sequences: HeaderSequences) -> list[str]:
    return [header for sequence in sequences.values() for header in sequence.values()]


def _get_other_headers(table: ParsedTable, sequences: HeaderSequences) -> list[str]:
    """Return the headers of `table` that belong to none of the `sequences`."""
    sample_headers = set(_get_sample_headers(sequences))
    return [header for header in table.headers if header not in sample_headers]


def _allows_series_rows(table: ParsedTable, sequences: HeaderSequences) -> bool:
    """Return False if an option or a time header shows that each row is one sample."""
    options = table.options
    if options.time or options.one_subject:
        return False
    if set(_get_sample_headers(sequences)).intersection(options.channels or ()):
        return False
    return not filter_names(ANY_TIME_PATTERN, _get_other_headers(table, sequences))


def _find_row_id_columns(table: ParsedTable, sequences: HeaderSequences) -> ColumnNames:
    """Return the named subject columns, or else the first text column with unique values, or else ()."""
    subject_columns = find_named_subject_columns(table)
    if subject_columns is not None:
        return subject_columns
    for name in _get_other_headers(table, sequences):
        if is_text_column(table, name) and table.frame[name].dropna().is_unique:
            return (name,)
    return ()


def _has_row_per_series(table: ParsedTable, sequences: HeaderSequences, subject_columns: ColumnNames) -> bool:
    """Return True if each row is a whole series, and False if the `sequences` number channels or subjects."""
    options = table.options
    other_headers = _get_other_headers(table, sequences)
    has_time_column = any(
        matches_pattern(COUNTER_PATTERN, name) or contains_timestamps(table.frame[name]) for name in other_headers
    )
    if not has_time_column and all(matches_pattern(_TIME_STEM_PATTERN, stem) for stem in sequences):
        return True

    # Otherwise each series must have exactly one row.
    trial_columns = table.find_headers(options.trial or filter_names(TRIAL_PATTERN, other_headers))
    series_columns = (*subject_columns, *trial_columns, *table.find_headers(options.pivot or ()))
    if not subject_columns or _has_duplicate_rows(table, series_columns):
        return False
    if not _has_duplicate_rows(table, subject_columns):
        return True
    return not has_time_column and len(_get_sample_headers(sequences)) >= _MIN_TRIAL_SAMPLE_COLUMNS


def _has_duplicate_rows(table: ParsedTable, names: ColumnNames) -> bool:
    return bool(table.frame[list(names)].dropna().duplicated().any())


def _has_column_per_subject(table: ParsedTable, sequences: HeaderSequences) -> bool:
    """Return True if all but at most two headers number subjects, as sub01 and sub02 do.

    Raises:
        DataError: If the numbered columns outnumber the rows, and nothing shows which axis is time.
    """
    options = table.options
    if len(sequences) != 1 or options.one_subject or options.channels:
        return False
    if find_named_subject_columns(table) is not None:
        return False
    ((stem, sequence),) = sequences.items()
    if len(sequence) < len(table.headers) - 2:
        return False
    has_subject_stem = matches_pattern(KNOWN_SUBJECT_PATTERN, stem)
    if len(sequence) > len(table.frame) and not find_time_columns(table, ()) and not has_subject_stem:
        raise DataError(
            f"The time axis is ambiguous in a table with {len(sequence):,} numbered columns.",
            fix="add --axes subjects,time if each row is a subject, "
            "or else --axes time,subjects or --axes time,channels.",
        )
    return has_subject_stem


def _melt_series_rows(table: ParsedTable, sequences: HeaderSequences, subject_columns: ColumnNames) -> ParsedTable:
    """Return the long form of a table with one row per series. Each of the `sequences` becomes one column."""
    frame = table.frame.dropna(how="all")
    times = list(dict.fromkeys(time for sequence in sequences.values() for time in sequence))
    if all(isinstance(time, float) for time in times):
        times.sort()
    long_bytes = 8.0 * len(frame) * len(times) * len(sequences)
    check_expansion_ratio(long_bytes, 8.0 * frame.size, "The table in long form")
    matrices = _build_series_matrices(table, sequences, frame.index, times)

    # Each series ends at its last observed value.
    is_observed = np.any([~np.isnan(matrix) for matrix in matrices.values()], axis=0)
    trailing_missing_counts = is_observed[:, ::-1].argmax(axis=1)
    lengths = np.where(is_observed.any(axis=1), len(times) - trailing_missing_counts, 0)
    if not lengths.all():
        table.notes.append(f"Left out data rows {format_names(frame.index[lengths == 0] + 1)}: no values.")
    row_indices, time_indices = np.nonzero(np.arange(len(times)) < lengths[:, None])

    key_frame = frame.drop(columns=_get_sample_headers(sequences))
    table.has_generated_subject_ids = not subject_columns
    if not subject_columns:
        key_frame = key_frame.assign(subject=np.arange(len(frame)))
        subject_columns = ("subject",)
    time_column = "sample" if "time" in key_frame else "time"
    key_frame = key_frame.iloc[row_indices].assign(**{time_column: np.array(times)[time_indices]})
    value_frame = pd.DataFrame({name: matrix[row_indices, time_indices] for name, matrix in matrices.items()})
    long_frame = pd.concat([key_frame.reset_index(drop=True), value_frame], axis=1)

    headers = list(next(iter(sequences.values())).values())
    note = f"Treated each row as a series, with time running from {headers[0]!r} to {headers[-1]!r}."
    return table.replace_frame(long_frame, note, subject=subject_columns, time=time_column)


def _build_series_matrices(
    table: ParsedTable, sequences: HeaderSequences, row_indices: pd.Index, times: list[float | str]
) -> dict[str, NDArray[np.float64]]:
    """Return a (rows, times) matrix per sequence, by its header in long form. It is NaN at times that it lacks."""
    matrices = {}
    for stem, sequence in sequences.items():
        matrix = np.full((len(row_indices), len(times)), np.nan)
        for time_index, time in enumerate(times):
            if time in sequence:
                matrix[:, time_index] = table.require_numbers(sequence[time])[row_indices]
        only_names_time = len(sequences) == 1 and matches_pattern(f"|{_TIME_STEM_PATTERN}", stem)
        name = "value" if only_names_time or not stem else stem
        matrices[_get_input_prefix(table, list(sequence.values())) + name] = matrix
    return matrices


def _get_input_prefix(table: ParsedTable, headers: list[str]) -> str:
    """Return `INPUT_PREFIX` if all `headers` are marked as inputs, and "" if none is. Raise for a mixture."""
    marked_headers = set(table.marked_inputs).intersection(headers)
    if not marked_headers:
        return ""
    if len(marked_headers) < len(headers):
        raise DataError(
            f"Only some of {format_names(headers)} begin with {INPUT_PREFIX!r}.", fix="mark all of them, or none."
        )
    return INPUT_PREFIX


def _melt_subject_columns(table: ParsedTable) -> ParsedTable:
    """Return the long form of a table with one column per subject. The only channel is named "value"."""
    if table.options.subject or table.options.channels:
        raise OptionError("With --axes time,subjects, each column is one subject's only channel.")
    time_columns = find_time_columns(table, ())
    subjects = [
        name for name in get_unassigned_columns(table, time_columns) if not matches_pattern(ROW_NUMBER_PATTERN, name)
    ]
    if not subjects:
        raise DataError("The table has no column other than its time.")
    row_count = len(table.frame)
    values = np.concatenate([table.require_numbers(name) for name in subjects])
    subject_ids = pd.Categorical.from_codes(np.repeat(np.arange(len(subjects)), row_count), pd.Index(subjects))
    key_frame = table.frame.drop(columns=subjects).iloc[np.tile(np.arange(row_count), len(subjects))]
    long_frame = key_frame.assign(subject=subject_ids, value=values)
    return table.replace_frame(long_frame, "Treated each column as a subject.", subject="subject", time=time_columns)
