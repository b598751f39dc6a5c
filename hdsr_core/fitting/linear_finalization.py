"""Assembly of a `FittedModel` from a `LinearSolution`."""

import attrs
import numpy as np
from scipy import sparse

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import FitError
from hdsr_core.fitting.finalization import add_median_error_ratio, build_fitted_model
from hdsr_core.fitting.solver_subjects import estimate_cohort, summarise_population
from hdsr_core.inference.linear_subjects import LinearSubjectEstimator, add_feature_errors, compute_code_directions
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.linear_parameters import SLOPE, LinearPopulation
from hdsr_core.modeling.linear_results import LinearResults, LinearSolution
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.training.solver_loop import SolverLoop

_SUBJECTS_PER_FEATURE = 12
_DEFAULT_FEATURE_LIMITS = (4, 16)
"""By default there is at most one feature for that many subjects, within these limits, as under teacher forcing."""

_MIN_FEATURE_RELIABILITY = 1.0
"""By default, a feature's variance between subjects must be this many times its mean posterior variance."""


def finalize_linear_solution(
    cohort: Cohort,
    training_subset: Cohort,
    preprocessor: Preprocessor,
    loop: SolverLoop,
    solution: LinearSolution,
    feature_count: int | None,
) -> FittedModel:
    """Return the fitted model of all of `cohort`. For the arguments, see `finalize_solver`."""
    model = attrs.evolve(loop.model, shared=solution.shared)
    population = solution.population
    preprocessor = attrs.evolve(preprocessor, link=solution.link)
    estimator = LinearSubjectEstimator(model=model, preprocessor=preprocessor, population=population)
    try:
        results = estimate_cohort(
            cohort,
            training_subset,
            estimator.estimate_subjects,
            lambda part, rows: estimator.estimate_subjects(part, solution.parameters.select_rows(rows)),
        )
    except np.linalg.LinAlgError as error:
        raise FitError(f"Training failed to estimate the subjects: {error}", fix="use model='shplrnn'.") from error
    basis = _fit_basis(model, population, results, feature_count)
    model = attrs.evolve(model, config=attrs.evolve(model.config, features=basis.projection.shape[1]))
    results = add_feature_errors(results, model, population, basis)
    scales = np.sqrt(population.noise_covariance.diagonal())
    cholesky = np.linalg.cholesky(population.noise_covariance) / scales[:, None]
    statistics = attrs.evolve(summarise_population(model, results), noise_correlation_cholesky=cholesky)
    fitted = build_fitted_model(model, preprocessor, statistics, basis, results, cohort, loop.state.completed_history)
    return add_median_error_ratio(attrs.evolve(fitted, linear_population=population))


def _fit_basis(
    model: HierarchicalModel, population: LinearPopulation, results: LinearResults, feature_count: int | None
) -> FeatureBasis:
    """Return the principal axes of the effects in which subjects differ. Features beyond their number are zero."""
    free = np.flatnonzero(population.variance[:, :SLOPE])
    directions = compute_code_directions(model, population)
    size = directions.shape[0]
    std = model.hierarchizer_parameters["std"].double().numpy().reshape(len(population.basis), -1, 1)
    blocks = np.linalg.inv(population.basis[:, :SLOPE, :SLOPE]).mT * std
    to_effects = sparse.block_diag(list(map(sparse.coo_array, blocks)), "csc")[:, free]
    sample = results.select_rows(slice(None, None, 1 + len(results) // 4096))
    effects = sample.code[:, :size] @ to_effects
    count = feature_count or int(np.clip(len(results) // _SUBJECTS_PER_FEATURE, *_DEFAULT_FEATURE_LIMITS))
    axes = FeatureBasis.from_principal_axes(effects, None, count, np.log(sample.amplitude))
    if feature_count is None:
        error_variance = (sample.effect_errors[..., :SLOPE].reshape(len(sample), -1)[:, free] ** 2).mean(0)
        is_reliable = axes.to_features(effects).var(0) > _MIN_FEATURE_RELIABILITY * error_variance @ axes.projection**2
        count = max(int(is_reliable.cumprod().sum()), 1)
    return FeatureBasis(
        centre=results.code.mean(0, dtype=np.float64),
        projection=np.pad(to_effects @ axes.projection[:, :count], ((0, model.code_size - size), (0, 0))),
        inverse_projection=axes.inverse_projection[:count] @ directions[free],
        standard_error_scale=np.ones(count),
    )
