"""Plots the scores against each sweep axis, with one line for each combination of the other axes."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hdsr_core.sweeps.summary import REFERENCE_COLUMNS
from hdsr_core.utils.filesystem import write_atomically

MAX_LINE_COUNT = 10  # above this, cells are grey markers and only their median is a line
MAX_TICK_COUNT = 20


def write_plots(directory: Path, summary: pd.DataFrame, axes: list[str], score_names: list[str]) -> None:
    """Replace the plots in `directory` with one PNG file per sweep axis, which has one panel per score."""
    for stale_path in directory.glob("axis-*.png"):
        stale_path.unlink()
    labels = summary[axes].map(lambda value: "-" if pd.isna(value) else str(value))
    for axis_number, axis in enumerate(axes, 1):
        figure = Figure(figsize=(4.2 * len(score_names) + 2.5, 3.8), layout="constrained")
        panels = figure.subplots(1, len(score_names), squeeze=False)[0]
        for panel, score_name in zip(panels, score_names, strict=True):
            _draw_panel(panel, summary, labels, axis, score_name)
        legend = figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
        slug = re.sub(r"[^A-Za-z0-9_]+", "-", axis)[:60]
        with write_atomically(directory / f"axis-{axis_number}-{slug}.png") as temporary_path:
            figure.savefig(temporary_path, dpi=110)


def _draw_panel(panel: Axes, summary: pd.DataFrame, labels: pd.DataFrame, axis: str, score_name: str) -> None:
    x, tick_labels = pd.factorize(labels[axis])
    other_axes = [name for name in labels if name != axis and labels[name].nunique() > 1]
    cell_labels = [
        " ".join(f"{name}={row[name]}" for name in other_axes if row[name] != "-") for row in labels.to_dict("records")
    ]
    line_indices, line_labels = pd.factorize(pd.Series(cell_labels))
    y = summary[score_name].to_numpy(float)
    y_mad = summary[f"{score_name}_mad"].to_numpy(float)
    style: dict[str, Any] = {"marker": "o", "markersize": 4, "linewidth": 1}
    if len(line_labels) <= MAX_LINE_COUNT:
        for line_index, line_label in enumerate(line_labels):
            mask = line_indices == line_index
            x_offset = 0.03 * (line_index - (len(line_labels) - 1) / 2)
            panel.errorbar(x[mask] + x_offset, y[mask], y_mad[mask], label=line_label[:50] or "median ± MAD", **style)
    else:
        panel.plot(x, y, ".", color="0.7", label="cells")
        panel.plot(pd.Series(y).groupby(x).median(), label="median of cells", **style)

    reference_column = REFERENCE_COLUMNS[score_name]
    reference = pd.Series(summary[reference_column].to_numpy(float)).groupby(x).median()
    panel.plot(reference, "_--", color="0.3", linewidth=1, label=reference_column.partition("_")[0])

    ticks = range(0, len(tick_labels), math.ceil(len(tick_labels) / MAX_TICK_COUNT))
    label_length = sum(len(tick_labels[tick]) for tick in ticks)
    rotation: dict[str, Any] = {"rotation": 30, "ha": "right"} if label_length > 30 else {}
    panel.set_xticks(ticks, [tick_labels[tick][:40] for tick in ticks], parse_math=False, **rotation)
    panel.set_xlabel(axis, parse_math=False)
    panel.set_ylabel(score_name)

    plotted_values = np.append(y, reference)
    finite_values = plotted_values[np.isfinite(plotted_values)]
    if finite_values.size and finite_values.max() > 10 * finite_values.min() > 0:
        panel.set_yscale("log")
