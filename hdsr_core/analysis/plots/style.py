"""Colours and axes helpers that the plots and the report share. matplotlib is imported only to draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

TRUE_COLOR = "#33404d"
GENERATED_COLOR = "#d95f02"
MISSING_COLOR = "#b9c0c7"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a3d9a", "#8c6d31")
"""Colours for categories, which most colour-blind readers can distinguish."""


class Category(NamedTuple):
    """One legend entry, with a mask of its subjects."""

    name: str
    color: str
    mask: NDArray[np.bool_]


def categorize_label(label: pd.Series) -> list[Category] | None:
    """Return the categories of `label`, or None if it is continuous and needs a colour scale.

    If there are more categories than colours in `PALETTE`, the smallest are merged into "other".
    """
    counts = label.value_counts()
    counts = counts[counts > 0]
    is_numeric = label.dtype.kind in "iuf"
    if is_numeric and len(counts) > len(PALETTE):
        return None
    values = counts.index if len(counts) <= len(PALETTE) else counts.index[: len(PALETTE) - 1]
    categories = [
        Category(f"{value:.12g}" if is_numeric else str(value), color, label.isin([value]).to_numpy())
        for value, color in zip(sorted(values, key=None if is_numeric else str), PALETTE, strict=False)
    ]
    other = Category("other", PALETTE[-1], (label.notna() & ~label.isin(values)).to_numpy())
    missing = Category("missing", MISSING_COLOR, label.isna().to_numpy())
    return categories + [category for category in (other, missing) if category.mask.any()]


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def set_axis_labels(ax: Axes, x_label: str, y_label: str, title: str | None = None) -> Axes:
    """Set the labels and title of `ax`, and return it. Mathtext is disabled, since users' names may contain `$`."""
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    if title is not None:
        ax.set_title(title, parse_math=False)
    return ax


def add_legend(ax: Axes, entries: Sequence[tuple[str, Artist]], title: str | None = None) -> None:
    """Add a legend. Its texts are set afterwards, since matplotlib may drop one that begins with an underscore."""
    legend = ax.legend([artist for _, artist in entries], ["entry"] * len(entries), title=title, fontsize="small")
    legend.get_title().set_parse_math(False)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)
