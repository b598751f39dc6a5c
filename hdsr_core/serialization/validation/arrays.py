"""Comparison of stored arrays with their required shapes and values."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from hdsr_core.preprocessing.subject_table import Constraint, SubjectTable

_PREDICATES: dict[Constraint, Callable[[NDArray[Any]], Any]] = {
    Constraint.ANY: lambda values: True,
    Constraint.FINITE: np.isfinite,
    Constraint.FINITE_FLOAT32: lambda values: abs(values) <= np.finfo(np.float32).max,
    Constraint.NON_NEGATIVE: lambda values: np.isfinite(values) & (values >= 0),
    Constraint.POSITIVE: lambda values: np.isfinite(values) & (values > 0),
    Constraint.UNIT_INTERVAL: lambda values: (values >= 0) & (values <= 1),
}


class ArraySpec(NamedTuple):
    """The required shape, values and `numpy.dtype.kind` of an array."""

    shape: tuple[int, ...]
    constraint: Constraint = Constraint.FINITE
    dtype_kinds: str = "f"


def get_table_specs(table: SubjectTable, row_count: int, sizes: Mapping[str | int, int]) -> dict[str, ArraySpec]:
    specs = {}
    for name, column in table.get_column_specs().items():
        row_shape = (dimension if isinstance(dimension, int) else sizes[dimension] for dimension in column.dimensions)
        specs[name] = ArraySpec((row_count, *row_shape), column.constraint, column.dtype_kinds)
    return specs


def validate_tensors(tensors: Mapping[str, torch.Tensor], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Require exactly the tensors of `shapes`, as finite float32."""
    for name, tensor in tensors.items():
        require_condition(name in shapes, f"the array {name!r} is unexpected")
        require_condition(tensor.dtype == torch.float32, f"the array {name!r} must be float32")
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    validate_arrays(arrays, {name: ArraySpec(tuple(shape)) for name, shape in shapes.items()})


def validate_arrays(arrays: Mapping[str, Any], specs: Mapping[str, ArraySpec]) -> None:
    for name, (shape, constraint, dtype_kinds) in specs.items():
        require_condition(name in arrays, f"the array {name!r} is missing")
        array = arrays[name]
        require_condition(array.shape == shape, f"the array {name!r} must have the shape {shape}, not {array.shape}")
        has_valid_dtype = array.dtype.kind in dtype_kinds and (array.itemsize >= 4 or array.dtype == bool)
        require_condition(has_valid_dtype, f"the array {name!r} must not be {array.dtype}")
        require_condition(np.all(_PREDICATES[constraint](array)), f"the values of {name!r} must be {constraint.value}")


def require_condition(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def get_fields(instance: Any) -> dict[str, Any]:
    return attrs.asdict(instance, recurse=False)
