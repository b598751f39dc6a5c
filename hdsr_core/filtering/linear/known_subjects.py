"""The filter and the smoother of subjects whose `LinearResults` are known, on any of their data."""

import attrs
import numpy as np

from hdsr_core.filtering.linear.filter import LinearFilter, LinearFilterOutput
from hdsr_core.filtering.smoothing.estimates import Method, StepEstimates
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.linear_parameters import LinearParameters
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.preprocessing.encoded_series import EncodedSeries


def _run_filter(
    fitted: FittedModel, results: LinearResults, series: EncodedSeries, *, smooth: bool
) -> tuple[LinearFilterOutput, LinearParameters]:
    assert fitted.linear_population is not None
    parameters = results.build_parameters(fitted.model)
    delays = fitted.model.state_size // fitted.model.problem.channels
    prior = results.baseline, results.baseline_variance
    linear_filter = LinearFilter(series, delays, fitted.linear_population.start_variance, prior)
    return linear_filter.run(parameters, smooth=smooth), parameters


def update_final_states(fitted: FittedModel, results: LinearResults, series: EncodedSeries) -> LinearResults:
    """Return `results` with the state and the baseline at the end of `series`."""
    output, _ = _run_filter(fitted, results, series, smooth=False)
    states, baselines = np.split(output.final_states, [fitted.model.state_size], 1)
    factors = output.compute_final_state_factors()
    return attrs.evolve(results, final_state=states.astype(np.float32), baseline=baselines, final_state_factor=factors)


def estimate_linear_steps(
    fitted: FittedModel, results: LinearResults, series: EncodedSeries, method: Method
) -> StepEstimates:
    """Return the estimates at each step. The reported state is the deviation plus the baseline."""
    output, parameters = _run_filter(fitted, results, series, smooth=method == "smoother")
    first = 0 if method == "predictor" else 2
    means = output.moments[:, first]
    variances = output.moments[:, first + 1].clip(0)
    return StepEstimates(
        state_means=means,
        state_variances=variances,
        channel_means=means,
        channel_variances=variances,
        noise_variances=parameters.observation_variance[series.subject_indices],
        log_densities=output.log_densities,
    )
