"""The contract of a `Hierarchizer`."""

import torch
from torch import Tensor

from hdsr_core.interfaces.hierarchizer import Specs, total_size, unflatten
from hdsr_core.interfaces.problem import Weight
from hdsr_core.testing.assertions import (
    assert_declared_weights,
    assert_finite,
    assert_independent_along_axis,
    assert_shape,
    assert_trainable,
    assert_true,
    assert_valid_penalty,
    call_pure_function,
    compute_finite_gradients,
)
from hdsr_core.testing.cases import Case
from hdsr_core.testing.tensors import are_close, make_leaves

_SPECS_FIX = "`specs` may hold weights with any number of axes, of any size from 0; see `total_size` and `unflatten`."
_CODES_LABEL = "the codes"


def _build_specs(case: Case) -> tuple[Specs, int]:
    """Return weight specs with 0 to 3 axes, and a feature count. "model/C" is empty if there are no inputs."""
    problem = case.problem
    shapes = {
        "model/W": (problem.latent, 5),
        "model/h": (problem.latent,),
        "model/C": (problem.latent, problem.inputs),
        "model/T": (2, problem.channels, 3),
        "obs/gain": (),
    }
    feature_count = 1 + (problem.channels + case.rows) % 4
    return {name: Weight(shape) for name, shape in shapes.items()}, feature_count


def _initialize_parameters(case: Case) -> tuple[Specs, dict[str, Tensor], Tensor]:
    """Return the specs, the initial shared parameters and the initial codes, (rows, code size)."""
    hierarchizer = case.component
    specs, feature_count = _build_specs(case)
    codes = hierarchizer.init_codes(case.rows, hierarchizer.code_size(specs, feature_count), case.rng)
    return specs, hierarchizer.init(specs, feature_count, case.rng), codes


def _draw_perturbed_parameters(case: Case) -> tuple[Specs, dict[str, Tensor], Tensor]:
    """Return the result of `_initialize_parameters` with added noise, which stands for the effect of training."""
    specs, shared, codes = _initialize_parameters(case)
    perturbed = {name: value + 0.1 * case.draw_normal(*value.shape) for name, value in shared.items()}
    return specs, perturbed, codes + case.draw_normal(*codes.shape)


def check_initialization(case: Case) -> None:
    """Check the types and shapes that `code_size`, `init` and `init_codes` return."""
    hierarchizer = case.component
    specs, feature_count = _build_specs(case)
    code_size = call_pure_function("`code_size`", hierarchizer.code_size, specs, feature_count, fix=_SPECS_FIX)
    assert_true(
        isinstance(code_size, int) and code_size >= 1, f"`code_size` is {code_size!r}.", "return a positive integer."
    )
    shared = call_pure_function(
        "`init`", lambda: hierarchizer.init(specs, feature_count, torch.Generator().manual_seed(0)), fix=_SPECS_FIX
    )
    assert_true(
        isinstance(shared, dict) and all(getattr(value, "dtype", None) == torch.float32 for value in shared.values()),
        "`init` must return a dict of float32 tensors.",
        "remove lists, modules and Python numbers from it; return {} if there are no shared parameters.",
    )
    assert_finite("The result of `init`", shared)
    codes = call_pure_function(
        "`init_codes`",
        lambda: hierarchizer.init_codes(case.rows, code_size, torch.Generator().manual_seed(0)),
        fix="return a tensor of shape (subjects, size).",
    )
    assert_shape("The result of `init_codes`", codes, "(subjects, code size)", (case.rows, code_size))


def check_expand_shapes(case: Case) -> None:
    """Check that `expand` returns every declared weight, with any number of axes."""
    specs, shared, codes = _initialize_parameters(case)
    weights = call_pure_function("`expand`", case.component.expand, specs, shared, codes, fix=_SPECS_FIX)
    shapes = {name: (case.rows, *spec.shape) for name, spec in specs.items()}
    assert_declared_weights("`expand`", weights, shapes, "(rows, *shape)")


def check_expand_row_independence(case: Case) -> None:
    """Check that the weights of a row depend on no other row's code."""
    expand = case.component.expand
    specs, shared, codes = _draw_perturbed_parameters(case)
    weights = expand(specs, shared, codes)
    assert_independent_along_axis("`expand`", "rows", weights, lambda index: expand(specs, shared, codes[index]))


def check_penalty(case: Case) -> None:
    """Check that `penalty` returns None, or one independent value for each row."""
    hierarchizer = case.component
    _, shared, codes = _draw_perturbed_parameters(case)
    penalty = call_pure_function("`penalty`", hierarchizer.penalty, shared, codes, fix="codes are (rows, code size).")
    assert_valid_penalty(penalty, case.rows, lambda index: hierarchizer.penalty(shared, codes[index]))


def check_gradient_flow(case: Case) -> None:
    """Check that the codes and every shared parameter receive a gradient."""
    specs, shared, codes = _draw_perturbed_parameters(case)
    shared = make_leaves(shared)
    code_leaves = make_leaves({_CODES_LABEL: codes})
    weights = case.component.expand(specs, shared, code_leaves[_CODES_LABEL])
    penalty = case.component.penalty(shared, codes)
    assert_trainable("`expand`", (weights, penalty), shared | code_leaves)


def check_symmetry_breaking(case: Case) -> None:
    """Check that four sign-gradient steps from the initial parameters give two subjects different weights.

    A product of two factors that both start at zero has zero gradient, so all subjects would keep equal weights.
    """
    hierarchizer = case.component
    specs, shared, codes = _initialize_parameters(case)
    for _ in range(4):
        shared = make_leaves(shared)
        code_leaves = make_leaves({_CODES_LABEL: codes})
        weights = hierarchizer.expand(specs, shared, code_leaves[_CODES_LABEL])
        penalty = hierarchizer.penalty(shared, code_leaves[_CODES_LABEL])
        gradients = compute_finite_gradients(
            "`expand` and `penalty`, at initialization,", (weights, penalty), shared | code_leaves
        )
        shared = {
            name: value - 0.05 * gradients[name].sign() if name in gradients else value
            for name, value in shared.items()
        }
        codes = codes - 0.05 * gradients[_CODES_LABEL].sign()
    final_weights = hierarchizer.expand(specs, shared, codes).values()
    assert_true(
        not are_close([value[0] for value in final_weights], [value[1] for value in final_weights], 1e-6),
        "Subjects keep identical weights in training: at initialization, no gradient distinguishes them.",
        "do not initialize both the codes and every parameter that multiplies them to zero.",
    )


def check_random_effects_match_expand(case: Case) -> None:
    """Check that `expand` gives the random effects that `encode_random_effects` encodes, unless that returns None."""
    hierarchizer = case.component
    specs, initial_shared, codes = _initialize_parameters(case)
    size = total_size(specs)
    mean = case.draw_normal(size)
    std = case.draw_normal(size).relu()
    loadings = case.draw_normal(max(codes.shape[1] - size, 0), size)
    fix = "return the shared parameters, named and shaped as by `init`, or remove the override."
    label = "`encode_random_effects`"
    shared = call_pure_function(label, hierarchizer.encode_random_effects, mean, std, loadings, fix=fix)
    if shared is None:
        return
    assert_true(codes.shape[1] >= size, f"{label} is defined, but a code has fewer entries than the weights.", fix)
    shapes = {name: tuple(value.shape) for name, value in initial_shared.items()}
    assert_declared_weights(label, shared, shapes, "(as from `init`)")
    codes = case.draw_normal(*codes.shape)
    expected = unflatten(specs, mean + std * codes[:, :size] + codes[:, size:] @ loadings)
    assert_true(
        are_close(hierarchizer.expand(specs, shared, codes), expected, 1e-5),
        f"Under the result of {label}, `expand` differs from `mean + std * code[:size] + code[size:] @ loadings`.",
        fix,
    )


CHECKS = (
    check_initialization,
    check_expand_shapes,
    check_expand_row_independence,
    check_penalty,
    check_gradient_flow,
    check_symmetry_breaking,
    check_random_effects_match_expand,
)
