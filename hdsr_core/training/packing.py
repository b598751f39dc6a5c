"""Minibatches as flat buffers, so that one copy moves a minibatch to the memory that a replayed update reads."""

import math

import torch
from torch import Tensor

from hdsr_core.training.minibatches import Minibatch

BufferLayout = dict[str, tuple[tuple[int, ...], torch.dtype]]
"""The shape and dtype of each tensor of one minibatch, in the order of the buffer."""


def pack_minibatches(minibatches: list[Minibatch], batch_size: int) -> tuple[BufferLayout, list[Tensor]]:
    """Return a layout, and a flat buffer for each `batch_size` rows, with all four-byte elements viewed as float32.

    If only some minibatches have a `prior`, the others get zeros, which are equivalent to None. The list `minibatches`
    is emptied in the process, so that no data are held twice.
    """
    buffer_layout = {
        name: ((batch_size, *tensor.shape[1:]), tensor.dtype)
        for minibatch in minibatches
        for name, tensor in minibatch.tensors.items()
    }
    # Sorting makes the layout independent of which minibatch has the first prior. Tensors with more axes, which
    # include the lanes, come first, so that they begin on a cache line.
    buffer_layout = dict(sorted(buffer_layout.items(), key=lambda item: (-len(item[1][0]), item[0])))
    buffers: list[Tensor] = []
    while minibatches:
        tensors = minibatches.pop(0).tensors
        subject_indices = tensors["subject_indices"]
        buffer_count = len(subject_indices) // batch_size
        columns = []
        for name, (shape, _) in buffer_layout.items():
            flat_shape = buffer_count, math.prod(shape)
            flat = tensors[name].reshape(flat_shape) if name in tensors else subject_indices.new_zeros(flat_shape)
            columns.append(flat.view(torch.float32))
        buffers += torch.cat(columns, 1).unbind()
    return buffer_layout, buffers


def unpack_minibatch(buffer_layout: BufferLayout, buffer: Tensor) -> Minibatch:
    """Return the minibatch whose tensors are views of `buffer`."""
    sizes = [math.prod(shape) for shape, _ in buffer_layout.values()]
    pieces = zip(buffer_layout.items(), buffer.split(sizes), strict=True)
    return Minibatch.from_tensors({name: piece.view(dtype).view(shape) for (name, (shape, dtype)), piece in pieces})
