"""What a filter or smoother reports about each step of a series."""

from collections.abc import Sequence
from typing import Literal, Self

import attrs
import numpy as np

from hdsr_core.utils.array_types import FloatArray

type Method = Literal["smoother", "filter", "predictor"]
"""The steps that an estimate is conditioned on: all, those up to and including its own, or those before it."""


@attrs.frozen(kw_only=True, eq=False)
class StepEstimates:
    """Gaussian estimates in model units, with one row for each step of an `EncodedSeries`.

    Attributes:
        state_means: (steps, latent), with `state_variances`.
        channel_means: (steps, channels), of the channels without observation noise, with `channel_variances`.
        noise_variances: (steps, channels), of the observation noise.
        log_densities: (steps, channels), of each value given the earlier steps and the earlier channels of its own
            step, for every `Method`. Zero where not observed.
    """

    state_means: FloatArray
    state_variances: FloatArray
    channel_means: FloatArray
    channel_variances: FloatArray
    noise_variances: FloatArray
    log_densities: FloatArray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the steps of all `parts`, in order."""
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in attrs.fields_dict(cls)})
