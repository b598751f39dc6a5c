"""Selection of the device on which a fit trains. The selection never depends on a timing."""

import importlib.util
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import attrs
import numpy as np
import torch

from hdsr_core.errors import OptionError
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.hierarchizer import total_size
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.modeling.config import ResolvedConfig
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.training.state import FitState

if TYPE_CHECKING:
    from hdsr_core.training.gpu.graphs import GraphPool

GPU_WORK_THRESHOLD = 4e10
"""The number of multiply-adds, over a fit's forward passes, that take the CPU kernel longer than starting a GPU."""

UNFUSED_COST_FACTOR = 20
"""The approximate slowdown, relative to a fused kernel, of a model whose rollout is a loop over `step`."""


def _estimate_work(model: HierarchicalModel, config: ResolvedConfig) -> int:
    """Return the cost of the forward passes of a fit with `config`, in multiply-adds of a fused kernel."""
    training = config.training
    step_count = training.update_count * training.batch_size * training.window_length * LANES
    is_unfused = type(config.model).rollout is DSRModel.rollout
    return step_count * total_size(model.specs) * (UNFUSED_COST_FACTOR if is_unfused else 1)


def _find_unavailability_reason(device_index: int) -> str | None:
    """Return why training cannot use the CUDA device `device_index`, or None if it can."""
    if not torch.cuda.is_available():
        return "torch finds no CUDA device" if torch.version.cuda else "this build of torch has no CUDA"
    if device_index >= torch.cuda.device_count():
        return f"the last CUDA device is cuda:{torch.cuda.device_count() - 1}"
    return None if importlib.util.find_spec("triton") else "Triton is not installed"


def _are_states_close(actual: FitState, expected: FitState) -> bool:
    """Return whether the error variances and the gradients' first moments agree to within 10%.

    The tolerance is loose because a trainer draws different random numbers on each device.
    """
    arrays = ((state.variance, state.shared[1], state.codes[:, 1]) for state in (actual, expected))
    return all(np.linalg.norm(a - b) <= 0.1 * np.linalg.norm(b) for a, b in zip(*arrays, strict=True))


@attrs.define
class DeviceSelector:
    """Assigns the training loops of one fit to a device. As a context manager, it frees GPU memory on exit.

    Attributes:
        requested_device: "auto", "cpu", "cuda" or "cuda:N".
    """

    requested_device: str = attrs.field(converter=str)
    _graph_pool: GraphPool | None = None

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", self.requested_device):
            raise OptionError(
                f"There is no device {self.requested_device!r}.",
                fix="set `device` to auto, cpu or cuda, or add an index as in cuda:1.",
            )
        if self.requested_device.startswith("cuda"):
            reason = _find_unavailability_reason(self._device_index or 0)
            if reason:
                raise OptionError(
                    f"Cannot train on {self.requested_device}: {reason}.",
                    fix="omit `device`, or install torch's CUDA build for Linux.",
                )

    @property
    def _device_index(self) -> int | None:
        index = self.requested_device.partition(":")[2]
        return int(index) if index else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._graph_pool is not None:
            self._graph_pool.close()

    def assign_device(
        self, loop: TrainingLoop, full_config: ResolvedConfig, previous_device_types: Sequence[str] = ()
    ) -> TrainingLoop:
        """Return `loop`, or a copy that trains on the GPU if that is requested or "auto" selects it.

        Args:
            loop: A training loop on the CPU.
            full_config: The configuration whose cost decides under "auto". For the short fit of a candidate, it is
                that of the full fit.
            previous_device_types: Those of a resumed fit. Under "auto", the last one decides instead of the cost.
        """
        if self.requested_device == "cpu":
            return loop
        is_auto = self.requested_device == "auto"
        if previous_device_types:
            prefers_gpu = previous_device_types[-1] == "cuda"
        else:
            prefers_gpu = _estimate_work(loop.model, full_config) >= GPU_WORK_THRESHOLD
        if is_auto and (not prefers_gpu or _find_unavailability_reason(0)):
            return loop
        try:
            gpu_loop = self._move_to_gpu(loop)
            probe_state = gpu_loop.run_probe_updates()
        except Exception as error:  # a component may use numpy, memory may run out, or Triton may lack a C compiler
            if is_auto:
                return loop
            raise OptionError(
                f"This fit cannot run on {self.requested_device}. {type(error).__name__}: {error}",
                fix="set `device` to cpu.",
            ) from error
        if not is_auto:
            return gpu_loop
        if gpu_loop.updater.graph_capture_failed or not _are_states_close(probe_state, loop.run_probe_updates()):
            return loop
        return gpu_loop

    def _move_to_gpu(self, loop: TrainingLoop) -> TrainingLoop:
        from hdsr_core.training.gpu.graphs import GraphPool
        from hdsr_core.training.gpu.updater import GraphUpdater

        if self._graph_pool is None:
            index = torch.cuda.current_device() if self._device_index is None else self._device_index
            self._graph_pool = GraphPool(torch.device("cuda", index))
        return attrs.evolve(loop, updater=GraphUpdater(self._graph_pool, loop.updater))
