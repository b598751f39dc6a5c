"""A copy that threads can divide. Minibatches exceed the cache, so one core's loads limit its speed."""

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import FloatArray

BLOCK_LENGTH = 4096


@jit
def copy_blocks(first_block: int, stop_block: int, source: FloatArray, target: FloatArray) -> None:
    """Copy a range of blocks of `BLOCK_LENGTH` elements between two flat arrays of one length."""
    source = source[first_block * BLOCK_LENGTH : stop_block * BLOCK_LENGTH]
    target = target[first_block * BLOCK_LENGTH : stop_block * BLOCK_LENGTH]
    for index in range(len(source)):
        target[index] = source[index]
