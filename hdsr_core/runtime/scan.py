"""A loop over time that the interpreter runs for each row, from a recording of one step."""

import operator
import threading
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.autograd import forward_ad

from hdsr_core.runtime.interpreter.assembly import Program, assemble_program, is_scratch
from hdsr_core.runtime.interpreter.kernel import run_instructions
from hdsr_core.runtime.interpreter.schedule import BoundInstruction, Buffer
from hdsr_core.runtime.parallel import kernel_launcher, launch_kernel
from hdsr_core.runtime.recorder import Recorder

_RECORDED_ROW_COUNT = 23
"""Another dimension of this size could be mistaken for the rows. That would prevent a scan, but change no result."""

_MAX_RECORDED_ROW_ELEMENTS = 1 << 20

_recording_lock = threading.Lock()
"""Torch's dispatch modes save and restore global flags, so two threads must not interleave them."""

type Shapes = tuple[tuple[str, tuple[int, ...]], ...]
"""The name of each tensor of a step, and its shape without the rows."""


def can_scan(tensor: Tensor) -> bool:
    """Return whether a scan can read `tensor`. It computes no derivatives, and cannot be part of a recording."""
    is_differentiated = tensor.requires_grad and torch.is_grad_enabled()
    if tensor.dtype != torch.float32 or not tensor.is_cpu or is_differentiated:
        return False
    is_transformed = torch.func.debug_unwrap(tensor) is not tensor or forward_ad.unpack_dual(tensor).tangent is not None
    return kernel_launcher.get() is operator.call and not is_transformed


@attrs.frozen(eq=False)
class Scan:
    """A recorded step on the tensors `names`."""

    names: list[str]
    program: Program

    def run(self, fixed: Mapping[str, Tensor], sequences: Mapping[str, Tensor]) -> None:
        """Run the step for each row and time. The tensors that it writes must be contiguous.

        Args:
            fixed: The tensors that are the same in every step, (rows, *shape).
            sequences: Those of which a step gets one time, (rows, time, *shape).
        """
        program = self.program
        row_count, step_count = next(iter(sequences.values())).shape[:2]
        bases = program.bases.copy()
        tensors = []
        for index, name in enumerate(self.names, 1):
            tensor = fixed[name] if name in fixed else sequences[name]
            if tensor.numel() and not (tensor[0] if name in fixed else tensor[0, 0]).is_contiguous():
                tensor = tensor.contiguous()
            tensors.append(tensor)  # keeps a copy alive
            time_stride = 0 if name in fixed else tensor.stride(1)
            bases[index] = tensor.data_ptr(), tensor.stride(0) * tensor.itemsize, time_stride * tensor.itemsize
        arguments = program.instructions, bases, program.scratch_size, program.setup_count, step_count
        launch_kernel(run_instructions, arguments, row_count, row_count * step_count * program.cost)


def _is_row_independent(instructions: list[BoundInstruction], parameters: Mapping[Buffer, int]) -> bool:
    """Return whether each row accesses only scratch memory, its own part of `parameters`, and shared constants.

    Args:
        parameters: The row stride of each.
    """
    return all(
        buffer.is_local and operand.row_stride == parameters[buffer]
        if buffer in parameters
        else is_scratch(buffer) or not (operand.row_stride or buffer.last_write.stage % 2)
        for encoding, locations, _ in instructions
        for operand, (buffer, _) in zip(encoding.operands, locations, strict=True)
    )


def record_scan(run_step: Callable[[dict[str, Tensor]], None], shapes: Shapes, constant_names: set[str]) -> Scan | None:
    """Return the scan of `run_step`, or None unless the interpreter can run all of it, row by row.

    Args:
        run_step: Reads and writes its tensors, each (rows, *shape), in place.
        constant_names: The fixed tensors that it does not write.
    """
    if sum(torch.Size(shape).numel() for _, shape in shapes) > _MAX_RECORDED_ROW_ELEMENTS:
        return None
    recorder = Recorder(_RECORDED_ROW_COUNT)
    with _recording_lock, torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
        tensors = {name: torch.ones(_RECORDED_ROW_COUNT, *shape, dtype=torch.float32) for name, shape in shapes}
        recorder.record_function(lambda: run_step(tensors))
    stages: dict[int, list[Any]] = recorder.schedule.stages
    is_interpreted = all(isinstance(entry, BoundInstruction) for entries in stages.values() for entry in entries)
    if not (recorder.is_replayable and is_interpreted and stages.keys() <= {0, 1}):
        return None
    parameters = {recorder.get_buffer(tensor): tensor[0].nbytes for tensor in tensors.values()}
    is_prologue_constant = not any(buffer in parameters for each in stages[0] for buffer, _ in each.locations)
    if not (is_prologue_constant and _is_row_independent(stages[1], parameters)):
        return None
    if stages[0]:
        prologue = assemble_program(stages[0], 1)
        run_instructions(0, 1, prologue.instructions, prologue.bases, prologue.scratch_size, 0, 1)
    constants = {recorder.get_buffer(tensors[name]) for name in constant_names}
    setup: list[BoundInstruction] = []
    body: list[BoundInstruction] = []
    for instruction in stages[1]:
        (setup if instruction.is_reusable and instruction.locations[1][0] in constants else body).append(instruction)
    return Scan(list(tensors), assemble_program(setup + body, _RECORDED_ROW_COUNT, list(parameters), len(setup)))
