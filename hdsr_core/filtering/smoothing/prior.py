"""The distribution of a subject's channels before any sample of a trial is observed."""

import numpy as np

from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.utils.array_types import FloatArray

MIN_VARIANCE = 1e-12


def compute_channel_prior(results: SubjectResults) -> tuple[FloatArray, FloatArray]:
    """Return each subject's means and variances in model units, (subjects, model channels).

    A variance is at least that of the one-step residuals, which is shrunk towards the cohort's.
    """
    copy_count = results.variance.shape[1] // results.mean.shape[1]
    means = (results.mean - results.offset) / results.scale - results.seasonal_profile.mean(1)
    variances = (results.std / results.scale) ** 2 - results.seasonal_profile.var(1)
    return np.tile(means, copy_count), np.maximum(np.tile(variances, copy_count), results.variance).clip(MIN_VARIANCE)
