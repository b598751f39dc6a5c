"""A rollout without gradients, which the interpreter runs from a recording of the model's step."""

import functools
from collections.abc import Callable, Hashable

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.problem import Weights
from hdsr_core.runtime.scan import Scan, Shapes, can_scan, record_scan

type Rollout = Callable[[Weights, Tensor, Drive], tuple[Tensor, Tensor]]

_FIXED_DRIVE_FIELDS = ("state_bound", "gain")
_WEIGHT_PREFIX = "w/"


@attrs.frozen
class _KeyedRollout:
    """A rollout that a cache identifies by `key`."""

    key: Hashable
    run: Rollout = attrs.field(eq=False)


@functools.lru_cache(64)
def _record_step(rollout: _KeyedRollout, shapes: Shapes) -> Scan | None:
    weight_names = {name for name, _ in shapes if name.startswith(_WEIGHT_PREFIX)}

    def run_step(tensors: dict[str, Tensor]) -> None:
        w = {name.removeprefix(_WEIGHT_PREFIX): tensor for name, tensor in tensors.items() if name in weight_names}
        fields = {
            name: tensor if name in _FIXED_DRIVE_FIELDS else tensor[:, None]
            for name, tensor in tensors.items()
            if name in attrs.fields_dict(Drive)
        }
        latents, state = rollout.run(w, tensors["state"].mT, Drive(**fields))
        tensors["latents"].copy_(latents[:, 0])
        tensors["state"].copy_(state.mT)

    return record_scan(run_step, shapes, weight_names)


def scan_rollout(
    rollout: Rollout, key: Hashable, w: Weights, start: Tensor, drive: Drive, latent: int
) -> tuple[Tensor, Tensor] | None:
    """Return the result of `rollout(w, start, drive)`, or None if the interpreter cannot compute it.

    Args:
        rollout: Runs the same torch operations in each step; see `DSRModel.rollout`.
        key: Is equal for rollouts that run the same operations.
        latent: The number of latent coordinates.
    """
    sequences = {name: tensor for name, tensor in attrs.asdict(drive, recurse=False).items() if tensor is not None}
    fixed = {_WEIGHT_PREFIX + name: tensor for name, tensor in w.items()}
    fixed |= {name: sequences.pop(name) for name in _FIXED_DRIVE_FIELDS if name in sequences}
    row_count, step_count, _, lane_count = drive.inputs.shape
    fixed["state"] = start
    # The interpreter checks no bounds, and does not broadcast rows or steps.
    has_all_rows = all(tensor.shape[:1] == (row_count,) for tensor in fixed.values())
    has_all_steps = all(tensor.shape[:2] == (row_count, step_count) for tensor in sequences.values())
    if not (has_all_rows and has_all_steps and all(map(can_scan, [*fixed.values(), *sequences.values()]))):
        return None
    fixed["state"] = start.mT.clone(memory_format=torch.contiguous_format)
    sequences["latents"] = start.new_empty(row_count, step_count, latent, lane_count)
    shapes = [(name, tuple(tensor.shape[1:])) for name, tensor in fixed.items()]
    shapes += [(name, tuple(tensor.shape[2:])) for name, tensor in sequences.items()]
    if (scan := _record_step(_KeyedRollout(key, rollout), tuple(shapes))) is None:
        return None
    scan.run(fixed, sequences)
    return sequences["latents"], fixed["state"].mT
