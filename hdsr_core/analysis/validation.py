"""Validation of the arguments that several analyses take."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hdsr_core.errors import DataError
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.utils.array_types import IntArray

MAX_SEED = 2**32 - 1


def is_single_name(names: Any) -> bool:
    """Return True if `names` is one name, and False if it is a collection or None."""
    return names is not None and (isinstance(names, str) or not isinstance(names, Iterable))


def resolve_subject_indices(fitted: FittedModel, subjects: Any) -> IntArray:
    """Return the indices in `fitted` of `subjects`: one name, several, or None for all."""
    if subjects is None:
        return np.arange(len(fitted.subjects))
    names = [subjects] if is_single_name(subjects) else subjects
    indices = [fitted.get_subject_index(name) for name in names]
    if not indices:
        raise DataError("`subjects` is empty.", fix="name at least one subject, or pass None for all.")
    return np.array(indices, np.int64)
