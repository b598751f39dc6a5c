"""Assertions that apply to the methods of every kind of component. Each raises a ConformanceError with a fix.

A `label` names the method or value under test in the error message.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hdsr_core.errors import PluginError
from hdsr_core.testing.tensors import are_close, collect_tensors

__tracebackhide__ = True  # pytest then shows the frame of the failed check instead of these helpers


class ConformanceError(PluginError, AssertionError):
    """A component violates the contract of its interface."""


def assert_true(condition: object, cause: str, fix: str) -> None:
    """Raise a ConformanceError with `cause` and `fix` unless `condition` is true."""
    if not condition:
        raise ConformanceError(cause, fix=fix)


@contextmanager
def translate_exceptions(label: str, fix: str) -> Iterator[None]:
    """Re-raise any exception as a ConformanceError whose `where` is the innermost stack frame outside torch."""
    try:
        yield
    except ConformanceError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        origin = next((frame for frame in reversed(frames) if "torch" not in Path(frame.filename).parts), frames[-1])
        raise ConformanceError(
            f"{label} raised {type(error).__name__}: {error}", where=f"{origin.filename}:{origin.lineno}", fix=fix
        ) from error


def call_pure_function[Result](label: str, function: Callable[..., Result], *arguments: Any, fix: str) -> Result:
    """Return `function(*arguments)`, and assert that it modifies no argument and is deterministic.

    `fix` is reported if the call raises an exception.
    """
    original_tensors = [tensor.detach().clone() for tensor in collect_tensors(arguments)]
    with translate_exceptions(label, fix):
        result = function(*arguments)
        assert_true(
            are_close(arguments, original_tensors),
            f"{label} modified a tensor argument in place.",
            "create new tensors: write `x = x + y`, not `x += y`, and avoid methods that end in an underscore.",
        )
        second_result = function(*arguments)
    assert_true(
        are_close(result, second_result),
        f"{label} returned two different results for the same arguments.",
        "keep no state between calls. Draw random numbers only from `rng`, as in `torch.randn(3, generator=rng)`; "
        "only a trainer's `loss` may use torch's global generator.",
    )
    return result


def assert_shape(label: str, value: Any, axis_names: str, shape: tuple[int, ...]) -> None:
    """Assert that `value` is a tensor of `shape`, whose axes the message lists as `axis_names`."""
    actual = f"has shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"is a {type(value).__name__}"
    assert_true(
        isinstance(value, Tensor) and value.shape == shape,
        f"{label} {actual}, but must be a tensor of shape {axis_names} = {tuple(shape)}.",
        "check the order of the axes. The first axis of every weight is the row, so a vector needs `w[name][:, None]` "
        "to broadcast over the lanes.",
    )


def assert_finite(label: str, value: object, fix: str = "guard divisions, roots and logarithms near zero.") -> None:
    """Assert that no tensor nested in `value` holds NaN or infinity."""
    assert_true(all(tensor.isfinite().all() for tensor in collect_tensors(value)), f"{label} is not finite.", fix)


def assert_declared_weights(label: str, result: object, shapes: Mapping[str, tuple[int, ...]], axis_names: str) -> None:
    """Assert that `result` maps exactly the names in `shapes` to finite float32 tensors of those shapes."""
    weights = result if isinstance(result, Mapping) else {}
    assert_true(
        isinstance(result, Mapping) and set(weights) == set(shapes),
        f"{label} returns {sorted(weights)}, but the declared weights are {sorted(shapes)}.",
        "return a dict with one tensor for each declared name.",
    )
    for name, shape in shapes.items():
        weight = weights[name]
        weight_label = f"{name!r} from {label}"
        assert_shape(weight_label, weight, axis_names, shape)
        assert_true(weight.dtype == torch.float32, f"{weight_label} has dtype {weight.dtype}.", "use float32.")
        assert_finite(weight_label, weight)


def assert_independent_along_axis(
    label: str, axis_name: str, full_result: object, compute_slice: Callable[[slice], object], axis: int = 0
) -> None:
    """Assert that slicing the arguments along `axis` gives the same slice of `full_result`.

    `compute_slice(index)` returns the result for the arguments sliced by `index`.
    """
    fix = f"take the number of {axis_name} from the arguments; it may be 1."
    for index in (slice(0, 1), slice(1, None)):
        with translate_exceptions(f"{label}, called with fewer {axis_name},", fix):
            actual = compute_slice(index)
        expected = [tensor[(slice(None),) * axis + (index,)] for tensor in collect_tensors(full_result)]
        assert_true(
            are_close(actual, expected, 1e-3),
            f"{label} mixes {axis_name}: the result for one depends on the others.",
            f"never sum, average, normalise or index along the axis of {axis_name}.",
        )


def compute_finite_gradients(label: str, result: object, leaves: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the gradients of a fixed, non-uniformly weighted sum of `result`, and assert that they are finite.

    Names in `leaves` on which `result` does not depend are omitted.
    """
    terms = [(x.flatten() * torch.arange(x.numel()).cos()).sum() for x in collect_tensors(result) if x.requires_grad]
    if not terms or not leaves:
        return {}
    with translate_exceptions(f"The gradient of {label}", "use differentiable torch operations, and none in place."):
        all_gradients = torch.autograd.grad(terms, list(leaves.values()), allow_unused=True)
    gradients = {name: gradient for name, gradient in zip(leaves, all_gradients, strict=True) if gradient is not None}
    for name, gradient in gradients.items():
        assert_finite(f"The gradient of {label} for {name!r}", gradient)
    return gradients


def assert_trainable(label: str, result: object, leaves: Mapping[str, Tensor]) -> None:
    """Assert that `result` has a finite gradient for every non-empty tensor in `leaves`."""
    gradients = compute_finite_gradients(label, result, leaves)
    unused_names = [name for name, value in leaves.items() if value.numel() and name not in gradients]
    assert_true(
        not unused_names,
        f"No gradient flows from {label} to {', '.join(map(repr, unused_names))}, so training cannot update it.",
        "use it, or do not declare it; and do not pass it through `.detach()`, `.item()` or numpy.",
    )


def assert_valid_penalty(penalty: Tensor | None, row_count: int, compute_slice: Callable[[slice], object]) -> None:
    """Assert that `penalty` is None, or a finite tensor of shape (row_count,) whose rows are independent."""
    if penalty is not None:
        assert_shape("The result of `penalty`", penalty, "(rows,)", (row_count,))
        assert_finite("The result of `penalty`", penalty)
        assert_independent_along_axis("`penalty`", "rows", penalty, compute_slice)
