"""Aggregates runs to one row per cell: medians over seeds, and paired tests against the baseline."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.sweeps.fingerprints import compute_digest
from hdsr_core.sweeps.plan import PlannedRun
from hdsr_core.sweeps.spec import Cell, Spec
from hdsr_core.sweeps.stored_keys import RunRecord

REFERENCE_COLUMNS = {"d_stsp": "floor_d_stsp", "d_h": "floor_d_h", "one_step": "linear_one_step"}
"""For each score, the column of the reference value that is shown beside it."""

_MAX_EXACT_PAIRS = 50  # above this, the signed-rank test uses the normal approximation

KeyedScores = dict[Any, float]
"""Scores by seed or by subject. The key pairs the scores of two cells."""


def summarise_runs(spec: Spec, runs: list[PlannedRun]) -> pd.DataFrame:
    """Return the summary table, with one row per cell of `spec`. Only successful runs enter its statistics."""
    records_by_cell: dict[Cell, dict[int, RunRecord]] = {cell: {} for cell in spec.cells}
    for run in runs:
        if run.record and run.record["status"] == "ok":
            records_by_cell[run.cell][run.seed] = run.record
    baselines = _assign_baselines(spec)
    rows = [
        {
            **{axis: cell.labels.get(axis) for axis in spec.axes},
            "seeds": len(records),
            "failed": len(spec.seeds) - len(records),
            "baseline": baselines[cell] is cell,
            "total_parameters": _compute_median([record["parameters"]["total"] for record in records.values()]),
            "seconds": _compute_median([record["seconds"] for record in records.values()]),
            "diverged": sum(record["scores"].get("diverged", 0) for record in records.values()),
        }
        for cell, records in records_by_cell.items()
    ]
    table = pd.DataFrame(rows, dtype=object)
    for score_name in spec.score_names:
        reference_column = REFERENCE_COLUMNS[score_name]
        by_seed = {cell: _get_seed_scores(records, score_name) for cell, records in records_by_cell.items()}
        by_subject = {cell: _compute_subject_medians(records, score_name) for cell, records in records_by_cell.items()}
        references = [_get_seed_scores(records, reference_column) for records in records_by_cell.values()]
        table[score_name] = [_compute_median(list(scores.values())) for scores in by_seed.values()]
        table[f"{score_name}_mad"] = [_compute_mad(list(scores.values())) for scores in by_seed.values()]
        table[reference_column] = [_compute_median(list(scores.values())) for scores in references]
        for unit, scores, test in (("seeds", by_seed, _run_t_test), ("subjects", by_subject, _run_signed_rank_test)):
            p_values = [_run_paired_test(scores[cell], scores[baselines[cell]], test) for cell in spec.cells]
            table[f"{score_name}_p_{unit}"] = apply_holm_correction(np.array(p_values))
    return table


def _assign_baselines(spec: Spec) -> dict[Cell, Cell]:
    """Return for each cell the first of `spec.baselines` that has the same data, or else `spec.baselines[0]`."""
    by_data = {compute_digest(cell.settings["data"]): cell for cell in reversed(spec.baselines)}
    return {cell: by_data.get(compute_digest(cell.settings["data"]), spec.baselines[0]) for cell in spec.cells}


def _get_seed_scores(records: dict[int, RunRecord], score_name: str) -> KeyedScores:
    return {seed: record["scores"][score_name] for seed, record in records.items()}


def _compute_subject_medians(records: dict[int, RunRecord], score_name: str) -> KeyedScores:
    """Return each subject's median score over seeds."""
    scores_by_subject: dict[str, list[float]] = {}
    for record in records.values():
        columns = record["subjects"]
        if score_name in columns:
            for subject, score in zip(columns["subject"], columns[score_name], strict=True):
                scores_by_subject.setdefault(subject, []).append(score)
    return {subject: _compute_median(scores) for subject, scores in scores_by_subject.items()}


def _compute_median(values: list[float]) -> float:
    """Return the median of the values that are not NaN, or NaN if there are none."""
    valid_values = [value for value in values if not math.isnan(value)]
    return float(np.median(valid_values)) if valid_values else math.nan


def _compute_mad(values: list[float]) -> float:
    """Return the median absolute deviation, or NaN for fewer than two values."""
    median = _compute_median(values)
    return _compute_median([abs(value - median) for value in values]) if len(values) > 1 else math.nan


def _run_paired_test(
    scores: KeyedScores, baseline_scores: KeyedScores, test: Callable[[NDArray[np.float64]], float]
) -> float:
    """Return the p-value of `test` on the finite differences, or NaN for the baseline or for fewer than two pairs."""
    differences = np.array([scores[key] - baseline_scores[key] for key in scores if key in baseline_scores], float)
    differences = differences[np.isfinite(differences)]
    if scores is baseline_scores or len(differences) < 2:
        return math.nan
    with warnings.catch_warnings(action="ignore"):  # scipy warns about ties, which diverged subjects cause
        return test(differences) if differences.any() else 1.0


def _run_t_test(differences: NDArray[np.float64]) -> float:
    from scipy.stats import ttest_1samp

    return float(ttest_1samp(differences, 0).pvalue)


def _run_signed_rank_test(differences: NDArray[np.float64]) -> float:
    """Return the Wilcoxon p-value, which is exact for at most `_MAX_EXACT_PAIRS` pairs without ties.

    The method is explicit, because scipy's default enumerates every permutation if there are ties.
    """
    from scipy.stats import wilcoxon

    differences = differences[differences != 0]
    is_exact = len(differences) <= _MAX_EXACT_PAIRS and len(np.unique(abs(differences))) == len(differences)
    return float(wilcoxon(differences, method="exact" if is_exact else "approx").pvalue)


def apply_holm_correction(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the Holm-corrected `p_values`, of shape (cells,). NaN marks an untested cell, which is not counted."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected
