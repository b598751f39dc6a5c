"""Context-informed dynamics adaptation (Kirchmeyer et al., 2022): a model and a hierarchizer."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor

from hdsr_competitors.field import NeuralODE
from hdsr_core import Hierarchizer, Problem, Specs, Weight, Weights, option, total_size, unflatten


@final
@attrs.frozen(kw_only=True)
class CoDA(NeuralODE):
    """A vector field that is one MLP, all of whose weights depend on the subject's context vector."""

    partners: ClassVar[Mapping[str, str]] = {"hier": "coda", "trainer": "scheduled-sampling"}

    def weights(self, problem: Problem) -> dict[str, Weight]:
        return self.declare_mlp("f", problem)

    def evaluate_field(self, w: Weights, x: Tensor) -> Tensor:
        return self.apply_mlp("f", w, x)


@final
@attrs.frozen(kw_only=True)
class ContextHierarchizer(Hierarchizer):
    """weights = centre + context @ W, with W initialized to zero. The context vectors are the features.

    Attributes:
        context_penalty: The coefficient of each context vector's squared norm.
        l1: The coefficient of the sum of W's column norms. Each column belongs to one weight, so few weights adapt.
        l2: The coefficient of W's squared Frobenius norm.
    """

    context_penalty: float = option(1e-3, least=0)
    l1: float = option(1e-6, least=0)
    l2: float = option(1e-6, least=0)

    def init(self, specs: Specs, features: int, rng: torch.Generator) -> dict[str, Tensor]:
        return {"centre": torch.zeros(total_size(specs)), "W": torch.zeros(features, total_size(specs))}

    def expand(self, specs: Specs, shared: Weights, codes: Tensor) -> dict[str, Tensor]:
        return unflatten(specs, torch.addmm(shared["centre"], codes, shared["W"]))

    def penalty(self, shared: Weights, codes: Tensor) -> Tensor:
        squared_norms = shared["W"].square().sum(0)
        norms = (squared_norms + 1e-12).sqrt()  # the square root is not differentiable at zero, W's initial value
        return self.context_penalty * codes.square().sum(1) + self.l1 * norms.sum() + self.l2 * squared_norms.sum()
