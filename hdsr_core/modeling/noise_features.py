"""Features that describe a subject's noise. They follow the features of the dynamics, and affect no weight.

Each is a statistic of the one-step residuals. Its unit matches that of the other features: two subjects at a distance
d differ by about d² / 2 in the log likelihood of one value.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from hdsr_core.errors import OptionError
from hdsr_core.modeling.noise_correlation import NoiseCorrelation
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import suggest_name

NOISE_SIZE = "size"
BURSTINESS = "burstiness"

NOISE_FEATURE_UNITS = {NOISE_SIZE: math.sqrt(2), BURSTINESS: 2.5 * math.sqrt(2)}
"""The feature's change per unit of its statistic, by name."""


def validate_noise_features(value: Any) -> tuple[str, ...] | None:
    """Return the option `noise_features`, a name or a list of names, as a tuple in a fixed order. None stays None."""
    if value is None:
        return None
    names = value if isinstance(value, list | tuple) else [value]
    for name in names:
        if not isinstance(name, str) or name not in NOISE_FEATURE_UNITS:
            raise OptionError(f"`noise_features` names {name!r}.", fix=suggest_name(name, NOISE_FEATURE_UNITS))
    return tuple(name for name in NOISE_FEATURE_UNITS if name in names)


def measure_noise(results: SubjectResults, names: Sequence[str]) -> FloatArray:
    """Return the noise features `names` before centring, (subjects, len(names))."""
    return _stack_features({NOISE_SIZE: _compute_log_std(results), BURSTINESS: results.burstiness}, names)


def compute_noise_standard_errors(
    results: SubjectResults, correlation: NoiseCorrelation, names: Sequence[str]
) -> FloatArray:
    """Return the standard errors of `measure_noise`, by the delta method; NaN for a subject without residuals.

    Args:
        correlation: That of the residuals. Correlated channels count as fewer.
    """
    if not names:
        return np.empty((len(results), 0))
    counts = np.where(results.residual_count > 0, results.residual_count, np.nan) / correlation.compute_redundancy()
    dispersion = np.exp(2 * results.burstiness)  # the squared mean of the noise's scale is its mean square over this
    kurtosis = 3 * dispersion**4
    variances = {NOISE_SIZE: kurtosis - 1, BURSTINESS: kurtosis + 2 * math.pi * dispersion - 8 * dispersion**2 - 1}
    return _stack_features({name: np.sqrt(variance / (4 * counts)) for name, variance in variances.items()}, names)


def assign_noise(results: SubjectResults, names: Sequence[str], values: FloatArray) -> SubjectResults:
    """Return `results` with noise for which `measure_noise` gives `values`. Burstiness is limited to its range."""
    targets = {name: column / NOISE_FEATURE_UNITS[name] for name, column in zip(names, values.T, strict=True)}
    if NOISE_SIZE in targets:
        results = results.scale_noise(np.exp((targets[NOISE_SIZE] - _compute_log_std(results)).clip(-20, 20)))
    if BURSTINESS in targets:
        results = attrs.evolve(results, burstiness=targets[BURSTINESS].clip(0, 0.5))
    return results


def _compute_log_std(results: SubjectResults) -> FloatArray:
    """Return the log standard deviation of the residuals in the data's units, averaged over channels, (subjects,)."""
    variance = results.variance[:, : results.scale.shape[1]].clip(1e-30)
    return np.asarray((np.log(variance) / 2 + np.log(results.scale)).mean(1))


def _stack_features(statistics: Mapping[str, FloatArray], names: Sequence[str]) -> FloatArray:
    features = np.empty((len(statistics[NOISE_SIZE]), len(names)))
    for index, name in enumerate(names):
        features[:, index] = NOISE_FEATURE_UNITS[name] * statistics[name]
    return features
