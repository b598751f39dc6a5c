"""The computation of `LaggedMoments` for a chunk of a cohort, in padded batches of subjects of similar length."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import fill_missing_inputs
from hdsr_core.inference.missing_cells import impute_predictors, impute_targets, invert_gram_matrices
from hdsr_core.modeling.network_statistics import OFFSET_COUNT, LaggedMoments
from hdsr_core.runtime.parallel import parallel_map
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import concatenate_ranges

MAX_HARMONIC_COUNT = 12
MIN_PAIRS_PER_REGRESSOR = 5
"""A subject's trend, and each harmonic of its season, is a regressor only with this many pairs per regressor."""

_MAX_BATCH_ELEMENTS = 1 << 16


def compute_lagged_moments(cohort: Cohort, lag_count: int, season: int) -> LaggedMoments:
    """Return the moments of each subject of `cohort` at the lags 1 to `lag_count`. No pair spans two segments.

    Args:
        season: The period of the season in samples, or 0.
    """
    values = np.asarray(cohort.values, np.float64)
    is_observed = ~np.isnan(values)
    subject_indices = np.repeat(np.arange(len(cohort)), cohort.lengths)
    counts = np.column_stack([np.bincount(subject_indices[mask], minlength=len(cohort)) for mask in is_observed.T])
    values = np.where(is_observed, values, 0)
    sums = np.column_stack([np.bincount(subject_indices, column, len(cohort)) for column in values.T])
    means = sums / np.maximum(counts, 1)
    deviations = np.where(is_observed, values - means[subject_indices], 0)
    deviations[abs(deviations) <= 1e-13 * abs(values)] = 0  # the rounding error of a constant channel's mean
    predictors, imputation_covariance = impute_predictors(deviations, is_observed, subject_indices, counts)

    inputs = np.asarray(fill_missing_inputs(cohort).inputs, np.float64)
    steps = cohort.times / cohort.schema.dt
    positions = concatenate_ranges(0, np.diff(cohort.offsets))
    has_value = is_observed.any(1)
    harmonics = np.arange(1, min(season // 2, MAX_HARMONIC_COUNT) + 1)
    column_count = values.shape[1] + inputs.shape[1] + len(harmonics) + 1

    def compute_batch(indices: IntArray) -> LaggedMoments:
        lengths = cohort.lengths[indices]
        offsets = np.arange(max(int(lengths.max()), 1))
        rows = np.minimum(cohort.bounds[indices, None] + offsets, len(values) - 1)
        is_sample = (offsets < lengths[:, None]) & has_value[rows]
        time_regressors = _build_time_regressors(steps[rows], harmonics / max(season, 1))
        lag_columns = []
        for lag in range(1, lag_count + 1):
            previous_rows = np.maximum(rows - lag, 0)
            is_pair = is_sample & (positions[rows] >= lag) & has_value[previous_rows]
            input_regressors = np.concatenate([inputs[rows], inputs[previous_rows]], -1)
            basis = _build_nuisance_basis(input_regressors, time_regressors, is_pair)
            columns = _sum_products(predictors[previous_rows], deviations[rows], is_observed[rows], is_pair, basis)
            lag_columns.append(columns | {"nuisance_weights": _sum_diagonals(basis, is_pair, positions[rows])})
        mean_basis = (is_sample / np.sqrt(np.maximum(is_sample.sum(1, keepdims=True), 1)))[..., None]
        return LaggedMoments(
            mean=means[indices],
            observation_count=counts[indices],
            mean_weights=_sum_diagonals(mean_basis, is_sample, positions[rows]).clip(0, 1),
            imputation_covariance=imputation_covariance[indices],
            **{name: np.stack([columns[name] for columns in lag_columns], 1) for name in lag_columns[0]},
        )

    batch_indices = list(_iterate_batches(cohort.lengths, column_count))
    batch_tables = parallel_map(compute_batch, batch_indices)
    return LaggedMoments.concatenate(batch_tables).select_rows(np.argsort(np.concatenate(batch_indices)))


def _iterate_batches(lengths: IntArray, column_count: int) -> Iterator[IntArray]:
    """Yield the indices of subjects whose `lengths` are within a factor of √2, in batches of bounded size."""
    length_classes = np.ceil(2 * np.log2(np.maximum(lengths, 1)))
    for length_class in np.unique(length_classes):
        indices = np.flatnonzero(length_classes == length_class)
        element_count = len(indices) * max(int(lengths[indices].max()), column_count) * column_count
        yield from np.array_split(indices, min(math.ceil(element_count / _MAX_BATCH_ELEMENTS), len(indices)))


def _build_time_regressors(steps: FloatArray, frequencies: FloatArray) -> FloatArray:
    """Return the trend, and then a cosine and a sine per frequency, for `steps` of shape (subjects, samples)."""
    angles = 2 * np.pi * (np.rint(steps)[..., None] * frequencies % 1)
    waves = np.stack([np.cos(angles), np.sin(angles)], -1).reshape(*steps.shape, -1).round(9)
    return np.concatenate([steps[..., None], waves], -1)


def _build_nuisance_basis(inputs: FloatArray, time_regressors: FloatArray, is_pair: NDArray[np.bool_]) -> FloatArray:
    """Return an orthonormal basis of the nuisance regressors, (subjects, samples, columns), padded with zeros."""
    pair_counts = is_pair.sum(1)[:, None, None]
    is_included = pair_counts >= MIN_PAIRS_PER_REGRESSOR * (np.arange(time_regressors.shape[-1]) + 2)
    regressors = np.concatenate([inputs, time_regressors * is_included], -1)
    # Subtracting the first pair's values makes a constant regressor exactly 0, and improves the conditioning.
    regressors -= np.take_along_axis(regressors, is_pair.argmax(1)[:, None, None], 1)
    regressors = np.concatenate([np.ones((*is_pair.shape, 1)), regressors], -1) * is_pair[..., None]
    return np.asarray(regressors @ invert_gram_matrices(regressors.mT @ regressors)[0])


def _sum_products(
    predictors: FloatArray,
    targets: FloatArray,
    is_observed: NDArray[np.bool_],
    is_pair: NDArray[np.bool_],
    basis: FloatArray,
) -> dict[str, NDArray[Any]]:
    """Return the counts and products of one lag, by column name. The arrays are (subjects, samples, ...)."""
    is_observed = is_observed & is_pair[..., None]
    predictors = _project_out(predictors * is_pair[..., None], basis)
    targets, missing_products = impute_targets(targets * is_observed, is_observed, is_pair, basis, predictors)
    targets = _project_out(targets, basis)
    target_products = targets.mT @ targets
    is_varying = np.diagonal(target_products, axis1=1, axis2=2) > 0
    return {
        "pair_count": is_pair.sum(1),
        "target_count": is_observed.sum(1) * is_varying,
        "nuisance_rank": np.rint(np.einsum("stq,stq->s", basis, basis)).astype(np.int64),
        "predictor_products": predictors.mT @ predictors,
        "cross_products": targets.mT @ predictors,
        "target_products": target_products + missing_products,
    }


def _project_out(values: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the residuals of `values` on the orthonormal `basis`. A column of mere rounding errors is set to 0."""
    residuals = values - basis @ (basis.mT @ values)
    is_varying = np.einsum("stc,stc->sc", residuals, residuals) > 1e-13 * np.einsum("stc,stc->sc", values, values)
    return np.asarray(residuals * is_varying[:, None])


def _sum_diagonals(basis: FloatArray, is_row: NDArray[np.bool_], positions: IntArray) -> FloatArray:
    """Return the sums of the first diagonals of `basis @ basis.T` within segments, (subjects, `OFFSET_COUNT`).

    Args:
        positions: (subjects, samples), the index of each sample within its segment.
    """
    sums = np.zeros((len(basis), OFFSET_COUNT), np.float32)
    columns = np.ascontiguousarray(basis.mT)
    for offset in range(1, min(OFFSET_COUNT, int(positions.max(where=is_row, initial=0))) + 1):
        later = columns[..., offset:] * (positions[:, None, offset:] >= offset).astype(np.float64)
        sums[:, offset - 1] = np.vecdot(later, columns[..., :-offset]).sum(1)
    return sums
