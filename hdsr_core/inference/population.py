"""Population statistics of a trained cohort: the prior on codes, and the variance and correlation of the noise."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from hdsr_core.filtering.filter import compute_residuals, iterate_batches
from hdsr_core.filtering.windows import iterate_windows
from hdsr_core.modeling.config import MAX_NARROW_CHANNELS
from hdsr_core.modeling.fitted_model import PopulationStatistics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.noise_correlation import estimate_loadings
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.utils.array_types import FloatArray

_MAX_CORRELATION_STEPS = 2**17
"""The noise correlation is estimated from about this many steps, divided evenly among the subjects."""

_EXTRA_NOISE_FACTORS = 32
"""The noise of wide data has this many factors more than the model has latent coordinates."""


def estimate_population(loop: TrainingLoop) -> PopulationStatistics:
    """Return the statistics of the subjects of `loop` in its current state, with the default `median_error_ratio`."""
    prior_mean, prior_precision = _estimate_code_prior(loop.model, loop.codes.double())
    problem = loop.model.problem
    cholesky: FloatArray = np.zeros((0, 0))
    loadings: FloatArray = np.zeros((0, 0))
    if problem.channels > max(MAX_NARROW_CHANNELS, problem.latent):
        residuals = np.concatenate([by_channel.T for by_channel in _iterate_standardised_residuals(loop)])
        loadings = estimate_loadings(residuals, problem.latent + _EXTRA_NOISE_FACTORS)
    else:
        cholesky = _estimate_correlation_cholesky(loop)
    return PopulationStatistics(
        mean_gain_costs=loop.state.gain_costs.mean(0),
        variance=np.median(loop.state.variance, 0),
        noise_correlation_cholesky=cholesky,
        noise_loadings=loadings,
        prior_mean=prior_mean,
        prior_precision=prior_precision,
    )


def _iterate_standardised_residuals(loop: TrainingLoop) -> Iterator[FloatArray]:
    """Yield blocks, (channels, steps), of the standardised one-step residuals; 0 where a value is not scored."""
    subject_count = len(loop.series)
    residual_std = to_float32_tensor(np.sqrt(loop.state.variance))
    steps_per_subject = _MAX_CORRELATION_STEPS / subject_count
    all_windows = iterate_windows(loop.model, loop.series, np.arange(subject_count), steps_per_subject)
    for windows, rows, batch in iterate_batches(loop.model, all_windows, loop.codes, loop.gains):
        residuals = compute_residuals(rows, batch) / residual_std[windows.subject_indices, None, :, None]
        yield residuals.nan_to_num().clamp(-8, 8).movedim(2, 0).flatten(1).numpy()


def _estimate_correlation_cholesky(loop: TrainingLoop) -> FloatArray:
    """Return the Cholesky factor, (channels, channels), of the correlation of the standardised one-step residuals."""
    channel_count = loop.model.problem.channels
    products = np.zeros((channel_count, channel_count))
    for block in _iterate_standardised_residuals(loop):
        by_channel = block.astype(np.float64)
        products += by_channel @ by_channel.T
    products += 1e-9 * (np.diag(np.diag(products)) + np.eye(channel_count))
    return np.asarray(np.linalg.cholesky(products) / np.sqrt(np.diag(products))[:, None])


def _estimate_code_prior(model: HierarchicalModel, codes: Tensor) -> tuple[FloatArray, FloatArray]:
    """Return the prior's mean, (code size,), and precision, (code size, code size); empty for independent weights."""
    size = 0 if model.has_independent_weights else model.code_size
    if not (size and model.dynamics.prior.uses_cohort_covariance and len(codes) > 1):
        return np.zeros(size), model.code_prior * np.eye(size)
    covariance = np.atleast_2d(np.cov(codes.numpy().T))
    # The prior has twice the cohort's standard deviation, to allow extrapolation.
    precision = np.linalg.inv(4 * covariance + (1e-3 * np.trace(covariance) + 1e-8) * np.eye(size))
    return codes.mean(0).numpy(), precision
