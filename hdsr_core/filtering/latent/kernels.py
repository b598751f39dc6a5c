"""The Kalman filter and the Rauch-Tung-Striebel smoother for evidence in information form.

The evidence of a step has the size of the state, so the cost does not depend on the number of channels.
"""

import numpy as np
from numpy.typing import NDArray

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import FloatArray, IntArray

_FASTMATH = {"reassoc", "contract"}


@jit(fastmath=_FASTMATH, error_model="numpy")
def run_information_smoother(
    precisions: FloatArray,
    shifts: FloatArray,
    transitions: FloatArray,
    transition_indices: IntArray,
    prior_means: FloatArray,
    process_covariance: FloatArray,
    initial_covariance: FloatArray,
    reset_mask: NDArray[np.bool_],
    smooths: bool,
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Condition linear Gaussian chains on the factors `exp(shifts[t] @ z - z @ precisions[t] @ z / 2)`.

    The state at step t is `transitions[transition_indices[t]]` times the previous one, plus an intercept and noise.
    Where `reset_mask` is set, as it must be at step 0, it is the intercept plus noise of `initial_covariance`.
    The chains differ only in their intercepts, so they share all covariances.

    Args:
        precisions: (steps, size, size), and `shifts` (steps, size).
        prior_means: (steps, chains, size). It holds the intercepts, and is overwritten with the predicted means.
        smooths: Whether each state is conditioned on all steps, or on those up to its own.

    Returns:
        The means, (steps, chains, size); the covariances, (steps, size, size); each state's covariance with the
        previous one if `smooths` is set, and otherwise its predicted covariance; and the log of the predictive
        expectation of each factor, (steps, chains).
    """
    step_count, chain_count, size = prior_means.shape
    means = np.zeros(prior_means.shape)
    covariances = np.zeros(precisions.shape)
    extras = np.zeros(precisions.shape)  # holds the transposed smoother gains until the backward pass
    log_normalizers = np.zeros((step_count, chain_count))
    product, inverse, scratch = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size))
    residuals, corrections, row = np.zeros((chain_count, size)), np.zeros((chain_count, size)), np.zeros(size)
    for t in range(step_count):
        if reset_mask[t]:
            _add_arrays(initial_covariance, initial_covariance, 0.0, inverse)
        else:
            transition = transitions[transition_indices[t]]
            np.dot(transition, covariances[t - 1], product)
            np.dot(product, transition.T, scratch)
            _add_arrays(scratch, process_covariance, 1.0, inverse)
            np.dot(means[t - 1], transition.T, corrections)
            _add_arrays(prior_means[t], corrections, 1.0, prior_means[t])
        if not smooths:
            _add_arrays(inverse, inverse, 0.0, extras[t])
        log_determinant = _invert_matrix(inverse, row)
        if smooths and not reset_mask[t]:
            np.dot(inverse, product, extras[t])
        for i in range(size):
            for j in range(size):
                covariances[t, i, j] = (inverse[i, j] + inverse[j, i]) / 2 + precisions[t, i, j]
        log_determinant += _invert_matrix(covariances[t], row)
        np.dot(prior_means[t], precisions[t], residuals)
        for chain in range(chain_count):
            for i in range(size):
                residuals[chain, i] = shifts[t, i] - residuals[chain, i]
        np.dot(residuals, covariances[t], corrections)
        for chain in range(chain_count):
            exponent = -log_determinant
            for i in range(size):
                means[t, chain, i] = prior_means[t, chain, i] + corrections[chain, i]
                exponent += prior_means[t, chain, i] * shifts[t, i] + means[t, chain, i] * residuals[chain, i]
            log_normalizers[t, chain] = exponent / 2

    for t in range(step_count - 1 if smooths else 0, 0, -1):
        if reset_mask[t]:
            continue
        gain = extras[t]
        _add_arrays(means[t], prior_means[t], -1.0, residuals)
        np.dot(residuals, gain, corrections)
        _add_arrays(means[t - 1], corrections, 1.0, means[t - 1])
        np.dot(covariances[t], gain, scratch)
        np.dot(transitions[transition_indices[t]], covariances[t - 1], product)
        _add_arrays(scratch, product, -1.0, product)
        np.dot(gain.T, product, inverse)
        _add_arrays(covariances[t - 1], inverse, 1.0, covariances[t - 1])
        _add_arrays(scratch, scratch, 0.0, extras[t])
    return means, covariances, extras, log_normalizers


@jit(fastmath=_FASTMATH, forceinline=True)
def _add_arrays(first: FloatArray, second: FloatArray, weight: float, result: FloatArray) -> None:
    """Set the matrix `result` to `first + weight * second`."""
    for i in range(np.uint64(result.shape[0])):  # unsigned indices need no wraparound, so the loops vectorise
        for j in range(np.uint64(result.shape[1])):
            result[i, j] = first[i, j] + weight * second[i, j]


@jit(fastmath=_FASTMATH, forceinline=True, error_model="numpy")
def _invert_matrix(matrix: FloatArray, row: FloatArray) -> float:
    """Invert a positive definite `matrix` in place by Gauss-Jordan elimination, and return its log determinant."""
    size = np.uint64(len(matrix))
    log_determinant = 0.0
    for k in range(size):
        pivot = matrix[k, k]
        log_determinant += np.log(pivot)
        matrix[k, k] = 1.0
        for j in range(size):
            row[j] = matrix[k, j] / pivot
        for i in range(size):
            factor = matrix[i, k]
            matrix[i, k] = 0.0
            for j in range(size):
                matrix[i, j] -= factor * row[j]
        for j in range(size):
            matrix[k, j] = row[j]
    return log_determinant
