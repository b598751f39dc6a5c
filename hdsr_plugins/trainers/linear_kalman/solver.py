"""The rounds of the linear Kalman trainer: a pass of the filter, then an update of the population and the subjects.

The first round estimates the noise alone. The following ones also decide which effects are kept, until the loss has
settled. The last few keep those decisions.
"""

import enum

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from hdsr_core import NoiseVariances, OptionError, RoundResult, Solver, Weights
from hdsr_core.filtering.linear.filter import LinearFilter, LinearFilterOutput, measure_start_variance
from hdsr_core.filtering.linear.subject_update import (
    EffectQuadratics,
    NoiseEstimates,
    estimate_coefficients,
    limit_growth_step,
    limit_step,
)
from hdsr_core.modeling.hierarchical_model import HierarchicalModel, add_prefix
from hdsr_core.modeling.linear_parameters import DRIFT, NOISE_SPLIT, SLOPE, LinearParameters, LinearPopulation
from hdsr_core.modeling.linear_results import LinearResults, LinearSolution, encode_weights
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray
from hdsr_plugins.trainers.linear_kalman.population import (
    PopulationUpdater,
    build_basis,
    estimate_noise_population,
    list_groups,
    rescale_site_noise,
)
from hdsr_plugins.trainers.linear_kalman.trends import (
    estimate_trends,
    find_persistent_channels,
    find_unit_roots,
    list_own_columns,
)

MIN_SEARCH_ROUNDS = 5
MAX_SEARCH_ROUNDS = 14
FINAL_ROUND_COUNT = 2

TOLERANCE = 1e-3
"""The loss has settled when a round changes it by less than this per value."""

_MAX_LOSS_INCREASE = 0.02
"""A step that raises the loss by more than this per value is halved."""

_PERSISTENCE_ROUND = 4
_UNIT_ROOT_ROUND = 8
_MIN_CODE_STD = 1e-3


class _Schedule(enum.IntEnum):
    """The entries of the array "schedule"."""

    ROUNDS = 0
    FINAL_ROUNDS = 1
    LOSS = 2
    LOSS_CHANGE = 3


class PredictionErrorSolver(Solver):
    """Fits the VAR `model` to `series`. For the other arguments, see `LinearKalman`."""

    def __init__(
        self,
        model: HierarchicalModel,
        series: EncodedSeries,
        significance: float,
        *,
        moving_baseline: bool,
        observation_noise: bool,
    ) -> None:
        problem = model.problem
        self.model = model
        self.filter = LinearFilter(series, model.state_size // problem.channels, measure_start_variance(series))
        self.updater = PopulationUpdater(
            list_groups(problem.channels, self.filter.delays, problem.inputs), significance
        )
        shape = self.updater.groups.shape
        self.is_free = np.ones(shape, bool)
        slopes = moving_baseline * estimate_trends(series)
        self.is_free[:, SLOPE] = slopes.any(0)
        self.is_free[:, NOISE_SPLIT] = observation_noise
        self.is_free[:, DRIFT] = moving_baseline

        coefficients = np.pad(model.initial["model/W"].double().numpy(), ((0, 0), (0, -SLOPE)))
        errors = np.ones(problem.channels) if problem.regression is None else problem.regression.error.double().numpy()
        errors = errors * (1 if series.link is None else series.link.hidden_spreads)
        self.population = LinearPopulation(
            basis=np.tile(np.eye(shape[1]), (shape[0], 1, 1)),
            mean=coefficients,
            mean_error=np.zeros(shape),
            variance=np.zeros(shape),
            noise_covariance=np.diag(errors**2),
            noise_weights=np.ones(problem.channels + 1),
            start_variance=self.filter.start_variance,
            unit_root_columns=np.zeros(shape),
        )
        self.parameters = self.population.create_parameters(len(series))
        self.parameters.coefficients[..., SLOPE] = slopes / errors
        self.schedule = np.zeros(len(_Schedule))
        self.arrays = _name_arrays(self.population, self.parameters) | {
            "schedule": self.schedule,
            "common_slopes": np.zeros(problem.channels),
            "previous_coefficients": self.parameters.coefficients.copy(),
        }
        if (builder := self.filter.site_builder) is not None:
            self.arrays["likelihood_parameters"] = builder.link.parameters.copy()
            link = attrs.evolve(builder.link, parameters=self.arrays["likelihood_parameters"])
            self.filter = attrs.evolve(self.filter, series=attrs.evolve(series, link=link))
            self.arrays["noise_steps"] = np.array([[1.0], [0.0]]).repeat(problem.channels, 1)
            self.arrays["sites"] = np.nan_to_num(builder.create_initial_sites())
        self._encode_population()

    def validate_arrays(self) -> None:
        self.population.validate_values()
        self.parameters.validate_values()
        if "sites" in self.arrays and self.arrays["sites"][:, 1].min() < 0:
            raise ValueError("the variances of the sites must not be negative")

    def initialize_subjects(self, results: SubjectResults) -> None:
        assert isinstance(results, LinearResults)
        self.parameters.coefficients[...] = results.build_parameters(self.model).coefficients
        self.parameters.noise_covariance[...] = results.noise_covariance

    def measure_fit(self) -> RoundResult:
        output = self._run_filter(derivatives=False)
        self._store_sites(output)
        return _summarise_fit(output)

    def _run_filter(self, *, derivatives: bool) -> LinearFilterOutput:
        with np.errstate(all="ignore"):  # a step that overflows has a loss that rejects it
            return self.filter.run(self.parameters, self.arrays.get("sites"), derivatives=derivatives)

    def _store_sites(self, output: LinearFilterOutput) -> None:
        """Keep the sites of `output` for the next pass. Those of a rejected step would bias it."""
        if "sites" in self.arrays:
            is_finite = np.isfinite(output.sites).all(1, keepdims=True)
            np.copyto(self.arrays["sites"], output.sites, where=is_finite)

    def run_round(self, remaining_count: int) -> RoundResult | None:
        schedule = self.schedule
        if schedule[_Schedule.FINAL_ROUNDS] >= FINAL_ROUND_COUNT:
            return None
        round_index = int(schedule[_Schedule.ROUNDS])
        output = self._run_filter(derivatives=round_index > 0)
        result = _summarise_fit(output)
        previous = self.arrays["previous_coefficients"]
        if round_index > 2 and result.loss > schedule[_Schedule.LOSS] + _MAX_LOSS_INCREASE:
            is_last = remaining_count <= 1  # no round would test a shorter step
            self.parameters.coefficients[...] = previous if is_last else (self.parameters.coefficients + previous) / 2
            schedule[_Schedule.LOSS] += _MAX_LOSS_INCREASE  # a stronger prior may cost some likelihood for good
            return result
        self._store_sites(output)
        previous[...] = self.parameters.coefficients
        schedule[_Schedule.LOSS_CHANGE] = abs(result.loss - schedule[_Schedule.LOSS])
        schedule[_Schedule.LOSS] = result.loss
        has_settled = round_index >= self._min_search_rounds and schedule[_Schedule.LOSS_CHANGE] < TOLERANCE
        is_out_of_rounds = round_index > 2 and (
            round_index >= MAX_SEARCH_ROUNDS or remaining_count <= FINAL_ROUND_COUNT
        )
        schedule[_Schedule.FINAL_ROUNDS] += bool(schedule[_Schedule.FINAL_ROUNDS] or has_settled or is_out_of_rounds)
        schedule[_Schedule.ROUNDS] += 1

        estimates = NoiseEstimates.from_output(output, self.parameters)
        population = estimate_noise_population(self.population, estimates)
        covariance = estimates.shrink_to_population(population.noise_covariance, population.noise_weights)
        if (builder := self.filter.site_builder) is not None:
            population, covariance = rescale_site_noise(
                population, covariance, self.parameters, output, self.arrays["noise_steps"]
            )
            if round_index > 1 and not schedule[_Schedule.FINAL_ROUNDS]:
                self.arrays["likelihood_parameters"][...] = builder.update_parameters(output.cavities)
        coefficients = self.parameters.coefficients
        if round_index:
            population, coefficients = self._update_effects(population, output, round_index)
        for name, array in _name_arrays(population, LinearParameters(coefficients, covariance)).items():
            self.arrays[name][...] = array
        return result

    def _update_effects(
        self, population: LinearPopulation, output: LinearFilterOutput, round_index: int
    ) -> tuple[LinearPopulation, FloatArray]:
        """Return `population` with new priors of the effects, and each subject's coefficients under them."""
        if round_index == 1:
            hessians = output.products[..., :-1, :-1] / output.value_counts.sum(0).clip(1)[:, None, None]
            population = attrs.evolve(population, basis=build_basis(hessians.sum(0), self.updater.groups))
        quadratics = EffectQuadratics.from_output(output, self.parameters, population)
        marginal = quadratics.marginalise_effects(population.variance)
        is_free = self.is_free.copy()
        is_free[:, DRIFT] &= ~self._is_persistent  # it would be a second random walk
        is_searching = not self.schedule[_Schedule.FINAL_ROUNDS]
        population = self.updater.update_mean(
            population, marginal, is_free & (is_searching | (population.mean_error > 0))
        )
        # Inertia and noise can stand in for each other, so one test of both would prune both.
        is_noise: NDArray[np.bool_] = np.arange(-self.is_free.shape[1], 0) >= NOISE_SPLIT
        is_tested = (is_noise == (round_index % 2 == 0)) & is_searching
        may_vary = is_free & (~is_noise | (population.mean_error > 0)) & (len(quadratics.targets) > 1)
        may_vary[:, SLOPE] &= self.arrays["common_slopes"] == 0
        population = self.updater.update_variance(population, marginal, is_tested, may_vary)
        proposed, _ = estimate_coefficients(quadratics.marginalise_effects(population.variance), population)
        current = self.parameters.coefficients
        coefficients = limit_growth_step(current, limit_step(current, proposed), self.filter.delays, output.series)
        return self._revise_trends(self._limit_mean_step(population), round_index), coefficients

    def _limit_mean_step(self, population: LinearPopulation) -> LinearPopulation:
        """Return `population` after `limit_growth_step` of its mean, from which new subjects start."""
        current, proposed = (np.matvec(each.basis, each.mean)[None] for each in (self.population, population))
        limited = limit_growth_step(current, proposed, self.filter.delays, self.filter.series)
        if np.array_equal(limited, proposed):
            return population
        return attrs.evolve(population, mean=np.matvec(np.linalg.pinv(population.basis), limited[0]))

    @property
    def _is_persistent(self) -> NDArray[np.bool_]:
        return np.asarray((self.arrays["common_slopes"] > 0) | self.population.unit_root_columns.any(1))

    @property
    def _min_search_rounds(self) -> int:
        return _UNIT_ROOT_ROUND + 3 if self._is_persistent.any() else MIN_SEARCH_ROUNDS

    def _revise_trends(self, population: LinearPopulation, round_index: int) -> LinearPopulation:
        """Make the slopes of persistent channels common, and later return `population` with their unit roots."""
        common_slopes = self.arrays["common_slopes"]
        arguments = population, self.filter.delays, float(self.filter.series.lengths.mean())
        if round_index == _PERSISTENCE_ROUND:
            common_slopes[:] = self.is_free[:, SLOPE] & find_persistent_channels(*arguments)
        if round_index != _UNIT_ROOT_ROUND:
            return population
        has_unit_root = (common_slopes > 0) & find_unit_roots(*arguments)
        common_slopes[has_unit_root] = 0
        return attrs.evolve(
            population, unit_root_columns=1.0 * list_own_columns(*arguments[:2]) * has_unit_root[:, None]
        )

    def _encode_population(self) -> Weights:
        """Return the shared parameters. Raise OptionError if the hierarchizer cannot represent random effects."""
        model = self.model
        population = self.population
        mean = np.matvec(population.basis, population.mean)[:, :SLOPE] - model.initial["model/W"].numpy()
        std = np.sqrt(np.matvec(population.basis**2, population.variance)[:, :SLOPE]).clip(_MIN_CODE_STD)
        loadings = torch.zeros(max(model.code_size - mean.size, 0), mean.size)
        mean_entries, std_entries = (torch.tensor(array.ravel(), dtype=torch.float32) for array in (mean, std))
        encoded = model.config.hier.encode_random_effects(mean_entries, std_entries, loadings)
        if encoded is None:
            raise OptionError("The trainer LinearKalman needs random effects.", fix="use hier='random-effects'.")
        return add_prefix("hier", encoded)

    def get_solution(self) -> LinearSolution:
        shared = self._encode_population()
        parameters = LinearParameters(*(array.copy() for array in attrs.astuple(self.parameters, recurse=False)))
        shares = parameters.compute_noise_shares() * parameters.noise_variance[:, None]
        codes = encode_weights(attrs.evolve(self.model, shared=shared), parameters.coefficients[..., :SLOPE])
        return LinearSolution(
            shared=shared,
            codes=torch.from_numpy(codes),
            noise=NoiseVariances(shares[:, 0], shares[:, 1]),
            weight_indices=np.zeros(0, np.int64),
            mean=np.zeros(0),
            covariance=np.zeros((0, 0)),
            has_converged=bool(self.schedule[_Schedule.LOSS_CHANGE] < 30 * TOLERANCE),
            process_noise_share=float(parameters.compute_noise_shares()[:, 0].mean()),
            parameters=parameters,
            population=self.population,
            link=None if self.filter.site_builder is None else self.filter.site_builder.link,
        )


def _name_arrays(population: LinearPopulation, parameters: LinearParameters) -> dict[str, FloatArray]:
    """Return the arrays of both under the names that a checkpoint stores."""
    return {
        "basis": population.basis,
        "mean": population.mean,
        "mean_error": population.mean_error,
        "variance": population.variance,
        "typical_noise": population.noise_covariance,
        "noise_weights": population.noise_weights,
        "unit_root_columns": population.unit_root_columns,
        "coefficients": parameters.coefficients,
        "noise": parameters.noise_covariance,
    }


@np.errstate(all="ignore")
def _summarise_fit(output: LinearFilterOutput) -> RoundResult:
    residuals = output.compute_residuals()
    log_rmse = np.log(residuals.estimate_variances(residuals.median_mse)).mean() / 2
    return RoundResult(float(np.nan_to_num(output.compute_mean_loss(), nan=1e30, posinf=1e30)), float(log_rmse))
