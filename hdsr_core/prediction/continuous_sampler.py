"""Trajectories and forecasts at any times, from a model with a continuous-time field."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import attrs
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hdsr_core.filtering.kalman.subdivision import subdivide_intervals
from hdsr_core.filtering.windows import MAX_ARRAY_ELEMENTS
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.hierarchical_model import compute_state_bound
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.ensembles import AntitheticStream
from hdsr_core.prediction.process_noise import create_noise_source
from hdsr_core.prediction.sampler import TrajectorySampler
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(eq=False)
class ContinuousTimeSampler(TrajectorySampler):
    """A sampler whose `inputs` have a last column more: the time since the previous sample, in model steps."""

    @classmethod
    def from_offsets(
        cls, fitted: FittedModel, results: SubjectResults, offsets: FloatArray, inputs: FloatArray
    ) -> Self:
        """Return the sampler of the subjects of `results`.

        Args:
            offsets: (samples,) or (subjects, samples), increasing times after `results.final_time`, in the data's unit.
            inputs: (subjects, samples, inputs), the data's rows at those times.
        """
        intervals = np.broadcast_to(np.diff(offsets, prepend=0) / fitted.step_time, inputs.shape[:2])
        return cls(fitted, results, np.concatenate([inputs, intervals[..., None]], 2))

    @cached_property
    def step_count(self) -> int:
        """One more than the most steps of any subject, because a step's noise is drawn with the step after it."""
        chunks = np.array_split(np.arange(len(self.inputs)), 1 + self.inputs.size // MAX_ARRAY_ELEMENTS)
        plans = (self._plan_steps(self.results.select_rows(rows), self.inputs[rows]) for rows in chunks if len(rows))
        return max(lengths.shape[1] for lengths, _, _ in plans)

    def _plan_steps(self, results: SubjectResults, inputs: FloatArray, step_count: int = 0) -> tuple[Tensor, ...]:
        """Return the steps' lengths, (rows, steps), their inputs, and the step of each sample, (rows, samples).

        Each row is padded with at least one step of length 0, up to at least `step_count` steps.
        """
        row_count, sample_count, _ = inputs.shape
        preprocessor = self.fitted.preprocessor
        values = inputs[..., :-1]
        if preprocessor.options.input_lag:
            values = np.concatenate([results.final_input[:, None], values[:, :-1]], 1)
        encoded = preprocessor.encode_inputs(values).reshape(row_count * sample_count, values.shape[2])
        steps = subdivide_intervals(self.fitted.model, inputs[..., -1].ravel(), encoded)
        row_offsets = steps.offsets[::sample_count]
        counts = np.diff(row_offsets)
        is_step = np.arange(max(step_count, counts.max() + 1)) < counts[:, None]
        lengths = np.zeros(is_step.shape, np.float32)
        lengths[is_step] = steps.lengths
        step_inputs = np.zeros((*is_step.shape, values.shape[2]), np.float32)
        step_inputs[is_step] = steps.inputs
        sample_steps = steps.offsets[1:].reshape(row_count, sample_count) - row_offsets[:-1, None] - 1
        return tuple(map(torch.from_numpy, (lengths, step_inputs, sample_steps)))

    def _simulate_rows(
        self, results: SubjectResults, inputs: FloatArray, draws: Tensor | None, *, is_forecast: bool
    ) -> FloatArray:
        lengths, step_inputs, sample_steps = self._plan_steps(results, inputs, self.step_count)
        state = to_float32_tensor(results.final_state)[..., None].expand(-1, -1, 1 if draws is None else draws.shape[3])
        rows = self._build_rows(results)
        values, _ = self._simulate_steps(rows, results, state, lengths, step_inputs, draws, is_forecast=is_forecast)
        return np.asarray(values[torch.arange(len(results))[:, None], sample_steps].numpy())

    def _iterate_step_blocks(self, indices: IntArray, stream: AntitheticStream) -> Iterator[Tensor]:
        """Yield the samples, (rows, samples, channels, lanes), of the ensemble of the one subject in `indices`."""
        results = self.results.select_rows(np.repeat(indices, self.weight_draw_count))
        rows = self._build_rows(results)
        lengths, step_inputs, (sample_steps,) = self._plan_steps(
            self.results.select_rows(indices), self.inputs[indices]
        )
        state = to_float32_tensor(results.final_state)[..., None].expand(-1, -1, LANES)
        leading_draws = self._read_draws(stream, 1)
        step_count = int(sample_steps[-1]) + 1
        for start in range(0, step_count, self.forecast_block_length):
            stop = min(start + self.forecast_block_length, step_count)
            # A last step of length 0 adds the remaining noise of the step before it to the state.
            draws = torch.cat([leading_draws, self._read_draws(stream, stop - start), 0 * leading_draws], 1)
            block_lengths = pad(lengths[:, start:stop], (0, 1)).expand(len(results), -1)
            block_inputs = step_inputs[:, start : stop + 1].expand(len(results), -1, -1)
            values, state = self._simulate_steps(
                rows, results, state, block_lengths, block_inputs, draws, is_forecast=start == 0
            )
            first, last = np.searchsorted(sample_steps.numpy(), [start, stop])
            if last > first:
                yield values[:, sample_steps[first:last] - start]

    def _simulate_steps(
        self,
        rows: Rows,
        results: SubjectResults,
        state: Tensor,
        lengths: Tensor,
        step_inputs: Tensor,
        draws: Tensor | None,
        *,
        is_forecast: bool,
    ) -> tuple[Tensor, Tensor]:
        """Return the channels, (rows, steps, channels, lanes), after each step of a plan, and the last state."""
        model = self.fitted.model
        channel_count = model.problem.channels
        step_count = lengths.shape[1]
        lane_count = state.shape[2]
        values = torch.zeros(len(results), step_count, channel_count, lane_count)
        noise = None
        if draws is not None:  # half of a step's noise enters before it, and half after; see `integrate_process_noise`
            noise, values = create_noise_source(self.fitted).scale_draws(rows, results, draws, is_forecast=is_forecast)
            halves = noise[:, 1:] * lengths[:, :-1, None, None].sqrt() / 2
            values[:, :-1] += (halves - noise[:, 1:])[:, :, :channel_count]
            noise[:, 1:] = halves
            noise[:, :-1] += halves
        state_bound = to_float32_tensor(compute_state_bound(model.problem.radius, results.radius))
        block_length = max(1, MAX_ARRAY_ELEMENTS // (len(results) * model.problem.latent * lane_count))
        for start in range(0, step_count, block_length):
            block = slice(start, start + block_length)
            drive = Drive(
                inputs=step_inputs[:, block, :, None].expand(-1, -1, -1, lane_count),
                state_bound=state_bound,
                noise=None if noise is None else noise[:, block],
                intervals=lengths[:, block],
            )
            latents, state = rows.model.rollout(rows.w, state, drive)
            values[:, block] += rows.decode(latents)
        return values, state
