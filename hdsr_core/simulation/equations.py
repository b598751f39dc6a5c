"""The differential equations of the simulated cohorts, and their Runge-Kutta integrator."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.errors import OptionError
from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import IntArray

Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]

MAX_STEP_RATE_PRODUCT = 0.1
"""The limit on step size times `Equations.estimate_rate`. The local error of RK4 is about this ** 5 / 120."""

MAX_SUBSTEPS_PER_SAMPLE = 10_000

_LORENZ63_ID, _LORENZ96_ID, _ROESSLER_ID, _CHUA_ID, _OSCILLATOR_ID = range(5)


@attrs.frozen
class Equations:
    """A system of ordinary differential equations.

    Attributes:
        system_id: Selects the right-hand side in `_compute_derivative`.
        channels: The names of the state variables.
        default_parameters: The conventional parameter values, in the order in which `_compute_derivative` reads them.
        estimate_rate: Returns each subject's approximate fastest rate of change, which sets the integrator's step size.
    """

    system_id: int
    channels: tuple[str, ...]
    default_parameters: Mapping[str, float]
    estimate_rate: Callable[[Mapping[str, Float64Array]], Float64Array]


LORENZ63 = Equations(
    _LORENZ63_ID,
    ("x", "y", "z"),
    {"rho": 28.0, "sigma": 10.0, "beta": 8 / 3},
    lambda p: np.sqrt(p["sigma"] * p["rho"]) + p["sigma"] + p["beta"],
)
LORENZ96 = Equations(_LORENZ96_ID, tuple(f"x{i}" for i in range(1, 11)), {"F": 8.0}, lambda p: p["F"] + 10)
ROESSLER = Equations(_ROESSLER_ID, ("x", "y", "z"), {"a": 0.2, "b": 0.2, "c": 5.7}, lambda p: 2 * p["c"])
CHUA = Equations(
    _CHUA_ID,
    ("x", "y", "z"),
    {"alpha": 9.0, "beta": 14.0, "m0": -1.143, "m1": -0.714},
    lambda p: p["alpha"] + p["beta"],
)
OSCILLATOR = Equations(
    _OSCILLATOR_ID,
    ("position", "velocity"),
    {"stiffness": 1.0, "damping": 0.5, "hardening": 1.0},
    lambda p: 5 * np.sqrt(p["stiffness"] + p["hardening"]) + p["damping"],
)


def integrate_equations(
    equations: Equations,
    parameters: Mapping[str, Float64Array],
    initial_states: Float64Array,
    lengths: IntArray,
    dt: float,
    drive: Float64Array | None = None,
    record: bool = True,
) -> tuple[Float32Array, Float64Array]:
    """Integrate each subject's equations by the fourth-order Runge-Kutta method, with several substeps per sample.

    Args:
        equations: The system that all subjects follow.
        parameters: The values of each parameter, (subjects,).
        initial_states: The first sample, (subjects, channels).
        lengths: The number of samples, (subjects,).
        dt: The sampling interval.
        drive: The force on the oscillator or the offset of the Lorenz system's rho, (subjects, time). Each value is
            constant until the next sample.
        record: If False, the returned samples have a time axis of length 0.

    Returns:
        The samples, (subjects, time, channels), padded with NaN; and the states one interval after each subject's
        last sample, (subjects, channels).
    """
    rates = equations.estimate_rate({name: abs(values) for name, values in parameters.items()})
    substeps = np.ceil(dt * rates / MAX_STEP_RATE_PRODUCT)
    if not substeps.max() <= MAX_SUBSTEPS_PER_SAMPLE:
        raise OptionError(
            f"The system is too fast to sample at dt={dt}: it needs {substeps.max():.3g} integration steps per sample, "
            f"and the limit is {MAX_SUBSTEPS_PER_SAMPLE:,}.",
            fix="lower `dt` or the magnitudes in `parameters`.",
        )
    subject_count, channel_count = initial_states.shape
    parameter_table = np.stack([parameters[name] for name in equations.default_parameters], axis=1)
    samples = np.full((subject_count, lengths.max() if record else 0, channel_count), np.nan, np.float32)
    states = initial_states.copy()
    drive = np.zeros((subject_count, 0)) if drive is None else np.ascontiguousarray(drive)
    substep_counts = substeps.astype(np.int64).clip(min=1)
    _run_rk4(equations.system_id, parameter_table, states, lengths, drive, dt, substep_counts, samples)
    if not (abs(states) < 1e30).all():
        raise OptionError("The trajectory diverges to infinity.", fix="choose `parameters` closer to their defaults.")
    return samples, states


@jit(inline="always")
def _compute_derivative(system_id: int, x: Float64Array, p: Float64Array, drive: float, out: Float64Array) -> None:
    """Write dx/dt at the state `x` to `out`. `p` holds the parameters in the order of `default_parameters`."""
    if system_id == _LORENZ63_ID:
        out[0] = p[1] * (x[1] - x[0])
        out[1] = x[0] * (p[0] + drive - x[2]) - x[1]
        out[2] = x[0] * x[1] - p[2] * x[2]
    elif system_id == _LORENZ96_ID:
        for i in range(len(x)):  # writes index i - 1, so that negative indices give the periodic boundary
            out[i - 1] = (x[i] - x[i - 3]) * x[i - 2] - x[i - 1] + p[0]
    elif system_id == _ROESSLER_ID:
        out[0] = -x[1] - x[2]
        out[1] = x[0] + p[0] * x[1]
        out[2] = p[1] + x[2] * (x[0] - p[2])
    elif system_id == _CHUA_ID:
        diode = p[3] * x[0] + 0.5 * (p[2] - p[3]) * (abs(x[0] + 1) - abs(x[0] - 1))
        out[0] = p[0] * (x[1] - x[0] - diode)
        out[1] = x[0] - x[1] + x[2]
        out[2] = -p[1] * x[1]
    else:
        out[0] = x[1]
        out[1] = drive - p[0] * x[0] - p[1] * x[1] - p[2] * x[0] ** 3


@jit
def _run_rk4(
    system_id: int,
    parameter_table: Float64Array,
    states: Float64Array,
    lengths: IntArray,
    drive: Float64Array,
    dt: float,
    substep_counts: IntArray,
    samples: Float32Array,
) -> None:
    """Advance `states` in place, and write `samples`. A time axis of length 0 disables `drive` or `samples`."""
    size = states.shape[1]
    stage_state = np.empty(size)
    slope = np.empty(size)
    slope_sum = np.empty(size)
    for subject in range(len(states)):
        x = states[subject]
        parameters = parameter_table[subject]
        step_size = dt / substep_counts[subject]
        for t in range(lengths[subject]):
            force = drive[subject, t] if drive.shape[1] else 0.0
            for i in range(size):
                stage_state[i] = x[i]
                if samples.shape[1]:
                    samples[subject, t, i] = x[i]
            for _ in range(substep_counts[subject]):
                for stage in range(4):
                    _compute_derivative(system_id, stage_state, parameters, force, slope)
                    for i in range(size):
                        if stage == 0:
                            slope_sum[i] = slope[i]
                            stage_state[i] = x[i] + step_size / 2 * slope[i]
                        elif stage < 3:
                            slope_sum[i] += 2 * slope[i]
                            stage_state[i] = x[i] + stage * step_size / 2 * slope[i]
                        else:
                            x[i] = stage_state[i] = x[i] + step_size / 6 * (slope_sum[i] + slope[i])
