"""The speed of the Kalman estimator on `lorenz63`, as ratios of CPU times on one thread. `fits` needs `pysindy`."""

import argparse
import importlib
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from flows.__main__ import compute_divergence
from support.timing import measure_peak_flops, restrict_to_avx2, time_alternately

import hdsr_core
from hdsr_core.runtime.parallel import configure_execution
from hdsr_plugins.trainers.kalman.solver import GaussNewtonSolver

QUALITY_MARGIN = 0.02
"""A fit has the full quality if its median D_stsp is within this of that of the default fit."""

HESSIAN_STAGES = (0, 1, 2, 3)
"""Of the basis: quadratic, cubic, with knots, and with centres."""


def fit_field(data: hdsr_core.Cohort, **options: Any) -> hdsr_core.Estimator:
    """Return a fit of the vector field with deterministic dynamics, without a comparison with other models."""
    model = hdsr_core.build(model="vector-field", trainer={"dynamics": "deterministic", **options})
    return model.fit(data, device="cpu", threads=1, check=False, progress=False)


def fit_weak_sindy(data: hdsr_core.Cohort) -> None:
    """Fit pysindy's weak form, with cubic terms and otherwise its defaults, to each subject."""
    import pysindy

    for series in np.asarray(data, float):
        times = np.arange(len(series)) * data.schema.dt
        library = pysindy.WeakPDELibrary(function_library=pysindy.PolynomialLibrary(3), spatiotemporal_grid=times)
        with warnings.catch_warnings(action="ignore"):
            pysindy.SINDy(feature_library=library).fit(series, t=times)


def time_rounds(fit: Callable[[], object]) -> float:
    """Return the CPU seconds that `fit` spends in the solver's rounds."""
    run_round = GaussNewtonSolver.run_round
    durations = []

    def run_timed_round(*arguments: Any) -> Any:
        start_time = time.process_time()
        result = run_round(*arguments)
        durations.append(time.process_time() - start_time)
        return result

    with mock.patch.object(GaussNewtonSolver, "run_round", run_timed_round):
        fit()
    return sum(durations)


def benchmark_fits(args: argparse.Namespace) -> None:
    """Print the time of whole fits beside pysindy's and the prototype's, at their defaults and at the fewest rounds."""
    simulation = hdsr_core.simulate("lorenz63")
    data, test = simulation.train, np.asarray(simulation.test)

    def score_model(model: hdsr_core.Estimator) -> float:
        return compute_divergence(test, np.asarray(model.generate(test.shape[1], start=test[:, 0], noise=False)))

    def find_fewest_rounds(score_rounds: Callable[[int], float]) -> int:
        return next(count for count in range(1, 25) if score_rounds(count) <= max_divergence)

    functions = {
        "the default": lambda: hdsr_core.build().fit(data, device="cpu", threads=1, progress=False),
        "the Kalman estimator": partial(fit_field, data),
    }
    divergences = [score_model(fit()) for fit in functions.values()]
    max_divergence = divergences[0] + QUALITY_MARGIN
    print(f"D_stsp of the default {divergences[0]:.3f}, and of the Kalman estimator {divergences[1]:.3f}")
    round_count = find_fewest_rounds(lambda count: score_model(fit_field(data, updates=count)))
    functions[f"it, with {round_count} rounds"] = shortest_fit = partial(fit_field, data, updates=round_count)
    peers = {"pysindy": partial(fit_weak_sindy, data)}
    if args.prototype:
        sys.path.insert(0, str(args.prototype))
        fit_prototype = partial(importlib.import_module("kalman_field").fit, np.asarray(data, float))
        peer_count = find_fewest_rounds(
            lambda n: compute_divergence(test, fit_prototype(iteration_count=n).generate(test[:, 0], test.shape[1]))
        )
        peers["the prototype"] = fit_prototype
        peers[f"the prototype with {peer_count} rounds"] = partial(fit_prototype, iteration_count=peer_count)
    with configure_execution(1):
        seconds = time_alternately(functions | peers, 3)
    seconds["those rounds alone"] = min(time_rounds(shortest_fit) for _ in range(3))
    print("; ".join(f"{name}: {seconds[name]:.2f} s" for name in peers))
    for name in (*functions, "those rounds alone"):
        ratios = ", ".join(f"{seconds[peer] / seconds[name]:.1f} times {peer}" for peer in peers)
        print(f"{name}: {seconds[name]:.3f} s; {ratios}")


def benchmark_hessians(_: argparse.Namespace) -> None:
    """Print the share of the peak that the Hessians reach: their useful FLOPs over the time that they add to a pass."""
    solvers = []
    get_solution = GaussNewtonSolver.get_solution
    with mock.patch.object(GaussNewtonSolver, "get_solution", lambda self: solvers.append(self) or get_solution(self)):
        fit_field(hdsr_core.simulate("lorenz63").train)
    kalman_filter = solvers[0].kalman_filter
    run_pass = partial(kalman_filter.run, solvers[0].arrays["departures"], solvers[0].noise, scores=False)
    weights = kalman_filter.weights
    step_count, size = kalman_filter.series.values.shape
    peak_flops = measure_peak_flops("float64")
    print(f"a large float64 matmul: {peak_flops / 1e9:.0f} GFLOP/s")
    for stage in HESSIAN_STAGES:
        indices = np.flatnonzero((weights.scales > 0) & (weights.stages <= stage))
        count = len(indices)
        with configure_execution(1):
            seconds = time_alternately({"filter": run_pass, "both": partial(run_pass, indices)}, 15)
        # One triangle of design.T @ design; and each derivative's four stages, transition and update.
        flop_count = step_count * size * ((count + 1) * (count + 2) + 2 * count * (4 + 2 * size))
        added_seconds = seconds["both"] - seconds["filter"]
        print(f"{count} weights: {1e3 * added_seconds:.1f} ms, {flop_count / added_seconds / peak_flops:.0%} of that")


BENCHMARKS = {"fits": benchmark_fits, "hessians": benchmark_hessians}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    parser.add_argument("--prototype", type=Path, help="the directory of the method's prototype, kalman_field.py")
    parser.add_argument("--avx2", action="store_true", help="use no wider instructions")
    args = parser.parse_args()
    if args.avx2:
        restrict_to_avx2()
    for name in args.only:
        BENCHMARKS[name](args)


if __name__ == "__main__":
    main()
