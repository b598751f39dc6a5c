"""Checks of long-run behaviour, which validation errors a few steps ahead do not show."""

import numpy as np
import torch

from hdsr_core.filtering.windows import get_rows_per_pass
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.preprocessing.autocorrelation import compute_autocorrelation
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.training.loop import TrainingLoop

_MIN_PERSISTENT_CORRELATION = 0.25
_MIN_PERSISTENT_LAG = 3

_FREE_RUN_STEPS = 2048
_MAX_FREE_RUN_SUBJECTS = 64

_MAX_RMS_RATIO = 1.5
"""A free run is inflated if its RMS deviation from the subject's mean exceeds that of the data by this factor."""


def find_persistent_channels(series: EncodedSeries) -> tuple[int, ...]:
    """Return the channels whose autocorrelation stays high over a tenth of the series, as a random walk's does."""
    correlation = compute_autocorrelation(series)
    max_lag = len(correlation) // 5
    if max_lag < _MIN_PERSISTENT_LAG:
        return ()
    return tuple(np.flatnonzero(correlation[: max_lag + 1].min(0) > _MIN_PERSISTENT_CORRELATION).tolist())


def compute_inflated_fraction(loop: TrainingLoop) -> float:
    """Return the fraction of subjects whose free run, with the fitted noise, is inflated in some channel.

    A nonlinear map is unconstrained outside the data, such as below zero for counts, where noise takes a free run.
    """
    model = loop.model
    series = loop.series
    _, mean, std, _ = series.moments
    channel_count = model.problem.channels
    subject_indices = np.unique(np.linspace(0, len(series) - 1, _MAX_FREE_RUN_SUBJECTS).astype(int))
    rng = np.random.default_rng(loop.seed)
    draws = to_float32_tensor(rng.standard_normal((_FREE_RUN_STEPS, channel_count, 1)))
    rows_per_pass = get_rows_per_pass(model, _FREE_RUN_STEPS, 1)
    inflated_count = 0
    for start in range(0, len(subject_indices), rows_per_pass):
        indices = subject_indices[start : start + rows_per_pass]
        rows = model.build_rows(loop.codes[indices])
        centre = to_float32_tensor(mean[indices])
        noise = draws * to_float32_tensor(np.sqrt(loop.state.variance[indices]))[:, None, :, None]
        noise = rows.obs.encode(rows.w_obs, noise, None) - rows.obs.encode(rows.w_obs, torch.zeros_like(noise), None)
        drive = Drive(
            inputs=torch.zeros(len(indices), _FREE_RUN_STEPS, model.problem.inputs, 1),
            state_bound=to_float32_tensor(model.compute_free_run_bound(series.radii[indices])),
            noise=noise.nan_to_num() * to_float32_tensor(loop.gains[indices])[:, None, None, None],
        )
        latents, _ = rows.model.rollout(rows.w, rows.state(centre[:, None]).mT.contiguous(), drive)
        mean_squares = (rows.decode(latents)[..., 0] - centre[:, None]).square().mean(1).numpy()
        variance = loop.state.variance[indices]
        is_within_limit = mean_squares + variance <= _MAX_RMS_RATIO**2 * np.maximum(std[indices] ** 2, variance)
        inflated_count += int((~is_within_limit).any(1).sum())
    return inflated_count / len(subject_indices)
