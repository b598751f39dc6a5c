"""Kernels as Python functions that emit LLVM IR, with SIMD vectors of float64 as values.

Such a function runs once, at compile time. Its Python loops and calls are unrolled and inlined, so the entries of a
small matrix stay in registers. It skips numba's type inference, which takes most of the time to compile other kernels.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
"""Whether numba's target has 32 registers of 512 bits. Numba's cache is keyed by the same CPU features."""

WIDTH = 8 if HAS_AVX512 else 4
"""The lanes of a vector."""

INDEX = ir.IntType(64)
DOUBLE = ir.DoubleType()
VECTOR = ir.VectorType(DOUBLE, WIDTH)

_MAX_UNROLLED_OUTER = 4
_MAX_UNROLLED_INNER = 16
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023

type Operand = Value | float
type Index = Value | int


def _get_scalar_type(value: Any) -> Any:
    return value.type.element if isinstance(value.type, ir.VectorType) else value.type


def _shuffle_lanes(builder: Any, left: Any, right: Any, lanes: Iterable[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), WIDTH)(list(lanes)))


def _convert_operand(builder: Any, operand: Operand, target: Any) -> Any:
    """Return `operand` as an LLVM value of type `target`. A scalar is broadcast to a vector."""
    is_vector = isinstance(target, ir.VectorType)
    if not isinstance(operand, Value):
        return target([target.element(operand)] * WIDTH) if is_vector else target(operand)
    if is_vector and not isinstance(operand.raw.type, ir.VectorType):
        vector = builder.insert_element(target(ir.Undefined), operand.raw, INDEX(0))
        return _shuffle_lanes(builder, vector, vector, [0] * WIDTH)
    return operand.raw


def _unify_types(builder: Any, *operands: Operand) -> list[Any]:
    """Return `operands` as LLVM values of one type: a vector if any is one, or if all are Python numbers."""
    candidates = [operand.raw.type for operand in operands if isinstance(operand, Value)]
    target = max(candidates, key=lambda each: isinstance(each, ir.VectorType), default=VECTOR)
    return [_convert_operand(builder, operand, target) for operand in operands]


def _define_operator(integer: str, real: str = "", *, is_reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply_operator(self: Value, other: Operand) -> Value:
        operands = _unify_types(self.builder, self, other)[:: -1 if is_reflected else 1]
        if _get_scalar_type(self.raw) == DOUBLE:
            return Value(self.builder, getattr(self.builder, real)(*operands, flags=("contract", "nsz")))
        return Value(self.builder, getattr(self.builder, integer)(*operands))

    return apply_operator


def _define_comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def compare_values(self: Value, other: Operand) -> Value:
        compare = self.builder.fcmp_ordered if _get_scalar_type(self.raw) == DOUBLE else self.builder.icmp_signed
        return Value(self.builder, compare(symbol, *_unify_types(self.builder, self, other)))

    return compare_values


class Value:
    """An integer, a float64, a Boolean, or a vector of those. Its operators emit instructions.

    Every comparison with NaN is false.
    """

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder = builder
        self.raw = raw

    __add__ = __radd__ = _define_operator("add", "fadd")
    __mul__ = __rmul__ = _define_operator("mul", "fmul")
    __sub__ = _define_operator("sub", "fsub")
    __rsub__ = _define_operator("sub", "fsub", is_reflected=True)
    __truediv__ = _define_operator("", "fdiv")
    __rtruediv__ = _define_operator("", "fdiv", is_reflected=True)
    __floordiv__ = _define_operator("sdiv")
    __mod__ = _define_operator("srem")
    __and__ = _define_operator("and_")
    __or__ = _define_operator("or_")
    __lt__ = _define_comparison("<")
    __le__ = _define_comparison("<=")
    __gt__ = _define_comparison(">")
    __ge__ = _define_comparison(">=")
    equals = _define_comparison("==")

    def __invert__(self) -> Value:
        return Value(self.builder, self.builder.xor(*_unify_types(self.builder, self, 1)))

    def __abs__(self) -> Value:
        return self.apply("fabs")

    def __bool__(self) -> bool:
        raise TypeError("A value is unknown at compile time. Use `Emitter.branch` or `Value.select`.")

    def apply(self, function_name: str) -> Value:
        """Return the LLVM intrinsic `function_name`, such as "sqrt" or "log", of each lane of this vector."""
        name = f"llvm.{function_name}.v{WIDTH}f64"
        function = cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(VECTOR, [VECTOR]), name)
        return Value(self.builder, self.builder.call(function, [self.raw]))

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Return `if_true` where this Boolean holds, and `if_false` elsewhere."""
        return Value(self.builder, self.builder.select(self.raw, *_unify_types(self.builder, if_true, if_false)))

    def limit(self, maximum: Operand) -> Value:
        """Return this value, or `maximum` if that is lower."""
        return (self > maximum).select(maximum, self)

    def any(self) -> Value:
        """Return whether any lane of this Boolean vector holds."""
        bits = self.builder.bitcast(self.raw, ir.IntType(WIDTH))
        return Value(self.builder, self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def split_exponent(self) -> tuple[Value, Value]:
        """Return the mantissa in [1, 2) and the binary exponent of each lane of this positive vector."""
        builder = self.builder
        bits = Value(builder, builder.bitcast(self.raw, ir.VectorType(INDEX, WIDTH)))
        mantissa = bits & ((1 << _MANTISSA_BITS) - 1) | _EXPONENT_BIAS << _MANTISSA_BITS
        exponent = builder.lshr(*_unify_types(builder, bits, _MANTISSA_BITS))
        exponent = builder.sitofp(builder.trunc(exponent, ir.VectorType(ir.IntType(32), WIDTH)), VECTOR)
        return Value(builder, builder.bitcast(mantissa.raw, VECTOR)), Value(builder, exponent) - _EXPONENT_BIAS


def transpose_vectors(vectors: Sequence[Value]) -> list[Value]:
    """Return the transpose of the square matrix whose rows are `vectors`."""
    builder = vectors[0].builder
    rows = [vector.raw for vector in vectors]
    for distance in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
        lanes = [lane + (WIDTH - distance if lane & distance else 0) for lane in range(WIDTH)]
        rows = [
            _shuffle_lanes(builder, rows[i & ~distance], rows[i | distance], [lane + (i & distance) for lane in lanes])
            for i in range(WIDTH)
        ]
    return [Value(builder, row) for row in rows]


class Array:
    """Memory with a shape. A full index loads or stores a `Value`, and a partial one returns an `Array`.

    Indices are not checked, and cannot be negative. Entries of float32 are converted from and to float64.
    """

    def __init__(self, builder: Any, pointer: Any, shape: Sequence[Index], strides: Sequence[Index] = ()) -> None:
        self.builder = builder
        self.pointer = pointer
        self.shape: tuple[Any, ...] = tuple(shape)
        self.strides = tuple(strides) or tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(shape)))

    def _locate(self, indices: tuple[Any, ...]) -> Any:
        offset = sum(index * stride for index, stride in zip(indices, self.strides, strict=False))
        return self.builder.gep(self.pointer, [_convert_operand(self.builder, offset, INDEX)])

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Any:
        indices = index if isinstance(index, tuple) else (index,)
        pointer = self._locate(indices)
        if len(indices) < len(self.shape):
            return Array(self.builder, pointer, self.shape[len(indices) :], self.strides[len(indices) :])
        raw = self.builder.load(pointer, align=1)
        return Value(self.builder, self.builder.fpext(raw, DOUBLE) if raw.type == ir.FloatType() else raw)

    def __setitem__(self, index: Index | tuple[Index, ...], value: Operand) -> None:
        pointer = self._locate(index if isinstance(index, tuple) else (index,))
        element = self.pointer.type.pointee
        if element == ir.FloatType():
            raw = self.builder.fptrunc(_convert_operand(self.builder, value, DOUBLE), element)
        else:
            raw = _convert_operand(self.builder, value, element)
        self.builder.store(raw, pointer, align=1)

    def prefetch(self, *indices: Index) -> None:
        """Start to load the entry at `indices` into the second-level cache. It may lie outside the array."""
        address = self.builder.bitcast(self._locate(indices), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])

    @property
    def T(self) -> Array:
        """The transposed view."""
        return Array(self.builder, self.pointer, self.shape[::-1], self.strides[::-1])

    @property
    def lanes(self) -> Array:
        """The view of a contiguous array of vectors as scalars, with the lanes on a last axis."""
        return Array(self.builder, self.builder.bitcast(self.pointer, DOUBLE.as_pointer()), (*self.shape, WIDTH))

    @property
    def vectors(self) -> Array:
        """The view of a contiguous array of float64 as vectors along its last axis, which `WIDTH` divides."""
        shape = (*self.shape[:-1], self.shape[-1] // WIDTH)
        return Array(self.builder, self.builder.bitcast(self.pointer, VECTOR.as_pointer()), shape)

    def get_vector(self, start: Index) -> Array:
        """Return the `WIDTH` entries from `start` of a contiguous row of float64, as one vector of the shape ()."""
        return Array(self.builder, self.builder.bitcast(self._locate((start,)), VECTOR.as_pointer()), ())

    def view(self, start: Index, *shape: Index) -> Array:
        """Return the entries from `start` of a contiguous vector, as an array of `shape`."""
        return Array(self.builder, self._locate((start,)), shape)

    def view_fields(self, layout: np.dtype[np.void]) -> SimpleNamespace:
        """Return views of a contiguous vector, with the names and shapes of the float64 fields of `layout`."""
        fields: Any = layout.fields
        return SimpleNamespace({name: self.view(offset // 8, *kind.shape) for name, (kind, offset) in fields.items()})


class Emitter:
    """Emits the loops, branches and allocations of one kernel."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder
        self.heap_pointers: list[Any] = []

    def loop(self, stop: Index, *, start: Index = 0, step: int = 1) -> Iterator[Value]:
        """Emit a loop around the body of a `for` statement, which runs once and must not `break`."""
        bounds = (_convert_operand(self.builder, bound, INDEX) for bound in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield Value(self.builder, index)
            body = self.builder.block
        disable_unrolling(body)

    def outer(self, count: int) -> Iterable[Index]:
        """Return a `loop` with other loops in its body, unrolled if `count` is small."""
        return range(count) if count <= _MAX_UNROLLED_OUTER else self.loop(count)

    def inner(self, count: int) -> Iterable[Index]:
        """Return an innermost `loop`, unrolled unless `count` is large."""
        return range(count) if count <= _MAX_UNROLLED_INNER else self.loop(count)

    def iterate_entries(self, size: int) -> Iterator[tuple[Index, Index]]:
        """Emit the loops over the rows and columns of a square matrix."""
        return ((i, j) for i in self.outer(size) for j in self.inner(size))

    @contextlib.contextmanager
    def branch(self, condition: Operand) -> Iterator[None]:
        """Emit the `with` block so that it runs only if the scalar `condition` holds."""
        with self.builder.if_then(_convert_operand(self.builder, condition, ir.IntType(1))):
            yield

    def allocate_stack(self, *shape: int, element: Any = VECTOR) -> Array:
        """Return an uninitialised array. If all its indices are Python integers, its entries become registers."""
        with self.builder.goto_entry_block():
            pointer = self.builder.alloca(ir.ArrayType(element, math.prod(shape)))
        return Array(self.builder, self.builder.bitcast(pointer, element.as_pointer()), shape)

    def allocate_indices(self, *shape: int) -> Array:
        """Return uninitialised integers on the stack."""
        return self.allocate_stack(*shape, element=INDEX)

    def allocate_heap(self, *shape: Any) -> Array:
        """Return uninitialised, aligned vectors, which are freed when the kernel ends. Call it outside any loop."""
        builder = self.builder
        alignment = 8 * WIDTH
        pointer = self.context.nrt.allocate(
            builder, _convert_operand(builder, (math.prod(shape) + 1) * alignment, INDEX)
        )
        self.heap_pointers.append(pointer)
        padding = (0 - Value(builder, builder.ptrtoint(pointer, INDEX))) & (alignment - 1)
        return Array(builder, builder.bitcast(builder.gep(pointer, [padding.raw]), VECTOR.as_pointer()), shape)

    def build_vector(self, scalars: Sequence[Value]) -> Value:
        """Return the vector whose lanes are `scalars`."""
        vector = ir.VectorType(scalars[0].raw.type, WIDTH)(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar.raw, INDEX(lane))
        return Value(self.builder, vector)

    def fill(self, array: Array, value: Operand) -> None:
        """Set each entry of the contiguous `array` to `value`."""
        count = math.prod(array.shape)
        flat = Array(self.builder, array.pointer, (count,))
        for i in self.inner(count) if isinstance(count, int) else self.loop(count):
            flat[i] = value

    def copy_to_stack(self, matrix: Array) -> Array:
        """Return a copy of a square `matrix`, which no store to the heap can change."""
        copy = self.allocate_stack(*matrix.shape)
        for i, j in self.iterate_entries(matrix.shape[0]):
            copy[i, j] = matrix[i, j]
        return copy

    def multiply(self, left: Array, right: Array) -> Array:
        """Return the product of two square matrices of vectors."""
        size = left.shape[0]
        product = self.allocate_stack(size, size)
        row = self.allocate_stack(size)
        for i in self.outer(size):
            for j in range(size):
                row[j] = 0
            for k in self.outer(size):
                factor = left[i, k]
                for j in range(size):
                    row[j] += factor * right[k, j]
            for j in range(size):
                product[i, j] = row[j]
        return product

    def wrap_argument(self, numba_type: Any, raw: Any) -> Any:
        """Return a kernel's argument as an `Array`, a `Value`, or a named tuple of those."""
        if isinstance(numba_type, types.Array):
            array = self.context.make_array(numba_type)(self.context, self.builder, raw)
            shape, strides = (
                [Value(self.builder, entry) for entry in cgutils.unpack_tuple(self.builder, entries)]
                for entries in (array.shape, array.strides)
            )
            item_size = self.context.get_abi_sizeof(array.data.type.pointee)
            steps = () if numba_type.layout == "C" else [stride // item_size for stride in strides]
            return Array(self.builder, array.data, shape, steps)
        if isinstance(numba_type, types.BaseNamedTuple):
            members = zip(numba_type, cgutils.unpack_tuple(self.builder, raw), strict=True)
            return numba_type.instance_class(*(self.wrap_argument(*member) for member in members))
        return Value(self.builder, raw)


def disable_unrolling(block: Any) -> None:
    """Keep LLVM from unrolling or vectorizing the loop whose last `block` is given, which would slow compilation."""
    module = block.module
    hints = [
        module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]),
        module.add_metadata([ir.MetaDataString(module, "llvm.loop.vectorize.enable"), ir.IntType(1)(0)]),
    ]
    loop_id = ir.MDValue(module, hints, name=str(len(module.metadata)))
    loop_id.operands = (loop_id, *hints)  # LLVM requires a loop's metadata to refer to itself
    block.terminator.set_metadata("llvm.loop", loop_id)


def create_intrinsic(emit_kernel: Callable[..., None]) -> Any:
    """Return a numba intrinsic of a tuple `axis` and a tuple `arguments`, compiled once for each length of `axis`.

    Args:
        emit_kernel: Takes an `Emitter`, that length, and each of `arguments` as `Emitter.wrap_argument` returns it.
    """

    def resolve_types(_: Any, axis: Any, arguments: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
            emitter = Emitter(context, builder)
            members = zip(arguments, cgutils.unpack_tuple(builder, args[1]), strict=True)
            emit_kernel(emitter, len(axis), *(emitter.wrap_argument(*member) for member in members))
            for pointer in emitter.heap_pointers:
                context.nrt.free(builder, pointer)

        return types.none(axis, arguments), generate_code

    return intrinsic(resolve_types)
