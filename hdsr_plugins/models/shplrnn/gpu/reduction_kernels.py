"""The Triton kernels for the weight gradients and the sparsity penalty, which have no sequential dependency in time.

Arrays and names are as in `rollout_kernel`.
"""

import triton
import triton.language as tl
from triton.language import tensor

from hdsr_plugins.models.shplrnn.cpu import penalty_kernel
from hdsr_plugins.models.shplrnn.gpu.rollout_kernel import (
    LANES,
    SIZE_ARGUMENTS,
    backpropagate_units,
    load_step,
    load_weight_tiles,
    multiply_matrices,
)

SQRT_EPSILON = tl.constexpr(penalty_kernel.SQRT_EPSILON)


@triton.jit(do_not_specialize=SIZE_ARGUMENTS)
def sum_weight_gradients(
    W1: tensor, W2: tensor, h2: tensor, states: tensor, adjoint: tensor,
    dA: tensor, dh1: tensor, dW1: tensor, dW2: tensor, dh2: tensor,
    step_count: tensor, latent_size: tensor, state_size: tensor, hidden_size: tensor, opaque_one: tensor,
    STATE_BLOCK: tl.constexpr, UNIT_BLOCK: tl.constexpr, STEP_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Sum the weight gradients over time and lanes, STEP_BLOCK steps at once. A program handles one tile of one row."""
    row = tl.program_id(0).to(tl.int64)
    m = tl.arange(0, STATE_BLOCK)[:, None]
    column = tl.arange(0, STEP_BLOCK * LANES)[None, :]
    k = tl.program_id(1) * UNIT_BLOCK + tl.arange(0, UNIT_BLOCK)[None, :]
    n = tl.arange(0, STATE_BLOCK)[None, :]
    sizes = latent_size, state_size, hidden_size, opaque_one
    W1_tile, W2_tile, h2_tile = load_weight_tiles(W1, W2, h2, tl.program_id(1) * UNIT_BLOCK, m, sizes, UNIT_BLOCK)
    dW1_tile = tl.zeros((STATE_BLOCK, UNIT_BLOCK), tl.float32)
    dW2_tile = tl.zeros((STATE_BLOCK, UNIT_BLOCK), tl.float32)
    dh2_tile = tl.zeros_like(h2_tile)
    dA_tile = tl.zeros((STATE_BLOCK, STATE_BLOCK), tl.float32)
    dh1_tile = tl.zeros((STATE_BLOCK, 1), tl.float32)
    for first_step in range(0, step_count, STEP_BLOCK):
        t = first_step + column // LANES
        lane = column % LANES
        flat_step = row * step_count + t
        masked_m = tl.where(t < step_count, m, STATE_BLOCK)  # past the last step, every coordinate is out of range
        d_next = load_step(adjoint, flat_step, latent_size, masked_m, lane, 0.0)
        z = load_step(states, flat_step, state_size, masked_m, lane, 0.0)
        activation, d_preactivation = backpropagate_units(W1_tile, W2_tile, h2_tile, z, d_next)
        dW1_tile += multiply_matrices(d_next, activation)
        dW2_tile += multiply_matrices(z, d_preactivation)
        dh2_tile += tl.sum(d_preactivation, 0, keep_dims=True)
        dA_tile += multiply_matrices(d_next, tl.trans(z))
        dh1_tile += tl.sum(d_next, 1, keep_dims=True)
    tl.store(dW1 + (row * latent_size + m) * hidden_size + k, dW1_tile, (m < latent_size) & (k < hidden_size))
    tl.store(dW2 + (row * hidden_size + k) * state_size + m, dW2_tile, (m < state_size) & (k < hidden_size))
    tl.store(dh2 + row * hidden_size + k, dh2_tile, k < hidden_size)
    if tl.program_id(1) == 0:
        tl.store(dA + (row * latent_size + m) * state_size + n, dA_tile, (m < latent_size) & (n < state_size))
        tl.store(dh1 + row * latent_size + m, dh1_tile, m < latent_size)


@triton.jit(do_not_specialize=SIZE_ARGUMENTS)
def sum_small_state_gradients(
    W1: tensor, W2: tensor, h2: tensor, states: tensor, adjoint: tensor,
    dA: tensor, dh1: tensor, dW1: tensor, dW2: tensor, dh2: tensor,
    step_count: tensor, latent_size: tensor, state_size: tensor, hidden_size: tensor, opaque_one: tensor,
    STATE_BLOCK: tl.constexpr, UNIT_BLOCK: tl.constexpr, STEP_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Compute `sum_weight_gradients` for a state too small to use the tensor cores efficiently.

    The tiles are (UNIT_BLOCK, LANES, STATE_BLOCK).
    """
    local_unit = tl.arange(0, UNIT_BLOCK)[:, None, None]
    lane = tl.arange(0, LANES)[None, :, None]
    m = tl.arange(0, STATE_BLOCK)[None, None, :]
    row = tl.program_id(0).to(tl.int64)
    k = tl.program_id(1) * UNIT_BLOCK + local_unit
    # Loads of the full tile shape all get the same layout, with one hidden unit per thread.
    tile_lane = lane * opaque_one + tl.zeros((UNIT_BLOCK, LANES, STATE_BLOCK), tl.int32)
    W1_pointers = W1 + (row * latent_size + m) * hidden_size + k * opaque_one + 0 * tile_lane
    W1_tile = tl.load(W1_pointers, (m < latent_size) & (k < hidden_size), 0.0)
    W2_pointers = W2 + (row * hidden_size + k) * state_size + m * opaque_one + 0 * tile_lane
    W2_tile = tl.load(W2_pointers, (m < state_size) & (k < hidden_size), 0.0)
    h2_tile = tl.load(h2 + row * hidden_size + k * opaque_one + 0 * lane, k < hidden_size, 0.0)
    dW1_tile = tl.zeros_like(W1_tile)
    dW2_tile = tl.zeros_like(W1_tile)
    d_affine_tile = tl.zeros_like(W1_tile)  # k indexes the columns of A, and then h1
    dh2_tile = tl.zeros_like(h2_tile)
    for t in tl.range(step_count, loop_unroll_factor=STEP_BLOCK):
        flat_step = row * step_count + t
        d_next = load_step(adjoint, flat_step, latent_size, m, tile_lane, 0.0)
        z = load_step(states, flat_step, state_size, m, tile_lane, 0.0)
        preactivation = tl.sum(W2_tile * z, 2, keep_dims=True) + h2_tile
        d_preactivation = tl.where(preactivation > 0, tl.sum(W1_tile * d_next, 2, keep_dims=True), 0.0)
        dW1_tile += d_next * tl.maximum(preactivation, 0.0)
        dW2_tile += z * d_preactivation
        dh2_tile += d_preactivation
        d_affine_tile += d_next * load_step(states, flat_step, state_size, k * opaque_one, lane * opaque_one, 1.0)
    dW1_pointers = dW1 + (row * latent_size + m) * hidden_size + k
    tl.store(dW1_pointers, tl.sum(dW1_tile, 1, keep_dims=True), (m < latent_size) & (k < hidden_size))
    dW2_pointers = dW2 + (row * hidden_size + k) * state_size + m
    tl.store(dW2_pointers, tl.sum(dW2_tile, 1, keep_dims=True), (m < state_size) & (k < hidden_size))
    tl.store(dh2 + row * hidden_size + k, tl.sum(dh2_tile, 1, keep_dims=True), k < hidden_size)
    d_affine_pointers = tl.where(
        k < state_size, dA + (row * latent_size + m) * state_size + k, dh1 + row * latent_size + m + 0 * k
    )
    tl.store(d_affine_pointers, tl.sum(d_affine_tile, 1, keep_dims=True), (m < latent_size) & (k <= state_size))


@triton.jit(
    do_not_specialize=[
        "row_values", "W1_row_stride", "W1_latent_stride", "W2_row_stride", "W2_unit_stride",
        "latent_size", "state_size", "hidden_size",
    ]
)  # fmt: skip
def evaluate_penalty(
    W1: tensor, W2: tensor, coefficient: tensor, row_values: tensor, dW1: tensor, dW2: tensor,
    W1_row_stride: tensor, W1_latent_stride: tensor, W1_unit_stride: tensor,
    W2_row_stride: tensor, W2_unit_stride: tensor, W2_state_stride: tensor,
    latent_size: tensor, state_size: tensor, hidden_size: tensor,
    STATE_BLOCK: tl.constexpr, UNIT_BLOCK: tl.constexpr, BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """Write each row's penalty to `row_values`. If BACKWARD, read its gradient there instead, and fill dW1 and dW2."""
    row = tl.program_id(0).to(tl.int64)
    m = tl.arange(0, STATE_BLOCK)[:, None]
    norm_sums = tl.zeros((1, UNIT_BLOCK), tl.float32)
    for first_unit in range(0, hidden_size, UNIT_BLOCK):
        k = first_unit + tl.arange(0, UNIT_BLOCK)[None, :]
        W1_mask = (m < latent_size) & (k < hidden_size)
        W2_mask = (m < state_size) & (k < hidden_size)
        W1_tile = tl.load(W1 + row * W1_row_stride + m * W1_latent_stride + k * W1_unit_stride, W1_mask, 0.0)
        W2_tile = tl.load(W2 + row * W2_row_stride + k * W2_unit_stride + m * W2_state_stride, W2_mask, 0.0)
        W1_squares = tl.sum(W1_tile * W1_tile, 0, keep_dims=True)
        W2_squares = tl.sum(W2_tile * W2_tile, 0, keep_dims=True)
        norms = tl.sqrt(W1_squares * W2_squares + SQRT_EPSILON)
        norm_sums += tl.where(k < hidden_size, norms, 0.0)
        if BACKWARD:
            factor = coefficient * tl.load(row_values + row) / norms
            tl.store(dW1 + (row * latent_size + m) * hidden_size + k, W1_tile * W2_squares * factor, W1_mask)
            tl.store(dW2 + (row * hidden_size + k) * state_size + m, W2_tile * W1_squares * factor, W2_mask)
    if not BACKWARD:
        tl.store(row_values + row, coefficient * tl.sum(norm_sums))
