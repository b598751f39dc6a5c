"""The preprocessed training data, from which a plan's `Problem`, configuration and initial training loop are built."""

import math
from functools import cached_property

import attrs
import numpy as np
import torch

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError
from hdsr_core.filtering.noise import compute_relative_scale
from hdsr_core.filtering.windows import mask_initial_transient
from hdsr_core.interfaces.problem import Problem, Ranges, Regression
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.autoregression import Autoregression, NormalEquations, stack_lagged_values
from hdsr_core.modeling.channel_likelihoods import LikelihoodRequest
from hdsr_core.modeling.channel_link import ChannelLink
from hdsr_core.modeling.config import MAX_NARROW_CHANNELS, FitPlan, ResolvedConfig
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.timing import compute_increments, measure_timing
from hdsr_core.preprocessing.autocorrelation import compute_autocorrelation, estimate_timescale
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.preprocessing.subject_table import SubjectStatistics
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.training.solver_loop import SolverLoop
from hdsr_core.utils.array_types import FloatArray

_INITIALIZATION_SAMPLE_SIZE = 4096

_REDUCED_PRIOR_FACTOR = 64
"""Without a VAR model, weights have scales about 8 times as large, so an equal prior needs this much more precision."""

_REDUCED_PRIOR_CHANNELS = 400
"""The loss counts an error of the state once in each channel, so past this many the prior grows in proportion."""


def compute_noise_prior(series: EncodedSeries, latent_size: int, delays: int) -> float:
    """Return the prior precision that just suppresses differences between subjects that are only sampling noise.

    A Gaussian prior on both factors of `features @ P` subtracts a constant from each singular value of the product.
    At this precision, that constant is about the largest singular value of a random matrix of subjects by weights.
    """
    step_count = len(series.values)
    state_size = latent_size * delays
    return 2 * math.sqrt(step_count / state_size) * (math.sqrt(len(series)) + math.sqrt(latent_size * state_size))


@attrs.frozen(kw_only=True, eq=False)
class TrainingData:
    """A cohort in model units, with the cohort-level and per-subject parameters of its preprocessing."""

    preprocessor: Preprocessor
    subject_statistics: SubjectStatistics
    series: EncodedSeries
    _regressions: dict[int, Regression] = attrs.field(factory=dict)

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, options: Preprocess, likelihoods: LikelihoodRequest | None = None
    ) -> TrainingData:
        """Return `cohort`, encoded by a preprocessor that is fitted to it with `options` and adapted `likelihoods`."""
        link = ChannelLink.from_cohort(cohort, likelihoods, options) if likelihoods else None
        return cls.from_preprocessor(cohort, Preprocessor.fit(cohort, options, link))

    @classmethod
    def from_preprocessor(cls, cohort: Cohort, preprocessor: Preprocessor) -> TrainingData:
        """Return `cohort`, encoded by `preprocessor`."""
        statistics = preprocessor.compute_subject_statistics(cohort)
        series, _ = preprocessor.encode(cohort, statistics)
        return cls(preprocessor=preprocessor, subject_statistics=statistics, series=series)

    @cached_property
    def base_problem(self) -> Problem:
        """A `Problem` with the fields that do not depend on the plan."""
        series = self.series
        channel_increments = compute_increments(series)
        increments = channel_increments[~np.isnan(channel_increments)]
        rms_increment = np.sqrt(np.square(increments, dtype=float).mean()) if len(increments) else 0.5
        return Problem(
            channels=series.values.shape[1],
            inputs=series.inputs.shape[1],
            subjects=len(series),
            samples=len(series.values),
            step=float(np.clip(rms_increment, 1e-3, 0.5)),
            radius=max(float(series.radii.max()), 1.0),
            timescale=estimate_timescale(compute_autocorrelation(series)),
            ranges=self._measure_ranges(channel_increments),
            timing=measure_timing(series),
        )

    def _measure_ranges(self, increments: FloatArray) -> Ranges:
        """Return the channels' ranges, given their `increments`, (steps, channels), with NaN at gaps."""
        statistics = self.subject_statistics
        options = self.preprocessor.options
        zeros = -statistics.offset / statistics.scale
        has_common_zero = (zeros == zeros[0]).all(0) & (not options.season)
        square_sums = np.nansum(np.square(increments), 0, dtype=float)
        return Ranges(
            minima=to_float32_tensor(np.nan_to_num(np.fmin.reduce(self.series.values))),
            maxima=to_float32_tensor(np.nan_to_num(np.fmax.reduce(self.series.values))),
            increments=to_float32_tensor(np.sqrt((square_sums + 1e-2) / ((~np.isnan(increments)).sum(0) + 1e-2))),
            zeros=to_float32_tensor(np.tile(np.where(has_common_zero, zeros[0], 0).clip(-1e30, 1e30), options.embed)),
            input_zeros=to_float32_tensor(self.preprocessor.encode_inputs(np.zeros(self.series.inputs.shape[1]))),
        )

    def resolve_plan(self, plan: FitPlan) -> tuple[ResolvedConfig, Problem]:
        """Return the configuration in which each component has resolved its remaining options, and the `Problem`.

        Raises:
            OptionError: If a component does not support the data, or the trainer leaves an option at None.
        """
        config = plan.config
        if self.series.intervals is not None and not (
            config.model.supports_exact_times and config.trainer.supports_exact_times
        ):
            raise OptionError(
                "The samples are unevenly spaced, but this model or trainer works in discrete time.",
                fix="put them on a grid with --dt (`read(..., dt=)`), or use `model='vector-field'`.",
            )
        problem = self._build_problem(plan)
        model = config.model.resolve(problem)
        problem = attrs.evolve(problem, latent=problem.channels if model.latent is None else model.latent)
        model = model.fill(latent=problem.latent)
        default_feature_count = min(plan.dynamics.prior.default_feature_count, max(problem.subjects - 1, 1))
        config = attrs.evolve(
            config,
            model=model,
            hier=config.hier.resolve(problem),
            obs=config.obs.resolve(problem),
            trainer=config.trainer.fill(**model.training(problem)).resolve(problem),
            features=default_feature_count if config.features is None else config.features,
        )
        return config.to_resolved(), problem

    def create_loop(self, config: ResolvedConfig, problem: Problem, seed: int) -> TrainingLoop:
        """Return a training loop with initial parameters, for the results of `resolve_plan`."""
        return self.create_model_loop(self._initialize_model(config, problem, seed), seed)

    def create_model_loop(self, model: HierarchicalModel, seed: int) -> TrainingLoop:
        """Return a training loop that starts from the shared parameters of `model`, which it copies."""
        problem = model.problem
        relative_scale = compute_relative_scale(self.preprocessor, self.subject_statistics, problem)
        return TrainingLoop.create(model, mask_initial_transient(self.series, problem), relative_scale, seed)

    def create_solver_loop(self, config: ResolvedConfig, problem: Problem, seed: int) -> SolverLoop:
        """Return the counterpart of `create_loop` for a `config` whose trainer is a `SolverTrainer`."""
        assert isinstance(config.trainer, SolverTrainer)
        return SolverLoop.create(config.trainer, self._initialize_model(config, problem, seed), self.series, seed)

    def _initialize_model(self, config: ResolvedConfig, problem: Problem, seed: int) -> HierarchicalModel:
        series = self.series
        observed_steps = np.flatnonzero(~np.isnan(series.values).all(1))
        sampled_steps = np.random.default_rng(seed).choice(observed_steps, _INITIALIZATION_SAMPLE_SIZE)
        sample = np.nan_to_num(stack_lagged_values(series, sampled_steps, problem.delays, series.steps_since_reset))
        return HierarchicalModel(config=config, problem=problem).initialize_parameters(
            to_float32_tensor(sample), torch.Generator().manual_seed(seed + 1)
        )

    def _build_problem(self, plan: FitPlan) -> Problem:
        """Return the `Problem` of `plan`, before the model has chosen `latent`."""
        delays = getattr(plan.config.model, "delays", None) or plan.delays
        problem = attrs.evolve(
            self.base_problem, deterministic=plan.deterministic, unobserved=plan.unobserved, delays=delays
        )
        if not plan.dynamics.initialization.uses_regression:
            return problem
        size = problem.channels
        if size > MAX_NARROW_CHANNELS:
            size = min(plan.config.model.latent or size, size)
        prior_scale = plan.prior_scale
        if size < problem.channels:
            prior_scale *= _REDUCED_PRIOR_FACTOR * max(problem.channels / _REDUCED_PRIOR_CHANNELS, 1)
        prior = float(f"{prior_scale * compute_noise_prior(self.series, size, delays):.2g}")
        if size < problem.channels:  # a VAR of the channels takes cubic time, and cannot initialize a smaller state
            return attrs.evolve(problem, prior=prior)
        if delays not in self._regressions:
            self._regressions[delays] = _fit_regression(self.series.subtract_means(self.series), delays)
        return attrs.evolve(problem, prior=prior, regression=self._regressions[delays])


def _fit_regression(series: EncodedSeries, delays: int) -> Regression:
    """Return the pooled VAR(`delays`) model of the centred `series`."""
    equations = NormalEquations.from_series(series, delays, pooled=True)
    weights = equations.solve(delays)
    predictor = Autoregression(name="", weights=weights, imputes_missing=equations.uses_complete_cases)
    errors = predictor.compute_one_step_errors(series.mask_burn_in(delays))
    input_count = equations.input_count
    eigenvalues, eigenvectors = np.linalg.eigh(equations.gram[0, input_count:, input_count:])
    eigenvalues = eigenvalues / np.maximum(eigenvalues.mean(), 1e-30)
    largest = max(eigenvalues.max(), 1)
    # Collinear channels span no variance in some direction. No data constrain a weight there, so it must stay zero.
    factors = np.where(eigenvalues > 1e-6 * largest, (eigenvalues + 1e-4 * largest) ** -0.5, 0)
    whitener = eigenvectors * factors @ eigenvectors.T
    return Regression(
        past=to_float32_tensor(weights[0, input_count:].T),
        inputs=to_float32_tensor(weights[0, :input_count].T),
        error=to_float32_tensor(np.sqrt(errors.median_mse).clip(1e-3)),
        whitener=to_float32_tensor(whitener),
    )
