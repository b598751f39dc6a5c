"""Matrices as sums of outer products, weighted by the features."""

import math
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hdsr_core.components.hierarchizers.linear import Linear
from hdsr_core.interfaces.hierarchizer import Hierarchizer, Specs
from hdsr_core.interfaces.problem import Weights


def _partition_specs(specs: Specs) -> tuple[Specs, Specs]:
    """Return the specs of the weights with two axes, and those of all other weights."""
    matrices = {name: spec for name, spec in specs.items() if len(spec.shape) == 2}
    return matrices, {name: spec for name, spec in specs.items() if name not in matrices}


@final
@attrs.frozen(kw_only=True)
class Outer(Hierarchizer):
    """Each matrix is offset + P diag(features) Q; other weights are linear in the features.

    With fewer features than a matrix's smaller dimension, differences between subjects would be rank-deficient, so a
    shared matrix R first maps the features to that dimension. P spans the smaller dimension, and its columns are
    normalised to unit length: a prior on three unconstrained factors would shrink their product to zero.
    """

    replayable: ClassVar[bool] = True

    def init(self, specs: Specs, features: int, rng: torch.Generator) -> dict[str, Tensor]:
        matrices, other_specs = _partition_specs(specs)
        shared = Linear().init(other_specs, features, rng)
        for name, spec in matrices.items():
            min_size, max_size = sorted(spec.shape)
            rank = max(features, min_size)
            shared[f"{name}.offset"] = torch.zeros(spec.shape)
            shared[f"{name}.P"] = torch.randn(min_size, rank, generator=rng)
            shared[f"{name}.Q"] = 0.1 * torch.randn(rank, max_size, generator=rng)
            if rank > features:
                shared[f"{name}.R"] = torch.randn(features, rank, generator=rng) / math.sqrt(features)
        return shared

    def expand(self, specs: Specs, shared: Weights, codes: Tensor) -> dict[str, Tensor]:
        matrices, other_specs = _partition_specs(specs)
        weights = Linear().expand(other_specs, shared, codes) if other_specs else {}
        for name, spec in matrices.items():
            coefficients = codes @ shared[f"{name}.R"] if f"{name}.R" in shared else codes
            product = (normalize(shared[f"{name}.P"], dim=0) * coefficients[:, None]) @ shared[f"{name}.Q"]
            weights[name] = shared[f"{name}.offset"] + (product if spec.shape[0] <= spec.shape[1] else product.mT)
        return weights
