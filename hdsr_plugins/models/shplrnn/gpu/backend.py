"""Launches the Triton kernels. The public names and arguments are those of `cpu.backend`."""

import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from hdsr_core import LANES
from hdsr_plugins.models.shplrnn.gpu import reduction_kernels, rollout_kernel

Tensors = tuple[Tensor, ...]

MAX_DENSE_DIAGONAL_SIZE = math.inf
"""A diagonal A is always passed as a full matrix."""


def _select_rollout_config(state_size: int, hidden_size: int) -> dict[str, Any]:
    """Return the launch parameters of the forward and backward passes that are fastest on an H100."""
    if state_size <= 4:
        unit_block = min(next_power_of_2(hidden_size), 256)
        config = {"STATE_BLOCK": 4, "LANE_BLOCK": 1, "num_warps": 1}
    else:
        unit_block = 64
        config = {"STATE_BLOCK": next_power_of_2(max(state_size, 16)), "LANE_BLOCK": LANES, "num_warps": 4}
    return config | {"UNIT_BLOCK": unit_block, "HAS_MORE_TILES": hidden_size > unit_block, "num_stages": 1}


def _select_reduction_config(state_block: int) -> dict[str, Any]:
    """Return the launch parameters of the kernels that sum weight gradients, for the rollout's STATE_BLOCK."""
    unit_block, step_block, warp_count = {4: (32, 2, 8), 16: (16, 1, 1), 32: (16, 2, 2), 64: (32, 1, 4)}[state_block]
    blocks = {"STATE_BLOCK": state_block, "UNIT_BLOCK": unit_block, "STEP_BLOCK": step_block}
    return blocks | {"num_warps": warp_count, "num_stages": 1}


def _get_size_arguments(weights: Tensors, step_count: int) -> tuple[int, ...]:
    """Return the values of `rollout_kernel.SIZE_ARGUMENTS`."""
    A, _, _, W1, _, _ = weights
    return step_count, *A.shape[1:], W1.shape[2], 1


def _launch_forward_pass(weights: Tensors, start: Tensor, drive: Tensors, outputs: Tensors) -> None:
    """Fill `outputs`, which are (predictions, final_state, states, forcing_slopes). The last two may be empty."""
    A, h1, C, W1, W2, h2 = weights
    inputs, state_bound, targets, gain, noise, restart = drive
    states = outputs[2]
    Cu = C[:, None] @ inputs if C.shape[2] else inputs
    arrays = A, h1, W1, W2, h2, start, Cu, state_bound, targets, gain, noise, restart, *outputs
    series_sizes = Cu.shape[2], targets.shape[2], noise.shape[2], min(restart.shape[1], 1), states.shape[2]
    sizes = _get_size_arguments(weights, inputs.shape[1])
    config = _select_rollout_config(W2.shape[2], W2.shape[1])
    rollout_kernel.run_forward_pass[len(start), LANES // config["LANE_BLOCK"]](*arrays, *series_sizes, *sizes, **config)


def run_rollout(weights: Tensors, start: Tensor, drive: Tensors, predictions: Tensor, final_state: Tensor) -> None:
    """Fill `predictions` and `final_state`."""
    weights = tuple(weight.contiguous() for weight in weights)
    empty = start.new_empty(0, 0, 0)
    _launch_forward_pass(weights, start, drive, (predictions, final_state, empty, empty))


def compute_gradients(weights: Tensors, start: Tensor, drive: Tensors, objective: Tensors, gradients: Tensors) -> None:
    """Fill `gradients`, which are those of `weights` and then of `start`, and the outputs in `objective`."""
    weights = tuple(weight.contiguous() for weight in weights)
    A, _, _, W1, W2, h2 = weights
    dA, dh1, dC, dW1, dW2, dh2, d_start = gradients
    truth_or_gradient, precision, loss, d_precision = objective
    row_count = len(start)
    sizes = _get_size_arguments(weights, truth_or_gradient.shape[1])
    step_count, latent_size, state_size, hidden_size, _ = sizes
    config = _select_rollout_config(state_size, hidden_size)
    state_block = config["STATE_BLOCK"]

    states = start.new_empty(row_count, step_count, state_size, LANES)
    forcing_slopes = torch.empty_like(states)
    adjoint = start.new_empty(row_count, step_count, latent_size, LANES)
    # `adjoint` and `d_start` hold the predictions and the final state until the backward pass overwrites them.
    _launch_forward_pass(weights, start, drive, (adjoint, d_start, states, forcing_slopes))

    if channel_count := precision.shape[1]:
        d_predictions = torch.empty_like(adjoint)
        loss_arrays = adjoint, truth_or_gradient, precision, loss, d_precision, d_predictions
        step_block = max(1, 128 // state_block)
        rollout_kernel.compute_huber_loss[row_count,](
            *loss_arrays, step_count, latent_size, channel_count, STATE_BLOCK=state_block, STEP_BLOCK=step_block
        )
    else:
        d_predictions = truth_or_gradient
    rollout_kernel.run_backward_pass[row_count, LANES // config["LANE_BLOCK"]](
        A, W1, W2, h2, states, forcing_slopes, d_predictions, adjoint, d_start, *sizes, **config
    )

    reduction_config = _select_reduction_config(state_block)
    is_small = state_block < LANES
    reduction = reduction_kernels.sum_small_state_gradients if is_small else reduction_kernels.sum_weight_gradients
    reduction[row_count, cdiv(hidden_size, reduction_config["UNIT_BLOCK"])](
        W1, W2, h2, states, adjoint, dA, dh1, dW1, dW2, dh2, *sizes, **reduction_config
    )
    if dC.shape[2]:
        inputs = drive[0]
        torch.sum(adjoint @ inputs.mT, 1, out=dC)


def evaluate_penalty(weights: Tensors, coefficient: float, row_values: Tensor, gradients: Tensors) -> None:
    """Write the sparsity penalty of (W1, W2) to `row_values`, or its gradients to `gradients` if those have rows."""
    W1, W2 = weights
    _, latent_size, hidden_size = W1.shape
    state_size = W2.shape[2]
    state_block = next_power_of_2(max(latent_size, state_size, 4))
    config = {
        "STATE_BLOCK": state_block,
        "UNIT_BLOCK": max(1, min(256, 4096 // state_block)),
        "BACKWARD": len(gradients[0]) > 0,
    }
    sizes = latent_size, state_size, hidden_size
    reduction_kernels.evaluate_penalty[len(row_values),](
        W1, W2, coefficient, row_values, *gradients, *W1.stride(), *W2.stride(), *sizes, **config
    )
