"""`robust_error` and its gradient in one pass over the predictions, for wide data on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hdsr_core.interfaces.constants import ROBUST
from hdsr_core.interfaces.forcing import robust_error
from hdsr_core.runtime.jit import jit
from hdsr_core.runtime.parallel import launch_kernel
from hdsr_core.utils.array_types import FloatArray

MIN_FUSED_CHANNELS = 128
"""With fewer channels, the loss is too small a part of an update to justify compiling a kernel."""


def compute_readout_loss(predictions: Tensor, truth: Tensor, precision: Tensor) -> Tensor:
    """Return `robust_error` of the same arguments, by the kernel where that applies. It has no second derivatives."""
    is_supported = predictions.is_cpu and predictions.dtype == torch.float32 and not precision.requires_grad
    if is_supported and truth.shape[2] >= MIN_FUSED_CHANNELS:
        losses: Tensor = _FusedLoss.apply(predictions, truth, precision)
        return losses
    return robust_error(predictions, truth, precision)


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, predictions: Tensor, truth: Tensor, precision: Tensor) -> Tensor:
        by_channel = predictions.detach().transpose(1, 2).contiguous()  # the layout of a read-out's matrix product
        ctx.gradient = torch.empty_like(by_channel)
        losses = torch.empty(len(truth))
        tensors = by_channel, truth.detach().contiguous(), precision.contiguous(), ctx.gradient, losses
        arrays = [tensor.numpy() for tensor in tensors]
        launch_kernel(_evaluate_rows, tuple(arrays), len(truth), 30 * truth.numel())
        ctx.factor = 1 / math.prod(truth.shape[1::2])
        return losses.mul_(ctx.factor)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        return (ctx.gradient * (ctx.factor * d_losses)[:, None, None, None]).transpose(1, 2), None, None


@jit(fastmath={"contract", "reassoc"})
def _evaluate_rows(
    first_row: int,
    stop_row: int,
    predictions: FloatArray,
    truth: FloatArray,
    precision: FloatArray,
    gradient: FloatArray,
    losses: FloatArray,
) -> None:
    """Write each row's summed loss and its `gradient`, which like `predictions` is (rows, channels, time, lanes)."""
    _, step_count, channel_count, lane_count = truth.shape
    threshold = np.float32(ROBUST)
    for row in range(first_row, stop_row):
        total = 0.0
        for channel in range(channel_count):
            weight = precision[row, channel]
            for t in range(step_count):
                partial_sum = np.float32(0)
                for lane in range(lane_count):
                    value = truth[row, t, channel, lane]
                    error = (predictions[row, channel, t, lane] - value) * weight if value == value else np.float32(0)
                    clipped = min(max(error, -threshold), threshold)
                    partial_sum += clipped * (error - np.float32(0.5) * clipped)
                    gradient[row, channel, t, lane] = clipped * weight
                total += float(partial_sum)
        losses[row] = total
