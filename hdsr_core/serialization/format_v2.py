"""The stored keys that format 2 adds to those of `format_v1`, under the same rules.

All of them are optional, and their absence means what format 1 meant. A file of format 1 is therefore read as it is.
"""

from hdsr_core.serialization.format_v1 import KeyTable

SELECTS_COMPONENTS_KEY = "automatic"
"""In a model's header and a checkpoint's identity: whether the estimator was left to the data."""

NONLINEARITY_TEST: KeyTable = {
    "nonlinear_gain": "nonlinear_gain",
    "nonlinear_gain_uncertainty": "nonlinear_gain_uncertainty",
}
"""In the holdout result of a model or a checkpoint."""

WARM_START_KEY = "warm_start"
"""In a checkpoint's identity: the SHA-256 of the shared parameters from which a warm start began."""

DEVICES_KEY = "devices"
"""In a checkpoint's header: the types of the devices that training has run on, in order."""

SEPARATES_NOISE_KEY = "separate_noise"
"""In a checkpoint's header: the negation of `FitConfig.predicts_noise`. A model file shows that by its weights."""

NOISE_FEATURE_CENTRE_KEY = "view/noise_centre"

NOISE_LOADINGS_KEY = "population/noise_loadings"
"""`PopulationStatistics.noise_loadings`, where they replace the Cholesky factor."""

FREE_RUNS_PREFIX = "free_runs"
FREE_RUNS: KeyTable = {
    "free_runs/differences": "free_run_differences",
    "free_runs/standard_errors": "free_run_standard_errors",
    "free_runs/failures": "free_run_failures",
}

TIMING_KEY = "timing"
TIMING: KeyTable = {
    "exact": "is_exact",
    "event_inputs": "event_inputs",
    "half_life": "half_life",
    "half_life_spread": "half_life_spread",
}
"""In a model's header: `Problem.timing`."""

RANGES_PREFIX = "ranges"
RANGES: KeyTable = {
    "ranges/minima": "minima",
    "ranges/maxima": "maxima",
    "ranges/increments": "increments",
    "ranges/zeros": "zeros",
    "ranges/input_zeros": "input_zeros",
}

# A model that was fitted with the Kalman filter has the following keys: the flags in its header, and the arrays.
POSTERIOR_FLAGS: KeyTable = {"complete": "is_complete", "converged": "has_converged"}
POSTERIOR_PREFIX = "posterior"
POSTERIOR: KeyTable = {
    "posterior/weight_indices": "weight_indices",
    "posterior/mean": "mean",
    "posterior/covariance": "covariance",
    "posterior/subject_correlation": "subject_correlation",
    "posterior/code_indices": "code_indices",
    "posterior/process_variance": "process_variance",
    "posterior/observation_variance": "observation_variance",
    "posterior/process_correlation": "process_correlation",
}
STATE_SPACE_RESULTS: KeyTable = {
    "own/process_variance": "process_variance",
    "own/observation_variance": "observation_variance",
    "own/process_correlation": "process_correlation",
    "own/final_state_factor": "final_state_factor",
    "own/weight_standard_errors": "weight_standard_errors",
}
PROCESS_CORRELATIONS: KeyTable = {
    "posterior/process_correlation": "posterior/process_variance",
    "own/process_correlation": "own/process_variance",
}
"""The keys that deterministic dynamics may omit for an identity matrix, each with the key of its variances."""

# The `NetworkStatistics`. Each table of `MOMENT_TABLES` that a model has is stored as "PREFIX/COLUMN".
NETWORK_PREFIX = "network"
PERSON_IDS_KEY = "network/person_ids"
MOMENT_TABLES: KeyTable = {
    "network/subjects": "moments",
    "network/visits": "visit_moments",
    "network/training": "training_moments",
}
LAGGED_MOMENTS: KeyTable = {
    "mean": "mean",
    "observation_count": "observation_count",
    "mean_weights": "mean_weights",
    "imputation_covariance": "imputation_covariance",
    "pair_count": "pair_count",
    "target_count": "target_count",
    "nuisance_rank": "nuisance_rank",
    "nuisance_weights": "nuisance_weights",
    "predictor_products": "predictor_products",
    "cross_products": "cross_products",
    "target_products": "target_products",
}
COVARIATE_NAMES_KEY = "covariate_names"
COVARIATES: KeyTable = {"network/covariates": "values", "network/covariate_subjects": "subject_indices"}

EQUIVALENCE_MARGIN_KEY = "equivalence_margin"
"""In a holdout result, where it is not the default."""

# A latent read-out model has the following keys: the first two in its header, and the arrays.
LATENT_LIKELIHOODS_KEY = "likelihoods"
LATENT_DECLARED_KEY = "declared_likelihoods"
LATENT_LIKELIHOOD_INDICES_KEY = "latent/likelihood_indices"
LATENT_POPULATION: KeyTable = {
    "latent/likelihood_parameters": "likelihood_parameters",
    "latent/is_shared": "is_shared",
    "latent/deviation_variances": "deviation_variances",
    "latent/process_covariance": "process_covariance",
    "latent/initial_covariance": "initial_covariance",
    "latent/drives": "drives",
    "latent/drive_probabilities": "drive_probabilities",
    "latent/channel_covariance": "channel_covariance",
    "latent/readout_variances": "readout_variances",
}
LATENT_RESULTS: KeyTable = {
    "own/likelihood_parameters": "likelihood_parameters",
    "own/has_channel": "has_channel",
    "own/final_state_factor": "final_state_factor",
    "own/final_phase": "final_phase",
    "own/final_drive_probabilities": "final_drive_probabilities",
}

SOLVER_PREFIX = "solver"
"""The checkpoint of a `SolverTrainer` has the history, and the solver's arrays as "solver/NAME"."""

WEIGHT_UNCERTAINTY_KEY = "weight_uncertainty"
"""In a model's header: `FittedModel.has_weight_uncertainty`."""

# A linear state-space model has the following arrays.
LINEAR_PREFIX = "linear"
LINEAR_POPULATION: KeyTable = {
    "linear/basis": "basis",
    "linear/mean": "mean",
    "linear/mean_error": "mean_error",
    "linear/variance": "variance",
    "linear/noise_covariance": "noise_covariance",
    "linear/noise_weights": "noise_weights",
    "linear/start_variance": "start_variance",
    "linear/unit_root_columns": "unit_root_columns",
}
LINEAR_RESULTS: KeyTable = {
    "own/noise_covariance": "noise_covariance",
    "own/noise_coefficients": "noise_coefficients",
    "own/noise_errors": "noise_errors",
    "own/effect_errors": "effect_errors",
    "own/baseline": "baseline",
    "own/baseline_variance": "baseline_variance",
    "own/final_state_factor": "final_state_factor",
}

SUPPORT_KINDS_KEY = "supports"
DECLARED_CHANNELS_KEY = "declared_channels"
SUPPORT_LIMITS_KEY = "supports/limits"
"""The first two are in a model's header. The array has each support's lower bound, upper bound and step."""

# A linear model with likelihoods has the first key in its header, and the arrays of its `ChannelLink`.
LINK_LIKELIHOODS_KEY = "link_likelihoods"
LINK: KeyTable = {
    "link/indices": "indices",
    "link/parameters": "parameters",
    "link/link_parameters": "link_parameters",
    "link/locations": "locations",
    "link/spreads": "spreads",
    "link/value_locations": "value_locations",
    "link/value_spreads": "value_spreads",
    "link/floors": "floors",
}
