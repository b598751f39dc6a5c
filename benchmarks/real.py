"""Default fits of real recordings, on one core. Each is compared with a baseline on the same targets."""

from functools import partial

import attrs
import numpy as np
from common import Benchmark, BenchmarkRun, Metrics, run_benchmarks
from scipy import signal
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hdsr_core import Cohort, Estimator
from hdsr_core.metrics.scores import score_trajectory
from hdsr_core.modeling.autoregression import NormalEquations, fit_baselines
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.training.initialization import TrainingData
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges, find_run_starts

EPILEPSY_PATH = "epilepsy2/epilepsy2.npz"
FMRI_PATH = "fmri/NBKO_PLRNN_dataset.mat"
PULSE_WAVES_PATH = "pulse_waves/PWs_AorticRoot_P_sample.csv"


def truncate_cohort(data: Cohort, lengths: np.ndarray) -> Cohort:
    """Return the first `lengths` samples of each subject."""
    segment_starts = data.offsets[:-1]
    segment_ends = np.minimum(data.offsets[1:], (data.bounds[:-1] + lengths)[data.owners])
    is_kept = segment_ends > segment_starts
    segment_lengths = (segment_ends - segment_starts)[is_kept]
    rows = concatenate_ranges(segment_starts[is_kept], segment_lengths)
    return attrs.evolve(
        data,
        values=data.values[rows],
        inputs=data.inputs[rows],
        offsets=compute_offsets(segment_lengths),
        owners=data.owners[is_kept],
        trials=data.trials[is_kept],
        starts=data.starts[is_kept],
    )


def compute_rolling_forecasts(
    model: Estimator, data: Cohort, train_lengths: np.ndarray, horizon: int, origin_interval: int
) -> tuple[np.ndarray, np.ndarray]:
    """Forecast from every `origin_interval`-th origin after each subject's first `train_lengths` samples.

    Forecasts that cross into another trial are dropped, as are those that cross into another segment if `horizon` > 1.

    Returns:
        The indices of the targets in `data.values`, (forecasts, horizon); and the mean, lower bound and upper bound of
        each forecast, (3, forecasts, horizon, channels).
    """
    segment_ids = np.repeat(np.arange(len(data.owners)), np.diff(data.offsets))
    trial_ids = find_run_starts(data.owners, data.trials).cumsum()[segment_ids]
    target_indices = []
    forecasts = []
    for shift in range(0, int((data.lengths - train_lengths).max()) - horizon + 1, origin_interval):
        first_indices = data.bounds[:-1] + train_lengths + shift
        indices = np.minimum(first_indices[:, None] + np.arange(horizon), len(data.values) - 1)
        origins = indices[:, 0] - 1
        is_valid = (first_indices + horizon <= data.bounds[1:]) & (trial_ids[origins] == trial_ids[indices[:, -1]])
        is_valid &= (horizon == 1) | (segment_ids[origins] == segment_ids[indices[:, -1]])
        inputs = np.nan_to_num(data.inputs[indices]) if data.input_names else None
        result = model.forecast(truncate_cohort(data, train_lengths + shift), horizon, inputs=inputs)
        target_indices.append(indices[is_valid])
        forecasts.append(np.stack([np.asarray(cohort)[is_valid] for cohort in (result, result.lower, result.upper)]))
    return np.concatenate(target_indices), np.concatenate(forecasts, 1)


def predict_with_linear_baseline(data: Cohort, train: Cohort, target_indices: np.ndarray, horizon: int) -> np.ndarray:
    """Return predictions of `data.values[target_indices]`, (targets, channels), from `horizon` steps earlier.

    The linear model is selected on the last 20% of `train`, and refitted to all of `train`.
    """

    def predict_candidates(
        fit_data: Cohort, full_data: Cohort, bridge: bool, indices: np.ndarray, name: str | None = None
    ) -> dict[tuple[bool, str], np.ndarray]:
        """Return the predictions of each baseline, or only of `name`, by `bridge` and name."""
        training = TrainingData.from_cohort(fit_data, Preprocess(standardise="centre", bridge=bridge, drop_wild=False))
        statistics = training.subject_statistics
        series = training.preprocessor.encode(full_data, statistics)[0]
        scale = statistics.scale[series.subject_indices[indices]]
        offset = statistics.offset[series.subject_indices[indices]]
        models = [model for model in fit_baselines(training.series) if name in (None, model.name)]
        return {(bridge, model.name): model.predict(series, indices, horizon) * scale + offset for model in models}

    inner_train = train.split(0.2)[0]
    std = np.nanstd(train.values, 0)
    trial_starts = train.offsets[:-1][find_run_starts(train.owners, train.trials)]
    held_out = concatenate_ranges(train.bounds[:-1] + inner_train.lengths, train.lengths - inner_train.lengths)
    held_out = np.setdiff1d(held_out, trial_starts)
    candidates = predict_candidates(inner_train, train, False, held_out)
    candidates |= predict_candidates(inner_train, train, True, held_out)
    bridge, name = min(candidates, key=lambda key: np.nanmean(((candidates[key] - train.values[held_out]) / std) ** 2))
    order = np.argsort(target_indices)
    return predict_candidates(train, data, bridge, target_indices[order], name)[bridge, name][np.argsort(order)]


def compute_coverage(truth: np.ndarray, forecasts: np.ndarray) -> float:
    """Return the fraction of observed values in `truth` between the bounds `forecasts[1]` and `forecasts[2]`."""
    return float(((truth >= forecasts[1]) & (truth <= forecasts[2]))[~np.isnan(truth)].mean())


def measure_forecasts(path: str, run: BenchmarkRun, horizon: int = 1, origin_interval: int = 1) -> Metrics:
    """Return the test error: the MSE in standardised units if `horizon` is 1, else the RMSE in the data's units."""
    data = run.read_cohort(path)
    train = data.split(0.2)[0]
    indices, forecasts = compute_rolling_forecasts(run.fit_model(train), data, train.lengths, horizon, origin_interval)
    truth = data.values[indices[:, -1]]
    scale = np.nanstd(train.values, 0) if horizon == 1 else 1
    error, baseline_error = (
        float(np.nanmean(((predictions - truth) / scale) ** 2) ** (1 if horizon == 1 else 0.5))
        for predictions in (forecasts[0, :, -1], predict_with_linear_baseline(data, train, indices[:, -1], horizon))
    )
    coverage = compute_coverage(truth, forecasts[:, :, -1])
    return {"error": error, "linear": baseline_error, "ratio": error / baseline_error, "coverage": coverage}


def measure_electricity(run: BenchmarkRun) -> Metrics:
    """Return the mean absolute error over the next day (96 steps), and that of repeating the previous day."""
    data = run.read_cohort("electricity/electricity_45_clients.npz")
    train = data.split(0.2)[0]
    indices, forecasts = compute_rolling_forecasts(run.fit_model(train), data, train.lengths, 96, 40)
    truth = data.values[indices]
    error = float(abs(forecasts[0] - truth).mean())
    baseline_error = float(abs(data.values[indices - 96] - truth).mean())
    coverage = compute_coverage(truth, forecasts)
    return {"error": error, "day_before": baseline_error, "ratio": error / baseline_error, "coverage": coverage}


def sample_balanced_segments(data: Cohort, rng: np.random.Generator) -> Cohort:
    """Return 40 random subjects with the label "seizure", and 40 without."""
    has_seizure = data.labels["seizure"].to_numpy(bool)
    indices = [rng.choice(np.flatnonzero(has_seizure == label), 40, replace=False) for label in (True, False)]
    return data.select([data.subjects[index] for index in np.concatenate(indices)])


def compute_cluster_accuracy(features: np.ndarray, labels: np.ndarray, seed: int) -> float:
    """Return the accuracy of a two-component Gaussian mixture for binary `labels`, under the better assignment."""
    agreement = (GaussianMixture(2, n_init=5, random_state=seed).fit_predict(features) == labels).mean()
    return float(max(agreement, 1 - agreement))


def measure_epilepsy(run: BenchmarkRun) -> Metrics:
    """Return the accuracy of unsupervised seizure detection from features and from log amplitude, over 10 samples."""
    data = run.read_cohort(EPILEPSY_PATH)
    rng = np.random.default_rng(run.seed)
    accuracies = []
    for _ in range(10):
        sample = sample_balanced_segments(data, rng)
        has_seizure = sample.labels["seizure"].to_numpy(bool)
        features = run.fit_model(sample).features.to_numpy()
        log_amplitudes = np.log(np.asarray(sample).std(1))
        accuracies.append([compute_cluster_accuracy(x, has_seizure, 0) for x in (features, log_amplitudes)])
    return dict(zip(("accuracy", "log_amplitude"), np.mean(accuracies, 0), strict=True))


def measure_bonn(run: BenchmarkRun) -> Metrics:
    """Return the classification accuracy against band powers, and D_H against each subject's AR(16) model."""
    data = run.read_cohort("bonn_eeg/bonn_eeg.npz")
    model = run.fit_model(data)
    x = np.asarray(data)[..., 0]

    frequencies, power = signal.welch(x, 173.61, nperseg=256)
    band_edges = (0.5, 4, 8, 13, 30, 87)
    band_powers = np.log(np.add.reduceat(power, frequencies.searchsorted(band_edges[:-1]), axis=1))
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    accuracy, baseline_accuracy = (
        cross_val_score(classifier, features, data.labels["group"], cv=folds).mean()
        for features in (model.features, band_powers)
    )

    series = TrainingData.from_cohort(data, Preprocess(standardise="subject", drop_wild=False)).series
    rng = np.random.default_rng(run.seed)
    ar_series = [
        signal.lfilter([1], np.r_[1, -coefficients[:, 0]], rng.standard_normal(x.shape[1] + 500))[500:]
        for coefficients in NormalEquations.from_series(series, 16, pooled=False).solve(16, 0)
    ]
    model_series = np.asarray(model.generate(x.shape[1], seed=run.seed))[..., 0]
    model_scores, ar_scores = (
        [score_trajectory(true[:, None], generated[:, None]) for true, generated in zip(x, all_generated, strict=True)]
        for all_generated in (model_series, ar_series)
    )
    d_h = np.median([scores["d_h"] for scores in model_scores])
    ar_d_h = np.median([scores["d_h"] for scores in ar_scores])
    return {
        "accuracy": accuracy,
        "band_powers": baseline_accuracy,
        "d_h": d_h,
        "d_h_ar16": ar_d_h,
        "ratio": d_h / ar_d_h,
        "diverged": sum(scores["diverged"] for scores in model_scores),
    }


def measure_pulse_waves(run: BenchmarkRun) -> Metrics:
    """Return the median R² of each beat's forecast from its first 10 samples, and that of the mean beat."""
    data = run.read_cohort(PULSE_WAVES_PATH)
    context_length = 10
    truth = np.asarray(data)[:, context_length:, 0]
    context = truncate_cohort(data, np.full(len(data), context_length))
    forecasts = np.asarray(run.fit_model(data).forecast(context, truth.shape[1]))[..., 0]
    r2, baseline_r2 = (
        np.median(1 - np.nanmean((predictions - truth) ** 2, 1) / np.nanvar(truth, 1))
        for predictions in (forecasts, np.nanmean(truth, 0))
    )
    return {"r2": r2, "r2_mean_beat": baseline_r2}


FORECAST_TARGETS = "ratio <= 1, coverage 0.85 to 0.95"
BENCHMARKS = {
    "fmri": Benchmark(partial(measure_forecasts, FMRI_PATH), FORECAST_TARGETS),
    "bringmann2013": Benchmark(partial(measure_forecasts, "ema/bringmann2013.txt"), FORECAST_TARGETS),
    "bringmann2016": Benchmark(partial(measure_forecasts, "ema/bringmann2016.csv"), FORECAST_TARGETS),
    "fried": Benchmark(partial(measure_forecasts, "ema/fried2021.csv"), FORECAST_TARGETS),
    "rowland": Benchmark(partial(measure_forecasts, "ema/rowland2020.csv"), FORECAST_TARGETS),
    "wright": Benchmark(partial(measure_forecasts, "ema/wright_daily_diary.csv"), FORECAST_TARGETS),
    "glucose": Benchmark(
        partial(measure_forecasts, "formats/cgm_5_subjects.csv", horizon=6, origin_interval=2), FORECAST_TARGETS
    ),
    "electricity": Benchmark(measure_electricity, "ratio <= 0.9, coverage 0.85 to 0.95"),
    "epilepsy": Benchmark(measure_epilepsy, "accuracy >= 0.95"),
    "bonn": Benchmark(measure_bonn, "accuracy >= 0.87, ratio <= 1.1"),
    "pulse-waves": Benchmark(measure_pulse_waves, "r2 >= 0.95"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS, needs_data=True)
