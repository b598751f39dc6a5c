"""The derivatives of the filter's likelihood in the weights and in the noise, from the records of its steps."""

from collections.abc import Iterable
from types import SimpleNamespace

from hdsr_core.runtime.emitter import WIDTH, Array, Emitter, Index, Value
from hdsr_plugins.models.vector_field.kernels.gram import BUFFER_ROWS, GramAccumulator
from hdsr_plugins.models.vector_field.kernels.integrator import STAGES_PER_SUBSTEP, Integrator


class DesignPass:
    """Emits `fill_design_matrix` step by step, and the sums of design.T @ design in `products`."""

    def __init__(
        self, emitter: Emitter, integrator: Integrator, columns: Array, channel_count: Value, products: Array
    ) -> None:
        self.emitter = emitter
        self.integrator = integrator
        self.columns = columns
        self.channel_count = channel_count
        self.products = products
        self.gram = GramAccumulator(emitter, products.shape[1])
        self._sensitivities = emitter.allocate_heap(columns.shape[0], integrator.size)
        self._rows = emitter.allocate_heap(integrator.size, products.shape[1])
        self._weight = emitter.allocate_heap()
        emitter.fill(self._rows, 0)

    def begin_block(self) -> None:
        self.emitter.fill(self._sensitivities, 0)

    def append_step(self, record: SimpleNamespace, is_reset: Value) -> None:
        """Propagate the state's derivatives through the step of `record`, and buffer each channel's row."""
        emitter, integrator = self.emitter, self.integrator
        size = integrator.size
        with emitter.branch(is_reset.any()):
            for stage in emitter.loop(integrator.stage_count):
                for i, j in emitter.iterate_entries(size):
                    integrator.adjoints[stage, i, j] = is_reset.select(0, integrator.adjoints[stage, i, j])
        transition, gains = (emitter.copy_to_stack(matrix) for matrix in (record.transitions, record.gains))
        current = emitter.allocate_stack(size)

        def add_substep(first_stage: Index, column: Value) -> None:
            values = integrator.values.T[self.columns[column, 0]]
            adjoints = integrator.adjoints.T[self.columns[column, 1]]
            for stage in range(STAGES_PER_SUBSTEP):
                for i in emitter.inner(size):
                    current[i] += adjoints[i, first_stage + stage] * values[first_stage + stage]

        for column in emitter.loop(self.columns.shape[0]):
            previous = self._sensitivities[column]
            emitter.fill(current, 0)
            for j, i in emitter.iterate_entries(size):
                current[i] += transition[i, j] * previous[j]
            add_substep(0, column)
            for stage in emitter.loop(integrator.stage_count, start=STAGES_PER_SUBSTEP, step=STAGES_PER_SUBSTEP):
                add_substep(stage, column)
            for channel in emitter.outer(size):  # the gains of a coordinate that is no channel are zero
                self._rows[channel, column] = derivative = current[channel]
                for i in emitter.inner(size):
                    current[i] -= gains[channel, i] * derivative
            for i in emitter.inner(size):
                previous[i] = current[i]
        for channel in emitter.loop(self.channel_count):
            self._rows[channel, self.columns.shape[0]] = record.innovations[channel]
            self._weight[()] = record.row_precisions[channel].apply("sqrt")
            self.gram.append_row(self._rows[channel], self._weight)

    def flush_lanes(self, groups: Array, block: Value, is_last: Value) -> None:
        """Empty the buffers that might not hold another step or, if `is_last`, all. Lane 0 has the row `block`."""
        limit = is_last.select(0, BUFFER_ROWS - self.channel_count)
        for lane in self.emitter.loop(WIDTH):
            with self.emitter.branch(self.gram.row_counts[lane] > limit):
                self.gram.flush_lane(lane, self.products[groups[block + lane]])


def accumulate_scores(
    emitter: Emitter,
    records: Iterable[SimpleNamespace],
    channel_count: Value,
    is_integrated: Value,
    sums: SimpleNamespace,
) -> None:
    """Emit `accumulate_noise_scores` over a loop of `records`, from the last step to the first."""
    size = sums.counts.shape[0]
    score, vector = (emitter.allocate_stack(size) for _ in range(2))
    information = emitter.allocate_stack(size, size)
    residual, expected = (emitter.allocate_stack() for _ in range(2))
    emitter.fill(score, 0)
    emitter.fill(information, 0)
    for record in records:
        for count in emitter.outer(size):
            channel = size - 1 - count
            with emitter.branch(channel < channel_count):
                gain = record.gains[channel]
                expected[()] = record.precisions[channel]
                residual[()] = record.robust_innovations[channel] * expected[()]
                emitter.fill(vector, 0)
                for j, i in emitter.iterate_entries(size):
                    vector[i] += information[j, i] * gain[j]
                for i in emitter.inner(size):
                    residual[()] -= gain[i] * score[i]
                    expected[()] += gain[i] * vector[i]
                    information[channel, i] -= vector[i]
                    information[i, channel] -= vector[i]
                score[channel] += residual[()]
                information[channel, channel] += expected[()]
                sums.observation_scores[0, channel] += residual[()] * residual[()]
                sums.observation_scores[1, channel] += expected[()]

        emitter.fill(vector, 0)
        for j, i in emitter.iterate_entries(size):
            vector[i] += record.transitions[j, i] * score[j]
        half = emitter.multiply(record.transitions.T, information)
        propagated = emitter.multiply(half, record.transitions)
        weight = record.noise_weight[()]
        with emitter.branch(is_integrated):  # the noise acts through the mean of the transition and the identity
            for i in emitter.outer(size):
                score[i] += vector[i]
                for j in emitter.inner(size):
                    information[i, j] += half[i, j] + half[j, i] + propagated[i, j]
        for i, j in emitter.iterate_entries(size):
            sums.process_scores[0, i, j] += weight * (score[i] * score[j])
            sums.process_scores[1, i, j] += weight * information[i, j]
            information[i, j] = (propagated[i, j] + propagated[j, i]) * 0.5
        for i in emitter.inner(size):
            score[i] = vector[i]
