"""The contract of a `DSRModel`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.forcing import Drive, robust_error
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Weights
from hdsr_core.testing import weighted
from hdsr_core.testing.assertions import (
    assert_finite,
    assert_independent_along_axis,
    assert_shape,
    assert_trainable,
    assert_true,
    assert_valid_penalty,
    call_pure_function,
    compute_finite_gradients,
    translate_exceptions,
)
from hdsr_core.testing.cases import STEP_COUNT, Case
from hdsr_core.testing.tensors import are_close, make_leaves, slice_rows
from hdsr_core.testing.trainers import BASE_TRAINER_OPTIONS

RolloutFunction = Callable[[Weights, Tensor], tuple[Tensor, ...]]
"""Takes constrained weights and the initial states, (rows, state size, lanes)."""

_SHAPES_FIX = "z is (rows, lanes, state size), u is (rows, lanes, inputs), and each weight is (rows, *shape)."


def _draw_states(case: Case, lanes: int = 7) -> Tensor:
    """Return random states, (rows, lanes, state size)."""
    return 0.5 * case.draw_normal(case.rows, lanes, case.component.state_size(case.problem))


def _draw_step_arguments(case: Case) -> tuple[Weights, Tensor, Tensor]:
    """Return the arguments of `step`: constrained weights `w`, states `z` and inputs `u`."""
    w = case.component.constrain(case.draw_raw_weights(), case.problem)
    z = _draw_states(case)
    u = case.draw_normal(*z.shape[:2], case.problem.inputs)
    return w, z, u


def check_initial_state(case: Case) -> None:
    """Check that `initial` returns states of `state_size` whose leading coordinates are its argument `z`."""
    state_size = case.component.state_size(case.problem)
    latent = case.problem.latent
    assert_true(
        state_size >= latent,
        f"`state_size` is {state_size}, which is less than latent={latent}.",
        "include the latent coordinates in it.",
    )
    z = case.draw_normal(case.rows, 7, latent)
    state = call_pure_function("`initial`", case.component.initial, z, state_size, fix="z is (..., latent).")
    assert_shape("The result of `initial`", state, "(..., state size)", (case.rows, 7, state_size))
    assert_true(
        are_close(state[..., :latent], z), "`initial` changes the latent coordinates.", "put `z` first, unchanged."
    )


def check_step_shape(case: Case) -> None:
    """Check that `step` returns finite states of the shape of `z`."""
    w, z, u = _draw_step_arguments(case)
    next_states = call_pure_function("`step`", case.component.step, w, z, u, fix=_SHAPES_FIX)
    assert_shape("The result of `step`", next_states, "(rows, lanes, state size)", z.shape)
    assert_finite("The result of `step`", next_states)


def check_step_row_and_lane_independence(case: Case) -> None:
    """Check that the next state of a row and lane depends on no other row or lane."""
    step = case.component.step
    w, z, u = _draw_step_arguments(case)
    assert_independent_along_axis(
        "`step`", "rows", step(w, z, u), lambda index: step(slice_rows(w, index), z[index], u[index])
    )
    assert_independent_along_axis(
        "`step`", "lanes", step(w, z, u), lambda index: step(w, z[:, index], u[:, index]), axis=1
    )


def check_step_dtype(case: Case) -> None:
    """Check that `step` preserves float32 and float64. Fixed points and Lyapunov exponents use float64."""
    fix = "create constants with `z.new_zeros(...)` or `.to(z)`, so that they have the dtype of z."
    step = case.component.step
    w, z, u = _draw_step_arguments(case)
    with translate_exceptions("`step`, in float64,", fix):
        next_states = step({name: value.double() for name, value in w.items()}, z.double(), u.double())
    assert_true(next_states.dtype == torch.float64, f"`step` converts float64 to {next_states.dtype}.", fix)
    dtype = step(w, z, u).dtype
    assert_true(dtype == torch.float32, f"`step` converts float32 to {dtype}.", fix)


def check_gradient_flow(case: Case) -> None:
    """Check that every weight that is not a constant, the states and any inputs receive a gradient."""
    model = case.component
    raw = make_leaves(case.draw_raw_weights())
    _, z, u = _draw_step_arguments(case)
    w = model.constrain(raw, case.problem)
    assert_trainable("`step`", (model.step(w, z, u), model.penalty(w)), case.select_trainable(raw))
    leaves = make_leaves({"z": z, "u": u})
    next_states = model.step(model.constrain(raw, case.problem), leaves["z"], leaves["u"])
    gradients = compute_finite_gradients("`step`", next_states, leaves)
    assert_true("z" in gradients, "No gradient flows from `step` to the state.", "do not detach `z`.")
    assert_true(
        "u" in gradients or not case.problem.inputs,
        "`step` ignores the inputs `u`, so a user's inputs would be silently dropped.",
        "add a term such as `u @ w['C'].mT`, or raise OptionError in `resolve` if `problem.inputs` is not 0.",
    )


def check_penalty(case: Case) -> None:
    """Check that `penalty` returns None, or one independent value for each row."""
    model = case.component
    w, _, _ = _draw_step_arguments(case)
    penalty = call_pure_function("`penalty`", model.penalty, w, fix="each weight is (rows, *shape).")
    assert_valid_penalty(penalty, case.rows, lambda index: model.penalty(slice_rows(w, index)))


def check_training_defaults(case: Case) -> None:
    """Check that `training` sets only options of the `Trainer` base class."""
    unknown_names = [name for name in case.component.training(case.problem) if name not in BASE_TRAINER_OPTIONS]
    assert_true(
        not unknown_names,
        f"`training` sets {unknown_names}, which not every trainer has.",
        f"choose from {BASE_TRAINER_OPTIONS}.",
    )


def check_rollout_matches_step(case: Case) -> None:
    """Check `rollout` against `DSRModel.rollout`, forced and free-running. Gradients are checked at LANES lanes."""
    model = case.component
    for lanes in (LANES, 1):
        forced_drive = case.draw_drive(lanes)
        free_drive = Drive(inputs=forced_drive.inputs, state_bound=forced_drive.state_bound)
        start = _draw_states(case, lanes).mT.contiguous()
        for drive in (forced_drive, free_drive):
            override = partial(model.rollout, drive=drive)
            reference = partial(DSRModel.rollout, model, drive=drive)
            _assert_matches_reference(
                "`rollout`", "a loop over `step`", case, start, override, reference, with_gradients=lanes > 1
            )


def check_misfit_matches_rollout(case: Case) -> None:
    """Check the value and gradients of `misfit` against the Huber loss (`robust_error`) of `rollout`."""
    model = case.component
    channel_count = min(case.problem.channels, case.problem.latent)
    drive = case.draw_drive(LANES)
    truth = case.insert_gaps(case.draw_series(channel_count))
    precision = case.draw_normal(case.rows, channel_count).exp()

    def compute_misfit(w: Weights, start: Tensor) -> tuple[Tensor]:
        return (model.misfit(w, start, drive, truth, precision),)

    def compute_reference(w: Weights, start: Tensor) -> tuple[Tensor]:
        return (robust_error(model.rollout(w, start, drive)[0][:, :, :channel_count], truth, precision),)

    start = _draw_states(case, LANES).mT.contiguous()
    _assert_matches_reference(
        "`misfit`",
        "the `robust_error` of `rollout`",
        case,
        start,
        compute_misfit,
        compute_reference,
        with_gradients=True,
    )


def _assert_matches_reference(
    label: str,
    reference_label: str,
    case: Case,
    start: Tensor,
    override: RolloutFunction,
    reference: RolloutFunction,
    *,
    with_gradients: bool,
) -> None:
    """Assert that `override` and `reference` return equal results and, if `with_gradients`, equal gradients.

    The gradients are those of the first result with respect to the trainable raw weights and `start`.
    """
    fix = f"make it match {reference_label}, or remove the override to inherit that."
    raw = case.draw_raw_weights()

    def evaluate_function(function: RolloutFunction) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
        with translate_exceptions(f"{label}, over {STEP_COUNT} steps,", fix), torch.set_grad_enabled(with_gradients):
            weight_leaves = make_leaves(raw)
            start_leaves = make_leaves({"the initial state": start})
            results = function(case.component.constrain(weight_leaves, case.problem), *start_leaves.values())
            leaves = case.select_trainable(weight_leaves) | start_leaves
            return results, compute_finite_gradients(label, results[0], leaves)

    actual_results, actual_gradients = evaluate_function(override)
    expected_results, expected_gradients = evaluate_function(reference)
    assert_true(are_close(actual_results, expected_results, 1e-3), f"{label} differs from {reference_label}.", fix)
    for name, expected in expected_gradients.items():
        actual = actual_gradients.get(name, torch.zeros_like(expected))
        assert_true(
            are_close(actual, expected, 2e-2),
            f"The gradient of {label} for {name!r} differs from that of {reference_label}.",
            fix,
        )


CHECKS = (
    *weighted.CHECKS,
    check_initial_state,
    check_step_shape,
    check_step_row_and_lane_independence,
    check_step_dtype,
    check_penalty,
    check_gradient_flow,
    check_training_defaults,
    check_rollout_matches_step,
    check_misfit_matches_rollout,
)
