"""An affine read-out of all latent coordinates, with weights of its own for each subject."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.observation import ObservationModel
from hdsr_core.interfaces.problem import Problem, Weight, Weights

_RIDGE = 1e-3


@final
@attrs.frozen(kw_only=True)
class LatentReadout(ObservationModel):
    """x = C [z, 1]. Under a `LatentTrainer`, x is the standardised predictor of each channel's likelihood."""

    partners: ClassVar[Mapping[str, str]] = {
        "model": "latent-field",
        "hier": "random-effects",
        "trainer": "variational",
    }

    def weights(self, problem: Problem) -> dict[str, Weight]:
        return {"C": Weight((problem.channels, problem.latent + 1), 0.1 * problem.step)}

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        return {"C": torch.nn.functional.pad(torch.eye(problem.channels, problem.latent), (0, 1))}

    def decode(self, w: Weights, z: Tensor) -> Tensor:
        return torch.einsum("rck,rtkl->rtcl", w["C"][..., :-1], z) + w["C"][:, None, :, -1:]

    def encode(self, w: Weights, x: Tensor, prior: Tensor | None) -> Tensor:
        """Return the ridge regression of the observed channels on the loadings, shrunk towards `prior`."""
        loadings = w["C"][..., :-1]
        size = loadings.shape[2]
        prior = x.new_zeros(*x.shape[:2], size, x.shape[3]) if prior is None else prior
        is_observed = ~x.isnan()
        residuals = (x.nan_to_num() - self.decode(w, prior)) * is_observed
        grams = torch.einsum("rtcl,rcij->rtlij", is_observed.to(x), loadings[..., None] * loadings[:, :, None])
        moments = torch.einsum("rtcl,rck->rtlk", residuals, loadings)[..., None]
        corrections = torch.linalg.solve_ex(grams + _RIDGE * torch.eye(size).to(x), moments).result[..., 0].mT
        return torch.where(is_observed.any(2, keepdim=True), prior + corrections, torch.nan)
