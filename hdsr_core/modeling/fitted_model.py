"""The immutable result of a fit: plain data, which a model file stores."""

from functools import cached_property
from typing import Any

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.schema import CohortSchema
from hdsr_core.data.support import Support
from hdsr_core.errors import DataError
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.channel_likelihoods import validate_support
from hdsr_core.modeling.channel_link import ChannelLink
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.latent.results import LatentPopulation
from hdsr_core.modeling.linear_parameters import LinearPopulation
from hdsr_core.modeling.network_statistics import NetworkStatistics
from hdsr_core.modeling.noise_correlation import DenseCorrelation, FactorCorrelation, NoiseCorrelation
from hdsr_core.modeling.state_space_results import WeightPosterior
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.log_scale import LogScale
from hdsr_core.preprocessing.preprocessor import Preprocessor, copy_validated_values
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import suggest_name

EQUIVALENCE_MARGIN = 0.05

_MIN_NONLINEAR_GAIN = 0.01
_NONLINEAR_GAIN_STANDARD_ERRORS = 2.5


@attrs.frozen(kw_only=True, eq=False)
class PopulationStatistics:
    """Statistics of the training cohort, which serve as priors for any subject.

    Attributes:
        mean_gain_costs: (gains,), the mean over subjects of `compute_gain_costs`.
        variance: (channels,), the median over subjects of the variance of the one-step residuals.
        noise_correlation_cholesky: (channels, channels), the Cholesky factor of those residuals' correlation matrix.
        noise_loadings: (channels, factors), which replace that factor for wide data. One of the two is (0, 0).
        prior_mean: (code size,), the mean of the Gaussian prior on codes. Empty if subjects have independent weights.
        prior_precision: (code size, code size), that prior's precision matrix. Empty in the same case.
        median_error_ratio: (1,), the median of `SubjectResults.error_ratio`.
    """

    mean_gain_costs: FloatArray
    variance: FloatArray
    noise_correlation_cholesky: FloatArray
    prior_mean: FloatArray
    prior_precision: FloatArray
    median_error_ratio: FloatArray = attrs.field(factory=lambda: np.ones(1))
    noise_loadings: FloatArray = attrs.field(factory=lambda: np.zeros((0, 0)))

    @cached_property
    def noise_correlation(self) -> NoiseCorrelation:
        if self.noise_loadings.size:
            return FactorCorrelation(self.noise_loadings)
        return DenseCorrelation(self.noise_correlation_cholesky)


@attrs.frozen(kw_only=True)
class HoldoutResult:
    """One-step errors on the test split, from a short fit to the earlier samples.

    The test split is the end of each series. It is not used to select hyperparameters.

    Attributes:
        error: The model's MSE, in units of each channel's variance.
        baseline_error: The MSE of `baseline`, in the same units.
        uncertainty: The standard error of their difference.
        baseline: The name of the best linear model.
        samples: The number of predicted values.
        nonlinear_gain: The held-out one-step log MSE of the same hierarchy with a linear field, minus that of the best
            nonlinear candidate. None if nonlinearity was not tested.
        nonlinear_gain_uncertainty: Its standard error, or None in the same case.
        equivalence_margin: Predictions are equal if the whole interval of the difference in MSE is within this fraction
            of the baseline's. It is below `EQUIVALENCE_MARGIN` where a likelihood makes most of the MSE irreducible.
    """

    error: float
    baseline_error: float
    uncertainty: float
    baseline: str
    samples: int
    nonlinear_gain: float | None = None
    nonlinear_gain_uncertainty: float | None = None
    equivalence_margin: float = EQUIVALENCE_MARGIN

    def __attrs_post_init__(self) -> None:
        if (self.nonlinear_gain is None) != (self.nonlinear_gain_uncertainty is None):
            raise ValueError("nonlinear_gain and nonlinear_gain_uncertainty must both be numbers, or both be None")

    @property
    def has_nonlinear_evidence(self) -> bool:
        """Whether `nonlinear_gain` exceeds both 2.5 standard errors and 0.01. False if it was not tested."""
        if self.nonlinear_gain is None or self.nonlinear_gain_uncertainty is None:
            return False
        threshold = max(_NONLINEAR_GAIN_STANDARD_ERRORS * self.nonlinear_gain_uncertainty, _MIN_NONLINEAR_GAIN)
        return self.nonlinear_gain > threshold


@attrs.frozen(kw_only=True, eq=False)
class FittedModel:
    """The shared parameters, and a table with one row per subject.

    Attributes:
        model: The components, their resolved options and the shared parameters.
        preprocessor: The conversion between data units and model units.
        population: The priors from the training cohort.
        feature_basis: The affine map between codes and reported features.
        noise_feature_centre: (noise features,), the training cohort's mean of `measure_noise`.
        own: The per-subject table, in the order of `subjects`. `own["code"]` is (subjects, code size).
        schema: The column names, sampling interval and clock of the data.
        history: (rounds, 3): the completed updates, the mean loss and the log one-step error; see `FitState`.
        check: The comparison with the linear baseline, if there was one.
        notes: Warnings for the user about the data and the fit.
        posterior: That of a model that was fitted with the Kalman filter. `own` is then a `StateSpaceResults`.
        linear_population: That of a linear state-space model. `own` is then a `LinearResults`.
        latent_population: That of a latent read-out model. `own` is then a `LatentResults`.
        has_weight_uncertainty: Whether a forecast under teacher forcing includes the features' standard errors. Those
            of format 1 do not.
        network_statistics: Those of the subjects' observed values, if they are within the size limits.
        declared_channels: Those whose likelihood the user declared. Their support in `preprocessor` never widens.
    """

    model: HierarchicalModel
    preprocessor: Preprocessor
    population: PopulationStatistics
    feature_basis: FeatureBasis
    noise_feature_centre: FloatArray = attrs.field(factory=lambda: np.zeros(0))
    own: SubjectResults
    subjects: tuple[str, ...]
    channels: tuple[str, ...]
    input_names: tuple[str, ...]
    schema: CohortSchema
    history: FloatArray
    check: HoldoutResult | None = None
    notes: tuple[str, ...] = ()
    posterior: WeightPosterior | None = None
    linear_population: LinearPopulation | None = None
    latent_population: LatentPopulation | None = None
    has_weight_uncertainty: bool = False
    network_statistics: NetworkStatistics | None = None
    declared_channels: tuple[str, ...] = ()

    @cached_property
    def _index_by_subject(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.subjects)}

    def get_subject_index(self, subject: object) -> int:
        """Return the index of the subject named `str(subject)`. Raise DataError if there is none."""
        name = str(subject)
        if name not in self._index_by_subject:
            raise DataError(
                f"The model has no subject {name!r}.",
                fix=f"{suggest_name(name, self.subjects)} For a subject that it was not fitted to, use `infer` first.",
            )
        return self._index_by_subject[name]

    def get_subject_indices(self, cohort: Cohort) -> IntArray:
        """Return the index in this model of each subject of `cohort`, (subjects,)."""
        return np.array([self.get_subject_index(name) for name in cohort.subjects], np.int64)

    def build_rows(self, subject_indices: Any = slice(None)) -> Rows:
        """Return the batched model of the subjects at `subject_indices`; under drift, at their last sample."""
        return self.model.build_rows(to_float32_tensor(self.own.code[subject_indices]))

    @property
    def noise_features(self) -> tuple[str, ...]:
        """The names of the statistics that the last features report; see `NOISE_FEATURE_UNITS`."""
        return self.model.config.noise_features or ()

    @property
    def feature_names(self) -> list[str]:
        """The column names of all features: those of the dynamics, and then those of the noise."""
        return [f"f{index + 1}" for index in range(self.model.feature_count + len(self.noise_features))]

    @cached_property
    def log_scale(self) -> LogScale:
        """The channels that the model holds as logarithms. So do the statistics in `own`."""
        return LogScale.from_options(self.preprocessor.options, self.channels)

    @property
    def link(self) -> ChannelLink | None:
        """The likelihoods of a linear model, if it has any. The statistics in `own` are those of their predictors."""
        link = self.preprocessor.link
        assert link is None or isinstance(link, ChannelLink)
        return link

    @property
    def coordinate_names(self) -> tuple[str, ...]:
        """The names of the channels on the scale of `transform_values`, such as `log(x)` or `predictor(x)`."""
        if self.link is None:
            return self.log_scale.format_names(self.channels)
        pairs = zip(self.channels, self.link.mask, strict=True)
        return tuple(f"predictor({name})" if has_link else name for name, has_link in pairs)

    def transform_values(self, values: FloatArray) -> FloatArray:
        """Return `values`, (..., channels), on the scale of the statistics in `own`."""
        return self.log_scale.transform(values) if self.link is None else self.link.transform(values)

    def compute_typical_values(self, predictors: FloatArray, results: SubjectResults) -> FloatArray:
        """Return `predictors`, (subjects, samples, channels), on the data's scale: the inverse of `transform_values`.

        Under a likelihood, that is the mean over one step's noise.
        """
        if self.link is None:
            return self.log_scale.invert(predictors)
        return self.link.compute_means(predictors, results.variance[:, None], results.scale[:, None])

    def compute_slopes(self, results: SubjectResults) -> FloatArray:
        """Return the data's units per model unit at each subject's mean, (subjects, channels).

        A discrete or censored channel has the cohort's slope, so that a subject's level does not pass for dynamics.
        """
        link = self.link
        if link is None:
            return self.log_scale.compute_slopes(results)
        centres, widths, noise = results.mean.copy(), 1e-3 * results.scale, results.variance.copy()
        is_common = link.has_point_masses[link.indices]
        common = link.indices[is_common]
        centres[:, common], widths[:, common], noise[:, common] = (
            link.value_locations[is_common],
            link.spreads[is_common],
            0,
        )
        lower, upper = (link.compute_means(centres + sign * widths, noise, results.scale) for sign in (-1, 1))
        return np.asarray(results.scale * ((upper - lower) / (2 * widths)).clip(1e-30))

    def widen_supports(self, cohort: Cohort) -> FittedModel:
        """Return this model with supports that hold the aligned `cohort`. Raise DataError outside a declared one."""
        options = self.preprocessor.options
        return self.widen_supports_to_values(
            copy_validated_values(cohort, options) if options.trim_zeros else cohort.values
        )

    def widen_supports_to_values(self, values: FloatArray) -> FittedModel:
        """Return `widen_supports` for `values`, (samples, channels), which are NaN where not observed."""
        supports = list(self.preprocessor.supports)
        for index, support in enumerate(supports):
            if support != Support():
                supports[index] = support.widen(values[:, index])
        if self.link is not None:
            for index, likelihood in zip(self.link.indices, self.link.likelihoods.likelihoods, strict=True):
                if self.channels[index] in self.declared_channels:
                    validate_support(likelihood, values[:, index], self.channels[index])
        if tuple(supports) == self.preprocessor.supports:
            return self
        link = self.link and self.link.widen(supports)
        return attrs.evolve(self, preprocessor=attrs.evolve(self.preprocessor, supports=tuple(supports), link=link))

    @property
    def step_time(self) -> float:
        """The duration of one model step, in the data's unit of time."""
        return self.schema.dt * self.preprocessor.options.stride
