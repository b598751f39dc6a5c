"""Conversion and validation of the inputs that a user passes for future samples."""

import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.bands import NO_BANDS
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import HELD
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.options import MissingTimesError
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.alignment import get_required_inputs, get_schema_read_options
from hdsr_core.utils.array_types import FloatArray


def coerce_future_inputs(
    fitted: FittedModel, inputs: Any, subjects: tuple[str, ...], sample_count: int, *, is_strict: bool = False
) -> FloatArray:
    """Return the first `sample_count` rows of `inputs` as (subjects, samples, inputs), for `get_required_inputs`.

    Args:
        fitted: The model, whose input kinds determine what a blank cell of a table means.
        inputs: An array, (samples, inputs) for all subjects or (subjects, samples, inputs); a DataFrame with only the
            inputs' columns, for all subjects; a mapping from subject to array; or a cohort or a file.
        is_strict: Whether further rows are an error.
    """
    names = get_required_inputs(fitted)
    if not names:
        if inputs is not None:
            raise DataError("`inputs` was given, but the model was fitted without inputs.", fix="omit `inputs`.")
        return np.empty((len(subjects), sample_count, 0))
    if inputs is None:
        raise DataError(
            f"The model was fitted with the inputs {', '.join(map(repr, names))}, and needs them for each step.",
            fix=f"give `inputs`, with {sample_count} rows and {len(names)} columns. Use zeros for no stimulus.",
        )
    is_frame = isinstance(inputs, pd.DataFrame)
    if is_frame and set(map(str, inputs.columns)) == set(names) and inputs.notna().all(axis=None):
        inputs = _select_frame_columns(inputs, names)
    if isinstance(inputs, pd.DataFrame | str | os.PathLike):
        inputs = read_input_table(fitted, inputs, {})
    if isinstance(inputs, Cohort):
        inputs = _extract_cohort_inputs(inputs, names, subjects)
    if isinstance(inputs, Mapping):
        by_subject = {str(subject): _select_frame_columns(series, names) for subject, series in inputs.items()}
        if missing := [subject for subject in subjects if subject not in by_subject]:
            raise DataError(f"There are no inputs for subject {missing[0]!r}.", fix="give inputs for every subject.")
        return np.stack(
            [_broadcast_inputs(by_subject[subject], (sample_count, len(names)), is_strict) for subject in subjects]
        )
    return _broadcast_inputs(inputs, (len(subjects), sample_count, len(names)), is_strict)


def read_timed_inputs(fitted: FittedModel, inputs: Any) -> Cohort | None:
    """Return a table or cohort `inputs` with only the required inputs; None for other types, or if it has no times."""
    names = get_required_inputs(fitted)
    if not names or (isinstance(inputs, pd.DataFrame) and set(map(str, inputs.columns)) == set(names)):
        return None
    if isinstance(inputs, pd.DataFrame | str | os.PathLike):
        inputs = read_input_table(fitted, inputs, get_schema_read_options(fitted.schema))
    if not isinstance(inputs, Cohort) or (inputs.schema.is_sample_index and not inputs.starts.any()):
        return None
    if inputs.schema.clock != fitted.schema.clock:
        raise DataError(
            f"The model's clock is {fitted.schema.clock!r}, and that of `inputs` is {inputs.schema.clock!r}.",
            fix="give times of the same kind as in the training data.",
        )
    values = _select_cohort_columns(inputs, names)
    values = _broadcast_inputs(values, values.shape, is_strict=True)
    return attrs.evolve(inputs, values=values[:, :0], channels=(), inputs=values, input_names=names, **NO_BANDS)


def read_input_table(fitted: FittedModel, source: Any, default_options: Mapping[str, Any]) -> Cohort:
    """Read a file or DataFrame that has the model's inputs, and fill its blanks according to their kinds."""
    from hdsr_core.ingestion.read import read_with_defaults

    names = get_required_inputs(fitted)
    kinds = dict(fitted.schema.input_kinds)
    options = {"channels": (), "inputs": names, "input_kind": {name: kinds.get(name, HELD) for name in names}}
    try:
        return read_with_defaults(source, options, default_options)
    except MissingTimesError:
        return read_input_table(fitted, source, {**default_options, "sampling": None})
    except OptionError:  # only a table can be read without channels; other formats hold the inputs as channels
        return read_with_defaults(source, {}, {**default_options, "channels": names, "sampling": None})


def _select_frame_columns(series: Any, names: list[str]) -> Any:
    """Return the columns `names` of a DataFrame as an array. Return any other value unchanged."""
    if not isinstance(series, pd.DataFrame):
        return series
    series = series.rename(columns=str)
    _validate_columns(list(series.columns), names)
    return series[names].to_numpy()


def _validate_columns(columns: list[str], names: list[str]) -> None:
    if missing := [name for name in names if name not in columns]:
        raise DataError(f"The input {missing[0]!r} is not among the columns of `inputs`: {', '.join(columns)}.")


def _extract_cohort_inputs(cohort: Cohort, names: list[str], subjects: tuple[str, ...]) -> Any:
    """Return the columns `names`, (samples, inputs), by subject; or the array itself for one unnamed series."""
    series = np.split(_select_cohort_columns(cohort, names), cohort.bounds[1:-1])
    return series[0] if is_shared_series(cohort, subjects) else dict(zip(cohort.subjects, series, strict=True))


def _select_cohort_columns(cohort: Cohort, names: list[str]) -> FloatArray:
    """Return the inputs or channels `names` of `cohort`, (samples, names)."""
    columns = [*cohort.input_names, *cohort.channels]
    _validate_columns(columns, names)
    return np.hstack([cohort.inputs, cohort.values])[:, list(map(columns.index, names))]


def is_shared_series(cohort: Cohort, subjects: tuple[str, ...]) -> bool:
    """Return True if `cohort` is one unnamed series, for all `subjects`. `Cohort.write` stores it as subject "0"."""
    return len(cohort) == 1 and (cohort.unnamed or (cohort.subjects == ("0",) and "0" not in subjects))


def _broadcast_inputs(inputs: Any, shape: tuple[int, ...], is_strict: bool) -> FloatArray:
    """Return `inputs`, truncated and broadcast to `shape`, which ends with (samples, inputs). They must be finite."""
    sample_count, input_count = shape[-2:]
    try:
        array = np.asarray(inputs, np.float64)
        if array.ndim == 1:
            array = array[:, None]
        row_count = array.shape[-2]
        if row_count < sample_count or (is_strict and row_count > sample_count) or array.shape[-1] != input_count:
            raise ValueError(f"its shape is {array.shape}")
        array = np.broadcast_to(array[..., :sample_count, :], shape)
    except (IndexError, TypeError, ValueError) as error:
        raise DataError(
            f"`inputs` must have {'exactly' if is_strict else 'at least'} {sample_count} rows "
            f"and exactly {input_count} columns, but {error}."
        ) from error
    if not np.isfinite(array).all():
        raise DataError("`inputs` has missing or infinite values.", fix="give a finite number for every step.")
    return array
