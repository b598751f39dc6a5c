"""Diagnostics of a fit: error ratios, notes and the summary text."""

import itertools

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import Support, format_supports
from hdsr_core.inference.verdict import Verdict
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing import subsampling
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.link import Link
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import join_names

_DECAY_TIMES = (0.3, 1, 3, 10, np.inf)
"""In typical intervals. With exact times, the AR(2) model's regressors decay with their age at the best of these."""


def format_summary(fitted: FittedModel) -> list[str]:
    """Return the lines of `Estimator.summary`, the most important first."""
    noise_lines = [
        f"Feature {feature} is the {statistic} of the noise, and no part of the dynamics."
        for feature, statistic in get_noise_feature_statistics(fitted).items()
    ]
    return [*Verdict.from_fitted(fitted).format_lines(), *format_support_lines(fitted), *noise_lines, *fitted.notes]


def format_support_lines(fitted: FittedModel) -> list[str]:
    """Return a line that names each channel's support and likelihood, unless all are real and Gaussian."""
    supports = fitted.preprocessor.supports
    if fitted.link is None and set(supports) <= {Support()}:
        return []
    names = ["gaussian"] * len(supports)
    if fitted.link is not None:
        for index, record in zip(fitted.link.indices, fitted.link.likelihoods.to_record(), strict=True):
            names[index] = record["name"]
    return [f"Supports: {format_supports(supports, fitted.channels, names)}."]


def get_noise_feature_statistics(fitted: FittedModel) -> dict[str, str]:
    """Return the statistic of the noise that each noise feature measures, by the feature's name."""
    return dict(zip(fitted.feature_names[fitted.model.feature_count :], fitted.noise_features, strict=True))


def build_subject_notes(cohort: Cohort, results: SubjectResults, link: Link | None = None) -> tuple[str, ...]:
    """Return one warning for each limitation of the data that applies, with the affected subjects."""
    outlier_count = results.outlier_count.sum()
    has_heavy_tails = link is not None and link.has_heavy_tails.any()
    treatment = "given little weight by a heavy-tailed likelihood" if has_heavy_tails else "treated as missing"
    masks = {
        "Fewer than 10 samples, so the features are poorly determined": results.observation_count.max(1) < 10,
        "A channel is never observed, and is imputed from the cohort": (results.observation_count == 0).any(1),
        "Too long to process whole, so evenly spaced excerpts were used": subsampling.exceeds_value_limit(
            cohort, subsampling.MAX_SUBJECT_VALUES
        ),
        f"Outliers were {treatment} ({outlier_count:,} in total; see drop_wild)": results.outlier_count > 0,
    }
    notes = []
    for message, mask in masks.items():
        names = [repr(cohort.subjects[index]) for index in np.flatnonzero(mask)]
        if names:
            notes.append(f"{message}: subject {join_names(names, 5)}.")
    return tuple(notes)


def compute_error_ratios(series: EncodedSeries, residuals: ResidualStatistics) -> FloatArray:
    """Return the model's one-step MSE over that of an AR(2) model of each subject's channels, (subjects,).

    Channels with fewer than 10 usable steps are excluded. A subject with no other channel gets NaN.
    """
    sum_products = _sum_lagged_products if series.intervals is None else _sum_decayed_products
    sums = np.stack([sum_products(series, channel) for channel in range(series.values.shape[1])], -2)
    step_counts = sums[..., 0]
    gram = sums[..., [[1, 2, 3], [2, 4, 5], [3, 5, 6]]]
    coefficients = np.linalg.solve(gram[..., 1:, 1:] + 1e-9 * np.eye(2), gram[..., 1:, :1])[..., 0]
    channel_mse = (gram[..., 0, 0] - (coefficients * gram[..., 0, 1:]).sum(-1)) / np.maximum(step_counts - 3, 1)
    if series.intervals is not None:
        channel_mse = channel_mse.min(0)
        step_counts = step_counts[0]
    is_usable = (step_counts >= 10) & (residuals.counts > 0)
    baseline_mse = (np.maximum(channel_mse, 1e-3 * series.moments[2] ** 2) * is_usable).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(baseline_mse > 0, (residuals.mse * is_usable).sum(1) / baseline_mse, np.nan)


def _sum_decayed_products(series: EncodedSeries, channel: int) -> FloatArray:
    """Return `_sum_lagged_products` of a channel's observations at exact times, (`_DECAY_TIMES`, subjects, 7)."""
    assert series.intervals is not None
    steps = np.flatnonzero(~np.isnan(series.values[:, channel]))
    subject_indices = series.subject_indices[steps]
    centred = series.values[steps, channel] - series.moments[1, subject_indices, channel]
    times = series.intervals.cumsum()[steps]
    usable = 2 + np.flatnonzero(steps[2:] - steps[:-2] <= series.steps_since_reset[steps[2:]])
    sums = []
    for decay_time in _DECAY_TIMES:
        lagged = [
            centred[usable - lag] * np.exp((times[usable - lag] - times[usable]) / decay_time) for lag in range(3)
        ]
        products = [left * right for left, right in itertools.combinations_with_replacement(lagged, 2)]
        sums.append([np.bincount(subject_indices[usable], term, len(series)) for term in (None, *products)])
    return np.array(sums, float).mT


def _sum_lagged_products(series: EncodedSeries, channel: int) -> FloatArray:
    """Return (subjects, 7): the count of steps with lags 0, 1 and 2 observed, then the summed product of each pair."""
    centred = series.values[:, channel] - np.repeat(series.moments[1, :, channel], series.lengths)
    lagged = [np.roll(centred, lag) for lag in range(3)]
    is_unusable = np.isnan(lagged[0] + lagged[1] + lagged[2]) | (series.steps_since_reset < 2)
    for values in lagged:
        values[is_unusable] = 0
    products = (left * right for left, right in itertools.combinations_with_replacement(lagged, 2))
    terms = itertools.chain([~is_unusable], products)
    return np.stack([np.add.reduceat(term, series.subject_offsets[:-1], dtype=float) for term in terms], 1)
