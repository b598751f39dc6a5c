"""True and generated series for a sample of subjects, at a cost that is independent of the cohort size."""

from typing import Any

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.estimator import Estimator
from hdsr_core.metrics.exact_times import interpolate_pair, score_at_times
from hdsr_core.metrics.scores import compute_floor, score_trajectory
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.evaluation import EvaluationSegments
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray

# Each series is truncated to the shorter of these two lengths.
MAX_MODEL_STEPS = 2000
MAX_SAMPLES = 50_000

MAX_CHANNELS = 8
"""The limit on the channels that are plotted and scored."""


@attrs.frozen(kw_only=True, eq=False)
class TrajectoryPair:
    """An excerpt of a true series, and a series generated from its first sample under the same inputs.

    Attributes:
        true: Like `generated`, (time, channels).
        first_segment_length: The number of samples before the first break.
        times: With exact times, (time,), the time of each sample since the first.
    """

    true: FloatArray
    generated: FloatArray
    first_segment_length: int
    times: FloatArray | None = None

    def compute_scores(self) -> dict[str, Any]:
        """Return the results of `score_trajectory` and `compute_floor` in one dict."""
        if self.times is not None:
            return score_at_times(self.true, self.generated, self.times)
        return score_trajectory(self.true, self.generated) | compute_floor(self.true)

    def interpolate_evenly(self) -> TrajectoryPair:
        """Return this pair at the mean interval of its exact times, or unchanged if it is on a grid."""
        if self.times is None:
            return self
        true, generated = interpolate_pair(self.true, self.generated, self.times)
        return attrs.evolve(self, true=true, generated=generated, times=np.linspace(0, self.times[-1], len(true)))


def select_channel_indices(fitted: FittedModel, subject: str) -> list[int]:
    """Return the indices of the channels that `subject` has or, above `MAX_CHANNELS`, of 2 fewer evenly spaced ones."""
    indices = np.arange(len(fitted.channels))
    if fitted.latent_population is not None:
        is_observed = fitted.own.observation_count[fitted.get_subject_index(subject)] > 0
        indices = indices[is_observed] if is_observed.any() else indices
    selected_count = len(indices) if len(indices) <= MAX_CHANNELS else MAX_CHANNELS - 2
    return list(indices[np.linspace(0, len(indices) - 1, selected_count).round().astype(int)])


def generate_trajectory_pairs(model: Estimator, cohort: Cohort, subjects: list[str]) -> dict[str, TrajectoryPair]:
    """Return a pair, in the channels of `select_channel_indices`, for each of `subjects` of `model` and `cohort`."""
    max_length = min(MAX_MODEL_STEPS * model.fitted.preprocessor.options.stride, MAX_SAMPLES)
    segments = EvaluationSegments.from_cohort(model.fitted, cohort, max_length)
    subject_indices = np.array([cohort.index(name) for name in subjects])
    channel_indices = {name: select_channel_indices(model.fitted, name) for name in subjects}
    sample_count = int(segments.lengths[subject_indices].max())
    with configure_execution():
        pairs = list(segments.iterate_trajectory_pairs(subject_indices, sample_count, np.random.default_rng(0)))
    start_indices = segments.start_indices[subject_indices]
    segment_lengths = cohort.offsets[cohort.offsets.searchsorted(start_indices, "right")] - start_indices
    return {
        name: TrajectoryPair(
            true=true[:, channel_indices[name]],
            generated=generated[:, channel_indices[name]],
            first_segment_length=min(int(segment_length), len(true)),
            times=segments.compute_elapsed_times(cohort.index(name)) if cohort.has_exact_times else None,
        )
        for name, (true, generated), segment_length in zip(subjects, pairs, segment_lengths, strict=True)
    }
