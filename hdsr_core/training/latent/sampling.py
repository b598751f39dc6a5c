"""Samples and chunks of a cohort that keep trials whole, since a drive is locked to the first sample of its trial.

Their limits count a subject's own channels, not the union over sessions.
"""

import itertools
from collections.abc import Iterator

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.preprocessing import subsampling
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges, find_run_starts

MAX_TRAINING_STEPS = 1 << 16
MAX_TRAINING_VALUES = 1 << 24
MAX_TRAINING_SUBJECTS = 1024

_ABSENT_CHANNELS_PER_VALUE = 4
"""This many missing values of other subjects' channels count as one value."""

_INSPECTED_STEPS = 256
_MIN_KEPT_TRIALS = 4


def sample_training_subjects(cohort: Cohort, seed: int) -> Cohort:
    """Return `cohort`, or random subjects and trials within the training limits, with the channels they observe."""
    width = _count_own_channels(cohort)
    union_width = min(len(cohort.channels), subsampling.MIN_SAMPLED_SUBJECTS * width)
    max_steps = min(MAX_TRAINING_STEPS, MAX_TRAINING_VALUES // max(width, union_width // _ABSENT_CHANNELS_PER_VALUE))
    if len(cohort.values) <= max_steps and len(cohort) <= MAX_TRAINING_SUBJECTS:
        return cohort
    subject_steps = max_steps // min(len(cohort), subsampling.MIN_SAMPLED_SUBJECTS)
    order = np.random.default_rng(seed).permutation(len(cohort))[:MAX_TRAINING_SUBJECTS]
    lengths = np.minimum(cohort.lengths[order], subject_steps)
    selected = np.sort(order[lengths.cumsum() - lengths < max_steps])
    return drop_unobserved_channels(_shorten_subjects(cohort, selected, subject_steps))


def drop_unobserved_channels(cohort: Cohort) -> Cohort:
    """Return `cohort` without the channels that have no value."""
    is_kept = ~np.isnan(cohort.values).all(0)
    if is_kept.all():
        return cohort
    return attrs.evolve(cohort, values=cohort.values[:, is_kept], channels=np.array(cohort.channels)[is_kept])


def iterate_trial_chunks(cohort: Cohort) -> Iterator[Cohort]:
    """Yield `cohort` in chunks of consecutive subjects, each of bounded size. A long subject keeps its last sample."""
    width = max(_count_own_channels(cohort), len(cohort.channels) // _ABSENT_CHANNELS_PER_VALUE)
    for start, stop in itertools.pairwise(subsampling.find_chunk_edges(cohort)):
        yield _shorten_subjects(cohort, np.arange(start, stop), subsampling.MAX_SUBJECT_VALUES // width)


def _count_own_channels(cohort: Cohort) -> int:
    """Return the most values in one sample, among evenly spaced ones, and at least 1."""
    samples = cohort.values[:: 1 + len(cohort.values) // _INSPECTED_STEPS]
    return int((~np.isnan(samples)).sum(1).max(initial=0)) or len(cohort.channels)


def _shorten_subjects(cohort: Cohort, subject_indices: IntArray, max_steps: int) -> Cohort:
    """Return the subjects at the increasing `subject_indices`, each with at most about `max_steps` samples.

    A longer subject keeps evenly spaced whole trials, with its last; or excerpts, if its trials are too long for that.
    """
    max_values = max_steps * (len(cohort.channels) + len(cohort.input_names))
    lengths = np.diff(cohort.offsets)
    is_selected = np.isin(cohort.owners, subject_indices)
    is_kept = is_selected.copy()
    for subject in subject_indices[subsampling.exceeds_value_limit(cohort, max_values)[subject_indices]]:
        segments = np.flatnonzero(cohort.owners == subject)
        if lengths[segments].max() * _MIN_KEPT_TRIALS > max_steps:
            continue
        for count in range(len(segments) * max_steps // lengths[segments].sum(), 0, -1):
            kept = segments[-1 - np.arange(count) * len(segments) // count]
            if lengths[kept].sum() + subsampling.EXCERPTS_PER_SUBJECT <= max_steps:
                is_kept[np.setdiff1d(segments, kept)] = False
                break
    if (is_kept == is_selected).all():
        return subsampling.extract_excerpts(cohort, max_values, subject_indices)
    segments = np.flatnonzero(is_kept)
    rows = concatenate_ranges(cohort.offsets[segments], lengths[segments])
    shortened = attrs.evolve(
        cohort,
        values=cohort.values[rows],
        inputs=cohort.inputs[rows],
        offsets=compute_offsets(lengths[segments]),
        owners=subject_indices.searchsorted(cohort.owners[segments]),
        subjects=[cohort.subjects[index] for index in subject_indices],
        trials=find_run_starts(segments - np.arange(len(segments)), cohort.trials[segments]).cumsum(),
        starts=cohort.starts[segments],
        exact_times=cohort.compute_times(rows) if cohort.has_exact_times else None,
    )
    return subsampling.extract_excerpts(shortened, max_values)
