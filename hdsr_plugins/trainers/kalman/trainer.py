"""The options of the Kalman trainer."""

from collections.abc import Mapping
from typing import ClassVar, Self, final

import attrs

from hdsr_core import KalmanFilter, OptionError, Problem, Solver, SolverTrainer, option
from hdsr_core.interfaces.state_space import MAX_STATE_SIZE
from hdsr_plugins.trainers.kalman.general_hierarchy import GeneralHierarchy
from hdsr_plugins.trainers.kalman.random_effects import RandomEffectsHierarchy
from hdsr_plugins.trainers.kalman.solver import GaussNewtonSolver

MAX_WEIGHT_COUNT = 1500


@final
@attrs.frozen(kw_only=True)
class Kalman(SolverTrainer):
    """Gauss-Newton steps on the likelihood of an extended Kalman filter, with the noise estimated alongside.

    Of the options of `Trainer`, it reads `dynamics`, `updates` (the most rounds) and `prior` (the precision of shared
    parameters, unless the hierarchizer has random effects, whose priors maximise the marginal likelihood).

    Attributes:
        significance: How many standard deviations the evidence for a weight, or for its variation between subjects,
            must lie above chance. With 0, only weights that lower the marginal likelihood are pruned.
    """

    partners: ClassVar[Mapping[str, str]] = {"model": "vector-field", "hier": "random-effects"}
    supports_exact_times: ClassVar[bool] = True

    significance: float = option(1.5, least=0, most=100)

    def resolve(self, problem: Problem) -> Self:
        dynamics = "deterministic" if problem.deterministic else "stochastic"
        return self.fill(
            dynamics=dynamics, updates=80, prior=1.0, window=1, batch=1, rate=0.0, code_rate=0.0, decay=0.0
        )

    def validate_size(self, problem: Problem, state_size: int, weight_count: int) -> None:
        if state_size > MAX_STATE_SIZE:
            cause = f"The model's state has at least {state_size:,} coordinates"
        elif weight_count > MAX_WEIGHT_COUNT:
            cause = f"The model has at least {weight_count:,} weights"
        else:
            return
        raise OptionError(
            f"{cause}. The Kalman trainer computes the weights' Hessian and the state's covariance, and its limits are "
            f"{MAX_WEIGHT_COUNT:,} and {MAX_STATE_SIZE}.",
            fix="use fewer channels, or put the samples on a grid with --dt."
            if problem.timing.is_exact
            else "use a smaller model, or trainer='gtf'.",
        )

    def create_solver(self, kalman_filter: KalmanFilter, seed: int) -> Solver:
        weights = kalman_filter.weights
        self.validate_size(weights.model.problem, weights.model.state_size, int((weights.scales > 0).sum()))
        subject_count = len(kalman_filter.series)
        hierarchy = RandomEffectsHierarchy.create(weights, kalman_filter.series) or GeneralHierarchy(
            weights, subject_count, seed
        )
        return GaussNewtonSolver(kalman_filter, hierarchy, self.significance)
