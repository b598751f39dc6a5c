"""Networks and the effects of covariates: false discoveries, coverage, power, and agreement with lme4.

`rowland` and `bringmann2013` need `Rscript` with the package lme4. The cohorts of `null` and `power` are the
replications, so one seed is enough: `--seeds 1`.
"""

import io
import subprocess
import time
from functools import partial

import attrs
import numpy as np
import pandas as pd
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks

import hdsr_core
from hdsr_core import analysis
from hdsr_core.inference.network_statistics import add_network_statistics

COHORT_COUNT = 100
CHANNEL_COUNT = 6

# mlVAR's default for six or more channels: centred predictors, and uncorrelated random intercepts and slopes.
LME4_PROGRAM = """
suppressMessages(library(lme4))
pairs <- read.csv(file("stdin"))
predictors <- grep("^x", names(pairs), value = TRUE)
terms <- paste(predictors, collapse = " + ")
seconds <- system.time(edges <- sapply(sub("x", "y", predictors), function(target) {
  formula <- as.formula(sprintf("%s ~ %s + (%s || subject)", target, terms, terms))
  fixef(suppressMessages(suppressWarnings(lmer(formula, pairs))))[predictors]
}))[["user.self"]]
cat(seconds, edges)
"""


def simulate_series(
    transitions: np.ndarray, length: int, noise_std: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (subjects, length, channels) of a VAR(1) with `transitions`, (subjects, to, from)."""
    x = rng.standard_normal((length + 100, *transitions.shape[:2])) * noise_std
    for t in range(1, len(x)):
        x[t] += (transitions @ x[t - 1][..., None])[..., 0]
    return x[100:].swapaxes(0, 1)


def fit_groups(run: BenchmarkRun, series: np.ndarray) -> hdsr_core.Estimator:
    """Return the default fit of `series`, whose odd subjects are group 1."""
    cohort = hdsr_core.Cohort.from_arrays(series, labels={"group": np.arange(len(series)) % 2})
    return run.fit_model(cohort, covariates=["group"])


def measure_null(run: BenchmarkRun) -> Metrics:
    """Groups of 60 with the same dynamics. One has higher levels, and 1.8 times the noise in three channels."""
    transition = 0.3 * np.eye(CHANNEL_COUNT)
    noise_std = np.ones((120, CHANNEL_COUNT))
    noise_std[1::2, 3:] = 1.8
    records = []
    for index in range(COHORT_COUNT):
        rng = np.random.default_rng([run.seed, index])
        series = simulate_series(np.tile(transition, (120, 1, 1)), 100, noise_std, rng)
        series += rng.standard_normal((120, 1, CHANNEL_COUNT)) + (np.arange(120) % 2)[:, None, None]
        model = fit_groups(run, series)
        effects = analysis.estimate_effects(model).xs("temporal", level="kind")
        edges = analysis.estimate_network(model, "temporal")
        is_covered = (edges["lower"] <= transition.ravel()) & (transition.ravel() <= edges["upper"])
        effect_coverage = (effects["p"] > 0.05).mean()
        records.append(((effects["p_adjusted"] < 0.05).any(), is_covered.mean(), effect_coverage))
    false_share, coverage, effect_coverage = np.mean(records, 0)
    return {"false_cohorts": false_share * COHORT_COUNT, "coverage": coverage, "effect_coverage": effect_coverage}


def measure_power(run: BenchmarkRun) -> Metrics:
    """80 subjects of 100 samples, whose edges vary with an SD of 0.1. One edge is 0.2 higher in one group."""
    detections = []
    for index in range(COHORT_COUNT):
        rng = np.random.default_rng([run.seed, index])
        transitions = 0.3 * np.eye(CHANNEL_COUNT) + 0.1 * rng.standard_normal((80, CHANNEL_COUNT, CHANNEL_COUNT))
        transitions[1::2, 1, 0] += 0.2
        model = fit_groups(run, simulate_series(transitions, 100, np.ones(1), rng))
        detections.append(analysis.estimate_effects(model).loc[("group", "temporal", "x1", "x0"), "p_adjusted"] < 0.05)
    return {"power": float(np.mean(detections))}


def measure_inertia(run: BenchmarkRun) -> Metrics:
    """120 subjects of 100 samples, whose autoregressive coefficients are independent, with an SD of 0.15."""
    rng = np.random.default_rng(run.seed)
    inertia = np.clip(0.3 + 0.15 * rng.standard_normal((120, CHANNEL_COUNT)), -0.2, 0.8)
    series = simulate_series(inertia[..., None] * np.eye(CHANNEL_COUNT), 100, np.ones(1), rng)
    model = run.fit_model(hdsr_core.Cohort.from_arrays(series))
    diagonal = slice(None, None, CHANNEL_COUNT + 1)
    estimates = [
        analysis.estimate_network(model, "temporal", name)["estimate"].iloc[diagonal] for name in model.subjects
    ]
    least_squares = [np.linalg.lstsq(np.c_[x[:-1], np.ones(99)], x[1:])[0].diagonal() for x in series]
    sds = analysis.estimate_network(model, "temporal")["between_subject_sd"].iloc[diagonal]
    return {
        "rmse_ratio": float(np.linalg.norm(estimates - inertia) / np.linalg.norm(least_squares - inertia)),
        "worst_sd_error": float(abs(sds / inertia.std(0) - 1).max()),
    }


def run_lme4(data: hdsr_core.Cohort) -> tuple[float, np.ndarray]:
    """Return the CPU seconds of lme4, and its fixed effects in the order (to, from)."""
    values = pd.DataFrame(data.values)
    subjects = np.repeat(np.arange(len(data)), data.lengths)
    segments = np.repeat(np.arange(len(data.owners)), np.diff(data.offsets))
    predictors = (values - values.groupby(subjects).transform("mean")).groupby(segments).shift()
    pairs = values.add_prefix("y").join(predictors.add_prefix("x")).assign(subject=subjects).dropna()
    command = ["Rscript", "-e", ";".join(LME4_PROGRAM.replace("{\n", "{").strip().splitlines())]
    output = subprocess.run(command, input=pairs.to_csv(index=False), capture_output=True, text=True, check=True)
    numbers = np.loadtxt(io.StringIO(output.stdout))
    return float(numbers[0]), numbers[1:]


def measure_agreement(relative_path: str, run: BenchmarkRun) -> Metrics:
    """Compare the population's edges with lme4's. Their time is that of the statistics and the regression."""
    data = run.read_cohort(relative_path)
    model = run.fit_model(data)
    start_time = time.process_time()
    add_network_statistics(attrs.evolve(model.fitted, network_statistics=None), data)
    edges = analysis.estimate_network(model, "temporal")["estimate"]
    seconds = time.process_time() - start_time
    lme4_seconds, lme4_edges = run_lme4(data)
    return {
        "correlation": float(np.corrcoef(edges, lme4_edges)[0, 1]),
        "largest_difference": float(abs(edges - lme4_edges).max()),
        "time_ratio": seconds / lme4_seconds,
        "time_ratio_with_fit": (seconds + run.fit_seconds[-1]) / lme4_seconds,
    }


def measure_shuffled(run: BenchmarkRun) -> Metrics:
    """Bringmann's baseline period, with each person's beeps in random order: neuroticism cannot predict inertia."""
    data = run.read_cohort("ema/bringmann2013.txt")
    values = np.where(np.repeat(data.trials == "0", np.diff(data.offsets))[:, None], data.values, np.nan)
    rng = np.random.default_rng(run.seed)
    for series in np.split(values, data.bounds[1:-1]):
        rows = np.flatnonzero(~np.isnan(series).all(1))
        series[rows] = series[rng.permutation(rows)]
    effects = analysis.estimate_effects(run.fit_model(attrs.evolve(data, values=values), covariates=["neur"]))
    is_significant = (effects["p_adjusted"] < 0.05).groupby("kind").sum()
    return {f"{kind}_effects": float(count) for kind, count in is_significant.items()}


AGREEMENT_TARGETS = "correlation >= 0.95, time_ratio <= 0.1"
BENCHMARKS = {
    "null": Benchmark(measure_null, "false_cohorts <= 9, coverage 0.92 to 0.98"),
    "power": Benchmark(measure_power, "power >= 0.9"),
    "inertia": Benchmark(measure_inertia, "rmse_ratio <= 0.85, worst_sd_error <= 0.2"),
    "rowland": Benchmark(partial(measure_agreement, "ema/rowland2020.csv"), AGREEMENT_TARGETS),
    "bringmann2013": Benchmark(partial(measure_agreement, "ema/bringmann2013.txt"), AGREEMENT_TARGETS),
    "shuffled": Benchmark(measure_shuffled, "temporal_effects 0"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS, needs_data=True)
