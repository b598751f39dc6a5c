"""A stochastic vector field keeps each subject's level and noise apart from its weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdsr_core
from hdsr_core import analysis

INERTIA = 0.6
NOISE_CORRELATION = 0.6


@pytest.fixture(scope="module")
def model():
    """60 subjects of 40 samples of one AR(1) process. Odd ones have higher levels, and twice the noise in `x1`."""
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal([0, 0], [[1, NOISE_CORRELATION], [NOISE_CORRELATION, 1]], (60, 60))
    values[1::2, :, 1] *= 2
    for time in range(1, 60):
        values[:, time] += INERTIA * values[:, time - 1]
    values[1::2] += 3
    return hdsr_core.build(
        {"name": "vector-field", "knots": 0, "centres": 0, "discrete": True},
        trainer={"name": "kalman", "dynamics": "stochastic"},
    ).fit(values[:, 20:], check=False, progress=False)


def test_groups_that_differ_in_level_and_noise_have_the_same_unbiased_weights(model):
    """Without the correction for centring, the inertia would be too low by 0.04."""
    jacobians = np.array([model.weights(subject)["W"][:, 1:] for subject in model.subjects])
    assert not jacobians[..., 2:].any()
    assert_allclose(jacobians[1::2].mean(0), jacobians[::2].mean(0), atol=0.01)
    assert_allclose(
        analysis.estimate_coefficients(model).estimate[[("x0", "x0"), ("x1", "x1")]].mean(), INERTIA, atol=0.025
    )


def test_generated_noise_has_the_correlation_of_the_data(model, tmp_path):
    model.save(tmp_path / "model.hdsr")
    values = np.asarray(hdsr_core.load(tmp_path / "model.hdsr").generate(200))
    residuals = values[:, 1:] - INERTIA * values[:, :-1]
    assert_allclose(np.mean([np.corrcoef(each.T)[0, 1] for each in residuals]), NOISE_CORRELATION, atol=0.04)
    assert_allclose(residuals[1::2, :, 1].std(1).mean() / residuals[::2, :, 1].std(1).mean(), 2, rtol=0.15)
