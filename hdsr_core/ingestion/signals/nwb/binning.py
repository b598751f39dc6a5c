"""Assignment of spike times and of sampled series to the time bins of a recording's segments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.ingestion.signals.recording import Segments
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges

EDGE_TOLERANCE = 1e-6  # In bins. A time that rounding puts this little before an edge belongs to the later bin.


def compute_bin_starts(segments: Segments) -> NDArray[np.float64]:
    """Return the time at which each bin begins, (samples,)."""
    return np.repeat(segments.starts, segments.lengths) + concatenate_ranges(0, segments.lengths) * segments.dt


def count_spikes(spike_times: Sequence[NDArray[Any]], segments: Segments) -> NDArray[np.float32]:
    """Return the spike count of each unit in each bin, (samples, units). Segments may overlap."""
    offsets = compute_offsets(segments.lengths)
    starts = segments.starts - EDGE_TOLERANCE * segments.dt
    counts = np.zeros((len(spike_times), offsets[-1]), np.float32)
    for unit_counts, times in zip(counts, spike_times, strict=True):
        if not (times[1:] >= times[:-1]).all():
            times = np.sort(times)
        first_spikes = times.searchsorted(starts)
        spike_counts = times.searchsorted(starts + segments.lengths * segments.dt) - first_spikes
        elapsed = times[concatenate_ranges(first_spikes, spike_counts)] - np.repeat(starts, spike_counts)
        bins = np.minimum((elapsed / segments.dt).astype(np.int64), np.repeat(segments.lengths - 1, spike_counts))
        np.add.at(unit_counts, bins + np.repeat(offsets[:-1], spike_counts), np.float32(1))
    return counts.T


def find_covered_bins(intervals: NDArray[Any], segments: Segments, *, entirely: bool) -> NDArray[np.bool_]:
    """Return which bins, (samples,), lie `entirely` or in part within `intervals`, (intervals, 2)."""
    tolerance = EDGE_TOLERANCE * segments.dt
    first_times = compute_bin_starts(segments) + tolerance
    last_times = first_times + segments.dt - 2 * tolerance
    starts, stops = np.sort(intervals, axis=0).T
    if not entirely:
        return np.asarray(starts.searchsorted(last_times) > stops.searchsorted(first_times))
    covers_first = starts.searchsorted(first_times) > stops.searchsorted(first_times)
    return np.asarray(covers_first & (starts.searchsorted(last_times) > stops.searchsorted(last_times)))


def aggregate_bins(times: NDArray[Any], values: NDArray[Any], segments: Segments, *, total: bool) -> NDArray[Any]:
    """Return the mean, or the `total`, of the samples in each bin, (bins, columns).

    Args:
        times: (samples,), increasing.
        values: (samples, columns). NaN is skipped.
        segments: The bins.
        total: Whether to sum. An empty bin is then 0, and otherwise NaN.
    """
    edges = compute_bin_starts(segments) - EDGE_TOLERANCE * segments.dt
    first_rows = times.searchsorted(edges)
    end_rows = times.searchsorted(edges + segments.dt)
    indices = np.column_stack([first_rows, end_rows]).ravel()
    aggregated = np.empty((values.shape[1], len(edges)), values.dtype)
    for target, column in zip(aggregated, values.T, strict=True):
        padded = np.append(column.astype(float), np.nan)  # `reduceat` needs a row at each end index.
        is_observed = ~np.isnan(padded)
        observed_counts = compute_offsets(is_observed)
        counts = observed_counts[end_rows] - observed_counts[first_rows]
        sums = np.where(counts > 0, np.add.reduceat(np.where(is_observed, padded, 0), indices)[::2], 0)
        target[:] = sums if total else sums / np.where(counts > 0, counts, np.nan)
    return aggregated.T
