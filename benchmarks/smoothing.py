"""Imputation on real recordings, the time of smoothing, and the coverage of bands where the truth is known."""

import time
from functools import partial

import attrs
import numpy as np
import pandas as pd
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks
from real import FMRI_PATH, compute_coverage
from support.cohorts import make_oscillator_cohort

from hdsr_core import Cohort, Estimator, analysis

MOOD_PATHS = {
    "bringmann2013": "ema/bringmann2013.txt",
    "bringmann2016": "ema/bringmann2016.csv",
    "fried": "ema/fried2021.csv",
    "rowland": "ema/rowland2020.csv",
    "wright": "ema/wright_daily_diary.csv",
}
HIDDEN_FRACTION = 0.2


def hide_rows(data: Cohort, seed: int) -> tuple[Cohort, np.ndarray]:
    """Return `data` without a random `HIDDEN_FRACTION` of its rows, and their mask."""
    is_hidden = np.random.default_rng(seed).random(len(data.values)) < HIDDEN_FRACTION
    return attrs.evolve(data, values=np.where(is_hidden[:, None], np.nan, data.values)), is_hidden


def time_smoothing(model: Estimator, data: Cohort) -> float:
    """Return the CPU seconds of `estimate_observations`, after a call that loads its kernels."""
    model.estimate_observations(data.select(data.subjects[:1]).split(0.9)[0])
    start_time = time.process_time()
    model.estimate_observations(data)
    return time.process_time() - start_time


def measure_imputation(paths: list[str], run: BenchmarkRun) -> Metrics:
    """Return the mean over `paths` of the standardised MSE at hidden rows, relative to the best baseline's."""
    records = []
    for path in paths:
        data = run.read_cohort(path)
        visible, is_hidden = hide_rows(data, run.seed)
        model = run.fit_model(visible)
        by_subject = pd.DataFrame(visible.values).groupby(np.repeat(np.arange(len(data)), data.lengths))
        means = by_subject.transform("mean").fillna(by_subject.obj.mean())
        lines = by_subject.transform(lambda column: column.interpolate(limit_direction="both")).fillna(means)
        estimates = [model.estimate_observations(visible).values, lines, means, (lines + means) / 2]
        errors = (np.stack(estimates) - data.values)[:, is_hidden] / np.nanstd(data.values, 0)
        error, *baseline_errors = np.nanmean(errors**2, (1, 2))
        time_ratio = time_smoothing(model, visible) / run.fit_seconds[-1]
        records.append({"ratio": error / min(baseline_errors), "time_ratio": time_ratio})
    return pd.DataFrame(records).mean().to_dict()


def measure_scaling(run: BenchmarkRun) -> Metrics:
    """Return the ratio of the times for smoothing two series of 100,000 and of 10,000 samples."""
    short, long = (make_oscillator_cohort(2, steps, 3) for steps in (10_000, 100_000))
    model = run.fit_model(make_oscillator_cohort(2, 2000, 3))
    return {"ratio": time_smoothing(model, long) / time_smoothing(model, short)}


def measure_coverage(run: BenchmarkRun) -> Metrics:
    """Return the coverage of 90% bands on AR(1) series: of hidden samples, and of the impulse responses at lag 1."""
    rng = np.random.default_rng(run.seed)
    inertia = rng.normal(0.5, 0.15, (30, 2)).clip(max=0.9)
    x = rng.standard_normal((30, 200, 2))
    for t in range(1, x.shape[1]):
        x[:, t] += inertia * x[:, t - 1]
    data = Cohort.from_arrays(x)
    visible, is_hidden = hide_rows(data, run.seed)
    model = run.fit_model(visible)

    def stack_bands(result: Cohort) -> np.ndarray:
        return np.stack([result.values, result.lower.values, result.upper.values])

    imputed = stack_bands(model.estimate_observations(visible))[:, is_hidden]
    responses = [analysis.simulate_intervention(model, name, steps=2, impulse={"x0": 1}) for name in data.subjects]
    lagged = np.stack([stack_bands(response)[:, 1] for response in responses], 1)
    return {
        "imputation": compute_coverage(data.values[is_hidden], imputed),
        "own_response": compute_coverage(inertia[:, 0], lagged[..., 0]),
        "cross_response": compute_coverage(np.zeros(len(data)), lagged[..., 1]),
    }


BENCHMARKS = {
    "mood": Benchmark(partial(measure_imputation, list(MOOD_PATHS.values())), "ratio <= 0.97, time_ratio < 0.1"),
    "fmri": Benchmark(partial(measure_imputation, [FMRI_PATH]), "time_ratio < 0.1"),
    "glucose": Benchmark(partial(measure_imputation, ["formats/cgm_5_subjects.csv"]), "time_ratio < 0.1"),
    "scaling": Benchmark(measure_scaling, "ratio <= 12"),
    "coverage": Benchmark(measure_coverage, "0.8 to 0.97"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS, needs_data=True)
