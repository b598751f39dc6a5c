"""Concatenation of the cohorts of several files, and the join of a label table to a cohort."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import convert_to_exact_times
from hdsr_core.data.own_channels import make_own_names, pad_channels
from hdsr_core.data.schema import make_default_names
from hdsr_core.data.units import convert_units
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import normalize_name
from hdsr_core.ingestion.missing_values import find_sentinels, mask_sentinels
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import exclude_identifying_labels
from hdsr_core.ingestion.signals.bad_channels import drop_empty_channels
from hdsr_core.ingestion.tables.key_columns import find_named_subject_columns
from hdsr_core.ingestion.tables.table import ParsedTable, Table
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.ragged import compute_offsets, find_run_starts


def concatenate_cohorts(cohorts: Mapping[str, Cohort]) -> Cohort:
    """Return one cohort with the subjects of all `cohorts`, and the column order and units of the first.

    The subject of a single-subject cohort is named by its key in `cohorts`. Others are named "key/subject".

    If their sampling intervals differ, the result has exact times.

    Raises:
        DataError: If the clocks, the inputs or the base units differ.
    """
    return _concatenate_trials({(name, None): cohort for name, cohort in cohorts.items()}, ReadOptions())


def concatenate_recordings(recordings: Mapping[tuple[str, str | None], Cohort], options: ReadOptions) -> Cohort:
    """Like `concatenate_cohorts`, but keyed by subject and trial. Channels that are empty throughout are dropped.

    Recordings with the same subject become its trials. A trial of None keeps the trial names of the recording.
    """
    return drop_empty_channels(_concatenate_trials(recordings, options), options)


def _concatenate_trials(recordings: Mapping[tuple[str, str | None], Cohort], options: ReadOptions) -> Cohort:
    subject_order = {name: index for index, name in enumerate(dict.fromkeys(name for name, _ in recordings))}
    keys = sorted(recordings, key=lambda key: subject_order[key[0]])
    recordings = _name_own_channels(recordings)
    aligned = _align_columns(_align_sampling({"/".join(filter(None, key)): recordings[key] for key in keys}, options))
    subjects: list[str] = []
    trials: list[Any] = []
    for (name, trial), cohort in zip(keys, aligned, strict=True):
        if trial is not None and len(cohort) > 1:
            raise DataError(f"Trial {trial!r} of {name!r} contains several subjects.", fix="add --trial none.")
        subjects += [name] if len(cohort) == 1 else [f"{name}/{subject}" for subject in cohort.subjects]
        if trial is None:
            trials.append(cohort.trials)
        else:
            trials.append(f"{trial}/" + cohort.trials if len(set(cohort.trials)) > 1 else [trial] * len(cohort.trials))
    is_new_subject = find_run_starts(np.array(subjects, dtype=object))
    row_offsets = compute_offsets([len(cohort) for cohort in aligned])[:-1]
    rows = np.concatenate([cohort.owners + offset for cohort, offset in zip(aligned, row_offsets, strict=True)])
    labels = pd.concat([cohort.labels for cohort in aligned]).set_axis(subjects)
    if not is_new_subject.all():
        labels = labels.loc[:, labels.groupby(level=0).nunique().max() <= 1]
    first = aligned[0]
    schemas = [cohort.schema for cohort in reversed(aligned)]
    merged = Cohort(
        values=np.concatenate([cohort.values for cohort in aligned]),
        inputs=np.concatenate([cohort.inputs for cohort in aligned]),
        offsets=compute_offsets(np.concatenate([np.diff(cohort.offsets) for cohort in aligned])),
        owners=(np.cumsum(is_new_subject) - 1)[rows],
        trials=np.concatenate(trials),
        starts=np.concatenate([cohort.starts for cohort in aligned]),
        exact_times=np.concatenate([cohort.times for cohort in aligned]) if first.has_exact_times else None,
        labels=labels[is_new_subject],
        notes=dict.fromkeys(note for cohort in aligned for note in cohort.notes),
        subjects=labels.index[is_new_subject],
        channels=first.channels,
        input_names=first.input_names,
        schema=attrs.evolve(
            first.schema,
            subject=("subject",),
            input_kinds=tuple({name: kind for schema in schemas for name, kind in schema.input_kinds}.items()),
            units=tuple({name: unit for schema in schemas for name, unit in schema.units}.items()),
        ),
    )
    return convert_to_exact_times(merged, max_gap=options.gap) if merged.has_exact_times else merged


def _name_own_channels(recordings: Mapping[tuple[str, str | None], Cohort]) -> Mapping[tuple[str, str | None], Cohort]:
    """Return `recordings` with each subject's unnamed columns as its own channels, if their numbers differ."""
    unnamed = {
        key: cohort for key, cohort in recordings.items() if cohort.channels == make_default_names(len(cohort.channels))
    }
    if len({len(cohort.channels) for cohort in unnamed.values()}) < 2:
        return recordings
    widths = {name: len(cohort.channels) for (name, _), cohort in unnamed.items()}
    for (name, trial), cohort in unnamed.items():
        if len(cohort.channels) != widths[name]:
            cause = f"Trial {trial!r} of {name!r} has {len(cohort.channels)} unnamed columns, not {widths[name]}."
            raise DataError(cause, fix="name the columns, or read the trials as separate subjects.")
    return {
        key: attrs.evolve(cohort, channels=make_own_names(key[0], len(cohort.channels))) if key in unnamed else cohort
        for key, cohort in recordings.items()
    }


def _align_sampling(cohorts: Mapping[str, Cohort], options: ReadOptions) -> Mapping[str, Cohort]:
    """Return `cohorts` unchanged if they share a grid, and otherwise with exact times."""
    first_name, first = next(iter(cohorts.items()))
    is_exact = any(cohort.has_exact_times for cohort in cohorts.values())
    if not is_exact and np.allclose([cohort.schema.dt for cohort in cohorts.values()], first.schema.dt, 1e-6, 0):
        return cohorts
    for name, cohort in cohorts.items():
        schemas = (first.schema, cohort.schema)
        is_comparable = len({(schema.clock, schema.is_sample_index) for schema in schemas}) == 1
        is_same_rate = np.isclose(cohort.schema.dt, first.schema.dt, 1e-6, 0)
        if not is_comparable or (options.sampling == "grid" and not is_exact and not is_same_rate):
            steps = f"{first_name!r} has a sample every {first.schema.dt:g}, and {name!r} every {cohort.schema.dt:g}"
            fix = "resample the files to one rate." if is_comparable else "give each file times of the same kind."
            raise DataError(f"Sampling rates differ: {steps}.", fix=fix)
    return {name: convert_to_exact_times(cohort, max_gap=options.gap) for name, cohort in cohorts.items()}


def _align_columns(cohorts: Mapping[str, Cohort]) -> list[Cohort]:
    """Return `cohorts` with all their columns in the same units. An input "column=level" is 0 where it is absent."""
    first_name, first = next(iter(cohorts.items()))
    input_names = list(dict.fromkeys(name for cohort in cohorts.values() for name in cohort.input_names))
    levels = [name for name in input_names if "=" in name]
    units = {name: unit for cohort in reversed(list(cohorts.values())) for name, unit in cohort.schema.units}
    channels = list(
        dict.fromkeys(name for cohort in cohorts.values() for name in cohort.channels if name not in input_names)
    )
    counts = Counter(name for cohort in cohorts.values() for name in cohort.channels)
    partial_channels = [name for name in channels if counts[name] < len(cohorts)]
    notes = [f"Only some recordings have {format_names(partial_channels)}."] if partial_channels else []
    aligned = []
    for name, cohort in cohorts.items():
        cohort = attrs.evolve(pad_channels(cohort, channels), notes=(*cohort.notes, *notes))
        columns = {*cohort.channels, *cohort.input_names, *levels}
        if unmatched := sorted(columns ^ {*channels, *first.channels, *first.input_names, *levels}):
            raise DataError(
                f"Only one of {first_name!r} and {name!r} has {format_names(unmatched)}.", fix="name the --inputs."
            )
        if absent := [level for level in levels if level not in cohort.input_names]:
            inputs = np.pad(cohort.inputs, ((0, 0), (0, len(absent))))
            cohort = attrs.evolve(cohort, inputs=inputs, input_names=(*cohort.input_names, *absent))
        aligned.append(convert_units(cohort, units.items()).match(channels, input_names))
    return aligned


def join_labels(
    cohort: Cohort, table: Table, missing: tuple[str, ...] | None, requested: tuple[str, ...] | None
) -> Cohort:
    """Return `cohort` with the columns of `table`, which has one row per subject, as labels joined by subject id.

    An existing label with the name of a new one gets the suffix " (data)". `missing` holds the declared
    missing-value codes. `requested` selects columns; None selects all but those that may identify a person.
    """
    parsed = ParsedTable(table, ReadOptions(missing=missing))
    headers = {normalize_name(header): header for header in parsed.headers}
    shared_columns = [name for name in cohort.schema.subject if normalize_name(name) in headers]
    id_columns = (
        tuple(headers[normalize_name(name)] for name in shared_columns)
        or find_named_subject_columns(parsed)
        or (parsed.headers[0],)
    )
    rows = np.flatnonzero(parsed.get_group_codes(id_columns) >= 0)
    names = parsed.headers if requested is None else parsed.find_headers(requested)
    labels = pd.DataFrame(
        {name: _parse_label(parsed, name) for name in names if name not in id_columns}, parsed.frame.index
    )
    labels = labels.iloc[rows].set_axis(parsed.format_keys(id_columns, rows))
    labels = labels[~labels.reset_index(names="\0").duplicated().to_numpy()]
    if not labels.index.is_unique:
        raise DataError(f"The labels have different rows for {labels.index[labels.index.duplicated()][0]!r}.")
    if requested is None:
        labels, exclusion_notes = exclude_identifying_labels(labels)
        parsed.notes += exclusion_notes
    # A composite subject such as "10720/1" is joined by those of its fields that the label table has.
    field_indices = [cohort.schema.subject.index(name) for name in shared_columns] or [0]
    join_keys = list(cohort.subjects)
    if len(field_indices) < len(cohort.schema.subject) and not labels.index.isin(join_keys).any():
        join_keys = ["/".join(subject.split("/")[index] for index in field_indices) for subject in join_keys]
    unmatched = [subject for subject, key in zip(cohort.subjects, join_keys, strict=True) if key not in labels.index]
    if len(unmatched) == len(cohort):
        cause = f"No subject is in the labels' column {format_names(id_columns)}: {format_names(labels.index, 3)}."
        raise DataError(cause, fix=f"spell the ids as in the data: {format_names(cohort.subjects, 3)}.")
    notes = list(parsed.notes)
    if len(labels.columns):
        notes.insert(0, f"Joined the labels {format_names(labels.columns)} by {format_names(id_columns)}.")
    if unmatched:
        notes.append(f"The labels have no row for {format_names(unmatched)}.")
    labels = labels.reindex(join_keys).set_axis(list(cohort.subjects))
    existing_labels = cohort.labels.rename(columns={name: f"{name} (data)" for name in labels})
    return attrs.evolve(cohort, labels=pd.concat([existing_labels, labels], axis=1), notes=(*cohort.notes, *notes))


def _parse_label(parsed: ParsedTable, name: str) -> np.ndarray:
    """Return the column `name`, (rows,), as numbers with sentinels masked if that loses nothing, or else as text."""
    numbers = parsed.get_numbers(name)
    if numbers is None or numbers.error or parsed.needs_text_form(name):
        codes, levels = parsed.get_categories(name)
        return np.array([*levels, None], dtype=object)[codes]
    sentinels, notes = find_sentinels({name: numbers.values}, parsed.options.missing)
    parsed.notes += notes
    return mask_sentinels(numbers.values, sentinels[name]) if sentinels else numbers.values
