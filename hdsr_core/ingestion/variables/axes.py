"""Detection of an array's axis order, and transposition to (subjects, trials, time, channels).

An axis order is a string with one key of `AXIS_NAMES` per axis, such as "stc".
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import DataError
from hdsr_core.ingestion.options import AXIS_NAMES


def _iterate_arrays(value: Any) -> Iterator[Any]:
    """Yield the leaves of nested lists, depth first."""
    if isinstance(value, list):
        for entry in value:
            yield from _iterate_arrays(entry)
    else:
        yield value


def get_first_real_array(value: Any) -> NDArray[Any] | None:
    """Return the first leaf of the nested lists `value` if it is a real-valued array, and None otherwise."""
    first = next(_iterate_arrays(value), None)
    return first if isinstance(first, np.ndarray) and first.dtype.kind in "biuf" else None


def get_first_shape(value: Any) -> tuple[int, ...]:
    """Return the shape of the first leaf of the nested lists `value`."""
    return tuple(np.shape(next(_iterate_arrays(value), ())))


def detect_axes(data: Any, size_hints: dict[str, set[int]], one_subject: bool, is_matlab: bool) -> str:
    """Return the axis order of `data`, or raise `DataError` if it is ambiguous.

    Args:
        data: An array, or nested lists of arrays with one axis order.
        size_hints: The lengths that other variables suggest for each axis.
        one_subject: Whether `data` is known to have no subject axis.
        is_matlab: Whether `data` comes from MATLAB, where subjects are often the last axis.
    """
    shapes = [np.shape(array) for array in _iterate_arrays(data)]
    shape = shapes[0]
    if one_subject or isinstance(data, list):
        orders_by_ndim = {1: ["t"], 2: ["tc"], 3: ["rtc"]}
    else:
        orders_by_ndim = {1: ["t"], 2: ["st", "tc"], 3: ["stc", "rtc"] if size_hints["r"] else ["stc"], 4: ["srtc"]}
    if len(shape) not in orders_by_ndim:
        raise DataError(f"The data have shape {shape}, which is not that of series.", fix="name another --variable.")
    candidates = ["".join(axes) for order in orders_by_ndim[len(shape)] for axes in permutations(order)]
    varying_axes = [axis for axis in range(len(shape)) if len({other[axis : axis + 1] for other in shapes}) > 1]
    if len(varying_axes) == 1:
        candidates = [axes for axes in candidates if axes[varying_axes[0]] == "t"]

    def count_matching_hints(axes: str) -> int:
        return sum(size in size_hints.get(axis, ()) for axis, size in zip(axes, shape, strict=True))

    max_hint_count = max(map(count_matching_hints, candidates))
    candidates = [axes for axes in candidates if count_matching_hints(axes) == max_hint_count]
    if len(candidates) > 1:  # Prefer orders in which the time axis is longer than the channel axis.
        preferred = [axes for axes in candidates if "c" not in axes or shape[axes.index("t")] > shape[axes.index("c")]]
        candidates = preferred or candidates
    if len(candidates) == 1 or (max_hint_count and candidates[0] in ("st", "stc", "srtc")):
        return candidates[0]
    if candidates[0] == "st" and shape[0] < shape[1] and not is_matlab:
        return "st"
    if candidates[0] in ("stc", "srtc", "rtc") and not (is_matlab and shape[-1] > shape[0]):
        return candidates[0]
    choices = " or ".join("--axes " + ",".join(AXIS_NAMES[axis] for axis in axes) for axes in candidates[:4])
    raise DataError(f"The axis order is ambiguous for the shape {shape}.", fix=f"add {choices}.")


def arrange_variable(value: Any, axes: str, name: str, data: Any) -> Any:
    """Return `value` in the form that `Cohort.from_arrays` takes.

    Args:
        value: `data` itself, or an input. An input may lack the channel axis, and is broadcast over missing subject
            and trial axes.
        axes: The axis order of `data`.
        name: The name of `value`, for error messages.
        data: The variable with the series.

    Returns:
        (subjects, time, columns), or a list with one entry per subject: (time, columns), or a list of such trials.
    """
    if isinstance(value, list):
        return [_arrange_subject(entry, axes.replace("s", ""), name) for entry in value]
    if isinstance(data, list):
        raise DataError(f"The variable {name!r} is not a list of subjects, as the data are.")
    if value is data:
        array = _transpose_axes(value, axes, "srtc", name)
    else:
        leading_shape = _transpose_axes(data, axes, "srtc", name).shape[:-1]
        with_channels = axes if "c" in axes else axes + "c"
        orders = (with_channels, axes.replace("c", ""), with_channels.replace("s", ""), "t")
        candidates = [_transpose_axes(value, order, "srtc", name) for order in orders if len(order) == value.ndim]
        broadcastable_shapes = (leading_shape, (1, *leading_shape[1:]), (1, 1, leading_shape[2]))
        compatible = [candidate for candidate in candidates if candidate.shape[:-1] in broadcastable_shapes]
        if not compatible:
            raise DataError(f"The inputs {name!r} have shape {value.shape}, and the data {data.shape}.")
        array = np.broadcast_to(compatible[0], (*leading_shape, compatible[0].shape[-1]))
    return [list(trials) for trials in array] if "r" in axes else array[:, 0]


def _arrange_subject(entry: Any, axes: str, name: str) -> Any:
    """Return one subject's `entry` as (time, columns) or a list of such trials. Empty trials in a list are dropped."""
    if isinstance(entry, list):
        return [_arrange_subject(trial, axes.replace("r", ""), name) for trial in entry if np.size(trial)]
    entry = np.asanyarray(entry)
    array = _transpose_axes(entry, "t" if entry.ndim == 1 else axes, "rtc", name)
    return list(array) if "r" in axes else array[0]


def _transpose_axes(array: NDArray[Any], source_axes: str, target_axes: str, name: str) -> NDArray[Any]:
    """Return a view of `array` in the order `target_axes`. Axes that `source_axes` lacks have length 1."""
    if array.ndim != len(source_axes):
        cause = f"{name!r} has shape {array.shape}, but {len(source_axes)} axes were named."
        raise DataError(cause, fix="check --axes.")
    transposed = array.transpose([source_axes.index(axis) for axis in target_axes if axis in source_axes])
    return transposed[tuple(slice(None) if axis in source_axes else None for axis in target_axes)]
