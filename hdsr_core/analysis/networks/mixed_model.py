"""A linear mixed model of per-subject coefficients, each subject given by a Gaussian likelihood in information form.

Subject i has the coefficients `design[i] @ fixed_effects + u[i]`. The random effects u are independent across
coefficients, with REML estimates of their variances.
"""

from typing import Any, NamedTuple

import attrs
import numpy as np
from scipy import optimize, sparse, special

from hdsr_core.inference.missing_cells import invert_gram_matrices
from hdsr_core.utils.array_types import FloatArray, IntArray

_SCALAR_ITERATION_COUNT = 20


class Estimate(NamedTuple):
    """Estimates with their standard errors and degrees of freedom, which broadcast to one shape."""

    value: FloatArray
    standard_error: FloatArray
    degrees_of_freedom: FloatArray

    def compute_interval(self, level: float) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper limits of the t interval at `level`."""
        half_width = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2) * self.standard_error
        return self.value - half_width, self.value + half_width

    def compute_p_values(self) -> FloatArray:
        """Return the two-sided p-values of the t tests against 0."""
        statistics = abs(self.value) / np.maximum(self.standard_error, np.finfo(np.float32).tiny)
        return np.asarray(2 * special.stdtr(self.degrees_of_freedom, -statistics))

    def select(self, index: Any) -> Estimate:
        """Return the estimates at a numpy `index`."""
        return Estimate(*(array[index] for array in np.broadcast_arrays(*self)))

    def rescale(self, factors: FloatArray) -> Estimate:
        """Return these estimates in other units, multiplied by the positive `factors`."""
        return self._replace(value=self.value * factors, standard_error=self.standard_error * factors)


def stack_estimates(estimates: list[Estimate], axis: int) -> Estimate:
    """Return `estimates` stacked along a new `axis`."""
    fields = zip(*(np.broadcast_arrays(*estimate) for estimate in estimates), strict=True)
    return Estimate(*(np.stack(arrays, axis) for arrays in fields))


@attrs.frozen(kw_only=True, eq=False)
class MixedModel:
    """The generalised least-squares solution at given variances of the random effects.

    Attributes:
        design: (subjects, terms).
        precisions: (subjects, coefficients, coefficients), of each subject's likelihood. They may be singular.
        variances: (coefficients,), of the random effects.
        weights: (subjects, coefficients, coefficients), the marginal precision of each subject's own estimate.
        scores: (subjects, coefficients), `weights` times that estimate's deviation from the fixed effects.
        fixed_effects: (terms, coefficients).
        covariance: (terms, coefficients, terms, coefficients), theirs according to the model.
        is_identified: (terms, coefficients), False for a fixed effect that the data do not determine.
    """

    design: FloatArray
    precisions: FloatArray
    variances: FloatArray
    weights: FloatArray
    scores: FloatArray
    fixed_effects: FloatArray
    covariance: FloatArray
    is_identified: FloatArray

    @classmethod
    def solve(cls, design: FloatArray, precisions: FloatArray, shifts: FloatArray, variances: FloatArray) -> MixedModel:
        """Return the solution for the log-likelihoods `shifts @ b - b @ precisions @ b / 2` of the coefficients b."""
        subject_count, size = shifts.shape
        term_count = design.shape[1]
        right_sides = np.concatenate([precisions, shifts[..., None]], -1)
        solution = np.linalg.solve(np.eye(size) + precisions * variances, right_sides)
        weights = (solution[..., :-1] + solution[..., :-1].mT) / 2
        information = _multiply_terms(design).T @ weights.reshape(subject_count, -1)
        information = information.reshape(term_count, term_count, size, size).transpose(0, 2, 1, 3)
        information = information.reshape(term_count * size, -1)
        factor = invert_gram_matrices(information)[0]
        covariance = factor @ factor.T
        fixed_effects = (covariance @ (design.T @ solution[..., -1]).ravel()).reshape(term_count, size)
        return cls(
            design=design,
            precisions=precisions,
            variances=variances,
            weights=weights,
            scores=solution[..., -1] - (weights @ (design @ fixed_effects)[..., None])[..., 0],
            fixed_effects=fixed_effects,
            covariance=covariance.reshape(term_count, size, term_count, size),
            is_identified=np.vecdot(covariance, information).reshape(term_count, size) > 1 - 1e-3,
        )

    @property
    def posterior_means(self) -> FloatArray:
        """(subjects, coefficients)."""
        return np.asarray(self.design @ self.fixed_effects + self.variances * self.scores)

    @property
    def posterior_variances(self) -> FloatArray:
        """(subjects, coefficients), given the fixed effects."""
        return np.asarray(self.variances - self.variances**2 * np.einsum("skk->sk", self.weights)).clip(0)

    @property
    def variance_errors(self) -> FloatArray:
        """(coefficients,), the asymptotic standard errors of `variances`."""
        return np.asarray(np.sqrt(2 / np.einsum("skk,skk->k", self.weights, self.weights).clip(1e-30)))

    def compute_fixed_covariances(self) -> FloatArray:
        """Return the covariance of each subject's `design @ fixed_effects`, (subjects, coefficients, coefficients)."""
        blocks = self.covariance.transpose(0, 2, 1, 3).reshape(self.design.shape[1] ** 2, -1)
        return np.asarray(_multiply_terms(self.design) @ blocks).reshape(self.weights.shape)

    def compute_effective_parameter_counts(self) -> FloatArray:
        """Return the trace of each subject's block of the hat matrix, (subjects,)."""
        shrinkage = np.eye(len(self.variances)) - self.weights * self.variances
        fixed_part = np.einsum("skl,skl->s", shrinkage @ self.weights, self.compute_fixed_covariances())
        return np.asarray(np.einsum("skk->sk", self.weights) @ self.variances + fixed_part)

    def update_variances(self) -> FloatArray:
        """Return the variances after one step of Fisher scoring on the restricted likelihood, constrained to >= 0."""
        projections = self.weights - self.weights @ self.compute_fixed_covariances() @ self.weights
        gradient = (self.scores**2 - np.einsum("skk->sk", projections)).sum(0)
        information = np.einsum("skl,skl->kl", projections, self.weights)
        # A coefficient that only one subject determines has no information on its variance, which is then 0.
        is_estimable = information.diagonal() * self.variance_errors**2 > 1e-4
        scales = np.where(is_estimable, 1 / np.sqrt(information.diagonal().clip(1e-30)), 0)
        standardised = np.divide(self.variances, scales, out=np.zeros_like(scales), where=is_estimable)
        eigenvalues, eigenvectors = np.linalg.eigh(information * scales * scales[:, None])
        roots = np.sqrt(eigenvalues.clip(1e-6))
        factor = roots[:, None] * eigenvectors.T
        target = factor @ standardised + eigenvectors.T @ (gradient * scales) / roots
        return np.asarray(optimize.nnls(factor, target, maxiter=100 * len(scales))[0] * scales)

    def estimate_subjects(self, sample_degrees: FloatArray) -> Estimate:
        """Return each subject's coefficients, (subjects, coefficients).

        The standard errors include the uncertainty of the fixed effects and of the variances (Prasad and Rao, 1990).
        A variance near 0 counts with the mean of its sampling distribution, truncated to positive values.

        Args:
            sample_degrees: (subjects,), the residual degrees of freedom of each subject's own regression.
        """
        size = len(self.variances)
        weights = np.einsum("skk->sk", self.weights)
        shrinkage = np.eye(size) - self.variances[:, None] * self.weights
        own_shrinkage = np.einsum("skk->sk", shrinkage)
        variances = self.posterior_variances + np.vecdot(shrinkage @ self.compute_fixed_covariances(), shrinkage)
        variance_errors = self.variance_errors
        ratios = self.variances / variance_errors
        truncation_gaps = variance_errors * np.exp(-(ratios**2) / 2) / np.sqrt(2 * np.pi) / special.ndtr(ratios)
        variances += own_shrinkage**2 * (2 * weights * variance_errors**2 + truncation_gaps)
        ridge = (1e-12 * np.einsum("skk->sk", self.precisions) + 1e-12)[..., None] * np.eye(size)
        unpooled_variances = np.einsum("skk->sk", np.linalg.inv(self.precisions + ridge))
        degrees = np.maximum(sample_degrees, max(self._count_informative_subjects() - self.design.shape[1], 1))
        return Estimate(
            self.posterior_means, np.sqrt(np.minimum(variances, unpooled_variances).clip(0)), degrees[:, None]
        )

    def estimate_fixed_effects(self, person_ids: IntArray, sample_degrees: FloatArray) -> Estimate:
        """Return the fixed effects, (terms, coefficients), with standard errors that are robust to clusters by person.

        The sandwich estimator is rescaled to be unbiased under the model, and has Satterthwaite degrees of freedom
        (Bell and McCaffrey, 2002). Results are NaN where the data do not determine them.

        Args:
            person_ids: (subjects,).
            sample_degrees: (subjects,), as for `estimate_subjects`. A single person's estimates have that many.
        """
        values = np.where(self.is_identified, self.fixed_effects, np.nan)
        if len(np.unique(person_ids[sample_degrees > 0])) < 2:
            standard_errors = np.sqrt(np.einsum("pkpk->pk", self.covariance))
            return Estimate(values, standard_errors, np.full_like(values, sample_degrees.sum()))
        subject_count, size = self.scores.shape
        term_count = self.design.shape[1]
        sum_by_person = sparse.csr_array((np.ones(subject_count), (person_ids, np.arange(subject_count))))
        person_scores = sum_by_person @ (self.design[:, :, None] * self.scores[:, None]).reshape(subject_count, -1)
        influences = person_scores @ self.covariance.reshape(term_count * size, -1)
        corrections = [
            _compute_small_sample_correction(self.design * np.sqrt(weights.clip(0))[:, None], sum_by_person)
            for weights in np.einsum("skk->ks", self.weights)
        ]
        inflation, degrees = np.stack(corrections, -1)
        variances = (influences**2).sum(0).reshape(term_count, size) * inflation
        # In an autoregression, a subject's precision and error are correlated, so the means depend on the variances.
        derivatives = self.design.T @ (self.weights * self.scores[:, None]).reshape(subject_count, -1)
        sensitivities = np.tensordot(self.covariance, derivatives.reshape(term_count, size, size))
        standard_errors = np.sqrt(variances + sensitivities**2 @ self.variance_errors**2)
        return Estimate(values, standard_errors, degrees)

    def _count_informative_subjects(self) -> int:
        return int(self.precisions.any((1, 2)).sum())


def fit_scalar_model(design: FloatArray, values: FloatArray, precisions: FloatArray) -> MixedModel:
    """Return the random-effects meta-regression of `values`, (subjects,), whose sampling `precisions` may be 0."""
    values = np.where(precisions > 0, values, 0)
    variances = np.array([values[precisions > 0].var() if precisions.any() else 0.0])
    for _ in range(_SCALAR_ITERATION_COUNT):
        model = MixedModel.solve(design, precisions[:, None, None], (precisions * values)[:, None], variances)
        variances = model.update_variances()
        if np.allclose(variances, model.variances, rtol=1e-3, atol=0):
            break
    return model


def _multiply_terms(design: FloatArray) -> FloatArray:
    """Return the product of each pair of columns of `design`, (subjects, terms²)."""
    return np.asarray(design[:, :, None] * design[:, None, :]).reshape(len(design), -1)


def _compute_small_sample_correction(weighted_design: FloatArray, sum_by_person: sparse.csr_array) -> FloatArray:
    """Return the factor that makes each term's sandwich variance unbiased, and its degrees of freedom: (2, terms)."""
    factor = invert_gram_matrices(weighted_design.T @ weighted_design)[0]
    basis = weighted_design @ factor
    corrections = np.full((2, len(factor)), np.nan)
    for term, influences in enumerate(factor @ basis.T):
        # The persons' contributions have the covariance diag(own) - shared @ shared.T.
        own = sum_by_person @ influences**2
        shared = sum_by_person @ (influences[:, None] * basis)
        shared_norms = np.vecdot(shared, shared)
        trace = own.sum() - shared_norms.sum()
        if trace > 1e-6 * own.sum():
            squared_trace = own @ own - 2 * own @ shared_norms + ((shared.T @ shared) ** 2).sum()
            corrections[:, term] = own.sum() / trace, max(trace**2 / max(squared_trace, 1e-300), 1)
    return corrections
