"""Validation of a decoded model: its names, its schema and the arrays that every model has."""

import re

import numpy as np

from hdsr_core.data.schema import MONTHLY_CLOCKS, CohortSchema, encode_time_of_day
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.latent import LatentTrainer
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.linear_parameters import SLOPE
from hdsr_core.preprocessing.subject_table import Constraint
from hdsr_core.serialization.validation.arrays import (
    ArraySpec,
    get_fields,
    get_table_specs,
    require_condition,
    validate_arrays,
)
from hdsr_core.serialization.validation.network_statistics import validate_network_statistics
from hdsr_core.serialization.validation.populations import (
    validate_latent_population,
    validate_linear_population,
    validate_posterior,
)
from hdsr_core.serialization.validation.supports import validate_supports
from hdsr_core.serialization.validation.weights import validate_problem, validate_weights


def validate_model(fitted: FittedModel) -> None:
    """Validate a decoded model, in time and memory that are proportional to the size of its arrays."""
    options = fitted.preprocessor.options
    _validate_names(fitted)
    _validate_schema(fitted.schema)
    validate_problem(fitted.model.problem, len(fitted.channels) * options.embed, len(fitted.input_names))
    validate_weights(fitted.model)
    validate_posterior(fitted)
    validate_latent_population(fitted)
    if fitted.network_statistics is not None:
        validate_network_statistics(fitted.network_statistics, len(fitted.subjects), len(fitted.channels))
    validate_arrays(fitted.own.get_columns(), _get_subject_specs(fitted))
    validate_linear_population(fitted)
    validate_supports(fitted)
    validate_arrays(get_fields(fitted.preprocessor), _get_preprocessor_specs(fitted))
    validate_arrays(get_fields(fitted.population), _get_population_specs(fitted))
    validate_arrays(get_fields(fitted.feature_basis), _get_feature_basis_specs(fitted.model))
    validate_arrays(get_fields(fitted), {"noise_feature_centre": ArraySpec((len(fitted.noise_features),))})
    validate_arrays({"history": fitted.history}, {"history": ArraySpec((len(fitted.history), 3), Constraint.ANY)})
    require_condition(np.isfinite(fitted.history[:, 0]).all(), "the history's update counts must be finite")
    options.get_channel_bounds(fitted.channels)  # raises for invalid bounds
    require_condition(fitted.schema.sampling == "exact" or not fitted.log_scale.mask.any(), "`log` needs exact times")


def _get_subject_specs(fitted: FittedModel) -> dict[str, ArraySpec]:
    """Return the specification of each column of `fitted.own`, from its declaration in `SubjectResults`."""
    model = fitted.model
    sizes: dict[str | int, int] = {
        "channels": len(fitted.channels),
        "model_channels": model.problem.channels,
        "inputs": model.problem.inputs,
        "phases": fitted.preprocessor.options.phase_count,
        "code": model.code_size,
        "features": model.feature_count,
        "state": model.state_size,
        "latent": model.problem.latent,
        "effects": model.state_size + model.problem.inputs - SLOPE,
        "augmented": model.state_size + model.problem.latent,
        "posterior": 0 if fitted.posterior is None else len(fitted.posterior.weight_indices),
    }
    if (population := fitted.latent_population) is not None:
        sizes |= {"likelihood_parameters": population.likelihoods.parameter_count, "drives": len(population.drives)}
    return get_table_specs(fitted.own, len(fitted.subjects), sizes)


def _get_preprocessor_specs(fitted: FittedModel) -> dict[str, ArraySpec]:
    channel_shape = (len(fitted.channels),)
    input_shape = (len(fitted.input_names),)
    return {
        "mean": ArraySpec(channel_shape),
        "pooled_std": ArraySpec(channel_shape, Constraint.POSITIVE),
        "within_subject_std": ArraySpec(channel_shape, Constraint.POSITIVE),
        "typical_range": ArraySpec(channel_shape, Constraint.ANY),
        "input_mean": ArraySpec(input_shape),
        "input_std": ArraySpec(input_shape, Constraint.POSITIVE),
    }


def _get_population_specs(fitted: FittedModel) -> dict[str, ArraySpec]:
    model = fitted.model
    channel_count = model.problem.channels
    factor_count = min(fitted.population.noise_loadings.size // channel_count, channel_count)
    correlated_count = 0 if factor_count or isinstance(model.config.trainer, LatentTrainer) else channel_count
    prior_size = 0 if model.has_independent_weights else model.code_size
    return {
        "mean_gain_costs": ArraySpec((LANES,), Constraint.ANY),
        "variance": ArraySpec((channel_count,), Constraint.NON_NEGATIVE),
        "noise_correlation_cholesky": ArraySpec((correlated_count, correlated_count)),
        "noise_loadings": ArraySpec((channel_count if factor_count else 0, factor_count), Constraint.FINITE_FLOAT32),
        "prior_mean": ArraySpec((prior_size,)),
        "prior_precision": ArraySpec((prior_size, prior_size)),
        "median_error_ratio": ArraySpec((1,), Constraint.NON_NEGATIVE),
    }


def _get_feature_basis_specs(model: HierarchicalModel) -> dict[str, ArraySpec]:
    return {
        "centre": ArraySpec((model.code_size,)),
        "projection": ArraySpec((model.code_size, model.feature_count)),
        "inverse_projection": ArraySpec((model.feature_count, model.code_size)),
        "standard_error_scale": ArraySpec((model.feature_count,), Constraint.POSITIVE),
    }


def _validate_names(fitted: FittedModel) -> None:
    require_condition(fitted.subjects and fitted.channels, "there must be at least one subject and one channel")
    for names in (fitted.subjects, fitted.channels + fitted.input_names):
        require_condition(len(set(names)) == len(names), "the names of subjects, and of columns, must be unique")


def _validate_schema(schema: CohortSchema) -> None:
    time_column_counts = {"stamps": (1, 2), "counters": (2,), **dict.fromkeys(("numbers", *MONTHLY_CLOCKS), (1,))}
    has_key_columns = len(schema.time) in time_column_counts[schema.clock] and schema.subject and schema.trial
    require_condition(has_key_columns, f"the subject, trial and time columns must match the clock {schema.clock!r}")
    has_valid_beeps = 0 < schema.beeps < 2**31 and abs(schema.first_beep) < 2**53
    require_condition(has_valid_beeps, "`beeps` must be from 1 to 2**31, and `first_beep` within 2**53 of 0")
    require_condition(abs(schema.utc_offset) <= 86_400, "`utc_offset` must be at most one day")
    is_zone_name = re.fullmatch(r"[\w+:-]+(/[\w+-]+){0,3}", schema.zone or "UTC")  # pandas would also open a path
    require_condition(is_zone_name, "`zone` must be the name of a time zone")
    if schema.clock == "stamps":
        encode_time_of_day(schema, np.zeros(1))  # raises for an unknown zone
