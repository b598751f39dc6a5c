"""Records torch operations on the CPU, and replays them on the same inputs and results, like a CUDA graph.

At the sizes of a typical fit, Python, autograd and torch's dispatcher take longer than the arithmetic, and a replay
skips all three. Importing torch's compilers takes longer than they would save in a fit.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from hdsr_core.runtime.interpreter.assembly import Program, assemble_program, is_scratch
from hdsr_core.runtime.interpreter.kernel import run_instructions
from hdsr_core.runtime.interpreter.schedule import BoundInstruction, Schedule
from hdsr_core.runtime.parallel import KernelCall, KernelLaunch
from hdsr_core.runtime.recorder import MAX_RECORDED_BYTES, Recorder


def _run_program(program: Program, launch: KernelLaunch) -> None:
    """Call `launch`. The argument `program` keeps its memory alive."""
    launch()


def _build_calls(schedule: Schedule) -> Iterator[KernelCall]:
    """Yield the calls of `schedule`, with one for each run of instructions."""
    for stage, entries in sorted(schedule.stages.items()):
        row_count = schedule.row_count if stage % 2 else 1
        for is_interpreted, group in itertools.groupby(entries, lambda entry: isinstance(entry, BoundInstruction)):
            members: list[Any] = list(group)
            if is_interpreted:
                program = assemble_program(members, row_count)
                arguments = program.instructions, program.bases, program.scratch_size, 0, 1
                launch = KernelLaunch(run_instructions, arguments, row_count, row_count * program.cost)
                yield partial(_run_program, program, launch)
            else:
                yield from members


def record_operations[Result](function: Callable[[], Result], row_count: int = 1) -> Callable[[], Result] | None:
    """Run `function` once, and record its torch operations and its kernels, such as those of `over_rows`.

    Args:
        row_count: The size of the dimension along which most operations are independent. Threads divide it.

    Returns:
        A call that repeats them on the current contents of the same tensors, and returns the same result object,
        updated in place. None if `function` reads a tensor's value or creates a tensor from Python values, or if the
        replay would retain more than `MAX_RECORDED_BYTES` (32 MiB).
    """
    recorder = Recorder(row_count)
    result = recorder.record_function(function)
    retained_bytes = sum(buffer.size for buffer in recorder.results if not is_scratch(buffer))
    if not recorder.is_replayable or retained_bytes > MAX_RECORDED_BYTES:
        return None
    calls = list(_build_calls(recorder.schedule))

    def replay_operations() -> Result:
        with torch.inference_mode():
            for call in calls:
                call()
        return result

    return replay_operations
