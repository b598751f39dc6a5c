"""The steps of one fit: subsample, select hyperparameters, train with checkpoints, and finalize."""

import contextlib
import math
import sys
from collections.abc import Callable
from pathlib import Path

import attrs
import torch
from tqdm import tqdm

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import Support
from hdsr_core.errors import DataError, FitError
from hdsr_core.fitting.finalization import finalize_training
from hdsr_core.fitting.latent_finalization import finalize_latent_loop
from hdsr_core.fitting.latent_warm_start import create_latent_warm_loop
from hdsr_core.fitting.limits import validate_fit_size
from hdsr_core.fitting.solver_finalization import finalize_solver
from hdsr_core.fitting.supports import add_supports, resolve_supports
from hdsr_core.fitting.warm_start import create_warm_loop
from hdsr_core.inference.features import add_noise_features
from hdsr_core.inference.network_statistics import add_network_statistics, validate_covariates
from hdsr_core.interfaces.latent import LatentTrainer
from hdsr_core.interfaces.problem import Problem
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.config import LATENT_COMPONENTS, LINEAR_COMPONENTS, FitConfig, FitPlan
from hdsr_core.modeling.fitted_model import FittedModel, HoldoutResult
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.prediction.free_runs import add_free_run_check
from hdsr_core.preprocessing import subsampling
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.runtime.jit import report_compilation
from hdsr_core.selection.estimators import select_plan
from hdsr_core.selection.latent_search import select_latent_plan, suits_latent_readout
from hdsr_core.serialization.checkpoint import Checkpoint
from hdsr_core.training.devices import DeviceSelector
from hdsr_core.training.initialization import TrainingData
from hdsr_core.training.latent.loop import LatentData, LatentLoop
from hdsr_core.training.latent.sampling import drop_unobserved_channels
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.training.solver_loop import SolverLoop, SolverState
from hdsr_core.training.state import FitState

INTERRUPTED_NOTE = "Training was interrupted before its last update."

MAX_TRAINING_SUBJECTS = 1024
"""The shared parameters of a larger cohort are trained on a random sample of this many subjects."""

MAX_TRAINING_VALUES = 1 << 24
"""No further subject joins that sample once it holds this many values."""

MAX_SELECTION_SUBJECTS = 256
MAX_SELECTION_VALUES = 1 << 20
"""The corresponding limits of the sample on which hyperparameters are selected."""

MIN_SELECTION_SAMPLES = 2048
"""Wide data exceed that limit up to this many samples, because further channels tell little about the dynamics."""


MAX_SOLVER_SUBJECTS = 256
MAX_SOLVER_VALUES = 1 << 18
MAX_SOLVER_HESSIAN_ELEMENTS = 1 << 24
"""The corresponding limits for a `SolverTrainer`, which holds a Hessian of the weights for each subject that trains."""


def fit_cohort(
    cohort: Cohort,
    config: FitConfig,
    *,
    seed: int,
    devices: DeviceSelector,
    check: bool,
    checkpoint_path: Path | None,
    show_progress: bool,
    on_result: Callable[[FittedModel], None],
    previous: FittedModel | None = None,
) -> None:
    """Fit `cohort`, and call `on_result` with the fitted model.

    On a KeyboardInterrupt during training, call it with the partially trained model, and re-raise.

    Args:
        config: The requested configuration, in which options may be None.
        check: Whether to compare the model with a linear baseline on held-out samples.
        checkpoint_path: The file to write progress to, and to resume from if it exists.
        previous: The model from which training continues, without selection. `cohort` must be aligned with it.
    """
    if previous is not None and previous.latent_population is not None:
        cohort = drop_unobserved_channels(cohort)
        config = attrs.evolve(config, trainer=previous.model.config.trainer)
    if previous is None and config.selects_components and suits_latent_readout(cohort, config):
        config = attrs.evolve(config.to_alternative(LATENT_COMPONENTS), selects_components=False)
    elif config.selects_components and config.needs_likelihoods:
        config = attrs.evolve(config.to_alternative(LINEAR_COMPONENTS), selects_components=False)
    _validate_cohort(cohort, config)
    validate_fit_size(cohort, config)
    validate_covariates(cohort, config.covariates)
    if previous is not None:
        config = attrs.evolve(config, selects_components=False)
    checkpoint = Checkpoint.for_fit(checkpoint_path, cohort, config, seed, check=check, previous=previous)
    supports: tuple[Support, ...] = ()
    if previous is not None:
        previous = previous.widen_supports(cohort)
    elif not isinstance(config.trainer, LatentTrainer):  # that one detects them per session
        supports, config = resolve_supports(cohort, config)
    training_subset = subsampling.sample_subjects(cohort, MAX_TRAINING_SUBJECTS, MAX_TRAINING_VALUES, seed)
    with _create_progress_bar(show_progress) as progress_bar, report_compilation(progress_bar.set_postfix_str):
        run = _FitRun(
            cohort, training_subset, supports, config, seed, devices, checkpoint, progress_bar, on_result, previous
        )
        resumed = checkpoint.read_progress()
        if resumed is None:
            plan, holdout = run.select_plan(config, check=check)
            fitted = run.train_model(plan, holdout, None)
        else:
            fitted = run.train_model(resumed.plan, resumed.holdout, resumed.state)
        if fitted is None:  # the field was selected on a sample, and does not converge on all subjects
            fitted = run.train_model(
                *run.select_plan(attrs.evolve(config, selects_components=False), check=check), None
            )
        assert fitted is not None
        fitted = add_network_statistics(_mark_device_change(fitted, checkpoint.device_types), cohort)
        on_result(add_free_run_check(fitted, cohort))


@attrs.frozen(eq=False)
class _FitRun:
    """The arguments of `fit_cohort` that its steps share."""

    cohort: Cohort
    training_subset: Cohort
    supports: tuple[Support, ...]
    config: FitConfig
    seed: int
    devices: DeviceSelector
    checkpoint: Checkpoint
    progress_bar: tqdm
    on_result: Callable[[FittedModel], None]
    previous: FittedModel | None

    def select_plan(self, config: FitConfig, *, check: bool) -> tuple[FitPlan, HoldoutResult | None]:
        """Return the selected hyperparameters, and their comparison with the linear baseline if there is one."""
        if self.previous is not None:
            return FitPlan(config=self.previous.model.config), None
        subset = self.training_subset
        if isinstance(config.trainer, LatentTrainer):
            data = self._prepare_latent_data(config)
            return select_latent_plan(data, config, self.seed, self.progress_bar.update, check=check)
        max_values = max(MAX_SELECTION_VALUES, MIN_SELECTION_SAMPLES * len(subset.channels))
        sample = subsampling.sample_subjects(subset, MAX_SELECTION_SUBJECTS, max_values, self.seed)
        on_round = self.progress_bar.update
        return select_plan(sample, subset, self.supports, config, self.seed, self.devices, on_round, check=check)

    def _prepare_latent_data(self, config: FitConfig) -> LatentData:
        return LatentData.from_cohort(self.cohort, config, self.seed)

    def train_model(
        self, plan: FitPlan, holdout: HoldoutResult | None, state: FitState | SolverState | None
    ) -> FittedModel | None:
        """Train `plan`, from `state` if that is given, and return the model.

        Return None if the search chose a solver that then fails to converge.
        """
        loop: TrainingLoop | SolverLoop | LatentLoop
        if isinstance(plan.config.trainer, LatentTrainer) and self.previous is not None:
            loop = create_latent_warm_loop(self.previous, self.cohort, self.seed)
        elif isinstance(plan.config.trainer, LatentTrainer):
            loop = LatentLoop.create(self._prepare_latent_data(plan.config), plan.config, self.seed)
        elif self.previous is None:
            subset, preprocessor, loop = _initialize_training(self.cohort, self.training_subset, plan, self.seed)
        else:
            subset = _sample_warm_subjects(self.cohort, self.training_subset, self.previous.model, self.seed)
            preprocessor = self.previous.preprocessor
            loop = create_warm_loop(self.previous, subset, self.seed)
        if state is not None:
            restore_state = loop.state.restore if isinstance(loop, TrainingLoop) else loop.restore_state
            restore_state(state)  # type: ignore[arg-type]  # the plan's trainer decides both types
        if isinstance(loop, TrainingLoop):
            loop = self.devices.assign_device(loop, loop.model.config, self.checkpoint.device_types)
            self.checkpoint.record_device(loop.updater.model.device.type)

        def finalize_model(*, is_complete: bool) -> FittedModel:
            if isinstance(loop, LatentLoop):
                return finalize_latent_loop(self.cohort, loop, self.config)
            if isinstance(loop, TrainingLoop):
                fitted = finalize_training(self.cohort, subset, preprocessor, loop)
            else:
                fitted = finalize_solver(
                    self.cohort, subset, preprocessor, loop, self.config.features, is_complete=is_complete
                )
            if self.previous is None:
                fitted = add_supports(fitted, self.supports, self.config)
            else:
                fitted = attrs.evolve(fitted, declared_channels=self.previous.declared_channels)
            return add_noise_features(fitted, selects=self.config.features is None and not plan.config.predicts_noise)

        can_fall_back = self.config.selects_components and isinstance(loop, SolverLoop) and not subset.has_exact_times
        try:
            try:
                _run_training(loop, plan, holdout, self.checkpoint, self.progress_bar)
            except KeyboardInterrupt:
                self.checkpoint.flush()
                with contextlib.suppress(FitError):
                    partial_model = _mark_interrupted(finalize_model(is_complete=False))
                    self.on_result(add_network_statistics(partial_model, self.cohort))
                raise
            self.checkpoint.flush()
            self.progress_bar.set_description("Finishing")
            fitted = attrs.evolve(finalize_model(is_complete=True), check=holdout)
        except FitError:
            if can_fall_back:
                return None
            raise
        has_converged = fitted.posterior is None or fitted.posterior.has_converged
        return fitted if has_converged or not can_fall_back else None


def _validate_cohort(cohort: Cohort, config: FitConfig) -> None:
    """Raise if the series are too short for any fit, or for the preprocessing options of `config`."""
    max_length = int(cohort.lengths.max())
    if max_length < 2:
        raise DataError(
            "No series has two samples, so there are no dynamics to learn.",
            fix="check with `hdsr inspect` how the data were read.",
        )
    config.preprocess.validate_applicability(max_length, len(cohort.input_names))


def _create_progress_bar(show_progress: bool) -> tqdm:
    """Return a progress bar, which is disabled outside a terminal or notebook."""
    is_interactive = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return tqdm(desc="Choosing settings", unit=" rounds", disable=not (show_progress and is_interactive), leave=False)


def _initialize_training(
    cohort: Cohort, training_subset: Cohort, plan: FitPlan, seed: int
) -> tuple[Cohort, Preprocessor, TrainingLoop | SolverLoop]:
    """Return the subjects that train, their preprocessor and an untrained loop.

    The subjects are `training_subset`, unless the model has no shared parameters: then all of `cohort` must train.
    """
    if isinstance(plan.config.trainer, SolverTrainer):
        return _initialize_solver(training_subset, plan, seed)
    preprocessor, loop = _create_loop(training_subset, plan, seed)
    if not loop.model.shared and training_subset is not cohort:
        training_subset = subsampling.extract_excerpts(cohort, subsampling.MAX_SUBJECT_VALUES)
        preprocessor, loop = _create_loop(training_subset, plan, seed)
    return training_subset, preprocessor, loop


def _initialize_solver(cohort: Cohort, plan: FitPlan, seed: int) -> tuple[Cohort, Preprocessor, SolverLoop]:
    """Return the sample of `cohort` that fits within a solver's limits, its preprocessor and an untrained loop."""
    # Random effects need several subjects, so one long series must not use all of `MAX_SOLVER_VALUES`.
    subset = subsampling.sample_subjects(cohort, MAX_SOLVER_SUBJECTS, MAX_SOLVER_VALUES, seed, min_subject_values=0)
    data = TrainingData.from_cohort(subset, plan.config.preprocess, plan.config.likelihood)
    config, problem = data.resolve_plan(plan)
    max_subject_count = _compute_max_solver_subjects(config, problem)
    if len(subset) > max_subject_count:
        subset = subsampling.sample_subjects(subset, max_subject_count, MAX_SOLVER_VALUES, seed)
        data = TrainingData.from_cohort(subset, plan.config.preprocess, plan.config.likelihood)
        config, problem = data.resolve_plan(plan)
    return subset, data.preprocessor, data.create_solver_loop(config, problem, seed)


def _compute_max_solver_subjects(config: FitConfig, problem: Problem) -> int:
    """Return the number of subjects whose Hessians fit `MAX_SOLVER_HESSIAN_ELEMENTS`."""
    assert isinstance(config.trainer, SolverTrainer)
    specs = config.model.weights(problem)
    weight_count = sum(math.prod(spec.shape) for spec in specs.values() if torch.as_tensor(spec.scale).any())
    return int(
        max(MAX_SOLVER_HESSIAN_ELEMENTS // max(config.trainer.count_hessian_elements(problem, weight_count), 1), 1)
    )


def _sample_warm_subjects(cohort: Cohort, training_subset: Cohort, model: HierarchicalModel, seed: int) -> Cohort:
    """Return the subjects on which the training of `model` continues, within the limits of `_initialize_training`."""
    if not isinstance(model.config.trainer, SolverTrainer):
        return training_subset if model.shared else subsampling.extract_excerpts(cohort, subsampling.MAX_SUBJECT_VALUES)
    max_subjects = min(MAX_SOLVER_SUBJECTS, _compute_max_solver_subjects(model.config, model.problem))
    return subsampling.sample_subjects(training_subset, max_subjects, MAX_SOLVER_VALUES, seed, min_subject_values=0)


def _create_loop(cohort: Cohort, plan: FitPlan, seed: int) -> tuple[Preprocessor, TrainingLoop]:
    data = TrainingData.from_cohort(cohort, plan.config.preprocess)
    return data.preprocessor, data.create_loop(*data.resolve_plan(plan), seed)


def _run_training(
    loop: TrainingLoop | SolverLoop | LatentLoop,
    plan: FitPlan,
    holdout: HoldoutResult | None,
    checkpoint: Checkpoint,
    progress_bar: tqdm,
) -> None:
    """Run the remaining rounds of `loop`, and record the progress after each."""
    progress_bar.unit = " updates"
    progress_bar.set_description("Training", refresh=False)
    progress_bar.reset(loop.model.config.training.update_count)
    for update_count in loop.run_rounds():
        progress_bar.update(update_count - progress_bar.n)
        checkpoint.record_progress(plan, holdout, loop.state)


def _mark_device_change(fitted: FittedModel, device_types: list[str]) -> FittedModel:
    """Return `fitted`, with a note if it was trained on several `device_types`."""
    if len(device_types) < 2:
        return fitted
    note = f"Training ran on {', then '.join(device_types)}, so the model differs from that of an uninterrupted fit."
    return attrs.evolve(fitted, notes=(*fitted.notes, note))


def _mark_interrupted(fitted: FittedModel) -> FittedModel:
    return attrs.evolve(fitted, notes=(*fitted.notes, INTERRUPTED_NOTE))
