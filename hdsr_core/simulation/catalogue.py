"""The named simulated cohorts: their equations, parameter ranges, sampling and external drives."""

import itertools
from collections.abc import Mapping
from typing import Literal, NamedTuple

import attrs
import numpy as np

from hdsr_core.errors import OptionError
from hdsr_core.simulation.equations import CHUA, LORENZ63, LORENZ96, OSCILLATOR, ROESSLER, Equations, Float64Array
from hdsr_core.utils.formatting import suggest_name

_PULSE_STEPS = 5


class ParameterRange(NamedTuple):
    """The inclusive range of a parameter that varies between subjects, and its number of grid points."""

    minimum: float
    maximum: float
    point_count: int


@attrs.frozen
class CohortDefinition:
    """A group of subjects that follow the same equations with different parameters.

    Attributes:
        system_name: The name of the equations in messages, and in the label "system" of a mixed cohort.
        parameter_ranges: The parameters that vary. By default there is one subject for each point of their grid.
        dt: The default sampling interval.
        initial_state_std: The standard deviation of the random initial states.
        burn_in_steps: Steps that are integrated and discarded before the first sample.
        standardise: Whether to standardise each subject's channels, so that only dynamics distinguish subjects.
        drive: "pulses" is an observed input force; "drift" is an unobserved offset of rho.
    """

    system_name: str
    equations: Equations
    parameter_ranges: Mapping[str, ParameterRange]
    dt: float = 0.01
    initial_state_std: float = 1.0
    burn_in_steps: int = 0
    standardise: bool = False
    drive: Literal["pulses", "drift"] | None = None

    def assign_parameters(
        self, subject_count: int | None, overrides: Mapping[str, float | tuple[float, ...]], rng: np.random.Generator
    ) -> dict[str, Float64Array]:
        """Return the values of every parameter of the equations, each of shape (subjects,).

        Args:
            subject_count: None selects the full grid of `parameter_ranges`. Otherwise subjects are evenly spaced
                along a single range, or drawn uniformly from several.
            overrides: A number applies to all subjects. A tuple has one value per subject; if there is any tuple, the
                parameters that are not overridden keep the defaults of the equations.
            rng: Used only for the uniform draws.
        """
        defaults = self.equations.default_parameters
        for name in overrides:
            if name not in defaults:
                raise OptionError(f"{self.system_name} has no parameter {name!r}.", fix=suggest_name(name, defaults))
        ranges = {name: bounds for name, bounds in self.parameter_ranges.items() if name not in overrides}
        list_lengths = {len(values) for values in overrides.values() if isinstance(values, tuple)}
        varying: Mapping[str, Float64Array] = {}
        if list_lengths:
            if len(list_lengths | {subject_count} - {None}) > 1 or 0 in list_lengths:
                raise OptionError(
                    f"Each list in `parameters` must hold one value per subject, but their lengths are "
                    f"{sorted(list_lengths)} and subjects={subject_count}.",
                    fix="use non-empty lists of equal length, and omit `subjects` or set it to that length.",
                )
            subject_count = list_lengths.pop()
        elif subject_count is None:
            grid = np.array(list(itertools.product(*(np.linspace(*bounds) for bounds in ranges.values()))))
            subject_count = len(grid)
            varying = dict(zip(ranges, grid.T, strict=True))
        elif len(ranges) == 1:
            varying = {name: np.linspace(low, high, subject_count) for name, (low, high, _) in ranges.items()}
        else:
            varying = {name: rng.uniform(low, high, subject_count) for name, (low, high, _) in ranges.items()}
        values = {**defaults, **varying, **overrides}
        return {name: np.full(subject_count, value, dtype=np.float64) for name, value in values.items()}


_LORENZ63_COHORT = CohortDefinition("lorenz63", LORENZ63, {"rho": ParameterRange(28, 80, 10)})
_ROESSLER_COHORT = CohortDefinition("roessler", ROESSLER, {"c": ParameterRange(3.8, 4.8, 10)}, dt=0.1)
_CHUA_COHORT = CohortDefinition(
    "chua", CHUA, {"alpha": ParameterRange(8.4, 9.4, 10)}, dt=0.05, initial_state_std=0.1, burn_in_steps=1000
)
_GRID_RANGES = {"rho": ParameterRange(21, 111, 4), "sigma": ParameterRange(8, 11, 4), "beta": ParameterRange(1, 4, 4)}

COHORTS: Mapping[str, tuple[CohortDefinition, ...]] = {
    "lorenz63-grid": (CohortDefinition("lorenz63", LORENZ63, _GRID_RANGES),),
    "lorenz96": (CohortDefinition("lorenz96", LORENZ96, {"F": ParameterRange(1, 191, 20)}),),
    "lorenz63": (_LORENZ63_COHORT,),
    "roessler": (_ROESSLER_COHORT,),
    "chua": (_CHUA_COHORT,),
    "lorenz63-blind": (
        CohortDefinition(
            "lorenz63", LORENZ63, {"rho": ParameterRange(28, 80, 40)}, burn_in_steps=1000, standardise=True
        ),
    ),
    "lorenz63-drift": (CohortDefinition("lorenz63", LORENZ63, {}, burn_in_steps=1000, drive="drift"),),
    "mixed": (_LORENZ63_COHORT, _ROESSLER_COHORT, _CHUA_COHORT),
    "pulses": (
        CohortDefinition("oscillator", OSCILLATOR, {"stiffness": ParameterRange(1, 4, 10)}, dt=0.1, drive="pulses"),
    ),
}


def sample_pulses(subject_count: int, step_count: int, rng: np.random.Generator) -> Float64Array:
    """Return a force, (subjects, steps), in which each block of 5 steps is a pulse with probability 0.1.

    The amplitude of a pulse is uniform in [-5, 5].
    """
    shape = (subject_count, -(-step_count // _PULSE_STEPS))
    amplitudes = np.where(rng.random(shape) < 0.1, rng.uniform(-5, 5, shape), 0.0)
    return np.repeat(amplitudes, _PULSE_STEPS, axis=1)[:, :step_count]


def compute_drift(periods: Float64Array, step_count: int) -> Float64Array:
    """Return offsets of rho, (subjects, steps): a raised cosine from 0 to 40 with each subject's period in steps."""
    offsets: Float64Array = 20 - 20 * np.cos(2 * np.pi * np.arange(step_count) / periods[:, None])
    return offsets
