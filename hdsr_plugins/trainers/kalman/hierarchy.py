"""The interface of a hierarchy that is fitted to each subject's quadratic log-likelihood."""

import abc

from torch import Tensor

from hdsr_core import Weights
from hdsr_core.modeling.empirical_bayes import Quadratics
from hdsr_core.utils.array_types import FloatArray, IntArray


class Hierarchy(abc.ABC):
    """The parameters that tie the subjects' departures together, as they are fitted to successive `Quadratics`.

    Attributes:
        arrays: Its state, updated in place. "departures", (subjects, weights), is the point of linearisation.
        stages: The values that `admit_stage` takes, in order.
    """

    arrays: dict[str, FloatArray]
    stages: list[int]

    @abc.abstractmethod
    def initialize_codes(self, codes: FloatArray) -> None:
        """Start at the weights that the model's shared parameters give to `codes`, (subjects, code size)."""

    @abc.abstractmethod
    def admit_stage(self, stage: int) -> None:
        """Let all weights up to `stage` move, including any that were pruned."""

    @abc.abstractmethod
    def reject_stage(self, stage: int) -> None:
        """Prune the weights of `stage`."""

    @abc.abstractmethod
    def select_indices(self) -> IntArray:
        """Return the flat weights that the next quadratics must cover."""

    @abc.abstractmethod
    def propose_departures(self, quadratics: Quadratics, significance: float, iteration_count: int) -> float:
        """Fit `quadratics`. Return the amount by which the priors add to the loss of the proposal."""

    def prune_chance_terms(self, quadratics: Quadratics) -> None:  # noqa: B027 (optional)
        """Prune the nonlinear terms of a stochastic model that chance explains, given how many were tried."""

    def shift_proposal(self, indices: IntArray, steps: FloatArray) -> None:  # noqa: B027 (optional)
        """Add `steps`, (subjects, len(indices)), to the proposal, if subjects may vary in those weights alone."""

    @abc.abstractmethod
    def get_proposal(self, fractions: FloatArray) -> FloatArray:
        """Return the departures at which each subject has moved its `fractions`, (subjects,), towards the proposal."""

    @abc.abstractmethod
    def accept_proposal(self, fractions: FloatArray) -> None:
        """Move to `get_proposal(fractions)`."""

    @abc.abstractmethod
    def get_parameters(self) -> tuple[Weights, Tensor]:
        """Return the shared parameters and the codes."""

    @abc.abstractmethod
    def estimate_population(self, quadratics: Quadratics) -> tuple[FloatArray, FloatArray]:
        """Return the population's departures at the indices of `quadratics`, and their posterior covariance."""
