"""Scheduled sampling, the default trainer of CoDA and LEADS."""

from typing import final

import attrs
import torch
from torch import Tensor

from hdsr_core import Batch, Rows, Trainer, option


@final
@attrs.frozen(kw_only=True)
class ScheduledSampling(Trainer):
    """The loss of a rollout that is reset to the data at random steps, with a decreasing probability.

    Attributes:
        chance: The initial probability that a step starts from its sample.
        chance_end: The final probability, to which `chance` decays exponentially.
    """

    chance: float = option(0.99, least=1e-6, most=1)
    chance_end: float = option(0.02, least=1e-6, most=1)

    def loss(self, rows: Rows, batch: Batch, progress: float) -> Tensor:
        probability = self.chance * (self.chance_end / self.chance) ** progress
        is_forced = (torch.rand(batch.restart.shape) < probability) | (batch.restart > 0)
        samples = torch.where(is_forced[:, :, None], batch.samples, torch.nan)
        return rows.misfit(attrs.evolve(batch, samples=samples), torch.ones_like(batch.gain))
