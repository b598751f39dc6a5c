"""Samplers of known processes. Each returns independent series, (count, length, channels)."""

import numpy as np
from scipy.signal import lfilter


def sample_autoregression(rng, count, length, coefficient=0.5, channels=3):
    """Stationary AR(1) channels of unit variance."""
    noise = rng.standard_normal((count, length + 100, channels))
    return lfilter([(1 - coefficient**2) ** 0.5], [1, -coefficient], noise, axis=1)[:, 100:]


def sample_random_walks(rng, count, length):
    return rng.standard_normal((count, length, 2)).cumsum(1) / length**0.5


def sample_ratings(rng, count, length):
    """Integers from 1 to 5 in 4 channels, whose means range from the floor to the middle of the scale."""
    latent = sample_autoregression(rng, count, length, 0.4, 4)
    return np.rint(latent + np.array([1.0, 1.5, 2.2, 3.0])).clip(1, 5)


def sample_transients(rng, count, length):
    """A damped rotation from one initial state, with observation noise."""
    state = 3 * np.exp((-5 + 20j) * np.linspace(0, 1, length))
    return np.column_stack([state.real, state.imag]) + 0.05 * rng.standard_normal((count, length, 2))


def sample_lorenz(rng, count, length):
    """The Lorenz attractor at dt 0.02, divided by 8, with observation noise."""
    x, y, z = rng.normal([[0], [0], [25]], 5, (3, count))
    states = []
    for step in range(4 * (length + 100)):
        x, y, z = x + 0.05 * (y - x), y + 0.005 * (x * (28 - z) - y), z + 0.005 * (x * y - 8 / 3 * z)
        if step % 4 == 0:
            states.append((x, y, z))
    return np.array(states)[100:].transpose(2, 0, 1) / 8 + 0.03 * rng.standard_normal((count, length, 3))
