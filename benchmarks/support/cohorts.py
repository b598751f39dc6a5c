"""Synthetic cohorts for the speed benchmarks. No default was tuned on them."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from hdsr_core import Cohort


def make_oscillator_cohort(subjects: int, steps: int, channels: int, inputs: int = 0, missing: float = 0) -> Cohort:
    """Return damped oscillators, driven by noise and binary inputs, and observed through tanh of a linear mixture.

    Each subject has a different frequency.

    Args:
        missing: The probability that a sample is missing; single values are also missing with a quarter of it. If it
            is positive, lengths vary from 0.5 to 1.5 times `steps`.
    """
    rng = np.random.default_rng(0)
    mixing_matrix = np.eye(channels) + 0.2 * rng.normal(size=(channels, channels))
    input_matrix = rng.normal(size=(inputs, channels))
    series = []
    input_series = []
    for frequency in rng.uniform(0.3, 0.9, subjects):
        length = rng.integers(steps // 2, 3 * steps // 2) if missing else steps
        u = 1.0 * (rng.random((length, inputs)) < 0.1)
        excitation = rng.normal(size=(length, channels)) + u @ input_matrix
        z = lfilter([1], [1, -1.7 * np.cos(frequency), 0.72], excitation, axis=0)
        x = 5 * np.tanh(z @ mixing_matrix / 5) + rng.normal(size=channels)
        x[(rng.random((length, 1)) < missing) | (rng.random(x.shape) < missing / 4)] = np.nan
        series.append(x.round(4))
        input_series.append(u)
    return Cohort.from_arrays(series, inputs=input_series if inputs else None)


def make_torus_cohort(subjects: int, steps: int) -> Cohort:
    """Return four noise-free channels: a slow oscillation, and a fast one whose phase it modulates.

    Each subject has a different ratio of the two frequencies.
    """
    rng = np.random.default_rng(0)
    slow_phase = 0.11 * np.arange(steps) + rng.uniform(0, 6, (subjects, 1))
    fast_phase = rng.uniform(1.3, 2.4, (subjects, 1)) * slow_phase + 0.5 * np.sin(slow_phase)
    channels = [np.cos(slow_phase), np.sin(slow_phase), np.cos(fast_phase), np.sin(fast_phase)]
    return Cohort.from_arrays(np.stack(channels, -1).round(6))


def make_factor_cohort(subjects: int, steps: int, channels: int, *, has_exact_times: bool = False) -> Cohort:
    """Return noisy mixtures of six damped oscillators. Subjects differ in their label "frequency"."""
    rng = np.random.default_rng(0)
    frequencies = np.linspace(0.3, 0.7, subjects)
    shocks = rng.normal(size=(subjects, steps, 6))
    factors = np.stack(
        [lfilter([1], [1, -1.8 * np.cos(f), 0.81], x, axis=0) for f, x in zip(frequencies, shocks, strict=True)]
    )
    signal = factors / factors.std() @ rng.normal(size=(6, channels)) / np.sqrt(6)
    values = signal + 0.5 * rng.normal(size=signal.shape)
    times = np.arange(steps) + rng.uniform(-0.4, 0.4, (subjects, steps)) if has_exact_times else None
    return Cohort.from_arrays(values, times=times, labels={"frequency": frequencies})


def make_lorenz_cohort(subjects: int, steps: int) -> Cohort:
    """Return Lorenz series at dt 0.01 after a transient of 1,000 steps, with 5% noise and "rho" from 28 to 80."""
    rng = np.random.default_rng(0)
    rho = rng.uniform(28, 80, subjects)

    def compute_field(state: np.ndarray) -> np.ndarray:
        x, y, z = state
        return np.stack([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])

    state = rng.normal(size=(3, subjects))
    values = np.empty((subjects, steps, 3), np.float32)
    for step in range(-1000, steps):
        slopes = [compute_field(state)]
        for length in (0.005, 0.005, 0.01):
            slopes.append(compute_field(state + length * slopes[-1]))
        state = state + 0.01 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        if step >= 0:
            values[:, step] = state.T
    values += 0.05 * values.std(1, keepdims=True) * rng.standard_normal(values.shape, np.float32)
    return Cohort.from_arrays(values, labels={"rho": rho}, dt=0.01)


COHORTS: dict[str, Callable[[], Cohort]] = {
    "small": lambda: make_oscillator_cohort(12, 300, 2),
    "gappy": lambda: make_oscillator_cohort(60, 300, 6, inputs=2, missing=0.2),
    "wide": lambda: make_oscillator_cohort(16, 2000, 52),
    "many": lambda: make_oscillator_cohort(5000, 120, 3),
    "long": lambda: make_torus_cohort(3, 400_000),
}
