"""Interventions on a latent read-out model. One on a channel is the smallest change of the state that produces it."""

from collections.abc import Iterator
from functools import cached_property

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.errors import OptionError
from hdsr_core.filtering.latent.known_subjects import compute_predictor_weights, get_latent_parts
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods
from hdsr_core.modeling.latent.results import RADIUS_WEIGHT, LatentResults
from hdsr_core.prediction.intervention import WEIGHT_DRAW_COUNT, PairedSimulation
from hdsr_core.prediction.latent_sampler import StateNoise
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

_GRID_SIZE = 2049
"""The number of predictors at which a channel's mean is tabulated for its inversion."""


@attrs.frozen(kw_only=True, eq=False)
class LatentPairedSimulation(PairedSimulation):
    """Values are the means of the likelihoods, and NaN for a channel that the subject does not have."""

    results: LatentResults

    @property
    def _is_continuous(self) -> bool:
        return False

    @cached_property
    def _readouts(self) -> FloatArray:
        return np.asarray(compute_predictor_weights(self.fitted, self.results)[0])

    @cached_property
    def _own_channels(self) -> IntArray:
        return np.flatnonzero(self.results.has_channel[0])

    @cached_property
    def _likelihoods(self) -> ChannelLikelihoods:
        return get_latent_parts(self.fitted)[1].likelihoods

    def _sample_slope_errors(self, rng: np.random.Generator) -> Tensor:
        """Return the sampling error of a regression on the subject's own states and inputs, which have variance 1."""
        problem = self.fitted.model.problem
        step_count = self.results.observation_count.max() or problem.samples / problem.subjects
        draws = rng.standard_normal((WEIGHT_DRAW_COUNT // 2, problem.latent, problem.latent + problem.inputs))
        cholesky = np.linalg.cholesky(get_latent_parts(self.fitted)[1].process_covariance / step_count)
        return to_float32_tensor(cholesky @ np.concatenate([draws, -draws]))

    def _iterate_noise(self, row_count: int, step_count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        source = StateNoise(self.fitted, self.results, rng, row_count * LANES, step_count)
        for step in range(step_count):
            increments = source.draw_increments(np.array([step]))[0]
            yield to_float32_tensor(increments.reshape(-1, row_count, LANES).swapaxes(0, 1))

    def _apply_intervention(self, rows: Rows, latents: Tensor, step: int, *, has_impulse: bool) -> None:
        impulses, clamps = self.intervention.impulses * has_impulse, self.intervention.clamps
        channels = np.flatnonzero((impulses != 0) | ~np.isnan(clamps))
        if not len(channels):
            return
        predictors = self._compute_predictors(latents, channels)
        means = self._compute_means(predictors, channels)
        targets = np.where(np.isnan(clamps[channels]), means + impulses[channels], clamps[channels])
        inverses = [
            self._invert_mean(*pair) for pair in zip(np.moveaxis(targets, 2, 0), channels.tolist(), strict=True)
        ]
        changes = (np.stack(inverses, 2) - predictors) @ np.linalg.pinv(self._readouts[channels, :-1]).T
        latents += torch.from_numpy(changes).mT

    def _invert_mean(self, targets: FloatArray, channel: int) -> FloatArray:
        """Return the predictors at which `channel` has the means `targets`, within the radius of the states.

        Raises:
            OptionError: If the subject lacks `channel`, or no such state gives the average of `targets`.
        """
        name = self.fitted.channels[channel]
        if channel not in self._own_channels:
            raise OptionError(f"The subject does not have the channel {name!r}.", fix="name one of its own channels.")
        loadings, offset = self._readouts[channel, :-1], self._readouts[channel, -1]
        half_width = self.fitted.model.initial[RADIUS_WEIGHT].item() * np.linalg.norm(loadings)
        grid = offset + half_width * np.linspace(-1, 1, _GRID_SIZE)
        means = self._compute_means(grid[:, None], np.array([channel]))[:, 0]
        if not means[0] <= targets.mean() <= means[-1]:
            raise OptionError(
                f"The intervention sets the mean of {name!r} to {targets.mean():.3g}, but the latent states give it "
                f"only means from {means[0]:.3g} to {means[-1]:.3g}.",
                fix="give an `impulse` or a `clamp` that keeps it in this range.",
            )
        return np.asarray(np.interp(targets, means, grid))

    def _decode_values(self, rows: Rows, latents: Tensor, step: int) -> FloatArray:
        values = np.full((len(latents), latents.shape[2], len(self._readouts)), np.nan)
        channels = self._own_channels
        values[..., channels] = self._compute_means(self._compute_predictors(latents, channels), channels)
        return np.asarray(values / self.results.scale)

    def _compute_predictors(self, latents: Tensor, channels: IntArray) -> FloatArray:
        """Return (rows, lanes, channels), from `latents`, (rows, latent, lanes)."""
        return np.asarray(latents.mT.numpy() @ self._readouts[channels, :-1].T + self._readouts[channels, -1])

    def _compute_means(self, predictors: FloatArray, channels: IntArray) -> FloatArray:
        parameters = self.results.likelihood_parameters[0, channels]
        return self._likelihoods.select(channels).compute_moments(predictors, parameters)[0]
