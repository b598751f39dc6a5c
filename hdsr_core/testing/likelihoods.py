"""The contract of a `Likelihood`. The checks compare its methods with each other, on its own samples."""

from typing import NamedTuple

import numpy as np

from hdsr_core.data.support import Support
from hdsr_core.interfaces.likelihood import Likelihood
from hdsr_core.testing.assertions import assert_true
from hdsr_core.utils.array_types import FloatArray

_SAMPLE_COUNT = 4000
_CHANNEL_COUNT = 3


class _Example(NamedTuple):
    """An adapted likelihood with `values`, (samples, channels), which it drew from one predictor per channel."""

    likelihood: Likelihood
    values: FloatArray
    predictor: FloatArray
    variance: FloatArray
    parameters: FloatArray


def _draw_example(likelihood: Likelihood) -> _Example:
    rng = np.random.default_rng(0)
    training_values = rng.integers(1, 6, 200).astype(float)
    likelihood = likelihood.adapt(Support(), training_values)
    location, scale, parameters = likelihood.initialize(likelihood.support.project(training_values))
    parameters = parameters + 0.1 * rng.standard_normal((_CHANNEL_COUNT, likelihood.parameter_count))
    predictor = np.tile(location + scale * np.linspace(-0.5, 0.5, _CHANNEL_COUNT), (_SAMPLE_COUNT, 1))
    values = likelihood.sample(predictor, parameters, rng)
    return _Example(likelihood, values, predictor, np.full(predictor.shape, (0.3 * scale) ** 2), parameters)


def _has_zero_mean(terms: FloatArray) -> bool:
    """Return whether the mean of each column of `terms` is within 5 standard errors of 0."""
    return bool((np.abs(terms.mean(0)) <= 5 * terms.std(0) / len(terms) ** 0.5 + 1e-6).all())


def check_result_shapes(likelihood: Likelihood) -> None:
    """Check that each method returns one finite number per value, and that samples lie on the support."""
    likelihood, values, predictor, variance, parameters = _draw_example(likelihood)
    results = {
        "sample": [values],
        "apply_link": [likelihood.apply_link(values, parameters)],
        "compute_log_probability": [likelihood.compute_log_probability(values, predictor, parameters)],
        "compute_moments": list(likelihood.compute_moments(predictor, parameters)),
        "compute_sites": list(likelihood.compute_sites(values, predictor, variance, parameters)),
    }
    for name, arrays in results.items():
        assert_true(
            all(np.shape(array) == predictor.shape and np.isfinite(array).all() for array in arrays),
            f"`{name}` does not return finite arrays of the predictor's shape, {predictor.shape}.",
            "broadcast the arguments, and read a parameter as `parameters[..., index]`.",
        )
    assert_true(
        np.allclose(likelihood.support.project(values), values),
        f"`sample` returns values outside `support`, which is {likelihood.support.describe()}.",
        "correct one of the two.",
    )


def check_moments_match_samples(likelihood: Likelihood) -> None:
    """Check that `compute_moments` gives the mean and the variance of `sample`."""
    likelihood, values, predictor, _, parameters = _draw_example(likelihood)
    mean, variance = likelihood.compute_moments(predictor, parameters)
    assert_true(
        _has_zero_mean(values - mean) and _has_zero_mean((values - mean) ** 2 - variance),
        "The mean or the variance from `compute_moments` is not that of the values from `sample`.",
        "make both describe the same distribution.",
    )


def check_log_probability_matches_samples(likelihood: Likelihood) -> None:
    """Check that the likelihood ratio of a nearby predictor or parameter has mean 1, as normalisation implies."""
    likelihood, values, predictor, variance, parameters = _draw_example(likelihood)
    reference = likelihood.compute_log_probability(values, predictor, parameters)
    alternatives = [(predictor + 0.5 * variance**0.5, parameters)]
    alternatives += [(predictor, parameters - 0.1 * unit) for unit in np.eye(likelihood.parameter_count)]
    for alternative in alternatives:
        assert_true(
            _has_zero_mean(np.expm1(likelihood.compute_log_probability(values, *alternative) - reference)),
            "`compute_log_probability` is not the normalised log-probability of the values from `sample`.",
            "include every term that depends on the predictor or the parameters.",
        )


def check_closed_forms_match_quadrature(likelihood: Likelihood) -> None:
    """Check overrides of the expectations and the sites against the default implementations."""
    likelihood, values, predictor, variance, parameters = _draw_example(likelihood)
    arguments = values[:50], predictor[:50], variance[:50], parameters
    for name, start in (("compute_expected_log_probability", 0), ("compute_expected_value", 1)):
        expected = getattr(Likelihood, name)(likelihood, *arguments[start:])
        assert_true(
            np.allclose(getattr(likelihood, name)(*arguments[start:]), expected, rtol=1e-3, atol=1e-3),
            f"`{name}` differs from its quadrature.",
            "correct the closed form, or remove it.",
        )
    arguments = values[:50], predictor[:50], 1e-4 * variance[:50], parameters
    sites, expected = likelihood.compute_sites(*arguments), Likelihood.compute_sites(likelihood, *arguments)
    gradient, expected_gradient = (shift - precision * predictor[:50] for precision, shift in (sites, expected))
    assert_true(
        (sites.precision >= 0).all() and np.allclose(gradient, expected_gradient, rtol=1e-2, atol=1e-3),
        "A site from `compute_sites` has a negative precision, or not the gradient of the log-probability.",
        "return `Sites(precision, gradient + precision * mean)`, with a precision of at least 0.",
    )


def check_parameter_update_improves_fit(likelihood: Likelihood) -> None:
    """Check that `update_parameters` raises the expected log-probability from wrong parameters."""
    likelihood, values, predictor, variance, parameters = _draw_example(likelihood)
    arguments = values[:1000], predictor[:1000], 1e-2 * variance[:1000]
    updated = likelihood.update_parameters(*arguments, parameters + 0.5, np.ones((1000, _CHANNEL_COUNT)))
    before, after = (
        likelihood.compute_expected_log_probability(*arguments, x).sum(0) for x in (parameters + 0.5, updated)
    )
    assert_true(
        not likelihood.parameter_count or (after > before).all(),
        f"`update_parameters` takes the expected log-probability from {before.sum():.4g} to {after.sum():.4g}.",
        "make the log-probability a smooth function of every parameter.",
    )


CHECKS = (
    check_result_shapes,
    check_moments_match_samples,
    check_log_probability_matches_samples,
    check_closed_forms_match_quadrature,
    check_parameter_update_improves_fit,
)
