"""Candidate fits of the latent read-out estimator, and their scores on held-out trials."""

from collections.abc import Callable, Sequence
from functools import cached_property

import attrs
import numpy as np
from scipy.ndimage import gaussian_filter1d

from hdsr_core.errors import FitError
from hdsr_core.filtering.latent.series import ChannelBlock, LatentSeries
from hdsr_core.filtering.latent.sites import compute_constant_log_likelihood
from hdsr_core.filtering.latent.smoother import LatentSmoother, StatePosterior
from hdsr_core.interfaces.latent import BasisModel
from hdsr_core.modeling.fitted_model import EQUIVALENCE_MARGIN, HoldoutResult
from hdsr_core.training.latent.initialization import compute_locked_path, initialize_readouts, initialize_states
from hdsr_core.training.latent.solver import VariationalSolver
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_CANDIDATE_STEPS = 8192
CANDIDATE_ROUND_COUNT = 14

_TRAINING, _VALIDATION, _TEST, _UNUSED = range(4)
_TRIAL_ROLES = np.array([_TRAINING, _TRAINING, _VALIDATION, _TRAINING, _TRAINING, _TEST, _TRAINING])
_MIN_STEPS = 20
_MIN_EXCERPT_STEPS = 50
_HISTORY_DECAYS = (0.0, 0.5, 0.85, 0.97)
_BASELINE_NAME = "a regression on each channel's recent values and trial average"
_UNCERTAINTY_BLOCK_COUNT = 20
_MAX_DISPERSION = 1.15
_MAX_SQUARED_RESIDUAL = 100.0


@attrs.frozen(eq=False)
class LatentSplit:
    """Training, validation and test steps of `series`: whole trials, or else excerpts of a subject's series."""

    series: LatentSeries
    pooling: str | None

    @cached_property
    def _groups(self) -> list[slice]:
        """The ranges of steps that are split separately: all, if whole subjects can be held out, or each subject's."""
        holds_out_subjects = self.pooling == "full" and len(self.series.subject_steps) >= len(_TRIAL_ROLES)
        return [slice(0, self.series.step_count)] if holds_out_subjects else self.series.subject_steps

    @property
    def keeps_trials_whole(self) -> bool:
        return all(self.series.reset_mask[steps].sum() >= len(_TRIAL_ROLES) for steps in self._groups)

    @cached_property
    def _roles(self) -> IntArray:
        series = self.series
        period = len(_TRIAL_ROLES)
        roles = np.empty(series.step_count, np.int64)
        kept_fraction = min(MAX_CANDIDATE_STEPS / series.step_count * period / (period - 2), 1)
        for steps in self._groups:
            units = series.trial_indices[steps] - series.trial_indices[steps.start]
            if units[-1] + 1 < period:  # interleaved excerpts, since the end of a recording may differ from the rest
                cycle_count = max(len(units) // (period * _MIN_EXCERPT_STEPS), 1)
                units = np.arange(len(units)) * (period * cycle_count) // len(units)
            cycles, positions = np.divmod(units, period)
            is_kept = np.floor(cycles * kept_fraction) > np.floor((cycles - 1) * kept_fraction)  # evenly spaced
            roles[steps] = np.where(is_kept | (_TRIAL_ROLES[positions] != _TRAINING), _TRIAL_ROLES[positions], _UNUSED)
        return roles

    @cached_property
    def parts(self) -> list[LatentSeries]:
        """The training, the validation and the test steps."""
        return [self.series.select_steps(self._roles == role) for role in (_TRAINING, _VALIDATION, _TEST)]

    @property
    def has_enough_steps(self) -> bool:
        return all(part.step_count >= _MIN_STEPS and part.value_count >= _MIN_STEPS for part in self.parts)

    def is_time_locked(self, seed: int) -> bool:
        """Return whether the trial average of the leading principal components exceeds chance."""
        series = self.series
        readouts = initialize_readouts(series, 2)
        states = initialize_states(series, readouts, series.row_channels, np.random.default_rng(seed))
        return any(len(compute_locked_path(states[block.steps], series.phases[block.steps])) for block in series.blocks)

    def fit_candidate(
        self, model: BasisModel, drive_count: int, seed: int, on_round: Callable[[], object]
    ) -> LatentCandidate:
        """Return a short fit to the training steps."""
        training = self.parts[_TRAINING]
        shares_channels = self.pooling != "none"
        drive_limit = min(drive_count, len(training.trial_starts))
        try:
            solver = VariationalSolver(
                model, training, shares_channels=shares_channels, drive_count=drive_limit, seed=seed
            )
            for remaining_count in range(CANDIDATE_ROUND_COUNT, 0, -1):
                result = solver.run_round(remaining_count)
                on_round()
        except np.linalg.LinAlgError as error:
            raise FitError(
                f"Training failed: {error}", fix="declare another `likelihood`, or use trainer='gtf'."
            ) from error
        return LatentCandidate(self, model, drive_count, solver, -result.loss * training.value_count)

    def predict_baseline(self, block_index: int) -> FloatArray:
        """Return the baseline's one-step predictions of a block's test values, with coefficients for all channels."""
        training, test = self.parts[_TRAINING], self.parts[_TEST]
        block = training.blocks[block_index]
        is_observed = ~np.isnan(block.values)
        counts = is_observed.sum(0).clip(1)
        mean = np.nansum(block.values, 0) / counts
        std = np.sqrt(np.nansum((block.values - mean) ** 2, 0) / counts) + 1e-30
        scores = np.nan_to_num((block.values - mean) / std)
        phases = training.phases[block.steps]
        sums = np.zeros((self.series.phases.max() + 1, scores.shape[1] + 1))
        np.add.at(sums, phases, np.column_stack([scores, np.ones(len(scores))]))
        averages = gaussian_filter1d(sums[:, :-1] / sums[:, -1:].clip(1), 2.0, 0) * (sums[:, -1:] >= 8)

        def list_regressors(series: LatentSeries, own: ChannelBlock) -> list[FloatArray]:
            from scipy.signal import lfilter  # it imports scipy.stats, which would delay every other fit

            trials = np.split(
                np.nan_to_num((own.values - mean) / std), np.flatnonzero(series.reset_mask[own.steps])[1:]
            )
            filters = [([0, 1 - decay], [1, -decay]) for decay in _HISTORY_DECAYS]
            histories = [np.concatenate([lfilter(*each, trial, axis=0) for trial in trials]) for each in filters]
            return [*histories, averages[series.phases[own.steps]]]

        validation = self.parts[_VALIDATION]
        held_out = validation.blocks[block_index]
        if not held_out.values.size:
            return np.broadcast_to(mean, test.blocks[block_index].values.shape)
        is_scored = ~np.isnan(held_out.values) & (std > 1e-30)
        design = np.column_stack([regressor[is_scored] for regressor in list_regressors(validation, held_out)])
        coefficients = np.linalg.lstsq(design, ((held_out.values - mean) / std)[is_scored])[0]
        return np.asarray(mean + std * np.tensordot(coefficients, list_regressors(test, test.blocks[block_index]), 1))


@attrs.frozen(eq=False)
class LatentCandidate:
    """A completed short fit to the training steps of `split`."""

    split: LatentSplit
    model: BasisModel
    drive_count: int
    solver: VariationalSolver
    training_bound: float

    @cached_property
    def score(self) -> float:
        """The evidence lower bound of the validation steps."""
        smoother = self._create_smoother(_VALIDATION)
        bound = float(smoother.compute_bounds(self.solver.readouts, smoother.run(self.solver.readouts)).sum())
        return bound if np.isfinite(bound) else -np.inf

    @cached_property
    def gain(self) -> float:
        """The excess of `score` over the log-likelihood of constant predictors, and at least 0."""
        validation = self.split.parts[_VALIDATION]
        return max(
            self.score - compute_constant_log_likelihood(validation, initialize_readouts(self.solver.series, 0)), 0
        )

    @property
    def information_score(self) -> float:
        """`score` plus Akaike's estimate from the training steps, which tells small models apart with less data."""
        return self.score + self.training_bound - self.solver.dynamics.weights.size

    @property
    def has_heavy_tails(self) -> bool:
        """Whether the training values are overdispersed, or continuous ones include outliers."""
        dispersions, has_outliers = [], False
        arrays = self.solver.arrays
        for block in self.solver.series.blocks:
            if block.values.size:
                own = self.solver.readouts.select_rows(block.rows)
                predictors = own.compute_predictors(arrays["means"][block.steps], arrays["covariances"][block.steps])[0]
                mean, variance = block.likelihoods.compute_moments(predictors, own.parameters)
                squares = np.nan_to_num((block.values - mean) ** 2 / (variance + 1e-30))
                dispersions.append(squares.sum(0) / (~np.isnan(block.values)).sum(0).clip(1))
                is_continuous = [not each.support.step for each in block.likelihoods.likelihoods]
                has_outliers |= bool((squares[:, is_continuous] > _MAX_SQUARED_RESIDUAL).any())
        return has_outliers or bool(np.quantile(np.concatenate(dispersions), 0.75) > _MAX_DISPERSION)

    @cached_property
    def _test_posterior(self) -> StatePosterior:
        return self._create_smoother(_TEST).run(self.solver.readouts, smooths=False)

    def compare_with_baseline(self, candidates: Sequence[LatentCandidate]) -> HoldoutResult | None:
        """Return the one-step test errors, and the gain from nonlinearity if `candidates` include both kinds."""
        test, posterior = self.split.parts[_TEST], self._test_posterior
        sums = np.zeros((4, test.step_count))  # the model's and the baseline's squared errors, the noise, the count
        for index, block in enumerate(test.blocks):
            training_values = self.solver.series.blocks[index].values
            if not (block.values.size and training_values.size):
                continue
            own = self.solver.readouts.select_rows(block.rows)
            predictors = own.compute_predictors(
                posterior.predicted_means[block.steps], posterior.extra_covariances[block.steps]
            )
            predicted = block.likelihoods.compute_expected_value(*predictors, own.parameters)
            noise = block.likelihoods.compute_moments(predictors[0], own.parameters)[1]
            variances = np.ma.masked_invalid(training_values).var(0).filled(0)
            is_scored = ~np.isnan(block.values) & (variances > 0)
            terms = (
                (block.values - predicted) ** 2,
                (block.values - self.split.predict_baseline(index)) ** 2,
                noise,
                variances,
            )
            sums[:, block.steps] = [
                np.where(is_scored, term / np.where(variances > 0, variances, 1), 0).sum(1) for term in terms
            ]
        error, baseline_error, noise, count = sums.sum(1)
        if not (count and baseline_error and np.isfinite(error)):
            return None
        result = HoldoutResult(
            error=float(error / count),
            baseline_error=float(baseline_error / count),
            uncertainty=_compute_sum_error(sums[0] - sums[1]) / float(count),
            baseline=_BASELINE_NAME,
            samples=round(count),
            equivalence_margin=float(EQUIVALENCE_MARGIN * np.clip(1 - noise / baseline_error, 0.05, 1)),
        )
        peers = [each for each in candidates if each.model.latent == self.model.latent]
        linear, nonlinear = ([each for each in peers if each.model.is_linear == kind] for kind in (True, False))
        if not (linear and nonlinear):
            return result
        bounds = [max(group, key=lambda each: each.score)._compute_test_bounds() for group in (linear, nonlinear)]
        # For Gaussian innovations of the latent coordinates, this is the difference in log MSE.
        gains = 2 * (bounds[1] - bounds[0]) / (test.step_count * (self.model.latent or 1))
        return attrs.evolve(
            result, nonlinear_gain=float(gains.sum()), nonlinear_gain_uncertainty=_compute_sum_error(gains)
        )

    def _compute_test_bounds(self) -> FloatArray:
        return self._create_smoother(_TEST).compute_bounds(self.solver.readouts, self._test_posterior)

    def _create_smoother(self, role: int) -> LatentSmoother:
        return LatentSmoother(self.model, self.solver.dynamics, self.split.parts[role])


def _compute_sum_error(terms: FloatArray) -> float:
    """Return the standard error of the sum of `terms`, (steps,), from the sums of consecutive blocks."""
    sums = [block.sum() for block in np.array_split(terms, _UNCERTAINTY_BLOCK_COUNT)]
    return float(np.std(sums, ddof=1) * _UNCERTAINTY_BLOCK_COUNT**0.5)
