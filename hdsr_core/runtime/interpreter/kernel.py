"""The interpreter's loop, and the LLVM code of its instructions.

An instruction is a row of int32: the opcode, four dimensions, the depth of a matrix product, and four operands, of
which the first is the output. An operand is an index into the base addresses, an offset, a row stride and four
strides, all in bytes. Each element of an output is computed in the same way in every call.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import IntArray

DIMENSION_COUNT = 4
OPERAND_COUNT = 4
OPERAND_FIELD_COUNT = 3 + DIMENSION_COUNT
HEADER_FIELD_COUNT = 2 + DIMENSION_COUNT
VECTOR_BYTES = 64

_WIDTH = VECTOR_BYTES // 4
_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, _WIDTH)
_INT_VECTOR = ir.VectorType(_INT32, _WIDTH)

_ROUNDING_OFFSET = 1.5 * 2**23
"""Adding it rounds a float32 to an integer, which is then in the low bits."""

_LN2_HIGH = 0.693359375
"""The leading bits of ln 2, whose product with an exponent is exact."""


def _fill_vector(value: float) -> Any:
    return _VECTOR([float(value)] * _WIDTH)


def _call_llvm(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), arguments)


def _emit_math(name: str, builder: Any, *vectors: Any) -> Any:
    return _call_llvm(builder, f"{name}.v{_WIDTH}f32", _VECTOR, *vectors)


_emit_multiply_add = partial(_emit_math, "fmuladd")


def _emit_comparison(operator: str, builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(operator, x, y), _fill_vector(1), _fill_vector(0))


def _emit_extremum(operator: str, builder: Any, x: Any, y: Any) -> Any:
    """Return `x` where `x operator y` holds or `x` is NaN, and `y` elsewhere."""
    return builder.select(builder.or_(builder.fcmp_ordered(operator, x, y), builder.fcmp_unordered("uno", x, x)), x, y)


def _emit_exp_reduction(builder: Any, x: Any, lower: float, upper: float) -> tuple[Any, Any]:
    """Return the integers n and the floats q with exp(x) = 2**n * (1 + q), after clamping `x`. NaN stays in q."""
    for operator, bound in (("<", lower), (">", upper)):
        x = builder.select(builder.fcmp_ordered(operator, x, _fill_vector(bound)), _fill_vector(bound), x)
    offset = _fill_vector(_ROUNDING_OFFSET)
    shifted = _emit_multiply_add(builder, x, _fill_vector(1 / math.log(2)), offset)
    rounded = builder.fsub(shifted, offset)
    for part in (_LN2_HIGH, math.log(2) - _LN2_HIGH):
        x = _emit_multiply_add(builder, rounded, _fill_vector(-part), x)
    series = _fill_vector(1 / math.factorial(7))
    for degree in range(6, 0, -1):
        series = _emit_multiply_add(builder, series, x, _fill_vector(1 / math.factorial(degree)))
    exponents = builder.sub(builder.bitcast(shifted, _INT_VECTOR), builder.bitcast(offset, _INT_VECTOR))
    return exponents, builder.fmul(series, x)


def _emit_power_of_two(builder: Any, exponents: Any) -> Any:
    biased = builder.add(exponents, _INT_VECTOR([127] * _WIDTH))
    return builder.bitcast(builder.shl(biased, _INT_VECTOR([23] * _WIDTH)), _VECTOR)


def _emit_exp(builder: Any, x: Any) -> Any:
    """Return exp(x). The power of two is applied in two halves, so that only the result overflows or underflows."""
    exponents, fraction = _emit_exp_reduction(builder, x, -105, 89)
    half = builder.ashr(exponents, _INT_VECTOR([1] * _WIDTH))
    power = _emit_power_of_two(builder, half)
    result = _emit_multiply_add(builder, power, fraction, power)
    return builder.fmul(result, _emit_power_of_two(builder, builder.sub(exponents, half)))


def _emit_shifted_exp(builder: Any, x: Any, shift: float) -> Any:
    """Return exp(x) + `shift` without cancellation, for `x` clamped to the range in which no number is subnormal."""
    exponents, fraction = _emit_exp_reduction(builder, x, -70, 70)
    power = _emit_power_of_two(builder, exponents)
    return _emit_multiply_add(builder, power, fraction, builder.fadd(power, _fill_vector(shift)))


def _emit_sigmoid(builder: Any, x: Any) -> Any:
    return builder.fdiv(_fill_vector(1), _emit_shifted_exp(builder, builder.fneg(x), 1))


def _emit_tanh(builder: Any, x: Any) -> Any:
    numerator = _emit_shifted_exp(builder, builder.fadd(x, x), -1)
    return builder.fdiv(numerator, builder.fadd(numerator, _fill_vector(2)))


_ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    "copy": (1, lambda _, x: x),
    "abs": (1, partial(_emit_math, "fabs")),
    "sqrt": (1, partial(_emit_math, "sqrt")),
    "exp": (1, _emit_exp),
    "sigmoid": (1, _emit_sigmoid),
    "tanh": (1, _emit_tanh),
    "add": (2, ir.IRBuilder.fadd),
    "sub": (2, ir.IRBuilder.fsub),
    "mul": (2, ir.IRBuilder.fmul),
    "div": (2, ir.IRBuilder.fdiv),
    "maximum": (2, partial(_emit_extremum, ">")),
    "minimum": (2, partial(_emit_extremum, "<")),
    "lt": (2, partial(_emit_comparison, "<")),
    "le": (2, partial(_emit_comparison, "<=")),
    "eq": (2, partial(_emit_comparison, "==")),
    "sigmoid_backward": (2, lambda b, grad, y: b.fmul(b.fmul(grad, b.fsub(_fill_vector(1), y)), y)),
    "tanh_backward": (2, lambda b, grad, y: b.fmul(grad, _emit_multiply_add(b, b.fneg(y), y, _fill_vector(1)))),
    "multiply_add": (3, _emit_multiply_add),
    "where": (3, lambda b, mask, x, y: b.select(b.fcmp_ordered("==", mask, _fill_vector(0)), y, x)),
}
"""The input count and the code of each vector instruction. Booleans are 0 and 1. The last stride of the output must be
4, and that of an input 4 or 0."""

_SCALAR_COPIES: dict[str, tuple[Any, Callable[..., Any]]] = {
    "copy_strided": (_FLOAT, lambda _, x: x),
    "copy_from_bool": (_BYTE, lambda b, x: b.uitofp(x, _FLOAT)),
    "copy_to_bool": (_FLOAT, lambda b, x: b.zext(b.fcmp_unordered("!=", x, _FLOAT(0)), _BYTE)),
}
"""The input type and the conversion of each instruction that takes any strides."""

OPCODES = {name: opcode for opcode, name in enumerate([*_ELEMENTWISE, *_SCALAR_COPIES, "matmul"])}


class _MatrixEmitter:
    """Emits an instruction's loops over its last two dimensions.

    Attributes:
        pointers: Each operand's first element.
        strides: Each operand's last two strides.
    """

    def __init__(self, builder: Any, sizes: list[Any], pointers: list[Any], strides: list[list[Any]]) -> None:
        self.builder = builder
        self.height, self.width, self.depth = sizes
        self.pointers = pointers
        self.strides = strides

    def _emit_address(self, operand: int, row: Any, column: Any, element_type: Any) -> Any:
        builder = self.builder
        row_stride, column_stride = self.strides[operand]
        offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
        return builder.bitcast(builder.gep(self.pointers[operand], [offset]), element_type.as_pointer())

    def _emit_broadcast(self, scalar: Any) -> Any:
        vector = self.builder.insert_element(ir.VectorType(scalar.type, _WIDTH)(ir.Undefined), scalar, _INT32(0))
        return self.builder.shuffle_vector(vector, vector, _INT_VECTOR(None))

    def _emit_mask(self, count: Any) -> Any:
        """Return a mask of the first `count` lanes."""
        counts = self._emit_broadcast(self.builder.trunc(count, _INT32))
        return self.builder.icmp_signed("<", _INT_VECTOR(list(range(_WIDTH))), counts)

    def _emit_splat(self, operand: int, row: Any, column: Any) -> Any:
        return self._emit_broadcast(self.builder.load(self._emit_address(operand, row, column, _FLOAT)))

    def _emit_masked_load(self, operand: int, row: Any, column: Any, mask: Any, default: Any) -> Any:
        address = self._emit_address(operand, row, column, _VECTOR)
        return _call_llvm(self.builder, f"masked.load.v{_WIDTH}f32.p0", _VECTOR, address, _INT32(4), mask, default)

    def _emit_load(self, operand: int, row: Any, column: Any, count: Any) -> Any:
        """Return `count` consecutive elements or, if the operand's last stride is 0, its one element in each lane."""
        is_broadcast = self.builder.icmp_signed("==", self.strides[operand][1], _INT64(0))
        splat = self._emit_splat(operand, row, column)
        if isinstance(count, ir.Constant):  # a whole vector; most processors have no fast masked load
            addresses = (self._emit_address(each, row, column, _VECTOR) for each in (0, operand))  # 0 is always valid
            vector = self.builder.load(self.builder.select(is_broadcast, *addresses), align=4)
            return self.builder.select(is_broadcast, splat, vector)
        mask = self._emit_mask(self.builder.select(is_broadcast, _INT64(0), count))
        return self._emit_masked_load(operand, row, column, mask, splat)

    def _emit_store(self, row: Any, column: Any, count: Any, vector: Any) -> None:
        address = self._emit_address(0, row, column, _VECTOR)
        arguments = vector, address, _INT32(4), self._emit_mask(count)
        _call_llvm(self.builder, f"masked.store.v{_WIDTH}f32.p0", ir.VoidType(), *arguments)

    def _emit_column_loops(self, emit_columns: Callable[[Any, Any], None]) -> None:
        """Call `emit_columns(first, count)` for the whole vectors, whose masks LLVM removes, and for the remainder."""
        builder = self.builder
        remainder = builder.and_(self.width, _INT64(_WIDTH - 1))
        stop = builder.sub(self.width, remainder)
        with cgutils.for_range_slice(builder, _INT64(0), stop, _INT64(_WIDTH)) as (column, _):
            emit_columns(column, _INT64(_WIDTH))
        with builder.if_then(builder.icmp_signed("!=", remainder, _INT64(0))):
            emit_columns(stop, remainder)

    def emit_elementwise(self, input_count: int, emit_operation: Callable[..., Any]) -> None:
        def emit_columns(column: Any, count: Any) -> None:
            with cgutils.for_range(self.builder, self.height) as loop:
                inputs = [self._emit_load(operand + 1, loop.index, column, count) for operand in range(input_count)]
                self._emit_store(loop.index, column, count, emit_operation(self.builder, *inputs))

        self._emit_column_loops(emit_columns)

    def emit_scalar_copy(self, input_type: Any, emit_conversion: Callable[..., Any]) -> None:
        builder = self.builder
        with cgutils.for_range(builder, self.height) as row, cgutils.for_range(builder, self.width) as column:
            address = self._emit_address(1, row.index, column.index, input_type)
            value = emit_conversion(builder, builder.load_atomic(address, "unordered", 1 if input_type is _BYTE else 4))
            builder.store(value, self._emit_address(0, row.index, column.index, value.type))

    def emit_matmul(self, block_height: int) -> None:
        """Emit operand 0 = operand 1 @ operand 2 + operand 3. The last stride of operand 2 must be 4."""
        with self.builder.if_else(self.builder.icmp_signed("==", self.height, _INT64(1))) as branches:
            for branch, height in zip(branches, (1, block_height), strict=True):
                with branch:
                    self._emit_matmul_blocks(height)

    def _emit_matmul_blocks(self, block_height: int) -> None:
        builder = self.builder
        totals = [cgutils.alloca_once(builder, _VECTOR) for _ in range(block_height)]
        last_row = builder.sub(self.height, _INT64(1))

        def emit_columns(column: Any, count: Any) -> None:
            with cgutils.for_range_slice(builder, _INT64(0), self.height, _INT64(block_height)) as (first_row, _):
                rows = [  # a block that extends past the last row repeats it
                    _call_llvm(builder, "smin.i64", _INT64, builder.add(first_row, _INT64(index)), last_row)
                    for index in range(block_height)
                ]
                for row, total in zip(rows, totals, strict=True):
                    builder.store(self._emit_load(3, row, column, count), total)
                with cgutils.for_range(builder, self.depth) as loop:
                    right = self._emit_masked_load(2, loop.index, column, self._emit_mask(count), _fill_vector(0))
                    for row, total in zip(rows, totals, strict=True):
                        left = self._emit_splat(1, row, loop.index)
                        builder.store(_emit_multiply_add(builder, left, right, builder.load(total)), total)
                for row, total in zip(rows, totals, strict=True):
                    self._emit_store(row, column, count, builder.load(total))

        self._emit_column_loops(emit_columns)


def _define_instruction(module: Any, name: str, emit_loops: Callable[[_MatrixEmitter], None]) -> Any:
    """Return an LLVM function of (instruction, the operands' addresses), which covers the last two dimensions."""
    pointer_type = _BYTE.as_pointer()
    function_type = ir.FunctionType(ir.VoidType(), [_INT32.as_pointer(), *[pointer_type] * OPERAND_COUNT])
    function = ir.Function(module, function_type, f"interpret_{name}")
    function.linkage = "internal"
    function.attributes.add("noinline")  # each instruction needs nearly all registers
    builder = ir.IRBuilder(function.append_basic_block())
    instruction, *pointers = function.args
    read_field = partial(_emit_field, builder, instruction)
    ends = [HEADER_FIELD_COUNT + OPERAND_FIELD_COUNT * (operand + 1) for operand in range(OPERAND_COUNT)]
    sizes = [read_field(index) for index in range(HEADER_FIELD_COUNT - 3, HEADER_FIELD_COUNT)]
    emit_loops(_MatrixEmitter(builder, sizes, pointers, [[read_field(end - 2), read_field(end - 1)] for end in ends]))
    builder.ret_void()
    return function


def _emit_field(builder: Any, instruction: Any, index: int) -> Any:
    return builder.sext(builder.load(builder.gep(instruction, [_INT64(index)])), _INT64)


def _define_instructions(module: Any, has_avx512: bool) -> list[Any]:
    """Return the function of each opcode. A matrix product keeps eight registers of sums."""
    emitters: dict[str, Callable[[_MatrixEmitter], None]] = {}
    for name, (input_count, operation) in _ELEMENTWISE.items():
        emitters[name] = partial(_MatrixEmitter.emit_elementwise, input_count=input_count, emit_operation=operation)
    for name, (input_type, conversion) in _SCALAR_COPIES.items():
        emitters[name] = partial(_MatrixEmitter.emit_scalar_copy, input_type=input_type, emit_conversion=conversion)
    emitters["matmul"] = partial(_MatrixEmitter.emit_matmul, block_height=8 if has_avx512 else 4)
    return [_define_instruction(module, name, emitters[name]) for name in OPCODES]


@intrinsic
def _run_instruction(_: Any, instructions: Any, index: Any, addresses: Any, row: Any) -> Any:
    """Execute `instructions[index]` for `row`, with the base `addresses`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, bases = (context.make_array(signature.args[i])(context, builder, args[i]).data for i in (0, 2))
        field_count = HEADER_FIELD_COUNT + OPERAND_COUNT * OPERAND_FIELD_COUNT
        instruction = builder.gep(table, [builder.mul(args[1], _INT64(field_count))])
        read_field = partial(_emit_field, builder, instruction)
        functions = _define_instructions(builder.module, "+avx512f" in context.codegen().magic_tuple()[2])
        with cgutils.for_range(builder, read_field(1)) as outer, cgutils.for_range(builder, read_field(2)) as inner:
            pointers = []
            for first in range(HEADER_FIELD_COUNT, field_count, OPERAND_FIELD_COUNT):
                address = builder.add(builder.load(builder.gep(bases, [read_field(first)])), read_field(first + 1))
                for field, factor in enumerate((args[3], outer.index, inner.index), first + 2):
                    address = builder.add(address, builder.mul(factor, read_field(field)))
                pointers.append(builder.inttoptr(address, _BYTE.as_pointer()))
            end_block = builder.append_basic_block()
            switch = builder.switch(read_field(0), end_block)
            for opcode, function in enumerate(functions):
                builder.position_at_end(builder.append_basic_block())
                switch.add_case(opcode, builder.block)
                builder.call(function, [instruction, *pointers])
                builder.branch(end_block)
            builder.position_at_end(end_block)

    return types.none(instructions, types.int64, addresses, types.int64), generate_code


@jit
def run_instructions(
    first_row: int, stop_row: int, instructions: Any, bases: IntArray, scratch_size: int, setup_count: int, steps: int
) -> None:
    """Execute `instructions`, `steps` times for each row.

    Args:
        bases: (bases, 3): an address, and its increments per row and per step. Base 0 is the scratch memory instead.
        scratch_size: The bytes of scratch memory, which all rows of this call reuse.
        setup_count: The number of leading instructions that run only in a row's first step.
    """
    base_count = len(bases)
    addresses = np.empty(base_count + (scratch_size + 2 * VECTOR_BYTES) // 8, np.int64)  # the scratch memory follows
    addresses[0] = (np.int64(addresses.ctypes.data) + 8 * base_count + VECTOR_BYTES) & -VECTOR_BYTES
    for row in range(first_row, stop_row):
        for step in range(steps):
            for base in range(1, base_count):
                addresses[base] = bases[base, 0] + row * bases[base, 1] + step * bases[base, 2]
            for index in range(setup_count if step else 0, len(instructions)):
                _run_instruction(instructions, index, addresses, row)
