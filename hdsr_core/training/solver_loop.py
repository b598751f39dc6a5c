"""The training loop of a `SolverTrainer`: its rounds, their history, and the state that a checkpoint stores."""

from collections.abc import Callable, Iterator

import attrs
import numpy as np

from hdsr_core.errors import FitError, OptionError, StorageError
from hdsr_core.filtering.kalman.filter import KalmanFilter
from hdsr_core.interfaces.solver import RoundSolver, Solution, Solver, SolverTrainer
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray

MAX_ROUND_COUNT = 10_000


@attrs.frozen(kw_only=True, eq=False)
class SolverState:
    """A solver's `arrays`, and the `history` of its rounds, as in `FitState`."""

    arrays: dict[str, FloatArray]
    history: FloatArray

    @property
    def completed_history(self) -> FloatArray:
        return self.history[~np.isnan(self.history[:, 0])]

    def copy(self) -> SolverState:
        """Return a state that shares no array with this one."""
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        return SolverState(arrays=arrays, history=self.history.copy())

    def restore(self, stored: SolverState) -> None:
        """Overwrite the arrays with those of `stored`. Raise StorageError if their names or shapes differ."""
        sources = stored.arrays | {"history": stored.history}
        targets = self.arrays | {"history": self.history}
        if {name: a.shape for name, a in sources.items()} != {name: a.shape for name, a in targets.items()}:
            raise StorageError("The checkpoint's arrays do not match this model.", fix="delete the checkpoint.")
        for name, array in targets.items():
            array[...] = sources[name]


@attrs.frozen(kw_only=True, eq=False)
class RoundLoop:
    """The rounds of `solver`, on the CPU."""

    solver: RoundSolver
    state: SolverState

    @staticmethod
    def create_state(solver: RoundSolver, round_count: int) -> SolverState:
        """Return the state of `solver` before the first of at most `round_count` rounds."""
        return SolverState(arrays=solver.arrays, history=np.full((1 + min(round_count, MAX_ROUND_COUNT), 3), np.nan))

    def restore_state(self, stored: SolverState) -> None:
        """Continue from `stored`. Raise StorageError if it is not a state of this solver."""
        self.state.restore(stored)
        try:
            self.solver.validate_arrays()
        except ValueError as error:
            raise StorageError(f"The checkpoint is damaged: {error}.", fix="delete the checkpoint.") from error

    def run_rounds(self) -> Iterator[int]:
        """Run the remaining rounds, and yield the number of completed ones after each."""
        history = self.state.history
        if not len(self.state.completed_history):
            history[0] = 0, np.nan, self.solver.measure_fit().log_rmse
        for round_index in range(len(self.state.completed_history), len(history)):
            before = self.state.copy()
            try:
                result = self.solver.run_round(len(history) - round_index)
            except KeyboardInterrupt:
                self.state.restore(before)
                raise
            except np.linalg.LinAlgError as error:
                raise FitError(f"Training failed in round {round_index}: {error}", fix="use trainer='gtf'.") from error
            if result is None:
                return
            history[round_index] = round_index, *result
            yield round_index


@attrs.frozen(kw_only=True, eq=False)
class SolverLoop(RoundLoop):
    """The training of the model in `kalman_filter` by `solver`, on the CPU."""

    kalman_filter: KalmanFilter
    solver: Solver

    @classmethod
    def create(cls, trainer: SolverTrainer, model: HierarchicalModel, series: EncodedSeries, seed: int) -> SolverLoop:
        """Return a loop before its first round. Raise OptionError if the Kalman filter does not support `model`."""
        name = type(trainer).__name__
        if not model.config.obs.direct or model.config.obs.weights(model.problem):
            raise OptionError(
                f"The trainer {name} needs channels that are the first latent coordinates.",
                fix="use obs='identity', or trainer='gtf'.",
            )
        if model.config.drift:
            raise OptionError(f"The trainer {name} does not support `drift`.", fix="use trainer='gtf'.")
        kalman_filter = KalmanFilter(FlatWeights.from_model(model), series)
        solver = trainer.create_solver(kalman_filter, seed)
        state = cls.create_state(solver, model.config.training.update_count)
        return cls(kalman_filter=kalman_filter, solver=solver, state=state)

    @property
    def model(self) -> HierarchicalModel:
        """The model with its initial parameters."""
        return self.kalman_filter.weights.model

    def solve_candidate(self, on_round: Callable[[], object]) -> Solution | None:
        """Run the remaining rounds, calling `on_round` after each. Return the solution, or None if training fails."""
        try:
            for _ in self.run_rounds():
                on_round()
            return self.compute_solution()
        except FitError:
            return None

    def compute_solution(self) -> Solution:
        """Return the solver's current estimate. Raise FitError if its linear algebra fails."""
        try:
            return self.solver.get_solution()
        except np.linalg.LinAlgError as error:
            raise FitError(f"Training failed to compute the posterior: {error}", fix="use trainer='gtf'.") from error
