"""The Gaussian sites that stand for likelihoods in the linear filter, by assumed density filtering.

A site gives the predictor the mean and variance that the value itself would, given the *cavity*: the predictor's
distribution under all earlier values. A pass of the filter yields cavities, and those yield the sites of the next pass.
"""

from functools import cached_property

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.modeling.channel_link import ChannelLink
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray

_MAX_SITE_VARIANCE = 1e4
"""Relative to the cavity's. A site that would widen the cavity has this variance."""

_MIN_SHIFT_SIZE = 3.0
"""Two consecutive errors of one sign and this many standard deviations are a shift, which no heavy tail may explain."""

_MAX_PARAMETER_STEPS = 8192
_PARAMETER_DAMPING = 0.6
"""The noise variances take a step at the same time, which may explain the same errors."""


@attrs.frozen(eq=False)
class SiteBuilder:
    """Computes the sites of `series`, which has a `link`. Arrays are in model units.

    Sites and cavities are (steps, 2, channels): a mean and a variance. A channel without a likelihood is its own site.
    """

    series: EncodedSeries
    link: ChannelLink

    @cached_property
    def _observations(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The values on the support, the offsets and the scales, each (steps, `link.indices`)."""
        assert self.series.observations is not None
        values, offsets, scales = self.series.observations.swapaxes(0, 1)
        return self.link.select_values(values), offsets[:, self.link.indices], scales[:, self.link.indices]

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        """(steps, channels), True where a value has no site, and any entry for it is to be ignored."""
        is_missing = np.isnan(self.series.values)
        is_missing[:, self.link.indices] = np.isnan(self._observations[0])
        return np.asarray(is_missing)

    @cached_property
    def _subject_units(self) -> tuple[FloatArray, FloatArray]:
        """The offsets, averaged over the season, and the scales, each (subjects, `link.indices`)."""
        _, offsets, scales = self._observations
        starts = self.series.subject_offsets[:-1]
        return np.add.reduceat(offsets, starts) / self.series.lengths[:, None], scales[starts]

    def compute_population_prior(self, share: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return a mean and a variance, (subjects, `link.indices`): the population's, with `share` of its variance.

        The variance is at least the squared distance of a subject's mean from the population's.
        """
        link = self.link
        offsets, scales = self._subject_units
        counts, means = self.series.moments[:2, :, link.indices]
        distances = (offsets + scales * means - link.value_locations) * link.hidden_spreads[link.indices]
        variances = np.where(counts > 0, np.maximum(share * link.spreads**2, distances**2), link.spreads**2)
        return (link.locations - offsets) / scales, variances / scales**2

    def create_initial_sites(self) -> FloatArray:
        """Return the sites under the population's prior. Those of outliers have next to no weight."""
        cavities = np.ones((len(self.series.values), 2, self.link.channel_count))
        cavities[..., self.link.indices] = np.stack(self.compute_population_prior(1), 1)[self.series.subject_indices]
        sites = self.compute_sites(cavities)[0]
        is_outlier = np.isnan(self.series.values) & ~self.is_missing
        sites[:, 0][is_outlier], sites[:, 1][is_outlier] = 0, _MAX_SITE_VARIANCE
        return sites

    def compute_sites(self, cavities: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the sites, and the log-probabilities of the values in model units, (steps, `link.indices`)."""
        values, offsets, scales = self._observations
        indices = self.link.indices
        means, variances = self._to_predictors(cavities, slice(None))
        likelihoods = attrs.evolve(self.link.likelihoods, noise_factors=scales)
        log_probabilities, *posterior = likelihoods.compute_predictive(values, means, variances, self.link.parameters)
        shares = (1 - posterior[1] / variances).clip(1 / _MAX_SITE_VARIANCE, 1)
        site_means = np.where(np.isnan(values), np.nan, means + (posterior[0] - means) / shares)
        sites = np.stack([self.series.values, np.zeros_like(self.series.values)], 1)
        sites[:, 0, indices] = (site_means - offsets) / scales
        sites[:, 1, indices] = variances * (1 / shares - 1) / scales**2
        return sites, np.where(np.isnan(values), 0, log_probabilities + np.log(scales))

    def admit_shifts(self, sites: FloatArray, moments: FloatArray) -> None:
        """Make the `sites` of shifts exact, in place, so that the filter follows them. `moments` are the filter's.

        A heavy tail would reject every value after a lasting jump. A jump at the last step may be the start of one.
        """
        if not self.link.has_heavy_tails.any():
            return
        assert self.series.observations is not None
        values, offsets, scales = self.series.observations.swapaxes(0, 1)
        errors = ((self.link.transform(values) - offsets) / scales - moments[:, 0]) / np.sqrt(moments[:, 4])
        signs = np.sign(errors) * (abs(errors) > _MIN_SHIFT_SIZE)
        is_shift = signs * np.roll(signs, 1, 0) * ~self.series.reset_mask[:, None] > 0
        last_steps = self.series.subject_offsets[1:] - 1
        is_shift[last_steps] = abs(signs[last_steps]) > 0
        is_shift &= self.link.has_heavy_tails & ~np.isnan(self.series.values)
        sites[:, 0][is_shift], sites[:, 1][is_shift] = self.series.values[is_shift], 0

    def update_parameters(self, cavities: FloatArray) -> FloatArray:
        """Return likelihood parameters under which the values are more probable, given `cavities`."""
        steps = np.flatnonzero(self.series.loss_mask)
        steps = steps[:: 1 + len(steps) // _MAX_PARAMETER_STEPS]
        values, _, scales = self._observations
        likelihoods = attrs.evolve(self.link.likelihoods, noise_factors=scales[steps])
        parameters = self.link.parameters
        proposed = likelihoods.maximise_predictive(values[steps], *self._to_predictors(cavities, steps), parameters)
        return parameters + _PARAMETER_DAMPING * (proposed - parameters)

    def _to_predictors(self, cavities: FloatArray, steps: slice | np.ndarray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of the unstandardised predictors at `steps`."""
        _, offsets, scales = (array[steps] for array in self._observations)
        means, variances = cavities[steps][..., self.link.indices].swapaxes(0, 1)
        return offsets + scales * means, scales**2 * variances
