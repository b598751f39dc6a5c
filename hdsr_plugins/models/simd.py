"""SIMD vectors of float32 or float64 for numba. Each lane holds one trajectory.

LLVM maps a vector onto the registers of the target processor, so the same code serves AVX-512, AVX2, SSE and NEON.
The intrinsics take numba types as arguments, and return a signature and a function that generates the code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

FLOAT = ir.FloatType()
FAST_MATH_FLAGS = ("contract", "nsz")


class VectorType(types.Type):
    """The numba type of a vector of `width` values of type `scalar`. It supports +, -, * and /."""

    def __init__(self, scalar: Any, width: int) -> None:
        super().__init__(f"{scalar}x{width}")
        self.scalar = scalar
        self.width = width


class VectorPointerType(types.Type):
    """A pointer to consecutive vectors, which need not be aligned. Indices and offsets are counted in vectors."""

    def __init__(self, vector: VectorType) -> None:
        super().__init__(f"{vector}*")
        self.vector = vector
        self.width = vector.width


@register_model(VectorType)
def _build_vector_model(manager: Any, numba_type: VectorType) -> Any:
    scalar = manager[numba_type.scalar].get_value_type()
    return models.PrimitiveModel(manager, numba_type, ir.VectorType(scalar, numba_type.width))


@register_model(VectorPointerType)
def _build_pointer_model(manager: Any, numba_type: VectorPointerType) -> Any:
    return models.PrimitiveModel(manager, numba_type, manager[numba_type.vector.scalar].get_value_type().as_pointer())


def emit_vector_address(builder: Any, float_pointer: Any, offset: Any, width: int) -> Any:
    """Return a pointer to the vector of `width` floats that begins `offset` floats after `float_pointer`."""
    address = builder.gep(float_pointer, [offset], inbounds=True)
    return builder.bitcast(address, ir.VectorType(float_pointer.type.pointee, width).as_pointer())


def emit_broadcast(builder: Any, scalar: Any, width: int) -> Any:
    """Return a vector with `scalar` in each of its `width` lanes."""
    vector = builder.insert_element(ir.VectorType(scalar.type, width)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), width)([0] * width))


@intrinsic(prefer_literal=True)
def make_zeros(_: Any, width: Any, dtype: Any) -> Any:
    """Return `width` zeros of `dtype`, where `width` is a literal. They can serve as the `template` of other calls."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return VectorType(dtype.instance_type, width.literal_value)(width, dtype), generate_code


@intrinsic
def view_vectors(_: Any, array: Any, template: Any) -> Any:
    """Return a pointer to a C-contiguous `array`, as vectors like `template`. The caller keeps it alive."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(signature.args[0])(context, builder, args[0]).data

    return VectorPointerType(template)(array, template), generate_code


@intrinsic
def broadcast_scalar(_: Any, scalar: Any, template: Any) -> Any:
    """Return a vector like `template` with `scalar` in each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_broadcast(builder, args[0], template.width)

    return template(template.scalar, template), generate_code


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of a float32 `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(FLOAT, [FLOAT, args[0].type])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        reduction = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduction, [FLOAT(0), args[0]], fastmath=("reassoc",))

    return types.float32(vector), generate_code


@intrinsic
def select_le(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `left <= right`, and `if_false` in the others, including those with NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", *args[:2]), *args[2:])

    return if_true(left, right, if_true, if_false), generate_code


def _emit_element_address(builder: Any, pointer: Any, index: Any, width: int) -> Any:
    return emit_vector_address(builder, pointer, builder.mul(index, index.type(width)), width)


@intrinsic
def _load_vector(_: Any, pointer: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_element_address(builder, args[0], args[1], pointer.width), align=4)

    return pointer.vector(pointer, types.intp), generate_code


@intrinsic
def _store_vector(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_element_address(builder, args[0], args[1], pointer.width), align=4)

    return types.none(pointer, types.intp, value), generate_code


@intrinsic
def _advance_pointer(_: Any, pointer: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(_emit_element_address(builder, args[0], args[1], pointer.width), args[0].type)

    return pointer(pointer, types.intp), generate_code


def _overload_operator(function: Callable[..., Any], left_type: type, implementation: Any) -> None:
    """Make numba call `implementation` for the binary operator `function` if the left operand is a `left_type`."""
    overload(function)(lambda x, y: (lambda x, y: implementation(x, y)) if isinstance(x, left_type) else None)


def _build_arithmetic_intrinsic(instruction: str) -> Any:
    """Return an intrinsic that applies the binary LLVM `instruction` to two vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=FAST_MATH_FLAGS)

    return intrinsic(lambda _, x, y: (x(x, y), generate_code))


_overload_operator(operator.getitem, VectorPointerType, _load_vector)
_overload_operator(operator.add, VectorPointerType, _advance_pointer)
_overload_operator(operator.add, VectorType, _build_arithmetic_intrinsic("fadd"))
_overload_operator(operator.iadd, VectorType, _build_arithmetic_intrinsic("fadd"))
_overload_operator(operator.sub, VectorType, _build_arithmetic_intrinsic("fsub"))
_overload_operator(operator.mul, VectorType, _build_arithmetic_intrinsic("fmul"))
_overload_operator(operator.truediv, VectorType, _build_arithmetic_intrinsic("fdiv"))
overload(operator.setitem)(
    lambda x, i, y: (lambda x, i, y: _store_vector(x, i, y)) if isinstance(x, VectorPointerType) else None
)
