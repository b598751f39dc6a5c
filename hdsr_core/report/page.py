"""The template context of the report, and its rendering."""

import importlib.metadata
import math
import os
from typing import Any

import attrs
import jinja2
import numpy as np
import pandas as pd

from hdsr_core import analysis
from hdsr_core.analysis.plots import style
from hdsr_core.analysis.plots.models import get_iteration_name
from hdsr_core.estimator import Estimator
from hdsr_core.fitting.pipeline import INTERRUPTED_NOTE
from hdsr_core.inference.diagnostics import format_support_lines, get_noise_feature_statistics
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.interfaces.trainer import Trainer
from hdsr_core.metrics.replicates import ASPECTS, MIN_DIFFERENCES
from hdsr_core.metrics.scores import summarise_scores
from hdsr_core.modeling.fitted_model import EQUIVALENCE_MARGIN
from hdsr_core.prediction.alignment import align_known_subjects
from hdsr_core.report.charts import Axis, Chart
from hdsr_core.report.equations import build_equation_section
from hdsr_core.report.examples import build_example, get_time_unit_name, select_example_subjects
from hdsr_core.report.feature_space import COLOR_SCALE, build_feature_map
from hdsr_core.report.networks import build_effect_section, build_network_section
from hdsr_core.report.smoothing import build_smoothed_charts
from hdsr_core.report.trajectories import generate_trajectory_pairs
from hdsr_core.utils.filesystem import write_atomically
from hdsr_core.utils.formatting import format_count

MAX_SCORED_SUBJECTS = 16
MAX_LISTED_FLAGGED_SUBJECTS = 10

MIN_CLUSTERED_SUBJECTS = 10
"""With fewer subjects, the report has no clusters and no medoids."""

_MINIBATCH_OPTIONS = {field.name for field in attrs.fields(Trainer)} - {"dynamics", "updates", "prior"}
"""The options that every trainer has, but that only the minibatch loop reads."""


def write_report(model: Estimator, data: Any, path: str | os.PathLike[str], *, anonymous: bool = False) -> None:
    """Write the result of `render_report` to a file, atomically.

    Args:
        model: Like `data` and `anonymous`, as for `render_report`.
        path: The HTML file to write.
    """
    page = render_report(model, data, anonymous=anonymous)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def render_report(model: Estimator, data: Any, *, anonymous: bool = False) -> str:
    """Render a report: the verdict, the equations or network, any effects, the features, and example subjects.

    Args:
        model: A fitted estimator.
        data: Series of some or all of the model's subjects. Their labels colour the feature map.
        anonymous: Whether to omit the subjects' ids, labels and series, and the notes, which may quote them.

    Returns:
        One HTML page, without scripts or links.
    """
    cohort = align_known_subjects(model.fitted, data)
    model.fitted.get_subject_indices(cohort)  # raises DataError for an unknown subject
    example_subjects = select_example_subjects(model, cohort.subjects)
    scored_indices = np.random.default_rng(0).permutation(len(cohort))[:MAX_SCORED_SUBJECTS]
    scored_subjects = [cohort.subjects[index] for index in scored_indices]
    simulated_subjects = list(dict.fromkeys([*scored_subjects, *example_subjects.values()]))
    pairs = generate_trajectory_pairs(model, cohort, simulated_subjects)
    diagnostics = model.diagnostics
    verdict = model.verdict
    reasons = verdict.free_runs["reason"]
    listed_reasons = reasons[diagnostics["flagged"]].iloc[:MAX_LISTED_FLAGGED_SUBJECTS]
    typical_subject = example_subjects.get("Typical", next(iter(example_subjects.values())))
    equations = build_equation_section(model.fitted)
    # The equations describe deterministic dynamics better than a linear network does.
    shows_network = equations is None or model.fitted.model.dynamics.noise.drives_state
    clusters = analysis.clusters(model)["cluster"] if len(model.subjects) >= MIN_CLUSTERED_SUBJECTS else None
    features = analysis.explained_variance(model).join(analysis.nuisance_share(model)["all"].rename("nuisance"))
    return _load_template().render(
        anonymous=anonymous,
        subject_count=len(model.subjects),
        channels=model.channels,
        input_names=model.fitted.input_names,
        plotted_channel_count=max((pair.true.shape[1] for pair in pairs.values()), default=0),
        sample_counts=diagnostics["samples"],
        verdict=verdict,
        equivalence_margin=model.check.equivalence_margin if model.check else EQUIVALENCE_MARGIN,
        failure_counts=_count_free_run_failures(model),
        has_converged=model.fitted.posterior is None or model.fitted.posterior.has_converged,
        is_interrupted=is_training_interrupted(model),
        assessed_count=int((diagnostics["misfit"].notna() | verdict.free_runs["tested"] | (reasons != "")).sum()),
        flag_reasons={} if anonymous else listed_reasons.to_dict(),
        score_summary=summarise_scores(pd.DataFrame([pairs[name].compute_scores() for name in scored_subjects])),
        fit_notes=[*format_support_lines(model.fitted), *(() if anonymous else model.fitted.notes)],
        data_notes=[] if anonymous else cohort.notes,
        feature_map=build_feature_map(model, pd.DataFrame() if anonymous else cohort.labels, clusters),
        clusters=clusters,
        features=features[model.features.nunique() > 1],
        feature_count=len(features),
        medoids=None if anonymous or clusters is None else analysis.medoids(model, 3)["represents"],
        noise_features=get_noise_feature_statistics(model.fitted),
        equations=equations,
        network=build_network_section(model, anonymous=anonymous) if shows_network else None,
        effects=build_effect_section(model, anonymous=anonymous),
        smoothed_subject=None if anonymous else typical_subject,
        smoothed_charts=[] if anonymous else build_smoothed_charts(model, cohort, typical_subject),
        time_unit=get_time_unit_name(model.fitted.schema),
        examples=[
            build_example(model, rank, name, pairs[name], reasons[name], anonymous=anonymous)
            for rank, name in example_subjects.items()
        ],
        settings=_select_effective_settings(model),
        training_curve=_build_training_curve(model.history, get_iteration_name(model)),
    )


def is_training_interrupted(model: Estimator) -> bool:
    """Return True if training stopped before its last update."""
    if model.fitted.posterior is not None:
        return not model.fitted.posterior.is_complete
    if isinstance(model.fitted.model.config.trainer, SolverTrainer):  # it may converge before its last round
        return INTERRUPTED_NOTE in model.fitted.notes
    return bool(model.history.index.max() < model.fitted.model.config.training.update_count)


def _count_free_run_failures(model: Estimator) -> dict[str, int]:
    """Return the number of tested subjects that fail in each of `ASPECTS`."""
    results = model.fitted.own
    failures = pd.DataFrame(
        results.free_run_failures * ~np.isnan(results.free_run_differences), columns=[*MIN_DIFFERENCES]
    )
    return {aspect: int(failures[list(names)].any(axis=1).sum()) for aspect, names in ASPECTS.items()}


def _select_effective_settings(model: Estimator) -> dict[str, Any]:
    """Return `model.settings`, without the trainer's options that had no effect."""
    settings = model.settings
    if isinstance(model.fitted.model.config.trainer, SolverTrainer):
        options = settings["trainer"]
        settings["trainer"] = {name: value for name, value in options.items() if name not in _MINIBATCH_OPTIONS}
    return settings


def _build_training_curve(history: pd.DataFrame, iteration_name: str) -> Chart:
    """Return a chart of the one-step error at up to 500 iterations. Both axes include 0."""
    history = history.iloc[:: len(history) // 500 + 1]
    updates = history.index.to_numpy(float)
    errors = history["error"].to_numpy()
    x = Axis.from_values(f"{iteration_name}s", updates, np.zeros(1), margin=0)
    y = Axis.from_values("one-step error", errors, np.zeros(1))
    return Chart.from_curves(x, y, true=(updates, errors))


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hdsr_core.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_integer": "{:,.0f}".format,
        "format_number": lambda value: f"{float(f'{value:.3g}'):,.10g}" if math.isfinite(value) else "n/a",
        "format_percent": lambda fraction: f"{fraction:.0%}" if math.isfinite(fraction) else "n/a",
        "format_change": "{:+,.1%}".format,
        "format_edge": lambda value: f"{value:z.2f}" if abs(value) < 10 else f"{value:,.0f}",
        "format_count": format_count,
    }
    environment.tests["finite"] = math.isfinite
    template_globals = {"style": style, "color_scale": COLOR_SCALE, "version": importlib.metadata.version("hdsr")}
    return environment.get_template("page.html.j2", globals=template_globals)
