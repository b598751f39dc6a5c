"""The one-step error of each subject relative to its own autoregressive model."""

import numpy as np

from hdsr_core import Cohort
from hdsr_core.inference.diagnostics import compute_error_ratios
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.training.initialization import TrainingData


def test_error_ratio_of_the_optimal_predictor_at_exact_times_is_near_one():
    rng = np.random.default_rng(0)
    intervals = np.exp(rng.normal(0, 1.2, (3, 1000)))
    decays = np.exp(-intervals / 3)
    innovations = np.sqrt(1 - decays**2) * rng.normal(size=(3, 1000))
    values = innovations.copy()
    for step in range(1, 1000):
        values[:, step] += decays[:, step] * values[:, step - 1]
    cohort = Cohort.from_arrays(values, times=intervals.cumsum(1))
    series = TrainingData.from_cohort(cohort, Preprocess(standardise="none")).series
    residuals = ResidualStatistics.from_residuals(innovations.reshape(-1, 1), series.subject_indices, 3)
    np.testing.assert_allclose(compute_error_ratios(series, residuals), 1, atol=0.03)
