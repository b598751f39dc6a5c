"""Checks of a cohort for infinite values and empty data."""

from typing import TYPE_CHECKING

import numpy as np

from hdsr_core.errors import DataError

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

MAX_BLOCK_VALUES = 1 << 22  # Arrays are scanned in blocks of this size, so that a memory map is never loaded at once.


def validate_cohort(cohort: Cohort) -> None:
    """Raise `DataError` if a value or input of `cohort` is infinite, or if it has channels and they are all NaN."""
    has_observations = False
    for array, names in ((cohort.values, cohort.channels), (cohort.inputs, cohort.input_names)):
        block_rows = MAX_BLOCK_VALUES // max(len(names), 1) + 1
        for start_row in range(0, len(array), block_rows):
            block = array[start_row : start_row + block_rows]
            has_observations = has_observations or (array is cohort.values and not np.isnan(block).all())
            is_infinite = np.isinf(block)
            if is_infinite.any():
                row, column = np.argwhere(is_infinite)[0] + (start_row, 0)
                subject_index = np.searchsorted(cohort.bounds, row, side="right") - 1
                sample_index = row - cohort.bounds[subject_index]
                raise DataError(
                    "The data contain an infinite value.",
                    where=f"subject {cohort.subjects[subject_index]!r}, {names[column]!r}, sample {sample_index}",
                    fix="replace it with NaN or an empty cell, which mark a missing value.",
                )
    if not has_observations and (cohort.channels or not cohort.input_names):
        raise DataError("The data are empty: no value was observed.")
