"""Channel names, times, subject names and labels from the other variables of a file."""

import itertools
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import convert_to_exact_times
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import SUBJECT_PATTERNS, get_natural_sort_key
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import select_channels
from hdsr_core.ingestion.sampling import reject_exact_sampling
from hdsr_core.ingestion.tables.cell_parsing import format_cell_as_name
from hdsr_core.ingestion.variables.axes import get_first_real_array
from hdsr_core.ingestion.variables.variables import (
    SAMPLING_PATTERN,
    TIME_PATTERN,
    VariableIndex,
    get_leaf_name,
    get_parent_name,
    is_channel_name_variable,
    matches_leaf_name,
)
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.ragged import concatenate_ranges, find_run_starts


def assign_channel_names(cohort: Cohort, variables: VariableIndex, options: ReadOptions) -> Cohort:
    """Return `cohort` with channel names from a text vector, or one per subject, and only `options.channels`."""
    expected_shape = (len(cohort.channels),)
    for name in list(filter(is_channel_name_variable, variables.unused)):
        value = variables.by_name[name]
        vectors = value if isinstance(value, list) else [value]
        if all(np.shape(vector) == expected_shape and np.asarray(vector).dtype.kind in "UO" for vector in vectors):
            if len(set(map(tuple, vectors))) > 1:
                fix = "save each subject as a file in one directory, so that channels are matched by name."
                raise DataError(f"The subjects' channels in {name!r} differ in name or order.", fix=fix)
            variables.consume_variable(name)
            return select_channels(attrs.evolve(cohort, channels=vectors[0]), options.channels)
    return select_channels(cohort, options.channels)


def assign_times(cohort: Cohort, variables: VariableIndex, options: ReadOptions, data_name: str) -> Cohort:
    """Return `cohort` with `dt` and `starts` from a variable of times, a sampling rate or a sampling interval.

    The variable nearest to `data_name` applies, starting with its own attributes. `options.dt` overrides an even
    interval. Uneven times, or a rate for each series, give exact times.
    """
    candidates = [
        name
        for name in variables.list_scoped_names(data_name)
        if get_first_real_array(variables.by_name[name]) is not None
    ]
    rate_names = [name for name in candidates if matches_leaf_name(SAMPLING_PATTERN, name)]
    rates = [variables.consume_variable(name) for name in rate_names]
    lengths = np.diff(cohort.offsets)
    dt = None
    exact_times = None
    if rates:
        intervals = _read_sampling_intervals(rate_names[0], rates[0], len(lengths))
        dt = float(np.median(intervals))
        if len(intervals) > 1:
            exact_times = concatenate_ranges(0, lengths) * np.repeat(intervals, lengths)
    if options.time is None:
        time_names = [name for name in candidates if matches_leaf_name(TIME_PATTERN, name)]
    else:
        time_names = variables.resolve_names(options.time)
    starts = np.zeros(len(cohort.owners))
    if time_names:
        name = time_names[0]
        vectors = _flatten_to_vectors(variables.by_name[name])
        sizes = np.array([len(vector) for vector in vectors])
        if len(vectors) in (1, len(lengths)) and (sizes >= lengths).all() and sizes.max() > 1:
            time_step, is_even = _estimate_sampling_interval(name, vectors)
            # A rate is in Hz, while times may be in milliseconds or microseconds.
            scale = next((scale for scale in (1, 1e3, 1e6) if dt and np.isclose(time_step, scale * dt, 1e-3, 0)), None)
            has_own_rate = bool(rates) and get_parent_name(rate_names[0]) == data_name
            if scale or options.time or not has_own_rate:
                variables.consume_variable(name)
                dt = float(f"{time_step / (scale or 1):.12g}")
                starts += [vector[0] / (scale or 1) for vector in vectors]
                if not is_even or options.sampling == "exact":
                    pieces = [vector[:length] for vector, length in zip(itertools.cycle(vectors), lengths)]
                    exact_times = np.concatenate(pieces) / (scale or 1)
        elif options.time:
            raise DataError(f"The variable {name!r} does not contain a time for each sample.")
    if exact_times is not None:
        return convert_to_exact_times(attrs.evolve(cohort, exact_times=exact_times))
    if dt is None:
        reject_exact_sampling(options)
    return attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, dt=options.dt or dt or 1.0), starts=starts)


def _read_sampling_intervals(name: str, value: Any, segment_count: int) -> np.ndarray:
    """Return the interval of all segments, (1,), or of each. `value` holds intervals if named "dt", and else rates."""
    values = np.concatenate(_flatten_to_vectors(value))
    distinct_values = np.unique(values)
    if not (values > 0).all() or not (len(distinct_values) == 1 or len(values) == segment_count):
        raise DataError(
            f"Sampling rates differ, or are not positive: {name!r} contains {format_names(distinct_values)}."
        )
    values = distinct_values if len(distinct_values) == 1 else values
    return values if matches_leaf_name("dt", name) else 1 / values


def _estimate_sampling_interval(name: str, time_vectors: list[np.ndarray]) -> tuple[float, bool]:
    """Return the typical interval to 12 digits, and whether the times are even.

    They are if all intervals are within a factor of 1.5, and the vectors' mean intervals within 5%.
    """
    vector_intervals = [np.diff(vector[: len(vector) - np.isnan(vector[::-1]).argmin()]) for vector in time_vectors]
    intervals = np.concatenate(vector_intervals)
    if not (len(intervals) and intervals.min() > 0):
        fix = "save the data as a table with a time column, or add --time none to treat samples as evenly spaced."
        raise DataError(f"The times in {name!r} are repeated, unsorted or missing.", fix=fix)
    means = [values.mean() for values in vector_intervals if len(values)]
    is_even = bool(intervals.max() <= 1.5 * intervals.min() and max(means) <= 1.05 * min(means))
    return float(f"{intervals.mean() if is_even else np.median(intervals):.12g}"), is_even


def _flatten_to_vectors(value: Any) -> list[np.ndarray]:
    """Return the float64 vectors along the last axis of an array, or of each array in nested lists."""
    if isinstance(value, list) or value.ndim > 1:
        return [vector for entry in value for vector in _flatten_to_vectors(entry)]
    return [np.atleast_1d(value).astype(float)]


def assign_subjects(cohort: Cohort, variables: VariableIndex, options: ReadOptions) -> Cohort:
    """Return `cohort` with subject names and labels from the vectors that have one value per series.

    Series with the same subject name become the trials of that subject.
    """
    if len(cohort) > 1:
        candidates = variables.find_vector_names(len(cohort))
    else:
        candidates = [
            name for name, value in variables.unused.items() if getattr(value, "size", 0) == 1 and "." not in name
        ]
    if options.subject is None:
        patterns = (*SUBJECT_PATTERNS, "names?")
        subject_keys = [name for pattern in patterns for name in candidates if matches_leaf_name(pattern, name)][:1]
    else:
        subject_keys = variables.resolve_names(options.subject)
    trial_keys = variables.resolve_names(options.trial or ())
    label_names = variables.resolve_names(options.label_names or ())
    if invalid := [name for name in (*subject_keys, *trial_keys, *label_names) if name not in candidates]:
        raise DataError(f"The variable {invalid[0]!r} does not contain one value for each of {len(cohort)} series.")
    if options.label_names is None:
        label_names = [name for name in candidates if name not in subject_keys + trial_keys]
    labels = pd.DataFrame(
        {get_leaf_name(name): variables.consume_variable(name).ravel() for name in label_names},
        index=range(len(cohort)),
    )
    subjects = _join_key_values(variables, subject_keys) or list(cohort.subjects)
    trials = _join_key_values(variables, trial_keys) or list(cohort.subjects)
    schema = attrs.evolve(
        cohort.schema,
        subject=tuple(map(get_leaf_name, subject_keys)) or ("subject",),
        trial=tuple(map(get_leaf_name, trial_keys)) or ("trial",),
    )
    cohort = attrs.evolve(cohort, schema=schema)
    if len(set(subjects)) == len(subjects) and not trial_keys:
        return attrs.evolve(cohort, subjects=subjects, unnamed=not subject_keys, labels=labels.set_axis(subjects))
    return _group_by_subject(cohort, subjects, trials, labels)


def _join_key_values(variables: VariableIndex, names: list[str]) -> list[str]:
    """Return for each series the values of the vectors `names`, joined by "/". The list is empty if `names` is."""
    vectors = [variables.consume_variable(name).ravel() for name in names]
    return ["/".join(map(format_cell_as_name, row)) for row in zip(*vectors, strict=True)]


def _group_by_subject(cohort: Cohort, subjects: list[str], trials: list[str], labels: pd.DataFrame) -> Cohort:
    """Make series i the trial `trials[i]` of `subjects[i]`, and keep the labels that are constant per subject."""
    order = sorted(
        range(len(cohort)), key=lambda i: (get_natural_sort_key(subjects[i]), get_natural_sort_key(trials[i]))
    )
    sorted_cohort = cohort.select(order)
    sorted_subjects = np.array(subjects, dtype=object)[order]
    is_first_series = find_run_starts(sorted_subjects)
    trial_suffixes = "/" + sorted_cohort.trials if len(cohort.owners) > len(cohort) else ""
    labels_by_subject = labels.groupby(np.array(subjects))
    return attrs.evolve(
        sorted_cohort,
        subjects=sorted_subjects[is_first_series],
        owners=(np.cumsum(is_first_series) - 1)[sorted_cohort.owners],
        trials=np.array(trials, dtype=object)[order][sorted_cohort.owners] + trial_suffixes,
        labels=labels_by_subject.first().loc[:, labels_by_subject.nunique().max() <= 1],
    )
