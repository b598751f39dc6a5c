"""Conversion of any accepted `data` argument to a `Cohort`."""

import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.bands import transform_bands
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import fill_missing_inputs
from hdsr_core.errors import DataError
from hdsr_core.ingestion.dict_input import convert_column_dict
from hdsr_core.ingestion.library_objects import is_library_object
from hdsr_core.ingestion.missing_values import mask_sentinels, parse_numeric_codes
from hdsr_core.utils.ragged import compute_offsets


def coerce_to_cohort(data: Any, missing: tuple[str, ...] | None = None, **default_options: Any) -> Cohort:
    """Convert `data` to a cohort in which every subject has at least one sample.

    Args:
        data: A Cohort, a path, a DataFrame or a dict of them, an array or tensor, an xarray or MNE object, or a
            list or dict of arrays or such objects. A dict of columns is read as a DataFrame; see `convert_column_dict`.
        missing: A model's missing-value codes. They apply unless `data` was read with other declared codes.
        default_options: Keywords of `read` for a path or DataFrame. Those that do not apply to `data` are ignored.
    """
    is_object = is_library_object(data)
    table = None if is_object else convert_column_dict(data)
    if table is not None:
        data = table
    if is_object or isinstance(data, str | os.PathLike | pd.DataFrame) or _is_dict_of_tables(data):
        from hdsr_core.ingestion.read import read_with_defaults

        data = read_with_defaults(data, {}, {"missing": missing, **default_options})
    cohort = _pad_empty_subjects(data) if isinstance(data, Cohort) else Cohort.from_arrays(data)
    if missing is None or cohort.schema.missing is not None:
        return cohort
    cohort = attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, missing=missing))
    codes = parse_numeric_codes(missing).tolist()
    if not codes:
        return cohort
    values = mask_sentinels(cohort.values, codes)
    inputs = mask_sentinels(cohort.inputs, codes)
    return fill_missing_inputs(attrs.evolve(cohort, values=values, inputs=inputs))


def _pad_empty_subjects(cohort: Cohort) -> Cohort:
    """Insert one NaN sample, one step before its start, for each subject of length 0, as in the tail of a `split`.

    Indexing a subject's first or last sample then never returns a sample of the adjacent subject.
    """
    empty_subjects = np.flatnonzero(cohort.lengths == 0)
    if not len(empty_subjects):
        return cohort
    if not len(cohort.values):
        raise DataError("The data are empty: no subject has a sample.")
    rows = cohort.bounds[empty_subjects]
    is_padded = np.isin(np.arange(len(cohort.owners)), cohort.owners.searchsorted(empty_subjects))
    starts = cohort.starts - is_padded * cohort.schema.dt
    return attrs.evolve(
        cohort,
        values=np.insert(cohort.values, rows, np.nan, 0),
        inputs=np.insert(cohort.inputs, rows, np.nanmean(cohort.inputs, 0), 0),
        offsets=compute_offsets(np.diff(cohort.offsets) + is_padded),
        starts=starts,
        exact_times=np.insert(cohort.times, rows, starts[is_padded]) if cohort.has_exact_times else None,
        **transform_bands(cohort, _pad_empty_subjects),
    )


def _is_dict_of_tables(data: Any) -> bool:
    """Return True if `data` maps subjects to DataFrames, and False if it contains no DataFrame with named columns.

    Raises:
        DataError: For DataFrames in any other container. As arrays, they would lose their column names and roles.
    """
    if not _contains_table(data):
        return False
    if isinstance(data, Mapping) and all(isinstance(entry, pd.DataFrame) for entry in data.values()):
        return True
    raise DataError(
        "The data contain DataFrames in a list, or mixed with arrays, so their column names would be lost.",
        fix="pass a dict from subject to DataFrame, or one DataFrame with columns for the subject and any trial.",
    )


def _contains_table(data: Any, max_depth: int = 2) -> bool:
    """Return True if `data`, one of its subjects or one of their trials is a DataFrame with named columns."""
    if isinstance(data, pd.DataFrame):
        return not isinstance(data.columns, pd.RangeIndex)
    if not max_depth or not isinstance(data, Mapping | list | tuple):
        return False
    entries = data.values() if isinstance(data, Mapping) else data
    return any(_contains_table(entry, max_depth - 1) for entry in entries)
