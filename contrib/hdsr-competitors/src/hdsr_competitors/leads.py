"""Learning across dynamical systems (Yin et al., 2021)."""

import functools
from collections.abc import Mapping
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hdsr_competitors.field import NeuralODE
from hdsr_core import Problem, Weight, Weights, option

PROBE_POINT_COUNT = 64
"""The number of points on which `norm_penalty` evaluates g."""


@final
@attrs.frozen(kw_only=True)
class LEADS(NeuralODE):
    """A vector field f + g, where the MLP f is shared and the MLP g is subject-specific and regularized.

    Attributes:
        norm_penalty: The coefficient of the mean of |g(x)|² / |x|², over a constant standard normal sample of x.
        lipschitz_penalty: The coefficient of the squared spectral norms of g's matrices.
    """

    partners: ClassVar[Mapping[str, str]] = {"hier": "independent", "trainer": "scheduled-sampling"}

    norm_penalty: float = option(1.0, least=0)
    lipschitz_penalty: float = option(1e-3, least=0)

    def weights(self, problem: Problem) -> dict[str, Weight]:
        return self.declare_mlp("f", problem, shared=True) | self.declare_mlp("g", problem, output_scale=0.25)

    def evaluate_field(self, w: Weights, x: Tensor) -> Tensor:
        return self.apply_mlp("f", w, x) + self.apply_mlp("g", w, x)

    def penalty(self, w: Weights) -> Tensor:
        row_count, input_size, _ = w["g.W0"].shape
        x = _sample_probe_points(input_size, w["g.W0"].device).to(w["g.W0"].dtype)
        squared_outputs = self.apply_mlp("g", w, x.expand(row_count, -1, -1)).square().sum(2)
        norm_ratios = squared_outputs / x.square().sum(1).clamp(min=0.1)
        layer_norms = [estimate_squared_spectral_norm(w[f"g.W{layer}"]) for layer in range(self.layers + 1)]
        spectral_norm_sum = torch.stack(layer_norms).sum(0)
        return self.norm_penalty * norm_ratios.mean(1) + self.lipschitz_penalty * spectral_norm_sum


@functools.cache
def _sample_probe_points(size: int, device: torch.device) -> Tensor:
    """Return (PROBE_POINT_COUNT, size). It is cached, since a CUDA graph cannot capture a copy from the host."""
    return torch.randn(PROBE_POINT_COUNT, size, generator=torch.Generator().manual_seed(0), device="cpu").to(device)


def estimate_squared_spectral_norm(W: Tensor) -> Tensor:
    """Return (rows,) for `W`, (rows, m, n), by power iteration, which is far cheaper than a decomposition."""
    singular_vector = W.new_ones(len(W), 1, W.shape[1])
    detached = W.detach()
    for _ in range(8):
        singular_vector = normalize(singular_vector @ detached @ detached.mT, dim=2)
    return (singular_vector @ W).square().sum((1, 2))
