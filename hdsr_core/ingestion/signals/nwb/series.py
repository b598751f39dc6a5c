"""The time series of an NWB file: their lookup, their values in physical units, and their time axes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import DataError
from hdsr_core.ingestion.signals.recording import Segments

MAX_GAP_FRACTION = 0.1  # of the intervals between timestamps; with more gaps, a series has no sampling rate
_NON_SIGNAL_TYPES = {"ImageSeries", "IndexSeries", "IntervalSeries", "SpikeEventSeries"}

type DatasetLoader = Callable[[Any], Any]
"""Returns an HDF5 dataset as an array, within the file's size limit."""


def is_signal(container: Any) -> bool:
    """Return True for a non-empty `TimeSeries` of numbers with at most two axes."""
    type_names = {base.__name__ for base in type(container).__mro__}
    if "TimeSeries" not in type_names or type_names & _NON_SIGNAL_TYPES:
        return False
    data = container.data
    return hasattr(data, "dtype") and data.dtype.kind in "biuf" and data.ndim in (1, 2) and data.size > 0


def iterate_signals(containers: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each signal in or below `containers` with its path, such as "behavior/Position/x"."""
    for container in containers:
        if is_signal(container):
            yield prefix + container.name, container
        else:
            yield from iterate_signals(container.children, f"{prefix}{container.name}/")


def list_column_names(series: Any) -> list[str]:
    """Return the name of `series`, with the index of each column if it has several."""
    column_count = series.data.shape[1] if series.data.ndim == 2 else 1
    return [series.name] if column_count == 1 else [f"{series.name}_{index}" for index in range(column_count)]


def load_values(series: Any, load_dataset: DatasetLoader) -> NDArray[Any]:
    """Return the values of `series` in its unit, (samples, columns): with its conversion factors and offset."""
    stored = load_dataset(series.data)
    values: NDArray[Any] = stored.reshape(len(stored), -1).astype(np.result_type(stored, np.float32), copy=False)
    factors = np.asarray(series.conversion, float)
    if getattr(series, "channel_conversion", None) is not None:
        factors = factors * load_dataset(series.channel_conversion)
    if series.offset:  # A large offset would absorb the digits of float32.
        values = values.astype(float, copy=False)
    if (factors != 1).any():
        values *= factors.astype(values.dtype)
    if series.offset:
        values += series.offset
    return values


def load_times(series: Any, load_dataset: DatasetLoader) -> NDArray[np.float64]:
    """Return the time of each sample of `series`, in seconds since the start of the session."""
    if series.timestamps is None:
        return np.asarray(series.starting_time + np.arange(len(series.data)) / float(series.rate))
    times = np.asarray(load_dataset(series.timestamps), float)
    if len(times) != len(series.data) or not (np.diff(times) >= 0).all():
        raise DataError(f"{series.name!r} does not have one timestamp per sample, in increasing order.")
    return times


def find_segments(series: Any, load_dataset: DatasetLoader) -> Segments | None:
    """Return the evenly sampled parts of `series`, or None if its timestamps have no regular interval."""
    if series.timestamps is None:
        return Segments(dt=1 / float(series.rate), lengths=len(series.data), starts=series.starting_time)
    times = load_times(series, load_dataset)
    intervals = np.diff(times)
    if not len(intervals):
        return None
    median = np.median(intervals)
    is_gap = intervals > 1.5 * median
    if is_gap.mean() > MAX_GAP_FRACTION or (intervals <= median / 2).any():
        return None
    first_rows = np.flatnonzero(np.append(True, is_gap))
    dt = float(f"{intervals[~is_gap].mean():.9g}")
    return Segments(dt=dt, lengths=np.diff(first_rows, append=len(times)), starts=times[first_rows])


def have_equal_times(series: Any, other: Any, load_dataset: DatasetLoader) -> bool:
    """Return True if the two series have their samples at the same times."""
    if series is other or len(series.data) != len(other.data):
        return series is other
    if series.timestamps is None and other.timestamps is None:
        return bool(series.rate == other.rate and series.starting_time == other.starting_time)
    return np.allclose(load_times(series, load_dataset), load_times(other, load_dataset), rtol=0, atol=1e-9)
