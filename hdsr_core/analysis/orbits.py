"""Fixed points and cycles, by Newton's method on the model's `step`.

On a piecewise-linear map, a Newton step solves the linear system of the region that it starts in, and moves to
the region of the solution. That is the search of Eisenmann et al. (2023), and its solutions are exact.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hdsr_core.analysis.autonomous_map import (
    AutonomousMapBatch,
    build_subject_index,
    compute_transient_steps,
)
from hdsr_core.analysis.validation import MAX_SEED, resolve_subject_indices
from hdsr_core.estimator import Estimator
from hdsr_core.filtering.windows import MAX_ARRAY_ELEMENTS
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.runtime.tensors import compute_jacobians, to_float32_tensor
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.validation import validate_integer

_MAX_NEWTON_ITERATIONS = 30

_RESIDUAL_TOLERANCE = 1e-10
"""The maximum absolute residual of a solution, in model units."""

_DUPLICATE_TOLERANCE = 1e-5
"""Points that differ by less than this in every coordinate, in model units, are duplicates."""


def fixed_points(
    model: Estimator, subjects: Any = None, *, starts: int | None = None, inputs: Any = "mean", seed: int = 0
) -> pd.DataFrame:
    """Find the fixed points of each subject's noise-free map.

    The search covers twice the range of the data. It can miss a point; more `starts` make that less likely.

    Args:
        model: A fitted estimator.
        subjects: One name, several, or None for all.
        starts: The number of initial guesses per subject; by default 128, or as few as 16 for a large state.
        inputs: The constant value of any inputs: "mean", or a mapping from names to numbers.
        seed: The seed of the initial guesses.

    Returns:
        One row per fixed point, indexed by subject and `orbit`, in order of increasing `distance`: the channels, in
        the data's units; whether the point is `stable`; its number of `unstable_directions`; the `growth` rate and
        the `frequency` of its leading eigenvalue, per unit of the data's time; and its `distance` from the subject's
        mean, in standard deviations of the farthest channel. Distant points are extrapolations.
    """
    return cycles(model, 1, subjects, starts=starts, inputs=inputs, seed=seed).droplevel("step")


def cycles(
    model: Estimator,
    period: int,
    subjects: Any = None,
    *,
    starts: int | None = None,
    inputs: Any = "mean",
    seed: int = 0,
) -> pd.DataFrame:
    """Find the periodic orbits of each subject's noise-free map.

    The period of a finely sampled oscillation is rarely an integer number of steps. Such an oscillation is not found
    here, and has a largest Lyapunov exponent of 0.

    Args:
        model: A fitted estimator.
        period: The minimal period of the orbits, in model steps.
        subjects: Like `starts`, `inputs` and `seed`, as for `fixed_points`.

    Returns:
        The columns of `fixed_points`, with one row per point of an orbit, indexed by subject, `orbit` and `step`.
    """
    fitted = model.fitted
    state_size = fitted.model.state_size
    period = validate_integer("period", period, 1, 1000)
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    starts = min(128, max(16, 4096 // state_size)) if starts is None else validate_integer("starts", starts, 1, 100_000)
    subject_indices = resolve_subject_indices(fitted, subjects)
    chunk_size = max(1, 4 * MAX_ARRAY_ELEMENTS // state_size**2)
    tables = []
    with configure_execution():
        # With `MAX_ARRAY_ELEMENTS` per subject, each batch has one subject, which the functions below require.
        for batch in AutonomousMapBatch.iterate_batches(fitted, subject_indices, inputs, MAX_ARRAY_ELEMENTS):
            guesses = _sample_initial_guesses(batch, starts, np.random.default_rng(seed))
            solutions = [_solve_periodic_points(batch, chunk, period) for chunk in torch.split(guesses, chunk_size)]
            orbits = _select_distinct_orbits(batch, torch.cat(solutions), period)
            tables.append(_build_orbit_table(batch, orbits))
    subject_index = build_subject_index(fitted, np.repeat(subject_indices, [len(table) for table in tables]))
    return pd.concat(tables).set_index(subject_index, append=True).reorder_levels([2, 0, 1])


def _sample_initial_guesses(batch: AutonomousMapBatch, count: int, rng: np.random.Generator) -> Tensor:
    """Return (count, state size): half from a trajectory, and half Gaussian, since a repeller is off the attractor."""
    noise_rng = rng if batch.fitted.model.dynamics.noise.drives_state else None
    trajectory = batch.simulate_full_states(0, compute_transient_steps(batch.fitted), noise_rng)[0]
    guesses = trajectory[rng.integers(len(trajectory), size=count)]
    statistics = batch.subject_table
    draws = rng.standard_normal((1, count // 2, len(batch.fitted.channels)))
    observations = (statistics.mean + 1.5 * statistics.std * draws - statistics.offset) / statistics.scale
    guesses[: count // 2] = batch.encode_observations(to_float32_tensor(observations))[0]
    if batch.fitted.latent_population is not None:  # its states are standardised, and its channels pass through links
        guesses[: count // 2] = to_float32_tensor(rng.standard_normal((count // 2, guesses.shape[1])))
    return guesses.double()


def _iterate_map(batch: AutonomousMapBatch, z: Tensor, period: int) -> Tensor:
    """Return `z`, (points, state size), and its next `period` iterates: (points, period + 1, state size)."""
    states = [z[None]]
    for _ in range(period):
        states.append(batch.apply_map(states[-1]))
    return torch.stack(states, 2)[0]


def _linearize_return_map(batch: AutonomousMapBatch, z: Tensor, period: int) -> tuple[Tensor, Tensor]:
    """Return the values, (points, state size), and the Jacobians of the `period`-fold map at `z`."""
    values, jacobians = compute_jacobians(lambda z: _iterate_map(batch, z[0], period)[None, :, -1], z[None])
    return values[0], jacobians[0]


def _solve_periodic_points(batch: AutonomousMapBatch, z: Tensor, period: int) -> Tensor:
    """Return the points, (solutions, state size), to which Newton's method converges from the guesses `z`."""
    solutions = [z[:0]]
    identity = torch.eye(z.shape[1], dtype=z.dtype)
    max_step_size = float(batch.state_bound[0]) / 2
    for _ in range(_MAX_NEWTON_ITERATIONS):
        residuals = (_iterate_map(batch, z, period)[:, -1] - z).abs().amax(1)
        solutions.append(z[residuals < _RESIDUAL_TOLERANCE])
        z = z[residuals >= _RESIDUAL_TOLERANCE]  # this also drops NaN
        if not len(z):
            break
        images, jacobians = _linearize_return_map(batch, z, period)
        newton_step = torch.linalg.solve_ex(jacobians - identity, z - images).result
        z = z + newton_step * (max_step_size / newton_step.abs().amax(1, keepdim=True)).clamp(max=1)
    return torch.cat(solutions)


def _select_distinct_orbits(batch: AutonomousMapBatch, points: Tensor, period: int) -> Tensor:
    """Return (orbits, period, state size): each orbit once, if `period` is minimal and it is within the state bound."""
    orbits = _iterate_map(batch, points, period)[:, :-1]
    has_shorter_period = ((orbits[:, 1:] - orbits[:, :1]).abs().amax(2) < _DUPLICATE_TOLERANCE).any(1)
    is_out_of_bounds = batch.is_out_of_bounds(orbits.flatten(0, 1)[None]).view(orbits.shape[:2]).any(1)
    orbits = orbits[~has_shorter_period & ~is_out_of_bounds]
    distinct_orbits = [orbits[:0]]
    while len(orbits):
        distinct_orbits.append(orbits[:1].roll(-int(orbits[0, :, 0].argmin()), 1))
        orbits = orbits[((orbits - orbits[0, 0]).abs().amax(2) >= _DUPLICATE_TOLERANCE).all(1)]
    return torch.cat(distinct_orbits)


def _build_orbit_table(batch: AutonomousMapBatch, orbits: Tensor) -> pd.DataFrame:
    """Return one subject's rows of the result of `cycles`, for `orbits`, (orbits, period, state size)."""
    orbit_count, period, state_size = orbits.shape
    statistics = batch.subject_table
    channels = batch.fitted.channels
    values: FloatArray = np.empty((0, period, len(channels)))
    multipliers = np.empty((0, state_size), complex)
    if orbit_count:
        values = batch.decode_to_data_units(orbits.flatten(0, 1)[None]).reshape(orbit_count, period, -1)
        multipliers = np.linalg.eigvals(_linearize_return_map(batch, orbits[:, 0], period)[1].numpy())
    std = np.where(statistics.std > 0, statistics.std, batch.fitted.preprocessor.within_subject_std)
    distance = np.fmax.reduce(
        abs(batch.fitted.transform_values(values) - statistics.mean) / std, (1, 2)
    )  # a subject may lack some channels
    leading_multipliers = multipliers[np.arange(orbit_count), abs(multipliers).argmax(1)]
    duration = period * batch.fitted.step_time
    with np.errstate(divide="ignore"):
        columns = {
            "stable": abs(leading_multipliers) < 1,
            "unstable_directions": (abs(multipliers) > 1).sum(1),
            "growth": np.log(abs(leading_multipliers)) / duration,
            "frequency": abs(np.angle(leading_multipliers)) / (2 * np.pi * duration),
            "distance": distance,
        }
    order = np.argsort(distance)
    index = pd.MultiIndex.from_product([range(orbit_count), range(period)], names=["orbit", "step"])
    table = pd.DataFrame(values[order].reshape(-1, len(channels)), index, list(channels))
    for name, column in columns.items():
        table[f"{name} (orbit)" if name in channels else name] = np.repeat(column[order], period)
    return table
