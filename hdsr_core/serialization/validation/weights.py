"""Validation of a stored `Problem` and of the weights that it implies, with bounded allocations."""

import math
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hdsr_core.interfaces.problem import Problem
from hdsr_core.modeling.config import COMPONENT_KINDS
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.serialization.validation.arrays import (
    get_fields,
    require_condition,
    validate_tensors,
)

BASE_ALLOCATION_ELEMENTS = 2**22
"""Validation may allocate a tensor of this many elements, plus 4 for each element that the file stores."""

MAX_EXTRA_DIMENSIONS = 256
"""The upper limit of `delays`, and of `unobserved`."""


def validate_dimensions(delays: int, unobserved: int) -> None:
    are_integers = type(delays) is int and type(unobserved) is int
    require_condition(
        are_integers and 1 <= delays <= MAX_EXTRA_DIMENSIONS and 0 <= unobserved <= MAX_EXTRA_DIMENSIONS,
        f"`delays` must be an integer from 1, and `unobserved` from 0, up to {MAX_EXTRA_DIMENSIONS}",
    )


def validate_problem(problem: Problem, channel_count: int, input_count: int) -> None:
    require_condition(
        (problem.channels, problem.inputs) == (channel_count, input_count),
        f"the names imply {channel_count} model channels and {input_count} inputs",
    )
    validate_dimensions(problem.delays, problem.unobserved)
    statistics = (problem.subjects, problem.samples, problem.step, problem.radius, problem.timescale)
    are_in_range = all(0 < value < 1e38 for value in statistics) and 0 <= problem.prior < 1e38
    require_condition(are_in_range, "the statistics of the data must be finite and positive")
    timing = problem.timing
    are_inputs = all(0 <= index < input_count for index in timing.event_inputs)
    require_condition(are_inputs and 0 < timing.half_life < 1e38, "the timing must have valid inputs and half-life")
    if problem.ranges is not None:
        ranges = get_fields(problem.ranges)
        validate_tensors(ranges, dict.fromkeys(ranges, (channel_count,)) | {"input_zeros": (input_count,)})
        are_ordered = (ranges["minima"] <= ranges["maxima"]).all() and (ranges["increments"] >= 0).all()
        require_condition(are_ordered, "`minima` must not exceed `maxima`, and `increments` must not be negative")
    if problem.regression is not None:
        lagged_count = channel_count * problem.delays
        shapes = {
            "past": (channel_count, lagged_count),
            "inputs": (channel_count, input_count),
            "error": (channel_count,),
            "whitener": (lagged_count, lagged_count),
        }
        validate_tensors(get_fields(problem.regression), shapes)


def validate_weights(model: HierarchicalModel) -> None:
    """Compare the stored weights with those of a new initialization, which gives the shapes for any components."""
    config = model.config
    problem = model.problem
    require_condition(config.model.latent == problem.latent, "`latent` must be equal in the model and the problem")
    _ = config.training  # raises for an unresolved trainer option
    stored_element_count = sum(value.numel() for value in (*model.initial.values(), *model.shared.values()))
    with configure_execution(1), torch.random.fork_rng(devices=[]), AllocationLimit(stored_element_count):
        for kind in COMPONENT_KINDS:
            getattr(config, kind).resolve(problem)  # raises if the component does not support the problem
        validate_tensors(model.initial, {name: spec.shape for name, spec in model.specs.items()})
        rng = torch.Generator()
        expected = model.initialize_parameters(torch.randn(64, problem.delays * problem.channels, generator=rng), rng)
    validate_tensors(model.shared, {name: tuple(value.shape) for name, value in expected.shared.items()})


class AllocationLimit(TorchFunctionMode):
    """A context in which torch's factory functions reject tensors that are far larger than the stored arrays."""

    _FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full, torch.eye)

    def __init__(self, stored_element_count: int) -> None:
        self._max_element_count = BASE_ALLOCATION_ELEMENTS + 4 * stored_element_count

    def validate_size(self, element_count: int) -> None:
        is_within_limit = element_count <= self._max_element_count
        require_condition(is_within_limit, "the settings require far more weights than are stored")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._FACTORIES and args:
            if func is torch.eye:
                self.validate_size(args[0] * args[-1])
            else:
                self.validate_size(math.prod(args if isinstance(args[0], int) else args[0]))
        return func(*args, **(kwargs or {}))
