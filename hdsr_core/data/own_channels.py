"""Subjects that have different channels. A cohort holds their union, with NaN where a subject lacks one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from hdsr_core.data.bands import NO_BANDS
from hdsr_core.data.schema import make_default_names
from hdsr_core.errors import DataError
from hdsr_core.utils.array_types import FloatArray

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

MAX_UNION_VALUES = 1 << 30


def make_own_names(subject: str, width: int) -> tuple[str, ...]:
    """Return names for the `width` unnamed columns that only `subject` has: "subject/x0" and so on."""
    return make_default_names(width, f"{subject}/x")


def allocate_union(sample_count: int, channel_count: int, dtype: np.dtype) -> FloatArray:
    """Return an array of NaN, (samples, channels). Raise DataError if it would exceed `MAX_UNION_VALUES`."""
    if sample_count * channel_count > MAX_UNION_VALUES:
        raise DataError(
            f"The subjects have {channel_count:,} different channels, which with {sample_count:,} samples are over "
            f"the limit of {MAX_UNION_VALUES:,} values.",
            fix="check that the arrays are (time, channels); or fit some sessions, and pass the others to `infer`.",
        )
    return np.full((sample_count, channel_count), np.nan, dtype)


def pad_channels(cohort: Cohort, channels: Sequence[str]) -> Cohort:
    """Return `cohort` with those of `channels` that it lacks appended, as missing values."""
    present = set(cohort.channels)
    if not (absent := [name for name in channels if name not in present]):
        return cohort
    values = allocate_union(len(cohort.values), len(present) + len(absent), cohort.values.dtype)
    values[:, : len(present)] = cohort.values
    return attrs.evolve(cohort, values=values, channels=(*cohort.channels, *absent), **NO_BANDS)


def separate_channels(cohort: Cohort) -> Cohort:
    """Return `cohort` with the columns of each subject as channels of its own."""
    width = len(cohort.channels)
    values = allocate_union(len(cohort.values), len(cohort) * width, cohort.values.dtype)
    for index, name in enumerate(cohort.subjects):
        values[cohort.bounds[index] : cohort.bounds[index + 1], index * width : (index + 1) * width] = cohort[name]
    names = [channel for name in cohort.subjects for channel in make_own_names(name, width)]
    return attrs.evolve(cohort, values=values, channels=names, **NO_BANDS)
