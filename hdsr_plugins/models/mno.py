"""The Markov neural operator for ordinary differential equations (Li et al., 2022)."""

from collections.abc import Mapping
from typing import ClassVar, Self, final

import attrs
import torch
from torch import Tensor

from hdsr_core import Problem, Weight, Weights, option
from hdsr_plugins.models.initialization import initialize_anchored_layer
from hdsr_plugins.models.residual import ResidualModel, apply_affine, concatenate_nonempty


@final
@attrs.frozen(kw_only=True)
class MNO(ResidualModel):
    """z' = A z + V h + c + C u, where h is the last layer of a ReLU network that reads [z, u].

    The published network has 6 layers of 150 units and predicts the next state; this one is smaller and predicts the
    increment. Far from the data, the published one is blended into a fixed contraction; here the `dissipative` trainer
    makes the network contract.

    Attributes:
        layers: The number of hidden layers.
    """

    replayable: ClassVar[bool] = True
    partners: ClassVar[Mapping[str, str]] = {"trainer": "dissipative"}

    layers: int = option(2, least=1, most=16)

    def resolve(self, problem: Problem) -> Self:
        return super().resolve(problem).fill(hidden=min(128, 24 + 4 * problem.channels))

    def declare_hidden_weights(self, problem: Problem) -> dict[str, Weight]:
        size = self.hidden_size
        specs = {"W0": Weight((size, problem.latent + problem.inputs))}
        specs |= {f"W{layer}": Weight((size, size), 2 / size) for layer in range(1, self.layers)}
        return specs | {f"b{layer}": Weight((size,)) for layer in range(self.layers)}

    def initialize_hidden_weights(self, problem: Problem, points: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for layer in range(self.layers):
            input_size = self.hidden_size if layer else problem.latent + problem.inputs
            W, b = initialize_anchored_layer(points, self.hidden_size, input_size, rng)
            values |= {f"W{layer}": W, f"b{layer}": b}
            points = torch.addmm(b, points, W[:, : points.shape[1]].T).relu()
        return values

    def compute_hidden(self, w: Weights, z: Tensor, memory: Tensor, u: Tensor) -> tuple[Tensor, list[Tensor]]:
        h = concatenate_nonempty(z, u)
        for layer in range(self.layers):
            h = apply_affine(w[f"W{layer}"], w[f"b{layer}"], h).relu()
        return h, []
