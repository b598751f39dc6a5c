"""Whether a fit keeps noise apart from dynamics, finds nonlinearity only where there is some, and extrapolates."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks
from scipy import signal, stats

from hdsr_core import Cohort, analysis

DIARY_ITEMS = ["opgewkt_", "onplplez", "pieker", "angstig_", "somber__", "ontspann"]
HORIZONS = (1, 10, 100, 300)


def simulate_autoregression(coefficient: float, shape: tuple[int, int, int], seed: int) -> np.ndarray:
    """Return independent AR(1) series, (subjects, time, channels), after a burn-in of 100 samples."""
    noise = np.random.default_rng(seed).standard_normal((shape[0], 100 + shape[1], shape[2]))
    return signal.lfilter([1], [1, -coefficient], noise, axis=1)[:, 100:]


def measure_noise_only_groups(run: BenchmarkRun) -> Metrics:
    """Return how many of 36 couplings differ, at Bonferroni's level, between groups that differ only in noise."""
    x = simulate_autoregression(0.3, (120, 100, 6), run.seed)
    x[1::2, :, 3:] *= 1.8
    model = run.fit_model(Cohort.from_arrays(x))
    jacobians = analysis.mean_jacobian(model).to_numpy().reshape(120, 36)
    jacobians = jacobians[:, np.ptp(jacobians, 0) > 0]  # a coupling that all subjects share cannot differ
    p_values = stats.ttest_ind(jacobians[::2], jacobians[1::2]).pvalue
    return {"varying": len(p_values), "significant": (p_values < 0.05 / 36).sum()}


def measure_shuffled_diary(run: BenchmarkRun) -> Metrics:
    """Return the correlation of neuroticism with inertia, after each person's baseline beeps are shuffled in time."""
    table = pd.read_csv(Path(run.data_directory or ".") / "ema/bringmann2013.txt").query("st_period == 0")
    rng = np.random.default_rng(run.seed)
    people = [rows for _, rows in table.groupby("subjno") if rows[["neur", *DIARY_ITEMS]].notna().any().all()]
    data = Cohort.from_arrays([rng.permutation(rows[DIARY_ITEMS].to_numpy()) for rows in people])
    jacobians = analysis.mean_jacobian(run.fit_model(data)).to_numpy().reshape(len(people), 6, 6)
    inertia = np.trace(jacobians, axis1=1, axis2=2)
    if not np.ptp(inertia):
        return {"inertia_sd": 0.0}
    result = stats.pearsonr(inertia, [rows["neur"].mean() for rows in people])
    return {"inertia_sd": inertia.std(), "r": result.statistic, "p": result.pvalue}


def measure_extrapolation(run: BenchmarkRun, *, has_trend: bool) -> Metrics:
    """Return the coverage of 90% intervals after 200 samples of 500 trends in AR(1) noise, or of random walks."""
    x = simulate_autoregression(0.5 if has_trend else 1, (500, 500, 1), run.seed)
    if has_trend:
        x += np.linspace(0.05, 0.15, 500)[:, None, None] * np.arange(500)[:, None]
    context = Cohort.from_arrays(x[:, :200])
    forecast = run.fit_model(context).forecast(context, 300)
    is_covered = (np.asarray(forecast.lower) <= x[:, 200:]) & (x[:, 200:] <= np.asarray(forecast.upper))
    return {f"horizon_{horizon}": is_covered[:, horizon - 1].mean() for horizon in HORIZONS}


def measure_short_series(run: BenchmarkRun) -> Metrics:
    """Return the coverage of 90% intervals 1 and 10 steps after 3, 5 and 10 samples of 500 AR(1) series."""
    metrics = {}
    for length in (3, 5, 10):
        x = simulate_autoregression(0.6, (500, length + 10, 1), run.seed) + np.linspace(-2, 2, 500)[:, None, None]
        context = Cohort.from_arrays(x[:, :length])
        forecast = run.fit_model(context).forecast(context, 10)
        is_covered = (np.asarray(forecast.lower) <= x[:, length:]) & (x[:, length:] <= np.asarray(forecast.upper))
        metrics |= {f"samples_{length}_horizon_{horizon}": is_covered[:, horizon - 1].mean() for horizon in (1, 10)}
    return metrics


def measure_double_well(run: BenchmarkRun) -> Metrics:
    """Return how many of 24 subjects of dx = (x - x^3) dt + noise have their stable points within 0.2 of -1 and 1."""
    rng = np.random.default_rng(run.seed)
    x = rng.choice([-1.0, 1.0], 24)
    samples = []
    for _ in range(4000):
        x = x + 0.05 * (x - x**3) + np.linspace(0.45, 0.6, 24) * 0.05**0.5 * rng.standard_normal(24)
        samples.append(x)
    model = run.fit_model(Cohort.from_arrays(np.array(samples[3::4]).T, dt=0.2))
    stable = analysis.fixed_points(model).query("stable")["x0"].groupby(level=0)
    count = sum(len(points) == 2 and np.allclose(np.sort(points), [-1, 1], atol=0.2) for _, points in stable)
    return {"right": count, "nonlinear": model.check.has_nonlinear_evidence}


def measure_noisy_cycle(run: BenchmarkRun) -> Metrics:
    """Return the growth rates at the origin, which are 1, of 24 noisy limit cycles of radius 1."""
    rng = np.random.default_rng(run.seed)
    z = np.ones(24, complex)
    samples = []
    for _ in range(6000):
        noise = 0.2 * 0.03**0.5 * (rng.standard_normal(24) + 1j * rng.standard_normal(24))
        z = z * np.exp(0.03j * np.linspace(0.8, 1.2, 24)) + 0.03 * z * (1 - abs(z) ** 2) + noise
        samples.append([z.real, z.imag])
    model = run.fit_model(Cohort.from_arrays(np.array(samples[9::10]).transpose(2, 0, 1), dt=0.3))
    points = analysis.fixed_points(model)
    growth = points["growth"][np.hypot(points["x0"], points["x1"]) < 0.2]
    rates = {"median": growth.median(), "within_15_percent": (abs(growth - 1) <= 0.15).sum()}
    return {"right": (growth > 0).sum(), **rates, "nonlinear": model.check.has_nonlinear_evidence}


def measure_linear_verdicts(run: BenchmarkRun) -> Metrics:
    """Return how many of 20 AR(1) cohorts are called nonlinear. Half have levels and observation noise."""
    claim_count = 0
    for index in range(20):
        rng = np.random.default_rng([run.seed, index])
        shape = [(256, 100, 3), (24, 300, 1), (40, 100, 2), (60, 60, 6), (5, 500, 2)][index % 5]
        x = rng.standard_normal(shape)
        coefficients = rng.uniform(0.1, 0.8, (shape[0], 1))
        for step in range(1, shape[1]):
            x[:, step] += coefficients * x[:, step - 1]
        x += index % 2 * (rng.standard_normal((shape[0], 1, shape[2])) + 0.7 * rng.standard_normal(shape))
        claim_count += run.fit_model(Cohort.from_arrays(x)).check.has_nonlinear_evidence
    return {"claims": claim_count}


BENCHMARKS = {
    "short-series": Benchmark(measure_short_series, "0.80 to 0.97"),
    "double-well": Benchmark(measure_double_well, "right >= 23, nonlinear"),
    "noisy-cycle": Benchmark(measure_noisy_cycle, "right >= 23, growth within 15%, nonlinear"),
    "linear-verdicts": Benchmark(measure_linear_verdicts, "claims <= 1"),
    "noise-only-groups": Benchmark(measure_noise_only_groups, "significant = 0"),
    "shuffled-diary": Benchmark(measure_shuffled_diary, "p >= 0.05, or inertia_sd = 0"),
    "trends": Benchmark(partial(measure_extrapolation, has_trend=True), "0.80 to 0.97"),
    "random-walks": Benchmark(partial(measure_extrapolation, has_trend=False), "0.80 to 0.97"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS, needs_data=True)
