"""The linear baselines on exact times."""

import numpy as np
import pytest

from hdsr_core import Cohort
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.selection.holdout import HoldoutSplit


@pytest.mark.parametrize("missing_fraction", [0, 0.5])
def test_best_baseline_is_near_the_optimal_predictor_of_an_ornstein_uhlenbeck_process(missing_fraction):
    rng = np.random.default_rng(0)
    times = np.exp(rng.normal(-1, 1.2, (20, 500))).cumsum(1)
    values = rng.normal(size=(20, 500, 2))
    for step, decay in enumerate(np.exp(-np.diff(times)).T[..., None], 1):
        values[:, step] = decay * values[:, step - 1] + np.sqrt(1 - decay**2) * values[:, step]
    values[:, 1:-1][rng.random((20, 498, 2)) < missing_fraction] = np.nan
    variances = []
    for subject_times, series in zip(times, values, strict=True):
        for is_observed in ~np.isnan(series.T):
            variances += list(1 - np.exp(-2 * np.diff(subject_times[is_observed])))
    split = HoldoutSplit.from_cohort(Cohort.from_arrays(values, times=times), Preprocess(standardise="none"))
    baselines = {baseline.name: baseline for _, baseline in split.ranked_baselines}
    best_name = next(iter(baselines))
    test_series = split.test.subtract_means(split.training.series)
    errors = {name: baseline.compute_one_step_errors(test_series).mse.mean() for name, baseline in baselines.items()}
    assert "by interval" in best_name
    assert errors[best_name] == pytest.approx(np.mean(variances), rel=0.08)
    assert errors[best_name] < 0.8 * min(errors["mean"], errors["last value"])
