"""`optimiser_kernels.apply_update` in Triton, as a few launches that never synchronize with the host.

That function documents the arrays. `status`, (3,), passes results between the launches: 1 if the update is applied and
0 if not, the gradient clipping factor, and the loss.
"""

import triton
import triton.language as tl
from triton.language import tensor

from hdsr_core.training import optimiser_kernels

ADAM_BETA1 = tl.constexpr(optimiser_kernels.ADAM_BETA1)
ADAM_BETA2 = tl.constexpr(optimiser_kernels.ADAM_BETA2)
COVARIANCE_UPDATE_INTERVAL = tl.constexpr(optimiser_kernels.COVARIANCE_UPDATE_INTERVAL)
EMA_RATE = tl.constexpr(optimiser_kernels.EMA_RATE)

BLOCK_SIZE = tl.constexpr(1024)
"""The number of entries of a flat array that one program processes."""

TILE_LENGTH = tl.constexpr(32)
TILE_WIDTH = tl.constexpr(64)
"""The extent of a parameter's tile along the rotated axis, and along all other axes flattened."""

PARTIAL_SUM_COUNT = tl.constexpr(8)
"""A covariance is stored as this many partial sums over the other axes' indices, which keeps each program short."""


@triton.jit
def _get_block_indices(block: tensor) -> tensor:
    return block.to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)


@triton.jit(do_not_specialize=["subject_indices", "code_l2", "parameter_count", "row_count", "code_size"])
def add_prior_gradients(
    shared: tensor, codes: tensor, d_shared: tensor, d_codes: tensor, subject_indices: tensor, code_l2: tensor,
    squared_sums: tensor, shared_l2: tensor, parameter_count: tensor, row_count: tensor, code_size: tensor,
) -> None:  # fmt: skip
    """Add the priors' gradients to `d_shared` and `d_codes`, and store each block's squared norm in `squared_sums`."""
    i = _get_block_indices(tl.program_id(0))
    shared_gradient = tl.load(d_shared + i, i < parameter_count, 0.0)
    shared_gradient += shared_l2 * tl.load(shared + i, i < parameter_count, 0.0)
    tl.store(d_shared + i, shared_gradient, i < parameter_count)
    row = i // code_size
    mask = i < row_count * code_size
    subject = tl.load(subject_indices + row, mask, 0).to(tl.int64)
    code = tl.load(codes + subject * 3 * code_size + i % code_size, mask, 0.0)
    code_gradient = tl.load(d_codes + i, mask, 0.0) + tl.load(code_l2 + row, mask, 0.0) * code
    tl.store(d_codes + i, code_gradient, mask)
    tl.store(squared_sums + tl.program_id(0), tl.sum(shared_gradient * shared_gradient + code_gradient * code_gradient))


@triton.jit
def _is_last_row_of_subject(subject_indices: tensor, row: tensor, row_count: tensor) -> tensor:
    is_valid = row < row_count
    subject = tl.load(subject_indices + row, is_valid, 0)
    return is_valid & (subject != tl.load(subject_indices + row + 1, row + 1 < row_count, -1))


@triton.jit(do_not_specialize=["subject_indices", "block_count", "row_count"])
def compute_status(
    squared_sums: tensor, scalars: tensor, subject_update_counts: tensor, subject_indices: tensor,
    loss: tensor, status: tensor, block_count: tensor, row_count: tensor
) -> None:  # fmt: skip
    """Fill `status`, in one program. If the gradient is finite, advance `scalars` and `subject_update_counts`."""
    squared_norm = tl.zeros((BLOCK_SIZE,), tl.float32)
    for first in range(0, block_count, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        squared_norm += tl.load(squared_sums + i, i < block_count, 0.0)
    norm = tl.sqrt(tl.sum(squared_norm)).to(tl.float64)
    update_count = tl.load(scalars)
    running_norm = tl.load(scalars + 1)
    is_applied = norm < float("inf")
    clipped_norm = tl.where(running_norm > 0, tl.minimum(norm, 2 * running_norm), norm)
    tl.store(status, is_applied.to(tl.float32))
    tl.store(status + 1, (clipped_norm / tl.maximum(norm, 1e-30)).to(tl.float32))
    tl.store(status + 2, tl.load(loss))
    tl.debug_barrier()  # every warp must read `scalars` before it is overwritten
    if is_applied:
        tl.store(scalars, update_count + 1)
        tl.store(scalars + 1, tl.where(running_norm > 0, running_norm + EMA_RATE * (clipped_norm - running_norm), norm))
        for first in range(0, row_count, BLOCK_SIZE):
            row = first + tl.arange(0, BLOCK_SIZE)
            is_last = _is_last_row_of_subject(subject_indices, row, row_count)
            count_pointers = subject_update_counts + tl.load(subject_indices + row, is_last, 0)
            tl.store(count_pointers, tl.load(count_pointers, is_last, 0.0) + 1, is_last)


@triton.jit
def _load_task(tasks: tensor) -> tl.tuple:
    """Return this program's row of a table from `gpu.optimiser._build_tasks`.

    It consists of the axis (start, length, width, stride), the matrix offset, and the tile's first row and column.
    """
    task = tasks + 7 * tl.program_id(0)
    axis = tl.load(task), tl.load(task + 1), tl.load(task + 2), tl.load(task + 3)
    return axis, tl.load(task + 4), tl.load(task + 5), tl.load(task + 6)


@triton.jit
def _compute_tile_offsets(axis: tl.tuple, first_row: tensor, first_column: tensor) -> tl.tuple:
    """Return the flat offsets of a tile of a parameter, (TILE_LENGTH, TILE_WIDTH), and the mask of those in range."""
    start, length, width, stride = axis
    k = first_row + tl.arange(0, TILE_LENGTH)[:, None]
    n = first_column + tl.arange(0, TILE_WIDTH)[None, :]
    return start + (n // stride * length + k) * stride + n % stride, (k < length) & (n < width)


@triton.jit
def _load_tile(x: tensor, axis: tl.tuple, first_row: tensor, first_column: tensor) -> tensor:
    offsets, mask = _compute_tile_offsets(axis, first_row, first_column)
    return tl.load(x + offsets, mask, 0.0)


@triton.jit(do_not_specialize=["partial_sums", "matrix_entry_count"])
def update_covariances(
    d_shared: tensor, partial_sums: tensor, matrix_entry_count: tensor, tasks: tensor, scalars: tensor, status: tensor
) -> None:
    """Update a square tile of one partial sum of an axis' covariance, every COVARIANCE_UPDATE_INTERVAL updates.

    `partial_sums` is (PARTIAL_SUM_COUNT, matrix_entry_count).
    """
    axis, matrix_offset, top, left = _load_task(tasks)
    _start, length, width, _stride = axis
    first_column = tl.program_id(1) * TILE_WIDTH
    covariances = partial_sums + tl.program_id(1).to(tl.int64) * matrix_entry_count
    is_due = (tl.load(status) > 0) & (tl.load(scalars).to(tl.int64) % COVARIANCE_UPDATE_INTERVAL == 0)
    if is_due & (first_column < width):
        current = tl.zeros((TILE_LENGTH, TILE_LENGTH), tl.float32)
        clip_factor = tl.load(status + 1)
        for column in range(first_column, width, PARTIAL_SUM_COUNT * TILE_WIDTH):
            top_tile = _load_tile(d_shared, axis, top, column)
            left_tile = _load_tile(d_shared, axis, left, column)
            current += tl.dot(clip_factor * top_tile, tl.trans(clip_factor * left_tile), input_precision="tf32x3")
        i = top + tl.arange(0, TILE_LENGTH)[:, None]
        j = left + tl.arange(0, TILE_LENGTH)[None, :]
        pointers = covariances + matrix_offset + i * length + j
        mask = (i < length) & (j < length)
        average = tl.load(pointers, mask, 0.0)
        tl.debug_barrier()
        tl.store(pointers, average + EMA_RATE * (current - average), mask)


@triton.jit
def rotate_axis(x: tensor, out: tensor, bases: tensor, tasks: tensor, INVERSE: tl.constexpr) -> None:
    """Write to `out` one tile of `x` multiplied by a basis along one axis, or copied if the axis has no matrix."""
    axis, matrix_offset, first_row, first_column = _load_task(tasks)
    if matrix_offset < 0:
        result = _load_tile(x, axis, first_row, first_column)
    else:
        result = tl.zeros((TILE_LENGTH, TILE_WIDTH), tl.float32)
        length = axis[1]
        j = first_row + tl.arange(0, TILE_LENGTH)[:, None]
        for first in range(0, length, TILE_LENGTH):
            k = first + tl.arange(0, TILE_LENGTH)[None, :]
            entries = j * length + k if INVERSE else k * length + j
            basis = tl.load(bases + matrix_offset + entries, (j < length) & (k < length), 0.0)
            result += tl.dot(basis, _load_tile(x, axis, first, first_column), input_precision="tf32x3")
    offsets, mask = _compute_tile_offsets(axis, first_row, first_column)
    tl.store(out + offsets, result, mask)


@triton.jit
def _compute_adam_step(
    slots: tensor, stride: tensor, mask: tensor, gradient: tensor, update_count: tensor, RECTIFIED: tl.constexpr
) -> tensor:
    """Update the moments at `slots + stride` and `slots + 2 * stride`, and return the step at learning rate 1."""
    first_moment = ADAM_BETA1 * tl.load(slots + stride, mask, 0.0) + (1 - ADAM_BETA1) * gradient
    second_moment = ADAM_BETA2 * tl.load(slots + 2 * stride, mask, 0.0) + (1 - ADAM_BETA2) * gradient * gradient
    tl.store(slots + stride, first_moment, mask)
    tl.store(slots + 2 * stride, second_moment, mask)
    beta2_power = tl.exp(update_count * tl.log(tl.full((), ADAM_BETA2, tl.float64)))
    step_scale = 1 / (1 - tl.exp(update_count * tl.log(tl.full((), ADAM_BETA1, tl.float64))))
    second_correction = 1 / (1 - beta2_power)
    epsilon = tl.full((), 1e-9, tl.float32)
    if RECTIFIED:
        max_rho: tl.constexpr = 2 / (1 - ADAM_BETA2) - 1
        rho = max_rho - 2 * update_count * beta2_power * second_correction
        rectification = tl.maximum((rho - 4) * (rho - 2) * max_rho / ((max_rho - 4) * (max_rho - 2) * rho), 0.0)
        step_scale = tl.where(rho > 5, step_scale * tl.sqrt(rectification), step_scale)
        second_correction = tl.where(rho > 5, second_correction, 0.0)
        epsilon = tl.where(rho > 5, epsilon, 1.0)
    numerator = step_scale.to(tl.float32) * first_moment
    return numerator / (tl.sqrt(second_correction.to(tl.float32) * second_moment) + epsilon)


@triton.jit(do_not_specialize=["parameter_count"])
def compute_shared_step(
    shared: tensor, x: tensor, scalars: tensor, status: tensor, parameter_count: tensor, RECTIFIED: tl.constexpr
) -> None:
    """Update the moments in `shared`, and overwrite the rotated gradient `x` with the rotated step."""
    if tl.load(status) > 0:
        i = _get_block_indices(tl.program_id(0))
        gradient = tl.load(status + 1) * tl.load(x + i, i < parameter_count, 0.0)
        step = _compute_adam_step(
            shared + i, parameter_count, i < parameter_count, gradient, tl.load(scalars), RECTIFIED
        )
        tl.store(x + i, step, i < parameter_count)


@triton.jit(do_not_specialize=["rates", "parameter_count"])
def apply_shared_step(shared: tensor, step: tensor, rates: tensor, status: tensor, parameter_count: tensor) -> None:
    """Apply `step` and the weight decay `rates[2]` to the shared parameters, at the learning rate `rates[0]`."""
    if tl.load(status) > 0:
        i = _get_block_indices(tl.program_id(0))
        value = tl.load(shared + i, i < parameter_count, 0.0)
        change = tl.load(step + i, i < parameter_count, 0.0)
        tl.store(shared + i, value - tl.load(rates) * (change + tl.load(rates + 2) * value), i < parameter_count)


@triton.jit(do_not_specialize=["subject_indices", "rates", "row_count", "code_size"])
def update_codes(
    codes: tensor, subject_update_counts: tensor, d_codes: tensor, subject_indices: tensor,
    rates: tensor, status: tensor, row_count: tensor, code_size: tensor,
    RECTIFIED: tl.constexpr,
) -> None:  # fmt: skip
    """Update each subject's code from the sum of its rows' gradients. The programs of its last row do the work."""
    block_count = tl.cdiv(code_size, BLOCK_SIZE)
    row = (tl.program_id(0) // block_count).to(tl.int64)
    i = _get_block_indices(tl.program_id(0) % block_count)
    if _is_last_row_of_subject(subject_indices, row, row_count) & (tl.load(status) > 0):
        subject = tl.load(subject_indices + row)
        gradient = tl.zeros((BLOCK_SIZE,), tl.float32)
        while tl.load(subject_indices + row, row >= 0, -1) == subject:
            gradient += tl.load(status + 1) * tl.load(d_codes + row * code_size + i, i < code_size, 0.0)
            row -= 1
        code = codes + subject.to(tl.int64) * 3 * code_size + i
        step = _compute_adam_step(
            code, code_size, i < code_size, gradient, tl.load(subject_update_counts + subject), RECTIFIED
        )
        tl.store(code, tl.load(code, i < code_size, 0.0) - tl.load(rates + 1) * step, i < code_size)
