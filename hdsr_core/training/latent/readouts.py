"""The M-step of the read-outs: a Newton step on the Gaussian sites, under a two-level prior from empirical Bayes."""

import attrs
import numpy as np

from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.filtering.latent.sites import SiteTile, get_triangle_indices
from hdsr_core.modeling.latent.parameters import ReadoutPrior, Readouts
from hdsr_core.utils.array_types import FloatArray, IntArray

MIN_READOUT_VARIANCE = 1e-6

_MAX_WEIGHT_STEP = 0.5
_MAX_PARAMETER_CHANGE = 6.0
_OFFSET_VARIANCE = 4.0
_MAX_PARAMETER_STEPS = 1024  # per block, from which the likelihoods' parameters are estimated


def create_readout_prior(size: int) -> ReadoutPrior:
    """Return the prior from which a fit with `size` latent coordinates starts."""
    return ReadoutPrior(
        channel_covariance=np.diag(np.append(np.full(size, 0.5 / size), _OFFSET_VARIANCE)),
        readout_variances=np.append(np.full(size, 0.1 / size), 0.1),
    )


@attrs.frozen(eq=False)
class ReadoutQuadratics:
    """The expected log of each read-out's sites, `shifts @ weights - weights @ hessians @ weights / 2`."""

    hessians: FloatArray
    shifts: FloatArray

    @classmethod
    def from_tiles(
        cls, tiles: list[SiteTile], row_count: int, means: FloatArray, covariances: FloatArray
    ) -> ReadoutQuadratics:
        size = means.shape[1] + 1
        rows, columns, unpacking = get_triangle_indices(size)
        is_loading = columns < size - 1
        hessians, shifts = np.zeros((row_count, len(rows))), np.zeros((row_count, size))
        for block, steps, precision, shift in tiles:
            design = np.column_stack([means[steps], np.ones(len(precision))])
            moments = design[:, rows] * design[:, columns]
            moments[:, is_loading] += covariances[steps, rows[is_loading], columns[is_loading]]
            hessians[block.rows] += precision.T @ moments
            shifts[block.rows] += shift.T @ design
        return cls(hessians[:, unpacking], shifts)

    def solve(self, prior_means: FloatArray, prior_precisions: FloatArray) -> FloatArray:
        """Return the posterior means, (rows, latent + 1), under a Gaussian prior on each row."""
        shifts = self.shifts[..., None] + prior_precisions @ prior_means[..., None]
        return np.linalg.solve(self.hessians + prior_precisions, shifts)[..., 0]

    def solve_hierarchy(self, groups: IntArray, prior: ReadoutPrior) -> tuple[FloatArray, ReadoutPrior]:
        """Return the posterior means, and an improved prior. Rows with equal `groups`, from 0 up, are one channel."""
        precision = np.diag(1 / prior.readout_variances)
        covariances = np.linalg.inv(self.hessians + precision)
        transfers = precision @ covariances
        group_hessians = np.zeros((groups.max() + 1, *precision.shape))
        group_shifts = np.zeros((len(group_hessians), len(precision), 1))
        np.add.at(group_hessians, groups, transfers @ self.hessians)
        np.add.at(group_shifts, groups, transfers @ self.shifts[..., None])
        group_covariances = np.linalg.inv(group_hessians + np.linalg.inv(prior.channel_covariance))
        group_means = (group_covariances @ group_shifts)[..., 0]
        weights = (covariances @ (self.shifts + group_means[groups] @ precision)[..., None])[..., 0]

        channel_covariance = prior.channel_covariance.copy()
        loadings = group_means[:, :-1]
        moments = loadings.T @ loadings + group_covariances[:, :-1, :-1].sum(0) + channel_covariance[:-1, :-1]
        channel_covariance[:-1, :-1] = (moments + moments.T) / (2 * len(loadings) + 2)
        variances = np.full(len(precision), MIN_READOUT_VARIANCE)
        if (is_shared := np.bincount(groups)[groups] > 1).any():
            squares = (weights - group_means[groups]) ** 2 + np.diagonal(covariances, 0, 1, 2)
            variances += np.append(
                np.full(len(precision) - 1, squares[is_shared, :-1].mean()), squares[is_shared, -1].mean()
            )
        return weights, ReadoutPrior(channel_covariance=channel_covariance, readout_variances=variances)


def step_towards(readouts: Readouts, weights: FloatArray) -> Readouts:
    """Return `readouts` moved towards `weights`, but no further than the sites approximate their likelihoods."""
    steps = weights - readouts.weights
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    return attrs.evolve(readouts, weights=readouts.weights + steps / np.maximum(lengths / _MAX_WEIGHT_STEP, 1))


def update_likelihood_parameters(
    series: LatentSeries, readouts: Readouts, means: FloatArray, covariances: FloatArray, initial: FloatArray
) -> FloatArray:
    """Return improved parameters of the likelihoods, (rows, parameter count), from evenly spaced steps.

    They stay near their `initial` values, so that a duplicated or constant channel keeps some noise.
    """
    parameters = readouts.parameters.copy()
    for block in series.blocks:
        if block.likelihoods.parameter_count and len(block.values):
            stride = 1 + len(block.values) // _MAX_PARAMETER_STEPS
            own = readouts.select_rows(block.rows)
            predictors = own.compute_predictors(means[block.steps][::stride], covariances[block.steps][::stride])
            parameters[block.rows] = block.likelihoods.update_parameters(
                block.values[::stride], *predictors, own.parameters
            )
    return parameters.clip(initial - _MAX_PARAMETER_CHANGE, initial + _MAX_PARAMETER_CHANGE)
