import numpy as np
import pytest

from hdsr_core import Cohort
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.preprocessing.preprocessor import Preprocessor


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(
    ("jump", "later_count", "is_kept"),
    [(30, 0, True), (30, 1, False), (9999, 0, False)],
    ids=["shift", "spike", "code"],
)
def test_jump_at_the_end_is_kept_but_affects_no_statistic(autoregressive, count, jump, later_count, is_kept):
    x = autoregressive(3, 100, 1)
    steps = slice(100 - later_count - count, 100 - later_count)
    x[0, steps] += jump
    cohort = Cohort.from_arrays(x)
    preprocessor = Preprocessor.fit(cohort, Preprocess())
    statistics = preprocessor.compute_subject_statistics(cohort)
    values = preprocessor.encode(cohort, statistics)[0].values
    assert np.isnan(values).sum() == np.isnan(values[steps]).sum() == (0 if is_kept else count)
    assert statistics.outlier_count[0] == (0 if is_kept else count)
    assert statistics.std[0, 0] == pytest.approx(np.delete(x[0], steps).std())


@pytest.mark.parametrize("is_in_training_data", [False, True])
def test_forecast_starts_from_a_jump_at_the_end(autoregressive, quick_fit, is_in_training_data):
    x = autoregressive(6, 200, 1)
    context = x.copy()
    context[-1, -2:] += 30
    forecast = quick_fit(context if is_in_training_data else x).forecast(context, 1)
    assert np.asarray(forecast)[-1, 0, 0] > 18
