"""The training loop of a `LatentTrainer`, and the checks and defaults that precede it."""

from typing import Any

import attrs
import numpy as np
import torch

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import Support, detect_supports
from hdsr_core.errors import OptionError
from hdsr_core.filtering.latent.series import LatentSeries, encode_layout
from hdsr_core.interfaces.latent import MAX_LATENT_SIZE, BasisModel, LatentTrainer
from hdsr_core.interfaces.problem import Problem
from hdsr_core.modeling.channel_likelihoods import ChannelLikelihoods, get_declared_likelihoods
from hdsr_core.modeling.config import FitConfig, ResolvedConfig
from hdsr_core.modeling.dynamics import DETERMINISTIC
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.latent.results import FIELD_WEIGHT, RADIUS_WEIGHT, READOUT_WEIGHT
from hdsr_core.preprocessing.options import OTHER_CHANNELS, Preprocess
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.training.latent.sampling import sample_training_subjects
from hdsr_core.training.latent.solver import VariationalSolver
from hdsr_core.training.solver_loop import RoundLoop
from hdsr_core.utils.array_types import FloatArray

MIN_OWN_READOUT_STEPS = 300
"""By default, subjects with fewer steps than this share the read-outs of their common channels."""

_FIXED_PREPROCESSING: dict[str, Any] = {
    "trim_zeros": False,
    "standardise": "none",
    "season": 0,
    "smooth": 0.0,
    "stride": 1,
    "embed": 1,
}


def resolve_latent_preprocessing(requested: Preprocess) -> Preprocess:
    """Return options that leave the values unchanged. Raise OptionError if `requested` asks for more."""
    allowed: dict[str, Any] = {**_FIXED_PREPROCESSING, "log": {}}
    for name, value in allowed.items():
        if getattr(requested, name) not in (None, value):
            raise OptionError(
                f"`preprocess.{name}` is {getattr(requested, name)!r}, but likelihoods describe the recorded values.",
                fix=f"leave `{name}` unset, or use trainer='gtf'.",
            )
    return attrs.evolve(requested, drop_wild=False, **_FIXED_PREPROCESSING).to_resolved()


def compute_observed_mask(cohort: Cohort) -> FloatArray:
    """Return whether each subject observes each channel at least once, (subjects, channels)."""
    return np.array([~np.isnan(cohort[name]).all(0) for name in cohort.subjects])


def measure_coverage(cohort: Cohort) -> float:
    """Return the fraction of the cohort's observed channels that a subject observes, weighted by its length."""
    mask = compute_observed_mask(cohort)
    weights = cohort.lengths * mask.any(1)
    return float(np.average(mask.sum(1), weights=weights) / mask.any(0).sum()) if mask.any() else 1.0


def select_pooling(cohort: Cohort) -> str:
    """Return the default of the option `pooling`."""
    is_short = np.median(cohort.lengths) < MIN_OWN_READOUT_STEPS
    return "full" if len(cohort) == 1 or (is_short and measure_coverage(cohort) > 0.5) else "partial"


@attrs.frozen(kw_only=True, eq=False)
class LatentData:
    """The subjects that train, with the channels that they observe."""

    cohort: Cohort
    preprocessor: Preprocessor
    supports: tuple[Support, ...]

    @classmethod
    def from_cohort(cls, cohort: Cohort, config: FitConfig, seed: int) -> LatentData:
        """Return the part of `cohort` that is within the training limits."""
        get_declared_likelihoods(config.likelihood, cohort.channels)  # raises for an unknown channel
        options = resolve_latent_preprocessing(config.preprocess)
        subset = sample_training_subjects(cohort, seed)
        bounds = options.get_channel_bounds(cohort.channels)
        preprocessor = Preprocessor.fit(subset, attrs.evolve(options, bounds=None))
        return cls(
            cohort=subset,
            preprocessor=attrs.evolve(preprocessor, options=options.to_resolved()),
            supports=detect_supports(subset.values, bounds[:, np.isin(cohort.channels, subset.channels)]),
        )

    def create_likelihoods(self, config: FitConfig, candidate_index: int = 0) -> ChannelLikelihoods:
        """Return the likelihoods of `config`, and otherwise each support's candidate at `candidate_index`."""
        cohort = self.cohort
        names = {OTHER_CHANNELS, *cohort.channels}
        request = {name: each for name, each in config.likelihood.items() if name in names}
        return ChannelLikelihoods.from_samples(cohort.values, cohort.channels, self.supports, request, candidate_index)

    def create_series(self, likelihoods: ChannelLikelihoods, pooling: str | None) -> LatentSeries:
        layout = encode_layout(self.cohort, self.preprocessor)
        return LatentSeries.from_values(self.cohort.values, layout, likelihoods, is_pooled=pooling == "full")

    def resolve_config(self, config: FitConfig) -> HierarchicalModel:
        """Return the model of `config`, without parameters. Raise OptionError if variational EM cannot fit it."""
        cohort = self.cohort
        problem = Problem(
            channels=len(cohort.channels),
            inputs=len(cohort.input_names),
            latent=config.model.latent or 2,
            subjects=len(cohort),
            samples=len(cohort.values),
            deterministic=config.trainer.dynamics == DETERMINISTIC.name,
        )
        components = {"model": config.model.fill(latent=problem.latent), "hier": config.hier, "obs": config.obs}
        resolved: dict[str, Any] = {
            kind: part.resolve(problem) for kind, part in (components | {"trainer": config.trainer}).items()
        }
        model = HierarchicalModel(
            config=attrs.evolve(config, **resolved, features=config.features or 1).to_resolved(), problem=problem
        )
        validate_latent_model(model)
        return model


def validate_latent_model(model: HierarchicalModel) -> None:
    """Raise OptionError unless the components and options of `model` are ones that variational EM fits."""
    config: ResolvedConfig = model.config
    shape = model.problem.channels, model.problem.latent + 1
    has_weights = list(model.specs) == [FIELD_WEIGHT, RADIUS_WEIGHT, READOUT_WEIGHT]
    has_random_effects = (
        config.hier.encode_random_effects(torch.zeros(0), torch.zeros(0), torch.zeros(0, 0)) is not None
    )
    if not (
        isinstance(config.model, BasisModel)
        and has_weights
        and model.specs[READOUT_WEIGHT].shape == shape
        and has_random_effects
    ):
        raise OptionError(
            f"The trainer {type(config.trainer).__name__} needs a BasisModel, an affine read-out and random effects.",
            fix="use model='latent-field', obs='latent-readout' and hier='random-effects', or trainer='gtf'.",
        )
    if config.drift or config.noise_features:
        raise OptionError(
            f"The trainer {type(config.trainer).__name__} supports neither `drift` nor `noise_features`.",
            fix="use trainer='gtf'.",
        )
    if model.problem.latent > MAX_LATENT_SIZE:
        raise OptionError(f"`latent` is {model.problem.latent}, and the limit is {MAX_LATENT_SIZE}.", fix="lower it.")


@attrs.frozen(kw_only=True, eq=False)
class LatentLoop(RoundLoop):
    """The training of `model`, which has no parameters yet, on `data`."""

    solver: VariationalSolver
    model: HierarchicalModel
    data: LatentData
    likelihoods: ChannelLikelihoods

    @classmethod
    def create(
        cls, data: LatentData, config: FitConfig, seed: int, likelihoods: ChannelLikelihoods | None = None
    ) -> LatentLoop:
        """Return a loop before its first round, for the `config` of a plan, which by default gives `likelihoods`."""
        model = data.resolve_config(config)
        field, trainer = model.config.model, model.config.trainer
        assert isinstance(field, BasisModel) and isinstance(trainer, LatentTrainer)
        likelihoods = likelihoods or data.create_likelihoods(config)
        series = data.create_series(likelihoods, trainer.pooling)
        solver = VariationalSolver(
            field, series, shares_channels=trainer.pooling != "none", drive_count=trainer.drives or 0, seed=seed
        )
        state = cls.create_state(solver, model.config.training.update_count)
        return cls(solver=solver, state=state, model=model, data=data, likelihoods=likelihoods)
