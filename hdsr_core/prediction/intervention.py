"""Paired trajectories of one subject, with and without an intervention, under common random numbers."""

from collections.abc import Iterator
from functools import cached_property

import attrs
import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from hdsr_core.filtering.kalman.subdivision import subdivide_intervals
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.process_noise import create_noise_source
from hdsr_core.prediction.sampler import TrajectorySampler
from hdsr_core.prediction.weight_uncertainty import sample_weight_rows
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

NOISE_ROW_COUNT = 16
"""The rows of `LANES` noisy trajectories over which the response under the fitted weights is averaged."""

WEIGHT_DRAW_COUNT = 256

_NOISE_BLOCK_STEPS = 256


@attrs.frozen(kw_only=True, eq=False)
class Intervention:
    """What is done to a subject, in the data's units.

    Attributes:
        impulses: (channels,), added at the first sample.
        clamps: (channels,), the value at every sample; NaN for a channel that is free.
        inputs: (samples, inputs), with the intervention, and `baseline_inputs` without it.
    """

    impulses: FloatArray
    clamps: FloatArray
    inputs: FloatArray
    baseline_inputs: FloatArray


@attrs.frozen(kw_only=True, eq=False)
class PairedSimulation:
    """Simulates the one subject of `results`. A row has `LANES` undisturbed trajectories, then disturbed copies."""

    fitted: FittedModel
    results: SubjectResults
    intervention: Intervention

    @cached_property
    def _sampler(self) -> TrajectorySampler:
        return TrajectorySampler(self.fitted, self.results, self.intervention.inputs[None])

    @property
    def step_count(self) -> int:
        return self._sampler.step_count

    @property
    def _is_continuous(self) -> bool:
        """Whether the model runs in continuous time, with substeps."""
        return self.fitted.schema.sampling == "exact"

    @cached_property
    def _impulses(self) -> Tensor:
        return to_float32_tensor(self.intervention.impulses / self.results.scale[0])

    def simulate_response(self, level: float, rng: np.random.Generator) -> FloatArray:
        """Return (3, samples, channels): the expected change, and its limits at `level` under uncertain weights."""
        own_rows = self.fitted.model.build_rows(to_float32_tensor(self.results.code.repeat(NOISE_ROW_COUNT, 0)))
        mean = self._simulate_changes(own_rows, NOISE_ROW_COUNT, NOISE_ROW_COUNT, rng).mean(1)
        drawn_rows = sample_weight_rows(self.fitted, self.results, WEIGHT_DRAW_COUNT, self.step_count)
        changes = self._simulate_changes(drawn_rows, WEIGHT_DRAW_COUNT, 1, rng, self._sample_slope_errors(rng))
        # The draws share few noise trajectories, whose sampling error cancels in a difference of quantiles.
        lower, median, upper = np.quantile(changes, [(1 - level) / 2, 0.5, (1 + level) / 2], 1)
        return np.stack([mean, mean + (lower - median), mean + (upper - median)])

    def _simulate_changes(
        self,
        rows: Rows,
        row_count: int,
        noise_row_count: int,
        rng: np.random.Generator,
        slope_errors: Tensor | None = None,
    ) -> FloatArray:
        """Return each row's mean change in the data's units, (samples, rows, channels).

        Args:
            noise_row_count: `row_count`, or 1 if all rows get the same noise.
            slope_errors: See `_sample_slope_errors`.
        """
        latent = rows.problem.latent
        parents, lengths, inputs = self._plan_substeps()
        state_bound = self._compute_state_bound(self._impulses, self._clamps).expand(row_count)
        noises = self._iterate_noise(noise_row_count, len(parents), rng)
        state = to_float32_tensor(self.results.final_state)[..., None].repeat(row_count, 1, 2 * LANES)
        changes = np.empty((self.step_count, row_count, len(self.fitted.channels)))
        for substep, (step, noise) in enumerate(zip(parents, noises, strict=True)):
            drive = Drive(
                inputs=inputs[substep].repeat_interleave(LANES, 1).expand(row_count, 1, -1, -1),
                state_bound=state_bound,
                intervals=None if lengths is None else lengths[substep].expand(row_count, 1),
            )
            disturbances = torch.cat([state[:, :latent], drive.inputs[:, 0]], 1).unflatten(2, (2, LANES)).diff(dim=2)
            state = rows.model.rollout(rows.w, state, drive)[1].contiguous()
            state[:, : noise.shape[1]] += (noise if lengths is None else noise * lengths[substep].sqrt()).tile(2)
            if slope_errors is not None:
                state[:, : slope_errors.shape[1], LANES:] += slope_errors @ disturbances[:, :, 0]
            is_first_sample = bool(step == 0 and parents[substep + 1 : substep + 2].all())
            if is_first_sample or (step > 0 and not self._clamps[0].isnan().all()):
                self._apply_intervention(rows, state[:, :latent, LANES:], step, has_impulse=is_first_sample)
            baseline, disturbed = np.split(self._decode_values(rows, state[:, :latent], step), 2, 1)
            changes[step] = (disturbed - baseline).mean(1)
        return self._decode_changes(changes)

    def _decode_values(self, rows: Rows, latents: Tensor, step: int) -> FloatArray:
        """Return the channels at `step`, (rows, lanes, channels), in units of their scale and up to an offset."""
        log_scale, results = self.fitted.log_scale, self.results
        values = rows.decode(latents[:, None])[:, 0, : len(self.fitted.channels)].mT.numpy()
        if log_scale.mask.any():
            return np.asarray(log_scale.invert(values * results.scale + results.offset) / results.scale)
        return values

    def _plan_substeps(self) -> tuple[IntArray, Tensor | None, Tensor]:
        """Return each substep's step, its length or None on a grid, and both courses' inputs, (substeps, inputs, 2)."""
        courses = (self.intervention.baseline_inputs, self.intervention.inputs)
        baseline, disturbed = (self._sampler.encode_inputs(self.results, course[None])[0].numpy() for course in courses)
        parents = np.arange(self.step_count)
        lengths = None
        if self._is_continuous:
            substeps = subdivide_intervals(self.fitted.model, np.ones(self.step_count), disturbed)
            parents = substeps.parents
            lengths = to_float32_tensor(substeps.lengths)
            disturbed = substeps.inputs
        return parents, lengths, to_float32_tensor(np.stack([baseline[parents], disturbed], 2))

    @cached_property
    def _clamps(self) -> Tensor:
        """The clamps as values of the read-out, (steps, channels). A season and a baseline shift them."""
        return self._encode_course(self.fitted.transform_values(self.intervention.clamps))

    def _encode_course(self, values: FloatArray) -> Tensor:
        """Return constant `values`, (channels,), after `transform_values`, as the read-out's, (steps, channels)."""
        results = self.results
        first_phase = self.fitted.schema.to_sample_indices(results.final_time) + 1
        phases = first_phase + self._sampler.stride * np.arange(self.step_count)[:, None]
        encoded = np.concatenate([self.fitted.preprocessor.encode_samples(values[None], results, at) for at in phases])
        baselines = create_noise_source(self.fitted).compute_baselines(results, self.step_count, is_forecast=True)
        return (to_float32_tensor(encoded) - (0 if baselines is None else baselines[0, ..., 0]))[:, : len(values)]

    def _compute_state_bound(self, impulses: Tensor, clamps: Tensor) -> Tensor:
        """Return the state bound of free runs, (1,), widened in proportion to the size of the intervention."""
        input_changes = (
            self.intervention.inputs - self.intervention.baseline_inputs
        ) / self.fitted.preprocessor.input_std
        size = max(
            impulses.abs().max().item(), clamps.nan_to_num().abs().max().item(), abs(input_changes).max(initial=0)
        )
        bound = to_float32_tensor(self.fitted.model.compute_free_run_bound(self.results.radius) * (1 + size))
        return create_noise_source(self.fitted).limit_states(bound)

    def _decode_changes(self, changes: FloatArray) -> FloatArray:
        """Return `changes`, (steps, rows, channels), at the samples and in the data's units."""
        stride = self._sampler.stride
        if stride > 1:
            changes = CubicSpline(np.arange(len(changes)) * stride, changes)(np.arange(self._sampler.sample_count))
        is_set = (self.intervention.impulses != 0) | ~np.isnan(self.intervention.clamps)
        scales = np.where(is_set | (self.results.is_constant == 0), self.results.scale, 0)
        return np.asarray(changes[: self._sampler.sample_count] * scales)

    def _iterate_noise(self, row_count: int, step_count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the noise that follows each step, (rows, forced, `LANES`), in antithetic pairs."""
        source = create_noise_source(self.fitted)
        results = self.results.select_rows([0] * row_count)
        rows = self.fitted.model.build_rows(to_float32_tensor(results.code))
        for start in range(0, step_count, _NOISE_BLOCK_STEPS):
            draws = source.sample_draws(
                results, 1 + min(_NOISE_BLOCK_STEPS, step_count - start), rng, lane_count=LANES // 2
            )
            yield from source.scale_draws(rows, results, torch.cat([draws, -draws], 3), is_forecast=False)[0][
                :, 1:
            ].unbind(1)

    def _sample_slope_errors(self, rng: np.random.Generator) -> Tensor | None:
        """Return draws of the error in the map's Jacobian, (`WEIGHT_DRAW_COUNT`, forced, latent + inputs).

        Teacher forcing has no posterior of its shared weights, and may shrink real differences between subjects to 0.
        The sampling error of a regression on the subject's own samples stands for both. A posterior gives None.
        """
        fitted, results = self.fitted, self.results
        if type(results) is not SubjectResults:
            return None
        problem = fitted.model.problem
        rows = fitted.model.build_rows(to_float32_tensor(results.code))
        regressor_count = problem.latent + problem.inputs
        draws = rng.standard_normal((1, WEIGHT_DRAW_COUNT // 2, problem.channels, regressor_count))
        errors = to_float32_tensor(np.sqrt(results.variance)[..., None] * np.concatenate([draws, -draws], 1))
        encoded = rows.obs.encode(rows.w_obs, errors, None) - rows.obs.encode(
            rows.w_obs, torch.zeros_like(errors), None
        )
        sample_count = (
            results.residual_count[0] / problem.channels or problem.samples / problem.subjects
        )  # for a virtual subject
        return encoded[0].nan_to_num() * float(results.gain[0] / np.sqrt(sample_count))

    def _apply_intervention(self, rows: Rows, latents: Tensor, step: int, *, has_impulse: bool) -> None:
        """Move `latents`, (rows, latent, lanes), in place, so that channels get the impulses and clamps of `step`.

        The other channels keep their values, unless there are too few latent coordinates to set them separately.
        """
        impulses, clamps = self._impulses * has_impulse, self._clamps[step]
        padding = (0, rows.problem.channels - len(impulses))  # the delayed copies of an embedding are free
        impulses = torch.nn.functional.pad(impulses, padding)[:, None]
        clamps = torch.nn.functional.pad(clamps, padding, value=torch.nan)[:, None]
        values = torch.where(clamps.isnan(), rows.decode(latents[:, None]) + impulses, clamps)
        if rows.problem.latent < rows.problem.channels:
            values = values.masked_fill(clamps.isnan() & (impulses == 0), torch.nan)
        targets = rows.obs.encode(rows.w_obs, values, latents[:, None])[:, 0]
        forced = latents[:, : targets.shape[1]]
        forced.copy_(torch.where(targets.isnan(), forced, targets))
