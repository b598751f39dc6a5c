"""Decoding of the cohorts that `Cohort.write` stores in .npz and Parquet files."""

import json
from typing import Any

import numpy as np
import pandas as pd

from hdsr_core.data.bands import BAND_FIELDS, attach_bands
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.native_format import (
    ARRAY_FIELDS,
    EXACT_TIMES_FIELD,
    HEADER_KEY,
    NAME_FIELDS,
    hash_table,
)
from hdsr_core.data.schema import CohortSchema, decode_schema_record
from hdsr_core.data.validation import validate_cohort
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import mask_cohort_sentinels, select_channels


def decode_cohort(arrays: dict[str, Any], options: ReadOptions) -> Cohort:
    """Return the cohort that `encode_cohort` encoded as `arrays`. It applies the options `channels` and `missing`."""
    import cattrs  # It is slow to import, and every reader module is imported to select the reader for a file.

    time_options = {"dt"} if EXACT_TIMES_FIELD in arrays else set()  # `read` applies it
    options.reject_unsupported({"channels", "missing", *time_options}, "a cohort that hdsr wrote")
    header = json.loads(str(arrays[HEADER_KEY]))
    cohort = Cohort(
        **{name: arrays[name] for name in ARRAY_FIELDS},
        **{name: header[name] for name in NAME_FIELDS},
        exact_times=arrays.get(EXACT_TIMES_FIELD),
        schema=cattrs.structure(decode_schema_record(header["layout"]), CohortSchema),
        labels=pd.DataFrame(header["labels"], index=header["subjects"]),
    )
    validate_cohort(cohort)
    cohort = attach_bands(cohort, {name: arrays[name] for name in BAND_FIELDS if name in arrays})
    return mask_cohort_sentinels(select_channels(cohort, options.channels), options.missing or ())


def extract_stored_arrays(frame: pd.DataFrame, header: dict[str, Any]) -> dict[str, Any] | None:
    """Return the arrays for `decode_cohort`, or None if `frame` was edited after `build_parquet_header` hashed it."""
    if header["hash"] != hash_table(frame):
        return None
    column_arrays = {name: np.ascontiguousarray(frame[columns]) for name, columns in header["columns"].items()}
    return {**header["arrays"], **column_arrays}
