"""A cohort's values in the data's units, in dense blocks of the channels that subjects observe."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.bands import NO_BANDS
from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import index_within_runs

_TILE_VALUES = 1 << 16
_MIN_TILE_STEPS = 128

MAX_INTERVAL_RATIO = 1.25
"""Exact times count as regular steps if each interval is within this factor of the typical one."""


def has_regular_steps(cohort: Cohort) -> bool:
    """Return whether `cohort` is on a grid, or has no inputs and nearly even intervals within each segment."""
    if not cohort.has_exact_times:
        return True
    intervals = np.diff(cohort.times)[~np.isin(np.arange(1, len(cohort.values)), cohort.offsets)]
    return not cohort.input_names and bool(
        (abs(np.log(intervals / cohort.schema.dt)) < np.log(MAX_INTERVAL_RATIO)).all()
    )


def encode_layout(cohort: Cohort, preprocessor: Preprocessor) -> EncodedSeries:
    """Return the inputs, subjects and trials of `cohort`, without its values. Raise DataError for uneven times."""
    if not has_regular_steps(cohort):
        raise DataError(
            "The samples are unevenly spaced, but a latent read-out model works in discrete time.",
            fix="put them on a grid with --dt (`read(..., dt=)`).",
        )
    times = attrs.evolve(cohort, values=np.zeros((len(cohort.values), 1)), channels=[""], **NO_BANDS)
    unit: dict[str, Any] = dict.fromkeys(("mean", "pooled_std", "within_subject_std", "typical_range"), np.ones(1))
    preprocessor = attrs.evolve(preprocessor, options=attrs.evolve(preprocessor.options, bounds=None), **unit)
    return preprocessor.encode(times, preprocessor.compute_subject_statistics(times))[0]


@attrs.frozen(kw_only=True, eq=False)
class ChannelBlock:
    """Consecutive steps that share their read-outs.

    Attributes:
        steps: Its range among the steps of the series, and `rows` its range among the rows of `Readouts`.
        channels: (rows,), the index of each read-out's channel.
        values: (steps, rows), NaN where not observed.
    """

    steps: slice
    rows: slice
    channels: IntArray
    values: FloatArray
    likelihoods: ChannelLikelihoods

    def iterate_tiles(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield ranges of the series' steps with their values, in sizes whose temporary arrays stay in the cache."""
        length = max(_TILE_VALUES // max(len(self.channels), 1), _MIN_TILE_STEPS)
        for start in range(0, len(self.values), length):
            values = self.values[start : start + length]
            yield slice(self.steps.start + start, self.steps.start + start + len(values)), values


@attrs.frozen(kw_only=True, eq=False)
class LatentSeries:
    """The steps of all subjects. For `inputs`, `subject_offsets` and `reset_mask`, see `EncodedSeries`."""

    blocks: tuple[ChannelBlock, ...]
    inputs: FloatArray
    subject_offsets: IntArray
    reset_mask: NDArray[np.bool_]

    @classmethod
    def from_values(
        cls, values: FloatArray, layout: EncodedSeries, likelihoods: ChannelLikelihoods, *, is_pooled: bool
    ) -> LatentSeries:
        """Return `values`, (steps, channels), with the inputs, subjects and trials of `layout`.

        Args:
            is_pooled: Whether all subjects form one block, or each its own.
        """
        blocks = []
        row_count = 0
        for start, stop in itertools.pairwise(layout.subject_offsets[[0, -1]] if is_pooled else layout.subject_offsets):
            channels = np.flatnonzero(~np.isnan(values[start:stop]).all(0))
            blocks.append(
                ChannelBlock(
                    steps=slice(int(start), int(stop)),
                    rows=slice(row_count, row_count + len(channels)),
                    channels=channels,
                    values=values[start:stop].take(channels, 1).astype(float, copy=False),
                    likelihoods=likelihoods.select(channels),
                )
            )
            row_count += len(channels)
        return cls(
            blocks=tuple(blocks),
            inputs=layout.inputs.astype(float),
            subject_offsets=layout.subject_offsets,
            reset_mask=np.array(layout.reset_mask),
        )

    @property
    def step_count(self) -> int:
        return len(self.reset_mask)

    @cached_property
    def value_count(self) -> int:
        return sum(int((~np.isnan(block.values)).sum()) for block in self.blocks)

    @cached_property
    def row_channels(self) -> IntArray:
        """The channel of each read-out, (rows,)."""
        return np.concatenate([block.channels for block in self.blocks])

    @cached_property
    def subject_steps(self) -> list[slice]:
        return [slice(start, stop) for start, stop in itertools.pairwise(self.subject_offsets.tolist())]

    @cached_property
    def subject_indices(self) -> IntArray:
        """The subject of each step, (steps,)."""
        return np.repeat(np.arange(len(self.subject_steps)), np.diff(self.subject_offsets))

    @cached_property
    def trial_starts(self) -> IntArray:
        return np.flatnonzero(self.reset_mask)

    @cached_property
    def trial_indices(self) -> IntArray:
        """The trial of each step, (steps,)."""
        return self.reset_mask.cumsum() - 1

    @cached_property
    def phases(self) -> IntArray:
        """The index of each step within its trial, (steps,)."""
        return index_within_runs(self.reset_mask)

    def merge_subjects(self) -> LatentSeries:
        """Return all steps as those of one subject."""
        return attrs.evolve(self, subject_offsets=self.subject_offsets[[0, -1]])

    def select_steps(self, mask: NDArray[np.bool_]) -> LatentSeries:
        """Return the steps in `mask`, with the same subjects and read-outs. Each gap in it starts a trial."""
        offsets = np.append(0, mask.cumsum())
        blocks = tuple(
            attrs.evolve(
                block,
                steps=slice(int(offsets[block.steps.start]), int(offsets[block.steps.stop])),
                values=block.values[mask[block.steps]],
            )
            for block in self.blocks
        )
        return LatentSeries(
            blocks=blocks,
            inputs=self.inputs[mask],
            subject_offsets=offsets[self.subject_offsets],
            reset_mask=(self.reset_mask | ~np.roll(mask, 1))[mask],
        )
