"""Conversion of numpy arrays to tensors, and batched Jacobians."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hdsr_core.utils.array_types import FloatArray


def to_float32_tensor(array: FloatArray) -> Tensor:
    """Return a C-contiguous float32 copy of `array` on the CPU."""
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def compute_jacobians(function: Callable[[Tensor], Tensor], points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values, (rows, lanes, outputs), and Jacobians, (rows, lanes, outputs, size), of `function`.

    The `points`, (rows, lanes, size), are independent, so one backward pass gives one row of every Jacobian.
    """
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        values = function(points)
        gradients = [torch.autograd.grad(total, points, retain_graph=True)[0] for total in values.sum((0, 1))]
    return values.detach(), torch.stack(gradients, 2)
