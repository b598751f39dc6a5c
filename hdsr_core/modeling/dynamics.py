"""Everything that the choice between deterministic and stochastic dynamics decides in the core.

Components see that choice as `Problem.deterministic`. The core reads the fields of a `Dynamics` instead.
"""

import math

import attrs


@attrs.frozen(kw_only=True)
class NoiseModel:
    """How one-step residuals are modelled.

    Attributes:
        drives_state: Whether the dynamics are driven by process noise. Its size and burstiness may then be reported
            as features, and analyses simulate it by default.
        min_variance_ratio: The lower limit of a subject's residual variance in the loss, relative to the cohort's. It
            keeps a channel that a subject hardly varies from outweighing the others.
        clips_residuals: Whether residuals are clipped when a code is refined, so that one jump cannot set the variance.
        pools_channels: Whether the gain minimises the log of the pooled MSE, or the mean of each channel's log MSE.
    """

    drives_state: bool
    min_variance_ratio: float
    clips_residuals: bool
    pools_channels: bool


@attrs.frozen(kw_only=True)
class CodePrior:
    """How subjects' codes are regularised.

    Attributes:
        default_feature_count: The features per subject, unless the user or the search sets them.
        uses_cohort_covariance: Whether the prior of a new subject is fitted to the training codes, or is the
            isotropic prior of training.
        min_unrefined_updates: Codes are kept as trained if every subject had this many updates, and are otherwise
            refined by Gauss-Newton steps. Codes that trained long with an attractor's shared weights suit them best.
    """

    default_feature_count: int
    uses_cohort_covariance: bool
    min_unrefined_updates: float


@attrs.frozen(kw_only=True)
class Initialization:
    """How training starts.

    Attributes:
        uses_regression: Whether components are offered a pooled VAR model. Its first predictions in each trial, made
            before its memory has filled, are then excluded from the loss.
        refreshes_early: Whether a short fit re-estimates the gains after a few updates, because those of the untrained
            model are uninformative.
    """

    uses_regression: bool
    refreshes_early: bool


@attrs.frozen(kw_only=True)
class Dynamics:
    """One value of the trainer option `dynamics`, with its consequences.

    Attributes:
        limits_candidate_batch: Whether the short fits of the hyperparameter search use fewer rows per update when there
            are many latent coordinates, because the default models of these dynamics are large.
    """

    name: str
    noise: NoiseModel
    prior: CodePrior
    initialization: Initialization
    limits_candidate_batch: bool


DETERMINISTIC = Dynamics(
    name="deterministic",
    noise=NoiseModel(drives_state=False, min_variance_ratio=0.0, clips_residuals=False, pools_channels=False),
    prior=CodePrior(default_feature_count=3, uses_cohort_covariance=True, min_unrefined_updates=500),
    initialization=Initialization(uses_regression=False, refreshes_early=True),
    limits_candidate_batch=True,
)
STOCHASTIC = Dynamics(
    name="stochastic",
    noise=NoiseModel(drives_state=True, min_variance_ratio=0.5, clips_residuals=True, pools_channels=True),
    prior=CodePrior(default_feature_count=4, uses_cohort_covariance=False, min_unrefined_updates=math.inf),
    initialization=Initialization(uses_regression=True, refreshes_early=False),
    limits_candidate_batch=False,
)
DYNAMICS_BY_NAME = {dynamics.name: dynamics for dynamics in (DETERMINISTIC, STOCHASTIC)}
