"""Distinguishes a dict of table columns from a dict of single-channel subjects."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hdsr_core.ingestion.column_names import (
    ANY_SUBJECT_PATTERN,
    ANY_TIME_PATTERN,
    COUNTER_PATTERN,
    KNOWN_SUBJECT_PATTERN,
    TIME_PATTERN,
    TIMESTAMP_PATTERN,
    TRIAL_PATTERN,
    matches_pattern,
)
from hdsr_core.utils.ragged import find_run_starts

_TIME_OR_COUNTER_PATTERN = f"{ANY_TIME_PATTERN}|{COUNTER_PATTERN}"
# Keys that no one would use as the name of a subject.
_UNAMBIGUOUS_KEY_PATTERN = rf"id|(subj|subject|participant)( ?id)?|{TIME_PATTERN}|{TIMESTAMP_PATTERN}"
_TEXT_AND_TIME_TYPES = ("string", "categorical", "date", "datetime", "datetime64", "time", "timedelta", "timedelta64")
_MAX_DECREASING_FRACTION = 0.2  # of the steps of a time column, which restarts with each subject


def convert_column_dict(data: object) -> pd.DataFrame | None:
    """Convert a dict of columns to a DataFrame.

    A dict of vectors of equal length is a table if it has both a subject key and a time key, or if any entry is a key
    column. Subjects may be called "patient", "day" or "t", so one such key counts only if its values suit the role.

    Args:
        data: Any object.

    Returns:
        The table, or None if `data` is not a dict of columns.
    """
    if not isinstance(data, Mapping) or not all(map(_is_vector, data.values())):
        return None
    if len({len(vector) for vector in data.values()}) != 1:
        return None
    columns = {key: _convert_to_series(vector) for key, vector in data.items()}
    if _has_subject_and_time_keys(columns) or any(_is_key_column(key, column) for key, column in columns.items()):
        columns |= _align_series(data)
        return pd.DataFrame({key: column.array for key, column in columns.items()})
    return None


def _is_vector(value: Any) -> bool:
    """Return True if `value` is a non-empty one-dimensional sequence, array or tensor."""
    if isinstance(value, list | tuple | range):
        return len(value) > 0 and not pd.api.types.is_list_like(value[0])
    return getattr(value, "ndim", 0) == 1 and len(value) > 0


def _convert_to_series(vector: Any) -> pd.Series:
    is_tensor = hasattr(vector, "detach")
    return pd.Series(vector.tolist() if is_tensor else vector)


def _align_series(data: Mapping[Any, Any]) -> dict[Any, pd.Series]:
    """Return the Series in `data` that have the same unique index labels as the first one, in its row order."""
    series = {key: value for key, value in data.items() if isinstance(value, pd.Series) and value.index.is_unique}
    first_index = next((value.index for value in series.values()), pd.Index([]))
    return {key: value.reindex(first_index) for key, value in series.items() if value.index.isin(first_index).all()}


def _has_subject_and_time_keys(keys: Iterable[object]) -> bool:
    keys = list(keys)
    has_subject_key = any(matches_pattern(KNOWN_SUBJECT_PATTERN, key) for key in keys)
    has_time_key = any(matches_pattern(_TIME_OR_COUNTER_PATTERN, key) for key in keys)
    return has_subject_key and has_time_key


def _is_key_column(key: object, column: pd.Series) -> bool:
    """Return True if `column` holds ids, trials or times, and therefore is not the series of a subject `key`."""
    column = column.dropna().infer_objects()
    has_id_key = matches_pattern(ANY_SUBJECT_PATTERN, key)
    if column.dtype.kind not in "biufc":
        if pd.api.types.infer_dtype(column) not in _TEXT_AND_TIME_TYPES:
            return False
        return has_id_key or bool(pd.to_numeric(column.astype(str), errors="coerce").isna().any())
    if matches_pattern(_UNAMBIGUOUS_KEY_PATTERN, key):
        return True
    if matches_pattern(_TIME_OR_COUNTER_PATTERN, key) and len(column) > 1:
        return _is_mostly_increasing(column)
    return (has_id_key or matches_pattern(TRIAL_PATTERN, key)) and _has_one_run_per_value(column)


def _is_mostly_increasing(column: pd.Series) -> bool:
    steps = np.diff(np.real(column.to_numpy()).astype(float))
    return bool((steps > 0).any() and np.mean(steps < 0) < _MAX_DECREASING_FRACTION)


def _has_one_run_per_value(column: pd.Series) -> bool:
    """Return True if each distinct value fills one run of rows, and the mean run length is at least 2."""
    run_count = np.count_nonzero(find_run_starts(column.to_numpy()))
    return bool(run_count == column.nunique() <= len(column) / 2)
