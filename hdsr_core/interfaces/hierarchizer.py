"""The interface of a hierarchizer."""

import abc
import math
from collections.abc import Mapping
from typing import ClassVar

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.component import Component
from hdsr_core.interfaces.problem import Weight, Weights

Specs = Mapping[str, Weight]
"""Weight declarations by name."""


def total_size(specs: Specs) -> int:
    """Return the number of elements in all weights that `specs` declares, for one row."""
    return sum(math.prod(spec.shape) for spec in specs.values())


def unflatten(specs: Specs, flat: Tensor) -> dict[str, Tensor]:
    """Split a flat vector per row into the declared weights.

    Args:
        specs: The declarations, in the order in which `flat` holds the weights.
        flat: (rows, total_size(specs)).

    Returns:
        A view of `flat`, (rows, *shape), for each name in `specs`.
    """
    pieces = flat.split([math.prod(spec.shape) for spec in specs.values()], 1)
    return {name: piece.view(len(flat), *spec.shape) for (name, spec), piece in zip(specs.items(), pieces, strict=True)}


@attrs.frozen(kw_only=True)
class Hierarchizer(Component):
    """A map from each subject's code to its weights, for any weight declarations. It needs only `init` and `expand`.

    It returns offsets from the model's initial weights, in units of each weight's scale: 0 is the initial value, and 1
    is a large change. It therefore needs only the shapes of the weights.
    """

    kind: ClassVar[str] = "hier"

    def code_size(self, specs: Specs, features: int) -> int:
        """Return the length of a subject's code; by default `features`.

        Args:
            specs: The weights in which subjects differ.
            features: The number of features to report. Those of longer codes are their principal components.
        """
        return features

    def init_codes(self, subjects: int, size: int, rng: torch.Generator) -> Tensor:
        """Return the initial codes; by default near zero, so that subjects differ only as far as the data require.

        Args:
            subjects: The number of subjects.
            size: The result of `code_size`.
            rng: The source of all random draws.

        Returns:
            (subjects, size).
        """
        return 0.01 * torch.randn(subjects, size, generator=rng)

    @abc.abstractmethod
    def init(self, specs: Specs, features: int, rng: torch.Generator) -> dict[str, Tensor]:
        """Return the initial values of the parameters that all subjects share.

        Args:
            specs: The weights in which subjects differ.
            features: The number of features per subject.
            rng: The source of all random draws.

        Returns:
            Tensors of any shape, by name. `expand` and `penalty` receive them as `shared`.
        """

    @abc.abstractmethod
    def expand(self, specs: Specs, shared: Weights, codes: Tensor) -> dict[str, Tensor]:
        """Return each row's offsets from the initial weights. Rows must not interact.

        Args:
            specs: The weights in which subjects differ.
            shared: The current values of the parameters from `init`.
            codes: (rows, code size).

        Returns:
            An offset, (rows, *shape), for each name in `specs`, in units of that weight's scale.
        """

    def penalty(self, shared: Weights, codes: Tensor) -> Tensor | None:
        """Return a term to add to the loss of each row, (rows,), or None.

        Args:
            shared: The current values of the parameters from `init`.
            codes: (rows, code size).
        """
        return None

    def encode_random_effects(self, mean: Tensor, std: Tensor, loadings: Tensor) -> dict[str, Tensor] | None:
        """Return the shared parameters that represent these random effects, or None if there are none.

        Under them, `expand` must give `mean + std * code[:size] + code[size:] @ loadings`, where `size` is the total
        size of the weights. The Kalman trainer then estimates the arguments by empirical Bayes.

        Args:
            mean: (size,), like `std`.
            loadings: (code size - size, size).
        """
        return None
