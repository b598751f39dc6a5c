"""D_stsp, the Kullback-Leibler divergence between the state-space histograms of two series."""

import itertools
import math
import typing

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hdsr_core.errors import OptionError
from hdsr_core.metrics.protocol import Direction
from hdsr_core.metrics.validation import Series, compute_channel_extents, validate_series_pair
from hdsr_core.runtime.jit import jit
from hdsr_core.utils.formatting import suggest_name

Int32Array = NDArray[np.int32]

PSEUDO_COUNT = 1e-5

MAX_CELL_COUNT = 10**8
"""With more cells, the pseudo-counts would outweigh the samples."""

MAX_PAIR_COUNT = math.comb(64, 2)
"""Of more pairs of channels, a fixed sample of this size is scored, or one pair per channel if that is more."""

# Sentinel values of a bin or cell index.
MISSING_INDEX = -2
OUT_OF_RANGE_INDEX = -1


def compute_state_space_divergence(
    true: ArrayLike,
    generated: ArrayLike,
    *,
    bins: int | None = None,
    joint: bool | None = None,
    direction: Direction = "true-generated",
) -> float:
    """Compute D_stsp, the Kullback-Leibler divergence between histograms over the range of `true`.

    A sample with a NaN is excluded from the histograms that include that channel.

    Args:
        true: (time, channels). A channel that is constant here is excluded from all histograms.
        generated: (time, channels), of any length. Samples outside the range of `true` share one overflow cell.
        bins: The bins per channel. By default 30 up to three channels, and 20 above.
        joint: Whether to use one histogram over all channels, or the mean over all pairs of channels. By default
            True up to three channels. Above 64 channels, the mean is over a fixed sample of the pairs.
        direction: "true-generated" is KL(true ‖ generated). The paper reports the reverse, with 5 joint bins
            in ten dimensions.

    Returns:
        The divergence in nats, or NaN if no histogram has samples of both series.
    """
    if direction not in typing.get_args(Direction):
        raise OptionError(f"Unknown direction {direction!r}.", fix=suggest_name(direction, typing.get_args(Direction)))
    true, generated = validate_series_pair(true, generated)
    extents = compute_channel_extents(true)
    varying_channels = (extents[1] > extents[0]).nonzero()[0].tolist()
    if not varying_channels:
        return math.nan
    default_bin_count, dimension_count = get_histogram_shape(len(varying_channels), joint)
    bins = default_bin_count if bins is None else int(bins)
    cell_count = bins**dimension_count
    if bins < 2 or cell_count > MAX_CELL_COUNT:
        raise OptionError(
            f"Cannot score with {bins} bins in {dimension_count} dimensions.",
            fix=f"use at least 2 bins and at most {MAX_CELL_COUNT:,} cells; with many channels, set joint to false.",
        )
    first, second = (true, generated) if direction == "true-generated" else (generated, true)
    bin_indices = _assign_bins(np.concatenate([first, second]), extents, bins)
    log_counts = np.log(np.arange(max(len(first), len(second)) + 1) + PSEUDO_COUNT)
    divergences = []
    for channel_indices in np.array(varying_channels)[_list_histograms(len(varying_channels), dimension_count)]:
        cell_indices = _assign_cells(bin_indices, channel_indices, bins)
        index_bound = cell_count
        if cell_count > 10 * len(cell_indices):  # a sparse histogram: index only the occupied cells
            in_range = cell_indices >= 0
            cell_indices[in_range] = np.unique(cell_indices[in_range], return_inverse=True)[1]
            index_bound = len(cell_indices)
        divergence = _compute_kl_divergence(cell_indices, len(first), index_bound, cell_count + 1, log_counts)
        if not math.isnan(divergence):
            divergences.append(divergence)
    return math.fsum(divergences) / len(divergences) if divergences else math.nan


def _list_histograms(channel_count: int, dimension_count: int) -> NDArray[np.int64]:
    """Return the channel indices of each histogram, (histograms, `dimension_count`); see `MAX_PAIR_COUNT`."""
    if dimension_count != 2 or math.comb(channel_count, 2) <= MAX_PAIR_COUNT:
        return np.array(list(itertools.combinations(range(channel_count), dimension_count)))
    pair_count = max(MAX_PAIR_COUNT, channel_count)
    first = np.arange(pair_count) % channel_count
    second = (first + np.random.default_rng(0).integers(1, channel_count, pair_count)) % channel_count
    return np.column_stack([first, second])


def get_histogram_shape(channel_count: int, joint: bool | None = None) -> tuple[int, int]:
    """Return the default number of bins per channel, and the number of channels per histogram."""
    joint = channel_count <= 3 if joint is None else joint
    bin_count = 30 if channel_count <= 3 else 20
    return bin_count, channel_count if joint else min(channel_count, 2)


@jit
def _assign_bins(series: Series, extents: Series, bin_count: int) -> Int32Array:
    """Return each value's bin index within its channel's `extents`, (channels, time). All histograms reuse it."""
    bin_indices = np.empty((series.shape[1], len(series)), np.int32)
    for t in range(len(series)):
        for channel in range(series.shape[1]):
            x = series[t, channel]
            low = extents[0, channel]
            high = extents[1, channel]
            if low <= x <= high and 0 < high - low < np.inf:
                bin_indices[channel, t] = min(int((x - low) / (high - low) * bin_count), bin_count - 1)
            else:
                bin_indices[channel, t] = MISSING_INDEX if np.isnan(x) else OUT_OF_RANGE_INDEX
    return bin_indices


@jit
def _assign_cells(bin_indices: Int32Array, channel_indices: NDArray[np.int64], bin_count: int) -> Int32Array:
    """Return each sample's flat cell index, (time,), in the histogram of `channel_indices`. Sentinels propagate."""
    cell_indices = np.zeros(bin_indices.shape[1], np.int32)
    for channel in channel_indices:
        for t in range(len(cell_indices)):
            min_index = min(cell_indices[t], bin_indices[channel, t])
            cell_indices[t] = min_index if min_index < 0 else cell_indices[t] * bin_count + bin_indices[channel, t]
    return cell_indices


@jit
def _compute_kl_divergence(
    cell_indices: Int32Array, split_index: int, index_bound: int, cell_count: int, log_counts: Series
) -> float:
    """Return KL(P ‖ Q) for the histograms P of `cell_indices[:split_index]` and Q of the rest; NaN if one is empty.

    Args:
        index_bound: An exclusive upper bound of `cell_indices`.
        cell_count: The number of cells, including the overflow cell. Each has a pseudo-count.
        log_counts: A lookup table of log(count + PSEUDO_COUNT).
    """
    counts = np.zeros((2, index_bound - MISSING_INDEX), np.int64)
    for t in range(split_index):
        counts[0, np.uint32(cell_indices[t] - MISSING_INDEX)] += 1
    for t in range(split_index, len(cell_indices)):
        counts[1, np.uint32(cell_indices[t] - MISSING_INDEX)] += 1
    first_count = split_index - counts[0, 0]
    second_count = len(cell_indices) - split_index - counts[1, 0]
    if not first_count or not second_count:
        return math.nan
    weighted_sum = 0.0
    for cell in range(OUT_OF_RANGE_INDEX - MISSING_INDEX, index_bound - MISSING_INDEX):
        weighted_sum += (counts[0, cell] + PSEUDO_COUNT) * (log_counts[counts[0, cell]] - log_counts[counts[1, cell]])
    first_mass = first_count + cell_count * PSEUDO_COUNT
    second_mass = second_count + cell_count * PSEUDO_COUNT
    return float(weighted_sum / first_mass + math.log(second_mass / first_mass))
