"""The numba kernel for `model.compute_sparsity_penalty` and its gradient."""

from typing import Any

import numpy as np

from hdsr_core.runtime.jit import jit

SQRT_EPSILON = 1e-12
"""Added under the square root, so that the gradient is finite for a hidden unit of norm 0."""


@jit(fastmath={"contract", "reassoc"}, error_model="numpy")
def evaluate_penalty(
    first_row: int, stop_row: int, W1: Any, W2: Any, coefficient: float, row_values: Any, dW1: Any, dW2: Any
) -> None:
    """Compute the penalty if `dW1` has no rows, and its gradients otherwise.

    Args:
        W1: (rows, latent, hidden), or one row that is broadcast to all rows.
        W2: (rows, hidden, state size), or one row likewise.
        coefficient: The factor of the penalty.
        row_values: (rows,). It receives the penalty, or holds the penalty's gradient when gradients are computed.
        dW1: Receives the gradient of `W1`, for every row.
        dW2: Receives the gradient of `W2`, for every row.
    """
    _, latent_size, hidden_size = W1.shape
    state_size = W2.shape[2]
    W1_squares = np.empty(hidden_size, np.float32)
    W2_squares = np.empty(hidden_size, np.float32)
    factors = np.empty(hidden_size, np.float32)  # each unit's norm product, then the gradient divided by it
    unit_indices = (np.arange(hidden_size * state_size) // state_size).astype(np.uint32)
    for row in range(first_row, stop_row):
        row_W1 = W1[row % len(W1)]
        flat_W2 = W2[row % len(W2)].reshape(-1)
        if row == first_row or len(W2) > 1:
            W2_squares[:] = 0
            for i in range(len(flat_W2)):
                W2_squares[unit_indices[i]] += flat_W2[i] * flat_W2[i]
        W1_squares[:] = 0
        for m in range(latent_size):
            for k in range(hidden_size):
                W1_squares[k] += row_W1[m, k] * row_W1[m, k]
        for k in range(hidden_size):
            factors[k] = np.sqrt(W1_squares[k] * W2_squares[k] + np.float32(SQRT_EPSILON))
        if not len(dW1):
            row_values[row] = coefficient * factors.sum()
            continue
        d_norm_sum = np.float32(coefficient * row_values[row])
        for k in range(hidden_size):
            factors[k] = d_norm_sum / factors[k]
            W1_squares[k] *= factors[k]
        for m in range(latent_size):
            for k in range(hidden_size):
                dW1[row, m, k] = row_W1[m, k] * W2_squares[k] * factors[k]
        flat_dW2 = dW2[row].reshape(-1)
        for i in range(len(flat_W2)):
            flat_dW2[i] = flat_W2[i] * W1_squares[unit_indices[i]]
