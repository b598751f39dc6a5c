"""Initial states for smooth signals, whose velocity no principal component of single samples contains."""

import attrs
import numpy as np
from scipy.linalg import eigh

from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.modeling.latent.parameters import Readouts
from hdsr_core.training.latent.initialization import SMOOTHING_STEPS, initialize_states
from hdsr_core.utils.array_types import FloatArray, IntArray

_LAG = 4
_MIN_CORRELATION = np.exp(-((_LAG / SMOOTHING_STEPS / 2) ** 2))
"""The autocorrelation at `_LAG` that the smoothing of the principal components gives to white innovations."""


def initialize_with_velocities(
    series: LatentSeries, readouts: Readouts, groups: IntArray, states: FloatArray, rng: np.random.Generator
) -> FloatArray | None:
    """Return `states`, from `initialize_states`, with up to half of their coordinates replaced by velocities.

    A velocity is a direction in which the innovations of a first-order model have a positive autocorrelation. Return
    None unless the largest exceeds chance.
    """
    size = states.shape[1]
    pair_count = int((series.phases > _LAG).sum())
    if size < 2 or pair_count <= 10 * size:
        return None
    correlations = _find_velocities(series, states)[0]
    if correlations[-1] < _MIN_CORRELATION + 2 * (_LAG * size / pair_count) ** 0.5:  # the largest of `size` by chance
        return None
    count = min(int((correlations > 0).sum()), size // 2)
    positions = initialize_states(series, attrs.evolve(readouts, weights=readouts.weights[:, count:]), groups, rng)
    return np.hstack([positions, _find_velocities(series, positions)[1][:, -count:]])


def _find_velocities(series: LatentSeries, states: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the increasing autocorrelations at `_LAG` of the whitened innovations of `states`, and the innovations."""
    innovations = np.zeros_like(states)
    for block in series.blocks:
        steps = block.steps.start + np.flatnonzero(~series.reset_mask[block.steps])
        regressors = np.column_stack([states[steps - 1], np.ones(len(steps)), series.inputs[steps]])
        innovations[steps] = states[steps] - regressors @ np.linalg.lstsq(regressors, states[steps])[0]
    later = np.flatnonzero(series.phases > _LAG)
    lagged = innovations[later].T @ innovations[later - _LAG] / len(later)
    covariance = innovations.T @ innovations / (~series.reset_mask).sum()
    correlations, axes = eigh((lagged + lagged.T) / 2, covariance + 1e-9 * np.eye(len(covariance)))
    return correlations, innovations @ axes
