"""Quality and cost of the default on unevenly spaced samples.

On a recording, each subject's last 20% of samples are held out. `forecast` predicts all of them from the last training
sample, and `one_step` each from the samples before it. A figure is the RMSE, with each channel in units of its standard
deviation in the training samples; `gain` is its reduction from the better of the last value and a model on the best of
three grids. That model is fitted by the checkout that HDSR_BASELINE names, or else by this one.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks
from scipy.linalg import expm, solve_continuous_lyapunov

import hdsr_core
from hdsr_core import analysis

MEAN_DRIFT = np.array([[-1.0, 0.4, 0.0], [0.0, -0.7, 0.3], [-0.3, 0.0, -1.2]])
PROTOCOLS = ("forecast", "one_step")


class Recording(NamedTuple):
    """A file or directory, the keywords with which it is read, and the intervals of the baseline's grids."""

    path: str
    options: dict[str, object]
    grid_intervals: tuple[float, ...]


CHEMOSTAT_CHANNELS = [
    "algae (10^6 cells/ml)",
    "rotifers (animals/ml)",
    "egg-ratio",
    "eggs (per ml)",
    "dead animals (per ml)",
]
PBC_CHANNELS = ["bili", "chol", "albumin", "alk.phos", "ast", "platelet", "protime"]
RECORDINGS = {
    "remifentanil": Recording("clinical/Remifentanil.csv", {"channels": "conc", "inputs": "Rate"}, (1, 2, 5)),
    "chemostat": Recording("chemostat", {"channels": CHEMOSTAT_CHANNELS}, (0.5, 1, 2)),
    "pbc": Recording("clinical/pbcseq.csv", {"channels": PBC_CHANNELS}, (91, 182, 365)),
}


def build_table(data: hdsr_core.Cohort, training: hdsr_core.Cohort) -> pd.DataFrame:
    """Return `data` in the layout of `support/gridded_baseline.py`, with the samples after `training` held out."""
    ranks = np.arange(len(data.values)) + 1 - np.repeat(data.bounds[:-1] + training.lengths, data.lengths)
    keys = {"id": np.repeat(data.subjects, data.lengths), "time": data.times, "test_rank": ranks.clip(0)}
    channels = {f"channel_{index}": column for index, column in enumerate(data.values.T)}
    return pd.DataFrame(keys | channels | {f"input_{index}": column for index, column in enumerate(data.inputs.T)})


def predict_on_grid(table: pd.DataFrame, dt: float, seed: int) -> np.ndarray:
    """Return the predictions of the gridded baseline under each of `PROTOCOLS`, (2, rows, channels)."""
    environment = os.environ | {"PYTHONPATH": os.environ.get("HDSR_BASELINE", str(Path(__file__).parents[1]))}
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(f"{directory}/table.csv", index=False)
        script = Path(__file__).with_name("support") / "gridded_baseline.py"
        arguments = [f"{directory}/table.csv", str(dt), str(seed), f"{directory}/predictions.npy"]
        subprocess.run([sys.executable, "-P", script, *arguments], check=True, env=environment)
        return np.asarray(np.load(arguments[-1]))


def predict_last_values(table: pd.DataFrame) -> np.ndarray:
    """Return the last observed value under each of `PROTOCOLS`, or the training mean where there is none."""
    values = table.filter(like="channel_")
    training_values = values.where(table["test_rank"] == 0)
    filled = [frame.groupby(table["id"]).ffill().groupby(table["id"]).shift() for frame in (training_values, values)]
    return np.array([frame.fillna(training_values.mean()) for frame in filled])


def predict_at_exact_times(
    model: hdsr_core.Estimator, data: hdsr_core.Cohort, training: hdsr_core.Cohort
) -> np.ndarray:
    """Return the model's predictions under each of `PROTOCOLS`, (2, rows, channels)."""
    forecasts = np.full(data.values.shape, np.nan)
    for name, start, stop in zip(data.subjects, data.bounds[:-1] + training.lengths, data.bounds[1:], strict=True):
        if start < stop:
            inputs = data.inputs[start:stop] if data.input_names else None
            offsets = data.times[start:stop] - data.times[start - 1]
            forecasts[start:stop] = model.forecast(training.select(name), times=offsets, inputs=inputs).values
    return np.array([forecasts, model.estimate_observations(data, method="predictor").values])


def measure_recording(recording: Recording, run: BenchmarkRun) -> Metrics:
    """Return the held-out errors of the default and of both baselines."""
    data = hdsr_core.read(Path(run.data_directory or ".") / recording.path, **recording.options)
    training = data.split(0.2)[0]
    table = build_table(data, training)

    def compute_errors(predictions: np.ndarray) -> np.ndarray:
        residuals = ((predictions - data.values) / np.nanstd(training.values, 0))[:, table["test_rank"] > 0]
        is_observed = ~np.isnan(data.values[table["test_rank"] > 0])
        return np.asarray(np.sqrt(np.square(residuals[:, is_observed]).mean(1)))

    errors = {
        "": compute_errors(predict_at_exact_times(run.fit_model(training), data, training)),
        "_last_value": compute_errors(predict_last_values(table)),
        "_grid": np.min([compute_errors(predict_on_grid(table, dt, run.seed)) for dt in recording.grid_intervals], 0),
    }
    errors["_gain"] = 1 - errors[""] / np.minimum(errors["_last_value"], errors["_grid"])
    return {name + suffix: float(row[index]) for index, name in enumerate(PROTOCOLS) for suffix, row in errors.items()}


def simulate_diary(seed: int, *, is_even: bool = False) -> tuple[hdsr_core.Cohort, np.ndarray]:
    """Return 100 subjects of dx = A x dt + dW at 80 times that are 0.7 apart on average, and each subject's A."""
    rng = np.random.default_rng(seed)
    drifts = MEAN_DRIFT + 0.08 * rng.standard_normal((100, 3, 3))
    intervals = np.full((100, 80), 0.7) if is_even else rng.exponential(0.7, (100, 80))
    values = np.empty((100, 80, 3))
    for drift, subject_intervals, series in zip(drifts, intervals, values, strict=True):
        covariance = solve_continuous_lyapunov(drift, -np.eye(3))
        state = rng.multivariate_normal(np.zeros(3), covariance)
        for index, transition in enumerate(expm(drift * subject_intervals[:, None, None])):
            state = rng.multivariate_normal(transition @ state, covariance - transition @ covariance @ transition.T)
            series[index] = state
    return hdsr_core.Cohort.from_arrays(values, times=intervals.cumsum(1)), drifts


def measure_diary(run: BenchmarkRun) -> Metrics:
    """Return the relative error of the population's drift matrix, and the coverage of its 95% intervals."""
    data, _ = simulate_diary(run.seed)
    coefficients = analysis.estimate_coefficients(run.fit_model(data))
    linear_terms = coefficients.reindex(pd.MultiIndex.from_product([data.channels] * 2), fill_value=0)
    errors = linear_terms["estimate"].to_numpy() - MEAN_DRIFT.ravel()
    return {
        "drift_error": float(np.linalg.norm(errors) / np.linalg.norm(MEAN_DRIFT)),
        "coverage": float(np.mean(abs(errors) <= 1.96 * linear_terms["standard_error"].to_numpy())),
    }


def measure_cost(run: BenchmarkRun) -> Metrics:
    """Return the CPU time of a linear field on uneven samples relative to even ones, and with a gap to without."""
    uneven = simulate_diary(run.seed)[0]
    times = uneven.times.reshape(len(uneven), -1)
    is_late = np.arange(times.shape[1]) >= times.shape[1] // 2
    cohorts = {
        "warm_up": uneven.select(uneven.subjects[:5]),
        "even": simulate_diary(run.seed, is_even=True)[0],
        "uneven": uneven,
    }
    for name, gap in (("gap_90", 90), ("gap_million", 1e6)):
        cohorts[name] = hdsr_core.Cohort.from_arrays(np.asarray(uneven), times=times + gap * uneven.schema.dt * is_late)
    for cohort in cohorts.values():
        run.fit_model(
            cohort,
            model={"name": "vector-field", "degree": 1, "knots": 0, "centres": 0, "discrete": False},
            trainer={"dynamics": "stochastic"},
        )
    seconds = dict(zip(cohorts, run.fit_seconds, strict=True))
    return {
        "uneven_over_even": seconds["uneven"] / seconds["even"],
        "gap_90_over_none": seconds["gap_90"] / seconds["uneven"],
        "gap_million_over_none": seconds["gap_million"] / seconds["uneven"],
    }


BENCHMARKS = {
    "remifentanil": Benchmark(partial(measure_recording, RECORDINGS["remifentanil"]), "gain >= 0.3"),
    "chemostat": Benchmark(partial(measure_recording, RECORDINGS["chemostat"]), "gain >= 0.1"),
    "pbc": Benchmark(partial(measure_recording, RECORDINGS["pbc"]), "gain >= 0.05"),
    "diary": Benchmark(measure_diary, "drift_error <= 0.07; coverage 0.92 to 0.98"),
    "cost": Benchmark(measure_cost, "uneven_over_even <= 2"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS, needs_data=True)
