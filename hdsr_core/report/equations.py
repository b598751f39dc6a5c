"""The report's section on the equations, and on the coefficients in which subjects differ."""

import attrs
import pandas as pd

from hdsr_core.analysis.equations.coefficients import build_coefficient_table, compare_subject_coefficients
from hdsr_core.analysis.equations.formatting import format_equation_lines, measure_non_polynomial_share
from hdsr_core.analysis.equations.system import PolynomialSystem, find_polynomial
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.runtime.parallel import configure_execution

MAX_SHOWN_TERMS = 50
MAX_TERMS_PER_EQUATION = 10


@attrs.frozen(kw_only=True, eq=False)
class EquationSection:
    """The data of the section.

    Attributes:
        lines: The population's equations; empty if they are too long to show.
        differences: The result of `compare_subject_coefficients`, for `compared_count` subjects.
    """

    lines: list[str]
    term_count: int
    is_discrete: bool
    non_polynomial_share: float
    has_unobserved_coordinates: bool
    differences: pd.DataFrame | None
    compared_count: int


def build_equation_section(fitted: FittedModel) -> EquationSection | None:
    """Return the section of `fitted`, or None if its model has no polynomial terms."""
    with configure_execution():
        polynomial = find_polynomial(fitted)
        if polynomial is None:
            return None
        system = PolynomialSystem(fitted=fitted, polynomial=polynomial)
        coefficients = build_coefficient_table(system, None)
        term_counts = coefficients.index.get_level_values("channel").value_counts()
        is_short = len(coefficients) <= MAX_SHOWN_TERMS and (term_counts <= MAX_TERMS_PER_EQUATION).all()
        return EquationSection(
            lines=format_equation_lines(system, coefficients) if is_short else [],
            term_count=len(coefficients),
            is_discrete=polynomial.is_discrete,
            non_polynomial_share=measure_non_polynomial_share(system, None),
            has_unobserved_coordinates=system.observed_count < len(system.coordinate_names),
            differences=compare_subject_coefficients(system) if len(fitted.subjects) > 1 else None,
            compared_count=len(system.sampled_indices),
        )
