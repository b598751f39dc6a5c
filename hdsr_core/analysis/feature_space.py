"""Explained variance, medoids, and the agreement of feature spaces between fits."""

import numpy as np
import pandas as pd

from hdsr_core.errors import DataError, OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.validation import validate_integer

_MAX_MEDOID_CANDIDATES = 512
"""Medoids are selected from a random sample of this size, so that time and memory are linear in the cohort size."""


def explained_variance(model: Estimator) -> pd.DataFrame:
    """Compute the variance of each feature. For the training cohort, the features are principal components.

    Args:
        model: A fitted estimator.

    Returns:
        One row per feature: its `variance` across subjects; its `share` of the total, and the `cumulative` share; and
        `noise`, the fraction of its variance that the standard errors account for (NaN without standard errors).
    """
    variance = model.features.var(ddof=0).rename_axis("feature")
    share = variance / variance.sum()
    noise = ((model.feature_errors**2).mean() / variance).clip(upper=1)
    return pd.DataFrame({"variance": variance, "share": share, "cumulative": share.cumsum(), "noise": noise})


def medoids(model: Estimator, count: int = 3) -> pd.DataFrame:
    """Select representative subjects by k-medoids in feature space.

    Args:
        model: A fitted estimator.
        count: The number of medoids.

    Returns:
        One row per medoid, indexed by subject: the number of subjects that it `represents`, including itself and in
        decreasing order, and its features.
    """
    from scipy.spatial.distance import cdist

    features = model.features
    points = features.to_numpy()
    count = validate_integer("count", count, 1, min(len(features), _MAX_MEDOID_CANDIDATES))
    candidate_indices = np.sort(np.random.default_rng(0).permutation(len(points))[:_MAX_MEDOID_CANDIDATES])
    distances = cdist(points[candidate_indices], points)
    medoid_rows = _select_medoids(distances, count)
    medoid_indices = candidate_indices[medoid_rows]
    assignments = distances[medoid_rows].argmin(0)
    assignments[medoid_indices] = np.arange(count)
    table = features.iloc[medoid_indices].copy()
    table.insert(0, "represents", np.bincount(assignments, minlength=count))
    return table.sort_values("represents", ascending=False, kind="stable")


def _select_medoids(distances: FloatArray, count: int) -> IntArray:
    """Return `count` row indices of `distances`, (candidates, subjects), by greedy selection and then swaps."""

    def find_best_addition(fixed_rows: list[int]) -> int:
        costs = np.minimum(distances, distances[fixed_rows].min(0, initial=np.inf)).sum(1)
        costs[fixed_rows] = np.inf
        return int(costs.argmin())

    selected_rows: list[int] = []
    for _ in range(count):
        selected_rows.append(find_best_addition(selected_rows))
    for _ in range(10):
        previous_rows = list(selected_rows)
        for index in range(count):
            selected_rows[index] = find_best_addition(selected_rows[:index] + selected_rows[index + 1 :])
        if selected_rows == previous_rows:
            break
    return np.array(selected_rows)


def agreement(*models: Estimator) -> pd.DataFrame:
    """Measure how well several fits agree on which subjects are similar.

    The measure is the correlation, over pairs of distinct subjects, of the cosine similarities of their centred
    features (Brenner et al., 2025).

    Args:
        models: Two or more fitted estimators. Subjects are matched by name, and at least 3 must be in all of them.

    Returns:
        (models, models): 1 for full agreement, and near 0 for none.
    """
    if len(models) < 2 or not all(isinstance(model, Estimator) for model in models):
        raise OptionError("Agreement needs two or more fitted models.", fix="call `agreement(first, second, ...)`.")
    tables = [model.features for model in models]
    common_subjects = [name for name in tables[0].index if all(name in table.index for table in tables)]
    if len(common_subjects) < 3:
        raise DataError(
            f"These models have {len(common_subjects)} subjects in common.",
            fix="fit them to the same 3 or more subjects.",
        )
    unit_vectors = [_center_and_normalize(table.loc[common_subjects].to_numpy()) for table in tables]
    covariance = np.array([[_compute_similarity_covariance(a, b) for b in unit_vectors] for a in unit_vectors])
    std = np.sqrt(np.diag(covariance).clip(0))
    index = pd.RangeIndex(len(models), name="run")
    with np.errstate(invalid="ignore", divide="ignore"):
        return pd.DataFrame(covariance / np.outer(std, std), index, index)


def _center_and_normalize(points: FloatArray) -> FloatArray:
    centered = points - points.mean(0)
    return np.asarray(centered / np.linalg.norm(centered, axis=1, keepdims=True).clip(1e-300))


def _compute_similarity_covariance(a: FloatArray, b: FloatArray) -> float:
    """Return the covariance of the off-diagonal entries of `a @ a.T` and `b @ b.T`, without forming these matrices."""
    pair_count = len(a) * (len(a) - 1)
    diagonal_a = (a**2).sum(1)
    diagonal_b = (b**2).sum(1)
    mean_a = ((a.sum(0) ** 2).sum() - diagonal_a.sum()) / pair_count
    mean_b = ((b.sum(0) ** 2).sum() - diagonal_b.sum()) / pair_count
    return float((((a.T @ b) ** 2).sum() - diagonal_a @ diagonal_b) / pair_count - mean_a * mean_b)
