"""The forward and backward pass of the Kalman smoother, over one block of steps; see `LinearizedBlock`."""

from typing import Any

import numpy as np

from hdsr_core.runtime.jit import jit

MAX_VARIANCE_RATIO = 4.0
"""The limit on a coordinate's predicted variance, relative to its prior variance. In a long gap, the linearisation of
chaotic dynamics would otherwise grow without bound."""


@jit(fastmath={"contract"}, error_model="numpy")
def _limit_variances(prior: Any, transition: Any, deviation: Any, covariance: Any) -> None:
    """Replace, in place, a part of each coordinate that exceeds `MAX_VARIANCE_RATIO` by a draw from its `prior`."""
    for i in range(len(transition)):
        ratio = covariance[i, i] / prior[i, i]
        if ratio > MAX_VARIANCE_RATIO:
            factor = np.sqrt((MAX_VARIANCE_RATIO - 1) / (ratio - 1))
            deviation[i] *= factor
            for j in range(len(deviation)):
                transition[i, j] *= factor
                covariance[i, j] *= factor
                covariance[j, i] *= factor
            covariance[i, i] = MAX_VARIANCE_RATIO * prior[i, i]


@jit(fastmath={"contract"}, error_model="numpy")
def _propagate_moments(transition: Any, mean: Any, covariance: Any, result: Any, product: Any, corner: Any) -> None:
    """Set `result` to A @ mean, and replace `covariance` by A @ covariance @ A.T, for the full transition A.

    Args:
        product: A workspace shaped like `transition`, and `corner` one of (computed, computed).
    """
    computed, size = transition.shape
    np.dot(transition, covariance, product)
    np.dot(product, transition.T, corner)
    for i in range(size - 1, computed - 1, -1):
        result[i] = mean[i - computed]
        source = covariance[i - computed]
        row = covariance[i, computed:]
        for j in range(size - computed):
            row[j] = source[j]
    for i in range(computed):
        result[i] = 0
        for j in range(size):
            result[i] += transition[i, j] * mean[j]
        for j in range(i + 1):  # the lower triangle is mirrored, since rounding breaks the symmetry
            covariance[i, j] = covariance[j, i] = corner[i, j]
        for j in range(computed, size):
            covariance[i, j] = covariance[j, i] = product[i, j - computed]


@jit(fastmath={"contract"}, error_model="numpy")
def run_forward_pass(
    block: Any, output: Any, mean: Any, covariance: Any, stores_predictions: bool, max_innovation_square: float
) -> None:
    """Filter `block` into `output`, a `ForwardOutput`. The rows of its transitions are scaled by `_limit_variances`.

    Args:
        mean: (state size,), before the first step, with its `covariance`. Both are updated to the last step.
        stores_predictions: Whether `output` gets the moments before each step's observations, or after them.
        max_innovation_square: See `MAX_INNOVATION_SQUARE`.
    """
    step_count, channel_count, latent = block.readouts.shape
    size = len(mean)
    vector = np.zeros(size)
    product = np.zeros(block.transitions.shape[1:])
    corner = np.zeros((len(product), len(product)))
    for step in range(step_count):
        row = block.row_indices[step]
        transition = block.transitions[step]
        if block.reset_mask[step]:
            for i in range(size):
                mean[i] = block.prior_means[row, i]
                for j in range(size):
                    covariance[i, j] = block.prior_covariances[row, i, j]
        else:
            for i in range(size):
                mean[i] -= block.reference_states[step, i]
            _propagate_moments(transition, mean, covariance, vector, product, corner)
            for i in range(latent):
                for j in range(latent):
                    scale = block.process_scales[step, i] * block.process_scales[step, j]
                    covariance[i, j] += scale * block.process_covariances[row, i, j]
            _limit_variances(block.prior_covariances[row], transition, vector, covariance)
            for i in range(size):
                mean[i] = block.reference_predictions[step, i] + vector[i]
        if stores_predictions:
            _store_moments(mean, covariance, output.means[step], output.covariances[step])

        for channel in range(channel_count):
            if np.isnan(block.values[step, channel]):
                continue
            readout = block.readouts[step, channel]
            innovation = block.values[step, channel] - block.readout_offsets[step, channel]
            variance = block.observation_variances[row, channel]
            squared_norm = 0.0
            vector[:] = 0
            for i in range(latent):
                if readout[i] != 0:
                    innovation -= readout[i] * mean[i]
                    squared_norm += readout[i] ** 2
                    for j in range(size):
                        vector[j] += readout[i] * covariance[i, j]
            for i in range(latent):
                variance += readout[i] * vector[i]
            variance = max(variance, block.observation_variances[row, channel])
            output.log_densities[step, channel] = -(np.log(2 * np.pi * variance) + innovation**2 / variance) / 2
            excess = innovation**2 / max_innovation_square - variance
            if excess > 0 and squared_norm > 0:
                variance += excess
                for i in range(latent):
                    vector[i] += excess * readout[i] / squared_norm
                    for j in range(latent):
                        covariance[i, j] += excess * readout[i] * readout[j] / squared_norm**2
            output.precisions[step, channel] = 1 / variance
            output.innovations[step, channel] = innovation
            for i in range(size):
                gain = vector[i] / variance
                output.gains[step, channel, i] = gain
                mean[i] += gain * innovation
                covariance_row = covariance[i]
                for j in range(size):
                    covariance_row[j] -= gain * vector[j]
        if not stores_predictions:
            _store_moments(mean, covariance, output.means[step], output.covariances[step])


@jit
def _store_moments(mean: Any, covariance: Any, stored_mean: Any, stored_covariance: Any) -> None:
    for i in range(len(stored_mean)):
        stored_mean[i] = mean[i]
        for j in range(len(mean)):
            stored_covariance[i, j] = covariance[i, j]


@jit(fastmath={"contract", "reassoc"}, error_model="numpy")
def run_backward_pass(block: Any, output: Any, score: Any, information: Any) -> None:
    """Turn the filtered moments of the latent coordinates in `output` into smoothed ones, in place.

    This is the modified Bryson-Frazier smoother (Bierman, 1977), which inverts no covariance.

    Args:
        score: (state size,), the gradient of the later steps' log-likelihood in the state of the last step, and
            `information` its negative Hessian. Both are updated to the step before the first.
    """
    step_count, channel_count, latent = block.readouts.shape
    size = len(score)
    vector = np.zeros(size)
    matrix = np.zeros((size, size))
    product = np.zeros((latent, size))
    reduction = np.zeros((latent, latent))
    half_product = np.zeros(block.transitions.shape[1:])
    for step in range(step_count - 1, -1, -1):
        covariance = output.covariances[step]
        np.dot(covariance, information, product)
        np.dot(product, covariance.T, reduction)
        for i in range(latent):
            total = 0.0
            for j in range(size):
                total += covariance[i, j] * score[j]
            output.means[step, i] += total
            for j in range(latent):
                covariance[i, j] -= reduction[i, j]

        for channel in range(channel_count - 1, -1, -1):
            curvature = output.precisions[step, channel]
            if curvature == 0:
                continue
            gain = output.gains[step, channel]
            readout = block.readouts[step, channel]
            residual = output.innovations[step, channel] * curvature
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += information[i, j] * gain[j]
                vector[i] = total
                residual -= gain[i] * score[i]
                curvature += gain[i] * total
            for i in range(latent):
                vector[i] -= curvature * readout[i] / 2
            for i in range(latent):
                if readout[i] != 0:
                    score[i] += residual * readout[i]
                    for j in range(size):
                        information[i, j] -= readout[i] * vector[j]
                        information[j, i] -= readout[i] * vector[j]

        if block.reset_mask[step]:
            score[:] = 0
            information[:] = 0
        else:
            _propagate_information(block.transitions[step], score, information, vector, half_product, matrix)


@jit(fastmath={"contract"}, error_model="numpy")
def _propagate_information(transition: Any, score: Any, information: Any, vector: Any, half: Any, matrix: Any) -> None:
    """Replace `score` by A.T @ score and `information` by A.T @ information @ A, for the full transition A.

    Args:
        vector: (state size,), a workspace, as are `half`, shaped like `transition`, and `matrix`, like `information`.
    """
    computed, size = transition.shape
    delayed = size - computed
    for j in range(size):
        vector[j] = score[computed + j] if j < delayed else 0.0
    for i in range(computed):
        for j in range(size):
            vector[j] += transition[i, j] * score[i]
            half[i, j] = information[i, computed + j] if j < delayed else 0.0
        for k in range(computed):
            factor = information[i, k] / 2
            for j in range(size):
                half[i, j] += factor * transition[k, j]
    np.dot(transition.T, half, matrix)
    for i in range(size):
        score[i] = vector[i]
        row = information[i]
        for j in range(size):
            row[j] = matrix[i, j] + matrix[j, i]
        if i < delayed:
            source = information[computed + i, computed:]
            for j in range(delayed):
                row[j] += source[j]
