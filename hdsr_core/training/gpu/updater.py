"""Parameter updates on a GPU: one update is captured in a CUDA graph and replayed on each minibatch."""

import contextlib
from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch import Tensor

from hdsr_core.training import optimiser
from hdsr_core.training.gpu.graphs import GraphPool
from hdsr_core.training.gpu.optimiser import DeviceOptimiser
from hdsr_core.training.packing import BufferLayout, unpack_minibatch
from hdsr_core.training.state import FitState, describe_parameter_axes
from hdsr_core.training.updater import Updater
from hdsr_core.utils.array_types import FloatArray

BASIS_LOOKAHEAD_UPDATES = 18
"""The covariances are downloaded this many updates before a basis update, so that the host computes their
eigenvectors while the device runs those updates."""


@attrs.frozen(eq=False)
class _PreparedUpdate:
    """One update, captured in a graph if possible.

    Attributes:
        buffer_layout: That of the packed minibatch.
        input_buffer: A packed minibatch, followed by the three values of `Updater.get_rates` and the progress.
        run: Launches the update on the contents of `input_buffer`, and returns its status, (3,).
    """

    buffer_layout: BufferLayout
    input_buffer: Tensor
    run: Callable[[], Tensor]


class GraphUpdater(Updater):
    """Updates a device copy of the state of `host_updater`. The host's state is current after each `run_updates`."""

    def __init__(self, graph_pool: GraphPool, host_updater: Updater) -> None:
        super().__init__(host_updater.model, host_updater.state, host_updater.sample_count, host_updater.frozen)
        self._graph_pool = graph_pool
        self._axes = describe_parameter_axes(host_updater.model)[0]
        with self.enter_device():
            self._optimiser = DeviceOptimiser(
                self.state, self._axes, graph_pool.device, l2_coefficient=self.l2_coefficient, rectified=self.rectified
            )
            self.model = host_updater.model.bind_flat_parameters(self._optimiser.shared[0])
            self._d_shared = torch.zeros_like(self._optimiser.shared[0])  # a graph does not keep its inputs alive
        self._prepared_update: _PreparedUpdate | None = None

    def enter_device(self) -> contextlib.AbstractContextManager[object]:
        return self._graph_pool.enter_device()

    def restore(self, state: FitState) -> None:
        super().restore(state)
        with self.enter_device():
            self._optimiser.upload_state()

    def run_updates(self, updates: range, layout: BufferLayout, batches: list[Tensor], seed: int) -> list[float]:
        config = self.model.config
        schedule = [(*self.get_rates(update), update / config.training.update_count) for update in updates]
        device_schedule = torch.tensor(schedule, device=self.model.device).unbind()
        prepared = self._prepared_update
        if prepared is None or prepared.buffer_layout != layout or not config.trainer.replayable:
            middle_progress = schedule[len(schedule) // 2][3]
            with self.enable_gradients(seed):
                prepared = self._prepare_update(layout, torch.cat([batches[0], device_schedule[0]]), middle_progress)
            self._prepared_update = prepared
        statuses = prepared.input_buffer.new_empty(len(updates), 3)
        update_count: float = self.state.update_count  # assumes that every update is applied, until a basis update
        early_bases = None
        has_bases = not self.frozen and self.state.bases.size > 0
        with self.enable_gradients(seed):
            for update, schedule_entry, status in zip(updates, device_schedule, statuses, strict=True):
                torch.cat([batches[update % len(batches)], schedule_entry], out=prepared.input_buffer)
                status.copy_(prepared.run())
                update_count += 1
                if has_bases and optimiser.is_basis_update_due(update_count):
                    update_count = self._update_eigenbases(early_bases)
                    early_bases = None
                elif has_bases and (update_count + BASIS_LOOKAHEAD_UPDATES) % optimiser.BASIS_UPDATE_INTERVAL == 0:
                    early_bases = self._optimiser.download_bases()
        self._optimiser.download_state()
        return [loss for is_applied, _, loss in statuses.tolist() if is_applied]

    def _prepare_update(self, buffer_layout: BufferLayout, input_buffer: Tensor, progress: float) -> _PreparedUpdate:
        """Capture an update that reads `input_buffer`.

        A graph holds Python numbers constant, so a trainer that is not `replayable` gets `progress` in every replay.
        """
        minibatch = unpack_minibatch(buffer_layout, input_buffer[:-4])
        schedule_entry = input_buffer[-4:]

        def run_update() -> Tensor:
            codes = self._optimiser.codes[:, 0].index_select(0, minibatch.subject_indices)
            trainer_progress: Any = schedule_entry[3] if self.model.config.trainer.replayable else progress
            loss, d_codes = self.compute_gradients(codes, minibatch, trainer_progress, self._d_shared)
            return self._optimiser.apply_update(
                loss, self._d_shared, d_codes, minibatch.subject_indices, minibatch.code_l2_coefficients, schedule_entry
            )

        if self._prepared_update is None:  # libraries initialize lazily at their first call, which cannot be captured
            run_update()
            self._optimiser.upload_state()
        replay = None if self.graph_capture_failed else self._graph_pool.capture_graph(run_update)
        self.graph_capture_failed = replay is None
        return _PreparedUpdate(buffer_layout, input_buffer, replay or run_update)

    def _update_eigenbases(self, early_bases: FloatArray | None) -> int:
        """Update the eigenbases on the host, unless skipped updates have postponed that.

        Args:
            early_bases: The bases and covariances, if they were downloaded in advance.

        Returns:
            The number of updates that have been applied.
        """
        bases = self._optimiser.download_bases() if early_bases is None else early_bases
        basis_changes = optimiser.update_eigenbases(self._axes, bases)
        self._optimiser.download_state()
        update_count = float(self.state.update_count)
        if optimiser.is_basis_update_due(update_count):
            self.state.bases[0] = bases[0]
            optimiser.rotate_moments(self._axes, basis_changes, self.state.shared)
            self._optimiser.upload_state()
        return int(update_count)
