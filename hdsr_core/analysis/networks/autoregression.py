"""The mixed-effects vector autoregression: one `MixedModel` per channel, with a residual variance per subject."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np
from scipy import special

from hdsr_core.analysis.networks import centring_bias
from hdsr_core.analysis.networks.mixed_model import Estimate, MixedModel, stack_estimates
from hdsr_core.errors import DataError
from hdsr_core.modeling.network_statistics import LaggedMoments
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import format_names

_MIN_ITERATION_COUNT = 6
_MAX_ITERATION_COUNT = 40
_MAX_OPERATION_COUNT = 2 * 10**9
"""Beyond the minimum, iterations stop once their number times subjects * channels⁴ exceeds this."""

_MIN_RESIDUAL_DEGREES = 8
_TOLERANCE = 2e-4
_INITIAL_VARIANCE = 0.01
_MAX_VARIANCE = 100.0
"""The variance of a standardised edge between subjects. A larger one makes the equations singular."""

_MAX_SUBJECT_SHARE = 0.3
"""A subject's likelihood loses at most this share of its information. With more, the variances' estimates diverge."""

_MAX_RESIDUAL_RATIO = 2.0
"""The correction is reduced if it raises the residual variance by this factor, as it can with very few samples."""

_MAX_POPULATION_SHARE = 0.9
"""The correction stops growing at this share: near a unit root, the corrected score may have no zero."""


@attrs.frozen(kw_only=True, eq=False)
class Autoregression:
    """A fitted autoregression. Its arrays are in units of `scales`.

    Attributes:
        scales: (channels,), the typical standard deviation within a subject, in the data's units.
        fixed_effects: (terms, to, from).
        between_subject_sd: (to, from), of the random effects.
        subjects: (subjects, to, from), each subject's coefficients.
        noise_covariances: (subjects, channels, channels), of the residuals.
        noise_degrees: (subjects, channels), the degrees of freedom of their variances; 0 where there is no estimate.
        stationary_covariances: (subjects, channels, channels), of the values without the nuisance regressors.
    """

    scales: FloatArray
    fixed_effects: Estimate
    between_subject_sd: FloatArray
    subjects: Estimate
    noise_covariances: FloatArray
    noise_degrees: FloatArray
    stationary_covariances: FloatArray

    @property
    def edge_scales(self) -> FloatArray:
        """(to, from), the factors that convert coefficients to the data's units."""
        return np.asarray(self.scales[:, None] / self.scales)


@attrs.frozen(kw_only=True, eq=False)
class _Regression:
    """One lag of `LaggedMoments`, in units of `scales`.

    Attributes:
        complete_degrees: (subjects,), the pairs minus the rank of the nuisance regressors.
        degrees: (subjects, channels), the same for the pairs in which each target is observed.
    """

    scales: FloatArray
    predictor_products: FloatArray
    cross_products: FloatArray
    target_products: FloatArray
    imputation_covariances: FloatArray
    nuisance_weights: FloatArray
    complete_degrees: FloatArray
    degrees: FloatArray

    @classmethod
    def from_moments(cls, moments: LaggedMoments, lag: int, scales: FloatArray) -> _Regression:
        scale_products = np.outer(scales, scales)
        rank = moments.nuisance_rank[:, lag - 1].astype(float)
        return cls(
            scales=scales,
            predictor_products=moments.predictor_products[:, lag - 1] / scale_products,
            cross_products=moments.cross_products[:, lag - 1] / scale_products,
            target_products=moments.target_products[:, lag - 1] / scale_products,
            imputation_covariances=moments.imputation_covariance / scale_products,
            nuisance_weights=moments.nuisance_weights[:, lag - 1],
            complete_degrees=np.maximum(moments.pair_count[:, lag - 1] - rank, 1),
            degrees=np.maximum(moments.target_count[:, lag - 1] - rank[:, None], 0),
        )

    def estimate_residual_covariances(self, coefficients: FloatArray, parameter_counts: FloatArray) -> FloatArray:
        """Return the covariance of each subject's residuals, given the effective `parameter_counts` of each channel."""
        explained = coefficients @ self.cross_products.mT
        products = self.target_products - explained - explained.mT
        products += coefficients @ self.predictor_products @ coefficients.mT
        variances = np.einsum("skk->sk", products)  # a writeable view
        variances[:] = np.maximum(variances, 1e-9 * np.einsum("skk->sk", self.target_products))
        factors = 1 / np.sqrt((1 - parameter_counts / np.maximum(self.degrees, 1)).clip(1e-3))
        return np.asarray(products * factors[:, :, None] * factors[:, None, :] / self.complete_degrees[:, None, None])


class _Correction(NamedTuple):
    """The terms that adjust each subject's likelihood; see `centring_bias`."""

    bias: FloatArray
    slopes: FloatArray
    overlap_factors: FloatArray


def fit_autoregression(
    moments: LaggedMoments, channels: Sequence[str], design: FloatArray, person_ids: IntArray, lag: int = 1
) -> Autoregression:
    """Return the regression of each channel on all channels `lag` samples earlier.

    Args:
        design: (subjects, terms), the regressors of the coefficients' means.
        person_ids: (subjects,), the clusters of the fixed effects' standard errors.

    Raises:
        DataError: If there are too few samples, a channel never varies, or channels are collinear.
    """
    regression = _Regression.from_moments(moments, lag, _estimate_scales(moments, channels, lag))
    weights = regression.nuisance_weights
    counts = regression.complete_degrees
    if lag == 1:

        def compute_correction(coefficients: FloatArray, errors: FloatArray, covariances: FloatArray) -> _Correction:
            transitions = centring_bias.limit_spectral_radius(coefficients)
            excess, slopes = centring_bias.linearize_bias(transitions, errors, weights, counts)
            bias = centring_bias.compute_centring_bias(transitions, covariances, weights, counts, 1)
            return _Correction(bias + excess[..., None] * covariances, slopes, np.ones_like(slopes))

        return _iterate_to_convergence(regression, design, person_ids, compute_correction)

    one_step = fit_autoregression(moments, channels, design, person_ids)
    ratios = one_step.scales / regression.scales
    transitions = centring_bias.limit_spectral_radius(one_step.subjects.value * ratios[:, None] / ratios)
    covariances = one_step.noise_covariances * np.outer(ratios, ratios)
    correction = _Correction(
        centring_bias.compute_centring_bias(transitions, covariances, weights, counts, lag),
        # The bias is fixed, and its slopes pass on the error of `transitions`.
        centring_bias.linearize_bias(transitions, np.zeros_like(regression.degrees), weights, counts)[1],
        centring_bias.compute_overlap_factors(transitions, lag),
    )
    return _iterate_to_convergence(regression, design, person_ids, lambda *_: correction)


def estimate_log_variances(variances: FloatArray, degrees: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return unbiased estimates of the logarithms of sample `variances`, and their precisions; 0 without `degrees`."""
    is_valid = (degrees > 0) & (variances > 0)
    half_degrees = np.where(is_valid, degrees, 1) / 2
    logarithms = np.log(np.where(is_valid, variances, 1) * half_degrees) - special.digamma(half_degrees)
    return logarithms * is_valid, is_valid / special.polygamma(1, half_degrees)


def _estimate_scales(moments: LaggedMoments, channels: Sequence[str], lag: int) -> FloatArray:
    """Return each channel's median standard deviation. Raise DataError unless all coefficients are identified."""
    products = moments.predictor_products[:, lag - 1]
    squared_sums = np.einsum("skk->sk", products)
    is_varying = (squared_sums > 0) & (moments.target_count[:, lag - 1] > moments.nuisance_rank[:, lag - 1, None])
    degrees = np.maximum(moments.target_count[:, lag - 1] - moments.nuisance_rank[:, lag - 1, None], 0).sum(0)
    fewest_degrees = degrees[degrees > 0].min() if is_varying.any() else 0
    if fewest_degrees < len(channels) + _MIN_RESIDUAL_DEGREES:
        raise DataError(
            f"The pairs of samples at lag {lag} leave {fewest_degrees} degrees of freedom within subjects, but a "
            f"network of these channels needs {len(channels) + _MIN_RESIDUAL_DEGREES}.",
            fix="use longer series, fewer channels or a smaller `lag`; `hdsr inspect` shows how the data were read.",
        )
    if not is_varying.any(0).all():
        names = format_names(np.array(channels)[~is_varying.any(0)])
        raise DataError(
            f"No subject varies in {names}, apart from a trend.", fix="fit again without, using `channels`."
        )
    variances = squared_sums / np.maximum(moments.pair_count[:, lag - 1, None], 1)
    scales = np.sqrt(np.nanmedian(np.where(is_varying, variances, np.nan), 0))
    products = products / np.outer(scales, scales)
    pooled = (products / np.einsum("skk->s", products).clip(1e-300)[:, None, None]).sum(0)
    eigenvalues, eigenvectors = np.linalg.eigh(pooled / np.sqrt(np.outer(pooled.diagonal(), pooled.diagonal())))
    if eigenvalues[0] < 1e-9:
        raise DataError(
            f"The channels {format_names(np.array(channels)[abs(eigenvectors[:, 0]) > 1e-3])} are collinear in the "
            f"{moments.pair_count[:, lag - 1].sum():,} pairs of samples, so their edges cannot be separated.",
            fix="fit again without one of them, such as a sum score, using `channels`.",
        )
    return np.asarray(scales)


def _moderate_variances(variances: FloatArray, degrees: FloatArray) -> FloatArray:
    """Return `variances`, (subjects, channels), shrunk on the log scale towards those of the other subjects.

    A variance from a few samples may be near 0 by chance, and its subject would then outweigh all others.
    """
    logarithms, precisions = estimate_log_variances(variances, degrees)
    totals = precisions.sum(0).clip(1e-30)
    means = (precisions * logarithms).sum(0) / totals
    excess = ((precisions * (logarithms - means) ** 2).sum(0) - ((precisions > 0).sum(0) - 1)).clip(0) / totals
    return np.asarray(np.exp(means + (logarithms - means) * excess * precisions / (1 + excess * precisions)))


def _iterate_to_convergence(
    regression: _Regression,
    design: FloatArray,
    person_ids: IntArray,
    compute_correction: Callable[[FloatArray, FloatArray, FloatArray], _Correction],
) -> Autoregression:
    """Alternate between the residual variances, the bias correction, the coefficients and their variances."""
    subject_count, channel_count = regression.degrees.shape
    coefficients = np.zeros_like(regression.cross_products)
    expansion_points = np.zeros_like(coefficients)
    parameter_counts = np.zeros_like(regression.degrees)
    inertia_errors = np.zeros_like(regression.degrees)
    variances = np.full((channel_count, channel_count), _INITIAL_VARIANCE)
    max_iteration_count = np.clip(
        _MAX_OPERATION_COUNT // (subject_count * max(channel_count, 8) ** 4), _MIN_ITERATION_COUNT, _MAX_ITERATION_COUNT
    )
    bias_factors = np.zeros(channel_count)  # the first iteration is uncorrected
    reference_precisions = np.zeros_like(regression.degrees)
    change = np.inf
    fixed_effects, subjects = [], []
    for iteration in range(max_iteration_count):
        is_last = change < _TOLERANCE or iteration == max_iteration_count - 1
        covariances = regression.estimate_residual_covariances(expansion_points, parameter_counts)
        degrees = np.where(regression.degrees > 0, np.maximum(regression.degrees - parameter_counts, 1), 0)
        correction = compute_correction(expansion_points, inertia_errors, covariances)
        correction = correction._replace(
            bias=correction.bias * bias_factors[:, None], slopes=correction.slopes * bias_factors
        )
        noise_variances = np.einsum("skk->sk", covariances)
        weights = regression.degrees / regression.complete_degrees[:, None] / correction.overlap_factors
        weights /= _moderate_variances(noise_variances, degrees)
        lost_shares, total_shares = _compute_lost_shares(regression, correction, noise_variances, weights)
        previous = coefficients.copy()
        for channel in range(channel_count):
            precisions, shifts = _linearize_likelihood(
                regression, correction.bias[:, channel], expansion_points[:, channel], lost_shares[:, channel], channel
            )
            weight = weights[:, channel, None]
            model = MixedModel.solve(design, precisions * weight[..., None], shifts * weight, variances[channel].copy())
            coefficients[:, channel] = model.posterior_means
            inertia_errors[:, channel] = np.sqrt(model.posterior_variances[:, channel])
            parameter_counts[:, channel] = model.compute_effective_parameter_counts()
            if is_last:
                fixed_effects.append(model.estimate_fixed_effects(person_ids, degrees[:, channel]))
                subjects.append(model.estimate_subjects(degrees[:, channel]))
            else:  # damping ends the oscillations of Fisher scoring
                variances[channel] += (1 if iteration < 4 else 0.6) * (
                    model.update_variances().clip(max=_MAX_VARIANCE) - variances[channel]
                )
        if is_last:
            break
        change = np.sqrt(((coefficients - previous) ** 2).mean(0).max()) if iteration else np.inf
        residual_variances = np.einsum(
            "skk->sk", regression.estimate_residual_covariances(coefficients, parameter_counts)
        )
        if iteration == 0:
            bias_factors[:] = 1
            reference_precisions = regression.degrees / _moderate_variances(residual_variances, degrees)
        ratios = (reference_precisions * residual_variances).sum(0) / regression.degrees.sum(0)
        is_diverging = (ratios > _MAX_RESIDUAL_RATIO) & (iteration > 0)
        bias_factors[is_diverging] /= 4
        is_rejected = is_diverging | (total_shares > _MAX_POPULATION_SHARE)
        expansion_points = np.where(is_rejected[:, None], expansion_points, coefficients)

    # The residuals include the error of imputed predictors.
    imputation_errors = coefficients @ regression.imputation_covariances @ coefficients.mT
    excess_ratios = 2 * np.einsum("skk->sk", imputation_errors) / noise_variances.clip(1e-100)
    covariances = covariances - imputation_errors / excess_ratios.max(1).clip(1)[:, None, None]
    predictor_covariances = regression.predictor_products / regression.complete_degrees[:, None, None]
    predictor_covariances += regression.imputation_covariances
    included_shares = np.average(lost_shares, 0, weights * np.einsum("skk->sk", regression.predictor_products))
    return Autoregression(
        scales=regression.scales,
        fixed_effects=_inflate_standard_errors(stack_estimates(fixed_effects, 1), included_shares, total_shares),
        between_subject_sd=np.sqrt(variances),
        subjects=stack_estimates(subjects, 1),
        noise_covariances=covariances,
        noise_degrees=degrees,
        stationary_covariances=coefficients @ predictor_covariances @ coefficients.mT + covariances,
    )


def _compute_lost_shares(
    regression: _Regression, correction: _Correction, noise_variances: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the share of the information on each autoregressive coefficient that the correction removes.

    Returns:
        Each subject's share, (subjects, channels), up to `_MAX_SUBJECT_SHARE`, and the population's, (channels,).
    """
    products = np.einsum("skk->sk", regression.predictor_products)
    variances = noise_variances.clip(1e-300)
    # The second term is the loss from estimating the noise variance, to which the bias is proportional.
    losses = correction.slopes.clip(0) * variances
    losses += 2 * np.einsum("skk->sk", correction.bias) ** 2 / (variances * regression.complete_degrees[:, None])
    shares = np.divide(losses, products, out=np.zeros_like(losses), where=products > 0)
    return shares.clip(max=_MAX_SUBJECT_SHARE), np.average(shares, 0, weights * products)


def _linearize_likelihood(
    regression: _Regression, bias: FloatArray, coefficients: FloatArray, lost_shares: FloatArray, channel: int
) -> tuple[FloatArray, FloatArray]:
    """Return the precisions and shifts of the corrected likelihood of the edges to `channel`, for unit noise.

    Args:
        bias: (subjects, channels), the correction of its cross products at `coefficients`, (subjects, channels).
        lost_shares: (subjects,), from `_compute_lost_shares`.
    """
    products = regression.predictor_products
    direction = products[:, channel] / np.sqrt(products[:, channel, [channel]].clip(1e-300))
    loss = lost_shares[:, None, None] * direction[:, :, None] * direction[:, None, :]
    shifts = regression.cross_products[:, channel] + bias * (np.einsum("skk->sk", products) > 0)
    return products - loss, shifts - (loss @ coefficients[..., None])[..., 0]


def _inflate_standard_errors(fixed_effects: Estimate, included_shares: FloatArray, lost_shares: FloatArray) -> Estimate:
    """Return `fixed_effects` with the loss of information, (channels,), that the subjects' likelihoods do not include.

    The bias couples each cross-lagged coefficient with its transpose, which costs information in second order.
    """
    lost_shares = lost_shares.clip(max=_MAX_POPULATION_SHARE)
    factors = 1 / np.sqrt(1 - np.outer(lost_shares, lost_shares))
    np.fill_diagonal(factors, np.maximum((1 - included_shares) / (1 - lost_shares), 1))
    return fixed_effects._replace(standard_error=fixed_effects.standard_error * factors)
