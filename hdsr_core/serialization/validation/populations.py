"""Validation of the shared parameters that only one kind of estimator stores."""

import numpy as np

from hdsr_core.interfaces.latent import LatentTrainer
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.latent.results import FIELD_WEIGHT
from hdsr_core.modeling.linear_parameters import SLOPE
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.preprocessing.options import OTHER_CHANNELS
from hdsr_core.preprocessing.subject_table import Constraint
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.serialization.validation.arrays import ArraySpec, get_fields, require_condition, validate_arrays
from hdsr_core.training.latent.loop import resolve_latent_preprocessing, validate_latent_model


def validate_posterior(fitted: FittedModel) -> None:
    model = fitted.model
    posterior = fitted.posterior
    is_expected = isinstance(model.config.trainer, SolverTrainer) and not model.config.trainer.is_linear
    is_expected &= not isinstance(model.config.trainer, LatentTrainer)
    require_condition((posterior is not None) == is_expected, "exactly the models of a solver must have a posterior")
    if posterior is None:
        return
    require_condition(model.config.obs.direct and not model.config.drift, "the Kalman filter must support the model")
    size = len(posterior.weight_indices)
    specs = {
        "weight_indices": ArraySpec((size,), Constraint.NON_NEGATIVE, "i"),
        "mean": ArraySpec((size,)),
        "covariance": ArraySpec((size, size)),
        "subject_correlation": ArraySpec((size, size)),
        "code_indices": ArraySpec((len(posterior.code_indices),), Constraint.NON_NEGATIVE, "i"),
        "process_variance": ArraySpec((model.problem.latent,), Constraint.POSITIVE),
        "observation_variance": ArraySpec((model.problem.channels,), Constraint.POSITIVE),
        "process_correlation": ArraySpec((model.problem.latent,) * 2),
    }
    validate_arrays(get_fields(posterior), specs)
    for correlation in (posterior.process_correlation, fitted.own["process_correlation"]):
        is_correlation = (abs(correlation) <= 1 + 1e-6).all() and (np.linalg.eigvalsh(correlation) > 1e-9).all()
        require_condition(is_correlation, "`process_correlation` must be a positive definite correlation matrix")
    for indices, valid_indices in (
        (posterior.weight_indices, np.flatnonzero(FlatWeights.from_model(model).scales)),
        (posterior.code_indices, np.arange(model.code_size)),
    ):
        are_valid = np.isin(indices, valid_indices).all() and (np.diff(indices) > 0).all()
        require_condition(are_valid, "the posterior's indices must be those of weights and codes, in increasing order")
    if model.has_independent_weights and len(posterior.code_indices):
        steps = 0.25 * (posterior.code_indices[:, None] == np.arange(model.code_size))
        with configure_execution(1):
            upper, lower = (FlatWeights.from_model(model).expand_codes(sign * steps) for sign in (1, -1))
        require_condition((upper != lower).any(1).all(), "each of the posterior's `code_indices` must move a weight")


def validate_latent_population(fitted: FittedModel) -> None:
    model, population = fitted.model, fitted.latent_population
    is_expected = isinstance(model.config.trainer, LatentTrainer)
    require_condition((population is not None) == is_expected, "exactly the latent models must have a population")
    if population is None:
        return
    validate_latent_model(model)
    options = fitted.preprocessor.options
    require_condition(resolve_latent_preprocessing(options) == options, "the preprocessing must not change values")
    channel_count, size = model.problem.channels, model.problem.latent
    likelihoods = population.likelihoods
    require_condition(len(likelihoods.likelihoods) == channel_count, "each channel must have a likelihood")
    require_condition(OTHER_CHANNELS in model.config.likelihood, "new channels must have a likelihood")
    _ = [likelihood.support for likelihood in set(likelihoods.likelihoods)]  # raises for an unresolved option
    drive_count, step_count = np.maximum((*population.drives.shape, 0, 0)[:2], 1).tolist()
    specs = {
        "likelihood_parameters": ArraySpec((channel_count, likelihoods.parameter_count)),
        "is_shared": ArraySpec((channel_count,), Constraint.UNIT_INTERVAL),
        "deviation_variances": ArraySpec(model.specs[FIELD_WEIGHT].shape[1:], Constraint.POSITIVE),
        "process_covariance": ArraySpec((size, size)),
        "initial_covariance": ArraySpec((size, size)),
        "drives": ArraySpec((drive_count, step_count, size)),
        "drive_probabilities": ArraySpec((drive_count,), Constraint.POSITIVE),
        "channel_covariance": ArraySpec((size + 1, size + 1)),
        "readout_variances": ArraySpec((size + 1,), Constraint.POSITIVE),
    }
    validate_arrays(get_fields(population), specs)
    for covariance in (population.process_covariance, population.initial_covariance, population.channel_covariance):
        require_condition((np.linalg.eigvalsh(covariance) > 0).all(), "covariances must be positive definite")


def validate_linear_population(fitted: FittedModel) -> None:
    model = fitted.model
    trainer = model.config.trainer
    population = fitted.linear_population
    is_expected = isinstance(trainer, SolverTrainer) and trainer.is_linear
    require_condition((population is not None) == is_expected, "exactly the linear models must have a population")
    if population is None or not isinstance(fitted.own, LinearResults):
        return
    channel_count = model.problem.channels
    shape = (channel_count, model.state_size + model.problem.inputs - SLOPE)
    has_weights = {name: spec.shape for name, spec in model.specs.items()} == {"model/W": (shape[0], shape[1] + SLOPE)}
    has_random_effects = (
        set(model.shared) == {"hier/mean", "hier/std", "hier/loadings"} and model.shared["hier/std"].all()
    )
    is_supported = (
        has_weights and has_random_effects and model.state_size % channel_count == 0 and not model.config.drift
    )
    require_condition(is_supported, "the linear filter must support the model")
    specs = {
        "basis": ArraySpec((*shape, shape[1])),
        **dict.fromkeys(("mean", "mean_error", "variance", "unit_root_columns"), ArraySpec(shape)),
        "noise_covariance": ArraySpec((channel_count, channel_count)),
        "noise_weights": ArraySpec((channel_count + 1,)),
        "start_variance": ArraySpec((channel_count,)),
    }
    validate_arrays(get_fields(population), specs)
    population.validate_values()
    fitted.own.noise.validate_values()
