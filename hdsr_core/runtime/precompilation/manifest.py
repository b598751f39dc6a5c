"""The kernel signatures that default fits use. `tests/runtime/record_kernels.py` generates `manifest.jsonl`.

An outdated manifest costs time, but changes no result: a process compiles whatever it does not find in the cache.
"""

import json
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

from numba import types

MANIFEST_PATH = Path(__file__).with_name("manifest.jsonl")


class ManifestEntry(NamedTuple):
    """One specialisation of a kernel.

    Attributes:
        kernel_name: As "module:function".
        workloads: The names of the recorded fits that call it.
        is_for_report: Whether only their reports call it.
        argument_types: The result of `encode_type` for each argument.
    """

    kernel_name: str
    workloads: list[str]
    is_for_report: bool
    argument_types: list[Any]

    def import_kernel(self) -> Any:
        """Return the kernel's dispatcher."""
        return pkgutil.resolve_name(self.kernel_name)

    def decode_signature(self) -> tuple[Any, ...]:
        """Return the numba types of the arguments."""
        return tuple(map(decode_type, self.argument_types))


def read_manifest() -> list[ManifestEntry]:
    """Return the entries in the order in which a fit first calls them."""
    return [ManifestEntry(**json.loads(line)) for line in MANIFEST_PATH.read_text(encoding="utf-8").splitlines()]


def get_qualified_name(definition: Any) -> str:
    """Return "module:name" for a function, dispatcher or class."""
    return f"{definition.__module__}:{definition.__qualname__}"


def encode_type(numba_type: Any) -> Any:
    """Return a JSON value for the type of a scalar, an array, None, or a tuple of those."""
    if isinstance(numba_type, types.BaseNamedTuple):
        return {get_qualified_name(numba_type.instance_class): list(map(encode_type, numba_type))}
    if isinstance(numba_type, types.BaseTuple):
        return list(map(encode_type, numba_type))
    if isinstance(numba_type, types.Array):
        return f"{numba_type.dtype} {numba_type.ndim} {numba_type.layout} {'rw' if numba_type.mutable else 'r'}"
    return str(numba_type)


def decode_type(encoded: Any) -> Any:
    """Return the numba type for a result of `encode_type`."""
    if isinstance(encoded, dict):
        [(class_name, fields)] = encoded.items()
        return types.BaseTuple.from_types(list(map(decode_type, fields)), pkgutil.resolve_name(class_name))
    if isinstance(encoded, list):
        return types.BaseTuple.from_types(list(map(decode_type, encoded)))
    if " " in encoded:
        dtype, dimension_count, layout, access = encoded.split()
        return types.Array(decode_type(dtype), int(dimension_count), layout, readonly=access == "r")
    return types.boolean if encoded == "bool" else getattr(types, encoded)
