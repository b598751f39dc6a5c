"""Assembly of a latent model's `FittedModel` from the dynamics and read-outs of its subjects."""

from collections.abc import Sequence

import attrs
import numpy as np
import torch

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.latent.known_subjects import KnownSubjects
from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.filtering.latent.smoother import StatePosterior
from hdsr_core.inference.diagnostics import compute_error_ratios
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.hierarchizer import total_size
from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import FittedModel, PopulationStatistics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel, add_prefix
from hdsr_core.modeling.latent.parameters import Readouts
from hdsr_core.modeling.latent.results import FIELD_WEIGHT, RADIUS_WEIGHT, READOUT_WEIGHT, LatentResults
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.training.latent.dynamics import TransitionStatistics, compute_deviation_errors, widen_deviation_prior
from hdsr_core.utils.array_types import FloatArray


@attrs.frozen(kw_only=True, eq=False)
class SubjectReadouts:
    """The read-outs of every subject and channel, NaN where a subject does not observe the channel.

    Attributes:
        weights: (subjects, channels, latent + 1), and `parameters` (subjects, channels, parameter count).
    """

    weights: FloatArray
    parameters: FloatArray

    @classmethod
    def from_blocks(cls, series: LatentSeries, readouts: Readouts, channel_count: int) -> SubjectReadouts:
        """Return the `readouts` of the blocks of `series`, for each of their subjects."""
        shape = len(series.subject_steps), channel_count
        weights, parameters = (np.full((*shape, x.shape[1]), np.nan) for x in (readouts.weights, readouts.parameters))
        for index, block in enumerate(series.blocks):
            subjects = slice(None) if len(series.blocks) == 1 else slice(index, index + 1)
            weights[subjects, block.channels] = readouts.weights[block.rows]
            parameters[subjects, block.channels] = readouts.parameters[block.rows]
        return cls(weights=weights, parameters=parameters)

    @classmethod
    def concatenate(cls, parts: Sequence[SubjectReadouts]) -> SubjectReadouts:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in attrs.fields_dict(cls)})

    @property
    def is_fitted(self) -> np.ndarray:
        """(subjects, channels)."""
        return np.asarray(~np.isnan(self.weights[..., 0]))

    def compute_means(self) -> tuple[FloatArray, FloatArray]:
        """Return each channel's mean weights and parameters over the subjects that have them, or else 0."""
        counts = self.is_fitted.sum(0).clip(1)[:, None]
        return np.nansum(self.weights, 0) / counts, np.nansum(self.parameters, 0) / counts


def bind_population(
    model: HierarchicalModel, field: FloatArray, radius: float, readouts: FloatArray
) -> HierarchicalModel:
    """Return `model` with these weights as the population's, so that a code holds a subject's deviations from them."""
    problem = attrs.evolve(model.problem, channels=len(readouts), radius=max(radius / 2, 1.0))
    model = HierarchicalModel(config=model.config, problem=problem)
    size = total_size(model.subject_specs)
    effects = model.config.hier.encode_random_effects(
        torch.zeros(size), torch.ones(size), torch.zeros(model.code_size - size, size)
    )
    assert effects is not None
    initial = {FIELD_WEIGHT: field, RADIUS_WEIGHT: np.array([radius]), READOUT_WEIGHT: readouts}
    return attrs.evolve(
        model,
        initial={name: to_float32_tensor(value).contiguous() for name, value in initial.items()},
        shared=add_prefix("hier", effects) | {f"common/{RADIUS_WEIGHT}": torch.zeros(1)},
    )


def encode_codes(model: HierarchicalModel, deviations: FloatArray, readouts: SubjectReadouts) -> FloatArray:
    """Return the codes, (subjects, code size), of a `model` from `bind_population`."""
    differences = {
        FIELD_WEIGHT: deviations,
        READOUT_WEIGHT: np.nan_to_num(readouts.weights - model.initial[READOUT_WEIGHT].numpy()),
    }
    parts = [
        (value / np.asarray(model.specs[name].scale)).reshape(len(value), -1) for name, value in differences.items()
    ]
    codes = np.hstack(parts, dtype=np.float32)
    return np.pad(codes, ((0, 0), (0, model.code_size - codes.shape[1])))


def resize_basis(basis: FeatureBasis, field_size: int, code_size: int) -> FeatureBasis:
    """Return `basis`, which reads the first `field_size` entries of a code, for codes of `code_size`."""
    padding = 0, code_size - field_size
    return attrs.evolve(
        basis,
        centre=np.pad(basis.centre[:field_size], padding),
        projection=np.pad(basis.projection[:field_size], (padding, (0, 0))),
        inverse_projection=np.pad(basis.inverse_projection[:, :field_size], ((0, 0), padding)),
    )


def bind_units(preprocessor: Preprocessor, locations: FloatArray, scales: FloatArray, cohort: Cohort) -> Preprocessor:
    """Return `preprocessor` for the channels of `cohort`, whose predictors have `locations` and `scales`."""
    stds = np.array([np.ma.masked_invalid(column).std() or 1.0 for column in cohort.values.T], float)
    return attrs.evolve(
        preprocessor, mean=locations, pooled_std=scales, within_subject_std=stds, typical_range=4 * stds
    )


def create_neutral_population(variance: FloatArray) -> PopulationStatistics:
    """Return the statistics that every model stores. Given the states, the channels have no correlation."""
    return PopulationStatistics(
        mean_gain_costs=np.zeros(LANES),
        variance=variance,
        noise_correlation_cholesky=np.zeros((0, 0)),
        prior_mean=np.zeros(0),
        prior_precision=np.zeros((0, 0)),
    )


def _compute_feature_errors(known: KnownSubjects, filtered: StatePosterior) -> FloatArray:
    """Return the standard errors of the features, (subjects, features), given the shared weights."""
    model, smoother = known.fitted.model, known.smoother
    weights = smoother.dynamics.weights
    directions = known.fitted.feature_basis.projection[: weights.size].T.reshape(-1, *weights.shape)
    statistics = TransitionStatistics.from_moments(
        smoother.model, smoother.series, filtered.means, filtered.covariances, filtered.extra_covariances
    )
    dynamics = widen_deviation_prior(smoother.model, smoother.dynamics, model.problem.inputs, model.problem.subjects)
    return compute_deviation_errors(statistics, dynamics, directions / np.asarray(model.specs[FIELD_WEIGHT].scale))


def estimate_results(
    fitted: FittedModel, cohort: Cohort, codes: FloatArray, readouts: SubjectReadouts
) -> LatentResults:
    """Return the table of the subjects of `cohort`, with final states and errors. It ignores `fitted.own`."""
    population, preprocessor, model = fitted.latent_population, fitted.preprocessor, fitted.model
    assert population is not None
    count, size = len(cohort), model.problem.latent
    statistics = attrs.evolve(
        preprocessor.compute_subject_statistics(cohort),
        offset=np.tile(preprocessor.mean, (count, 1)),
        scale=np.tile(preprocessor.pooled_std, (count, 1)),
        is_constant=np.zeros((count, len(cohort.channels))),
    )
    final_times, final_inputs = preprocessor.get_final_times_and_inputs(cohort)
    is_fitted = readouts.is_fitted
    results = LatentResults(
        **statistics.get_columns(),
        final_time=final_times,
        final_input=final_inputs,
        final_state=np.zeros((count, size), np.float32),
        code=codes,
        feature_standard_errors=np.full((count, model.feature_count), np.nan),
        residual_count=statistics.observation_count.sum(1),
        gain=np.ones(count),
        variance=np.zeros(is_fitted.shape),
        burstiness=np.zeros(count),
        has_process_noise=np.ones(count),
        error_ratio=np.zeros(count),
        radius=np.full(count, model.problem.radius),
        likelihood_parameters=np.where(is_fitted[..., None], readouts.parameters, population.likelihood_parameters),
        has_channel=np.maximum(statistics.observation_count > 0, population.is_shared),
        final_state_factor=np.zeros((count, size, size)),
        final_phase=np.zeros(count),
        final_drive_probabilities=np.ones((count, 1)),
    )
    known = KnownSubjects(fitted, results, cohort)
    filtered = known.estimate_posterior(smooths=False)
    series = preprocessor.encode(cohort, results)[0]
    errors = (
        cohort.values - known.compute_expected_values(filtered.predicted_means, filtered.extra_covariances)
    ) / preprocessor.pooled_std
    errors[series.reset_mask] = np.nan
    residuals = ResidualStatistics.from_residuals(errors, series.subject_indices, count)
    traces = (np.trace(x, axis1=1, axis2=2) for x in (filtered.covariances, filtered.extra_covariances))
    gains = np.add.reduceat(1 - np.divide(*traces), cohort.bounds[:-1]) / cohort.lengths
    return attrs.evolve(
        known.update_final_states(filtered),
        variance=np.where(residuals.counts > 0, residuals.mse, 1).clip(1e-12),
        gain=gains.clip(1e-3, 1),
        feature_standard_errors=_compute_feature_errors(known, filtered),
        error_ratio=compute_error_ratios(series, residuals),
    )
