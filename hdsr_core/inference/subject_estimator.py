"""Each subject's code, gain, noise and final state, given the shared parameters; for training and new subjects."""

import math

import attrs
import numpy as np
import torch

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.filter import (
    CANDIDATE_GAINS,
    compute_gain_costs,
    compute_one_step_errors,
    count_gain_cost_steps,
    estimate_final_states,
    select_gains,
)
from hdsr_core.filtering.noise import (
    compute_clip_threshold,
    compute_noise_targets,
    compute_precisions,
    compute_relative_scale,
)
from hdsr_core.filtering.windows import get_rows_per_pass, mask_initial_transient
from hdsr_core.inference.diagnostics import compute_error_ratios
from hdsr_core.inference.gauss_newton import MAX_ESTIMATION_STEPS, CodePosterior
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.modeling.fitted_model import PopulationStatistics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel, compute_state_bound
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.preprocessing.subsampling import iterate_chunks
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.utils.array_types import FloatArray

_MAX_GAIN_SEARCH_STEPS = 1024

_MAX_INDEPENDENT_UPDATES = 300
"""The limit on training updates for the independent weights of a new subject."""

_PROBE_STEPS = 512
"""The length of the noise-free rollout that decides `has_process_noise`. Its first half is discarded."""

_MIN_SUSTAINED_VARIANCE_RATIO = 0.02
"""That rollout must keep this fraction of the subject's variance, or else the subject gets process noise."""


@attrs.frozen(kw_only=True, eq=False)
class SubjectEstimator:
    """Estimates the `SubjectResults` of subjects from their series.

    Attributes:
        refine_codes: Whether codes that are passed in are refined by Gauss-Newton steps.
    """

    model: HierarchicalModel
    preprocessor: Preprocessor
    population: PopulationStatistics
    refine_codes: bool = True

    def estimate_subjects(self, cohort: Cohort, codes: FloatArray | None = None) -> tuple[SubjectResults, FloatArray]:
        """Estimate all subjects of `cohort`, in chunks of bounded memory.

        Args:
            codes: (subjects, code size), from training. A row of NaN marks a new subject, and None marks all as new.

        Returns:
            The results, with NaN for the features' standard errors, and the Hessian of each code's negative log
            posterior: (subjects, code size, code size), or (subjects, 0, 0) for independent weights.
        """
        if codes is None:
            codes = np.full((len(cohort), self.model.code_size), np.nan)
        tables = []
        hessians = []
        start = 0
        for chunk in iterate_chunks(cohort):
            chunk_results, chunk_hessians = self._estimate_chunk(chunk, codes[start : start + len(chunk)])
            tables.append(chunk_results)
            hessians.append(chunk_hessians)
            start += len(chunk)
        return SubjectResults.concatenate(tables), np.concatenate(hessians)

    def _estimate_chunk(self, cohort: Cohort, codes: FloatArray) -> tuple[SubjectResults, FloatArray]:
        model = self.model
        statistics = self.preprocessor.compute_subject_statistics(cohort)
        series, seasonal_profile = self.preprocessor.encode(cohort, statistics)
        statistics = attrs.evolve(statistics, seasonal_profile=seasonal_profile)
        series = mask_initial_transient(series, model.problem)
        relative_scale = compute_relative_scale(self.preprocessor, statistics, model.problem)
        codes, gains, hessians = self._estimate_codes(series, relative_scale, codes)
        residuals = compute_one_step_errors(model, series, to_float32_tensor(codes), gains, MAX_ESTIMATION_STEPS)
        final_states = estimate_final_states(model, series, to_float32_tensor(codes), gains)
        final_times, final_inputs = self.preprocessor.get_final_times_and_inputs(cohort)
        results = SubjectResults(
            **statistics.get_columns(),
            final_time=final_times,
            final_input=final_inputs,
            final_state=final_states,
            code=codes.astype(np.float32),
            feature_standard_errors=np.full((len(cohort), model.feature_count), np.nan),
            residual_count=residuals.counts.sum(1),
            gain=gains,
            variance=residuals.estimate_variances(self.population.variance),
            burstiness=residuals.burstiness,
            has_process_noise=self._detect_process_noise(series, codes, final_states),
            error_ratio=compute_error_ratios(series, residuals),
            radius=series.radii,
        )
        return results, hessians

    def _estimate_codes(
        self, series: EncodedSeries, relative_scale: FloatArray, codes: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the codes, the gains, (subjects,), and the Hessians; see `estimate_subjects`."""
        has_new_subjects = np.isnan(codes).any()
        if self.model.has_independent_weights:
            if has_new_subjects:
                codes = np.where(np.isnan(codes), self._train_independent_codes(series, relative_scale), codes)
            return codes, self._select_gains(series, codes), np.zeros((len(series), 0, 0))
        codes = np.where(np.isnan(codes), self.population.prior_mean, codes)
        max_iterations = 3 if self.refine_codes else 0
        if has_new_subjects:
            # Start with a gain of at least 0.5, which keeps even a wrong model close to the data.
            gains = np.full(len(series), max(CANDIDATE_GAINS[self.population.mean_gain_costs.argmin()], 0.5))
            codes, _ = self._build_posterior(series, relative_scale, codes, gains).optimise_codes(codes, 4)
            max_iterations = 6
        gains = self._select_gains(series, codes)
        posterior = self._build_posterior(series, relative_scale, codes, gains)
        codes, hessians = posterior.optimise_codes(codes, max_iterations)
        return codes, gains, hessians

    def _select_gains(self, series: EncodedSeries, codes: FloatArray) -> FloatArray:
        costs = compute_gain_costs(self.model, series, to_float32_tensor(codes), _MAX_GAIN_SEARCH_STEPS, None)
        step_counts = count_gain_cost_steps(self.model, series.lengths, _MAX_GAIN_SEARCH_STEPS)
        return select_gains(costs, step_counts, self.population.mean_gain_costs)

    def _build_posterior(
        self, series: EncodedSeries, relative_scale: FloatArray, codes: FloatArray, gains: FloatArray
    ) -> CodePosterior:
        """Return the posterior whose noise variances are those of the residuals at `codes`."""
        model = self.model
        population = self.population
        code_tensor = to_float32_tensor(codes)
        residuals = compute_one_step_errors(model, series, code_tensor, gains, MAX_ESTIMATION_STEPS)
        if model.dynamics.noise.clips_residuals:
            # Clip residuals as in training, so that one outlier cannot inflate the variance estimate.
            threshold = compute_clip_threshold(residuals.estimate_variances(population.variance))
            residuals = compute_one_step_errors(model, series, code_tensor, gains, MAX_ESTIMATION_STEPS, threshold)
        variances = residuals.estimate_variances(population.variance)
        return CodePosterior(
            model=model,
            series=series,
            gains=gains,
            residual_weights=compute_precisions(variances, population.variance, model),
            noise_targets=compute_noise_targets(residuals, population.variance, relative_scale),
            prior_mean=population.prior_mean,
            prior_precision=population.prior_precision,
        )

    def _train_independent_codes(self, series: EncodedSeries, relative_scale: FloatArray) -> FloatArray:
        """Return codes, (subjects, code size), from one training loop per subject, so that none affects another."""
        config = self.model.config
        update_count = min(config.training.update_count, _MAX_INDEPENDENT_UPDATES)
        trainer = attrs.evolve(config.trainer, updates=update_count, batch=2)
        model = attrs.evolve(self.model, config=attrs.evolve(config, trainer=trainer))
        codes = []
        for index in range(len(series)):
            loop = TrainingLoop.create(model, series.select_subject(index), relative_scale[[index]], 0, frozen=True)
            list(loop.run_rounds())
            codes.append(loop.codes.numpy())
        return np.concatenate(codes)

    def _detect_process_noise(self, series: EncodedSeries, codes: FloatArray, states: FloatArray) -> FloatArray:
        """Return `has_process_noise`, (subjects,): 1, unless a noise-free rollout sustains the subject's variance."""
        model = self.model
        has_process_noise = np.ones(len(series))
        if model.dynamics.noise.drives_state:
            return has_process_noise
        data_variance = series.moments[2] ** 2
        pass_count = math.ceil(len(series) / get_rows_per_pass(model, _PROBE_STEPS, 1))
        for indices in np.array_split(np.arange(len(series)), pass_count):
            rows = model.build_rows(to_float32_tensor(codes[indices]))
            state_bound = to_float32_tensor(compute_state_bound(model.problem.radius, series.radii[indices]))
            drive = Drive(
                inputs=torch.zeros(len(indices), _PROBE_STEPS, model.problem.inputs, 1), state_bound=state_bound
            )
            latents, _ = rows.model.rollout(rows.w, to_float32_tensor(states[indices, :, None]), drive)
            variance = rows.decode(latents)[:, _PROBE_STEPS // 2 :].var((1, 3)).sum(1).numpy()
            has_process_noise[indices] = ~(variance > _MIN_SUSTAINED_VARIANCE_RATIO * data_variance[indices].sum(1))
        return has_process_noise
