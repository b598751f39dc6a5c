"""The arguments of a trainer's loss: a model with rows of weights, and a batch of windows for those rows."""

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.fused_loss import compute_readout_loss
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.observation import ObservationModel
from hdsr_core.interfaces.problem import Problem, Weights

CPU = torch.device("cpu")


@attrs.frozen(kw_only=True, eq=False)
class Batch:
    """Windows of the data in model units. Each row holds windows of one subject, one per lane.

    Attributes:
        samples: (rows, time, channels, lanes), NaN where not observed.
        truth: The samples one step later, in the same shape; NaN where a prediction is not scored.
        inputs: (rows, time, inputs, lanes), at the times of `truth`.
        restart: (rows, time, lanes), 1 where a sample is the first of a trial and 0 elsewhere.
        start: The state before forcing with the first sample, (rows, state size, lanes).
        gain: The forcing gain that minimises the subject's one-step error, (rows, lanes).
        precision: The inverse standard deviation of the subject's one-step errors, (rows, channels).
        state_bound: (rows,); see `Drive`.
        prior: An estimate of the latent states, (rows, time, latent, lanes), or None; see `ObservationModel.encode`.
    """

    samples: Tensor
    truth: Tensor
    inputs: Tensor
    restart: Tensor
    start: Tensor
    gain: Tensor
    precision: Tensor
    state_bound: Tensor
    prior: Tensor | None = None


@attrs.frozen(kw_only=True, eq=False)
class Rows:
    """A batched model: a dynamical model and an observation model, with one set of weights per row.

    Attributes:
        problem: The description of the data.
        model: The dynamical model.
        obs: The observation model.
        w: The weights of `model`, each (rows, *shape).
        w_obs: The weights of `obs`, each (rows, *shape).
        device: The device of the weights.
    """

    problem: Problem
    model: DSRModel
    obs: ObservationModel
    w: Weights
    w_obs: Weights
    device: torch.device = CPU

    def step(self, z: Tensor, u: Tensor | None = None) -> Tensor:
        """Advance the states by one step, without forcing, noise or state bound.

        Args:
            z: The states, (rows, lanes, state size).
            u: The inputs, (rows, lanes, inputs); by default zero, which is each input's mean.

        Returns:
            The next states, shaped like `z`.
        """
        return self.model.step(self.w, z, z.new_zeros(*z.shape[:2], self.problem.inputs) if u is None else u)

    def state(self, x: Tensor) -> Tensor:
        """Return the initial states of series that begin at given samples.

        Args:
            x: The samples, (rows, lanes, channels), NaN where not observed.

        Returns:
            (rows, lanes, state size). Latent coordinates without a forcing target are zero.
        """
        targets = self.obs.encode(self.w_obs, x.mT[:, None], None)[:, 0].mT.nan_to_num()
        z = targets.new_zeros(*targets.shape[:2], self.problem.latent).slice_scatter(targets, 2, 0, targets.shape[2])
        return self.model.initial(z, self.model.state_size(self.problem))

    def observe(self, z: Tensor) -> Tensor:
        """Return the channels, (rows, lanes, channels), of the states `z`, (rows, lanes, state size)."""
        return self.decode(z[..., : self.problem.latent].mT[:, None])[:, 0].mT

    def decode(self, z: Tensor) -> Tensor:
        """Return the channels, (rows, time, channels, lanes), of the trajectories `z`, (rows, time, latent, lanes)."""
        return self.obs.decode(self.w_obs, z)[:, :, : self.problem.channels]

    def drive(self, batch: Batch, gain: Tensor) -> Drive:
        """Return the teacher forcing of a rollout over `batch`.

        Args:
            batch: The windows, with one row for each row of weights.
            gain: The forcing gain, (rows, lanes), from 0 to 1.

        Returns:
            A `Drive` without noise, whose targets are the encoded `batch.samples`, detached.
        """
        targets = self.obs.encode(self.w_obs, batch.samples, batch.prior).detach()
        return Drive(
            inputs=batch.inputs, state_bound=batch.state_bound, targets=targets, gain=gain, restart=batch.restart
        )

    def predict(self, batch: Batch, gain: Tensor) -> Tensor:
        """Return the one-step predictions of `batch.truth` under teacher forcing.

        Args:
            batch: The windows, with one row for each row of weights.
            gain: The forcing gain, (rows, lanes), from 0 to 1.

        Returns:
            (rows, time, channels, lanes).
        """
        states, _ = self.model.rollout(self.w, batch.start, self.drive(batch, gain))
        return self.decode(states)

    def misfit(self, batch: Batch, gain: Tensor) -> Tensor:
        """Return the `robust_error` of `predict`, through `DSRModel.misfit` if the read-out is the identity.

        Args:
            batch: The windows, with one row for each row of weights.
            gain: The forcing gain, (rows, lanes), from 0 to 1.

        Returns:
            The Huber loss of each row, (rows,).
        """
        if self.obs.direct:
            return self.model.misfit(self.w, batch.start, self.drive(batch, gain), batch.truth, batch.precision)
        return compute_readout_loss(self.predict(batch, gain), batch.truth, batch.precision)
