"""The training loop. It runs in rounds, and all random draws of a round are seeded by (seed, round index)."""

import math
from collections.abc import Iterator

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.errors import FitError
from hdsr_core.filtering.filter import compute_gain_costs, compute_one_step_errors, count_gain_cost_steps, select_gains
from hdsr_core.filtering.noise import compute_clip_threshold, compute_noise_targets
from hdsr_core.modeling.config import MAX_NARROW_CHANNELS
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.training.minibatches import sample_minibatches
from hdsr_core.training.packing import pack_minibatches
from hdsr_core.training.state import FitState
from hdsr_core.training.updater import Updater
from hdsr_core.utils.array_types import FloatArray

UPDATES_PER_ROUND = 100
"""The updates between two estimates of the subjects' gains and noise; half as many in a fit of up to 600 updates."""

SHORT_FIT_UPDATES = 2 * UPDATES_PER_ROUND
EARLY_REFRESH_UPDATE = 15
"""The initial gain estimates come from an untrained model. With `Initialization.refreshes_early`, a fit of at most
`SHORT_FIT_UPDATES` updates re-estimates them after `EARLY_REFRESH_UPDATE` updates. Longer fits do not benefit."""

MAX_GAIN_WINDOW_STEPS = 256


def compute_round_ends(update_count: int) -> list[int]:
    """Return the number of completed updates at the end of each round."""
    round_length = UPDATES_PER_ROUND if update_count > 6 * UPDATES_PER_ROUND else UPDATES_PER_ROUND // 2
    return [*range(round_length, update_count, round_length), update_count]


@attrs.frozen(kw_only=True, eq=False)
class TrainingLoop:
    """The training of `state` on `series`.

    Attributes:
        model: The model on the CPU, whose shared parameters are views of `state`.
        relative_scale: (subjects, channels); see `compute_relative_scale`.
        updater: Updates `state`, and determines the device on which training runs.
    """

    model: HierarchicalModel
    state: FitState
    series: EncodedSeries
    relative_scale: FloatArray
    seed: int
    updater: Updater

    @classmethod
    def create(
        cls,
        model: HierarchicalModel,
        series: EncodedSeries,
        relative_scale: FloatArray,
        seed: int,
        *,
        frozen: bool = False,
    ) -> TrainingLoop:
        """Return a loop on the CPU, with initial codes. If `frozen`, the shared parameters of `model` stay fixed."""
        codes = model.config.hier.init_codes(len(series), model.code_size, torch.Generator().manual_seed(seed))
        state = FitState.initialize(model, codes, len(compute_round_ends(model.config.training.update_count)))
        model = state.attach_parameters(model)
        updater = Updater(model, state, len(series.values), frozen)
        return cls(model=model, state=state, series=series, relative_scale=relative_scale, seed=seed, updater=updater)

    @property
    def codes(self) -> Tensor:
        """A copy of the current codes, (subjects, code size)."""
        return self.state.copy_codes(self.model)

    @property
    def gains(self) -> FloatArray:
        """The current forcing gains, (subjects,)."""
        step_counts = count_gain_cost_steps(self.model, self.series.lengths, self._gain_window_steps)
        return select_gains(self.state.gain_costs, step_counts, self.state.gain_costs.mean(0))

    @property
    def _gain_window_steps(self) -> int:
        """The steps of each subject on which a round compares the gains. Wide data have many values in each."""
        max_count = 32 if self.model.problem.channels > MAX_NARROW_CHANNELS else MAX_GAIN_WINDOW_STEPS
        return int(np.clip(16384 // len(self.series), 32, max_count))

    def run_rounds(self) -> Iterator[int]:
        """Run the remaining rounds, and yield the number of completed updates after each.

        Raises:
            FitError: If a round has no finite gradient, or the final error is far above the initial one.
        """
        training = self.model.config.training
        history = self.state.history
        round_ends = [0, *compute_round_ends(training.update_count)]
        fix = f"lower `trainer.rate` (currently {training.learning_rate:g})."
        if not len(self.state.completed_history):
            log_rmse = self._update_gains_and_noise(np.random.default_rng([self.seed, 0]), is_initial=True)
            history[0] = 0, np.nan, log_rmse
        for round_index in range(len(self.state.completed_history), len(round_ends)):
            rng = np.random.default_rng([self.seed, round_index])
            updates = range(round_ends[round_index - 1], round_ends[round_index])
            losses = self._run_round(updates, rng)
            if not losses:
                raise FitError(
                    f"Training failed: no update from {updates.start} to {updates.stop} had a finite gradient.",
                    fix=f"{fix} If a plugin is in use, run its conformance tests.",
                )
            log_rmse = self._update_gains_and_noise(rng)
            history[round_index] = updates.stop, np.mean(losses), log_rmse
            yield updates.stop
        if not history[-1, 2] < max(history[0, 2] + math.log(3), math.log(0.1)):
            initial_rmse, final_rmse = np.exp(history[[0, -1], 2])
            raise FitError(
                f"Training diverged: the one-step RMSE rose from {initial_rmse:.3g} to {final_rmse:.3g}.", fix=fix
            )

    def run_probe_updates(self) -> FitState:
        """Estimate gains and noise, and run two updates. Return the resulting state, and restore the original one."""
        original_state = self.state.copy()
        rng = np.random.default_rng(self.seed)
        try:
            self._update_gains_and_noise(rng, is_initial=True)
            self._run_updates(range(2), rng)
            return self.state.copy()
        finally:
            self.updater.restore(original_state)

    def _run_round(self, updates: range, rng: np.random.Generator) -> list[float]:
        """Run `updates`, with the early estimate of gains if it is due. Return the losses of the applied updates."""
        is_short_fit = EARLY_REFRESH_UPDATE < self.model.config.training.update_count <= SHORT_FIT_UPDATES
        if not (updates.start == 0 and is_short_fit and self.model.dynamics.initialization.refreshes_early):
            return self._run_updates(updates, rng)
        losses = self._run_updates(updates[:EARLY_REFRESH_UPDATE], rng)
        self._update_gains_and_noise(rng)
        return losses + self._run_updates(updates[EARLY_REFRESH_UPDATE:], rng)

    def _run_updates(self, updates: range, rng: np.random.Generator) -> list[float]:
        """Sample minibatches and run `updates` on them. Return the losses of the applied updates."""
        with self.updater.enter_device():
            minibatches = sample_minibatches(self.updater.model, self.series, self.state, self.gains, len(updates), rng)
            buffer_layout, buffers = pack_minibatches(minibatches, self.model.config.training.batch_size)
            return self.updater.run_updates(updates, buffer_layout, buffers, int(rng.integers(2**63)))

    def _update_gains_and_noise(self, rng: np.random.Generator, *, is_initial: bool = False) -> float:
        """Re-estimate each subject's gain costs and noise on a bounded sample. Return the mean log one-step RMSE."""
        model = self.updater.model
        state = self.state
        series = self.series
        codes = self.codes
        with self.updater.enter_device():
            costs = compute_gain_costs(model, series, codes, self._gain_window_steps, rng)
            state.gain_costs[:] = costs if is_initial else (state.gain_costs + costs) / 2
            clip_thresholds = None if is_initial else compute_clip_threshold(state.variance)
            errors = compute_one_step_errors(model, series, codes, self.gains, 2**18 / len(series), clip_thresholds)
        median_variance = errors.median_mse
        state.variance[:] = errors.estimate_variances(median_variance)
        state.noise_targets[:] = compute_noise_targets(errors, median_variance, self.relative_scale)
        return float(np.log(state.variance).mean() / 2)
