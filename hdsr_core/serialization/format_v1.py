"""The stored keys of format 1.

Each table maps a stored key to the attribute that holds its value. The keys are frozen, because released files contain
them; rename an attribute by editing the right-hand side only. Components and preprocessing options are stored under
their public option names. `CohortSchema` has its table in `data.schema`, because cohort files store it too.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

type KeyTable = Mapping[str, str]


class ModelHeader(StrEnum):
    """The keys of a model file's header, besides those of `NAME_LISTS`."""

    REQUESTED_CONFIG = "asked"
    RESOLVED_CONFIG = "chosen"
    PROBLEM = "problem"
    SCHEMA = "layout"
    HOLDOUT_RESULT = "check"


class CheckpointHeader(StrEnum):
    """The keys of a checkpoint's header."""

    IDENTITY = "identity"
    PLAN_CONFIG = "recipe"
    PLAN = "plan"
    HOLDOUT_RESULT = "check"


class CheckpointIdentity(StrEnum):
    """The keys of a checkpoint's identity, besides the arguments of `build`."""

    DATA_DIGEST = "data"
    SEED = "seed"
    CHECK = "check"


HISTORY_KEY = "history"

# A model file stores the weights that components declare as "PREFIX/NAME". Only stochastic models have a regression.
INITIAL_WEIGHTS_PREFIX = "initial"
SHARED_WEIGHTS_PREFIX = "shared"
REGRESSION_PREFIX = "regression"

PREPROCESSOR: KeyTable = {
    "units/mean": "mean",
    "units/spread": "pooled_std",
    "units/deviation": "within_subject_std",
    "units/span": "typical_range",
    "units/input_mean": "input_mean",
    "units/input_spread": "input_std",
}
POPULATION: KeyTable = {
    "population/costs": "mean_gain_costs",
    "population/variance": "variance",
    "population/mixing": "noise_correlation_cholesky",
    "population/prior_mean": "prior_mean",
    "population/prior_precision": "prior_precision",
    "population/misfit": "median_error_ratio",
}
FEATURE_BASIS: KeyTable = {
    "view/centre": "centre",
    "view/forward": "projection",
    "view/back": "inverse_projection",
    "view/inflation": "standard_error_scale",
}
SUBJECT_RESULTS: KeyTable = {
    "own/level": "offset",
    "own/scale": "scale",
    "own/usual": "central_range",
    "own/reach": "outlier_threshold",
    "own/wild": "outlier_count",
    "own/steady": "is_constant",
    "own/grain": "white_noise_std",
    "own/mean": "mean",
    "own/deviation": "std",
    "own/amplitude": "amplitude",
    "own/observed": "observation_count",
    "own/profile": "seasonal_profile",
    "own/time": "final_time",
    "own/input": "final_input",
    "own/state": "final_state",
    "own/code": "code",
    "own/errors": "feature_standard_errors",
    "own/scored": "residual_count",
    "own/gain": "gain",
    "own/variance": "variance",
    "own/burstiness": "burstiness",
    "own/driven": "has_process_noise",
    "own/misfit": "error_ratio",
    "own/radius": "radius",
}
REGRESSION: KeyTable = {
    "regression/past": "past",
    "regression/inputs": "inputs",
    "regression/error": "error",
    "regression/whitener": "whitener",
}
PROBLEM: KeyTable = {
    "channels": "channels",
    "inputs": "inputs",
    "latent": "latent",
    "subjects": "subjects",
    "samples": "samples",
    "step": "step",
    "radius": "radius",
    "timescale": "timescale",
    "deterministic": "deterministic",
    "unobserved": "unobserved",
    "prior": "prior",
    "delays": "delays",
}
HOLDOUT_RESULT: KeyTable = {
    "error": "error",
    "baseline_error": "baseline_error",
    "uncertainty": "uncertainty",
    "baseline": "baseline",
    "samples": "samples",
}
NAME_LISTS: KeyTable = {"subjects": "subjects", "channels": "channels", "input_names": "input_names", "notes": "notes"}
FIT_PLAN: KeyTable = {"unobserved": "unobserved", "delays": "delays", "caution": "prior_scale"}
FIT_STATE: KeyTable = {
    "shared": "shared",
    "bases": "bases",
    "codes": "codes",
    "counts": "subject_update_counts",
    "clock": "optimiser_scalars",
    "costs": "gain_costs",
    "variance": "variance",
    "noise": "noise_targets",
    "history": "history",
}


def encode_fields(table: KeyTable, instance: object) -> dict[str, Any]:
    """Return the attributes of `instance` by stored key."""
    return {key: getattr(instance, attribute) for key, attribute in table.items()}


def decode_fields(table: KeyTable, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `stored` by attribute name. Raise KeyError if a key of `table` is missing."""
    return {attribute: stored[key] for key, attribute in table.items()}
