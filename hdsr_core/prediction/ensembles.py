"""The random draws of a forecast's ensemble, and its reduction to a mean, an interval and a median."""

import copy
import math

import attrs
import numpy as np
import torch

from hdsr_core.utils.array_types import FloatArray

ENSEMBLE_SIZE = 256
"""The number of trajectories per subject in a forecast."""

_SKIPPED_BLOCK_SIZE = 512
"""`reserve` skips the draws of this many values at a time, to bound memory."""


def summarise_ensemble(ensemble: FloatArray, level: float) -> tuple[FloatArray, ...]:
    """Return the mean, the limits of the central interval at `level`, widened to contain the mean, and the median.

    Args:
        ensemble: (subjects, samples, channels, `ENSEMBLE_SIZE`). Its last axis is sorted in place, and reduced.
    """
    lower, upper, median = compute_quantiles(ensemble, level)
    mean = ensemble.mean(3)
    return mean, np.minimum(lower, mean), np.maximum(upper, mean), median


def compute_quantiles(ensemble: FloatArray, level: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the limits of the central interval at `level`, and the median; see `summarise_ensemble`."""
    ensemble.sort()
    position = max((1 - level) / 2 * ENSEMBLE_SIZE - 0.5, 0)
    rank = math.floor(position)
    fraction = position % 1
    lower = (1 - fraction) * ensemble[..., rank] + fraction * ensemble[..., rank + 1]
    upper = (1 - fraction) * ensemble[..., -1 - rank] + fraction * ensemble[..., -2 - rank]
    median = (ensemble[..., ENSEMBLE_SIZE // 2 - 1] + ensemble[..., ENSEMBLE_SIZE // 2]) / 2
    return lower, upper, median


@attrs.frozen(eq=False)
class AntitheticStream:
    """Shuffled normal quantiles in antithetic pairs, which reduce sampling variance, read in order of time.

    The values do not depend on how the times are divided among the calls of `read`. A deep copy repeats them.
    """

    size: int
    _permutation_rng: np.random.Generator
    _sign_rng: np.random.Generator

    @classmethod
    def reserve(cls, shape: tuple[int, int], rng: np.random.Generator) -> AntitheticStream:
        """Return a stream of `shape`, (times, size), and advance `rng` past its draws: permutations, then signs."""
        total_count = math.prod(shape)
        counts = np.diff([*range(0, total_count, _SKIPPED_BLOCK_SIZE), total_count])
        permutation_rng = copy.deepcopy(rng)
        for count in counts:
            _permute_quantiles((count,), rng)
        sign_rng = copy.deepcopy(rng)
        for count in counts:
            rng.random((count, ENSEMBLE_SIZE // 2))
        return cls(shape[1], permutation_rng, sign_rng)

    def read(self, time_count: int) -> FloatArray:
        """Return the draws of the next `time_count` times, (times, size, `ENSEMBLE_SIZE`)."""
        draws = _permute_quantiles((time_count, self.size), self._permutation_rng)
        draws *= np.where(self._sign_rng.random(draws.shape) < 0.5, np.float32(-1), np.float32(1))
        return np.concatenate([draws, -draws], -1)


def _permute_quantiles(shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Return (*shape, `ENSEMBLE_SIZE // 2`), with the positive normal quantiles in random order along the last axis."""
    probabilities = 0.5 + (torch.arange(ENSEMBLE_SIZE // 2).double() + 0.5) / ENSEMBLE_SIZE
    quantiles = torch.special.ndtri(probabilities).float().numpy()
    return rng.permuted(np.tile(quantiles, (*shape, 1)), axis=-1)
