"""The search that a configuration calls for, and the search over the Kalman estimator's open options.

The Kalman trainer selects its terms and priors by marginal likelihood, so it needs few candidate fits: a flow or a map,
and deterministic or stochastic preprocessing.
"""

from collections.abc import Callable, Sequence

import attrs

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import Support
from hdsr_core.errors import DataError
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.config import LINEAR_COMPONENTS, FitConfig, FitPlan
from hdsr_core.modeling.dynamics import DETERMINISTIC, DYNAMICS_BY_NAME, STOCHASTIC
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.preprocessing.subsampling import sample_subjects
from hdsr_core.selection.continuous_time import select_continuous_time_plan
from hdsr_core.selection.default import DefaultSearch
from hdsr_core.selection.likelihood_search import select_likelihoods
from hdsr_core.selection.linear_search import MAX_CANDIDATE_VALUES, LinearSearch, select_whole_subjects
from hdsr_core.selection.nonlinearity import check_rival
from hdsr_core.selection.search import HyperparameterSearch, select_hyperparameters
from hdsr_core.selection.solver_search import MAX_DETERMINISTIC_SHARE, SolverSearch, list_variants
from hdsr_core.training.devices import DeviceSelector

MAX_CANDIDATE_SUBJECTS = 128
MAX_CANDIDATE_SAMPLES = 8000
"""The limits of the sample on which the Kalman estimator's candidates are fitted."""


def select_plan(
    sample: Cohort,
    cohort: Cohort,
    supports: Sequence[Support],
    config: FitConfig,
    seed: int,
    devices: DeviceSelector,
    on_round: Callable[[], object],
    *,
    check: bool,
) -> tuple[FitPlan, HoldoutResult | None]:
    """Return the plan for fitting `cohort` with either estimator; see `select_hyperparameters`."""
    small_sample = sample_subjects(sample, MAX_CANDIDATE_SUBJECTS, MAX_CANDIDATE_SAMPLES * len(sample.channels), seed)
    if cohort.has_exact_times and (config.selects_components or config.trainer.supports_exact_times):
        config = config.to_alternative() if config.selects_components else config
        return select_continuous_time_plan(SolverSearch(small_sample, config, seed, on_round), cohort, check=check)
    is_linear = isinstance(config.trainer, SolverTrainer) and config.trainer.is_linear
    linear_config = config if is_linear else attrs.evolve(config.to_alternative(LINEAR_COMPONENTS), drift=None)
    linear_search = LinearSearch(select_whole_subjects(sample, MAX_CANDIDATE_VALUES), linear_config, seed, on_round)
    reference = linear_search if check else None
    if is_linear:
        linear_search = select_likelihoods(linear_search, supports)
        if (linear := linear_search.select_candidate()) is None:
            return linear_search.create_plan(cohort), None
        return linear.plan, linear.compare_with_baselines() if check else None
    if isinstance(config.trainer, SolverTrainer):
        return _select_solver_plan(SolverSearch(small_sample, config, seed, on_round), cohort, reference)
    search = HyperparameterSearch(sample, config, seed, devices, on_round)
    if not config.selects_components:
        return select_hyperparameters(search, cohort, reference)
    field_search = SolverSearch(small_sample, config.to_alternative(), seed, on_round)
    return DefaultSearch(
        cohort=cohort,
        supports=supports,
        field_search=field_search,
        forcing_search=search,
        linear_search=linear_search,
        check=check,
    ).select_plan()


def _select_solver_plan(
    search: SolverSearch, cohort: Cohort, reference: LinearSearch | None
) -> tuple[FitPlan, HoldoutResult | None]:
    """Return the plan for a solver that the user asked for, and its holdout result if there is a `reference`."""
    requested_name = search.config.trainer.dynamics
    dynamics = DETERMINISTIC if requested_name is None else DYNAMICS_BY_NAME[requested_name]
    try:
        plan, split = search.create_split(dynamics)
        is_settled = requested_name and len(list_variants(plan, split.training)) == 1
        has_outliers = split.training.subject_statistics.outlier_count.any()
        if not split.has_enough_values or (is_settled and not (reference or has_outliers)):
            return search.create_plan(dynamics, cohort), None
        best = search.select_candidate(plan, split)
        if best is not None and requested_name is None and not best.is_deterministic:
            rival = search.select_candidate(*search.create_split(STOCHASTIC))
            if rival is not None and rival.score < best.score:
                best = rival
            elif best.solution.process_noise_share > MAX_DETERMINISTIC_SHARE:  # keep its preprocessing
                trainer = attrs.evolve(best.plan.config.trainer, dynamics=STOCHASTIC.name)
                best = attrs.evolve(best, plan=FitPlan(config=attrs.evolve(best.plan.config, trainer=trainer)))
    except DataError:  # the training split is too small; an error in `cohort` itself is raised again
        return search.create_plan(dynamics, cohort), None
    if best is None:
        return plan, None
    return best.plan, None if reference is None else check_rival(search.to_rival(best), reference)
