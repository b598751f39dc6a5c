"""The choice among the Kalman estimator's candidates for a cohort with exact times."""

import sys

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.modeling.config import FitPlan
from hdsr_core.modeling.dynamics import DETERMINISTIC, DYNAMICS_BY_NAME, STOCHASTIC
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.preprocessing.log_scale import select_log_channels
from hdsr_core.preprocessing.subsampling import sample_subjects
from hdsr_core.selection.holdout import HoldoutSplit
from hdsr_core.selection.search import MAX_SMOOTH_SCORE
from hdsr_core.selection.solver_search import SolverCandidate, SolverSearch, list_variants, select_simplest
from hdsr_core.training.initialization import TrainingData

MIN_CENTRED_LENGTH = 20
"""The median number of samples that subjects need for their own means to serve as their levels."""

_MAX_HESSIAN_ELEMENTS = 1 << 24


def select_continuous_time_plan(
    search: SolverSearch, cohort: Cohort, *, check: bool
) -> tuple[FitPlan, HoldoutResult | None]:
    """Return the plan for fitting `cohort`, and its holdout result if `check` is set.

    Smooth series get a deterministic field if one explains them. Otherwise stochastic fields are tried from the
    simplest up: about each subject's own mean, and then in coordinates that all subjects share. They take the log
    of channels with proportional noise.
    """
    linear_weight_count = len(cohort.channels) * (1 + len(cohort.channels) + len(cohort.input_names))
    max_subject_count = max(_MAX_HESSIAN_ELEMENTS // linear_weight_count**2, 1)
    search = attrs.evolve(search, cohort=sample_subjects(search.cohort, max_subject_count, sys.maxsize, search.seed))
    requested_name = search.config.trainer.dynamics
    dynamics = STOCHASTIC if requested_name is None else DYNAMICS_BY_NAME[requested_name]
    options = search.config.preprocess
    if options.log is None and dynamics is STOCHASTIC:
        options = attrs.evolve(options, log=select_log_channels(cohort) or None)
    choices = [options]
    if options.standardise is None and dynamics is STOCHASTIC:
        pooled = attrs.evolve(options, standardise="pooled")
        choices = [options, pooled] if np.median(cohort.lengths) >= MIN_CENTRED_LENGTH else [pooled]
    searches = [attrs.evolve(search, config=attrs.evolve(search.config, preprocess=choice)) for choice in choices]
    best = None
    try:
        splits = [each.create_split(dynamics) for each in searches]
        if splits[0][1].has_enough_values:
            if dynamics is DETERMINISTIC:
                best = search.select_candidate(*splits[0])
            else:
                best = _select_attractor(search) if requested_name is None else None
                if best is None or not best.is_deterministic:
                    is_comparable = options.log == search.config.preprocess.log
                    best = _select_process(search, splits, best if is_comparable else None)
    except DataError:  # the training split is too small; an error in `cohort` itself is raised again
        pass
    if best is None:
        plan = searches[0].create_plan(dynamics, cohort)
        return list_variants(plan, TrainingData.from_cohort(cohort, plan.config.preprocess))[0], None
    return best.plan, best.compare_with_baseline() if check else None


def _select_attractor(search: SolverSearch) -> SolverCandidate | None:
    """Return the best deterministic fit, or None if the series are too rough or too transient for one."""
    plan, split = search.create_split(DETERMINISTIC)
    if not split.can_validate_attractor or split.best_baseline_score > MAX_SMOOTH_SCORE:
        return None
    return search.select_candidate(plan, split)


def _select_process(
    search: SolverSearch, splits: list[tuple[FitPlan, HoldoutSplit]], attractor: SolverCandidate | None
) -> SolverCandidate | None:
    """Return the best of the first variant on each of `splits`, the other variants on the last, and `attractor`."""
    trials = [(list_variants(plan, split.training)[0], split) for plan, split in splits[:-1]]
    plan, split = splits[-1]
    trials += [(variant, split) for variant in list_variants(plan, split.training)]
    return select_simplest([*(search.fit_candidate(*trial) for trial in trials), attractor])
