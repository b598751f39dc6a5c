import numpy as np

from hdsr_core.analysis.equations.elimination import eliminate_coefficients


def test_elimination_equals_least_squares_on_the_remaining_terms():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(200, 6)) + 3 * rng.normal(size=(200, 1))
    targets = design @ [2, 0, 0, -1, 0, 0] + rng.normal(size=200)
    full_covariance = np.linalg.inv(design.T @ design)
    full_mean = full_covariance @ design.T @ targets
    mean, factor = eliminate_coefficients(full_mean, np.linalg.cholesky(full_covariance), np.ones(6, int))
    assert np.flatnonzero(mean).tolist() == [0, 3]
    remaining = design[:, [0, 3]]
    np.testing.assert_allclose(mean[[0, 3]], np.linalg.lstsq(remaining, targets)[0])
    np.testing.assert_allclose(factor[[0, 3]] @ factor[[0, 3]].T, np.linalg.inv(remaining.T @ remaining))


def test_terms_that_expand_from_one_insignificant_weight_are_eliminated_together():
    expansion = np.array([[1e6 / 3, 0], [-2e3 / 3, 0], [1 / 3, 0], [0, 1], [0, 0]])
    mean, factor = eliminate_coefficients(expansion @ [1.7, 50] + [0, 0, 0, 0, 4], expansion, np.array([0, 1, 2, 1, 0]))
    assert mean.tolist() == [0, 0, 0, 50, 4]
    assert np.linalg.norm(factor, axis=1).tolist() == [0, 0, 0, 1, 0]


def test_simpler_of_two_collinear_terms_remains():
    expansion = np.array([[1.0, -500], [0, 1]])  # of x and x * (z - 500), into x and x*z
    mean, _ = eliminate_coefficients(expansion @ [-1, -0.0015], expansion * [0.01, 0.001], np.array([1, 2]))
    np.testing.assert_allclose(mean, [-1, 0])
