"""The contract of a `ParameterizedComponent`, which models and observation models share."""

from collections.abc import Mapping

import torch

from hdsr_core.interfaces.problem import Weight
from hdsr_core.testing.assertions import (
    assert_declared_weights,
    assert_finite,
    assert_independent_along_axis,
    assert_true,
    call_pure_function,
    translate_exceptions,
)
from hdsr_core.testing.cases import Case
from hdsr_core.testing.tensors import slice_rows


def check_weight_declarations(case: Case) -> None:
    """Check that `weights` maps names to `Weight` objects with valid shapes, scales, groups and stages."""
    fix = 'return a dict such as {"W": Weight((problem.latent, problem.latent), scale=problem.step)}.'
    specs = call_pure_function("`weights`", case.component.weights, case.problem, fix=fix)
    assert_true(isinstance(specs, Mapping), f"`weights` returned a {type(specs).__name__}.", fix)
    for name, spec in specs.items():
        assert_true(
            isinstance(name, str) and isinstance(spec, Weight), f"`weights` declares {name!r} as {spec!r}.", fix
        )
        assert_true(
            isinstance(spec.shape, tuple) and all(isinstance(size, int) and size >= 0 for size in spec.shape),
            f"The shape of {name!r} is {spec.shape!r}.",
            "use a tuple of non-negative integers, such as (3,). Set options that may be None in `resolve`.",
        )
        scale_fix = f"use a number, or a tensor that broadcasts to {spec.shape}."
        with translate_exceptions(f"Broadcasting the scale of {name!r}", scale_fix):
            scale = torch.as_tensor(spec.scale).broadcast_to(spec.shape)
        assert_true(
            (scale.isfinite() & (scale >= 0)).all(),
            f"The scale of {name!r} is negative or not finite.",
            "set `scale` to the size of a significant change of the weight.",
        )
        for field_name in ("groups", "stages"):
            if (value := getattr(spec, field_name)) is not None:
                index_fix = f"use integers that broadcast to {spec.shape}."
                with translate_exceptions(f"Broadcasting the {field_name} of {name!r}", index_fix):
                    indices = torch.as_tensor(value).broadcast_to(spec.shape)
                assert_true(not indices.is_floating_point(), f"The {field_name} of {name!r} are floats.", index_fix)


def check_init_shapes(case: Case) -> None:
    """Check that `init` returns a finite float32 tensor of the declared shape for each weight."""
    initial_weights = call_pure_function(
        "`init`",
        lambda sample: case.component.init(case.problem, sample, torch.Generator().manual_seed(0)),
        case.draw_init_sample(),
        fix="`sample` is (points, delays * channels), and there may be more latent dimensions than channels.",
    )
    shapes = {name: spec.shape for name, spec in case.component.weights(case.problem).items()}
    assert_declared_weights("`init`", initial_weights, shapes, "(as declared, with no axis of rows)")


def check_constrain_row_independence(case: Case) -> None:
    """Check that `constrain` returns a mapping of finite tensors, and processes each row independently."""
    constrain = case.component.constrain
    raw = case.draw_raw_weights()
    w = call_pure_function("`constrain`", constrain, raw, case.problem, fix="each weight is (rows, *shape).")
    assert_true(isinstance(w, Mapping), f"`constrain` returned a {type(w).__name__}.", "return a dict of weights.")
    assert_finite("The result of `constrain`", w)
    assert_independent_along_axis(
        "`constrain`", "rows", w, lambda index: constrain(slice_rows(raw, index), case.problem)
    )


CHECKS = (check_weight_declarations, check_init_shapes, check_constrain_row_independence)
