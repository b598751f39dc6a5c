import numpy as np
import pytest
import torch

from hdsr_core import build
from hdsr_plugins.models.initialization import initialize_anchored_layer


@pytest.mark.parametrize("model", ["rnn", "lstm", "mno"])
def test_initial_error_on_stochastic_data_matches_linear_baseline(model):
    """The data are an AR(2) process, which a first-order model predicts far worse."""
    rng = np.random.default_rng(0)
    x = np.zeros((4, 400, 1))
    for t in range(2, 400):
        x[:, t] = 1.4 * x[:, t - 1] - 0.8 * x[:, t - 2] + rng.standard_normal((4, 1))
    check = build(model, trainer={"dynamics": "stochastic", "updates": 1, "batch": 4}).fit(x, progress=False).check
    assert check.error == pytest.approx(check.baseline_error, rel=0.1)


def test_each_anchored_unit_has_zero_preactivation_at_a_data_point():
    rng = torch.Generator().manual_seed(0)
    points = torch.randn(7, 3, generator=rng)
    matrix, bias = initialize_anchored_layer(points, 20, 5, rng)
    preactivations = points @ matrix[:, :3].T + bias
    torch.testing.assert_close(preactivations.abs().amin(0), torch.zeros(20))
    torch.testing.assert_close(matrix.norm(dim=1), torch.ones(20))
    assert torch.equal(matrix[:, 3:], torch.zeros(20, 2))
