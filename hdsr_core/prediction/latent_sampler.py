"""Trajectories and forecasts of a latent model: a rollout of the states, and then a draw from each likelihood."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from hdsr_core.filtering.latent.known_subjects import KnownSubjects, get_latent_parts
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.prediction.ensembles import ENSEMBLE_SIZE
from hdsr_core.prediction.sampler import TrajectorySampler
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_BLOCK_VALUES = 1 << 20

type _Generators = Sequence[np.random.Generator | None]


@attrs.frozen(eq=False)
class _PredictorBlock:
    """The `predictors`, (samples, lanes, channels), of one subject at `samples`, on the `channels` that it has."""

    subject: int
    samples: IntArray
    channels: IntArray
    predictors: FloatArray
    likelihoods: ChannelLikelihoods
    parameters: FloatArray

    def draw_values(self, rng: np.random.Generator | None) -> FloatArray:
        """Return random values, or their means if `rng` is None."""
        if rng is None:
            return self.likelihoods.compute_moments(self.predictors, self.parameters)[0]
        return self.likelihoods.sample(self.predictors, self.parameters, rng)


@attrs.frozen(eq=False)
class LatentSampler(TrajectorySampler):
    """The sampler of subjects with `LatentResults`. A channel that a subject does not have is NaN.

    Attributes:
        offsets: (subjects, samples), the time of each sample after the last one, which is rounded to whole steps. With
            None, samples are consecutive steps.
    """

    offsets: FloatArray | None = None

    def sample_trajectories(self, rng: np.random.Generator | None) -> FloatArray:
        generators = [None] * len(self.inputs) if rng is None else rng.spawn(len(self.inputs))
        trajectories = np.full((*self.inputs.shape[:2], len(self.fitted.channels)), np.nan)
        for block in self._iterate_blocks(generators, 1, is_forecast=False):
            values = block.draw_values(generators[block.subject])
            trajectories[block.subject][np.ix_(block.samples, block.channels)] = values[:, 0]
        return trajectories

    def sample_replicates(self, seeds: IntArray) -> NDArray[np.float32]:
        generators = [np.random.default_rng(seed) for seed in seeds]
        replicates = np.zeros((len(seeds), self.sample_count, len(self.fitted.channels), LANES), np.float32)
        for block in self._iterate_blocks(generators, LANES, is_forecast=True):
            mean, scale = (column[block.subject, block.channels] for column in (self.results.mean, self.results.scale))
            values = (block.draw_values(generators[block.subject]) - mean) / scale
            replicates[block.subject][np.ix_(block.samples, block.channels)] = values.mT
        return np.moveaxis(replicates, 3, 1)

    def compute_forecast(self, level: float, rng: np.random.Generator) -> FloatArray:
        """Return the mean, the limits at `level`, which lie on the support and may exclude the mean, and the median."""
        seed = rng.integers(2**63)
        generators = [np.random.default_rng(seed) for _ in self.inputs]
        forecast = np.full((4, *self.inputs.shape[:2], len(self.fitted.channels)), np.nan)
        for block in self._iterate_blocks(generators, ENSEMBLE_SIZE, is_forecast=True):
            values = block.draw_values(generators[block.subject])
            limits = np.quantile(values, [(1 - level) / 2, (1 + level) / 2, 0.5], 1, method="inverted_cdf")
            for band, own in zip(forecast[:, block.subject], [block.draw_values(None).mean(1), *limits], strict=True):
                band[np.ix_(block.samples, block.channels)] = own
        return forecast

    def _iterate_blocks(
        self, generators: _Generators, lane_count: int, *, is_forecast: bool
    ) -> Iterator[_PredictorBlock]:
        """Yield the predictors in blocks of time. A subject's draws come from its generator, and None is no noise."""
        results = self.results
        assert isinstance(results, LatentResults)
        likelihoods = get_latent_parts(self.fitted)[1].likelihoods
        sample_steps = np.broadcast_to(np.arange(self.sample_count), self.inputs.shape[:2])
        if self.offsets is not None:
            sample_steps = np.rint(self.offsets / self.fitted.schema.dt).astype(np.int64).clip(1) - 1
        step_count = int(sample_steps.max()) + 1
        size = self.fitted.model.problem.latent
        block_length = min(max(_MAX_BLOCK_VALUES // (lane_count * max(len(self.fitted.channels), size)), 1), step_count)
        chunk_size = max(_MAX_BLOCK_VALUES // max(lane_count * size * block_length, results.code.shape[1]), 1)
        for first in range(0, len(results), chunk_size):
            subjects = slice(first, first + chunk_size)
            own = results.select_rows(subjects)
            rows = self.fitted.model.build_rows(to_float32_tensor(own.code))
            inputs = self.encode_inputs(own, self.inputs[subjects])
            inputs = inputs if self.offsets is None else torch.empty(len(own), step_count, 0)
            sources = [
                StateNoise(self.fitted, own.select_rows([index]), rng, lane_count, step_count)
                for index, rng in enumerate(generators[subjects])
            ]
            state = to_float32_tensor(np.stack([source.draw_initial_states(is_forecast) for source in sources]))
            for start in range(0, step_count, block_length):
                steps = np.arange(start, min(start + block_length, step_count))
                noise = to_float32_tensor(np.stack([source.draw_increments(steps) for source in sources]))
                drive = Drive(  # a rollout adds noise before each step, and returns the states without it
                    inputs=inputs[:, start : start + len(steps), :, None].expand(-1, -1, -1, lane_count),
                    state_bound=torch.full((len(own),), torch.inf),
                    noise=torch.cat([torch.zeros_like(noise[:, :1]), noise[:, :-1]], 1),
                )
                states = rows.model.rollout(rows.w, state, drive)[0] + noise
                state = states[:, -1]
                for index, (weights,) in enumerate(zip(*rows.w_obs.values(), strict=True)):
                    channels = np.flatnonzero(own.has_channel[index])
                    samples = np.flatnonzero(
                        (sample_steps[first + index] >= start) & (sample_steps[first + index] <= steps[-1])
                    )
                    if len(channels) and len(samples):
                        selected = states[index, sample_steps[first + index, samples] - start]
                        values = rows.obs.decode(dict.fromkeys(rows.w_obs, weights[None, channels]), selected[None])[0]
                        predictors = (
                            values.mT.double().numpy() * own.scale[index, channels] + own.offset[index, channels]
                        )
                        parameters = own.likelihood_parameters[index, channels]
                        yield _PredictorBlock(
                            first + index, samples, channels, predictors, likelihoods.select(channels), parameters
                        )


class StateNoise:
    """The drive and the process noise of the lanes of the one subject of `results`.

    The current trial's drive runs to its end. Each lane then goes through further random drives, from a random phase.
    Without noise, the drive is its mean within the trial, and 0 after it.
    """

    def __init__(
        self,
        fitted: FittedModel,
        results: LatentResults,
        rng: np.random.Generator | None,
        lane_count: int,
        step_count: int,
    ) -> None:
        self._population = population = get_latent_parts(fitted)[1]
        self._results, self._rng, self._lane_count = results, rng, lane_count
        self._period = population.drives.shape[1] - 1
        if rng is not None and self._period:
            self._shifts = rng.integers(self._period, size=lane_count)
            current, prior = results.final_drive_probabilities[0] + 1e-12, population.drive_probabilities
            self._current = rng.choice(len(prior), lane_count, p=current / current.sum())
            self._later = rng.choice(len(prior), (step_count // self._period + 2, lane_count), p=prior / prior.sum())

    def draw_initial_states(self, is_forecast: bool) -> FloatArray:
        """Return (latent, lanes). Only a forecast includes the uncertainty of the last state."""
        states = np.repeat(self._results.final_state[0, :, None], self._lane_count, 1).astype(float)
        if self._rng is not None and is_forecast:
            states += self._results.final_state_factor[0] @ self._rng.standard_normal(states.shape)
        return states

    def draw_increments(self, steps: IntArray) -> FloatArray:
        """Return what is added to the state at each of the future `steps`, (steps, latent, lanes)."""
        drives = self._population.drives
        phases = (int(min(self._results.final_phase[0], self._period)) + 1 + steps)[:, None]
        is_current = phases <= self._period
        if self._rng is None:
            mean_drive = np.tensordot(self._results.final_drive_probabilities[0], drives, 1)
            return np.asarray(mean_drive[phases * is_current].mT * is_current[..., None])
        shape = len(steps), drives.shape[2], self._lane_count
        noise = np.linalg.cholesky(self._population.process_covariance) @ self._rng.standard_normal(shape)
        if self._period:
            cycles, later_phases = np.divmod(steps[:, None] + self._shifts, self._period)
            later = np.take_along_axis(self._later, cycles, 0)
            noise += drives[
                np.where(is_current, self._current, later), np.where(is_current, phases, 1 + later_phases)
            ].mT
        return np.asarray(noise)


def start_from_samples(fitted: FittedModel, results: LatentResults, first_samples: FloatArray) -> LatentResults:
    """Return `results` with the filtered states of trials that begin with `first_samples`, (subjects, channels)."""
    known = KnownSubjects.from_first_samples(fitted, results, first_samples, np.arange(len(first_samples)))
    return known.update_final_states(known.estimate_posterior(smooths=False))
