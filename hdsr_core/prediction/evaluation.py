"""Scores of free-running trajectories against the true series."""

import math
from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import compute_elapsed_times
from hdsr_core.metrics.exact_times import score_at_times
from hdsr_core.metrics.scores import Protocol, compute_floor, score_trajectory
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.forecasting import generate_from_samples
from hdsr_core.prediction.process_noise import create_noise_source
from hdsr_core.prediction.start import encode_first_samples
from hdsr_core.preprocessing import kernels
from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_CHUNK_VALUES = 2**23
"""Subjects are simulated in chunks of about this many values."""


def evaluate_subjects(
    fitted: FittedModel, data: Cohort, second: Cohort | None, protocol: Protocol, noise: bool | None, seed: int
) -> pd.DataFrame:
    """Return one row of scores per subject of `data`; see `Estimator.evaluate`.

    Each trajectory starts at the subject's first observed sample, and has the times and the inputs of its series.
    """
    segments = EvaluationSegments.from_cohort(fitted, data, protocol.steps)
    if noise is None:
        is_long = np.array([protocol.is_long(length) for length in segments.lengths])
        is_noisy = ~is_long | fitted.model.dynamics.noise.drives_state
    else:
        is_noisy = np.full(len(data), noise)
    # Subjects are simulated together if they agree in `is_noisy` and their lengths round up to the same power of 2.
    bucket_keys = 2 * np.ceil(np.log2(segments.lengths.clip(2))) + is_noisy
    records = {}
    for key in np.unique(bucket_keys):
        bucket = np.flatnonzero(bucket_keys == key)
        sample_count = int(segments.lengths[bucket].max())
        rng = np.random.default_rng([seed, int(key)]) if is_noisy[bucket[0]] else None
        chunk_count = math.ceil(len(bucket) * sample_count * len(data.channels) / _MAX_CHUNK_VALUES)
        for indices in np.array_split(bucket, min(len(bucket), chunk_count)):
            pairs = segments.iterate_trajectory_pairs(indices, sample_count, rng)
            for index, (true, generated) in zip(indices, pairs, strict=True):
                name = data.subjects[index]
                if data.has_exact_times:
                    second_series = None if second is None else _get_timed_series(second, name, protocol.steps)
                    times = segments.compute_elapsed_times(int(index))
                    records[name] = score_at_times(true, generated, times, protocol, second_series)
                    continue
                floor = compute_floor(true, None if second is None else second[name][: protocol.steps], protocol)
                records[name] = score_trajectory(true, generated, protocol) | floor
    frame = pd.DataFrame([records[name] for name in data.subjects], index=data.labels.index)
    return frame[[*frame.columns.drop("note"), "note"]]


def _get_timed_series(cohort: Cohort, subject: str, max_length: int) -> tuple[FloatArray, FloatArray]:
    """Return the first `max_length` samples of `subject`, and their elapsed times."""
    values = cohort[subject][:max_length]
    return values, compute_elapsed_times(cohort, cohort.bounds[cohort.index(subject)] + np.arange(len(values)))


@attrs.frozen(kw_only=True, eq=False)
class EvaluationSegments:
    """The segment of each subject of `data` that a generated trajectory is compared with. No other sample is read.

    Attributes:
        model_indices: (subjects,), each subject's index in `fitted`.
        start_indices: (subjects,), the index in `data.values` of each subject's first observed sample.
        lengths: (subjects,), the number of samples from there.
    """

    fitted: FittedModel
    data: Cohort
    model_indices: IntArray
    start_indices: IntArray
    lengths: IntArray

    @classmethod
    def from_cohort(cls, fitted: FittedModel, data: Cohort, max_length: int) -> EvaluationSegments:
        """Return the segments of the aligned `data`, of at most `max_length` samples each."""
        start_indices = kernels.find_first_observed(np.asarray(data.values), data.bounds)
        return cls(
            fitted=attrs.evolve(fitted, schema=data.schema),
            data=data,
            model_indices=fitted.get_subject_indices(data),
            start_indices=start_indices,
            lengths=np.minimum(data.bounds[1:] - start_indices, max_length),
        )

    def compute_elapsed_times(self, subject_index: int) -> FloatArray:
        """Return the time of each sample of one subject's segment since its first; see `compute_elapsed_times`."""
        rows = self.start_indices[subject_index] + np.arange(self.lengths[subject_index])
        return compute_elapsed_times(self.data, rows)

    def iterate_trajectory_pairs(
        self, subject_indices: IntArray, sample_count: int, rng: np.random.Generator | None
    ) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield each segment and a trajectory from its first sample under its inputs; both are (time, channels).

        Args:
            subject_indices: Indices into the subjects of `data`.
            sample_count: The length to which all are simulated; at least that of the longest segment.
            rng: The source of noise, or None for the noise-free map.
        """
        data = self.data
        starts = self.start_indices[subject_indices]
        results = self.fitted.own.select_rows(self.model_indices[subject_indices])
        means = self.fitted.compute_typical_values(results.mean[:, None], results)[:, 0]
        first_samples = np.where(np.isnan(data.values[starts]), means, data.values[starts])
        last_indices = data.bounds[subject_indices + 1, None] - 1
        rows = np.minimum(starts[:, None] + np.arange(sample_count), last_indices)
        offsets = compute_elapsed_times(data, rows) if data.has_exact_times else None
        inputs = data.inputs[rows]
        inputs = np.where(np.isnan(inputs), self.fitted.preprocessor.input_mean, inputs)
        times = data.compute_times(starts)
        encoded = encode_first_samples(self.fitted, results, first_samples, times)
        results = create_noise_source(self.fitted).restart_baselines(results, encoded)
        trajectories = generate_from_samples(self.fitted, results, first_samples, times, inputs, rng, offsets)
        for start, length, trajectory in zip(starts, self.lengths[subject_indices], trajectories, strict=True):
            yield np.array(data.values[start : start + length], np.float64), trajectory[:length]
