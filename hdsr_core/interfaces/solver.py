"""The interface of a trainer that fits a state-space model by an algorithm of its own, not by minibatch gradients."""

import abc
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import attrs
from torch import Tensor

from hdsr_core.interfaces.problem import Problem, Weights
from hdsr_core.interfaces.rows import Batch, Rows
from hdsr_core.interfaces.state_space import NoiseVariances
from hdsr_core.interfaces.trainer import Trainer
from hdsr_core.utils.array_types import FloatArray, IntArray

if TYPE_CHECKING:
    from hdsr_core.filtering.kalman.filter import KalmanFilter
    from hdsr_core.modeling.subject_results import SubjectResults


class RoundResult(NamedTuple):
    """The mean loss of a value after a round, and the mean log one-step RMSE."""

    loss: float
    log_rmse: float


@attrs.frozen(kw_only=True, eq=False)
class Solution:
    """A solver's current estimate. Departures are flat and in units of each weight's scale; see `FlatWeights`.

    Attributes:
        shared: The shared parameters, named as in `HierarchicalModel.shared`.
        codes: (subjects, code size). Their prior, which new subjects also get, is the standard normal distribution.
        noise: Each subject's noise variances.
        weight_indices: (columns,), increasing: the departures that are estimated. The others are zero.
        mean: (columns,), the departures of the population, with their posterior `covariance`, (columns, columns).
        has_converged: Whether further rounds would leave the estimate essentially unchanged.
        process_noise_share: The effective degrees of freedom of the process noise, per observed value. It is near 0 if
            the model explains the data as one deterministic trajectory, and near 1 if the filter follows the samples.
    """

    shared: Weights
    codes: Tensor
    noise: NoiseVariances
    weight_indices: IntArray
    mean: FloatArray
    covariance: FloatArray
    has_converged: bool
    process_noise_share: float


class RoundSolver(abc.ABC):
    """One run of a trainer that owns its rounds.

    Attributes:
        arrays: All that changes during the run, as finite arrays of fixed shape that are updated in place. A checkpoint
            stores them, so with the data and the seed they must determine the remaining rounds.
    """

    arrays: dict[str, FloatArray]

    @abc.abstractmethod
    def measure_fit(self) -> RoundResult:
        """Return the loss and the error of the current estimate."""

    @abc.abstractmethod
    def run_round(self, remaining_count: int) -> RoundResult | None:
        """Run one of at most `remaining_count` further rounds. Return None, and change nothing, if none is needed."""

    def validate_arrays(self) -> None:  # noqa: B027 (optional)
        """Raise ValueError if `arrays`, which a checkpoint has just filled, are finite but not a state of a run."""


class Solver(RoundSolver):
    """One run of a `SolverTrainer`; see `RoundSolver`."""

    @abc.abstractmethod
    def get_solution(self) -> Solution:
        """Return the current estimate. It is called after the last round, or after an interruption."""

    def initialize_subjects(self, results: "SubjectResults") -> None:  # noqa: UP037 (optional)
        """Prepare a warm start, before the first round. By default the solver starts as it otherwise does.

        Args:
            results: Each subject's code and noise under the model's shared parameters, which are then fitted ones.
        """


@attrs.frozen(kw_only=True)
class SolverTrainer(Trainer):
    """A trainer that owns its rounds. Its option `updates` limits their number, and it needs only `create_solver`.

    The fitted model is filtered by the extended Kalman filter, and generates separate process and observation noise.
    """

    is_linear: ClassVar[bool] = False
    """Whether its solver fits the linear state-space model, and returns a `LinearSolution`."""

    def count_hessian_elements(self, problem: Problem, weight_count: int) -> int:
        """Return the size of what the solver holds for each subject, which limits the subjects that train."""
        return weight_count**2

    def validate_size(self, problem: Problem, state_size: int, weight_count: int) -> None:
        """Raise OptionError for too large a model. Before any work, it gets lower bounds of both sizes."""

    @abc.abstractmethod
    def create_solver(self, kalman_filter: "KalmanFilter", seed: int) -> Solver:  # noqa: UP037 (for inspect.signature)
        """Return a solver before its first round. Raise OptionError if it cannot fit this model.

        Args:
            kalman_filter: Holds the training series, and the model with its initial parameters.
            seed: The source of all random draws.
        """

    def loss(self, rows: Rows, batch: Batch, progress: float) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has a solver in place of a minibatch loss.")
