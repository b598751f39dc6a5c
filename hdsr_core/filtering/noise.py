"""The weights, clipping thresholds and noise parameters that follow from one-step residuals."""

import numpy as np

from hdsr_core.interfaces.constants import ROBUST
from hdsr_core.interfaces.problem import Problem
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.preprocessing.subject_table import SubjectStatistics
from hdsr_core.utils.array_types import FloatArray


def compute_precisions(variance: FloatArray, median_variance: FloatArray, model: HierarchicalModel) -> FloatArray:
    """Return the inverse standard deviations that weight residuals in the loss, (subjects, channels).

    Args:
        variance: (subjects, channels), of the one-step residuals.
        median_variance: (channels,), that of the cohort. It sets a lower limit; see `NoiseModel.min_variance_ratio`.
    """
    return np.asarray(np.maximum(variance, model.dynamics.noise.min_variance_ratio * median_variance) ** -0.5)


def compute_clip_threshold(variance: FloatArray) -> FloatArray:
    """Return `2 * ROBUST` standard deviations, at which residuals are clipped when their variance is estimated."""
    return np.asarray(2 * ROBUST * np.sqrt(variance))


def compute_noise_targets(
    errors: ResidualStatistics, median_variance: FloatArray, relative_scale: FloatArray
) -> FloatArray:
    """Return the log standard deviation and the burstiness of each subject's noise, (subjects, 2).

    Both are scaled so that a squared difference in them is a difference in log likelihood per sample.

    Args:
        median_variance: (channels,), the cohort's residual variance.
        relative_scale: (subjects, channels); see `compute_relative_scale`.
    """
    log_std = 0.5 * np.log((errors.estimate_variances(median_variance) * relative_scale**2).mean(1))
    return np.column_stack([log_std, 2.5 * errors.burstiness])


def compute_relative_scale(preprocessor: Preprocessor, statistics: SubjectStatistics, problem: Problem) -> FloatArray:
    """Return the factors that turn a subject's residuals into multiples of the median subject's, (subjects, channels).

    The channels are the model's, so they include the copies of a delay embedding.
    """
    scale = np.tile(statistics.scale / preprocessor.within_subject_std, preprocessor.options.embed)
    reference_rmse = 1 if problem.regression is None else problem.regression.error.square().mean().sqrt().item()
    return np.asarray(scale / reference_rmse)
