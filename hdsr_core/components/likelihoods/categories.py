"""Likelihoods of binary channels and of rating scales."""

from typing import Self, final

import attrs
import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from hdsr_core.components.likelihoods.intervals import (
    combine_mixture,
    compute_interval_log_probability,
    condition_on_interval,
)
from hdsr_core.data.support import BINARY_SUPPORT, Support, find_grid_step
from hdsr_core.errors import OptionError
from hdsr_core.interfaces.component import option
from hdsr_core.interfaces.likelihood import InitialEstimate, Likelihood, Predictive
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_ORDINAL_LEVEL_COUNT = 32

_NOISY_PREDICTOR_SCALE = 16.0
"""The standard deviation of a predictor that has noise of its own, in units of the probit's noise."""

_LOGISTIC_WEIGHTS = (0.140609, 0.440885, 0.32123, 0.090509, 0.006767)
_LOGISTIC_VARIANCES = (1.03467, 2.1756, 4.27441, 7.89778, 14.37765)
"""The Gaussian scale mixture whose distribution function is within 0.1% of the logistic one, from -12 to 12."""


@final
@attrs.frozen(kw_only=True)
class Bernoulli(Likelihood):
    """Values of 0 or 1. The predictor is the log odds of 1."""

    @property
    def support(self) -> Support:
        return BINARY_SUPPORT

    def apply_link(self, values: FloatArray, parameters: FloatArray) -> FloatArray:
        return 2 * values - 1

    def initialize(self, values: FloatArray) -> InitialEstimate:
        return InitialEstimate(float(logit((values.sum() + 0.5) / (len(values) + 1))), 1.0, np.zeros(0))

    def initialize_with_noisy_predictor(self, values: FloatArray) -> InitialEstimate:
        probit = ndtri(expit(self.initialize(values).location))
        return InitialEstimate(float(_NOISY_PREDICTOR_SCALE * probit), _NOISY_PREDICTOR_SCALE, np.zeros(0))

    def compute_log_probability(self, values: FloatArray, predictor: FloatArray, parameters: FloatArray) -> FloatArray:
        return np.asarray(values * predictor - np.logaddexp(0.0, predictor))

    def compute_moments(self, predictor: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        probability = expit(predictor)
        return probability, probability * (1 - probability)

    def sample(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        return np.asarray(rng.random(np.shape(predictor)) < expit(predictor), float)

    def compute_predictive(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Predictive:
        """Integrate the logistic noise as a mixture of Gaussians, which holds for a prior of any width."""
        below, above = np.where(values > 0, 0, -np.inf), np.where(values > 0, np.inf, 0)
        parts = [condition_on_interval(below, above, mean, variance, each) for each in _LOGISTIC_VARIANCES]
        log_probabilities, means, variances = np.stack(parts, 1)
        log_weights = np.log(_LOGISTIC_WEIGHTS).reshape(-1, *[1] * (means.ndim - 1))
        return combine_mixture(Predictive(log_probabilities + log_weights, means, variances))

    def compute_expected_value(self, mean: FloatArray, variance: FloatArray, parameters: FloatArray) -> FloatArray:
        mixture = zip(_LOGISTIC_WEIGHTS, _LOGISTIC_VARIANCES, strict=True)
        return np.asarray(sum(weight * ndtr(mean / np.sqrt(variance + each)) for weight, each in mixture))

    def widen(self, support: Support, parameters: FloatArray) -> tuple[Likelihood, FloatArray]:
        if support.kind != "rating":
            return self, parameters
        probit = Ordinal(lower=0.0, upper=1.0, levels=2)
        return probit.widen(support, np.zeros(1))


@final
@attrs.frozen(kw_only=True)
class Ordinal(Likelihood):
    """Ordered probit: the level is the number of thresholds below the predictor plus standard normal noise.

    The parameters are the first threshold, and the logs of the distances between consecutive thresholds.

    Attributes:
        lower: The value of the lowest level, and `upper` that of the highest.
        levels: The number of evenly spaced levels.
    """

    lower: float | None = None
    upper: float | None = None
    levels: int | None = option(least=2, most=MAX_ORDINAL_LEVEL_COUNT)

    def __attrs_post_init__(self) -> None:
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError(f"`lower` is {self.lower}, but must be below `upper`, which is {self.upper}")

    @property
    def support(self) -> Support:
        if self.lower is None or self.upper is None or self.levels is None:
            raise ValueError("the options `lower`, `upper` and `levels` of an ordinal likelihood must have values")
        step = (self.upper - self.lower) / (self.levels - 1)
        return Support(kind="rating", lower=self.lower, upper=self.upper, step=step)

    @property
    def parameter_count(self) -> int:
        return (self.levels or 1) - 1

    def adapt(self, support: Support, values: FloatArray) -> Self:
        distinct = np.unique(values) if len(values) else np.arange(2.0)  # the fit reports an unobserved channel
        step = support.step or find_grid_step(distinct) or 1.0
        lower = self.lower if self.lower is not None else support.lower
        lower = float(lower if np.isfinite(lower) else distinct[0])
        upper = self.upper if self.upper is not None else support.upper
        upper = float(upper if np.isfinite(upper) else distinct[-1])
        level_count = self.levels or round((upper - lower) / step) + 1
        if lower >= upper or not 2 <= level_count <= MAX_ORDINAL_LEVEL_COUNT:
            raise OptionError(
                f"An ordinal likelihood has 2 to {MAX_ORDINAL_LEVEL_COUNT} levels, but values from {lower:g} to "
                f"{upper:g} in steps of {step:g} need {level_count}.",
                fix="choose another likelihood, or set its options `lower`, `upper` and `levels`.",
            )
        return self.fill(lower=lower, upper=upper, levels=level_count)

    def apply_link(self, values: FloatArray, parameters: FloatArray) -> FloatArray:
        below, above = self._get_interval(values, parameters)
        gap = _compute_mean_gap(parameters)
        return np.asarray(
            (np.where(np.isinf(below), above - gap, below) + np.where(np.isinf(above), below + gap, above)) / 2
        )

    def widen(self, support: Support, parameters: FloatArray) -> tuple[Likelihood, FloatArray]:
        own = self.support
        counts = np.array([own.lower - support.lower, support.upper - own.upper]) / own.step
        level_count = self.parameter_count + 1 + counts.sum()
        if support.step != own.step or not level_count <= MAX_ORDINAL_LEVEL_COUNT:
            return self, parameters
        lower_count, upper_count = counts.round().astype(int)
        gap = _compute_mean_gap(parameters)
        log_gaps = np.pad(parameters[1:], (lower_count, upper_count), constant_values=np.log(gap))
        widened = attrs.evolve(self, lower=support.lower, upper=support.upper, levels=round(level_count))
        return widened, np.append(parameters[0] - lower_count * gap, log_gaps)

    def initialize(self, values: FloatArray) -> InitialEstimate:
        counts = np.bincount(self._to_level_indices(values), minlength=self.levels or 0) + 0.5
        thresholds = 2**0.5 * ndtri(counts.cumsum()[:-1] / counts.sum())  # for a predictor of variance 1
        return InitialEstimate(0.0, 1.0, np.concatenate([thresholds[:1], np.log(np.diff(thresholds))]))

    def initialize_with_noisy_predictor(self, values: FloatArray) -> InitialEstimate:
        parameters = self.initialize(values).parameters
        factor = _NOISY_PREDICTOR_SCALE / 2**0.5
        return InitialEstimate(
            0.0, _NOISY_PREDICTOR_SCALE, np.append(parameters[0] * factor, parameters[1:] + np.log(factor))
        )

    def compute_log_probability(self, values: FloatArray, predictor: FloatArray, parameters: FloatArray) -> FloatArray:
        below, above = self._get_interval(values, parameters)
        return compute_interval_log_probability(below - predictor, above - predictor)

    def compute_predictive(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Predictive:
        return condition_on_interval(*self._get_interval(values, parameters), mean, variance, 1.0)

    def compute_moments(self, predictor: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        survival = ndtr(np.expand_dims(predictor, -1) - _compute_thresholds(parameters))
        mean = survival.sum(-1)
        square = survival @ (2.0 * np.arange(self.parameter_count) + 1)
        support = self.support
        return support.lower + support.step * mean, support.step**2 * np.maximum(square - mean**2, 0.0)

    def compute_expected_value(self, mean: FloatArray, variance: FloatArray, parameters: FloatArray) -> FloatArray:
        distances = np.expand_dims(mean, -1) - _compute_thresholds(parameters)
        survival = ndtr(distances / np.expand_dims(np.sqrt(1 + variance), -1))
        return np.asarray(self.support.lower + self.support.step * survival.sum(-1))

    def sample(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        level_indices = (np.expand_dims(rng.normal(predictor), -1) > _compute_thresholds(parameters)).sum(-1)
        return self.support.project(self.support.lower + self.support.step * level_indices)

    def _to_level_indices(self, values: FloatArray) -> IntArray:
        support = self.support
        return np.round((values - support.lower) / support.step).astype(np.int64)

    def _get_interval(self, values: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the thresholds below and above each of `values`, which are infinite at the ends of the scale."""
        thresholds = _compute_thresholds(parameters)
        infinity = np.full((*thresholds.shape[:-1], 1), np.inf)
        edges = np.concatenate([-infinity, thresholds, infinity], -1)
        row_starts = np.arange(0, edges.size, edges.shape[-1]).reshape(edges.shape[:-1])
        indices = row_starts + self._to_level_indices(values)
        return edges.take(indices), edges.take(indices + 1)


def _compute_mean_gap(parameters: FloatArray) -> FloatArray:
    """Return the mean distance between thresholds, which stands for the width of the outer levels."""
    if parameters.shape[-1] == 1:
        return np.full(parameters.shape[:-1], _NOISY_PREDICTOR_SCALE / 2)
    return np.asarray(np.exp(parameters[..., 1:]).mean(-1))


def _compute_thresholds(parameters: FloatArray) -> FloatArray:
    return np.concatenate([parameters[..., :1], np.exp(parameters[..., 1:])], -1).cumsum(-1)
