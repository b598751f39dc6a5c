"""The interface of a likelihood: the distribution of a channel's value, given its scalar linear predictor."""

import abc
import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import attrs
import numpy as np
from scipy.special import logsumexp

from hdsr_core.data.support import Support
from hdsr_core.interfaces.component import Component
from hdsr_core.utils.array_types import FloatArray

_NODE_COUNT = 8
_PREDICTIVE_NODE_COUNT = 16
_PREDICTIVE_ITERATION_COUNT = 6
_DIFFERENCE_STEP = 1e-5
_MAX_PARAMETER = 30.0


class Sites(NamedTuple):
    """Gaussian factors `exp(shift * predictor - precision * predictor**2 / 2)` that replace likelihood terms.

    A site acts like an observation `shift / precision` of the predictor, with variance `1 / precision`.
    """

    precision: FloatArray
    shift: FloatArray


class Predictive(NamedTuple):
    """The log-probability of a value under a Gaussian prior on its predictor, and the predictor's posterior moments."""

    log_probability: FloatArray
    mean: FloatArray
    variance: FloatArray


class InitialEstimate(NamedTuple):
    """A channel's typical predictor (`location`), the size of a significant change in it, and the `parameters`."""

    location: float
    scale: float
    parameters: FloatArray


@attrs.frozen(kw_only=True)
class Likelihood(Component):
    """The distribution of a channel's value, in the data's units, given its scalar linear predictor.

    Arguments are NumPy arrays that broadcast against each other. `values` are finite and on the support. `parameters`,
    such as a log standard deviation, are unconstrained, and have a further last axis of length `parameter_count`.
    A subclass needs only the abstract methods: the others default to Gauss-Hermite quadrature.
    """

    kind: ClassVar[str] = "likelihood"

    has_heavy_tails: ClassVar[bool] = False
    """Whether it explains outliers. They then enter the filter, but no mean, scale or initial regression."""

    @property
    def support(self) -> Support:
        """The values that have positive probability; by default all real numbers."""
        return Support()

    @property
    def parameter_count(self) -> int:
        """The number of fitted parameters per channel; by default 0."""
        return 0

    def adapt(self, support: Support, values: FloatArray) -> Self:
        """Return this likelihood with its options that are None chosen for a channel's `support` and `values`."""
        return self

    @abc.abstractmethod
    def apply_link(self, values: FloatArray, parameters: FloatArray) -> FloatArray:
        """Return a finite predictor under which each of `values` is typical. It only starts iterations."""

    @abc.abstractmethod
    def compute_log_probability(self, values: FloatArray, predictor: FloatArray, parameters: FloatArray) -> FloatArray:
        """Return the normalised log-probability, or log-density, of each of `values`."""

    @abc.abstractmethod
    def compute_moments(self, predictor: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of a value."""

    @abc.abstractmethod
    def sample(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return one random value for each element of `predictor`."""

    def initialize(self, values: FloatArray) -> InitialEstimate:
        """Return the estimate from which a fit to one channel's `values`, (samples,), starts."""
        parameters = np.zeros(self.parameter_count)
        predictor = self.apply_link(values, parameters)
        return InitialEstimate(float(predictor.mean()), float(predictor.std()) or 1.0, parameters)

    def initialize_with_noisy_predictor(self, values: FloatArray) -> InitialEstimate:
        """Return `initialize` for a model that adds Gaussian noise of its own to the predictor.

        Any noise of this likelihood that the model's can stand in for is small, and is a multiple of the predictor's
        standard deviation; see `scale_noise`.
        """
        return self.initialize(values)

    def scale_noise(self, parameters: FloatArray, factors: FloatArray) -> FloatArray:
        """Return `parameters` with any additive noise of the predictor multiplied by `factors`."""
        return parameters

    def widen(self, support: Support, parameters: FloatArray) -> tuple[Likelihood, FloatArray]:
        """Return a likelihood of the same predictor on the larger `support`, and its parameters, (parameter_count,).

        By default they are unchanged, and a value outside the support counts as the nearest one inside.
        """
        return self, parameters

    def compute_sites(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Sites:
        """Return the sites of `values`, given the current posterior `mean` and positive `variance` of each predictor.

        A site has the expected gradient and curvature of the log-probability. Alternating this method with a Gaussian
        smoother is conjugate-computation variational inference. The precision is never negative.
        """
        std = np.sqrt(variance)
        gradient, curvature = np.zeros(()), np.zeros(())
        for node, weight in zip(*get_quadrature_rule(_NODE_COUNT), strict=True):
            term = weight * self.compute_log_probability(values, mean + node * std, parameters)
            gradient = gradient + node * term  # by Stein's lemma
            curvature = curvature + (node**2 - 1) * term
        precision = np.maximum(-curvature / variance, 0.0)
        return Sites(precision, gradient / std + precision * mean)

    def compute_expected_log_probability(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        """Return the expectation of the log-probability over a Gaussian predictor: a term of the variational bound."""
        std = np.sqrt(variance)
        rule = zip(*get_quadrature_rule(_NODE_COUNT), strict=True)
        return np.asarray(sum(w * self.compute_log_probability(values, mean + x * std, parameters) for x, w in rule))

    def compute_expected_value(self, mean: FloatArray, variance: FloatArray, parameters: FloatArray) -> FloatArray:
        """Return the mean of a value whose predictor is Gaussian."""
        std = np.sqrt(variance)
        rule = zip(*get_quadrature_rule(_PREDICTIVE_NODE_COUNT), strict=True)
        return np.asarray(sum(weight * self.compute_moments(mean + node * std, parameters)[0] for node, weight in rule))

    def compute_predictive(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Predictive:
        """Condition a Gaussian prior on the predictor, of `mean` and positive `variance`, on each of `values`.

        The quadrature is centred on the posterior, so the likelihood may be far narrower than the prior.
        """
        precision, shift = self.compute_sites(values, self.apply_link(values, parameters), 1e-4 * variance, parameters)
        for _ in range(_PREDICTIVE_ITERATION_COUNT):
            spread = 1 / (1 / variance + precision)
            sites = self.compute_sites(values, spread * (mean / variance + shift), spread, parameters)
            precision, shift = 0.3 * precision + 0.7 * sites.precision, 0.3 * shift + 0.7 * sites.shift
        spread = 1 / (1 / variance + precision)
        centre = spread * (mean / variance + shift)
        nodes, weights = (
            np.expand_dims(x, tuple(range(1, centre.ndim + 1))) for x in get_quadrature_rule(_PREDICTIVE_NODE_COUNT)
        )
        points = centre + nodes * np.sqrt(spread)
        log_weights = np.log(weights) + 0.5 * (nodes**2 - (points - mean) ** 2 / variance + np.log(spread / variance))
        log_weights += np.stack([self.compute_log_probability(values, point, parameters) for point in points])
        log_probability = logsumexp(log_weights, 0)
        posterior = np.exp(log_weights - log_probability)
        posterior_mean = (posterior * points).sum(0)
        return Predictive(log_probability, posterior_mean, (posterior * (points - posterior_mean) ** 2).sum(0))

    def update_parameters(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Return parameters that do not lower each channel's expected log-probability; by default one scoring step.

        Args:
            values: (samples, channels), like the posterior `mean` and `variance` of their predictors.
            parameters: (channels, parameter_count), like the result.
            weights: (samples, channels): 1 for an observed value, and 0 for one to ignore.
        """
        if not self.parameter_count:
            return parameters

        def compute_terms(candidate: FloatArray) -> FloatArray:
            return weights * self.compute_expected_log_probability(values, mean, variance, candidate)

        return take_scoring_step(compute_terms, parameters)


def take_scoring_step(compute_terms: Callable[[FloatArray], FloatArray], parameters: FloatArray) -> FloatArray:
    """Return `parameters`, (channels, count), after a step that does not lower a channel's sum of log-probabilities.

    Args:
        compute_terms: Returns those, (samples, channels), for candidate parameters.
    """
    identity = np.eye(parameters.shape[1])
    terms = compute_terms(parameters)
    scores = np.stack([compute_terms(parameters + _DIFFERENCE_STEP * unit).T - terms.T for unit in identity], 1)
    scores /= _DIFFERENCE_STEP
    centred = scores - scores.mean(2, keepdims=True)
    step = np.linalg.solve(centred @ centred.mT + identity, scores.sum(2, keepdims=True))[..., 0]
    step /= np.maximum(np.abs(step).max(1, keepdims=True), 1.0)
    for _ in range(3):
        candidate = np.clip(parameters + step, -_MAX_PARAMETER, _MAX_PARAMETER)
        is_better = compute_terms(candidate).sum(0) >= terms.sum(0) - 1e-6
        if is_better.all():
            break
        step[~is_better] /= 3
    return np.where(is_better[:, None], candidate, parameters)


@functools.cache
def get_quadrature_rule(node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the nodes and weights of the Gauss-Hermite rule for the standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    return nodes, weights / weights.sum()
