"""The training objective, the learning-rate schedule, and parameter updates on the CPU."""

import contextlib
import math
from collections.abc import Iterator

import attrs
import torch
from torch import Tensor

from hdsr_core.modeling.hierarchical_model import NOISE_WEIGHT, HierarchicalModel
from hdsr_core.training import optimiser
from hdsr_core.training.gradient_evaluator import GradientEvaluator
from hdsr_core.training.minibatches import Minibatch
from hdsr_core.training.packing import BufferLayout
from hdsr_core.training.state import FitState, describe_parameter_axes


@attrs.define(eq=False)
class Updater:
    """Gradient updates of `state`, on the CPU.

    Attributes:
        model: The model whose shared parameters are views of the updated ones.
        sample_count: The number of steps in the training data, by which the prior's precision is divided.
        frozen: Whether the shared parameters stay fixed, so that only the codes are updated.
        graph_capture_failed: Whether a component has prevented a GPU subclass from capturing an update as a CUDA graph.
    """

    model: HierarchicalModel
    state: FitState
    sample_count: int
    frozen: bool
    graph_capture_failed: bool = False
    _evaluator: GradientEvaluator | None = attrs.field(default=None, init=False)

    def enter_device(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which to compute with `model`."""
        return contextlib.nullcontext()

    def restore(self, state: FitState) -> None:
        """Overwrite the current state with `state`."""
        self.state.restore(state)

    def run_updates(self, updates: range, buffer_layout: BufferLayout, buffers: list[Tensor], seed: int) -> list[float]:
        """Run `updates`, and return the losses of those that were applied because their gradient was finite.

        Args:
            updates: The indices of the updates within the fit.
            buffer_layout: The layout of `buffers`.
            buffers: The packed minibatches, which are used cyclically.
            seed: The seed of torch's global generator, from which the trainer may draw.
        """
        state = self.state
        update_count = self.model.config.training.update_count
        evaluator = self._evaluator
        if evaluator is None or evaluator.buffer_layout != buffer_layout:
            with self.enable_gradients(seed):
                evaluator = GradientEvaluator(
                    self.model.config, state, buffer_layout, buffers[0], self.compute_gradients
                )
        # The last round releases the evaluator's memory, because the hyperparameter search keeps many completed loops.
        self._evaluator = evaluator if updates.stop != update_count else None

        axes, _ = describe_parameter_axes(self.model)
        state_arrays = state.shared, state.bases, state.codes, state.subject_update_counts, state.optimiser_scalars
        buffer_arrays = [buffer.numpy() for buffer in buffers]
        # These two arrays are views, which each call of `evaluate` overwrites.
        subject_indices = evaluator.minibatch.subject_indices.numpy()
        l2_coefficients = self.l2_coefficient, evaluator.minibatch.code_l2_coefficients.numpy()
        host_optimiser = optimiser.Optimiser(state_arrays, axes, rectified=self.rectified)
        losses = []
        with self.enable_gradients(seed):
            for update in updates:
                loss, gradients = evaluator.evaluate(buffer_arrays[update % len(buffers)], update / update_count)
                if host_optimiser.apply_update(gradients, subject_indices, l2_coefficients, self.get_rates(update)):
                    losses.append(loss)
                    if not self.frozen and optimiser.is_basis_update_due(state.update_count):
                        optimiser.rotate_moments(axes, optimiser.update_eigenbases(axes, state.bases), state.shared)
        return losses

    @property
    def l2_coefficient(self) -> float:
        """The coefficient of the L2 penalty on shared parameters, relative to the mean loss."""
        config = self.model.config
        return 0.0 if self.frozen else config.training.prior_precision / self.sample_count + config.trainer.l2

    @property
    def rectified(self) -> bool:
        """Whether the optimiser is rectified Adam (RAdam)."""
        return self.model.config.trainer.optimiser == "radam"

    def get_rates(self, update: int) -> tuple[float, float, float]:
        """Return the learning rates of shared parameters and of codes at the index `update`, and the weight decay."""
        training = self.model.config.training
        factor = 1.0
        if self.model.config.trainer.schedule != "constant":
            warmup_factor = min(1, (update + 1) / min(100, training.update_count / 12))
            factor = warmup_factor * (1 + math.cos(math.pi * update / training.update_count)) / 2
        shared_rate = 0.0 if self.frozen else training.learning_rate
        return factor * shared_rate, factor * training.code_learning_rate, float(training.weight_decay)

    @property
    def _trainable_parameters(self) -> list[Tensor]:
        return [] if self.frozen else list(self.model.shared.values())

    @contextlib.contextmanager
    def enable_gradients(self, seed: int) -> Iterator[None]:
        """Enable autograd for the trainable parameters and seed torch's global generators, within this context."""
        device = self.model.device
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(seed)
            for parameter in self._trainable_parameters:
                parameter.requires_grad_()
            try:
                yield
            finally:
                for parameter in self._trainable_parameters:
                    parameter.requires_grad_(False)

    def compute_gradients(
        self, row_codes: Tensor, minibatch: Minibatch, progress: float, shared_gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the weighted loss of `minibatch`, a scalar, and its gradient for `row_codes`.

        Args:
            row_codes: (rows, size), each row's code, followed by any learned log standard deviations.
            progress: The fraction of the fit's updates that is done.
            shared_gradient: (parameters,). It receives the gradient for the shared parameters, unless `frozen`.
        """
        row_losses = self._compute_row_losses(row_codes.requires_grad_(), minibatch, progress)
        loss = row_losses @ minibatch.loss_weights  # passing the weights as `grad_outputs` would import sympy
        code_gradient, *parameter_gradients = torch.autograd.grad(
            loss, [row_codes, *self._trainable_parameters], materialize_grads=True
        )
        if parameter_gradients:
            torch.cat([gradient.reshape(-1) for gradient in parameter_gradients], out=shared_gradient)
        return loss.detach(), code_gradient.contiguous()

    def _compute_row_losses(self, row_codes: Tensor, minibatch: Minibatch, progress: float) -> Tensor:
        """Return the trainer's loss plus the variance, noise and penalty terms, (rows,)."""
        model = self.model
        config = model.config
        batch = minibatch.batch
        codes = row_codes
        terms: list[Tensor | None] = []
        if config.trainer.variance == "learned":
            codes = row_codes[:, : model.code_size]
            log_std = row_codes[:, model.code_size :]
            batch = attrs.evolve(batch, precision=(-log_std).exp())
            terms.append((log_std * (~batch.truth.isnan()).float().mean((1, 3))).sum(1))
        weights = model.expand_codes(model.apply_drift(codes, minibatch.times))
        rows = model.bind_weights(weights)
        if NOISE_WEIGHT in weights:
            terms.append((weights[NOISE_WEIGHT] - minibatch.noise_targets).square().sum(1))
        terms += [config.model.penalty(rows.w), config.hier.penalty(model.hierarchizer_parameters, codes)]
        return sum((term for term in terms if term is not None), config.trainer.loss(rows, batch, progress))
