"""Instructions on strided views, before their buffers have addresses."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from hdsr_core.runtime.interpreter.kernel import DIMENSION_COUNT, OPCODES, VECTOR_BYTES

FLOAT_BYTES = 4

_INSTRUCTION_COST = 1000
_ELEMENT_COST = 10
"""The time of starting an instruction, and of one elementwise result, in multiply-adds of a matrix product."""


class View(NamedTuple):
    """A strided view of float32 or bool elements. `offset` and `strides` are in bytes.

    Attributes:
        source: The index of one of an operation's tensors or temporaries; for a constant, the bytes of its value.
    """

    source: int | bytes
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_bool: bool = False

    def expand(self, shape: tuple[int, ...]) -> Self:
        """Return this view broadcast to `shape`."""
        strides = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(strides)), *strides))

    def slice_dimension(self, dimension: int, start: int | None, stop: int | None, step: int = 1) -> Self:
        """Return the slice `start:stop:step` of `dimension`."""
        shape, strides = list(self.shape), list(self.strides)
        indices = range(shape[dimension])[start:stop:step]
        offset = self.offset + indices.start * strides[dimension]
        shape[dimension] = len(indices)
        strides[dimension] *= step
        return self._replace(offset=offset, shape=tuple(shape), strides=tuple(strides))

    def select_dimensions(self, dimensions: Sequence[int | None]) -> Self:
        """Return the view with `dimensions` in that order, and others at index 0. None inserts one of size 1."""
        shape = tuple(1 if dimension is None else self.shape[dimension] for dimension in dimensions)
        strides = tuple(0 if dimension is None else self.strides[dimension] for dimension in dimensions)
        return self._replace(shape=shape, strides=strides)

    def sort_dimensions(self) -> list[int]:
        """Return the dimensions of size above 1, by decreasing stride."""
        dimensions = [dimension for dimension, size in enumerate(self.shape) if size > 1]
        return sorted(dimensions, key=lambda dimension: -self.strides[dimension])


def merge_dimensions(views: Sequence[View]) -> list[View]:
    """Return `views`, which have one shape, with adjacent dimensions merged where all of them allow it."""
    shape: list[int] = []
    kept: list[int] = []
    for dimension, size in enumerate(views[0].shape):
        if kept and all(view.strides[kept[-1]] == size * view.strides[dimension] for view in views):
            size *= shape.pop()
            kept.pop()
        shape.append(size)
        kept.append(dimension)
    return [view.select_dimensions(kept)._replace(shape=tuple(shape)) for view in views]


def _split_into_vectors(view: View) -> View:
    """Return a view of one dimension as a column of whole vectors, if possible. The inner loop runs down it."""
    width = VECTOR_BYTES // FLOAT_BYTES
    if len(view.shape) != 1 or view.shape[0] % width:
        return view
    return view._replace(shape=(view.shape[0] // width, width), strides=(view.strides[0] * width, view.strides[0]))


class Operand(NamedTuple):
    """The elements of a view that an instruction accesses for one row, with offset and strides in bytes.

    Attributes:
        extent: The bytes spanned by the dimensions whose stride is below `row_stride`. It is infinite if those with a
            larger stride do not step over all rows at once.
    """

    source: int | bytes
    offset: int
    row_stride: int
    strides: tuple[int, ...]
    extent: float


class Encoding(NamedTuple):
    """An instruction as the kernel runs it, for each row or once.

    Attributes:
        header: The opcode, the dimensions and the depth.
        cost: The time of one execution, in multiply-adds.
    """

    header: tuple[int, ...]
    operands: tuple[Operand, ...]
    cost: int


class Instruction(NamedTuple):
    """The kernel's instruction `name` on `views`, of which the first is the output.

    Those of "matmul" end with two matrix dimensions. For the others, all views have the output's shape.

    Attributes:
        is_reusable: Whether it fills a temporary that can serve again, as long as its input is unchanged.
    """

    name: str
    views: tuple[View, ...]
    is_reusable: bool = False

    def list_row_dimensions(self, row_count: int) -> list[int]:
        """Return the dimensions of size `row_count` along which the kernel can run this instruction piecewise."""
        shape = self.views[0].shape
        loop_count = len(shape) - 2 if self.name == "matmul" else max(len(shape) - 1, 1)
        return [dimension for dimension, size in enumerate(shape[:loop_count]) if size == row_count]

    def encode(self, row_dimension: int | None) -> Encoding:
        """Return the encoding for one index of `row_dimension`, or for None that of the whole instruction."""
        dimensions = [dimension for dimension in range(len(self.views[0].shape)) if dimension != row_dimension]
        row_views = [view.select_dimensions(dimensions) for view in self.views]
        depth = row_views[1].shape[-1] if self.name == "matmul" else 0
        if self.name != "matmul":
            row_views = list(map(_split_into_vectors, merge_dimensions(row_views)))
        shape = row_views[0].shape
        padding_count = DIMENSION_COUNT - len(shape)
        operands = []
        for view, row_view in zip(self.views, row_views, strict=True):
            row_stride = 0 if row_dimension is None else view.strides[row_dimension]
            extent = math.inf if row_dimension is None else _compute_extent(view, row_dimension)
            strides = (0,) * padding_count + row_view.strides
            operands.append(Operand(view.source, view.offset, row_stride, strides, extent))
        cost = _INSTRUCTION_COST + math.prod(shape) * (depth + _ELEMENT_COST)
        return Encoding((OPCODES[self.name], *[1] * padding_count, *shape, depth), tuple(operands), cost)


def _compute_extent(view: View, row_dimension: int) -> float:
    """Return `Operand.extent`."""
    row_stride = view.strides[row_dimension]
    extent = 1 if view.is_bool else FLOAT_BYTES
    for dimension in view.sort_dimensions():
        stride = view.strides[dimension]
        if stride < row_stride:
            extent += (view.shape[dimension] - 1) * stride
        elif not row_stride or (dimension != row_dimension and stride % (row_stride * view.shape[row_dimension])):
            return math.inf
    return extent
