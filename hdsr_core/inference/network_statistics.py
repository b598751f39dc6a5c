"""The pass over a cohort that adds its `NetworkStatistics` to a fitted model, in chunks of bounded memory."""

import contextlib
from collections.abc import Sequence

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.inference.lagged_moments import compute_lagged_moments
from hdsr_core.modeling.covariates import encode_covariates, find_person_ids
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.network_statistics import (
    MAX_CHANNEL_COUNT,
    MAX_LAG,
    MAX_MATRIX_ELEMENTS,
    LaggedMoments,
    NetworkStatistics,
    can_store_moments,
)
from hdsr_core.preprocessing import subsampling
from hdsr_core.utils.array_types import IntArray

MAX_LAGGED_VALUES = 1 << 21
"""Lags beyond the first are stored while lags * (samples * channels + 3 * subjects * channels²) is within this."""

MAX_SUBJECT_SAMPLES = 1 << 17
"""A longer series is represented by excerpts."""

MAX_TRAINING_ROWS = 256
"""The number of training subjects whose moments a model keeps after `infer`."""


def validate_covariates(cohort: Cohort, names: Sequence[str]) -> None:
    """Raise DataError unless the effects of the covariates `names`, if any, can be estimated from `cohort`."""
    if not names:
        return
    if cohort.has_exact_times:
        raise DataError(
            "The effects of `covariates` need evenly spaced samples.",
            fix=f"put the samples on a grid with --dt (`read(..., dt=)`), or remove `covariates`. The typical interval "
            f"is {cohort.schema.dt:g}.",
        )
    visit_count = len(encode_covariates(cohort, names)[0].values)
    if not can_store_moments(visit_count, len(cohort.channels)):
        raise DataError(
            f"The effects of `covariates` are limited to {MAX_CHANNEL_COUNT} channels, and to {MAX_MATRIX_ELEMENTS:,} "
            f"for visits * channels². The data have {len(cohort.channels)} channels and {visit_count:,} visits.",
            fix="select fewer channels, or remove `covariates`.",
        )


def add_network_statistics(fitted: FittedModel, cohort: Cohort) -> FittedModel:
    """Return `fitted`, whose subjects are those of `cohort`, with their statistics; with none past the size limits.

    If `fitted` still holds the statistics of its training subjects, as in `infer`, a sample of those is kept.
    """
    channel_count = len(cohort.channels)
    if cohort.has_exact_times or not can_store_moments(len(cohort), channel_count):
        return attrs.evolve(fitted, network_statistics=None)
    size_per_lag = cohort.values.size + 3 * len(cohort) * channel_count**2
    lag_count = min(max(MAX_LAGGED_VALUES // size_per_lag, 1), MAX_LAG)
    training_moments = None
    if (previous := fitted.network_statistics) is not None and len(cohort) < MAX_TRAINING_ROWS:
        training_moments = previous.moments if previous.training_moments is None else previous.training_moments
        lag_count = min(lag_count, training_moments.lag_count)
        rows = np.linspace(0, len(training_moments) - 1, min(len(training_moments), MAX_TRAINING_ROWS)).astype(int)
        training_moments = training_moments.select_rows(rows).truncate_lags(lag_count)
    names = fitted.model.config.covariates
    statistics = NetworkStatistics(
        moments=_compute_moments(fitted, cohort, np.arange(len(cohort)), lag_count),
        person_ids=find_person_ids(cohort, names),
        training_moments=training_moments,
    )
    if names:
        with contextlib.suppress(DataError):  # a fit has validated them, but new subjects need no covariates
            validate_covariates(cohort, names)
            statistics = _add_covariates(statistics, fitted, cohort)
    return attrs.evolve(fitted, network_statistics=statistics)


def _add_covariates(statistics: NetworkStatistics, fitted: FittedModel, cohort: Cohort) -> NetworkStatistics:
    """Return `statistics` with the covariates of `cohort`, and the moments of visits if a subject has several."""
    covariates, visit_indices = encode_covariates(cohort, fitted.model.config.covariates)
    visit_moments = None
    if len(covariates.values) > len(cohort):
        visits = attrs.evolve(cohort, owners=visit_indices, subjects=range(len(covariates.values)))
        visit_moments = _compute_moments(fitted, visits, covariates.subject_indices, 1)
    return attrs.evolve(statistics, covariates=covariates, visit_moments=visit_moments)


def _compute_moments(fitted: FittedModel, cohort: Cohort, subject_indices: IntArray, lag_count: int) -> LaggedMoments:
    """Return the moments of `cohort`, without the values that `fitted` treats as missing, such as outliers.

    Args:
        subject_indices: The index in `fitted` of each subject of `cohort`.
    """
    max_subject_values = MAX_SUBJECT_SAMPLES * (len(cohort.channels) + len(cohort.input_names))
    tables = []
    start = 0
    for chunk in subsampling.iterate_chunks(cohort):
        excerpts = subsampling.extract_excerpts(chunk, max_subject_values)
        statistics = fitted.own.select_rows(subject_indices[start : start + len(chunk)])
        is_missing = np.isnan(fitted.preprocessor.standardise_samples(excerpts, statistics)[0])
        masked = attrs.evolve(excerpts, values=np.where(is_missing, np.nan, excerpts.values))
        tables.append(compute_lagged_moments(masked, lag_count, fitted.preprocessor.options.season))
        start += len(chunk)
    return LaggedMoments.concatenate(tables)
