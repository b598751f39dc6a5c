"""The matrix products of a step whose state is small enough to stay in registers.

At such sizes a hidden unit takes so few multiply-adds that `matmul` would be memory-bound. So each activation is
consumed as soon as it is computed, and its gradient is computed twice instead of being stored. `weights` is a tuple of
pointers to one row's A, h1, C, W1, W2 and h2.
"""

from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hdsr_core import LANES
from hdsr_plugins.models.shplrnn.cpu.llvm_builder import HAS_AVX512, INDEX, REGISTER_WIDTH, VectorEmitter

MAX_REGISTER_STATE_SIZE = 6 if HAS_AVX512 else 3
"""The largest state size that this module handles."""


class _UnitPointers(NamedTuple):
    """Pointers to one hidden unit's column of W1, its row of W2 and its entry of h2."""

    W1: list[Any]
    W2: list[Any]
    h2: Any


def _locate_unit(
    emitter: VectorEmitter, weights: Any, first_unit: Any, n: int, state_size: int, hidden_size: Any
) -> _UnitPointers:
    """Return the pointers for the hidden unit `first_unit + n`."""
    W1, W2, h2 = cgutils.unpack_tuple(emitter.builder, weights)[3:6]
    offset = emitter.offset_pointer
    return _UnitPointers(
        W1=[offset(offset(offset(W1, m, hidden_size), first_unit), n) for m in range(state_size)],
        W2=[offset(offset(W2, first_unit, state_size), n * state_size + m) for m in range(state_size)],
        h2=offset(offset(h2, first_unit), n),
    )


@intrinsic(prefer_literal=True)
def step_in_registers(
    _: Any, out: Any, weights: Any, x: Any, activations: Any, state_size: Any, hidden_size: Any, direction: Any
) -> Any:
    """Compute one step of the forward or the backward pass, as the literal `direction` selects.

    "forward" reads the state `x`, and writes `activations` and, to `out`, the next state without the term C u.
    "backward" reads `activations` and the next state's gradient `x`, and writes the state's gradient to `out`.
    """
    is_forward = direction.literal_value == "forward"

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = VectorEmitter(builder)
        out, weights, x, activations, state_size, hidden_size, _ = args
        A, h1 = cgutils.unpack_tuple(builder, weights)[:2]

        def emit_case(size: int) -> None:
            x_values = [emitter.load_vector(x, m) for m in range(size)]
            chain_count = max(1, min(4, (12 if HAS_AVX512 else 4) // size))
            chains = [emitter.allocate_accumulators(size) for _ in range(chain_count)]
            for m, accumulator in enumerate(chains[-1]):
                entries = [emitter.load_broadcast(A, m * size + k if is_forward else k * size + m) for k in range(size)]
                bias = emitter.load_broadcast(h1, m) if is_forward else None
                builder.store(emitter.sum_products(entries, x_values, bias), accumulator)

            def emit_units(first_unit: Any, unit_count: int) -> None:
                for n, accumulators in enumerate(chains[:unit_count]):
                    unit = _locate_unit(emitter, weights, first_unit, n, size, hidden_size)
                    if is_forward:
                        entries = [emitter.load_broadcast(pointer) for pointer in unit.W2]
                        value = emitter.sum_products(entries, x_values, emitter.load_broadcast(unit.h2))
                        value = emitter.apply_gate(value, value)
                        emitter.store_vector(value, emitter.offset_pointer(activations, first_unit, LANES), n)
                    else:
                        value = emitter.sum_products([emitter.load_broadcast(pointer) for pointer in unit.W1], x_values)
                        activation = emitter.load_vector(emitter.offset_pointer(activations, first_unit, LANES), n)
                        value = emitter.apply_gate(value, activation)
                    for accumulator, pointer in zip(accumulators, unit.W1 if is_forward else unit.W2, strict=True):
                        emitter.accumulate_product(accumulator, emitter.load_broadcast(pointer), value)

            emitter.loop_with_remainder(hidden_size, chain_count, emit_units)
            for m in range(size):
                emitter.store_vector(emitter.sum_accumulators([accumulators[m] for accumulators in chains]), out, m)

        emitter.switch_on_size(state_size, MAX_REGISTER_STATE_SIZE, emit_case)

    return types.none(out, weights, x, activations, types.intp, types.intp, direction), generate_code


@intrinsic
def sum_hidden_gradients(
    _: Any, gradients: Any, weights: Any, adjoint: Any, states: Any, activations: Any, sizes: Any
) -> Any:
    """Write the gradients of W1, W2 and h2, summed over time and lanes. `gradients` is a tuple like `weights`.

    `sizes` is (state size, hidden size, step count, stride), where the stride is the number of floats between
    consecutive steps in `states` and in `activations`. `adjoint` is contiguous, (time, state size, lanes).
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = VectorEmitter(builder)
        offset = emitter.offset_pointer
        gradients, weights, adjoint, states, activations, sizes = args
        state_size, hidden_size, step_count, stride = cgutils.unpack_tuple(builder, sizes)

        def load_lanes(pointer: Any, lane: int, index: int) -> Any:
            return emitter.load_vector(offset(pointer, lane), index, REGISTER_WIDTH)

        def emit_tile(size: int, first_unit: Any, unit_count: int) -> None:
            units = (_locate_unit(emitter, weights, first_unit, n, size, hidden_size) for n in range(unit_count))
            W1_columns = [
                [emitter.load_broadcast(pointer, width=REGISTER_WIDTH) for pointer in unit.W1] for unit in units
            ]
            # Each unit has `size` accumulators for W1, then `size` for W2, then one for h2.
            unit_accumulators = [emitter.allocate_accumulators(2 * size + 1, REGISTER_WIDTH) for _ in range(unit_count)]
            with emitter.loop_over_range(INDEX(0), step_count, 1) as t:
                for lane in range(0, LANES, REGISTER_WIDTH):
                    d_next = [load_lanes(offset(adjoint, t, size * LANES), lane, m) for m in range(size)]
                    z = [load_lanes(offset(states, t, stride), lane, m) for m in range(size)]
                    for n, accumulators in enumerate(unit_accumulators):
                        activation = load_lanes(offset(offset(activations, t, stride), first_unit, LANES), lane, n)
                        d_preactivation = emitter.apply_gate(emitter.sum_products(W1_columns[n], d_next), activation)
                        for m in range(size):
                            emitter.accumulate_product(accumulators[m], d_next[m], activation)
                            emitter.accumulate_product(accumulators[size + m], z[m], d_preactivation)
                        builder.store(builder.fadd(builder.load(accumulators[-1]), d_preactivation), accumulators[-1])
            d_units = (_locate_unit(emitter, gradients, first_unit, n, size, hidden_size) for n in range(unit_count))
            destinations = [pointer for unit in d_units for pointer in (*unit.W1, *unit.W2, unit.h2)]
            totals = emitter.reduce_lanes(
                [builder.load(accumulator) for accumulators in unit_accumulators for accumulator in accumulators]
            )
            for i, destination in enumerate(destinations):
                vector_index, lane = divmod(i, REGISTER_WIDTH)
                builder.store(builder.extract_element(totals[vector_index], ir.IntType(32)(lane)), destination)

        def emit_case(size: int) -> None:
            tile_size = max(1, REGISTER_WIDTH // (2 * size + 1))
            emitter.loop_with_remainder(hidden_size, tile_size, partial(emit_tile, size))

        emitter.switch_on_size(state_size, MAX_REGISTER_STATE_SIZE, emit_case)

    return types.none(gradients, weights, adjoint, states, activations, types.UniTuple(types.intp, 4)), generate_code
