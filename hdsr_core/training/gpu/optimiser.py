"""The optimiser's state on a GPU, and the kernel launches that update it."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton import cdiv

from hdsr_core.training.gpu import optimiser_kernel
from hdsr_core.training.state import FitState
from hdsr_core.utils.array_types import FloatArray, IntArray

BLOCK_SIZE = int(optimiser_kernel.BLOCK_SIZE.value)
TILE_LENGTH = int(optimiser_kernel.TILE_LENGTH.value)
TILE_WIDTH = int(optimiser_kernel.TILE_WIDTH.value)
PARTIAL_SUM_COUNT = int(optimiser_kernel.PARTIAL_SUM_COUNT.value)

_NO_PIPELINING = {"num_stages": 1}
"""Software pipelining, which is Triton's default, makes these kernels up to four times slower on an H100."""


class _Axis(NamedTuple):
    """One axis of a parameter, which is viewed as a (length, width) matrix.

    Attributes:
        start: The index of the parameter's first entry in the flat vector.
        length: The length of this axis.
        width: The product of the other axes' lengths.
        stride: The stride of this axis.
        matrix_offset: The offset of this axis' matrix in `bases`, or -1 if the entries are only copied.
    """

    start: int
    length: int
    width: int
    stride: int
    matrix_offset: int


def _build_tasks(axis: _Axis, column_count: int, tile_width: int) -> IntArray:
    """Return (programs, 7): the fields of `axis`, and the first row and column of each program's tile.

    The tiles are (TILE_LENGTH, tile_width), and cover (axis.length, column_count).
    """
    corners = np.mgrid[0 : axis.length : TILE_LENGTH, 0:column_count:tile_width].reshape(2, -1).T
    return np.column_stack([np.broadcast_to(axis, (len(corners), 5)), corners])


def _group_rotated_axes(axes: IntArray) -> list[list[_Axis]]:
    """Return, for each parameter in the table from `optimiser.describe_axes`, its axes that have a matrix."""
    groups = []
    for (start, stop), rows in itertools.groupby(axes.tolist(), lambda row: row[:2]):
        parameter_axes = []
        stride = stop - start
        for *_, length, matrix_offset in rows:
            stride //= length
            if matrix_offset >= 0:
                parameter_axes.append(_Axis(start, length, (stop - start) // length, stride, matrix_offset))
        groups.append(parameter_axes)
    return groups


def _build_copy_tasks(start: int, stop: int) -> list[IntArray]:
    """Return the tasks that copy the entries from `start` to `stop` of the flat vector unchanged."""
    row_count, remainder = divmod(stop - start, TILE_WIDTH)
    full_rows = _Axis(start, row_count, TILE_WIDTH, TILE_WIDTH, -1)
    last_row = _Axis(stop - remainder, 1, remainder, TILE_WIDTH, -1)
    return [_build_tasks(axis, axis.width, TILE_WIDTH) for axis in (full_rows, last_row)]


def _build_rotation_stages(groups: list[list[_Axis]], parameter_count: int) -> list[IntArray]:
    """Return the tasks of each stage of a rotation. A stage rotates one axis of each parameter and copies the rest."""
    stages = []
    for stage in range(max(map(len, groups), default=0)):
        tasks = []
        position = 0
        for axis in (group[stage] for group in groups if stage < len(group)):
            tasks += [*_build_copy_tasks(position, axis.start), _build_tasks(axis, axis.width, TILE_WIDTH)]
            position = axis.start + axis.length * axis.width
        stages.append(np.concatenate([*tasks, *_build_copy_tasks(position, parameter_count)]))
    return stages


def _build_covariance_tasks(groups: list[list[_Axis]]) -> IntArray:
    """Return one task for each square tile of each axis' covariance."""
    tasks = [_build_tasks(axis, axis.length, TILE_LENGTH) for group in groups for axis in group]
    return np.concatenate([np.empty((0, 7), np.int64), *tasks])


class DeviceOptimiser:
    """A copy on `device` of the arrays of `state` that `optimiser_kernels.apply_update` changes, with that update.

    `axes` and `rectified` are as in that function. `l2_coefficient` is that of the shared parameters.
    """

    def __init__(
        self, state: FitState, axes: IntArray, device: torch.device, *, l2_coefficient: float, rectified: bool
    ) -> None:
        arrays = state.shared, state.bases, state.codes, state.subject_update_counts, state.optimiser_scalars
        self._host_tensors = [torch.from_numpy(array) for array in arrays]
        self._device_tensors = [tensor.to(device, copy=True) for tensor in self._host_tensors]
        # Row 0 holds the bases, and the other rows hold partial sums of the covariances.
        self._bases = torch.zeros(1 + PARTIAL_SUM_COUNT, state.bases.shape[1], device=device)
        self._device_tensors[1] = self._bases[:2].copy_(self._device_tensors[1])
        self.shared = self._device_tensors[0]
        self.codes = self._device_tensors[2]
        groups = _group_rotated_axes(axes)
        stages = _build_rotation_stages(groups, state.shared.shape[1])
        self._rotation_stages = [torch.tensor(tasks, dtype=torch.int32, device=device) for tasks in stages]
        self._covariance_tasks = torch.tensor(_build_covariance_tasks(groups), dtype=torch.int32, device=device)
        self._l2_coefficient = float(l2_coefficient)
        self._rectified = rectified

    def _reduce_covariances(self) -> None:
        """Move the total of each covariance into its first partial sum."""
        self._bases[1] = self._bases[1:].sum(0)
        self._bases[2:].zero_()

    def download_bases(self) -> FloatArray:
        """Return a host copy of the bases and covariances, shaped like `FitState.bases`."""
        self._reduce_covariances()
        return self._bases[:2].to("cpu", copy=True).numpy()

    def download_state(self) -> None:
        """Copy the device's arrays to the host's `state`."""
        self._reduce_covariances()
        for host_tensor, device_tensor in zip(self._host_tensors, self._device_tensors, strict=True):
            host_tensor.copy_(device_tensor)

    def upload_state(self) -> None:
        """Copy the host's `state` to the device's arrays."""
        self._bases[2:].zero_()
        for host_tensor, device_tensor in zip(self._host_tensors, self._device_tensors, strict=True):
            device_tensor.copy_(host_tensor)

    def apply_update(
        self, loss: Tensor, d_shared: Tensor, d_codes: Tensor, subject_indices: Tensor, code_l2: Tensor, rates: Tensor
    ) -> Tensor:
        """Launch one update without synchronizing. See `optimiser_kernels.apply_update` for the arguments.

        Returns:
            The status, (3,): 1 if the update was applied and 0 if not, the gradient clipping factor, and `loss`.
        """
        shared, bases, codes, subject_update_counts, scalars = self._device_tensors
        parameter_count = len(d_shared)
        row_count, code_size = d_codes.shape
        block_count = cdiv(max(parameter_count, row_count * code_size), BLOCK_SIZE)
        squared_sums = loss.new_empty(block_count)
        status = loss.new_empty(3)
        sizes = parameter_count, row_count, code_size
        optimiser_kernel.add_prior_gradients[block_count,](
            shared, codes, d_shared, d_codes, subject_indices, code_l2, squared_sums, self._l2_coefficient, *sizes
        )
        optimiser_kernel.compute_status[1,](
            squared_sums, scalars, subject_update_counts, subject_indices, loss, status, block_count, row_count
        )
        if len(self._covariance_tasks):
            optimiser_kernel.update_covariances[len(self._covariance_tasks), PARTIAL_SUM_COUNT](
                d_shared, self._bases[1], bases.shape[1], self._covariance_tasks, scalars, status, **_NO_PIPELINING
            )
        if parameter_count:
            grid = (cdiv(parameter_count, BLOCK_SIZE),)
            step = self._rotate_parameters(d_shared, inverse=False)
            optimiser_kernel.compute_shared_step[grid](shared, step, scalars, status, parameter_count, self._rectified)
            step = self._rotate_parameters(step, inverse=True)
            optimiser_kernel.apply_shared_step[grid](shared, step, rates, status, parameter_count)
        optimiser_kernel.update_codes[row_count * cdiv(code_size, BLOCK_SIZE),](
            codes, subject_update_counts, d_codes, subject_indices, rates, status, row_count, code_size, self._rectified
        )
        return status

    def _rotate_parameters(self, x: Tensor, *, inverse: bool) -> Tensor:
        """Return the flat `x` rotated into the eigenbases, or if `inverse` out of them."""
        for tasks in self._rotation_stages:
            rotated = torch.empty_like(x)
            optimiser_kernel.rotate_axis[len(tasks),](x, rotated, self._bases, tasks, inverse, **_NO_PIPELINING)
            x = rotated
        return x
