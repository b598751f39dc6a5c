"""The compiled kernels. The length of `axis` is the state size, and `arguments` are those of the emitting function."""

from typing import Any

from hdsr_core.runtime.emitter import create_intrinsic
from hdsr_core.runtime.jit import jit
from hdsr_plugins.models.vector_field.kernels.filtering import emit_filter
from hdsr_plugins.models.vector_field.kernels.rollout import emit_rollout

IMPORTED_SOURCE_DIGEST = "88bb51aeba99"
"""A digest of what the kernels import, which a test keeps current. Numba's cache watches only this file."""

_rollout_intrinsic = create_intrinsic(emit_rollout)
_filter_intrinsic = create_intrinsic(emit_filter)


@jit
def run_rollout(axis: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    """Run the code of `emit_rollout`."""
    _rollout_intrinsic(axis, arguments)


@jit
def run_filter(axis: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    """Run the code of `emit_filter`."""
    _filter_intrinsic(axis, arguments)
