"""The report's charts of one subject's samples, with the smoothed series and its band."""

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.estimator import Estimator
from hdsr_core.preprocessing import subsampling
from hdsr_core.report.charts import Axis, Chart
from hdsr_core.report.examples import get_sampling_interval
from hdsr_core.report.trajectories import select_channel_indices

MAX_SMOOTHED_STEPS = 150
"""With more steps, the band would not be resolved at the width of the page."""


def build_smoothed_charts(model: Estimator, cohort: Cohort, subject: str) -> list[Chart]:
    """Return one chart per plotted channel, of the beginning of the series of `subject`."""
    stride = model.fitted.preprocessor.options.stride
    excerpt = subsampling.extract_excerpts(cohort.select([subject]), subsampling.MAX_SUBJECT_VALUES)
    observed_rows = np.flatnonzero(~np.isnan(excerpt.values).all(1))
    if not len(observed_rows):
        return []
    first_row = observed_rows[0]
    tail_count = (observed_rows >= first_row + MAX_SMOOTHED_STEPS * stride).sum()
    if tail_count:
        excerpt = excerpt.split(tail_count / len(observed_rows))[0]
    smoothed = model.estimate_observations(excerpt)
    assert smoothed.lower is not None and smoothed.upper is not None

    rows = np.arange(len(excerpt.values))[first_row : first_row + MAX_SMOOTHED_STEPS * stride : stride]
    interval, unit_name = get_sampling_interval(excerpt.schema)
    has_breaks = len(excerpt.owners) > 1
    steps = rows if has_breaks else excerpt.compute_times(rows) / excerpt.schema.dt
    times = (steps - steps[0]) * (1.0 if has_breaks else interval)
    x = Axis.from_values("samples, without the breaks" if has_breaks else f"{unit_name}s", times, margin=0.005)
    charts = []
    for index in select_channel_indices(model.fitted, subject):
        samples, mean, lower, upper = (
            series.values[rows, index] for series in (excerpt, smoothed, smoothed.lower, smoothed.upper)
        )
        y = Axis.from_values(cohort.channels[index], samples, lower, upper)
        band = (np.concatenate([times, times[::-1]]), np.concatenate([lower, upper[::-1]]))
        chart = Chart.from_curves(x, y, band=band, generated=(times, mean))
        charts.append(chart.add_points("samples", times, samples))
    return charts
