"""Gaussian mixture clustering of subjects in feature space.

A mixture covers a continuum with several components, and BIC then prefers them to one. Components therefore count
as separate clusters only if the density between them is significantly lower.
"""

import itertools
import warnings

import numpy as np
import pandas as pd
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from hdsr_core.analysis.validation import MAX_SEED
from hdsr_core.estimator import Estimator
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.validation import validate_integer

MAX_MIXTURE_COMPONENTS = 10
MIN_CLUSTER_SUBJECTS = 4

_MAX_FITTED_SUBJECTS = 1000
"""A mixture is fitted to a random sample of at most this many subjects."""

_COVARIANCE_REGULARIZATION = 0.003
"""Added to each component's variances, as a fraction of the total, so that a few collinear subjects form none."""

_SIGNIFICANCE_LEVEL = 1e-3
"""Of the density gap test. It is strict because the tested clusters were selected on the same subjects."""


def clusters(model: Estimator, count: int | None = None, *, seed: int = 0) -> pd.DataFrame:
    """Cluster the subjects by their features.

    Args:
        model: A fitted estimator.
        count: The number of mixture components, which is imposed even on a continuum. By default the number of
            clusters is selected from the data, and without distinct clusters every subject is in cluster 0.
        seed: The seed of the subsample and of the mixture's initialisation.

    Returns:
        One row per subject: its `cluster`, numbered from 0 by decreasing size, and its membership `probability`.
    """
    features = model.features
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    count = None if count is None else validate_integer("count", count, 1, min(len(features), _MAX_FITTED_SUBJECTS))
    memberships = compute_memberships(features.to_numpy(), count, seed)
    cluster_sizes = np.bincount(memberships.argmax(1), minlength=memberships.shape[1])
    memberships = memberships[:, np.argsort(-cluster_sizes, kind="stable")]
    columns = {"cluster": memberships.argmax(1), "probability": memberships.max(1).clip(max=1)}
    return pd.DataFrame(columns, features.index)


def compute_memberships(points: FloatArray, count: int | None, seed: int) -> FloatArray:
    """Return membership probabilities, (subjects, clusters), for `points`, (subjects, features); see `clusters`."""
    max_count = count or min(MAX_MIXTURE_COMPONENTS, len(points) // MIN_CLUSTER_SUBJECTS)
    if max_count < 2 or not np.ptp(points, axis=0).any():
        return np.ones((len(points), 1))
    points = _compute_principal_components(points)
    sample = points[np.random.default_rng(seed).permutation(len(points))[:_MAX_FITTED_SUBJECTS]]
    if count:
        return np.asarray(_fit_mixture(sample, count, seed, restart_count=5).predict_proba(points))
    mixtures = [_fit_mixture(sample, size, seed, restart_count=2) for size in range(2, max_count + 1)]
    best_mixture = min(mixtures, key=lambda mixture: mixture.bic(sample))
    return _merge_components(points, best_mixture.predict_proba(points))


def _compute_principal_components(points: FloatArray) -> FloatArray:
    """Return the scores of as many principal components as the subject count supports, at a total variance of 1."""
    scores, singular_values, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    singular_values /= np.linalg.norm(singular_values)
    effective_rank = max(1, int((singular_values**2 > _COVARIANCE_REGULARIZATION).sum()))
    component_count = min(effective_rank, 1 + len(points) // 15, 10)
    return np.asarray(scores[:, :component_count] * singular_values[:component_count] * np.sqrt(len(points)))


def _fit_mixture(points: FloatArray, component_count: int, seed: int, restart_count: int) -> GaussianMixture:
    mixture = GaussianMixture(
        component_count, reg_covar=_COVARIANCE_REGULARIZATION, n_init=restart_count, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # expected with surplus components
        return mixture.fit(points)


def _merge_components(points: FloatArray, responsibilities: FloatArray) -> FloatArray:
    """Merge the nearest two clusters without a density gap until none remain, and return (subjects, clusters)."""
    assignments: IntArray = responsibilities.argmax(1)
    cluster_components = [[int(component)] for component in np.unique(assignments)]
    while True:
        members = [points[np.isin(assignments, components)] for components in cluster_components]
        pairs = sorted(
            itertools.combinations(range(len(members)), 2),
            key=lambda pair: float(np.linalg.norm(members[pair[0]].mean(0) - members[pair[1]].mean(0))),
        )
        for first, second in pairs:
            if _compute_gap_p_value(members[first], members[second]) > _SIGNIFICANCE_LEVEL:
                cluster_components[first] += cluster_components.pop(second)
                break
        else:
            merged = np.stack([responsibilities[:, components].sum(1) for components in cluster_components], 1)
            return np.asarray(merged / merged.sum(1, keepdims=True))


def _compute_gap_p_value(first: FloatArray, second: FloatArray) -> float:
    """Return the p-value, under unimodality, of the point count between two sets along Fisher's discriminant.

    In a unimodal density, the interval between two others is at least as dense as the sparser of them, which gives a
    binomial test. Each set is (points, features).
    """
    if min(len(first), len(second)) < MIN_CLUSTER_SUBJECTS:
        return 1.0
    scatter = np.atleast_2d(np.cov(first.T) + np.cov(second.T))
    scatter += (np.trace(scatter) / (len(first) + len(second)) + _COVARIANCE_REGULARIZATION) * np.eye(len(scatter))
    discriminant = np.linalg.solve(scatter, second.mean(0) - first.mean(0))
    projections = [first @ discriminant, second @ discriminant]
    pooled = np.concatenate(projections)
    min_p_value = 1.0
    for trim in (0.0, 0.1, 0.25):
        intervals = [np.quantile(projection, [trim, 1 - trim], method="nearest") for projection in projections]
        gap_start = intervals[0][1]
        gap_stop = intervals[1][0]
        gap_width = gap_stop - gap_start
        if gap_width > 0:
            gap_count = int(((pooled > gap_start) & (pooled < gap_stop)).sum())
            p_values = []
            for low, high in intervals:
                trial_count = gap_count + ((pooled >= low) & (pooled <= high)).sum() - 1
                p_values.append(special.bdtr(gap_count, trial_count, gap_width / (gap_width + high - low)))
            min_p_value = min(min_p_value, float(max(p_values)))
    return min_p_value
