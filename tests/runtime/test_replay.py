import subprocess
import sys

import numpy as np
import pytest
import torch

from hdsr_core import over_rows
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.runtime.replay import MAX_RECORDED_BYTES, record_operations


def compute_gradient(x):
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad((leaf[1:].tanh() @ leaf.T).prod(1).sum(), leaf)[0]


def accumulate_in_place(x):
    total = torch.zeros(3)
    total += x[0]
    total[1:] *= x[1, :2]
    return total


def reshape_in_place(x):
    return (x + 1).t_().unsqueeze_(0) * 2


def call_kernel(x):
    array = (x + 1).numpy()
    out = torch.empty(4)
    over_rows(lambda first, stop: out[first:stop].copy_(torch.from_numpy(array[first:stop].sum(1))), 4, 1e9)
    return out * 2


@torch.library.custom_op("hdsr_tests::add", mutates_args=())
def multiply_as_custom_add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y


FUNCTIONS = {
    "views": lambda x: x.T.reshape(2, 6)[:, ::2] @ x[:3].expand(2, 3, 3),
    "Python scalars": lambda x: (1 - x) * 2**x / 3 + x.sum() + torch.add(x, x, alpha=2).sum(0, dtype=torch.float64),
    "index and power": lambda x: x.abs().index_select(1, x[0].argsort()) ** x[1, 1],
    "several results": lambda x: sum(x.max(1)) + sum(torch.std_mean(x, 1)),
    "random": lambda x: x * torch.rand_like(x) + torch.empty(3).normal_(),
    "mutated argument": lambda x: torch.nn.functional.rrelu(x, training=True),
    "custom operator with an aten name": lambda x: multiply_as_custom_add(x, x),
    "empty tensors": lambda x: x[:, :0] @ x[:0] + x,
    **{
        function.__name__: function
        for function in (compute_gradient, accumulate_in_place, reshape_in_place, call_kernel)
    },
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_replay_matches_direct_call_on_new_values(name):
    x = torch.zeros(4, 3)
    rng = torch.Generator().manual_seed(0)
    with configure_execution(2), torch.random.fork_rng():
        replay = record_operations(lambda: FUNCTIONS[name](x), len(x))
        for seed in range(3):
            x.normal_(generator=rng)
            torch.manual_seed(seed)
            expected = FUNCTIONS[name](x)
            torch.manual_seed(seed)
            torch.testing.assert_close(replay(), expected, rtol=1.3e-6, atol=1e-5)  # the defaults of float32


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x if x.any() else -x,
        lambda x: x[x > 0],
        lambda x: x + torch.from_numpy(np.sin(x.numpy())),
        lambda x: torch.tensor([1.0]).add_(x[0]),
        lambda x: torch.autograd.grad(x.requires_grad_().sgn().sum(), x),
        lambda x: x.diag().to_sparse() @ x,
        lambda x: x.repeat(MAX_RECORDED_BYTES // 12 + 1),
    ],
)
def test_unsupported_or_oversized_operations_are_not_recorded(function):
    x = torch.ones(3)
    assert record_operations(lambda: function(x)) is None


@pytest.mark.parametrize("right_shape", [(200, 150), (5, 200, 150)])
def test_large_product_is_bit_identical_for_any_thread_count(right_shape):
    rng = torch.Generator().manual_seed(0)
    a = torch.randn(5, 101, 200, generator=rng)
    b = torch.randn(right_shape, generator=rng)
    a[0, 0, 0] = torch.inf  # numpy must not warn of it
    results = []
    for thread_count in (1, 3):
        with configure_execution(thread_count):
            results.append(record_operations(lambda: a @ b)())
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], a @ b, atol=1e-4, rtol=0)


def test_fit_does_not_import_torch_compiler():
    script = """if True:
        import sys, hdsr_core
        data = hdsr_core.simulate("lorenz63", subjects=3, steps=100).train
        hdsr_core.build(trainer={"updates": 50}).fit(data, progress=False)
        print(*{"torch._dynamo", "sympy"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
