"""A vector autoregression: the linear map of the last few states and the inputs."""

from collections.abc import Mapping
from typing import ClassVar, Self, final

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.components.models.var_kernel import MAX_STATE_VALUE, run_rollout
from hdsr_core.errors import OptionError
from hdsr_core.interfaces.component import option
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Problem, Weight, Weights
from hdsr_core.runtime.parallel import over_rows


@final
@attrs.frozen(kw_only=True)
class VAR(DSRModel):
    """z[t] = W @ (z[t - 1], ..., z[t - delays], u[t]), a linear map whose fixed point is the subject's level.

    Attributes:
        delays: The number of past states.
    """

    replayable: ClassVar[bool] = True
    partners: ClassVar[Mapping[str, str]] = {"hier": "random-effects", "trainer": "linear-kalman"}

    delays: int | None = option(least=1, most=256)

    def resolve(self, problem: Problem) -> Self:
        return super().resolve(problem).fill(delays=problem.delays)

    def state_size(self, problem: Problem) -> int:
        if self.delays is None:
            raise OptionError("The option `delays` is None, but must be resolved to a value.")
        return problem.latent * self.delays

    def initial(self, z: Tensor, size: int) -> Tensor:
        return z.tile(size // z.shape[-1])

    def weights(self, problem: Problem) -> dict[str, Weight]:
        return {"W": Weight((problem.latent, self.state_size(problem) + problem.inputs))}

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        shape = self.weights(problem)["W"].shape
        regression = problem.regression
        if regression is None or (problem.latent, self.delays) != (problem.channels, problem.delays):
            return {"W": 0.5 * torch.eye(*shape)}
        return {"W": torch.cat([regression.past, regression.inputs], 1)}

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        newest = (torch.cat([z, u], -1) @ w["W"].mT).clamp(-MAX_STATE_VALUE, MAX_STATE_VALUE)
        return torch.cat([newest, z], -1)[..., : z.shape[-1]]

    def rollout(self, w: Weights, start: Tensor, drive: Drive) -> tuple[Tensor, Tensor]:
        is_free_run = drive.targets is None and drive.restart is None and not torch.is_grad_enabled()
        if not (is_free_run and start.is_cpu and start.dtype == torch.float32):
            return super().rollout(w, start, drive)
        row_count, step_count, _, lane_count = drive.inputs.shape
        noise = torch.empty(row_count, step_count, 0, lane_count) if drive.noise is None else drive.noise
        arguments = [np.array(t.numpy(), np.float32, order="C", copy=None) for t in (w["W"], drive.inputs, noise)]
        bounds = drive.state_bound.contiguous().numpy()
        final = start.clone(memory_format=torch.contiguous_format)
        states = torch.empty(row_count, step_count, w["W"].shape[1], lane_count)

        def run_rows(first: int, stop: int) -> None:
            run_rollout(*(array[first:stop] for array in (*arguments, bounds, final.numpy(), states.numpy())))

        over_rows(run_rows, row_count, states.numel() * w["W"].shape[2])
        return states, final
