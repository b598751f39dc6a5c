"""The identity read-out: the channels are the first latent coordinates."""

from typing import ClassVar, Self, final

import attrs
from torch import Tensor

from hdsr_core.errors import OptionError
from hdsr_core.interfaces.observation import ObservationModel
from hdsr_core.interfaces.problem import Problem, Weight, Weights


@final
@attrs.frozen(kw_only=True)
class Identity(ObservationModel):
    """x = the first coordinates of z. Any further latent coordinates are never forced."""

    replayable: ClassVar[bool] = True
    direct: ClassVar[bool] = True

    def resolve(self, problem: Problem) -> Self:
        if problem.latent < problem.channels:
            raise OptionError(
                f"The identity read-out needs a latent dimension for each of the {problem.channels} channels, "
                f"but latent={problem.latent}.",
                fix=f"set `model.latent` to {problem.channels} or more, or use obs='linear'.",
            )
        return self

    def weights(self, problem: Problem) -> dict[str, Weight]:
        return {}

    def decode(self, w: Weights, z: Tensor) -> Tensor:
        return z

    def encode(self, w: Weights, x: Tensor, prior: Tensor | None) -> Tensor:
        return x
