"""Shared by the quality benchmarks: the command line, timed fits, baselines, and medians over seeds."""

import argparse
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

import hdsr_core
from hdsr_core.options.parsing import parse_settings

Metrics = dict[str, float]


class BenchmarkRun:
    """One seed of one benchmark.

    Attributes:
        overrides: Arguments of `build` from `--set`. They take precedence over those of the benchmark.
        fit_seconds: The CPU time of each fit so far.
    """

    def __init__(self, seed: int, overrides: Mapping[str, Any], data_directory: Path | None, verbose: bool) -> None:
        self.seed = seed
        self.overrides = overrides
        self.data_directory = data_directory
        self.verbose = verbose
        self.fit_seconds: list[float] = []

    def read_cohort(self, relative_path: str) -> hdsr_core.Cohort:
        """Return the cohort in a file under `data_directory`."""
        return hdsr_core.read(Path(self.data_directory or ".") / relative_path)

    def fit_model(self, data: hdsr_core.Cohort, **settings: Any) -> hdsr_core.Estimator:
        """Return `build(**settings)` fitted to `data` on one CPU thread, and record the time."""
        start_time = time.process_time()
        model = hdsr_core.build(**{**settings, **self.overrides})
        model.fit(data, seed=self.seed, device="cpu", threads=1, progress=False)
        self.fit_seconds.append(time.process_time() - start_time)
        if self.verbose:
            resolved = model.settings
            print("   ", *(resolved[kind] for kind in ("model", "trainer", "features", "preprocess")), model.check)
        return model


class Benchmark(NamedTuple):
    """A function that returns the metrics of one seed, and the targets that are printed after them."""

    measure: Callable[[BenchmarkRun], Metrics]
    targets: str


def compute_r2(predictors: Any, target: Any, *, folds: int | None = None) -> float:
    """Return the R² of a linear regression: in sample, or cross-validated if `folds` is set."""
    x = np.asarray(predictors)
    y = np.asarray(target)
    if folds is None:
        return float(LinearRegression().fit(x, y).score(x, y))
    predictions = cross_val_predict(LinearRegression(), x, y, cv=KFold(folds, shuffle=True, random_state=0))
    return float(r2_score(y, predictions))


def compute_summary_statistics(data: hdsr_core.Cohort) -> np.ndarray:
    """Return a baseline without dynamics, (subjects, 2 * channels + 1): means, standard deviations and length."""
    x = np.asarray(data)
    return np.column_stack([np.nanmean(x, 1), np.nanstd(x, 1), data.lengths]).round(6)


def compute_best_summary_r2(data: hdsr_core.Cohort, target: Any) -> float:
    """Return the highest R² of `target` on a single column of `compute_summary_statistics`."""
    return max(compute_r2(column[:, None], target) for column in compute_summary_statistics(data).T)


def run_benchmarks(description: str | None, benchmarks: Mapping[str, Benchmark], *, needs_data: bool = False) -> None:
    """Parse the command line, run the selected benchmarks, and print the median of each metric over seeds."""
    parser = argparse.ArgumentParser(description=description)
    if needs_data:
        parser.add_argument("data_directory", type=Path, help="the directory of the recordings")
    parser.add_argument("--only", nargs="+", choices=list(benchmarks), default=list(benchmarks))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", nargs="+", default=[], metavar="OPTION=VALUE", help="as for `hdsr fit`")
    parser.add_argument("--verbose", action="store_true", help="print each fit's settings and metrics")
    args = parser.parse_args()
    for name in args.only:
        benchmark = benchmarks[name]
        records = []
        for seed in range(args.seeds):
            run = BenchmarkRun(seed, parse_settings(args.set), getattr(args, "data_directory", None), args.verbose)
            records.append(benchmark.measure(run) | {"seconds": float(np.median(run.fit_seconds))})
            if args.verbose:
                print("   ", {key: float(f"{value:.4g}") for key, value in records[-1].items()})
        frame = pd.DataFrame(records)
        metrics = frame.median().to_dict() | ({"diverged": frame["diverged"].sum()} if "diverged" in frame else {})
        text = ", ".join(f"{key} {value:.4g}" for key, value in metrics.items())
        print(f"{name}: {text} [{benchmark.targets}]", flush=True)
