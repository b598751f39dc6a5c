"""Data-dependent values for the preprocessing options that are None."""

from typing import Any

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.preprocessing.autocorrelation import compute_autocorrelation, detect_season, estimate_timescale
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.link import Link
from hdsr_core.preprocessing.options import Preprocess, ResolvedPreprocess
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.preprocessing.subject_table import SubjectStatistics
from hdsr_core.utils.array_types import FloatArray, IntArray

STEPS_PER_TIMESCALE = 10
"""The model steps per autocorrelation time that the default stride aims at."""

MIN_DEFAULT_STRIDE = 4
"""A series that would get a smaller stride than this gets a stride of 1."""

_MAX_EVENT_STEPS = 1 << 18
_MAX_EVENT_CHANNELS = 8
_EVENT_QUANTILE = 0.9995
_MIN_EVENT_SIZE = 0.5
"""The part of an event that a stride may remove, in standard deviations of its channel."""

_MIN_EVENT_CONTRAST = 10.0


def _compute_lag1_correlation(values: FloatArray, steps: IntArray) -> float:
    """Return the correlation between the centred `values` at `steps` and at the preceding steps."""
    previous = values[steps - 1]
    current = values[steps]
    observed = ~np.isnan(previous + current)
    return float((previous * current)[observed].sum() / max((previous**2 + current**2)[observed].sum() / 2, 1e-30))


def _should_bridge_breaks(series: EncodedSeries, bridged_series: EncodedSeries) -> bool:
    """Return True if the lag-1 correlation across breaks is over a quarter of that within segments.

    There must be at least 30 breaks, and the correlation within segments must be below 0.8.
    """
    break_steps = np.flatnonzero(series.reset_mask & ~bridged_series.reset_mask)
    across = _compute_lag1_correlation(series.values, break_steps)
    within = _compute_lag1_correlation(series.values, np.flatnonzero(~series.reset_mask))
    return len(break_steps) >= 30 and within < 0.8 and across > within / 4


def _select_input_lag(series: EncodedSeries) -> int:
    """Return the input lag, 0 or 1, at which a VAR(2) model with inputs has the smaller squared error."""
    steps = np.flatnonzero(series.steps_since_reset >= 2)[:200_000]
    if not series.inputs.shape[1] or len(steps) < 50:
        return 0
    values = np.nan_to_num(series.values)

    def compute_squared_error(lag: int) -> float:
        intercept = np.ones((len(steps), 1))
        design = np.hstack([values[steps - 1], values[steps - 2], series.inputs[steps - lag], intercept])
        return float(np.square(design @ np.linalg.lstsq(design, values[steps])[0] - values[steps]).sum())

    return int(compute_squared_error(1) < compute_squared_error(0))


def _encode_centred(
    cohort: Cohort, requested: Preprocess, link: Link | None, *, bridge: bool
) -> tuple[EncodedSeries, SubjectStatistics]:
    """Return `cohort` centred by subject, with no season, stride, embedding or input lag, and its statistics."""
    options = attrs.evolve(
        requested, standardise="centre", season=0, stride=1, bridge=bridge, embed=1, lag=1, input_lag=0
    )
    preprocessor = Preprocessor.fit(cohort, options, link)
    statistics = preprocessor.compute_subject_statistics(cohort)
    return preprocessor.encode(cohort, statistics)[0], statistics


def _has_fast_events(series: EncodedSeries, stride: int) -> bool:
    """Return True if averaging `stride` samples would flatten rare, large excursions, such as a neuron's spikes."""
    from scipy.ndimage import median_filter, uniform_filter1d

    values = np.nan_to_num(series.values[:_MAX_EVENT_STEPS, :_MAX_EVENT_CHANNELS])
    is_inner = series.steps_since_reset[: len(values)] >= stride
    is_inner &= np.roll(is_inner, -stride)
    values = median_filter(values, (3, 1))  # a single sample is noise or an outlier
    residuals = abs(values - uniform_filter1d(values, stride, 0))[is_inner]
    if not len(residuals):
        return False
    typical, extreme = np.quantile(residuals, [0.75, _EVENT_QUANTILE], 0)
    return bool(((extreme > _MIN_EVENT_SIZE * values.std(0)) & (extreme > _MIN_EVENT_CONTRAST * typical)).any())


def _fill_missing(requested: Preprocess, **defaults: Any) -> Preprocess:
    """Return `requested` with `defaults` in place of the options that are None."""
    missing = {name: value for name, value in defaults.items() if getattr(requested, name) is None}
    return attrs.evolve(requested, **missing)


def _fill_options(requested: Preprocess, **defaults: Any) -> ResolvedPreprocess:
    """Return the result of `_fill_missing`, which must leave no option open."""
    return _fill_missing(requested, **defaults).to_resolved()


def resolve_preprocessing_defaults(
    cohort: Cohort, requested: Preprocess, link: Link | None = None
) -> dict[str, ResolvedPreprocess]:
    """Return `requested`, completed from `cohort`, for each dynamics by name: "deterministic" and "stochastic"."""
    series, statistics = _encode_centred(cohort, requested, link, bridge=False)
    correlation = compute_autocorrelation(series)
    stride = min(estimate_timescale(correlation) // STEPS_PER_TIMESCALE, series.median_trial_length // 250)
    while stride >= MIN_DEFAULT_STRIDE and _has_fast_events(series, int(stride)):
        stride //= 2
    if cohort.has_exact_times:  # no step may count samples, and an input acts from its own time on
        input_lag = int(bool(cohort.input_names))
        requested = _fill_missing(requested, season=0, stride=1, bridge=False, input_lag=input_lag)
    has_unequal_amplitudes = np.mean(abs(np.log(statistics.amplitude)) > np.log(5)) >= 0.25
    has_breaks = len(cohort.owners) > len(cohort)
    bridged_series = _encode_centred(cohort, requested, link, bridge=True)[0] if has_breaks else series
    input_lag = _select_input_lag(series)
    return {
        "deterministic": _fill_options(
            requested,
            standardise="centre" if has_unequal_amplitudes else "cohort",
            season=0,
            stride=int(stride) if stride >= MIN_DEFAULT_STRIDE else 1,
            bridge=False,
            input_lag=input_lag,
        ),
        "stochastic": _fill_options(
            requested,
            standardise="centre",
            season=detect_season(correlation[: bridged_series.median_trial_length]),  # a season recurs within a trial
            stride=1,
            bridge=_should_bridge_breaks(series, bridged_series),
            input_lag=input_lag,
        ),
    }
