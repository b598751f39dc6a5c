"""Plots of a fitted model: the feature map, the bifurcation diagram and the training curve."""

from __future__ import annotations  # otherwise `inspect.signature` evaluates names imported under TYPE_CHECKING

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdsr_core.analysis.plots.style import (
    GENERATED_COLOR,
    MISSING_COLOR,
    PALETTE,
    TRUE_COLOR,
    add_legend,
    categorize_label,
    get_or_create_axes,
    set_axis_labels,
)
from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError, OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.utils.formatting import suggest_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def feature_map(
    model: Estimator, label: Any = None, *, features: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a scatter plot of the subjects' features, coloured by a label, and return the axes.

    Args:
        model: A fitted estimator.
        label: A Series or mapping by subject, such as `data.labels["group"]`, or one value per subject in order.
        features: One or two feature names; by default the first two that vary. One is plotted against its rank.
        ax: The axes to draw into; by default those of a new figure.
    """
    table = model.features
    names = select_plotted_features(table) if features is None else np.atleast_1d(features).tolist()
    for name in names:
        if name not in table:
            raise OptionError(f"The model has no feature {name!r}.", fix=suggest_name(name, table.columns))
    if len(names) not in (1, 2):
        raise OptionError(f"`features` has {len(names)} names.", fix="name one or two features.")
    x = table[names[0]]
    y = table[names[1]] if len(names) == 2 else x.rank().rename("rank")
    values = None if label is None else _align_label(label, model.subjects)
    title = "" if values is None or values.name is None else str(values.name)
    marker_style: dict[str, Any] = {"s": np.clip(4000 / len(table), 5, 40), "linewidths": 0}
    ax = get_or_create_axes(ax)
    if values is None:
        ax.scatter(x, y, color=PALETTE[0], **marker_style)
    elif (categories := categorize_label(values)) is not None:
        entries = [
            (name, ax.scatter(x[mask], y[mask], color=color, **marker_style)) for name, color, mask in categories
        ]
        add_legend(ax, entries, title)
    else:
        numbers = values.to_numpy(float, na_value=np.nan)
        is_finite = np.isfinite(numbers)
        ax.scatter(x[~is_finite], y[~is_finite], color=MISSING_COLOR, **marker_style)
        markers = ax.scatter(x[is_finite], y[is_finite], c=numbers[is_finite], **marker_style)
        ax.figure.colorbar(markers, ax=ax).set_label(title, parse_math=False)
    return set_axis_labels(ax, str(x.name), str(y.name))


def select_plotted_features(features: pd.DataFrame) -> list[str]:
    """Return the names of the first two columns of `features` that vary or, if none does, of the first column."""
    return list(features.columns[features.nunique() > 1][:2]) or [features.columns[0]]


def bifurcation(diagram: pd.DataFrame, *, x: str = "position", ax: Axes | None = None) -> Axes:
    """Draw a bifurcation diagram, and return the axes.

    Args:
        diagram: The result of `analysis.bifurcation`.
        x: The column on the horizontal axis: "position", or a feature.
        ax: The axes to draw into; by default those of a new figure.
    """
    if not isinstance(diagram, pd.DataFrame) or not {"value", "kind"} <= set(diagram.columns):
        raise DataError("`diagram` is not a bifurcation diagram.", fix="give the result of `analysis.bifurcation`.")
    if x not in diagram:
        raise OptionError(f"The diagram has no column {x!r}.", fix=suggest_name(x, diagram.columns))
    ax = get_or_create_axes(ax)
    entries = []
    for kind, rows in diagram.groupby("kind", sort=False):
        if kind == "diverged":  # these rows have no value, and are marked along the top edge
            heights = np.full(len(rows), 0.98)
            lines = ax.plot(rows[x], heights, "x", color=GENERATED_COLOR, transform=ax.get_xaxis_transform())
        else:
            color, size = {"rest": (PALETTE[0], 5), "unsettled": (MISSING_COLOR, 5)}.get(str(kind), (TRUE_COLOR, 1.5))
            lines = ax.plot(rows[x], rows["value"], ".", color=color, markersize=size)
        entries.append((str(kind), lines[0]))
    if set(diagram["kind"]) - {"peak", "sample"}:
        add_legend(ax, entries)
    return set_axis_labels(ax, x, diagram.attrs.get("channel", "value"))


def training_curve(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """Draw the typical one-step error by training update or, under the Kalman trainer, by round, and return the axes.

    Args:
        model: A fitted estimator.
        ax: The axes to draw into; by default those of a new figure.
    """
    ax = get_or_create_axes(ax)
    ax.semilogy(model.history["error"], ".-", color=TRUE_COLOR)
    return set_axis_labels(ax, get_iteration_name(model), "one-step error, in standardised units")


def get_iteration_name(model: Estimator) -> str:
    """Return what the index of `model.history` counts: "round" or "update"."""
    return "round" if isinstance(model.fitted.model.config.trainer, SolverTrainer) else "update"


def _align_label(label: Any, subjects: tuple[str, ...]) -> pd.Series:
    """Return one value per subject: matched by name if `label` has names, and otherwise by position."""
    if isinstance(label, str | pd.DataFrame | Cohort):
        raise OptionError(
            f"`label` is a {type(label).__name__}, not the values of one label.",
            fix='give them as in data.labels["group"].',
        )
    values = pd.Series(label)
    if isinstance(label, pd.Series | dict) and not isinstance(values.index, pd.RangeIndex):
        values = values.rename(index=str)
        if values.index.has_duplicates or not values.index.isin(subjects).any():
            raise DataError("`label` is not indexed by the model's subjects.", fix="give one value per subject name.")
        return values.reindex(subjects)
    if len(values) != len(subjects):
        raise DataError(f"`label` has {len(values):,} values for {len(subjects):,} subjects.")
    return values
