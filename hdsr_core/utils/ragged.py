"""Index arithmetic on ragged arrays: runs of unequal length that are concatenated in one flat array."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hdsr_core.utils.array_types import IntArray


def compute_offsets(lengths: ArrayLike) -> IntArray:
    """Return the start index of each run, followed by the total length: (runs + 1,)."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def concatenate_ranges(starts: IntArray | int, lengths: IntArray) -> IntArray:
    """Return the concatenation of `arange(starts[i], starts[i] + lengths[i])` over all runs: (lengths.sum(),)."""
    offsets = compute_offsets(lengths)
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def find_run_starts(*keys: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask, (elements,), that is True at index 0 and wherever any of `keys` differs from its predecessor."""
    is_start = np.zeros(len(keys[0]), dtype=bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def count_per_run(mask: NDArray[np.bool_], starts: IntArray) -> IntArray:
    """Count the True elements of `mask` in the runs that begin at `starts`: (runs,). Fastest for a sparse `mask`."""
    return np.diff(np.searchsorted(np.flatnonzero(mask), np.append(starts, len(mask))))


def index_within_runs(is_start: NDArray[np.bool_]) -> IntArray:
    """Return each element's index within its run, (elements,), from the mask that `find_run_starts` returns."""
    return concatenate_ranges(0, np.diff(np.flatnonzero(is_start), append=len(is_start)))
