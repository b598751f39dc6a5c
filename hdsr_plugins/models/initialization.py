"""Weight initialization shared by the models: the vector autoregression (VAR) and data-anchored hidden units.

Each model has the form z' = A z + readout @ hidden + bias + C u. For stochastic dynamics it is initialized at the
pooled VAR. A hidden unit is anchored at a data point if its pre-activation is zero there, so that it starts neither
dead nor saturated.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from hdsr_core import Problem, Regression

INITIAL_LEAK = 0.3
"""Without a VAR, A is initialized to `1 - INITIAL_LEAK * problem.step` times the identity."""


class WeightScales(NamedTuple):
    """The `Weight.scale` of A, of the hidden units' readout matrix, of the bias and of C."""

    transition: float | Tensor
    readout: float | Tensor
    bias: float | Tensor
    inputs: float | Tensor


def get_pooled_var(problem: Problem) -> Regression | None:
    """Return the pooled VAR, or None if the dynamics are deterministic or `latent` differs from `channels`."""
    return problem.regression if problem.latent == problem.channels else None


def compute_var_scales(var: Regression, delay_stack_size: int, hidden_size: int) -> WeightScales:
    """Return scales proportional to each channel's VAR residual RMS.

    Args:
        var: The pooled VAR.
        delay_stack_size: The number of columns of A, `latent * delays`.
        hidden_size: The number of columns of the readout matrix.

    Returns:
        Scales of shape (latent, 1) for the matrices, and (latent,) for the bias.
    """
    residual_rms = var.error[:, None]
    return WeightScales(
        transition=2 * residual_rms / math.sqrt(delay_stack_size),
        readout=residual_rms / math.sqrt(hidden_size),
        bias=var.error,
        inputs=residual_rms,
    )


def initialize_var_weights(var: Regression) -> dict[str, Tensor]:
    """Return the initial weights that are not zero at the VAR: C, (latent, inputs), if there are inputs."""
    return {"C": var.inputs} if var.inputs.shape[1] else {}


def apply_whitener(var: Regression, matrix: Tensor) -> Tensor:
    """Convert `matrix`, (..., latent * delays), from acting on the whitened delay stack to acting on the stack itself.

    Neighbouring delays are nearly collinear, so matrices that read the stack are learned in whitened coordinates.
    """
    return matrix @ var.whitener.to(matrix)


def compute_transition_matrix(var: Regression, raw_transition: Tensor) -> Tensor:
    """Return A, (rows, latent, latent * delays), from its learned offset from the VAR in whitened coordinates."""
    return var.past.to(raw_transition) + apply_whitener(var, raw_transition)


def sample_anchor_points(points: Tensor, unit_count: int, rng: torch.Generator) -> Tensor:
    """Return one of `points`, (points, size), for each unit, drawn with replacement: (unit_count, size)."""
    return points[torch.randint(len(points), (unit_count,), generator=rng)]


def sample_directions(unit_count: int, size: int, rng: torch.Generator) -> Tensor:
    """Return a matrix, (unit_count, size), whose rows are uniformly distributed on the unit sphere."""
    return normalize(torch.randn(unit_count, size, generator=rng), dim=1)


def compute_anchored_bias(matrix: Tensor, anchor_points: Tensor) -> Tensor:
    """Return the bias, (units,), that anchors each row of `matrix` at that of `anchor_points`; both (units, size)."""
    return -(matrix * anchor_points).sum(1)


def initialize_anchored_layer(
    points: Tensor, unit_count: int, input_size: int, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Initialize a layer whose units have random directions and are anchored at random `points`.

    Args:
        points: (points, size), values of the layer's first `size` inputs.
        unit_count: The number of outputs.
        input_size: The number of inputs, at least `size`. The weights of the remaining inputs are zero.
        rng: The source of the directions and of the anchor points.

    Returns:
        The matrix, (unit_count, input_size), and the bias, (unit_count,).
    """
    matrix = sample_directions(unit_count, points.shape[1], rng)
    bias = compute_anchored_bias(matrix, sample_anchor_points(points, unit_count, rng))
    return pad(matrix, (0, input_size - points.shape[1])), bias
