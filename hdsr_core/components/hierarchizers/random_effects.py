"""Weights as a population mean plus Gaussian deviations, whose covariance is diagonal plus low rank."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.component import option
from hdsr_core.interfaces.hierarchizer import Hierarchizer, Specs, total_size, unflatten
from hdsr_core.interfaces.problem import Weights


@final
@attrs.frozen(kw_only=True)
class RandomEffects(Hierarchizer):
    """weights = mean + std * code[:size] + code[size:] @ loadings. With both terms zero, all subjects share a weight.

    Attributes:
        factors: The rows of `loadings`: the most directions in which several weights vary together.
    """

    replayable: ClassVar[bool] = True
    partners: ClassVar[Mapping[str, str]] = {"model": "vector-field", "trainer": "kalman"}

    factors: int = option(8, least=0, most=256)

    def code_size(self, specs: Specs, features: int) -> int:
        return total_size(specs) + self.factors

    def init(self, specs: Specs, features: int, rng: torch.Generator) -> dict[str, Tensor]:
        size = total_size(specs)
        loadings = 0.03 * torch.randn(self.factors, size, generator=rng)
        return self.encode_random_effects(torch.zeros(size), torch.full((size,), 0.1), loadings)

    def expand(self, specs: Specs, shared: Weights, codes: Tensor) -> dict[str, Tensor]:
        entries, factors = codes.split([total_size(specs), self.factors], 1)
        return unflatten(specs, torch.addcmul(shared["mean"], shared["std"], entries) + factors @ shared["loadings"])

    def encode_random_effects(self, mean: Tensor, std: Tensor, loadings: Tensor) -> dict[str, Tensor]:
        return {"mean": mean, "std": std, "loadings": loadings}
