"""The correlation between the channels' one-step residuals, as a square root R for which R @ R.T is that matrix."""

import abc
from functools import cached_property
from typing import final

import attrs
import numpy as np

from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.principal_axes import estimate_principal_axes

_MIN_UNIQUE_VARIANCE = 1e-6


class NoiseCorrelation(abc.ABC):
    """The operations on R. None of them builds a matrix that the subclass does not store."""

    @abc.abstractmethod
    def correlate(self, draws: FloatArray) -> FloatArray:
        """Return `draws` @ R.T in their dtype, (..., channels). Independent draws thereby get the correlation."""

    @abc.abstractmethod
    def multiply(self, vectors: FloatArray) -> FloatArray:
        """Return `vectors` @ R @ R.T, (..., channels)."""

    @abc.abstractmethod
    def compute_redundancy(self) -> float:
        """Return the mean sum of a channel's squared correlations: 1 if independent, and at most the channel count."""


@final
@attrs.frozen(eq=False)
class DenseCorrelation(NoiseCorrelation):
    """Any correlation matrix, by its `cholesky` factor, (channels, channels)."""

    cholesky: FloatArray

    def correlate(self, draws: FloatArray) -> FloatArray:
        return _multiply_rows(draws, self.cholesky.T)

    def multiply(self, vectors: FloatArray) -> FloatArray:
        return np.asarray(vectors @ self.cholesky @ self.cholesky.T)

    def compute_redundancy(self) -> float:
        return float(((self.cholesky @ self.cholesky.T) ** 2).sum(1).mean())


@final
@attrs.frozen(eq=False)
class FactorCorrelation(NoiseCorrelation):
    """`loadings` @ `loadings`.T off the diagonal, for `loadings` of shape (channels, factors). Its cost is linear."""

    loadings: FloatArray

    @cached_property
    def _unique_variances(self) -> FloatArray:
        return np.asarray((1 - (self.loadings**2).sum(1)).clip(_MIN_UNIQUE_VARIANCE))

    @cached_property
    def _root(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The terms of R.T = diag(std) + axes @ weights: (channels,), (channels, factors) and (factors, channels)."""
        std = np.sqrt(self._unique_variances)
        axes, singular_values, _ = np.linalg.svd(self.loadings / std[:, None], full_matrices=False)
        return std, axes, (np.hypot(1, singular_values) - 1)[:, None] * axes.T * std

    def correlate(self, draws: FloatArray) -> FloatArray:
        std, axes, weights = self._root
        return np.asarray(draws * std.astype(draws.dtype) + _multiply_rows(_multiply_rows(draws, axes), weights))

    def multiply(self, vectors: FloatArray) -> FloatArray:
        return np.asarray(vectors * self._unique_variances + vectors @ self.loadings @ self.loadings.T)

    def compute_redundancy(self) -> float:
        common_variances = (self.loadings**2).sum(1)
        off_diagonal = ((self.loadings.T @ self.loadings) ** 2).sum() - (common_variances**2).sum()
        return float(1 + off_diagonal / len(self.loadings))


def estimate_loadings(residuals: FloatArray, factor_count: int) -> FloatArray:
    """Return the loadings of a `FactorCorrelation` of `residuals`, (steps, channels), by probabilistic PCA."""
    standardised = residuals / np.sqrt(np.square(residuals).mean(0).clip(1e-12))
    variances, axes = estimate_principal_axes(standardised, factor_count)
    remainder = np.square(standardised).mean(0).sum() - variances.sum()
    floor = remainder / max(len(axes) - len(variances), 1)
    return np.asarray(axes * np.sqrt((variances - max(floor, 0)).clip(0)), np.float64)


def _multiply_rows(rows: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return `rows` @ `matrix` in the dtype of `rows`, as one matrix product whatever their leading axes."""
    return np.tensordot(rows, matrix.astype(rows.dtype, copy=False), 1)
