"""Likelihoods of counts. The predictor is the log of the mean."""

from typing import final

import attrs
import numpy as np
from scipy.special import betaln, gammaln

from hdsr_core.data.support import COUNT_SUPPORT, Support
from hdsr_core.interfaces.likelihood import InitialEstimate, Likelihood, Sites, get_quadrature_rule
from hdsr_core.utils.array_types import FloatArray

_MAX_LOG_RATE = 36.0  # NumPy samples Poisson counts up to about exp(43)


@attrs.frozen(kw_only=True)
class CountLikelihood(Likelihood):
    """A distribution on the natural numbers with a log link."""

    @property
    def support(self) -> Support:
        return COUNT_SUPPORT

    def apply_link(self, values: FloatArray, parameters: FloatArray) -> FloatArray:
        return np.log(values + 0.5)

    def initialize(self, values: FloatArray) -> InitialEstimate:
        return InitialEstimate(float(np.log((values.sum() + 0.5) / len(values))), 1.0, np.ones(self.parameter_count))

    def compute_expected_value(self, mean: FloatArray, variance: FloatArray, parameters: FloatArray) -> FloatArray:
        return _compute_rate(mean + variance / 2)


@final
@attrs.frozen(kw_only=True)
class Poisson(CountLikelihood):
    """Counts whose variance equals their mean."""

    def compute_log_probability(self, values: FloatArray, predictor: FloatArray, parameters: FloatArray) -> FloatArray:
        return self.compute_expected_log_probability(values, predictor, np.zeros(()), parameters)

    def compute_expected_log_probability(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        return np.asarray(
            values * np.minimum(mean, _MAX_LOG_RATE) - _compute_rate(mean + variance / 2) - gammaln(values + 1)
        )

    def compute_moments(self, predictor: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        rate = _compute_rate(predictor)
        return rate, rate

    def sample(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        return np.asarray(rng.poisson(_compute_rate(predictor)), float)

    def compute_sites(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Sites:
        rate = _compute_rate(mean + variance / 2)
        return _create_sites(values - rate, rate, mean)


@final
@attrs.frozen(kw_only=True)
class NegativeBinomial(CountLikelihood):
    """Overdispersed counts, of variance `mean + mean**2 / size`. The parameter is the log of `size`."""

    @property
    def parameter_count(self) -> int:
        return 1

    def compute_log_probability(self, values: FloatArray, predictor: FloatArray, parameters: FloatArray) -> FloatArray:
        return self._compute_log_terms(values, predictor, parameters, [(predictor, 1.0)])

    def compute_expected_log_probability(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        return self._compute_log_terms(values, mean, parameters, _list_weighted_nodes(mean, variance))

    def compute_sites(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Sites:
        size = _get_size(parameters)
        probability, slope = np.zeros(()), np.zeros(())
        for predictor, weight in _list_weighted_nodes(mean, variance):
            rate = _compute_rate(predictor)
            term = weight * rate / (rate + size)
            probability, slope = probability + term, slope + term * size / (rate + size)
        return _create_sites(values - (values + size) * probability, (values + size) * slope, mean)

    def _compute_log_terms(
        self, values: FloatArray, mean: FloatArray, parameters: FloatArray, nodes: list[tuple[FloatArray, float]]
    ) -> FloatArray:
        """Return the mean log-probability over the weighted predictors `nodes`, whose mean is `mean`."""
        size = _get_size(parameters)
        softplus = sum(weight * np.log1p(_compute_rate(predictor) / size) for predictor, weight in nodes)
        log_coefficient = -betaln(values + 1, size) - np.log(values + size)
        log_odds = np.minimum(mean, _MAX_LOG_RATE) - np.log(size)
        return np.asarray(log_coefficient + values * log_odds - (values + size) * softplus)

    def compute_moments(self, predictor: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        rate = _compute_rate(predictor)
        return rate, rate + rate**2 / _get_size(parameters)

    def sample(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        size = _get_size(parameters)
        rate = rng.gamma(size, _compute_rate(predictor) / size)
        return np.asarray(rng.poisson(np.minimum(rate, np.exp(_MAX_LOG_RATE))), float)


def _create_sites(gradient: FloatArray, curvature: FloatArray, mean: FloatArray) -> Sites:
    """Return sites whose precision is raised far from the optimum, where a Newton step in the log rate overshoots."""
    precision = np.maximum(curvature, np.abs(gradient) / 2 - 2)
    return Sites(precision, gradient + precision * mean)


def _list_weighted_nodes(mean: FloatArray, variance: FloatArray) -> list[tuple[FloatArray, float]]:
    std = np.sqrt(variance)
    return [(mean + node * std, float(weight)) for node, weight in zip(*get_quadrature_rule(5), strict=True)]


def _compute_rate(log_rate: FloatArray) -> FloatArray:
    return np.exp(np.minimum(log_rate, _MAX_LOG_RATE))


def _get_size(parameters: FloatArray) -> FloatArray:
    return np.exp(np.clip(parameters[..., 0], -8.0, 10.0))
