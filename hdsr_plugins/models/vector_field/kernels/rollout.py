"""The rollout of the vector field."""

from typing import Any, NamedTuple

from hdsr_core.runtime.emitter import WIDTH, Array, Emitter, Value
from hdsr_plugins.models.vector_field.kernels.integrator import Integrator, PackedField


class PackedDrive(NamedTuple):
    """A `Drive` and the first states, in float32. Its lanes are not the kernel's.

    Attributes:
        start: (rows, size, lanes).
        scale: (time, rows, lanes, size), of the forcing, with its `offset`.
        inputs: (rows, time, inputs, lanes), relative to their origin and in their units.
        state_bound: (rows,).
        intervals: (rows, time).
    """

    start: Any
    scale: Any
    offset: Any
    inputs: Any
    state_bound: Any
    intervals: Any


def emit_rollout(
    emitter: Emitter, size: int, first: Value, stop: Value, field: PackedField, drive: PackedDrive, states: Array
) -> None:
    """Fill `states`, (rows, time, size, lanes), for the trajectories from `first` to `stop`, as `DSRModel.rollout`."""
    _, step_count, input_count, lane_count = drive.inputs.shape
    integrator = Integrator(emitter, size, field, input_count)
    current = emitter.allocate_heap(size)
    interval = emitter.allocate_heap()
    rows, columns = (emitter.allocate_indices(WIDTH) for _ in range(2))
    for block in emitter.loop(stop, start=first, step=WIDTH):
        count = (stop - block).limit(WIDTH)
        for unused in (current, interval, integrator.inputs):
            emitter.fill(unused, 0)
        for lane in emitter.loop(WIDTH):
            trajectory = block + (lane < count).select(lane, 0)
            rows[lane] = trajectory // lane_count
            columns[lane] = trajectory % lane_count
            integrator.load_weights(rows[lane], lane)
            for i in emitter.loop(size):
                current.lanes[i, lane] = drive.start[rows[lane], i, columns[lane]]
        for time in emitter.loop(step_count):
            for lane in emitter.loop(count):
                row, column = rows[lane], columns[lane]
                interval.lanes[lane] = drive.intervals[row, time]
                for i in emitter.loop(input_count):
                    integrator.inputs.lanes[i, lane] = drive.inputs[row, time, i, column]
                bound = drive.state_bound[row]
                scale, offset = drive.scale[time, row, column], drive.offset[time, row, column]
                for j in emitter.inner(size):
                    forced = scale[j] * current.lanes[j, lane] + offset[j]
                    current.lanes[j, lane] = ((forced <= bound) & (forced >= 0 - bound)).select(forced, 0)
            for j in emitter.inner(size):
                integrator.state[j] = current[j]
            integrator.advance(interval[()], linearize=False)
            for j in emitter.inner(size):
                current[j] = integrator.state[j]
            for lane in emitter.loop(count):
                for j in emitter.inner(size):
                    states[rows[lane], time, j, columns[lane]] = current.lanes[j, lane]
