"""The standard error of the comparison with the baseline."""

import numpy as np
import pytest

from hdsr_core import Cohort
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.selection.holdout import HoldoutSplit, compute_block_standard_error


@pytest.mark.parametrize("lengths", [[1000], [500, 500], [2000, 200, 200], [200] * 15])
def test_interval_of_mean_squared_error_covers_truth_for_few_subjects(lengths):
    rng = np.random.default_rng(0)
    cohort = Cohort.from_arrays([rng.standard_normal(length) for length in lengths])
    split = HoldoutSplit.from_cohort(cohort, Preprocess(standardise="pooled"))

    def sample_errors(series):
        counts = np.bincount(series.subject_indices, series.loss_mask)[:, None]
        return ResidualStatistics(rng.chisquare(counts), counts, counts)

    blocks = [split.sum_block_errors(sample_errors, split.test) for _ in range(300)]
    assert blocks[0][1].sum() == split.test.loss_mask.sum()
    scores = [(sums.sum() / counts.sum() - 1) / compute_block_standard_error(sums, counts) for sums, counts in blocks]
    assert 0.9 <= np.mean(np.abs(scores) < 1.96) <= 0.99
