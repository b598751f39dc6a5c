"""Each built-in component on Lorenz-63, on one core.

`times_default` is the time of a fit divided by that of the default fit. Its target is at most 10.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from common import Benchmark, BenchmarkRun, Metrics, compute_best_summary_r2, compute_r2, run_benchmarks

import hdsr_core
from hdsr_core.metrics.scores import summarise_scores

START_RADIUS_FACTOR = 10
"""The distance of the initial states in `compute_return_fraction`, in multiples of the data's radius."""


@cache
def get_simulation(name: str, seed: int) -> Any:
    return hdsr_core.simulate(name, seed=seed)


@cache
def time_default_fit(name: str, seed: int) -> float:
    """Return the CPU seconds of a default fit of the cohort `name`."""
    train = get_simulation(name, seed).train
    run = BenchmarkRun(seed, {}, None, verbose=False)
    run.fit_model(train, trainer={"updates": 1})  # loads the compiled kernels
    run.fit_model(train, model="shplrnn")
    return run.fit_seconds[-1]


def fit_and_score(run: BenchmarkRun, name: str, **settings: Any) -> tuple[hdsr_core.Estimator, Metrics]:
    """Return a model of the cohort `name`, and its test scores and relative fit time."""
    simulation = get_simulation(name, run.seed)
    default_seconds = time_default_fit(name, run.seed)
    model = run.fit_model(simulation.train, **settings)
    summary = summarise_scores(model.evaluate(simulation.test, second=simulation.second, noise=False))
    metrics = {key: summary[key] for key in ("d_stsp", "d_stsp_p90", "d_h", "diverged", "floor_d_stsp")}
    return model, metrics | {"times_default": run.fit_seconds[-1] / default_seconds}


def measure_grid(run: BenchmarkRun, **settings: Any) -> Metrics:
    return fit_and_score(run, "lorenz63-grid", **settings)[1]


def compare_with_independent(run: BenchmarkRun, model: str) -> Metrics:
    """Return the metrics of `model` on the grid, and those of the same model without parameter sharing."""
    hierarchical = measure_grid(run, model=model)
    independent = measure_grid(run, model=model, hier="independent")
    return hierarchical | {
        "independent_d_stsp": independent["d_stsp"],
        "independent_times_default": independent["times_default"],
        "times_as_good": independent["d_stsp"] / hierarchical["d_stsp"],
    }


def compute_return_fraction(model: hdsr_core.Estimator, seed: int, step_count: int = 2000) -> float:
    """Return the fraction of distant initial states that end within the data's radius.

    It iterates `step` directly, because a rollout resets states beyond the state bound.
    """
    rows = model.fitted.build_rows(list(range(len(model.subjects))))
    radius = rows.problem.radius
    x = np.random.default_rng(seed).standard_normal((len(model.subjects), 256, len(model.channels)), np.float32)
    z = rows.state(torch.from_numpy(START_RADIUS_FACTOR * radius * x / np.abs(x).max(2, keepdims=True)))
    for _ in range(step_count):
        z = rows.step(z)
    return float((rows.observe(z).abs().amax(2) <= radius).float().mean())


def measure_dissipative(run: BenchmarkRun) -> Metrics:
    model, metrics = fit_and_score(run, "lorenz63", model="mno", trainer="dissipative", features=1)
    train = get_simulation("lorenz63", run.seed).train
    rho = train.labels["rho"]
    return metrics | {
        "r2": compute_r2(model.features, rho),
        "r2_best_summary": compute_best_summary_r2(train, rho),
        "returned": compute_return_fraction(model, run.seed),
    }


BENCHMARKS = {
    "outer": Benchmark(partial(measure_grid, hier="outer"), "d_stsp <= 0.18"),
    "mlp": Benchmark(partial(measure_grid, hier="mlp"), "d_stsp <= 0.4"),
    "linear": Benchmark(partial(measure_grid, obs="linear"), "d_stsp <= 0.27"),
    "hier-linear": Benchmark(partial(measure_grid, obs="hier-linear"), "d_stsp <= 0.27"),
    "shplrnn": Benchmark(partial(compare_with_independent, model="shplrnn"), "times_as_good >= 2"),
    "rnn": Benchmark(partial(compare_with_independent, model="rnn"), "d_stsp <= 0.3, times_as_good >= 2"),
    "lstm": Benchmark(partial(compare_with_independent, model="lstm"), "d_stsp <= 0.6, times_as_good >= 2"),
    "mno": Benchmark(partial(compare_with_independent, model="mno"), "times_as_good >= 2"),
    "dissipative": Benchmark(measure_dissipative, "r2 >= 0.99, returned 1"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
