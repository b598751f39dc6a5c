"""The base class of `rnn`, `lstm` and `mno`: a linear step plus a correction from a hidden layer."""

import abc
import math
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.nn.functional import pad

from hdsr_core import DSRModel, Problem, Weight, Weights, option
from hdsr_plugins.models.initialization import (
    INITIAL_LEAK,
    WeightScales,
    compute_transition_matrix,
    compute_var_scales,
    get_pooled_var,
    initialize_var_weights,
)
from hdsr_plugins.validation import require_resolved


@attrs.frozen(kw_only=True)
class ResidualModel(DSRModel):
    """z' = A z + V h + c + C u, where a subclass computes the hidden activations h.

    A is initialized near the identity, and the scales of all four weights are proportional to `problem.step`. So the
    hidden layer models the increment between samples, and one learning rate serves any sampling rate. For stochastic
    dynamics, A also reads delayed z and is initialized at the pooled VAR. The state is the concatenation of z, the
    hidden layer's memory and the delayed z.

    Attributes:
        hidden: The number of units in a hidden layer.
    """

    hidden: int | None = option(least=1, most=4096)

    @abc.abstractmethod
    def declare_hidden_weights(self, problem: Problem) -> dict[str, Weight]:
        """Return the declarations of the weights that `compute_hidden` reads, by name."""

    @abc.abstractmethod
    def initialize_hidden_weights(self, problem: Problem, points: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        """Return the initial values of the hidden weights, given data `points` of shape (points, latent)."""

    @abc.abstractmethod
    def compute_hidden(self, w: Weights, z: Tensor, memory: Tensor, u: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Compute the hidden activations and the next memory.

        Args:
            w: Each entry is (rows, *shape).
            z: (rows, lanes, latent).
            memory: (rows, lanes, memory_size).
            u: (rows, lanes, inputs).

        Returns:
            h, (rows, lanes, hidden), and tensors whose concatenation along the last axis is the next memory.
        """

    @property
    def hidden_size(self) -> int:
        """The resolved value of `hidden`."""
        return require_resolved("hidden", self.hidden)

    @property
    def memory_size(self) -> int:
        """The number of state coordinates that the hidden layer carries from one step to the next."""
        return 0

    def state_size(self, problem: Problem) -> int:
        return problem.latent * problem.delays + self.memory_size

    def initial(self, z: Tensor, size: int) -> Tensor:
        undelayed = pad(z, (0, self.memory_size))
        delayed_count = (size - undelayed.shape[-1]) // z.shape[-1]
        return torch.cat([undelayed, z.tile(delayed_count)], -1) if delayed_count else undelayed

    def training(self, problem: Problem) -> dict[str, Any]:
        """Return defaults that bound the total step count: a step in torch costs far more than in a fused kernel."""
        if not problem.deterministic:
            return {"batch": 32}
        window = int(min(max(20, problem.timescale * (6 if problem.unobserved else 3)), 64))
        return {"window": window, "updates": 100 * (420 // window), "batch": 32}

    def weights(self, problem: Problem) -> dict[str, Weight]:
        delay_stack_size = problem.latent * problem.delays
        if var := get_pooled_var(problem):
            scales = compute_var_scales(var, delay_stack_size, self.hidden_size)
        else:
            factors = (1, 4 / math.sqrt(self.hidden_size), 1, 1)
            scales = WeightScales(*(problem.step * torch.tensor(factor) for factor in factors))
        specs = {
            "A": Weight((problem.latent, delay_stack_size), scales.transition),
            "V": Weight((problem.latent, self.hidden_size), scales.readout),
            "c": Weight((problem.latent,), scales.bias),
        }
        if problem.inputs:
            specs["C"] = Weight((problem.latent, problem.inputs), scales.inputs)
        return specs | self.declare_hidden_weights(problem)

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        specs = self.weights(problem)
        values = {name: torch.zeros(spec.shape) for name, spec in specs.items()}
        if var := get_pooled_var(problem):
            values |= initialize_var_weights(var)
        else:
            leak = torch.full((problem.latent, 1), INITIAL_LEAK * problem.step)
            leak[problem.channels :] = 2 * problem.step  # unobserved coordinates are not forced, so damp them more
            values["A"] = (1 - leak) * torch.eye(*specs["A"].shape)
            values["V"] = 0.1 * specs["V"].scale * torch.randn(specs["V"].shape, generator=rng)
        latent_points = pad(sample[:, : problem.channels], (0, problem.latent - problem.channels))
        return values | self.initialize_hidden_weights(problem, latent_points, rng)

    def constrain(self, raw: Weights, problem: Problem) -> Weights:
        if var := get_pooled_var(problem):
            return {**raw, "A": compute_transition_matrix(var, raw["A"])}
        return raw

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        latent_size, delay_stack_size = w["A"].shape[1:]
        current, memory, delayed = torch.split(z, [latent_size, self.memory_size, delay_stack_size - latent_size], -1)
        h, next_memory = self.compute_hidden(w, current, memory, u)
        delay_stack = concatenate_nonempty(current, delayed)
        next_latent = torch.baddbmm(apply_affine(w["A"], w["c"], delay_stack), h, w["V"].mT)
        if "C" in w:
            next_latent = torch.baddbmm(next_latent, u, w["C"].mT)
        return concatenate_nonempty(next_latent, *next_memory, delay_stack[..., :-latent_size])


def concatenate_nonempty(*tensors: Tensor) -> Tensor:
    """Concatenate along the last axis. Tensors of width 0 are skipped, so they add no work in either pass."""
    nonempty = [tensor for tensor in tensors if tensor.shape[-1]]
    return torch.cat(nonempty, -1) if len(nonempty) > 1 else nonempty[0]


def apply_affine(matrix: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    """Apply `matrix`, (rows, out, in), and `bias`, (rows, out), to `x`, (rows, lanes, in): (rows, lanes, out)."""
    return torch.baddbmm(bias[:, None], x, matrix.mT)


def declare_recurrent_layer(problem: Problem, unit_count: int, feedback_size: int) -> dict[str, Weight]:
    """Declare the matrix W and bias b of `unit_count` units that read [z, h, u], where h has `feedback_size` entries.

    The optimiser updates a whole row of W at once, so the scale of the columns of h is divided by `feedback_size`. For
    deterministic dynamics it is smaller still: otherwise the memory learns to depend on teacher forcing, which a
    free-running rollout lacks.
    """
    feedback_scale = (0.06 if problem.deterministic else 1.0) / feedback_size
    scale = torch.tensor([0.5] * problem.latent + [feedback_scale] * feedback_size + [0.5] * problem.inputs)
    return {"W": Weight((unit_count, len(scale)), scale), "b": Weight((unit_count,), 0.5)}
