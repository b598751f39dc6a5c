"""Reported features from codes and noise: their basis, values, paths under drift and standard errors."""

import itertools

import attrs
import numpy as np
import torch

from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.noise_features import NOISE_FEATURE_UNITS, compute_noise_standard_errors, measure_noise
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray

DRIFT_POINT_COUNT = 33
"""The number of times at which a drifting code is evaluated, for the basis and for the mean features."""

MIN_FEATURE_RELIABILITY = 4.0
"""By default, a feature's variance between subjects must be this many times its mean squared standard error."""


def compute_code_paths(model: HierarchicalModel, codes: FloatArray, point_count: int) -> FloatArray:
    """Return the codes, (subjects, points, code size), at evenly spaced times from each series' start to its end."""
    drifted = [
        model.apply_drift(to_float32_tensor(codes), torch.full((len(codes),), time))
        for time in np.linspace(0, 1, point_count)
    ]
    return torch.stack(drifted, 1).double().numpy()


def _sample_code_paths(model: HierarchicalModel, codes: FloatArray) -> FloatArray:
    """Return `compute_code_paths` at `DRIFT_POINT_COUNT` times, or at one if the model has no drift."""
    return compute_code_paths(model, codes, DRIFT_POINT_COUNT if model.config.drift else 1)


def average_information(hessians: FloatArray, residual_counts: FloatArray) -> FloatArray:
    """Return the Fisher information of one value, from each subject's Hessian of its negative log-likelihood.

    No subject contributes more than 3 times the median trace.
    """
    information = hessians / np.maximum(residual_counts, 1)[:, None, None]
    traces = np.trace(information, axis1=1, axis2=2)
    return np.asarray(np.average(information, 0, 1 / np.maximum(traces, 3 * np.median(traces) + 1e-30)))


def fit_feature_basis(
    model: HierarchicalModel, results: SubjectResults, hessians: FloatArray, prior_precision: FloatArray
) -> FeatureBasis:
    """Return the principal axes of the codes in `results`, under the subjects' mean Fisher information.

    Args:
        hessians: (subjects, code size, code size), of the negative log posterior. Unused for independent weights.
        prior_precision: (code size, code size), the prior's term in each of them.
    """
    paths = _sample_code_paths(model, results.code)
    information = None
    if not model.has_independent_weights:
        information = average_information(hessians - prior_precision, results.residual_count)
    log_amplitudes = np.repeat(np.log(results.amplitude), paths.shape[1])
    codes = paths.reshape(len(log_amplitudes), -1)
    return FeatureBasis.from_principal_axes(codes, information, model.feature_count, log_amplitudes)


def add_standard_errors(results: SubjectResults, hessians: FloatArray, basis: FeatureBasis) -> SubjectResults:
    """Return `results` with the features' standard errors.

    Args:
        hessians: (subjects, code size, code size). For independent weights they are empty, and nothing is added.
    """
    if not hessians.size:
        return results
    covariance = np.linalg.pinv(hessians, hermitian=True)
    return attrs.evolve(results, feature_standard_errors=basis.compute_standard_errors(covariance))


def compute_features(fitted: FittedModel) -> FloatArray:
    """Return the features, (subjects, features); under drift, their mean over each series."""
    return compute_feature_paths(fitted, DRIFT_POINT_COUNT if fitted.model.config.drift else 1).mean(1)


def compute_feature_paths(fitted: FittedModel, point_count: int) -> FloatArray:
    """Return the features, (subjects, points, features), at the times of `compute_code_paths`. Noise does not drift."""
    dynamics = fitted.feature_basis.to_features(compute_code_paths(fitted.model, fitted.own.code, point_count))
    noise = measure_noise(fitted.own, fitted.noise_features) - fitted.noise_feature_centre
    return np.concatenate([dynamics, np.repeat(noise[:, None], point_count, 1)], 2)


def compute_feature_errors(fitted: FittedModel) -> FloatArray:
    """Return the standard errors of the features, (subjects, features)."""
    noise_errors = compute_noise_standard_errors(fitted.own, fitted.population.noise_correlation, fitted.noise_features)
    return np.hstack([fitted.own.feature_standard_errors, noise_errors])


def add_noise_features(fitted: FittedModel, *, selects: bool) -> FittedModel:
    """Return a newly trained model with its noise features, centred on its subjects.

    Args:
        selects: Whether a stochastic model without the option `noise_features` gets the reliable ones, or none.
    """
    config = fitted.model.config
    if selects and config.noise_features is None and fitted.model.dynamics.noise.drives_state:
        config = attrs.evolve(config, noise_features=_select_noise_features(fitted) or None)
    centre = measure_noise(fitted.own, config.noise_features or ()).mean(0)
    return attrs.evolve(fitted, model=attrs.evolve(fitted.model, config=config), noise_feature_centre=centre)


def _select_noise_features(fitted: FittedModel) -> tuple[str, ...]:
    """Return the noise features that reach `MIN_FEATURE_RELIABILITY`. Subjects are weighted by their residuals."""
    names = tuple(NOISE_FEATURE_UNITS)
    results = fitted.own.select_rows(np.flatnonzero(fitted.own.residual_count))
    if len(results) < 2:
        return ()
    values = measure_noise(results, names)
    errors = compute_noise_standard_errors(results, fitted.population.noise_correlation, names)
    variance = np.average((values - np.average(values, 0, results.residual_count)) ** 2, 0, results.residual_count)
    is_reliable = variance > MIN_FEATURE_RELIABILITY * np.average(errors**2, 0, results.residual_count)
    return tuple(itertools.compress(names, is_reliable))
