"""The transformation from samples in data units to steps in model units, and its inverse."""

import math
import warnings
from collections.abc import Callable

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import fill_missing_inputs
from hdsr_core.data.support import Support
from hdsr_core.errors import DataError
from hdsr_core.preprocessing import kernels
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.exact_times import encode_intervals, find_event_inputs, validate_exact_time_options
from hdsr_core.preprocessing.link import Link
from hdsr_core.preprocessing.log_scale import LogScale
from hdsr_core.preprocessing.options import Preprocess, ResolvedPreprocess
from hdsr_core.preprocessing.outliers import compute_outlier_thresholds, estimate_rating_scale_width
from hdsr_core.preprocessing.subject_table import SubjectStatistics
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import find_run_starts, index_within_runs

type LinkInverse = Callable[[FloatArray], FloatArray]
"""Turns predictors, (..., channels), into values: their means, or draws."""

MAX_AMPLITUDE_RATIO = 8.0
"""A subject whose amplitude differs from the median by more than this factor is scaled separately under "cohort"."""


def _compute_positive_median(values: FloatArray) -> FloatArray:
    """Return the median over subjects of the positive `values`, (channels,); NaN for a channel without any."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmedian(np.where(values > 0, values, np.nan), axis=0))


def _compute_amplitude(std: FloatArray, count: FloatArray, reference_std: FloatArray) -> FloatArray:
    """Return the root mean square of `std / reference_std` over each subject's channels, (subjects,).

    With fewer than 20 observations, it is shrunk towards 1.
    """
    pseudocount = np.maximum(20 - count.sum(1), 0)
    squared_sums = (count * (std / reference_std) ** 2).sum(1)
    return np.asarray(np.sqrt((squared_sums + pseudocount) / (count.sum(1) + pseudocount)))


def copy_validated_values(cohort: Cohort, options: Preprocess) -> FloatArray:
    """Return a float64 copy of `cohort.values`, after `trim_zeros`. Raise DataError outside `bounds`."""
    values = np.array(cohort.values, np.float64, order="C")
    low, high = options.get_channel_bounds(cohort.channels)
    if options.trim_zeros:
        kernels.mask_leading_zeros(values, cohort.bounds.copy())
    is_outside = np.isinf(values) if options.bounds is None else np.isinf(values) | (values < low) | (values > high)
    if is_outside.any():
        sample, channel = np.argwhere(is_outside)[0]
        subject = cohort.subjects[cohort.bounds.searchsorted(sample, "right") - 1]
        raise DataError(
            f"The value {values[sample, channel]:g} lies outside its channel's bounds, "
            f"{low[channel]:g} to {high[channel]:g}.",
            where=f"subject {subject!r}, {cohort.channels[channel]!r}",
            fix="widen `bounds`, or mark such values as missing.",
        )
    return values


def _transform_values(cohort: Cohort, options: Preprocess, link: Link | None) -> FloatArray:
    """Return `copy_validated_values`, after `log` and `link`."""
    values = LogScale.from_options(options, cohort.channels).transform(copy_validated_values(cohort, options))
    return values if link is None else link.transform(values)


def _select_amplitude_counts(count: FloatArray, link: Link | None) -> FloatArray:
    """Return `count`, (subjects, channels), with zeros for the channels that say nothing about an amplitude."""
    return count if link is None else count * ~link.has_point_masses


def _compute_phases(cohort: Cohort, period: int) -> IntArray:
    """Return each sample's index within a season of `period` samples, (samples,)."""
    return cohort.schema.to_sample_indices(cohort.times) % period


def _find_block_starts(reset_mask: NDArray[np.bool_], stride: int) -> IntArray:
    """Return the first sample of each block of `stride` samples, (blocks,).

    Blocks are aligned with the end of their trial, so that a forecast starts from a complete block.
    """
    samples_to_end = index_within_runs(np.roll(reset_mask, -1)[::-1])[::-1]
    return np.flatnonzero(reset_mask | (samples_to_end % stride == stride - 1))


def compute_block_means(values: FloatArray, block_starts: IntArray) -> FloatArray:
    """Return the means of the observed `values`, along the first axis, in the blocks that begin at `block_starts`."""
    observed = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(np.where(observed, values, 0), block_starts)
        return np.asarray(sums / np.add.reduceat(observed, block_starts, dtype=int))


@attrs.frozen(kw_only=True, eq=False)
class Preprocessor:
    """The cohort-level parameters of preprocessing. `compute_subject_statistics` returns those of each subject.

    Attributes:
        options: The resolved options.
        mean: (channels,), the mean over all subjects.
        pooled_std: (channels,), the standard deviation about `mean`, over all subjects.
        within_subject_std: (channels,), the median over subjects of their standard deviation.
        typical_range: (channels,), the median width of the subjects' central ranges; at least half of a rating scale.
        input_mean: (inputs,), the mean of the inputs.
        input_std: (inputs,), their standard deviation, or 1 for a constant input.
        link: That of the channels' likelihoods, if there are any. All statistics are then those of the predictors.
        supports: The support of each channel, to which results are confined; empty if none was detected.
    """

    options: ResolvedPreprocess
    mean: FloatArray
    pooled_std: FloatArray
    within_subject_std: FloatArray
    typical_range: FloatArray
    input_mean: FloatArray
    input_std: FloatArray
    link: Link | None = None
    supports: tuple[Support, ...] = ()

    @classmethod
    def fit(cls, cohort: Cohort, options: Preprocess, link: Link | None = None) -> Preprocessor:
        """Return the preprocessor for `cohort`. Options that are None get the defaults of `ResolvedPreprocess`.

        Raises:
            DataError: If a value is out of bounds, no series varies, or a channel is never observed.
        """
        values = _transform_values(cohort, options, link)
        offsets = cohort.bounds.copy()
        central_range = kernels.compute_central_range(values, offsets)
        median_range = np.nan_to_num(_compute_positive_median(central_range[:, 1] - central_range[:, 0]), nan=np.inf)
        scale_widths = [
            estimate_rating_scale_width(column, 2 * width) for column, width in zip(values.T, median_range, strict=True)
        ]
        typical_range = np.maximum(median_range, np.array(scale_widths) / 2)
        thresholds = compute_outlier_thresholds(values, offsets, central_range, typical_range, options, link)
        kernels.mask_outliers(values, offsets, central_range, thresholds, False)

        count, subject_mean, subject_std, _ = kernels.compute_moments(values, offsets)
        median_std = _compute_positive_median(subject_std)
        if np.isnan(median_std).all():
            raise DataError(
                "No series varies, so there are no dynamics to learn.",
                fix="give at least one subject several different values; `hdsr inspect` shows what was read.",
            )
        if not count.any(0).all():
            name = cohort.channels[int(np.argmin(count.any(0)))]
            raise DataError(f"The channel {name!r} is never observed.", fix="exclude it with `channels`.")

        amplitude = _compute_amplitude(
            subject_std, _select_amplitude_counts(count, link), np.nan_to_num(median_std, nan=1)
        )
        inlier_count = count * (abs(np.log(amplitude.clip(1e-30))) < math.log(MAX_AMPLITUDE_RATIO))[:, None]
        weights = np.where(inlier_count.any(0), inlier_count, count)
        mean = np.average(subject_mean, 0, weights)
        pooled_std = np.sqrt(np.average(subject_std**2 + (subject_mean - mean) ** 2, 0, weights))
        pooled_std = np.where(pooled_std > 1e-12 * abs(mean), pooled_std, 1)
        inputs = np.array(cohort.inputs, np.float64, order="C")
        _, input_mean, input_std, _ = kernels.compute_moments(inputs, offsets[[0, -1]])[:, 0]
        for index in find_event_inputs(cohort):  # an impulse is 0 between events, and about 1 at one
            input_mean[index] = 0
            event_count = int((abs(inputs[:, index]) > 0).sum())
            input_std[index] = np.sqrt(np.nansum(inputs[:, index] ** 2) / max(event_count, 1))
        hidden_spread = 1 if link is None else link.hidden_spreads
        return cls(
            options=options.to_resolved(),
            mean=mean,
            pooled_std=pooled_std * hidden_spread,
            within_subject_std=np.where(np.isnan(median_std), pooled_std, median_std) * hidden_spread,
            typical_range=typical_range,
            input_mean=input_mean,
            input_std=np.where(input_std > 0, input_std, 1),
            link=link,
        )

    def compute_subject_statistics(self, cohort: Cohort) -> SubjectStatistics:
        """Return the preprocessing parameters of each subject. They do not depend on the other subjects in `cohort`."""
        options = self.options
        values = _transform_values(cohort, options, self.link)
        offsets = cohort.bounds.copy()
        central_range = kernels.compute_central_range(values, offsets)
        thresholds = compute_outlier_thresholds(values, offsets, central_range, self.typical_range, options, self.link)
        outlier_count = kernels.mask_outliers(values, offsets, central_range, thresholds, False)[0].sum(1)
        count, mean, std, white_noise_std = kernels.compute_moments(values, offsets)
        mean = np.where(count > 0, mean, self.mean)
        amplitude = _compute_amplitude(std, _select_amplitude_counts(count, self.link), self.within_subject_std)[
            :, None
        ]
        amplitude = np.where(amplitude > 0, amplitude, 1)

        offset = mean
        scale = amplitude * self.within_subject_std
        if options.standardise in ("cohort", "pooled"):
            is_out_of_scale = abs(np.log(amplitude)) > math.log(MAX_AMPLITUDE_RATIO)
            is_out_of_scale &= (amplitude > 1) | (options.standardise == "cohort")
            offset = np.where(is_out_of_scale, offset, self.mean)
            scale = np.where(is_out_of_scale, scale, self.pooled_std)
        elif options.standardise == "subject":
            scale = np.where(std > 0, std, scale)
        elif options.standardise == "none":
            offset = np.zeros_like(offset)
            scale = np.ones_like(scale)
        statistics = SubjectStatistics(
            offset=offset,
            scale=scale,
            central_range=central_range,
            outlier_threshold=thresholds,
            outlier_count=outlier_count,
            is_constant=1.0 * ((std == 0) & (count >= 10) & (self.link is None or ~self.link.mask)),
            white_noise_std=white_noise_std,
            mean=mean,
            std=std,
            amplitude=amplitude[:, 0],
            observation_count=count,
            seasonal_profile=np.zeros((len(cohort), options.phase_count, len(cohort.channels))),
        )
        if options.season:  # one pass over the data initializes the moving average with the subject's seasonal cycle
            return attrs.evolve(statistics, seasonal_profile=self.encode(cohort, statistics)[1])
        return statistics

    def standardise_samples(
        self, cohort: Cohort, statistics: SubjectStatistics
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Apply the steps that keep the data's samples apart: mask outliers, standardise, and subtract the season.

        Returns:
            The values, (samples, channels); the season that was subtracted, broadcastable to that shape; and the final
            seasonal profiles, (subjects, phases, channels).
        """
        options = self.options
        values = _transform_values(cohort, options, self.link)
        offsets = cohort.bounds.copy()
        kernels.mask_outliers(
            values, offsets, np.array(statistics.central_range), np.array(statistics.outlier_threshold), True
        )
        values -= np.repeat(statistics.offset, cohort.lengths, 0)
        values /= np.repeat(statistics.scale, cohort.lengths, 0)
        profile = statistics.seasonal_profile.copy()
        if not options.season:
            return values, np.zeros(1), profile
        values *= self._season_gains
        seasonal_values = kernels.subtract_season(values, offsets, _compute_phases(cohort, options.season), profile)
        return values / self._season_gains, seasonal_values, profile

    @property
    def _season_gains(self) -> FloatArray | float:
        """The amplitude of each channel's season in its predictor, relative to that in the link of its values."""
        return 1.0 if self.link is None else np.where(self.link.has_heavy_tails, 1, self.link.hidden_spreads)

    def encode(self, cohort: Cohort, statistics: SubjectStatistics) -> tuple[EncodedSeries, FloatArray]:
        """Return `cohort` in model units, and the final seasonal profiles, (subjects, phases, channels)."""
        options = self.options
        validate_exact_time_options(cohort, options)
        values, seasonal_values, profile = self.standardise_samples(cohort, statistics)
        offsets = cohort.bounds.copy()

        segment_resets = find_run_starts(cohort.owners, cohort.trials) | (not options.bridge)
        reset_mask = np.zeros(len(values) + 1, bool)  # an empty last segment starts one past the last sample
        reset_mask[cohort.offsets[:-1][segment_resets]] = True
        intervals, reset_mask = encode_intervals(cohort, reset_mask[:-1])
        inputs = self.encode_inputs(fill_missing_inputs(cohort).inputs)
        if options.input_lag:
            inputs = np.where(reset_mask[:, None], inputs, np.roll(inputs, 1, 0))
        if options.smooth:
            values = kernels.smooth_causally(values, reset_mask, options.smoothing_weights)

        source_indices = np.arange(len(values))
        if options.stride > 1:
            block_starts = _find_block_starts(reset_mask, options.stride)
            source_indices = np.append(block_starts[1:], len(values)) - 1
            values = compute_block_means(values, block_starts)
            inputs = compute_block_means(inputs, block_starts)
            reset_mask = reset_mask[block_starts]
            offsets = block_starts.searchsorted(offsets)
        if options.embed > 1:
            steps = np.arange(len(values))
            steps_since_reset = index_within_runs(reset_mask)
            lags = range(0, options.embed * options.lag, options.lag)
            values = np.hstack([values[steps - np.minimum(steps_since_reset, lag)] for lag in lags])
        series = EncodedSeries(
            values=np.ascontiguousarray(values, np.float32),
            inputs=np.ascontiguousarray(inputs, np.float32),
            subject_offsets=offsets,
            reset_mask=reset_mask,
            loss_mask=~reset_mask,
            source_indices=source_indices,
            intervals=intervals,
            event_inputs=find_event_inputs(cohort),
        )
        if self.link is not None:  # a link excludes the options that merge samples
            offset, scale = (np.repeat(each, cohort.lengths, 0) for each in (statistics.offset, statistics.scale))
            observations = copy_validated_values(cohort, options), offset + scale * seasonal_values, scale
            series = attrs.evolve(series, link=self.link, observations=np.stack(observations, 1))
        return series, profile

    def adapt_statistics[Table: SubjectStatistics](self, cohort: Cohort, statistics: Table) -> Table:
        """Return the stored `statistics` of the subjects in `cohort`, adapted to its new samples.

        A channel stays constant only if the new samples have its value. Their time origin may differ from that of
        training, so a seasonal profile is shifted to the phase that fits them best, if that lowers the squared error by
        over 30% and they cover a period.
        """
        values = _transform_values(cohort, self.options, self.link)
        count, mean, std, _ = kernels.compute_moments(values, cohort.bounds.copy())
        is_unchanged = (count == 0) | ((std == 0) & (mean == statistics.mean))
        statistics = attrs.evolve(statistics, is_constant=statistics.is_constant * is_unchanged)
        period = self.options.season
        if not period:
            return statistics

        subject_indices = np.repeat(np.arange(len(cohort)), cohort.lengths)
        profile = statistics.seasonal_profile
        values = (values - np.where(count > 0, mean, 0)[subject_indices]) / statistics.scale[subject_indices]
        values *= self._season_gains
        sums_and_counts = np.zeros((2, *profile.shape))
        for total, term in zip(sums_and_counts, (np.nan_to_num(values), ~np.isnan(values)), strict=True):
            np.add.at(total, (subject_indices, _compute_phases(cohort, period)), term)
        # The squared error at every shift, (subjects, period), is a circular cross-correlation plus a constant.
        centred = profile - profile.mean(1, keepdims=True)
        spectra = np.fft.rfft(sums_and_counts, axis=2).conj() * np.fft.rfft([-2 * centred, centred**2], axis=2)
        errors = np.fft.irfft(spectra.sum((0, 3)), period)
        errors += np.bincount(subject_indices, np.nansum(values**2, 1), len(cohort))[:, None]
        shifts = np.where((errors.min(1) < 0.7 * errors[:, 0]) & (cohort.lengths >= period), errors.argmin(1), 0)
        phase_indices = (np.arange(period) + shifts[:, None]) % period
        return attrs.evolve(statistics, seasonal_profile=np.take_along_axis(profile, phase_indices[..., None], 1))

    def get_final_times_and_inputs(self, cohort: Cohort) -> tuple[FloatArray, FloatArray]:
        """Return the time, (subjects,), and the inputs, (subjects, inputs), of each subject's last sample."""
        last_indices = cohort.bounds[1:] - 1
        return cohort.compute_times(last_indices), np.asarray(
            fill_missing_inputs(cohort).inputs[last_indices], np.float64
        )

    def encode_inputs(self, inputs: FloatArray) -> FloatArray:
        """Return `inputs`, (..., inputs), standardised."""
        return np.asarray((inputs - self.input_mean) / self.input_std)

    def encode_samples(self, samples: FloatArray, statistics: SubjectStatistics, phases: IntArray) -> FloatArray:
        """Return one sample per subject as a model step, (subjects, embed * channels).

        Args:
            samples: (subjects, channels), in data units, after `FittedModel.transform_values`.
            statistics: One row per subject.
            phases: (subjects,), the seasonal phase of each sample.
        """
        profile = statistics.seasonal_profile
        seasonal_values = profile[np.arange(len(samples)), phases % profile.shape[1]]
        return np.tile((samples - statistics.offset) / statistics.scale - seasonal_values, self.options.embed)

    def decode(
        self,
        values: FloatArray,
        statistics: SubjectStatistics,
        phases: IntArray,
        channels: tuple[str, ...],
        invert_link: LinkInverse | None = None,
    ) -> FloatArray:
        """Return `values` in data units; see `restore_units`.

        Args:
            values: (subjects, samples, channels), in model units and at the data's sampling rate.
            statistics: One row per subject.
            phases: (subjects,), the seasonal phase of each subject's first sample.
            channels: The channel names, to which `options.bounds` refers.
        """
        if self.options.season:
            phase_indices = (phases[:, None] + np.arange(values.shape[-2])) % self.options.season
            values = values + np.take_along_axis(statistics.seasonal_profile, phase_indices[..., None], 1)
        return self.restore_units(values, statistics, np.arange(len(statistics))[:, None], channels, invert_link)

    def restore_units(
        self,
        values: FloatArray,
        statistics: SubjectStatistics,
        subject_indices: IntArray,
        channels: tuple[str, ...],
        invert_link: LinkInverse | None = None,
    ) -> FloatArray:
        """Return standardised `values`, (..., channels), in data units, clipped to `options.bounds` and `supports`.

        Args:
            subject_indices: Each sample's row in `statistics`, broadcastable to `values.shape[:-1]`.
            invert_link: Required if there is a `link`.
        """
        values = values * np.where(statistics.is_constant, 0, statistics.scale)[subject_indices]
        values += np.where(statistics.is_constant, statistics.mean, statistics.offset)[subject_indices]
        values = LogScale.from_options(self.options, channels).invert(values)
        if self.link is not None:
            assert invert_link is not None
            values = invert_link(values)
        if self.supports:
            values = values.clip(*np.array([(support.lower, support.upper) for support in self.supports]).T)
        return values if self.options.bounds is None else values.clip(*self.options.get_channel_bounds(channels))

    def round_values(self, values: FloatArray) -> FloatArray:
        """Move the discrete channels of `values`, (..., channels), to their nearest levels in place, and return it."""
        for index, support in enumerate(self.supports):
            if support.step:
                values[..., index] = support.project(values[..., index])
        return values
