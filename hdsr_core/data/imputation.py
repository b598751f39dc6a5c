"""The kinds of inputs, and the imputation of missing inputs, which a model needs at every sample."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.errors import DataError, OptionError
from hdsr_core.utils.formatting import format_count, format_names, suggest_name
from hdsr_core.utils.ragged import find_run_starts

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

EVENT = "event"  # 0 wherever it has no value, as a dose is
HELD = "held"  # keeps its last value, as an infusion rate does

type InputKind = str | dict[str, str]
"""One of `EVENT` and `HELD` for all inputs, or one per input name."""


def parse_input_kind(value: Any) -> InputKind | None:
    """Convert a kind, a mapping from input name to kind, or a list of "name=kind" to an `InputKind`. None stays."""
    if value is None:
        return None
    kinds: dict[str, str]
    if isinstance(value, Mapping):
        kinds = {str(name): kind for name, kind in value.items()}
    else:
        entries = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        kinds = {}
        for entry in entries:
            name, _, kind = str(entry).rpartition("=")
            if kinds.setdefault(name, kind) != kind:
                kinds[name] = "conflicting"
    if any(kind not in (EVENT, HELD) for kind in kinds.values()) or ("" in kinds and len(kinds) > 1):
        raise OptionError(
            f"input_kind must be {EVENT!r} or {HELD!r}, for all inputs or by name, not {value!r}.",
            fix="use --input-kind event, or --input-kind dose=event,rate=held.",
        )
    return kinds.get("", kinds)


def expand_input_kind(input_kind: InputKind | None, input_names: Sequence[str]) -> dict[str, str]:
    """Return the kind of each of `input_names` that `input_kind` covers. Raise if it names any other input."""
    if isinstance(input_kind, str):
        return dict.fromkeys(input_names, input_kind)
    for name in input_kind or ():
        if name not in input_names:
            raise OptionError(f"input_kind names {name!r}, which is not an input.", fix=suggest_name(name, input_names))
    return dict(input_kind or {})


def fill_missing_inputs(cohort: Cohort) -> Cohort:
    """Return `cohort` without missing inputs, and with notes on how they were filled.

    An event is 0 where it is missing. A held input keeps its last value within the trial, and is 0 before its first.
    No value is ever copied to an earlier sample. `cohort.schema.input_kinds` gives the kinds.

    Raises:
        DataError: If a held input is missing at all samples of a subject.
    """
    is_missing = np.isnan(cohort.inputs)
    if not is_missing.any():
        return cohort
    kinds = dict(cohort.schema.input_kinds)
    names = np.array(cohort.input_names, dtype=object)
    is_event = np.array([kinds.get(name) == EVENT for name in names])
    filled = np.where(is_missing & is_event, 0, cohort.inputs)
    _check_subjects_have_inputs(cohort, np.isnan(filled))

    trial_indices = np.repeat(find_run_starts(cohort.owners, cohort.trials).cumsum(), np.diff(cohort.offsets))
    filled = pd.DataFrame(filled).groupby(trial_indices).ffill().to_numpy()
    is_leading = np.isnan(filled)
    masks_by_method = {
        "0, as between events": is_missing & is_event,
        "the input's last value": is_missing & ~is_event & ~is_leading,
        "0, before the input's first value in the trial": is_leading,
    }
    notes = [
        f"Filled {format_count(mask.sum(), 'missing value')} of {format_names(names[mask.any(axis=0)])} with {method}."
        for method, mask in masks_by_method.items()
        if mask.any()
    ]
    filled = np.ascontiguousarray(np.where(is_leading, 0, filled))
    return attrs.evolve(cohort, inputs=filled, notes=(*cohort.notes, *notes))


def _check_subjects_have_inputs(cohort: Cohort, is_missing: np.ndarray) -> None:
    """Raise if a column of `is_missing`, (samples, inputs), is True at all samples of a subject."""
    subject_indices = np.flatnonzero(cohort.lengths)
    is_absent = np.logical_and.reduceat(is_missing, cohort.bounds[subject_indices])
    if is_absent.any():
        row, column = np.argwhere(is_absent)[0]
        subject = cohort.subjects[subject_indices[row]]
        raise DataError(
            f"The input {cohort.input_names[column]!r} has no value for subject {subject!r}.",
            fix="fill it in, with 0 if there was no input; or add --input-kind event if it lists events.",
        )
