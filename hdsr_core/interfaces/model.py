"""The interface of a dynamical model."""

import abc
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.component import ParameterizedComponent, option
from hdsr_core.interfaces.filter_sums import FilterRequest, FilterSums
from hdsr_core.interfaces.forcing import Drive, robust_error
from hdsr_core.interfaces.polynomial import Polynomial
from hdsr_core.interfaces.problem import Problem, Weights
from hdsr_core.interfaces.scanned_rollout import scan_rollout
from hdsr_core.interfaces.state_space import FilterInput, FilterOutput, run_extended_kalman_filter
from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(kw_only=True)
class DSRModel(ParameterizedComponent):
    """A map from one state to the next. A model needs only `weights` and `step`.

    The first `latent` coordinates of the state can be forced and observed. Any others are internal to the model.

    Attributes:
        latent: The number of latent coordinates; by default `problem.channels + problem.unobserved`.
    """

    kind: ClassVar[str] = "model"

    latent: int | None = option(least=1, most=4096)

    @abc.abstractmethod
    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        """Advance the states by one step.

        Args:
            w: The weights from `constrain`, each (rows, *shape).
            z: The current states, (rows, lanes, state size). They must not be modified.
            u: The external inputs at the time that is predicted, (rows, lanes, inputs).

        Returns:
            The next states, with the shape, dtype and device of `z`.
        """

    def advance(self, w: Weights, z: Tensor, u: Tensor, intervals: Tensor) -> Tensor:
        """Advance the states along a continuous-time field. A model that sets `supports_exact_times` must have it.

        Args:
            intervals: (rows, lanes), the time to advance by, in steps, from 0 to `max_interval`. The inputs `u` are
                constant meanwhile. For the other arguments and the result, see `step`.
        """
        raise NotImplementedError(f"{type(self).__name__} works in discrete time.")

    @property
    def max_interval(self) -> float:
        """The longest interval, in steps, that `advance` covers accurately; 0 if options make the model a map."""
        return 1.0

    @property
    def has_hidden_filters(self) -> bool:
        """Whether the unobserved coordinates are functions of the channels' past, without noise of their own."""
        return False

    def _step_or_advance(self, w: Weights, z: Tensor, u: Tensor, intervals: Tensor | FloatArray | None) -> Tensor:
        """Return the result of `advance` by `intervals`, (rows,), or for None that of `step`."""
        if intervals is None:
            return self.step(w, z, u)
        return self.advance(w, z, u, torch.as_tensor(intervals)[:, None].expand(z.shape[:2]))

    def resolve(self, problem: Problem) -> Self:
        """Return this model with `latent` set; see `Component.resolve`."""
        return self.fill(latent=problem.channels + problem.unobserved)

    def list_variants(self, problem: Problem) -> list[Self]:
        """Return the settings of open options among which held-out data choose under a `SolverTrainer`.

        They are tried in order, until one explains the data without process noise. With none, the model is unsuitable.
        """
        return [self]

    def restrict_to_monomials(self, degree: int | None) -> Self | None:
        """Return this model with no terms but monomials, up to `degree` if that is given; None if it has no such form.

        Under a `SolverTrainer`, nonlinearity is tested against degree 1, and noisy data are first tried on monomials.
        """
        return None

    def restrict_to_linear(self, integrated: tuple[int, ...]) -> Self | None:
        """Return this model with a linear map, or None if it has no such form or the user's options exclude it.

        Under teacher forcing, stochastic dynamics take that form unless held-out data favour this one.

        Args:
            integrated: The indices of the latent coordinates that have a unit root, as trends and random walks do.
        """
        return None

    @property
    def is_integrated(self) -> bool:
        """Whether the map has a unit root, so that free runs are expected to leave the range of the data."""
        return False

    def state_size(self, problem: Problem) -> int:
        """Return the length of the full state: `problem.latent`, plus any internal coordinates."""
        return problem.latent

    def initial(self, z: Tensor, size: int) -> Tensor:
        """Return the full state at the start of a series; by default with zeros in the internal coordinates.

        Args:
            z: The latent coordinates, (..., latent).
            size: The result of `state_size`.

        Returns:
            (..., size).
        """
        return torch.nn.functional.pad(z, (0, size - z.shape[-1]))

    def training(self, problem: Problem) -> Mapping[str, Any]:
        """Return this model's defaults, by name, for options that every `Trainer` has, such as `rate`.

        They take precedence over the trainer's defaults, but not over values that the user sets.
        """
        return {}

    def penalty(self, w: Weights) -> Tensor | None:
        """Return a term to add to the loss of each row, (rows,), or None. Each entry of `w` is (rows, *shape)."""
        return None

    def prune_weights(self, w: Weights) -> Weights:
        """Return weights that give the same `step` and `rollout` at less cost, for analyses of a fitted model."""
        return w

    def describe_polynomial(self, w: Weights) -> Polynomial | None:
        """Return which weights are coefficients of which monomials, or None if the model has no such terms.

        The result holds for all subjects. Each entry of `w` is (rows, *shape).
        """
        return None

    def force(
        self, z: Tensor, forcing_scale: Tensor, forcing_offset: Tensor, state_bound: Tensor, restart: Tensor | None
    ) -> Tensor:
        """Apply one time step of a `Drive` to the states.

        Args:
            z: The states, (rows, lanes, state size).
            forcing_scale: (rows, lanes, latent), one time step of the first result of `Drive.affine`.
            forcing_offset: The same time step of its second result.
            state_bound: (rows, 1, 1). A latent coordinate whose absolute value exceeds it is reset to 0.
            restart: (rows, lanes), 1 where the internal coordinates are reset by `initial`; or None for nowhere.

        Returns:
            The forced states, shaped like `z`.
        """
        latent = forcing_scale.shape[-1]
        size = z.shape[-1]
        forced = torch.addcmul(forcing_offset, forcing_scale, z if size == latent else z[..., :latent])
        forced = torch.where(forced.detach().abs() <= state_bound, forced, 0)
        if size == latent:
            return forced
        z = torch.cat([forced, z[..., latent:]], -1)
        return z if restart is None else torch.where(restart[..., None] > 0, self.initial(forced, size), z)

    def rollout(self, w: Weights, start: Tensor, drive: Drive) -> tuple[Tensor, Tensor]:
        """Alternate `force` and `step`. Training, filtering, generation and forecasting all call this method.

        Args:
            w: The weights, each (rows, *shape).
            start: The states before the first forcing, (rows, state size, lanes).
            drive: The inputs, forcing and noise of each step.

        Returns:
            The latent state after each step, (rows, time, latent, lanes), differentiable in `w` and `start`; and the
            full state after the last step, shaped like `start` and detached.
        """
        latent = start.shape[1] if self.latent is None else self.latent
        iterate_steps = partial(self._iterate_steps, latent)
        key = type(self), repr(self)
        result = scan_rollout(iterate_steps, key, w, start, drive, latent) if self.replayable else None
        return result or iterate_steps(w, start, drive)

    def _iterate_steps(self, latent: int, w: Weights, start: Tensor, drive: Drive) -> tuple[Tensor, Tensor]:
        """Return the result of `rollout`, computed by torch."""
        forcing_scale, forcing_offset = drive.affine(latent)
        state_bound = drive.state_bound[:, None, None]
        z = start.mT
        states = []
        for t, u in enumerate(drive.inputs.permute(1, 0, 3, 2)):
            restart = None if drive.restart is None else drive.restart[:, t]
            z = self.force(z, forcing_scale[t], forcing_offset[t], state_bound, restart)
            z = self._step_or_advance(w, z, u, None if drive.intervals is None else drive.intervals[:, t])
            states.append(z[..., :latent])
        return torch.stack(states, 1).mT, z.detach().mT

    def misfit(self, w: Weights, start: Tensor, drive: Drive, truth: Tensor, precision: Tensor) -> Tensor:
        """Return the `robust_error` of a rollout whose first latent coordinates are the channels.

        A model may override it with a kernel that fuses the rollout and the loss.

        Args:
            w: The weights, each (rows, *shape).
            start: The states before the first forcing, (rows, state size, lanes).
            drive: The inputs, forcing and noise of each step.
            truth: The values to predict, (rows, time, channels, lanes); NaN where not scored.
            precision: The inverse standard deviation of the errors, (rows, channels).

        Returns:
            The Huber loss of each row, (rows,).
        """
        states, _ = self.rollout(w, start, drive)
        return robust_error(states[:, :, : truth.shape[2]], truth, precision)

    def run_kalman_filter(self, w: Weights, series: FilterInput) -> FilterOutput:
        """Run the extended Kalman filter, with the Jacobians of `step` from autograd. A kernel may fuse them.

        Args:
            w: The weights in float64, each (rows, *shape).
            series: One series for each row.
        """

        def linearize_step(
            states: FloatArray, inputs: FloatArray, intervals: FloatArray | None
        ) -> tuple[FloatArray, FloatArray]:
            size = states.shape[1]
            with torch.enable_grad():  # lane i of each row gives row i of its Jacobian
                z = torch.tensor(states)[:, None].repeat(1, size, 1).requires_grad_()
                advanced = self._step_or_advance(w, z, torch.tensor(inputs)[:, None].expand(-1, size, -1), intervals)
                (jacobians,) = torch.autograd.grad(advanced.diagonal(0, 1, 2).sum(), z)
            return advanced[:, 0].detach().numpy().copy(), jacobians.numpy().copy()

        return run_extended_kalman_filter(linearize_step, series)

    def reduce_kalman_filter(self, raw: Weights, series: FilterInput, request: FilterRequest) -> FilterSums | None:
        """Return the filter's sums from a fused kernel, for the declared weights `raw`, (rows, *shape), in float64.

        With None, the default, they are computed from `run_kalman_filter` and `compute_weight_jacobians`.
        """
        return None

    def compute_weight_jacobians(
        self,
        raw: Weights,
        problem: Problem,
        z: FloatArray,
        u: FloatArray,
        indices: IntArray,
        intervals: FloatArray | None = None,
    ) -> FloatArray:
        """Return the derivative of `step` in some declared weights, by autograd. A kernel may compute it faster.

        Args:
            raw: One row of the declared weights in float64, each (1, *shape), before `constrain`.
            z: States, (points, state size).
            u: Their inputs, (points, inputs).
            indices: Positions in the concatenation of the flattened weights.
            intervals: (points,), to differentiate `advance` by these in place of `step`.

        Returns:
            (points, state size, len(indices)).
        """
        with torch.enable_grad():  # each point gets a row of weights of its own, and with it a gradient
            copies = {
                name: value.expand(len(z), *value.shape[1:]).clone().requires_grad_() for name, value in raw.items()
            }
            advanced = self._step_or_advance(
                self.constrain(copies, problem), torch.tensor(z)[:, None], torch.tensor(u)[:, None], intervals
            )
            rows = []
            for total in advanced.sum((0, 1)):
                gradients = torch.autograd.grad(total, list(copies.values()), retain_graph=True, materialize_grads=True)
                rows.append(torch.cat([each.reshape(len(z), each[0].numel()) for each in gradients], 1)[:, indices])
        return torch.stack(rows, 1).numpy()
