import attrs
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from hdsr_core import DataError, Likelihood, OptionError, build
from hdsr_core.components.likelihoods.counts import NegativeBinomial, Poisson
from hdsr_core.data.support import detect_supports
from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods, parse_likelihood_request
from hdsr_core.options.components import make_component
from hdsr_core.testing import ConformanceError, check


@pytest.mark.parametrize(
    "spec",
    [
        {"name": "gaussian", "lower": 2, "upper": 4},
        {"name": "student-t", "lower": 2, "upper": 4},
        {"name": "lognormal", "shift": 2},
        {"name": "lognormal", "lower": 2, "upper": 4},
    ],
)
def test_censored_likelihood_conforms(spec):
    check("likelihood", spec)


def test_unnormalised_log_probability_fails_conformance():
    @attrs.frozen(kw_only=True)
    class Unnormalised(Likelihood):
        apply_link = Poisson.apply_link
        compute_moments = Poisson.compute_moments
        sample = Poisson.sample
        support = Poisson.support

        def compute_log_probability(self, values, predictor, parameters):
            return values * predictor

    with pytest.raises(ConformanceError, match="not the normalised log-probability"):
        check("likelihood", Unnormalised())


@pytest.mark.parametrize(
    ("spec", "parameters", "distribution"),
    [
        ("gaussian", [np.log(2)], stats.norm(0.7, 2)),
        ("student-t", [np.log(2), 0], stats.t(3, 0.7, 2)),
        ("lognormal", [np.log(2)], stats.lognorm(2, scale=np.exp(0.7))),
        ("poisson", [], stats.poisson(np.exp(0.7))),
        ("negative-binomial", [np.log(3)], stats.nbinom(3, 3 / (3 + np.exp(0.7)))),
    ],
)
def test_log_probability_equals_scipy(spec, parameters, distribution):
    values = np.array([1.0, 2.0, 9.0])
    expected = (distribution.logpmf if isinstance(distribution.dist, stats.rv_discrete) else distribution.logpdf)(
        values
    )
    actual = make_component("likelihood", spec).compute_log_probability(values, np.full(3, 0.7), np.array(parameters))
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(("likelihood", "parameters"), [(Poisson(), []), (NegativeBinomial(), [3.0])])
def test_predictive_equals_dense_integration_for_narrow_and_wide_likelihoods(likelihood, parameters):
    values, grid = np.array([0.0, 3.0, 7000.0]), np.linspace(-10, 14, 48001)[:, None]
    log_joint = likelihood.compute_log_probability(values, grid, np.array(parameters)) + stats.norm.logpdf(grid, 2, 2)
    predictive = likelihood.compute_predictive(values, np.full(3, 2.0), np.full(3, 4.0), np.array(parameters))
    np.testing.assert_allclose(predictive.log_probability, logsumexp(log_joint, 0) + np.log(5e-4), atol=0.01)


def build_likelihoods(samples, spec=None):
    channels = [f"c{index}" for index in range(samples.shape[1])]
    return ChannelLikelihoods.from_samples(samples, channels, detect_supports(samples), parse_likelihood_request(spec))


def test_mixed_channels_ignore_missing_values_and_survive_serialization():
    rng = np.random.default_rng(0)
    rain = (rng.random(500) < 0.2) * rng.exponential(size=500)
    samples = np.column_stack([rng.normal(size=500), rng.poisson(6, 500), rng.integers(1, 6, 500), rain])
    samples[0] = np.nan
    likelihoods = build_likelihoods(samples, {"c0": "student-t"})
    assert [type(x).__name__ for x in likelihoods.likelihoods] == ["StudentT", "Poisson", "Ordinal", "LogNormal"]
    assert ChannelLikelihoods.from_record(likelihoods.to_record()).likelihoods == likelihoods.likelihoods
    locations, scales, parameters = likelihoods.initialize(samples)
    precision, shift = likelihoods.compute_sites(samples, locations, scales**2, parameters)
    assert not precision[0].any() and not shift[0].any() and (precision[1:] > 0).all()
    log_probability = likelihoods.compute_predictive(samples, locations, scales**2, parameters).log_probability
    assert not log_probability[0].any() and np.isfinite(log_probability).all()


def test_declared_likelihood_refuses_values_outside_its_support():
    samples = np.array([[0.0], [1.0], [2.0]])
    with pytest.raises(DataError, match=r"value 2 is outside(.|\n)*'c0'"):
        build_likelihoods(samples, "bernoulli")
    with pytest.raises(OptionError, match="'c1', which is not a channel"):
        build_likelihoods(samples, {"c1": "poisson"})


def test_teacher_forcing_refuses_all_but_the_gaussian_likelihood():
    assert build(trainer="gtf", likelihood="gaussian").config.to_settings()["likelihood"]["*"]["name"] == "gaussian"
    with pytest.raises(OptionError, match="supports only an uncensored Gaussian likelihood"):
        build(trainer="gtf", likelihood={"mood": "ordinal"})


@pytest.mark.parametrize(
    ("spec", "parameters", "values"),
    [
        ({"name": "gaussian", "lower": 0, "upper": 4}, [-1], [0, 1.5, 4]),
        ({"name": "lognormal", "shift": 2, "lower": 0}, [-1], [0, 1.5, 9]),
        ("student-t", [-2, -1], [0.3, 4, 60]),
        ({"name": "student-t", "lower": 0}, [-1, 2], [0, 2, 9]),
        ("bernoulli", [], [0, 1, 1]),
        ({"name": "ordinal", "lower": 1, "upper": 4, "levels": 4}, [-1, 0, 1], [1, 3, 4]),
        ("poisson", [], [0, 2, 40]),
    ],
)
def test_predictive_equals_numerical_integration(spec, parameters, values):
    likelihood = make_component("likelihood", spec)
    values, parameters = np.array(values, float), np.array(parameters, float)
    grid, step = np.linspace(-14, 14, 20001, retstep=True)
    terms = likelihood.compute_log_probability(values, np.tile(grid[:, None], 3), parameters)
    terms += stats.norm.logpdf(grid, 0.5, 1.2)[:, None]
    weights = np.exp(terms - logsumexp(terms, 0))
    mean = grid @ weights
    expected = logsumexp(terms, 0) + np.log(step), mean, grid**2 @ weights - mean**2
    actual = likelihood.compute_predictive(values, np.full(3, 0.5), np.full(3, 1.44), parameters)
    np.testing.assert_allclose(actual, expected, rtol=0.01, atol=0.005)
