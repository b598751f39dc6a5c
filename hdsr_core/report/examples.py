"""Charts of the best, a typical and the worst subject, each with its true and a generated series."""

from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.analysis.plots.time_series import compute_paired_spectra, format_lagged_name, select_embedding_lag
from hdsr_core.data.schema import CohortSchema
from hdsr_core.estimator import Estimator
from hdsr_core.metrics.exact_times import compute_mean_interval
from hdsr_core.report.charts import Axis, Chart
from hdsr_core.report.trajectories import TrajectoryPair, select_channel_indices

MAX_TRACE_POINTS = 400
"""More points would not be resolved at the width of the page."""

MAX_PORTRAIT_POINTS = 3 * MAX_TRACE_POINTS


@attrs.frozen(kw_only=True)
class SubjectExample:
    """The report's section on one subject. If anonymous, it has no `name`, `traces` or `phase_portrait`."""

    rank: str
    name: str
    error_ratio: float
    flag_reason: str
    scores: dict[str, Any]
    traces: list[Chart]
    phase_portrait: Chart | None
    spectrum: Chart | None


def select_example_subjects(model: Estimator, subjects: tuple[str, ...]) -> dict[str, str]:
    """Return a subject name per rank, by error ratio or, if none has one, by one-step MSE; flagged ones last."""
    errors = model.diagnostics["misfit"].loc[list(subjects)].dropna()
    if errors.empty:
        errors = pd.Series(model.fitted.own.variance.mean(1), model.subjects).loc[list(subjects)]
    names = model.diagnostics["flagged"].loc[errors.sort_values(kind="stable").index].sort_values(kind="stable").index
    if len(names) == 1:
        return {"Only": names[0]}
    if len(names) == 2:
        return {"Best": names[0], "Worst": names[-1]}
    return {"Best": names[0], "Typical": names[len(names) // 2], "Worst": names[-1]}


def build_example(
    model: Estimator, rank: str, name: str, pair: TrajectoryPair, flag_reason: str, *, anonymous: bool
) -> SubjectExample:
    """Return the scores and charts of the subject `name`, whose `flag_reason` is empty unless it is flagged."""
    diagnostics = model.diagnostics.iloc[model.fitted.get_subject_index(name)]
    channels = [model.channels[index] for index in select_channel_indices(model.fitted, name)]
    stride = model.fitted.preprocessor.options.stride
    return SubjectExample(
        rank=rank,
        name="" if anonymous else name,
        error_ratio=float(diagnostics["misfit"]),
        flag_reason=flag_reason,
        scores=pair.compute_scores(),
        traces=[] if anonymous else _build_trace_charts(pair, channels, model.fitted.schema, stride),
        phase_portrait=None if anonymous else _build_phase_portrait(pair.interpolate_evenly(), channels, stride),
        spectrum=_build_spectrum_chart(pair.interpolate_evenly(), model.fitted.schema),
    )


def get_time_unit_name(schema: CohortSchema) -> str:
    """Return the singular name of the unit of `schema.dt`, to which the analyses' rates refer."""
    return {"stamps": "second", "numbers": "time unit", "counters": "time unit"}.get(schema.clock, "month")


def get_sampling_interval(schema: CohortSchema) -> tuple[float, str]:
    """Return the time between samples, and the singular name of its unit."""
    if schema.clock == "counters" or (schema.clock == "numbers" and schema.dt == 1 and schema.sampling == "grid"):
        return schema.dt, "sample"
    if schema.clock != "stamps":
        return schema.dt, "time unit" if schema.clock == "numbers" else "month"
    return (schema.dt, "second") if schema.dt < 60 else (schema.dt / 3600, "hour")


def _build_trace_charts(pair: TrajectoryPair, channels: list[str], schema: CohortSchema, stride: int) -> list[Chart]:
    """Return one chart per channel, of both series over time."""
    samples = slice(0, MAX_TRACE_POINTS * stride, stride)
    interval, unit_name = get_sampling_interval(schema)
    steps = np.arange(len(pair.true)) if pair.times is None else pair.times / schema.dt
    times = steps[samples] * interval
    has_breaks = pair.first_segment_length < min(len(pair.true), samples.stop)
    x = Axis.from_values(f"{unit_name}s, without the breaks" if has_breaks else f"{unit_name}s", times, margin=0)
    charts = []
    for name, true, generated in zip(channels, pair.true[samples].T, pair.generated[samples].T, strict=True):
        is_drawn = ~np.isnan(true) | (pair.times is None)  # at exact times, a NaN may be another channel's sample
        y = Axis.from_values(name, true, generated)
        charts.append(Chart.from_curves(x, y, true=(times[is_drawn], true[is_drawn]), generated=(times, generated)))
    return charts


def _build_phase_portrait(pair: TrajectoryPair, channels: list[str], stride: int) -> Chart:
    """Return a chart of the first channel against the last or, if there is only one, against a delayed copy."""
    lag = select_embedding_lag(pair.true[:, 0]) if len(channels) == 1 and len(pair.true) > 1 else 0
    true, generated = (
        (values[lag::stride, 0][:MAX_PORTRAIT_POINTS], values[: len(values) - lag : stride, -1][:MAX_PORTRAIT_POINTS])
        for values in (pair.true, pair.generated)
    )
    x = Axis.from_values(channels[0], true[0], generated[0])
    y = Axis.from_values(format_lagged_name(channels[-1], lag), true[1], generated[1])
    return Chart.from_curves(x, y, true=true, generated=generated)


def _build_spectrum_chart(pair: TrajectoryPair, schema: CohortSchema) -> Chart | None:
    """Return a log-log chart of both spectra; None if the true series is short or constant, or the other not finite."""
    if len(pair.true) < 32 or not np.isfinite(pair.generated).all():
        return None
    cycles_per_sample, true_power, generated_power = compute_paired_spectra(pair.true, pair.generated)
    if not true_power.any():
        return None
    interval, unit_name = get_sampling_interval(schema)
    if pair.times is not None:
        interval *= compute_mean_interval(pair.times) / schema.dt
    frequencies = cycles_per_sample / interval
    max_power = 2 * max(float(true_power.max()), float(generated_power.max()))
    min_power = max(min(float(true_power.min()), max_power / 100), max_power / 1e5)
    x = Axis(f"cycles per {unit_name}", frequencies[0], frequencies[-1], is_logarithmic=True)
    y = Axis("share of power", min_power, max_power, is_logarithmic=True)
    return Chart.from_curves(x, y, true=(frequencies, true_power), generated=(frequencies, generated_power))
