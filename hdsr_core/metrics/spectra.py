"""Power spectra, and D_H, the Hellinger distance between them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hdsr_core.errors import OptionError
from hdsr_core.metrics.protocol import MAX_SPECTRUM_STEPS
from hdsr_core.metrics.validation import (
    Series,
    compute_channel_extents,
    find_varying_channels,
    validate_series,
    validate_series_pair,
)
from hdsr_core.runtime.jit import jit

DEFAULT_SMOOTHING_BINS = 15.0


def compute_power_spectrum(series: ArrayLike, *, smoothing: float = DEFAULT_SMOOTHING_BINS) -> Series:
    """Compute the normalised power spectrum of each centred channel.

    Args:
        series: (time, channels). Missing values are interpolated linearly.
        smoothing: The standard deviation of a Gaussian kernel, in frequency bins; 0 for none.

    Returns:
        (time // 2 + 1, channels), at the frequencies `rfftfreq(time)`. Each column sums to 1, except that a constant
        or infinite channel is all zeros.
    """
    from scipy.ndimage import gaussian_filter1d

    series = validate_series(series)
    if not 0 <= smoothing <= MAX_SPECTRUM_STEPS:
        raise OptionError(
            f"smoothing is {smoothing}.", fix=f"give a number of frequency bins from 0 to {MAX_SPECTRUM_STEPS}."
        )
    if not len(series):
        return np.zeros((1, series.shape[1]))
    coefficients = np.fft.rfft(_interpolate_and_center(series, compute_channel_extents(series)))
    power = coefficients.real**2 + coefficients.imag**2
    power = gaussian_filter1d(power, smoothing) if smoothing else power
    return np.asarray(power.T / np.maximum(power.sum(axis=1), 1e-300))


def compute_spectral_distance(
    true: ArrayLike, generated: ArrayLike, *, steps: int = MAX_SPECTRUM_STEPS, smoothing: float = DEFAULT_SMOOTHING_BINS
) -> float:
    """Compute D_H, the Hellinger distance between power spectra, averaged over channels.

    Args:
        true: (time, channels). A channel that is constant here is excluded.
        generated: (time, channels). A value that is missing in either series is masked in both, since interpolation
            changes a spectrum.
        steps: Both series are truncated to this length, and to that of the shorter one.
        smoothing: As for `compute_power_spectrum`.

    Returns:
        The distance, from 0 (equal spectra) to 1; NaN if no channel of `true` varies.
    """
    if steps < 2:
        raise OptionError(f"steps is {steps}, but a spectrum needs at least 2.")
    true, generated = validate_series_pair(true, generated)
    steps = min(steps, len(true), len(generated))
    channel_count = true.shape[1]
    stacked = np.concatenate([true[:steps], generated[:steps]], 1)
    _merge_missing_masks(stacked)
    is_varying = find_varying_channels(stacked)[:channel_count]
    if not is_varying.any():
        return math.nan
    power = compute_power_spectrum(stacked, smoothing=smoothing)
    overlap = np.sqrt(power[:, :channel_count] * power[:, channel_count:]).sum(axis=0)[is_varying]
    return float(np.sqrt(np.maximum(1 - overlap, 0)).sum() / len(overlap))


@jit
def _merge_missing_masks(stacked: Series) -> None:
    """Set a value to NaN, in place, in both halves of `stacked`, (time, 2 * channels), if it is NaN in either."""
    channel_count = stacked.shape[1] // 2
    for t in range(len(stacked)):
        for channel in range(channel_count):
            if np.isnan(stacked[t, channel]) or np.isnan(stacked[t, channel_count + channel]):
                stacked[t, channel] = stacked[t, channel_count + channel] = np.nan


@jit
def _interpolate_and_center(series: Series, extents: Series) -> Series:
    """Return (channels, time), interpolated, with range 1 and mean 0. A constant or infinite channel is all zeros."""
    centered = np.zeros((series.shape[1], len(series)))
    for channel in range(series.shape[1]):
        width = extents[1, channel] - extents[0, channel]
        if 0 < width < np.inf:
            x = centered[channel]
            last = -1  # the index of the last observed sample
            for t in range(len(x)):
                if not np.isnan(series[t, channel]):
                    x[t] = (series[t, channel] - extents[0, channel]) / width
                    for missing in range(last + 1, t):
                        x[missing] = x[t] if last < 0 else x[last] + (x[t] - x[last]) * (missing - last) / (t - last)
                    last = t
            total = 0.0
            for t in range(len(x)):
                x[t] = x[min(t, last)]
                total += x[t]
            for t in range(len(x)):
                x[t] -= total / len(x)
    return centered
