"""Conversion of a schedule's instructions into the kernel's tables, with an address for each buffer."""

from collections import defaultdict
from collections.abc import Sequence

import attrs
import numpy as np
import torch

from hdsr_core.runtime.interpreter import kernel
from hdsr_core.runtime.interpreter.schedule import BoundInstruction, Buffer
from hdsr_core.utils.array_types import IntArray

_FIELD_COUNT = kernel.HEADER_FIELD_COUNT + kernel.OPERAND_COUNT * kernel.OPERAND_FIELD_COUNT


@attrs.frozen(eq=False)
class Program:
    """The arguments of `run_instructions`.

    Attributes:
        cost: The time of one row and one step, in multiply-adds.
        storages: The memory to which `bases` points.
    """

    instructions: IntArray
    bases: IntArray
    scratch_size: int
    setup_count: int
    cost: int
    storages: list[torch.UntypedStorage]


def is_scratch(buffer: Buffer) -> bool:
    """Return whether one row's part of `buffer` suffices, because nothing reads it once that row is done."""
    return buffer.is_local and buffer.get_storage() is None


def _get_storage(buffer: Buffer) -> torch.UntypedStorage:
    """Return the storage of `buffer`, and allocate one if it has none."""
    if (storage := buffer.get_storage()) is None:
        tensor = torch.empty(buffer.size, dtype=torch.uint8, device="cpu")
        if buffer.value is not None:
            tensor.numpy()[:] = np.frombuffer(buffer.value, np.uint8)
        storage = tensor.untyped_storage()
        buffer.get_storage = lambda: storage
    return storage  # type: ignore[no-any-return]


def _allocate_scratch(
    instructions: Sequence[BoundInstruction], row_count: int, setup_count: int
) -> tuple[dict[Buffer, int], int]:
    """Return the offset of each scratch buffer, and the total size. Memory is reused after a buffer's last access."""
    last_indices = {buffer: index for index, each in enumerate(instructions) for buffer, _ in each.locations}
    sizes = {}
    for buffer in filter(is_scratch, last_indices):
        row_stride = buffer.last_access.row_stride
        size = -(-buffer.size // (row_stride * row_count)) * row_stride
        sizes[buffer] = -(-size // kernel.VECTOR_BYTES) * kernel.VECTOR_BYTES
    for instruction in instructions[:setup_count]:
        del last_indices[instruction.locations[0][0]]
    offsets: dict[Buffer, int] = {}
    free_offsets: defaultdict[int, list[int]] = defaultdict(list)
    total_size = 0
    for index, instruction in enumerate(instructions):
        buffers = dict.fromkeys(buffer for buffer, _ in instruction.locations if buffer in sizes)
        for buffer in buffers:
            if buffer not in offsets:
                reusable = free_offsets[sizes[buffer]]
                offsets[buffer] = reusable.pop() if reusable else total_size
                total_size = max(total_size, offsets[buffer] + sizes[buffer])
        for buffer in buffers:
            if last_indices.get(buffer) == index:
                free_offsets[sizes[buffer]].append(offsets[buffer])
    return offsets, total_size


def assemble_program(
    instructions: Sequence[BoundInstruction], row_count: int, parameters: Sequence[Buffer] = (), setup_count: int = 0
) -> Program:
    """Return the program of `instructions`, which are in one stage.

    Args:
        parameters: The buffers that get the bases from 1 on. The caller sets their addresses and row strides there.
        setup_count: The number of leading instructions whose results last for all steps.
    """
    scratch_offsets, scratch_size = _allocate_scratch(instructions, row_count, setup_count)
    base_indices = {buffer: index for index, buffer in enumerate(parameters, 1)}
    rows = []
    for encoding, locations, _ in instructions:
        fields = list(encoding.header)
        for operand, (buffer, offset) in zip(encoding.operands, locations, strict=True):
            row_stride = operand.row_stride
            if buffer in scratch_offsets:  # remove the other rows from the layout
                period_count, offset = divmod(offset, row_stride * row_count)
                fields += 0, scratch_offsets[buffer] + period_count * row_stride + offset, 0
                fields += [stride if stride <= row_stride else stride // row_count for stride in operand.strides]
            else:
                base_index = base_indices.setdefault(buffer, len(base_indices) + 1)
                fields += base_index, offset, 0 if base_index <= len(parameters) else row_stride, *operand.strides
        rows.append(fields + [0] * (_FIELD_COUNT - len(fields)))
    storages = [_get_storage(buffer) for buffer, index in base_indices.items() if index > len(parameters)]
    bases = np.zeros((len(base_indices) + 1, 3), np.int64)
    bases[len(parameters) + 1 :, 0] = [storage.data_ptr() for storage in storages]
    cost = sum(instruction.encoding.cost for instruction in instructions)
    return Program(np.array(rows, np.int32), bases, scratch_size, setup_count, cost, storages)
