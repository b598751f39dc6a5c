"""Teacher forcing with a dissipativity penalty (Li et al., 2022)."""

from typing import ClassVar, Self, final

import attrs
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hdsr_core import Batch, Problem, Rows, Trainer, option
from hdsr_plugins.trainers.gtf import GTF

_INNER_RADIUS = 1.5
_OUTER_RADIUS = 16.0
"""The bounds of the shell on which the penalty is evaluated, in multiples of `problem.radius`."""

_SHELL_POINT_COUNT = 64
"""The number of points drawn for each row in each update."""

_MIN_CONTRACTION = 0.2
"""The relative decrease in norm per step at which the penalty is zero, in multiples of `problem.step`."""


@final
@attrs.frozen(kw_only=True)
class Dissipative(Trainer):
    """The loss of `gtf`, plus a penalty on states far outside the data that a step does not contract.

    The published loss requires a step to halve such a state exactly. That suits only one sampling rate, and spends
    network capacity on regions without data. This one requires only a contraction proportional to `problem.step`.

    Attributes:
        weight: The coefficient of the penalty.
        slack: As in `gtf`, like `ceiling`, `forcing` and `forcing_end`. With `forcing=1` every step starts from a
            sample, which is the published one-step loss.
    """

    replayable: ClassVar[bool] = True

    weight: float = option(1.0, least=0)
    slack: float | None = option(least=1e-3, most=1)
    ceiling: float | None = option(least=1e-6, most=1)
    forcing: float | None = option(least=1e-6, most=1)
    forcing_end: float | None = option(least=1e-6, most=1)

    def __attrs_post_init__(self) -> None:
        self._build_gtf()  # validates the forcing options

    def _build_gtf(self) -> GTF:
        return GTF(**{name: getattr(self, name) for name in attrs.fields_dict(GTF)})

    def resolve(self, problem: Problem) -> Self:
        return self.fill(**attrs.asdict(self._build_gtf().resolve(problem)))

    def loss(self, rows: Rows, batch: Batch, progress: float) -> Tensor:
        forcing_loss = self._build_gtf().loss(rows, batch, progress)
        penalty = _compute_dissipativity_penalty(rows, _sample_shell_points(rows.problem, batch.start))
        return forcing_loss + self.weight * penalty


def _sample_shell_points(problem: Problem, template: Tensor) -> Tensor:
    """Return latent points, (rows, points, latent), whose maximum norm is log-uniform over the shell.

    They have the row count, dtype and device of `template`.
    """
    noise = template.new_empty(len(template), _SHELL_POINT_COUNT, problem.latent).normal_()
    directions = normalize(noise, p=torch.inf, dim=2)
    exponents = torch.rand_like(directions[..., :1])
    return directions * problem.radius * _INNER_RADIUS * (_OUTER_RADIUS / _INNER_RADIUS) ** exponents


def _compute_dissipativity_penalty(rows: Rows, z: Tensor) -> Tensor:
    """Return the mean hinge loss, (rows,), on the relative growth in one step of `z`, (rows, points, latent)."""
    problem = rows.problem
    next_z = rows.step(rows.model.initial(z, rows.model.state_size(problem)))[..., : problem.latent]
    growth: Tensor = (next_z.norm(dim=2) / z.norm(dim=2) - 1) / problem.step
    return (growth + _MIN_CONTRACTION).relu().mean(1)
