"""Subjects at their own speed, a hidden coordinate, and fast events."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdsr_core
from hdsr_core import Cohort, analysis
from hdsr_core.preprocessing.defaults import resolve_preprocessing_defaults
from hdsr_core.preprocessing.options import Preprocess

FREQUENCIES = np.geomspace(0.015, 0.1, 7)


def simulate_sines(frequencies, seed):
    rng = np.random.default_rng(seed)
    phases = 2 * np.pi * (np.outer(frequencies, np.arange(300)) + rng.random((len(frequencies), 1)))
    return (np.sin(phases) + 0.05 * rng.standard_normal(phases.shape))[..., None]


@pytest.fixture(scope="module")
def model():
    return hdsr_core.build().fit(simulate_sines(FREQUENCIES, 0), check=False, progress=False)


def test_default_generates_each_frequency_and_amplitude(model):
    generated = np.asarray(model.generate(1000, noise=False))[..., 0]
    assert_allclose(abs(np.fft.rfft(generated, 1 << 14)).argmax(1) / (1 << 14), FREQUENCIES, rtol=0.02)
    assert_allclose(np.sqrt(2) * generated.std(1), 1, rtol=0.1)


def test_time_scales_are_the_relative_speeds_of_fitted_and_new_subjects(model):
    ratios = model.time_scales / FREQUENCIES
    assert_allclose(ratios, ratios.mean(), rtol=0.02)
    assert_allclose(np.exp(np.log(model.time_scales).mean()), 1, rtol=0.1)
    assert_allclose(model.infer(simulate_sines([0.02, 0.08], 1)).time_scales / [0.02, 0.08], ratios.mean(), rtol=0.02)


def test_features_exclude_the_time_scale_and_equations_include_it(model):
    assert_allclose(model.at(model.features).time_scales, model.at(0 * model.features).time_scales)
    slow, fast = (analysis.estimate_coefficients(model, name)["estimate"]["h1", "x0"] for name in ("0", "6"))
    assert_allclose(fast / slow, FREQUENCIES[-1] / FREQUENCIES[0], rtol=0.02)


@pytest.mark.parametrize(("spike_height", "has_stride"), [(0, True), (5, False)])
def test_default_stride_keeps_fast_events(spike_height, has_stride):
    time = np.arange(8000)
    values = np.sin(time / 300) + spike_height * np.exp(-((time % 500 - 250) ** 2) / 4)
    values += 0.02 * np.random.default_rng(0).standard_normal(len(time))
    options = resolve_preprocessing_defaults(Cohort.from_arrays(values[None, :, None]), Preprocess(drop_wild=False))
    assert (options["deterministic"].stride > 1) == has_stride
