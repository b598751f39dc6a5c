import numpy as np
import pytest
from scipy.signal import lfilter

from hdsr_core import Cohort
from hdsr_core.modeling.autoregression import fit_baselines
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.training.initialization import TrainingData


def encode_series(values):
    return TrainingData.from_cohort(Cohort.from_arrays(values), Preprocess(standardise="none", drop_wild=False)).series


def fit_baseline(series, name):
    return next(baseline for baseline in fit_baselines(series) if baseline.name == name)


@pytest.fixture(scope="module")
def ar2_values():
    return lfilter([1], [1, -1.2, 0.5], np.random.default_rng(0).standard_normal((3, 2000, 1)), axis=1)


@pytest.mark.parametrize("missing_fraction", [0, 0.005])
def test_pooled_var_recovers_known_coefficients(missing_fraction, ar2_values):
    is_missing = np.random.default_rng(1).random(ar2_values.shape) < missing_fraction
    series = encode_series(np.where(is_missing, np.nan, ar2_values))
    baseline = fit_baseline(series, "VAR(2), pooled")
    np.testing.assert_allclose(baseline.weights[0, -2:, 0], [1.2, -0.5], atol=0.03)
    np.testing.assert_allclose(baseline.compute_one_step_errors(series).mse, 1, atol=0.1)


def test_shrinkage_moves_subject_coefficients_towards_pooled_coefficients(autoregressive):
    series = encode_series(autoregressive(6, 2000, 1))
    weakly_shrunk = fit_baseline(series, "VAR(1) per subject, shrinkage 0.1").weights[:, -1, 0]
    strongly_shrunk = fit_baseline(series, "VAR(1) per subject, shrinkage 10").weights[:, -1, 0]
    np.testing.assert_allclose(weakly_shrunk, np.linspace(0.3, 0.9, 6), atol=0.11)
    assert np.ptp(strongly_shrunk) < np.ptp(weakly_shrunk) / 3


@pytest.mark.parametrize("horizon", [1, 4])
def test_prediction_depends_only_on_samples_up_to_its_origin(horizon, ar2_values):
    baseline = fit_baseline(encode_series(ar2_values), "VAR(2), pooled")

    def predict_step_100(first_changed_step):
        values = ar2_values.copy()
        values[:, first_changed_step:] += 1
        return baseline.predict(encode_series(values), np.array([100]), horizon).item()

    assert predict_step_100(101 - horizon) == predict_step_100(2000) != predict_step_100(100 - horizon)


def test_last_value_baseline_carries_over_gaps_but_not_trials():
    series = encode_series([[np.array([1, np.nan, 4]), np.array([50, 52])]])
    errors = fit_baseline(series, "last value").compute_one_step_errors(series)
    assert errors.counts.item() == 2
    assert errors.squared_sums.item() == 3**2 + 2**2
    assert errors.absolute_sums.item() == 3 + 2
