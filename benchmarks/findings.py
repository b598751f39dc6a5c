"""Accuracy of the analyses of a default fit: parameters of new subjects, the feature space, and the dynamics.

The column "summaries" is the baseline of each feature metric: the same analysis of each subject's means, standard
deviations and length.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hdsr_core
from hdsr_core import analysis
from hdsr_core.analysis.bifurcations import find_peaks
from hdsr_core.analysis.clustering import compute_memberships
from hdsr_core.analysis.nuisance import RIDGE_PENALTIES, compute_nuisance_statistics


class Measurement(NamedTuple):
    """A metric, the inclusive range of its target, and its value for the summary-statistic baseline."""

    name: str
    value: float
    minimum: float = -np.inf
    maximum: float = np.inf
    baseline: float = np.nan


class TimedFit(NamedTuple):
    model: hdsr_core.Estimator
    data: hdsr_core.Cohort
    seconds: float


@functools.cache
def fit_cohort(cohort: str, seed: int, features: int | None = None, repetition: int = 0) -> TimedFit:
    """Fit the cohort that `seed` simulates. Each `repetition` fits the same data with a different training seed."""
    data = hdsr_core.simulate(cohort, seed=seed).train
    start_time = time.perf_counter()
    model = hdsr_core.build(features=features)
    model.fit(data, seed=seed + 1000 * repetition, device="cpu", check=False, progress=False)
    return TimedFit(model, data, time.perf_counter() - start_time)


def compute_standardised_summaries(model: hdsr_core.Estimator) -> np.ndarray:
    """Return the nuisance statistics, (subjects, statistics), with zero mean and unit variance in each column."""
    return StandardScaler().fit_transform(compute_nuisance_statistics(model)["all"])


def measure_new_subjects(seed: int) -> Iterator[Measurement]:
    """Yield the error in rho of new subjects, by a linear regression on the feature of the ten training subjects."""
    model, data, fit_seconds = fit_cohort("lorenz63", seed, features=1)
    regression = LinearRegression().fit(model.features, data.labels["rho"])
    # Summary statistics depend on the length, so the baseline is trained on series as long as the new ones.
    truncated = model.infer(np.asarray(data)[:, :100])
    baseline = make_pipeline(StandardScaler(), RidgeCV(RIDGE_PENALTIES))
    baseline.fit(compute_nuisance_statistics(truncated)["all"], data.labels["rho"])
    rho_in_range = np.random.default_rng(seed).uniform(28, 80, 1000)
    for name, rho, max_error in (
        ("28..80", rho_in_range, 0.35),
        ("20", np.full(100, 20), 2),
        ("96", np.full(100, 96), 2),
    ):
        series = hdsr_core.simulate("lorenz63", seed=seed + 1000, steps=100, parameters={"rho": rho.tolist()}).train
        start_time = time.perf_counter()
        inferred = model.infer(series)
        infer_seconds = time.perf_counter() - start_time
        errors = abs(regression.predict(inferred.features) - rho)
        baseline_error = abs(baseline.predict(compute_nuisance_statistics(inferred)["all"]) - rho).mean()
        yield Measurement(f"mean error in rho at {name}", errors.mean(), maximum=max_error, baseline=baseline_error)
        if rho is rho_in_range:
            is_covered = errors <= 1.96 * abs(regression.coef_[0]) * inferred.feature_errors["f1"]
            yield Measurement("coverage of 95% intervals", is_covered.mean(), 0.9, 0.99)
            yield Measurement("time to infer 1,000 subjects / fit time", infer_seconds / fit_seconds, maximum=0.2)


def measure_grid(seed: int) -> Iterator[Measurement]:
    """Yield the R² of each varying parameter, and the agreement of two fits with different training seeds."""
    model, data, _ = fit_cohort("lorenz63-grid", seed)
    for name, row in analysis.regress(model, data, permutations=1).iterrows():
        yield Measurement(f"R2 of {name}", row["score"], 0.97, baseline=row["nuisance"])
    second_model = fit_cohort("lorenz63-grid", seed, repetition=1).model
    yield Measurement("agreement between seeds", analysis.agreement(model, second_model).to_numpy()[0, 1], 0.98)


def measure_blind(seed: int) -> Iterator[Measurement]:
    """Yield the R² of rho, with no target. Each series is standardised, so only its dynamics depend on rho."""
    model, data, _ = fit_cohort("lorenz63-blind", seed)
    row = analysis.regress(model, data, permutations=1).loc["rho"]
    yield Measurement("R2 of rho", row["score"], baseline=row["nuisance"])


def measure_explained_variance(seed: int) -> Iterator[Measurement]:
    """Yield the variance fraction of the first of ten features, for a cohort in which one parameter varies."""
    model = fit_cohort("lorenz63", seed, features=10).model
    variances = np.linalg.svd(compute_standardised_summaries(model), compute_uv=False) ** 2
    fraction = analysis.explained_variance(model)["share"].iloc[0]
    yield Measurement("share of the first of 10 features", fraction, 0.9, baseline=variances[0] / variances.sum())


def measure_clusters(seed: int) -> Iterator[Measurement]:
    """Yield how well clusters of features recover the three systems of the mixed cohort."""
    model, data, _ = fit_cohort("mixed", seed)
    clusters = analysis.clusters(model)["cluster"]
    truth = data.labels["system"]
    baseline = compute_memberships(compute_standardised_summaries(model), None, 0).argmax(1)
    yield Measurement("cluster count", clusters.nunique(), 3, 3, len(set(baseline)))
    rand_index = adjusted_rand_score(truth, clusters)
    yield Measurement("adjusted Rand index", rand_index, 1, 1, adjusted_rand_score(truth, baseline))


def measure_lorenz_invariants(seed: int) -> Iterator[Measurement]:
    """Yield the largest Lyapunov exponent, and the error of the two non-zero fixed points, at rho = 28."""
    model = fit_cohort("lorenz63", seed).model
    subject = model.subjects[0]
    exponent = analysis.lyapunov_spectrum(model, subject, steps=100_000)["lambda1"].item()
    yield Measurement("largest Lyapunov exponent at rho 28", exponent, 0.97 * 0.906, 1.03 * 0.906)
    points = analysis.fixed_points(model, subject)[list(model.channels)].to_numpy()
    expected = np.array([[sign * np.sqrt(72), sign * np.sqrt(72), 27] for sign in (1, -1)])
    distances = np.linalg.norm(points - expected[:, None], axis=2).min(1, initial=np.inf)
    errors = distances / np.linalg.norm(expected, axis=1)
    yield Measurement("largest relative error of the two fixed points", errors.max(), maximum=0.05)


def measure_equations(seed: int) -> Iterator[Measurement]:
    """Yield the accuracy of every `lorenz63` subject's equations, pooled over 20 cohorts for each `seed`."""
    tables = []
    for cohort_seed in range(20 * seed, 20 * seed + 20):
        model, data, _ = fit_cohort("lorenz63", cohort_seed)
        for subject, rho in data.labels["rho"].items():
            truth = {("x", "x"): -10, ("x", "y"): 10, ("y", "x"): rho, ("y", "y"): -1, ("y", "x*z"): -1}
            truth |= {("z", "z"): -8 / 3, ("z", "x*y"): 1}
            table = analysis.estimate_coefficients(model, subject)
            tables.append(pd.concat([table, pd.Series(truth, name="truth")], axis=1))
    terms = pd.concat(tables)
    true_terms = terms.dropna(subset="truth")
    errors = (true_terms["estimate"].fillna(0) - true_terms["truth"]).abs()
    yield Measurement("most true terms missing", max(table["estimate"].isna().sum() for table in tables), maximum=0)
    yield Measurement("most other terms", max(table["truth"].isna().sum() for table in tables), maximum=1)
    yield Measurement("median error in percent", 100 * (errors / true_terms["truth"].abs()).median(), maximum=1)
    yield Measurement("coverage of 95% intervals", (errors <= 1.96 * true_terms["standard_error"]).mean(), 0.9, 0.99)


def estimate_period(peaks: np.ndarray) -> float:
    """Return the smallest period, from 1 to 8 peaks, of the last 32 `peaks`; or infinity if there is none.

    The tolerance is 0.05, which is 1% of the standard deviation of x.
    """
    peaks = peaks[-32:]
    return next(
        (lag for lag in range(1, 9) if len(peaks) <= lag or abs(peaks[lag:] - peaks[:-lag]).max() < 0.05), np.inf
    )


def measure_period_doubling(seed: int) -> Iterator[Measurement]:
    """Yield the values of c at which the Roessler model's period doubles, along the regression of its features on c.

    The scan starts below the cohort's range, because the first doubling is at the lower end of that range.
    """
    model, data, _ = fit_cohort("roessler", seed)
    c = np.linspace(3.5, 4.8, 66)
    endpoints = LinearRegression().fit(data.labels[["c"]].to_numpy(), model.features).predict(c[[0, -1], None])
    diagram = analysis.bifurcation(model, *endpoints, channel="x", points=len(c), steps=20_000)
    model_periods = np.array([estimate_period(peaks.to_numpy()) for _, peaks in diagram.groupby("position")["value"]])
    truth = hdsr_core.simulate("roessler", seed=seed, parameters={"c": c.tolist()}, test_steps=40_000).test
    true_periods = np.array([estimate_period(find_peaks(truth[name][:, 0].astype(float))) for name in truth])
    for period in (2, 4):
        expected = find_doubling_point(c, true_periods, period)
        actual = find_doubling_point(c, model_periods, period)
        yield Measurement(f"c at which period {period} doubles", actual, expected - 0.05, expected + 0.05)


def find_doubling_point(c: np.ndarray, periods: np.ndarray, period: int) -> float:
    """Return the first c with twice `period` that follows a c with `period`; or NaN if there is none."""
    is_doubled = (periods == 2 * period) & np.maximum.accumulate(periods == period)
    return float(c[is_doubled.argmax()]) if is_doubled.any() else np.nan


BENCHMARKS: dict[str, Callable[[int], Iterator[Measurement]]] = {
    "new_subjects": measure_new_subjects,
    "grid": measure_grid,
    "blind": measure_blind,
    "variance": measure_explained_variance,
    "systems": measure_clusters,
    "lorenz": measure_lorenz_invariants,
    "roessler": measure_period_doubling,
    "equations": measure_equations,
}


def print_median(label: str, measurements: pd.DataFrame) -> None:
    """Print the median of one metric over seeds, with its target, its baseline and the value of each seed."""
    value, minimum, maximum, baseline = (np.median(measurements[column]) for column in Measurement._fields[1:])
    target = " ".join(f"{sign}{bound:.3g}" for sign, bound in ((">=", minimum), ("<=", maximum)) if np.isfinite(bound))
    baseline_text = "" if np.isnan(baseline) else f"{baseline:.3f}"
    status = "" if not target else "met" if minimum <= value <= maximum else "MISSED"
    seed_values = " ".join(f"{seed_value:.3f}" for seed_value in measurements["value"])
    print(f"{label:<62}{value:8.3f}  {target:<16}{baseline_text:>9}  {status:<6}  ({seed_values})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    args = parser.parse_args()
    warmup_data = hdsr_core.simulate("lorenz63", steps=100).train  # so that no timing includes compilation
    for trainer in ("gtf", "kalman"):
        model = hdsr_core.build(trainer={"name": trainer, "updates": 10})
        model.fit(warmup_data, check=False, progress=False).infer(warmup_data)
    print(f"{'':<62}{'median':>8}  {'target':<16}{'summaries':>9}")
    for name in args.only:
        table = pd.DataFrame([measurement for seed in range(args.seeds) for measurement in BENCHMARKS[name](seed)])
        for label, measurements in table.groupby("name", sort=False):
            print_median(f"{name}: {label}", measurements)


if __name__ == "__main__":
    main()
