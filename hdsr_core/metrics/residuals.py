"""Per-subject sufficient statistics of prediction residuals, and the noise parameters that they imply."""

import math

import attrs
import numpy as np

from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(eq=False)
class ResidualStatistics:
    """The sum of squares, the count and the sum of absolute values of the residuals; each (subjects, channels)."""

    squared_sums: FloatArray
    counts: FloatArray
    absolute_sums: FloatArray

    @classmethod
    def from_residuals(cls, residuals: FloatArray, subject_indices: IntArray, subject_count: int) -> ResidualStatistics:
        """Return the statistics of `residuals`, (steps, channels), where NaN is missing, by the steps' subjects."""
        magnitudes = np.nan_to_num(abs(residuals))
        terms = magnitudes**2, ~np.isnan(residuals), magnitudes
        channel_count = residuals.shape[1]
        cells = (subject_indices[:, None] * channel_count + np.arange(channel_count)).ravel()
        sums = [np.bincount(cells, term.ravel(), subject_count * channel_count) for term in terms]
        return cls(*np.array(sums, float).reshape(3, subject_count, channel_count))

    @property
    def mse(self) -> FloatArray:
        """The mean squared error, (subjects, channels); 0 where there are no residuals."""
        return np.asarray(self.squared_sums / np.maximum(self.counts, 1))

    @property
    def median_mse(self) -> FloatArray:
        """The median MSE over the subjects that have residuals, (channels,); 1 where none has."""
        has_residuals = self.counts > 0
        ordered = np.sort(np.where(has_residuals, self.mse, np.nan), 0)
        counts = has_residuals.sum(0)
        middle = np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), 0)
        return np.asarray(np.where(counts > 0, middle.mean(0), 1.0).clip(1e-10))

    def estimate_variances(self, prior_variance: FloatArray) -> FloatArray:
        """Return the noise variances, (subjects, channels), shrunk to `prior_variance` with 4 pseudo-observations."""
        return np.asarray((self.squared_sums + 4 * prior_variance) / (self.counts + 4))

    @property
    def burstiness(self) -> FloatArray:
        """(subjects,): 0 for Gaussian noise, and s² / 2 if that is scaled by a factor whose log is N(mean, s²)."""
        moment_ratios = (self.squared_sums * self.counts + 1e-30) / (self.absolute_sums**2 + 1e-30)
        excess = (np.log(moment_ratios * 2 / math.pi) / 2).clip(0, 0.5)
        return np.asarray((excess * self.counts).sum(1) / (self.counts + 50).sum(1))
