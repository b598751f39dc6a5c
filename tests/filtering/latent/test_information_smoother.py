import numpy as np
import pytest
from scipy.linalg import block_diag

from hdsr_core.filtering.latent.kernels import run_information_smoother


@pytest.mark.parametrize("size", [1, 3])
def test_smoother_equals_dense_gaussian_conditioning(size):
    rng, count = np.random.default_rng(size), 7
    roots = rng.normal(size=(count + 2, size, size))
    precisions, (noise, initial) = (roots @ roots.mT)[:count], (roots @ roots.mT + np.eye(size))[count:]
    precisions[2] = 0
    shifts, intercepts = rng.normal(size=(count, size)), rng.normal(size=(count, 2, size))
    transitions, reset_mask = rng.normal(size=(count, size, size)) / 2, np.arange(count) % 4 == 0
    means, covariances, lagged, log_normalizers = run_information_smoother(
        precisions, shifts, transitions, np.arange(count), intercepts.copy(), noise, initial, reset_mask, True
    )

    coupling = np.roll(block_diag(*(transitions * ~reset_mask[:, None, None])), -size, 1)
    propagator = np.linalg.inv(np.eye(count * size) - coupling)
    prior = propagator @ block_diag(*(initial if is_reset else noise for is_reset in reset_mask)) @ propagator.T
    posterior = np.linalg.inv(np.linalg.inv(prior) + block_diag(*precisions))
    blocks = posterior.reshape(count, size, count, size)
    np.testing.assert_allclose(covariances, blocks[range(count), :, range(count)], atol=1e-9)
    np.testing.assert_allclose(lagged[1:], blocks[range(1, count), :, range(count - 1)], atol=1e-9)
    for chain in range(2):
        prior_mean = propagator @ intercepts[:, chain].ravel()
        prior_shift = np.linalg.solve(prior, prior_mean)
        shift = prior_shift + shifts.ravel()
        np.testing.assert_allclose(means[:, chain].ravel(), posterior @ shift, atol=1e-9)
        log_ratio = np.linalg.slogdet(posterior)[1] - np.linalg.slogdet(prior)[1]
        expected = (shift @ posterior @ shift - prior_shift @ prior_mean + log_ratio) / 2
        assert log_normalizers[:, chain].sum() == pytest.approx(expected)
