"""Sampling of the minibatches of one round."""

import math

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.filtering.filter import repeat_across_lanes
from hdsr_core.filtering.noise import compute_precisions
from hdsr_core.filtering.windows import get_rows_per_pass, get_warmup_steps, sample_windows
from hdsr_core.interfaces.rows import Batch
from hdsr_core.modeling.config import MAX_NARROW_CHANNELS
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.training.state import FitState
from hdsr_core.utils.array_types import FloatArray, IntArray

_UPDATES_PER_MINIBATCH = 6
"""The maximum number of updates in a round that use the same minibatch."""

_WARMUP_TOLERANCE = 0.01


@attrs.frozen(kw_only=True, eq=False)
class Minibatch:
    """A `Batch`, with the per-row quantities that an update needs.

    Attributes:
        subject_indices: (rows,), int32, in increasing order.
        times: (rows,); see `Windows.times`.
        loss_weights: (rows,), the weight of each row in the loss.
        code_l2_coefficients: (rows,), the coefficient of the L2 penalty on each row's code.
        noise_targets: (rows, 2); see `compute_noise_targets`.
    """

    batch: Batch
    subject_indices: Tensor
    times: Tensor
    loss_weights: Tensor
    code_l2_coefficients: Tensor
    noise_targets: Tensor

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors of this object and of `batch`, by field name."""
        fields = attrs.asdict(self.batch, recurse=False) | attrs.asdict(self, recurse=False)
        return {name: value for name, value in fields.items() if isinstance(value, Tensor)}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Minibatch:
        """Return the minibatch whose property `tensors` equals the argument."""
        row_tensors = {name: value for name, value in tensors.items() if name in attrs.fields_dict(cls)}
        batch_tensors = {name: value for name, value in tensors.items() if name not in row_tensors}
        return cls(batch=Batch(**batch_tensors), **row_tensors)


def _sample_subjects(subject_count: int, batch_size: int, update_count: int, rng: np.random.Generator) -> IntArray:
    """Return the sorted subject indices of each minibatch, (minibatches, batch size), from successive permutations."""
    min_count = max(math.ceil(update_count / _UPDATES_PER_MINIBATCH), math.ceil(3 * subject_count / batch_size))
    minibatch_count = min(update_count, min_count)
    row_count = minibatch_count * batch_size
    order = np.concatenate([rng.permutation(subject_count) for _ in range(math.ceil(row_count / subject_count))])
    return np.sort(order[:row_count].reshape(minibatch_count, batch_size))


def _count_warmup_steps(model: HierarchicalModel, gains: FloatArray) -> int:
    """Return the steps that are filtered before each training window.

    They would dominate the time of the short windows of wide data. There, they end once the lowest of `gains` has
    reduced the effect of the initial state to `_WARMUP_TOLERANCE`.
    """
    if model.config.trainer.starts != "filter":
        return 0
    problem = model.problem
    if problem.deterministic or problem.channels <= max(MAX_NARROW_CHANNELS, problem.latent):
        return get_warmup_steps(model)
    decay_steps = math.log(_WARMUP_TOLERANCE) / math.log(max(1 - float(gains.min()), 0.25))
    return min(get_warmup_steps(model), math.ceil(decay_steps) * problem.delays)


def sample_minibatches(
    model: HierarchicalModel,
    series: EncodedSeries,
    state: FitState,
    gains: FloatArray,
    update_count: int,
    rng: np.random.Generator,
) -> list[Minibatch]:
    """Return enough minibatches for `update_count` updates, on `model.device`.

    Each list item concatenates, along the rows, as many minibatches as fit in one pass. `pack_minibatches` splits them.
    """
    batch_size = model.config.training.batch_size
    window_length = model.config.training.window_length
    warmup_steps = _count_warmup_steps(model, gains)
    codes = state.copy_codes(model)
    # A subject's weight is its length, capped so that one long series cannot dominate the loss.
    loss_weights = np.minimum(series.lengths, 4 * np.median(series.lengths))
    loss_weights = loss_weights / loss_weights.mean() / batch_size
    code_l2_coefficients = loss_weights / series.lengths * model.code_prior
    precisions = compute_precisions(state.variance, np.median(state.variance, 0), model)
    window_sets = [
        sample_windows(model, series, subject_indices, window_length, rng)
        for subject_indices in _sample_subjects(len(series), batch_size, update_count, rng)
    ]

    def select_rows(values: FloatArray, subject_indices: IntArray) -> Tensor:
        return to_float32_tensor(values[subject_indices]).to(model.device)

    minibatches = []
    minibatches_per_pass = max(1, get_rows_per_pass(model, window_length + warmup_steps) // batch_size)
    for start in range(0, len(window_sets), minibatches_per_pass):
        group = window_sets[start : start + minibatches_per_pass]
        subject_indices = np.concatenate([windows.subject_indices for windows in group])
        starts = np.concatenate([windows.starts for windows in group])
        windows = attrs.evolve(group[0], subject_indices=subject_indices, starts=starts)
        times = windows.times
        rows = model.build_rows(codes[subject_indices], times)
        batch = windows.build_batch(rows, repeat_across_lanes(gains[subject_indices]), warmup_steps)
        minibatch = Minibatch(
            batch=attrs.evolve(batch, precision=select_rows(precisions, subject_indices)),
            subject_indices=torch.from_numpy(subject_indices.astype(np.int32)).to(model.device),
            times=times.to(model.device),
            loss_weights=select_rows(loss_weights, subject_indices),
            code_l2_coefficients=select_rows(code_l2_coefficients, subject_indices),
            noise_targets=select_rows(state.noise_targets, subject_indices),
        )
        minibatches.append(minibatch)
    return minibatches
