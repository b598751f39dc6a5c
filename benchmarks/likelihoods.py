"""Default fits of counts, ratings and other values that are not Gaussian."""

from functools import partial

import numpy as np
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks
from real import predict_with_linear_baseline, truncate_cohort
from scipy.signal import lfilter
from scipy.special import ndtr

import hdsr_core
from hdsr_core import Cohort, Estimator
from hdsr_core.prediction.smoothing.dispatch import estimate_steps
from hdsr_core.utils.ragged import concatenate_ranges, find_run_starts

MEASLES_TRAINING_STEPS = 440
MEASLES_HORIZON = 26


def simulate_cohort(kind: str, seed: int) -> np.ndarray:
    """Return 30 subjects of 400 samples of one channel."""
    rng = np.random.default_rng(seed)
    shape = (30, 400, 1)
    latent = lfilter([0.6], [1, -0.8], rng.standard_normal(shape), axis=1)
    return {
        "rain": (rng.random(shape) < 0.05) * rng.exponential(10, shape),
        "lognormal": np.exp(1.4 * latent),
        "poisson": 1.0 * rng.poisson(np.exp(0.7 * latent - 0.5)),
        "events": 1.0 * (rng.random(shape) < 0.02),
    }[kind]


def measure_generation(kind: str, run: BenchmarkRun) -> Metrics:
    """Return the generated mean over the data's, the share of values off the support, and the outliers dropped."""
    data = simulate_cohort(kind, run.seed)
    model = run.fit_model(data)
    generated = np.asarray(model.generate(4000, seed=run.seed))
    is_outside = (generated < 0) | ((generated % 1 > 0) & (data % 1 == 0).all()) | (generated > 1) & (data.max() == 1)
    return {
        "mean_ratio": generated.mean() / data.mean(),
        "off_support": is_outside.mean(),
        "dropped": model.fitted.own.outlier_count.sum(),
    }


def measure_measles(run: BenchmarkRun) -> Metrics:
    """Return the RMSE of log(1 + cases) of the forecasts' medians, and that of the cases two years before."""
    data = hdsr_core.read(f"{run.data_directory}/measles/measles_20_cities.csv", channels=["cases"])
    logs = np.log1p(np.asarray(data)[..., 0])
    model = run.fit_model(truncate_cohort(data, np.full(len(data), MEASLES_TRAINING_STEPS)))
    errors = []
    for origin in range(MEASLES_TRAINING_STEPS, logs.shape[1] - MEASLES_HORIZON + 1, 13):
        forecast = model.forecast(truncate_cohort(data, np.full(len(data), origin)), MEASLES_HORIZON, seed=run.seed)
        steps = origin + np.arange(MEASLES_HORIZON)
        errors.append(np.stack([np.log1p(np.asarray(forecast.median)[..., 0]), logs[:, steps - 52]]) - logs[:, steps])
    return dict(zip(("error", "two_years_before"), np.sqrt(np.square(errors).mean((0, 2, 3))), strict=True))


def predict_level_distributions(model: Estimator, data: Cohort, levels: np.ndarray) -> np.ndarray:
    """Return the one-step probability of at most each of `levels`, (levels, channels), as (levels, samples, channels).

    This is the distribution that `forecast` samples, without the uncertainty of the weights.
    """
    fitted = model.fitted.widen_supports(data)
    results = fitted.own
    series, _ = fitted.preprocessor.encode(data, results)
    estimates = estimate_steps(results, fitted, data, series, "predictor")
    _, offsets, scales = series.observations.swapaxes(0, 1)
    means = offsets + scales * estimates.channel_means
    variances = scales**2 * (estimates.channel_variances + estimates.noise_variances)
    link = fitted.link
    probabilities = [
        np.exp(link.likelihoods.compute_predictive(level + 0 * means, means, variances, link.parameters)[0])
        for level in levels
    ]
    return np.cumsum(probabilities, 0).clip(max=1)


def measure_ratings(path: str, run: BenchmarkRun) -> Metrics:
    """Return the ranked probability score of one-step forecasts of the last 20%, and those of two baselines."""
    data = run.read_cohort(path)
    train = data.split(0.2)[0]
    subjects = np.repeat(np.arange(len(data)), data.lengths)
    trial_starts = data.offsets[:-1][find_run_starts(data.owners, data.trials)]
    train_rows = np.setdiff1d(concatenate_ranges(data.bounds[:-1], train.lengths), trial_starts)
    test_rows = concatenate_ranges(data.bounds[:-1] + train.lengths, data.lengths - train.lengths)
    test_rows = np.setdiff1d(test_rows, trial_starts)
    lowest, highest = np.nanmin(data.values, 0), np.nanmax(data.values, 0)
    levels = lowest + np.arange((highest - lowest).max())[:, None]
    is_observed = ~np.isnan(data.values)
    is_below = data.values <= levels[:, None]

    def average_by_subject(terms: np.ndarray) -> np.ndarray:
        """Return each subject's mean of `terms`, (training rows, channels), with one sample of the cohort's mean."""
        sums, counts = np.zeros((2, len(data), terms.shape[1]))
        np.add.at(sums, subjects[train_rows], np.where(is_observed[train_rows], terms, 0))
        np.add.at(counts, subjects[train_rows], is_observed[train_rows])
        return ((sums + sums.sum(0) / counts.sum(0)) / (counts + 1))[subjects[test_rows]]

    rows = np.concatenate([train_rows, test_rows])
    fitted_values, predictions = np.split(predict_with_linear_baseline(data, train, rows, 1), [len(train_rows)])
    stds = np.sqrt(average_by_subject((fitted_values - data.values[train_rows]) ** 2))
    distributions = {
        "score": predict_level_distributions(run.fit_model(train), data, levels)[:, test_rows],
        "linear": ndtr((levels[:, None] + 0.5 - predictions) / stds),
        "frequencies": np.stack([average_by_subject(each[train_rows]) for each in is_below]),
    }
    is_inner = (levels < highest)[:, None]
    scores = {
        name: float((np.square(each - is_below[:, test_rows]) * is_inner).sum(0)[is_observed[test_rows]].mean())
        for name, each in distributions.items()
    }
    return scores | {"ratio": scores["score"] / min(scores["linear"], scores["frequencies"])}


BENCHMARKS = {
    **{
        kind: Benchmark(partial(measure_generation, kind), "mean_ratio 0.9 to 1.1, off_support = dropped = 0")
        for kind in ("rain", "lognormal", "poisson", "events")
    },
    "measles": Benchmark(measure_measles, "error <= 1.15"),
    "bringmann2013": Benchmark(partial(measure_ratings, "ema/bringmann2013.txt"), "ratio <= 0.95"),
    "fried": Benchmark(partial(measure_ratings, "ema/fried2021.csv"), "ratio <= 0.95"),
    "wright": Benchmark(partial(measure_ratings, "ema/wright_daily_diary.csv"), "ratio <= 0.95"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS, needs_data=True)
