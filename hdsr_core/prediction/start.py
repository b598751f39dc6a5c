"""The two forms of the argument `start` of `Estimator.generate`: one sample per subject, or a context."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.process_noise import create_noise_source
from hdsr_core.utils.array_types import FloatArray


def is_context(fitted: FittedModel, start: Any) -> bool:
    """Return True if `start` has a time axis, and False if it is None or is meant as one sample per subject."""
    if isinstance(start, pd.DataFrame):
        names = start.index.map(str)
        has_row_per_subject = len(names) == len(fitted.subjects) and set(names) == set(fitted.subjects)
        has_keys = not set(start.columns).isdisjoint([*fitted.schema.subject, *fitted.schema.time])
        is_indexed_by_subject = start.index.dtype.kind not in "iu" and names.is_unique and fitted.subjects[0] in names
        return not (has_row_per_subject or is_indexed_by_subject) and (has_keys or start.index.nlevels > 1)
    if isinstance(start, str):
        return os.path.exists(os.path.expanduser(start))
    return isinstance(start, Cohort | Mapping | os.PathLike) or _count_axes(start) > 2


def _count_axes(values: Any) -> int:
    """Return the nesting depth of the first entry of `values`, which may be ragged."""
    if isinstance(values, list | tuple):
        return 1 + _count_axes(values[0]) if values else 1
    return int(getattr(values, "ndim", 0))


def coerce_first_samples(fitted: FittedModel, start: Any) -> FloatArray:
    """Return the argument `start` of `Estimator.generate` as (subjects, channels), within the declared bounds."""
    channel_count = len(fitted.channels)
    shape = (len(fitted.subjects), channel_count)
    try:
        if isinstance(start, pd.DataFrame):
            start = start.rename(index=str).loc[list(fitted.subjects), list(fitted.channels)]
        if np.shape(start)[-1:] != (channel_count,) and channel_count > 1:
            raise ValueError(f"its shape is {np.shape(start)}")
        if channel_count == 1 and np.ndim(start) < 2:
            start = np.reshape(start, (-1, 1))
        samples = np.broadcast_to(np.asarray(start, np.float64), shape)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"`start` must be (subjects, channels), here {shape}: {error}",
            fix="give one sample per subject, or a context: (subjects, time, channels), a table or an existing file.",
        ) from error
    lower, upper = fitted.preprocessor.options.get_channel_bounds(fitted.channels).clip(-1e30, 1e30)
    is_absent = fitted.own.has_channel == 0 if isinstance(fitted.own, LatentResults) else False
    if not ((samples >= lower) & (samples <= upper) | is_absent).all():
        raise DataError("`start` has values that are missing or out of bounds.", fix="give a number for each channel.")
    return samples


def encode_first_samples(
    fitted: FittedModel, results: SubjectResults, samples: FloatArray, times: FloatArray
) -> FloatArray:
    """Return `samples`, (subjects, channels), at `times`, (subjects,), in model units, (subjects, model channels)."""
    phases = fitted.schema.to_sample_indices(times)
    return fitted.preprocessor.encode_samples(fitted.transform_values(samples), results, phases)


def get_start_baselines(fitted: FittedModel, results: SubjectResults) -> FloatArray:
    """Return what a free run adds to its first step's channels, (subjects, model channels); zero for most models."""
    baselines = create_noise_source(fitted).compute_baselines(results, 1, is_forecast=False)
    return np.zeros(results.variance.shape) if baselines is None else baselines[:, 0, :, 0].numpy()
