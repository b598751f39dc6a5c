"""The results of all subjects of a cohort, of which a solver has trained a sample."""

from collections.abc import Callable

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.interfaces.constants import LANES
from hdsr_core.modeling.fitted_model import PopulationStatistics
from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.subsampling import iterate_chunks
from hdsr_core.utils.array_types import IntArray

MAX_DEFAULT_FEATURE_COUNT = 10


def estimate_cohort[Results: SubjectResults](
    cohort: Cohort,
    training_subset: Cohort,
    estimate_new: Callable[[Cohort], Results],
    estimate_trained: Callable[[Cohort, IntArray], Results],
) -> Results:
    """Return the results of all subjects, in the order of `cohort`, which is read in chunks.

    Args:
        estimate_trained: Receives subjects whose whole series is in `training_subset`, and their indices there.
    """
    full_lengths = cohort.lengths[[cohort.index(name) for name in training_subset.subjects]]
    rows = {training_subset.subjects[row]: row for row in np.flatnonzero(training_subset.lengths == full_lengths)}
    tables = []
    names = []
    for chunk in iterate_chunks(cohort):
        if trained := [name for name in chunk.subjects if name in rows]:
            tables.append(estimate_trained(chunk.select(trained), np.array([rows[name] for name in trained])))
        if others := [name for name in chunk.subjects if name not in rows]:
            tables.append(estimate_new(chunk.select(others)))
        names += trained + others
    return type(tables[0]).concatenate(tables).select_rows(np.argsort([cohort.index(name) for name in names]))


def summarise_population(model: HierarchicalModel, results: SubjectResults) -> PopulationStatistics:
    """Return the statistics that every model stores. Those that only teacher forcing reads are neutral."""
    prior_size = 0 if model.has_independent_weights else model.code_size
    return PopulationStatistics(
        mean_gain_costs=np.zeros(LANES),
        variance=np.median(results.variance, 0),
        noise_correlation_cholesky=np.eye(model.problem.channels),
        prior_mean=np.zeros(prior_size),
        prior_precision=np.eye(prior_size),
    )
