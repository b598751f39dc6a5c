"""Launches the numba kernels, with the rows partitioned among threads.

All tensors except the weights must be contiguous. The kernels document their arguments.
"""

import math
from typing import Any

from torch import Tensor

from hdsr_core import LANES
from hdsr_core.runtime.parallel import launch_kernel
from hdsr_plugins.models.shplrnn.autograd import collapse_broadcast_rows
from hdsr_plugins.models.shplrnn.cpu import penalty_kernel, rollout_kernel, small_state

Tensors = tuple[Tensor, ...]

MAX_DENSE_DIAGONAL_SIZE = small_state.MAX_REGISTER_STATE_SIZE
"""Up to this latent size, a diagonal A is passed as a full matrix. A larger one is passed as one column."""


def _view_as_arrays(*tensors: Tensor) -> tuple[Any, ...]:
    return tuple([tensor.numpy() for tensor in tensors])  # gradients are disabled here, so `detach` is not needed


def _convert_weights(weights: Tensors) -> tuple[Any, ...]:
    """Return contiguous arrays, in which a weight that is broadcast over rows has one row."""
    return _view_as_arrays(*[collapse_broadcast_rows(weight).contiguous().detach() for weight in weights])


def _count_multiply_adds(weights: tuple[Any, ...], inputs: Tensor) -> float:
    """Return the cost of a forward pass. `inputs` is (rows, time, inputs, lanes)."""
    row_count, step_count, _, lane_count = inputs.shape
    return float(sum([math.prod(weight.shape[1:]) for weight in weights]) * row_count * step_count * lane_count)


def run_rollout(weights: Tensors, start: Tensor, drive: Tensors, predictions: Tensor, final_state: Tensor) -> None:
    """Fill `predictions` and `final_state`."""
    arrays = _convert_weights(weights)
    arguments: Any = arrays, start.numpy(), _view_as_arrays(*drive), predictions.numpy(), final_state.numpy()
    cost = _count_multiply_adds(arrays, drive[0])
    kernel = rollout_kernel.run_rollout if start.shape[2] == LANES else rollout_kernel.run_single_lane_rollout
    launch_kernel(kernel, arguments, len(start), cost)


def compute_gradients(weights: Tensors, start: Tensor, drive: Tensors, objective: Tensors, gradients: Tensors) -> None:
    """Fill `gradients`, which are those of `weights` and then of `start`, and the outputs in `objective`."""
    arrays = _convert_weights(weights)
    arguments: Any = arrays, start.numpy(), *[_view_as_arrays(*tensors) for tensors in (drive, objective, gradients)]
    cost = 3 * _count_multiply_adds(arrays, drive[0])
    launch_kernel(rollout_kernel.compute_gradients, arguments, len(start), cost)


def evaluate_penalty(weights: Tensors, coefficient: float, row_values: Tensor, gradients: Tensors) -> None:
    """Write the sparsity penalty of (W1, W2) to `row_values`, or its gradients to `gradients` if those have rows."""
    arguments: Any = *_convert_weights(weights), coefficient, *_view_as_arrays(row_values, *gradients)
    cost = 30 * sum(weight.numel() for weight in weights)  # a weight takes as long as 30 multiply-adds of a rollout
    launch_kernel(penalty_kernel.evaluate_penalty, arguments, len(row_values), cost)
