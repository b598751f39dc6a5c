"""Passes over each subject's samples, most of them compiled.

`values` is (samples, channels), NaN where not observed. Subject s has the samples `offsets[s]:offsets[s + 1]`.
"""

import numpy as np
from numpy.typing import NDArray

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import FloatArray, IntArray

SEASON_EMA_RATE = 0.25
"""The weight of the newest period in the exponential moving average that is a seasonal profile."""


@jit
def compute_moments(values: FloatArray, offsets: IntArray) -> FloatArray:
    """Return the count, mean, standard deviation and white-noise standard deviation, (4, subjects, channels).

    The white noise is estimated from second differences.
    """
    channel_count = values.shape[1]
    moments = np.zeros((4, len(offsets) - 1, channel_count))
    for subject in range(len(offsets) - 1):
        count = moments[0, subject]
        mean = moments[1, subject]
        std = moments[2, subject]  # this and `noise_std` hold sums of squares until the last loop
        noise_std = moments[3, subject]
        difference_count = np.zeros(channel_count)
        for t in range(offsets[subject], offsets[subject + 1]):
            for channel in range(channel_count):
                value = values[t, channel]
                if not np.isnan(value):
                    count[channel] += 1
                    deviation = value - mean[channel]
                    mean[channel] += deviation / count[channel]
                    std[channel] += deviation * (value - mean[channel])
                    if t >= offsets[subject] + 2:
                        difference = value - 2 * values[t - 1, channel] + values[t - 2, channel]
                        if not np.isnan(difference):
                            difference_count[channel] += 1
                            noise_std[channel] += difference * difference
        for channel in range(channel_count):
            std[channel] = np.sqrt(std[channel] / max(count[channel], 1))
            noise_std[channel] = np.sqrt(noise_std[channel] / (6 * max(difference_count[channel], 1)))
    return moments


@jit
def find_first_observed(values: FloatArray, offsets: IntArray) -> IntArray:
    """Return the index of each subject's first sample with an observed value, or else of its last, (subjects,).

    Later samples are not read.
    """
    channel_count = values.shape[1]
    indices = np.empty(len(offsets) - 1, np.int64)
    for subject in range(len(indices)):
        flat_index = offsets[subject] * channel_count
        flat_stop = offsets[subject + 1] * channel_count
        while flat_index < flat_stop and np.isnan(values[flat_index // channel_count, flat_index % channel_count]):
            flat_index += 1
        indices[subject] = min(flat_index // channel_count, offsets[subject + 1] - 1)
    return indices


def compute_central_range(values: FloatArray, offsets: IntArray) -> FloatArray:
    """Return the ends of about the central 95% of up to 512 evenly spaced samples, (subjects, 2, channels).

    They are NaN for a channel without observations.
    """
    lengths = np.diff(offsets)
    central_range = np.full((len(lengths), 2, values.shape[1]), np.nan)
    sample_counts = np.minimum(lengths, 512)
    for count in np.unique(sample_counts[sample_counts > 0]):
        subject_indices = np.flatnonzero(sample_counts == count)
        sample_indices = offsets[subject_indices, None] + np.arange(count) * lengths[subject_indices, None] // count
        ordered = np.sort(values[sample_indices], axis=1)
        last = np.maximum((~np.isnan(ordered)).sum(1, keepdims=True) - 1, 0)
        margin = np.minimum(np.maximum(-(-last // 40), np.minimum(last // 10, 6)), last // 2)
        central_range[subject_indices] = np.take_along_axis(ordered, np.concatenate([margin, last - margin], 1), 1)
    return central_range


@jit
def mask_outliers(
    values: FloatArray, offsets: IntArray, central_range: FloatArray, thresholds: FloatArray, keeps_final_run: bool
) -> IntArray:
    """Set to NaN, in place, each value farther than its threshold from both `central_range` and the last kept value.

    The fourth consecutive such value is a level shift and is kept. Beyond 20 times the threshold, the 51st is. A
    series that ends in such values may have shifted too, so they are not counted unless one is beyond that factor.

    Args:
        central_range: (subjects, 2, channels).
        thresholds: (subjects, channels).
        keeps_final_run: Whether those last values are kept, as the filter needs, or masked, as statistics need.

    Returns:
        (4, subjects, channels): the number of outliers, the number of runs of consecutive outliers, the sum of the
        intervals between the starts of successive runs, and the sum of their squares.
    """
    statistics = np.zeros((4, len(offsets) - 1, values.shape[1]), np.int64)
    run_indices = np.empty(3, np.int64)
    run_values = np.empty(3)
    for subject in range(len(offsets) - 1):
        for channel in range(values.shape[1]):
            low = central_range[subject, 0, channel]
            high = central_range[subject, 1, channel]
            threshold = thresholds[subject, channel]
            last_kept = (low + high) / 2
            run_length = 0
            run_start = -1
            previous_run_start = -1
            is_extreme = False
            for t in range(offsets[subject], offsets[subject + 1]):
                value = values[t, channel]
                distance = min(max(low - value, value - high), abs(value - last_kept))
                if distance > threshold and run_length < (50 if distance > 20 * threshold else 3):
                    statistics[0, subject, channel] += 1
                    if run_length == 0:
                        interval = (t - run_start) * (run_start >= 0)
                        previous_run_start = run_start
                        run_start = t
                        is_extreme = False
                        statistics[1, subject, channel] += 1
                        statistics[2, subject, channel] += interval
                        statistics[3, subject, channel] += interval * interval
                    is_extreme |= distance > 20 * threshold
                    if run_length < 3:
                        run_indices[run_length] = t
                        run_values[run_length] = value
                    values[t, channel] = np.nan
                    run_length += 1
                elif not np.isnan(value):
                    last_kept = value
                    run_length = 0
            if run_length and not is_extreme:
                interval = (run_start - previous_run_start) * (previous_run_start >= 0)
                statistics[0, subject, channel] -= run_length
                statistics[1, subject, channel] -= 1
                statistics[2, subject, channel] -= interval
                statistics[3, subject, channel] -= interval * interval
                for index in range(run_length if keeps_final_run else 0):
                    values[run_indices[index], channel] = run_values[index]
    return statistics


@jit
def mask_leading_zeros(values: FloatArray, offsets: IntArray) -> None:
    """Set to NaN, in place, the zeros before the first non-zero value of each subject and channel."""
    for subject in range(len(offsets) - 1):
        for channel in range(values.shape[1]):
            for t in range(offsets[subject], offsets[subject + 1]):
                if values[t, channel] != 0 and not np.isnan(values[t, channel]):
                    break
                values[t, channel] = np.nan


@jit
def subtract_season(values: FloatArray, offsets: IntArray, phases: IntArray, profile: FloatArray) -> FloatArray:
    """Subtract from `values` the moving average at each sample's phase, and update that average, both in place.

    Args:
        phases: (samples,).
        profile: The moving averages, (subjects, period, channels).

    Returns:
        The subtracted averages, (samples, channels), at missing values too.
    """
    seasonal_values = np.empty_like(values)
    for subject in range(len(offsets) - 1):
        for t in range(offsets[subject], offsets[subject + 1]):
            for channel in range(values.shape[1]):
                seasonal_values[t, channel] = profile[subject, phases[t], channel]
                values[t, channel] -= seasonal_values[t, channel]
                if not np.isnan(values[t, channel]):
                    profile[subject, phases[t], channel] += SEASON_EMA_RATE * values[t, channel]
    return seasonal_values


@jit
def smooth_causally(values: FloatArray, reset_mask: NDArray[np.bool_], weights: FloatArray) -> FloatArray:
    """Return each observed value averaged with the earlier ones in its trial. `weights[lag]` weights each lag."""
    smoothed = values.copy()
    for t in range(len(values)):
        for channel in range(values.shape[1]):
            if not np.isnan(values[t, channel]):
                weighted_sum = 0.0
                weight_sum = 0.0
                for lag in range(len(weights)):
                    if not np.isnan(values[t - lag, channel]):
                        weighted_sum += weights[lag] * values[t - lag, channel]
                        weight_sum += weights[lag]
                    if reset_mask[t - lag]:
                        break
                smoothed[t, channel] = weighted_sum / weight_sum
    return smoothed
