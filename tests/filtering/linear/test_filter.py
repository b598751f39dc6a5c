"""The compiled filter and smoother, against the conditional moments of one joint Gaussian distribution."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from hdsr_core.filtering.linear.filter import LinearFilter
from hdsr_core.modeling.linear_parameters import (
    LinearParameters,
    build_companion_matrices,
    compute_spectral_radii,
    limit_growth,
)
from hdsr_core.preprocessing.encoded_series import EncodedSeries

STEP_COUNT = 9
RESET_STEPS = (0, 5)


def create_parameters(rng, channel_count, delays):
    weights = limit_growth(rng.standard_normal((1, channel_count, delays * channel_count + 1)), delays, np.array([0.7]))
    noise_coefficients = rng.uniform(0.05, 0.6, (1, channel_count, 3))
    factor = rng.standard_normal((channel_count, channel_count))
    covariance = factor @ factor.T + np.eye(channel_count)
    return LinearParameters(np.concatenate([weights, noise_coefficients], 2), covariance[None])


def compute_joint_moments(parameters, delays, inputs):
    """Return the mean and covariance of all noise-free values, for a baseline that starts at N(0, 1)."""
    channel_count = parameters.coefficients.shape[1]
    lagged = delays * channel_count
    size = lagged + channel_count
    factors = parameters.compute_noise_factors()[0]
    process, _, drift = factors @ factors.mT
    companion = build_companion_matrices(parameters.coefficients, delays)[0]
    process = np.pad(process, (0, lagged - channel_count))
    stationary = linalg.solve_discrete_lyapunov(companion, process)
    readout = np.eye(channel_count, size) + np.eye(channel_count, size, lagged)
    mean = np.zeros(size)
    loadings = np.zeros((size, STEP_COUNT * size))  # of the state on each step's noise
    noises, means, rows = [], [], []
    for step in range(STEP_COUNT):
        is_reset = step in RESET_STEPS
        transition = linalg.block_diag(companion * (not is_reset), np.eye(channel_count))
        noises += [stationary if is_reset else process, drift + np.eye(channel_count) * (step == 0)]
        mean = transition @ mean
        mean[:channel_count] += parameters.coefficients[0, :, lagged] * inputs[step] * (not is_reset)
        mean[lagged:] += parameters.slopes[0]
        loadings = transition @ loadings + np.eye(size, STEP_COUNT * size, step * size)
        means.append(readout @ mean)
        rows.append(readout @ loadings)
    return np.concatenate(means), np.vstack(rows) @ linalg.block_diag(*noises) @ np.vstack(rows).T


@given(channel_count=st.integers(1, 5), delays=st.integers(1, 3), seed=st.integers(0, 2**32 - 1))
def test_filter_and_smoother_equal_gaussian_conditioning(channel_count, delays, seed):
    rng = np.random.default_rng(seed)
    parameters = create_parameters(rng, channel_count, delays)
    inputs = rng.standard_normal((STEP_COUNT, 1)).astype(np.float32)
    mean, covariance = compute_joint_moments(parameters, delays, inputs)
    noise = np.diag(np.tile(parameters.compute_noise_shares()[0, 1] * parameters.noise_variance[0], STEP_COUNT))
    values = (mean + np.linalg.cholesky(covariance + noise) @ rng.uniform(-1, 1, len(mean))).astype(np.float32)
    observed = np.flatnonzero(rng.random(len(mean)) < 0.7)
    values[np.setdiff1d(np.arange(len(mean)), observed)] = np.nan
    reset_mask = np.isin(np.arange(STEP_COUNT), RESET_STEPS)
    series = EncodedSeries(
        values=values.reshape(STEP_COUNT, -1),
        inputs=inputs,
        subject_offsets=np.array([0, STEP_COUNT]),
        reset_mask=reset_mask,
        loss_mask=~reset_mask,
        source_indices=np.arange(STEP_COUNT),
    )
    prior = np.zeros((1, channel_count)), np.ones((1, channel_count))

    output = LinearFilter(series, delays, np.zeros(channel_count), prior).run(parameters, smooth=True)

    observed_covariance = (covariance + noise)[np.ix_(observed, observed)]
    gain = np.linalg.solve(observed_covariance, covariance[observed]).T
    expected_means = mean + gain @ (values - mean)[observed]
    expected_variances = (covariance - gain @ covariance[observed]).diagonal()
    np.testing.assert_allclose(output.moments[:, 2].ravel(), expected_means, atol=1e-3)
    np.testing.assert_allclose(output.moments[:, 3].ravel(), expected_variances, rtol=1e-3)
    expected = stats.multivariate_normal(mean[observed], observed_covariance).logpdf(values[observed])
    assert output.log_densities.sum() == pytest.approx(expected, abs=1e-3)
    final_values = output.final_states[0, :channel_count] + output.final_states[0, -channel_count:]
    np.testing.assert_allclose(final_values, expected_means[-channel_count:], atol=1e-3)


@given(delays=st.integers(1, 4), seed=st.integers(0, 2**32 - 1))
def test_limit_growth_caps_the_spectral_radius_and_keeps_stable_weights(delays, seed):
    weights = 0.4 * np.random.default_rng(seed).standard_normal((8, 2, 2 * delays + 1))
    radii = compute_spectral_radii(weights, delays)

    damped = limit_growth(weights, delays, np.full(8, 0.9))

    np.testing.assert_allclose(compute_spectral_radii(damped, delays), np.minimum(radii, 0.9))
    np.testing.assert_array_equal(damped[radii < 0.9], weights[radii < 0.9])
    np.testing.assert_array_equal(damped[..., -1], weights[..., -1])
