"""Conversion of a cohort to an `xarray.DataArray`. `hdsr_core.ingestion.xarray_input` converts it back."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.bands import get_bands
from hdsr_core.data.native_format import INPUT_PREFIX
from hdsr_core.utils.imports import import_optional

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

SCHEMA_ATTRIBUTE = "hdsr_schema"
SAMPLE_TIME = "sample_time"
DIMENSIONS = ("subject", "time", "channel")


def build_data_array(cohort: Cohort) -> Any:
    """Return the `DataArray` that `Cohort.to_xarray` documents."""
    xarray = import_optional("xarray", "xarray")
    is_sample = np.arange(cohort.lengths.max(initial=0)) < cohort.lengths[:, None]

    def pad_samples(samples: NDArray[Any], fill_value: object = np.nan) -> NDArray[Any]:
        padded = np.full(is_sample.shape, fill_value, samples.dtype)
        padded[is_sample] = samples
        return padded

    sample_times = pad_samples(cohort.times)
    coordinates: dict[str, Any] = {
        "subject": list(cohort.subjects),
        "time": _build_time_coordinate(cohort, sample_times),
        "channel": list(cohort.channels),
        SAMPLE_TIME: (DIMENSIONS[:2], sample_times),
        "trial": (DIMENSIONS[:2], pad_samples(np.repeat(cohort.trials, np.diff(cohort.offsets)), "")),
    }
    for name, column in zip(cohort.input_names, cohort.inputs.T, strict=True):
        coordinates[INPUT_PREFIX + name] = (DIMENSIONS[:2], pad_samples(column))
    for name, band in get_bands(cohort).items():
        coordinates[name] = (DIMENSIONS, np.asarray(band))
    for label, label_values in cohort.labels.items():
        coordinates[f"{label}_" if label in coordinates else str(label)] = ("subject", label_values.to_numpy())
    attributes = {SCHEMA_ATTRIBUTE: json.dumps(cohort.schema.to_record())}
    return xarray.DataArray(np.asarray(cohort), coords=coordinates, dims=DIMENSIONS, attrs=attributes)


def _build_time_coordinate(cohort: Cohort, sample_times: NDArray[np.float64]) -> pd.Index:
    """Return the times that all subjects share, as numbers or UTC timestamps; or else multiples of `dt` from 0."""
    times: NDArray[np.float64] = sample_times[cohort.lengths.argmax()]
    is_shared = (np.isnan(sample_times) | np.isclose(sample_times, times, rtol=0, atol=1e-6 * cohort.schema.dt)).all()
    if not is_shared or (np.diff(times) <= 0).any():
        times = np.arange(len(times), dtype=np.float64) * cohort.schema.dt
        return pd.Index(times)
    if cohort.schema.clock == "stamps":
        timestamps = cohort.schema.to_timestamps(times)
        return timestamps.tz_convert(None) if timestamps.tz else timestamps
    columns = list(cohort.schema.to_time_columns(times).values())
    return columns[0] if len(columns) == 1 else pd.Index(times)
