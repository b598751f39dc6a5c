"""The contract of an `ObservationModel`."""

from functools import partial

import torch
from torch import Tensor

from hdsr_core.interfaces.problem import Weights
from hdsr_core.testing import weighted
from hdsr_core.testing.assertions import (
    assert_finite,
    assert_independent_along_axis,
    assert_shape,
    assert_trainable,
    assert_true,
    call_pure_function,
)
from hdsr_core.testing.cases import Case
from hdsr_core.testing.tensors import are_close, make_leaves, slice_rows

_SHAPES_FIX = "z is (rows, time, latent, lanes), x is (rows, time, channels, lanes), and `prior` may be None."


def _draw_arguments(case: Case) -> tuple[Weights, Tensor, Tensor]:
    """Return constrained weights `w`, latent states `z`, and samples `x` with missing values."""
    w = case.component.constrain(case.draw_raw_weights(), case.problem)
    z = case.draw_series(case.problem.latent, 7)
    x = case.insert_gaps(case.draw_series(case.problem.channels, 7))
    return w, z, x


def _decode_channels(case: Case, w: Weights, z: Tensor) -> Tensor:
    """Return the result of `decode` without coordinates beyond the channels, (rows, time, channels, lanes)."""
    x: Tensor = case.component.decode(w, z)[:, :, : case.problem.channels]
    return x


def check_decode_shape(case: Case) -> None:
    """Check that `decode` returns finite channels, which equal the leading latent coordinates if `direct` is set."""
    w, z, x = _draw_arguments(case)
    decoded = call_pure_function("`decode`", partial(_decode_channels, case), w, z, fix=_SHAPES_FIX)
    assert_shape("The result of `decode`", decoded, "(rows, time, channels, lanes)", x.shape)
    assert_finite("The result of `decode`", decoded)
    assert_true(
        not case.component.direct or are_close(decoded, z[:, :, : x.shape[2]]),
        "`direct` is True, but the channels are not the first latent coordinates, so training would skip `decode`.",
        "set `direct` to False.",
    )


def check_encode_targets(case: Case) -> None:
    """Check the shape of the targets, and that they are NaN for missing samples and finite for complete ones."""
    w, z, x = _draw_arguments(case)
    is_missing = x.isnan().all(2)
    is_complete = ~x.isnan().any(2)
    for prior in (None, z):
        targets = call_pure_function("`encode`", case.component.encode, w, x, prior, fix=_SHAPES_FIX)
        forced_count = min(targets.shape[2] if isinstance(targets, Tensor) and targets.ndim == 4 else 1, z.shape[2])
        shape = (*z.shape[:2], forced_count, z.shape[3])
        assert_shape("The result of `encode`", targets, "(rows, time, at most latent, lanes)", shape)
        assert_true(
            targets.isnan().all(2)[is_missing].all(),
            "`encode` returns a target for a sample with no observed channel, so gaps would be forced towards it.",
            "return NaN for such a sample: a NaN target applies no forcing.",
        )
        assert_true(
            targets.isfinite().any(2)[is_complete].all() and not targets.isinf().any(),
            "`encode` returns no finite target for a fully observed sample.",
            "prevent NaN from propagating from one sample to others.",
        )


def check_sample_independence(case: Case) -> None:
    """Check that `decode` and `encode` process each row, time and lane independently."""
    decode = case.component.decode
    encode = case.component.encode
    w, z, x = _draw_arguments(case)
    decoded = decode(w, z)
    targets = encode(w, x, z)
    assert_independent_along_axis("`decode`", "rows", decoded, lambda index: decode(slice_rows(w, index), z[index]))
    assert_independent_along_axis("`decode`", "times", decoded, lambda index: decode(w, z[:, index]), axis=1)
    assert_independent_along_axis("`decode`", "lanes", decoded, lambda index: decode(w, z[..., index]), axis=3)
    assert_independent_along_axis(
        "`encode`", "rows", targets, lambda index: encode(slice_rows(w, index), x[index], z[index])
    )
    assert_independent_along_axis(
        "`encode`", "times", targets, lambda index: encode(w, x[:, index], z[:, index]), axis=1
    )
    assert_independent_along_axis(
        "`encode`", "lanes", targets, lambda index: encode(w, x[..., index], z[..., index]), axis=3
    )


def check_encode_inverts_decode(case: Case) -> None:
    """Check that states set to the targets of `encode` decode to the samples, within 20% of their variation."""
    w, z, _ = _draw_arguments(case)
    x = _decode_channels(case, w, z)
    targets = case.component.encode(w, x, None)
    forced_count = targets.shape[2]
    forced_coordinates = torch.where(targets.isnan(), z[:, :, :forced_count], targets)
    forced_states = torch.cat([forced_coordinates, z[:, :, forced_count:]], 2)
    assert_true(
        (_decode_channels(case, w, forced_states) - x).norm() <= 0.2 * (x - x.mean((1, 3), keepdim=True)).norm(),
        "The targets from `encode` do not decode to the samples, so forcing would move states away from the data.",
        "make `encode` an approximate inverse of `decode`.",
    )


def check_gradient_flow(case: Case) -> None:
    """Check that every weight that is not a constant, and the states, receive a gradient from `decode`."""
    raw = make_leaves(case.draw_raw_weights())
    _, z, _ = _draw_arguments(case)
    state_leaves = make_leaves({"z": z})
    decoded = case.component.decode(case.component.constrain(raw, case.problem), state_leaves["z"])
    assert_trainable("`decode`", decoded, case.select_trainable(raw) | state_leaves)


CHECKS = (
    *weighted.CHECKS,
    check_decode_shape,
    check_encode_targets,
    check_sample_independence,
    check_encode_inverts_decode,
    check_gradient_flow,
)
