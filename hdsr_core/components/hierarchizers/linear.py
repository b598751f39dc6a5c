"""Weights as an affine function of the features, as in the paper."""

import math
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor
from torch.nn.functional import pad

from hdsr_core.interfaces.hierarchizer import Hierarchizer, Specs
from hdsr_core.interfaces.problem import Weights


@final
@attrs.frozen(kw_only=True)
class Linear(Hierarchizer):
    """weights = offset + features @ P.

    Attributes:
        offset: Whether to learn an offset. If False, the codes start near one random vector of signs, because zero
            codes would make the weights independent of P.
        xavier: If set, each weight's block of P has a Xavier-uniform initialization with this gain.
    """

    replayable: ClassVar[bool] = True

    offset: bool = True
    xavier: float | None = attrs.field(default=None, validator=attrs.validators.optional(attrs.validators.gt(0)))

    def init_codes(self, subjects: int, size: int, rng: torch.Generator) -> Tensor:
        codes = super().init_codes(subjects, size, rng)
        return codes if self.offset else codes + torch.randn(size, generator=rng).sign()

    def init(self, specs: Specs, features: int, rng: torch.Generator) -> dict[str, Tensor]:
        """Return each weight's block of P, (features, *shape), followed on axis 0 by its offset if `offset` is set.

        The blocks keep the axes of their weights, because the SOAP optimiser preconditions each axis separately.
        """
        shared = {}
        for name, spec in specs.items():
            P = 0.1 * torch.randn(features, math.prod(spec.shape), generator=rng) / math.sqrt(features)
            if self.xavier is not None:
                torch.nn.init.xavier_uniform_(P, self.xavier, rng)
            shared[name] = pad(P, (0, 0, 0, int(self.offset))).view(features + self.offset, *spec.shape)
        return shared

    def expand(self, specs: Specs, shared: Weights, codes: Tensor) -> dict[str, Tensor]:
        codes = torch.cat([codes, codes.new_ones(len(codes), 1)], 1) if self.offset else codes
        return {
            name: (codes @ shared[name].view(codes.shape[1], -1)).view(len(codes), *spec.shape)
            for name, spec in specs.items()
        }
