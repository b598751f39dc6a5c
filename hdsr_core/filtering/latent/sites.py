"""The Gaussian sites of a series' values, and their projection onto the latent state."""

from typing import NamedTuple

import numpy as np

from hdsr_core.filtering.latent.series import ChannelBlock, LatentSeries
from hdsr_core.modeling.latent.parameters import Readouts
from hdsr_core.utils.array_types import FloatArray


class SiteTile(NamedTuple):
    """The sites, each (steps, rows), of some steps of a block, on the predictors minus location over scale."""

    block: ChannelBlock
    steps: slice
    precision: FloatArray
    shift: FloatArray


class Evidence(NamedTuple):
    """The factor `exp(shifts[t] @ z - z @ precisions[t] @ z / 2)` of each step."""

    precisions: FloatArray
    shifts: FloatArray

    def compute_expected_logs(self, means: FloatArray, covariances: FloatArray) -> FloatArray:
        """Return the expected log of each factor under Gaussian states, (steps,)."""
        halves = self.shifts - (self.precisions @ means[..., None])[..., 0] / 2
        return np.asarray((halves * means).sum(1) - np.einsum("tij,tij->t", self.precisions, covariances) / 2)


def compute_site_tiles(
    series: LatentSeries, readouts: Readouts, means: FloatArray, covariances: FloatArray
) -> list[SiteTile]:
    """Return the sites of all values, given the current Gaussian estimate of each state."""
    tiles = []
    for block in series.blocks:
        own = readouts.select_rows(block.rows)
        for steps, values in block.iterate_tiles() if len(block.channels) else ():
            predictors = own.compute_predictors(means[steps], covariances[steps])
            precision, shift = block.likelihoods.compute_sites(values, *predictors, own.parameters)
            tiles.append(
                SiteTile(block, steps, precision * own.scales**2, (shift - precision * own.locations) * own.scales)
            )
    return tiles


def compute_expected_log_probabilities(
    series: LatentSeries, readouts: Readouts, means: FloatArray, covariances: FloatArray
) -> FloatArray:
    """Return the expected log-probability of each step's values under Gaussian states, (steps,)."""
    sums = np.zeros(series.step_count)
    for block in series.blocks:
        own = readouts.select_rows(block.rows)
        for steps, values in block.iterate_tiles() if len(block.channels) else ():
            predictors = own.compute_predictors(means[steps], covariances[steps])
            sums[steps] = block.likelihoods.compute_expected_log_probability(values, *predictors, own.parameters).sum(1)
    return sums


def compute_constant_log_likelihood(series: LatentSeries, readouts: Readouts) -> float:
    """Return the log-likelihood of `series` under independent values, for read-outs from `initialize_readouts`."""
    total = 0.0
    for block in series.blocks:
        own = readouts.select_rows(block.rows)
        # The initial noise of a continuous channel has half its variance, so its predictor gets the other half.
        is_continuous = np.array([not each.support.step for each in block.likelihoods.likelihoods])
        values = block.values[:: 1 + len(block.values) // 2048]
        for channels, variance in ((is_continuous, 0.5), (~is_continuous, 0.0)):
            if channels.any() and len(values):
                likelihoods, part = block.likelihoods.select(np.flatnonzero(channels)), own.select_rows(channels)
                if variance:
                    terms = likelihoods.compute_predictive(
                        values[:, channels], part.locations, variance * part.scales**2, part.parameters
                    )[0]
                else:
                    terms = likelihoods.compute_log_probability(values[:, channels], part.locations, part.parameters)
                total += float(terms.sum()) * len(block.values) / len(values)
    return float(total)


def project_sites(tiles: list[SiteTile], readouts: Readouts, step_count: int) -> Evidence:
    """Return the product of each step's sites, as a function of its state."""
    size = readouts.weights.shape[1] - 1
    evidence = Evidence(np.zeros((step_count, size, size)), np.zeros((step_count, size)))
    rows, columns, unpacking = get_triangle_indices(size)
    for block, steps, precision, shift in tiles:
        loadings, offsets = readouts.weights[block.rows, :-1], readouts.weights[block.rows, -1]
        evidence.precisions[steps] = (precision @ (loadings[:, rows] * loadings[:, columns]))[:, unpacking]
        evidence.shifts[steps] = shift @ loadings - precision @ (loadings * offsets[:, None])
    return evidence


def get_triangle_indices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows and columns of a symmetric matrix's upper triangle, and each element's index among them."""
    rows, columns = np.triu_indices(size)
    unpacking = np.empty((size, size), np.int64)
    unpacking[rows, columns] = unpacking[columns, rows] = np.arange(len(rows))
    return rows, columns, unpacking
