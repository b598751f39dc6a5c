"""A long forecast is simulated in blocks of time."""

import tracemalloc

import numpy as np
import pytest

import hdsr_core
from hdsr_core.prediction import sampler
from hdsr_core.prediction.ensembles import AntitheticStream

COMPONENTS = {
    "innovations": {"trainer": {"dynamics": "stochastic", "updates": 10}, "preprocess": {"season": 7}},
    "interpolated": {"trainer": {"dynamics": "stochastic", "updates": 10}, "preprocess": {"stride": 2, "smooth": 3}},
    "state space": {"model": {"name": "vector-field", "degree": 1}, "trainer": {"dynamics": "stochastic"}},
    "exact times": {"model": {"name": "vector-field", "degree": 1, "substeps": 2, "latent": 2}},
    "random walk": {"model": "var"},
}


def measure_peak_bytes(model, x, horizon):
    tracemalloc.start()
    try:
        model.forecast(x, horizon)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_draws_do_not_depend_on_block_boundaries():
    whole, divided = (AntitheticStream.reserve((9, 2), np.random.default_rng(0)) for _ in range(2))
    np.testing.assert_array_equal(np.concatenate([divided.read(count) for count in (4, 0, 5)]), whole.read(9))


@pytest.mark.parametrize("name", COMPONENTS)
def test_blocks_give_the_same_forecast_in_bounded_memory(name, autoregressive, monkeypatch):
    x = autoregressive(2, 120)
    x += 0.3 * np.random.default_rng(1).standard_normal(x.shape).cumsum(1)
    if name == "exact times":
        x = hdsr_core.Cohort.from_arrays(x, times=np.random.default_rng(2).uniform(0.5, 1.5, x.shape[:2]).cumsum(1))
    model = hdsr_core.build(**COMPONENTS[name]).fit(x, check=False, progress=False)
    expected = model.forecast(x, 150)
    monkeypatch.setattr(sampler, "MAX_ENSEMBLE_BLOCK_VALUES", 20_000)
    actual = model.forecast(x, 150)
    for band in (lambda cohort: cohort, lambda cohort: cohort.lower, lambda cohort: cohort.upper):
        np.testing.assert_allclose(band(actual).values, band(expected).values, atol=1e-3)
    growth_per_sample = (measure_peak_bytes(model, x, 1000) - measure_peak_bytes(model, x, 200)) / 800
    assert growth_per_sample < 2 * 256 * 4 / 4  # a quarter of one ensemble of two channels in float32
