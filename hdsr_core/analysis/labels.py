"""Alignment of labels with a model's subjects by name, and grouping of subjects by person."""

from typing import Any

import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError, OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.ingestion.column_names import find_person_columns
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.formatting import format_names, suggest_name


def align_labels(model: Estimator, labels: Any) -> pd.DataFrame:
    """Return one row of labels per subject of `model`, in its order; NaN for a subject that `labels` lacks.

    Args:
        labels: A Cohort; or a DataFrame or Series with the subject names in its index or in the data's id column.
    """
    if isinstance(labels, Cohort):
        labels = labels.labels
    if isinstance(labels, pd.Series):
        labels = labels.to_frame("label" if labels.name is None else labels.name)
    if not isinstance(labels, pd.DataFrame):
        raise DataError(
            f"Labels are matched to subjects by name, and a {type(labels).__name__} has no names.",
            fix="give a Cohort, a DataFrame or a Series, such as `pandas.Series(values, model.subjects)`.",
        )
    table = _index_by_subject(model, labels.rename(columns=str))
    if not table.index.is_unique:
        raise DataError(
            f"The labels have several rows for {table.index[table.index.duplicated()][0]!r}.",
            fix="give one row per subject, or the Cohort that `read` returns for this table.",
        )
    missing_names = set(model.subjects) - set(table.index)
    extra_names = set(table.index) - set(model.subjects)
    if len(missing_names) == len(model.subjects) or extra_names & {name.lstrip("0") for name in missing_names}:
        raise DataError(
            f"The labels are for {format_names(sorted(extra_names), 3)}, "
            f"but the subjects are {format_names(sorted(missing_names), 3)}.",
            fix="spell the names as in the data; `pandas.read_csv` drops leading zeros unless `dtype` is str.",
        )
    return table.reindex(list(model.subjects)).infer_objects()


def _index_by_subject(model: Estimator, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with subject names as its index, from the subject columns, an id column or its own index."""
    subject_columns = list(model.fitted.schema.subject)
    if set(subject_columns) <= set(table.columns) and table.index.name != "/".join(subject_columns):
        table = table.set_index(subject_columns)
    elif isinstance(table.index, pd.RangeIndex) and table.index.name is None:  # row numbers are not subject names
        candidates = [
            str(name) for name in table if table[name].is_unique and table[name].astype(str).isin(model.subjects).any()
        ]
        if id_columns := find_person_columns(candidates):
            table = table.set_index(id_columns[0])
        elif model.subjects != tuple(map(str, table.index)):
            raise DataError("The rows of the labels have no subject names.", fix="index them with `set_index`.")
    names = ["/".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table.index]
    return table.set_axis(names)


def resolve_person_ids(model: Estimator, table: pd.DataFrame, person: Any) -> tuple[IntArray, str | None]:
    """Return each subject's person id, (subjects,), -1 where missing, and the name of the source column, if any.

    Args:
        table: The result of `align_labels`.
        person: The name of a label or of a subject column, or a Series; False if each subject is a different person.
            None selects a column with a name such as "patient" or "participant".
    """
    subject_columns = model.fitted.schema.subject
    name_components = pd.DataFrame([name.split("/") for name in model.subjects], table.index)
    columns = {str(name): table[name] for name in table}
    if len(subject_columns) > 1 and name_components.shape[1] == len(subject_columns):
        columns |= {name: name_components[index] for index, name in enumerate(subject_columns)}
    if person is None:
        # A label "patient" with two values distinguishes patients from controls, and is not an id.
        candidates = find_person_columns(
            name for name, column in columns.items() if name in subject_columns or column.nunique() > 2
        )
        if len(candidates) > 1 or (not candidates and len(subject_columns) > 1):
            raise OptionError(
                "A person's rows must stay in one fold, but the person column is ambiguous: "
                f"{format_names(candidates or subject_columns)}.",
                fix="name it with `person`, or set `person=False` if every subject is a different person.",
            )
        person = candidates[0] if candidates else False
    if person is False:
        return np.arange(len(table)), None
    if not isinstance(person, str):
        return pd.factorize(align_labels(model, person).iloc[:, 0])[0], None
    if person not in columns:
        raise DataError(f"There is no label {person!r}.", fix=suggest_name(person, columns))
    return pd.factorize(columns[person])[0], person
