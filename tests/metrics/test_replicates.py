"""The error rates of the test against replicates, on known processes."""

import numpy as np
import pytest
from scipy.signal import lfilter

from hdsr_core.metrics.replicates import MIN_DIFFERENCES, compare_with_replicates


def sample_autoregression(rng, shape):
    return lfilter([1], [1, -0.4], rng.standard_normal(shape))


def sample_random_walks(rng, shape):
    return rng.standard_normal(shape).cumsum(-1)


def sample_ratings(rng, shape):
    return np.rint(1.5 + sample_autoregression(rng, shape)).clip(1, 5)


def sample_sines(rng, shape, frequency=0.05):
    phases = 2 * np.pi * (frequency * np.arange(shape[-1]) + rng.random((*shape[:-1], 1)))
    return np.sin(phases) + 0.1 * rng.standard_normal(shape)


def find_failures(recorded, replicates):
    return compare_with_replicates(recorded, replicates).scores > 1


@pytest.mark.parametrize(("subject_count", "length"), [(400, 48), (60, 500)])
@pytest.mark.parametrize("sample", [sample_autoregression, sample_random_walks, sample_ratings, sample_sines])
def test_true_process_rarely_fails(sample, subject_count, length):
    rng = np.random.default_rng(0)
    series = sample(rng, (subject_count, 2, 17, length))
    recorded = np.where(rng.random((subject_count, 2, length)) < 0.2, np.nan, series[:, :, 0])
    assert find_failures(recorded, series[:, :, 1:]).any(1).mean() <= 0.035


def test_continuous_model_of_ratings_does_not_fail_for_their_ties():
    rng = np.random.default_rng(0)
    latent = 3 + 0.5 * sample_autoregression(rng, (50, 1, 17, 500))
    assert not find_failures(np.rint(latent[:, :, 0]), latent[:, :, 1:]).any()


@pytest.mark.parametrize(
    ("statistic", "sample", "transform"),
    [
        ("spread", sample_autoregression, lambda rng, series: 2 * series),
        ("spread", sample_autoregression, lambda rng, series: series / 2),
        ("frequency", sample_sines, lambda rng, series: sample_sines(rng, series.shape, 0.065)),
        ("level", sample_autoregression, lambda rng, series: series + 2),
        ("skewness", sample_autoregression, lambda rng, series: np.exp(series)),
        ("flatness", sample_autoregression, lambda rng, series: np.sign(series) + 0.1 * series),
    ],
)
def test_wrong_process_fails_in_its_statistic(statistic, sample, transform):
    rng = np.random.default_rng(0)
    series = sample(rng, (100, 1, 17, 200))
    failures = find_failures(transform(rng, series[:, :, 0]), series[:, :, 1:])
    assert failures[:, list(MIN_DIFFERENCES).index(statistic)].mean() >= 0.9


def test_diverged_replicates_fail():
    recorded = sample_autoregression(np.random.default_rng(0), (2, 1, 100))
    replicates = np.broadcast_to(np.array([np.nan, np.inf])[:, None, None, None], (2, 1, 16, 100))
    assert find_failures(recorded, replicates).any(1).all()
