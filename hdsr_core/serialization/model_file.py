"""Model files: conversion between a `FittedModel` and a container's header and named arrays."""

import os
from typing import Any

import attrs
import numpy as np
import torch

from hdsr_core.data.schema import CohortSchema, decode_schema_record
from hdsr_core.interfaces.problem import Problem, Ranges, Regression, Timing
from hdsr_core.interfaces.state_space import MAX_STATE_SIZE
from hdsr_core.modeling.config import FitConfig
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import EQUIVALENCE_MARGIN, FittedModel, HoldoutResult, PopulationStatistics
from hdsr_core.modeling.hierarchical_model import NOISE_WEIGHT, HierarchicalModel, add_prefix, select_by_prefix
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.modeling.linear_parameters import LinearPopulation
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.modeling.state_space_results import StateSpaceResults, WeightPosterior
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.options.conversion import structure_options, unstructure_options
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.serialization import container, format_v1, format_v2
from hdsr_core.serialization.format_v1 import ModelHeader, decode_fields, encode_fields
from hdsr_core.serialization.latent import decode_latent_population, encode_latent_population
from hdsr_core.serialization.network_statistics import decode_network_statistics, encode_network_statistics
from hdsr_core.serialization.supports import add_stored_supports, encode_supports
from hdsr_core.serialization.validation.model import validate_model

_ERROR_LOCATION = "the file's header"
_HOLDOUT_RESULT = {**format_v1.HOLDOUT_RESULT, **format_v2.NONLINEARITY_TEST}


def write_model(path: str | os.PathLike[str], requested_config: FitConfig, fitted: FittedModel) -> None:
    """Write `fitted` and the configuration that was requested for it to `path`, atomically."""
    model = fitted.model
    regression = model.problem.regression
    header: dict[str, Any] = {
        ModelHeader.REQUESTED_CONFIG: requested_config.to_record(),
        format_v2.SELECTS_COMPONENTS_KEY: requested_config.selects_components,
        format_v2.WEIGHT_UNCERTAINTY_KEY: fitted.has_weight_uncertainty,
        ModelHeader.RESOLVED_CONFIG: model.config.to_record(),
        ModelHeader.PROBLEM: encode_fields(format_v1.PROBLEM, model.problem),
        format_v2.TIMING_KEY: unstructure_options(encode_fields(format_v2.TIMING, model.problem.timing)),
        ModelHeader.SCHEMA: unstructure_options(fitted.schema.to_record()),
        ModelHeader.HOLDOUT_RESULT: encode_holdout_result(fitted.check),
        **unstructure_options(encode_fields(format_v1.NAME_LISTS, fitted)),
    }
    arrays = {
        format_v1.HISTORY_KEY: fitted.history,
        **add_prefix(format_v1.INITIAL_WEIGHTS_PREFIX, model.initial),
        **add_prefix(format_v1.SHARED_WEIGHTS_PREFIX, model.shared),
        **(encode_fields(format_v1.REGRESSION, regression) if regression else {}),
        **encode_fields(format_v1.PREPROCESSOR, fitted.preprocessor),
        **encode_fields(format_v1.POPULATION, fitted.population),
        **encode_fields(format_v1.FEATURE_BASIS, fitted.feature_basis),
        **encode_fields(format_v1.SUBJECT_RESULTS, fitted.own),
        **encode_fields(format_v2.FREE_RUNS, fitted.own),
    }
    if fitted.population.noise_loadings.size:
        arrays[format_v2.NOISE_LOADINGS_KEY] = fitted.population.noise_loadings
    if fitted.noise_features:
        arrays[format_v2.NOISE_FEATURE_CENTRE_KEY] = fitted.noise_feature_centre
    if model.problem.ranges is not None:
        arrays |= encode_fields(format_v2.RANGES, model.problem.ranges)
    if fitted.posterior is not None:
        header |= encode_fields(format_v2.POSTERIOR_FLAGS, fitted.posterior)
        arrays |= encode_fields(format_v2.POSTERIOR, fitted.posterior)
        arrays |= encode_fields(format_v2.STATE_SPACE_RESULTS, fitted.own)
    if fitted.linear_population is not None:
        arrays |= encode_fields(format_v2.LINEAR_POPULATION, fitted.linear_population)
        arrays |= encode_fields(format_v2.LINEAR_RESULTS, fitted.own)
    if fitted.latent_population is not None:
        latent_header, latent_arrays = encode_latent_population(fitted.latent_population)
        header |= latent_header
        arrays |= latent_arrays | encode_fields(format_v2.LATENT_RESULTS, fitted.own)
    if fitted.network_statistics is not None:
        network_header, network_arrays = encode_network_statistics(fitted.network_statistics)
        header |= network_header
        arrays |= network_arrays
    support_header, support_arrays = encode_supports(fitted)
    header |= support_header
    arrays |= support_arrays
    container.write_container(path, "model", header, {name: np.asarray(array) for name, array in arrays.items()})


def read_model(path: str | os.PathLike[str]) -> tuple[FitConfig, FittedModel]:
    """Return the requested configuration and the validated model. Raise StorageError if the file is damaged."""
    header, arrays = container.read_container(path, "model")
    with container.translate_decoding_errors(path, "model"):
        model = _decode_hierarchical_model(header, arrays)
        preprocessor_fields = decode_fields(format_v1.PREPROCESSOR, arrays)
        name_lists = decode_fields(format_v1.NAME_LISTS, header)
        results, posterior = _decode_results(header, arrays, model.problem)
        fitted = FittedModel(
            model=model,
            preprocessor=Preprocessor(options=model.config.preprocess, **preprocessor_fields),
            population=PopulationStatistics(
                **decode_fields(format_v1.POPULATION, arrays),
                noise_loadings=arrays.get(format_v2.NOISE_LOADINGS_KEY, np.zeros((0, 0))),
            ),
            feature_basis=FeatureBasis(**decode_fields(format_v1.FEATURE_BASIS, arrays)),
            noise_feature_centre=arrays.get(format_v2.NOISE_FEATURE_CENTRE_KEY, np.zeros(0)),
            own=results,
            posterior=posterior,
            linear_population=_decode_linear_population(arrays),
            latent_population=decode_latent_population(header, arrays),
            has_weight_uncertainty=header.get(format_v2.WEIGHT_UNCERTAINTY_KEY) is True,
            network_statistics=decode_network_statistics(header, arrays),
            schema=structure_options(CohortSchema, decode_schema_record(header[ModelHeader.SCHEMA]), _ERROR_LOCATION),
            history=arrays[format_v1.HISTORY_KEY],
            check=decode_holdout_result(header[ModelHeader.HOLDOUT_RESULT]),
            **{attribute: _decode_names(stored) for attribute, stored in name_lists.items()},
        )
        fitted = add_stored_supports(fitted, header, arrays)
        validate_model(fitted)
        requested_config = FitConfig.from_record(header[ModelHeader.REQUESTED_CONFIG])
        selects_components = header.get(format_v2.SELECTS_COMPONENTS_KEY) is True
        return attrs.evolve(requested_config, selects_components=selects_components), fitted


def encode_holdout_result(holdout: HoldoutResult | None) -> dict[str, Any] | None:
    """Return the header entry of `holdout`, for model files and checkpoints."""
    if holdout is None:
        return None
    margin = holdout.equivalence_margin
    extras = {} if margin == EQUIVALENCE_MARGIN else {format_v2.EQUIVALENCE_MARGIN_KEY: margin}
    return encode_fields(_HOLDOUT_RESULT, holdout) | extras


def decode_holdout_result(stored: Any) -> HoldoutResult | None:
    """Return the result that `encode_holdout_result` stored."""
    if stored is None:
        return None
    fields = decode_fields(_HOLDOUT_RESULT, dict.fromkeys(format_v2.NONLINEARITY_TEST) | stored)
    fields["equivalence_margin"] = stored.get(format_v2.EQUIVALENCE_MARGIN_KEY, EQUIVALENCE_MARGIN)
    return structure_options(HoldoutResult, fields, _ERROR_LOCATION)


def _decode_hierarchical_model(header: dict[str, Any], arrays: container.NamedArrays) -> HierarchicalModel:
    config = FitConfig.from_record(header[ModelHeader.RESOLVED_CONFIG]).to_resolved()
    problem = structure_options(Problem, decode_fields(format_v1.PROBLEM, header[ModelHeader.PROBLEM]), _ERROR_LOCATION)
    if format_v2.TIMING_KEY in header:
        timing = decode_fields(format_v2.TIMING, header[format_v2.TIMING_KEY])
        problem = attrs.evolve(problem, timing=structure_options(Timing, timing, _ERROR_LOCATION))
    if select_by_prefix(format_v1.REGRESSION_PREFIX, arrays):
        regression = Regression(**_to_tensors(decode_fields(format_v1.REGRESSION, arrays)))
        problem = attrs.evolve(problem, regression=regression)
    if select_by_prefix(format_v2.RANGES_PREFIX, arrays):
        problem = attrs.evolve(problem, ranges=Ranges(**_to_tensors(decode_fields(format_v2.RANGES, arrays))))
    initial = _to_tensors(select_by_prefix(format_v1.INITIAL_WEIGHTS_PREFIX, arrays))
    return HierarchicalModel(
        config=attrs.evolve(config, predicts_noise=NOISE_WEIGHT in initial),
        problem=problem,
        initial=initial,
        shared=_to_tensors(select_by_prefix(format_v1.SHARED_WEIGHTS_PREFIX, arrays)),
    )


def _decode_results(
    header: dict[str, Any], arrays: container.NamedArrays, problem: Problem
) -> tuple[SubjectResults, WeightPosterior | None]:
    columns = decode_fields(format_v1.SUBJECT_RESULTS, arrays)
    if select_by_prefix(format_v2.FREE_RUNS_PREFIX, arrays):
        columns |= decode_fields(format_v2.FREE_RUNS, arrays)
    if select_by_prefix(format_v2.LINEAR_PREFIX, arrays):
        return LinearResults(**columns, **decode_fields(format_v2.LINEAR_RESULTS, arrays)), None
    if format_v2.LATENT_LIKELIHOODS_KEY in header:
        return LatentResults(**columns, **decode_fields(format_v2.LATENT_RESULTS, arrays)), None
    if not select_by_prefix(format_v2.POSTERIOR_PREFIX, arrays):
        return SubjectResults(**columns), None
    flags: dict[str, Any] = {
        name: value is True for name, value in decode_fields(format_v2.POSTERIOR_FLAGS, header).items()
    }
    for key, variance_key in format_v2.PROCESS_CORRELATIONS.items():
        if key not in arrays and problem.deterministic and problem.latent <= MAX_STATE_SIZE:
            arrays = {**arrays, key: np.ones_like(arrays[variance_key])[..., None] * np.eye(problem.latent)}
    posterior = WeightPosterior(**decode_fields(format_v2.POSTERIOR, arrays), **flags)
    return StateSpaceResults(**columns, **decode_fields(format_v2.STATE_SPACE_RESULTS, arrays)), posterior


def _decode_linear_population(arrays: container.NamedArrays) -> LinearPopulation | None:
    if not select_by_prefix(format_v2.LINEAR_PREFIX, arrays):
        return None
    return LinearPopulation(**decode_fields(format_v2.LINEAR_POPULATION, arrays))


def _decode_names(stored: Any) -> tuple[str, ...]:
    if not isinstance(stored, list) or not all(isinstance(name, str) for name in stored):
        raise TypeError("names must be a list of strings")
    return tuple(stored)


def _to_tensors(arrays: container.NamedArrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
