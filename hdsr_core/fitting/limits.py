"""The size limits of a fit that follow from the shape of its data. They are checked before any work."""

import attrs
import torch

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError
from hdsr_core.interfaces.hierarchizer import Specs, total_size
from hdsr_core.interfaces.latent import LatentTrainer
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Problem, Timing
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.config import FitConfig
from hdsr_core.modeling.dynamics import DETERMINISTIC
from hdsr_core.modeling.factor_autoregression import COMPONENT_COUNTS
from hdsr_core.modeling.hierarchical_model import validate_update_size

MAX_LAGGED_CHANNELS = 4096
"""The maximum of channels * delays."""

_MIN_DEFAULT_BATCH_SIZE = 8


def validate_fit_size(cohort: Cohort, config: FitConfig) -> None:
    """Raise OptionError if even the smallest model that the search may select for `config` exceeds a limit."""
    if isinstance(config.trainer, LatentTrainer):  # its cost is linear in the channels
        return
    channel_count = len(cohort.channels) * config.preprocess.embed
    delay_count = getattr(config.model, "delays", None) or 1
    if channel_count * delay_count > MAX_LAGGED_CHANNELS:
        raise OptionError(
            f"{channel_count:,} channels times {delay_count:,} delays are {channel_count * delay_count:,} regressors, "
            f"and the limit is {MAX_LAGGED_CHANNELS:,}.",
            fix="use fewer channels, or lower `model.delays` or `preprocess.embed`.",
        )
    problem = Problem(
        channels=channel_count,
        inputs=len(cohort.input_names),
        subjects=len(cohort),
        deterministic=config.trainer.dynamics == DETERMINISTIC.name,
        delays=delay_count,
        timing=Timing(is_exact=cohort.has_exact_times),
    )
    if cohort.has_exact_times and config.selects_components:
        config = config.to_alternative()
    if isinstance(config.trainer, SolverTrainer):
        _validate_solver_size(config.trainer, config.model, problem)
        return
    if config.reduces_dimension(channel_count):
        config = config.to_reduced(COMPONENT_COUNTS[0])
    weight_count = total_size(_declare_weights(config.model, problem))
    validate_update_size(weight_count, config.features or 1, config.trainer.batch or _MIN_DEFAULT_BATCH_SIZE)


def _validate_solver_size(trainer: SolverTrainer, model: DSRModel, problem: Problem) -> None:
    """Check the state first, because declaring the weights of a very wide model is slow."""
    state_size = problem.channels * problem.delays
    trainer.validate_size(problem, state_size, 0)
    smallest = model.restrict_to_monomials(getattr(model, "degree", None) or 1) or model
    specs = _declare_weights(smallest, problem).values()
    weight_count = sum(int(torch.as_tensor(spec.scale).expand(spec.shape).count_nonzero()) for spec in specs)
    trainer.validate_size(problem, state_size, weight_count)


def _declare_weights(model: DSRModel, problem: Problem) -> Specs:
    """Return the weights of `model`, or none if it rejects `problem`, which describes only the shape of the data."""
    try:
        model = model.resolve(problem)
        return model.weights(attrs.evolve(problem, latent=model.latent or problem.channels))
    except OptionError:  # the model may support the actual data, or else reports the error for them
        return {}
