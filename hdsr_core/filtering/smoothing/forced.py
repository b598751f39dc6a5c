"""The Kalman smoother of a model that was fitted by teacher forcing.

Teacher forcing at the gain a, with residual covariance S, is the steady state of a Kalman filter with observation
noise (1 - a) S and a predicted state covariance a S. The model is linearised along its forced trajectory, and smoothed
with the noise that gives this steady state.
"""

from collections.abc import Callable
from functools import cached_property

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.filtering.filter import repeat_across_lanes
from hdsr_core.filtering.smoothing.blocks import LinearizedBlock
from hdsr_core.filtering.smoothing.estimates import Method, StepEstimates
from hdsr_core.filtering.smoothing.prior import MIN_VARIANCE, compute_channel_prior
from hdsr_core.filtering.smoothing.smoother import run_smoother
from hdsr_core.filtering.windows import get_warmup_steps, iterate_windows
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.tensors import compute_jacobians, to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import concatenate_ranges, index_within_runs

_ROW_STEPS = 32
"""The consecutive steps of a subject that are linearised with one row of weights."""

_MAX_GAP_WARMUP_STEPS = 1024
_DIFFERENCE_STEP = 1e-6
_MIN_OBSERVATION_NOISE_FRACTION = 1e-6


@attrs.frozen(eq=False)
class ForcedSmoother:
    """Smooths `series`, whose subjects have the rows of `results`.

    Attributes:
        drift_times: (steps,), from 0 to 1; see `Drift`.
    """

    fitted: FittedModel
    results: SubjectResults
    series: EncodedSeries
    drift_times: FloatArray

    def run(self, method: Method) -> StepEstimates:
        """Return the estimates of all steps."""
        model = self.fitted.model
        previous_states = np.roll(self._compute_forced_states(), 1, 0)
        return run_smoother(
            lambda steps: self._linearize(steps, previous_states[steps].astype(np.float64)),
            self.series.reset_mask,
            model.state_size,
            model.problem.channels,
            method,
            delayed_count=self._delayed_count,
        )

    @cached_property
    def _delayed_count(self) -> int:
        """The number of internal coordinates if a step only shifts the state into them, and otherwise 0."""
        model = self.fitted.model
        latent = model.problem.latent
        probe = torch.linspace(0.1, 0.9, model.state_size)[None, None]
        is_shift = torch.equal(self._build_rows(np.zeros(1, np.int64)).step(probe)[..., latent:], probe[..., :-latent])
        return model.state_size - latent if is_shift else 0

    @cached_property
    def _row_starts(self) -> IntArray:
        """The first step of each row of `_ROW_STEPS` steps or fewer."""
        return np.flatnonzero(concatenate_ranges(0, self.series.lengths) % _ROW_STEPS == 0)

    def _build_rows(self, steps: IntArray) -> Rows:
        """Return one row with the weights at each of `steps`."""
        codes = self.results.code[self.series.subject_offsets.searchsorted(steps, "right") - 1]
        return self.fitted.model.build_rows(to_float32_tensor(codes), to_float32_tensor(self.drift_times[steps]))

    def _compute_forced_states(self) -> FloatArray:
        """Return the full state after forcing with each step, (steps, state size)."""
        model = self.fitted.model
        series = self.series
        states = np.zeros((len(series.values), model.state_size), np.float32)
        gap_length = index_within_runs(series.reset_mask | ~np.isnan(series.values).all(1)).max()
        warmup_steps = get_warmup_steps(model) + min(int(gap_length), _MAX_GAP_WARMUP_STEPS)
        for windows in iterate_windows(model, series, np.arange(len(series))):
            lengths = series.lengths[windows.subject_indices]
            first_steps = series.subject_offsets[windows.subject_indices]
            rows = self._build_rows(first_steps + np.minimum(windows.starts.mean(1).astype(np.int64), lengths - 1))
            gains = repeat_across_lanes(self.results.gain[windows.subject_indices])
            batch = windows.build_batch(rows, gains, warmup_steps)
            forcing_scale, forcing_offset = rows.drive(batch, gains).affine(model.problem.latent)
            state_bound = batch.state_bound[:, None, None]
            state = batch.start.mT
            for t in range(windows.step_count):
                state = rows.model.force(state, forcing_scale[t], forcing_offset[t], state_bound, batch.restart[:, t])
                is_inside = windows.starts + t < lengths[:, None]
                states[(first_steps[:, None] + windows.starts + t)[is_inside]] = state.numpy()[is_inside]
                state = rows.step(state, batch.inputs[:, t].mT)
        return states

    def _linearize(self, steps: slice, previous_states: FloatArray) -> LinearizedBlock:
        """Return the block of `steps`, around the `previous_states`, (steps, state size)."""
        series = self.series
        latent = self.fitted.model.problem.latent
        step_rows = self._row_starts.searchsorted(np.arange(steps.start, steps.stop), "right") - 1
        row_starts = self._row_starts[step_rows[0] : step_rows[-1] + 1]
        step_rows -= step_rows[0]
        step_lanes = np.arange(steps.start, steps.stop) - row_starts[step_rows]

        def to_rows(values: FloatArray) -> Tensor:
            padded = np.zeros((len(row_starts), _ROW_STEPS, values.shape[1]))
            padded[step_rows, step_lanes] = values
            return torch.from_numpy(padded)

        def to_steps(values: Tensor) -> FloatArray:
            return np.asarray(values.numpy()[step_rows, step_lanes], np.float64)

        rows = self._build_rows(row_starts)
        states, inputs = (to_rows(values).float() for values in (previous_states, series.inputs[steps]))
        computed_count = states.shape[2] - self._delayed_count
        predictions, transitions = map(to_steps, _linearize_step(rows, states, inputs, computed_count))
        reference_latents = np.where(series.reset_mask[steps, None], 0, predictions[:, :latent])
        observe = _select_float64_rows(rows, slice(None)).observe
        observations, readouts = map(to_steps, _compute_derivatives(observe, to_rows(reference_latents)))

        subjects, first_rows, row_subjects = np.unique(
            series.subject_offsets.searchsorted(row_starts, "right") - 1, return_index=True, return_inverse=True
        )
        row_indices = row_subjects[step_rows]
        results = self.results.select_rows(subjects)
        subject_rows = _select_float64_rows(rows, first_rows)
        origin = torch.zeros(len(subjects), 1, latent, dtype=torch.float64)
        readout = _compute_derivatives(subject_rows.observe, origin)[1][:, 0].numpy()
        inverse_readout = np.linalg.pinv(readout, rtol=1e-6)
        variances = results.variance.clip(MIN_VARIANCE).astype(np.float64)
        std = np.sqrt(variances)[:, None]
        # The covariances of the encoded residuals with the channels' residuals, and with each other.
        cross_covariances = self.fitted.population.noise_correlation.multiply(inverse_readout * std) * std
        latent_covariances = cross_covariances @ inverse_readout.mT
        remainder_variances = variances + np.vecdot(readout @ latent_covariances - 2 * cross_covariances.mT, readout)
        gains = results.gain[:, None]
        observation_variances = np.maximum(1 - gains, _MIN_OBSERVATION_NOISE_FRACTION) * variances
        observation_variances += gains * remainder_variances.clip(0)
        # Of the predicted covariance a S, the transition carries over the part (1 - a) * persistence.
        persistence = (transitions[:, :latent] ** 2).sum(2).clip(max=1)
        prior_means, prior_covariances = _compute_state_prior(subject_rows, results, inverse_readout)
        return LinearizedBlock(
            values=series.values[steps].astype(np.float64),
            reset_mask=series.reset_mask[steps],
            reference_states=previous_states,
            reference_predictions=predictions,
            transitions=transitions,
            readouts=readouts,
            readout_offsets=observations - np.matvec(readouts, reference_latents),
            process_scales=np.sqrt(1 - (1 - gains[row_indices]) * persistence),
            row_indices=row_indices,
            process_covariances=gains[..., None] * (latent_covariances + latent_covariances.mT) / 2,
            observation_variances=observation_variances,
            prior_means=prior_means,
            prior_covariances=prior_covariances,
        )


def _select_float64_rows(rows: Rows, indices: slice | IntArray) -> Rows:
    w, w_obs = ({name: value[indices].double() for name, value in each.items()} for each in (rows.w, rows.w_obs))
    return attrs.evolve(rows, w=w, w_obs=w_obs)


def _compute_derivatives(function: Callable[[Tensor], Tensor], points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values, (rows, lanes, outputs), and Jacobians, (rows, lanes, outputs, size), by forward differences.

    One call of `function` covers all columns, whereas autograd needs a pass for each of many channels.

    Args:
        points: (rows, lanes, size), in float64.
    """
    size = points.shape[2]
    shifts = _DIFFERENCE_STEP * torch.eye(size + 1, size, dtype=points.dtype)
    values = torch.unflatten(function((points[:, :, None] + shifts).flatten(1, 2)), 1, (-1, size + 1))
    return values[:, :, -1], (values[:, :, :-1] - values[:, :, -1:]).mT / _DIFFERENCE_STEP


def _linearize_step(rows: Rows, states: Tensor, inputs: Tensor, computed_count: int) -> tuple[Tensor, Tensor]:
    """Return the successors of `states`, (rows, lanes, state size), and the Jacobians of their first coordinates."""

    def step_computed(points: Tensor) -> Tensor:
        return rows.step(points, inputs)[..., :computed_count]

    computed, jacobians = compute_jacobians(step_computed, states)
    return torch.cat([computed, states[..., :-computed_count]], 2), jacobians


def _compute_state_prior(
    rows: Rows, results: SubjectResults, inverse_readout: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the mean, (subjects, state size), and the covariance of the state at the start of a trial.

    Internal coordinates that `DSRModel.initial` copies from the latent ones, such as delayed states, are correlated
    with them, the more so the smaller the residuals are. Coordinates that no channel determines have variance 1.

    Args:
        inverse_readout: (subjects, latent, channels).
    """
    channel_means, channel_variances = compute_channel_prior(results)
    means = rows.state(torch.from_numpy(channel_means)[:, None])
    size = means.shape[2]
    _, copies = _compute_derivatives(lambda z: rows.model.initial(z, size), means[..., : rows.problem.latent])
    factors = copies[:, 0].numpy() @ inverse_readout * np.sqrt(channel_variances)[:, None]
    variances = (factors**2).sum(2)
    correlation = 1 - np.sqrt((results.variance / channel_variances).mean(1))
    covariances = correlation[:, None, None] * factors @ factors.mT
    covariances[:, np.arange(size), np.arange(size)] = np.where(variances > 0, variances, 1)
    return means[:, 0].numpy(), covariances
