"""Variational EM for the read-outs and deviations of new subjects, with the shared dynamics frozen."""

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.filtering.latent.sites import compute_site_tiles, project_sites
from hdsr_core.filtering.latent.smoother import LatentSmoother
from hdsr_core.modeling.latent.parameters import LatentDynamics, ReadoutPrior, Readouts
from hdsr_core.training.latent.dynamics import TransitionStatistics, update_deviations, widen_deviation_prior
from hdsr_core.training.latent.initialization import Frame, initialize_states
from hdsr_core.training.latent.readouts import ReadoutQuadratics, step_towards, update_likelihood_parameters
from hdsr_core.training.latent.solver import INITIAL_STATE_VARIANCE
from hdsr_core.utils.array_types import FloatArray

_ROUND_COUNT = 20
_SHORT_ROUND_COUNT = 8
_MAX_FEW_SUBJECTS = 30
_NOISE_DECAY = 0.6


def fit_with_frozen_dynamics(
    smoother: LatentSmoother,
    channel_readouts: Readouts,
    is_known: NDArray[np.bool_],
    prior: ReadoutPrior,
    training_count: int,
) -> tuple[FloatArray, Readouts]:
    """Return the deviations of the subjects of the smoother's series, and the read-outs of its blocks.

    Args:
        channel_readouts: One row per channel. Those that `is_known` marks are the means of the read-outs' priors.
        training_count: The number of subjects that trained. With few, a new one may differ more than they do.
    """
    series = smoother.series
    size = len(smoother.dynamics.weights)
    dynamics = widen_deviation_prior(smoother.model, smoother.dynamics, series.inputs.shape[1], training_count)
    readouts = channel_readouts.select_rows(series.row_channels)
    prior_means, is_known_row = readouts.weights, is_known[series.row_channels]
    # A read-out that trained on one subject says nothing about how another's differs.
    variances = np.diag(prior.readout_variances) + (training_count == 1) * 0.1 * prior.channel_covariance
    precisions = np.linalg.inv([variances + prior.channel_covariance, variances])[is_known_row.astype(int)]
    is_free = ~is_known_row | (variances.max() > 1e-4)
    means: FloatArray = np.zeros((series.step_count, size))
    covariances: FloatArray = np.tile(INITIAL_STATE_VARIANCE * np.eye(size), (series.step_count, 1, 1))
    if starts_from_components := 2 * is_known_row.sum() < len(is_known_row):
        frame = Frame(
            transition=dynamics.weights[:, :size],
            loadings=channel_readouts.weights[:, :-1],
            path=_compute_mean_path(dynamics),
        )
        means = initialize_states(series, readouts, series.row_channels, np.random.default_rng(0), frame)
        means *= (1 - INITIAL_STATE_VARIANCE) ** 0.5
    for round_index in range(
        _ROUND_COUNT if is_free.any() or training_count <= _MAX_FEW_SUBJECTS else _SHORT_ROUND_COUNT
    ):
        for _ in range(3 if starts_from_components and not round_index else 1):
            tiles = compute_site_tiles(series, readouts, means, covariances)
            if is_free.any() and (round_index or starts_from_components):
                weights = ReadoutQuadratics.from_tiles(tiles, len(precisions), means, covariances).solve(
                    prior_means, precisions
                )
                readouts = step_towards(readouts, np.where(is_free[:, None], weights, prior_means))
        # Process noise that starts high lets the states follow the data until the deviations have caught up.
        noise = dynamics.process_covariance + INITIAL_STATE_VARIANCE * _NOISE_DECAY**round_index * np.eye(size)
        annealed = attrs.evolve(smoother, dynamics=attrs.evolve(dynamics, process_covariance=noise))
        evidence = project_sites(tiles, readouts, series.step_count)
        posterior = annealed.condition(evidence, means, covariances)
        drive_indices = posterior.drive_probabilities[series.trial_starts].argmax(1)
        if len(dynamics.drives) > 1:
            posterior = annealed.condition(evidence, means, covariances, drive_indices=drive_indices)
        means, covariances = posterior.means, posterior.covariances
        statistics = TransitionStatistics.from_moments(
            smoother.model, series, means, covariances, posterior.extra_covariances
        )
        dynamics = attrs.evolve(dynamics, deviations=update_deviations(statistics, dynamics, drive_indices)[0])
        if is_free.any():
            parameters = update_likelihood_parameters(
                series, readouts, means, covariances, channel_readouts.parameters[series.row_channels]
            )
            readouts = attrs.evolve(readouts, parameters=np.where(is_free[:, None], parameters, readouts.parameters))
    return dynamics.deviations, readouts


def _compute_mean_path(dynamics: LatentDynamics) -> FloatArray:
    """Return the trial average under the linear terms, (steps, latent); no step for a model without drives."""
    size = len(dynamics.weights)
    path = np.tensordot(dynamics.drive_probabilities, dynamics.drives, 1)
    for step in range(1, len(path)):
        path[step] += dynamics.weights[:, :size] @ path[step - 1] + dynamics.weights[:, size]
    return path[: len(path) * (len(path) > 1)]
