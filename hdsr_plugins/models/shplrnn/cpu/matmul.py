"""Register-tiled matrix products on SIMD vectors, for sizes that are known only at run time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hdsr_core import LANES
from hdsr_plugins.models.shplrnn.cpu.llvm_builder import HAS_AVX512, INDEX, REGISTER_WIDTH, VectorEmitter
from hdsr_plugins.models.simd import emit_vector_address

_TILE_COLUMN_COUNT = 4
"""The number of columns in a tile of `sum_outer_products`."""


@intrinsic(prefer_literal=True)
def multiply_matrix(
    _: Any, out: Any, matrix: Any, stride: Any, x: Any, output_size: Any, input_size: Any, epilogue: Any, gate: Any
) -> Any:
    """Compute out[i] = epilogue(sum over k < input_size of matrix[k * stride + i] * x[k]), for i < output_size.

    `matrix` points to floats, and `out`, `x` and `gate` to vectors. The literal `epilogue` is "set", "add" (to out[i]),
    "relu", or "gate" (zero where gate[i] is not positive). With vectors of one lane, the product is vectorized over i
    instead, and accesses up to 15 floats past the end of `out` and of each row of `matrix`.
    """
    is_single_lane = out.width == 1

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = VectorEmitter(builder)
        out, matrix, stride, x, vector_count, input_size, _, gate = args

        def emit_tile(first: Any, tile_size: int) -> None:
            # A small tile has too few accumulators to hide the latency of a multiply-add, so consecutive k go to
            # independent dependency chains.
            chain_count = max(1, (12 if HAS_AVX512 else 6) // max(tile_size, 2))
            chains = [emitter.allocate_accumulators(tile_size) for _ in range(chain_count)]

            def emit_terms(k: Any, term_count: int) -> None:
                for term, accumulators in enumerate(chains[:term_count]):
                    row = emitter.offset_pointer(emitter.offset_pointer(matrix, k, stride), term, stride)
                    row = emitter.offset_pointer(row, first, LANES if is_single_lane else 1)
                    if is_single_lane:
                        factor = emitter.load_broadcast(emitter.offset_pointer(x, k), term)
                    else:
                        factor = emitter.load_vector(emitter.offset_pointer(x, k, LANES), term)
                    for i, accumulator in enumerate(accumulators):
                        entry = emitter.load_vector(row, i) if is_single_lane else emitter.load_broadcast(row, i)
                        emitter.accumulate_product(accumulator, entry, factor)

            emitter.loop_with_remainder(input_size, chain_count, emit_terms)
            for i in range(tile_size):
                value = emitter.sum_accumulators([accumulators[i] for accumulators in chains])
                if epilogue.literal_value == "add":
                    value = builder.fadd(value, emitter.load_vector(emitter.offset_pointer(out, first, LANES), i))
                elif epilogue.literal_value == "relu":
                    value = emitter.apply_gate(value, value)
                elif epilogue.literal_value == "gate":
                    gate_value = emitter.load_vector(emitter.offset_pointer(gate, first, LANES), i)
                    value = emitter.apply_gate(value, gate_value)
                emitter.store_vector(value, emitter.offset_pointer(out, first, LANES), i)

        if is_single_lane:
            vector_count = builder.udiv(builder.add(vector_count, INDEX(LANES - 1)), INDEX(LANES))
        emitter.loop_over_tiles(vector_count, 4 if is_single_lane else 16 if HAS_AVX512 else 6, emit_tile)

    return types.none(out, matrix, types.intp, x, types.intp, types.intp, epilogue, gate), generate_code


@intrinsic
def sum_outer_products(
    _: Any, out: Any, stride: Any, a: Any, a_extent: Any, b: Any, b_extent: Any, step_count: Any
) -> Any:
    """Compute out[i * stride + j] = sum over lanes and t < step_count of a[t * a_stride + i] * b[t * b_stride + j].

    `out` points to floats, and `a` and `b` to vectors. An extent is (count, stride). The count of `b` is rounded up to
    a multiple of `_TILE_COLUMN_COUNT` (4), so `b` and the rows of `out` must be padded.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = VectorEmitter(builder)
        out, stride, a, a_extent, b, b_extent, step_count = args
        a_count, a_stride = cgutils.unpack_tuple(builder, a_extent)
        b_count, b_stride = cgutils.unpack_tuple(builder, b_extent)

        def locate_operand(pointer: Any, t: Any, step_stride: Any, index: Any, lane: int) -> Any:
            vector_index = builder.add(builder.mul(t, step_stride), index)
            return emitter.offset_pointer(emitter.offset_pointer(pointer, vector_index, LANES), lane)

        def emit_tile(i: Any, row_count: int) -> None:
            accumulators = emitter.allocate_accumulators(row_count * _TILE_COLUMN_COUNT, REGISTER_WIDTH)
            with emitter.loop_over_range(INDEX(0), step_count, 1) as t:
                for lane in range(0, LANES, REGISTER_WIDTH):
                    a_pointer = locate_operand(a, t, a_stride, i, lane)
                    b_pointer = locate_operand(b, t, b_stride, j, lane)
                    a_values = [emitter.load_vector(a_pointer, m, REGISTER_WIDTH) for m in range(row_count)]
                    for n in range(_TILE_COLUMN_COUNT):
                        b_value = emitter.load_vector(b_pointer, n, REGISTER_WIDTH)
                        for m, a_value in enumerate(a_values):
                            emitter.accumulate_product(accumulators[m * _TILE_COLUMN_COUNT + n], a_value, b_value)
            totals = emitter.reduce_lanes([builder.load(accumulator) for accumulator in accumulators])
            for m in range(row_count):
                vector_index, first_lane = divmod(m * _TILE_COLUMN_COUNT, REGISTER_WIDTH)
                lanes = list(range(first_lane, first_lane + _TILE_COLUMN_COUNT))
                mask = ir.VectorType(ir.IntType(32), _TILE_COLUMN_COUNT)(lanes)
                out_row = emitter.offset_pointer(out, builder.add(i, INDEX(m)), stride)
                row_totals = builder.shuffle_vector(totals[vector_index], totals[vector_index], mask)
                builder.store(row_totals, emit_vector_address(builder, out_row, j, _TILE_COLUMN_COUNT), align=4)

        with emitter.loop_over_range(INDEX(0), b_count, _TILE_COLUMN_COUNT) as j:
            emitter.loop_over_tiles(a_count, 4 if HAS_AVX512 else 3, emit_tile)

    extent_type = types.UniTuple(types.intp, 2)
    return types.none(out, types.intp, a, extent_type, b, extent_type, types.intp), generate_code
