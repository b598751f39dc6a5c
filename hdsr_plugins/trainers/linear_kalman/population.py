"""Empirical-Bayes estimates of a `LinearPopulation`, from all subjects' quadratics and noise estimates."""

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, polygamma

from hdsr_core.filtering.linear.filter import LinearFilterOutput
from hdsr_core.filtering.linear.subject_update import EffectQuadratics, NoiseEstimates, build_covariance
from hdsr_core.modeling.empirical_bayes import NEGLIGIBLE_SIGNAL, solve_mean
from hdsr_core.modeling.linear_parameters import DRIFT, NOISE_SPLIT, SLOPE, LinearParameters, LinearPopulation
from hdsr_core.utils.array_types import FloatArray, IntArray

_GROUP_SPREAD = 1.0
"""The prior variance of an effect's variance between subjects, relative to the square of its group's."""

_MEAN_ITERATION_COUNT = 12
_MIN_NOISE_SCORE = 2.0
"""Observation noise or drift is kept if its mean is this many standard errors above zero."""

_NOISE_WEIGHT_RANGE = (3.0, 1000.0)
_MAX_ACCELERATION = 8.0
_MAX_LOG_VARIANCE_STEP = 1.0


def list_groups(channel_count: int, delays: int, input_count: int) -> IntArray:
    """Return (channels, parameters) numbers. An equation's effects of the other channels at one lag form a group."""
    columns = np.arange(delays * channel_count + input_count + 3)
    is_coupling = (columns < delays * channel_count) & (columns % channel_count != np.arange(channel_count)[:, None])
    return np.where(is_coupling, len(columns) + columns // channel_count, columns)


def build_basis(hessians: FloatArray, groups: IntArray) -> FloatArray:
    """Return `LinearPopulation.basis` from each equation's Hessian per value, (channels, parameters, parameters).

    The regressors are orthogonalised in order: a channel's own lags, the inputs, and then the other channels by lag.
    The lags of a smooth series are nearly collinear, so independent priors on their weights would fit them badly.
    """
    basis = np.zeros_like(hessians)
    for hessian, numbers, directions in zip(hessians, groups, basis, strict=True):
        hessian = hessian + np.diag(1e-6 * hessian.diagonal() + 1e-3)
        order = np.ix_(*[np.argsort(numbers[:SLOPE], kind="stable")] * 2)
        directions[order] = np.triu(np.linalg.inv(np.linalg.cholesky(hessian[order])).T)
        directions[SLOPE:, SLOPE:] = np.diag(hessian.diagonal()[SLOPE:] ** -0.5)
    return basis


@attrs.frozen(eq=False)
class PopulationUpdater:
    """Updates of the effects' priors by marginal likelihood. The effects of a group are kept or pruned together.

    Attributes:
        groups: The result of `list_groups`.
        significance: How many standard deviations a group's score statistic must lie above chance.
    """

    groups: IntArray
    significance: float

    def update_mean(
        self, population: LinearPopulation, marginal: EffectQuadratics, is_free: NDArray[np.bool_]
    ) -> LinearPopulation:
        """Return `population` with a new mean, which is zero with no error where it is pruned or not `is_free`."""
        means = np.zeros_like(population.mean)
        errors = np.zeros_like(means)
        for channel, (hessian, target) in enumerate(
            zip(marginal.hessians.sum(0), marginal.targets.sum(0), strict=True)
        ):
            groups = self.groups[channel]
            # A channel's dependence on its own last value is never pruned, so that intervals include its uncertainty.
            flat_variance = 1 / population.basis[channel].diagonal() ** 2
            is_flat = np.isin(np.arange(-len(groups), 0), (channel - len(groups), NOISE_SPLIT, DRIFT))
            flat_variance[NOISE_SPLIT] *= 100
            variance = is_free[channel] * np.where(is_flat, flat_variance, 1e4)
            for _ in range(2):
                mean, covariance, _ = solve_mean(hessian, target, variance)
                scores = np.where(variance > 0, mean / np.sqrt(covariance.diagonal().clip(1e-300)), np.inf)[
                    NOISE_SPLIT:
                ]
                if scores.min() < (_MIN_NOISE_SCORE if self.significance else 0):
                    variance[NOISE_SPLIT + scores.argmin()] = 0
            sizes = _pool_groups(groups, np.ones(len(groups)))
            for iteration in range(_MEAN_ITERATION_COUNT):  # MacKay's updates; the last two undo the threshold's bias
                mean, covariance, _ = solve_mean(hessian, target, variance)
                counts = _pool_groups(groups, (covariance * hessian).sum(1).clip(0))
                threshold = 1 + self.significance * np.sqrt(2 / sizes) * (iteration < _MEAN_ITERATION_COUNT - 2)
                updated = _pool_groups(groups, mean**2) / (threshold * counts.clip(1e-300))
                variance = np.where(is_flat, variance, updated * (counts > NEGLIGIBLE_SIGNAL * sizes))
            means[channel], covariance, _ = solve_mean(hessian, target, variance)
            errors[channel] = np.sqrt(covariance.diagonal())
        return attrs.evolve(population, mean=means, mean_error=errors)

    def update_variance(
        self,
        population: LinearPopulation,
        marginal: EffectQuadratics,
        is_tested: NDArray[np.bool_],
        may_vary: NDArray[np.bool_],
    ) -> LinearPopulation:
        """Return `population` after a step of Fisher scoring on the variances between subjects.

        Args:
            is_tested: (channels, parameters), where a score test decides anew whether subjects differ at all.
            may_vary: The same shape. Elsewhere, the variance is zero.
        """
        variance = population.variance
        scores = marginal.targets - np.matvec(marginal.hessians, population.mean)
        diagonal = np.diagonal(marginal.hessians, 0, 2, 3).clip(0)
        expected = diagonal * (1 - diagonal / diagonal.sum(0).clip(1e-300))  # less what the mean absorbs
        inflation = 1 / (1 - variance * diagonal).clip(1e-6) ** 2  # to the scores at a variance of zero
        null_gradient = _pool_groups(self.groups, ((scores**2 - expected + variance * diagonal**2) * inflation).sum(0))
        null_error = np.sqrt(2 * _pool_groups(self.groups, (diagonal**2 * inflation).sum(0)))
        is_active = may_vary & np.where(is_tested, null_gradient > self.significance * null_error, variance > 0)

        # Row sums bound the Fisher information, so that effects which can stand in for each other do not overshoot.
        own = (diagonal**2).sum(0).clip(1e-30)
        information = np.sqrt(own) * np.matvec((marginal.hessians**2).sum(0), is_active / np.sqrt(own))
        estimates = variance + (scores**2 - expected).sum(0) / np.maximum(information, own)
        group_mean = (_pool_groups(self.groups, own * estimates) / _pool_groups(self.groups, own)).clip(0)
        spread = _GROUP_SPREAD * group_mean**2 * own / 2
        updated = group_mean + spread / (1 + spread) * (estimates - group_mean)
        return attrs.evolve(population, variance=np.maximum(updated, variance / 10).clip(max=1e4) * is_active)


def _pool_groups(groups: IntArray, values: FloatArray) -> FloatArray:
    """Return the sum of `values` over each entry's group, within its equation."""
    numbers = groups + (groups.max() + 1) * (np.arange(groups.size) // groups.shape[-1]).reshape(groups.shape)
    return np.asarray(np.bincount(numbers.ravel(), values.ravel())[numbers])


def estimate_noise_population(population: LinearPopulation, estimates: NoiseEstimates) -> LinearPopulation:
    """Return `population` with the typical noise, and weights for it that match the spread between subjects.

    The variances have a scaled inverse chi-square prior, fitted by the moments of their logarithms (Smyth, 2004).
    """
    counts = estimates.counts
    halves = np.diagonal(counts, 0, 1, 2).clip(1) / 2
    pooled = np.average(estimates.variances, 0, halves - 0.499)
    logs = np.log(np.maximum(estimates.variances, 1e-4 * pooled)) - digamma(halves) + np.log(halves)
    weights = np.diagonal(counts, 0, 1, 2).clip(1e-9, 30)
    mean_log = np.average(logs, 0, weights)
    spread = np.average((logs - mean_log) ** 2 - polygamma(1, halves), 0, weights) + 1 / len(logs) ** 2
    variance_weights = (2 / spread.clip(1e-9) + 1).clip(*_NOISE_WEIGHT_RANGE)
    variances = np.exp(mean_log + digamma(variance_weights / 2) - np.log(variance_weights / 2))

    correlations = np.average(estimates.correlations, 0, counts + 1e-9)
    is_pair = ~np.eye(len(pooled), dtype=bool)
    sampling = (1 - correlations**2) ** 2 * is_pair
    excess = (counts * (estimates.correlations - correlations) ** 2 * is_pair - sampling * (counts > 0)).sum()
    correlation_weight = np.clip((counts * sampling).sum() / max(excess, 1e-9), 2 * len(pooled), 1e6)
    return attrs.evolve(
        population,
        noise_covariance=build_covariance(correlations, variances),
        noise_weights=np.append(variance_weights, correlation_weight),
    )


def rescale_site_noise(
    population: LinearPopulation,
    covariance: FloatArray,
    previous: LinearParameters,
    output: LinearFilterOutput,
    memory: FloatArray,
) -> tuple[LinearPopulation, FloatArray]:
    """Return `population` and the subjects' new noise `covariance`, with a Newton step in each channel's common scale.

    Weak sites leave each subject so little information that the average of their own estimates is biased.

    Args:
        memory: (2, channels), updated in place: a factor on the step, which a reversal halves, and the last step.
    """
    observed, _, shares, counts = np.diagonal(np.nan_to_num(output.correlations, posinf=0), 0, 2, 3).swapaxes(0, 1)
    acceleration = (shares.sum(0) / counts.sum(0).clip(1e-30)).clip(1, _MAX_ACCELERATION)
    weights = shares + 1e-9
    steps = acceleration * np.log((observed.sum(0) + 1) / (shares.sum(0) + 1))
    memory[0] = np.where(steps * memory[1] < 0, memory[0] / 2, np.minimum(1.3 * memory[0], 1))
    memory[1] = steps = steps * np.maximum(memory[0], 0.5 / acceleration)
    link = output.series.link
    assert link is not None
    taken = np.average(np.log(np.diagonal(covariance, 0, 1, 2) / previous.noise_variance), 0, weights)
    remaining = steps.clip(-_MAX_LOG_VARIANCE_STEP, _MAX_LOG_VARIANCE_STEP) - taken
    scales = np.exp(np.nan_to_num(remaining) * link.has_point_masses / 2)
    factors = np.outer(scales, scales)
    return attrs.evolve(population, noise_covariance=population.noise_covariance * factors), covariance * factors
