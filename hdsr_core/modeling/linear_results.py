"""What the linear state-space model holds besides its weights; see `LinearParameters`."""

from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.interfaces.solver import Solution
from hdsr_core.modeling.channel_link import ChannelLink
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.linear_parameters import SLOPE, LinearParameters, LinearPopulation
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.subject_table import Constraint, declare_column
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray

MAX_LINEAR_STATE_SIZE = 256
"""The limit on (delays + 1) * channels + inputs. A step of the filter is cubic in it."""


@attrs.frozen(kw_only=True, eq=False)
class LinearSolution(Solution):
    """A `Solution` of the linear state-space model. Its posterior is in `population`, and has no flat columns."""

    parameters: LinearParameters
    population: LinearPopulation
    link: ChannelLink | None


@attrs.frozen(kw_only=True, eq=False)
class LinearResults(SubjectResults):
    """The per-subject table of the linear state-space model, in model units. `final_state` holds the last deviations.

    Attributes:
        noise_covariance: See `LinearParameters`.
        noise_coefficients: Each equation's slope, noise split and drift.
        noise_errors: The standard error of the log of each channel's noise standard deviation.
        effect_errors: The standard errors of each equation's effects; see `LinearPopulation`.
        baseline: At the last sample.
        baseline_variance: With `baseline`, the prior of the baseline at the start of other data. It covers the range
            over which the baseline moved in training.
        final_state_factor: A square root of the covariance of `final_state` and `baseline`.
    """

    noise_covariance: FloatArray = declare_column("latent", "latent", interpolation="linear")
    noise_coefficients: FloatArray = declare_column("latent", 3, interpolation="linear")
    noise_errors: FloatArray = declare_column("latent", constraint=Constraint.UNIT_INTERVAL)
    effect_errors: FloatArray = declare_column("latent", "effects", constraint=Constraint.NON_NEGATIVE)
    baseline: FloatArray = declare_column("latent", interpolation="linear")
    baseline_variance: FloatArray = declare_column("latent", constraint=Constraint.NON_NEGATIVE)
    final_state_factor: FloatArray = declare_column("augmented", "augmented", constraint=Constraint.FINITE_FLOAT32)

    @property
    def noise(self) -> LinearParameters:
        """The parameters without the weights."""
        return LinearParameters(self.noise_coefficients, self.noise_covariance)

    def build_parameters(self, model: HierarchicalModel) -> LinearParameters:
        """Return these subjects' parameters, with the weights that `model` gives to their codes."""
        weights = model.build_rows(to_float32_tensor(self.code)).w["W"].numpy()
        return LinearParameters(np.concatenate([weights, self.noise_coefficients], 2), self.noise_covariance)

    def scale_noise(self, factors: FloatArray) -> Self:
        covariance = self.noise_covariance * factors[:, None, None] ** 2
        coefficients = self.noise_coefficients.copy()
        coefficients[..., SLOPE] /= factors[:, None]
        return attrs.evolve(super().scale_noise(factors), noise_covariance=covariance, noise_coefficients=coefficients)


def encode_weights(model: HierarchicalModel, weights: FloatArray) -> NDArray[np.float32]:
    """Return the codes, (subjects, code size), to which the random effects of `model` give `weights`."""
    parameters = model.hierarchizer_parameters
    departures = (weights - model.initial["model/W"].numpy()).reshape(len(weights), -1)
    codes = (departures - parameters["mean"].numpy()) / parameters["std"].numpy()
    return np.pad(codes, ((0, 0), (0, model.code_size - codes.shape[1]))).astype(np.float32)
