from typing import Self

import attrs
import torch
from torch import Tensor

from hdsr_core import DSRModel, OptionError, Problem, Weight, Weights, option


@attrs.frozen(kw_only=True)
class ALRNN(DSRModel):
    """z' = A z + W g(z) + C u + h, where g is ReLU on the last `relus` coordinates (Brenner et al., 2024)."""

    relus: int = option(16, least=1, most=1024)

    def resolve(self, problem: Problem) -> Self:
        if self.latent is not None and self.latent < self.relus:
            raise OptionError(f"latent is {self.latent}, too few for {self.relus} ReLUs.", fix="lower `relus`.")
        return self.fill(latent=problem.channels + self.relus)

    def weights(self, problem: Problem) -> dict[str, Weight]:
        size = problem.latent
        scale = torch.where(torch.arange(size) < problem.channels, problem.step, 0.2)  # the RMS increment per step
        matrices = {"W": Weight((size, size), scale[:, None]), "C": Weight((size, problem.inputs), scale[:, None])}
        return {"A": Weight((size,), scale / 4), "h": Weight((size,), scale), **matrices}

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        noise, is_observed = super().init(problem, sample, rng), torch.arange(problem.latent) < problem.channels
        W = noise["W"] * torch.where(~is_observed[:, None] & is_observed, 3, 0.01)  # observed units drive the others
        return {**noise, "A": 0.98 * is_observed, "W": W, "h": 3 * noise["h"] * ~is_observed}

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        activations = torch.cat([z[..., : -self.relus], z[..., -self.relus :].relu()], -1)
        return w["A"][:, None] * z + activations @ w["W"].mT + u @ w["C"].mT + w["h"][:, None]
