"""Flattening of arrays, tensors and lists of them into the ragged form that `Cohort.from_arrays` stores."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.own_channels import allocate_union
from hdsr_core.errors import DataError
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import compute_offsets

_SHAPE_FIX = "pass (subjects, time, channels), or a list with one (time, channels) array per subject."


class FlatSeries(NamedTuple):
    """Segments concatenated along time.

    Attributes:
        values: (samples, columns).
        lengths: (segments,). The sample count of each segment.
        owners: (segments,). The subject index of each segment.
        widths: The column count of each subject, if they differ. Each subject then has columns of its own in `values`.
    """

    values: FloatArray
    lengths: IntArray
    owners: IntArray
    widths: tuple[int, ...] = ()


def to_real_array(array: Any, description: str) -> NDArray[Any]:
    """Return an array or tensor as a real-valued array, without a copy where possible. Masked entries become NaN.

    Args:
        array: Anything that numpy can convert, or a torch tensor on any device.
        description: A plural noun that names `array` in error messages, such as "inputs".
    """
    if hasattr(array, "detach"):
        array = array.detach().cpu().to_dense()
        array = (array.float() if array.is_floating_point() and array.element_size() < 4 else array).numpy()
    elif hasattr(array, "toarray"):  # A scipy sparse matrix.
        array = array.toarray()
    try:
        converted: NDArray[Any] = np.asanyarray(array)
        converted = converted.astype(float) if converted.dtype == object else converted
    except (TypeError, ValueError) as error:
        raise DataError(f"The {description} are not an array of numbers: {error}", fix=_SHAPE_FIX) from error
    if converted.dtype.kind not in "biuf":
        kind = {"c": "complex numbers", "U": "text", "S": "text"}.get(converted.dtype.kind, str(converted.dtype))
        raise DataError(f"The {description} contain {kind}; expected real numbers.")
    if isinstance(converted, np.ma.MaskedArray):
        return np.where(converted.mask, np.nan, converted.data.astype(_select_float_dtype(converted)))
    return converted


def _select_float_dtype(array: NDArray[Any]) -> type[np.floating[Any]]:
    """Return float32 if it represents every value of `array.dtype` exactly, and float64 otherwise."""
    return np.float32 if np.can_cast(array.dtype, np.float32) else np.float64


def flatten_series(series: Any, description: str, *, allows_own_columns: bool = False) -> FlatSeries:
    """Concatenate all subjects and trials along time. The values are copied, unless they are a memory map.

    Args:
        series: (subjects, time, columns) or (subjects, time); or a list with one entry per subject, each
            (time, columns), (time,) or a list or array of such trials.
        description: A plural noun that names `series` in error messages.
        allows_own_columns: Whether the subjects of a list may differ in their column count.
    """
    if isinstance(series, list | tuple):
        return _flatten_list(series, description, allows_own_columns)
    array = to_real_array(series, description)
    if array.size == 0:
        raise DataError(f"The {description} are empty: their shape is {array.shape}.")
    if array.ndim not in (2, 3):
        raise DataError(f"The {description} have shape {array.shape}; expected 2 or 3 axes.", fix=_SHAPE_FIX)
    subject_count, length = array.shape[:2]
    array = array.astype(_select_float_dtype(array), order="C", copy=not isinstance(array, np.memmap))
    return FlatSeries(
        values=array.reshape(subject_count * length, -1),
        lengths=np.full(subject_count, length),
        owners=np.arange(subject_count),
    )


def _flatten_list(series: list[Any] | tuple[Any, ...], description: str, allows_own_columns: bool) -> FlatSeries:
    trials = []
    owners = []
    for subject_index, entry in enumerate(series):
        for trial_index, raw_trial in enumerate(entry if _is_trial_list(entry) else [entry]):
            trial = to_real_array(raw_trial, description)
            if trial.size == 0 or trial.ndim not in (1, 2):
                article = "an empty" if trial.size == 0 else "a"
                cause = f"The {description} contain {article} series of shape {trial.shape}."
                raise DataError(cause, where=f"entry {subject_index}", fix=_SHAPE_FIX)
            trials.append(trial.reshape(len(trial), -1))
            owners.append(subject_index)
            expected_count = trials[-1 - trial_index if allows_own_columns else 0].shape[1]
            column_count = trials[-1].shape[1]
            if column_count != expected_count:
                cause = f"The {description} have {expected_count} columns in the first series, but {column_count} here."
                raise DataError(cause, where=f"entry {subject_index}", fix=_SHAPE_FIX)
    if not trials:
        raise DataError(f"The {description} are empty: there are no subjects.")
    lengths = np.array([len(trial) for trial in trials])
    widths = tuple({owner: trial.shape[1] for owner, trial in zip(owners, trials, strict=True)}.values())
    if len(set(widths)) > 1:
        if len(trials) == len(widths) and len(set(lengths)) == 1 and len(trials[0]) < min(widths):
            raise DataError(
                f"The {description} all have {len(trials[0])} rows, and from {min(widths)} to {max(widths)} columns.",
                fix="transpose them to (time, channels); or, if the columns are channels, pass a dict of DataFrames.",
            )
        values = allocate_union(lengths.sum(), sum(widths), np.result_type(*map(_select_float_dtype, trials)))
        columns = compute_offsets(widths)
        for trial, owner, start in zip(trials, owners, compute_offsets(lengths), strict=False):
            values[start : start + len(trial), columns[owner] : columns[owner + 1]] = trial
        return FlatSeries(values, lengths, np.array(owners), widths)
    values = np.concatenate(trials)
    return FlatSeries(values.astype(_select_float_dtype(values), copy=False), lengths, np.array(owners))


def _is_trial_list(entry: Any) -> bool:
    """Return True for a list of arrays, or for three axes or levels of lists. Shallower lists are one series."""
    if getattr(entry, "ndim", 0) == 3:
        return len(entry) > 0
    if not isinstance(entry, list | tuple) or not entry:
        return False
    first = entry[0]
    return getattr(first, "ndim", 0) > 0 or (isinstance(first, list | tuple) and np.ndim(first[:1]) > 1)


def order_by_subject(entries: Any, series: Mapping[Any, Any], description: str) -> Any:
    """Return a mapping `entries` as a list in the order of the keys of `series`, and anything else unchanged."""
    if not isinstance(entries, Mapping):
        return entries
    if missing_keys := [key for key in series if key not in entries]:
        raise DataError(f"Subject {missing_keys[0]!r} has no {description}.")
    return [entries[key] for key in series]


def flatten_times(times: Any, series: FlatSeries) -> FlatSeries:
    """Return `times`, which are nested like the source of `series` or one vector for all segments, as one column."""
    is_nested = isinstance(times, list | tuple) and any(hasattr(entry, "__len__") for entry in times[:1])
    if not is_nested:
        times = to_real_array(times, "times")
        if times.ndim == 1:
            times = [[times] * count for count in np.bincount(series.owners)]
    flat = flatten_series(times, "times")
    has_same_layout = np.array_equal(flat.lengths, series.lengths) and np.array_equal(flat.owners, series.owners)
    if not has_same_layout or flat.values.shape[1] != 1:
        raise DataError(
            "The times do not have the same subjects, trials and lengths as the data.", fix="give one time per sample."
        )
    return flat


def strip_padding(series: FlatSeries, *others: FlatSeries) -> tuple[FlatSeries, ...]:
    """Return `series` and `others` without each subject's trailing samples at which all channels are NaN.

    Segments of unequal length are not padded, and are returned unchanged.
    """
    if (series.lengths != series.lengths[0]).any():
        return series, *others
    last_samples = series.values[compute_offsets(series.lengths)[1:] - 1]
    if not np.isnan(last_samples).all(axis=1).any():
        return series, *others
    observed = ~np.isnan(series.values).all(axis=1).reshape(len(series.lengths), -1)
    lengths = observed.shape[1] - observed[:, ::-1].argmax(axis=1)
    keep_mask = (np.arange(observed.shape[1]) < lengths[:, None]).ravel()
    return tuple(FlatSeries(flat.values[keep_mask], lengths, series.owners) for flat in (series, *others))


def build_label_table(labels: Any, subjects: tuple[str, ...]) -> pd.DataFrame:
    """Return `labels` indexed by subject name. Rows are matched by position, unless their index names subjects."""
    table = pd.DataFrame(labels)
    if table.columns.empty:
        return pd.DataFrame()
    if (
        not isinstance(table.index, pd.RangeIndex)
        and table.index.is_unique
        and table.index.map(str).isin(subjects).any()
    ):
        return table
    if len(table) != len(subjects):
        raise DataError(f"The labels have {len(table)} rows for {len(subjects)} subjects.")
    return table.set_axis(list(subjects))
