"""How fast series change, in time and not by index: their typical increments, half-lives and time scales."""

import attrs
import numpy as np

from hdsr_core.interfaces.problem import TIME_SCALE_WEIGHT, Timing
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.autocorrelation import sum_lagged_products
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_STEPS = 4096
_MAX_CHANNELS = 16
_MAX_SUBJECTS = 64
_MIN_STEPS = 32
_MIN_TYPICAL_PAIRS = 10


def compute_increments(series: EncodedSeries) -> FloatArray:
    """Return the channels' changes over one model step, (steps, channels), with NaN where there is none.

    With exact times they are the changes since a channel's previous value, if about one step has passed.
    """
    if series.intervals is None:
        return np.asarray(np.diff(series.values, axis=0)[~series.reset_mask[1:]])
    times = series.intervals.cumsum()
    trials = series.reset_mask.cumsum()
    increments = np.full(series.values.shape, np.nan)
    for channel, values in enumerate(series.values.T):
        steps = np.flatnonzero(~np.isnan(values))
        is_pair = np.diff(trials[steps]) == 0
        is_typical = is_pair & (abs(np.diff(times[steps]) - 1) <= 0.5)
        is_used = is_typical if is_typical.sum() >= _MIN_TYPICAL_PAIRS else is_pair
        increments[steps[1:][is_used], channel] = np.diff(values[steps])[is_used]
    return increments


def _estimate_half_life(times: FloatArray, values: FloatArray) -> float:
    """Return the lag at which the mean autocorrelation of `values`, (steps, channels), falls to one half."""
    if len(times) < _MIN_STEPS:
        return np.nan
    grid, spacing = np.linspace(times[0], times[-1], len(times), retstep=True)
    columns = [
        np.interp(grid, times[mask], column[mask])
        for column, mask in zip(values.T, ~np.isnan(values.T), strict=True)
        if mask.sum() >= _MIN_STEPS and np.ptp(column[mask]) > 0
    ]
    if not columns:
        return np.nan
    sums = sum_lagged_products(np.column_stack(columns) - np.mean(columns, 1), len(grid) // 2)
    correlation = (sums / sums[0].clip(1e-300)).mean(1)
    lag = int(np.argmax(correlation < 0.5))
    if lag < 2:
        return np.nan
    return float(spacing * (lag - (0.5 - correlation[lag]) / (correlation[lag - 1] - correlation[lag])))


def estimate_half_lives(series: EncodedSeries, subject_indices: IntArray) -> FloatArray:
    """Return the half-life of the autocorrelation of the subjects at `subject_indices`, in model steps.

    It is NaN for a subject whose series is too short or too coarse to tell.
    """
    half_lives = []
    for subject in subject_indices:
        start, stop = series.subject_offsets[subject : subject + 2]
        steps = slice(start, min(stop, start + _MAX_STEPS))
        values = series.values[steps, :_MAX_CHANNELS].astype(np.float64)
        intervals = np.ones(len(values)) if series.intervals is None else series.intervals[steps]
        half_lives.append(_estimate_half_life(intervals.cumsum(), values))
    return np.array(half_lives)


def measure_timing(series: EncodedSeries) -> Timing:
    """Return the `Timing` of `series`."""
    timing = Timing(is_exact=series.intervals is not None, event_inputs=series.event_inputs)
    indices = np.unique(np.linspace(0, len(series) - 1, _MAX_SUBJECTS).round().astype(np.int64))
    half_lives = estimate_half_lives(series, indices)
    is_known = ~np.isnan(half_lives)
    if is_known.mean() <= 0.5:
        return timing
    logs = np.log(half_lives[is_known])
    # A quadratic field is faster where its amplitude is larger, without any factor on the field.
    log_amplitudes = np.log(np.square(series.moments[2, indices[is_known]]).sum(1).clip(1e-30)) / 2
    spread = min(np.ptp(np.quantile(values, [0.1, 0.9])) for values in (logs, logs + log_amplitudes))
    return attrs.evolve(timing, half_life=float(np.exp(logs.mean())), half_life_spread=float(np.exp(spread)))


def estimate_log_time_scales(series: EncodedSeries, timing: Timing) -> FloatArray:
    """Return a first estimate of each subject's log speed, (subjects,), relative to the cohort of `timing`."""
    return np.asarray(np.nan_to_num(np.log(timing.half_life / estimate_half_lives(series, np.arange(len(series))))))


def compute_time_scales(model: HierarchicalModel, codes: FloatArray) -> FloatArray:
    """Return the factor on the field, (rows,), for `codes`, (rows, code size); 1 if `model` has no time scales."""
    name = f"model/{TIME_SCALE_WEIGHT}"
    if name not in model.specs:
        return np.ones(len(codes))
    return np.exp(model.expand_codes(to_float32_tensor(codes))[name][:, 0].double().numpy())
