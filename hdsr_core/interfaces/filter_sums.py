"""The reduction of a Kalman filter's output to the sums that training needs."""

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(kw_only=True, eq=False)
class FilterRequest:
    """What to sum over the steps of a `FilterInput`.

    Attributes:
        group_offsets: (groups + 1,). Group g has the rows from group_offsets[g] up to group_offsets[g + 1], which have
            the same weights.
        score_mask: (steps,), where observed values are scored. It is false at resets.
        indices: The positions, in the concatenation of the flattened weights, in which to differentiate.
        needs_scores: Whether to compute the scores of the noise variances. If not, they are zero.
    """

    group_offsets: IntArray
    score_mask: NDArray[np.bool_]
    indices: IntArray
    needs_scores: bool


@attrs.frozen(kw_only=True, eq=False)
class FilterSums:
    """Sums over the scored values of each group of rows, which is the first axis of every array.

    Attributes:
        loss: The negative log-likelihood without its constant, with Huber's tails past `ROBUST` standard deviations.
        chi_squares: Of the squared standardised innovations, with Huber's weights.
        counts: (groups, channels), of values.
        squared_errors: (groups, channels), of one-step predictions; and `absolute_errors` likewise.
        gains: (groups, channels), of each channel's Kalman gain on itself.
        transitions: (groups, state size, state size), of those of all steps, scored or not.
        process_scores: (groups, 2, state size, state size); see `accumulate_noise_scores`.
        observation_scores: (groups, 2, channels).
        hessians: (groups, indices, indices), Gauss-Newton's, of `loss` at constant Kalman gains.
        gradients: (groups, indices), of minus `loss`.
        final_states: (groups, state size), after the last sample, with `final_covariances`.
    """

    loss: FloatArray
    chi_squares: FloatArray
    counts: FloatArray
    squared_errors: FloatArray
    absolute_errors: FloatArray
    gains: FloatArray
    transitions: FloatArray
    process_scores: FloatArray
    observation_scores: FloatArray
    hessians: FloatArray
    gradients: FloatArray
    final_states: FloatArray
    final_covariances: FloatArray
