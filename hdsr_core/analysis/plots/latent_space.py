"""Plots of one subject's latent space: its estimated states, and the flow field of its model."""

from __future__ import annotations  # otherwise `inspect.signature` evaluates names imported under TYPE_CHECKING

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from hdsr_core.analysis.flow_slices import compute_flow_slice
from hdsr_core.analysis.orbits import fixed_points
from hdsr_core.analysis.plots.style import (
    GENERATED_COLOR,
    PALETTE,
    TRUE_COLOR,
    add_legend,
    get_or_create_axes,
    set_axis_labels,
)
from hdsr_core.analysis.plots.time_series import select_time_unit
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.schema import make_default_names
from hdsr_core.errors import OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.prediction.alignment import align_known_subjects
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.ragged import find_run_starts
from hdsr_core.utils.validation import validate_integer

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

_DEFAULT_COORDINATE_COUNT = 3
_MAX_TRAJECTORY_SAMPLES = 5000


def states(
    model: Estimator,
    data: Any,
    subject: Any = None,
    coordinates: Sequence[str] | None = None,
    *,
    steps: int = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Draw a subject's smoothed latent states over time, with 90% bands, and return the axes.

    Trials are overlaid, each from its own start.

    Args:
        model: A fitted estimator.
        data: Series of its subjects; see `Estimator.estimate_states`.
        subject: A subject's name; by default the first of `data`.
        coordinates: Up to 8 names, such as "z0"; by default the first three.
        steps: The number of initial samples to draw.
        ax: The axes to draw into; by default those of a new figure.
    """
    steps = validate_integer("steps", steps, 1)
    names = make_default_names(model.fitted.model.problem.latent, "z")
    indices = _select_coordinates(coordinates, names, _DEFAULT_COORDINATE_COUNT, len(PALETTE))
    estimate = model.estimate_states(_select_subject(model, data, subject))
    assert estimate.lower is not None and estimate.upper is not None
    unit_size, unit_name = select_time_unit(estimate.schema)
    is_trial_start = find_run_starts(estimate.trials)
    origins = estimate.starts[is_trial_start][is_trial_start.cumsum() - 1]
    times = _split_segments(estimate, estimate.times - np.repeat(origins, np.diff(estimate.offsets)), steps) / unit_size
    mean, lower, upper = (
        _split_segments(each, each.values, steps) for each in (estimate, estimate.lower, estimate.upper)
    )
    band_opacity = 0.25 / np.sqrt(np.count_nonzero(is_trial_start[estimate.offsets[:-1] < steps]))
    ax = get_or_create_axes(ax)
    entries = []
    for index, color in zip(indices, PALETTE, strict=False):
        ax.fill_between(times, lower[:, index], upper[:, index], color=color, alpha=band_opacity, linewidth=0)
        entries.append((names[index], ax.plot(times, mean[:, index], color=color, linewidth=1)[0]))
    add_legend(ax, entries)
    return set_axis_labels(ax, f"{unit_name} from the start", "state, in standardised units", estimate.subjects[0])


def flow_field(
    model: Estimator,
    subject: Any = None,
    coordinates: Sequence[str] | None = None,
    *,
    data: Any = None,
    inputs: Any = "mean",
    ax: Axes | None = None,
) -> Axes:
    """Draw the streamlines of a subject's noise-free dynamics in two coordinates, and return the axes.

    The rest of the state follows those two, by a linear regression along a simulated trajectory. With one coordinate,
    its rate of change is drawn against its value. Fixed points are marked if the coordinates are all the channels.

    Args:
        model: A fitted estimator.
        subject: A subject's name; by default the first.
        coordinates: One or two names; by default the first two. A latent coordinate that is a channel has the channel's
            name and units. The others are named as by `Estimator.estimate_states`.
        data: Series that include the subject, whose smoothed trajectory is then drawn too.
        inputs: The constant value of any inputs: "mean", or a mapping from names to numbers.
        ax: The axes to draw into; by default those of a new figure.
    """
    fitted = model.fitted
    subject_index = 0 if subject is None else fitted.get_subject_index(subject)
    subject = fitted.subjects[subject_index]
    channels = fitted.channels if fitted.model.config.obs.direct else ()
    names = (*channels, *make_default_names(fitted.model.problem.latent, "z")[len(channels) :])
    indices = _select_coordinates(coordinates, names, 2, 2)
    scale_names = (*fitted.coordinate_names[: len(channels)], *names[len(channels) :])
    labels = [scale_names[index] for index in indices]
    trajectory = None
    if data is not None:
        estimate = model.estimate_states(_select_subject(model, data, subject))
        trajectory = _split_segments(estimate, estimate.values[:, indices], _MAX_TRAJECTORY_SAMPLES)
    with configure_execution():
        flow = compute_flow_slice(fitted, subject_index, indices, inputs, trajectory)
    unit_size, unit_name = select_time_unit(fitted.schema)
    rates = flow.rates * unit_size
    ax = get_or_create_axes(ax)
    entries: list[tuple[str, Artist]] = []
    if len(indices) == 1:
        ax.axhline(0, color=TRUE_COLOR, linewidth=0.5)
        ax.plot(flow.axes[0], rates[:, 0], color=PALETTE[0])
    else:
        ax.streamplot(flow.axes[0], flow.axes[1], rates[..., 0].T, rates[..., 1].T, color=PALETTE[4], linewidth=0.8)
    if trajectory is not None:
        points = trajectory * flow.scales + flow.offsets
        style: dict[str, Any] = {"linewidth": 0.5} if len(indices) == 2 else {"linestyle": "", "marker": "|"}
        entries.append(("data", ax.plot(*_pad_to_plane(points), color=TRUE_COLOR, alpha=0.6, **style)[0]))
    if set(labels) == set(fitted.channels):
        orbits = fixed_points(model, subject, inputs=inputs)
        for is_stable, name, fill in ((True, "stable point", GENERATED_COLOR), (False, "unstable point", "white")):
            points = orbits.loc[orbits["stable"] == is_stable, labels].to_numpy(float)
            points = points[((points >= flow.axes[:, 0]) & (points <= flow.axes[:, -1])).all(1)]
            if len(points):
                markers = ax.plot(*_pad_to_plane(points), "o", color=GENERATED_COLOR, markerfacecolor=fill, zorder=3)
                entries.append((name, markers[0]))
    if entries:
        add_legend(ax, entries)
        cast("Legend", ax.get_legend()).set_loc("upper right")  # the automatic location may cover a fixed point
    y_label = labels[1] if len(labels) == 2 else f"rate of change of {labels[0]}, in 1/{unit_name}"
    return set_axis_labels(ax, labels[0], y_label, subject)


def _select_subject(model: Estimator, data: Any, subject: Any) -> Cohort:
    cohort = align_known_subjects(model.fitted, data)
    return cohort.select([cohort.subjects[0] if subject is None else subject])


def _select_coordinates(requested: Any, names: tuple[str, ...], default_count: int, max_count: int) -> list[int]:
    """Return the distinct indices in `names` of the `requested` ones, or the first `default_count` for None."""
    selected = list(dict.fromkeys(names[:default_count] if requested is None else np.atleast_1d(requested).tolist()))
    for name in selected:
        if name not in names:
            raise OptionError(f"The model has no coordinate {name!r}.", fix=suggest_name(name, names))
    if not 1 <= len(selected) <= max_count:
        raise OptionError(f"`coordinates` has {len(selected)} names.", fix=f"give 1 to {max_count}.")
    return [names.index(name) for name in selected]


def _split_segments(cohort: Cohort, values: FloatArray, sample_count: int) -> FloatArray:
    """Return the first `sample_count` rows of `values`, with a row of NaN between the segments of `cohort`."""
    breaks = cohort.offsets[1:-1]
    return np.insert(values[:sample_count], breaks[breaks < sample_count], np.nan, 0)


def _pad_to_plane(points: FloatArray) -> FloatArray:
    """Return `points`, (points, 1 or 2), as (2, points); a missing second coordinate is 0."""
    return np.pad(points, ((0, 0), (0, 2 - points.shape[1]))).T
