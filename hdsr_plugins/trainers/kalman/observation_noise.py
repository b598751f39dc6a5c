"""Which channels of a noise-driven process have observation noise.

Observation noise trades against inertia along a ridge of the likelihood, on which alternating updates of the noise and
the weights stall. So every channel starts without it, and gets it only if a likelihood ratio shows that it is there.
"""

import numpy as np
from numpy.typing import NDArray

from hdsr_core import KalmanFilter, NoiseVariances
from hdsr_core.filtering.kalman.noise import profile_noise_scale, scale_noise
from hdsr_core.utils.array_types import FloatArray

ABSENT_RATIO = 1e-4
"""The observation variance, relative to the process variance, that stands for no observation noise."""

MIN_PRESENT_RATIO = 1e-2
MIN_LOG_LIKELIHOOD_GAIN = 3.0

_TRIAL_RATIOS = (1 / 5, 1 / 40)


def _find_noisy_channels(noise: NoiseVariances) -> NDArray[np.bool_]:
    typical = noise.compute_typical()
    ratios = typical.observation[0] / typical.process[0, : noise.observation.shape[1]]
    return np.asarray(ratios > np.sqrt(ABSENT_RATIO * MIN_PRESENT_RATIO))


def constrain_observation_variance(noise: NoiseVariances, previous: NoiseVariances) -> FloatArray:
    """Return the observation variances of `noise`, with exactly those channels noisy that are noisy in `previous`."""
    process = noise.process[:, : noise.observation.shape[1]]
    is_noisy = _find_noisy_channels(previous)
    return np.where(is_noisy, np.maximum(noise.observation, MIN_PRESENT_RATIO * process), ABSENT_RATIO * process)


def admit_observation_noise(
    kalman_filter: KalmanFilter, departures: FloatArray, noise: NoiseVariances
) -> NoiseVariances | None:
    """Return `noise` with observation noise in further channels, or None if the data call for none."""
    is_absent = ~_find_noisy_channels(noise)
    if not is_absent.any():
        return None
    statistics = kalman_filter.run(departures, noise)
    observed, expected = (noise.observation[:, None] * statistics.observation_scores).sum(0)
    is_candidate = is_absent & (observed > expected)
    # Centring n values gives their residuals an autocorrelation of -1 / n, as observation noise would.
    level_gain = 2 * kalman_filter.is_centred * (1 / statistics.counts[statistics.counts > 0]).sum()
    max_loss = profile_noise_scale(statistics)[0].sum() - MIN_LOG_LIKELIHOOD_GAIN - level_gain
    for ratio in _TRIAL_RATIOS if is_candidate.any() else ():
        process_factors = np.pad(
            1 - ratio * is_candidate, (0, noise.process.shape[1] - len(is_candidate)), constant_values=1
        )
        trial = scale_noise(noise, process_factors, np.where(is_candidate, ratio / ABSENT_RATIO, 1))
        losses, factors = profile_noise_scale(kalman_filter.run(departures, trial, scores=False))
        if losses.sum() < max_loss:
            return scale_noise(trial, factors, factors)
    return None
