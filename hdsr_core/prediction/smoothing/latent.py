"""The estimates of a latent model at each sample, in the data's units. Bands are (3, samples, size)."""

import attrs
import numpy as np
import pandas as pd
from scipy.special import ndtri

from hdsr_core.filtering.latent.known_subjects import KnownSubjects, get_latent_parts
from hdsr_core.filtering.smoothing.estimates import Method
from hdsr_core.utils.array_types import FloatArray


@attrs.frozen(eq=False)
class LatentChunk:
    """The counterpart of the other models' chunk of subjects."""

    subjects: KnownSubjects

    def estimate_states(self, method: Method, level: float) -> FloatArray:
        means, covariances = self._estimate_moments(method)
        half_widths = ndtri((1 + level) / 2) * np.sqrt(np.diagonal(covariances, 0, 1, 2))
        return np.stack([means, means - half_widths, means + half_widths])

    def estimate_channels(self, method: Method, level: float) -> FloatArray:
        """Return each channel's expected value, and the means at the limits of its predictor's interval."""
        likelihoods = get_latent_parts(self.subjects.fitted)[1].likelihoods
        bands = np.full((3, *self.subjects.cohort.values.shape), np.nan)
        for steps, channels, mean, variance, parameters in self.subjects.iterate_predictors(
            *self._estimate_moments(method)
        ):
            own = likelihoods.select(channels)
            half_width = ndtri((1 + level) / 2) * np.sqrt(variance)
            expected = own.compute_expected_value(mean, variance, parameters)
            values = [expected, *(own.compute_moments(mean + sign * half_width, parameters)[0] for sign in (-1, 1))]
            bands[:, steps, channels] = expected, np.min(values, 0), np.max(values, 0)
        return bands

    def compute_log_likelihood(self) -> pd.DataFrame:
        """Return each subject's sum of variational one-step bounds, which are exact for Gaussian channels."""
        subjects = self.subjects
        terms = subjects.smoother.compute_bounds(subjects.readouts, subjects.estimate_posterior(smooths=False))
        counts = np.concatenate([(~np.isnan(block.values)).sum(1) for block in subjects.smoother.series.blocks])
        columns = {"log_likelihood": terms, "observation_count": counts}
        return pd.DataFrame(
            {name: np.add.reduceat(column, subjects.cohort.bounds[:-1]) for name, column in columns.items()}
        )

    def _estimate_moments(self, method: Method) -> tuple[FloatArray, FloatArray]:
        posterior = self.subjects.estimate_posterior(smooths=method == "smoother")
        if method == "predictor":
            return posterior.predicted_means, posterior.extra_covariances
        return posterior.means, posterior.covariances
