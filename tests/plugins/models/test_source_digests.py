"""Numba's cache watches only a kernel's own file, so that file holds a digest of what the kernel imports."""

import hashlib
from pathlib import Path

import pytest

from hdsr_core import LANES, ROBUST
from hdsr_core.filtering.linear import kernels as linear_kernels
from hdsr_core.filtering.linear import smoother_kernel
from hdsr_core.interfaces.state_space import DIFFUSE_VARIANCE, MAX_INNOVATION_SQUARE
from hdsr_core.runtime import emitter, small_matmul
from hdsr_plugins.models import simd
from hdsr_plugins.models.shplrnn.cpu import llvm_builder, matmul, rollout_kernel, small_state
from hdsr_plugins.models.vector_field.kernels import derivatives, entry_points, filtering, gram, integrator, rollout


@pytest.mark.parametrize(
    ("kernel", "constants", "modules"),
    [
        (rollout_kernel, (LANES, ROBUST), (emitter, simd, llvm_builder, matmul, small_state)),
        (
            entry_points,
            (DIFFUSE_VARIANCE, MAX_INNOVATION_SQUARE, ROBUST),
            (emitter, derivatives, filtering, gram, integrator, rollout),
        ),
        (linear_kernels, (MAX_INNOVATION_SQUARE, ROBUST), (emitter, small_matmul)),
        (smoother_kernel, (), (emitter, small_matmul)),
    ],
    ids=["shplrnn", "vector-field", "linear-filter", "linear-smoother"],
)
def test_imported_source_digest_is_current(kernel, constants, modules):
    """If this fails, update the kernel's `IMPORTED_SOURCE_DIGEST`, or an upgrade keeps numba's stale cache."""
    sources = [Path(module.__file__).read_text("utf-8") for module in modules]
    digest = hashlib.sha256(repr((constants, sources)).encode()).hexdigest()[:12]
    assert digest == kernel.IMPORTED_SOURCE_DIGEST
