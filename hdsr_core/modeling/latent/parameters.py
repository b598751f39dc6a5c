"""The dynamics and the read-outs of a latent model, as the float64 arrays on which variational EM works."""

import attrs
import numpy as np
import torch

from hdsr_core.interfaces.latent import BasisModel
from hdsr_core.utils.array_types import FloatArray

_MAX_LINEARIZATION_VARIANCE = 0.5


@attrs.frozen(kw_only=True, eq=False)
class LatentDynamics:
    """z' = (weights + deviations[subject]) [z, 1, u, basis(z)] + drives[drive of the trial, step of the trial] + noise.

    A trial's first state has the mean `drives[:, 0]`. After the last step of `drives`, the drive is 0.

    Attributes:
        weights: (latent, terms), those of the population.
        deviations: (subjects, latent, terms), with the prior variance of each term in `deviation_variances`.
        process_covariance: (latent, latent), like `initial_covariance`.
        drives: (drives, steps, latent), with their prior `drive_probabilities`. A model without time-locked drives
            has one of length 1.
    """

    weights: FloatArray
    deviations: FloatArray
    deviation_variances: FloatArray
    process_covariance: FloatArray
    initial_covariance: FloatArray
    drives: FloatArray
    drive_probabilities: FloatArray


@attrs.frozen(kw_only=True, eq=False)
class Readouts:
    """One row per read-out: predictor = location + scale * weights @ [z, 1].

    Attributes:
        weights: (rows, latent + 1): the loadings, and then the offset.
        locations: (rows,), like `scales`.
        parameters: (rows, parameter count), those of the likelihood.
    """

    weights: FloatArray
    locations: FloatArray
    scales: FloatArray
    parameters: FloatArray

    def select_rows(self, indices: slice | np.ndarray) -> Readouts:
        return Readouts(**{name: array[indices] for name, array in attrs.asdict(self, recurse=False).items()})

    def compute_predictors(self, means: FloatArray, covariances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the means and the positive variances, (steps, rows), of the predictors of Gaussian states."""
        loadings = self.weights[:, :-1] * self.scales[:, None]
        rows, columns = np.triu_indices(loadings.shape[1])
        products = loadings[:, rows] * loadings[:, columns] * np.where(rows == columns, 1, 2)
        variances = np.maximum(covariances[:, rows, columns] @ products.T, 1e-8 * self.scales**2)
        return means @ loadings.T + (self.locations + self.scales * self.weights[:, -1]), variances


@attrs.frozen(kw_only=True, eq=False)
class ReadoutPrior:
    """A read-out's weights are those of its channel plus a deviation. Both are Gaussian with mean 0.

    Attributes:
        channel_covariance: (latent + 1, latent + 1).
        readout_variances: (latent + 1,), of the deviations.
    """

    channel_covariance: FloatArray
    readout_variances: FloatArray


def linearize_basis(model: BasisModel, means: FloatArray, covariances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the expected nonlinear terms, (steps, terms), and their regression on the state, (steps, terms, latent).

    Both come from the spherical cubature rule for each Gaussian state.
    """
    step_count, size = means.shape
    if model.is_linear:
        return np.empty((step_count, 0)), np.empty((step_count, 0, size))
    mean_variances = np.trace(covariances, axis1=1, axis2=2)[:, None, None] / size
    bounded = covariances / np.maximum(mean_variances / _MAX_LINEARIZATION_VARIANCE, 1)
    offsets = size**0.5 * np.linalg.cholesky(bounded + 1e-9 * np.eye(size)).mT
    above, below = (model.compute_basis(torch.from_numpy(means[:, None] + sign * offsets)).numpy() for sign in (1, -1))
    return (above + below).mean(1) / 2, (np.linalg.inv(offsets) @ (above - below)).mT / 2
