import numpy as np
import pytest

from hdsr_core import analysis
from hdsr_core.analysis.clustering import compute_memberships

UNIMODAL_SAMPLERS = {
    "normal": lambda rng, n: rng.normal(size=(n, 4)),
    "line": lambda rng, n: np.c_[rng.uniform(size=n), 0.01 * rng.normal(size=n)],
    "skewed": lambda rng, n: rng.lognormal(size=(n, 2)),
    "arc": lambda rng, n: np.vander(rng.uniform(-1, 1, n), 3),
    "outlier": lambda rng, n: np.r_[rng.normal(size=(n - 1, 2)), [[50, 50]]],
    "one point": lambda rng, n: np.ones((n, 2)),
}


@pytest.mark.parametrize("subject_count", [3, 20, 200])
@pytest.mark.parametrize("distribution", UNIMODAL_SAMPLERS)
def test_unimodal_distribution_has_one_cluster(distribution, subject_count):
    points = UNIMODAL_SAMPLERS[distribution](np.random.default_rng(0), subject_count)
    assert compute_memberships(points, None, 0).shape == (subject_count, 1)


def test_clusters_are_numbered_by_decreasing_size(oscillator_model):
    expected_clusters = np.repeat([2, 0, 1], [12, 50, 25])
    points = np.random.default_rng(0).normal(size=(87, 3)) + 12 * np.eye(3)[expected_clusters]
    table = analysis.clusters(oscillator_model.at(points))
    assert list(table["cluster"]) == list(expected_clusters)
    assert table["probability"].between(0.99, 1).all()


def test_clusters_separate_slow_and_fast_oscillators(oscillator_model, oscillator_cohort):
    table = analysis.clusters(oscillator_model).join(oscillator_cohort.labels)
    assert sorted(table.groupby(["cluster", "group"]).size()) == [12, 12]


def test_explicit_count_splits_continuum(oscillator_model):
    line = oscillator_model.at(np.outer(np.arange(30), [1, 0, 0]))
    assert set(analysis.clusters(line, 2)["cluster"]) == {0, 1}
    assert set(analysis.clusters(line)["cluster"]) == {0}
