"""Bifurcation diagrams along a line in feature space."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from hdsr_core.analysis.autonomous_map import MAX_STEPS, AutonomousMapBatch, compute_transient_steps
from hdsr_core.errors import DataError, OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.validation import validate_integer

MAX_MARKS_PER_POSITION = 100

_FIXED_POINT_TOLERANCE = 1e-3
"""A trajectory has converged if the range of its second half is below this fraction of the channel's scale."""


def bifurcation(
    model: Estimator,
    start: Any,
    stop: Any,
    *,
    channel: str | None = None,
    points: int = 100,
    steps: int | None = None,
    marks: Literal["peaks", "samples"] = "peaks",
    inputs: Any = "mean",
) -> pd.DataFrame:
    """Compute a bifurcation diagram of the noise-free map, for virtual subjects on a line in feature space.

    Args:
        model: A fitted estimator.
        start: The first end of the line: a subject's name as a string, or a point of the feature space.
        stop: The other end, in either form.
        channel: The recorded channel; by default the first.
        points: The number of evenly spaced virtual subjects.
        steps: The recorded model steps, after a transient of equal length. By default derived from the time scale.
        marks: "peaks" records local maxima, which suit a smooth signal; "samples" records all values, which suit a map.
        inputs: The constant value of any inputs: "mean", or a mapping from names to numbers.

    Returns:
        One row per mark: its `position`, from 0 at `start` to 1 at `stop`; its `value` in the data's units; its
        `kind`; and the features there. The kind is "peak" or "sample"; or, in a position's only row, "rest" (a fixed
        point), "unsettled" (not converged, and without a peak) or "diverged" (the trajectory left the range of the
        data; the value is NaN). `attrs["channel"]` names the channel.
    """
    channel = model.channels[0] if channel is None else channel
    if channel not in model.channels:
        raise DataError(f"The model has no channel {channel!r}.", fix=suggest_name(channel, model.channels))
    if marks not in ("peaks", "samples"):
        raise OptionError(f"marks is {marks!r}.", fix=suggest_name(marks, ("peaks", "samples")))
    steps = compute_transient_steps(model.fitted) if steps is None else validate_integer("steps", steps, 10, MAX_STEPS)
    positions = np.linspace(0, 1, validate_integer("points", points, 2, 10_000))
    channel_index = model.channels.index(channel)
    start_point = _resolve_endpoint(model, "start", start)
    stop_point = _resolve_endpoint(model, "stop", stop)
    line = np.outer(1 - positions, start_point) + np.outer(positions, stop_point)
    interpolated = model.at(line).fitted
    elements_per_subject = 2 * steps * interpolated.model.problem.latent
    results = []
    with configure_execution():
        for batch in AutonomousMapBatch.iterate_batches(interpolated, np.arange(points), inputs, elements_per_subject):
            states = batch.simulate_latent_states(steps, steps)
            trajectories = batch.decode_to_data_units(states)[..., channel_index]
            scales = batch.subject_table.scale[:, channel_index]
            for x, scale, diverged in zip(trajectories, scales, batch.is_out_of_bounds(states).any(1), strict=True):
                results.append(("diverged", np.full(1, np.nan)) if diverged else _extract_marks(x, scale, marks))
    kinds, values = zip(*results, strict=True)
    point_indices = np.repeat(np.arange(points), [len(point_values) for point_values in values])
    table = pd.DataFrame(
        {"position": positions[point_indices], "value": np.concatenate(values), "kind": np.array(kinds)[point_indices]}
    )
    table = table.join(pd.DataFrame(line[point_indices], columns=model.features.columns))
    table.attrs["channel"] = channel
    return table


def _resolve_endpoint(model: Estimator, parameter_name: str, endpoint: Any) -> FloatArray:
    """Return the features, (features,), of `endpoint`: a subject's name or a point."""
    if isinstance(endpoint, str):
        points = model.features.iloc[[model.fitted.get_subject_index(endpoint)]]
    else:
        points = model.at(endpoint).features
    if len(points) != 1:
        raise DataError(f"`{parameter_name}` has {len(points)} points.", fix="give one point, or a subject's name.")
    return np.asarray(points.to_numpy()[0])


def _extract_marks(x: FloatArray, scale: float, marks: str) -> tuple[str, FloatArray]:
    """Return the kind and the values of the marks of one channel's trajectory `x`, (time,)."""
    if np.ptp(x[len(x) // 2 :]) < _FIXED_POINT_TOLERANCE * scale:
        return "rest", x[-1:].copy()
    if marks == "samples":
        return "sample", x[-MAX_MARKS_PER_POSITION:].copy()
    peaks = find_peaks(x)
    return ("peak", peaks[-MAX_MARKS_PER_POSITION:]) if len(peaks) else ("unsettled", x[-1:].copy())


def find_peaks(x: FloatArray) -> FloatArray:
    """Return the local maxima of `x`, (time,). Each is interpolated by a parabola, since it lies between samples."""
    indices = 1 + np.flatnonzero((x[1:-1] > x[:-2]) & (x[1:-1] >= x[2:]))
    left, center, right = (x[indices + offset] for offset in (-1, 0, 1))
    return np.asarray(center + (right - left) ** 2 / (8 * (2 * center - left - right)))
