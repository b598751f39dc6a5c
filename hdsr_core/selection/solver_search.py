"""Candidate fits of a `SolverTrainer`, and the choice among the variants of its model."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.filter import compute_forecast_errors, compute_gain_costs, select_gains
from hdsr_core.filtering.kalman.filter import KalmanFilter
from hdsr_core.interfaces.solver import Solution
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.config import FitConfig, FitPlan
from hdsr_core.modeling.dynamics import Dynamics
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.preprocessing.defaults import resolve_preprocessing_defaults
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.selection.holdout import HOLDOUT_FRACTION, ErrorFunction, HoldoutSplit
from hdsr_core.selection.nonlinearity import Rival
from hdsr_core.training.initialization import TrainingData

MAX_DETERMINISTIC_SHARE = 0.03
"""A converged fit with less process noise than this is deterministic; see `Solution.process_noise_share`."""

_NONLINEARITY_MARGIN = 0.1
"""Otherwise a field is compared with teacher forcing only if its log MSE is this far below the linear baseline's."""

MIN_SCORE_GAIN = 0.03
"""A candidate replaces a simpler one only if its validation log MSE is lower by this much."""

_BASELINE_TOLERANCE = 0.05

_MAX_OUTLIER_ERROR = 0.25
"""Outliers count as predicted if their squared error is below this fraction of their squared size."""


@attrs.frozen(kw_only=True, eq=False)
class SolverCandidate:
    """A completed fit of `plan` to the training samples of `split`."""

    plan: FitPlan
    split: HoldoutSplit
    weights: FlatWeights
    solution: Solution

    def compute_residuals(self, series: EncodedSeries) -> ResidualStatistics:
        """Return the statistics of the Kalman filter's one-step errors on the scored steps of `series`."""
        departures = self.weights.expand_codes(self.solution.codes.numpy())
        return KalmanFilter(self.weights, series).run(departures, self.solution.noise, scores=False).residuals

    @cached_property
    def score(self) -> float:
        """The one-step validation score; infinite unless the fit has converged."""
        score = self.split.compute_log_mse(self.compute_residuals(self.split.validation))
        return score if self.solution.has_converged and math.isfinite(score) else math.inf

    @property
    def is_deterministic(self) -> bool:
        """Whether the fit explains its data as one trajectory each, and predicts as well as the linear baseline."""
        is_noise_free = self.solution.process_noise_share < MAX_DETERMINISTIC_SHARE
        return is_noise_free and self.score < self.split.best_baseline_score + _BASELINE_TOLERANCE

    @property
    def is_nonlinear(self) -> bool:
        """Whether the fit is deterministic, or predicts clearly better than the linear baseline."""
        return self.is_deterministic or self.score < self.split.best_baseline_score - _NONLINEARITY_MARGIN

    def compute_forecast_score(self) -> float:
        """Return the multi-step validation score under teacher forcing, as a minibatch trainer's candidate has it."""
        model = self.weights.model
        series = self.split.training.series
        costs = compute_gain_costs(model, series, self.solution.codes, 256, None)
        gains = select_gains(costs, series.lengths, costs.mean(0))
        errors = compute_forecast_errors(model, self.split.validation, self.solution.codes, gains, self.split.horizon)
        return self.split.compute_log_mse(errors)

    def compare_with_baseline(self) -> HoldoutResult:
        """Return the one-step test MSE of this fit, and that of the best baseline."""
        return self.split.compare_errors(self.compute_residuals)


@attrs.frozen(eq=False)
class SolverSearch:
    """Candidate fits to `cohort` of a `config` whose trainer is a `SolverTrainer`."""

    cohort: Cohort
    config: FitConfig
    seed: int
    on_round: Callable[[], object]

    def create_plan(self, dynamics: Dynamics, cohort: Cohort) -> FitPlan:
        """Return the plan with `dynamics`. The filter averages noise itself, so samples are not averaged by default."""
        requested = self.config.preprocess
        requested = attrs.evolve(requested, stride=1 if requested.stride is None else requested.stride)
        options = resolve_preprocessing_defaults(cohort, requested)[dynamics.name]
        if requested.standardise is None and options.standardise == "cohort":
            options = attrs.evolve(options, standardise="pooled")  # a rescaled subject would need other weights
        trainer = attrs.evolve(self.config.trainer, dynamics=dynamics.name)
        return FitPlan(config=attrs.evolve(self.config, preprocess=options, trainer=trainer))

    def create_split(self, dynamics: Dynamics) -> tuple[FitPlan, HoldoutSplit]:
        """Return the plan with `dynamics`, chosen without the test samples, and its split."""
        plan = self.create_plan(dynamics, self.cohort.split(HOLDOUT_FRACTION)[0])
        return plan, HoldoutSplit.from_cohort(self.cohort, plan.config.preprocess)

    def fit_candidate(self, plan: FitPlan, split: HoldoutSplit) -> SolverCandidate | None:
        """Return the completed fit of `plan`, or None if it fails."""
        loop = split.training.create_solver_loop(*split.training.resolve_plan(plan), self.seed)
        if (solution := loop.solve_candidate(self.on_round)) is None:
            return None
        weights = FlatWeights.from_model(attrs.evolve(loop.model, shared=solution.shared))
        return SolverCandidate(plan=plan, split=split, weights=weights, solution=solution)

    def select_candidate(self, plan: FitPlan, split: HoldoutSplit) -> SolverCandidate | None:
        """Return the first deterministic fit among the model's variants, or else that of `select_simplest`."""
        candidates = []
        for variant in list_variants(plan, split.training):
            if (candidate := self.fit_candidate(variant, split)) is not None:
                if candidate.is_deterministic:
                    return self._keep_predictable_outliers(candidate)
                candidates.append(candidate)
        best = select_simplest(candidates)
        return best and self._keep_predictable_outliers(best)

    def restrict_to_monomials(self, plan: FitPlan, degree: int | None) -> FitPlan | None:
        """Return `plan` with the result of `DSRModel.restrict_to_monomials`, or None if there is none."""
        model = plan.config.model.restrict_to_monomials(degree)
        return None if model is None else attrs.evolve(plan, config=attrs.evolve(plan.config, model=model))

    def to_rival(self, candidate: SolverCandidate) -> Rival:
        """Return `candidate` for the test of nonlinearity."""

        def fit_linear_form() -> ErrorFunction | None:
            plan = self.restrict_to_monomials(candidate.plan, 1)
            linear = None if plan is None else self.fit_candidate(plan, candidate.split)
            return None if linear is None else linear.compute_residuals

        return Rival(
            plan=candidate.plan,
            cohort=self.cohort,
            split=candidate.split,
            compute_errors=candidate.compute_residuals,
            fit_linear_form=fit_linear_form,
        )

    def _keep_predictable_outliers(self, candidate: SolverCandidate) -> SolverCandidate:
        """Return a fit that keeps the outliers, if it predicts them, and otherwise `candidate`.

        The bursts of a fast flow last a sample or two, so that nothing but the dynamics tells them from artefacts.
        """
        training = candidate.split.training
        if not (training.subject_statistics.outlier_count.any() and candidate.is_nonlinear):
            return candidate
        options = attrs.evolve(candidate.plan.config.preprocess, drop_wild=False)
        plan = attrs.evolve(candidate.plan, config=attrs.evolve(candidate.plan.config, preprocess=options))
        refitted = self.fit_candidate(plan, HoldoutSplit.from_cohort(self.cohort, options))
        if refitted is None or not refitted.is_nonlinear:
            return candidate
        series = refitted.split.training.series
        is_outlier = np.isnan(training.series.values) & ~np.isnan(series.values)
        errors = refitted.compute_residuals(series.restrict_loss_mask(is_outlier.any(1)))
        is_predicted = errors.squared_sums.sum() < _MAX_OUTLIER_ERROR * np.square(series.values[is_outlier]).sum()
        return refitted if is_predicted else candidate


def select_simplest(candidates: Iterable[SolverCandidate | None]) -> SolverCandidate | None:
    """Return the best of `candidates`, which begin with the simplest. A later one must win by `MIN_SCORE_GAIN`."""
    best = None
    for candidate in candidates:
        if candidate is not None and (best is None or candidate.score < best.score - MIN_SCORE_GAIN):
            best = candidate
    return best


def list_variants(plan: FitPlan, data: TrainingData) -> list[FitPlan]:
    """Return `plan` with each variant of its model."""
    problem = attrs.evolve(data.base_problem, deterministic=plan.deterministic)
    models = plan.config.model.list_variants(problem)
    return [attrs.evolve(plan, config=attrs.evolve(plan.config, model=model)) for model in models]
