"""Maximum-likelihood updates of each subject's process and observation noise."""

import numpy as np

from hdsr_core.filtering.kalman.filter import FilterStatistics, KalmanFilter
from hdsr_core.interfaces.state_space import NoiseVariances
from hdsr_core.utils.array_types import FloatArray

MIN_OBSERVATION_VARIANCE = 1e-10
MAX_VARIANCE = 1e4
MAX_NOISE_RATIO = 1e8
"""The limit on the ratio of either kind of noise to the other, which keeps the filter's covariances positive."""

PRIOR_DEGREES_OF_FREEDOM = 8.0
"""The weight of the cohort's value in a subject's variance, as a number of independent residuals."""

MIN_CORRELATION_EIGENVALUE = 1e-3

_RIDGE_FACTORS = (1 / 5, 2.5)
_RIDGE_STEP_COUNT = 2


def scale_noise(noise: NoiseVariances, process: FloatArray | float, observation: FloatArray | float) -> NoiseVariances:
    """Return `noise` with its variances multiplied by the factors `process` and `observation`, within their limits."""
    process = noise.process * process
    observation = np.maximum(noise.observation * observation, process.max(1, keepdims=True) / MAX_NOISE_RATIO)
    observation = observation.clip(MIN_OBSERVATION_VARIANCE, MAX_VARIANCE)
    process = np.maximum(process, observation.mean(1, keepdims=True) / MAX_NOISE_RATIO)
    return NoiseVariances(process.clip(max=MAX_VARIANCE), observation, noise.correlation)


def clip_noise(noise: NoiseVariances) -> NoiseVariances:
    """Return `noise` with its variances within their limits."""
    return scale_noise(noise, 1.0, 1.0)


def _split_covariance(covariance: FloatArray, observation: FloatArray) -> NoiseVariances:
    """Return the noise with the process `covariance`, whose correlation is kept positive definite."""
    process = np.diagonal(covariance, 0, 1, 2).clip(1e-100)
    correlation = covariance / np.sqrt(process[:, None] * process[..., None])
    identity = np.eye(process.shape[1])
    correlation = np.where(identity, 1, (correlation + correlation.mT) / 2)
    deficit = (MIN_CORRELATION_EIGENVALUE - np.linalg.eigvalsh(correlation)[:, :1, None]).clip(0)
    return NoiseVariances(process, observation, (correlation + deficit * identity) / (1 + deficit))


def _whiten_scores(noise: NoiseVariances, statistics: FilterStatistics, *, is_correlated: bool) -> FloatArray:
    """Return the `process_scores` of noise with unit covariance; only their diagonal unless `is_correlated`."""
    factor = noise.process_factor[:, None]
    scores = np.nan_to_num(factor.mT @ statistics.process_scores @ factor, posinf=0, neginf=0)
    return np.asarray(scores if is_correlated else scores * np.eye(scores.shape[-1]))


def _divide_symmetrically(observed: FloatArray, expected: FloatArray, offset: float) -> FloatArray:
    """Return R @ `observed` @ R, where R is the inverse square root of `expected` + `offset` * identity."""
    eigenvalues, eigenvectors = np.linalg.eigh(expected)
    root = eigenvectors / np.sqrt(eigenvalues.clip(0) + offset)[..., None, :] @ eigenvectors.mT
    return np.asarray(root @ observed @ root)


def compute_process_noise_share(noise: NoiseVariances, statistics: FilterStatistics) -> float:
    """Return the effective degrees of freedom of the process noise, per observed value."""
    total = (noise.process_covariance * statistics.process_scores[:, 1]).sum()
    return float(total / max(int(statistics.counts.sum()), 1))


def shrink_noise(
    noise: NoiseVariances, statistics: FilterStatistics, prior: NoiseVariances, *, is_stochastic: bool
) -> NoiseVariances:
    """Return MacKay's update of each subject's `noise`, shrunk towards the one row of `prior`.

    The update multiplies a variance by its observed over its expected squared score, and a covariance matrix likewise.
    Unlike the EM update, it approaches a variance of zero geometrically.

    Args:
        is_stochastic: Whether the process noise is correlated, and `prior` is scaled to each subject's total noise in
            each channel. The split of that total is then shrunk alike in quiet and in noisy subjects. A split that
            differed between them would move their weights apart.
    """
    degrees = PRIOR_DEGREES_OF_FREEDOM
    if is_stochastic:
        channels = slice(noise.observation.shape[1])
        ratios = (noise.process[:, channels] + noise.observation) / (prior.process[:, channels] + prior.observation)
        factors = np.ones_like(noise.process)
        factors[:, channels] = (statistics.counts * ratios + degrees) / (statistics.counts + degrees)
        prior = NoiseVariances(prior.process * factors, prior.observation * factors[:, channels], prior.correlation)
    factor = noise.process_factor
    whitened_prior = np.linalg.solve(factor, prior.process_factor)
    observed, expected = _whiten_scores(noise, statistics, is_correlated=is_stochastic).swapaxes(0, 1)
    ratio = _divide_symmetrically(observed + degrees * whitened_prior @ whitened_prior.mT, expected, degrees)
    observed, expected = (noise.observation[:, None] * statistics.observation_scores).swapaxes(0, 1)
    observation = (noise.observation * observed + degrees * prior.observation) / (expected.clip(0) + degrees)
    return clip_noise(_split_covariance(factor @ ratio @ factor.mT, observation))


def _divide_scores(scores: FloatArray) -> FloatArray:
    """Return MacKay's factor for the observed and expected whitened `scores`, (2, ...)."""
    return np.asarray((scores[0] + 1e-30) / (scores[1].clip(0) + 1e-30))


def profile_noise_scale(statistics: FilterStatistics) -> tuple[FloatArray, FloatArray]:
    """Return each subject's loss at the best common factor on all its variances, and that factor, (subjects, 1).

    Such a factor leaves the Kalman gains unchanged, so no further pass of the filter is needed.
    """
    counts = statistics.counts.sum(1)
    factors = (statistics.chi_squares + PRIOR_DEGREES_OF_FREEDOM) / (counts + PRIOR_DEGREES_OF_FREEDOM)
    change = counts * np.log(factors) + statistics.chi_squares * (1 / factors - 1)
    return statistics.loss + change / 2, factors[:, None]


def update_cohort_noise(
    kalman_filter: KalmanFilter, departures: FloatArray, noise: NoiseVariances, statistics: FilterStatistics
) -> NoiseVariances:
    """Return variances of higher likelihood than `noise`, at which the filter gave `statistics`.

    MacKay's update is slow along the ridge on which process noise trades against observation noise. So a search along
    that ridge follows it.
    """
    is_stochastic = not kalman_filter.weights.model.problem.deterministic
    typical = noise.compute_typical()
    process_scores = _whiten_scores(noise, statistics, is_correlated=is_stochastic).sum(0)
    observation_scores = (noise.observation[:, None] * statistics.observation_scores).sum(0)
    offset = 1e-30 + 1e-12 * is_stochastic * abs(process_scores[1]).max()
    ratio = _divide_symmetrically(
        process_scores[0] + offset * np.eye(len(process_scores[0])), process_scores[1], offset
    )
    prior = _split_covariance(
        typical.process_factor @ ratio @ typical.process_factor.mT,
        typical.observation * _divide_scores(observation_scores),
    )
    updated = shrink_noise(noise, statistics, prior, is_stochastic=is_stochastic)
    should_rise = _divide_scores(np.trace(process_scores, 0, 1, 2)) > _divide_scores(observation_scores.sum(1))
    if not 1e-5 < compute_process_noise_share(noise, statistics) < (0.8 if should_rise else np.inf):
        return updated
    best_loss = profile_noise_scale(statistics)[0].sum()
    for _ in range(_RIDGE_STEP_COUNT):
        trial = scale_noise(updated, _RIDGE_FACTORS[int(should_rise)], 1.0)
        losses, factors = profile_noise_scale(kalman_filter.run(departures, trial, scores=False))
        if not losses.sum() < best_loss:
            break
        best_loss = losses.sum()
        updated = scale_noise(trial, factors, factors)
    return updated
