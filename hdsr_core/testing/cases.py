"""Hypothesis strategies for small problems, and random arguments for the methods of a component."""

from collections.abc import Mapping
from typing import Any

import attrs
import torch
from hypothesis import strategies as st
from torch import Tensor

from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Problem, Regression
from hdsr_core.interfaces.rows import Batch

STEP_COUNT = 5


@attrs.frozen(kw_only=True)
class CaseSpec:
    """The dimensions, dynamics and seed of a test case.

    Attributes:
        extra_latent: Latent dimensions beyond the channels. Ignored for a model, which resolves its own `latent`.
    """

    channels: int = 3
    inputs: int = 0
    extra_latent: int = 0
    rows: int = 2
    delays: int = 1
    deterministic: bool = True
    seed: int = 0

    def build_problem(self) -> Problem:
        """Return a Problem of these dimensions. A stochastic one includes a fixed, stable regression."""
        regressor_count = self.channels * self.delays
        regression = Regression(
            past=0.8 * torch.eye(self.channels, regressor_count),
            inputs=torch.full((self.channels, self.inputs), 0.1),
            error=torch.linspace(0.2, 0.4, self.channels),
            whitener=torch.eye(regressor_count),
        )
        return Problem(
            channels=self.channels,
            inputs=self.inputs,
            latent=self.channels + self.extra_latent,
            subjects=self.rows,
            deterministic=self.deterministic,
            delays=self.delays,
            regression=None if self.deterministic else regression,
        )


EXPLICIT_SPECS = (CaseSpec(), CaseSpec(channels=1, inputs=2, extra_latent=2, rows=4, delays=2, deterministic=False))
"""Run before the generated examples. They cover inputs, extra latent dimensions, delays and noise, on and off."""

SPEC_STRATEGY = st.builds(
    CaseSpec,
    channels=st.integers(1, 4),
    inputs=st.integers(0, 2),
    extra_latent=st.integers(0, 2),
    rows=st.integers(2, 5),
    delays=st.integers(1, 2),
    deterministic=st.booleans(),
    seed=st.integers(0, 999),
)


@attrs.frozen(eq=False)
class Case:
    """A component that is resolved for `problem`, with a seeded generator of arguments for `rows` rows."""

    component: Any
    problem: Problem
    rows: int
    rng: torch.Generator

    @classmethod
    def from_spec(cls, component: Any, spec: CaseSpec) -> Case:
        """Resolve `component` as a fit does. Raises OptionError if it does not support the problem."""
        problem = spec.build_problem()
        if isinstance(component, DSRModel):
            component = component.resolve(attrs.evolve(problem, latent=problem.channels)).fill(latent=problem.channels)
            problem = attrs.evolve(problem, latent=component.latent)
        else:
            component = component.resolve(problem)
        return cls(component, problem, spec.rows, torch.Generator().manual_seed(spec.seed))

    def draw_normal(self, *shape: int) -> Tensor:
        """Return standard normal values of `shape`."""
        return torch.randn(shape, generator=self.rng)

    def draw_init_sample(self) -> Tensor:
        """Return the `sample` argument of `init`, (points, delays * channels)."""
        return self.draw_normal(4096, self.problem.delays * self.problem.channels)

    def draw_raw_weights(self) -> dict[str, Tensor]:
        """Return the declared weights, (rows, *shape): their initial values plus independent noise in each row."""
        initial_weights = self.component.init(self.problem, self.draw_init_sample(), self.rng)
        return {
            name: initial_weights[name] + 0.1 * spec.scale * self.draw_normal(self.rows, *spec.shape)
            for name, spec in self.component.weights(self.problem).items()
        }

    def select_trainable[Value](self, weights: Mapping[str, Value]) -> dict[str, Value]:
        """Return `weights` without the constants: those whose scale is 0 in every entry."""
        specs = self.component.weights(self.problem)
        return {name: value for name, value in weights.items() if torch.as_tensor(specs[name].scale).any()}

    def draw_series(self, width: int, lanes: int = LANES) -> Tensor:
        """Return standard normal series, (rows, STEP_COUNT, width, lanes)."""
        return self.draw_normal(self.rows, STEP_COUNT, width, lanes)

    def insert_gaps(self, series: Tensor) -> Tensor:
        """Return a copy of `series` with NaN in a random 20% of its values, and in the whole sample at time 2."""
        series = series.masked_fill(torch.rand(series.shape, generator=self.rng) < 0.2, torch.nan)
        series[:, 2] = torch.nan
        return series

    def draw_drive(self, lanes: int) -> Drive:
        """Return a Drive with forcing, missing targets, process noise and restarts."""
        forced_count = min(self.problem.channels, self.problem.latent)
        return Drive(
            inputs=self.draw_series(self.problem.inputs, lanes),
            state_bound=torch.full((self.rows,), 50.0),
            targets=self.insert_gaps(self.draw_series(forced_count, lanes)),
            gain=torch.rand(self.rows, lanes, generator=self.rng),
            noise=0.1 * self.draw_series(forced_count, lanes),
            restart=(self.draw_series(1, lanes)[:, :, 0] > 1.3).float(),
        )

    def draw_batch(self) -> Batch:
        """Return a Batch with missing values and restarts."""
        drive = self.draw_drive(LANES)
        assert drive.targets is not None and drive.gain is not None and drive.restart is not None
        return Batch(
            samples=drive.targets,
            truth=self.insert_gaps(self.draw_series(self.problem.channels)),
            inputs=drive.inputs,
            restart=drive.restart,
            start=self.draw_normal(self.rows, self.problem.latent, LANES),
            gain=drive.gain,
            precision=torch.ones(self.rows, self.problem.channels),
            state_bound=drive.state_bound,
        )
