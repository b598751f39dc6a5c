"""Estimates at the data's samples, from those at steps that average samples (`stride` and `smooth`)."""

import attrs
import numpy as np

from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.options import ResolvedPreprocess
from hdsr_core.utils.array_types import FloatArray, IntArray

type Moments = tuple[FloatArray, FloatArray]
"""Means and variances of one shape."""


@attrs.frozen(kw_only=True, eq=False)
class SampleInterpolator:
    """Relates samples to the steps of their trial. Positions are in samples.

    Attributes:
        stride: The samples per step.
        last_samples: (steps,), the last sample that each step averages.
        centres: (steps,), the mean position of the samples that it averages.
        steps: (samples,), the step whose block holds each sample.
        first_steps: (samples,), the first step of each sample's trial, and `last_steps` its last.
    """

    stride: int
    last_samples: IntArray
    centres: FloatArray
    steps: IntArray
    first_steps: IntArray
    last_steps: IntArray

    @classmethod
    def from_series(cls, series: EncodedSeries, options: ResolvedPreprocess) -> SampleInterpolator:
        """Return the interpolator of `series`, which was encoded with `options`."""
        block_lengths = np.diff(series.source_indices, prepend=-1)
        steps = np.repeat(np.arange(len(block_lengths)), block_lengths)
        first_steps = steps - series.steps_since_reset[steps]
        # The smoothing window is truncated at the start of a trial.
        weights = options.smoothing_weights
        delays = (weights * np.arange(len(weights))).cumsum() / weights.cumsum()
        samples = np.arange(len(steps))
        history_lengths = samples - (series.source_indices - block_lengths + 1)[first_steps]
        positions = samples - delays[np.minimum(history_lengths, len(delays) - 1)]
        return cls(
            stride=options.stride,
            last_samples=series.source_indices,
            centres=np.bincount(steps, positions) / block_lengths,
            steps=steps,
            first_steps=first_steps,
            last_steps=first_steps + np.repeat(series.trial_lengths, series.trial_lengths)[steps] - 1,
        )

    def interpolate_moments(self, smoothed: Moments) -> Moments:
        """Return the moments at the samples, (samples, size), on the line between the nearest steps' centres."""
        samples = np.arange(len(self.steps))
        left = (self.centres.searchsorted(samples, "right") - 1).clip(max=self.last_steps - 1).clip(self.first_steps)
        right = np.minimum(left + 1, self.last_steps)
        spans = np.where(right > left, self.centres[right] - self.centres[left], np.inf)
        fractions = ((samples - self.centres[left]) / spans)[:, None]
        means, variances = smoothed
        return (
            (1 - fractions) * means[left] + fractions * means[right],
            abs(1 - fractions) * variances[left] + abs(fractions) * variances[right],
        )

    def extrapolate_moments(self, filtered: Moments, predicted: Moments, *, includes_sample: bool) -> Moments:
        """Return the moments at the samples, on the line from the last complete step to the prediction of the next.

        Args:
            includes_sample: Whether a step counts as complete at its own last sample.
        """
        samples = np.arange(len(self.steps))
        is_complete = includes_sample & (self.last_samples[self.steps] == samples) & (self.steps < self.last_steps)
        following = self.steps + is_complete
        has_history = (following > self.first_steps)[:, None]
        left = following - has_history[:, 0]
        fractions = np.where(has_history, (samples - self.centres[left])[:, None] / self.stride, 1)
        means = (1 - fractions) * filtered[0][left] + fractions * predicted[0][following]
        growth = (predicted[1][following] - filtered[1][left]) * np.maximum(fractions, fractions**2)
        return means, np.maximum(filtered[1][left] + growth, np.minimum(filtered[1][left], predicted[1][following]))
