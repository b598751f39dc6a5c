"""The undirected networks: partial correlations of the residuals, and of the subjects' means."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdsr_core.analysis.networks import centring_bias
from hdsr_core.analysis.networks.autoregression import Autoregression
from hdsr_core.analysis.networks.mixed_model import Estimate, fit_scalar_model, stack_estimates
from hdsr_core.errors import DataError
from hdsr_core.modeling.network_statistics import LaggedMoments
from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_CORRELATION = 1 - 1e-9


class ContemporaneousNetwork(NamedTuple):
    """Fisher's z of the partial correlations. The last axis lists the pairs in the order of `numpy.triu_indices`."""

    population: Estimate
    between_subject_sd: FloatArray
    subjects: Estimate


def fit_contemporaneous_network(autoregression: Autoregression, person_ids: IntArray) -> ContemporaneousNetwork:
    """Return a random-effects model of each partial correlation of the residuals of `autoregression`.

    Raises:
        DataError: If no subject has enough residuals for a pair of channels.
    """
    channel_count = len(autoregression.scales)
    has_residuals = autoregression.noise_degrees > 0
    stds = np.sqrt(np.where(has_residuals, np.einsum("skk->sk", autoregression.noise_covariances), np.inf))
    correlations = autoregression.noise_covariances / (stds[:, :, None] * stds[:, None, :])
    np.einsum("skk->sk", correlations)[:] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    # A subject whose matrix is singular, or indefinite because of missing cells, gets the population's network.
    is_regular = eigenvalues[:, 0] > 1e-10
    partial_correlations = to_partial_correlations(eigenvectors / eigenvalues.clip(1e-10)[:, None] @ eigenvectors.mT)
    degrees = np.where(has_residuals, autoregression.noise_degrees, np.inf).min(1) - has_residuals.sum(1) + 2
    design = np.ones((len(degrees), 1))
    population, sds, subjects = [], [], []
    for row, column in zip(*np.triu_indices(channel_count, 1), strict=True):
        is_valid = has_residuals[:, row] & has_residuals[:, column] & is_regular & (degrees >= 4)
        if not is_valid.any():
            raise DataError(
                f"No subject has enough samples for the partial correlations of {channel_count} channels.",
                fix=f"they need at least {channel_count + 5} pairs of consecutive samples; fit fewer channels.",
            )
        values = partial_correlations[:, row, column]
        valid_degrees = np.where(is_valid, degrees, 2)
        model = fit_scalar_model(design, np.arctanh(values) - values / (2 * valid_degrees), valid_degrees - 2)
        population.append(model.estimate_fixed_effects(person_ids, valid_degrees - 2).select((0, 0)))
        sds.append(np.sqrt(model.variances[0]))
        subjects.append(model.estimate_subjects(np.where(is_valid, np.inf, 0)).select((slice(None), 0)))
    return ContemporaneousNetwork(stack_estimates(population, 0), np.array(sds), stack_estimates(subjects, 1))


def estimate_long_run_covariances(autoregression: Autoregression, moments: LaggedMoments) -> FloatArray:
    """Return the sampling covariance of each subject's means, times its sample count, in units of `scales`."""
    transitions = centring_bias.limit_spectral_radius(autoregression.subjects.value)
    sample_counts = moments.observation_count.max(1).astype(float)
    covariances = autoregression.stationary_covariances
    lagged = transitions @ centring_bias.sum_weighted_powers(transitions, moments.mean_weights, sample_counts)
    lagged = lagged @ covariances
    long_run = covariances + lagged + lagged.mT
    has_residuals = autoregression.noise_degrees.any(1)
    return np.asarray(np.where(has_residuals[:, None, None], long_run, long_run[has_residuals].mean(0)))


def estimate_between_network(autoregression: Autoregression, moments: LaggedMoments, person_ids: IntArray) -> Estimate:
    """Return the result of `correlate_means` for the subjects of `moments`."""
    long_run = estimate_long_run_covariances(autoregression, moments)
    return correlate_means(moments.mean / autoregression.scales, moments.observation_count, long_run, person_ids)


def correlate_means(
    means: FloatArray, counts: FloatArray | IntArray, long_run_covariances: FloatArray, person_ids: IntArray
) -> Estimate:
    """Return Fisher's z of the partial correlations of the persons' true means, by pair as in `numpy.triu_indices`.

    The sampling covariance of the means is subtracted from their observed covariance. A channel that then has no
    variance left has edges of 0 with infinite standard errors.

    Args:
        means: (subjects, channels), of `counts` samples each.
        long_run_covariances: (subjects, channels, channels); see `estimate_long_run_covariances`.

    Raises:
        DataError: If there are too few persons.
    """
    channel_count = means.shape[1]
    subjects = np.flatnonzero(counts.all(1))
    _, persons, visit_counts = np.unique(person_ids[subjects], return_inverse=True, return_counts=True)
    if len(visit_counts) < channel_count + 3:
        raise DataError(
            f"The between-subject network of {channel_count} channels needs {channel_count + 3} people in whom all are "
            f"observed, but there are {len(visit_counts)}.",
            fix="fit more subjects, or fewer channels.",
        )
    visit_weights = 1 / visit_counts[persons]
    average_by_person = sparse.csr_array((visit_weights, (persons, np.arange(len(subjects)))))
    observed = np.atleast_2d(np.cov((average_by_person @ means[subjects]).T))
    roots = visit_weights[:, None] / np.sqrt(counts[subjects])
    sampling = np.einsum("sk,skl,sl->kl", roots, long_run_covariances[subjects], roots) / len(visit_counts)

    values = np.zeros((channel_count, channel_count))
    variances = np.full_like(values, np.inf)
    has_variance = observed.diagonal() > sampling.diagonal().clip(0)
    if has_variance.sum() > 1:
        block = np.ix_(has_variance, has_variance)
        values[block], variances[block] = _correct_attenuation(observed[block], sampling[block], len(visit_counts))
    pairs = np.triu_indices(channel_count, 1)
    degrees = len(visit_counts) - channel_count - 1
    standard_errors = np.sqrt(variances[pairs] / degrees) / (1 - values[pairs] ** 2)
    return Estimate(np.arctanh(values[pairs]), standard_errors, np.array(float(degrees)))


def _correct_attenuation(
    observed: FloatArray, sampling: FloatArray, person_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the partial correlations of `observed - sampling`, and their variances per degree of freedom."""
    eigenvalues, eigenvectors = np.linalg.eigh(observed)
    whitener = eigenvectors / np.sqrt(eigenvalues.clip(1e-12 * eigenvalues[-1]))
    error_shares, directions = np.linalg.eigh(whitener.T @ sampling @ whitener)
    reliabilities = (1 - error_shares).clip(np.sqrt(2 / person_count), 1)  # a smaller one is not distinct from 0
    precision = whitener @ (directions / reliabilities) @ (whitener @ directions).T
    correlations = to_partial_correlations(precision)
    # The delta method, for a Wishart-distributed `observed`.
    gradients = precision / np.sqrt(precision.diagonal())
    products = gradients.T @ observed @ gradients
    own = products.diagonal()
    variances = np.outer(own, own) + products**2 + 2 * correlations * products * np.add.outer(own, own)
    variances += correlations**2 * (np.add.outer(own**2, own**2) / 2 + products**2)
    return correlations, variances.clip(0)


def to_partial_correlations(precisions: FloatArray) -> FloatArray:
    """Return the partial correlations of `precisions`, (..., channels, channels). Ignore their diagonal."""
    roots = np.sqrt(np.einsum("...kk->...k", precisions))
    return np.asarray(-precisions / (roots[..., None] * roots[..., None, :])).clip(-_MAX_CORRELATION, _MAX_CORRELATION)
