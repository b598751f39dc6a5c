"""Preprocessed series in model units, with their reset and loss masks."""

from functools import cached_property
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.preprocessing.kernels import compute_moments
from hdsr_core.preprocessing.link import Link
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges, index_within_runs

MAX_INTERVAL = 1000.0
"""No state is carried over an interval longer than this many times the model's `schema.dt`."""


@attrs.frozen(kw_only=True, eq=False)
class EncodedSeries:
    """The steps of all subjects, concatenated by subject and then by trial. Every subject has at least one step.

    Attributes:
        values: (steps, channels), NaN where not observed.
        inputs: (steps, inputs), each at the step that it acts on.
        subject_offsets: (subjects + 1,). Subject s has the steps `subject_offsets[s]:subject_offsets[s + 1]`.
        reset_mask: (steps,), True where a step is independent of all earlier steps.
        loss_mask: (steps,), True where the prediction of a step is scored.
        source_indices: (steps,), the index of the last sample of the cohort that contributed to each step.
        intervals: None on a grid. With exact times, (steps,), the time since the previous step in units of the
            model's `schema.dt`: positive, at most `MAX_INTERVAL`, and 1 at a reset. `inputs[t]` then belongs to the
            interval that ends at step t. A held input is constant over it, and an event is an impulse at its start.
        event_inputs: With exact times, the indices of the inputs that are events. Their 0 is the data's 0.
        link: That of the channels' likelihoods, if there are any. `values` are then standardised predictors.
        observations: With a `link`, (steps, 3, channels): the value in the data's units, even of an outlier; and the
            offset and the scale that turn model units into predictors.
    """

    values: NDArray[np.float32]
    inputs: NDArray[np.float32]
    subject_offsets: IntArray
    reset_mask: NDArray[np.bool_]
    loss_mask: NDArray[np.bool_]
    source_indices: IntArray
    intervals: NDArray[np.float64] | None = None
    event_inputs: tuple[int, ...] = ()
    link: Link | None = None
    observations: FloatArray | None = None

    def __len__(self) -> int:
        """Return the number of subjects."""
        return len(self.subject_offsets) - 1

    @cached_property
    def lengths(self) -> IntArray:
        """The step count of each subject, (subjects,)."""
        return np.diff(self.subject_offsets)

    @property
    def subject_indices(self) -> IntArray:
        """The subject of each step, (steps,)."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def steps_since_reset(self) -> IntArray:
        """The distance of each step from the last reset, (steps,)."""
        return index_within_runs(self.reset_mask)

    @cached_property
    def trial_lengths(self) -> IntArray:
        """The step count from each reset to the next, (trials,)."""
        return np.diff(np.flatnonzero(self.reset_mask), append=len(self.reset_mask))

    @cached_property
    def median_trial_length(self) -> int:
        """The median, over steps, of the length of the trial that contains the step."""
        lengths = np.sort(self.trial_lengths)
        return int(lengths[np.searchsorted(lengths.cumsum(), len(self.reset_mask) / 2)])

    @cached_property
    def radii(self) -> NDArray[np.float32]:
        """The largest absolute value of each subject, (subjects,)."""
        return np.asarray(np.nan_to_num(np.fmax.reduceat(abs(self.values), self.subject_offsets[:-1])).max(1))

    @cached_property
    def moments(self) -> FloatArray:
        """The result of `compute_moments` for `values`, (4, subjects, channels)."""
        return compute_moments(self.values.astype(np.float64), self.subject_offsets)

    def select_subject(self, subject: int) -> EncodedSeries:
        """Return the steps of the subject at the index `subject`."""
        return self.select_rows(self.subject_offsets[subject : subject + 2])

    def select_rows(self, offsets: IntArray) -> EncodedSeries:
        """Return the steps from the first to the last of `offsets`, with each range between two as one subject."""
        return self._select_steps(slice(offsets[0], offsets[-1]), offsets - offsets[0])

    def select_subjects(self, indices: IntArray) -> EncodedSeries:
        """Return a copy of the steps of the subjects at `indices`."""
        lengths = self.lengths[indices]
        return self._select_steps(concatenate_ranges(self.subject_offsets[indices], lengths), compute_offsets(lengths))

    def _select_steps(self, steps: slice | IntArray, subject_offsets: IntArray) -> EncodedSeries:
        arrays = attrs.asdict(self, recurse=False)
        del arrays["subject_offsets"]
        step_arrays: dict[str, Any] = {
            name: array[steps] for name, array in arrays.items() if isinstance(array, np.ndarray)
        }
        return attrs.evolve(self, **step_arrays, subject_offsets=subject_offsets)

    def subtract_means(self, reference: EncodedSeries) -> EncodedSeries:
        """Return this series minus each subject's mean values and inputs in `reference`, of the same subjects."""
        value_means = reference.moments[1]
        input_means = compute_moments(reference.inputs.astype(np.float64), reference.subject_offsets)[1]
        return attrs.evolve(
            self,
            values=self.values - np.repeat(value_means.astype(np.float32), self.lengths, 0),
            inputs=self.inputs - np.repeat(input_means.astype(np.float32), self.lengths, 0),
        )

    def subsample_loss_mask(self, max_values: int) -> EncodedSeries:
        """Return this series with evenly spaced scored steps that hold at most about `max_values` values."""
        interval = 1 + int(self.loss_mask.sum()) * self.values.shape[1] // max_values
        return self.restrict_loss_mask(self.loss_mask.cumsum() % interval == 0)

    def restrict_loss_mask(self, mask: NDArray[np.bool_]) -> EncodedSeries:
        """Return this series, scored only where both `loss_mask` and `mask`, (steps,), are True."""
        return attrs.evolve(self, loss_mask=self.loss_mask & mask)

    def mask_burn_in(self, delays: int) -> EncodedSeries:
        """Return this series with the first `delays` steps of each trial unscored, up to a sixth of the trial."""
        burn_in_lengths = np.minimum(delays, self.trial_lengths // 6)
        return self.restrict_loss_mask(self.steps_since_reset >= np.repeat(burn_in_lengths, self.trial_lengths))
