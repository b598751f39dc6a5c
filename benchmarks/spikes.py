"""The latent read-out estimator on spike counts, and on sessions that record different neurons."""

import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks
from scipy.ndimage import gaussian_filter1d
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import hdsr_core
from hdsr_core import Cohort, analysis

BIN_SECONDS = 0.02
FREQUENCIES = np.linspace(1, 3, 6)
NEW_FREQUENCY = 2.0
WORM_COUNT = 5


def simulate_session(frequency: float, unit_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return Poisson counts, (trials, steps, units), from a latent limit cycle, and their rates."""
    loadings = 0.7 * rng.standard_normal((unit_count, 2))
    offsets = np.log(BIN_SECONDS * rng.uniform(10, 40, unit_count))
    angle, radius, states = rng.uniform(0, 2 * np.pi, 30), rng.uniform(0.3, 1.5, 30), []
    for _ in range(100):
        states.append(np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]))
        angle = angle + 2 * np.pi * frequency * BIN_SECONDS + 0.03 * rng.standard_normal(30)
        radius = radius + 0.06 * radius * (1 - radius**2)
    rates = np.exp(np.stack(states, 1) @ loadings.T + offsets)
    return rng.poisson(rates).astype(float), rates


def find_central_points(model: hdsr_core.Estimator) -> pd.DataFrame:
    """Return each subject's fixed point that is nearest to its data."""
    return analysis.fixed_points(model).xs(0, level="orbit").reindex(list(model.subjects))


def measure_sessions(run: BenchmarkRun) -> Metrics:
    """Fit six sessions of 20 to 30 units, each at its own frequency, and infer a seventh with other neurons."""
    rng = np.random.default_rng(run.seed)
    sessions = [simulate_session(frequency, 20 + 2 * index, rng) for index, frequency in enumerate(FREQUENCIES)]
    data = Cohort.from_arrays([list(counts) for counts, _ in sessions], dt=BIN_SECONDS)
    model = run.fit_model(data)
    points = find_central_points(model)
    estimates, generated = model.estimate_observations(data), model.generate(3000, seed=run.seed)
    r2, mean_errors = [], []
    for name, (counts, rates) in zip(data.subjects, sessions, strict=True):
        is_own = ~np.isnan(data[name][0])
        errors = estimates[name][:, is_own].reshape(rates.shape) - rates
        r2.append(1 - (errors**2).sum() / ((rates - rates.mean((0, 1))) ** 2).sum())
        mean_errors.append(abs(generated[name][:, is_own].mean() / counts.mean() - 1))
    values = generated.values[~np.isnan(generated.values)]
    new_session = Cohort.from_arrays([list(simulate_session(NEW_FREQUENCY, 25, rng)[0])], dt=BIN_SECONDS)
    new_frequency = find_central_points(model.infer(new_session))["frequency"].iloc[0]
    return {
        "latent": model.settings["model"]["latent"],
        "max frequency error": abs(points["frequency"] / FREQUENCIES - 1).max(skipna=False),
        "unstable points": (points["unstable_directions"] > 0).sum(),
        "min rate R2": min(r2),
        "max mean error": max(mean_errors),
        "off support": ((values < 0) | (values % 1 > 0)).mean(),
        "flagged": model.diagnostics["flagged"].sum(),
        "new session error": abs(new_frequency / NEW_FREQUENCY - 1),
    }


def compute_bits_per_spike(rates: np.ndarray, counts: np.ndarray) -> float:
    """Return the Poisson log-likelihood of `counts`, (steps, units), above that of each unit's mean, per spike."""
    means = counts.mean(0) + 1e-12
    return float((counts * np.log(rates / means) - rates + means).sum() / counts.sum() / np.log(2))


def measure_cosmoothing(file_name: str, run: BenchmarkRun) -> Metrics:
    """Fit the training trials in 20 ms bins, and score the rates of the hidden units on the validation trials."""
    assert run.data_directory is not None
    file = np.load(run.data_directory / "spikes" / file_name)
    shown_count, length = int(file["heldin_units"]), int(file["heldin_steps"])
    training, validation = (
        x[:, :length].reshape(len(x), -1, 4, x.shape[2]).sum(2, dtype=float)
        for x in (file["train_spikes"], file["valid_spikes"])
    )
    model = run.fit_model(Cohort.from_arrays([list(training)], dt=BIN_SECONDS))
    masked = validation.copy()
    masked[..., shown_count:] = np.nan
    rates = model.estimate_observations(Cohort.from_arrays([list(masked)], dt=BIN_SECONDS)).values[:, shown_count:]
    hidden = np.concatenate(validation[..., shown_count:])
    smoothed = [np.concatenate(gaussian_filter1d(x[..., :shown_count], 3, 1)) for x in (training, validation)]
    baseline_rates = [
        PoissonRegressor(alpha=0.003).fit(smoothed[0], unit).predict(smoothed[1]) if unit.any() else 1e-4
        for unit in np.concatenate(training[..., shown_count:]).T
    ]
    return {
        "latent": model.settings["model"]["latent"],
        "drives": model.settings["trainer"]["drives"],
        "bits per spike": compute_bits_per_spike(rates, hidden),
        "smoothing": compute_bits_per_spike(np.column_stack(np.broadcast_arrays(*baseline_rates)), hidden),
    }


def decode_unseen_worms(states: list[np.ndarray], labels: list[np.ndarray]) -> float:
    """Return the mean accuracy on each worm of a logistic regression that is fitted to the others."""
    accuracies = []
    for index in range(WORM_COUNT):
        x, y = (
            np.concatenate([each[other] for other in range(WORM_COUNT) if other != index]) for each in (states, labels)
        )
        accuracies.append(LogisticRegression(max_iter=500).fit(x[::3], y[::3]).score(states[index], labels[index]))
    return float(np.mean(accuracies))


def measure_worms(run: BenchmarkRun) -> Metrics:
    """Fit all neurons of five worms. A neuron without a unique name is a channel of its worm alone."""
    assert run.data_directory is not None
    file = np.load(run.data_directory / "worms" / "kato2015_wt_nostim.npz")
    tables = {}
    for index in range(WORM_COUNT):
        names = file[f"worm{index}_neuron"].tolist()
        counts = Counter(names)
        columns = [name if counts[name] == 1 and name[0].isalpha() else f"{index}/{i}" for i, name in enumerate(names)]
        tables[f"worm{index}"] = pd.DataFrame(file[f"worm{index}_x"], columns=columns).assign(
            time=file[f"worm{index}_time"]
        )
    data = hdsr_core.read(tables, time="time")
    model = run.fit_model(data)
    labels = [file[f"worm{index}_state"] for index in range(WORM_COUNT)]
    states = model.estimate_states(data)
    common = [table[file["common_neurons"]].to_numpy(float) for table in tables.values()]

    def decode_components(count: int) -> float:
        components = PCA(min(count, common[0].shape[1]), whiten=True).fit(np.concatenate(common))
        return decode_unseen_worms([components.transform(x) for x in common], labels)

    return {
        "latent": len(states.channels),
        "accuracy": decode_unseen_worms([states[name] for name in tables], labels),
        "as many components": decode_components(len(states.channels)),
        "best of 2, 3, 5, 8 components": max(map(decode_components, (2, 3, 5, 8))),
    }


def measure_channel_scaling(run: BenchmarkRun) -> Metrics:
    """Return the factors by which ten times the units raise a fit's CPU time and its peak of traced memory."""
    rng = np.random.default_rng(run.seed)
    model = {"name": "latent-field", "latent": 4, "degree": 1}
    peaks = []
    for unit_count in (20, 100, 1000):  # the first fit loads the kernels
        data = Cohort.from_arrays([list(simulate_session(NEW_FREQUENCY, unit_count, rng)[0][:10])], dt=BIN_SECONDS)
        tracemalloc.start()
        run.fit_model(data, model=model, trainer={"drives": 0, "updates": 2})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        run.fit_model(data, model=model, trainer={"drives": 0})
    return {"time ratio": run.fit_seconds[-1] / run.fit_seconds[-3], "memory ratio": peaks[-1] / peaks[-2]}


BENCHMARKS = {
    "sessions": Benchmark(
        measure_sessions, "frequency errors <= 0.05, 6 unstable points, R2 >= 0.9, mean error <= 0.1"
    ),
    "maze": Benchmark(partial(measure_cosmoothing, "nlb_mc_maze_small.npz"), "bits per spike >= 0.23"),
    "area2": Benchmark(partial(measure_cosmoothing, "nlb_area2_bump.npz"), "bits per spike >= 0.23"),
    "channels": Benchmark(measure_channel_scaling, "ratios <= 12"),
    "worms": Benchmark(measure_worms, "accuracy >= that of the shared neurons' principal components + 0.05"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS, needs_data=True)
