"""Candidate fits of the linear state-space model, and the choice of its order."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.filtering.linear.filter import LinearFilter, LinearFilterOutput
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.channel_link import ChannelLink
from hdsr_core.modeling.config import FitConfig, FitPlan
from hdsr_core.modeling.dynamics import STOCHASTIC
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.modeling.linear_results import LinearSolution
from hdsr_core.preprocessing.autocorrelation import compute_autocorrelation
from hdsr_core.preprocessing.defaults import resolve_preprocessing_defaults
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.selection.holdout import HOLDOUT_FRACTION, HoldoutSplit
from hdsr_core.selection.link_baseline import predict_with_link_baseline
from hdsr_core.utils.array_types import FloatArray

MAX_LINEAR_CHANNELS = 32
MAX_LINEAR_REGRESSORS = 64
"""The default fits the linear model to at most that many channels, with at most this many delayed values and inputs."""

MAX_CANDIDATE_VALUES = 1 << 18
"""The size of the sample to which candidates are fitted."""

_MIN_SPLIT_LENGTH = 12
_MAX_DELAYS = 24
_DELAY_TOLERANCE = 0.003
_MIN_IMPROVEMENT = 0.003
_LIKELIHOOD_ALLOWANCE = 0.02
"""A fit with likelihoods does not minimise the squared error, so its log may be this much higher at the right order."""

_MAX_ORDER_DEFICIT = 0.1
_MAX_FIRST_ORDER_DEFICIT = 1.0
_MIN_RECURRENCE = 0.2
_RECURRENCE_MARGIN = 4
_OSCILLATOR_DELAYS = 3
_MAX_OSCILLATOR_CHANNELS = 4


@attrs.frozen(kw_only=True, eq=False)
class LinearCandidate:
    """A completed fit of `plan` to the training samples of `linked_split`.

    Attributes:
        split: The same split without likelihoods, in whose units errors are compared.
    """

    plan: FitPlan
    split: HoldoutSplit
    linked_split: HoldoutSplit
    delays: int
    solution: LinearSolution

    @cached_property
    def _output(self) -> LinearFilterOutput:
        series = attrs.evolve(self.linked_split.validation, link=self.solution.link)
        return LinearFilter(series, self.delays, self.solution.population.start_variance).run(self.solution.parameters)

    @cached_property
    def _predictions(self) -> FloatArray:
        """Each value's expectation given the earlier steps, in the model units of `split`."""
        if self.solution.link is None:
            return self._output.moments[:, 0]
        return self._standardise_values(self._output.predict_values())

    def _standardise_values(self, values: FloatArray) -> FloatArray:
        """Return `values`, (steps, channels), which are in the data's units, in the model units of `split`."""
        series, observations = self.split.validation, self.linked_split.validation.observations
        assert observations is not None
        scales = self.split.training.subject_statistics.scale[series.subject_indices]
        return np.asarray(series.values + (values - observations[:, 0]) / scales)

    def compare_with_baselines(self) -> HoldoutResult:
        """Return the test result against the best baseline, which with likelihoods may be one on their link."""
        if self.solution.link is None:
            return self.split.compare_errors(self.compute_residuals)
        name = f"{self.linked_split.ranked_baselines[0][1].name}, on the link scale"
        predictions = self._standardise_values(predict_with_link_baseline(self.linked_split))
        return self.split.compare_errors(
            self.compute_residuals, (name, partial(self._output.compare_predictions, predictions))
        )

    def compute_residuals(self, series: EncodedSeries) -> ResidualStatistics:
        """Return the statistics of the one-step errors on the scored steps of `series`, which is one of `split`."""
        return self._output.compare_predictions(self._predictions, series)

    @cached_property
    def log_likelihoods(self) -> FloatArray:
        """The mean log-likelihood of each channel's validation values in the data's units, (channels,)."""
        series = self.linked_split.validation
        values = series.values if series.observations is None else series.observations[:, 0]
        is_scored = series.loss_mask[:, None] & ~np.isnan(values)
        log_scales = np.log(self.linked_split.training.subject_statistics.scale)[series.subject_indices]
        totals = np.where(is_scored, self._output.log_densities - log_scales, 0).sum(0)
        return np.asarray(np.nan_to_num(totals / is_scored.sum(0).clip(1), nan=-np.inf))

    @cached_property
    def log_errors(self) -> FloatArray:
        """The mean over subjects of the log validation MSE of each channel in the data's units, outliers included."""
        series = self.linked_split.validation
        if series.observations is None:
            scales = self.split.training.subject_statistics.scale[series.subject_indices]
            errors = (self._predictions - series.values) * scales
        else:
            errors = self._output.predict_values() - series.observations[:, 0]
        steps = series.loss_mask
        residuals = ResidualStatistics.from_residuals(errors[steps], series.subject_indices[steps], len(series))
        return np.asarray(np.average(np.log(residuals.mse + 0.02 * residuals.median_mse), 0, residuals.counts + 1e-9))

    @property
    def beats_baselines(self) -> bool:
        margin = -_MIN_IMPROVEMENT if self.solution.link is None else _LIKELIHOOD_ALLOWANCE
        return self.score < self.split.best_baseline_score + margin

    @property
    def loss(self) -> float:
        """What orders are compared by: `score`, or with likelihoods its equivalent in their terms."""
        return self.score if self.solution.link is None else -2 * float(self.log_likelihoods.mean())

    @cached_property
    def score(self) -> float:
        """The one-step validation score; infinite if it is not finite."""
        score = self.split.compute_log_mse(self.compute_residuals(self.split.validation))
        return score if math.isfinite(score) else math.inf


@attrs.frozen(eq=False)
class LinearSearch:
    """Candidate fits to `cohort` of a `config` whose trainer `is_linear`."""

    cohort: Cohort
    config: FitConfig
    seed: int
    on_round: Callable[[], object]
    _fits: dict[tuple[int, str], tuple[Cohort, LinearCandidate | None]] = attrs.field(factory=dict)
    """Shared with derived searches. A key has the `id` of the cohort that its value keeps alive."""

    @property
    def is_supported(self) -> bool:
        """Whether the default may fit the linear model to these data with these options."""
        cohort = self.cohort
        is_narrow = len(cohort.channels) <= MAX_LINEAR_CHANNELS and self.max_delays > 0
        return is_narrow and not cohort.has_exact_times and self.config.preprocess.embed == 1

    @property
    def max_delays(self) -> int:
        """The highest order within `MAX_LINEAR_REGRESSORS`."""
        return min((MAX_LINEAR_REGRESSORS - len(self.cohort.input_names)) // len(self.cohort.channels), _MAX_DELAYS)

    def create_plan(self, cohort: Cohort) -> FitPlan:
        """Return the plan of order 1, with the preprocessing that suits `cohort`."""
        link = ChannelLink.from_cohort(cohort, self.config.likelihood, self.config.preprocess)
        options = resolve_preprocessing_defaults(cohort, self.config.preprocess, link)[STOCHASTIC.name]
        trainer = self.config.trainer.fill(dynamics=STOCHASTIC.name)
        return FitPlan(config=attrs.evolve(self.config, preprocess=options, trainer=trainer))

    @cached_property
    def plan(self) -> FitPlan:
        """The result of `create_plan`, chosen without the test samples."""
        return self.create_plan(self.cohort.split(HOLDOUT_FRACTION)[0])

    @cached_property
    def split(self) -> HoldoutSplit:
        return HoldoutSplit.from_cohort(self.cohort, self.plan.config.preprocess, self.config.likelihood)

    @cached_property
    def value_split(self) -> HoldoutSplit:
        """`split` without its likelihoods. It drops no value that they keep."""
        link = self.split.training.preprocessor.link
        if link is None:
            return self.split
        options = self.plan.config.preprocess
        split = HoldoutSplit.from_cohort(self.cohort, options)
        if (np.isnan(split.validation.values) > np.isnan(self.split.validation.values)).any():
            return HoldoutSplit.from_cohort(self.cohort, attrs.evolve(options, drop_wild=False))
        return split

    @property
    def can_validate(self) -> bool:
        """Whether the series are long enough to be split, and hold out enough values."""
        try:
            return bool(np.median(self.cohort.lengths) >= _MIN_SPLIT_LENGTH and self.split.has_enough_values)
        except DataError:  # the training split is too small; an error in the data themselves is raised by the fit
            return False

    @property
    def needs_more_delays(self) -> bool:
        """Whether a baseline beyond `MAX_LINEAR_REGRESSORS` predicts far better than any within it."""
        if not self.can_validate or self.max_delays == _MAX_DELAYS:
            return False
        affordable_score = next(score for score, model in self.split.ranked_baselines if model.order <= self.max_delays)
        return affordable_score > self.split.best_baseline_score + _MAX_ORDER_DEFICIT

    def with_preprocessing(self, options: Preprocess) -> LinearSearch:
        """Return a search whose errors compare with those of a model with the preprocessing `options`."""
        comparable = attrs.evolve(options, standardise=None, season=None, embed=1, lag=1)
        return attrs.evolve(self, config=attrs.evolve(self.config, preprocess=comparable))

    def fit_candidate(self, delays: int, max_delays: int | None = None) -> LinearCandidate | None:
        """Return the completed fit of order `delays`, unless the model sets its own; None if it fails."""
        plan = attrs.evolve(self.plan, delays=max(min(delays, max_delays or self.max_delays), 1))
        key = id(self.cohort), repr(plan)
        if key not in self._fits:
            self._fits[key] = self.cohort, self._fit_plan(plan)
        return self._fits[key][1]

    def _fit_plan(self, plan: FitPlan) -> LinearCandidate | None:
        config, problem = self.split.training.resolve_plan(plan)
        loop = self.split.training.create_solver_loop(config, problem, self.seed)
        if (solution := loop.solve_candidate(self.on_round)) is None:
            return None
        assert isinstance(solution, LinearSolution)
        return LinearCandidate(
            plan=plan, split=self.value_split, linked_split=self.split, delays=problem.delays, solution=solution
        )

    def select_candidate(self) -> LinearCandidate | None:
        """Return the fit of the lowest order that beats every baseline, or else the best fit.

        Observation noise and drift explain what a VAR model needs further lags for, and they are simpler.
        Return None unless `can_validate` is set and a fit succeeds.
        """
        if not self.can_validate:
            return None
        best = None
        for order in self._list_orders():
            candidate = self.fit_candidate(order)
            if candidate is not None and (best is None or candidate.loss < best.loss - _MIN_IMPROVEMENT):
                best = candidate
            if best is not None and best.beats_baselines:
                break
        order = self._find_recurrence_order()
        if best is not None and order and (candidate := self.fit_candidate(order, order)) is not None:
            return candidate if candidate.loss < best.loss - _MIN_IMPROVEMENT else best
        return best

    def _find_recurrence_order(self) -> int:
        """Return an order beyond `max_delays` that spans a cycle which is too irregular for a season; or 0."""
        series = self.split.training.series
        limit = (MAX_LINEAR_REGRESSORS - series.inputs.shape[1]) // series.values.shape[1]
        if limit <= _MAX_DELAYS or getattr(self.config.model, "delays", None):
            return 0
        correlation = compute_autocorrelation(series).mean(1)[: min(limit, series.median_trial_length // 4) + 1]
        heights = correlation - np.minimum.accumulate(correlation).clip(0)
        lag = int(heights.argmax())
        is_peak = _MAX_DELAYS <= lag < len(heights) - 1 and heights[lag] > _MIN_RECURRENCE
        return min(lag + _RECURRENCE_MARGIN, limit) * is_peak

    def _list_orders(self) -> list[int]:
        """Return the orders to try: 1, one that can oscillate, and the lowest at which a baseline is about the best."""
        if getattr(self.config.model, "delays", None):
            return [1]
        ranked = self.split.ranked_baselines
        best_score = self.split.best_baseline_score
        highest = min(
            self.max_delays, *(model.order for score, model in ranked if score <= best_score + _DELAY_TOLERANCE)
        )
        orders = {max(highest, 1)}
        if any(model.order == 1 and score < best_score + _MAX_FIRST_ORDER_DEFICIT for score, model in ranked):
            orders.add(1)
        if len(self.cohort.channels) <= _MAX_OSCILLATOR_CHANNELS and highest > _OSCILLATOR_DELAYS:
            orders.add(_OSCILLATOR_DELAYS)
        return sorted(orders)


def select_whole_subjects(cohort: Cohort, max_values: int) -> Cohort:
    """Return evenly spaced subjects that hold about `max_values` values. Their held-out samples stay the same."""
    count = math.ceil(len(cohort) * max_values / cohort.values.size)
    if count >= len(cohort):
        return cohort
    return cohort.select([cohort.subjects[index * len(cohort) // count] for index in range(count)])
