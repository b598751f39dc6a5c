"""What a fitted latent model holds besides its weights."""

import attrs

from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods
from hdsr_core.modeling.latent.parameters import ReadoutPrior
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.subject_table import Constraint, declare_column
from hdsr_core.utils.array_types import FloatArray

FIELD_WEIGHT = "model/W"
RADIUS_WEIGHT = "model/radius"
READOUT_WEIGHT = "obs/C"
"""The names of a latent model's weights. Their initial values are those of the population."""


@attrs.frozen(kw_only=True, eq=False)
class LatentPopulation:
    """The shared noise, drives and priors; see `LatentDynamics` and `ReadoutPrior`.

    The preprocessor's `mean` and `pooled_std` are the location and the scale of each channel's predictor.

    Attributes:
        declared: The keys of the user's option `likelihood`. Only those likelihoods refuse values.
        likelihood_parameters: (channels, parameter count), the mean over the subjects that observe the channel.
        is_shared: (channels,), 1 if the channel's read-out also serves subjects that do not observe it, or else 0.
    """

    likelihoods: ChannelLikelihoods
    declared: tuple[str, ...]
    likelihood_parameters: FloatArray
    is_shared: FloatArray
    deviation_variances: FloatArray
    process_covariance: FloatArray
    initial_covariance: FloatArray
    drives: FloatArray
    drive_probabilities: FloatArray
    channel_covariance: FloatArray
    readout_variances: FloatArray

    @property
    def prior(self) -> ReadoutPrior:
        return ReadoutPrior(channel_covariance=self.channel_covariance, readout_variances=self.readout_variances)


@attrs.frozen(kw_only=True, eq=False)
class LatentResults(SubjectResults):
    """The per-subject table of a latent model. `offset` and `scale` are those of the predictors.

    Attributes:
        has_channel: 1 if the subject has a read-out for the channel. Otherwise its results are NaN.
        final_state_factor: A square root of the covariance of `final_state`.
        final_phase: The index of the last sample within its trial, with the `final_drive_probabilities` of that trial.
    """

    likelihood_parameters: FloatArray = declare_column("channels", "likelihood_parameters")
    has_channel: FloatArray = declare_column("channels", constraint=Constraint.UNIT_INTERVAL)
    final_state_factor: FloatArray = declare_column("latent", "latent", constraint=Constraint.FINITE_FLOAT32)
    final_phase: FloatArray = declare_column(constraint=Constraint.NON_NEGATIVE)
    final_drive_probabilities: FloatArray = declare_column("drives", constraint=Constraint.UNIT_INTERVAL)
