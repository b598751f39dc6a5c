"""A Monte Carlo test of whether a recorded series could be one of a model's simulated replicates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdsr_core.utils.array_types import FloatArray

MIN_DIFFERENCES = {
    "spread": math.log(1.4),
    "frequency": math.log(1.15),
    "bandwidth": 0.4,
    "level": 0.75,
    "skewness": 0.3,
    "flatness": 0.1,
}
"""The statistics of a channel, in their stored order, each with the smallest difference that can fail the test.

With z for the standardised values, they are: the log of the standard deviation; the mean and the standard deviation of
the log frequency, weighted by power; the mean, in recorded standard deviations; the mean of z|z|; and the mean of |z|.
"""

ASPECTS = {
    "spread": ("spread",),
    "spectrum": ("frequency", "bandwidth"),
    "distribution": ("level", "skewness", "flatness"),
}

_HEAVY_TAIL_FACTORS = {"flatness": 2.5}
"""Factors on those for a positive difference. Two modes are a sign of dynamics, but heavy tails may be mere noise."""

_SINGLE_CHANNEL_FACTORS = {"skewness": 2.5, "flatness": 2.5}
"""Factors for one channel among several. One skewed item of a questionnaire does not invalidate the dynamics."""

FALSE_POSITIVE_RATE = 0.02
"""The nominal probability that any statistic of a subject fails under the true model."""

MIN_OBSERVATIONS = 16
"""A channel with fewer observed values is not tested."""

_RANGE_FACTOR = 1.2
_MAX_MAGNITUDE = 1e6

_MAX_BLOCK_VALUES = 1 << 17
"""Statistics take many passes, so they are computed for as many subjects at a time as stay in the cache."""


class ReplicateComparison(NamedTuple):
    """The result for the channel, or the mean over channels, that is closest to failing; each (subjects, statistics).

    Attributes:
        differences: The replicates' mean minus the recorded value. NaN if no channel was tested.
        standard_errors: The standard deviation of that difference under the model.
        scores: Its size over the smallest that is both significant and at least `MIN_DIFFERENCES`. Above 1, it fails.
    """

    differences: FloatArray
    standard_errors: FloatArray
    scores: FloatArray


def compare_with_replicates(recorded: FloatArray, replicates: FloatArray) -> ReplicateComparison:
    """Test each statistic of each channel, and its mean over channels, with Bonferroni's correction.

    Args:
        recorded: (subjects, channels, time), in units of the order of its standard deviation. NaN where not compared.
        replicates: (subjects, channels, replicates, time), in the same units.
    """
    from scipy.special import stdtrit

    is_observed = ~np.isnan(recorded)
    block_size = max(_MAX_BLOCK_VALUES // replicates[0].size, 1)
    blocks = (slice(start, start + block_size) for start in range(0, len(recorded), block_size))
    statistics = np.concatenate(
        [_compute_statistics(recorded[rows], replicates[rows], is_observed[rows]) for rows in blocks]
    )
    is_tested = (is_observed.sum(2) >= MIN_OBSERVATIONS)[..., None] & ~np.isnan(statistics).any(3)
    statistics[~is_tested] = 0
    channel_counts = is_tested.sum(1, keepdims=True)
    channel_means = statistics.sum(1, keepdims=True) / channel_counts.clip(1)[..., None]
    statistics = np.concatenate([channel_means, statistics], 1)

    replicate_count = replicates.shape[2]
    differences = statistics[..., 1:].mean(3) - statistics[..., 0]
    standard_errors = statistics[..., 1:].std(3, ddof=1) * math.sqrt(1 + 1 / replicate_count)
    # The mean over channels gets half of the error rate, and the channels share the other half.
    test_counts = np.where(channel_counts > 1, 2 * channel_counts, 1).repeat(differences.shape[1], 1)
    test_counts[:, 0] = test_counts[:, 0].clip(max=2)
    distinct_counts, count_indices = np.unique(test_counts, return_inverse=True)
    tail_probabilities = FALSE_POSITIVE_RATE / (2 * len(MIN_DIFFERENCES) * distinct_counts)
    quantiles = -stdtrit(replicate_count - 1, tail_probabilities)[count_indices]
    # A statistic can have heavy tails, as in chaos, so the recording must also lie well beyond every replicate.
    deviations = statistics[..., 1:].mean(3, keepdims=True) - statistics[..., 1:]
    extremes = (deviations * np.sign(differences)[..., None]).max(3)
    thresholds = np.maximum(quantiles * standard_errors, _RANGE_FACTOR * extremes)
    scores = abs(differences) / np.maximum(thresholds, _compute_min_differences(differences))
    worst = scores.argmax(1, keepdims=True)
    differences, standard_errors, scores = (
        np.where(channel_counts > 0, np.take_along_axis(values, worst, 1), np.nan)[:, 0]
        for values in (differences, standard_errors, scores)
    )
    return ReplicateComparison(differences, standard_errors, scores)


def _compute_min_differences(differences: FloatArray) -> FloatArray:
    """Return the smallest size that can fail, for `differences`, (subjects, 1 + channels, statistics)."""
    heavy_tail_factors, single_channel_factors = (
        np.array([factors.get(name, 1.0) for name in MIN_DIFFERENCES])
        for factors in (_HEAVY_TAIL_FACTORS, _SINGLE_CHANNEL_FACTORS)
    )
    minima = np.where(differences > 0, heavy_tail_factors, 1) * list(MIN_DIFFERENCES.values())
    minima[:, 1:] *= single_channel_factors
    return np.asarray(minima)


def _compute_statistics(recorded: FloatArray, replicates: FloatArray, is_observed: NDArray[np.bool_]) -> FloatArray:
    """Return (subjects, channels, statistics, 1 + replicates), the recording's first. NaN where one is undefined."""
    series = np.concatenate([recorded[:, :, None], replicates], 2, dtype=np.float32)
    np.fmin(np.fmax(series, -_MAX_MAGNITUDE, out=series), _MAX_MAGNITUDE, out=series)  # also replaces NaN
    mask = is_observed[:, :, None].astype(np.float32)
    centred, mean, variance = _centre_series(series, mask)
    std = np.sqrt(variance + 0.05**2)  # variation far below the subject's usual amplitude is irrelevant
    frequency, bandwidth = _compute_spectral_moments(centred)
    if _quantise_replicates(recorded, series[:, :, 1:]):
        centred, _, variance = _centre_series(series, mask)
    magnitudes = abs(centred)
    counts = mask.sum(3).clip(1)
    variance = variance.clip(1e-10)
    skewness = np.vecdot(centred, magnitudes) / counts / variance
    flatness = magnitudes.sum(3) / counts / np.sqrt(variance)
    is_constant = variance[..., :1] <= 1e-10
    shapes = (np.where(is_constant, np.nan, values) for values in (frequency, bandwidth, skewness, flatness))
    frequency, bandwidth, skewness, flatness = shapes
    return np.stack([np.log(std), frequency, bandwidth, mean / std[..., :1], skewness, flatness], 2, dtype=np.float64)


def _centre_series(series: FloatArray, mask: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return `series` minus its mean over time, with 0 where `mask` is 0; that mean; and its variance."""
    counts = mask.sum(-1).clip(1)
    mean = np.vecdot(series, mask) / counts
    centred = series - mean[..., None]
    centred *= mask
    return centred, mean, np.vecdot(centred, centred) / counts


def _compute_spectral_moments(centred: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the standard deviation of the log frequency, weighted by the periodogram."""
    from scipy.fft import rfft

    squares = rfft(centred).view(np.float32)  # the real and imaginary parts alternate
    squares *= squares
    log_frequencies = np.log(np.arange(squares.shape[-1] // 2).clip(1)).repeat(2)
    weights = np.vander(log_frequencies, 3, increasing=True).astype(np.float32)
    total, first, second = (squares.reshape(-1, len(weights)) @ weights).T.reshape(3, *squares.shape[:-1])
    mean = first / total.clip(1e-30)
    return mean, np.sqrt((second / total.clip(1e-30) - mean**2).clip(0))


def _quantise_replicates(recorded: FloatArray, replicates: FloatArray) -> bool:
    """Give `replicates`, in place, the resolution, floor and ceiling of each discrete channel. Return if there is one.

    A continuous model of a rating scale is thereby not rejected for the ties in the ratings.
    """
    ordered = np.sort(recorded)
    gaps = np.diff(ordered)
    counts = (~np.isnan(ordered)).sum(2)
    is_discrete = ((gaps == 0).sum(2) > counts / 4) & (gaps > 0).any(2)
    if not is_discrete.any():
        return False
    ordered, gaps = ordered[is_discrete], gaps[is_discrete]
    step = np.where(gaps > 0, gaps, np.inf).min(1).clip(1e-6)
    lowest, highest = ordered[:, 0], np.nanmax(ordered, 1)
    floor = np.where((ordered == lowest[:, None]).sum(1) > 1, lowest, -np.inf)
    ceiling = np.where((ordered == highest[:, None]).sum(1) > 1, highest, np.inf)
    step, lowest, floor, ceiling = np.array([step, lowest, floor, ceiling], np.float32)[..., None, None]
    replicates[is_discrete] = (lowest + step * np.rint((replicates[is_discrete] - lowest) / step)).clip(floor, ceiling)
    return True
