"""One Gauss-Newton step of each subject's `LinearParameters`, under a given population."""

import attrs
import numpy as np
from scipy.special import erfcx

from hdsr_core.filtering.linear.filter import LinearFilterOutput
from hdsr_core.modeling.linear_parameters import (
    DRIFT,
    MAX_NOISE_COEFFICIENTS,
    NOISE_SPLIT,
    SLOPE,
    LinearParameters,
    LinearPopulation,
    compute_spectral_radii,
)
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray

_MAX_HALVING_COUNT = 8
_MAX_NEUTRAL_GROWTH = 0.4
_MAX_GROWTH_INCREASE = 2.0
"""Logs of the growth over a series: the most that a step may reach, and may add to weights already past that."""

_MAX_INFORMATION = 30.0
"""The limit on a subject's information per value, relative to the cohort's. It bounds the influence of a channel that
the subject hardly varies, and of a filter whose derivatives grow."""

_UNIT_ROOT_PRECISION = 1e9
_MAX_EXTRAPOLATION = 4.0
_MIN_STEP_SIZE = 0.5
_MIN_NOISE_VARIANCE = 1e-9
_MIN_CORRELATION_EIGENVALUE = 1e-6


@attrs.frozen(eq=False)
class EffectQuadratics:
    """Each equation's negative log-likelihood in its effects e, as e H e / 2 - targets e plus a constant.

    Attributes:
        hessians: (subjects, channels, parameters, parameters).
        targets: (subjects, channels, parameters).
    """

    hessians: FloatArray
    targets: FloatArray

    @classmethod
    def from_output(
        cls, output: LinearFilterOutput, parameters: LinearParameters, population: LinearPopulation
    ) -> EffectQuadratics:
        """Return the quadratics of a pass with `parameters`. An equation whose filter overflowed has no information."""
        basis = population.basis
        products = np.where((abs(output.products) < 1e100).all((2, 3), keepdims=True), output.products, 0)
        hessians = products[..., :-1, :-1]
        targets = np.vecmat(products[..., :-1, -1] + np.matvec(hessians, parameters.coefficients), basis)
        hessians = basis.mT @ hessians @ basis
        information = np.diagonal(hessians, 0, 2, 3)[..., :SLOPE].mean(2) / output.value_counts.clip(1)
        factors = _MAX_INFORMATION / information.clip(_MAX_INFORMATION)
        own_sums = np.vecmat(population.unit_root_columns, basis)
        hessians = hessians * factors[..., None, None] + _UNIT_ROOT_PRECISION * own_sums[..., None] * own_sums[:, None]
        return cls(hessians, targets * factors[..., None] + _UNIT_ROOT_PRECISION * own_sums)

    def marginalise_effects(self, variance: FloatArray) -> EffectQuadratics:
        """Return the quadratics in the population's mean, if subjects deviate from it with `variance`."""
        marginal = EffectQuadratics(self.hessians.copy(), self.targets.copy())
        for channel, prior in enumerate(variance):
            free = np.flatnonzero(prior)
            cross = self.hessians[:, channel, free]
            gain = np.linalg.inv(cross[..., free] + np.diag(1 / prior[free])) @ cross
            marginal.hessians[:, channel] -= cross.mT @ gain
            marginal.targets[:, channel] -= np.vecmat(self.targets[:, channel, free], gain)
        return marginal


def estimate_coefficients(marginal: EffectQuadratics, population: LinearPopulation) -> tuple[FloatArray, FloatArray]:
    """Return each subject's most probable coefficients, and the standard errors of its effects.

    Args:
        marginal: The result of `marginalise_effects` for the variance of `population`.
    """
    variance = population.variance
    effects = population.mean + variance * (marginal.targets - np.matvec(marginal.hessians, population.mean))
    for column in (NOISE_SPLIT, DRIFT):  # move to the mean of the posterior that is truncated to positive values
        covariance = -variance * marginal.hessians[..., column] * variance[:, column, None]
        covariance[..., column] += variance[:, column]
        std = np.sqrt(covariance[..., column].clip(1e-30))
        inverse_mills_ratio = np.sqrt(2 / np.pi) / erfcx((-effects[..., column] / std / np.sqrt(2)).clip(-20, 1e3))
        effects += covariance * (inverse_mills_ratio / std)[..., None]
    unexplained = (1 - variance * np.diagonal(marginal.hessians, 0, 2, 3)).clip(0, 1)
    coefficients = np.matvec(population.basis, effects)
    coefficients[..., NOISE_SPLIT:] = coefficients[..., NOISE_SPLIT:].clip(0, MAX_NOISE_COEFFICIENTS)
    return coefficients, np.sqrt(variance * unexplained + (unexplained * population.mean_error) ** 2)


def limit_step(current: FloatArray, proposed: FloatArray) -> FloatArray:
    """Return the coefficients on the way to `proposed` at which no noise coefficient has moved implausibly far."""
    step = proposed - current
    limits = np.stack([np.ones(current.shape[:2]), 0.1 + current[..., DRIFT] / 2], -1)
    return np.asarray(current + step / np.maximum(abs(step[..., NOISE_SPLIT:]) / limits, 1).max(-1, keepdims=True))


def limit_growth_step(current: FloatArray, proposed: FloatArray, delays: int, series: EncodedSeries) -> FloatArray:
    """Return `proposed`, (rows, channels, parameters), with the step from `current` halved while it is explosive.

    This applies only to discrete or censored channels. Their values may say too little to hold back a predictor that
    grows, so the filter would overflow before the loss could reject the step.
    """
    if series.link is None or not series.link.has_point_masses.any():
        return proposed
    limited = proposed.copy()
    lengths = series.lengths if len(proposed) == len(series) else np.full(len(proposed), series.lengths.mean())
    rows = np.flatnonzero(abs(proposed[..., : delays * proposed.shape[1]]).sum(2).max(1) > 1)  # the others are stable
    rows = rows[compute_spectral_radii(proposed[rows], delays) > 1]
    max_radii = np.ones(len(proposed))
    radii, neutral_radii = compute_spectral_radii(current[rows], delays), 1 + _MAX_NEUTRAL_GROWTH / lengths[rows]
    max_radii[rows] = np.where(radii > neutral_radii, radii + _MAX_GROWTH_INCREASE / lengths[rows], neutral_radii)
    for _ in range(_MAX_HALVING_COUNT):
        rows = rows[compute_spectral_radii(limited[rows], delays) > max_radii[rows]]
        limited[rows] = (limited[rows] + current[rows]) / 2
    limited[rows] = current[rows]
    return limited


@attrs.frozen(eq=False)
class NoiseEstimates:
    """Each subject's own estimate of its noise, which matches the moments of its innovations.

    Attributes:
        variances: (subjects, channels).
        correlations: (subjects, channels, channels), like `counts`, the effective number of scored pairs.
        step_sizes: (subjects, channels), the fraction of the way from `previous_variances` that an update goes. It is
            below 1 for sites, whose estimates extrapolate.
    """

    variances: FloatArray
    correlations: FloatArray
    counts: FloatArray
    previous_variances: FloatArray
    step_sizes: FloatArray

    @classmethod
    def from_output(cls, output: LinearFilterOutput, parameters: LinearParameters) -> NoiseEstimates:
        """Return the estimates from a pass with `parameters`."""
        observed, expected, shares, counts = np.nan_to_num(output.correlations, posinf=0, neginf=0).swapaxes(0, 1)
        ratios = np.diagonal(observed / shares.clip(1e-9), 0, 1, 2).clip(1e-6)
        errors = (_divide_by_scales(observed, ratios) - expected) / counts.clip(1)
        correlations = _divide_by_scales(parameters.noise_covariance, parameters.noise_variance) + errors
        # A site shows only its share of an error in the variance.
        gains = np.diagonal(shares / counts.clip(1e-9), 0, 1, 2).clip(1)
        factors = (1 + gains * (ratios - 1)).clip(ratios / _MAX_EXTRAPOLATION, ratios * _MAX_EXTRAPOLATION)
        return cls(
            parameters.noise_variance * factors,
            build_covariance(correlations.clip(-1, 1), np.ones_like(factors)),
            counts * counts / shares.clip(1e-9),  # an unknown baseline takes the rest of a weak site's information
            parameters.noise_variance,
            (1 / gains).clip(_MIN_STEP_SIZE),
        )

    def shrink_to_population(self, covariance: FloatArray, weights: FloatArray) -> FloatArray:
        """Return each subject's noise covariance. For the arguments, see `LinearPopulation.noise_weights`."""
        counts = np.diagonal(self.counts, 0, 1, 2)
        variances = (counts * self.variances + weights[:-1] * covariance.diagonal()) / (counts + weights[:-1])
        variances = variances**self.step_sizes * self.previous_variances ** (1 - self.step_sizes)
        typical = _divide_by_scales(covariance, covariance.diagonal())
        correlations = typical + self.counts / (self.counts + weights[-1]) * (self.correlations - typical)
        return build_covariance(correlations, variances)


def build_covariance(correlations: FloatArray, variances: FloatArray) -> FloatArray:
    """Return positive definite matrices with `variances`, (..., channels), and about the given `correlations`."""
    is_diagonal = np.eye(variances.shape[-1], dtype=bool)
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(is_diagonal, 1, correlations))
    matrices = eigenvectors * eigenvalues.clip(_MIN_CORRELATION_EIGENVALUE)[..., None, :] @ eigenvectors.mT
    return _divide_by_scales(matrices, np.diagonal(matrices, 0, -2, -1) / variances.clip(_MIN_NOISE_VARIANCE))


def _divide_by_scales(matrices: FloatArray, variances: FloatArray) -> FloatArray:
    return np.asarray(matrices / np.sqrt(variances[..., None] * variances[..., None, :]))
