"""The interpreter computes what torch computes, for any strides and any thread count."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad

from hdsr_core.runtime import parallel, recorder
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.runtime.replay import record_operations

ROW_COUNT = 5
SPECIAL_VALUES = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 1, -1, 1e-30, 1e-6, 9, -20, 88.5, 89, -100, 3e38])

ELEMENTWISE = {
    "arithmetic": lambda x, y: [x + y, x - 2, 1 - x, x * y, x / y, 2 / x, -x, x**2, x.abs(), x.sqrt()],
    "scaled": lambda x, y: [x.add(y, alpha=0.5), x.sub(y, alpha=0.5), x.addcmul(y, y.clamp(-2, 2), value=0.25)],
    "activations": lambda x, y: [x.exp(), x.sigmoid(), x.tanh(), x.relu()],
    "extrema": lambda x, y: [x.maximum(y), x.minimum(y), x.clamp(-1, 2), x.clamp(max=y), x.clamp_min(0).clamp_max(1)],
    "comparisons": lambda x, y: [x < y, x <= y, x > 0, x >= 1, x == y, x != y, x.isnan()],
    "logic": lambda x, y: [~(x < y), (x < 0) & (y < 0), (x < 0) | (y < 0), x.logical_and(y), x.logical_not(), x.bool()],
    "masks": lambda x, y: [torch.where(x < y, x, 2), x.masked_fill(y < 0, 3), x * (y < 0), (x < y).float()],
    "non-finite": lambda x, y: [x.nan_to_num(), x.nan_to_num(1, 2, 3)],
    "fills": lambda x, y: [torch.ones_like(x), x.new_zeros(3), torch.full((2,), 7.0), x.clone().fill_(y[0, 0, 0])],
    "repeats": lambda x, y: [x.tile(2), y[0].repeat(2, 3, 1)],
    "joins": lambda x, y: [torch.cat([x, y[..., :0], y], -1), torch.stack([x, y], 1), pad(x, (2, -1, 0, 3), value=4)],
}


def differentiate_network(x, y):
    with torch.enable_grad():
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        hidden = torch.baddbmm(x[:, :1], x @ y.mT, y).tanh().sigmoid() - 0.5
        return torch.autograd.grad(hidden[:, ::2].relu().sum() + hidden[:, -1].sum(), [x, y])


def mix_rows(x, y):
    total = x + y
    total[1:] += (total * 2)[:-1]
    return [total * total[2] + total.sum(0) - total.flip(0), total.transpose(0, 1) * 2, total.sum((1, 2)) * 2]


def overwrite_after_reading(x, y):
    total = x * 2
    first = x @ total.mT + total[0, 0, 0]
    total.mul_(y)
    return [first, x @ total.mT]


REDUCTIONS = {
    "products": lambda x, y: [
        x @ y.mT,
        x.mT @ y,
        x[0] @ y[1].T,
        x[:, 0] @ y[0].T,
        x[0, 0] @ y[0, 0],
        x[..., :0] @ y.mT[:, :0],
    ],
    "sums": lambda x, y: [x.sum(0), x.sum(1, keepdim=True), x.sum(-1), x.sum((0, 2)), x.sum((1, 2)), x.sum()],
    **{function.__name__: function for function in (differentiate_network, mix_rows, overwrite_after_reading)},
}


@st.composite
def draw_tensor_pair(draw):
    """Return two tensors of one shape, each with permuted dimensions, and sliced or broadcast."""
    shape = ROW_COUNT, draw(st.sampled_from([1, 5, 9, 16])), draw(st.sampled_from([1, 3, 5, 16, 37]))
    tensors = []
    for _ in range(2):
        order = draw(st.permutations(range(3)))
        base = torch.empty_permuted([2 * size for size in shape], order)
        slices = [draw(st.sampled_from([slice(size), slice(1, None, 2), slice(1, 2)])) for size in shape]
        base = base if draw(st.booleans()) else torch.empty_permuted(shape, order)
        tensors.append((base, base if base.shape == shape else base[tuple(slices)].expand(shape)))
    return tensors


def assert_replay_matches(function, pair, fill_values, **tolerances):
    (x_base, x), (y_base, y) = pair
    with mock.patch.object(parallel, "_POLLING_THREAD_WORK", 1):
        replay = record_operations(lambda: function(x, y), ROW_COUNT)
    fill_values(x_base)
    fill_values(y_base)
    with configure_execution(1):
        results = [result.clone() for result in replay()]
    torch.testing.assert_close(results, list(function(x, y)), equal_nan=True, **tolerances)
    with configure_execution(2):
        torch.testing.assert_close(list(replay()), results, equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize("name", ELEMENTWISE)
@settings(max_examples=8)
@given(pair=draw_tensor_pair())
def test_elementwise_operations_match_torch_without_calling_it(name, pair):
    rng = torch.Generator().manual_seed(0)
    values = torch.cat([SPECIAL_VALUES, 3 * torch.randn(30, generator=rng)])

    def fill_values(tensor):
        tensor.copy_(values[torch.randint(len(values), tensor.shape, generator=rng)])

    absolute_tolerance = 1e-5 if name == "scaled" else 1e-30
    with mock.patch.object(recorder, "build_torch_call", side_effect=AssertionError):
        assert_replay_matches(ELEMENTWISE[name], pair, fill_values, rtol=1e-6, atol=absolute_tolerance)


@pytest.mark.parametrize("name", REDUCTIONS)
@settings(max_examples=12)
@given(pair=draw_tensor_pair())
def test_reductions_and_dependencies_between_rows_match_torch(name, pair):
    rng = torch.Generator().manual_seed(0)
    assert_replay_matches(
        REDUCTIONS[name], pair, lambda tensor: tensor.normal_(0, 0.3, generator=rng), rtol=1e-4, atol=1e-4
    )
