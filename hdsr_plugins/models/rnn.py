"""The vanilla recurrent network."""

from typing import ClassVar, Self, final

import attrs
import torch
from torch import Tensor

from hdsr_core import Problem, Weight, Weights
from hdsr_plugins.models.initialization import initialize_anchored_layer
from hdsr_plugins.models.residual import ResidualModel, apply_affine, concatenate_nonempty, declare_recurrent_layer


@final
@attrs.frozen(kw_only=True)
class RNN(ResidualModel):
    """h' = tanh(W [z, h, u] + b) and z' = A z + V h' + c + C u.

    The paper's RNN is h' = tanh(W h + b) with a linear read-out, and is forced through that read-out's
    pseudo-inverse. Here the read-out z is included in the state and is fed back, so forcing acts only on z.
    """

    replayable: ClassVar[bool] = True

    def resolve(self, problem: Problem) -> Self:
        return super().resolve(problem).fill(hidden=min(128, 24 + 4 * problem.channels))

    @property
    def memory_size(self) -> int:
        return self.hidden_size

    def declare_hidden_weights(self, problem: Problem) -> dict[str, Weight]:
        return declare_recurrent_layer(problem, self.hidden_size, self.hidden_size)

    def initialize_hidden_weights(self, problem: Problem, points: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        input_size = problem.latent + self.hidden_size + problem.inputs
        W, b = initialize_anchored_layer(points, self.hidden_size, input_size, rng)
        return {"W": 0.5 * W, "b": 0.5 * b}

    def compute_hidden(self, w: Weights, z: Tensor, memory: Tensor, u: Tensor) -> tuple[Tensor, list[Tensor]]:
        h = apply_affine(w["W"], w["b"], concatenate_nonempty(z, memory, u)).tanh()
        return h, [h]
