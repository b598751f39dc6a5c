"""A model's declared weights as one vector, for estimators that work with Hessians."""

from functools import cached_property

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hdsr_core.interfaces.hierarchizer import unflatten
from hdsr_core.interfaces.problem import TIME_SCALE_WEIGHT, Weight, Weights
from hdsr_core.modeling.hierarchical_model import HierarchicalModel, select_by_prefix
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(kw_only=True, eq=False)
class FlatWeights:
    """All weights in the order of their declaration. A subject's weights are `initial + scales * departures`.

    Attributes:
        initial: (weights,).
        scales: (weights,); zero for an entry that is constant, or that is no weight of the dynamical model.
        groups: (weights,). Entries with the same number share a prior variance; see `Weight`.
        stages: (weights,); see `Weight`.
        varies: (weights,), whether an entry may differ between subjects.
    """

    model: HierarchicalModel
    initial: FloatArray
    scales: FloatArray
    groups: IntArray
    stages: IntArray
    varies: NDArray[np.bool_]

    @classmethod
    def from_model(cls, model: HierarchicalModel) -> FlatWeights:
        """Return the flat view of a `model` whose parameters are initialised."""

        def flatten(value: object, spec: Weight) -> NDArray[np.generic]:
            return np.broadcast_to(np.asarray(value), spec.shape).ravel()

        columns = []
        offset = 0
        for name, spec in model.specs.items():
            initial = flatten(model.initial[name], spec)
            scales = flatten(spec.scale if name.startswith("model/") else 0.0, spec)
            groups = np.arange(len(initial)) if spec.groups is None else flatten(spec.groups, spec)
            groups = offset + np.unique(groups, return_inverse=True)[1]
            columns.append(
                (initial, scales, groups, flatten(spec.stages, spec), flatten(name in model.subject_specs, spec))
            )
            offset += len(initial)
        initial, scales, groups, stages, varies = map(np.concatenate, zip(*columns, strict=True))
        return cls(
            model=model,
            initial=initial.astype(np.float64),
            scales=scales.astype(np.float64),
            groups=groups.astype(np.int64),
            stages=stages,
            varies=varies,
        )

    def get_indices(self, name: str) -> IntArray:
        """Return the flat index of each entry of the dynamical model's weight `name`, in the shape of that weight."""
        positions = torch.arange(len(self.scales))[None]
        return np.asarray(unflatten(self.model.specs, positions)[f"model/{name}"][0].numpy())

    @cached_property
    def is_time_scale(self) -> NDArray[np.bool_]:
        """(weights,), True at the model's `TIME_SCALE_WEIGHT`, if it has one."""
        mask = np.zeros(len(self.scales), bool)
        if f"model/{TIME_SCALE_WEIGHT}" in self.model.specs:
            mask[self.get_indices(TIME_SCALE_WEIGHT)] = True
        return mask

    def to_raw_weights(self, departures: FloatArray) -> Weights:
        """Return the dynamical model's declared weights in float64, for `departures`, (rows, weights)."""
        flat = self.scales * departures
        flat += self.initial
        return select_by_prefix("model", unflatten(self.model.specs, torch.from_numpy(flat)))

    def expand_departures(self, shared: Weights, codes: Tensor) -> Tensor:
        """Return the departures, (rows, weights), that the `shared` parameters give to `codes`, (rows, code size)."""
        model = self.model
        departures = model.config.hier.expand(model.subject_specs, select_by_prefix("hier", shared), codes)
        for name, value in select_by_prefix("common", shared).items():
            departures[name] = value.expand(len(codes), *value.shape)
        return torch.cat([departures[name].reshape(len(codes), departures[name][0].numel()) for name in model.specs], 1)

    def expand_codes(self, codes: FloatArray) -> FloatArray:
        """Return the departures, (rows, weights), of `codes` under the model's own shared parameters."""
        return self.expand_departures(self.model.shared, to_float32_tensor(codes)).double().numpy()
