"""A fitted model's polynomial coefficients in the data's units, with a square root of their covariance."""

import re
from functools import cached_property
from typing import Self

import attrs
import numpy as np
import pandas as pd
from scipy import sparse

from hdsr_core.analysis.equations.expansion import BinomialExpansion
from hdsr_core.errors import OptionError
from hdsr_core.interfaces.polynomial import Polynomial
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.state_space_results import StateSpaceResults
from hdsr_core.modeling.timing import compute_time_scales
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.linear_algebra import compute_square_roots

MAX_SAMPLED_SUBJECTS = 200

_ROUNDING_TOLERANCE = 1e-6
"""A sum below this fraction of its summands is a rounding error of float32."""


def find_polynomial(fitted: FittedModel) -> Polynomial | None:
    """Return the description of the polynomial terms of `fitted`, or None if its model has none."""
    return fitted.model.config.model.describe_polynomial(fitted.build_rows([0]).w)


@attrs.frozen(kw_only=True, eq=False)
class PolynomialSystem:
    """The equations of `fitted`, one per latent coordinate. Use it within `configure_execution()`."""

    fitted: FittedModel
    polynomial: Polynomial

    @classmethod
    def from_fitted(cls, fitted: FittedModel) -> Self:
        """Return the system of `fitted`. Raise OptionError if its model has no polynomial terms."""
        polynomial = find_polynomial(fitted)
        if polynomial is None:
            raise OptionError(
                f"The model {type(fitted.model.config.model).__name__} has no polynomial terms to write as equations.",
                fix='fit with model="vector-field" (on the command line, --model vector-field).',
            )
        return cls(fitted=fitted, polynomial=polynomial)

    @property
    def observed_count(self) -> int:
        """The number of latent coordinates that are channels or their delayed copies."""
        model = self.fitted.model
        return model.problem.channels if model.config.obs.direct else 0

    @cached_property
    def coordinate_names(self) -> list[str]:
        """The channels, their delayed copies as `x[t-3]`, and the other latent coordinates as `h1`."""
        fitted = self.fitted
        options = fitted.preprocessor.options
        delays = [copy * options.lag * options.stride for copy in range(options.embed)]
        channels = fitted.coordinate_names
        names = [f"{name}[t-{delay}]" if delay else name for delay in delays for name in channels]
        names = names[: self.observed_count]
        for number in range(1, fitted.model.problem.latent - len(names) + 1):
            name = f"h{number}"
            while name in (*fitted.channels, *fitted.input_names):
                name += "_"
            names.append(name)
        return names

    @cached_property
    def index(self) -> pd.MultiIndex:
        """The (`channel`, `term`) of every coefficient."""
        names = [quote_name(name) for name in (*self.coordinate_names, *self.fitted.input_names)]
        terms = [_format_monomial(names, exponents) for exponents in self.polynomial.exponents]
        return pd.MultiIndex.from_product([self.coordinate_names, terms], names=["channel", "term"])

    @cached_property
    def sampled_indices(self) -> IntArray:
        """The indices of up to `MAX_SAMPLED_SUBJECTS` random subjects, which represent the cohort."""
        return np.random.default_rng(0).permutation(len(self.fitted.subjects))[:MAX_SAMPLED_SUBJECTS]

    def convert_coefficients(self, subject_index: int | None) -> tuple[FloatArray, FloatArray | None]:
        """Return the coefficients, (coefficients,), of a subject or, for None, of the population.

        The second result, (coefficients, rank), is a square root of their covariance, or None if that is unknown.
        """
        weights, factor = self._get_population() if subject_index is None else self._get_subject(subject_index)
        transform, constants = self._build_conversion(subject_index)
        coefficients = transform @ weights + constants
        conversion_factor: FloatArray = np.zeros((len(weights), 0))
        results = self.fitted.own
        if subject_index is None and np.ptp([results.offset, results.scale], 1).any():
            coefficients, conversion_factor = self._average_subjects(transform, constants)
        if factor is None:
            return coefficients, None
        pruned = np.flatnonzero((coefficients != 0) & ~factor.any(1))
        errors = self._approximate_pruned_errors(factor, subject_index)[pruned // len(self.polynomial.exponents)]
        return coefficients, np.hstack([transform @ factor, transform[:, pruned].toarray() * errors, conversion_factor])

    def _build_conversion(self, subject_index: int | None) -> tuple[sparse.csr_array, FloatArray]:
        """Return the matrix and the constants of the affine map from weights to coefficients in the data's units."""
        offsets, scales = self._get_standardisation(subject_index)
        polynomial = self.polynomial
        latent = len(self.coordinate_names)
        centres = _add_and_round(offsets, scales * polynomial.origin)
        expansion = self._expansion.build_matrix(centres, scales * polynomial.units)
        output_scales = scales[:latent] / (1.0 if polynomial.is_discrete else self.fitted.step_time)
        constants = _add_and_round(offsets[:latent] * polynomial.is_discrete, output_scales * polynomial.offset)
        return (
            sparse.kron(sparse.diags_array(output_scales), expansion, format="csr"),
            np.outer(constants, ~polynomial.exponents.any(1)).ravel(),
        )

    def _average_subjects(self, transform: sparse.csr_array, constants: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean coefficients of subjects that are standardised separately.

        Their weights correlate with their offsets and scales, so no one conversion of the mean weights is correct. The
        second result is a square root of the covariance that their departure from the given conversion adds.
        """
        coefficients = []
        departures = []
        for index in self.sampled_indices:
            weights = self._expand_code(self.fitted.own.code[index])
            own_transform, own_constants = self._build_conversion(index)
            coefficients.append(own_transform @ weights + own_constants)
            departures.append(coefficients[-1] - transform @ weights - constants)
        return np.mean(coefficients, 0), (np.array(departures) - np.mean(departures, 0)).T / len(departures)

    def _approximate_pruned_errors(self, factor: FloatArray, subject_index: int | None) -> FloatArray:
        """Return the standard error, (latent,), of a weight of each equation that training has pruned.

        A shift moves other weights into that weight's term. If it counted as exactly zero, the term would be
        significant whatever the data say. The posterior omits it, but all monomials have unit scale. Its error is
        therefore about that of the equation's most precise weight, plus that of the mean of the process noise.
        """
        results = self.fitted.own
        assert self.fitted.posterior is not None
        assert isinstance(results, StateSpaceResults)
        noise_variance = self.fitted.posterior.process_variance / self.fitted.model.problem.samples
        if subject_index is not None:
            step_count = max(results.residual_count[subject_index] / self.fitted.model.problem.channels, 1)
            noise_variance = results.process_variance[subject_index] / step_count
        variances = (factor**2).sum(1).reshape(len(noise_variance), -1)
        min_variance = np.nan_to_num(variances.min(1, initial=np.inf, where=variances > 0), posinf=0)
        return np.asarray(np.sqrt(min_variance + noise_variance))

    @cached_property
    def _expansion(self) -> BinomialExpansion:
        return BinomialExpansion.from_exponents(self.polynomial.exponents)

    @cached_property
    def _flat_weights(self) -> FlatWeights:
        return FlatWeights.from_model(self.fitted.model)

    @cached_property
    def _flat_indices(self) -> IntArray:
        """The index of each coefficient in `_flat_weights`."""
        indices = self._flat_weights.get_indices(self.polynomial.weight_name)
        return indices[:, : len(self.polynomial.exponents)].ravel()

    def _select_coefficient_rows(self, departures: FloatArray) -> FloatArray:
        """Return the changes of the weights, (coefficients, k), for estimated `departures`, (columns, k)."""
        assert self.fitted.posterior is not None
        scales = self._flat_weights.scales
        flat = np.zeros((len(scales), departures.shape[1]))
        flat[self.fitted.posterior.weight_indices] = departures
        return np.asarray(scales[self._flat_indices, None] * flat[self._flat_indices])

    def _expand_code(self, code: FloatArray) -> FloatArray:
        """Return the weights, (coefficients,), of `code`, (code size,), at its time scale."""
        weights = self.fitted.model.build_rows(to_float32_tensor(code[None])).w[self.polynomial.weight_name]
        coefficients: FloatArray = weights[0, :, : len(self.polynomial.exponents)].double().numpy().ravel()
        return coefficients * self._get_time_scale(code)

    def _get_time_scale(self, code: FloatArray) -> float:
        return float(compute_time_scales(self.fitted.model, code[None])[0])

    def _get_population(self) -> tuple[FloatArray, FloatArray | None]:
        posterior = self.fitted.posterior
        if posterior is None:
            return self._expand_code(self.fitted.feature_basis.centre), None
        changes = self._select_coefficient_rows(posterior.mean[:, None])[:, 0]
        factor = self._select_coefficient_rows(_compute_square_root(posterior.covariance))
        weights = self._flat_weights.initial[self._flat_indices] + changes
        if self._flat_weights.is_time_scale.any():  # the cohort's speed is 1 by definition, and so has no error
            direction = weights @ factor
            factor = factor - np.outer(factor @ direction, direction) / max(float(direction @ direction), 1e-300)
        return weights, factor

    @cached_property
    def _correlation_root(self) -> FloatArray:
        assert self.fitted.posterior is not None
        return _compute_square_root(self.fitted.posterior.subject_correlation)

    def _get_subject(self, subject_index: int) -> tuple[FloatArray, FloatArray | None]:
        results = self.fitted.own
        weights = self._expand_code(results.code[subject_index])
        if not isinstance(results, StateSpaceResults) or np.isnan(results.weight_standard_errors[subject_index]).any():
            return weights, None
        assert self.fitted.posterior is not None
        root = results.weight_standard_errors[subject_index, :, None] * self._correlation_root
        factor = self._select_coefficient_rows(root) * self._get_time_scale(results.code[subject_index])
        time_scale_root = self._flat_weights.is_time_scale[self.fitted.posterior.weight_indices] @ root
        return weights, factor + np.outer(weights, time_scale_root)

    def _get_standardisation(self, subject_index: int | None) -> tuple[FloatArray, FloatArray]:
        """Return the offsets and scales, each (variables,), of a subject; for None, their medians over subjects."""
        results = self.fitted.own if subject_index is None else self.fitted.own.select_rows([subject_index])
        preprocessor = self.fitted.preprocessor
        channel_offsets = np.median(results.offset + results.scale * results.seasonal_profile.mean(1), 0)
        observed = slice(self.observed_count)
        unobserved_count = len(self.coordinate_names) - self.observed_count
        offsets = np.tile(channel_offsets, preprocessor.options.embed)[observed]
        scales = np.tile(np.median(results.scale, 0), preprocessor.options.embed)[observed]
        # An event's coefficient is the jump that one unit causes, not a rate.
        is_event = np.isin(np.arange(len(self.fitted.input_names)), self.fitted.model.problem.timing.event_inputs)
        input_scales = preprocessor.input_std / np.where(is_event, self.fitted.step_time, 1)
        return (
            np.concatenate([offsets, np.zeros(unobserved_count), preprocessor.input_mean]),
            np.concatenate([scales, np.ones(unobserved_count), input_scales]),
        )


def quote_name(name: str) -> str:
    """Return `name`, in backticks if it could be read as a number, a product or a power."""
    return f"`{name}`" if re.search(r"[*^]|^[-+\d.]+$", name) else name


def _format_monomial(names: list[str], exponents: IntArray) -> str:
    factors = (name if power == 1 else f"{name}^{power}" for name, power in zip(names, exponents, strict=True) if power)
    return "*".join(factors) or "1"


def _add_and_round(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return `first + second`, with exact zeros where they cancel up to rounding errors."""
    return np.where(abs(first + second) > _ROUNDING_TOLERANCE * abs(first), first + second, 0.0)


def _compute_square_root(covariance: FloatArray) -> FloatArray:
    """Return a matrix L with L @ L.T = `covariance`, whose rows are exactly zero where the variance is."""
    std = np.sqrt(np.diag(covariance).clip(0))
    divisors = np.where(std > 0, std, 1)
    return np.asarray(std[:, None] * compute_square_roots(covariance / divisors / divisors[:, None]))
