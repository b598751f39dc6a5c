"""The mutable state of training."""

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.errors import StorageError
from hdsr_core.interfaces.constants import LANES
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.training import optimiser
from hdsr_core.utils.array_types import FloatArray, IntArray


def describe_parameter_axes(model: HierarchicalModel) -> tuple[IntArray, int]:
    """Return the result of `optimiser.describe_axes` for the shared parameters of `model`."""
    shapes = (tuple(value.shape) for value in model.shared.values())
    return optimiser.describe_axes(shapes, rotated=model.config.trainer.optimiser == "soap")


@attrs.frozen(kw_only=True, eq=False)
class FitState:
    """The arrays that the training loop changes in place. With the data and the seed, they determine the rest of a fit.

    Attributes:
        shared: (3, parameters): the flattened shared parameters, and their first and second Adam moments.
        bases: The eigenbases in which those moments are kept; see `optimiser.initialize_bases`.
        codes: (subjects, 3, size): the codes and their two moments. Learned variances follow each code, as log standard
            deviations.
        subject_update_counts: (subjects,), the number of updates that included each subject.
        optimiser_scalars: (2,): `update_count`, and the running gradient norm by which the optimiser's kernels clip.
        gain_costs: (subjects, gains), a moving average of the results of `compute_gain_costs`.
        variance: (subjects, channels), of the one-step residuals.
        noise_targets: (subjects, 2); see `compute_noise_targets`.
        history: (1 + rounds, 3): at the start and after each round, the number of completed updates, the round's mean
            loss and the mean log one-step RMSE. It is NaN for rounds that have not run.
    """

    shared: FloatArray
    bases: FloatArray
    codes: FloatArray
    subject_update_counts: FloatArray
    optimiser_scalars: FloatArray
    gain_costs: FloatArray
    variance: FloatArray
    noise_targets: FloatArray
    history: FloatArray

    @classmethod
    def initialize(cls, model: HierarchicalModel, codes: Tensor, round_count: int) -> FitState:
        """Return the state before the first update, for the initial `model` and `codes`, (subjects, code size)."""
        channel_count = model.problem.channels
        flat_parameters = torch.cat([torch.empty(0), *(value.flatten() for value in model.shared.values())]).numpy()
        learned_variance_count = channel_count if model.config.trainer.variance == "learned" else 0
        subject_parameters = np.pad(codes.numpy(), ((0, 0), (0, learned_variance_count)))
        return cls(
            shared=np.pad(flat_parameters[None], ((0, 2), (0, 0))),
            bases=optimiser.initialize_bases(*describe_parameter_axes(model)),
            codes=np.pad(subject_parameters[:, None], ((0, 0), (0, 2), (0, 0))),
            subject_update_counts=np.zeros(len(codes)),
            optimiser_scalars=np.zeros(2),
            gain_costs=np.zeros((len(codes), LANES)),
            variance=np.ones((len(codes), channel_count)),
            noise_targets=np.zeros((len(codes), 2)),
            history=np.full((1 + round_count, 3), np.nan),
        )

    @property
    def update_count(self) -> int:
        """The number of applied updates, which excludes those with a non-finite gradient."""
        return int(self.optimiser_scalars[0])

    @property
    def completed_history(self) -> FloatArray:
        """The rows of `history` that are filled."""
        return self.history[~np.isnan(self.history[:, 0])]

    def copy(self) -> FitState:
        """Return a deep copy."""
        return FitState(**{name: array.copy() for name, array in attrs.asdict(self, recurse=False).items()})

    def restore(self, source: FitState) -> None:
        """Copy the arrays of `source` into this state. Raise StorageError if a shape differs."""
        for name, array in attrs.asdict(self, recurse=False).items():
            source_array = getattr(source, name)
            if source_array.shape != array.shape:
                raise StorageError(
                    f"The checkpoint's `{name}` has shape {source_array.shape}, but this model needs {array.shape}.",
                    fix="delete the checkpoint.",
                )
            array[:] = source_array

    def attach_parameters(self, model: HierarchicalModel) -> HierarchicalModel:
        """Return `model` with shared parameters that are views of this state."""
        return model.bind_flat_parameters(torch.from_numpy(self.shared[0]))

    def copy_codes(self, model: HierarchicalModel) -> Tensor:
        """Return a copy of the codes, (subjects, code size), without any learned variances."""
        return torch.from_numpy(self.codes[:, 0, : model.code_size].copy())
