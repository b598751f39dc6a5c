"""Assembly of a `FittedModel` from shared parameters and codes, for training and for importing."""

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError, FitError
from hdsr_core.inference.diagnostics import build_subject_notes
from hdsr_core.inference.features import add_standard_errors, fit_feature_basis
from hdsr_core.inference.population import estimate_population
from hdsr_core.inference.subject_estimator import SubjectEstimator
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import FittedModel, PopulationStatistics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.preprocessing.subsampling import sample_subjects
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.utils.array_types import FloatArray

MAX_CALIBRATION_SUBJECTS = 64
MAX_CALIBRATION_VALUES = 1 << 20


def assemble_fitted_model(
    subject_estimator: SubjectEstimator,
    cohort: Cohort,
    codes: FloatArray,
    history: FloatArray,
    calibration_cohort: Cohort | None = None,
) -> FittedModel:
    """Estimate every subject and the feature basis, and return the fitted model, without a holdout result.

    Args:
        subject_estimator: Holds the shared parameters, the preprocessor and the population statistics.
        cohort: All subjects of the result.
        codes: (subjects, code size), with NaN for subjects whose code must be estimated from scratch.
        history: (rounds, 3); see `FittedModel`.
        calibration_cohort: Some of the subjects of `cohort`, on which the features' standard errors are calibrated.
            None leaves them uncalibrated.

    Raises:
        FitError: If a shared parameter or a code is not finite.
    """
    model = subject_estimator.model
    results, hessians = subject_estimator.estimate_subjects(cohort, codes)
    _validate_finite_parameters(model, results.code)
    basis = fit_feature_basis(model, results, hessians, subject_estimator.population.prior_precision)
    if calibration_cohort is not None:
        reference_codes = results.code[_find_subject_indices(cohort, calibration_cohort)]
        basis = _calibrate_standard_errors(basis, subject_estimator, calibration_cohort, reference_codes)
    results = add_standard_errors(results, hessians, basis)
    population = subject_estimator.population
    return build_fitted_model(model, subject_estimator.preprocessor, population, basis, results, cohort, history)


def build_fitted_model(
    model: HierarchicalModel,
    preprocessor: Preprocessor,
    population: PopulationStatistics,
    basis: FeatureBasis,
    results: SubjectResults,
    cohort: Cohort,
    history: FloatArray,
) -> FittedModel:
    """Return the fitted model with the names and the schema of `cohort`, and notes on its subjects."""
    return FittedModel(
        model=model,
        preprocessor=preprocessor,
        population=population,
        feature_basis=basis,
        own=results,
        subjects=cohort.subjects,
        channels=cohort.channels,
        input_names=cohort.input_names,
        schema=cohort.schema,
        history=history,
        notes=build_subject_notes(cohort, results, preprocessor.link),
        has_weight_uncertainty=True,
    )


def finalize_training(
    cohort: Cohort, training_subset: Cohort, preprocessor: Preprocessor, loop: TrainingLoop
) -> FittedModel:
    """Return the fitted model of all of `cohort`, from the current state of a `loop` that trains `training_subset`."""
    model = _copy_shared_parameters(loop.model)
    codes = np.full((len(cohort), model.code_size), np.nan, np.float32)
    codes[_find_subject_indices(cohort, training_subset)] = loop.codes.numpy()
    subject_estimator = SubjectEstimator(
        model=model,
        preprocessor=preprocessor,
        population=estimate_population(loop),
        refine_codes=bool(loop.state.subject_update_counts.min() < model.dynamics.prior.min_unrefined_updates),
    )
    calibration_cohort = None
    if not model.has_independent_weights and not model.config.drift:
        calibration_cohort = sample_subjects(
            training_subset, MAX_CALIBRATION_SUBJECTS, MAX_CALIBRATION_VALUES, loop.seed
        )
    fitted = assemble_fitted_model(subject_estimator, cohort, codes, loop.state.completed_history, calibration_cohort)
    return add_median_error_ratio(fitted)


def _copy_shared_parameters(model: HierarchicalModel) -> HierarchicalModel:
    """Return `model` with shared parameters that are not views of the training state."""
    return attrs.evolve(model, shared={name: value.detach().clone() for name, value in model.shared.items()})


def _find_subject_indices(cohort: Cohort, subset: Cohort) -> list[int]:
    """Return the index in `cohort` of each subject of `subset`."""
    return [cohort.index(name) for name in subset.subjects]


def _validate_finite_parameters(model: HierarchicalModel, codes: FloatArray) -> None:
    if not all(value.isfinite().all() for value in model.shared.values()) or not np.isfinite(codes).all():
        raise FitError(
            "Training failed: the weights are not finite.",
            fix=f"lower `trainer.rate` (currently {model.config.training.learning_rate:g}).",
        )


def _calibrate_standard_errors(
    basis: FeatureBasis, subject_estimator: SubjectEstimator, cohort: Cohort, reference_codes: FloatArray
) -> FeatureBasis:
    """Return `basis`, calibrated by estimating the first tenth of each series as if it were a new subject.

    Args:
        reference_codes: (subjects, code size), estimated from the whole series.
    """
    try:
        head_results, hessians = subject_estimator.estimate_subjects(cohort.split(0.9)[0])
    except DataError:  # an input has no value in the first tenth
        return basis
    return basis.calibrate_standard_errors(reference_codes, head_results.code, np.linalg.pinv(hessians, hermitian=True))


def add_median_error_ratio(fitted: FittedModel) -> FittedModel:
    """Return `fitted` with its subjects' median error ratio as the reference for flagging, if any has a ratio."""
    error_ratios = fitted.own.error_ratio[~np.isnan(fitted.own.error_ratio)]
    if not len(error_ratios):
        return fitted
    population = attrs.evolve(fitted.population, median_error_ratio=np.median(error_ratios, keepdims=True))
    return attrs.evolve(fitted, population=population)
