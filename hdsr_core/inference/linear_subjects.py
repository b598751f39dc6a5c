"""Each subject's `LinearResults`, given the population of the linear state-space model."""

import attrs
import numpy as np
from scipy import sparse

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.linear.filter import LinearFilter, LinearFilterOutput
from hdsr_core.filtering.linear.subject_update import (
    EffectQuadratics,
    NoiseEstimates,
    estimate_coefficients,
    limit_growth_step,
    limit_step,
)
from hdsr_core.inference.diagnostics import compute_error_ratios
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.linear_parameters import (
    SLOPE,
    LinearParameters,
    LinearPopulation,
    compute_spectral_radii,
    limit_growth,
)
from hdsr_core.modeling.linear_results import LinearResults, encode_weights
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.kernels import compute_moments
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.preprocessing.subsampling import iterate_subject_batches
from hdsr_core.utils.array_types import FloatArray

MAX_CHUNK_ELEMENTS = 1 << 22
"""Subjects are estimated in chunks whose Hessians have about this many elements."""

_ITERATION_COUNTS = (2, 6)
"""The Gauss-Newton steps of a new subject, if its predictions are about linear in its effects and if they are not."""

_PREDICTOR_RANGE = 3.0
"""The standard deviations of a predictor that a subject's radius covers. Its values may hide most of them."""

_MIN_STEPS_PER_REGRESSOR = 4
_MIN_GROWTH = 0.5
"""The population counts as unstable if it multiplies the state by the exponential of this within one trial."""


@attrs.frozen(kw_only=True, eq=False)
class LinearSubjectEstimator:
    """Estimates `LinearResults`, without the features' standard errors. No subject's result depends on another's."""

    model: HierarchicalModel
    preprocessor: Preprocessor
    population: LinearPopulation

    def estimate_subjects(self, cohort: Cohort, known: LinearParameters | None = None) -> LinearResults:
        """Return the results of all subjects of `cohort`; of new ones unless their parameters are `known`."""
        max_count = max(1, MAX_CHUNK_ELEMENTS // self.population.basis.size)
        tables = []
        for rows, batch in iterate_subject_batches(cohort, max_count):
            tables.append(self._estimate_chunk(batch, known and known.select_rows(rows)))
        return LinearResults.concatenate(tables)

    def _update_parameters(
        self, output: LinearFilterOutput, parameters: LinearParameters
    ) -> tuple[LinearParameters, FloatArray]:
        """Return the parameters after a Gauss-Newton step from `output`, and the standard errors of the effects."""
        population = self.population
        quadratics = EffectQuadratics.from_output(output, parameters, population)
        proposed, errors = estimate_coefficients(quadratics.marginalise_effects(population.variance), population)
        estimates = NoiseEstimates.from_output(output, parameters)
        covariance = estimates.shrink_to_population(population.noise_covariance, population.noise_weights)
        current, delays = parameters.coefficients, self.model.state_size // self.model.problem.channels
        coefficients = limit_growth_step(current, limit_step(current, proposed), delays, output.series)
        return LinearParameters(coefficients, covariance), errors

    def _estimate_chunk(self, cohort: Cohort, known: LinearParameters | None) -> LinearResults:
        model = self.model
        population = self.population
        options = self.preprocessor.options
        statistics = self.preprocessor.compute_subject_statistics(cohort)
        series, seasonal_profile = self.preprocessor.encode(cohort, statistics)
        delays = model.state_size // model.problem.channels
        linear_filter = LinearFilter(series, delays, population.start_variance)
        parameters = known or population.create_parameters(len(cohort))
        sites = None
        is_nonlinear = population.variance[:, SLOPE:].any() or series.link is not None
        for _ in range(1 if known else _ITERATION_COUNTS[bool(is_nonlinear)]):
            output = linear_filter.run(parameters, sites, derivatives=True)
            sites = output.sites
            updated, effect_errors = self._update_parameters(output, parameters)
            parameters = known or updated
        parameters = _remove_spurious_growth(parameters, population, delays, series, model.problem.samples)

        # With the baseline known, the residuals do not include the errors of learning it.
        shares = parameters.compute_noise_shares()
        lengths = series.lengths[:, None]
        baseline_variance = np.diagonal(output.final_covariances, 0, 1, 2)[:, model.state_size :].clip(0)
        baseline_variance = (
            baseline_variance + shares[:, 2] * parameters.noise_variance * lengths + (parameters.slopes * lengths) ** 2
        )
        baseline_variance[series.moments[0] == 0] = 1
        prior = output.final_states[:, model.state_size :], baseline_variance
        output = attrs.evolve(linear_filter, baseline_prior=prior).run(parameters, sites)
        residuals = output.compute_residuals()
        variance = residuals.estimate_variances(parameters.noise_variance)
        radii: FloatArray = series.radii
        if series.link is not None:
            reaches = abs(output.moments[:, 0]) + _PREDICTOR_RANGE * np.sqrt(output.moments[:, 4])
            radii = np.maximum(radii, np.maximum.reduceat(reaches, series.subject_offsets[:-1]).max(1))
            variance = np.where(series.link.mask, parameters.noise_variance, variance)
            levels = np.add.reduceat(output.moments[:, 2], series.subject_offsets[:-1]) / lengths
            means = np.where(
                series.link.has_point_masses, statistics.offset + statistics.scale * levels, statistics.mean
            )
            statistics = attrs.evolve(statistics, mean=means)
        states, baseline = np.split(output.final_states, [model.state_size], 1)
        # The map's fixed point is the offset. A season's profile already follows the level.
        shift = baseline * (not options.season and options.embed == 1)
        offset = statistics.offset + statistics.scale * shift[:, : len(cohort.channels)]
        final_times, final_inputs = self.preprocessor.get_final_times_and_inputs(cohort)
        return LinearResults(
            **attrs.evolve(statistics, offset=offset, seasonal_profile=seasonal_profile).get_columns(),
            final_time=final_times,
            final_input=final_inputs,
            final_state=states.astype(np.float32),
            final_state_factor=output.compute_final_state_factors(),
            code=encode_weights(model, parameters.coefficients[..., :SLOPE]),
            feature_standard_errors=np.zeros((len(cohort), 0)),
            residual_count=residuals.counts.sum(1),
            gain=shares[:, 0].mean(1),
            variance=variance,
            burstiness=residuals.burstiness * (series.link is None),  # a likelihood decides the tails
            has_process_noise=np.ones(len(cohort)),
            error_ratio=_compute_error_ratios(output),
            radius=radii + abs(shift).max(1),
            noise_covariance=parameters.noise_covariance,
            noise_coefficients=parameters.coefficients[..., SLOPE:],
            noise_errors=(2 * (residuals.counts + population.noise_weights[:-1])) ** -0.5,
            effect_errors=effect_errors.astype(np.float32),
            baseline=baseline - shift,
            baseline_variance=baseline_variance,
        )


def _compute_error_ratios(output: LinearFilterOutput) -> FloatArray:
    """Return `SubjectResults.error_ratio`. With likelihoods, it compares the expected values, not their predictors."""
    series = output.series
    if series.observations is None:
        return compute_error_ratios(series, output.compute_residuals())
    values = np.where(np.isnan(series.values), np.nan, series.observations[:, 0])
    _, means, stds, _ = compute_moments(values, series.subject_offsets)[:, series.subject_indices]
    stds = np.where(stds > 0, stds, np.nan)
    targets = attrs.evolve(series, values=((values - means) / stds).astype(np.float32))
    return compute_error_ratios(targets, output.compare_predictions((output.predict_values() - means) / stds, targets))


def _remove_spurious_growth(
    parameters: LinearParameters, population: LinearPopulation, delays: int, series: EncodedSeries, step_count: int
) -> LinearParameters:
    """Return `parameters` with weights that are stable, unless those of the population are not.

    A subject's growth in a stable population is more likely sampling error, and would make every long run diverge.
    So is that of a population whose `step_count` in training hardly exceeds the number of its regressors.
    """
    first_trials = series.reset_mask.cumsum()[series.subject_offsets[:-1]] - 1
    lengths = np.maximum.reduceat(series.trial_lengths, first_trials)
    typical_radius = compute_spectral_radii(population.create_parameters(1).coefficients, delays)
    max_radii = np.minimum(np.maximum(1 - 1 / series.lengths, typical_radius), 1)
    if step_count >= _MIN_STEPS_PER_REGRESSOR * population.mean.shape[1]:
        max_radii[(typical_radius - 1) * lengths > _MIN_GROWTH] = np.inf
    return attrs.evolve(parameters, coefficients=limit_growth(parameters.coefficients, delays, max_radii))


def add_feature_errors(
    results: LinearResults, model: HierarchicalModel, population: LinearPopulation, basis: FeatureBasis
) -> LinearResults:
    """Return `results` with the standard errors of the features of `basis`."""
    loadings = compute_code_directions(model, population) @ basis.projection
    own_variance = results.effect_errors[..., :SLOPE] ** 2 * (population.variance[:, :SLOPE] > 0)
    errors = np.sqrt(own_variance.reshape(len(results), -1) @ loadings**2)
    return attrs.evolve(results, feature_standard_errors=errors)


def compute_code_directions(model: HierarchicalModel, population: LinearPopulation) -> sparse.csr_array:
    """Return the change of the code per unit of each effect on the weights, (effects, code size)."""
    std = model.hierarchizer_parameters["std"].double().numpy().reshape(len(population.basis), 1, -1)
    directions = sparse.block_diag(list(map(sparse.coo_array, population.basis[:, :SLOPE, :SLOPE].mT / std)), "csr")
    directions.resize(directions.shape[0], model.code_size)
    return directions
