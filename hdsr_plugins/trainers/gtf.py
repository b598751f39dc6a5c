"""Generalised teacher forcing (Hess et al., 2023)."""

from typing import ClassVar, Self, final

import attrs
import torch
from torch import Tensor

from hdsr_core import Batch, OptionError, Problem, Rows, Trainer, option
from hdsr_plugins.validation import require_resolved


@final
@attrs.frozen(kw_only=True)
class GTF(Trainer):
    """The likelihood of each next sample, with the state interpolated towards the data at every step.

    Attributes:
        slack: The final gain ratio. The forcing gain starts at each subject's filter gain and decays exponentially to
            this fraction of it. A lower gain makes the loss depend on longer predictions, which reproduces an
            attractor more accurately.
        ceiling: The maximum final gain, however low the observation noise is. By default it is `1 / timescale`, so
            that forcing cannot substitute for the dynamics.
        forcing: An initial gain for all subjects, instead of the filter gain, `slack` and `ceiling`.
        forcing_end: The final gain, to which `forcing` decays exponentially. By default it equals `forcing`.
    """

    replayable: ClassVar[bool] = True

    slack: float | None = option(least=1e-3, most=1)
    ceiling: float | None = option(least=1e-6, most=1)
    forcing: float | None = option(least=1e-6, most=1)
    forcing_end: float | None = option(least=1e-6, most=1)

    def __attrs_post_init__(self) -> None:
        if self.forcing is not None and (self.slack, self.ceiling) != (None, None):
            raise OptionError(
                f"`forcing` sets the gain to {self.forcing}, so `slack` and `ceiling` have no effect.",
                fix="omit `forcing`, or omit both `slack` and `ceiling`.",
            )
        if self.forcing is None and self.forcing_end is not None:
            raise OptionError(
                f"`forcing_end` is {self.forcing_end}, but the initial gain `forcing` is not set.",
                fix="set `forcing` too.",
            )

    def resolve(self, problem: Problem) -> Self:
        trainer = super().resolve(problem)
        if self.forcing is not None:
            return trainer.fill(forcing_end=self.forcing)
        if problem.deterministic:
            # At a low gain, the state needs a long window to synchronize with the data.
            slack = 0.6 if require_resolved("window", trainer.window) >= 60 else 0.8
            return trainer.fill(slack=slack, ceiling=round(1 / problem.timescale, 4))
        return trainer.fill(slack=1.0, ceiling=1.0)

    def _compute_gain(self, filter_gain: Tensor, progress: float) -> Tensor:
        """Return the forcing gain at `progress`. Like `filter_gain`, it is (rows, lanes)."""
        if self.forcing is not None:
            ratio = require_resolved("forcing_end", self.forcing_end) / self.forcing
            return self.forcing * torch.full_like(filter_gain, ratio) ** progress
        ceiling_ratio = require_resolved("ceiling", self.ceiling) / filter_gain
        final_ratio = ceiling_ratio.clamp_(max=require_resolved("slack", self.slack))
        return filter_gain * final_ratio**progress

    def loss(self, rows: Rows, batch: Batch, progress: float) -> Tensor:
        return rows.misfit(batch, self._compute_gain(batch.gain, progress))
