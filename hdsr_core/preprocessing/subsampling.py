"""Random subject samples, excerpts of long series and chunks of a cohort, which bound the memory in use."""

import itertools
from collections.abc import Iterator

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges, find_run_starts

MIN_SAMPLED_SUBJECTS = 16
"""Long series are shortened so that this many subjects fit in a subject sample."""

MIN_SAMPLED_VALUES = 1 << 18
"""No series is shortened to fewer values than this for that purpose."""

MAX_CHUNK_VALUES = 1 << 21
"""The approximate number of a cohort's values that are in memory at once, outside training."""

MAX_SUBJECT_VALUES = 1 << 22
"""The maximum number of one subject's values that are in memory at once."""

EXCERPTS_PER_SUBJECT = 16


def _compute_excerpt_length(cohort: Cohort, max_values: int) -> int:
    """Return the samples per excerpt with which a subject's excerpts hold `max_values` values and inputs."""
    return max(max_values // (EXCERPTS_PER_SUBJECT * (len(cohort.channels) + len(cohort.input_names))), 1)


def exceeds_value_limit(cohort: Cohort, max_values: int) -> NDArray[np.bool_]:
    """Return True for each subject that is shortened to excerpts at `max_values`, (subjects,)."""
    return cohort.lengths > EXCERPTS_PER_SUBJECT * _compute_excerpt_length(cohort, max_values)


def extract_excerpts(cohort: Cohort, max_values: int, subject_indices: IntArray | None = None) -> Cohort:
    """Return `cohort` with each long series reduced to evenly spaced excerpts, from its first sample to its last.

    Other samples are not read. Samples keep their times, and each excerpt begins a trial, so no state carries into it.

    Args:
        max_values: The maximum number of values and inputs per subject.
        subject_indices: The subjects to keep, in increasing order; by default all.
    """
    if subject_indices is None:
        subject_indices = np.arange(len(cohort))
    names = [cohort.subjects[index] for index in subject_indices]
    is_long = exceeds_value_limit(cohort, max_values)[subject_indices]
    if not is_long.any():
        return cohort if len(subject_indices) == len(cohort) else cohort.select(names)

    lengths = cohort.lengths
    counts = np.where(is_long, EXCERPTS_PER_SUBJECT, 1)
    excerpt_subjects = np.repeat(subject_indices, counts)
    sizes = np.repeat(np.where(is_long, _compute_excerpt_length(cohort, max_values), lengths[subject_indices]), counts)
    shifts = concatenate_ranges(0, counts) * (lengths[excerpt_subjects] - sizes) // (EXCERPTS_PER_SUBJECT - 1)
    starts = cohort.bounds[excerpt_subjects] + shifts

    # The first and last segment of each excerpt's subject, and then of the excerpt itself.
    subject_segments = cohort.owners.searchsorted([excerpt_subjects, excerpt_subjects + 1]) - [[0], [1]]
    first, last = (cohort.offsets.searchsorted([starts, starts + sizes - 1], "right") - 1).clip(*subject_segments)
    segments = concatenate_ranges(first, last - first + 1)
    segment_excerpts = np.repeat(np.arange(len(starts)), last - first + 1)
    segment_starts = np.maximum(cohort.offsets[segments], starts[segment_excerpts])
    segment_lengths = np.minimum(cohort.offsets[segments + 1], (starts + sizes)[segment_excerpts]) - segment_starts
    sample_indices = concatenate_ranges(segment_starts, segment_lengths)
    return attrs.evolve(
        cohort,
        values=cohort.values[sample_indices],
        inputs=cohort.inputs[sample_indices],
        offsets=compute_offsets(segment_lengths),
        owners=subject_indices.searchsorted(cohort.owners[segments]),
        subjects=names,
        trials=find_run_starts(segment_excerpts, cohort.trials[segments]).cumsum(),
        starts=cohort.starts[segments] + (segment_starts - cohort.offsets[segments]) * cohort.schema.dt,
        exact_times=cohort.compute_times(sample_indices) if cohort.has_exact_times else None,
    )


def split_into_blocks(cohort: Cohort, block_counts: IntArray) -> Cohort:
    """Return the samples of `cohort`, which is on a grid, with each subject divided into `block_counts` subjects."""
    subjects = np.repeat(np.arange(len(cohort)), block_counts)
    shifts = concatenate_ranges(0, block_counts) * cohort.lengths[subjects] // block_counts[subjects]
    block_starts = cohort.bounds[subjects] + shifts
    offsets = np.union1d(block_starts, cohort.offsets)
    segments = cohort.offsets.searchsorted(offsets[:-1], "right") - 1
    return Cohort(
        values=cohort.values,
        inputs=cohort.inputs,
        offsets=offsets,
        owners=block_starts.searchsorted(offsets[:-1], "right") - 1,
        subjects=range(len(subjects)),
        channels=cohort.channels,
        input_names=cohort.input_names,
        schema=cohort.schema,
        trials=cohort.trials[segments],
        starts=cohort.compute_times(offsets[:-1]),
    )


def sample_subjects(
    cohort: Cohort, max_subjects: int, max_values: int, seed: int, *, min_subject_values: int | None = None
) -> Cohort:
    """Return a random sample of subjects up to either limit, in the cohort's order, with long series as excerpts.

    Args:
        min_subject_values: No series is shortened to fewer values than this; by default `MIN_SAMPLED_VALUES`.
    """
    sizes = cohort.lengths * len(cohort.channels)
    if sizes.sum() <= max_values and len(cohort) <= max_subjects:
        return cohort
    if min_subject_values is None:
        min_subject_values = MIN_SAMPLED_VALUES
    max_subject_values = max(max_values // min(len(cohort), MIN_SAMPLED_SUBJECTS), min_subject_values)
    sizes = np.minimum(sizes, min(4 * np.median(sizes), max_subject_values))  # one long series must not fill the sample
    selected = []
    remaining_values = max_values
    for index in np.random.default_rng(seed).permutation(len(cohort))[:max_subjects]:
        if remaining_values > 0:  # the last subject may exceed the limit, so that a long series is not skipped
            selected.append(index)
            remaining_values -= sizes[index]
    return extract_excerpts(cohort, max_subject_values, np.sort(selected))


def iterate_subject_batches(cohort: Cohort, max_count: int) -> Iterator[tuple[slice, Cohort]]:
    """Yield `iterate_chunks` in batches of at most `max_count` subjects, each with its indices in `cohort`."""
    start = 0
    for chunk in iterate_chunks(cohort):
        for first in range(0, len(chunk), max_count):
            batch = chunk if len(chunk) <= max_count else chunk.select(chunk.subjects[first : first + max_count])
            yield slice(start, start + len(batch)), batch
            start += len(batch)


def iterate_chunks(cohort: Cohort) -> Iterator[Cohort]:
    """Yield `cohort` in chunks of consecutive subjects, each of bounded size."""
    for start, stop in itertools.pairwise(find_chunk_edges(cohort)):
        yield extract_excerpts(cohort, MAX_SUBJECT_VALUES, np.arange(start, stop))


def find_chunk_edges(cohort: Cohort) -> list[int]:
    """Return the index of the first subject of each chunk, followed by the subject count."""
    column_count = len(cohort.channels) + len(cohort.input_names)
    cumulative_sizes = cohort.bounds[:-1] * column_count + 64 * np.arange(len(cohort))
    return [*np.flatnonzero(find_run_starts(cumulative_sizes // MAX_CHUNK_VALUES)).tolist(), len(cohort)]
