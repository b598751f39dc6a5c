"""The Kalman smoother of a linearised model, in blocks of bounded memory."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hdsr_core.filtering.smoothing.blocks import ForwardOutput, LinearizedBlock
from hdsr_core.filtering.smoothing.estimates import Method, StepEstimates
from hdsr_core.filtering.smoothing.kernels import run_backward_pass, run_forward_pass
from hdsr_core.interfaces.state_space import MAX_INNOVATION_SQUARE
from hdsr_core.runtime.parallel import parallel_map
from hdsr_core.utils.array_types import FloatArray

MAX_BLOCK_ELEMENTS = 1 << 23
"""The approximate size of a block's transitions, covariances and gains."""

MAX_BLOCK_STEPS = 1 << 14


type Linearization = Callable[[slice], LinearizedBlock]
"""Returns the block of a range of steps."""


def run_smoother(
    linearize: Linearization,
    reset_mask: NDArray[np.bool_],
    state_size: int,
    channel_count: int,
    method: Method,
    *,
    delayed_count: int = 0,
) -> StepEstimates:
    """Return the estimates of all steps. They do not depend on where blocks begin.

    Args:
        reset_mask: (steps,), as in the blocks. It is True at the first step.
        delayed_count: The coordinates for which the blocks' transitions have no row.
    """
    computed_count = state_size - delayed_count
    block_length = int(
        np.clip(MAX_BLOCK_ELEMENTS // (state_size * (computed_count + 2 * channel_count)), 1, MAX_BLOCK_STEPS)
    )
    trial_edges = np.append(np.flatnonzero(reset_mask), len(reset_mask))
    edges = [0]
    while edges[-1] < len(reset_mask):  # a task is the trials that fit one block, or one longer trial
        last_fitting, following = trial_edges.searchsorted([edges[-1] + block_length, edges[-1]], "right")
        edges.append(int(trial_edges[max(last_fitting - 1, following)]))
    tasks = [
        [slice(first, min(first + block_length, stop)) for first in range(start, stop, block_length)]
        for start, stop in itertools.pairwise(edges)
    ]
    return StepEstimates.concatenate(parallel_map(lambda task: _run_task(linearize, task, state_size, method), tasks))


def _run_task(linearize: Linearization, ranges: list[slice], size: int, method: Method) -> StepEstimates:
    """Return the estimates of consecutive blocks. The backward pass recomputes each from the filter's checkpoint."""

    def filter_block(steps: slice, mean: FloatArray, covariance: FloatArray) -> tuple[LinearizedBlock, ForwardOutput]:
        # Each further memory layout would compile the kernels again.
        block = LinearizedBlock._make(np.require(array, requirements=["C", "W"]) for array in linearize(steps))
        step_count, channel_count, latent = block.readouts.shape
        shapes = [(latent,), (latent, size), (channel_count, size), *3 * [(channel_count,)]]
        output = ForwardOutput(*(np.zeros((step_count, *shape)) for shape in shapes))
        run_forward_pass(block, output, mean, covariance, method == "predictor", MAX_INNOVATION_SQUARE)
        return block, output

    mean = np.zeros(size)
    covariance = np.zeros((size, size))
    if method != "smoother":
        return StepEstimates.concatenate([_summarise_block(*filter_block(steps, mean, covariance)) for steps in ranges])

    checkpoints = [(mean, covariance)]
    for steps in ranges[:-1]:
        checkpoints.append((checkpoints[-1][0].copy(), checkpoints[-1][1].copy()))
        filter_block(steps, *checkpoints[-1])
    score = np.zeros(size)
    information = np.zeros((size, size))
    parts = []
    for steps in reversed(ranges):
        block, output = filter_block(steps, *checkpoints.pop())
        run_backward_pass(block, output, score, information)
        parts.append(_summarise_block(block, output))
    return StepEstimates.concatenate(parts[::-1])


def _summarise_block(block: LinearizedBlock, output: ForwardOutput) -> StepEstimates:
    covariances = output.covariances[..., : output.means.shape[1]]
    return StepEstimates(
        state_means=output.means,
        state_variances=np.diagonal(covariances, 0, 1, 2).clip(0),
        channel_means=block.readout_offsets + np.matvec(block.readouts, output.means),
        channel_variances=np.vecdot(block.readouts @ covariances, block.readouts).clip(0),
        noise_variances=block.observation_variances[block.row_indices],
        log_densities=output.log_densities,
    )
