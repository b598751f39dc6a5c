"""Subjects that a model was not fitted to: new ones, which have series, and virtual ones, which have only features."""

from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError, OptionError
from hdsr_core.inference.diagnostics import build_subject_notes
from hdsr_core.inference.features import add_standard_errors, compute_features
from hdsr_core.inference.kalman_subjects import KalmanSubjectEstimator
from hdsr_core.inference.latent_subjects import infer_latent_subjects
from hdsr_core.inference.linear_subjects import LinearSubjectEstimator, add_feature_errors
from hdsr_core.inference.network_statistics import add_network_statistics
from hdsr_core.inference.subject_estimator import SubjectEstimator
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.noise_features import assign_noise
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.subject_table import Interpolation
from hdsr_core.utils.array_types import FloatArray

_NEIGHBOUR_COUNT = 4
_MAX_FEATURE_MAGNITUDE = 1e6


def infer_subjects(fitted: FittedModel, cohort: Cohort) -> FittedModel:
    """Return `fitted` with the subjects of the aligned `cohort`, estimated with the shared parameters frozen."""
    if fitted.latent_population is not None:
        return add_network_statistics(infer_latent_subjects(fitted, cohort), cohort)
    if not fitted.model.shared:
        raise OptionError(
            "This model's subjects share no weights, so it cannot infer new subjects.",
            fix="fit with a hierarchizer that shares weights, such as 'linear', or fit the new subjects themselves.",
        )
    fitted = fitted.widen_supports(cohort)
    results = _estimate_subjects(fitted, cohort)
    inferred = attrs.evolve(
        fitted,
        own=results,
        subjects=cohort.subjects,
        schema=cohort.schema,
        check=None,
        notes=build_subject_notes(cohort, results, fitted.link),
    )
    return add_network_statistics(inferred, cohort)


def _estimate_subjects(fitted: FittedModel, cohort: Cohort) -> SubjectResults:
    """Return the results of new subjects, by the filter with which `fitted` was trained."""
    if (population := fitted.linear_population) is not None:
        linear_estimator = LinearSubjectEstimator(
            model=fitted.model, preprocessor=fitted.preprocessor, population=population
        )
        return add_feature_errors(
            linear_estimator.estimate_subjects(cohort), fitted.model, population, fitted.feature_basis
        )
    if fitted.posterior is not None:
        return KalmanSubjectEstimator(
            weights=FlatWeights.from_model(fitted.model),
            preprocessor=fitted.preprocessor,
            posterior=fitted.posterior,
            basis=fitted.feature_basis,
        ).estimate_subjects(cohort)
    estimator = SubjectEstimator(model=fitted.model, preprocessor=fitted.preprocessor, population=fitted.population)
    return add_standard_errors(*estimator.estimate_subjects(cohort), fitted.feature_basis)


def coerce_feature_points(features: Any, feature_names: list[str]) -> tuple[FloatArray, tuple[str, ...]]:
    """Return the argument of `Estimator.at` as (points, features), and a name for each point.

    The names are the index of a DataFrame if it is unique, and otherwise "0", "1" and so on.
    """
    feature_count = len(feature_names)
    names = None
    try:
        if isinstance(features, pd.Series):
            features = features.to_frame(features.name or 0).T
        if isinstance(features, pd.DataFrame):
            names = tuple(map(str, features.index))
            features = features[feature_names]
        points = np.array(features, np.float64, ndmin=1)
        points = points.reshape(-1, 1) if points.ndim == 1 and feature_count == 1 else np.atleast_2d(points)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"`features` cannot be converted to points of the feature space: {error}") from error
    if points.shape[1:] != (feature_count,) or not len(points) or not (abs(points) <= _MAX_FEATURE_MAGNITUDE).all():
        raise DataError(
            f"`features` must be (points, {feature_count}), with absolute values up to "
            f"{_MAX_FEATURE_MAGNITUDE:,.0f}; its shape is {points.shape}."
        )
    if names is None or len(set(names)) < len(names):
        names = tuple(map(str, range(len(points))))
    return points, names


def interpolate_subjects(fitted: FittedModel, features: FloatArray, names: tuple[str, ...]) -> FittedModel:
    """Return `fitted` with a virtual subject, without drift, at each row of `features`, (points, features).

    The columns that features do not determine (offset, scale, gain, variance) are interpolated between the nearest
    fitted subjects, weighted by inverse squared distance. The final state, the final time and `has_process_noise` are
    those of the nearest one. Noise features then set the size and burstiness of the noise.
    """
    from scipy.spatial import KDTree

    neighbour_count = min(_NEIGHBOUR_COUNT, len(fitted.subjects))
    tree = KDTree(compute_features(fitted))
    distances, neighbour_indices = tree.query(features, list(range(1, neighbour_count + 1)))
    weights = 1 / (distances**2 + 1e-30)
    weights /= weights.sum(1, keepdims=True)
    columns = {
        name: _interpolate_column(fitted.own[name][neighbour_indices], weights, spec.interpolation)
        for name, spec in fitted.own.get_column_specs().items()
    }
    dynamics, noise = np.hsplit(features, [fitted.model.feature_count])
    results = attrs.evolve(type(fitted.own)(**columns), code=fitted.feature_basis.to_codes(dynamics).astype(np.float32))
    results = assign_noise(results, fitted.noise_features, noise + fitted.noise_feature_centre)
    shared = {name: value for name, value in fitted.model.shared.items() if not name.startswith("drift/")}
    model = attrs.evolve(fitted.model, config=attrs.evolve(fitted.model.config, drift=None), shared=shared)
    return attrs.evolve(fitted, model=model, own=results, subjects=names, check=None, notes=(), network_statistics=None)


def _interpolate_column(neighbours: NDArray[Any], weights: FloatArray, interpolation: Interpolation) -> NDArray[Any]:
    """Return a value for each point from those of its neighbours, (points, neighbours, ...), nearest first."""
    match interpolation:
        case "nearest":
            return neighbours[:, 0].copy()
        case "linear":
            return np.asarray(np.einsum("sk,sk...->s...", weights, neighbours))
        case "geometric":
            return np.exp(_interpolate_column(np.log(neighbours), weights, "linear"))
        case "zero":
            return np.zeros_like(neighbours[:, 0])
        case "nan":
            return np.full(neighbours[:, 0].shape, np.nan)
