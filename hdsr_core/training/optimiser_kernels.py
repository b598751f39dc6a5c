"""The compiled update of the optimiser in `optimiser`."""

import math

import numpy as np

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import FloatArray, IntArray

ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.99
"""The decay rates of Adam's first and second moment."""

EMA_RATE = 0.05
"""The weight of a new value in the exponential moving averages of the covariances and of the gradient norm."""

COVARIANCE_UPDATE_INTERVAL = 3
"""The number of updates between two updates of the covariances."""

_FAST_MATH_FLAGS = {"contract", "reassoc"}


@jit(fastmath=_FAST_MATH_FLAGS)
def rotate_parameters(
    x: FloatArray, axes: IntArray, matrices: FloatArray, inverse: bool | np.bool_, covariances: FloatArray
) -> None:
    """Multiply each parameter in the flat `x`, in place, by a matrix along each axis, or if `inverse` by its transpose.

    Each product also moves its axis from first to last, so the axis order is restored after the last product. Unless
    `covariances` is empty, its moving averages are updated from `x`.
    """
    for start, stop, length, offset in axes:
        unfolded = x[start:stop].reshape(length, -1)
        if offset < 0:
            product = unfolded.T.copy()
        else:
            matrix = matrices[offset : offset + length**2].reshape(length, length)
            product = np.dot(unfolded.T, matrix.T) if inverse else np.dot(unfolded.T, matrix)
            if len(covariances):
                average = covariances[offset : offset + length**2]
                current = np.dot(unfolded, unfolded.T).ravel()
                for i in range(len(current)):
                    average[i] += np.float32(EMA_RATE) * (current[i] - average[i])
        parameter = x[start:stop]
        flat_product = product.ravel()
        for i in range(len(flat_product)):
            parameter[i] = flat_product[i]


@jit(fastmath=_FAST_MATH_FLAGS, error_model="numpy", forceinline=True)
def _compute_adam_step(
    first_moment: FloatArray, second_moment: FloatArray, gradient: FloatArray, update_count: float, rectified: bool
) -> None:
    """Update the two moments, and overwrite `gradient` with the step at learning rate 1.

    `update_count` includes this update. `rectified` selects RAdam (Liu et al., 2020).
    """
    step_scale = 1 / (1 - ADAM_BETA1**update_count)
    second_correction = 1 / (1 - ADAM_BETA2**update_count)
    denominator_offset = 0.0
    if rectified:
        # rho is the effective sample size of the second moment. Up to 5, the step is the first moment alone.
        max_rho = 2 / (1 - ADAM_BETA2) - 1
        rho = max_rho - 2 * update_count * ADAM_BETA2**update_count * second_correction
        if rho > 5:
            step_scale *= math.sqrt((rho - 4) * (rho - 2) * max_rho / ((max_rho - 4) * (max_rho - 2) * rho))
        else:
            second_correction = 0.0
            denominator_offset = 1.0
    f32 = np.float32
    for i in range(len(gradient)):
        first_moment[i] = f32(ADAM_BETA1) * first_moment[i] + f32(1 - ADAM_BETA1) * gradient[i]
        second_moment[i] = f32(ADAM_BETA2) * second_moment[i] + f32(1 - ADAM_BETA2) * gradient[i] * gradient[i]
        numerator = f32(step_scale) * first_moment[i]
        gradient[i] = numerator / (np.sqrt(f32(second_correction) * second_moment[i]) + f32(denominator_offset + 1e-9))


@jit(fastmath=_FAST_MATH_FLAGS)
def clip_and_update_codes(
    state: tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray],
    gradients: tuple[FloatArray, FloatArray],
    subject_indices: IntArray,
    l2_coefficients: tuple[float, FloatArray],
    code_rate: float,
    rectified: bool,
) -> bool:
    """Clip the gradient at twice its running norm, count the update, and apply it to the minibatch's codes.

    Args:
        state: The `shared`, `bases`, `codes`, `subject_update_counts` and `optimiser_scalars` of a `FitState`.
        gradients: Of the shared parameters, (parameters,), and of each row's code, (rows, code size). Overwritten.
        subject_indices: (rows,), the subject of each row, sorted.
        l2_coefficients: The strength of the Gaussian prior on the shared parameters, and on each row's code, (rows,).
        rectified: Whether to use RAdam instead of Adam.

    Returns:
        False, with `state` unchanged, if the gradient is not finite; otherwise True.
    """
    shared, _, codes, subject_update_counts, scalars = state
    d_shared, d_codes = gradients
    shared_l2, code_l2 = l2_coefficients
    f32 = np.float32
    values = shared[0]
    squared_norm = f32(0)
    for i in range(len(values)):
        d_shared[i] += f32(shared_l2) * values[i]
        squared_norm += d_shared[i] * d_shared[i]
    for row in range(len(subject_indices)):
        for i in range(d_codes.shape[1]):
            d_codes[row, i] += code_l2[row] * codes[subject_indices[row], 0, i]
            squared_norm += d_codes[row, i] * d_codes[row, i]
    if not math.isfinite(squared_norm):
        return False

    norm = math.sqrt(squared_norm)
    update_count = scalars[0] + 1
    running_norm = scalars[1]
    clipped_norm = min(norm, 2 * running_norm) if running_norm else norm
    scalars[0] = update_count
    scalars[1] = (1 - EMA_RATE) * running_norm + EMA_RATE * clipped_norm if running_norm else norm
    clip_factor = f32(clipped_norm / max(norm, 1e-30))

    for i in range(len(values)):
        d_shared[i] *= clip_factor

    d_subject = np.zeros(d_codes.shape[1], np.float32)  # summed over the consecutive rows of one subject
    for row, subject in enumerate(subject_indices):
        for i in range(len(d_subject)):
            d_subject[i] += clip_factor * d_codes[row, i]
        if row + 1 == len(subject_indices) or subject_indices[row + 1] != subject:
            subject_update_counts[subject] += 1
            _compute_adam_step(
                codes[subject, 1], codes[subject, 2], d_subject, subject_update_counts[subject], rectified
            )
            for i in range(len(d_subject)):
                codes[subject, 0, i] -= f32(code_rate) * d_subject[i]
                d_subject[i] = 0
    return True


@jit(fastmath=_FAST_MATH_FLAGS)
def update_parameters(
    first_parameter: int,
    stop_parameter: int,
    state: tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray],
    axes: IntArray,
    edges: IntArray,
    gradient: FloatArray,
    rates: FloatArray,
    rectified: bool,
) -> None:
    """Apply the update that `clip_and_update_codes` has counted to a range of the shared parameters.

    Args:
        edges: (2, parameters + 1): where each parameter begins in the flat vector, and in the rows of `axes`.
        gradient: Of all shared parameters. It is overwritten.
        rates: The learning rate of the shared parameters, that of the codes, and the weight decay, in float32.
    """
    shared, bases, _, _, scalars = state
    update_count = scalars[0]
    no_covariances = gradient[:0]
    covariances = bases[1] if update_count % COVARIANCE_UPDATE_INTERVAL == 0 else no_covariances
    for parameter in range(first_parameter, stop_parameter):
        own_axes = axes[edges[1, parameter] : edges[1, parameter + 1]]
        start, stop = edges[0, parameter], edges[0, parameter + 1]
        values, step = shared[0][start:stop], gradient[start:stop]
        rotate_parameters(gradient, own_axes, bases[0], np.bool_(False), covariances)  # a literal is compiled again
        _compute_adam_step(shared[1][start:stop], shared[2][start:stop], step, update_count, rectified)
        rotate_parameters(gradient, own_axes, bases[0], np.bool_(True), no_covariances)
        for i in range(len(values)):
            values[i] -= rates[0] * (step[i] + rates[2] * values[i])
