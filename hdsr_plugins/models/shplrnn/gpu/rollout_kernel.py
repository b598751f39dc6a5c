"""The shPLRNN's rollout, loss and backward pass in Triton. `backend` launches them.

A program of the forward or backward pass holds the states of LANE_BLOCK lanes of one row, as (STATE_BLOCK, LANE_BLOCK).
With one lane, its products are reductions within a warp, which is fastest for a small state; with 16 they run on the
tensor cores. W1 and the transpose of W2 are read in tiles of (STATE_BLOCK, UNIT_BLOCK). The first tile stays in
registers, and HAS_MORE_TILES says whether others follow.

Arrays are contiguous, with the shapes of `ShallowPLRNN` and `Drive`. `opaque_one` is a stride of 1 whose value the
compiler cannot see, so that it gives both matrices the same register layout. The index `m` runs over state coordinates
and `k` over hidden units. `flat_step` is `row * step_count + t`.
"""

import triton
import triton.language as tl
from triton.language import tensor

import hdsr_core

LANES = tl.constexpr(hdsr_core.LANES)
ROBUST = tl.constexpr(hdsr_core.ROBUST)

SIZE_ARGUMENTS = ("step_count", "latent_size", "state_size", "hidden_size", "opaque_one")
"""Kernels are not specialized on these, so that one compilation serves all their values."""

_SERIES_SIZE_ARGUMENTS = ("Cu_size", "target_size", "noise_size", "restart_size", "saved_size")


@triton.jit
def multiply_matrices(a: tensor, b: tensor) -> tensor:
    """Return `a @ b` from three TF32 products, which together are about as accurate as float32."""
    return tl.dot(a, b, input_precision="tf32x3")


@triton.jit
def _project_to_units(tile: tensor, x: tensor) -> tensor:
    """Multiply `x`, (STATE_BLOCK, lanes), by `tile`, (STATE_BLOCK, UNIT_BLOCK), giving (lanes, UNIT_BLOCK)."""
    return tl.sum(tile * x, 0, keep_dims=True) if x.shape[1] == 1 else multiply_matrices(tl.trans(x), tile)


@triton.jit
def _project_to_state(tile: tensor, h: tensor) -> tensor:
    """Multiply `h`, (lanes, UNIT_BLOCK), by `tile`, (STATE_BLOCK, UNIT_BLOCK), giving (STATE_BLOCK, lanes)."""
    return tl.sum(tile * h, 1, keep_dims=True) if h.shape[0] == 1 else multiply_matrices(tile, tl.trans(h))


@triton.jit
def load_weight_tiles(
    W1: tensor, W2: tensor, h2: tensor, first_unit: tensor, m: tensor, sizes: tl.tuple, UNIT_BLOCK: tl.constexpr
) -> tl.tuple:
    """Return the tiles of W1, of the transpose of W2 and of h2 that begin at `first_unit`, in this program's row."""
    latent_size, state_size, hidden_size, opaque_one = sizes
    row = tl.program_id(0).to(tl.int64)
    k = first_unit + tl.arange(0, UNIT_BLOCK)[None, :]
    if m.shape[0] < LANES:  # the compiler distributes the first axis of such a load over the threads
        k = tl.trans(k)
        m = tl.trans(m)
    W1_pointers = W1 + (row * latent_size + m) * hidden_size + k * opaque_one
    W1_tile = tl.load(W1_pointers, (m < latent_size) & (k < hidden_size), 0.0)
    W2_pointers = W2 + (row * hidden_size + k) * state_size + m * opaque_one
    W2_tile = tl.load(W2_pointers, (m < state_size) & (k < hidden_size), 0.0)
    h2_tile = tl.load(h2 + row * hidden_size + k * opaque_one, k < hidden_size, 0.0)
    if m.shape[0] == 1:
        W1_tile = tl.trans(W1_tile)
        W2_tile = tl.trans(W2_tile)
        h2_tile = tl.trans(h2_tile)
    return W1_tile, W2_tile, h2_tile


@triton.jit
def _load_companion_matrix(A: tensor, i: tensor, j: tensor, sizes: tl.tuple) -> tensor:
    """Return the entries [i, j] of this row's A, stacked above the rows that shift each state to its next delay."""
    latent_size, state_size, _hidden_size, opaque_one = sizes
    offsets = (tl.program_id(0).to(tl.int64) * latent_size + i) * state_size + j * opaque_one
    entries = tl.load(A + offsets, (i < latent_size) & (j < state_size), 0.0)
    return entries + ((i == j + latent_size) & (i < state_size)).to(tl.float32)


@triton.jit
def _get_program_indices(STATE_BLOCK: tl.constexpr, LANE_BLOCK: tl.constexpr) -> tl.tuple:
    """Return this program's row, its state coordinates, (STATE_BLOCK, 1), and its lanes, (1, LANE_BLOCK)."""
    lane = tl.program_id(1) * LANE_BLOCK + tl.arange(0, LANE_BLOCK)[None, :]
    return tl.program_id(0).to(tl.int64), tl.arange(0, STATE_BLOCK)[:, None], lane


@triton.jit
def load_step(array: tensor, step: tensor, size: tensor, m: tensor, lane: tensor, fill_value: tl.constexpr) -> tensor:
    """Return `array[step, m, lane]` of an array of shape (steps, size, LANES), or `fill_value` where `m >= size`."""
    return tl.load(array + (step * size + m) * LANES + lane, m < size, fill_value)


@triton.jit
def _store_step(array: tensor, step: tensor, size: tensor, m: tensor, lane: tensor, value: tensor) -> None:
    tl.store(array + (step * size + m) * LANES + lane, value, m < size)


@triton.jit(do_not_specialize=[*SIZE_ARGUMENTS, "state_bound", *_SERIES_SIZE_ARGUMENTS])
def run_forward_pass(
    A: tensor, h1: tensor, W1: tensor, W2: tensor, h2: tensor, start: tensor,
    Cu: tensor, state_bound: tensor, targets: tensor, gain: tensor, noise: tensor, restart: tensor,
    predictions: tensor, final_state: tensor, states: tensor, forcing_slopes: tensor,
    Cu_size: tensor, target_size: tensor, noise_size: tensor, restart_size: tensor, saved_size: tensor,
    step_count: tensor, latent_size: tensor, state_size: tensor, hidden_size: tensor, opaque_one: tensor,
    STATE_BLOCK: tl.constexpr, UNIT_BLOCK: tl.constexpr, LANE_BLOCK: tl.constexpr, HAS_MORE_TILES: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `predictions` and `final_state`, and save what the backward pass needs.

    `states` receives each state after forcing, and `forcing_slopes` its derivative with respect to the state before.
    `Cu_size` to `saved_size` are the coordinate counts of `Cu`, `targets`, `noise`, `restart` and `states`, and are 0
    for an unused array.
    """
    row, m, lane = _get_program_indices(STATE_BLOCK, LANE_BLOCK)
    sizes = latent_size, state_size, hidden_size, opaque_one
    latent_index = m % latent_size
    is_delayed = m >= latent_size
    W1_tile, W2_tile, h2_tile = load_weight_tiles(W1, W2, h2, 0, m, sizes, UNIT_BLOCK)
    companion = _load_companion_matrix(A, tl.arange(0, STATE_BLOCK)[None, :], m, sizes)
    bias = tl.load(h1 + row * latent_size + m, m < latent_size, 0.0)
    bound = tl.load(state_bound + row)
    lane_gain = tl.load(gain + row * LANES + lane)
    z = load_step(start, row, state_size, m, lane, 0.0)
    for t in range(step_count):
        flat_step = row * step_count + t
        is_restart = load_step(restart, flat_step, restart_size, 0 * m, lane, 0.0) > 0
        target = load_step(targets, flat_step, target_size, latent_index, lane, float("nan"))
        step_gain = tl.where(target == target, tl.where(is_restart, 1.0, lane_gain), 0.0)
        forcing_scale = tl.where(is_restart, 0.0, 1 - step_gain)
        forced = forcing_scale * z + step_gain * tl.where(target == target, target, 0.0)
        forced += load_step(noise, flat_step, noise_size, latent_index, lane, 0.0)
        is_in_bounds = tl.abs(forced) <= bound
        is_unforced = is_delayed & ~is_restart  # a restart copies the latent state to every delay
        z = tl.where(is_unforced, z, tl.where(is_in_bounds, forced, 0.0))
        _store_step(states, flat_step, saved_size, m, lane, z)
        slope = tl.where(is_unforced, 1.0, tl.where(is_in_bounds, forcing_scale, 0.0))
        _store_step(forcing_slopes, flat_step, saved_size, m, lane, slope)
        next_z = tl.trans(_project_to_units(companion, z)) + bias + load_step(Cu, flat_step, Cu_size, m, lane, 0.0)
        next_z += _project_to_state(W1_tile, tl.maximum(_project_to_units(W2_tile, z) + h2_tile, 0.0))
        if HAS_MORE_TILES:
            for first_unit in range(UNIT_BLOCK, hidden_size, UNIT_BLOCK):
                W1_extra, W2_extra, h2_extra = load_weight_tiles(W1, W2, h2, first_unit, m, sizes, UNIT_BLOCK)
                next_z += _project_to_state(W1_extra, tl.maximum(_project_to_units(W2_extra, z) + h2_extra, 0.0))
        z = next_z
        _store_step(predictions, flat_step, latent_size, m, lane, z)
    _store_step(final_state, row, state_size, m, lane, z)


@triton.jit(do_not_specialize=["precision", "step_count", "latent_size", "channel_count"])
def compute_huber_loss(
    predictions: tensor, truth: tensor, precision: tensor, loss: tensor, d_precision: tensor, d_predictions: tensor,
    step_count: tensor, latent_size: tensor, channel_count: tensor, STATE_BLOCK: tl.constexpr, STEP_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write one row's `robust_error` to `loss`, and its gradients to `d_precision` and `d_predictions`."""
    row, m, column = _get_program_indices(STATE_BLOCK, STEP_BLOCK * LANES)
    scale = tl.load(precision + row * channel_count + m, m < channel_count, 0.0)
    mean_factor = 1.0 / (step_count * LANES)
    loss_terms = tl.zeros((STATE_BLOCK, STEP_BLOCK * LANES), tl.float32)
    d_scale_terms = tl.zeros((STATE_BLOCK, STEP_BLOCK * LANES), tl.float32)
    for first_step in range(0, step_count, STEP_BLOCK):
        t = first_step + column // LANES
        lane = column % LANES
        flat_step = row * step_count + t
        masked_m = tl.where(t < step_count, m, STATE_BLOCK)  # past the last step, every coordinate is out of range
        target = load_step(truth, flat_step, channel_count, masked_m, lane, float("nan"))
        is_observed = target == target
        prediction = load_step(predictions, flat_step, latent_size, masked_m, lane, 0.0)
        residual = tl.where(is_observed, prediction - target, 0.0)
        clipped = tl.clamp(residual * scale, -ROBUST, ROBUST, propagate_nan=tl.PropagateNan.ALL)
        loss_terms += clipped * (residual * scale - clipped / 2)
        d_scale_terms += clipped * residual
        _store_step(d_predictions, flat_step, latent_size, masked_m, lane, clipped * scale * mean_factor)
    tl.store(loss + row, tl.sum(loss_terms) * mean_factor)
    d_precision_pointers = d_precision + row * channel_count + m
    tl.store(d_precision_pointers, tl.sum(d_scale_terms, 1, keep_dims=True) * mean_factor, m < channel_count)


@triton.jit
def backpropagate_units(W1_tile: tensor, W2_tile: tensor, h2_tile: tensor, z: tensor, d_next: tensor) -> tl.tuple:
    """Return the activations at the states `z` and the pre-activations' gradient, each (lanes, UNIT_BLOCK).

    `d_next` is the gradient of the next states.
    """
    preactivation = _project_to_units(W2_tile, z) + h2_tile
    return tl.maximum(preactivation, 0.0), tl.where(preactivation > 0, _project_to_units(W1_tile, d_next), 0.0)


@triton.jit(do_not_specialize=SIZE_ARGUMENTS)
def run_backward_pass(
    A: tensor, W1: tensor, W2: tensor, h2: tensor,
    states: tensor, forcing_slopes: tensor, d_predictions: tensor, adjoint: tensor, d_start: tensor,
    step_count: tensor, latent_size: tensor, state_size: tensor, hidden_size: tensor, opaque_one: tensor,
    STATE_BLOCK: tl.constexpr, UNIT_BLOCK: tl.constexpr, LANE_BLOCK: tl.constexpr, HAS_MORE_TILES: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `d_start`, and `adjoint` with each prediction's total gradient, including that through later steps."""
    row, m, lane = _get_program_indices(STATE_BLOCK, LANE_BLOCK)
    sizes = latent_size, state_size, hidden_size, opaque_one
    W1_tile, W2_tile, h2_tile = load_weight_tiles(W1, W2, h2, 0, m, sizes, UNIT_BLOCK)
    companion = _load_companion_matrix(A, m, tl.arange(0, STATE_BLOCK)[None, :], sizes)
    d_state = tl.zeros((STATE_BLOCK, LANE_BLOCK), tl.float32)
    for steps_from_end in range(step_count):
        flat_step = row * step_count + step_count - 1 - steps_from_end
        d_next = d_state + load_step(d_predictions, flat_step, latent_size, m, lane, 0.0)
        z = load_step(states, flat_step, state_size, m, lane, 0.0)
        slope = load_step(forcing_slopes, flat_step, state_size, m, lane, 0.0)
        d_state = tl.trans(_project_to_units(companion, d_next))
        d_state += _project_to_state(W2_tile, backpropagate_units(W1_tile, W2_tile, h2_tile, z, d_next)[1])
        if HAS_MORE_TILES:
            for first_unit in range(UNIT_BLOCK, hidden_size, UNIT_BLOCK):
                W1_extra, W2_extra, h2_extra = load_weight_tiles(W1, W2, h2, first_unit, m, sizes, UNIT_BLOCK)
                d_state += _project_to_state(W2_extra, backpropagate_units(W1_extra, W2_extra, h2_extra, z, d_next)[1])
        d_state *= slope
        _store_step(adjoint, flat_step, latent_size, m, lane, d_next)
    _store_step(d_start, row, state_size, m, lane, d_state)
