"""The scatter plot of the subjects' features, with its selectable colourings."""

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.analysis.plots.models import select_plotted_features
from hdsr_core.analysis.plots.style import MISSING_COLOR, PALETTE, categorize_label
from hdsr_core.estimator import Estimator
from hdsr_core.report.charts import Axis, Chart

MAX_PLOTTED_SUBJECTS = 5000
MAX_COLORING_LABELS = 6

COLOR_SCALE = ("#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#e8d426")


@attrs.frozen(kw_only=True)
class Coloring:
    """One colour per point.

    Attributes:
        legend: (name, colour) of each category.
        value_range: For a continuous label, the minimum and maximum, which `COLOR_SCALE` spans.
    """

    name: str
    colors: list[str]
    legend: list[tuple[str, str]]
    value_range: tuple[float, float] | None = None


@attrs.frozen(kw_only=True)
class FeatureMap:
    """The data of the scatter plot.

    Attributes:
        points: (percent from the left, percent from the top, subject). They are sorted by x, so that their order
            does not identify the subjects in an anonymous report.
        omitted_labels: The labels that have no colouring because of `MAX_COLORING_LABELS`.
    """

    chart: Chart
    points: list[tuple[float, float, str]]
    point_radius: float
    colorings: list[Coloring]
    omitted_labels: list[str]


def build_feature_map(model: Estimator, labels: pd.DataFrame, clusters: pd.Series[int] | None) -> FeatureMap:
    """Return the plot of the first two features that vary, or of one against its rank. `clusters` count from 0."""
    features = model.features.pipe(lambda table: table[select_plotted_features(table)])
    x_feature = features.iloc[:, 0]
    y_feature = features.iloc[:, 1] if features.shape[1] > 1 else x_feature.rank().rename("rank")
    indices = np.random.default_rng(0).permutation(len(features))[:MAX_PLOTTED_SUBJECTS]
    indices = indices[x_feature.to_numpy()[indices].argsort()]
    names = features.index[indices]
    x_values = x_feature.to_numpy()[indices]
    y_values = y_feature.to_numpy()[indices]
    x_axis = Axis.from_values(str(x_feature.name), x_values)
    y_axis = Axis.from_values(str(y_feature.name), y_values)
    x_percent = (100 * x_axis.normalize_values(x_values)).round(2)
    y_percent = (100 - 100 * y_axis.normalize_values(y_values)).round(2)

    informative_labels = [label for _, label in labels.reindex(names).items() if _is_informative(label)]
    colorings = [_build_label_coloring(label) for label in informative_labels[:MAX_COLORING_LABELS]]
    if clusters is not None and clusters.nunique() != 1:
        colorings.append(_build_label_coloring((clusters.loc[names] + 1).rename("cluster")))
    colorings.append(_build_flag_coloring(model.diagnostics["flagged"].to_numpy()[indices]))
    return FeatureMap(
        chart=Chart(x_axis, y_axis),
        points=list(zip(x_percent, y_percent, names, strict=True)),
        point_radius=round(float(np.clip(55 / np.sqrt(len(names)), 2, 6)), 1),
        colorings=colorings,
        omitted_labels=[str(label.name) for label in informative_labels[MAX_COLORING_LABELS:]],
    )


def _is_informative(label: pd.Series) -> bool:
    """Return False if `label` is constant, or is text with as many distinct values as an id."""
    value_count = label.nunique()
    return value_count > 1 and (label.dtype.kind in "iuf" or value_count <= max(len(PALETTE), len(label) / 4))


def _build_flag_coloring(is_flagged: NDArray[np.bool_]) -> Coloring:
    legend = [("not flagged", PALETTE[0])]
    if is_flagged.any():
        legend.append(("poorly reconstructed", PALETTE[5]))
    return Coloring(name="quality of fit", colors=np.where(is_flagged, PALETTE[5], PALETTE[0]).tolist(), legend=legend)


def _build_label_coloring(label: pd.Series) -> Coloring:
    colors = np.full(len(label), MISSING_COLOR)
    categories = categorize_label(label)
    if categories is not None:
        for category in categories:
            colors[category.mask] = category.color
        legend = [(category.name, category.color) for category in categories]
        return Coloring(name=str(label.name), colors=colors.tolist(), legend=legend)
    values = label.to_numpy(float, na_value=np.nan)
    is_finite = np.isfinite(values)
    axis = Axis.from_values("", values, margin=0)
    color_indices = (axis.normalize_values(values[is_finite]) * len(COLOR_SCALE)).astype(int)
    colors[is_finite] = np.take(COLOR_SCALE, color_indices, mode="clip")
    legend = [] if is_finite.all() else [("missing", MISSING_COLOR)]
    return Coloring(name=str(label.name), colors=colors.tolist(), legend=legend, value_range=(axis.low, axis.high))
