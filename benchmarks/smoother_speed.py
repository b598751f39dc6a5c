"""`estimate_observations` of a fitted `var` beside the smoothers of statsmodels and dynamax, by CPU time on one thread.

Each peer gets every subject's fitted model as state-space matrices, and computes the channels' smoothed means and
variances in float64. Building those matrices and dynamax's compilation are not timed. hdsr's time is that of the whole
call. dynamax cannot skip missing values.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov
from scipy.signal import lfilter
from scipy.special import ndtri
from support.timing import time_alternately

import hdsr_core
from hdsr_core.modeling.linear_parameters import build_companion_matrices
from hdsr_core.runtime.parallel import configure_execution

SHAPES = ((100, 100, 6, 1), (10, 1000, 3, 2), (5, 2000, 1, 12), (4, 300, 20, 2))
"""Subjects, steps, channels and delays, as in a diary, a sensor, an EEG channel and fMRI."""

MISSING_FRACTIONS = (0.0, 0.2)
LEVEL = 0.9

type Smoother = Callable[[], tuple[np.ndarray, np.ndarray]]
"""Returns the means and the variances, each (subjects, steps, channels)."""


class StateSpaceModels(NamedTuple):
    """Each subject's matrices. The state holds the delayed deviations, and then the baseline."""

    initial_mean: np.ndarray
    initial_covariance: np.ndarray
    transition: np.ndarray
    intercept: np.ndarray
    process_covariance: np.ndarray
    readout: np.ndarray
    observation_covariance: np.ndarray


def simulate_values(subject_count: int, step_count: int, channel_count: int) -> np.ndarray:
    """Return mixtures of damped oscillations with observation noise, (subjects, steps, channels)."""
    rng = np.random.default_rng(0)
    sources = lfilter([1], [1, -1.2, 0.5], rng.normal(size=(subject_count, step_count + 50, channel_count)), axis=1)
    mixing = np.eye(channel_count) + rng.normal(size=(channel_count, channel_count)) / (3 * channel_count**0.5)
    return sources[:, 50:] @ mixing + 0.5 * rng.normal(size=(subject_count, step_count, channel_count))


def build_models(model: hdsr_core.Estimator, delays: int) -> StateSpaceModels:
    """Return the fitted models, in model units."""
    results = model._fitted.own
    parameters = results.build_parameters(model._fitted.model)
    factors = parameters.compute_noise_factors()
    channel_count = factors.shape[-1]
    lagged = delays * channel_count
    rows = []
    for subject, companion in enumerate(build_companion_matrices(parameters.coefficients, delays)):
        process, observation, drift = factors[subject] @ factors[subject].mT
        process = np.pad(process, (0, lagged - channel_count))
        stationary = solve_discrete_lyapunov(companion, process)
        # hdsr widens the first state's covariance if trials start far outside the stationary one.
        excess = (model._fitted.linear_population.start_variance - 2 * stationary.diagonal()[:channel_count]).clip(0)
        stationary += np.tile(np.diag(excess), (delays, delays))
        baseline_covariance = np.diag(results.baseline_variance[subject]) + drift
        rows.append(
            StateSpaceModels(
                initial_mean=np.pad(results.baseline[subject] + parameters.slopes[subject], (lagged, 0)),
                initial_covariance=block_diag(stationary, baseline_covariance),
                transition=block_diag(companion, np.eye(channel_count)),
                intercept=np.pad(parameters.slopes[subject], (lagged, 0)),
                process_covariance=block_diag(process, drift),
                readout=np.hstack([np.eye(channel_count, lagged), np.eye(channel_count)]),
                observation_covariance=observation,
            )
        )
    return StateSpaceModels(*map(np.array, zip(*rows, strict=True)))


def create_statsmodels_smoother(models: StateSpaceModels, values: np.ndarray, *, is_univariate: bool) -> Smoother:
    from statsmodels.tsa.statespace import kalman_smoother

    smoothers = []
    for series, own in zip(values, map(StateSpaceModels._make, zip(*models, strict=True)), strict=True):
        smoother = kalman_smoother.KalmanSmoother(
            *own.readout.shape,
            design=own.readout,
            obs_cov=own.observation_covariance,
            transition=own.transition,
            state_intercept=own.intercept,
            selection=np.eye(len(own.transition)),
            state_cov=own.process_covariance,
            smoother_output=kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV,
        )
        smoother.filter_univariate = is_univariate
        smoother.bind(series.copy())
        smoother.initialize_known(own.initial_mean, own.initial_covariance)
        smoothers.append(smoother)

    def smooth_subjects() -> tuple[np.ndarray, np.ndarray]:
        readout = models.readout[0]
        results = (smoother.smooth() for smoother in smoothers)
        pairs = [
            (r.smoothed_state.T @ readout.T, np.vecdot(readout @ r.smoothed_state_cov.T, readout)) for r in results
        ]
        return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])

    return smooth_subjects


def create_dynamax_smoother(models: StateSpaceModels, values: np.ndarray, *, is_batched: bool) -> Smoother:
    import jax
    from dynamax.linear_gaussian_ssm import inference

    def smooth_subject(arguments: tuple[StateSpaceModels, jax.Array]) -> tuple[jax.Array, jax.Array]:
        own, series = arguments
        parameters = inference.make_lgssm_params(
            own.initial_mean,
            own.initial_covariance,
            own.transition,
            own.process_covariance,
            own.readout,
            own.observation_covariance,
            dynamics_bias=own.intercept,
        )
        posterior = inference.lgssm_smoother(parameters, series)
        variances = (own.readout @ posterior.smoothed_covariances * own.readout).sum(-1)
        return posterior.smoothed_means @ own.readout.T, variances

    smooth_all = jax.jit(jax.vmap(smooth_subject) if is_batched else lambda each: jax.lax.map(smooth_subject, each))
    arguments = jax.device_put((models, values))
    return lambda: tuple(map(np.asarray, smooth_all(arguments)))


def compare_smoothers(model: hdsr_core.Estimator, delays: int, values: np.ndarray) -> str:
    """Return the times of smoothing `values`, and the largest difference between the results in standard deviations."""
    cohort = hdsr_core.Cohort.from_arrays(values)
    results = model._fitted.own
    offset, scale = results.offset[:, None], results.scale[:, None]
    arguments = build_models(model, delays), (values - offset) / scale
    peers = {
        "statsmodels": create_statsmodels_smoother(*arguments, is_univariate=False),
        "statsmodels, univariate": create_statsmodels_smoother(*arguments, is_univariate=True),
    }
    if not np.isnan(values).any():
        peers["dynamax"] = create_dynamax_smoother(*arguments, is_batched=False)
        peers["dynamax, batched"] = create_dynamax_smoother(*arguments, is_batched=True)
    estimate = model.estimate_observations(cohort, level=LEVEL)
    upper = (np.asarray(estimate.upper) - offset) / scale
    differences = {}
    for name, smooth in peers.items():
        means, variances = smooth()
        differences[name] = abs(means + ndtri((1 + LEVEL) / 2) * np.sqrt(variances.clip(0)) - upper).max()
    seconds = time_alternately(peers | {"hdsr": lambda: model.estimate_observations(cohort, level=LEVEL)}, 3)
    fastest = min(peers, key=seconds.__getitem__)
    return (
        f"{seconds[fastest] / seconds['hdsr']:.1f} times {fastest}, whose upper limits are within "
        f"{differences[fastest]:.0e}; " + "; ".join(f"{name} {1e3 * each:.0f} ms" for name, each in seconds.items())
    )


def main() -> None:
    os.environ |= {"JAX_ENABLE_X64": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "NPROC": "1"}
    for *shape, delays in SHAPES:
        values = simulate_values(*shape)
        model = hdsr_core.build(model={"name": "var", "delays": delays})
        with configure_execution(1):
            model.fit(values, check=False, progress=False)
            for fraction in MISSING_FRACTIONS:
                is_missing = np.random.default_rng(1).random((*values.shape[:2], 1)) < fraction
                is_missing[:, [0, -1]] = False
                summary = compare_smoothers(model, delays, np.where(is_missing, np.nan, values))
                print(f"{shape}, {delays} delays, {fraction:.0%} missing: {summary}", flush=True)


if __name__ == "__main__":
    main()
