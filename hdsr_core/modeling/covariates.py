"""Covariates: their conversion from a cohort's labels and key columns to numbers, and the person of each subject."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.column_names import find_person_columns
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import format_count, format_names, suggest_name
from hdsr_core.utils.ragged import find_run_starts

MAX_COVARIATE_COLUMNS = 32


@attrs.frozen(kw_only=True, eq=False)
class Covariates:
    """The values of the covariates at each visit: a run of one subject's trials in which all of them are constant.

    Attributes:
        names: The name of each column. A text covariate has a 0/1 column "name[level]" for each level but its first.
        values: (visits, columns), NaN where a covariate is missing.
        subject_indices: (visits,), non-decreasing.
    """

    names: tuple[str, ...]
    values: FloatArray
    subject_indices: IntArray


def parse_covariate_names(value: Any) -> tuple[str, ...]:
    """Return the argument `covariates` of `build`, which is None, a name or several, as a tuple of distinct names."""
    if value is None:
        return ()
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping | pd.DataFrame)
    names = tuple(value) if is_collection else (value,)
    if not all(isinstance(name, str) and name for name in names):
        raise OptionError("`covariates` must hold names of labels.", fix="give a list such as ['group', 'age'].")
    if len(set(names)) < len(names):
        raise OptionError(f"`covariates` repeats a name: {format_names(names)}.", fix="list each label once.")
    return tuple(map(str, names))


def encode_covariates(cohort: Cohort, names: Sequence[str]) -> tuple[Covariates, IntArray]:
    """Return the covariates `names` of `cohort`, and the index of each segment's visit, (segments,).

    Raises:
        DataError: If a name is not a label, a subject column or a trial column, or if the effects cannot be estimated.
    """
    trial_columns = split_key_columns(cohort.trials.tolist(), cohort.schema.trial)
    subject_columns = _get_subject_columns(cohort)
    for name in names:
        if name not in subject_columns and name not in trial_columns:
            raise _make_unknown_covariate_error(cohort, name, subject_columns)
    varying_columns = {name: trial_columns[name] for name in names if name not in subject_columns}
    is_visit_start = find_run_starts(cohort.owners, *(pd.factorize(column)[0] for column in varying_columns.values()))
    subject_indices = cohort.owners[is_visit_start]
    columns: dict[str, FloatArray] = {}
    for name in names:
        is_varying = name in varying_columns
        column = varying_columns[name][is_visit_start] if is_varying else subject_columns[name].iloc[subject_indices]
        columns |= _encode_column(name, column)
    values = np.column_stack(list(columns.values()))
    covariates = Covariates(names=tuple(columns), values=values, subject_indices=subject_indices)
    validate_design(covariates.names, values, find_person_ids(cohort, names)[subject_indices])
    return covariates, np.cumsum(is_visit_start) - 1


def validate_design(names: Sequence[str], values: FloatArray, person_ids: IntArray) -> None:
    """Raise DataError unless the complete rows of `values`, (visits, columns), determine an effect for each column."""
    if len(names) > MAX_COVARIATE_COLUMNS:
        cause = f"The covariates give {len(names)} columns, but the limit is {MAX_COVARIATE_COLUMNS}."
        raise DataError(cause, fix="name fewer covariates, or merge levels.")
    is_complete = ~np.isnan(values).any(1)
    person_count = len(np.unique(person_ids[is_complete]))
    if person_count < len(names) + 2:
        raise DataError(
            f"All of {format_names(names)} are known for {format_count(person_count, 'person')}, "
            f"but their effects need at least {len(names) + 2}.",
            fix="name fewer covariates, or fill in their missing values.",
        )
    values = values[is_complete]
    if (is_constant := np.ptp(values, axis=0) == 0).any():
        cause = f"The covariate {names[is_constant.argmax()]!r} is constant among the subjects with all covariates."
        raise DataError(cause, fix="remove it from `covariates`.")
    eigenvalues, eigenvectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(values.T)))
    if eigenvalues[0] < 1e-9:
        collinear_names = np.array(names)[abs(eigenvectors[:, 0]) > 1e-3]
        cause = f"The covariates {format_names(collinear_names)} are collinear, so their effects cannot be separated."
        raise DataError(cause, fix="remove one from `covariates`.")


def find_person_ids(cohort: Cohort, covariate_names: Sequence[str]) -> IntArray:
    """Return each subject's person id, (subjects,), numbered from 0.

    The person is the label or subject column that is named like an id; of several, the one with the fewest values.
    Failing that, it is the subject column with the most values. A subject that lacks a value is a person of its own.
    """
    columns = {name: column for name, column in _get_subject_columns(cohort).items() if name not in covariate_names}
    key_names = [name for name in cohort.schema.subject if name in columns]
    # A label "patient" with two values distinguishes patients from controls, and is not an id.
    candidates = find_person_columns(name for name in columns if name in key_names or columns[name].nunique() > 2)
    if candidates:
        name = min(candidates, key=lambda name: columns[name].nunique() + columns[name].isna().sum())
    elif key_names:
        name = max(key_names, key=lambda name: columns[name].nunique())
    else:
        return np.arange(len(cohort))
    person_ids = pd.factorize(columns[name])[0]
    return np.where(person_ids < 0, person_ids.max() + np.cumsum(person_ids < 0), person_ids)


def split_key_columns(keys: Sequence[str], column_names: Sequence[str]) -> dict[str, pd.Series]:
    """Return the columns that were joined by "/" into `keys`, by name; none if the keys have other part counts."""
    if len(column_names) == 1:
        return {column_names[0]: pd.Series(keys)}
    parts = pd.DataFrame([key.split("/") for key in keys])
    if parts.shape[1] != len(column_names):
        return {}
    return {name: parts[index] for index, name in enumerate(column_names)}


def _get_subject_columns(cohort: Cohort) -> dict[str, pd.Series]:
    """Return the subject columns and the labels of `cohort` by name, each with one row per subject."""
    labels = {str(name): column for name, column in cohort.labels.items()}
    return split_key_columns(cohort.subjects, cohort.schema.subject) | labels


def _make_unknown_covariate_error(cohort: Cohort, name: str, known_names: Iterable[str]) -> DataError:
    subject_flag = ",".join([*cohort.schema.subject, name])
    visit_fix = f"differs between a person's visits, read with --subject {subject_flag} (`read(..., subject=[...])`)."
    if name in cohort.channels + cohort.input_names:
        return DataError(f"The covariate {name!r} was read as a time series, not a label.", fix=f"if it {visit_fix}")
    return DataError(
        f"The covariate {name!r} is not a label of the data.",
        fix=f"{suggest_name(name, known_names)} Add labels with --labels. If the column {visit_fix}",
    )


def _encode_column(name: str, column: pd.Series) -> dict[str, FloatArray]:
    """Return `column` as numbers, or as indicators of all but its first level, in sorted or categorical order."""
    if column.isna().all():
        raise DataError(f"The covariate {name!r} has no values.", fix="remove it from `covariates`.")
    if column.dtype.kind in "mM":
        raise DataError(f"The covariate {name!r} holds times.", fix="convert it to a number, such as days.")
    is_missing = column.isna().to_numpy()
    if not isinstance(column.dtype, pd.CategoricalDtype):
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise DataError(f"The covariate {name!r} has an infinite value.", fix="mark it as missing.")
        if not np.isnan(numbers[~is_missing]).any():
            return {name: numbers}
        column = column.map(str, na_action="ignore").astype("category")
    levels = column.cat.remove_unused_categories().cat.categories
    if not 2 <= len(levels) <= MAX_COVARIATE_COLUMNS:
        raise DataError(
            f"The covariate {name!r} has {format_count(len(levels), 'level')}: {format_names(levels, 3)}.",
            fix=f"a text covariate needs 2 to {MAX_COVARIATE_COLUMNS}; remove it from `covariates`, or recode it.",
        )
    return {f"{name}[{level}]": np.where(is_missing, np.nan, column == level) for level in levels[1:]}
