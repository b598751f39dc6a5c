"""The basis functions of the vector field: monomials, bumps along one coordinate, and bumps in all coordinates."""

import functools
import itertools
import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hdsr_core import Problem, Weights
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_plugins.models.vector_field.kernels.integrator import BUMP_RADIUS_SQUARED

MAX_DEGREE = 3

MAX_ORIGIN_DISTANCE = 6.0
"""Monomials are taken about the data's own zero, where physical laws are sparse, unless that lies more standard
deviations than this from the mean. They would then be nearly collinear, and are taken about the mean."""

BOUNDS_MARGIN = 0.5
"""The basis is evaluated within the range of the data, widened at each end by this fraction of its width."""

_FAST_FILTER_RATE = 0.2


def count_monomials(variable_count: int, degree: int) -> int:
    """Return the number of monomials up to `degree`, including the constant."""
    return math.comb(variable_count + degree, degree)


@functools.cache
def list_monomials(variable_count: int, degree: int) -> IntArray:
    """Return the variable of each factor, (monomials, `MAX_DEGREE`), by degree. Index `variable_count` stands for 1."""
    variables = range(variable_count)
    monomials = (m for order in range(degree + 1) for m in itertools.combinations_with_replacement(variables, order))
    return np.array([(*m, *[variable_count] * (MAX_DEGREE - len(m))) for m in monomials], np.int64)


def build_constants(
    problem: Problem, sample: Tensor, degree: int, knot_count: int, centre_count: int, rng: torch.Generator
) -> dict[str, Tensor]:
    """Return the constants that position the basis on the data; see `VectorField`."""
    size = problem.latent
    observed_count = min(problem.channels, size)
    points = torch.randn(len(sample), size, generator=rng).double().numpy()  # unobserved coordinates have unit scale
    points[:, :observed_count] = sample[:, :observed_count].numpy()

    lower = np.full(size, -problem.radius)
    upper = np.full(size, problem.radius)
    origin = np.zeros(size + problem.inputs)
    if (ranges := problem.ranges) is not None:
        lower[:observed_count] = ranges.minima[:observed_count]
        upper[:observed_count] = ranges.maxima[:observed_count]
        origin[:observed_count] = ranges.zeros[:observed_count]
        origin[size:] = ranges.input_zeros
    origin[abs(origin) > MAX_ORIGIN_DISTANCE] = 0
    if degree == 1 and not problem.deterministic and problem.channels > 1:
        origin[:] = 0  # about any point but the mean, a pruned constant would constrain the edges between channels
    margin = BOUNDS_MARGIN * np.maximum(upper - lower, 1)

    knots, knot_widths = _position_knots(lower, upper, knot_count)
    centres, centre_widths = _position_centres(points, centre_count)
    constants = {
        "bounds": np.stack([lower - margin, upper + margin]),
        "origin": origin,
        "units": np.sqrt(1 + origin**2),
        "centres": np.concatenate([knots, centres]),
        "inverse_widths": np.concatenate([knot_widths, centre_widths]),
    }
    return {name: torch.tensor(value, dtype=torch.float32) for name, value in constants.items()}


def _position_knots(lower: FloatArray, upper: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Return the centres and inverse widths, each (size * count, size), of evenly spaced bumps on each coordinate."""
    axes = np.repeat(np.eye(len(lower)), count, 0)
    spacing = np.maximum(upper - lower, 1e-3) / max(count - 1, 1)
    knots = lower + np.tile(np.arange(count), len(lower))[:, None] * spacing
    return axes * knots, axes / spacing


def _position_centres(points: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Return the centres and inverse widths, each (count, size), of round bumps that cover `points` evenly.

    Farthest-point sampling also covers the rare, fast excursions that a clustering would pass over.
    """
    centres = np.zeros((count, points.shape[1]))
    columns = points.T.copy()
    distances = np.linalg.norm(columns - points.mean(0)[:, None], axis=0)
    for index in range(count):
        centres[index] = points[distances.argmax()]
        to_centre = np.linalg.norm(columns - centres[index, :, None], axis=0)
        distances = np.minimum(distances, to_centre) if index else to_centre
    return centres, np.full(centres.shape, 1 / (1.5 * max(distances.max(), 1e-3)))


def evaluate_basis(w: Weights, z: Tensor, u: Tensor, degree: int) -> Tensor:
    """Return the basis functions, (rows, lanes, terms), at states `z` within the bounds and inputs `u`."""
    variables = (torch.cat([z, u], -1) - w["origin"][:, None]) / w["units"][:, None]
    factors = list_monomials(variables.shape[-1], degree)
    extended = torch.cat([variables, torch.ones_like(variables[..., :1])], -1)
    selectors = torch.nn.functional.one_hot(torch.from_numpy(factors.T.copy()), extended.shape[-1]).to(z)
    first, second, third = (extended @ selector.T for selector in selectors)
    distances = ((z[:, :, None] - w["centres"][:, None]) * w["inverse_widths"][:, None]).square().sum(-1)
    return torch.cat([first * second * third, (1 - distances / BUMP_RADIUS_SQUARED).relu() ** 8], -1)


def initialize_unobserved(field: Tensor, problem: Problem, degree: int, has_filters: bool) -> None:
    """Make each unobserved coordinate of `field`, (latent, terms), a low-pass filter of a channel.

    With zero weights it would be a saddle point of the likelihood. The last one filters the channel's square, because
    no linear filter can stand for a variable that is even in the channel. With `has_filters` all are linear, and
    several range from fast to slow, as the recovery and the adaptation of a neuron do.
    """
    one = problem.latent + problem.inputs
    columns = {tuple(factors): column for column, factors in enumerate(list_monomials(one, degree).tolist())}
    slow_rate = min(1 / problem.timescale, 0.5)
    rates = np.full(max(problem.latent - problem.channels, 0), slow_rate)
    if has_filters:
        rates = np.geomspace(slow_rate, max(_FAST_FILTER_RATE, 4 * slow_rate), len(rates))[::-1]
    for coordinate, rate in enumerate(rates.tolist(), problem.channels):
        channel = (coordinate - problem.channels) % problem.channels
        if coordinate == problem.latent - 1 and degree > 1 and not has_filters:
            rate /= 2
            field[coordinate, columns[channel, channel, one]] = rate
            field[coordinate, columns[one, one, one]] = -rate
        else:
            field[coordinate, columns[channel, one, one]] = rate
        field[coordinate, columns[coordinate, one, one]] = -rate


def plan_hidden_terms(problem: Problem, degree: int) -> tuple[NDArray[np.bool_], IntArray]:
    """Return which weights of the monomials are fixed, and the stage of each, both (latent, monomials).

    The data determine neither the scale nor the origin of an unobserved coordinate, so the initial weights that drive
    it, and its constant, are fixed. The first stage has the linear terms, and the channels' own polynomial. The
    unobserved coordinates are then filters of the channels, and the fit is close to a linear regression.
    """
    factors = list_monomials(problem.latent + problem.inputs, degree)
    is_factor = factors < problem.latent + problem.inputs
    has_only_channels = ((factors < problem.channels) | ~is_factor).all(1)
    is_hidden = np.arange(problem.latent)[:, None] >= problem.channels
    initial = torch.zeros(problem.latent, len(factors))
    initialize_unobserved(initial, problem, degree, True)
    is_fixed = is_hidden & has_only_channels & ((initial != 0).numpy() | ~is_factor.any(1))
    return is_fixed, ((is_factor.sum(1) > 1) & (is_hidden | ~has_only_channels)).astype(np.int64)
