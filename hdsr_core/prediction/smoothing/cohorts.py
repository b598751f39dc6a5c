"""The conversion of estimates at model steps into cohorts and tables with the data's units, rate and times."""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import get_args

import attrs
import numpy as np
import pandas as pd
from scipy.special import ndtri

from hdsr_core.data.bands import NO_BANDS
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.schema import make_default_names
from hdsr_core.errors import OptionError
from hdsr_core.filtering.latent.known_subjects import KnownSubjects
from hdsr_core.filtering.smoothing.estimates import Method, StepEstimates
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.smoothing.dispatch import estimate_steps
from hdsr_core.prediction.smoothing.interpolation import Moments, SampleInterpolator
from hdsr_core.prediction.smoothing.latent import LatentChunk
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.ragged import find_run_starts

MAX_CHUNK_VALUES = 1 << 19
"""The approximate number of values that are estimated at once. A subject is never divided."""


def estimate_observations(fitted: FittedModel, cohort: Cohort, method: str, level: float) -> Cohort:
    """Return the expected channels of the aligned `cohort`, with bands; see `Estimator.estimate_observations`."""
    chunks = _iterate_chunks(fitted, cohort)
    bands = np.concatenate([chunk.estimate_channels(_validate_method(method), level) for chunk in chunks], 1)
    return _attach_bands(cohort, bands)


def estimate_states(fitted: FittedModel, cohort: Cohort, method: str, level: float) -> Cohort:
    """Return the latent states of the aligned `cohort`, with bands; see `Estimator.estimate_states`."""
    chunks = _iterate_chunks(fitted, cohort)
    bands = np.concatenate([chunk.estimate_states(_validate_method(method), level) for chunk in chunks], 1)
    names = make_default_names(bands.shape[2], "z")
    states = attrs.evolve(cohort, values=bands[0], channels=names, inputs=cohort.inputs[:, :0], input_names=())
    return _attach_bands(states, bands)


def compute_log_likelihood(fitted: FittedModel, cohort: Cohort) -> pd.DataFrame:
    """Return a row for each subject of the aligned `cohort`; see `Estimator.compute_log_likelihood`."""
    index = pd.Index(cohort.subjects, name="/".join(fitted.schema.subject))
    return pd.concat([chunk.compute_log_likelihood() for chunk in _iterate_chunks(fitted, cohort)]).set_axis(index)


@attrs.frozen(eq=False)
class _Chunk:
    """The samples of some subjects, whose rows are `results`. Bands are (3, samples, size): mean, lower and upper."""

    fitted: FittedModel
    cohort: Cohort
    results: SubjectResults

    @cached_property
    def series(self) -> EncodedSeries:
        return self.fitted.preprocessor.encode(self.cohort, self.results)[0]

    @cached_property
    def subject_indices(self) -> IntArray:
        return np.repeat(np.arange(len(self.cohort)), self.cohort.lengths)

    @cached_property
    def interpolator(self) -> SampleInterpolator | None:
        """None if the steps are the samples."""
        options = self.fitted.preprocessor.options
        return SampleInterpolator.from_series(self.series, options) if options.averaging_delay else None

    def estimate_states(self, method: Method, level: float) -> FloatArray:
        """Return the bands of the latent coordinates, in model units."""
        return _compute_bands(self._estimate_moments(method, lambda at: (at.state_means, at.state_variances)), level)

    def estimate_channels(self, method: Method, level: float) -> FloatArray:
        """Return the bands of the channels, in the data's units."""
        preprocessor = self.fitted.preprocessor
        means, variances = self._estimate_moments(method, self._get_channel_moments)
        bands = _compute_bands((means, variances), level)
        if (is_log := self.fitted.log_scale.mask).any():  # the mean of a log-normal value lies above its median
            bands[0] += is_log * self.results.scale[self.subject_indices] * variances / 2
        _, seasonal_values, _ = preprocessor.standardise_samples(self.cohort, self.results)
        bands += seasonal_values
        invert_link = None
        if (link := self.fitted.link) is not None:  # the limits are those of the mean over the observation noise
            assert isinstance(self.results, LinearResults)
            spreads = np.tile(self.results.noise.observation_variance[self.subject_indices], (3, 1, 1))
            spreads[0] += variances
            invert_link = partial(link.compute_means, variances=spreads, scale=self.results.scale[self.subject_indices])
        bands = preprocessor.restore_units(bands, self.results, self.subject_indices, self.fitted.channels, invert_link)
        return np.stack([bands[0], np.minimum(bands[1], bands[0]), np.maximum(bands[2], bands[0])])

    def compute_log_likelihood(self) -> pd.DataFrame:
        """Return each subject's sum of log densities in the data's units, and the number of its terms."""
        values, _, _ = self.fitted.preprocessor.standardise_samples(self.cohort, self.results)
        if self.interpolator is None:  # the delayed copies of an embedding come last, and are no further observations
            log_densities = self._estimate_steps("predictor").log_densities[:, : values.shape[1]]
        else:
            log_densities = self._compute_sample_log_densities(values, self.interpolator)
        is_scored = ~np.isnan(values) & (self.results.is_constant == 0)[self.subject_indices]
        if self.series.observations is not None and self.fitted.link is not None:  # a heavy tail scores outliers too
            is_scored |= self.fitted.link.mask & ~np.isnan(self.series.observations[:, 0])
        log_slopes = np.log(self.results.scale)[self.subject_indices]
        log_slopes += np.where(self.fitted.log_scale.mask, self.fitted.log_scale.transform(self.cohort.values), 0)
        terms = np.where(is_scored, log_densities - log_slopes, 0)
        columns = {"log_likelihood": terms.sum(1), "observation_count": is_scored.sum(1)}
        sums = {name: np.add.reduceat(column, self.cohort.bounds[:-1]) for name, column in columns.items()}
        return pd.DataFrame(sums)

    def _compute_sample_log_densities(self, values: FloatArray, interpolator: SampleInterpolator) -> FloatArray:
        """Return the log densities of the samples `values`, given the complete steps before each, in model units."""
        predicted = self._estimate_steps("predictor")
        means, variances = interpolator.extrapolate_moments(
            self._get_channel_moments(self._estimate_steps("filter")),
            self._get_channel_moments(predicted),
            includes_sample=False,
        )
        removed_fraction = self.fitted.preprocessor.options.removed_noise_fraction
        removed_variances = removed_fraction * (self.results.white_noise_std / self.results.scale) ** 2
        variances += predicted.noise_variances[interpolator.steps, : values.shape[1]]
        variances += removed_variances[self.subject_indices]
        return np.asarray(-(np.log(2 * np.pi * variances) + (values - means) ** 2 / variances) / 2)

    def _estimate_steps(self, method: Method) -> StepEstimates:
        return estimate_steps(self.results, self.fitted, self.cohort, self.series, method)

    def _get_channel_moments(self, estimates: StepEstimates) -> Moments:
        """Return the moments of the data's channels, without the delayed copies of an embedding."""
        channel_count = len(self.fitted.channels)
        return estimates.channel_means[:, :channel_count], estimates.channel_variances[:, :channel_count]

    def _estimate_moments(self, method: Method, select: Callable[[StepEstimates], Moments]) -> Moments:
        """Return the moments that `select` picks, at the samples."""
        if self.interpolator is None:
            return select(self._estimate_steps(method))
        if method == "smoother":
            return self.interpolator.interpolate_moments(select(self._estimate_steps(method)))
        filtered = select(self._estimate_steps("filter"))
        predicted = select(self._estimate_steps("predictor"))
        return self.interpolator.extrapolate_moments(filtered, predicted, includes_sample=method == "filter")


def _iterate_chunks(fitted: FittedModel, cohort: Cohort) -> Iterator[_Chunk | LatentChunk]:
    """Yield the subjects of `cohort`, in order."""
    fitted = fitted.widen_supports(cohort)
    subject_indices = fitted.get_subject_indices(cohort)
    chunk_numbers = cohort.bounds[:-1] * len(cohort.channels) // MAX_CHUNK_VALUES
    for start, stop in itertools.pairwise([*np.flatnonzero(find_run_starts(chunk_numbers)), len(cohort)]):
        chunk = cohort.select(cohort.subjects[start:stop])
        results = fitted.own.select_rows(subject_indices[start:stop])
        if isinstance(results, LatentResults):
            yield LatentChunk(KnownSubjects(fitted, results, chunk))
            continue
        yield _Chunk(fitted, chunk, fitted.preprocessor.adapt_statistics(chunk, results))


def _validate_method(method: str) -> Method:
    methods: tuple[Method, ...] = get_args(Method.__value__)
    if method not in methods:
        raise OptionError(f"method is {method!r}.", fix=suggest_name(method, methods))
    return method


def _compute_bands(moments: Moments, level: float) -> FloatArray:
    """Return the mean and the limits of its central Gaussian interval at `level`, (3, samples, size)."""
    means, variances = moments
    half_widths = ndtri((1 + level) / 2) * np.sqrt(variances)
    return np.stack([means, means - half_widths, means + half_widths])


def _attach_bands(cohort: Cohort, bands: FloatArray) -> Cohort:
    mean, lower, upper = (attrs.evolve(cohort, values=band, notes=(), **NO_BANDS) for band in bands)
    return attrs.evolve(mean, lower=lower, upper=upper)
