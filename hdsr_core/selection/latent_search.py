"""When the default takes the latent read-out estimator, and the choice of its open options by held-out likelihood."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import detect_supports
from hdsr_core.filtering.latent.series import has_regular_steps
from hdsr_core.interfaces.latent import BasisModel, LatentTrainer
from hdsr_core.interfaces.likelihood import Likelihood
from hdsr_core.interfaces.problem import Problem
from hdsr_core.modeling.config import FitConfig, FitPlan
from hdsr_core.modeling.dynamics import STOCHASTIC
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.preprocessing.options import OTHER_CHANNELS
from hdsr_core.preprocessing.subsampling import sample_subjects
from hdsr_core.selection.latent_holdout import LatentCandidate, LatentSplit
from hdsr_core.selection.linear_search import MAX_LINEAR_CHANNELS
from hdsr_core.training.latent.loop import (
    LatentData,
    compute_observed_mask,
    measure_coverage,
    select_pooling,
)

MIN_POPULATION_CHANNELS = 8
"""The fewest channels of counts for which the default takes this estimator. It is twice that for other channels."""

LATENT_SIZES = (2, 4, 8, 16, 24)
MIN_DRIVEN_TRIALS = 8
MIN_CLUSTERED_TRIALS = 32
MAX_DEFAULT_DRIVES = 32

_MAX_INSPECTED_SUBJECTS = 256
_MAX_INSPECTED_VALUES = 1 << 22
_MIN_GAIN_FRACTION = 0.003
"""A larger model must add this fraction to the held-out log-likelihood that the smaller one gains over constants."""

_MIN_VARIANT_GAIN = 5.0
_MIN_VARIANT_STEP_GAIN = 0.002
"""Nonlinear terms and further drives must add this much log-likelihood; the former also that much per step."""


def suits_latent_readout(cohort: Cohort, config: FitConfig) -> bool:
    """Return whether `config`, which names no component, gets this estimator for `cohort`."""
    if config.needs_likelihoods and (cohort.has_exact_times or len(cohort.channels) > MAX_LINEAR_CHANNELS):
        return True
    options = config.preprocess
    transforms_values = options.season or options.merges_samples
    if transforms_values or options.trim_zeros or options.standardise not in (None, "none"):
        return False
    if len(cohort.channels) < 2 or config.noise_features:
        return False
    cohort = sample_subjects(cohort, _MAX_INSPECTED_SUBJECTS, _MAX_INSPECTED_VALUES, 0)
    channel_count = np.median(compute_observed_mask(cohort).sum(1))
    if not has_regular_steps(cohort):
        return False
    is_wide = channel_count >= 2 * MIN_POPULATION_CHANNELS
    if measure_coverage(cohort) <= (0.75 if is_wide else 0.5):
        return True
    sample = cohort.values[:: 1 + cohort.values.size // 2**20]
    if channel_count < MIN_POPULATION_CHANNELS or (sample[:256] % 1 > 0).any(0).mean() > 0.2:
        return False
    kinds = [support.kind for support in detect_supports(sample, options.get_channel_bounds(cohort.channels))]
    is_gaussian = OTHER_CHANNELS in config.likelihood and not config.needs_likelihoods
    return bool(np.isin(kinds, ("count", "binary")[: 1 + is_wide]).mean() >= 0.8) and not is_gaussian


def select_latent_plan(
    data: LatentData, config: FitConfig, seed: int, on_round: Callable[[], object], *, check: bool
) -> tuple[FitPlan, HoldoutResult | None]:
    """Return the plan for a `config` with a `LatentTrainer`, and its holdout result if `check` is set."""
    trainer = config.trainer.fill(dynamics=STOCHASTIC.name, pooling=select_pooling(data.cohort))
    config = attrs.evolve(config, preprocess=data.preprocessor.options, trainer=trainer)
    data.resolve_config(config)  # raises for unsupported components
    return _LatentSearch(data, config, seed, on_round).select_plan(check=check)


@attrs.frozen(eq=False)
class _LatentSearch:
    data: LatentData
    config: FitConfig
    seed: int
    on_round: Callable[[], object]

    @property
    def trainer(self) -> LatentTrainer:
        assert isinstance(self.config.trainer, LatentTrainer)
        return self.config.trainer

    @cached_property
    def split(self) -> LatentSplit:
        return self._create_split(0)

    def select_plan(self, *, check: bool) -> tuple[FitPlan, HoldoutResult | None]:
        """Return the best plan. Sizes are doubled until the held-out likelihood stops rising."""
        split = self.split
        sizes = self._list_sizes()
        drive_count = self.trainer.drives
        if drive_count is None:
            has_trials = len(split.series.trial_starts) >= MIN_DRIVEN_TRIALS and split.keeps_trials_whole
            drive_count = int(has_trials and split.is_time_locked(self.seed))
        variants = self._list_variants(sizes[0])
        is_settled = self.config.model.latent and len(variants) == 1 and self.trainer.drives is not None
        if not split.has_enough_steps or (is_settled and not check):
            return self._create_plan(variants[0], drive_count, 0), None
        candidates: list[LatentCandidate] = []
        best = None
        for size in sizes:
            candidate = self._fit_size(size, best.drive_count if best else drive_count, best, candidates)
            if not self._is_better(candidate, best):
                break
            best = candidate
        assert best is not None and best.model.latent is not None
        if self.config.model.latent is None and best.model.latent <= 8:
            smaller = self._fit_size(3 * best.model.latent // 4, best.drive_count, None, candidates)
            best = best if self._is_better(best, smaller) else smaller
        candidate_index = 0
        if best.has_heavy_tails and OTHER_CHANNELS not in self.config.likelihood:
            rival = self._create_split(1).fit_candidate(best.model, best.drive_count, self.seed, self.on_round)
            if rival.score > best.score:
                best, candidate_index, candidates = rival, 1, []
        plan = self._create_plan(best.model, best.drive_count, candidate_index)
        return plan, best.compare_with_baseline(candidates) if check else None

    def _create_split(self, candidate_index: int) -> LatentSplit:
        series = self.data.create_series(
            self.data.create_likelihoods(self.config, candidate_index), self.trainer.pooling
        )
        return LatentSplit(series, self.trainer.pooling)

    def _list_sizes(self) -> list[int]:
        """Return the latent sizes to try, which are at most half of a typical subject's channels."""
        if self.config.model.latent is not None:
            return [self.config.model.latent]
        channel_count = np.median([len(block.channels) for block in self.split.series.blocks])
        return [size for size in LATENT_SIZES if size <= max(channel_count // 2, 2) and self._list_variants(size)]

    def _list_variants(self, size: int) -> list[BasisModel]:
        model = self.config.model.fill(latent=size)
        assert isinstance(model, BasisModel)
        return model.list_variants(Problem(channels=len(self.data.cohort.channels), latent=size))

    def _fit_size(
        self, size: int, drive_count: int, smaller: LatentCandidate | None, candidates: list[LatentCandidate]
    ) -> LatentCandidate:
        """Return the best fit with `size` coordinates, and append all fits to `candidates`.

        Nonlinear variants are skipped if the first variant is no better than the first one of the size of `smaller`.
        """
        first, *others = self._list_variants(size)
        best = self.split.fit_candidate(first, drive_count, self.seed, self.on_round)
        previous = next((each for each in candidates if smaller and each.model.latent == smaller.model.latent), None)
        candidates.append(best)
        for model in others if self._is_better(best, previous) else ():
            candidates.append(self.split.fit_candidate(model, drive_count, self.seed, self.on_round))
            min_gain = max(_MIN_VARIANT_GAIN, _MIN_VARIANT_STEP_GAIN * self.split.parts[0].step_count)
            best = candidates[-1] if candidates[-1].information_score > best.information_score + min_gain else best
        trial_count = len(self.split.series.trial_starts)
        if self.trainer.drives is None and drive_count == 1 and trial_count >= MIN_CLUSTERED_TRIALS:
            count = min(round(math.sqrt(trial_count)), MAX_DEFAULT_DRIVES)
            candidates.append(self.split.fit_candidate(first, count, self.seed, self.on_round))
            best = candidates[-1] if candidates[-1].score > best.score + _MIN_VARIANT_GAIN else best
        return best

    def _is_better(self, candidate: LatentCandidate, simpler: LatentCandidate | None) -> bool:
        return simpler is None or candidate.score - simpler.score > _MIN_GAIN_FRACTION * simpler.gain

    def _create_plan(self, model: BasisModel, drive_count: int, candidate_index: int) -> FitPlan:
        """Return the plan, with the most frequent likelihood as that of `OTHER_CHANNELS`."""
        likelihoods: dict[str, Likelihood] = {}
        if OTHER_CHANNELS not in self.config.likelihood:
            adapted = self.data.create_likelihoods(self.config, candidate_index).likelihoods
            types = {name: type(each) for name, each in zip(self.data.cohort.channels, adapted, strict=True)}
            usual = Counter(types.values()).most_common(1)[0][0]
            likelihoods = {OTHER_CHANNELS: usual()} | {name: cls() for name, cls in types.items() if cls is not usual}
        trainer = self.trainer.fill(drives=drive_count)
        request = {**likelihoods, **self.config.likelihood}
        return FitPlan(config=attrs.evolve(self.config, model=model, trainer=trainer, likelihood=request))
