"""What preprocessing needs of the channels' likelihoods, which a higher layer implements."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hdsr_core.utils.array_types import FloatArray


class Link(Protocol):
    """Maps values to the scale of their likelihoods' predictors. Each mask is (channels,)."""

    @property
    def mask(self) -> NDArray[np.bool_]:
        """True where a channel has a likelihood other than the Gaussian one that every trainer fits."""

    @property
    def has_heavy_tails(self) -> NDArray[np.bool_]: ...

    @property
    def has_point_masses(self) -> NDArray[np.bool_]:
        """True where a channel is discrete or censored, so that the spread of its values is not its predictor's."""

    @property
    def hidden_spreads(self) -> FloatArray:
        """(channels,), each predictor's standard deviation over that of the results of `transform`; at least 1."""

    def transform(self, values: FloatArray) -> FloatArray:
        """Return a typical predictor for each of `values`, (..., channels)."""
