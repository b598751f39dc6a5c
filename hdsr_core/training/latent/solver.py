"""The rounds of variational EM, each of which updates the read-outs, the states and the dynamics once."""

import copy
from typing import Any

import attrs
import numpy as np

from hdsr_core.errors import OptionError
from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.filtering.latent.sites import (
    SiteTile,
    compute_expected_log_probabilities,
    compute_site_tiles,
    project_sites,
)
from hdsr_core.filtering.latent.smoother import LatentSmoother
from hdsr_core.interfaces.latent import BasisModel
from hdsr_core.interfaces.solver import RoundResult, RoundSolver
from hdsr_core.modeling.hierarchical_model import add_prefix, select_by_prefix
from hdsr_core.modeling.latent.parameters import LatentDynamics, ReadoutPrior, Readouts
from hdsr_core.training.latent import dynamics as dynamics_updates
from hdsr_core.training.latent.dynamics import TransitionStatistics, create_deviation_variances
from hdsr_core.training.latent.initialization import initialize_readouts, initialize_states
from hdsr_core.training.latent.readouts import (
    ReadoutQuadratics,
    create_readout_prior,
    step_towards,
    update_likelihood_parameters,
)
from hdsr_core.training.latent.rotation import estimate_rotations, sum_transition_moments
from hdsr_core.training.latent.velocities import initialize_with_velocities
from hdsr_core.utils.array_types import FloatArray, IntArray

INITIAL_STATE_VARIANCE = 0.2

_CLUSTERING_ROUND = 8
_PILOT_ROUND_COUNT = 3
_ROUNDS_FROM_ROTATION = 5  # it needs an accurate process noise, so it comes late
_MAX_ERROR_STEPS = 256  # per block


class VariationalSolver(RoundSolver):
    """One run of variational EM on `series`. `arrays` holds all that changes; see `Solver`."""

    def __init__(
        self, model: BasisModel, series: LatentSeries, *, shares_channels: bool, drive_count: int, seed: int
    ) -> None:
        """Estimate the initial states, read-outs and dynamics. Smooth signals get the better of two starts.

        Args:
            model: It has the option `latent`.
            shares_channels: Whether the read-outs of one channel in several blocks have a common prior mean.
        """
        assert model.latent is not None
        size = model.latent
        if drive_count > len(series.trial_starts):
            cause = f"`drives` is {drive_count}, but there are {len(series.trial_starts)} trials."
            raise OptionError(cause, fix="lower `trainer.drives`.")
        self.model, self.series, self._seed = model, series, seed
        channels = series.row_channels
        self.groups: IntArray = (
            np.unique(channels, return_inverse=True)[1] if shares_channels else np.arange(len(channels))
        )
        readouts = initialize_readouts(series, size)
        self._initial_parameters = readouts.parameters.copy()
        rng = np.random.default_rng(seed)
        states = initialize_states(series, readouts, self.groups, rng)
        alternative_states = initialize_with_velocities(series, readouts, self.groups, states, rng)
        self._start_from(states, readouts, drive_count)
        if alternative_states is not None:
            loss, arrays = self._run_pilot_rounds(), self.arrays
            self._start_from(alternative_states, readouts, drive_count)
            if self._run_pilot_rounds() > loss:
                self.arrays = arrays

    def _run_pilot_rounds(self) -> float:
        """Run `_PILOT_ROUND_COUNT` rounds as initialization. Return the loss, extrapolated by one further round."""
        try:
            losses = [self.run_round(2 * _CLUSTERING_ROUND).loss for _ in range(_PILOT_ROUND_COUNT)]
        except np.linalg.LinAlgError:
            return np.inf
        self.arrays["round_count"][...] = 0
        return 2 * losses[-1] - losses[-2]

    def _start_from(self, states: FloatArray, readouts: Readouts, drive_count: int) -> None:
        """Create `arrays`, with the read-outs and dynamics that fit the whitened `states`, (steps, latent)."""
        model, series, size = self.model, self.series, states.shape[1]
        means = states * (1 - INITIAL_STATE_VARIANCE) ** 0.5
        covariances = np.tile(INITIAL_STATE_VARIANCE * np.eye(size), (len(means), 1, 1))
        deviation_variances = create_deviation_variances(model, series.inputs.shape[1])
        shape = size, len(deviation_variances)
        dynamics = LatentDynamics(
            weights=np.zeros(shape),
            deviations=np.zeros((len(series.subject_steps), *shape)),
            deviation_variances=deviation_variances,
            process_covariance=0.1 * np.eye(size),
            initial_covariance=np.eye(size),
            drives=np.zeros((max(drive_count, 1), series.phases.max() + 1 if drive_count else 1, size)),
            drive_probabilities=np.full(max(drive_count, 1), 1 / max(drive_count, 1)),
        )
        self.arrays = {
            "means": means,
            "covariances": covariances,
            "drive_indices": np.zeros(len(series.trial_starts)),
            "round_count": np.zeros(1),
            **_to_arrays("dynamics", dynamics),
            **_to_arrays("readouts", copy.deepcopy(readouts)),
            **_to_arrays("prior", create_readout_prior(size)),
        }
        for _ in range(3):
            self._update_readouts()
        self._update_dynamics(0.8 * covariances)

    @property
    def dynamics(self) -> LatentDynamics:
        """Views of `arrays`, like `readouts` and `prior`."""
        return self._view(LatentDynamics, "dynamics")

    @property
    def readouts(self) -> Readouts:
        return self._view(Readouts, "readouts")

    @property
    def prior(self) -> ReadoutPrior:
        return self._view(ReadoutPrior, "prior")

    @property
    def drive_indices(self) -> IntArray:
        return self.arrays["drive_indices"].astype(np.int64)

    def resume_from(self, dynamics: LatentDynamics, readouts: Readouts, prior: ReadoutPrior) -> None:
        """Replace the initial estimates with these parameters, and with the states and drives that they give."""
        drives = np.zeros_like(self.dynamics.drives)
        drives[:, : dynamics.drives.shape[1]] = dynamics.drives[:, : drives.shape[1]]
        self._store("dynamics", attrs.evolve(dynamics, drives=drives))
        self._store("readouts", readouts)
        self._store("prior", prior)
        posterior = LatentSmoother(self.model, self.dynamics, self.series).run(readouts)
        self.arrays["means"][...], self.arrays["covariances"][...] = posterior.means, posterior.covariances
        self.arrays["drive_indices"][...] = posterior.drive_probabilities[self.series.trial_starts].argmax(1)
        self.arrays["round_count"][...] = _CLUSTERING_ROUND  # the trials are not clustered again

    def measure_fit(self) -> RoundResult:
        """Return no loss, and the error of predicting each channel by a constant."""
        return RoundResult(np.nan, self._measure_log_error(np.zeros_like(self.arrays["means"])))

    def run_round(self, remaining_count: int) -> RoundResult:
        """Run one round, and return the negative evidence lower bound per value and the one-step error."""
        series, arrays = self.series, self.arrays
        means, covariances = arrays["means"], arrays["covariances"]
        evidence = project_sites(self._update_readouts(), self.readouts, series.step_count)
        smoother = LatentSmoother(self.model, self.dynamics, series)
        posterior = smoother.condition(evidence, means, covariances, drive_indices=self.drive_indices)
        bound = compute_expected_log_probabilities(series, self.readouts, posterior.means, posterior.covariances).sum()
        loss = (posterior.divergences.sum() - bound) / series.value_count
        if not np.isfinite(loss):
            raise np.linalg.LinAlgError("the evidence lower bound is not finite")
        result = RoundResult(float(loss), self._measure_log_error(posterior.predicted_means))

        # Whitening fixes the basis of the states, which the data leave free, and speeds up EM.
        centre = posterior.means.mean(0)
        centred = posterior.means - centre
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred) + posterior.covariances.mean(0))
        whitener = axes / np.sqrt(variances) @ axes.T
        means[...] = centred @ whitener
        covariances[...] = whitener @ posterior.covariances @ whitener
        weights = self.readouts.weights
        weights[:, -1] += weights[:, :-1] @ centre
        weights[:, :-1] = weights[:, :-1] @ np.linalg.inv(whitener)
        self.dynamics.process_covariance[...] = whitener @ self.dynamics.process_covariance @ whitener
        arrays["round_count"] += 1
        if arrays["round_count"][0] == min(_CLUSTERING_ROUND, (arrays["round_count"][0] + remaining_count) // 2):
            self._cluster_trials(whitener, evidence.precisions.mean(0))
        lagged = whitener @ posterior.extra_covariances @ whitener
        if remaining_count == _ROUNDS_FROM_ROTATION and len(series.blocks) > 1 and self.model.is_linear:
            self._rotate_blocks(lagged)
        self._update_dynamics(lagged)
        return result

    def validate_arrays(self) -> None:
        """Raise ValueError if an array that indexes or scales others is out of range."""
        indices, dynamics = self.arrays["drive_indices"], self.dynamics
        if not ((indices >= 0) & (indices < len(dynamics.drives))).all():
            raise ValueError("a trial's drive is out of range")
        if (
            min(x.min() for x in (dynamics.deviation_variances, self.readouts.scales, self.prior.readout_variances))
            <= 0
        ):
            raise ValueError("a variance or a scale is not positive")

    def _update_readouts(self) -> list[SiteTile]:
        """Update the read-outs and their prior, and return the sites on which the update is based."""
        moments = self.arrays["means"], self.arrays["covariances"]
        if self.readouts.weights.any():
            self.readouts.parameters[...] = update_likelihood_parameters(
                self.series, self.readouts, *moments, self._initial_parameters
            )
        tiles = compute_site_tiles(self.series, self.readouts, *moments)
        weights, prior = ReadoutQuadratics.from_tiles(tiles, len(self.groups), *moments).solve_hierarchy(
            self.groups, self.prior
        )
        self._store("readouts", step_towards(self.readouts, weights))
        self._store("prior", prior)
        return tiles

    def _update_dynamics(self, lagged: FloatArray) -> None:
        moments = self.arrays["means"], self.arrays["covariances"]
        indices = self.drive_indices
        statistics = TransitionStatistics.from_moments(self.model, self.series, *moments, lagged)
        dynamics = dynamics_updates.update_population(statistics, self.dynamics, indices)
        if len(dynamics.deviations) > 1:
            deviations, variances = dynamics_updates.update_deviations(statistics, dynamics, indices)
            mean = deviations.mean(0)
            dynamics = attrs.evolve(
                dynamics, weights=dynamics.weights + mean, deviations=deviations - mean, deviation_variances=variances
            )
        covariance = dynamics_updates.update_process_covariance(statistics, dynamics, indices)
        dynamics = attrs.evolve(dynamics, process_covariance=covariance)
        self._store("dynamics", dynamics_updates.update_initial_states(self.series, *moments, dynamics, indices))

    def _rotate_blocks(self, lagged: FloatArray) -> None:
        """Apply `estimate_rotations` to each subject's states, their `lagged` covariances, read-outs and map."""
        series, dynamics, loadings = self.series, self.dynamics, self.readouts.weights[:, :-1]
        means, covariances = self.arrays["means"], self.arrays["covariances"]
        size, drive_length = means.shape[1], dynamics.drives.shape[1]
        cells = self.drive_indices[series.trial_indices] * drive_length + np.minimum(series.phases, drive_length - 1)
        moments = sum_transition_moments(series, means, covariances, lagged, cells)
        rotations = estimate_rotations(series, moments, loadings, self.groups)
        for block, rotation, deviation in zip(series.blocks, rotations, dynamics.deviations, strict=True):
            means[block.steps] @= rotation
            loadings[block.rows] @= rotation
            for matrices in (covariances, lagged):
                matrices[block.steps] = rotation.T @ matrices[block.steps] @ rotation
            weights = rotation.T @ (dynamics.weights + deviation)
            weights[:, :size] @= rotation
            deviation[...] = weights - dynamics.weights

    def _cluster_trials(self, whitener: FloatArray, information: FloatArray) -> None:
        """Assign the trials to the drives by k-means on their paths, in the metric of the read-outs' `information`."""
        from sklearn.cluster import KMeans

        series, drives = self.series, self.dynamics.drives
        if len(drives) == 1:
            return
        variances, axes = np.linalg.eigh(information)
        paths = np.full((len(series.trial_starts), *drives.shape[1:]), np.nan)
        paths[series.trial_indices, series.phases] = self.arrays["means"] @ np.linalg.solve(
            whitener, axes * variances.clip(0) ** 0.5
        )
        features = np.nan_to_num(paths - np.nanmean(paths, 0)).reshape(len(paths), -1)
        labels = KMeans(len(drives), n_init=4, random_state=self._seed % 2**32).fit_predict(features)
        self.arrays["drive_indices"][...] = labels
        self.dynamics.drive_probabilities[...] = (np.bincount(labels, minlength=len(drives)) + 0.5) / (
            len(labels) + len(drives) / 2
        )

    def _measure_log_error(self, predicted_states: FloatArray) -> float:
        """Return the log RMSE, in units of each channel's standard deviation, on evenly spaced steps."""
        error_sum, variance_sum = np.zeros((2, len(self.groups)))
        for block in self.series.blocks:
            if block.values.size:
                stride = 1 + len(block.values) // _MAX_ERROR_STEPS
                own, states, values = (
                    self.readouts.select_rows(block.rows),
                    predicted_states[block.steps][::stride],
                    block.values[::stride],
                )
                predictors = own.compute_predictors(states, np.zeros((1, states.shape[1], states.shape[1])))[0]
                error_sum[block.rows] = np.nansum(
                    (values - block.likelihoods.compute_moments(predictors, own.parameters)[0]) ** 2, 0
                )
                variance_sum[block.rows] = np.nansum(
                    (values - np.nansum(values, 0) / (~np.isnan(values)).sum(0).clip(1)) ** 2, 0
                )
        ratios = error_sum[variance_sum > 0] / variance_sum[variance_sum > 0]
        return float(np.log(ratios.mean()) / 2) if len(ratios) else 0.0

    def _view[Parameters](self, cls: type[Parameters], prefix: str) -> Parameters:
        return cls(**select_by_prefix(prefix, self.arrays))

    def _store(self, prefix: str, parameters: object) -> None:
        for name, array in _to_arrays(prefix, parameters).items():
            self.arrays[name][...] = array


def _to_arrays(prefix: str, parameters: Any) -> dict[str, FloatArray]:
    return add_prefix(prefix, attrs.asdict(parameters, recurse=False))
