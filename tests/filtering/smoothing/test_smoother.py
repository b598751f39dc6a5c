from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from hdsr_core.filtering.smoothing import smoother
from hdsr_core.filtering.smoothing.blocks import LinearizedBlock

STEP_COUNT = 9


def create_block(rng, latent, delays, channel_count):
    size = latent * delays
    factor = rng.normal(size=(latent, latent))
    reset_mask = np.isin(np.arange(STEP_COUNT), [0, rng.integers(STEP_COUNT)])
    values = rng.normal(size=(STEP_COUNT, channel_count))
    values[1:][rng.random(values[1:].shape) < 0.3] = np.nan
    return LinearizedBlock(
        values=values,
        reset_mask=reset_mask,
        reference_states=rng.normal(0, 0.1, (STEP_COUNT, size)),
        reference_predictions=rng.normal(0, 0.1, (STEP_COUNT, size)),
        transitions=rng.normal(0, 0.3 / size, (STEP_COUNT, latent, size)),
        readouts=rng.normal(size=(STEP_COUNT, channel_count, latent)),
        readout_offsets=rng.normal(size=(STEP_COUNT, channel_count)),
        process_scales=rng.uniform(0.5, 1, (STEP_COUNT, latent)),
        row_indices=np.zeros(STEP_COUNT, np.int64),
        process_covariances=(factor @ factor.T)[None],
        observation_variances=rng.uniform(1, 2, (1, channel_count)),
        prior_means=rng.normal(size=(1, size)),
        prior_covariances=20 * np.eye(size)[None],
    )


def compute_joint_distribution(block):
    """Return the mean and covariance of the latent coordinates of all steps, by unrolling the model."""
    _, latent, size = block.transitions.shape
    means, loadings, noises = [], [], []
    for step in range(STEP_COUNT):
        own_noise = np.eye(size, STEP_COUNT * size, step * size)
        if block.reset_mask[step]:
            means.append(block.prior_means[0])
            loadings.append(own_noise)
            noises.append(block.prior_covariances[0])
            continue
        transition = np.vstack([block.transitions[step], np.eye(size - latent, size)])
        means.append(block.reference_predictions[step] + transition @ (means[-1] - block.reference_states[step]))
        loadings.append(transition @ loadings[-1] + own_noise)
        scales = block.process_scales[step]
        noises.append(np.pad(np.outer(scales, scales) * block.process_covariances[0], (0, size - latent)))
    loading = np.array(loadings)[:, :latent].reshape(STEP_COUNT * latent, -1)
    return np.array(means)[:, :latent].ravel(), loading @ block_diag(*noises) @ loading.T


@given(
    seed=st.integers(0, 1000),
    latent=st.integers(1, 3),
    delays=st.integers(1, 3),
    channel_count=st.integers(1, 4),
    method=st.sampled_from(["smoother", "filter", "predictor"]),
    block_length=st.sampled_from([2, 100]),
)
def test_estimates_are_the_conditional_moments(seed, latent, delays, channel_count, method, block_length):
    block = create_block(np.random.default_rng(seed), latent, delays, channel_count)

    def linearize(steps):
        return block._make(array[steps].copy() if len(array) == STEP_COUNT else array for array in block)

    size = latent * delays
    with mock.patch.object(smoother, "MAX_BLOCK_STEPS", block_length):
        estimates = smoother.run_smoother(
            linearize, block.reset_mask, size, channel_count, method, delayed_count=size - latent
        )

    mean, covariance = compute_joint_distribution(block)
    readout = block_diag(*block.readouts)
    residuals = (block.values - block.readout_offsets).ravel() - readout @ mean
    value_covariance = readout @ covariance @ readout.T + np.diag(np.tile(block.observation_variances[0], STEP_COUNT))
    value_steps = np.repeat(np.arange(STEP_COUNT), channel_count)
    for step in range(STEP_COUNT):
        stop = {"smoother": STEP_COUNT, "filter": step + 1, "predictor": step}[method]
        used = ~np.isnan(residuals) & (value_steps < stop)
        gain = covariance @ readout[used].T @ np.linalg.inv(value_covariance[np.ix_(used, used)])
        own = slice(step * latent, (step + 1) * latent)
        expected = (covariance - gain @ readout[used] @ covariance)[own, own]
        np.testing.assert_allclose(estimates.state_means[step], (mean + gain @ residuals[used])[own], atol=1e-8)
        np.testing.assert_allclose(estimates.state_variances[step], np.diag(expected), atol=1e-8)
        channel_covariance = block.readouts[step] @ expected @ block.readouts[step].T
        np.testing.assert_allclose(estimates.channel_variances[step], np.diag(channel_covariance), atol=1e-8)
    observed = ~np.isnan(residuals)
    density = multivariate_normal(cov=value_covariance[np.ix_(observed, observed)]).logpdf(residuals[observed])
    np.testing.assert_allclose(estimates.log_densities.sum(), density)
