"""A model's equations as text, with the share of the dynamics that they omit."""

import attrs
import numpy as np
import pandas as pd
import torch

from hdsr_core.analysis.autonomous_map import AutonomousMapBatch
from hdsr_core.analysis.equations.coefficients import build_coefficient_table
from hdsr_core.analysis.equations.system import PolynomialSystem, quote_name
from hdsr_core.estimator import Estimator
from hdsr_core.runtime.parallel import configure_execution

_MAX_SIMULATED_SUBJECTS = 16
_SIMULATED_STEPS = 1000


def format_equations(model: Estimator, subject: object = None) -> str:
    """Format the result of `estimate_coefficients` as equations.

    Args:
        model: A fitted estimator whose model has polynomial terms, such as "vector-field".
        subject: A subject's name, or None for the population mean.

    Returns:
        One line per equation, such as `dx/dt = -10 x + 10 y`. A last line gives the share of the field that is not
        polynomial, which the equations omit.

    Raises:
        OptionError: If the model has no polynomial terms.
    """
    subject_index = None if subject is None else model.fitted.get_subject_index(subject)
    with configure_execution():
        system = PolynomialSystem.from_fitted(model.fitted)
        lines = format_equation_lines(system, build_coefficient_table(system, subject_index))
        share = measure_non_polynomial_share(system, subject_index)
    return "\n".join([*lines, f"Share of the field that is not polynomial: {share:.1%}"])


def format_equation_lines(system: PolynomialSystem, coefficients: pd.DataFrame) -> list[str]:
    """Return one line per equation of `system`, for `coefficients` from `build_coefficient_table`."""
    stride = system.fitted.preprocessor.options.stride
    lines = []
    for name in system.coordinate_names:
        estimates = coefficients["estimate"][coefficients.index.get_level_values("channel") == name]
        summands = [
            f"{'-' if value < 0 else '+'} {abs(value):.4g}" + ("" if term == "1" else f" {term}")
            for term, value in zip(estimates.index.get_level_values("term"), estimates, strict=True)
        ]
        signed_sum = " ".join(summands) or "+ 0"
        left = f"{quote_name(name)}[t+{stride}]" if system.polynomial.is_discrete else f"d{quote_name(name)}/dt"
        lines.append(f"{left} = {signed_sum[0].strip('+')}{signed_sum[2:]}")
    return lines


def measure_non_polynomial_share(system: PolynomialSystem, subject_index: int | None) -> float:
    """Return the share, from 0 to 1, of the terms that are not polynomial, on simulated trajectories with noise.

    It is r / (r + p). In model units, r is the RMS change of one step if those terms are removed. p is the RMS of the
    increment that remains or, for a map, of the next state about its mean. For None, several subjects are pooled.
    """
    fitted = system.fitted
    polynomial = system.polynomial
    rng = np.random.default_rng(0)
    indices = system.sampled_indices[:_MAX_SIMULATED_SUBJECTS] if subject_index is None else np.array([subject_index])
    elements_per_subject = _SIMULATED_STEPS * fitted.build_rows([0]).w[polynomial.weight_name].numel()
    square_sums = np.zeros(2)
    for batch in AutonomousMapBatch.iterate_batches(fitted, indices, "mean", elements_per_subject):
        states = batch.simulate_full_states(0, _SIMULATED_STEPS, rng)
        weights = batch.rows.w[polynomial.weight_name].clone()
        weights[..., len(polynomial.exponents) :] = 0
        polynomial_rows = attrs.evolve(batch.rows, w={**batch.rows.w, polynomial.weight_name: weights})
        successors = polynomial_rows.step(states)
        reference = successors.mean(1, keepdim=True) if polynomial.is_discrete else states
        differences = torch.stack([batch.rows.step(states) - successors, successors - reference])
        square_sums += differences.double().square().nansum((1, 2, 3)).numpy()
    remainder_norm, polynomial_norm = np.sqrt(square_sums)
    return float(remainder_norm / (remainder_norm + polynomial_norm)) if remainder_norm else 0.0
