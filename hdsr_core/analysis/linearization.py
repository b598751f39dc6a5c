"""The mean Jacobian and the Lyapunov spectrum along a simulated trajectory."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from hdsr_core.analysis.autonomous_map import (
    MAX_STEPS,
    AutonomousMapBatch,
    build_subject_index,
    compute_transient_steps,
)
from hdsr_core.analysis.validation import MAX_SEED, is_single_name, resolve_subject_indices
from hdsr_core.errors import OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.filtering.windows import MAX_ARRAY_ELEMENTS
from hdsr_core.runtime.jit import jit
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.runtime.tensors import compute_jacobians, to_float32_tensor
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.validation import validate_integer

_ACTIVATIONS_PER_STATE = 64
"""An estimate of a model's intermediate values per state, which is used to size batches."""

_MAX_DENSE_STATE_SIZE = 48
"""Up to this state size, dense Jacobians of all steps at once are cheaper than one backward pass per step."""

_PROBE_COUNT = 16
_AFFINE_TOLERANCE = 1e-4
"""A read-out counts as affine if its Jacobians at that many states differ by less than this fraction."""

_BLOCK_COUNT = 10
"""The blocks of a trajectory from whose means the standard error of a Lyapunov exponent is estimated."""


def mean_jacobian(
    model: Estimator,
    subjects: Any = None,
    *,
    rate: bool = False,
    steps: int = 2000,
    noise: bool | None = None,
    inputs: Any = "mean",
    seed: int = 0,
) -> pd.DataFrame:
    """Compute the Jacobian of the next observation with respect to the current one, averaged over a trajectory.

    If the state holds past samples, a channel is perturbed in all of them, which sums its effects over the lags. Any
    other hidden state is constant.

    Args:
        model: A fitted estimator.
        subjects: One name, several, or None for all.
        rate: Whether to return (J - I) / step time, the Jacobian of the flow in the data's unit of time.
        steps: The number of model steps to average over.
        noise: Whether to simulate process noise. By default True if the dynamics are stochastic.
        inputs: The constant value of any inputs: "mean", or a mapping from names to numbers.
        seed: The seed of the process noise.

    Returns:
        For one name, (channels, channels): the change in the row's channel after one model step per unit of the
        column's, in the data's units. Otherwise these tables stacked by subject. NaN for a subject whose trajectory
        leaves the range of the data.
    """
    fitted = model.fitted
    steps = validate_integer("steps", steps, 1, MAX_STEPS)
    subject_indices = resolve_subject_indices(fitted, subjects)
    elements_per_state = fitted.model.state_size + _ACTIVATIONS_PER_STATE
    batch_means = []
    with configure_execution():
        for batch in AutonomousMapBatch.iterate_batches(fitted, subject_indices, inputs, steps * elements_per_state):
            states, diverged = _simulate_after_transient(batch, steps, noise, seed)
            mean = _sum_observation_jacobians(batch, states).numpy() / steps
            slopes = batch.fitted.compute_slopes(batch.subject_table)
            # Rounding to the precision of the weights keeps equal couplings equal under any test between subjects.
            mean *= (slopes[:, :, None] / slopes[:, None]).astype(np.float32)
            is_undefined = diverged[:, None] | batch.absent_channel_mask
            batch_means.append(np.where(is_undefined[:, :, None] | is_undefined[:, None], np.nan, mean))
    jacobians = np.concatenate(batch_means)
    channels = pd.Index(fitted.channels, name="to")
    if rate:
        jacobians = (jacobians - np.eye(len(channels))) / fitted.step_time
    index = (
        channels
        if is_single_name(subjects)
        else pd.MultiIndex.from_product([build_subject_index(fitted, subject_indices), channels])
    )
    return pd.DataFrame(jacobians.reshape(-1, len(channels)), index, channels.rename("from"))


def _sum_observation_jacobians(batch: AutonomousMapBatch, states: Tensor) -> Tensor:
    """Return the sum, (rows, channels, channels), in model units, over `states`, (rows, steps, state size)."""
    latent = batch.rows.problem.latent
    channel_count = len(batch.fitted.channels)
    state_size = states.shape[2]
    if latent < channel_count and (maps := _find_affine_maps(batch, states)) is not None:
        readout, encoding = maps  # the chain rule then needs no matrix of the channels at each step
        chunks = _split_steps(states, latent * state_size)
        jacobians = (compute_jacobians(lambda z: batch.apply_map(z)[..., :latent], chunk)[1] for chunk in chunks)
        return readout @ _sum_over_steps(jacobians) @ encoding
    chunks = _split_steps(states, channel_count**2)
    return _sum_over_steps(_compute_observation_jacobians(batch, chunk) for chunk in chunks)


def _split_steps(states: Tensor, jacobian_size: int) -> tuple[Tensor, ...]:
    """Return `states` in chunks of steps whose Jacobians of `jacobian_size` elements need bounded memory per row."""
    elements_per_step = jacobian_size + states.shape[2] + _ACTIVATIONS_PER_STATE
    return torch.split(states, max(1, MAX_ARRAY_ELEMENTS // elements_per_step), 1)


def _sum_over_steps(chunks: Iterable[Tensor]) -> Tensor:
    """Return the sum over axis 1 of all `chunks`, in float64."""
    return functools.reduce(torch.add, (chunk.double().sum(1) for chunk in chunks))


def _find_affine_maps(batch: AutonomousMapBatch, states: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return the Jacobians of decoding and of encoding, or None if they differ between some of the `states`.

    They are (rows, channels, latent) and (rows, state size, channels), in float64.
    """
    probes = states[:, :: -(-states.shape[1] // _PROBE_COUNT), : batch.rows.problem.latent].nan_to_num()
    points = probes[:, :, None] + torch.eye(probes.shape[2] + 1, probes.shape[2])
    observations = batch.decode_states(points.flatten(1, 2)).unflatten(1, points.shape[1:3])
    readouts = (observations[:, :, :-1] - observations[:, :, -1:]).mT
    encodings = compute_jacobians(batch.encode_observations, observations[:, :, -1])[1]
    for jacobians in (readouts, encodings):
        if not (jacobians.diff(dim=1).abs() <= _AFFINE_TOLERANCE * jacobians.abs().max()).all():
            return None
    return readouts.double().mean(1), encodings.double().mean(1)


def _compute_observation_jacobians(batch: AutonomousMapBatch, states: Tensor) -> Tensor:
    """Return (rows, steps, channels, channels), in model units, at `states`, (rows, steps, state size)."""
    observations = batch.decode_states(states)
    hidden = states - batch.encode_observations(observations)

    def predict_observations(x: Tensor) -> Tensor:
        return batch.decode_states(batch.apply_map(hidden + batch.encode_observations(x)))

    return compute_jacobians(predict_observations, observations)[1]


def lyapunov_spectrum(
    model: Estimator,
    subjects: Any = None,
    *,
    count: int | None = None,
    steps: int | None = None,
    noise: bool | None = None,
    inputs: Any = "mean",
    seed: int = 0,
) -> pd.DataFrame:
    """Compute the Lyapunov exponents of the full state, per unit of the data's time.

    Args:
        model: A fitted estimator.
        subjects: One name, several, or None for all.
        count: The number of exponents; by default one per state dimension, up to 10.
        steps: The number of model steps to average over; by default 20,000, or 2,000 if the dynamics are stochastic.
        noise: Whether to simulate process noise. By default True if the dynamics are stochastic.
        inputs: The constant value of any inputs: "mean", or a mapping from names to numbers.
        seed: The seed of the process noise.

    Returns:
        One row per subject: `lambda1`, `lambda2`, ..., in decreasing order; `error`, the standard error of `lambda1`
        that is due to the finite trajectory; and `diverged`, which is True, with NaN in the other columns, if the
        trajectory leaves the range of the data.
    """
    fitted = model.fitted
    state_size = fitted.model.state_size
    count = min(state_size, 10) if count is None else validate_integer("count", count, 1, state_size)
    if steps is None:
        steps = 2000 if fitted.model.dynamics.noise.drives_state else 20_000
    block_steps = -(-validate_integer("steps", steps, _BLOCK_COUNT, MAX_STEPS) // _BLOCK_COUNT)
    subject_indices = resolve_subject_indices(fitted, subjects)
    elements_per_step = min(state_size, _MAX_DENSE_STATE_SIZE) * state_size + _ACTIVATIONS_PER_STATE
    elements_per_subject = block_steps * elements_per_step // 4
    batch_rates = []
    batch_diverged = []
    with configure_execution():
        for batch in AutonomousMapBatch.iterate_batches(fitted, subject_indices, inputs, elements_per_subject):
            states, diverged = _simulate_after_transient(batch, (_BLOCK_COUNT + 1) * block_steps, noise, seed)
            log_growth = _compute_log_growth(batch, states, count, block_steps)
            batch_rates.append(log_growth[1:] / (block_steps * fitted.step_time))  # block 0 only aligns the basis
            batch_diverged.append(diverged)
    rates = np.concatenate(batch_rates, 1)
    diverged = np.concatenate(batch_diverged)
    rates[:, diverged] = np.nan
    column_names = [f"lambda{index + 1}" for index in range(count)]
    table = pd.DataFrame(-np.sort(-rates.mean(0)), build_subject_index(fitted, subject_indices), column_names)
    with np.errstate(invalid="ignore"):
        return table.assign(error=rates[..., 0].std(0, ddof=1) / np.sqrt(_BLOCK_COUNT), diverged=diverged)


def _compute_log_growth(batch: AutonomousMapBatch, states: Tensor, vector_count: int, block_steps: int) -> FloatArray:
    """Return the log growth, (blocks, rows, vector_count), of an orthonormal basis in each block of `states`."""
    row_count, step_count, state_size = states.shape
    initial_basis = np.linalg.qr(np.random.default_rng(0).standard_normal((state_size, vector_count)))[0].T
    bases = np.tile(initial_basis, (row_count, 1, 1)).copy()
    log_growth = np.zeros((step_count // block_steps, row_count, vector_count))
    if state_size <= _MAX_DENSE_STATE_SIZE:
        propagate_bases = _propagate_forward
    else:
        propagate_bases = _propagate_backward
        states = states.flip(1)
    for block_growth, block in zip(log_growth, torch.split(states, block_steps, 1), strict=True):
        propagate_bases(batch, block, bases, block_growth)
    return log_growth


def _propagate_forward(batch: AutonomousMapBatch, states: Tensor, bases: FloatArray, log_growth: FloatArray) -> None:
    """Call `_apply_jacobians` with the dense Jacobians at `states`, (rows, steps, state size)."""
    chunk_steps = max(1, 4 * MAX_ARRAY_ELEMENTS // (states.shape[2] ** 2 + _ACTIVATIONS_PER_STATE))
    for chunk in torch.split(states, chunk_steps, 1):
        _apply_jacobians(compute_jacobians(batch.apply_map, chunk)[1].numpy(), bases, log_growth)


def _propagate_backward(batch: AutonomousMapBatch, states: Tensor, bases: FloatArray, log_growth: FloatArray) -> None:
    """Update `bases` and `log_growth` by vector-Jacobian products, for `states` in reverse time order.

    The transposed Jacobians, in reverse order, have the same exponents as the Jacobians.
    """
    for state in states.unbind(1):
        with torch.enable_grad():
            copies = state[:, None].repeat(1, bases.shape[1], 1).requires_grad_()
            products = torch.autograd.grad(batch.apply_map(copies), copies, to_float32_tensor(bases))[0]
        q, r = torch.linalg.qr(products.double().mT)
        bases[:] = q.mT.numpy()
        log_growth += r.diagonal(0, 1, 2).abs().log().numpy()


@jit(fastmath={"reassoc", "contract"})
def _apply_jacobians(jacobians: FloatArray, bases: FloatArray, log_growth: FloatArray) -> None:
    """Multiply orthonormal bases by each Jacobian in turn, with Gram-Schmidt orthonormalisation after each step.

    Args:
        jacobians: (rows, steps, state size, state size).
        bases: (rows, vectors, state size). Updated in place.
        log_growth: (rows, vectors). The log of each vector's norm is added in place; -inf if the norm is 0.
    """
    row_count, vector_count, state_size = bases.shape
    vector = np.empty(state_size)
    for row in range(row_count):
        basis = bases[row]
        for t in range(jacobians.shape[1]):
            for k in range(vector_count):
                for i in range(state_size):
                    vector[i] = _compute_dot_product(jacobians[row, t, i], basis[k])
                for j in range(k):
                    projection = _compute_dot_product(vector, basis[j])
                    for i in range(state_size):
                        vector[i] -= projection * basis[j, i]
                norm = np.sqrt(_compute_dot_product(vector, vector))
                log_growth[row, k] += np.log(norm)
                for i in range(state_size):
                    basis[k, i] = vector[i] / max(norm, 1e-300)


@jit(fastmath={"reassoc", "contract"}, forceinline=True)
def _compute_dot_product(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def _simulate_after_transient(
    batch: AutonomousMapBatch, step_count: int, noise: bool | None, seed: int
) -> tuple[Tensor, NDArray[np.bool_]]:
    """Return full states, (rows, step_count, state size), and a mask, (rows,), of the trajectories that diverged.

    With noise, up to 0.1% of the states may be out of bounds.
    """
    if not isinstance(noise, bool | None):
        raise OptionError(f"noise is {noise!r}.", fix="give True, False, or None to follow the fitted dynamics.")
    has_noise = batch.fitted.model.dynamics.noise.drives_state if noise is None else noise
    rng = np.random.default_rng(validate_integer("seed", seed, 0, MAX_SEED))
    transient_steps = compute_transient_steps(batch.fitted) // 2
    states = batch.simulate_full_states(transient_steps, step_count, rng if has_noise else None)
    max_out_of_bounds_count = step_count // 1000 if has_noise else 0
    return states, (batch.is_out_of_bounds(states).sum(1) > max_out_of_bounds_count).numpy()
