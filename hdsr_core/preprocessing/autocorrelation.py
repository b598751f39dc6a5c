"""The within-subject autocorrelation, and the time scale and seasonal period that it implies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray

_MAX_STEPS = 8192
_MAX_SUBJECTS = 64


def sum_lagged_products(values: NDArray[Any], lag_count: int) -> FloatArray:
    """Return the sum over t of `values[t] * values[t + lag]`, (lags, channels), computed by FFT."""
    fft_size = 1 << (len(values) + lag_count).bit_length()
    return np.fft.irfft(abs(np.fft.rfft(values, fft_size, 0)) ** 2, fft_size, 0)[:lag_count]


def compute_autocorrelation(series: EncodedSeries) -> FloatArray:
    """Return the within-subject autocorrelation, (lags, channels), from up to 8,192 steps of up to 64 subjects."""
    lag_count = int(min(np.median(series.lengths), _MAX_STEPS)) // 2 + 1
    product_sums, pair_counts = np.zeros((2, lag_count, series.values.shape[1]))
    for subject in np.unique(np.linspace(0, len(series) - 1, _MAX_SUBJECTS).astype(int)):
        start, stop = series.subject_offsets[subject : subject + 2]
        values = series.values[start:stop][:_MAX_STEPS].astype(np.float64)
        observed = ~np.isnan(values)
        centred = np.where(observed, values - np.nansum(values, 0) / np.maximum(observed.sum(0), 1), 0)
        product_sums += sum_lagged_products(centred, lag_count)
        if observed.all():
            pair_counts += (len(values) - np.arange(lag_count)[:, None]).clip(0)
        else:
            pair_counts += sum_lagged_products(observed, lag_count)
    covariance = product_sums / np.maximum(pair_counts, 0.5)
    return np.asarray(covariance / np.maximum(covariance[0], 1e-30))


def estimate_timescale(correlation: FloatArray) -> float:
    """Return the lower quartile, over channels, of the first lag at which `correlation` is below half its lag-1 value.

    The reference is lag 1 because observation noise contributes to lag 0 only. The threshold is at least 0.25.
    """
    if len(correlation) < 3:
        return 1.0
    is_below = (correlation < np.maximum(correlation[1] / 2, 0.25))[:, correlation[0] > 0]
    lags = np.where(is_below.any(0), is_below.argmax(0), len(correlation))
    return float(np.quantile(lags, 0.25, method="lower")) if len(lags) else 1.0


def detect_season(correlation: FloatArray) -> int:
    """Return the shortest period whose peak in the pooled `correlation` barely decays over three multiples, or 0."""
    mean = correlation.mean(1)
    periods = np.arange(4, len(mean) // 3)
    if not len(periods):
        return 0
    height = np.minimum.reduce([mean[multiple * periods] for multiple in (1, 2, 3)])
    is_peak = (mean[periods] >= mean[periods - 1]) & (mean[periods] >= mean[periods + 1])
    trough = np.minimum.accumulate(mean)[periods]
    is_seasonal = is_peak & (height > 0.4) & (height - trough > 0.4) & (height > 0.75 * mean[periods])
    height = np.where(is_seasonal, height, 0)
    return int(periods[np.argmax(height >= 0.85 * height.max())]) if height.any() else 0
