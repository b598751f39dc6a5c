"""`fit_random_effects` matches a dense solve for the mean and all subjects' effects at once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from hdsr_core.modeling.empirical_bayes import Quadratics, fit_random_effects

GROUPS = np.array([0, 1, 2, 3, 3])
DIRECTIONS = np.vstack([np.eye(5)[:3], [0, 0, 0, 1, -2]])


def simulate_quadratics(subject_count, seed, mean, effect_std):
    """Return the quadratics of linear regressions with unit noise."""
    rng = np.random.default_rng(seed)
    designs = rng.normal(size=(subject_count, 30, 5)) + rng.normal(size=(subject_count, 30, 1))
    departures = mean + (effect_std * rng.normal(size=(subject_count, len(DIRECTIONS)))) @ DIRECTIONS
    responses = np.matvec(designs, departures) + rng.normal(size=(subject_count, 30))
    return Quadratics(indices=np.arange(5), hessians=designs.mT @ designs, targets=np.vecmat(responses, designs))


def solve_dense(quadratics, mean_variance, effect_variance):
    """Return the posterior mean, its covariance, the departures, and the negative log marginal likelihood."""
    subject_count = len(quadratics.targets)
    mean_std = np.diag(np.sqrt(mean_variance))
    effects = block_diag(*[DIRECTIONS.T * np.sqrt(effect_variance)] * subject_count)
    design = np.hstack([np.tile(mean_std, (subject_count, 1)), effects])
    precision = np.eye(design.shape[1]) + design.T @ block_diag(*quadratics.hessians) @ design
    target = quadratics.targets.ravel() @ design
    solution = np.linalg.solve(precision, target)
    covariance = mean_std @ np.linalg.inv(precision)[:5, :5] @ mean_std
    evidence = (np.linalg.slogdet(precision)[1] - target @ solution) / 2
    return mean_std @ solution[:5], covariance, (design @ solution).reshape(-1, 5), evidence


@pytest.mark.parametrize("subject_count", [1, 6])
@pytest.mark.parametrize("iteration_count", [0, 3])
@pytest.mark.parametrize(
    ("mean_variance", "effect_variance"),
    [([1, 0.5, 0, 2, 2], [0.3, 0, 0.1, 0.2]), ([1] * 5, [0] * 4), ([0] * 5, [1] * 4)],
    ids=["mixed", "no-effects", "no-mean"],
)
def test_posterior_matches_a_dense_solve(subject_count, iteration_count, mean_variance, effect_variance):
    quadratics = simulate_quadratics(subject_count, 0, np.array([1, -1, 0, 0.5, 0.5]), np.array([0.5, 0, 0.3, 0.2]))
    posterior = fit_random_effects(
        quadratics,
        np.array(mean_variance, float),
        GROUPS,
        DIRECTIONS,
        np.array(effect_variance, float),
        significance=1.5,
        iteration_count=iteration_count,
    )
    mean, covariance, departures, evidence = solve_dense(quadratics, posterior.mean_variance, posterior.effect_variance)
    assert_allclose(posterior.mean, mean, atol=1e-8)
    assert_allclose(posterior.mean_covariance, covariance, atol=1e-8)
    assert_allclose(posterior.departures, departures, atol=1e-8)
    assert_allclose(quadratics.evaluate(posterior.departures).sum() + posterior.complexity, evidence, atol=1e-6)


def fit_variances(quadratics, significance):
    return fit_random_effects(
        quadratics, np.ones(5), GROUPS, DIRECTIONS, np.full(4, 0.01), significance=significance, iteration_count=60
    )


def test_variances_maximise_the_marginal_likelihood_at_significance_zero():
    quadratics = simulate_quadratics(8, 0, np.array([1, -1, 2, 0.5, 1.5]), np.array([0.5, 1, 0.3, 0.4]))
    posterior = fit_variances(quadratics, 0)
    variances = np.append(posterior.mean_variance, posterior.effect_variance)
    groups = np.append(GROUPS, 4 + np.arange(4))
    optimum = solve_dense(quadratics, *np.split(variances, [5]))[3]
    for group in np.unique(groups):
        for factor in (0.98, 1.02):
            perturbed = variances * np.where(groups == group, factor, 1)
            assert solve_dense(quadratics, *np.split(perturbed, [5]))[3] > optimum


def test_absent_weights_and_effects_are_pruned():
    quadratics = simulate_quadratics(30, 0, np.array([1, -1, 0, 0, 0]), np.array([0.5, 0, 0, 0]))
    posterior = fit_variances(quadratics, 5)
    assert np.flatnonzero(posterior.mean_variance).tolist() == [0, 1]
    assert np.flatnonzero(posterior.effect_variance).tolist() == [0]
    assert not posterior.departures[:, 2:].any()
