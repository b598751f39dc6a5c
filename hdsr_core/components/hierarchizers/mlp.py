"""Weights as a neural network of the features."""

import math
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor

from hdsr_core.components.hierarchizers.linear import Linear
from hdsr_core.interfaces.component import option
from hdsr_core.interfaces.hierarchizer import Hierarchizer, Specs
from hdsr_core.interfaces.problem import Weights


@final
@attrs.frozen(kw_only=True)
class MLP(Hierarchizer):
    """weights = offset + tanh(features @ W + b) @ P.

    Codes start near zero, where tanh is linear, so the map becomes nonlinear only as the codes move apart.

    Attributes:
        hidden: The number of units in the single hidden layer.
    """

    replayable: ClassVar[bool] = True

    hidden: int = option(24, least=1, most=1024)

    def init(self, specs: Specs, features: int, rng: torch.Generator) -> dict[str, Tensor]:
        W = torch.randn(features, self.hidden, generator=rng)
        return Linear().init(specs, self.hidden, rng) | {"layer.W": W, "layer.b": torch.zeros(self.hidden)}

    def expand(self, specs: Specs, shared: Weights, codes: Tensor) -> dict[str, Tensor]:
        """Return each weight's deviation from its initial value, (rows, *shape).

        Both layers are divided by the square root of their fan-in, so that the effect of an optimiser step does not
        depend on the layer sizes.
        """
        activations = torch.addmm(shared["layer.b"], codes / math.sqrt(codes.shape[1]), shared["layer.W"]).tanh()
        return Linear().expand(specs, shared, activations * (2 / math.sqrt(self.hidden)))
