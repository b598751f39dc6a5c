"""The hierarchy of a hierarchizer with random effects, fitted by empirical Bayes."""

import math

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor

from hdsr_core import FlatWeights, Weights, unflatten
from hdsr_core.filtering.kalman.centring import LinearWeights
from hdsr_core.modeling.empirical_bayes import Posterior, Quadratics, fit_random_effects
from hdsr_core.modeling.timing import estimate_log_time_scales
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_plugins.trainers.kalman.hierarchy import Hierarchy

_INITIAL_MEAN_VARIANCE = 1.0
_ADMITTED_MEAN_VARIANCE = 0.1
_INITIAL_ENTRY_VARIANCE = 1e-3
_FAMILYWISE_ERROR_RATE = 0.05

_TIME_SCALE_STEP_VARIANCE = 1e-3
"""A round's prior is on the change of each log time scale. To first order, a large common change could replace the
whole mean, which would then be pruned."""

MAX_TESTED_ENTRIES = 128
"""Among more free entries than this, only those with the largest means are tested for variation between subjects."""


class RandomEffectsHierarchy(Hierarchy):
    """A population mean, from which subjects deviate in single entries, and by a factor on whole blocks of entries.

    One physical parameter often scales a whole equation or a whole nonlinearity. So the blocks are each declared
    weight, each of its rows, and each of its groups. Entries of a larger group vary only with their blocks. A weight
    whose prior variances are all zero is pruned. The means of a stochastic model's linear weights share one variance,
    so that each edge of its network has an estimate and an interval. A time scale has no mean, and replaces the factor
    on a whole weight.
    """

    def __init__(self, weights: FlatWeights, series: EncodedSeries) -> None:
        subject_count = len(series)
        size = len(weights.scales)
        may_vary = weights.varies & (weights.scales > 0) & (subject_count > 1)
        self.weights = weights
        self.stages = np.unique(weights.stages[weights.scales > 0]).tolist() or [0]
        self._varies_alone = may_vary & (np.bincount(weights.groups)[weights.groups] == 1)
        self._mean_groups = weights.groups.copy()
        self._min_mean_variance = np.zeros(size)
        self._nonlinear_indices = np.zeros(0, np.int64)
        if (linear := LinearWeights.find_in(weights)) is not None:
            self._nonlinear_indices = linear.nonlinear_indices
            self._min_mean_variance[linear.indices] = _ADMITTED_MEAN_VARIANCE
            self._mean_groups[linear.indices] = weights.groups[linear.indices].min()
        self._factor_count = weights.model.code_size - int(weights.varies.sum())
        self._blocks = _list_blocks(weights) & may_vary & (self._factor_count > 0)
        self.arrays = {name: np.zeros(size) for name in ("mean", "scaled_mean", "mean_variance", "entry_variance")}
        self.arrays["block_variance"] = np.zeros(len(self._blocks))
        self.arrays["departures"] = np.zeros((subject_count, size))
        self._proposal = self.arrays["departures"]
        if (is_time_scale := weights.is_time_scale & may_vary).any():
            log_time_scales = estimate_log_time_scales(series, weights.model.problem.timing)
            self.arrays["departures"][:, is_time_scale] = log_time_scales[:, None] / weights.scales[is_time_scale]

    @classmethod
    def create(cls, weights: FlatWeights, series: EncodedSeries) -> RandomEffectsHierarchy | None:
        """Return the hierarchy, or None if the model's hierarchizer cannot represent random effects."""
        zeros = torch.zeros(int(weights.varies.sum()))
        loadings = torch.zeros(max(weights.model.code_size - len(zeros), 0), len(zeros))
        if weights.model.config.hier.encode_random_effects(zeros, zeros, loadings) is None:
            return None
        return cls(weights, series)

    def initialize_codes(self, codes: FloatArray) -> None:
        arrays = self.arrays
        arrays["departures"][:] = self.weights.expand_codes(codes)
        arrays["mean"][:] = arrays["departures"].mean(0) * ~self.weights.is_time_scale
        arrays["mean_variance"][:] = np.maximum(arrays["mean_variance"], arrays["mean"] ** 2)
        arrays["entry_variance"][:] = arrays["departures"].var(0) * self._varies_alone
        directions = self._blocks * arrays["mean"]
        grouped_deviations = (arrays["departures"] - arrays["mean"]) * ~self._varies_alone
        arrays["block_variance"][:] = (grouped_deviations @ np.linalg.pinv(directions)).var(0)

    def admit_stage(self, stage: int) -> None:
        mean_variance = self.arrays["mean_variance"]
        admitted = (self.weights.scales > 0) & (self.weights.stages <= stage) & (mean_variance == 0)
        is_first = stage == self.stages[0]
        mean_variance[admitted] = _INITIAL_MEAN_VARIANCE if is_first else _ADMITTED_MEAN_VARIANCE
        if is_first and self.weights.is_time_scale.any():  # other weights must show that they vary beyond it
            self.arrays["entry_variance"][self.weights.is_time_scale & self._varies_alone] = _INITIAL_MEAN_VARIANCE
        elif is_first and admitted.sum() <= MAX_TESTED_ENTRIES:
            self.arrays["entry_variance"][admitted & self._varies_alone] = _INITIAL_ENTRY_VARIANCE

    def reject_stage(self, stage: int) -> None:
        for name in ("mean_variance", "entry_variance", "mean"):
            self.arrays[name][self.weights.stages == stage] = 0

    def select_indices(self) -> IntArray:
        arrays = self.arrays
        is_free = (arrays["mean_variance"] > 0) | (arrays["entry_variance"] > 0) | arrays["departures"].any(0)
        is_free &= ~self.weights.is_time_scale | arrays["mean"].any()  # a field of zeros has no speed
        return np.flatnonzero(is_free & (self.weights.scales > 0))

    def _get_block_directions(self) -> FloatArray:
        """Return each block's part of the mean, (blocks, weights); zero where another direction already is that."""
        directions = self._blocks * self.arrays["scaled_mean"]
        is_nonzero = directions != 0
        patterns = [row.tobytes() for row in is_nonzero]
        is_first = np.array([patterns.index(pattern) == index for index, pattern in enumerate(patterns)], bool)
        return np.asarray(directions * (is_first & (is_nonzero.sum(1) > 1))[:, None])

    def _select_entries(self, indices: IntArray) -> NDArray[np.bool_]:
        """Return a mask of the `indices` that may vary on their own in the next fit."""
        alone = self._varies_alone[indices]
        sizes = abs(self.arrays["mean"][indices]) * alone
        is_large = sizes > np.sort(sizes)[-MAX_TESTED_ENTRIES - 1] if alone.sum() > MAX_TESTED_ENTRIES else alone
        return np.asarray(alone & (is_large | (self.arrays["entry_variance"][indices] > 0)))

    def _fit_posterior(self, quadratics: Quadratics, significance: float, iteration_count: int) -> Posterior:
        indices = quadratics.indices
        alone = self._select_entries(indices)
        # A weight in which subjects vary gets another chance of a mean, or its effects would absorb that.
        mean_variance = np.maximum(self.arrays["mean_variance"], self.arrays["entry_variance"] * (iteration_count > 0))
        is_time_scale = self.weights.is_time_scale[indices]
        entry_variance = np.where(is_time_scale, _TIME_SCALE_STEP_VARIANCE, self.arrays["entry_variance"][indices])
        offsets = self.arrays["departures"][:, indices] * is_time_scale
        posterior = fit_random_effects(
            attrs.evolve(quadratics, targets=quadratics.targets - np.matvec(quadratics.hessians, offsets)),
            mean_variance[indices] * ~is_time_scale,
            self._mean_groups[indices],
            np.vstack([self._get_block_directions()[:, indices], np.eye(len(indices))[alone]]),
            np.concatenate([self.arrays["block_variance"], entry_variance[alone]]),
            significance=significance,
            iteration_count=iteration_count,
        )
        return attrs.evolve(posterior, departures=posterior.departures + offsets)

    def prune_chance_terms(self, quadratics: Quadratics) -> None:
        if not len(self._nonlinear_indices):
            return
        posterior = self._fit_posterior(quadratics, 0, 0)
        threshold = ndtri(_FAMILYWISE_ERROR_RATE / (2 * len(self._nonlinear_indices))) ** 2
        is_weak = posterior.mean**2 <= threshold * posterior.mean_covariance.diagonal()
        pruned = np.intersect1d(quadratics.indices[is_weak], self._nonlinear_indices)
        for name in ("mean_variance", "entry_variance", "mean"):
            self.arrays[name][pruned] = 0

    def propose_departures(self, quadratics: Quadratics, significance: float, iteration_count: int) -> float:
        arrays = self.arrays
        indices = quadratics.indices
        arrays["scaled_mean"][:] = arrays["mean"]
        entries = indices[self._select_entries(indices)]
        posterior = self._fit_posterior(quadratics, significance, iteration_count)
        arrays["mean"][indices] = posterior.mean
        arrays["mean_variance"][indices] = np.maximum(posterior.mean_variance, self._min_mean_variance[indices])
        arrays["block_variance"][:], entry_variance = np.split(posterior.effect_variance, [len(self._blocks)])
        arrays["entry_variance"][entries] = entry_variance
        self._proposal = arrays["departures"].copy()
        self._proposal[:, indices] = posterior.departures
        return posterior.complexity

    def shift_proposal(self, indices: IntArray, steps: FloatArray) -> None:
        self._proposal[:, indices] += steps * self._varies_alone[indices]
        self.arrays["entry_variance"][indices] = np.square(self._proposal[:, indices]).mean(0)

    def get_proposal(self, fractions: FloatArray) -> FloatArray:
        return np.asarray(fractions[:, None] * self._proposal + (1 - fractions[:, None]) * self.arrays["departures"])

    def accept_proposal(self, fractions: FloatArray) -> None:
        self.arrays["departures"][:] = self.get_proposal(fractions)

    def _factorise_deviations(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return `std`, (weights,), `loadings`, (factors, weights), and their codes, which give the departures."""
        deviations = self.arrays["departures"] - self.arrays["mean"]
        std = np.sqrt(self.arrays["entry_variance"].clip(0))
        loadings = np.sqrt(self.arrays["block_variance"].clip(0))[:, None] * self._get_block_directions()
        loadings = loadings[np.argsort(-np.linalg.norm(loadings, axis=1), kind="stable")][: self._factor_count]
        loadings = np.pad(loadings, ((0, self._factor_count - len(loadings)), (0, 0)))

        def solve_codes() -> tuple[FloatArray, FloatArray]:
            entries = np.flatnonzero(std)
            is_loaded = loadings.any(1)
            factors = np.vstack([std * (entries[:, None] == np.arange(len(std))), loadings[is_loaded]])
            is_moved = factors.any(0)
            used_codes = deviations[:, is_moved] @ np.linalg.pinv(factors[:, is_moved], rtol=1e-9)
            codes = np.zeros((len(deviations), len(std) + len(loadings)))
            codes[:, np.append(std != 0, is_loaded)] = used_codes
            return codes, deviations - used_codes @ factors

        # After a shortened step, or with more blocks than factors, single entries take up what is left.
        residual_std = np.sqrt((solve_codes()[1] ** 2).mean(0))
        std = np.hypot(std, residual_std * (residual_std > 1e-7))
        return std, loadings, solve_codes()[0]

    def get_parameters(self) -> tuple[Weights, Tensor]:
        model = self.weights.model
        varies = self.weights.varies
        arrays = (self.arrays["mean"], *self._factorise_deviations())
        mean, std, loadings, codes = (torch.tensor(array, dtype=torch.float32) for array in arrays)
        mask = torch.from_numpy(varies)
        encoded = model.config.hier.encode_random_effects(mean[mask], std[mask], loadings[:, mask])
        shared = {f"hier/{name}": value for name, value in (encoded or {}).items()}
        for name, value in unflatten(model.specs, mean[None]).items():
            if name not in model.subject_specs:
                shared[f"common/{name}"] = value[0].clone()
        return shared, codes[:, torch.cat([mask, mask.new_ones(self._factor_count)])]

    def estimate_population(self, quadratics: Quadratics) -> tuple[FloatArray, FloatArray]:
        return self.arrays["mean"][quadratics.indices], self._fit_posterior(quadratics, 0, 0).mean_covariance


def _list_blocks(weights: FlatWeights) -> NDArray[np.bool_]:
    """Return a mask, (blocks, weights), for each group of several entries, each grouped weight and its rows."""
    positions = np.arange(len(weights.scales))
    blocks = [weights.groups == group for group in np.flatnonzero(np.bincount(weights.groups) > 1)]
    start = 0
    for spec in weights.model.specs.values():
        size = math.prod(spec.shape)
        if spec.groups is not None and len(spec.shape) > 1:
            row_size = math.prod(spec.shape[1:])
            spans = [(first, row_size) for first in range(start, start + size, row_size)]
            spans += [] if weights.is_time_scale.any() else [(start, size)]
            blocks += [(positions >= first) & (positions < first + length) for first, length in spans]
        start += size
    return np.array(blocks, bool).reshape(len(blocks), len(positions))
