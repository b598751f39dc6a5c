"""The linear baselines for exact times: regressions whose coefficients depend on the age of each regressor."""

import attrs
import numpy as np

from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray, IntArray

_KNOT_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)
_MAX_ORDER = 3
_MAX_REGRESSORS = 160
_MAX_TRAINING_STEPS = 50_000
_RIDGE_PENALTY = 0.1
_SHRINKAGES = (10, 1, 0.1)


def _find_past_observations(series: EncodedSeries, steps: IntArray, order: int) -> tuple[FloatArray, FloatArray]:
    """Return each channel's last `order` observations before `steps` and their ages, both (steps, order, channels).

    An observation that the trial lacks is 0.
    """
    assert series.intervals is not None
    times = series.intervals.cumsum()
    trial_starts = (steps - series.steps_since_reset[steps])[:, None]
    values = np.zeros((len(steps), order, series.values.shape[1]))
    ages = np.ones_like(values)
    for channel, column in enumerate(series.values.T):
        observed_steps = np.concatenate([np.full(order, -1), np.flatnonzero(~np.isnan(column))])
        sources = observed_steps[observed_steps.searchsorted(steps)[:, None] - 1 - np.arange(order)]
        is_in_trial = sources >= trial_starts
        values[..., channel] = np.where(is_in_trial, column[sources], 0)
        ages[..., channel] = np.where(is_in_trial, times[steps, None] - times[sources], 1)
    return values, ages


def _build_design(series: EncodedSeries, steps: IntArray, order: int, knots: FloatArray) -> FloatArray:
    """Return the inputs and past observations times the hat functions of their log age, (steps, regressors)."""
    assert series.intervals is not None
    values, ages = (
        array.reshape(len(steps), order * array.shape[2]) for array in _find_past_observations(series, steps, order)
    )
    values = np.hstack([series.inputs[steps], values])
    ages = np.hstack([np.repeat(series.intervals[steps, None], series.inputs.shape[1], 1), ages])
    log_ages = np.log(ages.clip(1e-30))
    return np.hstack([values * np.interp(log_ages, knots, heights) for heights in np.eye(len(knots))])


@attrs.frozen(kw_only=True, eq=False)
class IntervalRegression:
    """A linear predictor whose coefficients are piecewise linear in the log of the time since each regressor.

    Attributes:
        name: Its description in a model's summary.
        weights: (subjects or 1, regressors, channels).
        knots: The log ages at which the coefficients are free; one for coefficients that are constant.
        order: The number of past observations of each channel.
    """

    name: str
    weights: FloatArray
    knots: FloatArray
    order: int = 1

    def compute_one_step_errors(self, series: EncodedSeries) -> ResidualStatistics:
        """Return the statistics of the one-step residuals at the scored steps of `series`."""
        steps = np.flatnonzero(series.loss_mask)
        designs = np.split(
            _build_design(series, steps, self.order, self.knots), steps.searchsorted(series.subject_offsets[1:-1])
        )
        predictions = [design @ self.weights[subject % len(self.weights)] for subject, design in enumerate(designs)]
        residuals = np.concatenate(predictions) - series.values[steps]
        return ResidualStatistics.from_residuals(residuals, series.subject_indices[steps], len(series))


def _fit_regressions(series: EncodedSeries, steps: IntArray, order: int, knots: FloatArray) -> list[IntervalRegression]:
    """Return the pooled regression at `steps` and, for several subjects, one per subject at each of `_SHRINKAGES`."""
    design = _build_design(series, steps, order, knots)
    edges = steps.searchsorted(series.subject_offsets[1:-1])
    shrinkages = _SHRINKAGES if len(series) > 1 else ()
    ridge = _RIDGE_PENALTY * np.eye(design.shape[1])
    weights = np.zeros((1 + len(shrinkages), len(series), design.shape[1], series.values.shape[1]))
    for channel, targets in enumerate(series.values[steps].T):
        blocks = np.split(design * ~np.isnan(targets)[:, None], edges)
        grams = np.array([block.T @ block for block in blocks])
        crosses = np.array(
            [part @ block for block, part in zip(blocks, np.split(np.nan_to_num(targets), edges), strict=True)]
        )
        pooled = np.linalg.solve(grams.sum(0) + ridge, crosses.sum(0))
        weights[..., channel] = pooled
        for index, shrinkage in enumerate(shrinkages, 1):
            precisions = grams + shrinkage * grams.mean(0) + ridge
            weights[index, ..., channel] += np.linalg.solve(precisions, (crosses - grams @ pooled)[..., None])[..., 0]
    suffixes = [", pooled", *(f" per subject, shrinkage {shrinkage}" for shrinkage in shrinkages)]
    return [
        IntervalRegression(name=f"VAR({order}) by interval{suffix}", weights=array, knots=knots, order=order)
        for suffix, array in zip(suffixes, weights, strict=True)
    ]


def fit_interval_baselines(series: EncodedSeries) -> list[IntervalRegression]:
    """Return predictors for the centred `series` with exact times: the mean, the last value, and regressions."""
    assert series.intervals is not None
    channel_count = series.values.shape[1]
    input_count = series.inputs.shape[1]
    last_value_weights = np.eye(input_count + channel_count, channel_count, -input_count)[None]
    baselines = [
        IntervalRegression(name="mean", weights=0 * last_value_weights, knots=np.zeros(1)),
        IntervalRegression(name="last value", weights=last_value_weights, knots=np.zeros(1)),
    ]
    steps = np.flatnonzero(series.loss_mask & ~np.isnan(series.values).all(1))
    steps = steps[:: 1 + len(steps) // _MAX_TRAINING_STEPS]
    if not len(steps):
        return baselines
    ages = _find_past_observations(series, steps, 1)[1]
    knots = np.unique(np.log(np.quantile(ages, _KNOT_QUANTILES).clip(1e-30)).round(3))
    for order in range(1, _MAX_ORDER + 1):
        regressor_count = len(knots) * (input_count + order * channel_count)
        if regressor_count <= _MAX_REGRESSORS and (order == 1 or regressor_count <= len(steps) / 10):
            baselines += _fit_regressions(series, steps, order, knots)
    return baselines
