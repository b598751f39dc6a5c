"""The components of a fit with their shared parameters: the map from codes to rows of weights."""

from collections.abc import Mapping
from functools import cached_property

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.errors import OptionError
from hdsr_core.interfaces.hierarchizer import total_size
from hdsr_core.interfaces.problem import Problem, Weight, Weights
from hdsr_core.interfaces.rows import CPU, Rows
from hdsr_core.modeling.config import ResolvedConfig
from hdsr_core.modeling.dynamics import Dynamics
from hdsr_core.utils.array_types import FloatArray

NOISE_WEIGHT = "noise"
"""The weight that holds the size and burstiness of the noise in a stochastic model of format 1; see `FitConfig`."""

MAX_WEIGHTS_PER_UPDATE = 10**8

_INTEGRATED_BOUND_FACTOR = 1e9
"""The state bound of an integrated model's free runs only prevents overflow."""


def add_prefix[Value](prefix: str, mapping: Mapping[str, Value]) -> dict[str, Value]:
    """Return `mapping` with each key changed to "prefix/key"."""
    return {f"{prefix}/{name}": value for name, value in mapping.items()}


def select_by_prefix[Value](prefix: str, mapping: Mapping[str, Value]) -> dict[str, Value]:
    """Return the entries of `mapping` whose key is "prefix/name", by name."""
    return {name[len(prefix) + 1 :]: value for name, value in mapping.items() if name.startswith(f"{prefix}/")}


def validate_update_size(weight_count: int, feature_count: int, batch_size: int) -> None:
    """Raise OptionError if an update of a model with `weight_count` weights exceeds `MAX_WEIGHTS_PER_UPDATE`."""
    total_count = weight_count * max(feature_count, batch_size)
    if total_count > MAX_WEIGHTS_PER_UPDATE:
        raise OptionError(
            f"An update would hold {total_count:,} weights, and the limit is {MAX_WEIGHTS_PER_UPDATE:,}.",
            fix=f"use a smaller model, or lower `features` (currently {feature_count}) "
            f"or `trainer.batch` (currently {batch_size}).",
        )


def compute_state_bound(cohort_radius: float, subject_radii: FloatArray) -> FloatArray:
    """Return `2 * max(cohort_radius, subject_radii)`, (subjects,).

    A rollout resets a latent coordinate to 0 if its absolute value exceeds this bound.
    """
    return np.asarray(2 * np.maximum(cohort_radius, subject_radii))


@attrs.frozen(kw_only=True, eq=False)
class HierarchicalModel:
    """The configuration and parameters that all subjects share. The names of the parameters are stored keys.

    Attributes:
        config: The resolved components and options.
        problem: The description of the training data.
        initial: The initial value of each declared weight: "model/NAME", "obs/NAME" and `NOISE_WEIGHT`.
        shared: The trained parameters: "hier/NAME", "drift/NAME", and "common/..." for weights that do not differ
            between subjects.
        device: The device of `initial` and `shared`, on which rows are built.
    """

    config: ResolvedConfig
    problem: Problem
    initial: Weights = attrs.field(factory=dict)
    shared: Weights = attrs.field(factory=dict)
    device: torch.device = CPU

    def initialize_parameters(self, sample: Tensor, rng: torch.Generator) -> HierarchicalModel:
        """Return this model with new `initial` and `shared`. For the arguments, see `ParameterizedComponent.init`.

        Raises:
            OptionError: If an update would hold more than `MAX_WEIGHTS_PER_UPDATE` weights.
        """
        config = self.config
        validate_update_size(total_size(self.specs), self.feature_count, config.training.batch_size)
        initial = add_prefix("model", config.model.init(self.problem, sample, rng))
        initial |= add_prefix("obs", config.obs.init(self.problem, sample, rng))
        if NOISE_WEIGHT in self.specs:
            initial[NOISE_WEIGHT] = torch.zeros(2)
        shared = add_prefix("hier", config.hier.init(self.subject_specs, self.feature_count, rng))
        common = {name: torch.zeros(spec.shape) for name, spec in self.specs.items() if name not in self.subject_specs}
        shared |= add_prefix("common", common)
        if config.drift:
            shared |= add_prefix("drift", config.drift.initialize_parameters(self.code_size, rng))
        return attrs.evolve(self, initial=initial, shared=shared)

    def bind_flat_parameters(self, flat: Tensor) -> HierarchicalModel:
        """Return this model on the device of `flat`, (parameters,), with shared parameters that are views of it."""
        pieces = zip(self.shared.items(), flat.split([value.numel() for value in self.shared.values()]), strict=False)
        shared = {name: piece.view(value.shape).detach() for (name, value), piece in pieces}
        initial = {name: value.to(flat.device) for name, value in self.initial.items()}
        return attrs.evolve(self, initial=initial, shared=shared, device=flat.device)

    @cached_property
    def specs(self) -> dict[str, Weight]:
        """The declarations of all weights, under the names of `initial`."""
        with CPU:  # the device of the tensors in `problem`
            specs = add_prefix("model", self.config.model.weights(self.problem))
            specs |= add_prefix("obs", self.config.obs.weights(self.problem))
        if self.config.predicts_noise and self.dynamics.noise.drives_state:
            specs[NOISE_WEIGHT] = Weight((2,))
        return specs

    @cached_property
    def subject_specs(self) -> dict[str, Weight]:
        """The declarations of the weights in which subjects differ."""
        return {
            name: spec
            for name, spec in self.specs.items()
            if not spec.shared and (self.has_independent_weights or not spec.pooled)
        }

    @cached_property
    def _tensor_scales(self) -> dict[str, Tensor]:
        """The weight scales that are not Python numbers, on `device`."""
        scales = {name: spec.scale for name, spec in self.specs.items() if not isinstance(spec.scale, int | float)}
        return {name: torch.as_tensor(scale).to(self.device, torch.float32) for name, scale in scales.items()}

    @cached_property
    def _problem_on_device(self) -> Problem:
        """`problem`, with its tensors on `device`."""
        regression = self.problem.regression
        if regression is None:
            return self.problem
        tensors = {name: value.to(self.device) for name, value in attrs.asdict(regression, recurse=False).items()}
        return attrs.evolve(self.problem, regression=attrs.evolve(regression, **tensors))

    @cached_property
    def hierarchizer_parameters(self) -> Weights:
        return select_by_prefix("hier", self.shared)

    @property
    def dynamics(self) -> Dynamics:
        return self.config.training.dynamics

    @property
    def feature_count(self) -> int:
        return self.config.features

    @cached_property
    def code_size(self) -> int:
        return self.config.hier.code_size(self.subject_specs, self.feature_count)

    @cached_property
    def has_independent_weights(self) -> bool:
        """Whether a code holds a subject's weights, rather than its features."""
        return any(self.config.hier.code_size(self.specs, features) != features for features in (1, 2))

    @property
    def code_prior(self) -> float:
        """The precision of the prior on codes. One feature, over all subjects, weighs as much as a shared parameter."""
        precision = self.config.training.prior_precision
        return precision if self.has_independent_weights else max(precision / self.problem.subjects, 1e-2)

    @property
    def state_size(self) -> int:
        return self.config.model.state_size(self.problem)

    def compute_free_run_bound(self, subject_radii: FloatArray) -> FloatArray:
        """Return the state bound, (subjects,), of rollouts that no data force; see `compute_state_bound`."""
        factor = _INTEGRATED_BOUND_FACTOR if self.config.model.is_integrated else 1
        return factor * compute_state_bound(self.problem.radius, subject_radii)

    def apply_drift(self, codes: Tensor, times: Tensor | None) -> Tensor:
        """Return `codes`, (rows, code size), at `times`, (rows,), from 0 to 1. None is the end of each series."""
        if self.config.drift is None:
            return codes
        if times is None:
            times = codes.new_ones(len(codes))
        return self.config.drift.compute_codes(select_by_prefix("drift", self.shared), codes, times)

    def expand_codes(self, codes: Tensor) -> dict[str, Tensor]:
        """Return each declared weight, (rows, *shape), for `codes`, (rows, code size), after `apply_drift`."""
        offsets = self.config.hier.expand(self.subject_specs, self.hierarchizer_parameters, codes)
        weights = {}
        for name, spec in self.specs.items():
            offset = offsets[name] if name in self.subject_specs else self.shared[f"common/{name}"]
            if isinstance(spec.scale, int | float):  # the backward pass of `add` has fewer operations
                weight = torch.add(self.initial[name], offset, alpha=spec.scale)
            else:
                weight = torch.addcmul(self.initial[name], self._tensor_scales[name], offset)
            weights[name] = weight if name in self.subject_specs else weight.expand(len(codes), *spec.shape)
        return weights

    def bind_weights(self, weights: Weights) -> Rows:
        """Return the `Rows` that have `weights`, a result of `expand_codes`, after each component's `constrain`."""
        problem = self._problem_on_device
        return Rows(
            problem=problem,
            model=self.config.model,
            obs=self.config.obs,
            w=self.config.model.constrain(select_by_prefix("model", weights), problem),
            w_obs=self.config.obs.constrain(select_by_prefix("obs", weights), problem),
            device=self.device,
        )

    def build_rows(self, codes: Tensor, times: Tensor | None = None) -> Rows:
        """Return the `Rows`, on `device`, for `codes` at `times`; see `apply_drift`."""
        times = None if times is None or self.config.drift is None else times.to(self.device)
        return self.bind_weights(self.expand_codes(self.apply_drift(codes.to(self.device), times)))
