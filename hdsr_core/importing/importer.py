"""`import_model`, which adds to a run's weights the per-subject estimates that a fitted model needs."""

import os
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.estimator import Estimator
from hdsr_core.filtering.noise import compute_relative_scale
from hdsr_core.fitting.finalization import assemble_fitted_model
from hdsr_core.importing.conversion import convert_config, convert_model
from hdsr_core.importing.run_files import ReferenceRun, parse_bool
from hdsr_core.inference.population import estimate_population
from hdsr_core.inference.subject_estimator import SubjectEstimator
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.interfaces.forcing import Drive
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.training.initialization import TrainingData
from hdsr_core.training.loop import TrainingLoop

SURROGATE_STEPS = 1000
"""Without data, this many simulated steps of each subject replace them, after a burn-in of the same length."""

_DIVERGENCE_THRESHOLD = 1e6


def import_model(run: str | os.PathLike[str], data: Any = None) -> Estimator:
    """Import a model that was trained with the authors' code. Its weights are unchanged, and no code is executed.

    Args:
        run: A directory with hypers.txt, whose latest model_EPOCH.pt is used; or one of those .pt files.
        data: The training series, (subjects, time, channels), in the same order and units. They determine the
            subjects' names, final states and noise, and the feature basis. By default, trajectories that the model
            simulates replace them.

    Returns:
        A fitted `Estimator`. Without `data`, its `feature_errors` and `diagnostics["misfit"]` are NaN.
    """
    with configure_execution():
        reference_run = ReferenceRun.from_path(Path(run).expanduser())
        config = convert_config(reference_run)
        model, codes = convert_model(reference_run, config)
        if data is None:
            fitted = _build_fitted_model(model, codes, _simulate_surrogate_data(reference_run, model, codes))
            fitted = _clear_data_diagnostics(fitted)
        else:
            cohort = coerce_to_cohort(data)
            _validate_cohort_shape(cohort, model)
            fitted = _build_fitted_model(model, codes, cohort)
    source_note = f"Imported from {reference_run.path.name}, which the authors' code trained."
    return Estimator(config, attrs.evolve(fitted, notes=(source_note, *fitted.notes)))


def _validate_cohort_shape(cohort: Cohort, model: HierarchicalModel) -> None:
    problem = model.problem
    if (len(cohort), len(cohort.channels), len(cohort.input_names)) != (problem.subjects, problem.channels, 0):
        raise DataError(
            f"The run has {problem.subjects:,} subjects, {problem.channels} channels and no inputs, "
            f"but `data` is {cohort!r}.",
            fix="give the run's training data. For other subjects, import it first and then use `infer`.",
        )


def _simulate_surrogate_data(run: ReferenceRun, model: HierarchicalModel, codes: Tensor) -> Cohort:
    """Return trajectories from the origin, with the run's learned noise or else 5% of their standard deviation."""
    subject_count = len(codes)
    rows = model.build_rows(codes)
    no_bound = torch.full((subject_count,), torch.inf)
    drive = Drive(inputs=torch.zeros(subject_count, 2 * SURROGATE_STEPS, 0, 1), state_bound=no_bound)
    latents, _ = rows.model.rollout(rows.w, torch.zeros(subject_count, model.state_size, 1), drive)
    values = rows.decode(latents)[..., 0].double().numpy()
    is_bounded = (abs(values) < _DIVERGENCE_THRESHOLD).all((1, 2))
    if not is_bounded.all():
        raise DataError(
            f"The trajectory of subject {is_bounded.argmin()} diverges from the origin, so it cannot replace `data`.",
            where=str(run.path),
            fix="give the run's training data.",
        )
    values = values[:, SURROGATE_STEPS:]
    if run.parse_flag("learn_noise_cov", parse_bool):
        noise_std = (run.tensors["noise_cov"] / 2).exp().numpy()
    else:
        noise_std = np.maximum(0.05 * values.std((0, 1)), 1e-3)
    return Cohort.from_arrays(values + noise_std * np.random.default_rng(0).standard_normal(values.shape))


def _clear_data_diagnostics(fitted: FittedModel) -> FittedModel:
    """Return `fitted` without the standard errors, error ratios and notes that only real data can support."""
    results = attrs.evolve(
        fitted.own,
        feature_standard_errors=np.full_like(fitted.own.feature_standard_errors, np.nan),
        error_ratio=np.full_like(fitted.own.error_ratio, np.nan),
    )
    note = f"Its training data were not given, so {SURROGATE_STEPS:,} simulated steps of each subject replace them."
    return attrs.evolve(fitted, own=results, notes=(note,))


def _build_fitted_model(model: HierarchicalModel, codes: Tensor, cohort: Cohort) -> FittedModel:
    """Return the fitted model of `cohort`, with `codes`, (subjects, code size), and the weights unchanged."""
    data = TrainingData.from_cohort(cohort, model.config.preprocess)
    problem = attrs.evolve(data.base_problem, latent=model.problem.latent, radius=model.problem.radius)
    model = attrs.evolve(model, problem=problem)
    loop = _run_frozen_round(model, codes, data)
    population = estimate_population(loop)
    if not model.has_independent_weights:  # the projection has no offset, so a zero code would give all-zero weights
        population = attrs.evolve(population, prior_mean=codes.double().mean(0).numpy())
    subject_estimator = SubjectEstimator(
        model=model, preprocessor=data.preprocessor, population=population, refine_codes=False
    )
    history = np.array([[model.config.training.update_count, np.nan, loop.state.completed_history[-1, 2]]])
    return assemble_fitted_model(subject_estimator, cohort, codes.numpy(), history)


def _run_frozen_round(model: HierarchicalModel, codes: Tensor, data: TrainingData) -> TrainingLoop:
    """Return a loop that has estimated each subject's gain and noise, in one round with all parameters frozen."""
    trainer = attrs.evolve(model.config.trainer, updates=1, batch=1, code_rate=0.0)
    frozen_model = attrs.evolve(model, config=attrs.evolve(model.config, trainer=trainer))
    relative_scale = compute_relative_scale(data.preprocessor, data.subject_statistics, model.problem)
    loop = TrainingLoop.create(frozen_model, data.series, relative_scale, 0, frozen=True)
    loop.state.codes[:, 0, : codes.shape[1]] = codes.numpy()
    list(loop.run_rounds())
    return loop
