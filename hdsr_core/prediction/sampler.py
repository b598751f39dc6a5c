"""Trajectory and ensemble sampling, at the data's rate and in the data's units."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hdsr_core.filtering.windows import MAX_ARRAY_ELEMENTS, get_rows_per_pass
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.ensembles import ENSEMBLE_SIZE, AntitheticStream, compute_quantiles, summarise_ensemble
from hdsr_core.prediction.process_noise import create_noise_source
from hdsr_core.prediction.weight_uncertainty import sample_weight_rows
from hdsr_core.preprocessing.preprocessor import LinkInverse, compute_block_means
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_ENSEMBLE_BLOCK_VALUES = 1 << 21
"""A subject's ensemble is simulated in blocks of time if it has more values than this."""

_SPLINE_MARGIN = 16
"""The knots after which the end of a cubic spline affects it by less than float32 precision."""

TRAJECTORY_BATCH_SIZE = 512
"""The trajectories that are advanced together, memory permitting, to amortise the overhead of each torch call."""


class _EnsembleBlock(NamedTuple):
    """The ensembles of the subjects at `indices`, from the sample `start` on.

    Attributes:
        values: (rows, samples, channels, lanes), in model units.
        white_noise: (samples, channels, `ENSEMBLE_SIZE`), standard normal; None unless samples are interpolated.
    """

    indices: IntArray
    start: int
    values: FloatArray
    white_noise: FloatArray | None


@attrs.frozen(eq=False)
class TrajectorySampler:
    """Continues the subjects of `results` from their `final_state`, `final_time` and `final_input`.

    Attributes:
        inputs: (subjects, samples, inputs), in the data's units, for the future samples.
        starts_from_sample: Whether `final_state` encodes a single sample, and not an average over past samples.
        weight_draw_count: The consecutive rows that simulate one subject, each under other weights from its posterior.
            With 0, every row has the subject's estimated weights.
    """

    fitted: FittedModel
    results: SubjectResults
    inputs: FloatArray
    starts_from_sample: bool = False
    weight_draw_count: int = 0

    @property
    def is_averaged(self) -> bool:
        """Whether model steps are averages of samples, so that samples must be interpolated and given white noise."""
        return self.fitted.preprocessor.options.averaging_delay > 0

    @property
    def state_delay(self) -> float:
        """The number of samples by which `final_state` lags behind the last sample."""
        return 0 if self.starts_from_sample else self.fitted.preprocessor.options.averaging_delay

    @property
    def sample_count(self) -> int:
        return int(self.inputs.shape[1])

    @property
    def stride(self) -> int:
        return self.fitted.preprocessor.options.stride

    @property
    def step_count(self) -> int:
        """The model steps that cover `sample_count`, with 2 more as spline knots if samples are interpolated."""
        return math.ceil((self.sample_count + self.state_delay) / self.stride) + 2 * self.is_averaged

    def sample_trajectories(self, rng: np.random.Generator | None) -> FloatArray:
        """Return trajectories, (subjects, samples, channels), in the data's units; noise-free if `rng` is None."""
        trajectories = np.empty((*self.inputs.shape[:2], len(self.fitted.channels)))
        for indices in self._iterate_chunks(lane_count=1, rows_per_subject=1):
            results = self.results.select_rows(indices)
            draws = (
                None if rng is None else create_noise_source(self.fitted).sample_draws(results, self.step_count, rng)
            )
            trajectories[indices] = next(self._iterate_lanes(indices, draws, rng, is_forecast=False))
        return trajectories

    def sample_replicates(self, seeds: IntArray) -> NDArray[np.float32]:
        """Return `LANES` trajectories from the predictive distribution, (subjects, lanes, samples, channels).

        So that float32 holds them, they are minus each subject's `mean`, and divided by its `scale`.

        Args:
            seeds: (subjects,), the seed of each subject's draws. Subjects with equal seeds get the same draws.
        """
        source = create_noise_source(self.fitted)
        replicates = np.empty((len(seeds), LANES, len(self.fitted.channels), self.sample_count), np.float32).mT
        for indices in self._iterate_chunks(lane_count=LANES, rows_per_subject=1):
            draws = torch.empty(len(indices), *source.get_draw_shape(self.step_count), LANES)
            for seed in np.unique(seeds[indices]):
                rng = np.random.default_rng(seed)
                rows = np.flatnonzero(seeds[indices] == seed)
                results = self.results.select_rows(indices[rows])
                draws[rows] = source.sample_draws(results, self.step_count, rng, common=True, lane_count=LANES)
            lanes = self._iterate_lanes(indices, draws, rng, is_forecast=True)
            for lane, values in enumerate(map(self.fitted.transform_values, lanes)):
                centred = values - self.results.mean[indices, None]
                np.divide(
                    centred, self.results.scale[indices, None], out=replicates[indices[0] : indices[-1] + 1, lane]
                )
        return replicates

    def _iterate_lanes(
        self, indices: IntArray, draws: Tensor | None, rng: np.random.Generator | None, *, is_forecast: bool
    ) -> Iterator[FloatArray]:
        """Yield the trajectories of each lane of `draws`, (subjects at `indices`, samples, channels), in data units."""
        results = self.results.select_rows(indices)
        lanes = self._simulate_rows(results, self.inputs[indices], draws, is_forecast=is_forecast)
        # With time as the innermost axis in memory, numpy's loops are long even for few channels.
        for values in np.ascontiguousarray(lanes.transpose(3, 0, 2, 1)).mT:
            if rng is not None and self.is_averaged:
                values += self._compute_white_noise_std(results)[:, None] * rng.standard_normal(values.shape)
            yield self._decode_values(values, results, rng=rng)

    def compute_forecast(self, level: float, rng: np.random.Generator) -> FloatArray:
        """Return (4, subjects, samples, channels): the ensemble's mean, its two limits at `level`, and its median.

        All subjects get the same random draws.
        """
        sampler = attrs.evolve(self, weight_draw_count=ENSEMBLE_SIZE // LANES)
        shape = self.sample_count, len(self.fitted.channels)
        stream = AntitheticStream.reserve(create_noise_source(self.fitted).get_draw_shape(self.step_count), rng)
        white_stream = AntitheticStream.reserve(shape, rng) if self.is_averaged else None
        link_seed = None if self.fitted.link is None else int(rng.integers(2**63))
        forecast = np.empty((4, len(self.inputs), *shape))
        fits_one_block = self.step_count <= self.forecast_block_length
        iterate_blocks = sampler._iterate_whole_ensembles if fits_one_block else sampler._iterate_ensemble_blocks
        for indices, start, values, white_noise in iterate_blocks(stream, white_stream):
            results = self.results.select_rows(indices)
            ensemble = np.moveaxis(values.reshape(len(indices), sampler.weight_draw_count, *values.shape[1:]), 1, 3)
            ensemble = ensemble.reshape(*ensemble.shape[:3], ENSEMBLE_SIZE)
            if white_noise is not None:
                ensemble += self._compute_white_noise_std(results)[:, None, :, None] * white_noise
            if link_seed is None:
                bands = self._summarise_values(ensemble, results, start, level)
            else:
                bands = self._summarise_predictors(ensemble, results, start, level, link_seed)
            forecast[:, indices, start : start + values.shape[1]] = bands
        return forecast

    def _summarise_values(self, ensemble: FloatArray, results: SubjectResults, start: int, level: float) -> FloatArray:
        """Return the part of `compute_forecast` of `ensemble`, (subjects, samples from `start`, channels, members)."""
        bands = np.stack([self._decode_values(band, results, start) for band in summarise_ensemble(ensemble, level)])
        if self.fitted.log_scale.mask.any():  # decoding is not linear, so it must precede the mean
            bands[0] = self._decode_values(np.moveaxis(ensemble, 3, 0), results, start).mean(0)
            bands[1:3] = np.minimum(bands[1], bands[0]), np.maximum(bands[2], bands[0])
        self.fitted.preprocessor.round_values(bands[1:])
        return bands

    def _summarise_predictors(
        self, ensemble: FloatArray, results: SubjectResults, start: int, level: float, seed: int
    ) -> FloatArray:
        """Return `_summarise_values` for a model with likelihoods. The mean may lie outside their quantiles."""
        link = self.fitted.link
        assert link is not None
        bands = np.empty((4, *ensemble.shape[:3]))
        # The predictors are about Gaussian, and a closed form covers the tails that a mean of few draws misses.
        compute_means = partial(link.compute_means, variances=ensemble.var(3), scale=results.scale[:, None])
        bands[0] = self._restore_units(ensemble.mean(3), results, start, compute_means)
        for index, members in enumerate(np.moveaxis(ensemble, 3, 1)):
            rng = np.random.default_rng([seed, start])
            values = self._decode_values(members[:, None], results.select_rows([index]), start, rng)
            values = np.ascontiguousarray(np.moveaxis(values, 0, 3))
            bands[1:, index] = np.concatenate(compute_quantiles(values, level))
        self.fitted.preprocessor.round_values(bands[1:])
        return bands

    @property
    def forecast_block_length(self) -> int:
        """The most steps of an ensemble that are held at once, so that memory does not grow with the horizon."""
        values_per_step = ENSEMBLE_SIZE * create_noise_source(self.fitted).get_draw_shape(0)[1] * self.stride
        return max(MAX_ENSEMBLE_BLOCK_VALUES // values_per_step, 2 * _SPLINE_MARGIN * self.is_averaged, 1)

    def _read_draws(self, stream: AntitheticStream, time_count: int) -> Tensor:
        """Return the next draws of `stream`, correlated, (rows of a subject, `time_count`, size, lanes)."""
        draws = torch.from_numpy(create_noise_source(self.fitted).correlate_draws(stream.read(time_count).mT).mT)
        return torch.unflatten(draws, 2, (-1, LANES)).movedim(2, 0).contiguous()

    def _iterate_whole_ensembles(
        self, stream: AntitheticStream, white_stream: AntitheticStream | None
    ) -> Iterator[_EnsembleBlock]:
        """Yield all samples of the ensembles of several subjects at a time."""
        draws = self._read_draws(stream, create_noise_source(self.fitted).get_draw_shape(self.step_count)[0])
        white_noise = None if white_stream is None else white_stream.read(self.sample_count)
        for indices in self._iterate_chunks(lane_count=LANES, rows_per_subject=self.weight_draw_count):
            row_subjects = np.repeat(indices, self.weight_draw_count)
            row_results = self.results.select_rows(row_subjects)
            values = self._simulate_rows(row_results, self.inputs[row_subjects], draws, is_forecast=True)
            yield _EnsembleBlock(indices, 0, values, white_noise)

    def _iterate_ensemble_blocks(
        self, stream: AntitheticStream, white_stream: AntitheticStream | None
    ) -> Iterator[_EnsembleBlock]:
        """Yield the values of `_iterate_whole_ensembles`, for one subject and one block of samples at a time."""
        for indices in np.arange(len(self.inputs))[:, None]:
            blocks = self._iterate_step_blocks(indices, copy.deepcopy(stream))
            subject_white_stream = copy.deepcopy(white_stream)
            start = 0
            for values in self._interpolate_blocks(blocks) if self.is_averaged else blocks:
                white_noise = None if subject_white_stream is None else subject_white_stream.read(values.shape[1])
                yield _EnsembleBlock(indices, start, values[:, :, : len(self.fitted.channels)].numpy(), white_noise)
                start += values.shape[1]

    def _iterate_step_blocks(self, indices: IntArray, stream: AntitheticStream) -> Iterator[Tensor]:
        """Yield the steps, (rows, steps, channels, lanes), of the ensemble of the one subject in `indices`.

        If samples are interpolated, the initial state comes first. The noise of each later block is computed with one
        step of overlap, from which the state gets its noise, and a random walk its level.
        """
        subject = self.results.select_rows(indices)
        results = self.results.select_rows(np.repeat(indices, self.weight_draw_count))
        source = create_noise_source(self.fitted)
        rows = self._build_rows(results)
        inputs = self.encode_inputs(subject, self.inputs[indices]).expand(len(results), -1, -1)
        baselines = source.compute_baselines(subject, self.step_count, is_forecast=True)
        leading_count = source.get_draw_shape(0)[0]
        leading_draws = self._read_draws(stream, leading_count)
        state = source.build_initial_states(results, leading_draws, is_forecast=True)
        if self.is_averaged:
            yield rows.observe(state.mT).mT[:, None]
        last_noise = None
        for start in range(0, self.step_count, self.forecast_block_length):
            block = slice(start, min(start + self.forecast_block_length, self.step_count))
            draws = torch.cat([leading_draws, self._read_draws(stream, block.stop - start)], 1)
            process_noise, noise = source.scale_draws(rows, results, draws, is_forecast=True)
            if last_noise is not None:
                process_noise = process_noise[:, 1:]
                noise = noise[:, 1:] + (last_noise - noise[:, :1])
            leading_draws = torch.cat([draws[:, :leading_count], draws[:, -1:]], 1)
            last_noise = noise[:, -1:]
            values, state = self._roll_out(rows, results, state, inputs[:, block], process_noise)
            yield (values if baselines is None else values + baselines[:, block]) + noise

    def _interpolate_blocks(self, knot_blocks: Iterator[Tensor]) -> Iterator[Tensor]:
        """Yield the result of `_interpolate_samples` in blocks, from splines that overlap by `_SPLINE_MARGIN` knots."""
        knots = next(knot_blocks)
        knot_count = 1
        start = 0
        for block in knot_blocks:
            knots = torch.cat([knots[:, -2 * _SPLINE_MARGIN :], block], 1)
            knot_count += block.shape[1]
            stop = (knot_count - 1 - _SPLINE_MARGIN) * self.stride
            stop = self.sample_count if knot_count > self.step_count else min(stop, self.sample_count)
            yield self._interpolate_samples(knots, range(start, stop), knot_count - knots.shape[1])
            start = stop

    def _iterate_chunks(self, lane_count: int, rows_per_subject: int) -> Iterator[IntArray]:
        """Yield the indices of the subjects that are simulated together."""
        rows_per_pass = get_rows_per_pass(self.fitted.model, self.sample_count, lane_count)
        row_count = min(max(rows_per_pass, TRAJECTORY_BATCH_SIZE // lane_count), 8 * rows_per_pass)
        chunk_size = max(1, row_count // rows_per_subject)
        for start in range(0, len(self.inputs), chunk_size):
            yield np.arange(start, min(start + chunk_size, len(self.inputs)))

    def _compute_white_noise_std(self, results: SubjectResults) -> FloatArray:
        """Return the standard deviation, (subjects, channels), of the white noise that averaging removed."""
        removed_fraction = self.fitted.preprocessor.options.removed_noise_fraction
        return np.asarray(results.white_noise_std / results.scale * math.sqrt(removed_fraction))

    def _decode_values(
        self, values: FloatArray, results: SubjectResults, start: int = 0, rng: np.random.Generator | None = None
    ) -> FloatArray:
        """Return `values`, (subjects, samples, channels), which begin at sample `start`, in the data's units.

        With `rng` they are draws, which lie on the channels' supports; and otherwise means.
        """
        link = self.fitted.link
        invert_link: LinkInverse = partial(self.fitted.compute_typical_values, results=results)
        if link is not None and rng is not None:
            invert_link = partial(link.sample_values, scale=results.scale[:, None], rng=rng)
        values = self._restore_units(values, results, start, invert_link)
        return values if rng is None else self.fitted.preprocessor.round_values(values)

    def _restore_units(
        self, values: FloatArray, results: SubjectResults, start: int, invert_link: LinkInverse
    ) -> FloatArray:
        phases = self.fitted.schema.to_sample_indices(results.final_time) + 1 + start
        return self.fitted.preprocessor.decode(values, results, phases, self.fitted.channels, invert_link)

    def encode_inputs(self, results: SubjectResults, inputs: FloatArray) -> Tensor:
        """Return `inputs`, (rows, samples, inputs), as (rows, steps, inputs) in model units."""
        preprocessor = self.fitted.preprocessor
        padded_length = self.step_count * self.stride
        if not inputs.shape[2]:
            return torch.empty(len(inputs), self.step_count, 0)
        if preprocessor.options.input_lag:
            inputs = np.concatenate([results.final_input[:, None], inputs], 1)
        if not self.is_averaged:
            return to_float32_tensor(preprocessor.encode_inputs(inputs[:, :padded_length]))
        padded = preprocessor.encode_inputs(inputs)[:, np.minimum(np.arange(padded_length), inputs.shape[1] - 1)]
        block_starts = np.arange(0, padded_length, self.stride)
        return to_float32_tensor(compute_block_means(padded.swapaxes(0, 1), block_starts).swapaxes(0, 1))

    def _build_rows(self, results: SubjectResults) -> Rows:
        """Return the weights of each row of `results`; see `weight_draw_count`."""
        if not self.weight_draw_count:
            return self.fitted.model.build_rows(to_float32_tensor(results.code))
        subjects = results.select_rows(slice(None, None, self.weight_draw_count))
        return sample_weight_rows(self.fitted, subjects, self.weight_draw_count, self.step_count)

    def _simulate_rows(
        self, results: SubjectResults, inputs: FloatArray, draws: Tensor | None, *, is_forecast: bool
    ) -> FloatArray:
        """Return trajectories, (rows, samples, channels, lanes), in model units.

        Args:
            inputs: (rows, samples, inputs), in the data's units.
            draws: None for no noise. For them and `is_forecast`, see `NoiseSource.scale_draws`.
        """
        rows = self._build_rows(results)
        source = create_noise_source(self.fitted)
        initial_state = source.build_initial_states(results, draws, is_forecast=is_forecast)
        process_noise = prediction_noise = None
        if draws is not None:
            process_noise, prediction_noise = source.scale_draws(rows, results, draws, is_forecast=is_forecast)
        values, _ = self._roll_out(rows, results, initial_state, self.encode_inputs(results, inputs), process_noise)
        if (baselines := source.compute_baselines(results, self.step_count, is_forecast=is_forecast)) is not None:
            values += baselines
        if prediction_noise is not None:
            values += prediction_noise
        if self.is_averaged:
            knots = torch.cat([rows.observe(initial_state.mT).mT[:, None], values], 1)
            values = self._interpolate_samples(knots, range(self.sample_count))
        return values[:, :, : len(self.fitted.channels)].numpy()

    def _roll_out(
        self, rows: Rows, results: SubjectResults, state: Tensor, inputs: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the channels, (rows, steps, channels, lanes), after each step of `inputs`, and the last state."""
        problem = self.fitted.model.problem
        lane_count = state.shape[2]
        values = torch.empty(len(results), inputs.shape[1], problem.channels, lane_count)
        block_length = max(1, MAX_ARRAY_ELEMENTS // (len(results) * problem.latent * lane_count))
        state_bound = to_float32_tensor(self.fitted.model.compute_free_run_bound(results.radius))
        for start in range(0, inputs.shape[1], block_length):
            block = slice(start, start + block_length)
            drive = Drive(
                inputs=inputs[:, block, :, None].expand(-1, -1, -1, lane_count),
                state_bound=create_noise_source(self.fitted).limit_states(state_bound),
                noise=None if noise is None else noise[:, block],
            )
            latents, state = rows.model.rollout(rows.w, state, drive)
            values[:, block] = rows.decode(latents)
        return values, state

    def _interpolate_samples(self, knots: Tensor, samples: range, first_knot: int = 0) -> Tensor:
        """Return (rows, samples, channels, lanes), by a cubic spline through (rows, knots, channels, lanes).

        Knot 0 is the initial state, and `knots` begins with knot `first_knot`.
        """
        from scipy.interpolate import CubicSpline

        positions = (first_knot + np.arange(knots.shape[1])) * self.stride - self.state_delay
        spline = CubicSpline(positions, knots.numpy(), axis=1)
        return torch.from_numpy(spline(np.arange(samples.start, samples.stop) + 1))
