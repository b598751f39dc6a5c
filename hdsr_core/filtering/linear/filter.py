"""One pass of the linear model's Kalman filter or smoother over a cohort."""

from functools import cached_property

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.filtering.linear import kernels
from hdsr_core.filtering.linear.sites import SiteBuilder
from hdsr_core.filtering.linear.smoother_kernel import run_smoother
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.channel_link import ChannelLink
from hdsr_core.modeling.linear_parameters import SLOPE, LinearParameters, build_companion_matrices
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.parallel import over_rows
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.linear_algebra import compute_square_roots

_DOUBLING_COUNT = 8
_MAX_RESET_VARIANCE = 30.0

_BASELINE_SHARES = (0.1, 2.0)
"""The range of a baseline's prior variance, relative to its predictor's. A narrow prior biases the inertia of short
series. Values that hide most of the predictor's spread turn a wide prior into a posterior that is far from Gaussian."""

_SITE_PASS_COUNTS = (4, 2)
"""The passes from the initial sites, and from given ones. They are fixed, so that subjects stay independent."""


@attrs.frozen(kw_only=True, eq=False)
class LinearFilterOutput:
    """The result of `LinearFilter.run`.

    Attributes:
        moments: (steps, 6, channels); see `run_filter`.
        correlations: (subjects, 4, channels, channels), symmetric; see `run_filter`.
        products: (subjects, channels, parameters + 1, parameters + 1), if derivatives were requested.
        final_states: (subjects, (delays + 1) * channels): the last deviations, newest first, and then the baseline.
        final_covariances: Their covariance matrices.
        cavities: Those of this pass, and `sites` those for the next; see `SiteBuilder`. Empty without a `link`.
    """

    series: EncodedSeries
    moments: FloatArray
    correlations: FloatArray
    products: FloatArray
    final_states: FloatArray
    final_covariances: FloatArray
    cavities: FloatArray
    sites: FloatArray

    @property
    def log_densities(self) -> FloatArray:
        """(steps, channels), of each value given all earlier ones; 0 where it is missing."""
        return self.moments[:, 5]

    @property
    def value_counts(self) -> FloatArray:
        """The number of scored values, (subjects, channels)."""
        return np.diagonal(self.correlations[:, 2], 0, 1, 2)

    def compute_final_state_factors(self) -> NDArray[np.float32]:
        """Return the symmetric square roots of `final_covariances`."""
        return compute_square_roots(self.final_covariances).astype(np.float32)

    def _find_scored_values(self) -> NDArray[np.bool_]:
        is_first = self.moments[:, 4] > kernels.MAX_SCORED_VARIANCE
        return np.asarray(~np.isnan(self.series.values) & self.series.loss_mask[:, None] & ~is_first)

    def compute_mean_loss(self) -> float:
        """Return the mean negative log-density of the scored values."""
        is_scored = self._find_scored_values()
        return float(-self.log_densities[is_scored].sum() / max(int(is_scored.sum()), 1))

    def compute_residuals(self) -> ResidualStatistics:
        """Return the statistics of the one-step errors at the scored steps."""
        return self.compare_predictions(self.moments[:, 0], self.series)

    def predict_values(self) -> FloatArray:
        """Return each value's expectation given the earlier steps, in the data's units. It needs a `link`."""
        series = self.series
        assert isinstance(series.link, ChannelLink) and series.observations is not None
        _, offsets, scales = series.observations.swapaxes(0, 1)
        return series.link.compute_means(offsets + scales * self.moments[:, 0], self.moments[:, 4], scales)

    def compare_predictions(self, predictions: FloatArray, targets: EncodedSeries) -> ResidualStatistics:
        """Return the statistics of the errors of `predictions` at the scored steps of `targets`, in its units."""
        is_scored = attrs.evolve(self, series=targets)._find_scored_values()
        errors = np.where(is_scored, abs(predictions - targets.values), 0)
        terms = errors**2, is_scored, errors
        return ResidualStatistics(*(np.add.reduceat(t, self.series.subject_offsets[:-1], dtype=float) for t in terms))


@attrs.frozen(eq=False)
class LinearFilter:
    """Filters `series` with a model of order `delays`. For `start_variance`, see `LinearPopulation`.

    Attributes:
        baseline_prior: The mean and variance, each (subjects, channels), of the baseline at the first step. By default
            it is diffuse, or the population's for a predictor of which a single value may tell little.
    """

    series: EncodedSeries
    delays: int
    start_variance: FloatArray
    baseline_prior: tuple[FloatArray, FloatArray] | None = None

    @cached_property
    def site_builder(self) -> SiteBuilder | None:
        link = self.series.link
        return SiteBuilder(self.series, link) if isinstance(link, ChannelLink) else None

    def run(
        self,
        parameters: LinearParameters,
        sites: FloatArray | None = None,
        *,
        derivatives: bool = False,
        smooth: bool = False,
    ) -> LinearFilterOutput:
        """Return the filter's output. With `smooth`, its filtered means and variances are those of the smoother.

        Args:
            sites: Those of an earlier output under similar parameters. They save passes.
        """
        builder = self.site_builder
        if builder is None:
            return self._run_pass(parameters, self.series.values, self.series.values[:0], derivatives, smooth)
        is_exact = not (builder.link.has_point_masses | builder.link.has_heavy_tails).any()
        pass_count = 1 if is_exact else _SITE_PASS_COUNTS[sites is not None]
        sites = builder.create_initial_sites() if sites is None else sites
        for remaining_count in reversed(range(pass_count)):
            means, variances = np.ascontiguousarray(sites.swapaxes(0, 1), np.float32)
            means = np.where(builder.is_missing, np.float32(np.nan), means)
            is_last = not remaining_count
            output = self._run_pass(parameters, means, variances, derivatives and is_last, smooth and is_last)
            sites, output.log_densities[:, builder.link.indices] = builder.compute_sites(output.cavities)
            builder.admit_shifts(sites, output.moments)
        return attrs.evolve(output, sites=sites)

    def _create_baseline_prior(self, slopes: FloatArray) -> tuple[FloatArray, FloatArray]:
        means = np.zeros((len(self.series), self.series.values.shape[1]))
        variances = np.full_like(means, kernels.DIFFUSE_BASELINE_VARIANCE)
        if (builder := self.site_builder) is not None:
            indices = builder.link.indices
            is_weak = builder.link.has_point_masses[indices]
            shares = (_BASELINE_SHARES[1] / builder.link.hidden_spreads[indices] ** 2).clip(*_BASELINE_SHARES)
            for array, marginal in zip((means, variances), builder.compute_population_prior(shares), strict=True):
                array[:, indices[is_weak]] = marginal[:, is_weak]
            # The population's prior is that of a series' mean, from which a trend moves the first step away.
            distances = builder.link.has_point_masses * slopes * self.series.lengths[:, None] / 2
            means, variances = means - distances, variances + distances**2
        return means, variances.clip(max=kernels.DIFFUSE_BASELINE_VARIANCE)

    def _run_pass(
        self,
        parameters: LinearParameters,
        values: FloatArray,
        site_variances: FloatArray,
        derivatives: bool,
        smooth: bool,
    ) -> LinearFilterOutput:
        series = self.series
        subject_count, channel_count, parameter_count = parameters.coefficients.shape
        lagged = self.delays * channel_count
        size = lagged + channel_count
        coefficients = np.array(parameters.coefficients, np.float64, order="C")
        coefficients[..., SLOPE] = parameters.slopes
        noise_factors = parameters.compute_noise_factors()
        noise = noise_factors @ noise_factors.mT
        noise_derivatives = parameters.compute_noise_derivatives()
        states = np.zeros((subject_count, size))
        covariances = np.zeros((subject_count, size, size))
        baseline = np.arange(lagged, size)
        prior = self.baseline_prior or self._create_baseline_prior(parameters.slopes)
        states[:, baseline], covariances[:, baseline, baseline] = prior
        moments = np.empty((len(series.values), 6, channel_count))
        cavities = np.ones((len(site_variances), 2, channel_count))
        correlations = np.zeros((subject_count, 4, channel_count, channel_count))
        products = np.zeros((subject_count, channel_count * derivatives, parameter_count + 1, parameter_count + 1))

        def filter_subjects(first: int, stop: int) -> None:
            rows = slice(first, stop)
            reset_covariances = self._compute_reset_covariances(parameters.select_rows(rows), noise[rows, 0])
            workspace = kernels.allocate_filter_workspace(channel_count, self.delays, parameter_count)
            for subject, reset_covariance in enumerate(reset_covariances, first):
                steps = slice(*series.subject_offsets[subject : subject + 2])
                updates = np.empty((series.lengths[subject] * smooth, 2 * channel_count, size + 2 * channel_count + 1))
                kernels.run_filter(
                    values[steps],
                    site_variances[steps],
                    series.inputs[steps],
                    series.reset_mask[steps],
                    series.loss_mask[steps],
                    coefficients[subject],
                    noise[subject],
                    reset_covariance,
                    noise_derivatives[subject],
                    states[subject],
                    covariances[subject],
                    moments[steps],
                    cavities[steps],
                    correlations[subject],
                    products[subject],
                    updates,
                    *workspace,
                )
                if smooth:
                    run_smoother(series.reset_mask[steps], coefficients[subject], updates, moments[steps])

        over_rows(filter_subjects, subject_count, 20.0 * series.values.size * size**2)
        if derivatives:
            products[..., SLOPE - 1, :] *= np.sqrt(parameters.noise_variance)[..., None]
            products[..., SLOPE - 1] *= np.sqrt(parameters.noise_variance)[..., None]
        newest = (1 - series.lengths[:, None]) % self.delays * channel_count
        order = np.hstack([(newest + np.arange(lagged)) % lagged, np.tile(baseline, (subject_count, 1))])
        covariances = np.take_along_axis(np.take_along_axis(covariances, order[..., None], 1), order[:, None], 2)
        return LinearFilterOutput(
            series=series,
            moments=moments,
            correlations=correlations + np.tril(correlations, -1).mT,
            products=products,
            final_states=np.take_along_axis(states, order, 1),
            final_covariances=covariances,
            cavities=cavities,
            sites=cavities[:0],
        )

    def _compute_reset_covariances(self, parameters: LinearParameters, process_covariance: FloatArray) -> FloatArray:
        """Return the stationary covariance of the stacked deviations, by doubling the steps over which noise adds up.

        It stops early for dynamics that grow, and is raised if trials start far outside it.
        """
        power = build_companion_matrices(parameters.coefficients, self.delays)
        channel_count = process_covariance.shape[1]
        covariance = np.zeros_like(power)
        covariance[:, :channel_count, :channel_count] = process_covariance
        for doubling in range(_DOUBLING_COUNT):
            is_active = abs(power).max((1, 2)) > 1e-4
            is_active &= (covariance.max((1, 2)) < _MAX_RESET_VARIANCE) | (2**doubling < self.delays)
            if not is_active.any():
                break
            power *= is_active[:, None, None]
            covariance += power @ covariance @ power.mT
            power = power @ power
        excess = (self.start_variance - 2 * np.diagonal(covariance, 0, 1, 2)[:, :channel_count]).clip(0)
        covariance += np.tile(excess[..., None] * np.eye(channel_count), (self.delays, self.delays))
        return np.asarray((covariance + covariance.mT) / 2)


def measure_start_variance(series: EncodedSeries) -> FloatArray:
    """Return `LinearPopulation.start_variance`."""
    starts = series.subtract_means(series).values[series.reset_mask]
    return np.asarray(np.nansum(np.square(starts, dtype=float), 0) / (~np.isnan(starts)).sum(0).clip(1))
