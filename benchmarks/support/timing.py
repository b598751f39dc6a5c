"""Time and memory measurement for the speed benchmarks. It imports torch lazily, so that `read` is timed without it."""

import contextlib
import ctypes
import multiprocessing
import os
import resource
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

MAX_CALL_COUNT = 5

AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


class ResourceUsage(NamedTuple):
    """The cost of one call. `memory_gib` is the peak increase for a function, and the total peak for a command."""

    wall_seconds: float
    cpu_seconds: float
    memory_gib: float


def measure_function(function: Callable[[], object], time_budget_seconds: float = 0.5) -> ResourceUsage:
    """Return the usage with the lowest CPU time of up to 5 calls. No call starts after `time_budget_seconds`."""
    usages: list[ResourceUsage] = []
    while len(usages) < MAX_CALL_COUNT and sum(usage.wall_seconds for usage in usages) < time_budget_seconds:
        initial_memory = reset_peak_memory()
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        function()
        wall_seconds = time.perf_counter() - wall_start
        cpu_seconds = time.process_time() - cpu_start
        usages.append(ResourceUsage(wall_seconds, cpu_seconds, get_peak_memory() - initial_memory))
    return min(usages, key=lambda usage: usage.cpu_seconds)


def measure_python_command(*arguments: object) -> ResourceUsage:
    """Return the usage of `python *arguments`.

    This file runs as a small intermediate process, because a child inherits its parent's peak memory.
    """
    command = [sys.executable, __file__, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return ResourceUsage(*map(float, result.stdout.split()))


def time_fastest_call(function: Callable[[], object], repeat: int = 5) -> float:
    """Return the seconds of the fastest of `repeat` calls, after one warm-up call."""
    function()
    return min(timeit.repeat(function, number=1, repeat=repeat))


def use_generic_rollout() -> contextlib.AbstractContextManager:
    """Return a context in which the shPLRNN runs like a third-party model: by a loop over `step` in batched torch."""
    from hdsr_core import DSRModel
    from hdsr_plugins.models.shplrnn.model import ShallowPLRNN

    return mock.patch.multiple(ShallowPLRNN, rollout=DSRModel.rollout, misfit=DSRModel.misfit, replayable=False)


def restrict_to_avx2() -> None:
    """Restart this script with numba, torch and each BLAS limited to AVX2, unless they already are."""
    if not AVX2_ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **AVX2_ENVIRONMENT})


def time_alternately(functions: Mapping[str, Callable[[], object]], repeat: int = 5) -> dict[str, float]:
    """Return the lowest CPU seconds of each of `functions`, which take turns, so that a machine's drift affects all."""
    rounds = [
        {name: timeit.timeit(function, timer=time.process_time, number=1) for name, function in functions.items()}
        for _ in range(repeat)
    ]
    return {name: min(seconds[name] for seconds in rounds) for name in functions}


def measure_peak_flops(dtype: str = "float32") -> float:
    """Return the FLOP/s of one core in a 2048 x 2048 matmul of `dtype`, by the faster of numpy and torch."""
    import numpy as np
    import torch

    from hdsr_core.runtime.parallel import configure_execution

    matrix = np.ones((2048, 2048), dtype)
    tensor = torch.from_numpy(matrix)
    with configure_execution(1):
        functions = {"numpy": lambda: matrix @ matrix, "torch": lambda: torch.nn.functional.linear(tensor, tensor)}
        return 2 * 2048**3 / min(time_alternately(functions).values())


def get_peak_memory() -> float:
    """Return the peak resident memory of this process, in GiB.

    On Linux it reads VmHWM, because `ru_maxrss` is inherited from the parent and cannot be reset.
    """
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**20


def reset_peak_memory() -> float:
    """Release freed memory and reset the peak to the current usage, on Linux only. Return the peak in GiB."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")
    return get_peak_memory()


def run_in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Return `function(*arguments)`, computed in a newly spawned process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    """Run the command in `sys.argv`, and print the fields of its `ResourceUsage`."""
    seconds = timeit.timeit(lambda: subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True), number=1)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20))


if __name__ == "__main__":
    main()
