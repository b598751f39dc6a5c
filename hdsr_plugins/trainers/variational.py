"""The trainer of the latent read-out estimator."""

from collections.abc import Mapping
from typing import ClassVar, Self, final

import attrs

from hdsr_core import LatentTrainer, Problem


@final
@attrs.frozen(kw_only=True)
class Variational(LatentTrainer):
    """Variational EM with Gaussian sites. Of the options of `Trainer`, it reads only `updates`, the round count."""

    partners: ClassVar[Mapping[str, str]] = {"model": "latent-field", "hier": "random-effects", "obs": "latent-readout"}

    def resolve(self, problem: Problem) -> Self:
        updates = 20 if self.drives else 30  # drives go on to fit the noise of their trials
        return self.fill(
            dynamics="stochastic", updates=updates, prior=1.0, window=1, batch=1, rate=0.0, code_rate=0.0, decay=0.0
        )
