"""Autograd functions for the fused kernels, and dispatch to the CPU or GPU backend.

The kernels take the weights as the tuple (A, h1, C, W1, W2, h2).
"""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from hdsr_core import LANES, Drive, OptionError


def get_max_gpu_state_size(device: torch.device) -> int:
    """Return the largest state size that the GPU kernel supports on `device`.

    The tiles for size 64 need 180 kB of shared memory, which only data-centre GPUs have.
    """
    properties: Any = torch.cuda.get_device_properties(device)  # torch's type stubs lack this property
    return 64 if properties.shared_memory_per_block_optin > 200_000 else 32


def has_kernels(tensor: Tensor) -> bool:
    """Return whether there are kernels for the dtype and device of `tensor`."""
    return tensor.dtype == torch.float32 and (tensor.is_cpu or tensor.is_cuda)


def can_fuse_rollout(start: Tensor, weights: tuple[Tensor, ...]) -> bool:
    """Return whether a kernel can run a rollout from `start`, (rows, state size, lanes).

    It requires float32, and either `LANES` lanes or, on the CPU, one lane and no gradient for `start` or `weights`.
    """
    if not has_kernels(start):
        return False
    if start.is_cuda:
        return start.shape[2] == LANES and start.shape[1] <= get_max_gpu_state_size(start.device)
    if start.shape[2] == 1:
        return not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (start, *weights)))
    return start.shape[2] == LANES


def collapse_broadcast_rows(weight: Tensor) -> Tensor:
    """Return `weight[:1]` if the row axis is broadcast (has stride 0), and `weight` otherwise."""
    return weight if weight.stride(0) else weight[:1]


def expand_diagonal(A: Tensor) -> Tensor:
    """Convert a diagonal, (rows, latent), to the kernel's format: (rows, latent, latent), or one column if large."""
    return A[..., None] if A.shape[1] > _load_backend(A.device).MAX_DENSE_DIAGONAL_SIZE else A.diag_embed()


@functools.cache
def _load_backend(device: torch.device) -> Any:
    """Import the backend module for `device` on first use, since that of the GPU needs Triton."""
    package = "cpu" if device.type == "cpu" else "gpu"
    return importlib.import_module(f"hdsr_plugins.models.shplrnn.{package}.backend")


def _make_contiguous(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple([tensor.contiguous() for tensor in tensors])


def _allocate_like(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple([torch.empty_like(tensor, memory_format=torch.contiguous_format) for tensor in tensors])


def _build_backend_arguments(drive: Drive, *weights_and_start: Tensor) -> tuple[Any, ...]:
    """Return the weights, the start state and the tensors of `drive`. A series that is None gets 0 time steps."""
    start = weights_and_start[-1].contiguous()
    row_count, _, lane_count = start.shape
    empty = start.new_empty(row_count, 0, 0, lane_count)
    targets = empty if drive.targets is None else drive.targets
    noise = empty if drive.noise is None else drive.noise
    gain = start.new_zeros(row_count, lane_count) if drive.gain is None else drive.gain
    restart = empty.view(row_count, 0, lane_count) if drive.restart is None else drive.restart
    return (
        weights_and_start[:-1],
        start,
        _make_contiguous(drive.inputs, drive.state_bound, targets, gain, noise, restart),
    )


def _compute_gradients(drive: Drive, objective: tuple[Tensor, ...], *weights_and_start: Tensor) -> tuple[Tensor, ...]:
    """Return the gradients of `weights_and_start`. See `cpu.rollout_kernel.compute_gradients` for `objective`."""
    gradients = _allocate_like(*weights_and_start)
    backend = _load_backend(weights_and_start[-1].device)
    arguments = _build_backend_arguments(drive, *weights_and_start)
    backend.compute_gradients(*arguments, _make_contiguous(*objective), gradients)
    return gradients


def _reject_second_derivatives() -> None:
    """Raise under `create_graph`: autograd treats a kernel's gradient as a constant, whose derivative is zero."""
    if torch.is_grad_enabled():
        raise OptionError(
            "The shPLRNN's rollout and penalty have no second derivatives.",
            fix="omit `create_graph`, or compute that term of the loss with `rows.step`.",
        )


class FusedRollout(torch.autograd.Function):
    """`DSRModel.rollout` as a function of (drive, *weights, start).

    The backward pass recomputes the rollout, so no intermediate state is stored.
    """

    @staticmethod
    def forward(ctx: Any, drive: Drive, *weights_and_start: Tensor) -> tuple[Tensor, Tensor]:
        latent_size = weights_and_start[0].shape[1]
        start = weights_and_start[-1]
        row_count, step_count, _, lane_count = drive.inputs.shape
        predictions = start.new_empty(row_count, step_count, latent_size, lane_count)
        final_state = start.new_empty(start.shape)
        arguments = _build_backend_arguments(drive, *weights_and_start)
        _load_backend(start.device).run_rollout(*arguments, predictions, final_state)
        ctx.drive = drive
        ctx.save_for_backward(*weights_and_start)
        ctx.mark_non_differentiable(final_state)
        return predictions, final_state

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        _reject_second_derivatives()
        d_predictions = output_gradients[0]
        unused = d_predictions.new_empty(len(d_predictions), 0)
        objective = (d_predictions, unused, unused.view(-1), unused)
        return None, *_compute_gradients(ctx.drive, objective, *ctx.saved_tensors)


class FusedLoss(torch.autograd.Function):
    """`DSRModel.misfit` as a function of (drive, truth, precision, *weights, start).

    The forward pass computes the gradients together with the loss, and the backward pass only scales them.
    """

    @staticmethod
    def forward(ctx: Any, drive: Drive, truth: Tensor, precision: Tensor, *weights_and_start: Tensor) -> Tensor:
        loss = truth.new_empty(len(truth))
        (d_precision,) = _allocate_like(precision)
        objective = (truth, precision, loss, d_precision)
        ctx.gradients = [d_precision, *_compute_gradients(drive, objective, *weights_and_start)]
        return loss

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        _reject_second_derivatives()
        d_loss = output_gradients[0]
        d_loss_by_ndim = {2: d_loss.view(-1, 1), 3: d_loss.view(-1, 1, 1)}
        gradients = [
            gradient * d_loss_by_ndim[gradient.ndim] if is_needed else None
            for gradient, is_needed in zip(ctx.gradients, ctx.needs_input_grad[2:], strict=True)
        ]
        return None, None, *gradients


class SparsityPenalty(torch.autograd.Function):
    """`model.compute_sparsity_penalty`, computed by a kernel."""

    @staticmethod
    def forward(ctx: Any, W1: Tensor, W2: Tensor, coefficient: float) -> Tensor:
        penalty = W1.new_empty(len(W1))
        no_gradient = W1.new_empty(0, 0, 0)
        _load_backend(W1.device).evaluate_penalty((W1, W2), coefficient, penalty, (no_gradient, no_gradient))
        ctx.save_for_backward(W1, W2)
        ctx.coefficient = coefficient
        return penalty

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        _reject_second_derivatives()
        d_penalty = output_gradients[0].contiguous()
        weights = ctx.saved_tensors
        gradients = _allocate_like(*weights)
        _load_backend(d_penalty.device).evaluate_penalty(weights, ctx.coefficient, d_penalty, gradients)
        return *gradients, None
