"""The rotation of each block's states that maximises the likelihood of shared dynamics and of shared read-outs.

Rotating a block's states together with its loadings does not change the fit to its values, so EM moves along these
directions only very slowly.
"""

import numpy as np
import torch
from torch import Tensor

from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.utils.array_types import FloatArray, IntArray

_ITERATION_COUNT = 60
_RIDGE = 1e-6


def sum_transition_moments(
    series: LatentSeries, means: FloatArray, covariances: FloatArray, lagged: FloatArray, cells: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each block's moments of [previous state, inputs, state], summed over its transitions.

    Args:
        lagged: (steps, latent, latent), each state's covariance with the previous one.
        cells: (steps,), from 0 up. Transitions of one cell have the same intercept in all blocks.

    Returns:
        The second moments, (blocks, columns, columns); and the first by cell, (blocks, cells, columns), over the square
        root of the cell's transition count.
    """
    size = means.shape[1]
    columns = np.hstack([np.roll(means, 1, 0), series.inputs, means])
    grams = np.zeros((len(series.blocks), columns.shape[1], columns.shape[1]))
    sums = np.zeros((len(series.blocks), cells.max() + 1, columns.shape[1]))
    for block, gram, cell_sums in zip(series.blocks, grams, sums, strict=True):
        steps = block.steps.start + np.flatnonzero(~series.reset_mask[block.steps])
        np.add.at(cell_sums, cells[steps], columns[steps])
        gram += columns[steps].T @ columns[steps]
        gram[:size, :size] += covariances[steps - 1].sum(0)
        gram[-size:, -size:] += covariances[steps].sum(0)
        gram[-size:, :size] += lagged[steps].sum(0)
        gram[:size, -size:] = gram[-size:, :size].T
    return grams, sums / np.sqrt(np.bincount(cells, ~series.reset_mask).clip(1))[:, None]


def estimate_rotations(
    series: LatentSeries, moments: tuple[FloatArray, FloatArray], loadings: FloatArray, groups: IntArray
) -> FloatArray:
    """Return an orthogonal matrix for each block, (blocks, latent, latent), to multiply its states from the right.

    The weights and the noise of linear dynamics, and the read-outs' prior, are profiled out.

    Args:
        moments: The result of `sum_transition_moments`.
        loadings: (rows, latent). The read-outs of one channel have equal `groups`, (rows,), from 0 up.
    """
    from scipy.optimize import minimize

    size = loadings.shape[1]
    grams, sums = map(torch.from_numpy, moments)
    transition_count = max(int((~series.reset_mask).sum()), 1)
    block_loadings = [torch.tensor(loadings[block.rows]) for block in series.blocks]

    def compute_rotations(parameters: Tensor) -> Tensor:
        skew = parameters.view(-1, size, size) - parameters.view(-1, size, size).mT
        return torch.as_tensor(torch.linalg.solve(torch.eye(size) - skew, torch.eye(size) + skew))  # Cayley's map

    def compute_loss_and_gradient(point: FloatArray) -> tuple[float, FloatArray]:
        parameters = torch.tensor(point, requires_grad=True)
        rotations = compute_rotations(parameters)
        transforms = torch.eye(grams.shape[1]).to(grams).repeat(len(grams), 1, 1)
        transforms[:, :size, :size] = transforms[:, -size:, -size:] = rotations
        cell_sums = (sums @ transforms).sum(0)
        gram = (transforms.mT @ grams @ transforms).sum(0) - cell_sums.T @ cell_sums
        log_noise = _compute_log_determinant(gram) - _compute_log_determinant(gram[:-size, :-size])
        rotated = torch.cat([own @ rotation for own, rotation in zip(block_loadings, rotations, strict=True)])
        loss = log_noise + _compute_prior_deviance(rotated, torch.tensor(groups)) / transition_count
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    with torch.enable_grad():
        start, options = np.zeros(len(grams) * size**2), {"maxiter": _ITERATION_COUNT}
        result = minimize(compute_loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options)
    return compute_rotations(torch.from_numpy(result.x)).numpy()


def _compute_prior_deviance(loadings: Tensor, groups: Tensor) -> Tensor:
    """Return -2 times the log-density of `loadings` under the best `ReadoutPrior`, up to a constant."""
    counts = torch.bincount(groups)
    channel_means = loadings.new_zeros(len(counts), loadings.shape[1]).index_add(0, groups, loadings) / counts[:, None]
    deviation_count = loadings.numel() - channel_means.numel()
    squares = (loadings - channel_means[groups]).square().sum() + _RIDGE
    return deviation_count * squares.log() + len(counts) * _compute_log_determinant(channel_means.T @ channel_means)


def _compute_log_determinant(matrix: Tensor) -> Tensor:
    return torch.logdet(matrix + _RIDGE * torch.eye(len(matrix)))
