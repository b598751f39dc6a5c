"""The shPLRNN's fused rollout, loss and gradient. Rows run one at a time, so that a row's history stays in the cache.

Each weight is a scalar that is broadcast over the lanes, and each lane is a window. A step operates on one *slot* of
vectors, [state, 1, inputs, activations], and consists of two products:

    activations = relu([W2, h2] @ [state, 1])        next latent = [A, h1, C, W1] @ slot

The first matrix is called the hidden matrix, and the second the output matrix. Arrays are C-contiguous float32:

    weights: (A, h1, C, W1, W2, h2), shaped as in `ShallowPLRNN`. A weight with one row is broadcast to all rows, and
        an A with one column is a diagonal.
    drive: (inputs, state_bound, targets, gain, noise, restart), shaped as in `Drive`. An unused series has 0 steps.
    start: (rows, state size, lanes).

The prefix `d` marks a gradient. `zero` is a vector of zeros that sets the lane count at compile time.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from hdsr_core import LANES, ROBUST
from hdsr_core.runtime.jit import jit
from hdsr_plugins.models.shplrnn.cpu.matmul import multiply_matrix, sum_outer_products
from hdsr_plugins.models.shplrnn.cpu.small_state import MAX_REGISTER_STATE_SIZE, step_in_registers, sum_hidden_gradients
from hdsr_plugins.models.simd import broadcast_scalar, make_zeros, select_le, sum_lanes, view_vectors

IMPORTED_SOURCE_DIGEST = "da799f278fb7"
"""A digest of the code and constants that the kernels import, which a test keeps current. Numba invalidates its cache
only when this file changes."""

_register_inlined = register_jitable(forceinline=True, _nrt=False)
"""The decorator of functions that allocate nothing. Passing arrays and counting references to them would take a tenth
of the time of a small row."""


@register_jitable
def _allocate_aligned(row_count: int, column_count: int) -> Any:
    """Return a zero matrix that begins on a cache line, with `column_count` rounded up to a multiple of `LANES`."""
    column_count = -(-column_count // LANES) * LANES
    flat = np.zeros(row_count * column_count + LANES, np.float32)
    offset = -(np.int64(flat.ctypes.data) // 4) % LANES
    return flat[offset : offset + row_count * column_count].reshape(row_count, column_count)


@_register_inlined
def _get_sizes(weights: Any) -> tuple[int, int, int, int]:
    """Return the latent size, the state size, the offset of the activations in a slot, and the slot size."""
    _, _, C, W1, W2, _ = weights
    hidden_offset = W2.shape[2] + 1 + C.shape[2]
    return W1.shape[1], W2.shape[2], hidden_offset, hidden_offset + W1.shape[2]


@_register_inlined
def _get_diagonal_size(weights: Any) -> int:
    """Return the state size if A is stored as a diagonal, else 0. The output product skips that many slot entries."""
    A, _, _, _, W2, _ = weights
    return int(0 if A.shape[2] == W2.shape[2] else W2.shape[2])


@_register_inlined
def _fits_in_registers(weights: Any, lane_count: int) -> bool:
    """Return whether `step_in_registers` replaces the two products."""
    A = weights[0]
    return bool(lane_count == LANES and A.shape[1] == A.shape[2] <= MAX_REGISTER_STATE_SIZE)


@_register_inlined
def _get_row_pointer(weight: Any, row: int) -> Any:
    return view_vectors(weight, make_zeros(1, np.float32)) + (row * weight.strides[0] // 4 if len(weight) > 1 else 0)


@_register_inlined
def _get_row_pointers(weights: Any, row: int) -> Any:
    """Return pointers to the six weights of `row`, or to their gradients."""
    A, h1, C, W1, W2, h2 = weights[:6]
    return (
        _get_row_pointer(A, row),
        _get_row_pointer(h1, row),
        _get_row_pointer(C, row),
        _get_row_pointer(W1, row),
        _get_row_pointer(W2, row),
        _get_row_pointer(h2, row),
    )


@_register_inlined
def _broadcast_weight(weight: Any, template: Any) -> Any:
    """Broadcast `weight`, a vector of one lane, to the lanes of `template`."""
    return broadcast_scalar(sum_lanes(weight), template)


@_register_inlined
def _copy_matrix(
    out: Any, out_strides: tuple[int, int], source: Any, source_stride: int, row_count: int, column_count: int
) -> None:
    """Copy a matrix with the row stride `source_stride` to one with the row and column strides `out_strides`."""
    for i in range(row_count):
        for k in range(column_count):
            out[i * out_strides[0] + k * out_strides[1]] = source[i * source_stride + k]


@_register_inlined
def _run_forward_pass(
    zero: Any, row: int, weights: Any, start: Any, drive: Any, workspace: Any, predictions: Any
) -> Any:
    """Roll out `row` into `predictions`, (time, latent, lanes), and return a pointer to the last slot.

    The workspace's history is a ring buffer. With more slots than steps, it keeps every step for the backward pass.
    """
    inputs, state_bound, targets, gain, noise, restart = drive
    hidden_buffer, output_buffer, history, forcing_slopes = workspace
    latent_size, state_size, hidden_offset, slot_size = _get_sizes(weights)
    hidden_size = slot_size - hidden_offset
    lane_count = start.shape[2]
    target_size = targets.shape[2] * (targets.shape[1] > 0)
    noise_size = noise.shape[2]
    input_size = inputs.shape[2]
    scalar_zero = make_zeros(1, np.float32)
    one = broadcast_scalar(1, zero)
    bound = broadcast_scalar(state_bound[row], zero)
    in_registers = _fits_in_registers(weights, lane_count)
    row_weights = _get_row_pointers(weights, row)
    A, h1, C, W1, W2, h2 = row_weights
    diagonal_size = _get_diagonal_size(weights)

    hidden_matrix = view_vectors(hidden_buffer, scalar_zero)
    output_matrix = view_vectors(output_buffer, scalar_zero)
    hidden_stride = hidden_buffer.shape[1]
    output_stride = output_buffer.shape[1]
    if not in_registers:  # pack both matrices, transposed
        _copy_matrix(hidden_matrix, (1, hidden_stride), W2, state_size, hidden_size, state_size)
        _copy_matrix(hidden_matrix + state_size * hidden_stride, (0, 1), h2, 0, 1, hidden_size)
        transposed = (1, output_stride)
        _copy_matrix(output_matrix, transposed, A, state_size, latent_size, state_size - diagonal_size)
        _copy_matrix(output_matrix + state_size * output_stride, (0, 1), h1, 0, 1, latent_size)
        input_offset = state_size + 1
        _copy_matrix(output_matrix + input_offset * output_stride, transposed, C, input_size, latent_size, input_size)
        readout = output_matrix + hidden_offset * output_stride
        _copy_matrix(readout, transposed, W1, hidden_size, latent_size, hidden_size)

    row_targets = view_vectors(targets[row], zero)
    row_inputs = view_vectors(inputs[row], zero)
    row_noise = view_vectors(noise[row], zero)
    row_restart = view_vectors(restart[row], zero)
    row_gain = view_vectors(gain[row], zero)[0]
    row_start = view_vectors(start[row], zero)
    out = view_vectors(predictions, zero)
    slots = view_vectors(history, zero)
    slopes = view_vectors(forcing_slopes, zero)
    slot_count = len(history)
    slot_stride = history.shape[1] // lane_count
    slot_index = 0
    slot = slots
    for m in range(state_size):
        slot[m] = row_start[m]
    for t in range(inputs.shape[1]):
        is_restart = row_restart[t] if restart.shape[1] else zero
        step_slopes = slopes + slot_index * latent_size
        step_gain = select_le(is_restart, zero, row_gain, one)
        for p in range(latent_size):
            forcing_scale = one - is_restart
            forcing_offset = row_noise[t * noise_size + p] if p < noise_size else zero
            if p < target_size:
                target = row_targets[t * target_size + p]  # `target <= target` is false for NaN
                forcing_scale = forcing_scale * select_le(target, target, one - step_gain, one)
                forcing_offset += select_le(target, target, step_gain * target, zero)
            z = forcing_scale * slot[p] + forcing_offset
            magnitude = select_le(z, zero, zero - z, z)
            slot[p] = select_le(magnitude, bound, z, zero)
            step_slopes[p] = select_le(magnitude, bound, forcing_scale, zero)
        for m in range(latent_size, state_size):
            slot[m] = select_le(is_restart, zero, slot[m], slot[m - latent_size])
        slot[state_size] = one
        for k in range(input_size):
            slot[state_size + 1 + k] = row_inputs[t * input_size + k]
        slot_index = slot_index + 1 if slot_index + 1 < slot_count else 0
        activations = slot + hidden_offset
        next_slot = slots + slot_index * slot_stride
        if in_registers:
            step_in_registers(next_slot, row_weights, slot, activations, state_size, hidden_size, "forward")
            for k in range(input_size):
                for p in range(latent_size):
                    input_weight = _broadcast_weight(C[p * input_size + k], zero)
                    next_slot[p] = next_slot[p] + input_weight * slot[state_size + 1 + k]
        else:
            multiply_matrix(activations, hidden_matrix, hidden_stride, slot, hidden_size, state_size + 1, "relu", slot)
            dense_matrix = output_matrix + diagonal_size * output_stride
            dense_slot = slot + diagonal_size
            dense_size = slot_size - diagonal_size
            multiply_matrix(next_slot, dense_matrix, output_stride, dense_slot, latent_size, dense_size, "set", slot)
            for p in range(diagonal_size):
                next_slot[p] = next_slot[p] + _broadcast_weight(A[p], zero) * slot[p]
        for p in range(latent_size):
            out[t * latent_size + p] = next_slot[p]
        for m in range(latent_size, state_size):
            next_slot[m] = slot[m - latent_size]
        slot = next_slot
    return slot


@register_jitable
def _allocate_workspace(weights: Any, slot_count: int, lane_count: int) -> Any:
    """Return buffers for the hidden matrix, the output matrix, the history of slots and the forcing slopes.

    A forcing slope is the derivative of a latent coordinate after forcing with respect to its value before.
    """
    latent_size, state_size, hidden_offset, slot_size = _get_sizes(weights)
    # An odd stride spreads the slots over the cache sets.
    floats_per_slot = ((slot_size + 4) | 1) * lane_count + LANES * (lane_count == 1)
    return (
        _allocate_aligned(state_size + 1, slot_size - hidden_offset),
        _allocate_aligned(slot_size, latent_size),
        _allocate_aligned(slot_count, floats_per_slot),
        _allocate_aligned(1, slot_count * latent_size * lane_count),
    )


@jit(inline="always")
def _run_rows(
    zero: Any, first_row: int, stop_row: int, weights: Any, start: Any, drive: Any, predictions: Any, final_state: Any
) -> None:
    workspace = _allocate_workspace(weights, 2, start.shape[2])
    for row in range(first_row, stop_row):
        slot = _run_forward_pass(zero, row, weights, start, drive, workspace, predictions[row])
        for m in range(start.shape[1]):
            view_vectors(final_state[row], zero)[m] = slot[m]


@jit
def run_rollout(
    first_row: int, stop_row: int, weights: Any, start: Any, drive: Any, predictions: Any, final_state: Any
) -> None:
    """Fill `predictions`, (rows, time, latent, lanes), and `final_state`, like `start`, for `LANES` lanes."""
    _run_rows(make_zeros(LANES, np.float32), first_row, stop_row, weights, start, drive, predictions, final_state)


@jit
def run_single_lane_rollout(
    first_row: int, stop_row: int, weights: Any, start: Any, drive: Any, predictions: Any, final_state: Any
) -> None:
    """Do the same as `run_rollout` for one lane. As a separate kernel, it is compiled only if it is used."""
    _run_rows(make_zeros(1, np.float32), first_row, stop_row, weights, start, drive, predictions, final_state)


@_register_inlined
def _compute_huber_loss(predictions: Any, truth: Any, precision: Any, d_precision: Any) -> float:
    """Return one row's `robust_error`. Fill `d_precision`, and overwrite `predictions` with their gradient."""
    step_count, channel_count, _ = truth.shape
    latent_size = predictions.shape[1]
    zero = make_zeros(LANES, np.float32)
    out = view_vectors(predictions, zero)
    targets = view_vectors(truth, zero)
    mean_factor = np.float32(1 / (step_count * LANES))
    upper = broadcast_scalar(ROBUST, zero)
    lower = broadcast_scalar(-ROBUST, zero)
    half = broadcast_scalar(0.5, zero)
    loss = zero
    for n in range(channel_count):
        scale = broadcast_scalar(precision[n], zero)
        gradient_scale = broadcast_scalar(precision[n] * mean_factor, zero)
        d_scale = zero
        for t in range(step_count):
            target = targets[t * channel_count + n]
            residual = select_le(target, target, out[t * latent_size + n] - target, zero)
            error = residual * scale
            clipped = select_le(error, lower, lower, select_le(upper, error, upper, error))
            loss += clipped * (error - half * clipped)
            d_scale += clipped * residual
            out[t * latent_size + n] = clipped * gradient_scale
        d_precision[n] = sum_lanes(d_scale) * mean_factor
    for t in range(step_count):
        for p in range(channel_count, latent_size):
            out[t * latent_size + p] = zero
    return float(sum_lanes(loss) * mean_factor)


@_register_inlined
def _run_backward_pass(
    row: int, weights: Any, restart: Any, workspace: Any, adjoint: Any, gradient_workspace: Any, d_start: Any
) -> None:
    """Backpropagate `row` through time, and fill its `d_start`.

    `adjoint`, (time, latent, lanes), holds the direct gradient of each prediction. That through later steps is added.
    """
    _, _, history, forcing_slopes = workspace
    _, _, d_preactivation_history, d_forced_buffer = gradient_workspace
    latent_size, state_size, hidden_offset, slot_size = _get_sizes(weights)
    hidden_size = slot_size - hidden_offset
    zero = make_zeros(LANES, np.float32)
    in_registers = _fits_in_registers(weights, LANES)
    row_weights = _get_row_pointers(weights, row)
    A, _, _, W1, W2, _ = row_weights
    diagonal_size = _get_diagonal_size(weights)
    slots = view_vectors(history, zero)
    slopes = view_vectors(forcing_slopes, zero)
    d_preactivations = view_vectors(d_preactivation_history, zero)
    d_state = view_vectors(d_start[row], zero)  # of the state before forcing
    d_forced = view_vectors(d_forced_buffer, zero)  # of the state after forcing
    row_restart = view_vectors(restart[row], zero)
    slot_stride = history.shape[1] // LANES
    preactivation_stride = d_preactivation_history.shape[1] // LANES
    for m in range(state_size):
        d_state[m] = zero
    for t in range(len(adjoint) - 1, -1, -1):
        d_next = view_vectors(adjoint, zero) + t * latent_size
        activations = slots + (t * slot_stride + hidden_offset)
        for p in range(latent_size):
            d_next[p] = d_next[p] + d_state[p]
        if in_registers:
            step_in_registers(d_forced, row_weights, d_next, activations, state_size, hidden_size, "backward")
        else:
            d_preactivation = d_preactivations + t * preactivation_stride
            multiply_matrix(d_preactivation, W1, hidden_size, d_next, hidden_size, latent_size, "gate", activations)
            for m in range(state_size):
                d_forced[m] = d_state[m + latent_size] if m + latent_size < state_size else zero
            for p in range(diagonal_size):
                d_forced[p] = _broadcast_weight(A[p], zero) * d_next[p]
            for matrix, x, output_size, input_size in (
                (A, d_next, state_size - diagonal_size, latent_size),
                (W2, d_preactivation, state_size, hidden_size),
            ):
                multiply_matrix(d_forced, matrix, state_size, x, output_size, input_size, "add", x)
        is_restart = row_restart[t] if restart.shape[1] else zero
        for m in range(state_size - 1, latent_size - 1, -1):
            d_forced[m - latent_size] = d_forced[m - latent_size] + select_le(is_restart, zero, zero, d_forced[m])
            d_state[m] = select_le(is_restart, zero, d_forced[m], zero)
        for p in range(latent_size):
            d_state[p] = d_forced[p] * slopes[t * latent_size + p]


@_register_inlined
def _sum_weight_gradients(
    row: int, weights: Any, history: Any, adjoint: Any, gradient_workspace: Any, gradients: Any
) -> None:
    """Write the gradients of the weights of `row`, summed over time and lanes."""
    d_hidden_buffer, d_output_buffer, d_preactivation_history, _ = gradient_workspace
    latent_size, state_size, hidden_offset, slot_size = _get_sizes(weights)
    hidden_size = slot_size - hidden_offset
    input_size = hidden_offset - state_size - 1
    step_count = len(adjoint)
    zero = make_zeros(LANES, np.float32)
    scalar_zero = make_zeros(1, np.float32)
    row_gradients = _get_row_pointers(gradients, row)
    dA, dh1, dC, dW1, dW2, dh2 = row_gradients
    d_hidden_matrix = view_vectors(d_hidden_buffer, scalar_zero)  # transposed
    d_output_matrix = view_vectors(d_output_buffer, scalar_zero)
    hidden_stride = d_hidden_buffer.shape[1]
    output_stride = d_output_buffer.shape[1]
    d_preactivations = view_vectors(d_preactivation_history, zero)
    d_next = view_vectors(adjoint, zero)
    slots = view_vectors(history, zero)
    slot_stride = history.shape[1] // LANES
    tiled_unit_count = 0 if _fits_in_registers(weights, LANES) else hidden_size
    diagonal_size = _get_diagonal_size(weights)
    dense_slots = slots + diagonal_size
    dense_extent = (hidden_offset + tiled_unit_count - diagonal_size, slot_stride)
    preactivation_extent = (tiled_unit_count, d_preactivation_history.shape[1] // LANES)
    for out, out_stride, a, a_extent, b, b_extent in (
        (d_output_matrix + diagonal_size, output_stride, d_next, (latent_size, latent_size), dense_slots, dense_extent),
        (d_hidden_matrix, hidden_stride, slots, (state_size + 1, slot_stride), d_preactivations, preactivation_extent),
    ):
        sum_outer_products(out, out_stride, a, a_extent, b, b_extent, step_count)
    _copy_matrix(dA, (state_size, 1), d_output_matrix, output_stride, latent_size, state_size - diagonal_size)
    for p in range(diagonal_size):
        products = zero
        for t in range(step_count):
            products += d_next[t * latent_size + p] * slots[t * slot_stride + p]
        dA[p] = broadcast_scalar(sum_lanes(products), scalar_zero)
    _copy_matrix(dh1, (1, 1), d_output_matrix + state_size, output_stride, latent_size, 1)
    _copy_matrix(dC, (input_size, 1), d_output_matrix + (state_size + 1), output_stride, latent_size, input_size)
    if tiled_unit_count:
        _copy_matrix(dW1, (hidden_size, 1), d_output_matrix + hidden_offset, output_stride, latent_size, hidden_size)
        _copy_matrix(dW2, (1, state_size), d_hidden_matrix, hidden_stride, state_size, hidden_size)
        _copy_matrix(dh2, (0, 1), d_hidden_matrix + state_size * hidden_stride, 0, 1, hidden_size)
    else:
        sizes = (state_size, hidden_size, step_count, history.shape[1])
        sum_hidden_gradients(
            row_gradients, _get_row_pointers(weights, row), d_next, slots, slots + hidden_offset, sizes
        )


@jit
def compute_gradients(
    first_row: int, stop_row: int, weights: Any, start: Any, drive: Any, objective: Any, gradients: Any
) -> None:
    """Fill `gradients`, those of the six weights and then of `start`, for rows of `LANES` lanes.

    Args:
        objective: Either (truth, precision, loss, d_precision), to differentiate the Huber loss and also fill the last
            two; or the gradient of the predictions followed by three empty arrays. `precision` has channels only in
            the first case.
    """
    truth_or_gradient, precision, loss, d_precision = objective
    latent_size, state_size, hidden_offset, slot_size = _get_sizes(weights)
    hidden_size = slot_size - hidden_offset
    step_count = truth_or_gradient.shape[1]
    restart = drive[5]
    d_start = gradients[6]
    workspace = _allocate_workspace(weights, step_count + 1, LANES)
    history = workspace[2]
    stored_step_count = 0 if _fits_in_registers(weights, LANES) else step_count
    gradient_workspace = (
        _allocate_aligned(state_size + 1, hidden_size),  # for the hidden matrix
        _allocate_aligned(latent_size, slot_size + 3),  # for the output matrix
        _allocate_aligned(stored_step_count, ((hidden_size + 4) | 1) * LANES),  # for each step's pre-activations
        _allocate_aligned(state_size, LANES),  # for the forced state
    )
    adjoint = _allocate_aligned(step_count * latent_size, LANES).reshape(step_count, latent_size, LANES)
    zero = make_zeros(LANES, np.float32)
    for row in range(first_row, stop_row):
        _run_forward_pass(zero, row, weights, start, drive, workspace, adjoint)
        if precision.shape[1]:
            loss[row] = _compute_huber_loss(adjoint, truth_or_gradient[row], precision[row], d_precision[row])
        else:
            for i in range(step_count * latent_size):
                view_vectors(adjoint, zero)[i] = view_vectors(truth_or_gradient[row], zero)[i]
        _run_backward_pass(row, weights, restart, workspace, adjoint, gradient_workspace, d_start)
        _sum_weight_gradients(row, weights, history, adjoint, gradient_workspace, gradients)
