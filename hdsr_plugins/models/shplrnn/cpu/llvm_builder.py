"""Helpers that emit the LLVM IR of `matmul` and `small_state`.

Python loops around them unroll at compile time. They emit one block of code for each size, so that its accumulators
stay in registers and one compilation serves every model.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hdsr_core import LANES
from hdsr_core.runtime.emitter import HAS_AVX512 as HAS_AVX512
from hdsr_core.runtime.emitter import disable_unrolling
from hdsr_plugins.models.simd import FAST_MATH_FLAGS, FLOAT, emit_broadcast, emit_vector_address

INDEX = ir.IntType(types.intp.bitwidth)

REGISTER_WIDTH = LANES if HAS_AVX512 else LANES // 2
"""The assumed number of floats in a register. A sum over all lanes needs an accumulator of only this width, which
leaves registers for more accumulators."""


class VectorEmitter:
    """Emits vector instructions with an llvmlite `builder`. All pointers are pointers to float32."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset_pointer(self, pointer: Any, index: Any, stride: Any = 1) -> Any:
        """Return `pointer + index * stride`. Each factor is a Python int or an LLVM value."""
        index, stride = (INDEX(factor) if isinstance(factor, int) else factor for factor in (index, stride))
        return self.builder.gep(pointer, [self.builder.mul(index, stride)], inbounds=True)

    def load_vector(self, pointer: Any, index: int = 0, width: int = LANES) -> Any:
        """Return the first `width` lanes of the vector that begins `index * LANES` floats after `pointer`."""
        return self.builder.load(emit_vector_address(self.builder, pointer, INDEX(index * LANES), width), align=4)

    def store_vector(self, value: Any, pointer: Any, index: int) -> None:
        """Store `value` at `index * LANES` floats after `pointer`."""
        self.builder.store(value, emit_vector_address(self.builder, pointer, INDEX(index * LANES), LANES), align=4)

    def load_broadcast(self, pointer: Any, index: int = 0, width: int = LANES) -> Any:
        """Return a vector with the float `pointer[index]` in each of its `width` lanes."""
        return emit_broadcast(self.builder, self.builder.load(self.offset_pointer(pointer, index)), width)

    def sum_products(self, left: list[Any], right: list[Any], initial: Any = None) -> Any:
        """Return the sum of `left[i] * right[i]`, added to `initial` unless that is None."""
        total = initial
        for x, y in zip(left, right, strict=True):
            term = self.builder.fmul(x, y, flags=FAST_MATH_FLAGS)
            total = term if total is None else self.builder.fadd(total, term, flags=FAST_MATH_FLAGS)
        return total

    def apply_gate(self, value: Any, gate: Any) -> Any:
        """Return `value` in the lanes where `gate > 0`, and zero in the others."""
        zero = gate.type(None)
        return self.builder.select(self.builder.fcmp_ordered(">", gate, zero), value, zero)

    def allocate_accumulators(self, count: int, width: int = LANES) -> list[Any]:
        """Return pointers to `count` zeroed vectors on the stack, which LLVM promotes to registers."""
        vector_type = ir.VectorType(FLOAT, width)
        accumulators = [cgutils.alloca_once(self.builder, vector_type) for _ in range(count)]
        for accumulator in accumulators:
            self.builder.store(vector_type(None), accumulator)
        return accumulators

    def accumulate_product(self, accumulator: Any, x: Any, y: Any) -> None:
        """Add `x * y` to `accumulator`."""
        self.builder.store(self.sum_products([x], [y], self.builder.load(accumulator)), accumulator)

    def sum_accumulators(self, accumulators: list[Any]) -> Any:
        """Return the vector sum of `accumulators`, by pairwise summation."""
        if len(accumulators) == 1:
            return self.builder.load(accumulators[0])
        even_sum = self.sum_accumulators(accumulators[::2])
        odd_sum = self.sum_accumulators(accumulators[1::2])
        return self.builder.fadd(even_sum, odd_sum, flags=FAST_MATH_FLAGS)

    @contextlib.contextmanager
    def loop_over_range(self, start: Any, stop: Any, step: int) -> Iterator[Any]:
        """Emit a loop that LLVM must not unroll around the `with` block, and yield its index."""
        with cgutils.for_range_slice(self.builder, start, stop, INDEX(step)) as (index, _):
            yield index
            body = self.builder.block
        disable_unrolling(body)

    def switch_on_size(self, size: Any, max_size: int, emit_case: Callable[[int], None]) -> None:
        """Emit a switch on `size`. `emit_case(n)` emits the case `size == n`; that of `max_size` is the default."""
        default_block = self.builder.append_basic_block()
        exit_block = self.builder.append_basic_block()
        switch = self.builder.switch(size, default_block)
        for case_size in range(1, max_size + 1):
            block = default_block if case_size == max_size else self.builder.append_basic_block()
            if case_size < max_size:
                switch.add_case(INDEX(case_size), block)
            self.builder.position_at_end(block)
            emit_case(case_size)
            self.builder.branch(exit_block)
        self.builder.position_at_end(exit_block)

    def loop_over_tiles(self, count: Any, max_size: int, emit_tile: Callable[[Any, int], None]) -> None:
        """Cover range(count) with tiles of up to `max_size`. `emit_tile(first, size)` emits the code for one size."""
        with self.loop_over_range(INDEX(0), count, max_size) as first:
            self.switch_on_size(self.builder.sub(count, first), max_size, lambda size: emit_tile(first, size))

    def loop_with_remainder(self, count: Any, size: int, emit_tile: Callable[[Any, int], None]) -> None:
        """Cover range(count) with tiles of `size`, then of 1. This emits less code than `loop_over_tiles`."""
        remainder_start = self.builder.sub(count, self.builder.urem(count, INDEX(size)))
        with self.loop_over_range(INDEX(0), remainder_start, size) as first:
            emit_tile(first, size)
        if size > 1:
            with self.loop_over_range(remainder_start, count, 1) as first:
                emit_tile(first, 1)

    def reduce_lanes(self, vectors: list[Any]) -> list[Any]:
        """Return the sum over the lanes of each of `vectors`, packed in order into as few vectors as possible."""
        vector_type = vectors[0].type
        width = vector_type.count
        masks = [ir.VectorType(ir.IntType(32), width)(list(range(parity, 2 * width, 2))) for parity in (0, 1)]
        for _ in range(width.bit_length() - 1):
            pairs = zip(vectors[::2], [*vectors[1::2], vector_type(None)], strict=False)
            vectors = [
                self.builder.fadd(*(self.builder.shuffle_vector(x, y, mask) for mask in masks)) for x, y in pairs
            ]
        return vectors
