"""Linear read-outs, shared by all subjects or specific to each."""

import contextlib
from collections.abc import Iterator
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.forcing import find_partial_samples
from hdsr_core.interfaces.observation import ObservationModel
from hdsr_core.interfaces.problem import Problem, Weight, Weights
from hdsr_core.utils.principal_axes import estimate_principal_axes

_MAX_CG_ITERATIONS = 16
_MIN_UNTRANSPOSED_SIZE = 128

_MAX_EXACT_CHANNELS = 512
"""The principal axes of more channels are approximated, since an eigendecomposition takes cubic time."""


@attrs.frozen(kw_only=True)
class _LinearReadout(ObservationModel):
    """x = B z, where B reads the first min(channels, latent) latent coordinates.

    The paper's B reads every coordinate. Omitting the others loses no generality, since a change of basis has the same
    effect, and a fully observed sample then determines all forced coordinates.
    """

    shared: ClassVar[bool]

    def weights(self, problem: Problem) -> dict[str, Weight]:
        shape = problem.channels, min(problem.channels, problem.latent)
        return {"B": Weight(shape, 0.1 * problem.step, shared=self.shared)}

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        """Return B as the identity or, if latent < channels, as the leading principal axes of `sample`."""
        if problem.latent >= problem.channels:
            return {"B": torch.eye(problem.channels)}
        x = sample[:, : problem.channels]
        if problem.channels > _MAX_EXACT_CHANNELS and problem.latent <= len(x):
            variances, axes = map(torch.from_numpy, estimate_principal_axes(x.numpy(), problem.latent))
            return {"B": axes * variances.clamp(min=1).sqrt()}
        variances, axes = torch.linalg.eigh(x.T @ x / len(x))
        return {"B": (axes * variances.clamp(min=1).sqrt()).flip(1)[:, : problem.latent]}

    def decode(self, w: Weights, z: Tensor) -> Tensor:
        return _apply_matrix(w["B"], z[:, :, : w["B"].shape[2]])

    def encode(self, w: Weights, x: Tensor, prior: Tensor | None) -> Tensor:
        """Return pinv(B) x, (rows, time, forced, lanes).

        The target of a partially observed sample is prior + pinv(B_observed) (x_observed - B_observed prior).
        """
        B = w["B"]
        distinct_rows = B if B.stride(0) else B[:1]  # a shared B is broadcast over the rows
        targets = _apply_matrix(_compute_left_inverse(distinct_rows), x)  # NaN if any channel is missing
        if x.is_cpu and not targets.sum().isnan():  # on a GPU, synchronizing costs more than it saves
            return targets
        is_partial = find_partial_samples(x)
        if x.is_cpu and not is_partial.any():
            return targets
        prior_state = torch.zeros_like(targets) if prior is None else prior[:, :, : B.shape[2]]
        residual = (x - _apply_matrix(B, prior_state)).nan_to_num()
        return torch.where(is_partial, prior_state + _solve_minimum_norm(B, residual, ~x.isnan()), targets)


@final
@attrs.frozen(kw_only=True)
class SharedLinear(_LinearReadout):
    """x = B z, with one B for all subjects."""

    shared: ClassVar[bool] = True


@final
@attrs.frozen(kw_only=True)
class HierLinear(_LinearReadout):
    """x = B z, where the hierarchizer gives each subject its own B."""

    shared: ClassVar[bool] = False


def _apply_matrix(matrix: Tensor, x: Tensor) -> Tensor:
    """Return `matrix`, (rows or 1, out, in), times `x`, (rows, time, in, lanes), as (rows, time, out, lanes).

    It takes one matrix product per row, or one per step where transposing `x` would cost more than the products.
    """
    rows, steps, size, lanes = x.shape
    if x.is_cpu and len(matrix) == 1 and lanes > 1 and size >= _MIN_UNTRANSPOSED_SIZE:
        return torch.bmm(matrix.contiguous().expand(rows * steps, -1, -1), x.flatten(0, 1)).view(
            rows, steps, matrix.shape[1], lanes
        )
    product = matrix @ x.transpose(1, 2).reshape(rows, size, steps * lanes)
    return product.view(rows, matrix.shape[1], steps, lanes).transpose(1, 2)


@contextlib.contextmanager
def _prefer_cusolver() -> Iterator[None]:
    """Select cuSOLVER. Torch otherwise solves some batched systems with MAGMA, which a CUDA graph cannot capture."""
    previous_library = torch.backends.cuda.preferred_linalg_library()
    torch.backends.cuda.preferred_linalg_library("cusolver")
    try:
        yield
    finally:
        torch.backends.cuda.preferred_linalg_library(previous_library)


def _compute_left_inverse(B: Tensor) -> Tensor:
    """Return pinv(B), (rows, forced, channels), by the normal equations in float64.

    The ridge term of 1e-9 is significant only if B is singular.
    """
    B_double = B.double()
    gram = B_double.mT @ B_double + 1e-9 * torch.eye(B.shape[2], dtype=B_double.dtype, device=B.device)
    with _prefer_cusolver() if B.is_cuda else contextlib.nullcontext():
        inverse: Tensor = torch.linalg.solve_ex(gram, B_double.mT).result
    return inverse.to(B.dtype)


def _solve_minimum_norm(B: Tensor, residual: Tensor, is_observed: Tensor) -> Tensor:
    """Return pinv(B_observed) residual for every sample, (rows, time, forced, lanes).

    Conjugate gradients on the normal equations need no matrix per sample. The result is exact for up to
    `_MAX_CG_ITERATIONS` (16) forced coordinates, and a close approximation for more, since B stays well conditioned.

    Args:
        B: (rows, channels, forced).
        residual: (rows, time, channels, lanes), 0 where not observed.
        is_observed: A boolean mask of the same shape as `residual`.
    """
    gradient = _apply_matrix(B.mT, residual)
    direction = gradient
    solution = torch.zeros_like(gradient)
    squared_norm = _compute_squared_norm(gradient)
    tolerance = 1e-10 * squared_norm + 1e-30  # below this, the gradient consists of rounding errors
    for _ in range(min(B.shape[2], _MAX_CG_ITERATIONS)):
        projection = _apply_matrix(B, direction) * is_observed
        step_size = squared_norm * (squared_norm > tolerance) / (_compute_squared_norm(projection) + 1e-30)
        solution = solution + step_size * direction
        residual = residual - step_size * projection
        gradient = _apply_matrix(B.mT, residual)
        previous_squared_norm = squared_norm
        squared_norm = _compute_squared_norm(gradient)
        direction = gradient + squared_norm / (previous_squared_norm + 1e-30) * direction
    return solution


def _compute_squared_norm(x: Tensor) -> Tensor:
    """Return the squared norm over axis 2, (rows, time, 1, lanes)."""
    return x.square().sum(2, keepdim=True)
