"""Assembly of a `FittedModel` from the solution of a `SolverTrainer`."""

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import FitError
from hdsr_core.filtering.kalman.filter import KalmanFilter
from hdsr_core.fitting.finalization import add_median_error_ratio, build_fitted_model
from hdsr_core.fitting.linear_finalization import finalize_linear_solution
from hdsr_core.fitting.solver_subjects import MAX_DEFAULT_FEATURE_COUNT, estimate_cohort, summarise_population
from hdsr_core.inference.features import MIN_FEATURE_RELIABILITY, average_information
from hdsr_core.inference.kalman_subjects import (
    KalmanSubjectEstimator,
    compute_code_jacobians,
    compute_covariances,
    linearize_in_codes,
)
from hdsr_core.interfaces.solver import Solution
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.linear_results import LinearSolution
from hdsr_core.modeling.state_space_results import WeightPosterior
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.training.solver_loop import SolverLoop
from hdsr_core.utils.array_types import FloatArray

_NOT_CONVERGED_NOTE = (
    "The Kalman filter and the weights had not converged when training ended, so the dynamics may be wrong. "
    "Raise `trainer.updates`, or compare with model='shplrnn'."
)


def finalize_solver(
    cohort: Cohort,
    training_subset: Cohort,
    preprocessor: Preprocessor,
    loop: SolverLoop,
    feature_count: int | None,
    *,
    is_complete: bool,
) -> FittedModel:
    """Return the fitted model of all of `cohort`, from the current state of a `loop` that trains `training_subset`.

    Args:
        feature_count: The user's option `features`. With None, the model gets as many as its data determine.
    """
    solution = loop.compute_solution()
    if isinstance(solution, LinearSolution):
        fitted = finalize_linear_solution(cohort, training_subset, preprocessor, loop, solution, feature_count)
        return _add_convergence_note(fitted, solution, is_complete)
    weights = FlatWeights.from_model(attrs.evolve(loop.model, shared=solution.shared))
    codes = solution.codes.double().numpy()
    posterior = _create_posterior(weights, solution, is_complete)
    statistics, jacobians = linearize_in_codes(
        KalmanFilter(weights, loop.kalman_filter.series), posterior, codes, solution.noise
    )
    if not (np.isfinite(statistics.loss).all() and np.isfinite(statistics.hessians).all()):
        raise FitError(
            "Training failed: the Kalman filter diverges under the fitted weights.", fix="use trainer='gtf'."
        )
    code_covariance, weight_covariance = compute_covariances(posterior, statistics, jacobians)
    std = np.sqrt(np.diagonal(weight_covariance, 0, 1, 2).clip(1e-60))
    posterior = attrs.evolve(posterior, subject_correlation=(weight_covariance / std[:, None] / std[..., None]).mean(0))

    information = average_information(jacobians.mT @ statistics.hessians @ jacobians, statistics.counts.sum(1))
    amplitudes = preprocessor.compute_subject_statistics(training_subset).amplitude
    basis = _fit_basis(codes, posterior, information, code_covariance, np.log(amplitudes), feature_count, weights)
    config = attrs.evolve(weights.model.config, features=basis.projection.shape[1])
    weights = attrs.evolve(weights, model=attrs.evolve(weights.model, config=config))

    estimator = KalmanSubjectEstimator(weights=weights, preprocessor=preprocessor, posterior=posterior, basis=basis)
    results = estimate_cohort(
        cohort,
        training_subset,
        estimator.estimate_subjects,
        lambda part, rows: estimator.estimate_subjects(part, codes[rows], solution.noise.select_rows(rows)),
    )
    if training_subset is not cohort:
        basis = attrs.evolve(basis, centre=results.code.mean(0, dtype=np.float64))
    population = summarise_population(weights.model, results)
    history = loop.state.completed_history
    fitted = build_fitted_model(weights.model, preprocessor, population, basis, results, cohort, history)
    notes = _add_convergence_note(fitted, solution, is_complete).notes
    if names := preprocessor.options.log:
        notes += (f"The noise of {', '.join(map(repr, names))} grows with the level, so the model is of the log.",)
    return add_median_error_ratio(attrs.evolve(fitted, posterior=posterior, notes=notes))


def _add_convergence_note(fitted: FittedModel, solution: Solution, is_complete: bool) -> FittedModel:
    """Return `fitted`, with a note if training ran to its end without converging."""
    if solution.has_converged or not is_complete:
        return fitted
    return attrs.evolve(fitted, notes=(_NOT_CONVERGED_NOTE, *fitted.notes))


def _create_posterior(weights: FlatWeights, solution: Solution, is_complete: bool) -> WeightPosterior:
    """Return the posterior of `solution`, with a placeholder for `subject_correlation`."""
    code_indices = np.arange(weights.model.code_size)
    if weights.model.has_independent_weights:
        jacobian = compute_code_jacobians(weights, np.zeros((1, len(code_indices))), code_indices)[0]
        code_indices = np.flatnonzero(jacobian[solution.weight_indices].any(0))
    typical = solution.noise.compute_typical()
    return WeightPosterior(
        weight_indices=solution.weight_indices,
        mean=solution.mean,
        covariance=solution.covariance,
        subject_correlation=np.eye(len(solution.mean)),
        code_indices=code_indices,
        process_variance=typical.process[0],
        observation_variance=typical.observation[0],
        process_correlation=typical.correlation[0],
        is_complete=is_complete,
        has_converged=solution.has_converged,
    )


def _fit_basis(
    codes: FloatArray,
    posterior: WeightPosterior,
    information: FloatArray,
    code_covariance: FloatArray,
    log_amplitudes: FloatArray,
    feature_count: int | None,
    weights: FlatWeights,
) -> FeatureBasis:
    """Return the leading principal axes of the free codes' effect. Features beyond their number are zero.

    A code that moves only the time scale is no part of any feature.
    """
    free = posterior.code_indices
    if weights.is_time_scale.any():
        is_kept = compute_code_jacobians(weights, codes[:1], free)[0, ~weights.is_time_scale].any(0)
        free = free[is_kept]
        information = information[is_kept][:, is_kept]
        code_covariance = code_covariance[:, is_kept][..., is_kept]
    projection = np.zeros((codes.shape[1], len(free)))
    inverse_projection = np.zeros(projection.shape[::-1])
    reliable_count = 0
    if len(free):
        axes = FeatureBasis.from_principal_axes(codes[:, free], information, len(free), log_amplitudes)
        projection[free] = axes.projection
        inverse_projection[:, free] = axes.inverse_projection
        error_variance = (axes.compute_standard_errors(code_covariance) ** 2).mean(0)
        is_reliable = axes.to_features(codes[:, free]).var(0) > MIN_FEATURE_RELIABILITY * error_variance
        reliable_count = int(np.flatnonzero(is_reliable).max(initial=-1)) + 1
    if not weights.model.has_independent_weights:
        feature_count = weights.model.feature_count
    elif feature_count is None:
        feature_count = int(np.clip(reliable_count, 1, MAX_DEFAULT_FEATURE_COUNT))
    padding = (0, max(feature_count - len(free), 0))
    return FeatureBasis(
        centre=codes.mean(0),
        projection=np.pad(projection, ((0, 0), padding))[:, :feature_count],
        inverse_projection=np.pad(inverse_projection, (padding, (0, 0)))[:feature_count],
        standard_error_scale=np.ones(feature_count),
    )
