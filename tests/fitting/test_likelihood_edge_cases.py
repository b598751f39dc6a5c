"""Likelihoods and supports together with seasons, trends, preprocessing options and starts outside the data."""

import numpy as np
import pytest
from scipy.signal import lfilter

from hdsr_core import DataError, build

PERIOD = 24


def simulate_latent(rng, subject_count, length, inertia=0.7):
    noise = rng.standard_normal((subject_count, length, 1))
    return lfilter([np.sqrt(1 - inertia**2)], [1, -inertia], noise, axis=1)


def compute_season(length):
    return 1.5 * np.sin(2 * np.pi * np.arange(length)[:, None] / PERIOD)


def test_binary_season_has_its_amplitude_and_the_phase_of_the_context():
    events = 1.0 * (compute_season(480) + simulate_latent(np.random.default_rng(0), 4, 480, 0.3) > 0)
    model = build(model="var", preprocess={"season": PERIOD}).fit(events, check=False)
    expected = events.reshape(-1, PERIOD).mean(0)
    for shift in (0, 9):
        forecast = np.asarray(model.forecast(events[:, shift:], PERIOD)).mean(0)[:, 0]
        np.testing.assert_allclose(forecast, expected, atol=0.22)


def test_sparse_counts_with_a_cycle_do_not_diverge():
    rng = np.random.default_rng(0)
    counts = 1.0 * rng.poisson(np.exp(compute_season(480) - 1.5 + 0.3 * simulate_latent(rng, 6, 480)))
    model = build(model={"name": "var", "delays": 26}, likelihood="poisson").fit(counts, check=False)
    for each in (model, model.infer(counts)):
        assert each.forecast(counts, 96).values.mean() == pytest.approx(counts.mean(), rel=0.5)


def test_growing_counts_keep_the_trend_of_another_channel():
    rng = np.random.default_rng(0)
    times = np.arange(80)[:, None]
    counts = rng.poisson(np.exp(0.06 * times + 0.2 * simulate_latent(rng, 8, 80)))
    values = np.concatenate([counts, np.exp(0.05 * times + 0.1 * simulate_latent(rng, 8, 80))], 2)
    forecast = np.asarray(build(model="var").fit(values, check=False).forecast(values, 46))
    np.testing.assert_allclose(forecast[:, -1].mean(0), np.exp([0.06 * 125, 0.05 * 125]), rtol=0.3)


def test_trimmed_zeros_are_not_values_of_the_support():
    ratings = 1.0 + np.digitize(simulate_latent(np.random.default_rng(0), 6, 80), [-0.8, 0, 0.8])
    ratings[:, :20] = 0
    for likelihood in (None, "ordinal"):
        model = build(model="var", likelihood=likelihood, preprocess={"trim_zeros": True}).fit(ratings, check=False)
        assert model.infer(ratings).generate(500, seed=0).values.min() == 1


def test_settings_reproduce_a_heavy_tail_on_a_detected_support():
    values = (70 + 8 * simulate_latent(np.random.default_rng(0), 6, 80)).round()
    values[0, 7] = 900
    model = build(model="var").fit(values, check=False)
    assert model.settings["likelihood"]["x0"]["name"] == "student-t"
    repeated = build(**model.settings).fit(values, check=False)
    np.testing.assert_array_equal(repeated.generate(50, seed=0).values, model.generate(50, seed=0).values)


def test_start_beyond_a_detected_bound_removes_it():
    values = abs(2 + simulate_latent(np.random.default_rng(0), 6, 80))
    model = build(model="var").fit(values, check=False)
    assert "Supports: positive, gaussian" in model.summary()
    assert np.asarray(model.generate(2, start=[-10.0], noise=False))[:, 1].max() < -3


def test_unobserved_ordinal_channel_is_named():
    values = np.random.default_rng(0).integers(1, 5, (4, 40, 2)).astype(float)
    values[..., 1] = np.nan
    with pytest.raises(DataError, match="'x1' is never observed"):
        build(likelihood="ordinal").fit(values, check=False)
