"""The numba loops behind `gather_windows` and `sum_errors` on the CPU."""

from typing import Any

import numpy as np

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import FloatArray, IntArray


@jit
def gather_rows(
    first_row: int,
    stop_row: int,
    series_arrays: tuple[Any, ...],
    subject_indices: IntArray,
    starts: IntArray,
    loss_stops: IntArray,
    outputs: tuple[FloatArray, ...],
) -> None:
    """Write the rows `first_row:stop_row` of the result of `gather_windows` to `outputs`."""
    values, inputs, offsets, reset_mask, loss_mask = series_arrays
    samples, truth, window_inputs, restart = outputs
    step_count, channel_count, lane_count = samples.shape[1:]
    one = np.uint64(1)
    indices = np.empty(lane_count, np.uint64)
    is_scored = np.empty(lane_count, np.bool_)
    for row in range(first_row, stop_row):
        begin = offsets[subject_indices[row]]
        end = offsets[subject_indices[row] + 1]
        for lane in range(lane_count):
            indices[lane] = begin + starts[row, lane] % (end - begin)
        for t in range(step_count + 1):  # each value is read once, for `samples` at t and for `truth` at t - 1
            if t:
                for lane in range(lane_count):
                    indices[lane] = indices[lane] + one if indices[lane] + one < np.uint64(end) else np.uint64(begin)
                    is_scored[lane] = loss_mask[indices[lane]] & (starts[row, lane] + t < loss_stops[row])
                for column in range(inputs.shape[1]):
                    for lane in range(lane_count):
                        window_inputs[row, t - 1, column, lane] = inputs[indices[lane], column]
            for channel in range(channel_count):
                for lane in range(lane_count):
                    value = values[indices[lane], channel]
                    if t < step_count:
                        samples[row, t, channel, lane] = value
                    if t:
                        truth[row, t - 1, channel, lane] = value if is_scored[lane] else np.nan
            if t < step_count:
                for lane in range(lane_count):
                    restart[row, t, lane] = reset_mask[indices[lane]]


@jit
def sum_errors_in_numba(errors: FloatArray, clip_thresholds: FloatArray) -> FloatArray:
    """Return the result of `sum_errors`."""
    row_count, step_count, channel_count, lane_count = errors.shape
    sums = np.zeros((3, row_count, channel_count, lane_count), np.float32)
    for row in range(row_count):
        for t in range(step_count):
            for channel in range(channel_count):
                threshold = clip_thresholds[row, channel]
                for lane in range(lane_count):
                    error = errors[row, t, channel, lane]
                    is_scored = error == error  # False for NaN
                    magnitude = min(abs(error), threshold) if is_scored else np.float32(0)
                    sums[0, row, channel, lane] += magnitude * magnitude
                    sums[1, row, channel, lane] += np.float32(is_scored)
                    sums[2, row, channel, lane] += magnitude
    return sums
