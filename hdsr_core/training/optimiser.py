"""Adam in the eigenbasis of each parameter's gradient covariance (SOAP; Vyas et al., 2024).

Hidden units are nearly collinear, so the loss is ill-conditioned and plain Adam needs many updates. The update is
compiled, since at these sizes torch's dispatch overhead would exceed the time of the rollout.

The arrays are those of `FitState`. `axes` is the table that `describe_axes` returns.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from hdsr_core.runtime.parallel import KernelLaunch, parallel_map
from hdsr_core.training.optimiser_kernels import clip_and_update_codes, rotate_parameters, update_parameters
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_ROTATED_AXIS_LENGTH = 512
"""Longer axes are not rotated, since the cost of an eigendecomposition is cubic in the length."""

BASIS_UPDATE_INTERVAL = 50
"""The number of updates between two updates of the eigenbases."""

_MAX_SERIAL_AXIS_LENGTH = 64
"""Eigendecompositions up to this size are too fast to gain from threads."""


def describe_axes(shapes: Iterable[tuple[int, ...]], *, rotated: bool) -> tuple[IntArray, int]:
    """Tabulate the axes along which parameters of these `shapes` are rotated.

    Args:
        shapes: The shape of each parameter, in the order of the flat parameter vector.
        rotated: Whether to rotate at all. If False, the table is empty and the optimiser is plain Adam.

    Returns:
        The table, (axes, 4), and the total number of entries in the axes' square matrices. There is a row for each axis
        longer than 1: the parameter's start and stop index in the flat vector, the axis length, and the offset of the
        axis' matrix, which is -1 if the length exceeds `MAX_ROTATED_AXIS_LENGTH`.
    """
    rows = []
    start = 0
    matrix_entry_count = 0
    for shape in shapes:
        size = math.prod(shape)
        for length in shape:
            if rotated and size and length > 1:
                has_matrix = length <= MAX_ROTATED_AXIS_LENGTH
                rows.append((start, start + size, length, matrix_entry_count if has_matrix else -1))
                matrix_entry_count += length**2 if has_matrix else 0
        start += size
    return np.array(rows, np.int64).reshape(-1, 4), matrix_entry_count


def _iterate_matrices(axes: IntArray, flat: FloatArray) -> Iterator[FloatArray]:
    """Yield a (length, length) view of `flat` for each axis that has a matrix."""
    for _, _, length, offset in axes[axes[:, 3] >= 0]:
        yield flat[offset : offset + length**2].reshape(length, length)


def initialize_bases(axes: IntArray, matrix_entry_count: int) -> FloatArray:
    """Return (2, matrix_entry_count): each axis' basis, set to the identity, and its gradient covariance, set to 0."""
    bases = np.zeros((2, matrix_entry_count), np.float32)
    for basis in _iterate_matrices(axes, bases[0]):
        np.fill_diagonal(basis, 1)
    return bases


class Optimiser:
    """Applies updates to the arrays `state`; see `clip_and_update_codes`. Threads divide the shared parameters."""

    def __init__(
        self,
        state: tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray],
        axes: IntArray,
        *,
        rectified: bool,
    ) -> None:
        size = state[0].shape[1]
        starts = np.unique([0, size, *axes[:, :2].ravel()])
        edges = np.stack([starts, axes[:, 0].searchsorted(starts)])
        lengths = axes[:, 2] * (axes[:, 3] >= 0)
        # Loading an entry of a basis takes as long as 30 multiply-adds.
        cost = 4 * (axes[:, 1] - axes[:, 0]) @ lengths + 30 * lengths @ lengths
        self._state = state
        self._rectified = rectified
        self._gradient = np.zeros(size, np.float32)
        self._rates = np.zeros(3, np.float32)
        arguments = state, axes, edges, self._gradient, self._rates, rectified
        self._update_parameters = KernelLaunch(update_parameters, arguments, len(starts) - 1, float(cost))

    def apply_update(
        self,
        gradients: tuple[FloatArray, FloatArray],
        subject_indices: IntArray,
        l2_coefficients: tuple[float, FloatArray],
        rates: tuple[float, float, float],
    ) -> bool:
        """Apply one update. Return False, with the state unchanged, if the gradient is not finite.

        Args:
            rates: The learning rate of the shared parameters, that of the codes, and the weight decay.
        """
        self._gradient[:] = gradients[0]
        self._rates[:] = rates
        is_finite = clip_and_update_codes(
            self._state, (self._gradient, gradients[1]), subject_indices, l2_coefficients, rates[1], self._rectified
        )
        if is_finite:
            self._update_parameters()
        return is_finite


def is_basis_update_due(update_count: float) -> bool:
    """Return whether the eigenbases are recomputed after `update_count` applied updates."""
    return update_count in (3, 9, 24) or update_count % BASIS_UPDATE_INTERVAL == 0


def _update_eigenbasis(matrices: tuple[FloatArray, ...]) -> None:
    basis, covariance, basis_change = matrices
    eigenvectors = np.linalg.eigh(covariance / max(np.trace(covariance), 1e-30))[1]
    basis_change[:] = basis.T @ eigenvectors
    basis[:] = eigenvectors


def update_eigenbases(axes: IntArray, bases: FloatArray) -> FloatArray:
    """Set each basis in `bases[0]` to the eigenvectors of its covariance in `bases[1]`.

    Returns:
        The change-of-basis matrices from the old bases to the new ones, laid out like `bases[0]`.
    """
    basis_changes = np.empty(bases.shape[1], bases.dtype)
    axis_matrices = list(zip(*(_iterate_matrices(axes, flat) for flat in (*bases, basis_changes)), strict=True))
    large_axes = [matrices for matrices in axis_matrices if len(matrices[0]) > _MAX_SERIAL_AXIS_LENGTH]
    parallel_map(_update_eigenbasis, large_axes)
    for matrices in axis_matrices:
        if len(matrices[0]) <= _MAX_SERIAL_AXIS_LENGTH:
            _update_eigenbasis(matrices)
    return basis_changes


def rotate_moments(axes: IntArray, basis_changes: FloatArray, shared: FloatArray) -> None:
    """Transform Adam's moments, `shared[1]` and `shared[2]`, in place by the result of `update_eigenbases`."""
    no_covariances = basis_changes[:0]
    rotate_parameters(shared[1], axes, basis_changes, False, no_covariances)
    rotate_parameters(shared[2], axes, basis_changes**2, False, no_covariances)
