"""The training loop of a fit that continues from the parameters of an earlier one."""

from hdsr_core.data.cohort import Cohort
from hdsr_core.inference.new_subjects import infer_subjects
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.training.initialization import TrainingData
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.training.solver_loop import SolverLoop


def create_warm_loop(previous: FittedModel, cohort: Cohort, seed: int) -> TrainingLoop | SolverLoop:
    """Return a loop on the aligned `cohort` that starts from the shared parameters of `previous`.

    The preprocessor and the `Problem` of `previous` are kept, since they define the units of those parameters.
    """
    data = TrainingData.from_preprocessor(cohort, previous.preprocessor)
    results = _estimate_initial_results(previous, cohort)
    trainer = previous.model.config.trainer
    if isinstance(trainer, SolverTrainer):
        solver_loop = SolverLoop.create(trainer, previous.model, data.series, seed)
        solver_loop.solver.initialize_subjects(results)
        return solver_loop
    loop = data.create_model_loop(previous.model, seed)
    loop.state.codes[:, 0, : previous.model.code_size] = results.code
    return loop


def _estimate_initial_results(previous: FittedModel, cohort: Cohort) -> SubjectResults:
    """Return a row for each subject of `cohort`, estimated under the shared parameters of `previous`.

    Names are not trusted to identify subjects, since those of arrays are only indices. They are used only if there are
    no shared parameters to infer from.
    """
    if previous.model.shared:
        return infer_subjects(previous, cohort).own
    return previous.own.select_rows(previous.get_subject_indices(cohort))
