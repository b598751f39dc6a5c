"""Numba passes over the output of the Kalman filter. They serve every model."""

from typing import Any

import numpy as np

from hdsr_core.runtime.jit import jit


@jit(fastmath={"contract"}, error_model="numpy")
def accumulate_noise_scores(
    transitions: Any,
    gains: Any,
    precisions: Any,
    innovations: Any,
    reset_mask: Any,
    intervals: Any,
    process: Any,
    observation: Any,
) -> None:
    """Add one series' terms of the derivative of the log-likelihood in the noise variances.

    This is the backward pass of the disturbance smoother (Durbin and Koopman, 2012, sections 4.5 and 6.4). The
    derivative in a variance is half its observed squared score minus half the expected one.

    Args:
        precisions: (steps, channels), one over the innovations' variances; zero where not observed.
        intervals: (steps,), as in `FilterInput`; empty on a grid.
        process: (2, state size, state size): the observed and the expected outer products of the process noise's
            scores.
        observation: (2, channels), the observed and the expected squared scores of the observation noise.
    """
    step_count, channel_count, size = gains.shape
    is_integrated = len(intervals) > 0
    score = np.zeros(size)
    information = np.zeros((size, size))
    vector = np.zeros(size)
    matrix = np.zeros((size, size))
    for step in range(step_count - 1, -1, -1):
        for channel in range(channel_count - 1, -1, -1):
            expected = precisions[step, channel]
            if expected == 0:
                continue
            residual = innovations[step, channel] * expected
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += information[i, j] * gains[step, channel, j]
                vector[i] = total
                residual -= gains[step, channel, i] * score[i]
                expected += gains[step, channel, i] * total
            score[channel] += residual
            for i in range(size):
                information[channel, i] -= vector[i]
                information[i, channel] -= vector[i]
            information[channel, channel] += expected
            observation[0, channel] += residual * residual
            observation[1, channel] += expected
        for i in range(size):
            total = 0.0
            for k in range(size):
                total += transitions[step, k, i] * score[k]
            vector[i] = total
            for j in range(size):
                total = 0.0
                for k in range(size):
                    total += transitions[step, k, i] * information[k, j]
                matrix[i, j] = total
        # Over an interval, the noise acts through the mean of the transition and the identity.
        weight = 0.0 if reset_mask[step] else intervals[step] / 4 if is_integrated else 1.0
        for i in range(size):
            for j in range(size):
                if is_integrated:
                    process[0, i, j] += weight * (score[i] + vector[i]) * (score[j] + vector[j])
                    process[1, i, j] += weight * (information[i, j] + matrix[i, j] + matrix[j, i])
                else:
                    process[0, i, j] += weight * score[i] * score[j]
                    process[1, i, j] += weight * information[i, j]
        for i in range(size):
            score[i] = vector[i]
            for j in range(i + 1):
                total = 0.0
                for k in range(size):
                    total += matrix[i, k] * transitions[step, k, j]
                information[i, j] = information[j, i] = total
        if is_integrated:
            for i in range(size):
                for j in range(size):
                    process[1, i, j] += weight * information[i, j]


@jit(fastmath={"contract"}, error_model="numpy")
def fill_design_matrix(
    transitions: Any, gains: Any, weights: Any, innovations: Any, jacobians: Any, sensitivity: Any, design: Any
) -> None:
    """Propagate the state's derivative in the weights along a series, with the Kalman gain held constant.

    Args:
        weights: (steps, channels), the factor of each innovation in the least-squares problem.
        jacobians: (steps, state size, columns), the derivative of each step in the weights; zero at a reset.
            Overwritten.
        sensitivity: (state size, columns), the derivative of the state before the first step; updated to the last.
        design: (steps, channels, columns + 1). Receives the derivative of each weighted prediction, and then the
            weighted innovation.
    """
    step_count, size, column_count = jacobians.shape
    previous = sensitivity
    for step in range(step_count):
        current = jacobians[step]
        for i in range(size):
            for j in range(size):
                factor = transitions[step, i, j]
                for column in range(column_count):
                    current[i, column] += factor * previous[j, column]
        for channel in range(gains.shape[1]):
            row = design[step, channel]
            for column in range(column_count):
                row[column] = current[channel, column]
            for i in range(size):
                factor = gains[step, channel, i]
                for column in range(column_count):
                    current[i, column] -= factor * row[column]
            row[column_count] = innovations[step, channel]
            factor = weights[step, channel]
            for column in range(column_count + 1):
                row[column] *= factor
        previous = current
    for i in range(size):
        for column in range(column_count):
            sensitivity[i, column] = previous[i, column]
