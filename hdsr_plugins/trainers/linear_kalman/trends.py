"""The choice, for each channel, between a stationary process, one around straight lines, and a random walk.

A slope for each subject biases persistence downwards by up to about 10 over the length of the series, so a random walk
would pass for a stationary process around a trend. A slope that all subjects share has no such bias.
"""

import numpy as np
from numpy.typing import NDArray

from hdsr_core.modeling.linear_parameters import LinearPopulation, build_companion_matrices
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.ragged import concatenate_ranges

_MIN_TREND_SHARE = 0.15
_MIN_TREND_SAMPLES = 12
_MAX_DETRENDING_BIAS = 12.0
_UNIT_ROOT_RANGE = (-0.5, 2.0)
"""The growth rate, times the length of the series, that counts as zero. The lower end widens by 2 standard errors."""


def estimate_trends(series: EncodedSeries) -> FloatArray:
    """Return least-squares slopes, (subjects, channels); 0 in a channel where they explain under `_MIN_TREND_SHARE`.

    A weaker trend would rarely go on, and drift follows it. In a very short series, inertia alone looks like a trend.
    """
    is_observed = ~np.isnan(series.values)
    times = concatenate_ranges(0, series.lengths)[:, None] * is_observed.astype(float)
    values = np.nan_to_num(series.subtract_means(series).values)
    counts, time_sums, time_squares, products, squares = (
        np.add.reduceat(term, series.subject_offsets[:-1], dtype=float)
        for term in (is_observed, times, times**2, times * values, values**2)
    )
    slopes = products / (time_squares - time_sums**2 / counts.clip(1)).clip(1e-9)
    shares = slopes * products / squares.clip(1e-30)
    weights = (counts - 2) * (counts >= _MIN_TREND_SAMPLES) * (squares > 0)
    beyond_chance = ((shares * (counts - 1) - 1) * (weights > 0)).sum(0)
    return np.asarray(slopes * (weights > 0) * (beyond_chance > _MIN_TREND_SHARE * weights.sum(0)))


def list_own_columns(population: LinearPopulation, delays: int) -> NDArray[np.bool_]:
    """Return a mask, (channels, parameters), of each channel's own lags."""
    channel_count, parameter_count = population.mean.shape
    columns = np.arange(parameter_count)
    return np.asarray(
        (columns < delays * channel_count) & (columns % channel_count == np.arange(channel_count)[:, None])
    )


def _compute_growth_rates(population: LinearPopulation, delays: int) -> FloatArray:
    """Return the largest real root of each channel's own lags, minus 1, (channels,)."""
    weights = np.matvec(population.basis, population.mean)[list_own_columns(population, delays)].reshape(-1, 1, delays)
    roots = np.linalg.eigvals(build_companion_matrices(weights, delays))
    return np.asarray((roots.real * (abs(roots.imag) < 0.02)).max(1) - 1)


def find_persistent_channels(population: LinearPopulation, delays: int, length: float) -> NDArray[np.bool_]:
    """Return where the estimate with a slope for each subject is compatible with a random walk, (channels,)."""
    return np.asarray(_compute_growth_rates(population, delays) * length > -_MAX_DETRENDING_BIAS)


def find_unit_roots(population: LinearPopulation, delays: int, length: float) -> NDArray[np.bool_]:
    """Return where the estimate with a common slope is that of a random walk, (channels,)."""
    errors = (population.mean_error * np.diagonal(population.basis, 0, 1, 2)).diagonal()
    rates = _compute_growth_rates(population, delays)
    return np.asarray(
        ((rates + 2 * errors) * length > _UNIT_ROOT_RANGE[0]) & ((rates - 2 * errors) * length < _UNIT_ROOT_RANGE[1])
    )
