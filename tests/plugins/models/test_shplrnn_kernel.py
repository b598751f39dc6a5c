"""The fused kernels match the reference implementation in torch."""

import importlib
import os
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

import attrs
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hdsr_core import LANES, Drive, DSRModel, OptionError, Problem, robust_error
from hdsr_core.runtime.parallel import configure_execution
from hdsr_plugins.models.shplrnn import autograd
from hdsr_plugins.models.shplrnn.cpu.llvm_builder import HAS_AVX512
from hdsr_plugins.models.shplrnn.cpu.small_state import MAX_REGISTER_STATE_SIZE
from hdsr_plugins.models.shplrnn.model import ShallowPLRNN, compute_sparsity_penalty

IS_NESTED_RUN = "HDSR_NESTED" in os.environ


class KernelCase(NamedTuple):
    model: ShallowPLRNN
    w: dict
    start: torch.Tensor
    drive: Drive
    truth: torch.Tensor
    precision: torch.Tensor


@st.composite
def draw_case(draw, lane_count=16, max_row_count=3, max_step_count=9, sizes=None):
    """Draw a `KernelCase`. `sizes`, if not None, is (latent, hidden)."""
    rng = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    latent_size = draw(st.sampled_from([1, 2, 3, 4, 5, 6, 7, 11, 16, 17, 35]))
    diagonal = draw(st.booleans())
    model = ShallowPLRNN(
        latent=latent_size,
        hidden=draw(st.integers(1, 70)),
        delays=1 if diagonal else draw(st.integers(1, 3)),
        diagonal=diagonal,
        clipped=draw(st.booleans()),
    )
    if sizes is not None:
        latent_size, hidden_size = sizes
        model = attrs.evolve(model, latent=latent_size, hidden=hidden_size, delays=1, clipped=False)
    problem = Problem(channels=draw(st.integers(1, latent_size)), latent=latent_size, inputs=draw(st.integers(0, 2)))
    row_count = draw(st.integers(1, max_row_count))
    step_count = draw(st.integers(1, max_step_count))

    def sample_normal(*shape):
        return torch.randn(row_count, *shape, generator=rng)

    def sample_with_missing_values():
        x = sample_normal(step_count, problem.channels, lane_count)
        return x.masked_fill(sample_normal(*x.shape[1:]) > 0.5, torch.nan)

    specs = model.weights(problem)
    w = {name: 0.6 * sample_normal(*spec.shape) / spec.shape[-1] ** 0.5 for name, spec in specs.items()}
    if draw(st.booleans()):
        w |= {name: w[name][:1].expand_as(w[name]) for name in ("W2", "h2")}
    drive = Drive(
        inputs=sample_normal(step_count, problem.inputs, lane_count),
        state_bound=torch.full((row_count,), draw(st.sampled_from([1.5, torch.inf]))),
        targets=sample_with_missing_values() if draw(st.booleans()) else None,
        gain=sample_normal(lane_count).sigmoid(),
        noise=0.1 * sample_normal(step_count, problem.channels, lane_count) if draw(st.booleans()) else None,
        restart=(sample_normal(step_count, lane_count) > 1).float() if draw(st.booleans()) else None,
    )
    start = sample_normal(model.state_size(problem), lane_count)
    return KernelCase(model, w, start, drive, sample_with_missing_values(), 3 * sample_normal(problem.channels).exp())


def assert_values_and_gradients_close(actual, expected, leaves):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    cotangent = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0)).to(expected)
    gradients = (torch.autograd.grad(value, leaves, cotangent) for value in (actual, expected))
    for d_actual, d_expected in zip(*gradients, strict=True):
        torch.testing.assert_close(d_actual, d_expected, rtol=1e-3, atol=1e-4 * (1 + float(d_expected.abs().max())))


def check_rollout(case):
    model, w, start, drive, _, _ = case
    leaves = [tensor.requires_grad_() for tensor in (start, *w.values())]
    predictions, final_state = model.rollout(w, start, drive)
    expected_predictions, expected_final_state = DSRModel.rollout(model, w, start, drive)
    assert "FusedRollout" in predictions.grad_fn.name()
    torch.testing.assert_close(final_state, expected_final_state, rtol=1e-4, atol=1e-4)
    assert_values_and_gradients_close(predictions, expected_predictions, leaves)


def check_loss(case):
    model, w, start, drive, truth, precision = case
    leaves = [tensor.requires_grad_() for tensor in (start, precision, *w.values())]
    actual = model.misfit(w, start, drive, truth, precision)
    assert "FusedLoss" in actual.grad_fn.name()
    expected = robust_error(DSRModel.rollout(model, w, start, drive)[0][:, :, : truth.shape[2]], truth, precision)
    assert_values_and_gradients_close(actual, expected, leaves)


def check_penalty(case):
    W1 = case.w["W1"].clone()
    W1[:, :, 0] = 0
    W2 = case.w["W2"]
    leaves = [W1.requires_grad_(), W2.requires_grad_()]
    actual = attrs.evolve(case.model, sparsity=0.3).penalty({"W1": W1, "W2": W2})
    assert "SparsityPenalty" in actual.grad_fn.name()
    assert_values_and_gradients_close(actual, compute_sparsity_penalty(W1, W2, 0.3), leaves)


CHECKS = [check_rollout, check_loss, check_penalty]


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=60)
@given(case=draw_case())
def test_numba_kernels_match_reference(check, case):
    check(case)


@settings(max_examples=3)
@given(draw_case())
def test_second_derivatives_are_rejected(case):
    model, w, start, drive, truth, precision = case
    w["W1"].requires_grad_()
    penalty = attrs.evolve(model, sparsity=1.0).penalty(w)
    for value in (penalty, model.rollout(w, start, drive)[0], model.misfit(w, start, drive, truth, precision)):
        with pytest.raises(OptionError, match="no second derivatives"):
            torch.autograd.grad(value.sum(), w["W1"], create_graph=True)


def move_to_device(value, device):
    if isinstance(value, Drive):
        return Drive(**move_to_device(attrs.asdict(value, recurse=False), device))
    if isinstance(value, dict):
        return {name: move_to_device(item, device) for name, item in value.items()}
    return value.to(device) if isinstance(value, torch.Tensor) else value


@pytest.mark.skipif(IS_NESTED_RUN, reason="the Triton kernels do not depend on the CPU target")
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("sizes", [None, (3, 300), (10, 50), (20, 130), (52, 70)], ids=str)  # each tile shape
@settings(max_examples=4)
@given(data=st.data())
def test_triton_kernels_match_reference(check, sizes, data, triton_device):
    # The interpreter runs each lane of a small state as a separate program, and takes over a second per step.
    max_step_count = 2 if triton_device.type == "cpu" and sizes == (3, 300) else 5
    cases = draw_case(max_row_count=2, max_step_count=max_step_count, sizes=sizes)
    case = data.draw(cases.filter(lambda c: c.start.shape[1] <= 64))
    assume(triton_device.type == "cpu" or case.start.shape[1] <= autograd.get_max_gpu_state_size(triton_device))
    gpu_backend = importlib.import_module("hdsr_plugins.models.shplrnn.gpu.backend")
    with mock.patch.object(autograd, "_load_backend", return_value=gpu_backend):
        check(KernelCase(*(move_to_device(value, triton_device) for value in case)))


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("latent_size", range(1, MAX_REGISTER_STATE_SIZE + 2))
@settings(max_examples=4)
@given(data=st.data())
def test_each_specialized_state_size_matches_reference(check, latent_size, data):
    check(data.draw(draw_case(sizes=(latent_size, 19))))


@settings(max_examples=60)
@given(draw_case(lane_count=1))
def test_single_lane_rollout_matches_reference(case):
    model, w, start, drive, _, _ = case
    expected = DSRModel.rollout(model, w, start, drive)
    torch.testing.assert_close(model.rollout(w, start, drive), expected, rtol=1e-4, atol=1e-4)


def test_rollout_is_bit_identical_for_any_thread_count():
    model = ShallowPLRNN(latent=8, hidden=64)
    rng = torch.Generator().manual_seed(0)
    specs = model.weights(Problem(channels=8))
    w = {name: 0.1 * torch.randn(33, *spec.shape, generator=rng) for name, spec in specs.items()}
    start = torch.randn(33, 8, 16, generator=rng)
    drive = Drive(inputs=torch.empty(33, 50, 0, 16), state_bound=torch.full((33,), 9.0))
    results = []
    for thread_count in (1, 3):
        with configure_execution(thread_count):
            results.append(model.rollout(w, start, drive)[0])
    assert torch.equal(*results)


def assert_nested_run_passes(python_arguments, **variables):
    environment = os.environ | variables | {"HDSR_NESTED": "1"}
    process = subprocess.run([sys.executable, *python_arguments], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@pytest.mark.skipif(IS_NESTED_RUN, reason="this is the nested run")
def test_kernels_match_reference_on_generic_cpu_target():
    assert_nested_run_passes(["-m", "pytest", "-q", __file__], NUMBA_CPU_NAME="generic")


@pytest.mark.skipif(HAS_AVX512 or IS_NESTED_RUN, reason="the other tests already use the AVX-512 tile sizes")
def test_kernels_match_reference_with_avx512_tile_sizes(tmp_path):
    script = f"""if True:
        import pytest
        from hdsr_plugins.models.shplrnn.cpu import llvm_builder
        llvm_builder.HAS_AVX512 = True
        llvm_builder.REGISTER_WIDTH = {LANES}
        raise SystemExit(pytest.main(["-q", {__file__!r}]))
    """
    assert_nested_run_passes(["-c", script], NUMBA_CACHE_DIR=str(tmp_path))
