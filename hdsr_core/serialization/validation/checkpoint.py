"""Validation of a decoded checkpoint."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from hdsr_core.interfaces.hierarchizer import total_size
from hdsr_core.interfaces.problem import Problem
from hdsr_core.modeling.config import FitPlan
from hdsr_core.modeling.dynamics import DETERMINISTIC
from hdsr_core.preprocessing.subject_table import Constraint
from hdsr_core.serialization.validation.arrays import (
    ArraySpec,
    get_fields,
    require_condition,
    validate_arrays,
)
from hdsr_core.serialization.validation.weights import (
    AllocationLimit,
    validate_dimensions,
)
from hdsr_core.training.solver_loop import SolverState
from hdsr_core.training.state import FitState

_FIT_STATE_CONSTRAINTS = {
    "shared": Constraint.FINITE,
    "bases": Constraint.FINITE,
    "codes": Constraint.FINITE,
    "subject_update_counts": Constraint.NON_NEGATIVE,
    "optimiser_scalars": Constraint.NON_NEGATIVE,
    "variance": Constraint.NON_NEGATIVE,
}


def validate_checkpoint(plan: FitPlan, requested_settings: Mapping[str, Any], state: FitState | SolverState) -> None:
    """Validate a decoded checkpoint against `requested_settings`. `FitState.restore` then compares the shapes."""
    is_requested = _matches_request(plan.config.to_settings(), requested_settings)
    require_condition(is_requested, "the stored settings must match the requested ones")
    require_condition(plan.config.trainer.dynamics is not None, "the trainer option `dynamics` must be resolved")
    validate_dimensions(plan.delays, plan.unobserved)
    require_condition(0 < plan.prior_scale < math.inf, "the prior scale must be finite and positive")
    if isinstance(state, SolverState):
        arrays = state.arrays | {"history": state.history}
        constraints = dict.fromkeys(state.arrays, Constraint.FINITE)
    else:
        arrays = get_fields(state)
        constraints = _FIT_STATE_CONSTRAINTS
    specs = {name: ArraySpec(array.shape, constraints.get(name, Constraint.ANY)) for name, array in arrays.items()}
    validate_arrays(arrays, specs)
    update_counts = state.history[: len(state.completed_history), 0]
    is_increasing = np.isfinite(update_counts).all() and (np.diff(update_counts) > 0).all()
    require_condition(is_increasing, "the history's update counts must be finite and increasing")
    channel_count = state.variance.shape[1] if isinstance(state, FitState) else 1  # a lower limit
    _validate_weight_count(plan, channel_count, sum(array.size for array in arrays.values()))


def _validate_weight_count(plan: FitPlan, channel_count: int, stored_element_count: int) -> None:
    """Raise if the model of `plan` has far more weights than the checkpoint has elements."""
    problem = Problem(
        channels=channel_count,
        deterministic=plan.dynamics is DETERMINISTIC,
        delays=plan.delays,
        unobserved=plan.unobserved,
    )
    limit = AllocationLimit(stored_element_count)
    with limit:
        model = plan.config.model.resolve(problem)
        weight_count = total_size(model.weights(attrs.evolve(problem, latent=model.latent or channel_count)))
    limit.validate_size(weight_count)


def _matches_request(resolved: Any, requested: Any) -> bool:
    """Return True if `resolved` differs from `requested` only in options that are None in `requested`."""
    if isinstance(resolved, Mapping) and isinstance(requested, Mapping):
        return all(_matches_request(value, requested.get(name)) for name, value in resolved.items())
    return requested is None or bool(resolved == requested)
