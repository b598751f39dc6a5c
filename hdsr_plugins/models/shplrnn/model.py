"""The shallow piecewise-linear RNN (Hess et al., 2023)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self, final

import attrs
import torch
from torch import Tensor
from torch.nn.functional import pad

from hdsr_core import Drive, DSRModel, OptionError, Problem, Regression, Weight, Weights, option
from hdsr_plugins.models import initialization
from hdsr_plugins.models.initialization import WeightScales
from hdsr_plugins.models.shplrnn import autograd
from hdsr_plugins.models.shplrnn.cpu.penalty_kernel import SQRT_EPSILON
from hdsr_plugins.validation import require_resolved


def compute_sparsity_penalty(W1: Tensor, W2: Tensor, coefficient: float) -> Tensor:
    """Compute the group-sparsity penalty in torch. This is the reference for the penalty kernels.

    Args:
        W1: (rows, latent, hidden).
        W2: (rows, hidden, state size).
        coefficient: The factor of the penalty.

    Returns:
        `coefficient` times the sum over hidden units l of |W1[:, l]| |W2[l]|, of shape (rows,).
    """
    return coefficient * (W1.square().sum(1) * W2.square().sum(2) + SQRT_EPSILON).sqrt().sum(1)


@final
@attrs.frozen(kw_only=True)
class ShallowPLRNN(DSRModel):
    """z' = A z + W1 relu(W2 z + h2) + h1 + C u.

    Attributes:
        hidden: The number of ReLU units.
        delays: The number of latent states, newest first, that are stacked in the z that the map reads.
        diagonal: Whether A is diagonal, as in the paper, or a full matrix.
        clipped: Whether the activation is relu(W2 z + h2) - relu(W2 z), which is bounded.
        scaled: Whether the weights are initialized from the data, with scales proportional to its increments. If
            False, they equal the hierarchizer's output, as in the paper.
        shared_kinks: Whether subjects share the hidden layer, W2 and h2. The map is then linear in the subject-specific
            weights, as most dynamical systems are in their parameters, so features extrapolate. The default is
            `scaled`.
        sparsity: The coefficient of a penalty on each unit's norm, |W1[:, l]| |W2[l]|, which prunes the units that the
            data do not require.
        linear: Whether W1 is zero, so that the map is linear.
        integrated: The indices of the latent coordinates of a linear map that have a unit root. Their level then
            affects no increment, and h1 sets their trend.
    """

    replayable: ClassVar[bool] = True

    hidden: int | None = option(least=1, most=16384)
    delays: int | None = option(least=1, most=256)
    diagonal: bool = False
    clipped: bool = False
    scaled: bool = True
    shared_kinks: bool | None = None
    sparsity: float | None = option(least=0)
    linear: bool | None = None
    integrated: tuple[int, ...] | None = None

    def resolve(self, problem: Problem) -> Self:
        model = super().resolve(problem).fill(delays=1 if self.diagonal else problem.delays, shared_kinks=self.scaled)
        if model.diagonal and model.delays != 1:
            raise OptionError(
                f"A diagonal A cannot read delayed states, but `delays` is {model.delays}.",
                fix="omit `diagonal` or `delays`.",
            )
        model = model.fill(linear=self.is_integrated, integrated=())
        latent = require_resolved("latent", model.latent)
        if self.integrated and (self.diagonal or not model.linear or not set(self.integrated) <= set(range(latent))):
            raise OptionError(
                f"`integrated` is {list(self.integrated)}, but it takes indices from 0 to {latent - 1} "
                "of a linear map with a full A.",
                fix="correct the indices, and omit `diagonal` and `linear`.",
            )
        if model.linear:
            return model.fill(hidden=1, sparsity=0.0)
        if not problem.deterministic:
            return model.fill(hidden=32, sparsity=0.0)
        return model.fill(
            hidden=min(320, 128 + 20 * problem.channels),
            sparsity=float(f"{80 / (problem.samples * problem.step):.2g}") if self.scaled else 0.0,
        )

    def restrict_to_linear(self, integrated: tuple[int, ...]) -> Self | None:
        model = self.fill(linear=True, integrated=integrated)
        return model if model.linear and model.integrated == integrated and self.scaled and not self.diagonal else None

    @property
    def is_integrated(self) -> bool:
        return bool(self.integrated)

    def training(self, problem: Problem) -> Mapping[str, Any]:
        return {"rate": 0.018, "code_rate": 0.02} if problem.deterministic and self.scaled else {}

    def state_size(self, problem: Problem) -> int:
        """Return `latent * delays`. Without `delays` the state is the latent state, so it need not be resolved."""
        return problem.latent if self.delays is None else problem.latent * self.delays

    def initial(self, z: Tensor, size: int) -> Tensor:
        return z.tile(size // z.shape[-1])

    def _get_initial_var(self, problem: Problem) -> Regression | None:
        """Return the pooled VAR if the model is initialized at it, which requires a full A with the same delays."""
        is_compatible = self.scaled and not self.diagonal and self.delays == problem.delays
        return initialization.get_pooled_var(problem) if is_compatible else None

    def _compute_scales(self, problem: Problem, hidden_size: int) -> WeightScales:
        if var := self._get_initial_var(problem):
            return initialization.compute_var_scales(var, self.state_size(problem), hidden_size)
        if not self.scaled:
            return WeightScales(transition=1.0, readout=1.0, bias=1.0, inputs=1.0)
        return WeightScales(
            transition=6 * problem.step,
            readout=10 * problem.step / math.sqrt(hidden_size),
            bias=6 * problem.step,
            inputs=2 * problem.step,
        )

    def weights(self, problem: Problem) -> dict[str, Weight]:
        hidden_size = require_resolved("hidden", self.hidden)
        state_size = self.state_size(problem)
        scales = self._compute_scales(problem, hidden_size)
        specs = {
            "A": Weight((problem.latent,) if self.diagonal else (problem.latent, state_size), scales.transition),
            "W1": Weight((problem.latent, hidden_size), 0.0 if self.linear else scales.readout),
            "W2": Weight((hidden_size, state_size), pooled=bool(self.shared_kinks)),
            "h1": Weight((problem.latent,), scales.bias),
            "h2": Weight((hidden_size,), pooled=bool(self.shared_kinks)),
        }
        if problem.inputs:
            specs["C"] = Weight((problem.latent, problem.inputs), scales.inputs)
        return specs

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        specs = self.weights(problem)
        values = {name: torch.zeros(spec.shape) for name, spec in specs.items()}
        if not self.scaled:
            return values
        hidden_size, state_size = specs["W2"].shape
        anchor_points = _pad_to_state(
            initialization.sample_anchor_points(sample, hidden_size, rng), problem, state_size
        )
        if var := self._get_initial_var(problem):
            anchor_points = anchor_points @ var.whitener
            values |= initialization.initialize_var_weights(var)
        else:
            decay = 1 - initialization.INITIAL_LEAK * problem.step
            shape = specs["A"].shape
            values["A"] = torch.full(shape, decay) if self.diagonal else decay * torch.eye(*shape)
            values["W1"] = 0.04 * specs["W1"].scale * torch.randn(specs["W1"].shape, generator=rng)
        values["W2"] = initialization.sample_directions(hidden_size, state_size, rng)
        values["h2"] = initialization.compute_anchored_bias(values["W2"], anchor_points)
        return values

    def constrain(self, raw: Weights, problem: Problem) -> Weights:
        """Return the weights that `step` reads. With a VAR, the raw A and W2 are in whitened coordinates."""
        if var := self._get_initial_var(problem):
            W2 = initialization.apply_whitener(var, autograd.collapse_broadcast_rows(raw["W2"]))
            raw = {**raw, "A": initialization.compute_transition_matrix(var, raw["A"]), "W2": W2.expand_as(raw["W2"])}
        return {**raw, "A": _impose_unit_roots(raw["A"], self.integrated)} if self.integrated else raw

    def penalty(self, w: Weights) -> Tensor | None:
        if not self.sparsity:
            return None
        compute_penalty = autograd.SparsityPenalty.apply if autograd.has_kernels(w["W1"]) else compute_sparsity_penalty
        return compute_penalty(w["W1"], w["W2"], float(self.sparsity))

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        projection = z @ w["W2"].mT
        activations = torch.relu(projection + w["h2"][:, None])
        if self.clipped:
            activations = activations - torch.relu(projection)
        next_latent = w["A"][:, None] * z if self.diagonal else z @ w["A"].mT
        next_latent = torch.baddbmm(next_latent + w["h1"][:, None], activations, w["W1"].mT)
        if "C" in w:
            next_latent = torch.baddbmm(next_latent, u, w["C"].mT)
        if next_latent.shape == z.shape:
            return next_latent
        return torch.cat([next_latent, z[..., : -next_latent.shape[-1]]], -1)

    def _build_kernel_weights(self, w: Weights) -> tuple[Tensor, ...]:
        """Return (A, h1, C, W1, W2, h2). The kernels implement only ReLU units, so each clipped unit becomes two."""
        A, W1, W2, h1, h2 = (w[name] for name in ("A", "W1", "W2", "h1", "h2"))
        if self.clipped:
            W1 = torch.cat([W1, -W1], 2)
            W2 = torch.cat([W2, W2], 1)
            h2 = pad(h2, (0, h2.shape[1]))
        C = w["C"] if "C" in w else h1.new_empty(*h1.shape, 0)
        return autograd.expand_diagonal(A) if self.diagonal else A, h1, C, W1, W2, h2

    def rollout(self, w: Weights, start: Tensor, drive: Drive) -> tuple[Tensor, Tensor]:
        if not autograd.can_fuse_rollout(start, tuple(w.values())):
            return super().rollout(w, start, drive)
        result: tuple[Tensor, Tensor] = autograd.FusedRollout.apply(drive, *self._build_kernel_weights(w), start)
        return result

    def misfit(self, w: Weights, start: Tensor, drive: Drive, truth: Tensor, precision: Tensor) -> Tensor:
        if start.shape[2] == 1 or not autograd.can_fuse_rollout(start, ()):
            return super().misfit(w, start, drive, truth, precision)
        loss: Tensor = autograd.FusedLoss.apply(drive, truth, precision, *self._build_kernel_weights(w), start)
        return loss


def _impose_unit_roots(A: Tensor, indices: tuple[int, ...]) -> Tensor:
    """Return the matrix nearest to `A`, (rows, latent, delays * latent), whose columns `indices` sum to the identity's.

    The sum is over the delays.
    """
    latent = A.shape[1]
    blocks = torch.unflatten(A, 2, (-1, latent))
    identity = torch.eye(latent, dtype=A.dtype, device=A.device)
    mask = torch.stack([identity[index] for index in set(indices)]).sum(0)
    return (blocks - ((blocks.sum(2) - identity) * mask / blocks.shape[2])[:, :, None]).flatten(2)


def _pad_to_state(points: Tensor, problem: Problem, state_size: int) -> Tensor:
    """Convert stacked samples, (points, delays * channels), to states, (points, state_size), by padding with zeros."""
    stacks = points.view(len(points), -1, problem.channels)
    missing_delay_count = state_size // problem.latent - stacks.shape[1]
    return pad(stacks, (0, problem.latent - problem.channels, 0, missing_delay_count)).flatten(1)
