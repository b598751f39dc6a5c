"""Each subject's code, noise, final state and standard errors under the Kalman filter, given the shared parameters."""

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.kalman.filter import FilterStatistics, KalmanFilter
from hdsr_core.filtering.kalman.noise import clip_noise, profile_noise_scale, scale_noise, shrink_noise
from hdsr_core.inference.diagnostics import compute_error_ratios
from hdsr_core.interfaces.state_space import NoiseVariances
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.state_space_results import StateSpaceResults, WeightPosterior
from hdsr_core.modeling.timing import estimate_log_time_scales
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.preprocessing.subsampling import iterate_subject_batches
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_CHUNK_ELEMENTS = 1 << 22
"""Subjects are estimated in chunks whose Hessians have about this many elements."""

_MAX_DIFFERENCE_ELEMENTS = 1 << 17
_MAX_ITERATION_COUNT = 8
_ANNEALING_FACTOR = 16.0
"""A new subject starts with so much process noise that any model follows its data. An iteration divides that by this
factor, down to the typical value, unless the likelihood falls. After a success, the next factor is its square."""

_STEP_FRACTIONS = (1 / 4, 1 / 16, 0)
"""The fractions of a Gauss-Newton step that are tried in turn, if the whole step fails."""

_MAX_REMAINING_GAIN = 0.005
_MAX_LOG_VARIANCE_CHANGE = 0.05
"""A subject has converged when a step would gain less log posterior, and its noise has changed less, than these."""


@attrs.frozen(kw_only=True, eq=False)
class KalmanSubjectEstimator:
    """Estimates `StateSpaceResults`. No subject's result depends on another's."""

    weights: FlatWeights
    preprocessor: Preprocessor
    posterior: WeightPosterior
    basis: FeatureBasis

    def estimate_subjects(
        self, cohort: Cohort, codes: FloatArray | None = None, noise: NoiseVariances | None = None
    ) -> StateSpaceResults:
        """Return the results of all subjects of `cohort`; of new ones unless their `codes` and `noise` are given."""
        size = max(len(self.posterior.weight_indices), len(self.posterior.code_indices), 1)
        max_count = max(1, MAX_CHUNK_ELEMENTS // (size * len(self.weights.scales)))
        tables = []
        for rows, batch in iterate_subject_batches(cohort, max_count):
            known = None if codes is None or noise is None else (codes[rows], noise.select_rows(rows))
            tables.append(self._estimate_chunk(batch, known))
        return StateSpaceResults.concatenate(tables)

    def _estimate_chunk(self, cohort: Cohort, known: tuple[FloatArray, NoiseVariances] | None) -> StateSpaceResults:
        model = self.weights.model
        subject_statistics = self.preprocessor.compute_subject_statistics(cohort)
        series, seasonal_profile = self.preprocessor.encode(cohort, subject_statistics)
        kalman_filter = KalmanFilter(self.weights, series)
        codes, noise = known or _NewSubjects.start(kalman_filter, self.posterior).estimate_parameters()
        statistics, jacobians = linearize_in_codes(kalman_filter, self.posterior, codes, noise)
        code_covariance, weight_covariance = compute_covariances(self.posterior, statistics, jacobians)
        projection = self.basis.projection[self.posterior.code_indices]
        residuals = statistics.residuals
        final_times, final_inputs = self.preprocessor.get_final_times_and_inputs(cohort)
        return StateSpaceResults(
            **attrs.evolve(subject_statistics, seasonal_profile=seasonal_profile).get_columns(),
            final_time=final_times,
            final_input=final_inputs,
            final_state=statistics.final_states.astype(np.float32),
            final_state_factor=statistics.compute_final_state_factors(model.problem.latent),
            code=codes.astype(np.float32),
            feature_standard_errors=attrs.evolve(self.basis, projection=projection).compute_standard_errors(
                code_covariance
            ),
            weight_standard_errors=np.sqrt(np.diagonal(weight_covariance, 0, 1, 2).clip(0)).astype(np.float32),
            residual_count=residuals.counts.sum(1),
            gain=((statistics.gains.sum(1) + 1) / (residuals.counts.sum(1) + 1)).clip(1e-6, 1),
            variance=residuals.estimate_variances(noise.observation + noise.process[:, : model.problem.channels]),
            process_variance=noise.process,
            observation_variance=noise.observation,
            process_correlation=noise.correlation,
            burstiness=residuals.burstiness,
            has_process_noise=np.ones(len(cohort)),
            error_ratio=compute_error_ratios(series, residuals),
            radius=series.radii,
        )


@attrs.frozen(kw_only=True, eq=False)
class _NewSubjects:
    """The current estimates for the subjects of `kalman_filter`.

    Attributes:
        annealing_factors: (subjects,), the most by which the next iteration may divide the process noise.
        has_settled_noise: (subjects,), whether the last iteration left the noise about where it will stay.
    """

    kalman_filter: KalmanFilter
    posterior: WeightPosterior
    codes: FloatArray
    noise: NoiseVariances
    annealing_factors: FloatArray
    has_settled_noise: NDArray[np.bool_]

    @classmethod
    def start(cls, kalman_filter: KalmanFilter, posterior: WeightPosterior) -> _NewSubjects:
        """Return the estimates at the prior mean."""
        weights = kalman_filter.weights
        model = weights.model
        free = posterior.code_indices
        ones = np.ones((len(kalman_filter.series), 1))
        codes = np.zeros((len(ones), model.code_size))
        if weights.is_time_scale.any():  # Gauss-Newton steps do not cover a tenfold difference in speed
            jacobian = compute_code_jacobians(weights, codes[:1], free)[0, weights.is_time_scale]
            log_time_scales = estimate_log_time_scales(kalman_filter.series, model.problem.timing)
            codes[:, free] = log_time_scales[:, None] @ np.linalg.pinv(jacobian).T
        process = np.maximum(posterior.process_variance, model.problem.step**2 / 4)
        correlation = ones[..., None] * posterior.process_correlation
        return cls(
            kalman_filter=kalman_filter,
            posterior=posterior,
            codes=codes,
            noise=clip_noise(NoiseVariances(ones * process, ones * posterior.observation_variance, correlation)),
            annealing_factors=np.full(len(ones), _ANNEALING_FACTOR),
            has_settled_noise=np.zeros(len(ones), bool),
        )

    def estimate_parameters(self) -> tuple[FloatArray, NoiseVariances]:
        """Return the most probable codes and their noise. Only subjects that have not converged are filtered again."""
        codes = self.codes.copy()
        noise_arrays = [array.copy() for array in attrs.astuple(self.noise, recurse=False)]
        active = np.arange(len(codes))
        current = self
        for _ in range(_MAX_ITERATION_COUNT):
            steps, gains, objectives = current._propose_steps()
            rows = np.flatnonzero(~(current.has_settled_noise & (gains < _MAX_REMAINING_GAIN)))
            if not len(rows):
                break
            active = active[rows]
            current = current._select_rows(rows)._take_steps(steps[rows], objectives[rows])
            codes[active] = current.codes
            for array, values in zip(noise_arrays, attrs.astuple(current.noise, recurse=False), strict=True):
                array[active] = values
        return codes, NoiseVariances(*noise_arrays)

    def _select_rows(self, rows: IntArray) -> _NewSubjects:
        if len(rows) == len(self.codes):
            return self
        return attrs.evolve(
            self,
            kalman_filter=KalmanFilter(self.kalman_filter.weights, self.kalman_filter.series.select_subjects(rows)),
            codes=self.codes[rows],
            noise=self.noise.select_rows(rows),
            annealing_factors=self.annealing_factors[rows],
            has_settled_noise=self.has_settled_noise[rows],
        )

    def _propose_steps(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the Gauss-Newton steps, shaped like `codes`; their predicted gains; and the negative log posterior."""
        free = self.posterior.code_indices
        statistics, jacobians = linearize_in_codes(self.kalman_filter, self.posterior, self.codes, self.noise)
        precision = np.eye(len(free)) + jacobians.mT @ statistics.hessians @ jacobians
        gradient = np.vecmat(statistics.gradients, jacobians) - self.codes[:, free]
        steps = np.zeros_like(self.codes)
        steps[:, free] = np.nan_to_num(np.linalg.solve(precision, gradient[..., None])[..., 0])
        return steps, np.vecdot(steps[:, free], gradient) / 2, statistics.loss + np.vecdot(self.codes, self.codes) / 2

    def _take_steps(self, steps: FloatArray, objectives: FloatArray) -> _NewSubjects:
        """Return the estimates after `steps`, each shortened until it hardly raises its entry of `objectives`."""
        weights = self.kalman_filter.weights
        codes = self.codes + steps
        departures = weights.expand_codes(codes)
        statistics = self.kalman_filter.run(departures, self.noise)
        for fraction in _STEP_FRACTIONS:
            rows = np.flatnonzero(~(statistics.loss + np.vecdot(codes, codes) / 2 < objectives + 1))
            if not len(rows):
                break
            codes[rows] = self.codes[rows] + fraction * steps[rows]
            departures[rows] = weights.expand_codes(codes[rows])
            failed = self._select_rows(rows)
            repeated = failed.kalman_filter.run(departures[rows], failed.noise)
            for name, values in attrs.asdict(repeated, recurse=False).items():
                getattr(statistics, name)[rows] = values
        return attrs.evolve(self, codes=codes)._update_noise(departures, statistics)

    def _update_noise(self, departures: FloatArray, statistics: FilterStatistics) -> _NewSubjects:
        prior = self.posterior.noise
        is_deterministic = self.kalman_filter.weights.model.problem.deterministic
        updated = shrink_noise(self.noise, statistics, prior, is_stochastic=not is_deterministic)
        annealing = (prior.process / updated.process).clip(1 / self.annealing_factors[:, None], 1)
        trial = scale_noise(updated, annealing, 1.0)
        losses, factors = profile_noise_scale(self.kalman_filter.run(departures, trial, scores=False))
        is_accepted = (losses < profile_noise_scale(statistics)[0] + 2)[:, None]
        noise = scale_noise(updated, np.where(is_accepted, annealing * factors, 1), np.where(is_accepted, factors, 1))
        is_process_settled = abs(np.log(noise.process / self.noise.process)) < _MAX_LOG_VARIANCE_CHANGE
        is_process_settled |= is_deterministic & (noise.process < 2 * prior.process)  # too small to matter
        is_observation_settled = abs(np.log(noise.observation / self.noise.observation)) < _MAX_LOG_VARIANCE_CHANGE
        return attrs.evolve(
            self,
            noise=noise,
            annealing_factors=np.where(is_accepted[:, 0], self.annealing_factors**2, _ANNEALING_FACTOR).clip(max=1e16),
            has_settled_noise=is_process_settled.all(1) & is_observation_settled.all(1),
        )


def linearize_in_codes(
    kalman_filter: KalmanFilter, posterior: WeightPosterior, codes: FloatArray, noise: NoiseVariances
) -> tuple[FilterStatistics, FloatArray]:
    """Return the filter's statistics at `codes`, and the estimated departures' Jacobians in the free codes.

    The Jacobians are (subjects, columns, free codes).
    """
    weights = kalman_filter.weights
    statistics = kalman_filter.run(weights.expand_codes(codes), noise, posterior.weight_indices, scores=False)
    jacobians = compute_code_jacobians(weights, codes, posterior.code_indices)
    return statistics, jacobians[:, posterior.weight_indices]


def compute_code_jacobians(weights: FlatWeights, codes: FloatArray, code_indices: np.ndarray) -> FloatArray:
    """Return the departures' derivatives, (subjects, weights, len(code_indices)), by central differences."""
    step = 0.25
    centre = to_float32_tensor(codes)
    jacobians = np.empty((len(codes), len(weights.scales), len(code_indices)))
    batch_size = max(1, _MAX_DIFFERENCE_ELEMENTS // (len(codes) * len(weights.scales)))
    for first in range(0, len(code_indices), batch_size):
        indices = code_indices[first : first + batch_size]
        offsets = torch.zeros(2, len(indices), 1, codes.shape[1])
        offsets[:, np.arange(len(indices)), 0, indices] = torch.tensor([[step], [-step]])
        departures = weights.expand_departures(weights.model.shared, (centre + offsets).flatten(0, 2)).numpy()
        upper, lower = departures.reshape(2, len(indices), len(codes), -1)
        jacobians[..., first : first + batch_size] = np.moveaxis((upper - lower) / (2 * step), 0, 2)
    return jacobians


def compute_covariances(
    posterior: WeightPosterior, statistics: FilterStatistics, jacobians: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each subject's posterior covariance of its free codes, and of its estimated departures.

    The second includes the uncertainty of the population's weights, as far as the subject's code does not absorb it.
    """
    pulled = jacobians.mT @ statistics.hessians
    code_covariance = np.linalg.inv(np.eye(jacobians.shape[2]) + pulled @ jacobians)
    gain = jacobians @ code_covariance
    residual = np.eye(jacobians.shape[1]) - gain @ pulled
    return code_covariance, gain @ jacobians.mT + residual @ posterior.covariance @ residual.mT
