"""The error rates of the check of each subject's free run, and its share of the time of a fit."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks
from support import processes

from hdsr_core import Cohort, Estimator
from hdsr_core.prediction.free_runs import add_free_run_check
from hdsr_core.runtime.parallel import configure_execution

PROCESSES = {
    "autoregression": processes.sample_autoregression,
    "walks": processes.sample_random_walks,
    "ratings": processes.sample_ratings,
    "transients": processes.sample_transients,
    "lorenz": processes.sample_lorenz,
}


def compute_failure_rate(model: Estimator, values: np.ndarray) -> float:
    """Return the fraction of the subjects of `model` whose free runs do not match `values`."""
    with configure_execution(1):
        return float(add_free_run_check(model.fitted, Cohort.from_arrays(values)).own.free_run_failures.any(1).mean())


def measure_rates(sample: Callable[..., np.ndarray], subject_count: int, length: int, run: BenchmarkRun) -> Metrics:
    """Return the failure rates of a default fit: on its own data, and on those data at half and twice their spread."""
    values = sample(np.random.default_rng(run.seed), subject_count, length)
    model = run.fit_model(Cohort.from_arrays(values))
    start_time = time.process_time()
    metrics = {"failed": compute_failure_rate(model, values)}
    metrics["time share"] = (time.process_time() - start_time) / run.fit_seconds[-1]
    metrics["flagged"] = model.diagnostics["flagged"].mean()
    means = values.mean(1, keepdims=True)
    for name, factor in (("half", 0.5), ("twice", 2)):
        metrics[name] = compute_failure_rate(model, means + factor * (values - means))
    return metrics


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        {
            f"{name}-{length}": Benchmark(partial(measure_rates, sample, subject_count, length), "failed <= 0.02")
            for name, sample in PROCESSES.items()
            for subject_count, length in ((200, 50), (30, 5000))
        },
    )
