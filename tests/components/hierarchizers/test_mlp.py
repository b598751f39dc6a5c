import torch

from hdsr_core import Weight
from hdsr_core.components.hierarchizers.mlp import MLP


def measure_nonlinearity(code_value):
    """Return |2 f(c / 2) - f(c)| / |f(c)|, where f is `expand` and each entry of the code c is `code_value`."""
    specs = {"W": Weight((4, 6))}
    shared = MLP().init(specs, 2, torch.Generator().manual_seed(0))
    half_weights, full_weights = MLP().expand(specs, shared, code_value * torch.tensor([[0.5, 0.5], [1.0, 1.0]]))["W"]
    return (2 * half_weights - full_weights).norm() / full_weights.norm()


def test_expand_is_linear_for_small_codes_and_nonlinear_for_large_codes():
    assert measure_nonlinearity(0.01) < 1e-3
    assert measure_nonlinearity(3) > 0.2
