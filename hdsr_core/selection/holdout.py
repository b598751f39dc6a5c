"""The split of each series into training, validation and test samples, and the scores on the last two.

The validation samples compare candidates. The test samples, which come last and affect no choice, compare the selected
candidate with a linear baseline.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.filter import compute_forecast_errors, compute_one_step_errors
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.autoregression import Autoregression, fit_baselines
from hdsr_core.modeling.channel_likelihoods import LikelihoodRequest
from hdsr_core.modeling.config import MAX_NARROW_CHANNELS
from hdsr_core.modeling.factor_autoregression import FactorAutoregression, fit_factor_baselines
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.modeling.hierarchical_model import compute_state_bound
from hdsr_core.modeling.interval_regression import IntervalRegression, fit_interval_baselines
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.runtime.parallel import parallel_map
from hdsr_core.training.initialization import TrainingData
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.ragged import concatenate_ranges

HOLDOUT_FRACTION = 0.12
"""The fraction of each subject's samples that is held out for validation, and again for the test."""

_MIN_HOLDOUT_VALUES = 20
"""With fewer observed validation or test values, candidates are neither compared nor tested."""

_MIN_ERROR_BLOCKS = 12
"""With fewer subjects, their scored steps are divided into at least this many blocks for a standard error."""

type Baseline = Autoregression | FactorAutoregression | IntervalRegression

type ErrorFunction = Callable[[EncodedSeries], ResidualStatistics]
"""Returns the statistics of a model's residuals at the scored steps of a series."""


@attrs.frozen(kw_only=True, eq=False)
class HoldoutSplit:
    """A cohort under one set of preprocessing options, split in time.

    Attributes:
        training: The training samples, to which the preprocessor is fitted.
        validation: The full series, scored on the validation samples only.
        test: The full series, scored on the test samples only.
    """

    training: TrainingData
    validation: EncodedSeries
    test: EncodedSeries

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, options: Preprocess, likelihoods: LikelihoodRequest | None = None
    ) -> HoldoutSplit:
        """Return the split of `cohort`, preprocessed with `options` and adapted `likelihoods`."""
        development_cohort = cohort.split(HOLDOUT_FRACTION)[0]
        training_cohort = development_cohort.split(HOLDOUT_FRACTION / (1 - HOLDOUT_FRACTION))[0]
        training = TrainingData.from_cohort(training_cohort, options, likelihoods)
        series, _ = training.preprocessor.encode(cohort, training.subject_statistics)
        subject_indices = series.subject_indices
        sample_indices = series.source_indices - cohort.bounds[subject_indices]
        is_test: NDArray[np.bool_] = sample_indices >= development_cohort.lengths[subject_indices]
        # Without the first step of each segment, the validation steps are the same with and without `bridge`.
        is_segment_start = np.isin(series.source_indices, cohort.offsets)
        is_validation = ~is_segment_start & ~is_test & (sample_indices >= training_cohort.lengths[subject_indices])
        return cls(
            training=training,
            validation=series.restrict_loss_mask(is_validation),
            test=series.restrict_loss_mask(is_test),
        )

    @cached_property
    def has_enough_values(self) -> bool:
        return all(
            (~np.isnan(series.values[series.loss_mask])).sum() >= _MIN_HOLDOUT_VALUES
            for series in (self.validation, self.test)
        )

    @cached_property
    def can_validate_attractor(self) -> bool:
        """Whether there are enough held-out values, and 99% of the validation values lie within the state bound.

        Series that keep growing past their training samples show a transient, from which no attractor follows.
        """
        values = abs(self.validation.values[self.validation.loss_mask])
        state_bound = compute_state_bound(self.training.base_problem.radius, np.zeros(1))
        is_bounded = bool((values > state_bound).sum() <= 0.01 * (values >= 0).sum())
        return self.has_enough_values and is_bounded and not self.growing_channels

    @cached_property
    def growing_channels(self) -> tuple[int, ...]:
        """The channels in which most validation values are farther from the subject's mean than any training value."""
        series = self.training.series
        deviations = abs(series.subtract_means(series).values)
        limits = np.fmax.reduceat(deviations, series.subject_offsets[:-1])
        is_scored = self.validation.loss_mask
        excess = abs(self.validation.subtract_means(series).values[is_scored])
        excess -= limits[self.validation.subject_indices[is_scored]]
        return tuple(np.flatnonzero((excess > 0).sum(0) > (excess <= 0).sum(0)).tolist())

    @cached_property
    def ranked_baselines(self) -> list[tuple[float, Baseline]]:
        """The validation score of each linear baseline, with that baseline, from the lowest score up."""
        training_series = self.training.series
        max_values = max(20_000, 150 * training_series.values.shape[1])
        validation_series = self.validation.subsample_loss_mask(max_values).subtract_means(training_series)
        baselines = _fit_suitable_baselines(training_series.subtract_means(training_series))
        errors = parallel_map(lambda baseline: baseline.compute_one_step_errors(validation_series), baselines)
        return sorted(zip(map(self.compute_log_mse, errors), baselines, strict=True), key=lambda pair: pair[0])

    @property
    def best_baseline_score(self) -> float:
        return self.ranked_baselines[0][0]

    @property
    def horizon(self) -> int:
        """The steps of a multi-step score: two time scales."""
        return min(round(2 * self.training.base_problem.timescale) - 1, 64)

    def compute_validation_score(self, loop: TrainingLoop, horizon: int = 1) -> float:
        """Return the mean over subjects of the log validation MSE of predictions up to `horizon` steps ahead."""
        return self.compute_log_mse(compute_loop_errors(loop, self.validation, horizon))

    def compute_baseline_errors(self, series: EncodedSeries) -> ResidualStatistics:
        """Return the statistics of the best baseline's one-step errors on the scored steps of `series`."""
        return self.ranked_baselines[0][1].compute_one_step_errors(series.subtract_means(self.training.series))

    def compare_errors(
        self, compute_errors: ErrorFunction, rival: tuple[str, ErrorFunction] | None = None
    ) -> HoldoutResult:
        """Return the one-step test MSE of a model, that of the best baseline, and their difference's standard error.

        Args:
            rival: The name and the errors of a further baseline.
        """
        name = self.ranked_baselines[0][1].name
        compute_baseline_errors: ErrorFunction = self.compute_baseline_errors
        if rival is not None:
            rival_score, score = (
                self.compute_log_mse(each(self.validation)) for each in (rival[1], compute_baseline_errors)
            )
            if rival_score < score:
                name, compute_baseline_errors = rival
        model_sums, counts = self.sum_block_errors(compute_errors, self.test)
        baseline_sums, _ = self.sum_block_errors(compute_baseline_errors, self.test)
        total_count = max(int(counts.sum()), 1)
        return HoldoutResult(
            error=float(model_sums.sum() / total_count),
            baseline_error=float(baseline_sums.sum() / total_count),
            uncertainty=compute_block_standard_error(model_sums - baseline_sums, counts),
            baseline=name,
            samples=total_count,
        )

    def sum_block_errors(self, compute_errors: ErrorFunction, series: EncodedSeries) -> tuple[FloatArray, FloatArray]:
        """Return the sum of squared standardised errors and their count, both (blocks per subject, subjects).

        A block is a subject or, if there are fewer than `_MIN_ERROR_BLOCKS`, a range of its consecutive scored steps.
        """
        steps = np.flatnonzero(series.loss_mask)
        step_counts = np.diff(steps.searchsorted(series.subject_offsets))
        block_count = math.ceil(_MIN_ERROR_BLOCKS / max(int(np.count_nonzero(step_counts)), 1))
        block_indices = np.full(len(series.loss_mask), -1)
        block_indices[steps] = concatenate_ranges(0, step_counts) * block_count // np.repeat(step_counts, step_counts)
        blocks = (series.restrict_loss_mask(block_indices == index) for index in range(block_count))
        sums, counts = np.stack([self._sum_standardised_errors(compute_errors(block)) for block in blocks], 1)
        return sums, counts

    def _sum_standardised_errors(self, errors: ResidualStatistics) -> tuple[FloatArray, FloatArray]:
        """Return the sum of squared errors, in units of each channel's pooled variance, and their count, by subject."""
        factors = (self.training.subject_statistics.scale / self.training.preprocessor.pooled_std) ** 2
        channels = slice(factors.shape[1])  # without the lagged copies of a delay embedding
        return (errors.squared_sums[:, channels] * factors).sum(1), errors.counts[:, channels].sum(1)

    def compute_log_mse(self, errors: ResidualStatistics) -> float:
        """Return the count-weighted mean of the subjects' log MSE. The log keeps high-variance ones from dominating."""
        squared_sums, counts = self._sum_standardised_errors(errors)
        if not counts.any():
            return np.inf
        mse = squared_sums[counts > 0] / counts[counts > 0]
        return float(np.average(np.log(mse + 0.02 * np.median(mse) + 1e-30), weights=counts[counts > 0]))


def compute_block_standard_error(sums: FloatArray, counts: FloatArray) -> float:
    """Return the cluster-robust standard error of `sums.sum() / counts.sum()`, for independent blocks.

    It is scaled by the ratio of Student's and the normal 97.5% quantile, so that 1.96 times it is a 95% interval.
    """
    from scipy.special import ndtri, stdtrit

    total_count = max(float(counts.sum()), 1)
    shares = counts / total_count
    residuals = (sums - shares * sums.sum()) / total_count
    # A large block pulls the mean towards itself, which shrinks its residual and lowers the degrees of freedom.
    variance = (residuals**2 / (1 - shares).clip(1e-3)).sum()
    degrees_of_freedom = max(1 / max((shares**2).sum(), 1e-12) - 1, 1)
    return float(np.sqrt(variance) * stdtrit(degrees_of_freedom, 0.975) / ndtri(0.975))


def _fit_suitable_baselines(series: EncodedSeries) -> Sequence[Baseline]:
    """Return the linear baselines for the sampling and the channel count of the centred `series`."""
    if series.intervals is not None:
        return fit_interval_baselines(series)
    return fit_factor_baselines(series) if series.values.shape[1] > MAX_NARROW_CHANNELS else fit_baselines(series)


def compute_loop_errors(loop: TrainingLoop, series: EncodedSeries, horizon: int = 1) -> ResidualStatistics:
    """Return the residual statistics of the model in `loop` on `series`, up to `horizon` steps ahead."""
    # Held-out samples follow the training samples, so the codes stay at the end of their drift.
    model = attrs.evolve(loop.model, config=attrs.evolve(loop.model.config, drift=None))
    codes = loop.model.apply_drift(loop.codes, None)
    if horizon == 1:
        return compute_one_step_errors(model, series, codes, loop.gains)
    return compute_forecast_errors(model, series, codes, loop.gains, horizon)
