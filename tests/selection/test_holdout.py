import numpy as np
import pytest

from hdsr_core import Cohort
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.selection.holdout import HoldoutSplit


def split_values(values, **options):
    return HoldoutSplit.from_cohort(Cohort.from_arrays(values), Preprocess(standardise="centre", **options))


@pytest.mark.parametrize("options", [{}, {"season": 7}, {"stride": 3, "smooth": 1.0}], ids=str)
def test_test_samples_affect_neither_training_data_nor_validation_scores(options, autoregressive):
    values = autoregressive(3, 200)
    changed_values = values.copy()
    changed_values[:, 176:] += 1
    original = split_values(values, **options)
    changed = split_values(changed_values, **options)
    np.testing.assert_array_equal(original.training.series.values, changed.training.series.values)
    assert [score for score, _ in original.ranked_baselines] == [score for score, _ in changed.ranked_baselines]
    assert (original.test.values != changed.test.values)[original.test.loss_mask].all()


def test_training_validation_and_test_samples_are_consecutive(autoregressive):
    split = split_values(autoregressive(1, 200))
    assert len(split.training.series.values) == 152
    assert np.flatnonzero(split.validation.loss_mask).tolist() == list(range(152, 176))
    assert np.flatnonzero(split.test.loss_mask).tolist() == list(range(176, 200))
