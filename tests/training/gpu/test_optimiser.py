"""The Triton optimiser matches the numba optimiser."""

import math

import attrs
import numpy as np
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hdsr_core.training import optimiser
from hdsr_core.training.state import FitState

SHAPES = st.lists(st.lists(st.sampled_from([1, 2, 3, 7]), max_size=3).map(tuple), max_size=3)
SUBJECT_COUNT = 5
ROW_COUNT = 6


def sample_state(shapes, code_size, rotated, update_count, rng):
    """Return the axis table, and a random `FitState` after `update_count` updates."""
    axes, matrix_entry_count = optimiser.describe_axes(shapes, rotated=rotated)
    shared = rng.standard_normal((3, sum(map(math.prod, shapes))), np.float32)
    shared[2] = 1 + shared[2] ** 2
    codes = rng.standard_normal((SUBJECT_COUNT, 3, code_size), np.float32)
    codes[:, 2] = 1 + codes[:, 2] ** 2
    bases = optimiser.initialize_bases(axes, matrix_entry_count)
    bases[1] = rng.random(matrix_entry_count)
    optimiser.rotate_moments(axes, optimiser.update_eigenbases(axes, bases), shared)
    return axes, FitState(
        shared=shared,
        bases=bases,
        codes=codes,
        subject_update_counts=rng.integers(9, size=SUBJECT_COUNT).astype(float),
        optimiser_scalars=np.array([update_count, rng.choice([0, 1, 1000])], float),
        gain_costs=np.zeros(0),
        variance=np.zeros(0),
        noise_targets=np.zeros(0),
        history=np.zeros(0),
    )


@settings(max_examples=20)
@given(SHAPES, st.integers(1, 4), st.booleans(), st.booleans(), st.integers(0, 8), st.sampled_from([1, 1, 1, np.inf]))
@example([(2, 70), (3,), (2, optimiser.MAX_ROTATED_AXIS_LENGTH + 1), (), (3, 2, 35)], 1030, True, False, 2, 1)
@example([(2, 3)], 2, True, False, 2, np.nan)
def test_device_update_matches_cpu_update(triton_device, shapes, code_size, rotated, rectified, update_count, factor):
    from hdsr_core.training.gpu.optimiser import DeviceOptimiser

    rng = np.random.default_rng(update_count)
    axes, state = sample_state(shapes, code_size, rotated, update_count, rng)
    expected = state.copy()
    subject_indices = np.sort(rng.integers(SUBJECT_COUNT, size=ROW_COUNT, dtype=np.int32))
    d_shared = rng.random(state.shared.shape[1], np.float32)
    d_codes = rng.random((ROW_COUNT, code_size), np.float32)
    d_codes[-1, -1] *= factor
    code_l2 = rng.random(ROW_COUNT, np.float32)
    rates = (0.1, 0.2, 0.3)

    device_optimiser = DeviceOptimiser(state, axes, triton_device, l2_coefficient=0.5, rectified=rectified)
    arguments = np.float32(7), d_shared, d_codes, subject_indices, code_l2, np.float32(rates)
    status = device_optimiser.apply_update(*(torch.tensor(array, device=triton_device) for array in arguments))
    is_applied, _, loss = status.tolist()
    device_optimiser.download_state()

    arrays = expected.shared, expected.bases, expected.codes, expected.subject_update_counts, expected.optimiser_scalars
    assert is_applied == optimiser.Optimiser(arrays, axes, rectified=rectified).apply_update(
        (d_shared, d_codes), subject_indices, (0.5, code_l2), rates
    )
    assert is_applied == (factor == 1)
    assert loss == 7
    for name, array in attrs.asdict(state, recurse=False).items():
        np.testing.assert_allclose(array, getattr(expected, name), rtol=1e-4, atol=2e-5, err_msg=name)
