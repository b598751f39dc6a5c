"""The text summary of a cohort, as `hdsr inspect` and notebooks show it."""

import datetime
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdsr_core.data.exact_times import compute_intervals
from hdsr_core.data.schema import MONTHLY_CLOCKS, CohortSchema
from hdsr_core.data.validation import MAX_BLOCK_VALUES
from hdsr_core.utils.formatting import format_count, format_names
from hdsr_core.utils.ragged import find_run_starts

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort


def describe_cohort(cohort: Cohort) -> str:
    """Return lines on the subjects, lengths, sampling rate, columns and missing fraction, then `cohort.notes`."""
    trial_count = int(find_run_starts(cohort.owners, cohort.trials).sum())
    segment_count = len(cohort.owners)
    segments = f"{segment_count:,}, of {_format_length_range(np.diff(cohort.offsets))} samples"
    rows = {
        "subjects": _format_count_and_names(cohort.subjects),
        "lengths": f"{_format_length_range(cohort.lengths)} samples a subject, {len(cohort.values):,} in all",
        "trials": f"{trial_count:,}" if trial_count > len(cohort) else "",
        "segments": segments if segment_count > len(cohort) else "",
        "rate": _format_exact_intervals(cohort) if cohort.has_exact_times else _format_sampling_rate(cohort.schema),
        "channels": _format_count_and_names(cohort.channels),
        "inputs": _format_count_and_names(cohort.input_names),
        "labels": _format_count_and_names(cohort.labels.columns),
        "missing": f"{_compute_missing_fraction(cohort):.1%} of values",
    }
    lines = [f"{name:<9} {text}" for name, text in rows.items() if text]
    return "\n".join([*lines, *(f"- {note}" for note in cohort.notes)])


def _format_sampling_rate(schema: CohortSchema) -> str:
    if schema.clock == "counters":
        return f"{schema.beeps} samples a day"
    if schema.clock == "stamps":
        return f"a sample every {pd.Timedelta(seconds=schema.dt).to_pytimedelta()}"
    if schema.clock in MONTHLY_CLOCKS:
        return f"a sample every {format_count(round(schema.dt), 'month')}"
    return f"a sample every {schema.dt:.6g} of {schema.time[0]!r}"


def _format_exact_intervals(cohort: Cohort) -> str:
    schema = cohort.schema
    intervals = compute_intervals(cohort)
    if np.isnan(intervals).all():
        return "exact times"
    durations = (schema.dt, np.nanmin(intervals), np.nanmax(intervals))
    if schema.clock == "stamps":
        digits = 0 if min(durations) >= 10 else 6
        typical, shortest, longest = (str(datetime.timedelta(seconds=round(value, digits))) for value in durations)
    else:
        typical, shortest, longest = (f"{value:.4g}" for value in durations)
        typical += {"numbers": f" of {schema.time[0]!r}", "counters": " beeps"}.get(schema.clock, " months")
    return f"exact times, typically {typical} apart (from {shortest} to {longest})"


def _compute_missing_fraction(cohort: Cohort) -> float:
    blocks = np.array_split(cohort.values, cohort.values.size // MAX_BLOCK_VALUES + 1)
    return sum(int(np.isnan(block).sum()) for block in blocks) / max(cohort.values.size, 1)


def _format_count_and_names(names: Iterable[object]) -> str:
    names = list(names)
    return f"{len(names):,}: {format_names(names)}" if names else ""


def _format_length_range(lengths: np.ndarray) -> str:
    minimum, maximum = (lengths.min(), lengths.max()) if len(lengths) else (0, 0)
    return f"{minimum:,}" if minimum == maximum else f"{minimum:,} to {maximum:,} (median {np.median(lengths):,.0f})"
