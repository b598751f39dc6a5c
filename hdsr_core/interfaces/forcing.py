"""The forcing of a rollout, and the Huber loss of its predictions."""

import math

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.constants import ROBUST


@attrs.frozen(kw_only=True, eq=False)
class Drive:
    """The external inputs, forcing and noise of a rollout. Before each step, the latent state is

    1. moved towards its target by the gain, or set to the target where the series restarts,
    2. shifted by the noise,
    3. reset to zero, the centre of the data, in each coordinate whose absolute value exceeds the state bound.

    Attributes:
        inputs: (rows, time, inputs, lanes), each at the time that its step predicts. It sets the number of steps.
        state_bound: (rows,).
        targets: (rows, time, forced, lanes), for the first latent coordinates. NaN forces nothing.
        gain: (rows, lanes), from 0 for no forcing to 1 for replacement by the target.
        noise: (rows, time, forced, lanes), added to the first latent coordinates.
        restart: (rows, time, lanes), 1 at the first sample of a trial and 0 elsewhere.
        intervals: (rows, time), the length of each step, for a model that has `advance`. None stands for `step`.
    """

    inputs: Tensor
    state_bound: Tensor
    targets: Tensor | None = None
    gain: Tensor | None = None
    noise: Tensor | None = None
    restart: Tensor | None = None
    intervals: Tensor | None = None

    def affine(self, latent: int) -> tuple[Tensor, Tensor]:
        """Return operations 1 and 2 as the affine map `forcing_scale * z + forcing_offset`.

        Args:
            latent: The number of latent coordinates.

        Returns:
            `forcing_scale` and `forcing_offset`, both (time, rows, lanes, latent).
        """
        row_count, step_count, _, lane_count = self.inputs.shape
        scale = self.inputs.new_ones(step_count, row_count, lane_count, latent)
        offset = torch.zeros_like(scale)
        restart = None if self.restart is None else self.restart.transpose(0, 1)[..., None]
        if self.targets is not None and self.gain is not None:
            targets = self.targets.permute(1, 0, 3, 2)
            gain = self.gain[..., None] if restart is None else torch.maximum(self.gain[..., None], restart)
            gain = gain * ~targets.isnan()
            scale[..., : targets.shape[3]] -= gain
            offset[..., : targets.shape[3]] = gain * targets.nan_to_num()
        if self.noise is not None:
            offset[..., : self.noise.shape[2]] += self.noise.permute(1, 0, 3, 2)
        if restart is not None:
            scale = scale * (1 - restart)
        return scale, offset


def find_partial_samples(samples: Tensor) -> Tensor:
    """Return (rows, time, 1, lanes), True where `samples`, (rows, time, channels, lanes), lacks only some channels."""
    missing_counts = samples.detach().mul(0).nan_to_num_(1).sum(2, keepdim=True)  # far faster than Boolean reductions
    return (missing_counts > 0) & (missing_counts < samples.shape[2])


def robust_error(predictions: Tensor, truth: Tensor, precision: Tensor) -> Tensor:
    """Return the Huber loss of the standardised errors: half their square up to `ROBUST`, and linear beyond it.

    Args:
        predictions: (rows, time, channels, lanes).
        truth: The same shape. NaN contributes zero.
        precision: (rows, channels), the inverse standard deviation of the errors.

    Returns:
        (rows,), summed over channels and averaged over time and lanes.
    """
    error = torch.where(truth.isnan(), 0, predictions - truth) * precision[:, None, :, None]
    clipped = error.clamp(-ROBUST, ROBUST)
    return (clipped * (error - clipped / 2)).sum((1, 2, 3)) / math.prod(truth.shape[1::2])
