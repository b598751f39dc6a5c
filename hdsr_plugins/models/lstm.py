"""Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

from typing import ClassVar, Self, final

import attrs
import torch
from torch import Tensor

from hdsr_core import Problem, Weight, Weights
from hdsr_plugins.models.initialization import initialize_anchored_layer
from hdsr_plugins.models.residual import ResidualModel, apply_affine, concatenate_nonempty, declare_recurrent_layer


@final
@attrs.frozen(kw_only=True)
class LSTM(ResidualModel):
    """An LSTM cell that reads [z, h, u], and z' = A z + V h' + c + C u.

    As in the paper, the cell reads its previous prediction. Unlike in the paper, that prediction z is included in the
    state, so forcing acts only on z; and the candidate has separate weights.
    """

    replayable: ClassVar[bool] = True

    def resolve(self, problem: Problem) -> Self:
        return super().resolve(problem).fill(hidden=min(64, 10 + 2 * problem.channels))

    @property
    def memory_size(self) -> int:
        return 2 * self.hidden_size

    def declare_hidden_weights(self, problem: Problem) -> dict[str, Weight]:
        return declare_recurrent_layer(problem, 4 * self.hidden_size, self.hidden_size)

    def initialize_hidden_weights(self, problem: Problem, points: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        input_size = problem.latent + self.hidden_size + problem.inputs
        W, b = initialize_anchored_layer(points, 4 * self.hidden_size, input_size, rng)
        b[: self.hidden_size] -= 4  # the forget gates start near 0, so that no cell state diverges
        return {"W": 0.5 * W, "b": 0.5 * b}

    def compute_hidden(self, w: Weights, z: Tensor, memory: Tensor, u: Tensor) -> tuple[Tensor, list[Tensor]]:
        h, cell = memory.chunk(2, -1)
        gates = apply_affine(w["W"], w["b"], concatenate_nonempty(z, h, u)).sigmoid()
        forget_gate, input_gate, output_gate, candidate = gates.chunk(4, -1)
        cell = torch.addcmul(forget_gate * cell, input_gate, 2 * candidate - 1)  # 2 sigmoid(x) - 1 is tanh(x / 2)
        h = output_gate * cell.tanh()
        return h, [h, cell]
