"""Lossless encoding of a cohort for .npz and Parquet files. `hdsr_core.ingestion.readers.native` decodes it."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdsr_core.data.bands import get_bands

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort


FORMULA_PATTERN = r"'*[=+\-@\t\r]"  # The start of text that a spreadsheet would evaluate as a formula.
INPUT_PREFIX = "input:"  # Marks the header of an input column in exported tables.

HEADER_KEY = "hdsr_cohort"
ARRAY_FIELDS = ("values", "offsets", "owners", "inputs", "starts")
NAME_FIELDS = ("subjects", "channels", "input_names", "trials")
EXACT_TIMES_FIELD = "exact_times"  # Stored only for a cohort that has them.


def encode_cohort(cohort: Cohort) -> dict[str, Any]:
    """Return the arrays of `cohort` by field name, and its names, schema and labels as JSON under `HEADER_KEY`."""
    header: dict[str, Any] = {name: list(getattr(cohort, name)) for name in NAME_FIELDS}
    header["layout"] = cohort.schema.to_record()
    header["labels"] = {str(name): _to_json_list(column) for name, column in cohort.labels.items()}
    arrays = {HEADER_KEY: np.array(json.dumps(header, default=str))}
    arrays |= {name: getattr(cohort, name) for name in ARRAY_FIELDS}
    if cohort.has_exact_times:
        arrays[EXACT_TIMES_FIELD] = cohort.times
    arrays |= {name: band.values for name, band in get_bands(cohort).items()}
    return arrays


def _to_json_list(column: pd.Series) -> list[Any]:
    return [None if is_missing else value for value, is_missing in zip(column.tolist(), column.isna(), strict=True)]


def build_parquet_header(cohort: Cohort, frame: pd.DataFrame) -> dict[str, Any]:
    """Return the metadata that restores `cohort` from its long table `frame`, with a hash that detects edits."""
    arrays = encode_cohort(cohort)
    header_fields = (HEADER_KEY, "offsets", "owners", "starts", EXACT_TIMES_FIELD)
    header = {name: arrays[name].tolist() for name in header_fields if name in arrays}
    columns = {"values": list(cohort.channels), "inputs": [INPUT_PREFIX + name for name in cohort.input_names]}
    columns |= {suffix: [f"{name}_{suffix}" for name in cohort.channels] for suffix in get_bands(cohort)}
    return {"arrays": header, "columns": columns, "hash": hash_table(frame)}


def hash_table(frame: pd.DataFrame) -> str:
    """Return the hexadecimal SHA-256 of the cells and headers of `frame`, without its index."""
    row_hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return hashlib.sha256(row_hashes.tobytes() + repr(list(frame.columns)).encode()).hexdigest()
