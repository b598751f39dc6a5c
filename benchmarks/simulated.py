"""Reconstruction of the simulated cohorts with default settings, on one core. `diverged` is the sum over seeds."""

from typing import Any

import numpy as np
from common import (
    Benchmark,
    BenchmarkRun,
    Metrics,
    compute_best_summary_r2,
    compute_r2,
    compute_summary_statistics,
    run_benchmarks,
)

import hdsr_core
from hdsr_core.metrics.scores import summarise_scores

SCORE_NAMES = ("d_stsp", "d_stsp_p90", "d_h", "diverged", "floor_d_stsp", "floor_d_h")


def make_attractor_benchmark(
    name: str, targets: str, *, parameter: str | None = None, settings: Any = None, **simulation_options: Any
) -> Benchmark:
    """Return a benchmark that scores noise-free trajectories of a model of `simulate(name, **simulation_options)`.

    Args:
        parameter: If set, the R² of this true parameter on the first feature is also measured.
        settings: Arguments of `build`.
    """

    def measure_attractors(run: BenchmarkRun) -> Metrics:
        simulation = hdsr_core.simulate(name, seed=run.seed, **simulation_options)
        model = run.fit_model(simulation.train, **settings or {})
        summary = summarise_scores(model.evaluate(simulation.test, second=simulation.second, noise=False))
        metrics = {key: summary[key] for key in SCORE_NAMES}
        if parameter:
            truth = simulation.train.labels[parameter]
            metrics["r2"] = compute_r2(model.features.iloc[:, :1], truth)
            metrics["r2_best_summary"] = compute_best_summary_r2(simulation.train, truth)
        return metrics

    return Benchmark(measure_attractors, targets)


def measure_blind(run: BenchmarkRun) -> Metrics:
    """Return the cross-validated R² of rho on the features, and on summary statistics, of standardised series."""
    train = hdsr_core.simulate("lorenz63-blind", seed=run.seed).train
    rho = train.labels["rho"]
    return {
        "r2": compute_r2(run.fit_model(train).features, rho, folds=5),
        "r2_summaries": compute_r2(compute_summary_statistics(train), rho, folds=5),
    }


def measure_pulses(run: BenchmarkRun) -> Metrics:
    """Return the median and minimum over subjects of the R² of the response to new inputs."""
    simulation = hdsr_core.simulate("pulses", seed=run.seed, test_steps=2000)
    truth = np.asarray(simulation.test)
    model = run.fit_model(simulation.train)
    generated = np.asarray(model.generate(2000, start=truth[:, 0], inputs=simulation.test, noise=False))
    r2 = 1 - ((generated - truth) ** 2).mean(1).sum(1) / truth.var(1).sum(1)
    return {"r2": float(np.median(r2)), "r2_worst": float(r2.min())}


def measure_drift(run: BenchmarkRun) -> Metrics:
    """Return the R² of a drifting rho on the feature path, and the relative range of the path for a constant rho."""
    drifting = hdsr_core.simulate("lorenz63-drift", seed=run.seed, steps=10_000)
    stationary = hdsr_core.simulate("lorenz63", seed=run.seed, steps=10_000, parameters={"rho": [48]})
    drifting_path = run.fit_model(drifting.train, drift=True, features=1).feature_path(100)
    stationary_path = run.fit_model(stationary.train, drift=True, features=1).feature_path(100)
    rho = np.asarray(drifting.path)[0, np.linspace(0, 9999, 100).astype(int), 0]
    return {
        "r2": compute_r2(drifting_path.iloc[:100], rho),
        "stationary_range": float(np.ptp(stationary_path) / np.ptp(drifting_path)),
    }


ONE_FEATURE = {"features": 1}
BENCHMARKS = {
    "grid": make_attractor_benchmark("lorenz63-grid", "d_stsp <= 0.115, p90 <= 0.3, d_h <= 0.047"),
    "lorenz96": make_attractor_benchmark("lorenz96", "d_stsp <= 0.032, d_h <= 0.08"),
    "shplrnn": make_attractor_benchmark("lorenz63-grid", "d_stsp <= 0.17", settings={"model": "shplrnn"}),
    "independent": make_attractor_benchmark(
        "lorenz63-grid", "d_stsp at least twice that of shplrnn", settings={"hier": "independent"}
    ),
    "one-feature": make_attractor_benchmark("lorenz63", "r2 >= 0.995", parameter="rho", settings=ONE_FEATURE),
    "blind": Benchmark(measure_blind, "r2 >= 0.99"),
    "x-alone": make_attractor_benchmark("lorenz63", "r2 >= 0.995, d_h <= 0.06", parameter="rho", channels=["x"]),
    "x-alone-one": make_attractor_benchmark(
        "lorenz63", "as x-alone", parameter="rho", settings=ONE_FEATURE, channels=["x"]
    ),
    "roessler": make_attractor_benchmark(
        "roessler", "r2 >= 0.99, d_h <= 0.03, d_stsp <= 0.06", parameter="c", settings=ONE_FEATURE
    ),
    "roessler-fine": make_attractor_benchmark(
        "roessler", "as roessler", parameter="c", settings=ONE_FEATURE, dt=0.01, steps=10_000
    ),
    "chua": make_attractor_benchmark("chua", "d_stsp <= 0.18"),
    "noisy": make_attractor_benchmark("lorenz63-grid", "d_stsp <= 0.15", noise_of="variance"),
    "missing": make_attractor_benchmark("lorenz63-grid", "d_stsp <= 0.13", missing=0.3),
    "unequal": make_attractor_benchmark("lorenz63-grid", "d_stsp <= 0.3", shortest=100),
    "pulses": Benchmark(measure_pulses, "r2 >= 0.9"),
    "drift": Benchmark(measure_drift, "r2 >= 0.98, and a flat path without drift"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
