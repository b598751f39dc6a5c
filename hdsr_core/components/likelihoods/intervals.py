"""The observation that a Gaussian predictor plus Gaussian noise lies in an interval."""

import numpy as np
from scipy.special import log_ndtr

from hdsr_core.interfaces.likelihood import Predictive
from hdsr_core.utils.array_types import FloatArray

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)

_MAX_LIMIT = 1e4
"""In standard deviations. It replaces infinite limits, and keeps their squares accurate."""


def compute_interval_log_probability(below: FloatArray, above: FloatArray) -> FloatArray:
    """Return the log-probability that a standard normal variable lies between `below` and `above`."""
    # The reflection keeps the difference in the lower tail, where the distribution function is accurate.
    log_larger, log_smaller = log_ndtr(np.minimum(above, -below)), log_ndtr(np.minimum(below, -above))
    return np.asarray(log_larger + np.log(np.maximum(-np.expm1(log_smaller - log_larger), 1e-300)))


def condition_on_interval(
    below: FloatArray, above: FloatArray, mean: FloatArray, variance: FloatArray, noise_variance: FloatArray | float
) -> Predictive:
    """Return `Likelihood.compute_predictive` for the interval from `below` to `above`, which may be infinite."""
    total_variance = variance + noise_variance
    std = np.sqrt(total_variance)
    below = ((below - mean) / std).clip(-2 * _MAX_LIMIT, _MAX_LIMIT)
    above = ((above - mean) / std).clip(-_MAX_LIMIT, 2 * _MAX_LIMIT)
    log_probability = compute_interval_log_probability(below, above)
    lower_density, upper_density = (np.exp(-(x**2) / 2 - LOG_SQRT_2PI - log_probability) for x in (below, above))
    shift = lower_density - upper_density
    shrinkage = (shift**2 + above * upper_density - below * lower_density).clip(0, 1)
    return Predictive(
        log_probability, mean + variance / std * shift, variance * (1 - shrinkage * variance / total_variance)
    )


def fit_censored_normal(exact: FloatArray, at_lower: FloatArray, at_upper: FloatArray) -> tuple[float, float]:
    """Return the most likely mean and standard deviation of values of order 1, some of which are at two bounds."""
    from scipy.optimize import minimize

    count, mean, variance = len(exact), exact.mean(), exact.var()

    def compute_loss(parameters: FloatArray) -> float:
        location, std = parameters[0], np.exp(parameters[1])
        loss = count * (parameters[1] + (variance + (mean - location) ** 2) / (2 * std**2))
        loss -= len(at_lower) * log_ndtr((at_lower[:1] - location) / std).sum()
        loss -= len(at_upper) * log_ndtr((location - at_upper[:1]) / std).sum()
        return float(loss / count)

    location, log_std = minimize(compute_loss, np.array([-1.0, 1.0]), method="Nelder-Mead").x
    return float(location), float(np.exp(log_std))


def combine_mixture(components: Predictive) -> Predictive:
    """Return the result for a mixture of noises. Its `components` are the first axis, and include their weights."""
    largest = components.log_probability.max(0)
    weights = np.exp(components.log_probability - largest)
    total = weights.sum(0)
    mean = (weights * components.mean).sum(0) / total
    variance = (weights * (components.variance + (components.mean - mean) ** 2)).sum(0) / total
    return Predictive(largest + np.log(total), mean, variance)
