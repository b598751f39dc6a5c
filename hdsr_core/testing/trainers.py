"""The contract of a `Trainer`."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NoReturn, final

import attrs
import torch
from torch import Tensor

from hdsr_core.components.observations.identity import Identity
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Problem, Weight, Weights
from hdsr_core.interfaces.rows import Batch, Rows
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.interfaces.trainer import Trainer
from hdsr_core.testing.assertions import assert_finite, assert_shape, assert_trainable, assert_true, call_pure_function
from hdsr_core.testing.cases import Case
from hdsr_core.testing.tensors import are_close, make_leaves

BASE_TRAINER_OPTIONS = [field.name for field in Trainer.__attrs_attrs__]

_MISSING_VALUES_FIX = "`samples` and `truth` hold NaN at gaps. Use `rows.misfit` or `robust_error`, which skip NaN."


@final
@attrs.frozen(kw_only=True)
class _MinimalModel(DSRModel):
    """The model on which trainers are tested. It implements only the abstract methods."""

    def weights(self, problem: Problem) -> dict[str, Weight]:
        return {"W": Weight((problem.latent + problem.inputs, problem.latent), 0.3)}

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        return z / 2 + torch.cat([z, u], -1).tanh() @ w["W"]


class _OpaqueTensor(Tensor):
    """A tensor that raises if the host reads its value or that of a derived tensor, as CUDA graph capture does."""

    def _raise_on_read(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError("The value of `progress` is read on the host.")

    __array__ = __bool__ = __float__ = __int__ = item = numpy = tolist = _raise_on_read


def _draw_model_weights(case: Case) -> dict[str, Tensor]:
    """Return random weights of `_MinimalModel`, (rows, *shape)."""
    return attrs.evolve(case, component=_MinimalModel()).draw_raw_weights()


def _compute_loss(case: Case, w: Weights, batch: Batch, progress: Any = 0.5) -> Tensor:
    """Return the trainer's loss on `_MinimalModel`, with torch's global generator seeded with 0."""
    rows = Rows(problem=case.problem, model=_MinimalModel(latent=case.problem.latent), obs=Identity(), w=w, w_obs={})
    torch.default_generator.manual_seed(0)
    loss: Tensor = case.component.loss(rows, batch, progress)
    return loss


def _skip_solver_trainers(check_case: Callable[[Case], None]) -> Callable[[Case], None]:
    """Return a check of `loss` that does nothing for a `SolverTrainer`, which has the checks of `solvers` instead."""

    @wraps(check_case)
    def check_minibatch_trainer(case: Case) -> None:
        if not isinstance(case.component, SolverTrainer):
            check_case(case)

    return check_minibatch_trainer


def check_resolve_sets_base_options(case: Case) -> None:
    """Check that no option of the `Trainer` base class is None after `resolve`."""
    unset_names = [name for name in BASE_TRAINER_OPTIONS if getattr(case.component, name) is None]
    assert_true(
        not unset_names, f"`resolve` leaves {unset_names} at None.", "return `super().resolve(problem).fill(...)`."
    )


@_skip_solver_trainers
def check_loss_shape(case: Case) -> None:
    """Check that `loss` returns one finite value for each row, at the start and the end of training."""
    fix = "the names in `rows.w` depend on the model, so use only the methods of `rows`."
    for progress in (0.0, 0.999):
        w = _draw_model_weights(case)
        loss = call_pure_function("`loss`", partial(_compute_loss, case), w, case.draw_batch(), progress, fix=fix)
        assert_shape("The result of `loss`", loss, "(rows,)", (case.rows,))
        assert_finite("The result of `loss`", loss, _MISSING_VALUES_FIX)


@_skip_solver_trainers
def check_replayable_loss_accepts_tensor_progress(case: Case) -> None:
    """Check that a replayable trainer accepts `progress` as a tensor, and does not read its value on the host."""
    if not case.component.replayable:
        return
    fix = "apply only torch operations to `progress`, or remove `replayable`."
    w = _draw_model_weights(case)
    batch = case.draw_batch()
    progress = torch.tensor(0.3).as_subclass(_OpaqueTensor)
    loss = call_pure_function(
        "`loss`, with `progress` as a tensor,", lambda: _compute_loss(case, w, batch, progress), fix=fix
    )
    expected = _compute_loss(case, w, batch, 0.3)
    assert_true(are_close(loss.as_subclass(Tensor), expected, 1e-4), "`loss` differs when `progress` is a tensor.", fix)


@_skip_solver_trainers
def check_loss_row_independence(case: Case) -> None:
    """Check that perturbing the weights and data of row 0 changes no other row's loss.

    The row is perturbed instead of removed, because the random numbers that a loss draws may depend on the shapes.
    """
    w = _draw_model_weights(case)
    batch = case.draw_batch()
    loss = _compute_loss(case, w, batch)
    is_first_row = torch.arange(case.rows) == 0
    perturbed_weights = {"W": w["W"] + is_first_row[:, None, None]}
    shift = is_first_row[:, None, None, None]
    perturbed_batch = attrs.evolve(batch, samples=batch.samples + shift, truth=batch.truth + shift)
    perturbed_loss = _compute_loss(case, perturbed_weights, perturbed_batch)
    assert_true(
        are_close(perturbed_loss[1:], loss[1:], 1e-5),
        "`loss` mixes rows: the weights or data of one change the loss of another.",
        "never sum, average or normalise along the axis of rows; the training loop weights them.",
    )


@_skip_solver_trainers
def check_gradient_flow(case: Case) -> None:
    """Check that the model's weights receive a finite gradient from data with missing values."""
    w = make_leaves(_draw_model_weights(case))
    loss = _compute_loss(case, w, case.draw_batch())
    assert_trainable("`loss`, on data with gaps,", loss, {"the model's weights": w["W"]})


CHECKS = (
    check_resolve_sets_base_options,
    check_loss_shape,
    check_replayable_loss_accepts_tensor_progress,
    check_loss_row_independence,
    check_gradient_flow,
)
