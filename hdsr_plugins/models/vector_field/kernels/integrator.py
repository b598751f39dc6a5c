"""One step of the vector field, and its derivatives."""

from typing import Any, NamedTuple

from hdsr_core.runtime.emitter import Array, Emitter, Index, Value

BUMP_RADIUS_SQUARED = 16.0
"""A bump is max(1 - r² / 16, 0)⁸: close to the Gaussian exp(-r² / 2), without an exponential."""

STAGES_PER_SUBSTEP = 4
"""A map has one stage, so its `Integrator.values` and `adjoints` are padded with zeros to this many."""


class PackedField(NamedTuple):
    """The terms of the field that are in use: monomials by degree, and then bumps.

    Attributes:
        weights: (rows, terms * size), by term and then by equation.
        derivatives: (rows, leading terms * size * size). The Jacobian of the monomials' sum is a polynomial of a lower
            degree, and these are its coefficients.
        factors: (monomials, 3), as in `list_monomials`.
        coordinates: (4, size), the lower and upper bounds, the origin and the inverse units.
        bumps: (bumps, 2, size), the centres and the squares of the inverse widths.
        scheme: (2, stages), each Runge-Kutta stage's coupling to the previous slope and its weight in the update, both
            times the length of a substep. A coupling of zero begins a substep.
        is_flow: False for a map.
    """

    weights: Any
    derivatives: Any
    factors: Any
    coordinates: Any
    bumps: Any
    scheme: Any
    is_flow: Any


class Integrator:
    """Emits steps of `state`, (size,), with the weights of one row of `field` in each lane.

    Attributes:
        inputs: (inputs,), relative to their origin and in their units, to be set before `advance`.
        values: (stages, terms), the basis functions at each stage of the last step.
        adjoints: (stages, size, size), the derivative of that step in each stage's slope, after `differentiate`.
    """

    def __init__(self, emitter: Emitter, size: int, field: PackedField, input_count: Value) -> None:
        self.emitter = emitter
        self.size = size
        self.field = field
        self.stage_count = field.scheme.shape[1]
        self.state = emitter.allocate_stack(size)
        padded_count = (self.stage_count + STAGES_PER_SUBSTEP - 1) // STAGES_PER_SUBSTEP * STAGES_PER_SUBSTEP
        self.values = emitter.allocate_heap(padded_count, field.weights.shape[1] // size)
        self.adjoints = emitter.allocate_heap(padded_count, size, size)
        emitter.fill(self.values, 0)
        emitter.fill(self.adjoints, 0)
        self._jacobians = emitter.allocate_heap(self.stage_count, size, size)
        self._weights = emitter.allocate_heap(field.weights.shape[1])
        self._derivatives = emitter.allocate_heap(field.derivatives.shape[1])
        self._variables = emitter.allocate_heap(size + input_count + 1)
        self._variables[size + input_count] = 1
        self.inputs = self._variables.view(size, input_count)

    def load_weights(self, row: Value, lane: Index) -> None:
        """Copy the weights of `row` to `lane`."""
        for source, target in ((self.field.weights, self._weights), (self.field.derivatives, self._derivatives)):
            for i in self.emitter.loop(source.shape[1]):
                target.lanes[i, lane] = source[row, i]

    def advance(self, interval: Value, *, linearize: bool) -> None:
        """Move `state` by `interval`. With `linearize`, keep what `differentiate` needs."""
        emitter, size, state, scheme = self.emitter, self.size, self.state, self.field.scheme
        point, slope, updated = (emitter.allocate_stack(size) for _ in range(3))
        for i in emitter.inner(size):
            updated[i] = state[i]
        for stage in emitter.loop(self.stage_count):
            with emitter.branch(scheme[0, stage].equals(0)):
                for i in emitter.inner(size):
                    state[i] = updated[i]
                    updated[i] = self.field.is_flow.select(state[i], 0)
                    slope[i] = 0
            coupling = scheme[0, stage] * interval
            for i in emitter.inner(size):
                point[i] = state[i] + coupling * slope[i]
            self._evaluate_field(point, stage, slope, emitter.allocate_stack(size, size) if linearize else None)
            weight = scheme[1, stage] * interval
            for i in emitter.inner(size):
                updated[i] += weight * slope[i]
        for i in emitter.inner(size):
            state[i] = updated[i]

    def _evaluate_field(self, point: Array, stage: Value, slope: Array, jacobian: Array | None) -> None:
        """Compute the `slope` and the basis values at `point`. With a workspace `jacobian`, store that too."""
        emitter, size, field = self.emitter, self.size, self.field
        lower, upper, origin, inverse_units = (field.coordinates[row] for row in range(4))
        clipped = emitter.allocate_stack(size)
        for i in emitter.inner(size):
            clipped[i] = (point[i] < lower[i]).select(lower[i], point[i]).limit(upper[i])
            self._variables[i] = (clipped[i] - origin[i]) * inverse_units[i]
            slope[i] = field.is_flow.select(clipped[i] - point[i], origin[i])
        self._add_monomials(stage, slope, jacobian)
        self._add_bumps(clipped, stage, slope, jacobian)
        if jacobian is not None:
            for j in emitter.outer(size):
                is_inside = clipped[j].equals(point[j])
                stored = self._jacobians[stage]
                for i in emitter.inner(size):
                    stored[i, j] = is_inside.select(jacobian[i, j], 0)
                stored[j, j] = is_inside.select(jacobian[j, j], field.is_flow.select(-1, 0))

    def _add_term(self, term: Value, value: Value, stage: Value, slope: Array) -> Array:
        """Add the basis function `term` with its `value` to `slope`, and return its weights."""
        self.values[stage, term] = value
        weights = self._weights.view(term * self.size, self.size)
        for i in self.emitter.inner(self.size):
            slope[i] += weights[i] * value
        return weights

    def _add_monomials(self, stage: Value, slope: Array, jacobian: Array | None) -> None:
        emitter, size, factors = self.emitter, self.size, self.field.factors
        for term in emitter.loop(factors.shape[0]):
            first, second, third = (self._variables[factors[term, position]] for position in range(3))
            self._add_term(term, first * second * third, stage, slope)
        if jacobian is not None:
            emitter.fill(jacobian, 0)
            for term in emitter.loop(self._derivatives.shape[0] // size**2):
                value = self.values[stage, term]
                coefficients = self._derivatives.view(term * size**2, size, size)
                for i, j in emitter.iterate_entries(size):
                    jacobian[i, j] += coefficients[i, j] * value

    def _add_bumps(self, point: Array, stage: Value, slope: Array, jacobian: Array | None) -> None:
        emitter, size, bumps = self.emitter, self.size, self.field.bumps
        gradient = emitter.allocate_stack(size)
        distance = emitter.allocate_stack()
        for bump in emitter.loop(bumps.shape[0]):
            distance[()] = 0
            for j in emitter.inner(size):
                offset = bumps[bump, 0, j] - point[j]
                gradient[j] = offset * bumps[bump, 1, j]
                distance[()] += gradient[j] * offset
            base = 1 - distance[()] * (1 / BUMP_RADIUS_SQUARED)
            base = (base > 0).select(base, 0)
            square = base * base
            seventh = (square * square) * (square * base)
            weights = self._add_term(self.field.factors.shape[0] + bump, seventh * base, stage, slope)
            if jacobian is not None:
                for i in emitter.outer(size):
                    steepness = weights[i] * (seventh * (16 / BUMP_RADIUS_SQUARED))
                    for j in emitter.inner(size):
                        jacobian[i, j] += steepness * gradient[j]

    def differentiate(self, interval: Value) -> Array:
        """Return the Jacobian of the last step in the state, by a reverse sweep that also fills `adjoints`."""
        emitter, size, scheme = self.emitter, self.size, self.field.scheme
        transition, pulled, total, adjoint = (emitter.allocate_stack(size, size) for _ in range(4))
        for matrix in (transition, pulled, total):
            emitter.fill(matrix, 0)
        for i in emitter.inner(size):
            transition[i, i] = 1
        for count in emitter.loop(self.stage_count):
            stage = self.stage_count - 1 - count
            weight = scheme[1, stage] * interval
            for i, j in emitter.iterate_entries(size):
                self.adjoints[stage, i, j] = adjoint[i, j] = weight * transition[i, j] + pulled[i, j]
            product = emitter.multiply(adjoint, self._jacobians[stage])
            coupling = scheme[0, stage] * interval
            for i, j in emitter.iterate_entries(size):
                pulled[i, j] = coupling * product[i, j]
                total[i, j] += product[i, j]
            with emitter.branch(scheme[0, stage].equals(0)):
                for i, j in emitter.iterate_entries(size):
                    transition[i, j] = self.field.is_flow.select(transition[i, j], 0) + total[i, j]
                    total[i, j] = 0
        return transition
