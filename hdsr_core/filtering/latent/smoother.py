"""The variational posterior of the latent states: Gaussian sites, alternated with a Kalman smoother or filter."""

import attrs
import numpy as np
from scipy.special import logsumexp

from hdsr_core.filtering.latent.kernels import run_information_smoother
from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.filtering.latent.sites import (
    Evidence,
    compute_expected_log_probabilities,
    compute_site_tiles,
    project_sites,
)
from hdsr_core.interfaces.latent import BasisModel
from hdsr_core.modeling.latent.parameters import LatentDynamics, Readouts, linearize_basis
from hdsr_core.utils.array_types import FloatArray, IntArray

_ITERATION_COUNT = 6
_DAMPING = 0.25
_INITIAL_VARIANCE = 0.1


@attrs.frozen(kw_only=True, eq=False)
class StatePosterior:
    """Gaussian estimates of the states, with one row per step.

    Attributes:
        means: (steps, latent), with their `covariances`.
        predicted_means: The means before each step's own values.
        extra_covariances: For a smoother, each state's covariance with the previous one, given the trial's drive. For
            a filter, the covariances of `predicted_means`.
        drive_probabilities: (steps, drives).
        divergences: (steps,), terms whose sum is the Kullback-Leibler divergence from the prior.
    """

    means: FloatArray
    covariances: FloatArray
    predicted_means: FloatArray
    extra_covariances: FloatArray
    drive_probabilities: FloatArray
    divergences: FloatArray


@attrs.frozen(eq=False)
class LatentSmoother:
    """Estimates the states of `series`, whose subjects have the rows of `dynamics.deviations`."""

    model: BasisModel
    dynamics: LatentDynamics
    series: LatentSeries

    def run(self, readouts: Readouts, *, smooths: bool = True) -> StatePosterior:
        """Return the posterior given all steps of each trial or, unless `smooths` is set, given those up to each step.

        The iterations have no tolerance, so that a filtered state does not depend on later values even through one.
        """
        step_count, size = self.series.step_count, len(self.dynamics.weights)
        means: FloatArray = np.zeros((step_count, size))
        covariances: FloatArray = np.broadcast_to(_INITIAL_VARIANCE * np.eye(size), (step_count, size, size))
        evidence: Evidence | None = None
        for _ in range(_ITERATION_COUNT):
            update = project_sites(compute_site_tiles(self.series, readouts, means, covariances), readouts, step_count)
            if evidence and self.model.is_linear and all(map(np.array_equal, update, evidence, strict=True)):
                break  # the sites of Gaussian channels are exact
            if evidence:
                for new, old in zip(update, evidence, strict=True):
                    new += _DAMPING * (old - new)
            evidence = update
            posterior = self.condition(evidence, means, covariances, smooths=smooths)
            means, covariances = posterior.means, posterior.covariances
        return posterior

    def compute_bounds(self, readouts: Readouts, posterior: StatePosterior) -> FloatArray:
        """Return terms, (steps,), whose sum is the evidence lower bound. A filter's bound each step's own."""
        terms = compute_expected_log_probabilities(self.series, readouts, posterior.means, posterior.covariances)
        return terms - posterior.divergences

    def condition(
        self,
        evidence: Evidence,
        means: FloatArray,
        covariances: FloatArray,
        *,
        smooths: bool = True,
        drive_indices: IntArray | None = None,
    ) -> StatePosterior:
        """Return the posterior given `evidence`, with the dynamics linearised about `means` and `covariances`.

        Args:
            drive_indices: (trials,), the drive of each trial if it is known. Otherwise the posterior is the Gaussian
                with the moments of the mixture over the drives.
        """
        dynamics, series = self.dynamics, self.series
        transitions, transition_indices, intercepts = self._linearize(means, covariances)
        drives = np.pad(dynamics.drives, ((0, 0), (0, 1), (0, 0)))
        phases = np.minimum(series.phases, drives.shape[1] - 1)
        if drive_indices is None:
            predicted = drives.swapaxes(0, 1).take(phases, 0) + intercepts[:, None]
        else:
            predicted = (drives[drive_indices[series.trial_indices], phases] + intercepts)[:, None].copy()
        chain_means, covariances, extras, log_normalizers = run_information_smoother(
            *evidence,
            transitions,
            transition_indices,
            predicted,
            np.array(dynamics.process_covariance),
            np.array(dynamics.initial_covariance),
            series.reset_mask,
            smooths,
        )
        probabilities = prior_probabilities = np.ones_like(log_normalizers)
        if predicted.shape[1] > 1:
            prior_probabilities, probabilities, log_normalizers = self._weigh_drives(log_normalizers, smooths)
        means = _collapse_mixture(chain_means, probabilities, covariances)
        return StatePosterior(
            means=means,
            covariances=covariances,
            predicted_means=_collapse_mixture(predicted, prior_probabilities, None if smooths else extras),
            extra_covariances=extras,
            drive_probabilities=probabilities,
            divergences=evidence.compute_expected_logs(means, covariances) - log_normalizers[:, 0],
        )

    def _linearize(self, means: FloatArray, covariances: FloatArray) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return transition matrices, the index of each step's, and the intercepts, (steps, latent), without drives."""
        series = self.series
        step_count, size = means.shape
        weights = self.dynamics.weights + self.dynamics.deviations
        terms, jacobians = linearize_basis(self.model, means, covariances)
        if terms.size:
            terms = np.roll(terms - (jacobians @ means[..., None])[..., 0], 1, 0)
        regressors = np.column_stack([np.ones(step_count), series.inputs, terms])
        intercepts = np.concatenate(
            [regressors[steps] @ own[:, size:].T for steps, own in zip(series.subject_steps, weights, strict=True)]
        )
        intercepts[series.reset_mask] = 0
        if not terms.size:
            return weights[:, :, :size].copy(), series.subject_indices, intercepts
        jacobians = np.roll(jacobians, 1, 0)
        transitions = [
            own[:, :size] + own[:, -terms.shape[1] :] @ jacobians[steps]
            for steps, own in zip(series.subject_steps, weights, strict=True)
        ]
        return np.concatenate(transitions), np.arange(step_count), intercepts

    def _weigh_drives(self, log_normalizers: FloatArray, smooths: bool) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the drives' probabilities before and after each step, and the mixture's log normalisers."""
        series = self.series
        sums = np.concatenate([part.cumsum(0) for part in np.split(log_normalizers, series.trial_starts[1:])])
        after = sums + np.log(self.dynamics.drive_probabilities)
        before = after - log_normalizers
        before_totals, after_totals = logsumexp(before, 1, keepdims=True), logsumexp(after, 1, keepdims=True)
        probabilities = np.exp(after - after_totals)
        if smooths:
            probabilities = probabilities[np.append(series.trial_starts[1:], 0)[series.trial_indices] - 1]
        return np.exp(before - before_totals), probabilities, after_totals - before_totals


def _collapse_mixture(means: FloatArray, probabilities: FloatArray, covariances: FloatArray | None) -> FloatArray:
    """Return the mean over the components of `means`, (steps, drives, latent). Add their spread to `covariances`."""
    if means.shape[1] == 1:
        return means[:, 0]
    mixture_means = probabilities[:, None] @ means
    if covariances is not None:
        spread = (means - mixture_means) * np.sqrt(probabilities)[..., None]
        covariances += spread.mT @ spread
    return mixture_means[:, 0]
