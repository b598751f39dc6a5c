"""The rounds of the Kalman trainer: a Gauss-Newton step of the weights, then an update of the noise.

The weights are admitted in stages. A stage ends when the marginal likelihood has settled, and no further one begins
once the data are explained without process noise. A few last rounds prune, and then undo the shrinkage of what is left.
"""

import enum

import attrs
import numpy as np

from hdsr_core import KalmanFilter, NoiseVariances, RoundResult, Solution, Solver
from hdsr_core.filtering.kalman.filter import FilterStatistics
from hdsr_core.filtering.kalman.noise import clip_noise, compute_process_noise_share, scale_noise, update_cohort_noise
from hdsr_core.modeling.empirical_bayes import Quadratics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.state_space_results import StateSpaceResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_plugins.trainers.kalman.hierarchy import Hierarchy
from hdsr_plugins.trainers.kalman.observation_noise import (
    ABSENT_RATIO,
    admit_observation_noise,
    constrain_observation_variance,
)

MIN_STAGE_ROUNDS = 3
MAX_STAGE_ROUNDS = 14
FINAL_ROUND_COUNT = 4

TOLERANCE = 1e-3
"""A stage has settled when the negative log marginal likelihood changes by less than this per value."""

STOCHASTIC_TOLERANCE = 1e-4
"""The same for a noise-driven process, whose likelihood is far flatter."""

CONVERGENCE_TOLERANCE = 1e-2
"""A fit has converged if its last pruning round changes that by less than this or `_MIN_DETECTABLE_CHANGE`."""

_MIN_DETECTABLE_CHANGE = 20.0

MAX_EXACT_SHARE = 5e-3
"""With less process noise than this (see `Solution.process_noise_share`), a larger basis has nothing to explain.
The limit rises for coarse samples, where process noise also covers the error of the filter's linearisation."""

EXACT_SIGNIFICANCE_FACTOR = 3.5
"""The true terms of an exact model are far from chance, so its last rounds multiply `significance` by this."""

MAX_SEARCH_NOISE_RATIO = 6.0
"""Until the last round of a deterministic fit, the limit on a channel's process over observation variance. Beyond it
the likelihood is flat in that ratio, so a filter that had gone there under a poor model would not come back."""

MAX_HIDDEN_NOISE_RATIO = 1e-3
"""The limit on a hidden coordinate's process variance over the channels'. With more, it would absorb the errors of the
field, and the weights would converge slowly. With this, it is a function of the channels' past."""

_MAX_TIME_SCALE_STEP = 0.2
_MAX_EVIDENCE = 1e30
_SLACK_PER_VALUE = 5e-3
_MAX_PRIOR_COST_PER_VALUE = 5e-2
_BACKTRACKING_FACTORS = (0.35, 0.35, 0.35, 0.0)


class _Schedule(enum.IntEnum):
    """The entries of the array "schedule"."""

    STAGE = 0
    STAGE_ROUNDS = 1
    FINAL_ROUNDS = 2
    EVIDENCE = 3
    EVIDENCE_CHANGE = 4
    PROCESS_NOISE_SHARE = 5
    EVIDENCE_BEFORE_STAGE = 6


class GaussNewtonSolver(Solver):
    """Fits `hierarchy` to the series of `kalman_filter`. For `significance`, see `Kalman`."""

    def __init__(self, kalman_filter: KalmanFilter, hierarchy: Hierarchy, significance: float) -> None:
        self.kalman_filter = kalman_filter
        self.hierarchy = hierarchy
        self.significance = significance
        self.schedule = np.zeros(len(_Schedule))
        self.schedule[[_Schedule.PROCESS_NOISE_SHARE, _Schedule.EVIDENCE_CHANGE]] = 1
        noise = _initialize_noise(kalman_filter)
        self.arrays = hierarchy.arrays | {
            "process_variance": noise.process,
            "observation_variance": noise.observation,
            "schedule": self.schedule,
        }
        self.correlation = noise.correlation
        self.is_stochastic = not kalman_filter.weights.model.problem.deterministic
        if self.is_stochastic:
            self.arrays["process_correlation"] = self.correlation
        series = kalman_filter.series
        self.value_count = max(int((~np.isnan(series.values[series.loss_mask])).sum()), 1)
        ranges = kalman_filter.weights.model.problem.ranges
        increment = 0.0 if ranges is None else float(ranges.increments.max())
        self.max_exact_share = MAX_EXACT_SHARE * max(1, 2 * increment**2)
        hierarchy.admit_stage(hierarchy.stages[0])

    @property
    def noise(self) -> NoiseVariances:
        variances = (self.arrays["process_variance"], self.arrays["observation_variance"])
        return clip_noise(NoiseVariances(*variances, self.correlation.copy()))

    @property
    def is_exact(self) -> bool:
        return bool(self.schedule[_Schedule.PROCESS_NOISE_SHARE] < self.max_exact_share)

    def initialize_subjects(self, results: SubjectResults) -> None:
        """Start at the subjects' weights and noise, in the last stage that they use."""
        assert isinstance(results, StateSpaceResults)
        self.hierarchy.initialize_codes(results.code)
        stages = self.hierarchy.stages
        last_stage = self.kalman_filter.weights.stages[self.arrays["departures"].any(0)].max(initial=stages[0])
        self.schedule[_Schedule.STAGE] = np.searchsorted(stages, last_stage, "right") - 1
        self.schedule[_Schedule.EVIDENCE_BEFORE_STAGE] = _MAX_EVIDENCE  # that stage has earned its weights before
        self.hierarchy.admit_stage(stages[int(self.schedule[_Schedule.STAGE])])
        self.arrays["process_variance"][:] = results.process_variance
        self.arrays["observation_variance"][:] = results.observation_variance
        self.correlation[:] = results.noise.correlation

    def validate_arrays(self) -> None:
        for name, array in self.arrays.items():
            if name.endswith("variance") and (array < 0).any():
                raise ValueError(f"the values of {name!r} must not be negative")
        if not (np.linalg.eigvalsh(self.correlation) > 0).all():
            raise ValueError("the correlation of the process noise must be positive definite")
        if self.schedule[_Schedule.STAGE] not in range(len(self.hierarchy.stages)):
            raise ValueError(f"the stage must be an integer below {len(self.hierarchy.stages)}")

    def measure_fit(self) -> RoundResult:
        return self._summarise_fit(self.kalman_filter.run(self.arrays["departures"], self.noise, scores=False))

    def run_round(self, remaining_count: int) -> RoundResult | None:
        schedule = self.schedule
        if schedule[_Schedule.FINAL_ROUNDS] >= FINAL_ROUND_COUNT:
            return None
        is_first = schedule[_Schedule.STAGE] == schedule[_Schedule.STAGE_ROUNDS] == 0
        is_out_of_rounds = remaining_count <= FINAL_ROUND_COUNT and not is_first
        if not (schedule[_Schedule.FINAL_ROUNDS] or is_out_of_rounds) and self._continue_search():
            schedule[_Schedule.STAGE_ROUNDS] += 1
            return self._take_step(self.significance, 0 if is_first else 2, is_last=False)
        schedule[_Schedule.FINAL_ROUNDS] += 1
        if schedule[_Schedule.FINAL_ROUNDS] == FINAL_ROUND_COUNT or remaining_count == 1:
            return self._take_step(0.0, 2, is_last=True)
        return self._take_step(
            self.significance * (EXACT_SIGNIFICANCE_FACTOR if self.is_exact else 1), 5, is_last=False
        )

    def _continue_search(self) -> bool:
        """Admit the next stage if the current one has ended. Return False if the search for terms is over."""
        schedule = self.schedule
        round_count = schedule[_Schedule.STAGE_ROUNDS]
        tolerance = STOCHASTIC_TOLERANCE if self.is_stochastic else TOLERANCE
        has_settled = round_count >= MIN_STAGE_ROUNDS and schedule[_Schedule.EVIDENCE_CHANGE] < tolerance
        if not has_settled and round_count < MAX_STAGE_ROUNDS:
            return True
        if self.is_stochastic and (
            noise := admit_observation_noise(self.kalman_filter, self.arrays["departures"], self.noise)
        ):
            self._store_noise(noise)
            schedule[_Schedule.STAGE_ROUNDS] = 1
            return True
        stage, *later_stages = self.hierarchy.stages[int(schedule[_Schedule.STAGE]) :]
        gain = schedule[_Schedule.EVIDENCE_BEFORE_STAGE] - schedule[_Schedule.EVIDENCE]
        if schedule[_Schedule.STAGE] and gain < TOLERANCE:
            self.hierarchy.reject_stage(stage)
        if self.is_exact or not later_stages:
            return not has_settled and round_count < 2 * MAX_STAGE_ROUNDS
        self.hierarchy.admit_stage(later_stages[0])
        schedule[_Schedule.EVIDENCE_BEFORE_STAGE] = schedule[_Schedule.EVIDENCE]
        schedule[_Schedule.STAGE] += 1
        schedule[_Schedule.STAGE_ROUNDS] = 0
        return True

    def _build_quadratics(self) -> tuple[Quadratics, FilterStatistics]:
        departures = self.arrays["departures"]
        indices = self.hierarchy.select_indices()
        statistics = self.kalman_filter.run(departures, self.noise, indices, scores=False)
        is_usable = np.isfinite(statistics.hessians).all((1, 2)) & np.isfinite(statistics.gradients).all(1)
        statistics.hessians[~is_usable] = 0  # a subject whose filter diverges follows the others
        statistics.gradients[~is_usable] = 0
        targets = statistics.gradients + np.matvec(statistics.hessians, departures[:, indices])
        return Quadratics(indices=indices, hessians=statistics.hessians, targets=targets), statistics

    def _take_step(self, significance: float, iteration_count: int, *, is_last: bool) -> RoundResult:
        quadratics, before = self._build_quadratics()
        if self.schedule[_Schedule.FINAL_ROUNDS] > 1:
            self.hierarchy.prune_chance_terms(quadratics)
        complexity = self.hierarchy.propose_departures(quadratics, significance, iteration_count)
        self._refit_time_scales(quadratics.indices)
        fractions, statistics = self._search_line(quadratics, before)
        self.hierarchy.accept_proposal(fractions)

        noise = self.noise
        evidence = np.nan_to_num((statistics.loss.sum() + complexity) / self.value_count, posinf=_MAX_EVIDENCE)
        if not is_last:  # the last round changes the priors, which says nothing about convergence
            self.schedule[_Schedule.EVIDENCE_CHANGE] = abs(evidence - self.schedule[_Schedule.EVIDENCE])
        self.schedule[_Schedule.EVIDENCE] = evidence
        if np.isfinite(statistics.loss).all():
            self.schedule[_Schedule.PROCESS_NOISE_SHARE] = compute_process_noise_share(noise, statistics)
            noise = update_cohort_noise(self.kalman_filter, self.arrays["departures"], noise, statistics)
        else:
            noise = scale_noise(noise, 10.0, 1.0)
        noise = _limit_hidden_noise(noise, self.kalman_filter.weights.model)
        observation = noise.observation
        if self.is_stochastic:
            observation = constrain_observation_variance(noise, self.noise)
        elif not is_last:
            observation = np.maximum(observation, noise.process[:, : observation.shape[1]] / MAX_SEARCH_NOISE_RATIO)
        self._store_noise(attrs.evolve(noise, observation=observation))
        return self._summarise_fit(statistics)

    def _refit_time_scales(self, indices: IntArray) -> None:
        """Take a Gauss-Newton step in the proposal's time scales alone, if they are among `indices`.

        They multiply the other weights. The product of two steps would put a long, regular series out of phase.
        """
        indices = indices[self.kalman_filter.weights.is_time_scale[indices]]
        if len(indices):
            proposal = self.hierarchy.get_proposal(np.ones(len(self.kalman_filter.series)))
            statistics = self.kalman_filter.run(proposal, self.noise, indices, scores=False)
            with np.errstate(all="ignore"):
                steps = np.nan_to_num(statistics.gradients / (statistics.hessians[:, 0] + 1))
            self.hierarchy.shift_proposal(indices, steps.clip(-_MAX_TIME_SCALE_STEP, _MAX_TIME_SCALE_STEP))

    def _store_noise(self, noise: NoiseVariances) -> None:
        self.arrays["process_variance"][:] = noise.process
        self.arrays["observation_variance"][:] = noise.observation
        self.correlation[:] = noise.correlation

    def _search_line(self, quadratics: Quadratics, before: FilterStatistics) -> tuple[FloatArray, FilterStatistics]:
        """Return the fraction of the proposed step that each subject takes, and the statistics there.

        The priors may cost some likelihood, so a step is shortened only where it is far worse than predicted.
        """
        fractions = np.ones(len(before.loss))
        departures = self.hierarchy.get_proposal(fractions)
        predicted_change = quadratics.evaluate(departures) - quadratics.evaluate(self.arrays["departures"])
        counts = before.counts.sum(1)
        prior_cost = np.clip(2 * predicted_change, 0, _MAX_PRIOR_COST_PER_VALUE * counts + _MIN_DETECTABLE_CHANGE)
        limits = before.loss + prior_cost + _SLACK_PER_VALUE * counts + 2
        statistics = self.kalman_filter.run(departures, self.noise)
        for factor in _BACKTRACKING_FACTORS:
            is_worse = ~(statistics.loss < limits)
            if not is_worse.any():
                break
            fractions[is_worse] *= factor
            statistics = self.kalman_filter.run(self.hierarchy.get_proposal(fractions), self.noise)
        return fractions, statistics

    def _summarise_fit(self, statistics: FilterStatistics) -> RoundResult:
        residuals = statistics.residuals
        log_rmse = np.log(residuals.estimate_variances(residuals.median_mse)).mean() / 2
        return RoundResult(float(statistics.loss.sum() / self.value_count), float(log_rmse))

    def get_solution(self) -> Solution:
        quadratics, _ = self._build_quadratics()
        mean, covariance = self.hierarchy.estimate_population(quadratics)
        shared, codes = self.hierarchy.get_parameters()
        tolerance = max(CONVERGENCE_TOLERANCE, _MIN_DETECTABLE_CHANGE / self.value_count)
        return Solution(
            shared=shared,
            codes=codes,
            noise=self.noise,
            weight_indices=quadratics.indices,
            mean=mean,
            covariance=covariance,
            has_converged=bool(self.schedule[_Schedule.EVIDENCE_CHANGE] < tolerance),
            process_noise_share=float(self.schedule[_Schedule.PROCESS_NOISE_SHARE]),
        )


def _initialize_noise(kalman_filter: KalmanFilter) -> NoiseVariances:
    """Return process noise as large as the data's increments, so that even a model without dynamics follows them."""
    problem = kalman_filter.weights.model.problem
    process = np.full((len(kalman_filter.series), problem.latent), problem.step**2)
    if problem.ranges is not None:
        process[:, : problem.channels] = problem.ranges.increments.numpy() ** 2
    ratio = 1 / 4 if problem.deterministic else ABSENT_RATIO
    return _limit_hidden_noise(
        clip_noise(NoiseVariances(process, ratio * process[:, : problem.channels])), kalman_filter.weights.model
    )


def _limit_hidden_noise(noise: NoiseVariances, model: HierarchicalModel) -> NoiseVariances:
    """Return `noise` with the hidden coordinates within `MAX_HIDDEN_NOISE_RATIO`, if they are filters."""
    problem = model.problem
    if not model.config.model.has_hidden_filters:
        return noise
    factors = np.ones_like(noise.process)
    limits = MAX_HIDDEN_NOISE_RATIO * noise.process[:, : problem.channels].mean(1, keepdims=True)
    factors[:, problem.channels :] = np.minimum(limits / noise.process[:, problem.channels :], 1)
    return scale_noise(noise, factors, 1.0)
