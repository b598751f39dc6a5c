"""The linear map from coefficients of shifted and scaled monomials to those of plain monomials."""

import itertools
import math
from typing import Self

import attrs
import numpy as np
from scipy import sparse

from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(kw_only=True, eq=False)
class BinomialExpansion:
    """The expansion of each monomial of (x - centres) / units into monomials of x, for any centres and units.

    Attributes:
        exponents: (monomials, variables). Every divisor of a monomial is also a row.
        source_indices: (pairs,), the monomial that is expanded; and `target_indices`, one of its divisors.
        multiplicities: (pairs,), the product of the binomial coefficients.
    """

    exponents: IntArray
    source_indices: IntArray
    target_indices: IntArray
    multiplicities: FloatArray

    @classmethod
    def from_exponents(cls, exponents: IntArray) -> Self:
        index_by_monomial = {tuple(monomial): index for index, monomial in enumerate(exponents.tolist())}
        pairs = [
            (index, index_by_monomial[divisor], math.prod(map(math.comb, monomial, divisor, strict=True)))
            for monomial, index in index_by_monomial.items()
            for divisor in itertools.product(*(range(power + 1) for power in monomial))
        ]
        sources, targets, multiplicities = np.array(pairs).T
        return cls(
            exponents=exponents,
            source_indices=sources,
            target_indices=targets,
            multiplicities=multiplicities.astype(float),
        )

    def build_matrix(self, centres: FloatArray, units: FloatArray) -> sparse.csr_array:
        """Return (monomials, monomials), whose column k is monomial k expanded. Both arguments are (variables,)."""
        sources = self.exponents[self.source_indices]
        factors = (-centres) ** (sources - self.exponents[self.target_indices]) / units**sources
        entries = (self.multiplicities * factors.prod(1), (self.target_indices, self.source_indices))
        return sparse.csr_array(entries, shape=(len(self.exponents),) * 2)
