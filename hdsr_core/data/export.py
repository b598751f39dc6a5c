"""Export of cohorts and other tables, with the source's column names and with spreadsheet formulas escaped."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from hdsr_core.data.bands import get_bands
from hdsr_core.data.native_format import FORMULA_PATTERN, HEADER_KEY, INPUT_PREFIX, build_parquet_header, encode_cohort
from hdsr_core.errors import OptionError
from hdsr_core.utils.filesystem import write_atomically
from hdsr_core.utils.imports import import_optional

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

WRITABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], *, index: bool | None = None) -> None:
    """Write `frame` atomically with formulas escaped, delimited by tabs if `path` ends in .tsv.

    `index` selects whether the index is written. With None, it is written if it has a name.
    """
    with write_atomically(path) as temporary_path:
        delimiter = "\t" if Path(path).suffix.lower() == ".tsv" else ","
        escape_formulas(frame, index=index).to_csv(temporary_path, sep=delimiter, index=False, lineterminator="\r\n")


def escape_formulas(frame: pd.DataFrame, *, index: bool | None = None) -> pd.DataFrame:
    """Return `frame` with an apostrophe before each header or cell that a spreadsheet would evaluate.

    `read` removes the apostrophe. `index` selects whether the index becomes a column, as in `write_csv`.
    """
    if any(frame.index.names) if index is None else index:
        frame = frame.reset_index(allow_duplicates=True)
    escaped = frame.set_axis([_escape_cell(name) for name in frame.columns], axis=1)
    for column_index, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            codes, cells = pd.factorize(frame.iloc[:, column_index])
            escaped.isetitem(column_index, np.array([*map(_escape_cell, cells), None], dtype=object)[codes])
    return escaped


def _escape_cell(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    is_formula = re.match(FORMULA_PATTERN, cell) or re.match(FORMULA_PATTERN, cell.lstrip())
    return "'" + cell if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell


def build_long_table(cohort: Cohort, input_prefix: str = "") -> pd.DataFrame:
    """Return a table with one row per sample: subject, trial, time, channels, bands, inputs and labels.

    `input_prefix` is prepended to the header of each input.
    """
    schema = cohort.schema
    lengths = np.diff(cohort.offsets)
    subject_indices = np.repeat(cohort.owners, lengths)
    subject_columns = _split_composite_names(cohort.subjects, schema.subject)
    keys: dict[str, Any] = {name: column[subject_indices] for name, column in subject_columns.items()}
    if (cohort.trials != "0").any():
        trial_columns = _split_composite_names(cohort.trials, schema.trial)
        keys |= {name: np.repeat(column, lengths) for name, column in trial_columns.items()}
    times = schema.to_time_columns(cohort.times)
    data: dict[str, Any] = dict(zip(cohort.channels, cohort.values.T, strict=True))
    for suffix, band in get_bands(cohort).items():
        data |= {f"{name}_{suffix}": values for name, values in zip(cohort.channels, band.values.T, strict=True)}
    data |= {input_prefix + name: values for name, values in zip(cohort.input_names, cohort.inputs.T, strict=True)}
    table: dict[str, Any] = {}
    for name, values in (*keys.items(), *times.items()):
        table[_make_unique_name(name, table, data)] = values
    table |= data
    for label, column in cohort.labels.items():
        if label not in keys:
            table[_make_unique_name(str(label), table)] = column.array.take(subject_indices)
    return pd.DataFrame(table)


def _make_unique_name(name: str, *tables: dict[str, Any]) -> str:
    """Append underscores to `name` until it is a key of none of `tables`."""
    return _make_unique_name(name + "_", *tables) if any(name in table for table in tables) else name


def _split_composite_names(names: Any, columns: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Split names such as "10720/1" into `columns`. Return a single column unless each name has a field for each."""
    rows = [name.split("/") for name in names]
    if len(columns) == 1 or any(len(row) != len(columns) for row in rows):
        return {"/".join(columns): np.array(names, dtype=object)}
    return {name: np.array([unquote(row[i]) for row in rows], dtype=object) for i, name in enumerate(columns)}


def write_cohort(cohort: Cohort, path: str | os.PathLike[str]) -> None:
    """Write `cohort` atomically in the format that the suffix of `path` selects, one of `WRITABLE_SUFFIXES`."""
    suffix = Path(path).suffix.lower()
    if suffix not in WRITABLE_SUFFIXES:
        raise OptionError(
            f"Cannot write a cohort as {Path(path).name!r}.", fix=f"end it in {', '.join(WRITABLE_SUFFIXES)}."
        )
    if suffix == ".npz":
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **encode_cohort(cohort))
        return
    frame = build_long_table(cohort, INPUT_PREFIX)
    if suffix == ".parquet":
        table = import_optional("pyarrow", "parquet").Table.from_pandas(frame, preserve_index=False)
        metadata = {**table.schema.metadata, HEADER_KEY: json.dumps(build_parquet_header(cohort, table.to_pandas()))}
        with write_atomically(path) as temporary_path:
            parquet = import_optional("pyarrow.parquet", "parquet")
            parquet.write_table(table.replace_schema_metadata(metadata), temporary_path)
    else:  # Text is read as float64, so a float32 value round-trips only if it is written with float64 precision.
        write_csv(frame.astype({name: float for name, dtype in frame.dtypes.items() if dtype == np.float32}), path)
