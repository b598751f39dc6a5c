"""The extended Kalman filter in its plain form, with its arguments and results.

The state-space model is z[t] = step(z[t - 1], u[t]) + w[t] and x[t] = z[t][:channels] + v[t], with Gaussian process
noise w and independent Gaussian observation noise v. The channels of a sample update the state one at a time, so any
of them may be missing. All arithmetic is in float64.
"""

from collections.abc import Callable

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_STATE_SIZE = 64
"""The largest state for which the Kalman trainer carries a covariance."""

DIFFUSE_VARIANCE = 100.0
"""The prior variance of a coordinate that is observed at the start of a trial. The others have variance 1."""

MAX_INNOVATION_SQUARE = 36.0
"""An innovation past 6 standard deviations raises the variance of its coordinate until it lies just there. Without
process noise, an extended Kalman filter that has lost a chaotic trajectory would otherwise never find it again."""


@attrs.frozen(eq=False)
class NoiseVariances:
    """Each subject's noise, in model units.

    Attributes:
        process: (subjects, latent), the variance of the process noise per step.
        observation: (subjects, channels), the variance of the observation noise.
        correlation: (subjects, latent, latent), of the process noise; by default the identity.
    """

    process: FloatArray
    observation: FloatArray
    correlation: FloatArray = attrs.field()

    @correlation.default
    def _create_identity(self) -> FloatArray:
        return np.tile(np.eye(self.process.shape[1]), (len(self.process), 1, 1))

    @property
    def process_covariance(self) -> FloatArray:
        """(subjects, latent, latent)."""
        return np.asarray(self.correlation * np.sqrt(self.process[:, None] * self.process[..., None]))

    @property
    def process_factor(self) -> FloatArray:
        """The Cholesky factor of `process_covariance`."""
        return np.asarray(np.sqrt(self.process)[..., None] * np.linalg.cholesky(self.correlation))

    def select_rows(self, indices: slice | IntArray) -> NoiseVariances:
        """Return the noise of the subjects at `indices`."""
        return NoiseVariances(self.process[indices], self.observation[indices], self.correlation[indices])

    def compute_typical(self) -> NoiseVariances:
        """Return one row with the geometric mean of the variances and the mean correlation."""
        process, observation = (np.exp(np.log(v).mean(0, keepdims=True)) for v in (self.process, self.observation))
        return NoiseVariances(process, observation, self.correlation.mean(0, keepdims=True))


@attrs.frozen(kw_only=True, eq=False)
class FilterInput:
    """Series to filter, end to end. Each row has one series and one set of weights.

    Attributes:
        values: (steps, channels), NaN where not observed.
        inputs: (steps, inputs), each at the step that it acts on.
        reset_mask: (steps,), true where the filter starts from its prior, as it must at the first step of a row.
        offsets: (rows + 1,). Row r has the steps from offsets[r] up to offsets[r + 1].
        process_covariance: (rows, state size, state size).
        observation_variance: (rows, channels).
        intervals: (steps,), the length of each step, for a model that has `advance`. `process_covariance` is then per
            unit of time; see `integrate_process_noise`. With None, the model's `step` is taken.
    """

    values: FloatArray
    inputs: FloatArray
    reset_mask: NDArray[np.bool_]
    offsets: IntArray
    process_covariance: FloatArray
    observation_variance: FloatArray
    intervals: FloatArray | None = None


@attrs.frozen(kw_only=True, eq=False)
class FilterOutput:
    """What the filter computes at each step of a `FilterInput`.

    Attributes:
        predictions: (steps, channels), from the samples before the step.
        states: (steps, state size), from the samples up to and including the step.
        transitions: (steps, state size, state size), the Jacobian of the step that leads here; zero at a reset.
        innovations: (steps, channels): each value minus its prediction from all earlier values, including the earlier
            channels of the same step. Zero where not observed.
        variances: (steps, channels), of the innovations.
        gains: (steps, channels, state size), the Kalman gain of each innovation. Zero where not observed.
        final_covariance: (rows, state size, state size), of each row's last state.
    """

    predictions: FloatArray
    states: FloatArray
    transitions: FloatArray
    innovations: FloatArray
    variances: FloatArray
    gains: FloatArray
    final_covariance: FloatArray

    @classmethod
    def allocate_arrays(cls, series: FilterInput) -> FilterOutput:
        """Return uninitialised arrays of the right shapes for `series`."""
        step_count, channel_count = series.values.shape
        state_size = series.process_covariance.shape[1]
        return cls(
            predictions=np.empty((step_count, channel_count)),
            states=np.empty((step_count, state_size)),
            transitions=np.empty((step_count, state_size, state_size)),
            innovations=np.empty((step_count, channel_count)),
            variances=np.empty((step_count, channel_count)),
            gains=np.empty((step_count, channel_count, state_size)),
            final_covariance=np.empty(series.process_covariance.shape),
        )


type LinearizedStep = Callable[[FloatArray, FloatArray, FloatArray | None], tuple[FloatArray, FloatArray]]
"""Maps states, (rows, state size), inputs, (rows, inputs), and intervals to the next states and their Jacobians."""


def integrate_process_noise(covariance: FloatArray, transitions: FloatArray, intervals: FloatArray) -> FloatArray:
    """Return the covariances, (steps, size, size), that noise of `covariance` per unit of time adds in each interval.

    Half of the noise enters before the step with the Jacobian `transitions`, and half after it. For a decay rate r and
    an interval h, the relative error is (r * h)² / 12.
    """
    mean_transitions = (transitions + np.eye(transitions.shape[-1])) / 2
    return np.asarray(intervals[:, None, None] * mean_transitions @ covariance @ mean_transitions.mT)


def run_extended_kalman_filter(linearize_step: LinearizedStep, series: FilterInput) -> FilterOutput:
    """Filter all rows of `series` side by side."""
    output = FilterOutput.allocate_arrays(series)
    lengths = np.diff(series.offsets)
    row_count, state_size, _ = series.process_covariance.shape
    channel_count = series.values.shape[1]
    state: FloatArray = np.zeros((row_count, state_size))
    covariance = np.zeros((row_count, state_size, state_size))
    for time in range(int(lengths.max())):
        running = time < lengths
        steps = series.offsets[:-1] + np.minimum(time, lengths - 1)
        stored = steps[running]
        observed = ~np.isnan(series.values[steps])
        reset = series.reset_mask[steps]

        intervals = None if series.intervals is None else series.intervals[steps]
        state, transition = linearize_step(state, series.inputs[steps], intervals)
        noise = series.process_covariance
        if intervals is not None:
            noise = integrate_process_noise(noise, transition, intervals)
        covariance = transition @ covariance @ transition.mT + noise
        covariance = (covariance + covariance.mT) / 2  # unstable dynamics amplify any asymmetry from rounding
        prior_variance = np.ones((row_count, state_size))
        prior_variance[:, :channel_count][observed] = DIFFUSE_VARIANCE
        state[reset] = 0
        transition[reset] = 0
        covariance[reset] = prior_variance[reset, :, None] * np.eye(state_size)
        output.predictions[stored] = state[running, :channel_count]
        output.transitions[stored] = transition[running]

        for channel in range(channel_count):
            variance = covariance[:, channel, channel] + series.observation_variance[:, channel]
            innovation = np.where(observed[:, channel], series.values[steps, channel] - state[:, channel], 0)
            excess = np.maximum(innovation**2 / MAX_INNOVATION_SQUARE - variance, 0)
            covariance[:, channel, channel] += excess
            variance = variance + excess
            gain = covariance[:, channel] * (observed[:, channel] / variance)[:, None]
            state = state + gain * innovation[:, None]
            covariance = covariance - gain[:, :, None] * gain[:, None] * variance[:, None, None]
            output.innovations[stored, channel] = innovation[running]
            output.variances[stored, channel] = variance[running]
            output.gains[stored, channel] = gain[running]
        output.states[stored] = state[running]
        output.final_covariance[running] = covariance[running]
    return output
