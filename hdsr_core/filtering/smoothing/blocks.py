"""The argument and result types of the smoother's kernels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hdsr_core.utils.array_types import FloatArray, IntArray


class LinearizedBlock(NamedTuple):
    """A linear Gaussian model of consecutive steps. Real arrays are float64.

        z[t] = reference_predictions[t] + transitions[t] @ (z[t - 1] - reference_states[t]) + process noise
        values[t] = readout_offsets[t] + readouts[t] @ z[t][:latent] + observation noise

    Attributes:
        values: (steps, channels), NaN where not observed.
        reset_mask: (steps,), True where the state is drawn from the prior.
        reference_states: (steps, state size), the point at which the step that leads here is linearised.
        reference_predictions: (steps, state size), the step's value there.
        transitions: (steps, computed, state size), the first rows of its Jacobian, at least `latent`. Each further
            coordinate is a delay: the previous value of the coordinate `computed` before it. The smoother modifies it.
        readouts: (steps, channels, latent), with `readout_offsets`, (steps, channels).
        process_scales: (steps, latent), factors on the standard deviations of the process noise.
        row_indices: (steps,), each step's row in the following arrays.
        process_covariances: (rows, latent, latent).
        observation_variances: (rows, channels), positive.
        prior_means: (rows, state size), with `prior_covariances`, whose diagonals are positive.
    """

    values: FloatArray
    reset_mask: NDArray[np.bool_]
    reference_states: FloatArray
    reference_predictions: FloatArray
    transitions: FloatArray
    readouts: FloatArray
    readout_offsets: FloatArray
    process_scales: FloatArray
    row_indices: IntArray
    process_covariances: FloatArray
    observation_variances: FloatArray
    prior_means: FloatArray
    prior_covariances: FloatArray


class ForwardOutput(NamedTuple):
    """The filter's results for a block. Those of a channel are zero where it is not observed.

    Attributes:
        means: (steps, latent), of the latent coordinates.
        covariances: (steps, latent, state size), of those with the full state.
        gains: (steps, channels, state size).
        innovations: (steps, channels), with their `precisions` and `log_densities`.
    """

    means: FloatArray
    covariances: FloatArray
    gains: FloatArray
    innovations: FloatArray
    precisions: FloatArray
    log_densities: FloatArray
