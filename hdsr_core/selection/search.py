"""Greedy search over the dynamics, latent size, delays, prior and feature count, by short fits.

No choice depends on elapsed time. Scores are log MSEs, so a small difference is a relative difference in MSE.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial

import attrs

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError, FitError
from hdsr_core.modeling.config import MAX_NARROW_CHANNELS, FitConfig, FitPlan
from hdsr_core.modeling.dynamics import DETERMINISTIC, DYNAMICS_BY_NAME, STOCHASTIC, Dynamics
from hdsr_core.modeling.factor_autoregression import FactorAutoregression, compute_principal_components
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.preprocessing.defaults import resolve_preprocessing_defaults
from hdsr_core.preprocessing.options import Preprocess, ResolvedPreprocess
from hdsr_core.preprocessing.subsampling import split_into_blocks
from hdsr_core.selection.free_runs import compute_inflated_fraction, find_persistent_channels
from hdsr_core.selection.holdout import HOLDOUT_FRACTION, ErrorFunction, HoldoutSplit, compute_loop_errors
from hdsr_core.selection.linear_search import LinearSearch
from hdsr_core.selection.nonlinearity import Rival, check_rival
from hdsr_core.training.devices import DeviceSelector
from hdsr_core.training.loop import TrainingLoop

CANDIDATE_UPDATE_COUNT = 250
"""The maximum number of updates in the fit of a candidate."""

UNOBSERVED_DIMENSIONS = 3
"""The latent coordinates that are added if the channels do not determine the future."""

MAX_DELAYS = 16

DEFAULT_REDUCED_SIZE = 16
"""The latent size for wide data, unless the baselines select another."""

_REDUCED_WINDOW_LENGTH = 4
"""Many channels determine a small state almost exactly, so gradients need not pass through many steps."""

_DYNAMICS_MARGIN = 0.3
_LATENT_SIZE_MARGIN = 0.1
_DELAY_TOLERANCE = 0.005
_MIN_IMPROVEMENT = 0.003

_MAX_NOISELESS_SCORE = math.log(1e-4)
"""Data count as noiseless if the best linear baseline scores below this."""

_MIN_DRIFT_BLOCK_LENGTH = 1000
_MAX_DRIFT_BLOCK_COUNT = 10

MAX_SMOOTH_SCORE = math.log(0.2)
"""Data count as smooth unless the best linear baseline scores above this."""


def select_hyperparameters(
    search: HyperparameterSearch, cohort: Cohort, reference: LinearSearch | None
) -> tuple[FitPlan, HoldoutResult | None]:
    """Return the plan for fitting `cohort`, and its comparison with a linear baseline on test samples.

    Args:
        search: On a sample of the subjects of `cohort`.
        reference: For the test of nonlinearity. Without it, or with too few held-out values, the second result is None.
    """
    try:
        plan = search.select_plan()
        if reference is None or (rival := search.get_rival(plan)) is None:
            return plan, None
        return plan, check_rival(rival, reference)
    except DataError:  # the training split is too small; an error in `cohort` itself is raised again below
        dynamics = search.requested_dynamics or STOCHASTIC
        options = resolve_preprocessing_defaults(cohort, search.requested_config.preprocess)[dynamics.name]
        return search.create_plan(dynamics, options), None


@attrs.define
class HyperparameterSearch:
    """A comparison of plans on `cohort`, which caches splits, fits and scores.

    Attributes:
        requested_config: The user's configuration. Only options that are None are searched.
        on_round: Called after each round of a candidate's fit.
    """

    cohort: Cohort
    requested_config: FitConfig
    seed: int
    devices: DeviceSelector
    on_round: Callable[[], object]
    _splits: dict[str, HoldoutSplit] = attrs.field(factory=dict)
    _candidate_fits: dict[str, TrainingLoop | None] = attrs.field(factory=dict)
    _scores: dict[tuple[TrainingLoop, int], float] = attrs.field(factory=dict)

    @property
    def requested_dynamics(self) -> Dynamics | None:
        name = self.requested_config.trainer.dynamics
        return None if name is None else DYNAMICS_BY_NAME[name]

    @cached_property
    def _options(self) -> dict[str, ResolvedPreprocess]:
        """The preprocessing of each dynamics, chosen without the test samples."""
        return resolve_preprocessing_defaults(self.cohort.split(HOLDOUT_FRACTION)[0], self.requested_config.preprocess)

    @property
    def _reduces_dimension(self) -> bool:
        config = self.requested_config
        return config.reduces_dimension(len(self.cohort.channels) * config.preprocess.embed)

    def select_plan(self) -> FitPlan:
        """Return the best plan that the search finds."""
        if (plan := self.select_deterministic_plan()) is not None:
            return self._select_feature_count(plan, (5, 10), min_subjects_per_feature=3)
        return self._select_map_form(
            self._tune_stochastic_plan(self._create_stochastic_plan(self._options[STOCHASTIC.name]))
        )

    def select_deterministic_plan(self) -> FitPlan | None:
        """Return the deterministic plan, before its feature count is chosen, or None if the dynamics are stochastic."""
        plan = self.create_plan(DETERMINISTIC, self._options[DETERMINISTIC.name])
        is_deterministic = self.requested_dynamics is DETERMINISTIC or (
            self.requested_dynamics is None and self._should_use_deterministic(plan, self._options[STOCHASTIC.name])
        )
        if not is_deterministic and self.requested_dynamics is None and self.requested_config.drift:
            is_deterministic = self._has_deterministic_blocks()
        return self._select_latent_size(plan) if is_deterministic else None

    def _has_deterministic_blocks(self) -> bool:
        """Return whether blocks of the long series, as subjects without drift, get deterministic dynamics.

        A drift goes on past the training samples, which only a model that follows the data closely can make up for.
        """
        counts = (self.cohort.lengths // _MIN_DRIFT_BLOCK_LENGTH).clip(1, _MAX_DRIFT_BLOCK_COUNT)
        if self.cohort.has_exact_times or counts.max() == 1:
            return False
        blocks = split_into_blocks(self.cohort.split(HOLDOUT_FRACTION)[0], counts)
        config = attrs.evolve(self.requested_config, drift=None)
        search = HyperparameterSearch(blocks, config, self.seed, self.devices, self.on_round)
        return search.select_deterministic_plan() is not None

    def fit_stochastic_rival(self) -> Rival | None:
        """Return the candidate with stochastic dynamics and the default prior; see `get_rival`."""
        return self.get_rival(self._create_stochastic_plan(self._options[STOCHASTIC.name]))

    def get_rival(self, plan: FitPlan) -> Rival | None:
        """Return the candidate fit of `plan`; None if it failed or too few values are held out."""
        split = self._get_split(plan)
        loop = self._fit_candidate(plan) if split.has_enough_values else None
        if loop is None:
            return None

        def fit_linear_form() -> ErrorFunction | None:
            linear_plan = None if plan.deterministic else _restrict_to_linear(plan, ())
            linear_loop = None if linear_plan is None else self._fit_candidate(linear_plan)
            return None if linear_loop is None else partial(compute_loop_errors, linear_loop)

        errors = partial(compute_loop_errors, loop)
        return Rival(plan=plan, cohort=self.cohort, split=split, compute_errors=errors, fit_linear_form=fit_linear_form)

    def score_best_forecast(self, options: Preprocess) -> float:
        """Return the lower multi-step score of deterministic and stochastic dynamics, with preprocessing `options`."""
        plans = (
            self._select_latent_size(self.create_plan(DETERMINISTIC, options)),
            self._create_stochastic_plan(options),
        )
        return min(self._score_plan(plan, multi_step=True) for plan in plans)

    def create_plan(self, dynamics: Dynamics, options: Preprocess) -> FitPlan:
        """Return the plan with `dynamics`, the preprocessing `options` and default hyperparameters."""
        trainer = attrs.evolve(self.requested_config.trainer, dynamics=dynamics.name)
        config = attrs.evolve(self.requested_config, preprocess=options, trainer=trainer)
        return FitPlan(config=config.to_reduced(DEFAULT_REDUCED_SIZE) if self._reduces_dimension else config)

    def _should_use_deterministic(self, deterministic_plan: FitPlan, stochastic_options: Preprocess) -> bool:
        """Return True if the multi-step score of `deterministic_plan` is `_DYNAMICS_MARGIN` below the stochastic one.

        Its one-step score must also be within that margin of the best linear baseline. If it is worse than that
        baseline, both scores are compared with a tuned stochastic plan: on short series, the default prior is so strong
        that nearly any model is better.
        """
        split = self._get_split(deterministic_plan)
        if not split.can_validate_attractor:
            return False
        if split.best_baseline_score < _MAX_NOISELESS_SCORE:  # there is no noise that could drive the dynamics
            return True
        if self._reduces_dimension and split.best_baseline_score > MAX_SMOOTH_SCORE:
            return False
        deterministic_plan = self._select_latent_size(deterministic_plan)
        one_step_score = self._score_plan(deterministic_plan)
        if one_step_score > split.best_baseline_score + _DYNAMICS_MARGIN:
            return False
        options = deterministic_plan.config.preprocess
        comparable_options = attrs.evolve(stochastic_options, stride=options.stride, season=options.season)
        stochastic_plan = self._create_stochastic_plan(comparable_options)
        if one_step_score > split.best_baseline_score:
            stochastic_plan = self._tune_stochastic_plan(stochastic_plan)
            if one_step_score > self._score_plan(stochastic_plan) + _DYNAMICS_MARGIN:
                return False
        return self._forecasts_better(deterministic_plan, stochastic_plan, _DYNAMICS_MARGIN)

    def _create_stochastic_plan(self, options: Preprocess) -> FitPlan:
        """Return a stochastic plan with the fewest delays at which a baseline is within 0.5% of the best one's MSE.

        For wide data, its latent size is the component count of the best baseline that has components.
        """
        plan = self.create_plan(STOCHASTIC, options)
        if self._reduces_dimension:
            trainer = plan.config.trainer.fill(window=_REDUCED_WINDOW_LENGTH)
            plan = attrs.evolve(plan, config=attrs.evolve(plan.config, trainer=trainer))
        split = self._get_split(plan)
        if not split.has_enough_values:
            return plan
        if self._reduces_dimension:
            sizes = (
                item.component_count for _, item in split.ranked_baselines if isinstance(item, FactorAutoregression)
            )
            plan = attrs.evolve(plan, config=plan.config.to_reduced(next(filter(None, sizes), DEFAULT_REDUCED_SIZE)))
        elif split.training.base_problem.channels > MAX_NARROW_CHANNELS:
            return plan  # delays of all channels would be too many regressors
        scores = [(score, baseline.order) for score, baseline in split.ranked_baselines if baseline.order <= MAX_DELAYS]
        max_score = scores[0][0] + _DELAY_TOLERANCE
        return attrs.evolve(plan, delays=min(order for score, order in scores if score <= max_score))

    def _select_latent_size(self, plan: FitPlan) -> FitPlan:
        """Return `plan`, with `UNOBSERVED_DIMENSIONS` added if the channels do not determine the future."""
        split = self._get_split(plan)
        if not split.has_enough_values:
            return plan
        augmented_plan = attrs.evolve(plan, unobserved=UNOBSERVED_DIMENSIONS)
        if split.training.resolve_plan(plan)[0].model == split.training.resolve_plan(augmented_plan)[0].model:
            return plan
        channel_count = split.training.base_problem.channels
        baseline_score = split.best_baseline_score
        if channel_count > 2 and baseline_score > MAX_SMOOTH_SCORE:
            return plan  # with many rough channels, noise is far more likely than an unobserved variable
        if channel_count > 2 and self._score_plan(plan) < baseline_score - _LATENT_SIZE_MARGIN:
            return plan  # it already outperforms the baselines, which use several lags
        if channel_count == 1 and baseline_score < _MAX_NOISELESS_SCORE:
            return augmented_plan  # a smooth flow in one dimension is monotonic
        return augmented_plan if self._forecasts_better(augmented_plan, plan, _LATENT_SIZE_MARGIN) else plan

    def _tune_stochastic_plan(self, plan: FitPlan) -> FitPlan:
        """Return `plan` with the best `prior_scale` and, if that is below 1, the best feature count."""
        if not self._get_split(plan).has_enough_values:
            return plan
        best_plan = self._run_greedy_search(plan, (attrs.evolve(plan, prior_scale=4.0**-power) for power in (1, 2, 3)))
        if best_plan is plan:
            best_plan = self._run_greedy_search(plan, (attrs.evolve(plan, prior_scale=4.0**power) for power in (1, 2)))
        if best_plan.prior_scale < 1:
            return self._select_feature_count(best_plan, (8, 16), min_subjects_per_feature=12)
        return best_plan

    def _select_map_form(self, plan: FitPlan) -> FitPlan:
        """Return the stochastic `plan`, or its restriction to a linear or an integrated map.

        A nonlinearity that the data do not support is small, but it makes Jacobians depend on the size of the noise.
        """
        split = self._get_split(plan)
        linear_plan = _restrict_to_linear(plan, ())
        if linear_plan is None or not split.has_enough_values:
            return plan
        series = split.training.series
        growing = split.growing_channels
        problem = split.training.resolve_plan(plan)[1]
        if problem.latent < problem.channels:  # the read-out starts at the principal axes, which mix all channels
            series = compute_principal_components(series, problem.latent)
            growing = tuple(range(problem.latent)) if growing else ()
        persistent = find_persistent_channels(series)
        integrated_plan = _restrict_to_linear(plan, persistent) if persistent else None
        if integrated_plan is not None and set(persistent) & set(growing):
            return integrated_plan
        best_plan = plan if self._supports_nonlinearity(plan, linear_plan) else linear_plan
        if integrated_plan is not None and self._forecasts_better(integrated_plan, best_plan, 0):
            return integrated_plan
        return best_plan

    def _supports_nonlinearity(self, plan: FitPlan, linear_plan: FitPlan) -> bool:
        """Return True if `plan` has a lower one-step score than `linear_plan`.

        The difference must also exceed the additional fraction of subjects whose free runs are inflated.
        """
        loop = self._fit_candidate(plan)
        linear_loop = self._fit_candidate(linear_plan)
        if loop is None or linear_loop is None:
            return linear_loop is None
        margin = self._score_plan(linear_plan) - self._score_plan(plan) - _MIN_IMPROVEMENT
        return margin > 0 and margin > compute_inflated_fraction(loop) - compute_inflated_fraction(linear_loop)

    def _select_feature_count(
        self, plan: FitPlan, feature_counts: tuple[int, ...], *, min_subjects_per_feature: int
    ) -> FitPlan:
        """Return `plan`, with the increasing `feature_counts` applied for as long as each improves the score."""
        if self.requested_config.features is not None or not self._get_split(plan).has_enough_values:
            return plan
        candidates = (
            attrs.evolve(plan, config=attrs.evolve(plan.config, features=count))
            for count in feature_counts
            if count * min_subjects_per_feature <= len(self.cohort)
        )
        return self._run_greedy_search(plan, candidates)

    def _run_greedy_search(self, best_plan: FitPlan, candidates: Iterable[FitPlan]) -> FitPlan:
        """Accept `candidates` in order until one fails to lower the score by `_MIN_IMPROVEMENT`. Return the best."""
        for candidate in candidates:
            if self._fit_candidate(candidate) is self._fit_candidate(best_plan):
                break
            if not self._score_plan(candidate) < self._score_plan(best_plan) - _MIN_IMPROVEMENT:
                break
            best_plan = candidate
        return best_plan

    def _forecasts_better(self, plan: FitPlan, reference_plan: FitPlan, margin: float) -> bool:
        """Return True if the multi-step score of `plan` is more than `margin` below that of `reference_plan`."""
        return self._score_plan(plan, multi_step=True) < self._score_plan(reference_plan, multi_step=True) - margin

    def _get_split(self, plan: FitPlan) -> HoldoutSplit:
        """Return the split of `cohort` under the preprocessing options of `plan`."""
        key = repr(plan.config.preprocess)
        if key not in self._splits:
            self._splits[key] = HoldoutSplit.from_cohort(self.cohort, plan.config.preprocess)
        return self._splits[key]

    def _score_plan(self, plan: FitPlan, *, multi_step: bool = False) -> float:
        """Return the validation score of `plan`, one step ahead or over two time scales; infinite if its fit fails."""
        split = self._get_split(plan)
        loop = self._fit_candidate(plan)
        if loop is None:
            return math.inf
        horizon = split.horizon if multi_step else 1
        if (loop, horizon) not in self._scores:
            self._scores[loop, horizon] = split.compute_validation_score(loop, horizon)
        return self._scores[loop, horizon]

    def _fit_candidate(self, plan: FitPlan) -> TrainingLoop | None:
        """Return a completed short fit of `plan`, or None if it fails. Plans that resolve alike share one fit."""
        training_data = self._get_split(plan).training
        config, problem = training_data.resolve_plan(plan)
        is_wide_stochastic = self._reduces_dimension and not plan.deterministic  # such fits converge sooner
        max_update_count = math.ceil(CANDIDATE_UPDATE_COUNT * (0.6 if is_wide_stochastic else 1))
        trainer = attrs.evolve(config.trainer, updates=min(config.training.update_count, max_update_count))
        if plan.dynamics.limits_candidate_batch:
            trainer = attrs.evolve(trainer, batch=min(config.training.batch_size, max(128 // problem.latent, 8)))
        candidate_config = attrs.evolve(config, trainer=trainer)
        key = repr(candidate_config)
        if key not in self._candidate_fits:
            loop = self.devices.assign_device(training_data.create_loop(candidate_config, problem, self.seed), config)
            self._candidate_fits[key] = loop
            try:
                for _ in loop.run_rounds():
                    self.on_round()
            except FitError:
                self._candidate_fits[key] = None
        return self._candidate_fits[key]


def _restrict_to_linear(plan: FitPlan, integrated: tuple[int, ...]) -> FitPlan | None:
    """Return `plan` with the result of `DSRModel.restrict_to_linear`, or None if there is none.

    A unit root takes one delay, so an integrated plan has at least two.
    """
    model = plan.config.model.restrict_to_linear(integrated)
    if model is None:
        return None
    delays = max(plan.delays, 2 if integrated else 1)
    return attrs.evolve(plan, config=attrs.evolve(plan.config, model=model), delays=delays)
