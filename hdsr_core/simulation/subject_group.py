"""Trajectories, observation noise and missing values for the subjects of one `CohortDefinition`."""

import math

import attrs
import numpy as np
import pandas as pd

from hdsr_core.errors import OptionError
from hdsr_core.simulation.catalogue import CohortDefinition, compute_drift, sample_pulses
from hdsr_core.simulation.equations import Float32Array, Float64Array, integrate_equations
from hdsr_core.simulation.options import SimulationOptions
from hdsr_core.utils.array_types import IntArray

MAX_VALUE_COUNT = 10**9  # 4 GB of float32
_CHUNK_VALUE_COUNT = 2**20  # limits the temporary arrays for noise and missing values
_DECORRELATION_STEPS = 5000


@attrs.frozen
class Trajectories:
    """The observed series of a group of subjects.

    Attributes:
        samples: (subjects, time, observed channels), padded with NaN.
        lengths: The number of samples, (subjects,).
        drive: The force or the offset of rho, (subjects, time), if the cohort has one.
    """

    samples: Float32Array
    lengths: IntArray
    drive: Float64Array | None


class SubjectGroup:
    """Simulates the subjects of one definition.

    Call `simulate_train` first and once: it sets the states and the standardisation that the other series use.
    """

    def __init__(
        self, definition: CohortDefinition, options: SimulationOptions, subject_count: int | None, group_index: int
    ) -> None:
        self.definition = definition
        self._options = options
        self._group_index = group_index
        self.dt = definition.dt if options.dt is None else options.dt
        self.channel_indices = options.resolve_channel_indices(definition.equations.channels)
        self.parameters = definition.assign_parameters(subject_count, options.parameters, self._make_rng("parameters"))
        self.subject_count = len(next(iter(self.parameters.values())))
        self._state_shape = (self.subject_count, len(definition.equations.channels))
        self._validate_size(options.steps, "steps")
        self.lengths = self._make_rng("lengths").integers(options.min_steps, options.steps + 1, self.subject_count)
        self._states = definition.initial_state_std * self._make_rng("starts").standard_normal(self._state_shape)

    def build_labels(self) -> pd.DataFrame:
        """Return one row per subject, with a column for each parameter that varies or is overridden."""
        names = self.definition.parameter_ranges.keys() | self._options.parameters.keys()
        columns = {name: values for name, values in self.parameters.items() if name in names}
        return pd.DataFrame(columns, index=range(self.subject_count))

    def simulate_train(self) -> Trajectories:
        """Return the training series, with observation noise and missing values."""
        drive = self._generate_drive(self._options.steps, "train inputs")
        initial_states = self._advance_states(self._states, self.definition.burn_in_steps)
        samples, self._states = integrate_equations(
            self.definition.equations, self.parameters, initial_states, self.lengths, self.dt, drive
        )
        self._add_noise(samples)
        if self.definition.standardise:
            self._mean = np.nanmean(samples, axis=1, keepdims=True)
            self._std = _compute_std(samples)
        self._mask_missing_values(samples)
        return self._observe_samples(samples, self.lengths, drive)

    def simulate_test(self) -> Trajectories:
        """Return the noise-free continuation of the training series."""
        return self._simulate_noise_free(self._states)

    def simulate_second(self) -> Trajectories:
        """Return a second noise-free trajectory, from a small perturbation of the initial states of the test series.

        A perturbed state stays on the same attractor, whereas a new random state could reach its mirror image.
        Without a drive, `_DECORRELATION_STEPS` (5,000) discarded steps let chaos separate the two trajectories.
        """
        self._validate_size(self._options.test_steps, "test_steps")
        states = self._states + 1e-3 * self._make_rng("nudge").standard_normal(self._state_shape)
        states = self._advance_states(states, 0 if self.definition.drive else _DECORRELATION_STEPS)
        return self._simulate_noise_free(states)

    def _simulate_noise_free(self, initial_states: Float64Array) -> Trajectories:
        step_count = self._options.test_steps
        self._validate_size(step_count, "test_steps")
        lengths = np.full(self.subject_count, step_count)
        drive = self._generate_drive(step_count, "test inputs")
        samples, _ = integrate_equations(
            self.definition.equations, self.parameters, initial_states, lengths, self.dt, drive
        )
        return self._observe_samples(samples, lengths, drive)

    def _advance_states(self, states: Float64Array, step_count: int) -> Float64Array:
        """Return `states`, (subjects, channels), after `step_count` sampling intervals without a drive."""
        lengths = np.full(self.subject_count, step_count)
        return integrate_equations(self.definition.equations, self.parameters, states, lengths, self.dt, record=False)[
            1
        ]

    def _generate_drive(self, step_count: int, stream_name: str) -> Float64Array | None:
        if self.definition.drive == "pulses":
            return sample_pulses(self.subject_count, step_count, self._make_rng(stream_name))
        if self.definition.drive == "drift":
            return compute_drift(self.lengths.astype(float), step_count)
        return None

    def _add_noise(self, samples: Float32Array) -> None:
        """Add Gaussian noise in place, in proportion to each subject's and channel's standard deviation."""
        rng = self._make_rng("noise")
        noise = self._options.noise
        relative_std = math.sqrt(noise) if self._options.noise_of == "variance" else noise
        for chunk in _split_into_chunks(samples):
            chunk += relative_std * _compute_std(chunk) * rng.standard_normal(chunk.shape, dtype=np.float32)

    def _mask_missing_values(self, samples: Float32Array) -> None:
        """Set each value to NaN in place, with the probability `missing`."""
        if not self._options.missing:
            return
        rng = self._make_rng("gaps")
        for chunk in _split_into_chunks(samples):
            chunk[rng.random(chunk.shape, dtype=np.float32) < self._options.missing] = np.nan

    def _observe_samples(self, samples: Float32Array, lengths: IntArray, drive: Float64Array | None) -> Trajectories:
        """Standardise `samples` in place if the definition requires it, and return the observed channels."""
        if self.definition.standardise:
            samples -= self._mean
            samples /= np.where(self._std > 0, self._std, 1)
        if self._options.channels is not None:
            samples = samples[:, :, self.channel_indices]
        return Trajectories(samples, lengths, drive)

    def _make_rng(self, stream_name: str) -> np.random.Generator:
        """Return the random stream `stream_name`, whose bytes are part of its seed.

        Each use has a separate stream, so that one option never changes the random numbers of another.
        """
        return np.random.default_rng([self._options.seed, self._group_index, *stream_name.encode()])

    def _validate_size(self, step_count: int, option_name: str) -> None:
        value_count = math.prod(self._state_shape) * step_count
        if value_count > MAX_VALUE_COUNT:
            raise OptionError(
                f"{self.subject_count:,} subjects with {option_name}={step_count} need {value_count:,} values, "
                f"and a simulated cohort holds at most {MAX_VALUE_COUNT:,}.",
                fix=f"lower `subjects` or `{option_name}`.",
            )


def _compute_std(samples: Float32Array) -> Float32Array:
    """Return the standard deviation over time, (subjects, 1, channels), ignoring NaN."""
    std: Float32Array = np.nanstd(samples, axis=1, keepdims=True)
    return std


def _split_into_chunks(samples: Float32Array) -> list[Float32Array]:
    """Return views of whole subjects, each with about `_CHUNK_VALUE_COUNT` values or one subject."""
    return np.array_split(samples, min(len(samples), 1 + samples.size // _CHUNK_VALUE_COUNT))
