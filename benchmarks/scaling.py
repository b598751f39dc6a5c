"""The growth of every call's CPU time and memory at ten times the subjects, steps, channels or horizon.

Each estimator has fixed options, so that both sizes fit the same kind of model. Commands run within this process,
because their start-up would hide any growth. It exits with an error if a ratio exceeds its limit.
"""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from support.cases import ANALYSIS_STEP_COUNT, CALLS, Case, open_case
from support.cohorts import make_factor_cohort
from support.timing import measure_function

from hdsr_core import cli

SIZE_FACTOR = 10
MAX_GROWTH_FACTOR = 12
MIN_MEMORY_GIB = 8 / 1024
MIN_CPU_SECONDS = 0.01
"""Smaller measurements are mostly noise, and are raised to these values in a ratio."""


class Configuration(NamedTuple):
    """An estimator, and its smaller size on the axis "channels"."""

    component: str
    options: dict[str, Any]
    channels: int
    has_exact_times: bool = False

    @property
    def couples_channels(self) -> bool:
        """Whether the model has a weight for each pair of channels."""
        return self.component in ("var", "vector-field")


_STOCHASTIC = {"trainer.dynamics": "stochastic", "trainer.updates": 5}
_FIELD_OPTIONS = _STOCHASTIC | {"model.degree": 1, "model.discrete": False}
CONFIGURATIONS = {
    "forcing": Configuration("shplrnn", _STOCHASTIC | {"model.linear": False, "model.delays": 2}, 130),
    "field": Configuration("vector-field", _FIELD_OPTIONS, 2),
    "exact": Configuration("vector-field", _FIELD_OPTIONS, 2, has_exact_times=True),
    "var": Configuration("var", {"model.delays": 1, "trainer.updates": 5}, 3),
    "latent": Configuration("latent-field", {"model.latent": 2, "model.degree": 1, "trainer.updates": 5}, 40),
}

SIZES = {
    "subjects": {"subjects": 40, "steps": 100, "channels": 3, "horizon": 20},
    "steps": {"subjects": 4, "steps": 2000, "channels": 3, "horizon": 20},
    "channels": {"subjects": 4, "steps": 100, "horizon": 20},
    "horizon": {"subjects": 4, "steps": 100, "channels": 3, "horizon": 400},
}
"""The smaller size on each axis."""

CALLS_BY_AXIS = {
    "steps": ("read", "fit", "forecast", "infer", "evaluate", "report", "smooth", "states", "likelihood"),
    "horizon": ("generate", "forecast", "intervene", "lyapunov"),
}
"""The calls that depend on these axes. All calls depend on the others."""

PAIRWISE_CALLS = ("network", "effects", "loadings", "jacobian")
"""Their result has an entry for each pair of channels, and so may grow with their square."""


def open_scaled_case(configuration: Configuration, axis: str, factor: int) -> contextlib.AbstractContextManager[Case]:
    """Return the context of a Case whose `axis` is `factor` times its smaller size."""
    sizes = {"channels": configuration.channels} | SIZES[axis]
    sizes[axis] *= factor
    horizon = sizes.pop("horizon")
    data = make_factor_cohort(**sizes, has_exact_times=configuration.has_exact_times)
    return open_case(
        data,
        configuration.component,
        steps=max(horizon, ANALYSIS_STEP_COUNT),
        horizon=horizon,
        options=configuration.options,
    )


def run_command(arguments: list[object]) -> None:
    """Run `hdsr *arguments` in this process, and discard its output."""
    with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
        cli.main.main(list(map(str, arguments)), standalone_mode=False)


def prepare_function(case: Case, name: str, uses_command: bool) -> Callable[[], object] | None:
    """Return the call `name`, or None if `case` does not support it in that form."""
    if not case.supports_call(name):
        return None
    if not uses_command:
        return case.prepare_call(name)
    arguments = case.prepare_command(name)
    return None if arguments is None else partial(run_command, arguments)


def measure_axis(estimator: str, axis: str, args: argparse.Namespace) -> list[str]:
    """Print the larger size's usage and its growth for each call, and return the calls that exceed their limit."""
    configuration = CONFIGURATIONS[estimator]
    violations = []
    with open_scaled_case(configuration, axis, 1) as small, open_scaled_case(configuration, axis, SIZE_FACTOR) as large:
        for name in (name for name in args.calls if name in CALLS_BY_AXIS.get(axis, CALLS)):
            small_function, large_function = (prepare_function(case, name, args.commands) for case in (small, large))
            if small_function is None or large_function is None:
                continue
            small_function()  # loads the kernels
            small_usage, usage = (measure_function(each, args.seconds) for each in (small_function, large_function))
            time_ratio = usage.cpu_seconds / max(small_usage.cpu_seconds, MIN_CPU_SECONDS)
            memory_ratio = usage.memory_gib / max(small_usage.memory_gib, MIN_MEMORY_GIB)
            is_pairwise = axis == "channels" and (name in PAIRWISE_CALLS or configuration.couples_channels)
            limit = MAX_GROWTH_FACTOR * (SIZE_FACTOR if is_pairwise else 1)
            values = f"{usage.cpu_seconds:7.2f}{1024 * usage.memory_gib:7.0f}{time_ratio:7.1f}{memory_ratio:7.1f}"
            print(f"{estimator:10}{axis:10}{name:13}{values}{limit:7}", flush=True)
            if max(time_ratio, memory_ratio) > limit:
                violations.append(f"{name} of {estimator} on the axis {axis}")
    return violations


def main() -> None:
    calls = [name for name in CALLS if name != "default-fit"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimators", nargs="+", choices=list(CONFIGURATIONS), default=list(CONFIGURATIONS))
    parser.add_argument("--axes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--calls", nargs="+", choices=calls, default=calls)
    parser.add_argument("--commands", action="store_true", help="measure the commands instead of the Python calls")
    parser.add_argument("--seconds", type=float, default=0.2, help="a call is repeated for this long")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # so that times do not depend on the core count
    print(f"{'estimator':10}{'axis':10}{'call':13}{'CPU s':>7}{'MiB':>7}{'time':>7}{'memory':>7}{'limit':>7}")
    pairs = itertools.product(args.estimators, args.axes)
    if violations := [text for estimator, axis in pairs for text in measure_axis(estimator, axis, args)]:
        sys.exit(f"Time or memory grew by more than its limit: {'; '.join(violations)}.")


if __name__ == "__main__":
    main()
