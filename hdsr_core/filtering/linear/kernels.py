"""Numba passes over one subject's series under the linear state-space model; see `LinearParameters`.

The state holds `delays` blocks of past deviations, and then the baseline. The blocks form a ring, so that no step
copies the covariance: at step t, the newest deviation is block `-t % delays`.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from hdsr_core.interfaces.constants import ROBUST
from hdsr_core.interfaces.state_space import MAX_INNOVATION_SQUARE
from hdsr_core.runtime.jit import jit
from hdsr_core.runtime.small_matmul import add_product

IMPORTED_SOURCE_DIGEST = "bde464ec7a45"
"""A digest of what the kernel imports, which a test keeps current. Numba's cache watches only this file."""

DIFFUSE_BASELINE_VARIANCE = 1e4
"""The prior variance of a new subject's baseline. It is then estimated from past samples only, so that the estimate
does not bias the weights, as centring a short series on its own mean does."""

MAX_SCORED_VARIANCE = DIFFUSE_BASELINE_VARIANCE / 2
"""An innovation of larger variance is that of a channel's first value, which says nothing about the noise."""

_MAX_SCORED_SQUARE = 400.0
"""The limit on a squared standardised innovation in the noise's estimate. Rare spikes are most of some variances."""

_REPEATED_JUMP_SIZE = 3.0
_MIN_SHARE = 1e-6
_DESIGN_ROWS = 128
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}


@register_jitable(**_OPTIONS, _nrt=False)  # type: ignore[untyped-decorator]
def _admit_level_shift(
    covariance: Any, coefficients: Any, direction: Any, newest: int, channel: int, jump: float
) -> float:
    """Let the `jump` of `channel` at the previous step be one of its baseline. Return the variance that this adds."""
    channel_count = len(coefficients)
    lagged = len(covariance) - channel_count
    direction.fill(0)
    direction[(newest + channel_count) % lagged + channel] = -jump
    for i in range(channel_count):
        direction[newest + i] = -jump * coefficients[i, channel]
    direction[lagged + channel] = jump
    for i in range(len(direction)):
        for j in range(len(direction)):
            covariance[i, j] += direction[i] * direction[j]
    return float((direction[newest + channel] + jump) ** 2)


@register_jitable(**_OPTIONS, _nrt=False)  # type: ignore[untyped-decorator]
def _remove_site_noise(system: Any, site_variances: Any, errors: Any, explained: Any) -> None:
    """Turn the innovations of sites into what all channels of the step tell about the predictors.

    Args:
        system: That of `run_filter`, whitened.
        errors: (channels,), the innovations. Receives the change in each predictor's mean.
        explained: (channels, channels), their covariance. Receives the decrease in the predictors' covariance.
    """
    count = len(errors)
    error_column = system.shape[1] - count - 1
    for i in range(count):
        explained[i, i] -= 2 * site_variances[i]
        for k in range(i, count if site_variances[i] else i):
            factor = site_variances[i] * system[k, error_column + 1 + i]
            errors[i] -= factor * system[k, error_column]
            for j in range(i + 1):
                explained[i, j] += factor * site_variances[j] * system[k, error_column + 1 + j]


def allocate_filter_workspace(channel_count: int, delays: int, parameter_count: int) -> tuple[Any, ...]:
    """Return the last arguments of `run_filter`, for one thread. Allocation in a kernel is slow to compile."""
    size = (delays + 1) * channel_count
    shapes = {
        "rotated": (delays, delays * channel_count, channel_count),
        "rows": (channel_count, size),
        "system": (channel_count, size + 2 * channel_count + 1),
        "explained": (channel_count, channel_count),
        "own_covariances": (channel_count, delays + 1),
        "sensitivity": (channel_count, delays + 1, parameter_count),
        "design": (channel_count, _DESIGN_ROWS, parameter_count + 1),
        "direction": (size,),
        "parameter_vectors": (2, parameter_count),
        "channel_vectors": (6, channel_count),
    }
    return *map(np.zeros, shapes.values()), np.zeros(channel_count, np.int64)


@jit(**_OPTIONS, _nrt=False)
def run_filter(
    values: Any,
    site_variances: Any,
    inputs: Any,
    reset_mask: Any,
    loss_mask: Any,
    coefficients: Any,
    noise: Any,
    reset_covariance: Any,
    noise_derivatives: Any,
    state: Any,
    covariance: Any,
    moments: Any,
    cavities: Any,
    correlations: Any,
    products: Any,
    updates: Any,
    rotated: Any,
    rows: Any,
    system: Any,
    explained: Any,
    own_covariances: Any,
    sensitivity: Any,
    design: Any,
    direction: Any,
    parameter_vectors: Any,
    channel_vectors: Any,
    design_counts: Any,
) -> None:
    """Filter one subject. `site_variances`, `cavities`, `products` and `updates` are skipped if they are empty.

    Args:
        site_variances: (steps, channels), a further variance of each value, which is then a likelihood's site.
        coefficients: (channels, parameters), as in `LinearParameters`, but with the slope in model units.
        noise: (3, channels, channels): the covariance of the process noise, the observation noise and the drift.
        reset_covariance: That of the past deviations at the start of a trial, newest first.
        noise_derivatives: (2, channels), of the observation and drift variances in their parameters, at a constant
            process variance.
        state: (state size,), like `covariance`. They hold the baseline's prior, and receive the last estimate.
        moments: (steps, 6, channels). Receives the mean and variance of the noise-free channels before and after each
            update, each innovation's variance, and its log-density given the earlier channels' innovations.
        cavities: (steps, 2, channels). Receives each site's prior mean and variance, given the earlier channels.
        correlations: (4, channels, channels). Receives the sums over scored pairs of channels: of the products of
            standardised innovations, of their expectation, of the square root of s, and of s. That is the product of
            the shares of their variance that the step removes from both predictors, and 1 without sites.
        products: (channels, parameters + 1, parameters + 1). Receives each equation's design.T @ design. A design row
            has the derivatives of a standardised prediction, and then its innovation.
        updates: (steps, 2 * channels, state size + 2 * channels + 1). Receives what `run_smoother` reads.
        rotated: Scratch, like the later ones: the transposed coefficients for each index of the newest block.
        system: Each observed channel's covariance with the state and the innovations, its innovation and a unit vector.
    """
    step_count, channel_count = values.shape
    lagged = len(reset_covariance)
    delays = lagged // channel_count
    size = lagged + channel_count
    parameter_count = coefficients.shape[1]
    slope = parameter_count - 3
    error_column = size + channel_count
    regressors, derivative = parameter_vectors[0], parameter_vectors[1]
    jumps, extra_variances, sites = channel_vectors[0], channel_vectors[1], channel_vectors[2]
    errors, variances, shares = channel_vectors[3], channel_vectors[4], channel_vectors[5]
    for i in range(channel_count):
        jumps[i] = design_counts[i] = 0
        for k in range(parameter_count):
            sensitivity[i, delays, k] = 0
        for block in range(delays):
            for j in range(lagged):
                rotated[block, (j + block * channel_count) % lagged, i] = coefficients[i, j]
    newest = channel_count % lagged
    for step in range(step_count):
        previous = newest
        newest = (previous or lagged) - channel_count
        for i in range(channel_count):
            state[lagged + i] += coefficients[i, slope]
            for j in range(channel_count):
                covariance[lagged + i, lagged + j] += noise[2, i, j]
        if reset_mask[step]:
            jumps.fill(0)
            for i in range(lagged):
                state[i] = 0
                for j in range(lagged):
                    covariance[(newest + i) % lagged, (newest + j) % lagged] = reset_covariance[i, j]
                for j in range(lagged, size):
                    covariance[i, j] = covariance[j, i] = 0
        else:
            for j in range(lagged):
                regressors[j] = state[previous + j - (lagged if previous + j >= lagged else 0)]
            for j in range(inputs.shape[1]):
                regressors[lagged + j] = inputs[step, j]
            transposed = rotated[previous // channel_count]
            rows.fill(0)
            add_product(rows, transposed, covariance, 1.0)
            for i in range(channel_count):
                total = 0.0
                for j in range(slope):
                    total += coefficients[i, j] * regressors[j]
                state[newest + i] = total
                for j in range(size):
                    covariance[newest + i, j] = covariance[j, newest + i] = rows[i, j]
            for i in range(channel_count):
                for j in range(channel_count):
                    system[i, j] = noise[0, i, j]
            add_product(system[:, :channel_count], rows[:, :lagged].T, transposed, 1.0)
            for i in range(channel_count):
                for j in range(i + 1):
                    covariance[newest + i, newest + j] = covariance[newest + j, newest + i] = system[i, j]

        observed_count = 0
        for i in range(channel_count):
            z, b = newest + i, lagged + i
            moments[step, 0, i] = state[z] + state[b]
            moments[step, 1, i] = covariance[z, z] + 2 * covariance[z, b] + covariance[b, b]
            variance = moments[step, 4, i] = moments[step, 1, i] + noise[1, i, i]
            error = values[step, i] - moments[step, 0, i]
            extra_variances[i] = sites[i] = 0
            if np.isnan(error):
                continue
            observed_count += 1
            if len(site_variances):
                sites[i] = site_variances[step, i]
                error *= sites[i] < variance  # the mean of a weak site is no value, and shows no jump
                variance += sites[i]
            if jumps[i] * error > _REPEATED_JUMP_SIZE * abs(jumps[i]) * math.sqrt(variance):
                variance += _admit_level_shift(covariance, coefficients, direction, newest, i, jumps[i])
            is_jump = error * error > MAX_INNOVATION_SQUARE * variance
            if is_jump and step == step_count - 1:  # nothing tells yet whether it is a shock, a shift or an outlier
                extra_variances[i] = error * error / 3
                covariance[z, z] += extra_variances[i]
                covariance[b, b] += extra_variances[i]
            elif is_jump:
                covariance[z, z] += error * error / MAX_INNOVATION_SQUARE - variance
            jumps[i] = error * is_jump
        system.fill(0)
        for i in range(channel_count):
            if not np.isnan(values[step, i]):
                for j in range(size):
                    system[i, j] = covariance[newest + i, j] + covariance[lagged + i, j]
                for j in range(channel_count):
                    system[i, size + j] = system[i, newest + j] + system[i, lagged + j] + noise[1, i, j]
                variances[i] = system[i, size + i] + extra_variances[i]
                system[i, size + i] = variances[i] + sites[i]
                errors[i] = system[i, error_column] = values[step, i] - moments[step, 0, i]
                system[i, error_column + 1 + i] = 1
                for j in range(i + 1):
                    explained[i, j] = system[i, size + j]
                for j in range(delays + 1):
                    own_covariances[i, j] = system[i, j * channel_count + i]
        for i in range(channel_count):  # Cholesky's elimination whitens the rows
            moments[step, 5, i] = 0
            if not np.isnan(values[step, i]):
                variance = max(system[i, size + i], 1e-12 * moments[step, 4, i] + sites[i])
                if len(cavities):
                    cavities[step, 0, i] = values[step, i] - system[i, error_column]
                    cavities[step, 1, i] = max(variance - sites[i], 1e-12 * moments[step, 4, i])
                factor = 1 / math.sqrt(variance)
                for k in range(system.shape[1]):
                    system[i, k] *= factor
                moments[step, 5, i] = -(math.log(2 * math.pi * variance) + system[i, error_column] ** 2) / 2
                for j in range(i + 1, channel_count):
                    if not np.isnan(values[step, j]):
                        factor = system[i, size + j]
                        for k in range(system.shape[1]):
                            system[j, k] -= factor * system[i, k]
        if len(site_variances):
            _remove_site_noise(system, sites, errors, explained)
        for i in range(channel_count):
            shares[i] = 0 if np.isnan(values[step, i]) else max(explained[i, i] / variances[i], _MIN_SHARE)

        # An equation's derivatives pass through its own lags and gains only. They depend on the past alone, so the
        # estimate stays consistent, and its Hessian is a small block.
        for i in range(len(products)):
            block = newest // channel_count
            for k in range(parameter_count):
                derivative[k] = 0 if reset_mask[step] else regressors[k]
            for j in range(delays):
                factor = rotated[previous // channel_count, j * channel_count + i, i]
                for k in range(parameter_count if reset_mask[step] else 0):
                    sensitivity[i, j, k] = 0
                for k in range(parameter_count):
                    derivative[k] += factor * sensitivity[i, j, k]
            sensitivity[i, delays, slope] += 1
            for k in range(parameter_count):
                sensitivity[i, block, k] = derivative[k]
                derivative[k] += sensitivity[i, delays, k]
            if np.isnan(values[step, i]):
                continue
            error = errors[i] / shares[i]
            precision = shares[i] / variances[i]
            baseline_gain = max(abs(own_covariances[i, delays]) * precision, 1 / (step + 1))
            shift = error * precision * noise_derivatives[1, i] / (2 * baseline_gain)
            # A weak site's gain is proportional to the process variance, which a larger noise split lowers.
            split_factor = precision * noise_derivatives[0, i] + 1 - shares[i]
            for j in range(delays + 1):
                gain = own_covariances[i, j] * precision
                for k in range(parameter_count):
                    sensitivity[i, j, k] -= gain * derivative[k]
                if j < delays:
                    sensitivity[i, j, slope + 1] -= gain * error * split_factor
                sensitivity[i, j, slope + 2] += shift if j == delays else -shift
            if loss_mask[step]:
                factor = math.sqrt(precision * min(1, ROBUST * math.sqrt(variances[i]) / abs(errors[i])))
                for k in range(parameter_count):
                    design[i, design_counts[i], k] = factor * derivative[k]
                design[i, design_counts[i], parameter_count] = factor * error
                design_counts[i] += 1
                if design_counts[i] == _DESIGN_ROWS:
                    add_product(products[i], design[i], design[i], 1.0)
                    design_counts[i] = 0

        for i in range(channel_count if loss_mask[step] and observed_count else 0):
            for j in range(i + 1):
                if shares[i] and shares[j] and max(moments[step, 4, i], moments[step, 4, j]) < MAX_SCORED_VARIANCE:
                    first = max(moments[step, 4, i], errors[i] ** 2 / _MAX_SCORED_SQUARE)
                    second = max(moments[step, 4, j], errors[j] ** 2 / _MAX_SCORED_SQUARE)
                    factor = 1 / math.sqrt(first * second)
                    correlations[0, i, j] += factor * errors[i] * errors[j]
                    correlations[1, i, j] += factor * explained[i, j]
                    correlations[2, i, j] += math.sqrt(shares[i] * shares[j])
                    correlations[3, i, j] += shares[i] * shares[j]
        for i in range(channel_count):
            for k in range(size if shares[i] else 0):
                state[k] += system[i, k] * system[i, error_column]
        if observed_count:
            add_product(covariance, system, system, -1.0)
        for i in range(channel_count):
            z, b = newest + i, lagged + i
            moments[step, 2, i] = state[z] + state[b]
            moments[step, 3, i] = covariance[z, z] + 2 * covariance[z, b] + covariance[b, b]
            if len(updates):
                for k in range(system.shape[1]):
                    updates[step, i, k] = system[i, k]
                for k in range(size):
                    updates[step, channel_count + i, k] = covariance[z, k] + covariance[b, k]
    for i in range(len(products)):
        add_product(products[i], design[i][: design_counts[i]], design[i], 1.0)
