"""The backward pass of the linear state-space model's smoother, over the ring of blocks that `run_filter` uses."""

from typing import Any

import numpy as np

from hdsr_core.runtime.jit import jit
from hdsr_core.runtime.small_matmul import add_product

IMPORTED_SOURCE_DIGEST = "6fcb0f540869"
"""A digest of what the kernel imports, which a test keeps current. Numba's cache watches only this file."""


@jit(fastmath={"contract", "reassoc"}, error_model="numpy")
def run_smoother(reset_mask: Any, coefficients: Any, updates: Any, moments: Any) -> None:
    """Replace the filtered mean and variance in `moments` by the smoothed ones; see `run_filter`.

    This is the backward recursion of Durbin and Koopman (2012, section 4.4), for a score and its variance. A symmetric
    change X + X.T of the latter is made as 2 X where averaging with the transpose follows.
    """
    channel_count = len(coefficients)
    size = updates.shape[2] - 2 * channel_count - 1
    lagged = size - channel_count
    delays = lagged // channel_count
    score = np.zeros(size)
    residuals = np.zeros(channel_count)
    information = np.zeros((size, size))
    pulled = np.zeros((2 * channel_count, size))
    changes = np.zeros((channel_count, size))
    loadings = np.zeros((channel_count, lagged))
    gains = np.zeros((size, channel_count))
    curvature = np.zeros((channel_count, channel_count))
    for step in range(len(updates) - 1, -1, -1):
        newest = -step % delays * channel_count
        update = updates[step]
        whitener = update[:channel_count, size + channel_count + 1 :]
        pulled.fill(0)
        add_product(pulled, update[:, :size].T, information, 1.0)
        for i in range(channel_count):
            mean_change = variance_change = 0.0
            residual = update[i, size + channel_count]
            for k in range(size):
                mean_change += update[channel_count + i, k] * score[k]
                variance_change += update[channel_count + i, k] * pulled[channel_count + i, k]
                residual -= update[i, k] * score[k]
                gains[k, i] = update[i, k]
            moments[step, 2, i] += mean_change
            moments[step, 3, i] -= variance_change
            residuals[i] = residual

        # Undo the update. Each channel reads its newest deviation plus its baseline, so only their rows change.
        whitened = pulled[:channel_count]
        for i in range(channel_count):
            for j in range(channel_count):
                curvature[i, j] = i == j
        add_product(curvature, whitened.T, gains, 1.0)
        for first in (newest, lagged):
            add_product(whitened[:, first : first + channel_count], curvature, whitener, -0.5)
        changes.fill(0)
        add_product(changes, whitener, whitened, 1.0)
        for i in range(channel_count):
            total = 0.0
            for j in range(channel_count):
                total += whitener[j, i] * residuals[j]
            for row in (newest + i, lagged + i):
                score[row] += total
                for k in range(size):
                    information[row, k] -= changes[i, k]
                    information[k, row] -= changes[i, k]

        if reset_mask[step]:
            for i in range(lagged):
                score[i] = 0
                for j in range(size):
                    information[i, j] = information[j, i] = 0
            continue
        # Undo the transition, which wrote the newest block. In `loadings`, it is a change of the identity matrix.
        shift = lagged - channel_count - newest
        for i in range(channel_count):
            for j in range(lagged):
                loadings[i, j] = coefficients[i, j + shift - (lagged if j + shift >= lagged else 0)]
            loadings[i, newest + i] -= 1
            residuals[i] = score[newest + i]
        for i in range(channel_count):
            for k in range(lagged):
                score[k] += loadings[i, k] * residuals[i]
            for k in range(size):
                changes[i, k] = information[newest + i, k]
        block = slice(newest, newest + channel_count)
        add_product(changes[:, :lagged], information[block, block], loadings, 0.5)
        add_product(information[:lagged], loadings, changes, 2.0)
        for i in range(size):
            for j in range(i):
                information[i, j] = information[j, i] = (information[i, j] + information[j, i]) / 2
