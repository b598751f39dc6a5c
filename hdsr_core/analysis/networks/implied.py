"""The networks that a stochastic field implies for a stated interval, if it was fitted on exact times."""

from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np
import torch
from scipy.linalg import expm, solve_continuous_lyapunov

from hdsr_core.analysis.networks.mixed_model import Estimate
from hdsr_core.analysis.networks.partial_correlations import correlate_means, to_partial_correlations
from hdsr_core.errors import DataError
from hdsr_core.interfaces.state_space import NoiseVariances
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.state_space_results import StateSpaceResults, WeightPosterior
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.linear_algebra import compute_square_roots

MAX_SAMPLED_SUBJECTS = 2000

_DIFFERENCE_STEP = 1e-2
"""Derivatives in the weights are central differences over this fraction of a standard error."""

_SHORT_INTERVAL = 1e-6
_MIN_DECAY_RATE = 1e-4
"""Per model step. A slower mode has no stationary variance, and gets that of this rate."""


class _Regression(NamedTuple):
    """The regression of the observed channels on their earlier values, in model units. Arrays are (rows, to, from)."""

    coefficients: FloatArray
    residual_covariances: FloatArray
    covariances: FloatArray

    @property
    def fisher_z(self) -> FloatArray:
        """Of the residuals' partial correlations, (rows, pairs), in the order of `numpy.triu_indices`."""
        correlations = to_partial_correlations(np.linalg.inv(self.residual_covariances))
        return np.asarray(np.arctanh(correlations[:, *np.triu_indices(correlations.shape[1], 1)]))


@attrs.frozen(kw_only=True, eq=False)
class ImpliedNetworks:
    """The networks at a lag of `step_count` model steps. A nonlinear field is linearised over the range of the data."""

    fitted: FittedModel
    results: StateSpaceResults
    posterior: WeightPosterior
    step_count: float

    @classmethod
    def from_fitted(cls, fitted: FittedModel, lag: float) -> ImpliedNetworks:
        """Return the networks at `lag`, in the data's time unit. Raise DataError for deterministic dynamics."""
        if fitted.model.problem.deterministic or not isinstance(fitted.own, StateSpaceResults) or not fitted.posterior:
            raise DataError(
                "With exact times, a network describes a noise-driven process, but this model is deterministic.",
                fix="use `estimate_coefficients` or `mean_jacobian`, or fit with `trainer.dynamics=stochastic`.",
            )
        if np.isnan(fitted.own.weight_standard_errors).any():
            raise DataError("Virtual subjects (`at`) have no network.", fix="use `analysis.mean_jacobian`.")
        return cls(fitted=fitted, results=fitted.own, posterior=fitted.posterior, step_count=lag / fitted.step_time)

    @cached_property
    def _weights(self) -> FlatWeights:
        return FlatWeights.from_model(self.fitted.model)

    def _linearize_field(self, departures: FloatArray, subjects: slice | IntArray) -> FloatArray:
        """Return the drift matrices, (rows, latent, latent), by secants across the values of `subjects`."""
        model = self.fitted.model
        results = self.results.select_rows(subjects)
        padding = (0, model.state_size - model.problem.channels)
        centre = np.pad(np.median((results.mean - results.offset) / results.scale, 0), padding)
        std = np.pad(np.median(results.std / results.scale, 0).clip(1e-2), padding, constant_values=1)
        offsets = np.sqrt(3) * np.diag(std)  # a cubic's secant is then its mean slope under a Gaussian
        z = torch.tensor(centre + np.vstack([offsets, -offsets])).expand(len(departures), -1, -1)
        w = model.config.model.constrain(self._weights.to_raw_weights(departures), model.problem)
        intervals = z.new_full(z.shape[:2], _SHORT_INTERVAL)
        advanced = model.config.model.advance(w, z, z.new_zeros(*z.shape[:2], model.problem.inputs), intervals)
        upper, lower = np.split((advanced - z).numpy() / _SHORT_INTERVAL, 2, 1)
        return np.asarray((upper - lower).mT / (2 * offsets.diagonal()))

    def _regress(self, departures: FloatArray, noise: NoiseVariances, subjects: slice | IntArray) -> _Regression:
        """Return the regression under each row of `departures`. `noise` has one row, or as many."""
        drifts = self._linearize_field(departures, subjects)
        identity = np.eye(drifts.shape[1])
        drifts -= (np.linalg.eigvals(drifts).real.max(1) + _MIN_DECAY_RATE).clip(0)[:, None, None] * identity
        padding = (0, len(identity) - noise.process.shape[1])
        diffusions = np.broadcast_to(np.pad(noise.process_covariance, ((0, 0), padding, padding)), drifts.shape)
        stationary = np.array([solve_continuous_lyapunov(*pair) for pair in zip(drifts, -diffusions, strict=True)])
        size = noise.observation.shape[1]
        covariances = stationary[:, :size, :size] + noise.observation[:, None] * np.eye(size)
        lagged = (expm(drifts * self.step_count) @ stationary)[:, :size, :size]
        coefficients = np.linalg.solve(covariances, lagged.mT).mT
        return _Regression(coefficients, covariances - coefficients @ lagged.mT, covariances)

    def _perturb(self, subject_index: int | None, directions: FloatArray | None = None) -> _Regression:
        """Return the regression of a subject or the population, and then after plus and minus small perturbations.

        Args:
            directions: (directions, columns), in the estimated departures; by default a root of their covariance.
        """
        posterior = self.posterior
        if subject_index is None:
            subjects = slice(None)
            centre: FloatArray = np.zeros((1, len(self._weights.scales)))
            centre[0, posterior.weight_indices] = posterior.mean
            noise = posterior.noise
            root = compute_square_roots(posterior.covariance)
        else:
            subjects = slice(subject_index, subject_index + 1)
            centre = self._weights.expand_codes(self.results.code[subjects])
            noise = self.results.noise.select_rows(subjects)
            root = compute_square_roots(posterior.subject_correlation) * self.results.weight_standard_errors[subjects]
        steps = _DIFFERENCE_STEP * (root if directions is None else directions)
        departures = np.repeat(centre, 1 + 2 * len(steps), 0)
        departures[1:, posterior.weight_indices] += np.vstack([steps, -steps])
        return self._regress(departures, noise, subjects)

    def _get_edge_scales(self, subject_index: int | None) -> FloatArray:
        slopes = self.fitted.log_scale.compute_slopes(self.results)
        scale = np.median(slopes, 0) if subject_index is None else slopes[subject_index]
        return np.outer(scale, 1 / scale)

    def estimate_temporal(self, subject_index: int | None) -> Estimate:
        """Return the coefficients, (to, from), in the data's units."""
        coefficients = self._perturb(subject_index).coefficients
        estimate = Estimate(coefficients[0], _compute_spread(coefficients), np.array(np.inf))
        return estimate.rescale(self._get_edge_scales(subject_index))

    def compute_temporal_sd(self) -> FloatArray:
        """Return the standard deviation of the true coefficients between subjects, (to, from), under their prior."""
        codes = np.eye(1 + self.fitted.model.code_size, self.fitted.model.code_size, -1)
        departures = self._weights.expand_codes(codes[np.append(0, 1 + self.posterior.code_indices)])
        directions = (departures[1:] - departures[0])[:, self.posterior.weight_indices]
        return _compute_spread(self._perturb(None, directions).coefficients) * self._get_edge_scales(None)

    @cached_property
    def _sampled_indices(self) -> IntArray:
        return np.random.default_rng(0).permutation(len(self.results))[:MAX_SAMPLED_SUBJECTS]

    def _regress_subjects(self) -> _Regression:
        """Return the regression of each of `_sampled_indices`."""
        results = self.results.select_rows(self._sampled_indices)
        return self._regress(self._weights.expand_codes(results.code), results.noise, slice(None))

    def estimate_contemporaneous(self, subject_index: int | None) -> tuple[Estimate, FloatArray]:
        """Return Fisher's z, (pairs,), of the residuals' partial correlations, and its deviation between subjects."""
        channel_count = len(self.fitted.channels)
        counts = self.results.residual_count / channel_count
        perturbed = self._perturb(subject_index).fisher_z
        variance = _compute_spread(perturbed) ** 2
        if subject_index is not None:
            variance += 1 / max(counts[subject_index] - channel_count - 1, 1)
            return Estimate(perturbed[0], np.sqrt(variance), np.array(np.inf)), np.zeros_like(variance)
        values = self._regress_subjects().fisher_z
        shares = (counts[self._sampled_indices] + 1e-9) / (counts[self._sampled_indices] + 1e-9).sum()
        mean = shares @ values
        sampling_variance = 1 / max(counts[self._sampled_indices].sum(), 1)
        between_variance = (shares @ (values - mean) ** 2 - len(values) * sampling_variance).clip(0)
        variance += sampling_variance + between_variance * (shares @ shares)
        return Estimate(mean, np.sqrt(variance), np.array(np.inf)), np.sqrt(between_variance)

    def estimate_between(self) -> Estimate:
        """Return Fisher's z of the partial correlations of the subjects' true means; see `correlate_means`.

        The sampling error of a mean is taken as that of samples at the typical interval.
        """
        results = self.results.select_rows(self._sampled_indices)
        coefficients, _, covariances = attrs.evolve(self, step_count=1.0)._regress_subjects()
        sums = np.linalg.solve(np.eye(coefficients.shape[1]) - coefficients, covariances)
        scales = np.median(results.scale, 0)
        ratios = results.scale / scales
        long_run = (sums + sums.mT - covariances) * ratios[:, None] * ratios[..., None]
        return correlate_means(results.mean / scales, results.observation_count, long_run, np.arange(len(results)))


def _compute_spread(values: FloatArray) -> FloatArray:
    """Return the standard deviation by the delta method, from a statistic of the rows that `_perturb` returns."""
    upper, lower = np.split(values[1:], 2)
    return np.asarray(np.sqrt(((upper - lower) ** 2).sum(0)) / (2 * _DIFFERENCE_STEP))
