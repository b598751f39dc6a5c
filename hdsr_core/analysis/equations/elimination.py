"""Backward elimination of Gaussian coefficients that do not differ significantly from zero."""

import numpy as np
from scipy import special

from hdsr_core.utils.array_types import FloatArray, IntArray

FAMILYWISE_ERROR_RATE = 0.05
"""A bound on the probability of keeping any coefficient that is truly zero, by Bonferroni's correction."""

_RELATIVE_TOLERANCE = 1e-6
"""A standard error below this fraction of its initial value is a rounding error."""


def eliminate_coefficients(mean: FloatArray, factor: FloatArray, degrees: IntArray) -> tuple[FloatArray, FloatArray]:
    """Set one insignificant coefficient to zero and condition the others on that, until all are significant.

    Args:
        mean: (coefficients,), all candidates, including those that are already zero.
        factor: (coefficients, rank), a square root of their covariance, which may be singular.
        degrees: (coefficients,). The highest degree is eliminated first, and within it the least significant term. Of
            collinear terms, such as x and x*z for z far from zero, the simpler one then remains.

    Returns:
        The new `mean` and `factor`. The rows of eliminated coefficients are exactly zero.
    """
    threshold = -special.ndtri(FAMILYWISE_ERROR_RATE / (2 * len(mean)))
    mean = mean.copy()
    factor = factor.copy()
    tolerances = _RELATIVE_TOLERANCE * np.linalg.norm(factor, axis=1)
    free = np.flatnonzero(tolerances)
    while len(free):
        errors = np.linalg.norm(factor[free], axis=1)
        z_scores = abs(mean[free]) / np.maximum(errors, tolerances[free])
        weakest = np.lexsort((z_scores, -degrees[free], z_scores >= threshold))[0]
        if z_scores[weakest] >= threshold:
            break
        index = free[weakest]
        free = np.delete(free, weakest)
        if errors[weakest] > tolerances[index]:  # otherwise earlier eliminations already imply this one
            regression = factor[free] @ factor[index] / errors[weakest] ** 2
            mean[free] -= regression * mean[index]
            factor[free] -= np.outer(regression, factor[index])
        mean[index] = 0
        factor[index] = 0
    return mean, factor
