"""What a model that was fitted with the Kalman filter holds besides its parameters."""

from typing import Self

import attrs

from hdsr_core.interfaces.state_space import NoiseVariances
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.subject_table import Constraint, declare_column
from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(kw_only=True, eq=False)
class WeightPosterior:
    """The Gaussian posterior of the population's weights, as flat departures; see `FlatWeights`.

    Attributes:
        weight_indices: (columns,), the departures that were estimated. The others are zero.
        mean: (columns,), the population's departures, with their `covariance`, (columns, columns).
        subject_correlation: (columns, columns), the mean posterior correlation of one subject's departures.
        code_indices: The entries of a code on which the weights depend.
        process_variance: (latent,), that of a typical subject; and `observation_variance`, (channels,), likewise.
        process_correlation: (latent, latent), the mean over subjects.
        is_complete: Whether training ran to its end.
        has_converged: See `Solution`.
    """

    weight_indices: IntArray
    mean: FloatArray
    covariance: FloatArray
    subject_correlation: FloatArray
    code_indices: IntArray
    process_variance: FloatArray
    observation_variance: FloatArray
    process_correlation: FloatArray
    is_complete: bool
    has_converged: bool

    @property
    def noise(self) -> NoiseVariances:
        """The noise of a typical subject, as one row."""
        columns = (self.process_variance, self.observation_variance, self.process_correlation)
        return NoiseVariances(*(column[None] for column in columns))


@attrs.frozen(kw_only=True, eq=False)
class StateSpaceResults(SubjectResults):
    """The per-subject table of such a model, in model units. Its `gain` is the mean Kalman gain.

    Attributes:
        process_variance: Of the noise that enters each latent coordinate at each step.
        process_correlation: Of that noise; the identity for deterministic dynamics.
        observation_variance: Of the noise that is added to each channel.
        final_state_factor: A square root of the covariance of the latent coordinates of `final_state`.
        weight_standard_errors: Of the departures in `WeightPosterior.weight_indices`.
    """

    process_variance: FloatArray = declare_column("latent", constraint=Constraint.POSITIVE, interpolation="geometric")
    observation_variance: FloatArray = declare_column(
        "model_channels", constraint=Constraint.POSITIVE, interpolation="geometric"
    )
    process_correlation: FloatArray = declare_column("latent", "latent", interpolation="linear")
    final_state_factor: FloatArray = declare_column("latent", "latent", constraint=Constraint.FINITE_FLOAT32)
    weight_standard_errors: FloatArray = declare_column("posterior", constraint=Constraint.ANY, interpolation="nan")

    @property
    def noise(self) -> NoiseVariances:
        return NoiseVariances(self.process_variance, self.observation_variance, self.process_correlation)

    def scale_noise(self, factors: FloatArray) -> Self:
        return attrs.evolve(
            super().scale_noise(factors),
            process_variance=self.process_variance * factors[:, None] ** 2,
            observation_variance=self.observation_variance * factors[:, None] ** 2,
        )
