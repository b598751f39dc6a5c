"""The plot of a network of the channels."""

from __future__ import annotations  # otherwise `inspect.signature` evaluates names imported under TYPE_CHECKING

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdsr_core.analysis.networks.network import estimate_network
from hdsr_core.analysis.plots.style import GENERATED_COLOR, PALETTE, TRUE_COLOR, add_legend, get_or_create_axes
from hdsr_core.estimator import Estimator
from hdsr_core.utils.array_types import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POSITIVE_COLOR = PALETTE[0]
_NEGATIVE_COLOR = GENERATED_COLOR
_MAX_LABELLED_EDGES = 16
_MAX_LINE_WIDTH = 4.0
_CURVATURE = 0.15


def network(
    model: Estimator,
    kind: str = "temporal",
    subject: object = None,
    *,
    lag: float = 1,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the edges of `analysis.estimate_network` whose interval excludes 0, and return the axes.

    Colour shows an edge's sign, and width its size. Temporal edges are arrows; a loop is a channel's own inertia.

    Args:
        model: A fitted estimator.
        kind: "temporal", "contemporaneous" or "between".
        subject: The name of a subject; by default the population.
        lag: As for `analysis.estimate_network`: in samples, or with exact times in the data's time unit.
        level: The confidence level of the intervals.
        ax: The axes to draw into; by default those of a new figure.
    """
    table = estimate_network(model, kind, subject, lag=lag, level=level)
    ax = draw_network(table, get_or_create_axes(ax), is_directed=kind == "temporal")
    name = "Between-subject" if kind == "between" else kind.capitalize()
    title = f"{name} network" + ("" if subject is None else f" of {subject}") + ("" if lag == 1 else f", lag {lag:g}")
    ax.set_title(title, parse_math=False)
    ax.set_xlabel(f"Edges whose {100 * level:g}% interval excludes 0", color=TRUE_COLOR, fontsize="small")
    return ax


def draw_network(table: pd.DataFrame, ax: Axes, *, is_directed: bool) -> Axes:
    """Draw a result of `estimate_network` into `ax`, with the channels on a circle, and return `ax`."""
    from matplotlib.lines import Line2D

    channels = list(table.index.unique("to"))
    count = len(channels)
    estimates = table["estimate"].to_numpy().reshape(count, count)
    is_drawn = ((table["lower"] > 0) | (table["upper"] < 0)).to_numpy().reshape(count, count)
    is_drawn = is_drawn if is_directed else np.triu(is_drawn, 1)
    angles = np.pi * (count == 2) / 2 + np.pi / 2 - 2 * np.pi * np.arange(count) / count
    positions = np.column_stack([np.cos(angles), np.sin(angles)])
    radius = min(0.11, 1.2 / count)
    has_labels = is_drawn.sum() <= _MAX_LABELLED_EDGES
    for index, channel in enumerate(channels):
        has_loop = is_drawn[index, index]
        text = f"{channel}\n{estimates[index, index]:.2g}" if has_labels and has_loop else channel
        _draw_node(ax, text, positions[index], radius, label_distance=(3.2 if has_loop else 1.5) * radius)

    largest = abs(estimates[is_drawn]).max(initial=1e-300)
    for to, source in sorted(np.argwhere(is_drawn).tolist(), key=lambda edge: abs(estimates[*edge])):
        value = estimates[to, source]
        if to == source:
            points = _trace_loop(positions[to], radius)
        else:
            points = _trace_edge(positions[source], positions[to], radius, _CURVATURE * is_directed)
        label = f"{value:.2g}" if has_labels and to != source else None
        color = _POSITIVE_COLOR if value > 0 else _NEGATIVE_COLOR
        _draw_edge(ax, points, color, 0.5 + _MAX_LINE_WIDTH * abs(value) / largest, label, has_arrow=is_directed)

    colors = {"positive": _POSITIVE_COLOR, "negative": _NEGATIVE_COLOR}
    add_legend(ax, [(name, Line2D([], [], color=color, linewidth=2)) for name, color in colors.items()])
    ax.set(xlim=(-2.2, 2.2), ylim=(-1.7, 1.7), aspect="equal", xticks=[], yticks=[], frame_on=False)
    return ax


def _draw_node(ax: Axes, name: str, position: FloatArray, radius: float, label_distance: float) -> None:
    from matplotlib.patches import Circle

    x, y = position
    ax.add_patch(Circle((x, y), radius, facecolor="white", edgecolor=TRUE_COLOR, linewidth=1.2, zorder=3))
    horizontal = "center" if abs(x) < 0.1 else ("left" if x > 0 else "right")
    vertical = "center" if abs(y) < 0.9 else ("bottom" if y > 0 else "top")
    x, y = position * (1 + label_distance)
    ax.text(x, y, name, ha=horizontal, va=vertical, ma="center", color=TRUE_COLOR, parse_math=False)


def _trace_edge(start: FloatArray, end: FloatArray, radius: float, curvature: float) -> FloatArray:
    """Return the points, (points, 2), of a quadratic Bézier curve between the rims of two nodes."""
    control = (start + end) / 2 + curvature * np.array([[0, 1], [-1, 0]]) @ (end - start)
    t = np.linspace(0, 1, 200)[:, None]
    points = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
    distances = np.minimum(np.linalg.norm(points - start, axis=1), np.linalg.norm(points - end, axis=1))
    return np.asarray(points[distances > radius])


def _trace_loop(position: FloatArray, radius: float) -> FloatArray:
    """Return the points, (points, 2), of a loop on the outer side of the node at `position`."""
    angles = np.arctan2(position[1], position[0]) + np.linspace(-np.pi, np.pi, 100)
    points = position * (1 + 1.6 * radius) + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(points[np.linalg.norm(points - position, axis=1) > radius])


def _draw_edge(ax: Axes, points: FloatArray, color: str, width: float, label: str | None, *, has_arrow: bool) -> None:
    from matplotlib.patches import Polygon

    if label is not None:  # off the centre, where edges between opposite nodes cross
        background = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
        x, y = points[int(len(points) * 0.38)]
        ax.text(x, y, label, ha="center", va="center", color=TRUE_COLOR, fontsize="small", bbox=background, zorder=4)
    if has_arrow:
        tip = points[-1]
        points = points[
            : np.flatnonzero(np.linalg.norm(points - tip, axis=1) > 0.05 + 0.012 * width).max(initial=0) + 1
        ]
        normal = 0.55 * np.array([[0, 1], [-1, 0]]) @ (tip - points[-1])
        ax.add_patch(Polygon([tip, points[-1] + normal, points[-1] - normal], color=color, linewidth=0, zorder=2))
    ax.plot(*points.T, color=color, linewidth=width, solid_capstyle="butt", zorder=2)
