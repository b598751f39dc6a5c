"""Conversion of a table of events, with onsets and durations in seconds, to inputs."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import EVENT, HELD
from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import get_natural_sort_key
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.tables.roles.column_roles import MAX_INPUT_LEVELS
from hdsr_core.utils.formatting import format_count, format_names

ANNOTATIONS = "annotations"  # The name by which `inputs` requests the annotations within a recording.


def extract_event_options(options: ReadOptions, columns: Iterable[str]) -> tuple[ReadOptions, dict[str, str]]:
    """Separate the inputs that name one of the event `columns` from those that name signals.

    Returns:
        `options` without those inputs, and the kind of each of them.
    """
    requested = [name for name in options.inputs or () if name in set(columns)]
    if not requested:
        return options, {}
    input_kind = options.input_kind
    if isinstance(input_kind, dict):
        kinds = {name: input_kind.get(name, EVENT) for name in requested}
        input_kind = {name: kind for name, kind in input_kind.items() if name not in kinds} or None
    else:
        kinds = dict.fromkeys(requested, input_kind or EVENT)
    signals = [name for name in options.inputs or () if name not in kinds]
    return attrs.evolve(options, inputs=signals or None, input_kind=input_kind if signals else None), kinds


def build_annotation_table(onsets: Any, durations: Any, descriptions: Iterable[str]) -> pd.DataFrame:
    """Return the events table whose column `ANNOTATIONS` holds `descriptions`."""
    texts = pd.Series(list(descriptions), dtype=object)
    return pd.DataFrame({"onset": np.array(onsets, float), "duration": np.array(durations, float), ANNOTATIONS: texts})


def add_event_inputs(cohort: Cohort, events: pd.DataFrame, kinds: dict[str, str]) -> Cohort:
    """Return the single-trial `cohort` with inputs for the columns of `events` that `kinds` names.

    A numeric column gives one input with its amplitudes, and a text column one 0/1 input "column=level" per level.
    An event lasts for its duration and at least one sample; a held one lasts until the column's next event.

    Args:
        cohort: The recording.
        events: The columns "onset" and "duration", on the time axis of `cohort`, and those in `kinds`.
        kinds: "event" or "held" by column.
    """
    if not kinds:
        return cohort
    if len(set(cohort.trials)) > 1:
        raise DataError(f"{format_names(kinds)} cannot be an input of epochs.", fix="read the continuous recording.")
    events = events[events["onset"].notna()].sort_values("onset", kind="stable")
    dt = cohort.schema.dt
    sample_ends = cohort.times + dt / 2
    names = []
    columns = []
    input_kinds = []
    outside_count = 0
    for column_name, kind in kinds.items():
        rows = events[events[column_name].notna()]
        onsets = rows["onset"].to_numpy(float)
        end_times = np.maximum(onsets + np.nan_to_num(rows["duration"].to_numpy(float)), onsets + dt)
        if kind == HELD:
            end_times = np.append(onsets[1:], np.inf)[: len(onsets)]
        first_rows = sample_ends.searchsorted(onsets, "right")
        end_rows = sample_ends.searchsorted(end_times, "right")
        if kind == EVENT:
            outside_count += int(np.count_nonzero(first_rows == end_rows))
        for name, amplitudes in _encode_levels(rows[column_name]).items():
            samples = np.zeros(len(sample_ends), cohort.inputs.dtype)
            for index in np.flatnonzero(amplitudes):
                samples[first_rows[index] : end_rows[index]] += amplitudes[index]
            names.append(name)
            columns.append(samples if name == column_name else np.minimum(samples, 1))
            input_kinds.append((name, kind))
    notes = [f"Used the events in {format_names(kinds)} as inputs."]
    if outside_count:
        notes.append(f"Left out {format_count(outside_count, 'event')} outside the recording.")
    return attrs.evolve(
        cohort,
        inputs=np.column_stack([cohort.inputs, *columns]),
        input_names=(*cohort.input_names, *names),
        schema=attrs.evolve(cohort.schema, input_kinds=(*cohort.schema.input_kinds, *input_kinds)),
        notes=(*cohort.notes, *notes),
    )


def _encode_levels(column: pd.Series) -> dict[str, NDArray[Any]]:
    """Return the amplitude of each event, (events,), by input name."""
    if column.dtype.kind in "iuf":
        return {str(column.name): column.to_numpy(float)}
    levels: Sequence[str] = sorted(set(column), key=get_natural_sort_key)
    if len(levels) > MAX_INPUT_LEVELS:
        raise DataError(
            f"The events have {len(levels)} values of {column.name!r}; an input may have {MAX_INPUT_LEVELS}.",
            fix="name other --inputs, or add --inputs none.",
        )
    return {f"{column.name}={level}": (column == level).to_numpy(float) for level in levels}
