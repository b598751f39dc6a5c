"""The extended Kalman filter of the vector field, fused with the passes that reduce its output to `FilterSums`."""

import functools
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from hdsr_core.interfaces.constants import ROBUST
from hdsr_core.interfaces.state_space import DIFFUSE_VARIANCE, MAX_INNOVATION_SQUARE
from hdsr_core.runtime.emitter import WIDTH, Array, Emitter, Index, Value
from hdsr_plugins.models.vector_field.kernels.derivatives import DesignPass, accumulate_scores
from hdsr_plugins.models.vector_field.kernels.integrator import Integrator, PackedField

FLAG_COUNT = 3
"""A sample begins with its interval, whether the filter resets, and whether it is scored. Values and inputs follow."""


class PackedSeries(NamedTuple):
    """A `FilterInput`, and what to compute from it.

    Attributes:
        samples: (steps + 1, columns); see `FLAG_COUNT`. The last is a reset without values, which pads shorter rows.
        offsets: (rows + 1,).
        noise: (rows, size + size * size), the observation variances, padded to the size, and the process covariance.
        columns: (columns, 2), the term and the equation of each weight in which to differentiate.
        groups: (rows,), the matrix of `PackedResults.products` to which each row adds.
        is_integrated: Whether the process noise is integrated over the intervals. On a grid it is not, and they are 1.
    """

    samples: Any
    offsets: Any
    noise: Any
    columns: Any
    groups: Any
    channel_count: Any
    max_length: Any
    is_integrated: Any
    needs_scores: Any


class PackedResults(NamedTuple):
    """The kernel's output.

    Attributes:
        records: (steps or 0, fields), with the layout of `get_record_layout`.
        sums: (rows, fields), with the layout of `get_sum_layout`.
        products: (groups or 0, padded columns, padded columns), zeros that receive design.T @ design; see
            `fill_design_matrix`.
    """

    records: Any
    sums: Any
    products: Any


@functools.cache
def get_record_layout(size: int) -> np.dtype[np.void]:
    """Return the fields of one step: those of `FilterOutput`, with the channels padded to `size`, and four more.

    `precisions` are zero where not observed, `robust_innovations` include the square root of Huber's weight,
    `row_precisions` are those of the least-squares problem, and `noise_weight` is that of `accumulate_noise_scores`.
    """
    vectors = (
        "predictions",
        "states",
        "innovations",
        "variances",
        "precisions",
        "robust_innovations",
        "row_precisions",
    )
    shapes = dict.fromkeys(vectors, (size,)) | dict.fromkeys(("transitions", "gains"), (size, size))
    return np.dtype([*((name, np.float64, shape) for name, shape in shapes.items()), ("noise_weight", np.float64)])


@functools.cache
def get_sum_layout(size: int) -> np.dtype[np.void]:
    """Return the fields of one row's `FilterSums`, without the derivatives and with the channels padded to `size`."""
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("loss", "chi_squares"), ())
    shapes |= dict.fromkeys(("counts", "squared_errors", "absolute_errors", "gains", "final_states"), (size,))
    shapes |= dict.fromkeys(("transitions", "final_covariances"), (size, size))
    shapes |= {"process_scores": (2, size, size), "observation_scores": (2, size)}
    return np.dtype([(name, np.float64, shape) for name, shape in shapes.items()])


class _FilterPass:
    """Emits the filter of one block of rows, one in each lane."""

    def __init__(self, emitter: Emitter, size: int, field: PackedField, series: PackedSeries) -> None:
        self.emitter = emitter
        self.size = size
        self.series = series
        self.integrator = Integrator(emitter, size, field, series.samples.shape[1] - FLAG_COUNT - series.channel_count)
        self.covariance = emitter.allocate_stack(size, size)
        self.sample = emitter.allocate_heap(series.samples.shape[1])
        self.noise = emitter.allocate_heap(size + size * size)
        self.totals = emitter.allocate_heap(get_sum_layout(size).itemsize // 8)
        self.sums = self.totals.view_fields(get_sum_layout(size))
        # The product of the variances, as a mantissa and an exponent, spares a logarithm of each.
        self.mantissa, self.exponent = (emitter.allocate_heap() for _ in range(2))
        self.starts, self.lengths = (emitter.allocate_indices(WIDTH) for _ in range(2))

    def begin_block(self, block: Value) -> Value:
        """Load the rows from `block`, and return the greatest length. Lanes beyond the last row have the length 0."""
        emitter, series = self.emitter, self.series
        longest = emitter.allocate_indices()
        longest[()] = 0
        for lane in emitter.loop(WIDTH):
            has_row = block + lane < series.noise.shape[0]
            row = has_row.select(block + lane, block)
            self.starts[lane] = series.offsets[row]
            self.lengths[lane] = length = has_row.select(series.offsets[row + 1] - series.offsets[row], 0)
            longest[()] = (length > longest[()]).select(length, longest[()])
            self.integrator.load_weights(row, lane)
            for i in emitter.loop(self.noise.shape[0]):
                self.noise.lanes[i, lane] = series.noise[row, i]
        for array in (self.totals, self.exponent, self.covariance, self.integrator.state):
            emitter.fill(array, 0)
        self.mantissa[()] = 1
        return longest[()]  # type: ignore[no-any-return]

    def load_sample(self, time: Value) -> None:
        emitter, samples = self.emitter, self.series.samples
        sources = []
        for lane in range(WIDTH):
            sources.append(samples[(time < self.lengths[lane]).select(self.starts[lane] + time, samples.shape[0] - 1)])
        for i in emitter.loop(samples.shape[1]):
            self.sample[i] = emitter.build_vector([source[i] for source in sources])
        for i in emitter.loop(self.integrator.inputs.shape[0]):
            self.integrator.inputs[i] = self.sample[FLAG_COUNT + self.series.channel_count + i]

    def predict_state(self, record: SimpleNamespace) -> None:
        emitter, size, covariance, state = self.emitter, self.size, self.covariance, self.integrator.state
        interval = self.sample[0]
        self.integrator.advance(interval, linearize=True)
        transition = self.integrator.differentiate(interval)
        propagated = emitter.multiply(emitter.multiply(transition, covariance), transition.T)
        process = self.noise.view(size, size, size)
        noise = emitter.copy_to_stack(process)
        for i, j in emitter.iterate_entries(size):
            record.transitions[i, j] = transition[i, j]
        record.noise_weight[()] = 1
        with emitter.branch(self.series.is_integrated):  # see `integrate_process_noise`
            record.noise_weight[()] = interval * 0.25
            for i in emitter.inner(size):
                transition[i, i] += 1
            integrated = emitter.multiply(emitter.multiply(transition, process), transition.T)
            for i, j in emitter.iterate_entries(size):
                noise[i, j] = integrated[i, j] * (interval * 0.25)
        for i, j in emitter.iterate_entries(size):
            covariance[i, j] = ((propagated[i, j] + noise[i, j]) + (propagated[j, i] + noise[j, i])) * 0.5

        is_reset = self.sample[1] > 0
        with emitter.branch(is_reset.any()):
            record.noise_weight[()] = is_reset.select(0, record.noise_weight[()])
            for i in emitter.outer(size):
                state[i] = is_reset.select(0, state[i])
                for j in emitter.inner(size):
                    record.transitions[i, j] = is_reset.select(0, record.transitions[i, j])
                    covariance[i, j] = is_reset.select(0, covariance[i, j])
                covariance[i, i] = is_reset.select(1, covariance[i, i])
                with emitter.branch(i < self.series.channel_count):
                    value = self.sample[FLAG_COUNT + i]
                    covariance[i, i] = (is_reset & value.equals(value)).select(DIFFUSE_VARIANCE, covariance[i, i])
        for i in emitter.outer(size):
            record.predictions[i] = state[i]
            for j in emitter.inner(size):
                self.sums.transitions[i, j] += record.transitions[i, j]

    def update_state(self, channel: Index, record: SimpleNamespace) -> None:
        emitter, size, covariance, state = self.emitter, self.size, self.covariance, self.integrator.state
        value = self.sample[FLAG_COUNT + channel]
        is_observed = value.equals(value)
        innovation = is_observed.select(value - state[channel], 0)
        variance = covariance[channel, channel] + self.noise[channel]
        excess = innovation * innovation * (1 / MAX_INNOVATION_SQUARE) - variance
        excess = (excess <= 0).select(0, excess)
        covariance[channel, channel] += excess
        variance += excess
        precision = is_observed.select(1 / variance, 0)
        gain = emitter.allocate_stack(size)
        for i in emitter.inner(size):
            record.gains[channel, i] = gain[i] = covariance[channel, i] * precision
            state[i] += gain[i] * innovation
        for i, j in emitter.iterate_entries(size):
            covariance[i, j] -= gain[i] * gain[j] * variance
        record.innovations[channel] = record.robust_innovations[channel] = innovation
        record.variances[channel] = variance
        record.precisions[channel] = precision

    def score_value(self, channel: Index, record: SimpleNamespace) -> None:
        emitter, sums = self.emitter, self.sums
        value = self.sample[FLAG_COUNT + channel]
        is_scored = value.equals(value) & (self.sample[2] > 0)
        innovation = record.innovations[channel]
        square = innovation * innovation * record.precisions[channel]
        huber_weight = emitter.allocate_stack()
        huber_weight[()] = 1
        with emitter.branch((square > ROBUST**2).any()):
            huber_weight[()] = (square > ROBUST**2).select(ROBUST / square.apply("sqrt"), 1)
            record.robust_innovations[channel] = innovation * huber_weight[()].apply("sqrt")
        record.row_precisions[channel] = is_scored.select(record.precisions[channel] * huber_weight[()], 0)
        square = is_scored.select(square * huber_weight[()], 0)
        variance = is_scored.select(record.variances[channel], 1)
        error = is_scored.select(record.predictions[channel] - value, 0)
        self.mantissa[()], exponent = (self.mantissa[()] * variance).split_exponent()
        self.exponent[()] += ((variance > 0) & (variance < math.inf)).select(exponent, math.inf)
        sums.loss[()] += square * (1 - 0.5 * huber_weight[()])
        sums.chi_squares[()] += square
        sums.counts[channel] += is_scored.select(1, 0)
        sums.squared_errors[channel] += error * error
        sums.absolute_errors[channel] += abs(error)
        sums.gains[channel] += is_scored.select(record.gains[channel, channel], 0)

    def end_step(self, time: Value, record: SimpleNamespace) -> None:
        emitter, sums, state = self.emitter, self.sums, self.integrator.state
        for i in emitter.inner(self.size):
            record.states[i] = state[i]
        is_last = emitter.build_vector([self.lengths[lane] for lane in range(WIDTH)]).equals(time + 1)
        with emitter.branch(is_last.any()):
            for i in emitter.outer(self.size):
                sums.final_states[i] = is_last.select(state[i], sums.final_states[i])
                for j in emitter.inner(self.size):
                    sums.final_covariances[i, j] = is_last.select(self.covariance[i, j], sums.final_covariances[i, j])

    def store_lanes(self, source: Array, time: Index, target: Array, rows: Any) -> None:
        """Copy each lane of `source` whose length exceeds `time` to the row `rows(lane)` of `target`."""
        for lane in self.emitter.loop(WIDTH):
            with self.emitter.branch(self.lengths[lane] > time):
                row = target[rows(lane)]
                for i in self.emitter.loop(source.shape[0]):
                    row[i] = source.lanes[i, lane]


def emit_filter(emitter: Emitter, size: int, field: PackedField, series: PackedSeries, results: PackedResults) -> None:
    """Fill `results` as `run_extended_kalman_filter` and `reduce_filter_output` do."""
    layout = get_record_layout(size)
    forward = _FilterPass(emitter, size, field, series)
    design = DesignPass(emitter, forward.integrator, series.columns, series.channel_count, results.products)
    needs_products = results.products.shape[0] > 0
    tape = emitter.allocate_heap(series.needs_scores.select(series.max_length, 1), layout.itemsize // 8)
    for block in emitter.loop(series.noise.shape[0], step=WIDTH):
        length = forward.begin_block(block)
        design.begin_block()
        for time in emitter.loop(length):
            entry = tape[series.needs_scores.select(time, 0)]
            record = entry.view_fields(layout)
            forward.load_sample(time)
            forward.predict_state(record)
            for channel in emitter.outer(size):
                emitter.fill(record.gains[channel], 0)
                with emitter.branch(channel < series.channel_count):
                    forward.update_state(channel, record)
            for channel in emitter.loop(series.channel_count):
                forward.score_value(channel, record)
            forward.end_step(time, record)
            with emitter.branch(results.records.shape[0] > 0):
                forward.store_lanes(entry, time, results.records, lambda lane, time=time: forward.starts[lane] + time)
            with emitter.branch(needs_products):
                design.append_step(record, forward.sample[1] > 0)
                design.flush_lanes(series.groups, block, time.equals(length - 1))
        with emitter.branch(series.needs_scores):
            records = (tape[length - 1 - count].view_fields(layout) for count in emitter.loop(length))
            accumulate_scores(emitter, records, series.channel_count, series.is_integrated, forward.sums)
        forward.sums.loss[()] += 0.5 * (forward.mantissa[()].apply("log") + forward.exponent[()] * math.log(2))
        forward.store_lanes(forward.totals, 0, results.sums, lambda lane, block=block: block + lane)
    for group in emitter.loop(results.products.shape[0]):
        design.gram.mirror_tiles(results.products[group])
