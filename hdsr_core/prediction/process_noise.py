"""The noise of simulated trajectories, for generation, forecasts and the analyses."""

import abc
import math

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.linear_parameters import DRIFT, SLOPE
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.modeling.noise_correlation import DenseCorrelation
from hdsr_core.modeling.state_space_results import StateSpaceResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray


@attrs.frozen(eq=False)
class NoiseSource(abc.ABC):
    """Turns standard normal draws into the noise of the subjects of `fitted`."""

    fitted: FittedModel

    @abc.abstractmethod
    def get_draw_shape(self, step_count: int) -> tuple[int, int]:
        """Return the shape, (time, size), of the draws for one trajectory of `step_count` steps."""

    def correlate_draws(self, draws: FloatArray) -> FloatArray:
        """Return the independent `draws`, (..., size), with the correlation that subjects share; by default none."""
        return draws

    @abc.abstractmethod
    def scale_draws(
        self, rows: Rows, results: SubjectResults, draws: Tensor, *, is_forecast: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the noise that moves the state before each step, and the noise that is added to its prediction.

        Args:
            draws: (rows or a divisor of it, time, size, lanes), correlated. They are repeated for further rows.
            is_forecast: Whether the noise also stands for the uncertainty of the state.

        Returns:
            (rows, steps, forced, lanes) and (rows, steps, channels, lanes).
        """

    def build_initial_states(self, results: SubjectResults, draws: Tensor | None, *, is_forecast: bool) -> Tensor:
        """Return the states before the first step, (rows, state size, lanes). For the arguments, see `scale_draws`."""
        return to_float32_tensor(results.final_state)[..., None].expand(-1, -1, 1 if draws is None else draws.shape[3])

    def compute_baselines(self, results: SubjectResults, step_count: int, *, is_forecast: bool) -> Tensor | None:
        """Return what is added to the channels even without noise, (rows, steps, channels, 1), or None."""
        return None

    def restart_baselines(self, results: SubjectResults, samples: FloatArray) -> SubjectResults:
        """Return `results` with the baselines at the first `samples` of a recording, (rows, model channels)."""
        return results

    def limit_states(self, state_bound: Tensor) -> Tensor:
        """Return the bound past which a state is reset, (rows,), given that of teacher forcing."""
        return state_bound

    def sample_draws(
        self,
        results: SubjectResults,
        step_count: int,
        rng: np.random.Generator,
        *,
        common: bool = False,
        lane_count: int = 1,
    ) -> Tensor:
        """Return unit-variance draws, (subjects, time, size, lanes), with the fitted correlation and burstiness.

        Args:
            common: Whether all subjects get the same draws, so that none depends on which others are simulated.
        """
        shape = (lane_count, 1 if common else len(results), *self.get_draw_shape(step_count))
        draws = torch.from_numpy(self.correlate_draws(rng.standard_normal(shape, np.float32)))
        if self.fitted.model.dynamics.noise.drives_state:
            log_std = to_float32_tensor(np.sqrt(2 * results.burstiness))[:, None, None]
            draws = draws * (to_float32_tensor(rng.standard_normal((*shape[:3], 1))) - log_std).mul_(log_std).exp_()
        return draws.movedim(0, 3).contiguous().expand(len(results), -1, -1, -1)


@attrs.frozen(eq=False)
class InnovationNoise(NoiseSource):
    """The noise of teacher forcing: one innovation is added to the prediction, and moves the state by the gain."""

    def get_draw_shape(self, step_count: int) -> tuple[int, int]:
        return step_count, self.fitted.model.problem.channels

    def correlate_draws(self, draws: FloatArray) -> FloatArray:
        return self.fitted.population.noise_correlation.correlate(draws)

    def scale_draws(
        self, rows: Rows, results: SubjectResults, draws: Tensor, *, is_forecast: bool
    ) -> tuple[Tensor, Tensor]:
        innovations = _scale_rows(draws, results.variance)
        # The correction before a step responds to the innovation of the step before, so the first one is zero.
        encoded = rows.obs.encode(rows.w_obs, innovations[:, :-1], None)
        gains = to_float32_tensor(results.gain if is_forecast else results.gain * results.has_process_noise)
        return (encoded - encoded[:, :1]).nan_to_num_().mul_(gains[:, None, None, None]), innovations[:, 1:]


@attrs.frozen(eq=False)
class StateSpaceNoise(NoiseSource):
    """Correlated process noise, and observation noise. The draws of time 0 perturb the initial state of a forecast."""

    def get_draw_shape(self, step_count: int) -> tuple[int, int]:
        return 1 + step_count, self.fitted.model.problem.latent + self.fitted.model.problem.channels

    def scale_draws(
        self, rows: Rows, results: SubjectResults, draws: Tensor, *, is_forecast: bool
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(results, StateSpaceResults)
        latent = rows.problem.latent
        noise = _scale_rows(draws[:, 1:], np.hstack([results.process_variance, results.observation_variance]))
        if (results.process_correlation != np.eye(latent)).any():
            standardised_factors = results.noise.process_factor / np.sqrt(results.process_variance)[:, None]
            noise[:, :, :latent] = to_float32_tensor(standardised_factors)[:, None] @ noise[:, :, :latent]
        if is_forecast:
            factors = to_float32_tensor(results.final_state_factor).view(-1, len(draws), latent, latent)
            noise[:, 0, :latent] = (factors @ draws[:, 0, :latent]).flatten(0, 1)
        return noise[:, :-1, :latent], noise[:, 1:, : rows.problem.channels] + noise[:, 1:, latent:]


@attrs.frozen(eq=False)
class LinearNoise(NoiseSource):
    """The noise and the baseline of the linear state-space model; see `LinearParameters`.

    The draws of the first times perturb a forecast's initial state, slope and noise size. In a forecast, drift is a
    random walk. In a free run it reverts to the subject's mean, and so keeps the range that it had in the recording.
    """

    @property
    def _leading_count(self) -> int:
        model = self.fitted.model
        return 1 + math.ceil(model.state_size / (3 * model.problem.channels))

    def get_draw_shape(self, step_count: int) -> tuple[int, int]:
        return self._leading_count + step_count, 3 * self.fitted.model.problem.channels

    def _get_leading_draws(self, results: LinearResults, draws: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the errors, each (rows, size, lanes), of the final state and baseline, the slope and the noise."""
        leading = draws[:, : self._leading_count].flatten(1, 2).repeat(len(results) // len(draws), 1, 1)
        channel_count = results.baseline.shape[1]
        factors = to_float32_tensor(results.final_state_factor)
        assert self.fitted.linear_population is not None
        slope_errors = results.effect_errors[..., SLOPE] * self.fitted.linear_population.basis[:, SLOPE, SLOPE]
        slope_errors = slope_errors * np.sqrt(results.noise.noise_variance)
        return (
            factors @ leading[:, : factors.shape[1]],
            to_float32_tensor(slope_errors)[..., None] * leading[:, -2 * channel_count : -channel_count],
            to_float32_tensor(results.noise_errors)[..., None] * leading[:, -channel_count:],
        )

    def build_initial_states(self, results: SubjectResults, draws: Tensor | None, *, is_forecast: bool) -> Tensor:
        assert isinstance(results, LinearResults)
        states = super().build_initial_states(results, draws, is_forecast=is_forecast)
        if draws is None or not is_forecast:
            return states
        return states + self._get_leading_draws(results, draws)[0][:, : states.shape[1]]

    def compute_baselines(self, results: SubjectResults, step_count: int, *, is_forecast: bool) -> Tensor:
        assert isinstance(results, LinearResults)
        steps = np.arange(1, step_count + 1)[:, None]
        baselines = results.baseline[:, None] + steps * results.noise.slopes[:, None]
        if not is_forecast:
            means = np.tile((results.mean - results.offset) / results.scale, self.fitted.preprocessor.options.embed)
            baselines += (means - results.baseline)[:, None] * (1 - _compute_persistence(results)[:, None] ** steps)
        return to_float32_tensor(baselines)[..., None]

    def restart_baselines(self, results: SubjectResults, samples: FloatArray) -> SubjectResults:
        assert isinstance(results, LinearResults)
        is_moving = results.noise_coefficients[..., [SLOPE, DRIFT]].any(2)
        gains = is_moving * results.baseline_variance / (results.baseline_variance + results.noise.noise_variance)
        return attrs.evolve(results, baseline=results.baseline + gains * (samples - results.baseline))

    def limit_states(self, state_bound: Tensor) -> Tensor:
        return torch.full_like(state_bound, torch.inf)

    def scale_draws(
        self, rows: Rows, results: SubjectResults, draws: Tensor, *, is_forecast: bool
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(results, LinearResults)
        factors = to_float32_tensor(results.noise.compute_noise_factors()).unflatten(0, (-1, len(draws)))
        step_draws = draws[:, self._leading_count :].unflatten(2, (3, -1))
        process, observation, drift = torch.einsum("srkij,rtkjl->ksrtil", factors, step_draws).flatten(1, 2)
        if is_forecast:
            state_errors, slope_errors, noise_errors = self._get_leading_draws(results, draws)
            scales = noise_errors.exp()[:, None]
            process = process * scales
            observation = observation * scales
            drift = (drift * scales + slope_errors[:, None]).cumsum(1) + state_errors[:, None, -drift.shape[2] :]
        else:
            drift = _accumulate_with_decay(drift, to_float32_tensor(_compute_persistence(results))[:, None, :, None])
        return torch.nn.functional.pad(process, (0, 0, 0, 0, 1, -1)), process + observation + drift


def _compute_persistence(results: LinearResults) -> FloatArray:
    """Return the autocorrelation of each baseline in a free run, (rows, channels); 1 unless it drifts without a trend.

    A random walk of T steps has a variance of T / 6 about its mean, as has a process with a time constant of T / 3.
    """
    coefficients = results.noise_coefficients
    reverts = (coefficients[..., DRIFT] > 0) & (coefficients[..., SLOPE] == 0)
    return np.asarray(1 - reverts * 3 / results.observation_count.max(1, keepdims=True).clip(30))


def _accumulate_with_decay(increments: Tensor, persistence: Tensor) -> Tensor:
    """Return y[t] = persistence * y[t - 1] + increments[t] along axis 1, by doubling the lag that is added."""
    totals = increments.clone()
    for lag in (2**power for power in range(totals.shape[1].bit_length() if totals.any() else 0)):
        totals[:, lag:] += persistence**lag * totals[:, : totals.shape[1] - lag]
    return totals


@attrs.frozen(eq=False)
class LatentNoise(NoiseSource):
    """The process noise of a latent model, for the analyses of its autonomous map. `LatentSampler` draws its values."""

    def get_draw_shape(self, step_count: int) -> tuple[int, int]:
        return step_count, self.fitted.model.problem.latent

    def correlate_draws(self, draws: FloatArray) -> FloatArray:
        assert self.fitted.latent_population is not None
        return DenseCorrelation(np.linalg.cholesky(self.fitted.latent_population.process_covariance)).correlate(draws)

    def scale_draws(
        self, rows: Rows, results: SubjectResults, draws: Tensor, *, is_forecast: bool
    ) -> tuple[Tensor, Tensor]:
        return draws, torch.zeros(()).expand(*draws.shape[:2], rows.problem.channels, draws.shape[3])


def create_noise_source(fitted: FittedModel) -> NoiseSource:
    """Return the source that matches the filter with which `fitted` was trained."""
    if fitted.latent_population is not None:
        return LatentNoise(fitted)
    if fitted.linear_population is not None:
        return LinearNoise(fitted)
    return InnovationNoise(fitted) if fitted.posterior is None else StateSpaceNoise(fitted)


def _scale_rows(draws: Tensor, variance: FloatArray) -> Tensor:
    """Return (rows, 1 + time, size, lanes): zeros, and then `draws` at each row's `variance`, (rows, size)."""
    copy_count, time_count, size, lane_count = draws.shape
    scales = to_float32_tensor(np.sqrt(variance)).view(-1, copy_count, 1, size, 1)
    scaled = torch.empty(len(scales), copy_count, 1 + time_count, size, lane_count)
    scaled[:, :, 0] = 0
    torch.mul(scales, draws, out=scaled[:, :, 1:])
    return scaled.flatten(0, 1)
