"""Assignment of recorded operations to stages, by their data dependencies.

Stages run in order. An even stage runs on one thread, and holds calls and instructions without a row dimension. An odd
stage runs row by row, on any number of threads, so no row may access what another row writes in it.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs

from hdsr_core.runtime.interpreter.instructions import Encoding, Operand, View
from hdsr_core.runtime.interpreter.lowering import UnsupportedOperationError, lower_operation


class Access(NamedTuple):
    """The stage of accesses to a buffer, and their common row stride if each row keeps to its own bytes; else 0."""

    stage: int
    row_stride: int = 0

    def combine(self, other: Access) -> Access:
        """Return the later access, or within one stage what both have in common."""
        return Access(self.stage) if self.stage == other.stage and self != other else max(self, other)


_NO_ACCESS = Access(-2)


@attrs.define(eq=False)
class Buffer:
    """A tensor's storage, a temporary or a constant.

    Attributes:
        size: In bytes.
        get_storage: Returns the storage, or None if nothing outside the recording refers to it any longer.
        value: The bytes of a constant.
        is_local: Whether all accesses are in one stage, and each row keeps to its own bytes.
        copies: The temporaries that hold its current contents in other layouts, by encoding and offset.
    """

    size: int
    get_storage: Callable[[], Any] = lambda: None
    value: bytes | None = None
    last_write: Access = _NO_ACCESS
    last_access: Access = _NO_ACCESS
    is_local: bool = True
    copies: dict[Any, Buffer] = attrs.field(factory=dict)

    def record_access(self, access: Access, *, is_write: bool) -> None:
        if access != self.last_access:
            self.is_local = self.is_local and self.last_access is _NO_ACCESS and access.row_stride > 0
            self.last_access = self.last_access.combine(access)
        if is_write:
            self.last_write = self.last_write.combine(access)
            self.copies.clear()


type Location = tuple[Buffer, int]
"""A buffer, and an offset into it in bytes."""


class BoundInstruction(NamedTuple):
    """An encoded instruction, with the location of each operand."""

    encoding: Encoding
    locations: list[Location]
    is_reusable: bool


class Template(NamedTuple):
    """The instructions of an operation, each with `is_reusable` and its alternative encodings."""

    instructions: list[tuple[bool, list[Encoding]]]
    temporary_sizes: list[int]


@functools.lru_cache(4096)
def build_template(
    name: str, out: View, args: tuple[Any, ...], kwargs: tuple[Any, ...], tensor_count: int, row_count: int
) -> Template | None:
    """Return the result of `lower_operation`, encoded for `row_count` rows, or None if it has none."""
    try:
        instructions, temporary_sizes = lower_operation(name, out, args, dict(kwargs), tensor_count, row_count)
    except UnsupportedOperationError:
        return None
    encoded = []
    for instruction in instructions:
        dimensions: Sequence[int | None] = instruction.list_row_dimensions(row_count)
        encoded.append((instruction.is_reusable, list(map(instruction.encode, dimensions or [None]))))
    return Template(encoded, temporary_sizes)


class Schedule:
    """The stages of a recording with `row_count` rows.

    Attributes:
        stages: The instructions and calls of each stage, in order.
    """

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count
        self.stages: defaultdict[int, list[BoundInstruction | Callable[[], object]]] = defaultdict(list)
        self._first_open_stage = 0
        self._barrier_count = 0
        self._constants: dict[bytes, Buffer] = {}

    def add_call(self, call: Callable[[], object], reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        """Schedule `call`, which accesses only the buffers `reads` and `writes`."""
        accesses = [*(buffer.last_write for buffer in reads), *(buffer.last_access for buffer in writes)]
        stage = max([self._first_open_stage, *(access.stage for access in accesses)])
        stage += stage % 2
        for buffer in itertools.chain(reads, writes):
            buffer.record_access(Access(stage), is_write=buffer in writes)
        self.stages[stage].append(call)

    def add_barrier(self, call: Callable[[], object]) -> None:
        """Schedule `call`, which may access any storage, after all earlier operations and before all later ones."""
        stage = max(self.stages, default=0)
        self._first_open_stage = stage + stage % 2
        self._barrier_count += 1
        self.stages[self._first_open_stage].append(call)

    def add_operation(self, template: Template, tensors: list[Location]) -> None:
        """Schedule the instructions of `template`, whose first sources are `tensors`."""
        sources = tensors + [(Buffer(size), 0) for size in template.temporary_sizes]
        # An instruction without inputs, such as the fill of a padding, stays with the rest of its operation.
        first_row_stage = max([self._first_open_stage, *(buffer.last_write.stage for buffer, _ in tensors)]) | 1
        for is_reusable, encodings in template.instructions:
            operands = encodings[0].operands
            locations = [self._locate_operand(operand, sources) for operand in operands]
            if is_reusable:
                (copy, _), (original, offset) = locations
                layouts = [operand[2:] for operand in operands]
                key = (encodings[0].header, *layouts, offset, self._barrier_count)
                if (existing_copy := original.copies.setdefault(key, copy)) is not copy:
                    sources[int(operands[0].source)] = existing_copy, 0
                    continue
            options = [(self._plan_accesses(each, locations, first_row_stage), each) for each in encodings]
            accesses, encoding = min(options, key=lambda option: option[0][0].stage)
            for index, (access, (buffer, _)) in enumerate(zip(accesses, locations, strict=True)):
                buffer.record_access(access, is_write=not index)
            self.stages[accesses[0].stage].append(BoundInstruction(encoding, locations, is_reusable))

    def _locate_operand(self, operand: Operand, sources: list[Location]) -> Location:
        if isinstance(operand.source, int):
            buffer, offset = sources[operand.source]
            return buffer, offset + operand.offset
        if operand.source not in self._constants:
            self._constants[operand.source] = Buffer(len(operand.source), value=operand.source)
        return self._constants[operand.source], 0

    def _plan_accesses(self, encoding: Encoding, locations: list[Location], first_row_stage: int) -> list[Access]:
        """Return each operand's access in the earliest stage in which `encoding` can run."""
        is_by_row = encoding.operands[0].row_stride > 0
        stage = first_row_stage if is_by_row else self._first_open_stage
        row_strides: list[int] = []
        for operand, (buffer, offset) in zip(encoding.operands, locations, strict=True):
            row_stride = operand.row_stride
            if row_stride and offset % (row_stride * self.row_count) + operand.extent > row_stride:
                row_stride = 0
            previous = buffer.last_write if row_strides else buffer.last_access
            is_conflict = previous.stage % 2 and not 0 < row_stride == previous.row_stride
            stage = max(stage, previous.stage + is_conflict)
            row_strides.append(row_stride)
        stage += stage % 2 != is_by_row
        return [Access(stage, row_stride) for row_stride in row_strides]
