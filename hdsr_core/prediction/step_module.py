"""One subject's map as a torch module."""

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from hdsr_core.errors import DataError
from hdsr_core.filtering.kalman.subdivision import PULSE_LENGTH
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.start import get_start_baselines
from hdsr_core.utils.array_types import FloatArray

_DIFFERENCE_STEP = 1e-5
_MIN_SLOPE = 1e-12


class StepModule(nn.Module):
    """One noise-free step of a subject's map, in the data's units. It owns a copy of the weights, as parameters.

    Calling it maps a sample to the next. A model with memory has a larger state than a sample: to iterate it, use
    `encode`, `step` and `decode`. Leading axes are batch axes, and results have the dtype of the argument.

    Attributes:
        state_size: The length of the full state.
        step_time: The duration of a step, in the data's unit of time.
    """

    def __init__(self, fitted: FittedModel, subject_index: int) -> None:
        super().__init__()
        self.state_size = fitted.model.state_size
        self.step_time = fitted.step_time
        self._rows = fitted.build_rows([subject_index])
        self._copy_count = fitted.preprocessor.options.embed
        self.weights, self.observation_weights = (
            nn.ParameterDict({name: nn.Parameter(w[0].clone(), w.is_floating_point()) for name, w in each.items()})
            for each in (self._rows.w, self._rows.w_obs)
        )
        results = fitted.own.select_rows(subject_index)
        offset = results.offset + results.scale * results.seasonal_profile.mean(0)  # a season is fixed at its mean
        offset += results.scale * get_start_baselines(fitted, fitted.own.select_rows([subject_index]))[0, : len(offset)]
        self.offset = nn.Buffer(torch.tensor(offset))
        self.scale = nn.Buffer(torch.tensor(results.scale))
        self.output_offset = nn.Buffer(torch.tensor(np.where(results.is_constant, results.mean, offset)))
        self.output_scale = nn.Buffer(torch.tensor(np.where(results.is_constant, 0, results.scale)))
        self._log_channels = np.flatnonzero(fitted.log_scale.mask).tolist()
        self._floors = torch.tensor(fitted.log_scale.floors[self._log_channels])
        self._link = fitted.link
        self._results = fitted.own.select_rows([subject_index])
        self.input_offset = nn.Buffer(torch.tensor(fitted.preprocessor.input_mean))
        self.input_scale = nn.Buffer(torch.tensor(fitted.preprocessor.input_std))

    def forward(self, x: Tensor, u: Tensor | None = None) -> Tensor:
        """Return the samples that follow `x`, (..., channels). For `u`, see `step`."""
        return self.decode(self.step(self.encode(x), u))

    def encode(self, x: Tensor) -> Tensor:
        """Return the states, (..., state size), of series that begin at the samples `x`, (..., channels)."""
        x = validate_last_axis("x", x, len(self.scale), "channels")
        if self._log_channels:
            x = x.clone()
            x[..., self._log_channels] = x[..., self._log_channels].maximum(self._floors.to(x)).log()
        if self._link is not None:
            predictors = self._link.transform(x.detach().cpu().double().numpy())
            x = _attach_slopes(x, predictors, 1 / self._compute_means(predictors)[1].clip(_MIN_SLOPE))
        values = ((x - self.offset.to(x)) / self.scale.to(x)).tile(self._copy_count)
        return self._bind_rows(x).state(values.reshape(1, -1, values.shape[-1])).reshape(*x.shape[:-1], self.state_size)

    def step(self, state: Tensor, u: Tensor | None = None) -> Tensor:
        """Return the successors of `state`, (..., state size).

        Args:
            u: The inputs that act on this step, (..., inputs), in the data's units; by default their training means.
        """
        state = validate_last_axis("state", state, self.state_size, "state size")
        states = state.reshape(1, -1, self.state_size)
        if u is not None:
            u = validate_last_axis("u", u, len(self.input_scale), "inputs").to(state)
            u = (u - self.input_offset.to(u)) / self.input_scale.to(u)
            u = u.expand(*state.shape[:-1], -1).reshape(*states.shape[:2], len(self.input_scale))
        rows = self._bind_rows(state)
        event_inputs = list(rows.problem.timing.event_inputs)
        if u is not None and event_inputs:  # with exact times, an event is an impulse at the start of the step
            pulses = torch.zeros_like(u)
            pulses[..., event_inputs] = u[..., event_inputs]
            states = rows.model.advance(rows.w, states, pulses / PULSE_LENGTH, u.new_full(u.shape[:2], PULSE_LENGTH))
            u = u - pulses
        return rows.step(states, u).reshape(state.shape)

    def decode(self, state: Tensor) -> Tensor:
        """Return the samples, (..., channels), of `state`, (..., state size). They are not clipped to any bounds."""
        state = validate_last_axis("state", state, self.state_size, "state size")
        values = self._bind_rows(state).observe(state.reshape(1, -1, self.state_size))[0, :, : len(self.scale)]
        samples = values * self.output_scale.to(state) + self.output_offset.to(state)
        if self._log_channels:
            samples[..., self._log_channels] = samples[..., self._log_channels].exp()
        if self._link is not None:
            samples = _attach_slopes(samples, *self._compute_means(samples.detach().cpu().double().numpy()))
        return samples.reshape(*state.shape[:-1], len(self.scale))

    def _compute_means(self, predictors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the likelihoods' means for `predictors`, (..., channels), and their derivatives."""
        assert self._link is not None
        variance, scale = self._results.variance[0], self._results.scale[0]
        step = _DIFFERENCE_STEP * scale
        lower, means, upper = (self._link.compute_means(predictors + k * step, variance, scale) for k in (-1, 0, 1))
        return means, (upper - lower) / (2 * step)

    def _bind_rows(self, reference: Tensor) -> Rows:
        """Return one row with the current parameters, in the dtype and on the device of `reference`."""
        w, w_obs = (
            {name: (value.to(reference) if value.is_floating_point() else value)[None] for name, value in each.items()}
            for each in (self.weights, self.observation_weights)
        )
        return attrs.evolve(self._rows, w=w, w_obs=w_obs, device=reference.device)


def _attach_slopes(inputs: Tensor, outputs: FloatArray, slopes: FloatArray) -> Tensor:
    """Return `outputs`, an elementwise function of `inputs` that NumPy computed, with the derivatives `slopes`."""
    return inputs.new_tensor(outputs) + inputs.new_tensor(slopes) * (inputs - inputs.detach())


def validate_last_axis(name: str, values: Tensor, size: int, axis_name: str) -> Tensor:
    """Return `values` as a floating-point tensor. Raise DataError unless its last axis has length `size`."""
    values = torch.as_tensor(values)
    if values.shape[-1:] != (size,):
        raise DataError(f"`{name}` must be (..., {axis_name}), here (..., {size}); its shape is {tuple(values.shape)}.")
    return values if values.is_floating_point() else values.float()
