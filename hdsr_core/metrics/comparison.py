"""Scoring of one pair of series under a `Protocol`. The module `scores` documents the results."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hdsr_core.metrics.protocol import (
    DIVERGED_SCORES,
    DIVERGENCE_RANGE_MULTIPLE,
    MIN_OBSERVED_SAMPLES,
    TRANSIENT_STEPS,
    Protocol,
)
from hdsr_core.metrics.spectra import DEFAULT_SMOOTHING_BINS, compute_spectral_distance
from hdsr_core.metrics.state_space import compute_state_space_divergence, get_histogram_shape
from hdsr_core.metrics.validation import (
    Series,
    compute_channel_extents,
    find_varying_channels,
    validate_series,
    validate_series_pair,
)
from hdsr_core.runtime.jit import jit


def compare_generated_series(true: ArrayLike, generated: ArrayLike, protocol: Protocol) -> dict[str, Any]:
    """Return `d_stsp`, `d_h`, `diverged` and `note` for two series of shape (time, channels)."""
    true, generated = validate_series_pair(true, generated)
    scored = protocol.get_scored_slice(len(true))
    diverged = _has_diverged(true[: scored.stop], generated[: scored.stop])
    if note := _get_unscorable_reason(true[scored]):
        return {"d_stsp": math.nan, "d_h": math.nan, "diverged": diverged, "note": note}
    if diverged:
        return {**DIVERGED_SCORES, "diverged": True, "note": ""}
    distances = _compute_distances(true[scored], generated[scored], protocol, _select_bin_count(true, protocol))
    note = "too few samples observed together" if any(map(math.isnan, distances.values())) else ""
    return {**distances, "diverged": False, "note": note}


def compare_true_series(true: ArrayLike, second: ArrayLike | None, protocol: Protocol) -> dict[str, float]:
    """Return `floor_d_stsp` and `floor_d_h` of `true` against `second`, or between its halves if `second` is None."""
    true = validate_series(true)
    scored = protocol.get_scored_slice(len(true))
    if _get_unscorable_reason(true[scored]):
        return {"floor_d_stsp": math.nan, "floor_d_h": math.nan}
    pair = _split_in_half(true[scored]) if second is None else (true[scored], validate_series(second)[scored])
    distances = _compute_distances(*pair, protocol, _select_bin_count(true, protocol))
    return {f"floor_{name}": value for name, value in distances.items()}


def _split_in_half(series: Series) -> tuple[Series, Series]:
    midpoint = (len(series) + 1) // 2
    return series[:midpoint], series[midpoint:]


def _compute_distances(true: Series, other: Series, protocol: Protocol, bin_count: int | None) -> dict[str, float]:
    smoothing = min(DEFAULT_SMOOTHING_BINS, len(true) / 50) if protocol.smoothing is None else protocol.smoothing
    return {
        "d_stsp": compute_state_space_divergence(
            true, other, bins=bin_count, joint=protocol.joint, direction=protocol.direction
        ),
        "d_h": compute_spectral_distance(true, other, steps=protocol.spectrum_steps, smoothing=smoothing),
    }


def _select_bin_count(true: Series, protocol: Protocol) -> int | None:
    """Return `protocol.bins` or, if that is None and `true` is short, a count that leaves five samples per cell."""
    if protocol.bins is not None or protocol.is_long(len(true)):
        return protocol.bins
    true = true[protocol.get_scored_slice(len(true))]
    default_bin_count, dimension_count = get_histogram_shape(int(find_varying_channels(true).sum()), protocol.joint)
    return min(default_bin_count, max(2, int((_count_observed_samples(true) / 5) ** (1 / dimension_count))))


def _get_unscorable_reason(true: Series) -> str:
    """Return the reason why `true` cannot be scored, or "" if it can."""
    observed_count = _count_observed_samples(true)
    if observed_count < MIN_OBSERVED_SAMPLES:
        return f"too short: {observed_count} observed samples, and a score needs {MIN_OBSERVED_SAMPLES}"
    return "the truth comes to rest" if _has_converged(true, compute_channel_extents(true)) else ""


def _count_observed_samples(series: Series) -> int:
    """Return the largest number of non-NaN samples in any channel."""
    return int(max(compute_channel_extents(series)[2], default=0))


@jit
def _has_converged(true: Series, extents: Series) -> bool:
    """Return True if each channel's tail has under 1% of its standard deviation, or only float32 rounding error.

    The tail is the last tenth of the observed samples, and at least `TRANSIENT_STEPS` of them.
    """
    for channel in range(true.shape[1]):
        if extents[1, channel] > extents[0, channel]:
            count = 0
            mean = 0.0
            squared_sum = 0.0
            tail_variance = 0.0
            tail_length = min(max(TRANSIENT_STEPS, int(extents[2, channel]) // 10), int(extents[2, channel]))
            for t in range(len(true) - 1, -1, -1):
                if not np.isnan(true[t, channel]):
                    count += 1
                    delta = true[t, channel] - mean
                    mean += delta / count
                    squared_sum += delta * (true[t, channel] - mean)
                    if count == tail_length:
                        tail_variance = squared_sum / count if squared_sum / count > (1e-7 * mean) ** 2 else 0.0
            if tail_variance > 0.01**2 * squared_sum / count:
                return False
    return True


def _has_diverged(true: Series, generated: Series) -> bool:
    """Return True if `generated` is infinite, is NaN where `true` is observed, or lies far outside its range."""
    if np.isinf(generated).any() or (np.isnan(generated) > np.isnan(true[: len(generated)])).any():
        return True
    true_ranges = compute_channel_extents(true)[:2].tolist()
    generated_ranges = compute_channel_extents(generated)[:2].tolist()
    return any(
        high > low and max(low - generated_low, generated_high - high) > DIVERGENCE_RANGE_MULTIPLE * (high - low)
        for low, high, generated_low, generated_high in zip(*true_ranges, *generated_ranges, strict=True)
    )
