"""The configuration of a fit: as requested, as planned by the hyperparameter search, and fully resolved."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import attrs

from hdsr_core.errors import OptionError
from hdsr_core.interfaces.hierarchizer import Hierarchizer
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.observation import ObservationModel
from hdsr_core.interfaces.trainer import Trainer
from hdsr_core.modeling.channel_likelihoods import LikelihoodRequest, is_plain_gaussian, parse_likelihood_request
from hdsr_core.modeling.covariates import parse_covariate_names
from hdsr_core.modeling.drift import Drift
from hdsr_core.modeling.dynamics import DETERMINISTIC, DYNAMICS_BY_NAME, STOCHASTIC, Dynamics
from hdsr_core.modeling.noise_features import validate_noise_features
from hdsr_core.options.components import deserialize_component, make_component, serialize_component
from hdsr_core.options.conversion import structure_options, unstructure_options
from hdsr_core.preprocessing.options import Preprocess, ResolvedPreprocess
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.validation import validate_integer

COMPONENT_KINDS = ("model", "hier", "obs", "trainer")
DEFAULT_COMPONENTS = {"model": "shplrnn", "hier": "linear", "obs": "identity", "trainer": "gtf"}
ALTERNATIVE_COMPONENTS = {"model": "vector-field", "hier": "random-effects", "obs": "identity", "trainer": "kalman"}
"""What the search tries besides `DEFAULT_COMPONENTS` if the user names no component."""

LINEAR_COMPONENTS = {"model": "var", "hier": "random-effects", "obs": "identity", "trainer": "linear-kalman"}
"""What the search takes for noise-driven data without evidence of nonlinearity, and tests nonlinearity against."""

LATENT_COMPONENTS = {
    "model": "latent-field",
    "hier": "random-effects",
    "obs": "latent-readout",
    "trainer": "variational",
}
"""What the default takes for spike counts, and for subjects that have different channels."""

MAX_FEATURE_COUNT = 256

MAX_NARROW_CHANNELS = 128
"""Data with more channels are wide: by default, their baselines and their model have fewer dimensions."""

WIDE_READOUT = "linear"
"""The observation model that replaces the default one for wide data."""

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "model": {"name": "shplrnn", "hidden": 150, "diagonal": True, "scaled": False},
        "hier": {"name": "linear", "offset": False, "xavier": 0.1},
        "trainer": {
            "name": "gtf",
            "dynamics": "deterministic",
            "updates": 250_000,
            "window": 30,
            "batch": 64,
            "starts": "sample",
            "optimiser": "radam",
            "schedule": "constant",
            "rate": 1e-4,
            "code_rate": 1e-3,
            "decay": 0.0,
            "prior": 0.0,
            "l2": 1e-6,
            "variance": "learned",
            "forcing": 0.2,
            "forcing_end": 0.02,
        },
        "features": 6,
        "preprocess": {"standardise": "cohort", "stride": 1, "drop_wild": False},
    },
}
"""Named settings. "paper" is the configuration of Brenner et al. (2025), with the sizes of its Lorenz-63 experiment."""


@attrs.frozen(kw_only=True)
class FitConfig:
    """The components and options of a fit. An option that is None is chosen from the data.

    Attributes:
        features: The number of features of the dynamics. The option of that name also counts `noise_features`.
        noise_features: The names of the features that describe the noise. None selects them if `features` is None too.
        predicts_noise: Whether a stochastic model's code also predicts its noise, as in files of format 1.
        covariates: The names of the labels whose effects are estimated.
        likelihood: The declared likelihoods, by channel.
        selects_readout: Whether the search may replace `obs` by `WIDE_READOUT`.
        selects_components: Whether the search may replace the components by `ALTERNATIVE_COMPONENTS`.
    """

    model: DSRModel
    hier: Hierarchizer
    obs: ObservationModel
    trainer: Trainer
    features: int | None = None
    noise_features: tuple[str, ...] | None = None
    predicts_noise: bool = False
    drift: Drift | None = None
    preprocess: Preprocess = attrs.field(factory=Preprocess)
    covariates: tuple[str, ...] = ()
    likelihood: LikelihoodRequest = attrs.field(factory=dict, hash=False)
    selects_readout: bool = attrs.field(default=False, eq=False)
    selects_components: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], preset: str | None = None) -> FitConfig:
        """Return the configuration for the arguments of `build`, which override those of `preset`.

        A component that is given as None, or as a mapping without a name, is a partner of a named component, or else
        the default of its kind.
        """
        if preset is not None and (not isinstance(preset, str) or preset not in PRESETS):
            raise OptionError(f"There is no preset {preset!r}.", fix=suggest_name(preset, PRESETS))
        preset_settings = PRESETS[preset] if preset else {}
        merged = {key: _override_preset(preset_settings.get(key), value) for key, value in settings.items()}
        partners = _find_partners(merged)
        default_names = DEFAULT_COMPONENTS | partners
        drift = _build_drift(merged["drift"])
        noise_features = validate_noise_features(merged.get("noise_features"))
        return cls(
            **{kind: _build_component(kind, merged[kind], default_names[kind]) for kind in COMPONENT_KINDS},
            features=_count_dynamics_features(merged["features"], len(noise_features or ())),
            noise_features=noise_features,
            drift=drift,
            selects_readout=merged["obs"] is None and "obs" not in partners,
            covariates=parse_covariate_names(merged.get("covariates")),
            selects_components=drift is None and all(merged[kind] is None for kind in COMPONENT_KINDS),
            preprocess=_build_options(Preprocess, merged["preprocess"], "preprocess"),
            likelihood=parse_likelihood_request(merged.get("likelihood")),
        )

    def validate_likelihoods(self) -> None:
        """Raise OptionError if the trainer is settled, and does not support the declared likelihoods."""
        if self.needs_likelihoods and not (self.selects_components or self.trainer.supports_likelihoods):
            raise OptionError(
                f"The trainer {type(self.trainer).__name__} compares states with the values themselves, so it "
                "supports only an uncensored Gaussian likelihood.",
                fix="name no component and no `drift`, so that the fit chooses a trainer that supports `likelihood`.",
            )

    @property
    def needs_likelihoods(self) -> bool:
        """Whether a declared likelihood is other than the uncensored Gaussian one that every trainer fits."""
        return not all(map(is_plain_gaussian, self.likelihood.values()))

    def to_alternative(self, names: Mapping[str, str] = ALTERNATIVE_COMPONENTS) -> FitConfig:
        """Return this configuration with the components `names`, by kind."""
        components = {kind: make_component(kind, name) for kind, name in names.items()}
        return attrs.evolve(self, **components)

    def reduces_dimension(self, channel_count: int) -> bool:
        """Return whether the search selects fewer latent coordinates than the `channel_count` of the model."""
        can_reduce = self.model.latent is None and (self.selects_readout or not self.obs.direct)
        return can_reduce and channel_count > MAX_NARROW_CHANNELS

    def to_reduced(self, latent_size: int) -> FitConfig:
        """Return this configuration with `latent_size` coordinates, and a read-out that maps them to the channels."""
        obs = make_component("obs", WIDE_READOUT) if self.selects_readout else self.obs
        return attrs.evolve(self, model=attrs.evolve(self.model, latent=latent_size), obs=obs)

    def to_record(self) -> dict[str, Any]:
        """Return this configuration as JSON-compatible data, with the package of each component."""
        options: dict[str, Any] = {
            "features": None if self.features is None else self.features + len(self.noise_features or ()),
            **({} if self.noise_features is None else {"noise_features": list(self.noise_features)}),
            "drift": unstructure_options(self.drift),
            "preprocess": unstructure_options(self.preprocess),
            **({"covariates": list(self.covariates)} if self.covariates else {}),
        }
        if self.likelihood:
            options["likelihood"] = {name: serialize_component(each) for name, each in self.likelihood.items()}
        return {kind: serialize_component(getattr(self, kind)) for kind in COMPONENT_KINDS} | options

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> FitConfig:
        """Return the configuration for a result of `to_record`."""
        components = {kind: deserialize_component(kind, record[kind]) for kind in COMPONENT_KINDS}
        likelihoods = record.get("likelihood", {})
        components["likelihood"] = {
            name: deserialize_component("likelihood", likelihoods[name]) for name in likelihoods
        }
        return cls.from_settings({**record, **components})

    def to_resolved(self) -> ResolvedConfig:
        """Return this configuration, whose components are resolved, as a `ResolvedConfig`.

        Raises:
            ValueError: If `features` is None.
            OptionError: If an option of `Trainer` is None.
        """
        if self.features is None:
            raise ValueError("the option `features` must be resolved")
        fields = attrs.asdict(self, recurse=False)
        fields["preprocess"] = self.preprocess.to_resolved()
        return ResolvedConfig(**fields)

    def to_settings(self) -> dict[str, Any]:
        """Return this configuration as keyword arguments of `build`."""
        record = self.to_record()
        if self.likelihood:
            record["likelihood"] = {name: _to_spec(each) for name, each in record["likelihood"].items()}
        return record | {kind: _to_spec(record[kind]) for kind in COMPONENT_KINDS}


@attrs.frozen(kw_only=True)
class TrainingOptions:
    """The resolved values of the options of `Trainer` that may be None; see that class."""

    dynamics: Dynamics
    update_count: int
    window_length: int
    batch_size: int
    learning_rate: float
    code_learning_rate: float
    prior_precision: float
    weight_decay: float

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> TrainingOptions:
        """Return the options of a resolved `trainer`. Raise OptionError if one is None."""

        def require_value[Value](name: str, value: Value | None) -> Value:
            if value is None:
                class_name = type(trainer).__name__
                raise OptionError(
                    f"The option `{name}` of the trainer {class_name} is None, but must be resolved to a value.",
                    fix=f"set `trainer.{name}`, or make `{class_name}.resolve` call `super().resolve(problem)`.",
                )
            return value

        return cls(
            dynamics=DYNAMICS_BY_NAME[require_value("dynamics", trainer.dynamics)],
            update_count=require_value("updates", trainer.updates),
            window_length=require_value("window", trainer.window),
            batch_size=require_value("batch", trainer.batch),
            learning_rate=require_value("rate", trainer.rate),
            code_learning_rate=require_value("code_rate", trainer.code_rate),
            prior_precision=require_value("prior", trainer.prior),
            weight_decay=require_value("decay", trainer.decay),
        )


@attrs.frozen(kw_only=True)
class ResolvedConfig(FitConfig):
    """A configuration in which every option has a value. Creating one raises OptionError for an unresolved trainer."""

    features: int
    preprocess: ResolvedPreprocess

    def __attrs_post_init__(self) -> None:
        TrainingOptions.from_trainer(self.trainer)

    @cached_property
    def training(self) -> TrainingOptions:
        return TrainingOptions.from_trainer(self.trainer)


@attrs.frozen(kw_only=True)
class FitPlan:
    """The result of the hyperparameter search, from which the components resolve their remaining options.

    Attributes:
        config: The requested configuration, with `preprocess` and `trainer.dynamics` set.
        unobserved: The value of `Problem.unobserved`.
        delays: The value of `Problem.delays`, unless the model sets an option of that name.
        prior_scale: For stochastic dynamics, `Problem.prior` as a multiple of `compute_noise_prior`.
    """

    config: FitConfig
    unobserved: int = 0
    delays: int = 1
    prior_scale: float = 1.0

    @property
    def deterministic(self) -> bool:
        """The value of `Problem.deterministic`."""
        return self.config.trainer.dynamics == DETERMINISTIC.name

    @property
    def dynamics(self) -> Dynamics:
        return DETERMINISTIC if self.deterministic else STOCHASTIC


def _to_spec(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored `record` of a component in the form that `build` takes."""
    return {"name": record["name"], **record["options"]}


def _override_preset(preset_value: Any, value: Any) -> Any:
    """Return the user's `value` merged over `preset_value`. Naming another component drops the preset's options."""
    if value is None:
        return preset_value
    mapping = {"name": value} if isinstance(value, str) else value
    if not (isinstance(preset_value, dict) and isinstance(mapping, Mapping)):
        return value
    return {**preset_value, **mapping} if mapping.get("name") in (None, preset_value.get("name")) else value


def _count_dynamics_features(features: Any, noise_feature_count: int) -> int | None:
    """Return the option `features`, validated, minus `noise_feature_count`. None stays None."""
    if features is None:
        return None
    total_count = validate_integer("features", features, 1, MAX_FEATURE_COUNT)
    if total_count <= noise_feature_count:
        raise OptionError(
            f"`features` is {total_count}, and `noise_features` names {noise_feature_count}, "
            "which leaves none for the dynamics.",
            fix=f"raise `features` to at least {noise_feature_count + 1}, or leave out `noise_features`.",
        )
    return total_count - noise_feature_count


def _find_partners(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the `partners` of the components that `settings` name. The model's take precedence."""
    partners: dict[str, str] = {}
    for kind in reversed(COMPONENT_KINDS):
        spec = settings[kind]
        if spec is not None and (not isinstance(spec, Mapping) or "name" in spec):
            partners |= make_component(kind, spec).partners
    return partners


def _build_component(kind: str, spec: Any, default_name: str) -> Any:
    """Return the component for `spec`, which is `default_name` unless `spec` names another."""
    if spec is None:
        spec = default_name
    elif isinstance(spec, Mapping):
        spec = {"name": default_name, **spec}
    return make_component(kind, spec)


def _build_drift(value: Any) -> Drift | None:
    """Return the `Drift` for the argument `drift` of `build`: None or False for none, and True for the default."""
    if value is None or value is False:
        return None
    return Drift() if value is True else _build_options(Drift, value, "drift")


def _build_options[Options](cls: type[Options], value: Any, where: str) -> Options:
    """Return `value`, which is an instance of `cls`, a mapping of its options or None, as an instance."""
    if isinstance(value, cls):
        return value
    return structure_options(cls, {} if value is None else value, where)
