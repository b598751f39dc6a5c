"""Samples in which only some channels are missing. They stay in a regression, with imputed cells."""

import numpy as np
from numpy.typing import NDArray

from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_BLOCK_ELEMENTS = 1 << 20
_MIN_CORRELATION_EIGENVALUE = 1e-3


def invert_gram_matrices(gram: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return factors F, for which F @ F.T is a generalised inverse of `gram`, (..., n, n), and the ranks."""
    norms = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1).clip(0))
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)[..., None]
    eigenvalues, eigenvectors = np.linalg.eigh(gram * scales * scales.mT)
    is_kept = eigenvalues > 1e-11
    return scales * eigenvectors / np.sqrt(np.where(is_kept, eigenvalues, np.inf))[..., None, :], is_kept.sum(-1)


def impute_predictors(
    deviations: FloatArray, is_observed: NDArray[np.bool_], subject_indices: IntArray, counts: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Replace each missing cell by its expectation given the sample's other channels (regression calibration).

    The expectation uses each subject's standard deviations and the correlations of all subjects.

    Args:
        deviations: (samples, channels), from each subject's means; 0 where missing.
        subject_indices: (samples,).
        counts: (subjects, channels), the observed samples.

    Returns:
        The completed `deviations`, and each subject's mean conditional covariance, (subjects, channels, channels).
    """
    subject_count, channel_count = counts.shape
    covariance = np.zeros((subject_count, channel_count, channel_count))
    has_value = is_observed.any(1)
    partial_rows = np.flatnonzero(has_value & ~is_observed.all(1))
    if not len(partial_rows):
        return deviations, covariance
    squared_sums = np.column_stack([np.bincount(subject_indices, column**2, subject_count) for column in deviations.T])
    pooled_variances = squared_sums.sum(0) / np.maximum(counts.sum(0), 1)
    stds = np.sqrt(np.where(counts > 1, squared_sums / np.maximum(counts, 1), pooled_variances))
    scores = deviations / np.where(stds > 0, stds, np.inf)[subject_indices]
    precision = _estimate_precision(scores, is_observed)
    completed = deviations.copy()
    block_count = len(partial_rows) * channel_count**2 // _MAX_BLOCK_ELEMENTS + 1
    for rows in np.array_split(partial_rows, block_count):
        is_missing = ~is_observed[rows]
        is_missing_pair = is_missing[:, :, None] & is_missing[:, None, :]
        conditional = np.linalg.inv(np.where(is_missing_pair, precision, np.eye(channel_count))) * is_missing_pair
        completed[rows] -= (conditional @ (scores[rows] @ precision)[..., None])[..., 0] * stds[subject_indices[rows]]
        subjects, first_indices = np.unique(subject_indices[rows], return_index=True)
        covariance[subjects] += np.add.reduceat(conditional, first_indices)
    sample_counts = np.maximum(np.bincount(subject_indices[has_value], minlength=subject_count), 1)
    return completed, covariance * stds[:, :, None] * stds[:, None, :] / sample_counts[:, None, None]


def _estimate_precision(scores: FloatArray, is_observed: NDArray[np.bool_]) -> FloatArray:
    """Return the inverse of the pairwise correlations of `scores`, with eigenvalues raised to their sampling error."""
    indicators = is_observed.astype(np.float64)
    squared_sums = (scores**2).T @ indicators
    correlation = scores.T @ scores / np.sqrt(squared_sums * squared_sums.T).clip(1e-30)
    np.fill_diagonal(correlation, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    floor = max(_MIN_CORRELATION_EIGENVALUE, -2 * eigenvalues[0])
    return np.asarray(eigenvectors / eigenvalues.clip(floor) @ eigenvectors.T)


def impute_targets(
    targets: FloatArray,
    is_observed: NDArray[np.bool_],
    is_pair: NDArray[np.bool_],
    basis: FloatArray,
    predictors: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Replace each missing target by its least-squares prediction, which leaves the coefficients unchanged.

    Args:
        targets: (subjects, samples, channels), 0 unless `is_observed`.
        is_pair: (subjects, samples), the rows of the regression.
        basis: (subjects, samples, columns), the nuisance regressors.
        predictors: (subjects, samples, channels).

    Returns:
        The completed `targets`, and the expected products of the missing residuals, (subjects, channels, channels).
    """
    channel_count = targets.shape[-1]
    if not (is_pair[..., None] & ~is_observed).any():
        return targets, np.zeros((len(targets), channel_count, channel_count))
    regressors = np.concatenate([basis, predictors], -1)
    predictions = np.empty_like(targets)
    ranks = np.empty((len(targets), channel_count))
    for channel in range(channel_count):
        factors, ranks[:, channel] = invert_gram_matrices((regressors * is_observed[..., [channel]]).mT @ regressors)
        coefficients = factors @ (factors.mT @ (regressors.mT @ targets[..., [channel]]))
        predictions[..., channel] = (regressors @ coefficients)[..., 0]
    residuals = (targets - predictions) * is_observed
    indicators = is_observed.astype(np.float64)
    joint_counts = indicators.mT @ indicators
    residual_shares = np.sqrt(1 - ranks / np.maximum(indicators.sum(1), 1))
    observed_degrees = joint_counts * residual_shares[:, :, None] * residual_shares[:, None, :]
    complete_degrees = (is_pair.sum(1) - ranks.max(1))[:, None, None]
    inflation = np.divide(
        complete_degrees, observed_degrees, out=np.ones_like(joint_counts), where=observed_degrees > 0
    )
    return np.where(is_observed, targets, predictions), residuals.mT @ residuals * (inflation - 1)
