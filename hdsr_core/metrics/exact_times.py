"""Scores of series with exact times. Their spectra are those of a linear interpolation at even intervals."""

import math
from typing import Any

import numpy as np

from hdsr_core.metrics.protocol import Protocol
from hdsr_core.metrics.scores import compute_floor, score_trajectory
from hdsr_core.utils.array_types import FloatArray


def compute_mean_interval(times: FloatArray) -> float:
    """Return the mean interval of the increasing `times`, (samples,); 1 for a single sample."""
    return float((times[-1] - times[0]) / (len(times) - 1)) if len(times) > 1 else 1.0


def interpolate_evenly(values: FloatArray, times: FloatArray, interval: float, max_length: int) -> FloatArray:
    """Return `values`, (samples, channels), at up to `max_length` multiples of `interval` after `times[0]`.

    Each channel is interpolated linearly between its observed samples. One without any is NaN.
    """
    length = min(math.floor((times[-1] - times[0]) / interval + 1e-6) + 1, max_length)
    even_times = times[0] + interval * np.arange(length)
    result = np.full((length, values.shape[1]), np.nan)
    for target, column in zip(result.T, values.T, strict=True):
        is_observed = ~np.isnan(column)
        if is_observed.any():
            target[:] = np.interp(even_times, times[is_observed], column[is_observed])
    return result


def interpolate_pair(true: FloatArray, generated: FloatArray, times: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return two series that share `times` at their mean interval, each from the samples that `true` observes."""
    interval = compute_mean_interval(times)
    masked = np.where(np.isnan(true), np.nan, generated)
    return interpolate_evenly(true, times, interval, len(times)), interpolate_evenly(
        masked, times, interval, len(times)
    )


def score_at_times(
    true: FloatArray,
    generated: FloatArray,
    times: FloatArray,
    protocol: Protocol | None = None,
    second: tuple[FloatArray, FloatArray] | None = None,
) -> dict[str, Any]:
    """Return the results of `score_trajectory` and `compute_floor` for two series that share `times`, (samples,).

    Args:
        second: The values and times of another true series, for the floors.
    """
    scores = score_trajectory(true, generated, protocol) | compute_floor(true, second and second[0], protocol)
    if math.isnan(scores["floor_d_h"]) and math.isnan(scores["d_h"]):
        return scores
    even_true, even_generated = interpolate_pair(true, generated, times)
    even_second = second and interpolate_evenly(*second, compute_mean_interval(times), len(times))
    scores["floor_d_h"] = compute_floor(even_true, even_second, protocol)["floor_d_h"]
    if not scores["diverged"]:
        scores["d_h"] = score_trajectory(even_true, even_generated, protocol)["d_h"]
    return scores
