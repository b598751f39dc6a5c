"""A vector field or a map that is a weighted sum of basis functions."""

import math
from collections.abc import Mapping
from typing import ClassVar, Self, final

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core import (
    Drive,
    DSRModel,
    FilterInput,
    FilterOutput,
    FilterRequest,
    FilterSums,
    OptionError,
    Polynomial,
    Problem,
    Weight,
    Weights,
    option,
)
from hdsr_core.interfaces.problem import TIME_SCALE_WEIGHT
from hdsr_core.utils.array_types import FloatArray
from hdsr_plugins.models.vector_field.basis import (
    MAX_DEGREE,
    build_constants,
    count_monomials,
    evaluate_basis,
    initialize_unobserved,
    list_monomials,
    plan_hidden_terms,
)
from hdsr_plugins.models.vector_field.kernels.launch import FieldKernels
from hdsr_plugins.models.vector_field.polynomial import describe_monomials
from hdsr_plugins.validation import require_resolved

DEFAULT_WEIGHT_BUDGET = 700
"""By default, the basis is as rich as this many weights allow. A Gauss-Newton step is quadratic in their number."""

DEFAULT_KNOT_COUNT = 36
DEFAULT_CENTRE_COUNT = 36

MAX_WEIGHT_COUNT = 10**6

MIN_TIME_SCALE_SPREAD = 3.0

_MIN_CHAOS_SIZE = 3
_MIN_MAP_INCREMENT = 1.0
"""The RMS increment, in standard deviations, of a channel whose autocorrelation at one step is 0.5."""

_CONSTANTS = ("bounds", "origin", "units", "centres", "inverse_widths")
_RK4_COUPLINGS = (0, 1 / 2, 1 / 2, 1)
_RK4_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


@final
@attrs.frozen(kw_only=True)
class VectorField(DSRModel):
    """dz/dt = W basis(z, u), integrated by RK4 over each step; or the map z' = W basis(z, u).

    The basis has the monomials of (z, u) - `origin` in multiples of `units`, and then bumps at `centres` with
    `inverse_widths`. It is evaluated at the nearest point within `bounds`, and outside them a flow also decays towards
    that point, so no trajectory diverges. Those five constants are declared as weights of scale 0.

    Attributes:
        degree: The highest degree of the monomials.
        knots: Bumps along each coordinate.
        centres: Bumps in all coordinates.
        substeps: RK4 steps from one sample to the next.
        discrete: Whether the model is a map. A flow cannot represent negative autocorrelation or a folded map.
        time_scales: Whether each subject's flow is multiplied by a speed of its own. By default it is, for
            deterministic dynamics whose subjects' half-lives differ by more than `MIN_TIME_SCALE_SPREAD`.
        filters: Whether the hidden coordinates of a flow are noise-free filters of the channels, such as a recovery
            variable. By default they are in a deterministic plane. Chaos is found more reliably without.
    """

    partners: ClassVar[Mapping[str, str]] = {"hier": "random-effects", "trainer": "kalman"}
    supports_exact_times: ClassVar[bool] = True

    degree: int | None = option(least=1, most=MAX_DEGREE)
    knots: int | None = option(least=0, most=256)
    centres: int | None = option(least=0, most=1024)
    substeps: int | None = option(least=1, most=64)
    discrete: bool | None = None
    time_scales: bool | None = None
    filters: bool | None = None

    def resolve(self, problem: Problem) -> Self:
        model = super().resolve(problem).fill(discrete=False)
        if model.discrete and problem.timing.is_exact:
            raise OptionError(
                "The samples are unevenly spaced, but with `discrete` the model works in discrete time.",
                fix="put them on a grid with --dt (`read(..., dt=)`), or leave out `discrete`.",
            )
        if model.discrete and model.time_scales:
            raise OptionError("A map has no speed for `time_scales` to multiply.", fix="leave out `discrete`.")
        has_unequal_speeds = problem.deterministic and problem.timing.half_life_spread > MIN_TIME_SCALE_SPREAD
        model = model.fill(time_scales=has_unequal_speeds and not model.discrete)
        size = model.latent or problem.channels
        model = model.fill(filters=problem.deterministic and problem.channels < size < _MIN_CHAOS_SIZE)
        budget = DEFAULT_WEIGHT_BUDGET // size
        affordable = [degree for degree in (2, 3) if count_monomials(size + problem.inputs, degree) <= budget]
        substeps = 1 if model.discrete else _choose_substep_count(problem, bool(model.time_scales))
        model = model.fill(degree=max(affordable, default=1), substeps=substeps)
        monomial_count = count_monomials(size + problem.inputs, require_resolved("degree", model.degree))
        has_bumps = (
            model.degree == MAX_DEGREE and monomial_count + DEFAULT_KNOT_COUNT * size + DEFAULT_CENTRE_COUNT <= budget
        )
        model = model.fill(knots=DEFAULT_KNOT_COUNT * has_bumps, centres=DEFAULT_CENTRE_COUNT * has_bumps * (size > 1))
        if (weight_count := size * (monomial_count + model._count_bumps(size))) > MAX_WEIGHT_COUNT:
            raise OptionError(
                f"The vector field would have {weight_count:,} weights, and the limit is {MAX_WEIGHT_COUNT:,}.",
                fix="lower `degree`, `knots` or `latent`, or use model='shplrnn'.",
            )
        return model

    def list_variants(self, problem: Problem) -> list[Self]:
        """Return the flow; then a map if the samples are coarse, or else polynomial flows with hidden coordinates.

        A noise-driven process on exact times, for which no other model competes, starts with linear flows.
        """
        flow = self.fill(discrete=False)
        if problem.timing.is_exact and not problem.deterministic:
            linear = flow.fill(degree=1)
            hidden = linear.fill(latent=problem.channels + 1) if problem.channels < _MIN_CHAOS_SIZE else linear
            is_nonlinear = flow.resolve(problem).degree != 1
            return list(dict.fromkeys([linear, hidden, flow.fill(knots=0, centres=0) if is_nonlinear else linear]))
        if _get_largest_increment(problem) > _MIN_MAP_INCREMENT:
            may_be_map = self.discrete is None and not (problem.timing.is_exact or self.time_scales)
            return [flow, self.fill(discrete=True)] if may_be_map else [flow]
        if self.latent is None and not flow.discrete and problem.deterministic:
            sizes = range(problem.channels + 1, _MIN_CHAOS_SIZE + 1)
            return [flow, *(flow.fill(latent=size, knots=0, centres=0) for size in sizes)]
        return [flow]

    def restrict_to_monomials(self, degree: int | None) -> Self:
        return attrs.evolve(self, degree=degree or self.degree, knots=0, centres=0)

    def _count_bumps(self, size: int) -> int:
        return int(require_resolved("knots", self.knots) * size + require_resolved("centres", self.centres))

    def weights(self, problem: Problem) -> dict[str, Weight]:
        size = problem.latent
        variable_count = size + problem.inputs
        factors = list_monomials(variable_count, require_resolved("degree", self.degree))
        degrees = (factors < variable_count).sum(1)
        is_defined = np.isin(factors - size, problem.timing.event_inputs).sum(1) < 2  # impulses have no product
        bump_groups = np.repeat(
            np.arange(size + 1),
            [require_resolved("knots", self.knots)] * size + [require_resolved("centres", self.centres)],
        )
        groups = np.concatenate([np.arange(len(degrees)), len(degrees) + bump_groups])
        stages = np.concatenate([degrees > 2, 2 + (bump_groups == size)])
        scales = np.concatenate([is_defined * 0.4 ** (degrees - 1.0).clip(0), np.full(len(bump_groups), 0.3)])
        if self.has_hidden_filters:
            scales, stages = (np.tile(array, (size, 1)) for array in (scales, stages))
            is_fixed, stages[:, : len(degrees)] = plan_hidden_terms(problem, require_resolved("degree", self.degree))
            scales[:, : len(degrees)] *= ~is_fixed
        field = Weight(
            (size, len(groups)),
            torch.tensor(scales * (1.0 if self.discrete else 2 * problem.step), dtype=torch.float32),
            groups=torch.from_numpy(groups + (len(degrees) + size + 1) * np.arange(size)[:, None]),
            stages=torch.from_numpy(stages),
        )
        bumps = (len(bump_groups), size)
        shapes = [(2, size), (variable_count,), (variable_count,), bumps, bumps]
        constants = {name: Weight(shape, 0.0, shared=True) for name, shape in zip(_CONSTANTS, shapes, strict=True)}
        return {"W": field, **constants} | ({TIME_SCALE_WEIGHT: Weight((1,))} if self.time_scales else {})

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        require_resolved("substeps", self.substeps)  # no shape depends on it, so `load` would otherwise accept None
        degree = require_resolved("degree", self.degree)
        constants = build_constants(
            problem,
            sample,
            degree,
            require_resolved("knots", self.knots),
            require_resolved("centres", self.centres),
            rng,
        )
        field = torch.zeros(self.weights(problem)["W"].shape)
        if not require_resolved("discrete", self.discrete):
            initialize_unobserved(field, problem, degree, self.has_hidden_filters)
        return {"W": field, **constants} | ({TIME_SCALE_WEIGHT: torch.zeros(1)} if self.time_scales else {})

    def _scale_field(self, w: Weights) -> Tensor:
        """Return `W` at each row's speed."""
        return w["W"] * w[TIME_SCALE_WEIGHT].exp()[..., None] if self.time_scales else w["W"]

    def _evaluate_field(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        clipped = z.clamp(w["bounds"][:, None, 0], w["bounds"][:, None, 1])
        offset = w["origin"][:, None, : z.shape[-1]] if self.discrete else clipped - z
        return evaluate_basis(w, clipped, u, require_resolved("degree", self.degree)) @ self._scale_field(w).mT + offset

    @property
    def has_hidden_filters(self) -> bool:
        return bool(self.filters and not self.discrete)

    @property
    def max_interval(self) -> float:
        return 0.0 if self.discrete else 1 / require_resolved("substeps", self.substeps)

    def advance(self, w: Weights, z: Tensor, u: Tensor, intervals: Tensor) -> Tensor:
        length = intervals[..., None]
        start = slope = z
        for coupling, weight in zip(_RK4_COUPLINGS, _RK4_WEIGHTS, strict=True):
            slope = self._evaluate_field(w, start + length * coupling * slope, u)
            z = z + length * weight * slope
        return z

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        if self.discrete:
            return self._evaluate_field(w, z, u)
        intervals = z.new_full(z.shape[:2], self.max_interval)
        for _ in range(require_resolved("substeps", self.substeps)):
            z = self.advance(w, z, u, intervals)
        return z

    def prune_weights(self, w: Weights) -> Weights:
        """Return `w` without the bumps whose weights are zero in every row."""
        monomial_count = w["W"].shape[2] - w["centres"].shape[1]
        monomials, bumps = w["W"].tensor_split([monomial_count], 2)
        is_used = bumps.any((0, 1))
        constants = {name: w[name][:, is_used] for name in ("centres", "inverse_widths")}
        return {**w, **constants, "W": torch.cat([monomials, bumps[..., is_used]], 2)}

    def describe_polynomial(self, w: Weights) -> Polynomial:
        return describe_monomials(w, require_resolved("degree", self.degree), bool(self.discrete))

    def _create_kernels(self, w: Weights, intervals: Tensor | FloatArray | None) -> FieldKernels:
        """Return the kernels of `advance`, or those of `step` if `intervals` is None."""
        substeps = require_resolved("substeps", self.substeps) if intervals is None else 1
        scheme = np.array([_RK4_COUPLINGS * substeps, _RK4_WEIGHTS * substeps]) / substeps
        return FieldKernels(
            weights=np.asarray(self._scale_field(w).numpy(), np.float64),
            **{name: np.asarray(w[name].numpy()[0], np.float64) for name in _CONSTANTS},
            degree=require_resolved("degree", self.degree),
            scheme=np.array([[0.0], [1.0]]) if self.discrete else scheme,
            is_flow=not self.discrete,
        )

    def rollout(self, w: Weights, start: Tensor, drive: Drive) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled() or not start.is_cpu or start.dtype != torch.float32:
            return super().rollout(w, start, drive)
        states = self._create_kernels(w, drive.intervals).run_rollout(start, drive)
        return states, states[:, -1].clone()

    def run_kalman_filter(self, w: Weights, series: FilterInput) -> FilterOutput:
        return self._create_kernels(w, series.intervals).run_filter(series)

    def reduce_kalman_filter(self, raw: Weights, series: FilterInput, request: FilterRequest) -> FilterSums:
        kernels = self._create_kernels(raw, series.intervals)
        indices = request.indices
        if not (self.time_scales and len(indices)):
            return kernels.reduce_filter(series, request)
        first_rows = request.group_offsets[:-1]
        weights = kernels.weights[first_rows].reshape(len(first_rows), -1)
        is_time_scale = indices >= weights.shape[1]
        columns = np.union1d(indices[~is_time_scale], np.flatnonzero(weights.any(0)))
        sums = kernels.reduce_filter(series, attrs.evolve(request, indices=columns))
        speeds = np.exp(raw[TIME_SCALE_WEIGHT].numpy()[first_rows, :, None])
        chain = np.where(is_time_scale, weights[:, columns, None], speeds * (columns[:, None] == indices))
        return attrs.evolve(sums, hessians=chain.mT @ sums.hessians @ chain, gradients=np.vecmat(sums.gradients, chain))


def _get_largest_increment(problem: Problem) -> float:
    return problem.step if problem.ranges is None else float(problem.ranges.increments.max())


def _choose_substep_count(problem: Problem, has_time_scales: bool) -> int:
    """Return enough RK4 steps that each moves the fastest channel by about a sixth of its standard deviation."""
    increment = _get_largest_increment(problem) * (1.5 if has_time_scales else 1)  # of the fastest subject
    if problem.deterministic:
        return min(math.ceil(6 * increment), 8)
    # The squared increment of a noise-driven process is about twice its decay in one step.
    return min(math.ceil(2 * increment**2), 4) if problem.timing.is_exact else min(math.ceil(6 * increment), 2)
