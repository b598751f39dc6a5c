"""A polynomial map of latent states, which the channels read out."""

import functools
import itertools
from collections.abc import Mapping
from typing import ClassVar, Self, final

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hdsr_core import BasisModel, OptionError, Problem, option

MAX_NONLINEAR_SIZE = 8
_MAX_DEFAULT_NONLINEAR_SIZE = 4


@final
@attrs.frozen(kw_only=True)
class LatentField(BasisModel):
    """z' = W [z, 1, u, the monomials of z from degree 2 to `degree`].

    Attributes:
        degree: 1 is a linear model. By default held-out data choose between 1 and 3 for up to 4 latent coordinates.
    """

    partners: ClassVar[Mapping[str, str]] = {
        "hier": "random-effects",
        "obs": "latent-readout",
        "trainer": "variational",
    }

    degree: int | None = option(least=1, most=3)

    def resolve(self, problem: Problem) -> Self:
        model = super().resolve(problem).fill(degree=1)
        assert model.latent is not None
        if model.degree != 1 and model.latent > MAX_NONLINEAR_SIZE:
            raise OptionError(
                f"`latent` is {model.latent}, but a field of degree {model.degree} has at most {MAX_NONLINEAR_SIZE}.",
                fix="lower `latent`, or set `degree` to 1.",
            )
        return model

    def list_variants(self, problem: Problem) -> list[Self]:
        size = self.latent or problem.latent
        if (self.degree or 1) > 1 and size > MAX_NONLINEAR_SIZE:
            return []
        is_open = self.degree is None and size <= _MAX_DEFAULT_NONLINEAR_SIZE
        return [self.fill(degree=degree) for degree in ((1, 3) if is_open else (1,))]

    def compute_basis(self, z: Tensor) -> Tensor:
        if (self.degree or 1) == 1:
            return z[..., :0]
        indices = torch.from_numpy(_list_factor_indices(z.shape[-1], self.degree)).to(z.device)
        factors = torch.nn.functional.pad(z, (0, 1), value=1.0).index_select(-1, indices.flatten())
        return functools.reduce(torch.mul, factors.chunk(len(indices), -1))


@functools.cache
def _list_factor_indices(size: int, degree: int) -> NDArray[np.int64]:
    """Return the factors of each monomial, (degree, terms), as indices into [z, 1]."""
    monomials = [
        (*factors, *[size] * (degree - order))
        for order in range(2, degree + 1)
        for factors in itertools.combinations_with_replacement(range(size), order)
    ]
    return np.array(monomials, np.int64).T.copy()
