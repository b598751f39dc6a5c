"""The test of nonlinearity: a nonlinear candidate's held-out errors against those of the linear hierarchy."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.modeling.config import FitPlan
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.selection.holdout import ErrorFunction, HoldoutSplit, compute_block_standard_error
from hdsr_core.selection.linear_search import LinearCandidate, LinearSearch, select_whole_subjects
from hdsr_core.utils.array_types import FloatArray

MAX_REFERENCE_VALUES = 1 << 15
"""A linear model that is fitted only for the test gets subjects that hold about this many values."""

_MIN_CLUSTERS = 8
_MIN_GAIN = 0.01
_MAX_SHARING_GAIN = 0.5


@attrs.frozen(kw_only=True, eq=False)
class Rival:
    """A completed fit of a nonlinear `plan` to the training samples of `split`, which divides `cohort`.

    Attributes:
        fit_linear_form: Fits the same components with a linear map to the same split, if they have that form.
    """

    plan: FitPlan
    cohort: Cohort
    split: HoldoutSplit
    compute_errors: ErrorFunction
    fit_linear_form: Callable[[], ErrorFunction | None]

    @cached_property
    def compute_linear_errors(self) -> ErrorFunction | None:
        return self.fit_linear_form()


class Gain(NamedTuple):
    """The linear model's held-out log MSE minus the nonlinear one's, and its standard error."""

    estimate: float
    uncertainty: float

    @property
    def is_decisive(self) -> bool:
        """Whether the gain justifies a model that is slower and harder to interpret."""
        return self.estimate > max(2 * self.uncertainty, _MIN_GAIN)


def measure_gain(rival: Rival, linear: LinearCandidate | None, linear_cohort: Cohort, *, uses_test: bool) -> Gain:
    """Return the smallest gain over a linear model, on the subjects that both have.

    Those models are `linear`, the best baseline, and the linear form of `rival`, which may merely share weights better.

    Args:
        linear: A fit to `linear_cohort`. With None, that must be the cohort of `rival`.
        uses_test: Whether the test samples count, besides the validation samples. They must affect no choice.
    """
    names = [name for name in rival.cohort.subjects if name in linear_cohort]
    rival_errors = _sum_errors(rival.split, rival.compute_errors, uses_test)[..., list(map(rival.cohort.index, names))]
    split = rival.split if linear is None else linear.split
    references: list[ErrorFunction] = [split.compute_baseline_errors]
    if linear is not None:
        references.append(linear.compute_residuals)
    columns = list(map(linear_cohort.index, names))
    # Each split scales errors by its own estimate of the channels' variances.
    rescaling = (rival.split.training.preprocessor.pooled_std / split.training.preprocessor.pooled_std) ** 2
    gain = min(
        _compare_errors(_sum_errors(split, reference, uses_test)[..., columns], rival_errors, rescaling)
        for reference in references
    )
    if not _MIN_GAIN < gain.estimate < _MAX_SHARING_GAIN or rival.compute_linear_errors is None:
        return gain
    own, other = (
        _sum_errors(rival.split, each, uses_test) for each in (rival.compute_errors, rival.compute_linear_errors)
    )
    return min(gain, _compare_errors(other, own, np.ones_like(rescaling)))


def _sum_errors(split: HoldoutSplit, compute_errors: ErrorFunction, uses_test: bool) -> FloatArray:
    """Return the held-out sums of squared standardised errors, and their counts, (2, channels, subjects)."""
    series = split.validation
    if uses_test:
        series = attrs.evolve(series, loss_mask=series.loss_mask | split.test.loss_mask)
    errors = compute_errors(series)
    factors = (split.training.subject_statistics.scale / split.training.preprocessor.pooled_std) ** 2
    channels = slice(factors.shape[1])
    return np.stack([errors.squared_sums[:, channels] * factors, errors.counts[:, channels]]).mT


def _compare_errors(linear: FloatArray, nonlinear: FloatArray, rescaling: FloatArray) -> Gain:
    """Return the gain for two results of `_sum_errors`; those of `nonlinear` times `rescaling`, (channels,)."""
    counts = np.minimum(linear[1], nonlinear[1]).sum(0)
    linear_mse = linear[0].sum(0) / linear[1].sum(0).clip(1)
    nonlinear_mse = np.nan_to_num(rescaling @ nonlinear[0] / nonlinear[1].sum(0).clip(1), nan=1e30, posinf=1e30)
    floor = 0.02 * np.median(linear_mse[counts > 0]) + 1e-30 if counts.any() else 1
    sums = counts * np.log((linear_mse + floor) / (nonlinear_mse + floor))
    total_count = max(counts.sum(), 1)
    estimate = float(sums.sum() / total_count)
    # Gaussian errors give this standard error if the two predictions differ no more than the gain requires.
    uncertainty = 2 * math.sqrt(min(abs(estimate), 1) / total_count)
    if np.count_nonzero(counts) < _MIN_CLUSTERS:
        return Gain(estimate, 2 * uncertainty)
    return Gain(estimate, max(uncertainty, compute_block_standard_error(sums, counts)))


def check_rival(rival: Rival, search: LinearSearch) -> HoldoutResult:
    """Return the test result of `rival`, with its gain over a linear model of the same memory if `search` has one."""
    holdout = rival.split.compare_errors(rival.compute_errors)
    subset = select_whole_subjects(rival.cohort, MAX_REFERENCE_VALUES)
    search = attrs.evolve(search, cohort=subset).with_preprocessing(rival.plan.config.preprocess)
    if not (search.is_supported and search.can_validate):
        return holdout
    problem = rival.split.training.resolve_plan(rival.plan)[1]
    delays = max(problem.delays, math.ceil(problem.latent / len(subset.channels)))
    linear = search.fit_candidate(delays) if delays <= search.max_delays else None
    return add_gain(holdout, measure_gain(rival, linear, rival.cohort if linear is None else subset, uses_test=True))


def add_gain(holdout: HoldoutResult, gain: Gain | None) -> HoldoutResult:
    """Return `holdout` with the result of the test, if there is one."""
    if gain is None or not np.isfinite(gain).all():
        return holdout
    return attrs.evolve(holdout, nonlinear_gain=gain.estimate, nonlinear_gain_uncertainty=gain.uncertainty)
