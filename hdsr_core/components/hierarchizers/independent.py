"""No parameter sharing: the baseline against which hierarchical models are compared."""

from typing import ClassVar, final

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.hierarchizer import Hierarchizer, Specs, total_size, unflatten
from hdsr_core.interfaces.problem import Weights


@final
@attrs.frozen(kw_only=True)
class Independent(Hierarchizer):
    """Each subject's code is its weights, and the features are their principal components."""

    replayable: ClassVar[bool] = True

    def code_size(self, specs: Specs, features: int) -> int:
        return total_size(specs)

    def init(self, specs: Specs, features: int, rng: torch.Generator) -> dict[str, Tensor]:
        return {}

    def expand(self, specs: Specs, shared: Weights, codes: Tensor) -> dict[str, Tensor]:
        return unflatten(specs, codes)
