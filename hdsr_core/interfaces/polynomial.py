"""The description of a model's weights as the coefficients of monomials."""

import attrs

from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(kw_only=True, eq=False)
class Polynomial:
    """The polynomial part of a model's dynamics, in model units and per model step.

    The variables are the latent coordinates and then the inputs. With v = (variables - origin) / units, the right-hand
    side of coordinate i is `offset[i] + sum_k weight[i, k] * prod(v ** exponents[k])`.

    Attributes:
        weight_name: A declared weight, (latent, columns), that `constrain` leaves unchanged. Its first columns are the
            coefficients of the monomials. Any further columns are those of terms that are not polynomial.
        exponents: (monomials, variables). Every divisor of a monomial, including the constant, is also a row.
        origin: (variables,), like `units`.
        offset: (latent,).
        is_discrete: Whether the right-hand side is the next state. Otherwise it is the state's time derivative.
    """

    weight_name: str
    exponents: IntArray
    origin: FloatArray
    units: FloatArray
    offset: FloatArray
    is_discrete: bool
