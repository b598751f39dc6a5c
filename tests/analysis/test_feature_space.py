import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import hdsr_core
from hdsr_core import analysis


def test_explained_variance_matches_principal_components(oscillator_model):
    table = analysis.explained_variance(oscillator_model)
    eigenvalues = np.linalg.svd(oscillator_model.features)[1] ** 2
    np.testing.assert_allclose(table["share"], eigenvalues / eigenvalues.sum(), atol=1e-4)
    assert table["cumulative"].iloc[-1] == pytest.approx(1)
    assert table["noise"].iloc[0] < 0.2 < table["noise"].iloc[-1]


def test_medoids_match_exhaustive_search(oscillator_model):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(15, 3)) + 8 * np.eye(3)[[0] * 7 + [1] * 5 + [2] * 3]
    distances = cdist(points, points)
    expected_indices = min(
        itertools.combinations(range(15), 3), key=lambda indices: distances[list(indices)].min(0).sum()
    )
    table = analysis.medoids(oscillator_model.at(points), 3)
    assert list(table.index) == list(map(str, expected_indices))
    assert list(table["represents"]) == [7, 5, 3]


def test_medoids_are_distinct_for_identical_features(oscillator_model):
    table = analysis.medoids(oscillator_model.at(np.zeros((4, 3))), 3)
    assert table.index.is_unique
    assert table["represents"].sum() == 4
    assert table["represents"].min() == 1
    with pytest.raises(hdsr_core.OptionError, match="from 1 to 4"):
        analysis.medoids(oscillator_model.at(np.zeros((4, 3))), 5)


def test_agreement_is_correlation_of_cosine_similarities(oscillator_model):
    rng = np.random.default_rng(0)
    first = rng.normal(size=(12, 3))
    second = first + rng.normal(size=(12, 3))
    cosine_distances = [cdist(x - x.mean(0), x - x.mean(0), "cosine")[np.triu_indices(12, 1)] for x in (first, second)]
    table = analysis.agreement(oscillator_model.at(first), oscillator_model.at(second))
    np.testing.assert_allclose(table, np.corrcoef(cosine_distances), atol=1e-4)


def test_agreement_is_invariant_to_rotation_and_subject_order(oscillator_model):
    features = oscillator_model.features
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    rotated = pd.DataFrame(features.to_numpy() @ rotation, features.index, features.columns).iloc[::-1]
    assert analysis.agreement(oscillator_model, oscillator_model.at(rotated)).iloc[0, 1] == pytest.approx(1, abs=1e-4)
    with pytest.raises(hdsr_core.DataError, match="0 subjects in common"):
        analysis.agreement(oscillator_model, oscillator_model.at(rotated.to_numpy()))
