"""The interface of an observation model."""

import abc
from typing import ClassVar

import attrs
from torch import Tensor

from hdsr_core.interfaces.component import ParameterizedComponent
from hdsr_core.interfaces.problem import Weights


@attrs.frozen(kw_only=True)
class ObservationModel(ParameterizedComponent):
    """A map from latent states to channels, and from samples back to forcing targets.

    Attributes:
        direct: Whether the read-out is the identity, so that the channels are the first latent coordinates. The model
            may then fuse the loss with its rollout, and partly observed samples need no prior.
    """

    kind: ClassVar[str] = "obs"
    direct: ClassVar[bool] = False

    @abc.abstractmethod
    def decode(self, w: Weights, z: Tensor) -> Tensor:
        """Return the channels that latent states predict.

        Args:
            w: The weights from `constrain`, each (rows, *shape).
            z: The latent states, (rows, time, latent, lanes).

        Returns:
            (rows, time, channels, lanes). The third axis may be longer; the caller drops the further coordinates.
        """

    @abc.abstractmethod
    def encode(self, w: Weights, x: Tensor, prior: Tensor | None) -> Tensor:
        """Return the forcing targets that samples imply.

        Args:
            w: The weights from `constrain`, each (rows, *shape).
            x: The samples, (rows, time, channels, lanes), NaN where not observed.
            prior: An earlier estimate of the latent states, (rows, time, latent, lanes), with which to complete partly
                observed samples. None is equivalent to zeros.

        Returns:
            Targets for the first latent coordinates, (rows, time, forced, lanes). NaN forces nothing, and a sample
            without an observed channel must give only NaN.
        """
