"""The monomials of the vector field's basis, in the form that the analyses read."""

import numpy as np

from hdsr_core import Polynomial, Weights
from hdsr_plugins.models.vector_field.basis import list_monomials


def describe_monomials(w: Weights, degree: int, is_discrete: bool) -> Polynomial:
    """Return the `Polynomial` of a `VectorField` with the weights `w`, whose constants are the same in every row."""
    origin = w["origin"][0].double().numpy()
    factors = list_monomials(len(origin), degree)
    return Polynomial(
        weight_name="W",
        exponents=(factors[..., None] == np.arange(len(origin))).sum(1),
        origin=origin,
        units=w["units"][0].double().numpy(),
        offset=origin[: w["W"].shape[1]] * is_discrete,
        is_discrete=is_discrete,
    )
