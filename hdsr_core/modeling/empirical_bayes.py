"""Random effects with automatic relevance determination, on each subject's quadratic log-likelihood.

Subject s has the departures mean + effects[s] @ directions. The entries of `mean` and of `effects` have zero-mean
Gaussian priors, whose variances maximise the marginal likelihood by MacKay's updates (MacKay, 1992). A variance that
falls to zero prunes its entry.
"""

import attrs
import numpy as np
from scipy.linalg import lapack

from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_PRIOR_VARIANCE = 1e4

NEGLIGIBLE_SIGNAL = 1e-2
"""A variance is set to zero once its product with the data's precision falls below this."""

_MEAN_ITERATION_COUNT = 4


@attrs.frozen(kw_only=True, eq=False)
class Quadratics:
    """Each subject's negative log-likelihood near its current departures d, as d H d / 2 - targets d + a constant.

    Attributes:
        indices: (columns,), the flat weights that d holds.
        hessians: (subjects, columns, columns).
        targets: (subjects, columns).
    """

    indices: IntArray
    hessians: FloatArray
    targets: FloatArray

    def evaluate(self, departures: FloatArray) -> FloatArray:
        """Return each subject's value, (subjects,), for all its `departures`, (subjects, weights)."""
        columns = departures[:, self.indices]
        return np.asarray((columns * (np.matvec(self.hessians, columns) / 2 - self.targets)).sum(1))


@attrs.frozen(kw_only=True, eq=False)
class Posterior:
    """The result of `fit_random_effects`.

    Attributes:
        mean: (columns,), the population mean, with `mean_covariance`, (columns, columns).
        departures: (subjects, columns).
        mean_variance: (columns,), the prior variances of `mean`.
        effect_variance: (directions,), those of the subjects' effects.
        complexity: What the negative log marginal likelihood adds to the loss at `departures`.
    """

    mean: FloatArray
    mean_covariance: FloatArray
    departures: FloatArray
    mean_variance: FloatArray
    effect_variance: FloatArray
    complexity: float


def solve_mean(hessian: FloatArray, target: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray, float]:
    """Return the posterior mean and covariance under the prior `variance`, and half the log determinant."""
    free = variance.nonzero()[0]
    covariance = np.zeros(hessian.shape)
    if not len(free):
        return np.zeros_like(target), covariance, 0.0
    std = np.sqrt(variance[free])
    precision = hessian.take(free, 0).take(free, 1) * (std[:, None] * std)
    diagonal = precision.ravel()[:: len(free) + 1]
    diagonal += 1 + 1e-12 * diagonal.max()  # rounding can leave a very large Hessian slightly indefinite
    cholesky, status = lapack.dpotrf(precision, lower=True)
    if status:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    root = lapack.dtrtri(cholesky, lower=True)[0] * std
    covariance[free[:, None], free] = root.T @ root
    return covariance @ target, covariance, float(np.log(cholesky.diagonal()).sum())


def fit_random_effects(
    quadratics: Quadratics,
    mean_variance: FloatArray,
    groups: IntArray,
    directions: FloatArray,
    effect_variance: FloatArray,
    *,
    significance: float,
    iteration_count: int,
) -> Posterior:
    """Return the posterior after `iteration_count` updates of the prior variances.

    Args:
        mean_variance: (columns,). Columns with the same number in `groups` share it.
        directions: (directions, columns), along which subjects may differ, with the variances `effect_variance`.
        significance: A variance stays positive only if its score statistic exceeds its null expectation by this many
            standard deviations. With 0, the positive variances maximise the marginal likelihood.
    """
    subject_count, column_count = quadratics.targets.shape

    def pool_groups(values: FloatArray) -> FloatArray:
        return np.bincount(groups, values)[groups]

    mean_threshold = 1 + significance * np.sqrt(2 / pool_groups(np.ones(column_count)))
    effect_threshold = 1 + significance * np.sqrt(2 / max(subject_count - 1, 1))
    total_hessian = quadratics.hessians.sum(0)
    cross = directions @ quadratics.hessians
    inner = cross @ directions.T
    projected_targets = quadratics.targets @ directions.T
    for iteration in range(iteration_count + 1):
        # Integrate the effects out: each subject's Hessian loses `whitened.mT @ whitened`.
        free = np.flatnonzero(effect_variance)
        std = np.sqrt(effect_variance[free])
        cholesky = np.linalg.cholesky(np.eye(len(free)) + inner[:, free][:, :, free] * np.outer(std, std))
        whitener = np.linalg.inv(cholesky) * std
        whitened = whitener @ cross[:, free]
        whitened_targets = np.matvec(whitener, projected_targets[:, free])
        stacked = whitened.reshape(subject_count * len(free), column_count)
        hessian = total_hessian - stacked.T @ stacked
        target = quadratics.targets.sum(0) - whitened_targets.ravel() @ stacked

        for _ in range(_MEAN_ITERATION_COUNT if iteration < iteration_count else 0):
            mean, covariance, _ = solve_mean(hessian, target, mean_variance)
            determined_count = pool_groups((covariance * hessian).sum(1))
            mean_variance = pool_groups(mean**2) / (mean_threshold * determined_count.clip(1e-30))
            mean_variance = np.minimum(mean_variance, MAX_PRIOR_VARIANCE) * (determined_count >= NEGLIGIBLE_SIGNAL)
        mean, covariance, mean_complexity = solve_mean(hessian, target, mean_variance)
        whitened_inner = whitener @ inner[:, free]
        scores = projected_targets - cross @ mean - np.vecmat(whitened_targets - whitened @ mean, whitened_inner)
        if iteration == iteration_count:
            break

        marginal_cross = cross - whitened_inner.mT @ whitened
        curvature = np.diagonal(inner, 0, 1, 2).sum(0) - (whitened_inner**2).sum((0, 1))
        curvature = (curvature - ((marginal_cross @ covariance) * marginal_cross).sum((0, 2))).clip(1e-30)
        ratio = (scores**2).sum(0) / (effect_threshold * curvature)
        negligible = NEGLIGIBLE_SIGNAL * subject_count / curvature
        readmitted = 10 * negligible * (ratio > 1) * (significance > 0) * (curvature > 1e-20)
        effect_variance = np.where(effect_variance > 0, effect_variance, readmitted) * ratio
        effect_variance = np.minimum(effect_variance, MAX_PRIOR_VARIANCE)
        effect_variance[(effect_variance < negligible) & (ratio < 1)] = 0
    log_determinants = np.log(np.diagonal(cholesky, 0, 1, 2)).sum() + mean_complexity
    penalty = (mean**2 / mean_variance.clip(1e-300)).sum() + (effect_variance * scores**2).sum()
    return Posterior(
        mean=mean,
        mean_covariance=covariance,
        departures=mean + (effect_variance * scores) @ directions,
        mean_variance=mean_variance,
        effect_variance=effect_variance,
        complexity=float(log_determinants + penalty / 2),
    )
