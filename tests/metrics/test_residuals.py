import numpy as np
import pytest

from hdsr_core.metrics.residuals import ResidualStatistics


def test_subject_without_residuals_gets_median_variance():
    errors = ResidualStatistics(np.array([[0.0], [200], [400]]), np.array([[0], [100], [100]]), np.zeros((3, 1)))
    np.testing.assert_allclose(errors.estimate_variances(errors.median_mse)[:, 0], [3, 2, 4], atol=0.05)


@pytest.mark.parametrize("log_scale_std", [0, 0.5])
def test_burstiness_is_half_the_variance_of_the_log_noise_scale(log_scale_std):
    noise, log_scale = np.random.default_rng(0).standard_normal((2, 1, 200_000, 1))
    magnitudes = abs(noise) * np.exp(log_scale_std * log_scale)
    errors = ResidualStatistics((magnitudes**2).sum(1), np.full((1, 1), 200_000), magnitudes.sum(1))
    assert errors.burstiness.item() == pytest.approx(log_scale_std**2 / 2, abs=0.01)
