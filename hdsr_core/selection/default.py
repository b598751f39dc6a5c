"""The default's choice among the estimators, for evenly sampled data.

A deterministic system gets the vector field, or else teacher forcing. A noise-driven one gets the linear model, unless
one of the other two predicts the validation samples decisively better.
"""

from collections.abc import Sequence
from functools import cached_property

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import Support
from hdsr_core.errors import DataError, OptionError
from hdsr_core.modeling.config import FitPlan
from hdsr_core.modeling.dynamics import DETERMINISTIC, STOCHASTIC
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.runtime.precompilation.pool import announce_workload
from hdsr_core.selection.likelihood_search import select_likelihoods
from hdsr_core.selection.linear_search import LinearCandidate, LinearSearch
from hdsr_core.selection.nonlinearity import Rival, add_gain, check_rival, measure_gain
from hdsr_core.selection.search import MAX_SMOOTH_SCORE, HyperparameterSearch, select_hyperparameters
from hdsr_core.selection.solver_search import SolverCandidate, SolverSearch

MAX_FIELD_VARIABLES = 10
MAX_ROUGH_FIELD_VARIABLES = 4
"""The most channels and inputs for which the default tries a field: at all, and if a linear model predicts poorly."""

_MIN_EXPLAINED_SCORE = 0.2
"""A deterministic field must score this far below each subject's mean. A fixed point explains any white noise."""

_MIN_SCREENING_GAIN = 0.1

_EVENT_SUPPORTS = ("binary", "count", "zero-inflated")
"""On these, what a Gaussian model takes for outliers are the events of interest."""

_MIN_GAIN_OVER_LIKELIHOODS = 0.5
"""If most channels are not Gaussian, a Gaussian rival must lower the log MSE by this much to offset its noise."""

_MIN_NOISE_DRIVEN_SHARE = 0.3
_MAX_NOISE_DRIVEN_GAIN = 0.5
"""A field is noise-driven with that share of process noise, unless it scores this far below the linear baseline."""


@attrs.frozen(kw_only=True, eq=False)
class DefaultSearch:
    """The searches of the three estimators, each on its own sample of the subjects of `cohort`."""

    cohort: Cohort
    supports: Sequence[Support]
    field_search: SolverSearch
    forcing_search: HyperparameterSearch
    linear_search: LinearSearch
    check: bool

    def select_plan(self) -> tuple[FitPlan, HoldoutResult | None]:
        """Return the plan and, if `check` is set and enough values are held out, its holdout result."""
        field = None if self._has_sparse_events else self._fit_field()
        if field is not None and self._is_clearly_best(field):
            return self._accept_field(field)
        if field is None:
            announce_workload("forcing")
        if not self.linear_search.is_supported:
            return self._accept_forcing()
        search = select_likelihoods(self.linear_search, self.supports)
        if search.needs_more_delays and not self._has_sparse_events:
            return self._accept_forcing()
        linear = search.select_candidate()
        if linear is None:
            return search.create_plan(self.cohort), None
        keeps_outliers = linear.split.training.preprocessor.options != linear.plan.config.preprocess
        if self._has_sparse_events or keeps_outliers:  # the others would ignore or drop the events
            return self._accept_linear(linear, [])
        rivals = []
        is_field_better = False
        if field is not None and np.isfinite(field.score):
            rivals.append(self.field_search.to_rival(field))
            is_field_better = self._beats_linear(rivals[0], linear)
            if is_field_better and field.score > field.split.best_baseline_score - _MAX_NOISE_DRIVEN_GAIN:
                return self._accept_field(field)
        is_smooth = linear.linked_split.best_baseline_score <= MAX_SMOOTH_SCORE
        if is_smooth and not linear.split.growing_channels and self.forcing_search.select_deterministic_plan():
            return self._accept_forcing()
        needs_forcing = field is None or field.is_nonlinear or is_smooth
        if needs_forcing and (rival := self.forcing_search.fit_stochastic_rival()) is not None:
            if self._beats_linear(rival, linear):
                return self._accept_forcing()
            rivals.append(rival)
        if field is not None and field.is_nonlinear and is_field_better:
            return self._accept_field(field)
        return self._accept_linear(linear, rivals)

    def _accept_linear(self, linear: LinearCandidate, rivals: list[Rival]) -> tuple[FitPlan, HoldoutResult | None]:
        if not self.check:
            return linear.plan, None
        gains = [measure_gain(rival, linear, self.linear_search.cohort, uses_test=True) for rival in rivals]
        return linear.plan, add_gain(linear.compare_with_baselines(), max(gains, default=None))

    @property
    def _is_event_channel(self) -> NDArray[np.bool_]:
        return np.isin([support.kind for support in self.supports], _EVENT_SUPPORTS)

    @cached_property
    def _has_sparse_events(self) -> bool:
        """Whether most channels are binary, or mostly zero. A robust Gaussian loss then predicts no event."""
        cohort = self.linear_search.cohort
        is_sparse = (cohort.values == 0).sum(0) > (cohort.values > 0).sum(0)
        is_sparse |= [support.kind == "binary" for support in self.supports]
        allows_likelihoods = not self.linear_search.config.preprocess.merges_samples
        return allows_likelihoods and bool((is_sparse & self._is_event_channel).mean() >= 0.5)

    def _fit_field(self) -> SolverCandidate | None:
        """Return the best fit of a field with deterministic preprocessing, or None if the data do not suit one."""
        cohort = self.field_search.cohort
        variable_count = len(cohort.channels) * self.field_search.config.preprocess.embed + len(cohort.input_names)
        if variable_count > MAX_FIELD_VARIABLES:
            return None
        try:
            plan, split = self.field_search.create_split(DETERMINISTIC)
            is_too_rough = variable_count > MAX_ROUGH_FIELD_VARIABLES and split.best_baseline_score > MAX_SMOOTH_SCORE
            drops_events = self._is_event_channel.any() and split.training.subject_statistics.outlier_count.any()
            if not split.can_validate_attractor or is_too_rough or drops_events:
                return None
            if split.best_baseline_score > MAX_SMOOTH_SCORE:  # bumps are costly, and add nothing where monomials do not
                screening_plan = self.field_search.restrict_to_monomials(plan, None)
                screened = self.field_search.select_candidate(screening_plan, split) if screening_plan else None
                if screened is not None and abs(screened.score - split.best_baseline_score) < _MIN_SCREENING_GAIN:
                    return screened
            return self.field_search.select_candidate(plan, split)
        except DataError, OptionError:  # the training split is too small, or the field does not support the options
            return None

    def _is_clearly_best(self, field: SolverCandidate) -> bool:
        """Return True if `field` explains the data without process noise, or far better than a linear model."""
        split = field.split
        if field.score > split.best_baseline_score - _MAX_NOISE_DRIVEN_GAIN:
            mean_score = next(score for score, baseline in split.ranked_baselines if baseline.name == "mean")
            is_predictive = field.score < mean_score - _MIN_EXPLAINED_SCORE
            if not (field.is_deterministic and is_predictive) or split.growing_channels:
                return False
        if field.is_deterministic:
            return True
        search = self.forcing_search
        if self.field_search.cohort is not search.cohort:  # both must be scored on the same subjects
            search = attrs.evolve(search, cohort=self.field_search.cohort, splits={}, candidate_fits={}, scores={})
        return field.compute_forecast_score() < search.score_best_forecast(field.plan.config.preprocess)

    def _beats_linear(self, rival: Rival, linear: LinearCandidate) -> bool:
        gain = measure_gain(rival, linear, self.linear_search.cohort, uses_test=False)
        link = linear.solution.link
        is_gaussian = link is None or 2 * int((link.mask & ~link.has_heavy_tails).sum()) < link.channel_count
        return gain.is_decisive and (is_gaussian or gain.estimate > _MIN_GAIN_OVER_LIKELIHOODS)

    def _accept_field(self, field: SolverCandidate) -> tuple[FitPlan, HoldoutResult | None]:
        plan = field.plan
        is_noisy = field.solution.process_noise_share > _MIN_NOISE_DRIVEN_SHARE
        if is_noisy and field.score > field.split.best_baseline_score - _MAX_NOISE_DRIVEN_GAIN:
            trainer = attrs.evolve(plan.config.trainer, dynamics=STOCHASTIC.name)
            plan = FitPlan(config=attrs.evolve(plan.config, trainer=trainer))
        return plan, check_rival(self.field_search.to_rival(field), self.linear_search) if self.check else None

    def _accept_forcing(self) -> tuple[FitPlan, HoldoutResult | None]:
        return select_hyperparameters(self.forcing_search, self.cohort, self.linear_search if self.check else None)
