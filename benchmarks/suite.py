"""Time and memory of every call, for each built-in model and hierarchizer.

Models run on one thread, and ratios are of CPU seconds. The baseline of `read` is pandas.read_csv, and that of the
shPLRNN's calls is the same call with the generic rollout. "of peak" is the FLOP count of the shPLRNN's rollouts divided
by the time of the whole call, relative to a large matmul. Memory is the peak increase during a call, which is measured
only on Linux, or the total peak of a command.
"""

import argparse
import itertools
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import attrs
import pandas as pd
import torch
from support.cases import CALLS, COMPONENTS, FORECAST_HORIZON, GENERATED_STEP_COUNT, UPDATE_COUNT, Case, open_case
from support.cohorts import COHORTS, make_oscillator_cohort, make_torus_cohort
from support.timing import (
    ResourceUsage,
    measure_function,
    measure_peak_flops,
    measure_python_command,
    use_generic_rollout,
)

from hdsr_plugins.models.shplrnn.model import ShallowPLRNN

ROLLOUT_CALLS = ("fit", "generate", "forecast", "infer", "evaluate", "report")


def count_multiply_adds(function: Callable[[], object]) -> int:
    """Return the multiply-adds of the shPLRNN's rollouts in `function`. A backward pass counts as two forward ones."""
    counts: list[int] = []

    def wrap_method(method: Callable) -> Callable:
        def count_and_call(model, w, start, drive, *arguments):
            forward_count = sum(weight.numel() for weight in w.values()) * math.prod(drive.inputs.shape[1::2])
            counts.append(forward_count * (3 if torch.is_grad_enabled() else 1))
            return method(model, w, start, drive, *arguments)

        return count_and_call

    methods = {name: wrap_method(getattr(ShallowPLRNN, name)) for name in ("rollout", "misfit")}
    with mock.patch.multiple(ShallowPLRNN, **methods, replayable=False):  # a replay would bypass both methods
        function()
    return sum(counts)


def print_row(*labels: str, usage: ResourceUsage, suffix: str = "") -> None:
    values = f"{usage.wall_seconds:9.3f}{usage.cpu_seconds:9.3f}{1024 * usage.memory_gib:7.0f}"
    print("".join(f"{label:13}" for label in labels) + values + suffix, flush=True)


def print_header(title: str, *labels: str, suffix: str = "") -> None:
    print(f"\n{title}\n" + "".join(f"{label:13}" for label in labels) + f"{'seconds':>9}{'CPU':>9}{'MiB':>7}{suffix}")


def iterate_cases(args: argparse.Namespace, is_default: Callable[[str, str], bool]) -> Iterator[tuple[str, Case]]:
    """Yield cohort names and cases: all pairs if both `--cohorts` and `--parts` are set, else the default ones."""
    for cohort, component in itertools.product(args.cohorts or COHORTS, args.parts or COMPONENTS):
        if (args.cohorts and args.parts) or is_default(cohort, component):
            with open_case(COHORTS[cohort](), component) as case:
                yield cohort, case


def benchmark_python_calls(args: argparse.Namespace) -> None:
    """Print the usage of each Python call, its speed-up over the baseline, and its fraction of the peak FLOP/s."""
    peak_flops = measure_peak_flops()
    title = f"From Python. The peak is {peak_flops / 1e9:.0f} GFLOP/s a core."
    print_header(title, "cohort", "component", "call", suffix=f"{'times the baseline':>20}{'of peak':>9}")
    cases = iterate_cases(args, lambda cohort, component: component == "shplrnn" or cohort in ("small", "gappy"))
    for cohort, case in cases:
        for name in filter(case.supports_call, args.calls):
            function = case.prepare_call(name)
            usage = measure_function(function)
            multiply_adds = count_multiply_adds(function)
            speedup = ""
            if name == "read":
                baseline = measure_function(partial(pd.read_csv, case.data_path))
                speedup = f"{baseline.cpu_seconds / usage.cpu_seconds:.2f}"
            elif name in ROLLOUT_CALLS and case.component == "shplrnn":
                with use_generic_rollout():
                    baseline = measure_function(attrs.evolve(case).prepare_call(name))
                speedup = f"{baseline.cpu_seconds / usage.cpu_seconds:.1f}"
            peak_fraction = f"{2 * multiply_adds / usage.cpu_seconds / peak_flops:.1%}" if multiply_adds else ""
            print_row(cohort, case.component, name, usage=usage, suffix=f"{speedup:>20}{peak_fraction:>9}")


def benchmark_commands(args: argparse.Namespace) -> None:
    """Print the usage of each command, after that of importing torch."""
    print_header("From the command.", "cohort", "component", "call")
    print_row("", "", "import torch", usage=measure_python_command("-c", "import torch"))
    cases = iterate_cases(args, lambda cohort, component: component == "shplrnn" and cohort in ("small", "gappy"))
    for cohort, case in cases:
        for name in filter(case.supports_call, args.calls):
            if arguments := case.prepare_command(name):
                print_row(cohort, case.component, name, usage=measure_python_command("-m", "hdsr_core", *arguments))


def warm_up_kernels() -> None:
    """Trigger the lazy imports, and compile or load the kernels, so that no measurement includes them."""
    for data in (make_oscillator_cohort(10, 150, 2, inputs=1, missing=0.1), make_torus_cohort(2, 300)):
        with open_case(data, "shplrnn") as case:
            for name in ("read", "load", *ROLLOUT_CALLS):
                case.prepare_call(name)()


BENCHMARKS = {"python": benchmark_python_calls, "commands": benchmark_commands}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument("--cohorts", nargs="+", choices=list(COHORTS), help="with --parts, every combination runs")
    parser.add_argument("--parts", nargs="+", choices=list(COMPONENTS), help="each replaces the default of its kind")
    args = parser.parse_args()
    print(
        f"All but default-fit have {UPDATE_COUNT} updates. "
        f"generate makes {GENERATED_STEP_COUNT:,} steps, and forecast {FORECAST_HORIZON}."
    )
    os.environ["OMP_NUM_THREADS"] = "1"  # so that times do not depend on the core count
    warm_up_kernels()
    for name in args.only:
        BENCHMARKS[name](args)


if __name__ == "__main__":
    main()
