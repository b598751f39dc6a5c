"""Likelihoods of continuous channels, with optional censoring at bounds."""

import abc
from typing import ClassVar, Self, final

import attrs
import numpy as np
from scipy import special

from hdsr_core.components.likelihoods.intervals import (
    LOG_SQRT_2PI,
    combine_mixture,
    condition_on_interval,
    fit_censored_normal,
)
from hdsr_core.data.support import Support
from hdsr_core.interfaces.component import option
from hdsr_core.interfaces.likelihood import InitialEstimate, Likelihood, Predictive, Sites, get_quadrature_rule
from hdsr_core.utils.array_types import FloatArray

_MAX_EXPONENT = 150.0
_MIXTURE_NODE_COUNT = 24

type PartialMoments = tuple[FloatArray, FloatArray, FloatArray]


@attrs.frozen(kw_only=True)
class CensoredLikelihood(Likelihood):
    """A value whose link is the predictor plus symmetric noise. The first parameter is the noise's log scale.

    Attributes:
        lower: A bound at which all smaller values are recorded, if any; and `upper` likewise for larger ones.
    """

    _residual_noise: ClassVar[float] = 1e-5
    """The noise's scale relative to that of a predictor which has Gaussian noise of its own."""

    lower: float | None = None
    upper: float | None = None

    def __attrs_post_init__(self) -> None:
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError(f"`lower` is {self.lower}, but must be below `upper`, which is {self.upper}")

    @property
    def support(self) -> Support:
        if not self._is_censored:
            return Support()
        lower = -np.inf if self.lower is None else self.lower
        return Support(kind="bounded", lower=lower, upper=np.inf if self.upper is None else self.upper)

    @property
    def parameter_count(self) -> int:
        return 1

    def adapt(self, support: Support, values: FloatArray) -> Self:
        bounds = {"lower": support.lower, "upper": support.upper}
        return self.fill(**{name: bound for name, bound in bounds.items() if np.isfinite(bound)})

    def apply_link(self, values: FloatArray, parameters: FloatArray) -> FloatArray:
        return values

    def initialize(self, values: FloatArray) -> InitialEstimate:
        linked = self.apply_link(values, np.zeros(self.parameter_count))
        location, scale = float(linked.mean()), float(linked.std()) or 1.0
        is_interior = ~self._is_at_bound(values)
        if not is_interior.all() and np.unique(linked[is_interior]).size > 2:
            is_lower = values == self.lower
            standardised = (linked - location) / scale
            shift, factor = fit_censored_normal(
                *(standardised[x] for x in (is_interior, is_lower, ~is_interior & ~is_lower))
            )
            location, scale = location + scale * shift, scale * factor
        return InitialEstimate(location, scale, np.array([np.log(0.7 * scale), 1.0])[: self.parameter_count])

    def initialize_with_noisy_predictor(self, values: FloatArray) -> InitialEstimate:
        parameters = np.array([np.log(self._residual_noise), 0.0])[: self.parameter_count]
        return self.initialize(values)._replace(parameters=parameters)

    def scale_noise(self, parameters: FloatArray, factors: FloatArray) -> FloatArray:
        return np.asarray(parameters + np.log(factors)[..., None] * np.eye(self.parameter_count)[0])

    def widen(self, support: Support, parameters: FloatArray) -> tuple[Likelihood, FloatArray]:
        lower = None if self.lower is None or support.lower < self.lower else self.lower
        upper = None if self.upper is None or support.upper > self.upper else self.upper
        return attrs.evolve(self, lower=lower, upper=upper), parameters

    def compute_predictive(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Predictive:
        linked = self.apply_link(values, parameters)
        return self._condition_on_values(values, linked, mean, variance, np.exp(2 * parameters[..., 0]))

    def _condition_on_values(
        self, values: FloatArray, linked: FloatArray, mean: FloatArray, variance: FloatArray, noise_variance: FloatArray
    ) -> Predictive:
        """Return `compute_predictive` under Gaussian noise of `noise_variance`. `linked` is the link of `values`."""
        values, linked, mean, variance, noise_variance = np.broadcast_arrays(
            values, linked, mean, variance, noise_variance
        )
        total_variance = variance + noise_variance
        errors = linked - mean
        gains = variance / total_variance
        log_density = -(errors**2 / total_variance + np.log(total_variance)) / 2 - LOG_SQRT_2PI
        result = Predictive._make(
            map(
                np.asarray,
                (log_density + self._compute_log_slope(values), mean + gains * errors, gains * noise_variance),
            )
        )
        if self._is_censored:
            mask = self._is_at_bound(values)
            is_lower = values[mask] == self.lower
            interval = np.where(is_lower, -np.inf, linked[mask]), np.where(is_lower, linked[mask], np.inf)
            censored = condition_on_interval(*interval, mean[mask], variance[mask], noise_variance[mask])
            for array, part in zip(result, censored, strict=True):
                array[mask] = part
        return result

    def compute_log_probability(self, values: FloatArray, predictor: FloatArray, parameters: FloatArray) -> FloatArray:
        log_scale = parameters[..., 0]
        residuals = (self.apply_link(values, parameters) - predictor) * np.exp(-log_scale)
        result = np.asarray(
            self._compute_log_density(residuals, parameters) - log_scale + self._compute_log_slope(values)
        )
        for bound, sign in ((self.lower, 1), (self.upper, -1)):
            if bound is not None:
                mask = np.broadcast_to(sign * values <= sign * bound, result.shape)
                selected = np.broadcast_to(parameters, (*result.shape, self.parameter_count))[mask]
                result[mask] = self._compute_log_cdf(sign * residuals[mask], selected)
        return result

    def compute_moments(self, predictor: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, variance = self._compute_uncensored_moments(predictor, parameters)
        if not self._is_censored:
            return mean, variance
        square: FloatArray = variance + mean**2
        if self.upper is not None:
            mass, mean, square = self._compute_partial_moments(self.upper, predictor, parameters)
            mean, square = mean + self.upper * (1 - mass), square + self.upper**2 * (1 - mass)
        if self.lower is not None:
            mass, first, second = self._compute_partial_moments(self.lower, predictor, parameters)
            mean, square = mean - first + self.lower * mass, square - second + self.lower**2 * mass
        return self.support.project(mean), np.maximum(square - mean**2, 0.0)

    def sample(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        return self.support.project(self._sample_uncensored(predictor, parameters, rng))

    @property
    def _is_censored(self) -> bool:
        return self.lower is not None or self.upper is not None

    def _is_at_bound(self, values: FloatArray) -> np.ndarray:
        return np.isin(values, [bound for bound in (self.lower, self.upper) if bound is not None])

    def _compute_weighted_sites(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray, precision: FloatArray
    ) -> Sites:
        """Return sites of `precision` at the link of the uncensored values, and sites by quadrature at the others."""
        values, mean, variance, precision = np.broadcast_arrays(values, mean, variance, precision)
        sites = Sites(precision.copy(), np.asarray(precision * self.apply_link(values, parameters)))
        if self._is_censored:
            mask = self._is_at_bound(values)
            selected = np.broadcast_to(parameters, (*mask.shape, self.parameter_count))[mask]
            sites.precision[mask], sites.shift[mask] = Likelihood.compute_sites(
                self, values[mask], mean[mask], variance[mask], selected
            )
        return sites

    def compute_sites(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Sites:
        return self._compute_weighted_sites(values, mean, variance, parameters, np.exp(-2 * parameters[..., 0]))

    def _compute_log_density(self, residuals: FloatArray, parameters: FloatArray) -> FloatArray:
        """Return the log-density of standardised noise; by default Gaussian, like `_compute_log_cdf`."""
        return np.asarray(-0.5 * residuals**2 - LOG_SQRT_2PI)

    def _compute_log_cdf(self, residuals: FloatArray, parameters: FloatArray) -> FloatArray:
        return np.asarray(special.log_ndtr(residuals))

    def _compute_log_slope(self, values: FloatArray) -> FloatArray:
        """Return the log of the link's derivative."""
        return np.zeros(())

    @abc.abstractmethod
    def _compute_uncensored_moments(
        self, predictor: FloatArray, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance before censoring."""

    @abc.abstractmethod
    def _compute_partial_moments(self, bound: float, predictor: FloatArray, parameters: FloatArray) -> PartialMoments:
        """Return the integrals of 1, of the uncensored value and of its square, over the values below `bound`."""

    @abc.abstractmethod
    def _sample_uncensored(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return a random value before censoring."""


@final
@attrs.frozen(kw_only=True)
class Gaussian(CensoredLikelihood):
    """The predictor plus Gaussian noise, whose log standard deviation is the parameter."""

    def compute_expected_value(self, mean: FloatArray, variance: FloatArray, parameters: FloatArray) -> FloatArray:
        return self.compute_moments(mean, _add_variance(parameters, variance))[0]

    def compute_expected_log_probability(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        if self._is_censored:
            return super().compute_expected_log_probability(values, mean, variance, parameters)
        return np.asarray(
            self.compute_log_probability(values, mean, parameters) - 0.5 * variance * np.exp(-2 * parameters[..., 0])
        )

    def update_parameters(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray, weights: FloatArray
    ) -> FloatArray:
        if self._is_censored:
            return super().update_parameters(values, mean, variance, parameters, weights)
        # The current variance counts as one sample, so that a channel without samples keeps it.
        square_sum = (weights * ((values - mean) ** 2 + variance)).sum(0) + np.exp(2 * parameters[:, 0])
        return 0.5 * np.log(square_sum / (weights.sum(0) + 1))[:, None]

    def _compute_uncensored_moments(
        self, predictor: FloatArray, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return predictor, np.exp(2 * parameters[..., 0]) + np.zeros_like(predictor)

    def _compute_partial_moments(self, bound: float, predictor: FloatArray, parameters: FloatArray) -> PartialMoments:
        scale = np.exp(parameters[..., 0])
        limit = (bound - predictor) / scale
        mass, density = special.ndtr(limit), np.exp(self._compute_log_density(limit, parameters))
        return _transform_moments((mass, -density, mass - limit * density), predictor, scale)

    def _sample_uncensored(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        return rng.normal(predictor, np.exp(parameters[..., 0]))


@final
@attrs.frozen(kw_only=True)
class StudentT(CensoredLikelihood):
    """The predictor plus heavy-tailed noise. The second parameter is the log of the degrees of freedom beyond 2."""

    has_heavy_tails: ClassVar[bool] = True
    _residual_noise: ClassVar[float] = 0.1

    @property
    def parameter_count(self) -> int:
        return 2

    def compute_predictive(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Predictive:
        """Integrate the Gaussian scale mixture by the trapezoidal rule in the log of its precision.

        The posterior of an outlier has two modes, so no quadrature in the predictor fits it.
        """
        shape = _get_degrees_of_freedom(parameters) / 2
        noise_variance = np.exp(2 * parameters[..., 0])
        errors = np.broadcast_arrays((values - mean) ** 2 / noise_variance, variance)[0]
        highest = np.log1p(5 / np.sqrt(shape) + 5 / shape)
        lowest = -np.log1p(errors / (2 * shape)) - 4 / np.sqrt(shape) - 3 / shape
        step = (highest - lowest) / (_MIXTURE_NODE_COUNT - 1)
        log_precisions = lowest + np.multiply.outer(np.arange(_MIXTURE_NODE_COUNT), step)
        precisions = np.exp(log_precisions)
        log_weights, means, variances = self._condition_on_values(
            values, values, mean, variance, noise_variance / precisions
        )
        log_weights += shape * (log_precisions - precisions + np.log(shape)) - special.gammaln(shape) + np.log(step)
        return combine_mixture(Predictive(log_weights, means, variances))

    def compute_sites(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Sites:
        """Return the sites of the Gaussian scale mixture, whose precision is positive also for an outlier."""
        degrees = _get_degrees_of_freedom(parameters)
        precision = (degrees + 1) / (degrees * np.exp(2 * parameters[..., 0]) + (values - mean) ** 2 + variance)
        return self._compute_weighted_sites(values, mean, variance, parameters, precision)

    def compute_expected_log_probability(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        if self._is_censored:
            return super().compute_expected_log_probability(values, mean, variance, parameters)
        degrees = _get_degrees_of_freedom(parameters)
        factor = np.exp(-parameters[..., 0]) / np.sqrt(degrees)
        residuals, std = (values - mean) * factor, np.sqrt(variance) * factor
        rule = zip(*get_quadrature_rule(4), strict=True)
        penalty = sum(weight * np.log1p((residuals + node * std) ** 2) for node, weight in rule)
        return np.asarray(
            self.compute_log_probability(np.zeros(()), np.zeros(()), parameters) - (degrees + 1) / 2 * penalty
        )

    def _compute_log_density(self, residuals: FloatArray, parameters: FloatArray) -> FloatArray:
        degrees = _get_degrees_of_freedom(parameters)
        log_normalizer = 0.5 * np.log(degrees) + special.betaln(0.5, degrees / 2)
        return np.asarray(-(degrees + 1) / 2 * np.log1p(residuals**2 / degrees) - log_normalizer)

    def _compute_log_cdf(self, residuals: FloatArray, parameters: FloatArray) -> FloatArray:
        return np.asarray(np.log(np.maximum(special.stdtr(_get_degrees_of_freedom(parameters), residuals), 1e-300)))

    def _compute_uncensored_moments(
        self, predictor: FloatArray, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        degrees = _get_degrees_of_freedom(parameters)
        return predictor, np.exp(2 * parameters[..., 0]) * degrees / (degrees - 2) + np.zeros_like(predictor)

    def _compute_partial_moments(self, bound: float, predictor: FloatArray, parameters: FloatArray) -> PartialMoments:
        scale, degrees = np.exp(parameters[..., 0]), _get_degrees_of_freedom(parameters)
        limit = (bound - predictor) / scale
        mass = special.stdtr(degrees, limit)
        tail = (degrees + limit**2) * np.exp(self._compute_log_density(limit, parameters))
        moments = mass, -tail / (degrees - 1), (degrees * mass - limit * tail) / (degrees - 2)
        return _transform_moments(moments, predictor, scale)

    def _sample_uncensored(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        noise = rng.standard_t(_get_degrees_of_freedom(parameters), np.shape(predictor))
        return predictor + np.exp(parameters[..., 0]) * noise


@final
@attrs.frozen(kw_only=True)
class LogNormal(CensoredLikelihood):
    """`log(value + shift)` is the predictor plus Gaussian noise.

    Attributes:
        shift: With a positive shift, values are censored at 0, which gives a zero-inflated distribution. By default it
            is 0 for a channel without zeros, and otherwise grows with their share to the median positive value.
    """

    shift: float | None = option(least=0)

    @property
    def support(self) -> Support:
        if self.shift:
            return super().support
        return Support(kind="positive", lower=self.lower or 1e-300, upper=np.inf if self.upper is None else self.upper)

    def adapt(self, support: Support, values: FloatArray) -> Self:
        positive = values[values > 0]
        has_zeros = 0 < len(positive) < len(values)
        shift = float(np.quantile(positive, min(1 - len(positive) / len(values), 0.5))) if has_zeros else 0.0
        result = self.fill(shift=shift)
        lower = max(support.lower, 0.0)
        return CensoredLikelihood.adapt(
            result, attrs.evolve(support, lower=lower if lower or result.shift else -np.inf), values
        )

    def widen(self, support: Support, parameters: FloatArray) -> tuple[Likelihood, FloatArray]:
        return super().widen(attrs.evolve(support, lower=max(support.lower, 0.0)), parameters)

    def apply_link(self, values: FloatArray, parameters: FloatArray) -> FloatArray:
        return np.log(values + (self.shift or 0.0))

    def compute_expected_value(self, mean: FloatArray, variance: FloatArray, parameters: FloatArray) -> FloatArray:
        return self.compute_moments(mean, _add_variance(parameters, variance))[0]

    def _compute_log_slope(self, values: FloatArray) -> FloatArray:
        return -np.log(values + (self.shift or 0.0))

    def _compute_uncensored_moments(
        self, predictor: FloatArray, parameters: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        variance = np.minimum(np.exp(2 * parameters[..., 0]), _MAX_EXPONENT)
        mean = np.exp(np.minimum(predictor + variance / 2, _MAX_EXPONENT))
        return mean - (self.shift or 0.0), mean**2 * np.expm1(variance)

    def _compute_partial_moments(self, bound: float, predictor: FloatArray, parameters: FloatArray) -> PartialMoments:
        scale = np.exp(parameters[..., 0])
        limit = (np.log(max(bound + (self.shift or 0.0), 1e-300)) - predictor) / scale
        mass, first, second = (
            np.exp(power * predictor + (power * scale) ** 2 / 2 + special.log_ndtr(limit - power * scale))
            for power in range(3)
        )
        return _transform_moments((mass, first, second), np.array(-(self.shift or 0.0)), np.ones(()))

    def _sample_uncensored(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        exponent = rng.normal(predictor, np.exp(parameters[..., 0]))
        return np.exp(np.minimum(exponent, _MAX_EXPONENT)) - (self.shift or 0.0)


def _get_degrees_of_freedom(parameters: FloatArray) -> FloatArray:
    return 2 + np.exp(np.clip(parameters[..., 1], -3.0, 7.0))


def _add_variance(parameters: FloatArray, variance: FloatArray) -> FloatArray:
    """Return the parameters of Gaussian noise whose variance is larger by `variance`."""
    return 0.5 * np.log(np.exp(2 * parameters[..., 0]) + variance)[..., None]


def _transform_moments(moments: PartialMoments, location: FloatArray, scale: FloatArray) -> PartialMoments:
    """Return the partial moments of `location + scale * x`, from those of `x`."""
    mass, first, second = moments
    return mass, location * mass + scale * first, location**2 * mass + 2 * location * scale * first + scale**2 * second
