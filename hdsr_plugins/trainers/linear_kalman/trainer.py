"""The options of the linear Kalman trainer."""

from collections.abc import Mapping
from typing import ClassVar, Self, final

import attrs

from hdsr_core import DataError, KalmanFilter, OptionError, Problem, Solver, SolverTrainer, option
from hdsr_core.components.models.var import VAR
from hdsr_core.modeling.linear_results import MAX_LINEAR_STATE_SIZE
from hdsr_plugins.trainers.linear_kalman.solver import PredictionErrorSolver

MIN_SERIES_LENGTH = 3

_MAX_NOISY_DELAYS = 4


@final
@attrs.frozen(kw_only=True)
class LinearKalman(SolverTrainer):
    """The prediction-error method for a VAR model with random effects, observation noise and a moving baseline.

    Of the options of `Trainer`, it reads `updates`, the most rounds.

    Attributes:
        significance: How many standard deviations the evidence for a group of weights, or for its variation between
            subjects, must lie above chance. With 0, only groups that lower the marginal likelihood are pruned.
        moving_baseline: Whether a subject's level may drift and have a trend, where the data show either.
        observation_noise: Whether the channels may have noise that does not enter the dynamics. By default they
            may with up to 4 delays. More delays can stand in for that noise, so that the two are not identified.
    """

    partners: ClassVar[Mapping[str, str]] = {"model": "var", "hier": "random-effects"}
    is_linear: ClassVar[bool] = True
    supports_likelihoods: ClassVar[bool] = True

    significance: float = option(1.5, least=0, most=100)
    moving_baseline: bool = True
    observation_noise: bool | None = None

    def resolve(self, problem: Problem) -> Self:
        return self.fill(observation_noise=problem.delays <= _MAX_NOISY_DELAYS).fill(
            dynamics="stochastic", updates=30, prior=1.0, window=1, batch=1, rate=0.0, code_rate=0.0, decay=0.0
        )

    def count_hessian_elements(self, problem: Problem, weight_count: int) -> int:
        return weight_count**2 // problem.latent

    def validate_size(self, problem: Problem, state_size: int, weight_count: int) -> None:
        if (size := state_size + problem.channels + problem.inputs) > MAX_LINEAR_STATE_SIZE:
            raise OptionError(
                f"(delays + 1) * channels + inputs is {size:,}, and the trainer's limit is {MAX_LINEAR_STATE_SIZE}.",
                fix="lower `model.delays`, use fewer channels, or use model='shplrnn'.",
            )

    def create_solver(self, kalman_filter: KalmanFilter, seed: int) -> Solver:
        model = kalman_filter.weights.model
        problem = model.problem
        if not isinstance(model.config.model, VAR) or problem.latent != problem.channels:
            raise OptionError(
                "The trainer LinearKalman needs a VAR model with one latent coordinate per channel.",
                fix="use model='var' without `latent`, or another trainer.",
            )
        self.validate_size(problem, model.state_size, 0)
        if kalman_filter.series.lengths.max() < MIN_SERIES_LENGTH:
            raise DataError(
                f"No series has {MIN_SERIES_LENGTH} samples, so a subject's level cannot be told from its dynamics.",
                fix="give longer series, or check with `hdsr inspect` how the data were read.",
            )
        return PredictionErrorSolver(
            model,
            kalman_filter.series,
            self.significance,
            moving_baseline=self.moving_baseline,
            observation_noise=bool(self.observation_noise),
        )
