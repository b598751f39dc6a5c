"""The sums of a Kalman filter for any model, from its `run_kalman_filter` and `compute_weight_jacobians`."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hdsr_core.filtering.kalman.kernels import accumulate_noise_scores, fill_design_matrix
from hdsr_core.interfaces.constants import ROBUST
from hdsr_core.interfaces.filter_sums import FilterRequest, FilterSums
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Problem, Weights
from hdsr_core.interfaces.state_space import FilterInput, FilterOutput
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_JACOBIAN_VALUES = 1 << 17


def reduce_filter_output(
    model: DSRModel, raw: Weights, problem: Problem, series: FilterInput, request: FilterRequest
) -> FilterSums:
    """Return the sums that `DSRModel.reduce_kalman_filter` describes, without a fused kernel."""
    output = model.run_kalman_filter(model.constrain(raw, problem), series)
    observed = ~np.isnan(series.values)
    scored = observed & request.score_mask[:, None]
    precisions = observed / output.variances
    squares = output.innovations**2 * precisions
    huber_weights = ROBUST / np.maximum(np.sqrt(squares), ROBUST)
    losses = np.log(output.variances) / 2 + squares * huber_weights * (1 - huber_weights / 2)
    errors = np.where(scored, output.predictions - series.values, 0)

    edges = series.offsets[request.group_offsets]
    group_count = len(edges) - 1
    indices = request.indices
    process_scores = np.zeros((group_count, 2, *output.transitions.shape[1:]))
    observation_scores = np.zeros((group_count, 2, observed.shape[1]))
    products = np.zeros((group_count, len(indices) + 1, len(indices) + 1))
    innovations = output.innovations * np.sqrt(huber_weights)
    row_weights = np.sqrt(scored * huber_weights * precisions)
    for group, steps in enumerate(itertools.starmap(slice, itertools.pairwise(edges))):
        if request.needs_scores:
            accumulate_noise_scores(
                np.ascontiguousarray(output.transitions[steps]),
                np.ascontiguousarray(output.gains[steps]),
                precisions[steps],
                innovations[steps],
                series.reset_mask[steps],
                np.zeros(0) if series.intervals is None else series.intervals[steps],
                process_scores[group],
                observation_scores[group],
            )
        if len(indices):
            weights = {name: value[request.group_offsets[group], None] for name, value in raw.items()}
            compute_jacobians = partial(model.compute_weight_jacobians, weights, problem)
            products[group] = _multiply_design(compute_jacobians, series, output, row_weights, steps, indices)

    def sum_by_group(values: FloatArray | NDArray[np.bool_]) -> FloatArray:
        return np.add.reduceat(values, edges[:-1], dtype=np.float64)

    return FilterSums(
        loss=sum_by_group(np.where(scored, losses, 0)).sum(1),
        chi_squares=sum_by_group(np.where(scored, squares * huber_weights, 0)).sum(1),
        counts=sum_by_group(scored),
        squared_errors=sum_by_group(errors**2),
        absolute_errors=sum_by_group(abs(errors)),
        gains=sum_by_group(scored * np.diagonal(output.gains, 0, 1, 2)),
        transitions=sum_by_group(output.transitions),
        process_scores=process_scores,
        observation_scores=observation_scores,
        hessians=products[:, :-1, :-1],
        gradients=products[:, :-1, -1],
        final_states=output.states[edges[1:] - 1],
        final_covariances=output.final_covariance[request.group_offsets[1:] - 1],
    )


def _multiply_design(
    compute_jacobians: Callable[[FloatArray, FloatArray, IntArray, FloatArray | None], FloatArray],
    series: FilterInput,
    output: FilterOutput,
    row_weights: FloatArray,
    group_steps: slice,
    indices: IntArray,
) -> FloatArray:
    """Return design.T @ design over `group_steps`; see `fill_design_matrix`."""
    product = np.zeros((len(indices) + 1, len(indices) + 1))
    sensitivity = np.zeros((output.states.shape[1], len(indices)))
    chunk_size = max(64, MAX_JACOBIAN_VALUES // sensitivity.size)
    for first in range(group_steps.start + 1, group_steps.stop, chunk_size):
        steps = slice(first, min(first + chunk_size, group_steps.stop))
        intervals = None if series.intervals is None else series.intervals[steps]
        jacobians = compute_jacobians(
            output.states[first - 1 : steps.stop - 1], series.inputs[steps], indices, intervals
        )
        jacobians[series.reset_mask[steps]] = 0
        design = np.empty((len(jacobians), series.values.shape[1], len(indices) + 1))
        transitions, gains, innovations = (
            np.ascontiguousarray(array[steps]) for array in (output.transitions, output.gains, output.innovations)
        )
        fill_design_matrix(transitions, gains, row_weights[steps], innovations, jacobians, sensitivity, design)
        if series.intervals is not None:  # most steps lie between samples
            design = design[row_weights[steps].any(1)]
        rows = design.reshape(-1, len(indices) + 1)
        product += rows.T @ rows
    return product
