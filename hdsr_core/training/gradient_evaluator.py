"""The loss and gradients of packed minibatches on the CPU, replayed from a recording if all components allow it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hdsr_core.modeling.config import FitConfig
from hdsr_core.runtime.parallel import launch_kernel
from hdsr_core.runtime.replay import record_operations
from hdsr_core.training.copy_kernel import BLOCK_LENGTH, copy_blocks
from hdsr_core.training.minibatches import Minibatch
from hdsr_core.training.packing import BufferLayout, unpack_minibatch
from hdsr_core.training.state import FitState
from hdsr_core.utils.array_types import FloatArray

GradientFunction = Callable[[Tensor, Minibatch, float, Tensor], tuple[Tensor, Tensor]]
"""The signature of `Updater.compute_gradients`."""


class GradientEvaluator:
    """An evaluator for packed minibatches that have `buffer_layout`, as `example_buffer` does.

    Attributes:
        buffer_layout: The layout of the buffers that `evaluate` accepts.
        minibatch: Views of the minibatch that was evaluated last.
    """

    def __init__(
        self,
        config: FitConfig,
        state: FitState,
        buffer_layout: BufferLayout,
        example_buffer: Tensor,
        compute_gradients: GradientFunction,
    ) -> None:
        buffer = example_buffer.clone()
        minibatch = unpack_minibatch(buffer_layout, buffer)
        progress_tensor = torch.zeros(())
        shared_gradient = torch.zeros(state.shared.shape[1])
        codes = torch.from_numpy(state.codes[:, 0])

        # It must not refer to `self`: a reference cycle would delay the release of the recording's memory.
        def evaluate_eagerly(progress: float) -> tuple[FloatArray, FloatArray, FloatArray]:
            trainer_progress: Any = progress_tensor if config.trainer.replayable else progress
            row_codes = codes.index_select(0, minibatch.subject_indices)
            loss, code_gradient = compute_gradients(row_codes, minibatch, trainer_progress, shared_gradient)
            return loss.numpy(), shared_gradient.numpy(), code_gradient.numpy()

        self.buffer_layout = buffer_layout
        self.minibatch = minibatch
        self._buffer = buffer.numpy()
        self._progress = progress_tensor.numpy()
        self._evaluate_eagerly = evaluate_eagerly
        components = config.model, config.hier, config.obs, config.trainer
        is_replayable = all(component.replayable for component in components)
        row_count = len(minibatch.subject_indices)
        self._replay = record_operations(lambda: evaluate_eagerly(0), row_count) if is_replayable else None

    def evaluate(self, buffer: FloatArray, progress: float) -> tuple[float, tuple[FloatArray, FloatArray]]:
        """Return the loss of the packed minibatch `buffer`, and its gradients, which the next call overwrites.

        The gradients are those for the shared parameters, (parameters,), and for the rows' codes, (rows, size).
        """
        cost = 30 * len(buffer)  # copying a value takes as long as 30 multiply-adds
        launch_kernel(copy_blocks, (buffer, self._buffer), -(-len(buffer) // BLOCK_LENGTH), cost)
        self._progress[...] = progress
        loss, shared_gradient, code_gradient = self._replay() if self._replay else self._evaluate_eagerly(progress)
        return float(loss), (shared_gradient, code_gradient)
