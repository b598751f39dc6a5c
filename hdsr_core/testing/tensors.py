"""Traversal, comparison and copying of nested tensors."""

from collections.abc import Mapping
from typing import Any

import attrs
import torch
from torch import Tensor


def collect_tensors(value: Any) -> list[Tensor]:
    """Return every tensor in nested mappings, sequences and attrs objects. Mappings are traversed in key order."""
    if isinstance(value, Tensor):
        return [value]
    if attrs.has(type(value)):
        value = [getattr(value, field.name) for field in attrs.fields(type(value))]
    elif isinstance(value, Mapping):
        value = [value[name] for name in sorted(value)]
    return [tensor for item in value for tensor in collect_tensors(item)] if isinstance(value, list | tuple) else []


def are_close(actual: object, expected: object, tolerance: float = 0.0) -> bool:
    """Return whether two nested structures hold tensors of equal shapes and values. NaN equals NaN.

    `tolerance` is relative to the largest finite magnitude in each tensor of `expected`, which counts as at least 0.01.
    """
    actual_tensors = collect_tensors(actual)
    expected_tensors = collect_tensors(expected)
    return len(actual_tensors) == len(expected_tensors) and all(
        _is_tensor_close(*pair, tolerance) for pair in zip(actual_tensors, expected_tensors, strict=True)
    )


def _is_tensor_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if actual.shape != expected.shape:
        return False
    max_magnitude = float(expected.detach().nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0.0
    return torch.allclose(actual, expected.to(actual), 0, tolerance * max(max_magnitude, 0.01), equal_nan=True)


def slice_rows(tensors: Mapping[str, Tensor], index: slice) -> dict[str, Tensor]:
    """Return each tensor sliced by `index` along its first axis."""
    return {name: value[index] for name, value in tensors.items()}


def make_leaves(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return detached copies that require gradients."""
    return {name: value.detach().clone().requires_grad_() for name, value in tensors.items()}
