"""The thresholds beyond which a sample is an outlier."""

import numpy as np

from hdsr_core.preprocessing.kernels import mask_outliers
from hdsr_core.preprocessing.link import Link
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_RATING_LEVELS = 128


def estimate_rating_scale_width(values: FloatArray, max_gap: float) -> float:
    """Return the width of the rating scale of one channel's `values`, or 0 if they have over 128 distinct levels.

    The width keeps a subject's rare rating from counting as an outlier. Levels that are more than `max_gap` from the
    rest, such as a 77 typed for a 7, are not part of the scale.
    """
    if len(np.unique(values[:: len(values) // 1024 + 1])) > _MAX_RATING_LEVELS + 1:  # NaN counts as a level here
        return 0.0
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not 0 < len(levels) <= _MAX_RATING_LEVELS:
        return 0.0
    clusters = np.cumsum(np.diff(levels, prepend=levels[0]) > max_gap)
    return float(np.ptp(levels[clusters == np.bincount(clusters, counts).argmax()]))


def compute_outlier_thresholds(
    values: FloatArray,
    offsets: IntArray,
    central_range: FloatArray,
    typical_range: FloatArray,
    options: Preprocess,
    link: Link | None = None,
) -> FloatArray:
    """Return how far outside `central_range` a sample must jump to be an outlier, (subjects, channels).

    Recurring excursions, such as heartbeats or a neuron's spikes, are signal if they last longer than one sample or
    are periodic. Their channel gets 20 times the threshold. Without `options.drop_wild`, thresholds are infinite,
    as are those of a likelihood without heavy tails, under which every value is an event.
    """
    widths = np.fmax(central_range[:, 1] - central_range[:, 0], typical_range)
    thresholds = widths * (2 if options.drop_wild else np.inf)
    if link is not None:
        thresholds[:, link.mask & ~link.has_heavy_tails] = np.inf
    statistics = mask_outliers(values.copy(), offsets, central_range, thresholds, False)
    outlier_counts, run_counts, interval_sums, squared_interval_sums = statistics.astype(float)
    # The standard deviation of the intervals between runs is under a third of their mean.
    is_periodic = (run_counts > 5) & ((run_counts - 1) * squared_interval_sums < 1.1 * interval_sums**2)
    is_sustained = (run_counts > 2) & (outlier_counts >= 1.5 * run_counts)
    return np.where(is_periodic | is_sustained, 20 * thresholds, thresholds)
