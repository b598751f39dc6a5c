"""The first estimate of the latent states: each block's principal components, rotated into a common frame."""

import attrs
import numpy as np
from scipy.ndimage import gaussian_filter1d

from hdsr_core.filtering.latent.series import ChannelBlock, LatentSeries
from hdsr_core.modeling.latent.parameters import Readouts
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.principal_axes import estimate_principal_axes

SMOOTHING_STEPS = 1.5

_RESTART_COUNT = 8
_ASCENT_STEP_COUNT = 40
_MIN_LOCKING_RATIO = 3.0


@attrs.frozen(kw_only=True, eq=False)
class Frame:
    """What identifies the axes of whitened states, whatever their channels.

    Attributes:
        transition: (latent, latent), the covariance of a state with the previous one.
        loadings: (channels, latent), 0 for a channel that is not known.
        path: (steps, latent), the mean over trials. It has no steps unless the trials are time-locked.
    """

    transition: FloatArray
    loadings: FloatArray
    path: FloatArray


def initialize_readouts(series: LatentSeries, size: int) -> Readouts:
    """Return read-outs without loadings. All read-outs of a channel have the same location and scale."""
    channels = series.row_channels
    parameter_count = max(block.likelihoods.parameter_count for block in series.blocks)
    columns: dict[int, list[FloatArray]] = {}
    for block in series.blocks:
        for channel, column in zip(block.channels.tolist(), block.values.T, strict=True):
            columns.setdefault(channel, []).append(column)
    readouts = Readouts(
        weights=np.zeros((len(channels), size + 1)),
        locations=np.zeros(len(channels)),
        scales=np.ones(len(channels)),
        parameters=np.zeros((len(channels), parameter_count)),
    )
    estimates = {}
    for block in series.blocks:
        for index, channel in enumerate(block.channels.tolist()):
            if channel not in estimates:
                estimates[channel] = block.likelihoods.select([index]).initialize(
                    np.concatenate(columns[channel])[:, None]
                )
            row = block.rows.start + index
            (readouts.locations[row],), (readouts.scales[row],), (parameters,) = estimates[channel]
            readouts.parameters[row, : len(parameters)] = parameters
    return readouts


def initialize_states(
    series: LatentSeries, readouts: Readouts, groups: IntArray, rng: np.random.Generator, reference: Frame | None = None
) -> FloatArray:
    """Return whitened states, (steps, latent), in the frame of `reference` or else in that of the largest block.

    Args:
        groups: (rows,), the index of each read-out in `Frame.loadings`.
    """
    size = readouts.weights.shape[1] - 1
    states = np.zeros((series.step_count, size))
    is_fixed = reference is not None
    for block in sorted(series.blocks, key=lambda block: -block.values.size):
        if not block.values.size:
            continue
        scores, own_loadings = _compute_principal_components(block, readouts.select_rows(block.rows), rng)
        loadings = np.zeros((groups.max() + 1 if reference is None else len(reference.loadings), size))
        loadings[groups[block.rows]] = own_loadings
        phases = series.phases[block.steps]
        frame = Frame(
            transition=scores[1:][phases[1:] > 0].T @ scores[:-1][phases[1:] > 0] / max(int((phases > 0).sum()), 1),
            loadings=loadings,
            path=compute_locked_path(scores, phases),
        )
        rotation = np.eye(size) if reference is None else _align_frame(frame, reference, rng)
        states[block.steps] = scores @ rotation
        if not is_fixed:
            reference = reference or frame
            is_known = reference.loadings.any(1, keepdims=True)
            reference = attrs.evolve(reference, loadings=np.where(is_known, reference.loadings, loadings @ rotation))
    return states


def compute_locked_path(states: FloatArray, phases: IntArray) -> FloatArray:
    """Return the mean over trials of whitened `states`, (steps, latent), or no step if chance explains its size."""
    counts = np.bincount(phases)
    sums = np.zeros((len(counts), states.shape[1]))
    np.add.at(sums, phases, states)
    is_locked = (sums**2).mean(1).sum() > _MIN_LOCKING_RATIO * counts.sum()
    return (sums / counts[:, None])[: len(counts) * is_locked]


def _compute_principal_components(
    block: ChannelBlock, readouts: Readouts, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the whitened scores, (steps, latent), and the loadings of the block's smoothed score residuals."""
    size = readouts.weights.shape[1] - 1
    is_observed = ~np.isnan(block.values)
    counts = is_observed.sum(0).clip(1)
    sites = block.likelihoods.compute_sites(
        block.values, readouts.locations, 0.01 * readouts.scales**2, readouts.parameters
    )
    residuals = sites.shift - sites.precision * readouts.locations
    residuals = (residuals - residuals.sum(0) / counts) * is_observed
    information = np.maximum(sites.precision.sum(0) / counts * readouts.scales**2, 0.01)
    residuals *= readouts.scales / np.sqrt(information)
    residuals /= np.maximum(np.sqrt((residuals**2).sum(0) / counts) / 1.5, 1)  # no channel dominates
    smoothed = gaussian_filter1d(residuals, SMOOTHING_STEPS, 0)
    axes = estimate_principal_axes(smoothed.T, size)[1]
    count = axes.shape[1]
    scores = np.hstack([axes * len(axes) ** 0.5, rng.standard_normal((len(axes), size - count))])
    # A coordinate beyond the channels starts as the rate of change of another.
    slopes = np.diff(scores[:, : min(count, size - count)], axis=0, prepend=0)
    scores[:, count : count + slopes.shape[1]] = slopes / (slopes.std(0) + 1e-12)
    return scores, residuals.T @ scores / (counts * np.sqrt(information))[:, None]


def _align_frame(frame: Frame, reference: Frame, rng: np.random.Generator) -> FloatArray:
    """Return the orthogonal matrix that, multiplied from the right, aligns the states of `frame` with `reference`."""
    size = len(frame.transition)
    is_shared = frame.loadings.any(1) & reference.loadings.any(1)
    length = min(len(frame.path), len(reference.path))
    linear = np.zeros((size, size))
    for own, other in (
        (frame.loadings[is_shared], reference.loadings[is_shared]),
        (frame.path[:length], reference.path[:length]),
    ):
        if len(own):
            cross = _normalize_matrix(own).T @ _normalize_matrix(other)
            linear += 4 * np.linalg.norm(cross, "nuc") ** 2 * cross  # unrelated matrices get little weight
    own, other = (
        _normalize_matrix(x.transition - np.trace(x.transition) / size * np.eye(size)) for x in (frame, reference)
    )
    starts = np.linalg.qr(rng.standard_normal((_RESTART_COUNT // 2, size, size)))[0]
    reflected = starts * np.append(np.ones(size - 1), -1)
    rotations = np.concatenate([starts, reflected, _find_nearest_rotation(linear)[None]])
    for _ in range(_ASCENT_STEP_COUNT):
        gradients = own @ rotations @ other.T + own.T @ rotations @ other + linear
        rotations = _find_nearest_rotation(gradients + rotations / size**0.5)
    return np.asarray(rotations[(rotations * (own @ rotations @ other.T + linear)).sum((1, 2)).argmax()])


def _normalize_matrix(matrix: FloatArray) -> FloatArray:
    return np.asarray(matrix / (np.linalg.norm(matrix) + 1e-30))


def _find_nearest_rotation(matrices: FloatArray) -> FloatArray:
    left, _, right = np.linalg.svd(matrices)
    return np.asarray(left @ right)
