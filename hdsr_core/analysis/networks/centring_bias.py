"""The bias of an autoregression whose nuisance regressors, such as the mean, are estimated from the same series.

Projecting them out correlates each predictor with later residuals (Nickell, 1981). The expected sum of predictor *
residualᵀ is minus the sum over offsets k of w[k] * cov(predictor k samples later, residual), where w holds the
diagonal sums of the hat matrix. Adding it to the cross products makes the estimating equation unbiased.
"""

import numpy as np

from hdsr_core.utils.array_types import FloatArray


def limit_spectral_radius(transitions: FloatArray) -> FloatArray:
    """Return `transitions`, (subjects, channels, channels), with explosive ones scaled to a spectral radius of 1."""
    may_be_explosive = abs(transitions).sum(-1).max(-1) > 1
    radii = np.ones(len(transitions))
    radii[may_be_explosive] = abs(np.linalg.eigvals(transitions[may_be_explosive])).max(-1).clip(1)
    return transitions / radii[:, None, None]


def sum_weighted_powers(transitions: FloatArray, weights: FloatArray, sample_counts: FloatArray) -> FloatArray:
    """Return the sum over k >= 0 of `weights[:, k] * transitions**k`, (subjects, channels, channels).

    Beyond the last column, the weights decay geometrically, at a rate that depends on `sample_counts`.
    """
    identity = np.eye(transitions.shape[-1])
    decay = _compute_decay_rates(weights, sample_counts)
    total = np.linalg.inv(identity - decay[:, None, None] * transitions) * weights[:, -1, None, None]
    for column in weights.T[-2::-1]:
        total = transitions @ total + column[:, None, None] * identity
    return np.asarray(total)


def compute_centring_bias(
    transitions: FloatArray, noise_covariances: FloatArray, weights: FloatArray, pair_counts: FloatArray, lag: int
) -> FloatArray:
    """Return the expected shortfall of the cross products at `lag`, (subjects, to, from), under a VAR(1).

    Args:
        transitions: (subjects, to, from), at lag 1.
        noise_covariances: (subjects, channels, channels), of the residuals at lag 1.
        weights: (subjects, offsets), the diagonal sums of the hat matrix from offset 1.
    """
    bias = np.zeros_like(transitions)
    covariances = noise_covariances  # of the errors of a prediction `offset` samples ahead
    for offset in range(1, lag):
        bias += weights[:, offset - 1, None, None] * np.linalg.matrix_power(transitions, lag - offset) @ covariances
        covariances = transitions @ covariances @ transitions.mT + noise_covariances
    return np.asarray(bias + (sum_weighted_powers(transitions, weights[:, lag - 1 :], pair_counts) @ covariances).mT)


def linearize_bias(
    transitions: FloatArray, standard_errors: FloatArray, weights: FloatArray, pair_counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Linearize each channel's bias at lag 1, per unit of noise variance, in its autoregressive coefficient.

    Args:
        standard_errors: (subjects, channels), of those coefficients.

    Returns:
        The amount by which the mean bias over the coefficient's uncertainty exceeds the bias at its estimate, and the
        slope, which is the information that the nuisance regressors remove. Both are (subjects, channels).
    """
    steps = standard_errors.clip(1e-4, 0.5)
    centres = np.einsum("skk->sk", transitions).clip(steps - 1, 1 - steps)
    inertia = np.stack([centres - steps, centres, centres + steps])
    total = weights[:, -1:] / (1 - _compute_decay_rates(weights, pair_counts)[:, None] * inertia)
    for column in weights.T[-2::-1]:
        total = inertia * total + column[:, None]
    below, centre, above = total
    return (below + above) / 2 - centre, (above - below) / (2 * steps)


def _compute_decay_rates(weights: FloatArray, sample_counts: FloatArray) -> FloatArray:
    """Return the ratio of successive weights beyond the last column, roughly that of a series without gaps."""
    return np.asarray(1 - 4 / np.maximum(sample_counts - weights.shape[1], 4))


def compute_overlap_factors(transitions: FloatArray, lag: int) -> FloatArray:
    """Return the factor, (subjects, channels), by which overlapping residuals at `lag` inflate sampling variances."""
    squared_inertia = np.einsum("skk->sk", transitions).clip(-1, 1)[..., None] ** 2
    powers = squared_inertia ** np.arange(lag)
    error_variances = powers.cumsum(-1)[..., ::-1]
    return np.asarray(2 * np.vecdot(powers, error_variances) / error_variances[..., 0] - 1)
