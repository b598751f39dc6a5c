"""The smoother of each family of models, by the type of its `SubjectResults`."""

from functools import singledispatch

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.linear.known_subjects import estimate_linear_steps
from hdsr_core.filtering.smoothing.estimates import Method, StepEstimates
from hdsr_core.filtering.smoothing.extended import run_extended_smoother
from hdsr_core.filtering.smoothing.forced import ForcedSmoother
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.modeling.state_space_results import StateSpaceResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray


@singledispatch
def estimate_steps(
    results: SubjectResults, fitted: FittedModel, cohort: Cohort, series: EncodedSeries, method: Method
) -> StepEstimates:
    """Return the estimates at each step of `series`, which encodes `cohort`, whose subjects have the rows `results`.

    This default serves teacher forcing.
    """
    return ForcedSmoother(fitted, results, series, _compute_drift_times(results, cohort, series)).run(method)


@estimate_steps.register
def _estimate_state_space_steps(
    results: StateSpaceResults, fitted: FittedModel, cohort: Cohort, series: EncodedSeries, method: Method
) -> StepEstimates:
    return run_extended_smoother(fitted.model, results, series, method)


@estimate_steps.register
def _estimate_linear_steps(
    results: LinearResults, fitted: FittedModel, cohort: Cohort, series: EncodedSeries, method: Method
) -> StepEstimates:
    return estimate_linear_steps(fitted, results, series, method)


def _compute_drift_times(results: SubjectResults, cohort: Cohort, series: EncodedSeries) -> FloatArray:
    """Return each step's position in its subject's training series, (steps,), from 0 to 1; later steps are at 1."""
    last_indices = cohort.bounds[1:] - 1
    end_offsets = (cohort.compute_times(last_indices) - results.final_time) / cohort.schema.dt
    training_lengths = np.maximum(results.observation_count.max(1), cohort.lengths - end_offsets).clip(1)
    subjects = series.subject_indices
    sample_offsets = series.source_indices + (end_offsets - last_indices)[subjects]
    return np.asarray(1 + sample_offsets / training_lengths[subjects]).clip(0, 1)
