import numpy as np
import pytest

from hdsr_core.metrics.spectra import compute_power_spectrum, compute_spectral_distance


def make_sine(cycles, phase=0.0):
    return np.sin(2 * np.pi * cycles * np.arange(10_000) / 10_000 + phase)


def test_sine_has_all_power_at_its_frequency():
    spectrum = compute_power_spectrum(7 + make_sine(200), smoothing=0)
    assert spectrum.shape == (5001, 1)
    assert spectrum[200, 0] == pytest.approx(1)


@pytest.mark.parametrize("steps", [2, 31, 400])
def test_spectrum_matches_numpy_interpolation_and_fft(steps):
    x = np.random.default_rng(0).standard_normal((2, steps + 2, 3))
    time = np.arange(steps + 2)
    incomplete = np.where(x[1] > 0.5, np.nan, x[0])
    incomplete[[0, -1], 0] = np.nan
    incomplete[1:3] = x[0, 1:3]
    interpolated = np.stack(
        [np.interp(time, time[~np.isnan(column)], column[~np.isnan(column)]) for column in incomplete.T], 1
    )
    power = abs(np.fft.rfft(interpolated - interpolated.mean(0), axis=0)) ** 2
    np.testing.assert_allclose(compute_power_spectrum(incomplete, smoothing=0), power / power.sum(0), atol=1e-12)


def test_distance_between_sines_equals_that_between_gaussians():
    assert compute_spectral_distance(make_sine(200), make_sine(230)) == pytest.approx(
        np.sqrt(1 - np.exp(-(30**2) / (8 * 15**2))), abs=0.005
    )


def test_distance_is_invariant_to_offset_amplitude_and_phase():
    assert compute_spectral_distance(make_sine(200), 5 + 1e200 * make_sine(200, phase=1)) == pytest.approx(0, abs=1e-6)


def test_distance_is_robust_to_missing_values():
    incomplete = np.where(np.random.default_rng(0).random(10_000) < 0.4, np.nan, make_sine(200))
    assert compute_spectral_distance(incomplete, make_sine(200, phase=1)) < 0.05
    assert compute_spectral_distance(incomplete, make_sine(400)) > 0.9


def test_distance_is_one_for_constant_or_infinite_trajectory():
    assert (
        compute_spectral_distance(make_sine(200), np.ones(10_000))
        == compute_spectral_distance(make_sine(200), np.full(10_000, np.inf))
        == 1
    )
    assert np.isnan(compute_spectral_distance(np.ones(100), make_sine(200)))
