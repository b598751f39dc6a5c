"""Assembly of a `FittedModel` from a `LatentLoop`."""

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import format_supports
from hdsr_core.fitting.finalization import add_median_error_ratio
from hdsr_core.inference.latent_assembly import (
    SubjectReadouts,
    bind_population,
    bind_units,
    create_neutral_population,
    encode_codes,
    estimate_results,
    resize_basis,
)
from hdsr_core.inference.latent_subjects import build_latent_notes, infer_latent_subjects
from hdsr_core.interfaces.latent import LatentTrainer
from hdsr_core.modeling.config import FitConfig
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.results import LatentPopulation
from hdsr_core.training.latent.loop import LatentLoop, compute_observed_mask
from hdsr_core.training.latent.solver import VariationalSolver
from hdsr_core.utils.array_types import FloatArray

MAX_DEFAULT_FEATURE_COUNT = 3

_MIN_FEATURE_SHARE = 0.1
_RADIUS_MARGIN = 1.25


def finalize_latent_loop(cohort: Cohort, loop: LatentLoop, requested: FitConfig) -> FittedModel:
    """Return the fitted model of all of `cohort`. If only a sample trained, all subjects are then inferred."""
    solver, subset = loop.solver, loop.data.cohort
    dynamics, trainer = solver.dynamics, loop.model.config.trainer
    assert isinstance(trainer, LatentTrainer)
    readouts = SubjectReadouts.from_blocks(solver.series, solver.readouts, len(subset.channels))
    mean_weights, mean_parameters = readouts.compute_means()
    squared_norms = (solver.arrays["means"] ** 2).sum(1) + np.trace(solver.arrays["covariances"], axis1=1, axis2=2)
    model = bind_population(loop.model, dynamics.weights, _RADIUS_MARGIN * squared_norms.max() ** 0.5, mean_weights)
    model = attrs.evolve(model, problem=attrs.evolve(model.problem, timescale=_estimate_timescale(solver)))
    codes = encode_codes(model, dynamics.deviations, readouts)
    basis = _fit_basis(codes[:, : dynamics.weights.size].astype(float), requested.features)
    model = attrs.evolve(model, config=attrs.evolve(model.config, features=basis.projection.shape[1]))
    first_rows = np.unique(solver.series.row_channels, return_index=True)[1]
    observer_counts = compute_observed_mask(subset).sum(0)
    population = LatentPopulation(
        likelihoods=loop.likelihoods,
        declared=tuple(requested.likelihood),
        likelihood_parameters=mean_parameters,
        is_shared=1.0 * (observer_counts >= min(len(subset), 2)) * (trainer.pooling != "none"),
        **{name: np.array(getattr(dynamics, name)) for name in _SHARED_DYNAMICS},
        **{name: np.array(array) for name, array in attrs.asdict(solver.prior, recurse=False).items()},
    )
    units = solver.readouts.locations[first_rows], solver.readouts.scales[first_rows]
    fitted = FittedModel(
        model=model,
        preprocessor=bind_units(loop.data.preprocessor, *units, subset),
        population=create_neutral_population(np.zeros(len(subset.channels))),
        feature_basis=resize_basis(basis, dynamics.weights.size, model.code_size),
        own=None,  # type: ignore[arg-type]  # estimated below
        subjects=subset.subjects,
        channels=subset.channels,
        input_names=cohort.input_names,
        schema=cohort.schema,
        history=loop.state.completed_history,
        latent_population=population,
    )
    if subset is cohort:
        results = estimate_results(fitted, cohort, codes, readouts)
        statistics = create_neutral_population(results.variance.mean(0))
        fitted = attrs.evolve(fitted, own=results, population=statistics, notes=build_latent_notes(cohort, results))
    else:
        fitted = infer_latent_subjects(fitted, cohort, trusts_names=True)
    scope = "" if subset.channels == cohort.channels else " of the channels that trained"
    supports = f"Supports{scope}: {format_supports(loop.data.supports, subset.channels)}."
    return add_median_error_ratio(attrs.evolve(fitted, notes=(supports, *fitted.notes)))


_SHARED_DYNAMICS = ("deviation_variances", "process_covariance", "initial_covariance", "drives", "drive_probabilities")


def _estimate_timescale(solver: VariationalSolver) -> float:
    """Return the steps after which a rotation with the states' lag-1 autocorrelation has one of one half."""
    means, is_transition = solver.arrays["means"], ~solver.series.reset_mask[1:]
    correlation = (means[1:] * means[:-1])[is_transition].sum() / ((means[1:][is_transition] ** 2).sum() + 1e-30)
    return float(np.arccos(0.5) / np.arccos(np.clip(correlation, 0, 0.9999)))


def _fit_basis(deviations: FloatArray, feature_count: int | None) -> FeatureBasis:
    """Return the principal axes of the subjects' `deviations`; by default those with a tenth of their variance."""
    if feature_count is None:
        variances = np.linalg.svd(deviations - deviations.mean(0), compute_uv=False) ** 2
        feature_count = int(
            np.clip((variances > _MIN_FEATURE_SHARE * variances.sum()).sum(), 1, MAX_DEFAULT_FEATURE_COUNT)
        )
    return FeatureBasis.from_principal_axes(deviations, None, feature_count, np.zeros(len(deviations)))
