"""Plots of one subject's true series with a generated series or a forecast."""

from __future__ import annotations  # otherwise `inspect.signature` evaluates names imported under TYPE_CHECKING

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from hdsr_core.analysis.plots.style import GENERATED_COLOR, TRUE_COLOR, add_legend, get_or_create_axes, set_axis_labels
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import compute_elapsed_times
from hdsr_core.data.schema import MONTHLY_CLOCKS, SECONDS_PER_DAY, CohortSchema
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.metrics.exact_times import compute_mean_interval, interpolate_evenly
from hdsr_core.metrics.protocol import MAX_SPECTRUM_STEPS
from hdsr_core.metrics.spectra import DEFAULT_SMOOTHING_BINS, compute_power_spectrum
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.validation import validate_integer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MAX_PLOTTED_SAMPLES = 10**9


def series(
    true: Any, generated: Any, subject: Any = None, channel: Any = None, *, steps: int = 1000, ax: Axes | None = None
) -> Axes:
    """Draw a true and a generated series over time, each from its own start, and return the axes.

    Args:
        true: Like `generated`, any data that `Estimator.fit` takes. A subject's segments are concatenated.
        subject: A subject's name; by default the first that both have.
        channel: A channel's name; by default the first that the subject has.
        steps: The number of initial samples to draw.
        ax: The axes to draw into; by default those of a new figure.
    """
    true_cohort, generated_cohort = _select_subject_pair(true, generated, subject)
    steps = validate_integer("steps", steps, 1, _MAX_PLOTTED_SAMPLES)
    channel_index = _get_channel_index(true_cohort, channel)
    unit_size, unit_name = select_time_unit(true_cohort.schema)
    traces = _extract_traces(true_cohort, generated_cohort, channel_index, steps)
    curves = [(times / unit_size, values) for times, values in traces]
    ax = get_or_create_axes(ax)
    _draw_line_pair(ax, curves, linewidth=1)
    x_label = f"{unit_name} from the start"
    return set_axis_labels(ax, x_label, true_cohort.channels[channel_index], true_cohort.subjects[0])


def attractor(
    true: Any,
    generated: Any,
    subject: Any = None,
    channels: Sequence[str] | None = None,
    *,
    steps: int = 5000,
    ax: Axes | None = None,
) -> Axes:
    """Draw the phase portraits of a true and a generated series, and return the axes.

    Args:
        true: Like `generated`, as for `series`. Either may be None, to draw the two into separate axes.
        subject: Like `ax`, as for `series`.
        channels: Two names; by default the first and the last. A single channel is drawn against a delayed copy.
        steps: The number of final samples to draw.
    """
    cohorts = _select_subject_pair(
        generated if true is None else true, true if generated is None else generated, subject
    )
    cohorts = _interpolate_portrait_pair(*cohorts)
    true_cohort = cohorts[0]
    names = true_cohort.channels
    steps = validate_integer("steps", steps, 2, _MAX_PLOTTED_SAMPLES)
    default_names = [names[index] for index in _find_observed_channels(true_cohort)[[0, -1]]]
    requested_names = dict.fromkeys(default_names if channels is None else np.atleast_1d(channels).tolist())
    channel_indices = [_get_channel_index(true_cohort, name) for name in requested_names]
    if len(channel_indices) not in (1, 2):
        raise OptionError(f"`channels` has {len(channel_indices)} names.", fix="name one or two channels.")
    lag = 0 if len(channel_indices) == 2 else select_embedding_lag(true_cohort.values[-steps:, channel_indices[0]])
    curves: list[tuple[FloatArray, FloatArray] | None] = []
    for argument, cohort in zip((true, generated), cohorts, strict=True):
        break_indices = np.repeat(cohort.offsets[1:-1], max(lag, 1))
        values = np.insert(cohort.values[:, channel_indices], break_indices, np.nan, axis=0)[-steps:]
        curves.append(None if argument is None else (values[lag:, 0], values[: max(len(values) - lag, 0), -1]))
    ax = get_or_create_axes(ax)
    _draw_line_pair(ax, curves, linewidth=0.5, alpha=0.8)
    y_label = format_lagged_name(names[channel_indices[-1]], lag)
    return set_axis_labels(ax, names[channel_indices[0]], y_label, true_cohort.subjects[0])


def spectrum(true: Any, generated: Any, subject: Any = None, channel: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the smoothed power spectra of two series, truncated to the same length, and return the axes.

    A series with exact times or a shorter interval is first interpolated at the longer mean interval of the two.

    Args:
        true: Like `generated`, `subject`, `channel` and `ax`, as for `series`.
    """
    true_cohort, generated_cohort = _select_subject_pair(true, generated, subject)
    channel_index = _get_channel_index(true_cohort, channel)
    unit_size, unit_name = select_time_unit(true_cohort.schema)
    traces = _extract_traces(true_cohort, generated_cohort, channel_index, MAX_SPECTRUM_STEPS)
    if true_cohort.has_exact_times:  # interpolation removes power, so both series must have the same gaps
        (true_times, _), (times, values) = traces
        shared_times = true_times[true_times <= max(times[-1], true_times[0])]
        traces[1] = (shared_times, np.interp(shared_times, times, values))
    interval = max(compute_mean_interval(times) for times, _ in traces)
    frequencies, *powers = compute_paired_spectra(*(_resample_trace(*trace, interval) for trace in traces))
    ax = get_or_create_axes(ax)
    _draw_line_pair(ax, [(frequencies * unit_size / interval, power) for power in powers])
    ax.set_yscale("log")
    y_label = f"share of power in {true_cohort.channels[channel_index]}"
    return set_axis_labels(ax, f"frequency, in 1/{unit_name}", y_label, true_cohort.subjects[0])


def forecast(
    true: Any,
    predicted: Cohort,
    subject: Any = None,
    channel: Any = None,
    *,
    past: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a forecast with its prediction interval, after its context, and return the axes.

    Args:
        true: The context of the forecast. Samples that extend into the horizon are drawn too.
        predicted: The result of `Estimator.forecast`.
        subject: Like `channel` and `ax`, as for `series`.
        past: The length of the context to draw, in sampling intervals; by default three times the horizon.
    """
    if not isinstance(predicted, Cohort) or predicted.lower is None:
        raise DataError(
            "`predicted` is not a forecast: it has no prediction interval.",
            fix="give the data, then `model.forecast(...)`.",
        )
    context, prediction = _select_subject_pair(true, predicted, subject)
    channel_index = _get_channel_index(context, channel)
    unit_size, unit_name = select_time_unit(prediction.schema)
    dt = prediction.schema.dt
    times = context.times * (dt / context.schema.dt if context.schema == CohortSchema() else 1)
    is_visible = np.repeat(context.trials == context.trials[-1], np.diff(context.offsets))
    past_times = times[is_visible & (times < prediction.times[0] - (0 if context.has_exact_times else dt / 1000))]
    origin = past_times[-1] if len(past_times) else prediction.times[0] - dt
    span = 3 * (prediction.times[-1] - origin)
    if past is not None:
        span = dt * validate_integer("past", past, 0, _MAX_PLOTTED_SAMPLES)
    is_visible &= (times > origin - span + dt / 2) & (times < prediction.times[-1] + dt / 2)
    if context.has_exact_times:
        is_visible &= ~np.isnan(context.values[:, channel_index])
    x = (prediction.times - origin) / unit_size
    bounds = (prediction.lower, prediction.upper)
    lower, upper = (bound.values[:, channel_index] for bound in bounds if bound is not None)
    band_x = x if len(x) > 1 else x + np.array([-0.25, 0.25]) * dt / unit_size  # one step would have zero width
    ax = get_or_create_axes(ax)
    band = ax.fill_between(band_x, lower, upper, color=GENERATED_COLOR, alpha=0.2, linewidth=0)
    context_x = (times[is_visible] - origin) / unit_size
    true_line = _draw_line(ax, context_x, context.values[is_visible, channel_index], color=TRUE_COLOR)
    mean_line = _draw_line(ax, x, prediction.values[:, channel_index], color=GENERATED_COLOR)
    add_legend(ax, [("true", true_line), ("forecast", mean_line), ("interval", band)])
    return set_axis_labels(ax, f"{unit_name} ahead", context.channels[channel_index], context.subjects[0])


def compute_paired_spectra(true: FloatArray, generated: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the positive frequencies, in cycles per sample, and both normalised spectra, averaged over channels.

    Both series are (time, channels). A value that is missing in either is masked in both.
    """
    step_count = min(len(true), len(generated), MAX_SPECTRUM_STEPS)
    is_missing = np.isnan(true[:step_count]) | np.isnan(generated[:step_count])
    smoothing = min(DEFAULT_SMOOTHING_BINS, step_count / 200)
    true_power, generated_power = (
        compute_power_spectrum(np.where(is_missing, np.nan, values[:step_count]), smoothing=smoothing).mean(1)[1:]
        for values in (true, generated)
    )
    return np.fft.rfftfreq(step_count)[1:], true_power, generated_power


def select_embedding_lag(x: FloatArray) -> int:
    """Return the first lag at which the autocorrelation of `x`, (time,), is below 0.5, or 1 if there is none."""
    observed = x[~np.isnan(x)]
    centered = np.nan_to_num(x - observed.mean()) if len(observed) else observed
    lags = range(1, min(len(x) // 4, 1000))
    return next((lag for lag in lags if centered[lag:] @ centered[:-lag] < 0.5 * centered @ centered), 1)


def format_lagged_name(channel: str, lag: int) -> str:
    """Return the axis label of `channel`, delayed by `lag` samples."""
    return f"{channel}, lag {lag}" if lag else channel


def _select_subject_pair(true: Any, generated: Any, subject: Any) -> tuple[Cohort, Cohort]:
    """Return both as one-subject cohorts with the same channels. An unnamed `true` takes the names of `generated`."""
    true_cohort = coerce_to_cohort(true)
    generated_cohort = coerce_to_cohort(generated)
    names = generated_cohort.subjects
    if true_cohort.subjects == tuple(map(str, range(len(names)))) and not set(true_cohort.subjects) <= set(names):
        true_cohort = attrs.evolve(true_cohort, subjects=names)
    if subject is None:
        subject = next((name for name in names if name in true_cohort), names[0])
    return true_cohort.select([subject]).match(generated_cohort.channels), generated_cohort.select([subject])


def _extract_traces(
    true: Cohort, generated: Cohort, channel_index: int, max_length: int
) -> list[tuple[FloatArray, FloatArray]]:
    """Return the elapsed times and the values of a channel in each cohort. Data without times take the other's `dt`."""
    traces: list[tuple[FloatArray, FloatArray]] = []
    for cohort, other in ((true, generated), (generated, true)):
        values = cohort.values[:max_length, channel_index]
        times = compute_elapsed_times(cohort, np.arange(len(values)))
        if cohort.schema.is_sample_index and not other.has_exact_times:
            times *= other.schema.dt
        is_kept = ~np.isnan(values) | (not cohort.has_exact_times) | np.isnan(values).all()
        traces.append((times[is_kept], values[is_kept]))  # at exact times, a NaN may be another channel's sample
    return traces


def _resample_trace(times: FloatArray, values: FloatArray, interval: float) -> FloatArray:
    """Return `values` at multiples of `interval`, (time, 1): unchanged, with any NaN, if they are there already."""
    if np.allclose(np.diff(times), interval, 0.02, 0):
        return values[:, None]
    return interpolate_evenly(values[:, None], times, interval, MAX_SPECTRUM_STEPS)


def _interpolate_portrait_pair(true: Cohort, generated: Cohort) -> tuple[Cohort, Cohort]:
    """Return both one-subject cohorts at the interval of `generated` if one has exact times, and else unchanged.

    A delayed copy then has one delay, and channels that are sampled at different times form points.
    """
    if not (true.has_exact_times or generated.has_exact_times):
        return true, generated

    def interpolate_cohort(cohort: Cohort) -> Cohort:
        segments = [
            interpolate_evenly(cohort.values[start:stop], cohort.times[start:stop], interval, 100 * (stop - start))
            for start, stop in itertools.pairwise(cohort.offsets)
        ]
        return Cohort.from_arrays([segments], subjects=cohort.subjects, channels=cohort.channels)

    interval = generated.schema.dt
    return interpolate_cohort(true), interpolate_cohort(generated)


def _find_observed_channels(cohort: Cohort) -> IntArray:
    """Return the indices of the channels that have a value; of all channels if none has."""
    is_observed = ~np.isnan(cohort.values).all(0)
    return np.flatnonzero(is_observed | ~is_observed.any())


def _get_channel_index(cohort: Cohort, channel: Any) -> int:
    if channel is not None and str(channel) not in cohort.channels:
        raise DataError(f"There is no channel {channel!r}.", fix=suggest_name(channel, cohort.channels))
    return int(_find_observed_channels(cohort)[0]) if channel is None else cohort.channels.index(str(channel))


def select_time_unit(schema: CohortSchema) -> tuple[float, str]:
    """Return the size, in the time unit of `schema`, and the name of a unit that suits its sampling interval."""
    if schema.clock == "stamps":
        return (1, "s") if schema.dt < 60 else (3600, "hours") if schema.dt < 7200 else (SECONDS_PER_DAY, "days")
    if schema.clock in MONTHLY_CLOCKS:
        return 1, "months"
    return (schema.beeps, "days") if schema.clock == "counters" else (1, schema.time[0])


def _draw_line(ax: Axes, x: FloatArray, y: FloatArray, **style: Any) -> Line2D:
    """Draw and return a line, with a marker at each isolated sample, which would otherwise be invisible."""
    is_finite = np.pad(np.isfinite(x) & np.isfinite(y), 1)
    is_isolated = is_finite[1:-1] & ~is_finite[:-2] & ~is_finite[2:]
    if is_isolated.any():
        style |= {"marker": ".", "markersize": 3, "markevery": is_isolated.tolist()}
    return ax.plot(x, y, **style)[0]


def _draw_line_pair(ax: Axes, curves: Sequence[tuple[FloatArray, FloatArray] | None], **style: Any) -> None:
    """Draw the true and the generated (x, y) curve, with a legend if neither is None."""
    entries = [
        (name, _draw_line(ax, *curve, color=color, **style))
        for name, color, curve in zip(("true", "generated"), (TRUE_COLOR, GENERATED_COLOR), curves, strict=True)
        if curve is not None
    ]
    if len(entries) > 1:
        add_legend(ax, entries)
