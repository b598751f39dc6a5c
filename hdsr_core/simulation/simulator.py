"""`simulate` and its result: noisy training series with known parameters, and their noise-free continuations."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, final

import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError
from hdsr_core.options.conversion import structure_options
from hdsr_core.simulation.catalogue import COHORTS, CohortDefinition, compute_drift
from hdsr_core.simulation.options import SimulationOptions
from hdsr_core.simulation.subject_group import SubjectGroup, Trajectories
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.formatting import suggest_name


def simulate(
    name: str,
    *,
    seed: int = 0,
    steps: int = 1000,
    noise: float = 0.05,
    dt: float | None = None,
    subjects: int | None = None,
    channels: str | Sequence[str | int] | None = None,
    missing: float = 0.0,
    shortest: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    noise_of: Literal["deviation", "variance"] = "deviation",
    test_steps: int = 50_000,
) -> Simulation:
    """Simulate a benchmark cohort.

    Args:
        name: lorenz63-grid, lorenz96, lorenz63, roessler, chua, lorenz63-blind, lorenz63-drift, mixed or pulses.
        seed: The random seed. The underlying trajectories do not depend on `noise`, `channels` or `missing`.
        steps: The number of training samples per subject.
        noise: The standard deviation of Gaussian observation noise, relative to that of each subject's channel.
        dt: The sampling interval; the default depends on the cohort.
        subjects: The number of subjects, spread over the cohort's default parameter ranges.
        channels: The observed channels, by name or index, as in `["x"]`.
        missing: The probability that a training value is missing.
        shortest: If set, each subject's length is drawn uniformly from `shortest` to `steps`, inclusive.
        parameters: For each name, a number for all subjects or a list with one per subject, as in `{"rho": [20, 96]}`.
        noise_of: "variance" interprets `noise` as a ratio of variances, as the paper does.
        test_steps: The number of samples per subject in `.test` and `.second`.

    Returns:
        A Simulation with the cohorts `.train`, of shape (subjects, steps, channels), and `.test` and `.second`, of
        shape (subjects, test_steps, channels).
    """
    if not isinstance(name, str) or name not in COHORTS:
        raise OptionError(f"Unknown cohort {name!r}.", fix=suggest_name(name, COHORTS))
    arguments = {
        "seed": seed,
        "steps": steps,
        "shortest": shortest,
        "test_steps": test_steps,
        "dt": dt,
        "subjects": subjects,
        "parameters": {} if parameters is None else parameters,
        "noise": noise,
        "noise_of": noise_of,
        "channels": channels,
        "missing": missing,
    }
    options = structure_options(SimulationOptions, arguments, f"simulate({name!r})")
    if options.min_steps > options.steps:
        raise OptionError(f"shortest={shortest} exceeds steps={steps}.", fix="lower `shortest`, or raise `steps`.")
    return Simulation(COHORTS[name], options)


@final
class Simulation:
    """The result of `simulate`.

    Attributes:
        train: The noisy training series. Their labels are the true parameters.
    """

    def __init__(self, definitions: tuple[CohortDefinition, ...], options: SimulationOptions) -> None:
        subject_counts = _distribute_subjects(options.subjects, len(definitions))
        self._groups = [
            SubjectGroup(definition, options, subject_counts[index], index)
            for index, definition in enumerate(definitions)
        ]
        self._labels = pd.concat([group.build_labels() for group in self._groups], ignore_index=True)
        if len(definitions) > 1:
            system_names = [group.definition.system_name for group in self._groups for _ in range(group.subject_count)]
            self._labels.insert(0, "system", system_names)
        self.train = self._build_cohort([group.simulate_train() for group in self._groups])

    @cached_property
    def test(self) -> Cohort:
        """The noise-free continuation, whose first sample follows the last of `train`. Inputs are drawn anew."""
        return self._build_cohort([group.simulate_test() for group in self._groups])

    @cached_property
    def second(self) -> Cohort:
        """A second true trajectory on the attractor of `test`, with the same inputs. Its score is the floor."""
        return self._build_cohort([group.simulate_second() for group in self._groups])

    @cached_property
    def path(self) -> Cohort | None:
        """The true rho at each training sample, as the single channel "rho"; None unless the cohort drifts."""
        group = self._groups[0]
        if group.definition.drive != "drift":
            return None
        rho = group.parameters["rho"][:, None] + compute_drift(group.lengths.astype(float), int(group.lengths.max()))
        return Cohort.from_arrays(
            _remove_padding(rho, group.lengths), subjects=self.train.subjects, channels=["rho"], dt=group.dt
        )

    def __repr__(self) -> str:
        return f"<Simulation with train {self.train!r}>"

    def _build_cohort(self, group_trajectories: list[Trajectories]) -> Cohort:
        """Return one labelled cohort of all groups. Its `dt` is 1 if the groups' sampling intervals differ."""
        first_group = self._groups[0]
        has_inputs = first_group.definition.drive == "pulses"
        digit_count = len(str(len(self._labels) - 1))
        subjects = [f"s{index:0{digit_count}}" for index in range(len(self._labels))]
        series = []
        inputs = []
        for trajectories in group_trajectories:
            series += _remove_padding(trajectories.samples, trajectories.lengths)
            if has_inputs:
                inputs += _remove_padding(trajectories.drive, trajectories.lengths)
        return Cohort.from_arrays(
            series,
            subjects=subjects,
            channels=[first_group.definition.equations.channels[index] for index in first_group.channel_indices],
            inputs=inputs if has_inputs else None,
            input_names=["force"] if has_inputs else None,
            labels=self._labels.set_axis(subjects),
            dt=first_group.dt if all(group.dt == first_group.dt for group in self._groups) else 1.0,
        )


def _distribute_subjects(subject_count: int | None, group_count: int) -> Sequence[int | None]:
    """Return the number of subjects in each group, as equal as possible; or None for each if the total is None."""
    if subject_count is None:
        return [None] * group_count
    if subject_count < group_count:
        raise OptionError(
            f"subjects={subject_count} is less than this cohort's number of systems, {group_count}.",
            fix=f"set `subjects` to {group_count} or more.",
        )
    return [len(range(index, subject_count, group_count)) for index in range(group_count)]


def _remove_padding(padded: Any, lengths: IntArray) -> list[Any]:
    """Return each subject's series in `padded`, (subjects, time, ...), truncated to its length."""
    return [series[:length] for series, length in zip(padded, lengths, strict=True)]
