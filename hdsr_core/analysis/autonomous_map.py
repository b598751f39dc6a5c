"""Subjects' models as autonomous maps of their full state, at constant inputs: trajectories and Jacobians."""

import reprlib
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from hdsr_core.errors import OptionError
from hdsr_core.filtering.windows import MAX_ARRAY_ELEMENTS
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.process_noise import create_noise_source
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import suggest_name

MAX_STEPS = 1_000_000

_CHUNK_STEPS = 32
"""The interval at which the sequential pass of `simulate_full_states` saves the full state."""


@attrs.frozen(kw_only=True, eq=False)
class AutonomousMapBatch:
    """The maps of the subjects of `fitted` at `subject_indices`, one per row. Use it within `configure_execution()`.

    Attributes:
        constant_inputs: (inputs,), in model units.
    """

    fitted: FittedModel
    subject_indices: IntArray
    constant_inputs: Tensor

    @classmethod
    def iterate_batches(
        cls, fitted: FittedModel, subject_indices: IntArray, inputs: Any, elements_per_subject: int
    ) -> Iterator[AutonomousMapBatch]:
        """Yield batches of at least one subject that need at most `MAX_ARRAY_ELEMENTS` array elements at once.

        Args:
            inputs: "mean", or a mapping from input names to values in the data's units.
        """
        constant_inputs = _encode_constant_inputs(fitted, inputs)
        batch_size = max(1, MAX_ARRAY_ELEMENTS // elements_per_subject)
        for start in range(0, len(subject_indices), batch_size):
            batch_indices = subject_indices[start : start + batch_size]
            yield cls(fitted=fitted, subject_indices=batch_indices, constant_inputs=constant_inputs)

    @cached_property
    def subject_table(self) -> SubjectResults:
        return self.fitted.own.select_rows(self.subject_indices)

    @cached_property
    def absent_channel_mask(self) -> NDArray[np.bool_]:
        """(rows, channels): True for a channel of a latent model that belongs only to other subjects."""
        table = self.subject_table
        return table.has_channel == 0 if isinstance(table, LatentResults) else np.zeros(table.scale.shape, bool)

    @cached_property
    def rows(self) -> Rows:
        rows = self.fitted.build_rows(self.subject_indices)
        return attrs.evolve(rows, w=rows.model.prune_weights(rows.w))

    @cached_property
    def state_bound(self) -> Tensor:
        return to_float32_tensor(self.fitted.model.compute_free_run_bound(self.subject_table.radius))

    @cached_property
    def _float64_rows(self) -> Rows:
        return attrs.evolve(self.rows, w={name: value.double() for name, value in self.rows.w.items()})

    def apply_map(self, z: Tensor) -> Tensor:
        """Return the noise-free successors of the states `z`, (rows, lanes, state size), in the dtype of `z`."""
        rows = self._float64_rows if z.dtype == torch.float64 else self.rows
        return rows.step(z, self.constant_inputs.to(z).expand(*z.shape[:2], -1))

    def is_out_of_bounds(self, z: Tensor) -> Tensor:
        """Return a mask, (rows, lanes), of the full or latent states `z` that exceed `state_bound` or are NaN."""
        return ~(z[..., : self.rows.problem.latent].abs() <= self.state_bound[:, None, None]).all(-1)

    def encode_observations(self, x: Tensor) -> Tensor:
        """Return the full states of series that are constant at `x`, (rows, lanes, channels), in model units."""
        x = x.masked_fill(torch.from_numpy(self.absent_channel_mask[:, None]), torch.nan)
        return self.rows.state(x.tile(self.fitted.preprocessor.options.embed))

    def decode_states(self, z: Tensor) -> Tensor:
        """Return the data's channels, (rows, lanes, channels), in model units and without delay-embedded copies."""
        return self.rows.observe(z)[..., : len(self.fitted.channels)]

    def decode_to_data_units(self, z: Tensor) -> FloatArray:
        """Return (rows, lanes, channels) in the data's units. A season is exogenous, and is fixed at its mean."""
        profile = self.subject_table.seasonal_profile
        mean_profile = np.broadcast_to(profile.mean(1, keepdims=True), profile.shape)
        subject_table = attrs.evolve(self.subject_table, seasonal_profile=mean_profile)
        x = self.decode_states(z.float()).double().numpy()
        population = self.fitted.latent_population
        if population is not None and isinstance(subject_table, LatentResults):
            predictors = subject_table.offset[:, None] + subject_table.scale[:, None] * x
            means = population.likelihoods.compute_moments(predictors, subject_table.likelihood_parameters[:, None])[0]
            return np.where(self.absent_channel_mask[:, None], np.nan, means)
        invert_link = partial(self.fitted.compute_typical_values, results=subject_table)
        phases = np.zeros(len(x), np.int64)
        return self.fitted.preprocessor.decode(x, subject_table, phases, self.fitted.channels, invert_link)

    def simulate_latent_states(self, transient_steps: int, step_count: int) -> Tensor:
        """Return noise-free latent states, (rows, step_count, latent), after discarding `transient_steps` steps."""
        initial_state = to_float32_tensor(self.subject_table.final_state)[..., None]
        latent_states, _ = self._run_rollout(initial_state, transient_steps + step_count, None)
        return latent_states[:, transient_steps:, :, 0].contiguous()

    def simulate_full_states(self, transient_steps: int, step_count: int, rng: np.random.Generator | None) -> Tensor:
        """Return full states, (rows, step_count, state size), with the fitted process noise unless `rng` is None.

        A rollout returns only its last full state. A sequential pass therefore saves the initial state of each chunk
        of `_CHUNK_STEPS` steps, and a second pass recomputes all chunks in parallel, one step at a time.
        """
        transient_chunk_count = -(-transient_steps // _CHUNK_STEPS)
        chunk_count = transient_chunk_count + -(-step_count // _CHUNK_STEPS)
        noise = None
        if rng is not None:
            noise = torch.unflatten(self.sample_process_noise(chunk_count * _CHUNK_STEPS, rng), 1, (-1, _CHUNK_STEPS))

        state = to_float32_tensor(self.subject_table.final_state)[..., None]
        initial_states = []
        for chunk in range(chunk_count):
            initial_states.append(state)
            _, state = self._run_rollout(state, _CHUNK_STEPS, None if noise is None else noise[:, chunk, ..., None])

        state = torch.cat(initial_states[transient_chunk_count:], 2)
        states = []
        for t in range(_CHUNK_STEPS):
            step_noise = None if noise is None else noise[:, transient_chunk_count:, t].mT[:, None]
            states.append(state.clone())
            if step_noise is not None:  # the map is applied after the noise is added
                states[-1][:, : step_noise.shape[2]] += step_noise[:, 0]
            _, state = self._run_rollout(state, 1, step_noise)
        return torch.stack(states, 3).flatten(2).mT[:, :step_count].contiguous()

    def sample_process_noise(self, step_count: int, rng: np.random.Generator) -> Tensor:
        """Return (rows, step_count, forced). All rows share the random draws, so that none depends on the batch."""
        source = create_noise_source(self.fitted)
        draws = source.sample_draws(self.subject_table, step_count, rng, common=True)
        return source.scale_draws(self.rows, self.subject_table, draws, is_forecast=True)[0][..., 0]

    def _run_rollout(self, initial_state: Tensor, step_count: int, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        inputs = self.constant_inputs[:, None].expand(len(initial_state), step_count, -1, initial_state.shape[2])
        drive = Drive(inputs=inputs, state_bound=self.state_bound, noise=noise)
        return self.rows.model.rollout(self.rows.w, initial_state, drive)


def compute_transient_steps(fitted: FittedModel) -> int:
    """Return a step count, from 1,000 to 20,000, that covers some tens of the data's typical periods."""
    return int(np.clip(400 * fitted.model.problem.timescale, 1000, 20_000))


def build_subject_index(fitted: FittedModel, subject_indices: IntArray) -> pd.Index[str]:
    """Return the names of the subjects at `subject_indices`, as an index named after the subject columns."""
    names: list[str] = [fitted.subjects[index] for index in subject_indices]
    return pd.Index(names, name="/".join(fitted.schema.subject))


def _encode_constant_inputs(fitted: FittedModel, inputs: Any) -> Tensor:
    """Return (inputs,) in model units. An input that `inputs` does not name is at its training mean."""
    values = np.array(fitted.preprocessor.input_mean, np.float64)
    if isinstance(inputs, Mapping):
        for name, value in inputs.items():
            if name not in fitted.input_names:
                raise OptionError(f"The model has no input {name!r}.", fix=suggest_name(name, fitted.input_names))
            if not isinstance(value, int | float | np.number) or not np.isfinite(value):
                raise OptionError(f"inputs[{name!r}] is {value!r}.", fix="give one finite number.")
            values[fitted.input_names.index(name)] = value
    elif not (isinstance(inputs, str) and inputs == "mean"):
        raise OptionError(
            f"This analysis needs constant inputs, but `inputs` is {reprlib.repr(inputs)}.",
            fix="give 'mean', or a mapping from input names to numbers, such as {'dose': 0}.",
        )
    return to_float32_tensor(fitted.preprocessor.encode_inputs(values))
