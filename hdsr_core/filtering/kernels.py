"""Gathering of windows and reduction of errors: in torch for any device, and as fused numba loops for the CPU."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hdsr_core.filtering.fused_loops import gather_rows, sum_errors_in_numba
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.parallel import launch_kernel
from hdsr_core.utils.array_types import FloatArray, IntArray

_device_copies: weakref.WeakKeyDictionary[EncodedSeries, dict[torch.device, list[Tensor]]] = weakref.WeakKeyDictionary()
"""The arrays of each series on each device, so that they are transferred once."""


def _get_arrays(series: EncodedSeries) -> tuple[Any, ...]:
    return series.values, series.inputs, series.subject_offsets, series.reset_mask, series.loss_mask


def gather_windows(
    series: EncodedSeries,
    subject_indices: IntArray,
    starts: IntArray,
    loss_stops: IntArray,
    step_count: int,
    device: torch.device,
) -> list[Tensor]:
    """Return the `samples`, `truth`, `inputs` and `restart` of a `Batch`, on `device`.

    A subject's steps are indexed circularly, and the first step of each trial is a restart. A window therefore needs
    no padding, and no state passes from one trial to the next.

    Args:
        subject_indices: (rows,).
        starts: (rows, lanes), the first step of each window within its subject.
        loss_stops: (rows,), the step from which on `truth` is NaN.
        step_count: The length of each window.
    """
    if device.type != "cpu":
        return gather_windows_in_torch(series, subject_indices, starts, loss_stops, step_count, device)
    row_count, lane_count = starts.shape
    step_shapes = series.values.shape[1:], series.values.shape[1:], series.inputs.shape[1:], ()
    outputs = [torch.empty(row_count, step_count, *shape, lane_count, device=device) for shape in step_shapes]
    output_arrays = tuple(output.numpy() for output in outputs)
    arguments = _get_arrays(series), subject_indices, np.ascontiguousarray(starts), loss_stops, output_arrays
    cost = 100 * outputs[0].numel()  # gathering a value takes as long as 100 multiply-adds
    launch_kernel(gather_rows, arguments, row_count, cost)
    return outputs


def gather_windows_in_torch(
    series: EncodedSeries,
    subject_indices: IntArray,
    starts: IntArray,
    loss_stops: IntArray,
    step_count: int,
    device: torch.device,
) -> list[Tensor]:
    """Return the result of `gather_windows`, computed with torch operations."""
    copies = _device_copies.setdefault(series, {})
    if device not in copies:
        copies[device] = [torch.tensor(array, device=device) for array in _get_arrays(series)]
    values, inputs, _, reset_mask, loss_mask = copies[device]
    columns = [series.subject_offsets[subject_indices], series.lengths[subject_indices], loss_stops, starts]
    table = torch.tensor(np.column_stack(columns), device=device)  # one transfer for all four
    offset, length, loss_stop, start = table[:, None].split([1, 1, 1, starts.shape[1]], 2)
    steps = start + torch.arange(step_count + 1, device=device)[:, None]
    indices = offset + steps % length
    samples = values[indices].mT
    is_scored = loss_mask[indices[:, 1:]] & (steps[:, 1:] < loss_stop)
    truth = torch.where(is_scored[:, :, None], samples[:, 1:], torch.nan)
    outputs = samples[:, :-1], truth, inputs[indices[:, 1:]].mT, reset_mask[indices[:, :-1]].float()
    return [output.contiguous() for output in outputs]


def sum_errors(errors: Tensor, clip_thresholds: FloatArray) -> FloatArray:
    """Return the sums over time that `ResidualStatistics` holds, (3, rows, channels, lanes).

    Args:
        errors: (rows, time, channels, lanes), NaN where not scored.
        clip_thresholds: (rows, channels), the absolute value at which errors are clipped.
    """
    if errors.is_cpu:
        return sum_errors_in_numba(errors.contiguous().numpy(), clip_thresholds)
    return sum_errors_in_torch(errors, clip_thresholds)


def sum_errors_in_torch(errors: Tensor, clip_thresholds: FloatArray) -> FloatArray:
    """Return the result of `sum_errors`, computed with torch operations."""
    thresholds = torch.tensor(clip_thresholds, device=errors.device)[:, None, :, None]
    magnitudes = errors.abs().minimum(thresholds).nan_to_num()
    return torch.stack([magnitudes.square(), ~errors.isnan(), magnitudes]).sum(2).numpy(force=True)
