"""Tables of the coefficients of a model's equations."""

import numpy as np
import pandas as pd

from hdsr_core.analysis.equations.elimination import eliminate_coefficients
from hdsr_core.analysis.equations.system import PolynomialSystem
from hdsr_core.estimator import Estimator
from hdsr_core.runtime.parallel import configure_execution

MIN_SPREAD_RATIO = 2.0
"""Subjects differ in a coefficient if the standard deviation of their estimates is this many standard errors."""


def estimate_coefficients(model: Estimator, subject: object = None) -> pd.DataFrame:
    """Estimate the coefficients of the polynomial terms of a model's equations.

    Terms that are within chance of zero are eliminated one at a time, and the others are conditioned on that.

    Args:
        model: A fitted estimator whose model has polynomial terms, such as "vector-field".
        subject: A subject's name, or None for the population mean.

    Returns:
        One row per remaining term, indexed by `channel` and `term` (such as `1`, `x`, `x*y` or `x^2`): its `estimate`
        and `standard_error`, in the data's units. They are per unit of the data's time for a flow, and give the next
        step for a map. Without a posterior, as under "gtf" or for a virtual subject, `standard_error` is NaN and every
        nonzero term remains.

    Raises:
        OptionError: If the model has no polynomial terms.
    """
    subject_index = None if subject is None else model.fitted.get_subject_index(subject)
    with configure_execution():
        return build_coefficient_table(PolynomialSystem.from_fitted(model.fitted), subject_index)


def build_coefficient_table(system: PolynomialSystem, subject_index: int | None) -> pd.DataFrame:
    """Return the result of `estimate_coefficients`."""
    estimates, factor = system.convert_coefficients(subject_index)
    errors = np.full(len(estimates), np.nan)
    if factor is not None:
        degrees = np.tile(system.polynomial.exponents.sum(1), len(system.coordinate_names))
        estimates, factor = eliminate_coefficients(estimates, factor, degrees)
        errors = np.linalg.norm(factor, axis=1)
    table = pd.DataFrame({"estimate": estimates, "standard_error": errors}, system.index)
    return table.iloc[np.flatnonzero(estimates)]


def compare_subject_coefficients(system: PolynomialSystem) -> pd.DataFrame | None:
    """Return the coefficients in which subjects clearly differ, clearest first; None without standard errors.

    The columns are the `mean` and the standard deviation (`between_subject_sd`) of the estimates of the
    `system.sampled_indices`, before elimination, and the root mean square of their `standard_error`.
    """
    estimates = []
    variances = []
    for index in system.sampled_indices:
        coefficients, factor = system.convert_coefficients(index)
        if factor is None:
            return None
        estimates.append(coefficients)
        variances.append((factor**2).sum(1))
    by_subject = pd.DataFrame(estimates, columns=system.index)
    table = pd.DataFrame({"mean": by_subject.mean(), "between_subject_sd": by_subject.std()})
    table["standard_error"] = np.sqrt(np.mean(variances, 0))
    ratios = table["between_subject_sd"] / table["standard_error"].where(table["standard_error"] > 0)
    return table.loc[ratios[ratios > MIN_SPREAD_RATIO].sort_values(ascending=False).index]
