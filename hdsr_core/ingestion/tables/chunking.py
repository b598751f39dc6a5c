"""Multithreaded processing of long columns in blocks of rows, with the thread count that pandas parses with.

The temporary arrays of a block stay in the CPU cache, whereas those of a whole column would each allocate new memory.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

BLOCK_ROW_COUNT = 1 << 17  # for a single column
MAX_THREAD_COUNT = 6  # memory bandwidth limits any further gain


def split_into_blocks(row_count: int, column_count: int = 1) -> list[slice]:
    """Return one or more consecutive slices that cover `row_count` rows. More columns give shorter blocks."""
    block_size = max(BLOCK_ROW_COUNT // min(column_count, 32), 1)
    return [slice(start, min(start + block_size, row_count)) for start in range(0, max(row_count, 1), block_size)]


def map_blocks[T](function: Callable[[slice], T], row_count: int, column_count: int = 1) -> list[T]:
    """Return `function(block)` for each block of `split_into_blocks`, in order. `function` should release the GIL."""
    blocks = split_into_blocks(row_count, column_count)
    if len(blocks) == 1:
        return [function(blocks[0])]
    thread_count = pd.get_option("mode.max_threads") or min(os.cpu_count() or 1, MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, blocks))


def build_column(compute_block: Callable[[slice], Any], row_count: int, dtype: Any) -> NDArray[Any]:
    """Return an array of shape (row_count,) in which each block of rows is `compute_block(block)`."""
    column = np.empty(row_count, dtype)

    def fill_block(block: slice) -> None:
        column[block] = compute_block(block)

    map_blocks(fill_block, row_count)
    return column


def take_rows(values: NDArray[Any], row_indices: NDArray[np.integer[Any]]) -> NDArray[Any]:
    """Return `values[row_indices]`, of shape (len(row_indices),)."""
    return build_column(lambda block: values[row_indices[block]], len(row_indices), values.dtype)
