"""A register-tiled matrix product for numba kernels, whose matrices are too small to pay for a call of BLAS."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from hdsr_core.runtime.emitter import DOUBLE, WIDTH, Array, Emitter, Value

_TILE_ROWS = 4
_TILE_VECTORS = 2


def _define_product(_: Any, out: Any, left: Any, right: Any, factor: Any) -> Any:
    signature = types.none(out, left, right, types.float64)

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        emitter = Emitter(context, builder)
        arguments = [emitter.wrap_argument(*pair) for pair in zip(signature.args, args, strict=True)]
        is_narrow = arguments[0].shape[1] < WIDTH
        with emitter.branch(is_narrow):
            _emit_scalar_product(emitter, *arguments)
        with emitter.branch(~is_narrow):
            _emit_tiled_product(emitter, *arguments)

    return signature, generate_code


add_product = intrinsic(_define_product)
"""`add_product(out, left, right, factor)` adds `factor * left.T @ right` to `out`, in compiled code.

The matrices hold float64. The rows of `out` and `right` must be contiguous, and `out` must overlap neither operand.
Further columns of `left`, and further rows and columns of `right`, are ignored.
"""


def _emit_scalar_product(emitter: Emitter, out: Array, left: Array, right: Array, factor: Value) -> None:
    total = emitter.allocate_stack(element=DOUBLE)
    for i in emitter.loop(out.shape[0]):
        for j in emitter.loop(out.shape[1]):
            total[()] = 0
            for k in emitter.loop(left.shape[0]):
                total[()] += left[k, i] * right[k, j]
            out[i, j] += factor * total[()]


def _emit_tiled_product(emitter: Emitter, out: Array, left: Array, right: Array, factor: Value) -> None:
    """Emit full tiles. At an edge, their rows and vectors overlap, and so compute some entries twice."""
    last_row, last_column = out.shape[0] - 1, out.shape[1] - WIDTH
    entries = [(i, j) for i in range(_TILE_ROWS) for j in range(_TILE_VECTORS)]
    tile = emitter.allocate_stack(_TILE_ROWS, _TILE_VECTORS)
    for first_column in emitter.loop(out.shape[1], step=_TILE_VECTORS * WIDTH):
        columns = [(first_column + j * WIDTH).limit(last_column) for j in range(_TILE_VECTORS)]
        is_new = [emitter.build_vector([start + lane for lane in range(WIDTH)]) >= first_column for start in columns]
        for first_row in emitter.loop(out.shape[0], step=_TILE_ROWS):
            rows = [(first_row + i).limit(last_row) for i in range(_TILE_ROWS)]
            emitter.fill(tile, 0)
            for k in emitter.loop(left.shape[0]):
                vectors = [right[k].get_vector(start)[()] for start in columns]
                for i, j in entries:
                    tile[i, j] += vectors[j] * left[k, rows[i]]
            targets = [out[rows[i]].get_vector(columns[j]) for i, j in entries]
            sums = [
                target[()] + is_new[j].select(factor * tile[i, j], 0)
                for target, (i, j) in zip(targets, entries, strict=True)
            ]
            for target, total in zip(targets, sums, strict=True):
                target[()] = total
