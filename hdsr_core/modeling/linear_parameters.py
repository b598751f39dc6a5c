"""The parameters of the linear state-space model, for each subject and for the population."""

import attrs
import numpy as np

from hdsr_core.utils.array_types import FloatArray, IntArray

SLOPE, NOISE_SPLIT, DRIFT = -3, -2, -1
"""The columns of `LinearParameters.coefficients` that follow the regression weights."""

MAX_NOISE_COEFFICIENTS = (12.0, 1.0)
"""The largest noise split and drift."""

_DRIFT_OFFSET = 0.02
"""It keeps the drift variance's derivative positive at zero, so that a Gauss-Newton step can leave zero."""


@attrs.frozen(eq=False)
class LinearParameters:
    """Each subject's model of its channels x, in model units, with Gaussian noise w, d and v.

        z[t] = weights @ (z[t - 1], ..., z[t - delays], u[t]) + w[t]    the deviation
        b[t] = b[t - 1] + slope + d[t]                                  the baseline
        x[t] = z[t] + b[t] + v[t]

    Attributes:
        coefficients: (subjects, channels, delays * channels + inputs + 3). An equation's weights; its slope, in
            standard deviations of w + v; its noise split, log(1 + var(v) / var(w)); and its drift, about the standard
            deviation of d in the same unit.
        noise_covariance: (subjects, channels, channels). It has the variances of w + v, and the correlation of w and
            of d.
    """

    coefficients: FloatArray
    noise_covariance: FloatArray

    @property
    def noise_variance(self) -> FloatArray:
        """The variance of w + v, (subjects, channels)."""
        return np.diagonal(self.noise_covariance, 0, 1, 2)

    @property
    def observation_variance(self) -> FloatArray:
        """The variance of v, (subjects, channels)."""
        return np.asarray(self.compute_noise_shares()[:, 1] * self.noise_variance)

    @property
    def slopes(self) -> FloatArray:
        """The slopes in model units, (subjects, channels)."""
        return np.asarray(self.coefficients[..., SLOPE] * np.sqrt(self.noise_variance))

    def select_rows(self, indices: slice | IntArray) -> LinearParameters:
        """Return the parameters of the subjects at `indices`."""
        return LinearParameters(self.coefficients[indices], self.noise_covariance[indices])

    def validate_values(self) -> None:
        """Raise ValueError unless the noise has valid variances."""
        coefficients = self.coefficients[..., NOISE_SPLIT:]
        if not ((coefficients >= 0) & (coefficients <= MAX_NOISE_COEFFICIENTS)).all():
            raise ValueError(f"the noise split and the drift must be from 0 to {MAX_NOISE_COEFFICIENTS}")
        _validate_covariance(self.noise_covariance)

    def compute_noise_shares(self) -> FloatArray:
        """Return the variances of w, v and d relative to `noise_variance`, (subjects, 3, channels)."""
        process = np.exp(-self.coefficients[..., NOISE_SPLIT])
        drift = self.coefficients[..., DRIFT]
        return np.stack([process, 1 - process, drift * (drift + 2 * _DRIFT_OFFSET)], 1)

    def compute_noise_factors(self) -> FloatArray:
        """Return the Cholesky factors of the covariances of w, v and d, (subjects, 3, channels, channels)."""
        correlated = np.linalg.cholesky(self.noise_covariance)
        independent = np.sqrt(self.noise_variance)[..., None] * np.eye(correlated.shape[1])
        return np.asarray(
            np.sqrt(self.compute_noise_shares())[..., None] * np.stack([correlated, independent, correlated], 1)
        )

    def compute_noise_derivatives(self) -> FloatArray:
        """Return (subjects, 2, channels): those of var(v) in the noise split, and of var(d) in the drift."""
        drift = 2 * (self.coefficients[..., DRIFT] + _DRIFT_OFFSET)
        return np.stack([self.noise_variance, self.noise_variance * drift], 1)


def limit_growth(weights: FloatArray, delays: int, max_radii: FloatArray) -> FloatArray:
    """Return `weights`, (rows, channels, columns), with the lags damped until no spectral radius exceeds its limit."""
    factors = np.minimum(max_radii / compute_spectral_radii(weights, delays).clip(1e-9), 1)
    lagged = delays * weights.shape[1]
    damped = weights.copy()
    damped[..., :lagged] *= factors[:, None, None] ** (1 + np.arange(lagged) // weights.shape[1])
    return damped


def compute_spectral_radii(weights: FloatArray, delays: int) -> FloatArray:
    """Return the growth factor per step, (rows,), of the fastest mode of `weights`, (rows, channels, columns)."""
    return np.asarray(abs(np.linalg.eigvals(build_companion_matrices(weights, delays))).max(1))


def build_companion_matrices(weights: FloatArray, delays: int) -> FloatArray:
    """Return the transition of the stacked deviations, (rows, delays * channels, delays * channels)."""
    row_count, channel_count, _ = weights.shape
    size = delays * channel_count
    matrices = np.tile(np.eye(size, k=-channel_count), (row_count, 1, 1))
    matrices[:, :channel_count] = weights[..., :size]
    return matrices


@attrs.frozen(kw_only=True, eq=False)
class LinearPopulation:
    """The prior of any subject's `LinearParameters`.

    An equation's coefficients are `basis @ effects`. The columns of `basis` are directions that change the standardised
    predictions by about 1, and independently of each other. The effects have independent Gaussian priors.

    Attributes:
        basis: (channels, parameters, parameters).
        mean: (channels, parameters), of the effects, with its standard errors `mean_error`.
        variance: (channels, parameters), of the effects between subjects.
        noise_covariance: (channels, channels), that of a typical subject.
        noise_weights: (channels + 1,). The number of values that each typical variance counts for in a subject's own,
            and then that number for the correlations.
        start_variance: (channels,), the mean square of a trial's first value about the subject's mean.
        unit_root_columns: (channels, parameters), 1 at the own lags of a channel that is a random walk. They sum to 1.
    """

    basis: FloatArray
    mean: FloatArray
    mean_error: FloatArray
    variance: FloatArray
    noise_covariance: FloatArray
    noise_weights: FloatArray
    start_variance: FloatArray
    unit_root_columns: FloatArray

    def validate_values(self) -> None:
        """Raise ValueError unless all variances and weights are valid."""
        if min(self.variance.min(), self.mean_error.min(), self.start_variance.min(), self.noise_weights.min() - 1) < 0:
            raise ValueError("the population's variances must not be negative, and its noise weights at least 1")
        _validate_covariance(self.noise_covariance)

    def create_parameters(self, subject_count: int) -> LinearParameters:
        """Return the parameters of `subject_count` typical subjects."""
        coefficients = np.tile(np.matvec(self.basis, self.mean), (subject_count, 1, 1))
        coefficients[..., NOISE_SPLIT:] = coefficients[..., NOISE_SPLIT:].clip(0, MAX_NOISE_COEFFICIENTS)
        return LinearParameters(coefficients, np.tile(self.noise_covariance, (subject_count, 1, 1)))


def _validate_covariance(covariance: FloatArray) -> None:
    try:
        np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError as error:
        raise ValueError("each noise covariance must be positive definite") from error
