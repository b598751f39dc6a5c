import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import hdsr_core
from hdsr_core import OptionError

TRAINER = {"dynamics": "stochastic", "updates": 30, "batch": 8}
NOISE_STD = np.tile([1.0, 3.0], 8)
IS_BURSTY = np.repeat([False, True], 8)


def simulate_cohort(noise_std, is_bursty, seed=0):
    rng = np.random.default_rng(seed)
    log_scales = (0.7 * rng.standard_normal((len(noise_std), 400, 2)) - 0.49) * is_bursty[:, None, None]
    noise = noise_std[:, None, None] * np.exp(log_scales) * rng.standard_normal(log_scales.shape)
    return lfilter([1], [1, -0.5], noise, axis=1)


def fit_model(data, **settings):
    return hdsr_core.build(**{"trainer": TRAINER} | settings).fit(data, check=False, progress=False)


@pytest.fixture(scope="module")
def data():
    return simulate_cohort(NOISE_STD, IS_BURSTY)


@pytest.fixture(scope="module")
def model(data):
    return fit_model(data)


def test_noise_features_follow_those_of_the_dynamics(model):
    features = model.features
    assert model.settings["noise_features"] == ["size", "burstiness"]
    assert model.settings["features"] == 6
    assert list(features) == list(model.feature_errors) == ["f1", "f2", "f3", "f4", "f5", "f6"]
    assert_allclose(features.mean(), 0, atol=1e-6)
    assert_allclose(features["f5"] / np.sqrt(2), np.log(NOISE_STD) - np.log(NOISE_STD).mean(), atol=0.15)
    assert features["f6"][IS_BURSTY].min() > features["f6"][~IS_BURSTY].max()
    assert_allclose(model.feature_path(3).groupby(level=0, sort=False).mean(), features, atol=1e-12)


def test_standard_errors_match_the_sampling_distribution(model):
    inferred = model.infer(simulate_cohort(np.ones(100), np.ones(100, bool), seed=1))
    assert_allclose(inferred.feature_errors[["f5", "f6"]].mean(), inferred.features[["f5", "f6"]].std(), rtol=0.3)


def test_settings_and_files_reproduce_noise_features(model, data, tmp_path):
    model.save(tmp_path / "model.hdsr")
    for other in (fit_model(data, **model.settings), hdsr_core.load(tmp_path / "model.hdsr")):
        assert other.settings == model.settings
        pd.testing.assert_frame_equal(other.features, model.features)


def test_scaled_series_differs_only_in_noise_size(model, data):
    original, scaled = (model.infer(factor * data[:1]) for factor in (1, 3))
    assert_allclose(scaled.features - original.features, [[0, 0, 0, 0, np.sqrt(2) * np.log(3), 0]], atol=1e-4)
    assert_allclose(scaled.weights(scaled.subjects[0])["A"], original.weights(original.subjects[0])["A"], atol=1e-4)


def test_noise_features_set_the_noise_of_virtual_subjects_and_no_weight(model):
    points = np.zeros((2, 6))
    points[1, 4] = np.sqrt(2) * np.log(2)
    virtual = model.at(points)
    assert_allclose(virtual.features, points, atol=1e-5)
    for name, value in virtual.weights("0").items():
        assert_allclose(virtual.weights("1")[name], value, atol=1e-7)
    std = np.asarray(virtual.generate(5000)).std(1).mean(1)
    assert std[1] / std[0] == pytest.approx(2, rel=0.1)


def test_equal_noise_gives_no_noise_feature():
    assert fit_model(simulate_cohort(np.ones(8), np.zeros(8, bool))).features.shape == (8, 4)


@pytest.mark.parametrize(("noise_features", "expected"), [(None, ()), ("size", ("size",))])
def test_option_features_counts_all_columns(data, noise_features, expected):
    model = fit_model(data, features=2, noise_features=noise_features)
    assert model.features.shape == (16, 2)
    assert model.fitted.noise_features == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"noise_features": ["sise"]}, "size"), ({"features": 1, "noise_features": "size"}, "at least 2")],
)
def test_invalid_noise_features_are_rejected(settings, message):
    with pytest.raises(OptionError, match=message):
        hdsr_core.build(**settings)
