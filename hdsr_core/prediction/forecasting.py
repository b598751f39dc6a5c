"""Generated trajectories and forecasts, as cohorts with the data's units, names and times."""

from typing import Any

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError
from hdsr_core.filtering.filter import estimate_final_states
from hdsr_core.filtering.kalman.filter import KalmanFilter
from hdsr_core.filtering.latent.known_subjects import KnownSubjects
from hdsr_core.filtering.linear.known_subjects import update_final_states
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.modeling.state_space_results import StateSpaceResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.prediction.continuous_sampler import ContinuousTimeSampler
from hdsr_core.prediction.latent_sampler import LatentSampler, start_from_samples
from hdsr_core.prediction.sampler import TrajectorySampler
from hdsr_core.prediction.start import coerce_first_samples, encode_first_samples, get_start_baselines
from hdsr_core.prediction.timeline import Timeline, build_timeline, resolve_forecast_offsets
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.preprocessing.subsampling import iterate_chunks
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.training.latent.sampling import iterate_trial_chunks
from hdsr_core.utils.array_types import FloatArray

MAX_RESULT_VALUES = 2 * 10**9


def generate_cohort(
    fitted: FittedModel, sample_count: int, start: Any, inputs: Any, rng: np.random.Generator | None
) -> Cohort:
    """Return a trajectory of each subject, noise-free if `rng` is None; see `Estimator.generate`."""
    _validate_result_size(len(fitted.subjects), sample_count, len(fitted.channels))
    own = fitted.own
    dt = fitted.schema.dt
    if start is None:
        offsets = dt * np.arange(1, sample_count + 1)
        timeline = build_timeline(fitted, fitted.subjects, own.final_time, own.final_input, offsets, inputs)
        values = _create_timeline_sampler(fitted, own, timeline).sample_trajectories(rng)
    else:
        offsets = dt * np.arange(sample_count)
        timeline = build_timeline(fitted, fitted.subjects, own.final_time + dt, own.final_input, offsets, inputs)
        first_samples = coerce_first_samples(fitted, start)
        values = generate_from_samples(
            _widen_bounds(fitted, first_samples),
            own,
            first_samples,
            timeline.origins,
            timeline.inputs,
            rng,
            None if timeline.is_on_grid else timeline.offsets,
        )
    return timeline.build_cohort(fitted, fitted.subjects, values)


def _widen_bounds(fitted: FittedModel, first_samples: FloatArray) -> FittedModel:
    """Return `fitted` with bounds that hold `first_samples`. A start between two levels, such as a mean, keeps them."""
    if not (supports := fitted.preprocessor.supports):
        return fitted
    lower, upper = np.array([(support.lower, support.upper) for support in supports]).T
    is_outside = (first_samples < lower) | (first_samples > upper)
    return fitted.widen_supports_to_values(np.where(is_outside, first_samples, np.nan))


def _create_timeline_sampler(fitted: FittedModel, results: SubjectResults, timeline: Timeline) -> TrajectorySampler:
    results = attrs.evolve(results, final_input=timeline.origin_inputs)
    return create_sampler(fitted, results, timeline.inputs, None if timeline.is_on_grid else timeline.offsets)


def create_sampler(
    fitted: FittedModel, results: SubjectResults, inputs: FloatArray, offsets: FloatArray | None
) -> TrajectorySampler:
    """Return a sampler at `offsets`, (subjects, samples), after `results.final_time`; at the model's steps if None."""
    if isinstance(results, LatentResults):
        return LatentSampler(fitted, results, inputs, offsets=offsets)
    if offsets is None:
        return TrajectorySampler(fitted, results, inputs)
    return ContinuousTimeSampler.from_offsets(fitted, results, offsets, inputs)


def continue_context(fitted: FittedModel, context: Cohort) -> FittedModel:
    """Return `fitted` with the subjects of the aligned `context`, in their states at its end."""
    fitted = fitted.widen_supports(context)
    return attrs.evolve(fitted, own=filter_context(fitted, context), subjects=context.subjects, schema=context.schema)


def generate_from_samples(
    fitted: FittedModel,
    results: SubjectResults,
    first_samples: FloatArray,
    start_times: FloatArray,
    inputs: FloatArray,
    rng: np.random.Generator | None,
    offsets: FloatArray | None,
) -> FloatArray:
    """Return trajectories, (subjects, samples, channels), of the subjects of `results`, in the data's units.

    Args:
        first_samples: (subjects, channels), the first row of each trajectory.
        start_times: (subjects,), the time of that row.
        inputs: (subjects, samples, inputs).
        rng: The source of noise, or None for the noise-free map.
        offsets: (subjects, samples), the time since the first row; None for the steps of a model on a grid.
    """
    samples = encode_first_samples(fitted, results, first_samples, start_times)
    encoded = to_float32_tensor(samples - get_start_baselines(fitted, results))
    states = fitted.model.build_rows(to_float32_tensor(results.code)).state(encoded[:, None])[:, 0].numpy()
    results = attrs.evolve(results, final_state=states, final_time=start_times, final_input=inputs[:, 0])
    if isinstance(results, LatentResults):
        results = start_from_samples(fitted, results, first_samples)
        first_samples = np.where(results.has_channel > 0, first_samples, np.nan)
    pieces = [first_samples[:, None]]
    if inputs.shape[1] > 1:
        sampler = create_sampler(fitted, results, inputs[:, 1:], None if offsets is None else offsets[:, 1:])
        pieces.append(attrs.evolve(sampler, starts_from_sample=True).sample_trajectories(rng))
    return np.concatenate(pieces, 1)


def forecast_cohort(
    fitted: FittedModel, context: Cohort, horizon: Any, times: Any, inputs: Any, level: float, rng: np.random.Generator
) -> Cohort:
    """Return the predictive mean after the aligned `context`, with its interval; see `Estimator.forecast`."""
    fitted = attrs.evolve(fitted.widen_supports(context), schema=context.schema)
    offsets = resolve_forecast_offsets(horizon, times, fitted.schema)
    step_count = max(len(offsets), round(offsets[-1] / fitted.schema.dt) * (fitted.schema.sampling == "grid"))
    _validate_result_size(4 * len(context), step_count, len(fitted.channels))
    results = filter_context(fitted, context)
    timeline = build_timeline(
        fitted,
        context.subjects,
        results.final_time,
        results.final_input,
        offsets,
        inputs,
        has_requested_times=times is not None,
    )
    bands = _create_timeline_sampler(fitted, results, timeline).compute_forecast(level, rng)
    mean, lower, upper, median = (timeline.build_cohort(fitted, context.subjects, band) for band in bands)
    return attrs.evolve(mean, lower=lower, upper=upper, median=median)


def filter_context(fitted: FittedModel, context: Cohort) -> SubjectResults:
    """Return the results of the subjects of `context`, updated to the end of their series in it."""
    preprocessor = fitted.preprocessor
    subject_indices = fitted.get_subject_indices(context)
    tables = []
    start = 0
    for chunk in (iterate_chunks if fitted.latent_population is None else iterate_trial_chunks)(context):
        results = fitted.own.select_rows(subject_indices[start : start + len(chunk)])
        results = preprocessor.adapt_statistics(chunk, results)
        series, seasonal_profile = preprocessor.encode(chunk, results)
        if isinstance(results, LatentResults):
            known = KnownSubjects(fitted, results, chunk)
            results = known.update_final_states(known.estimate_posterior(smooths=False))
        else:
            results = _update_final_states(fitted, results, series)
        final_times, final_inputs = preprocessor.get_final_times_and_inputs(chunk)
        tables.append(
            attrs.evolve(
                results,
                seasonal_profile=seasonal_profile,
                final_time=final_times,
                final_input=final_inputs,
                radius=np.maximum(results.radius, series.radii),
            )
        )
        start += len(chunk)
    return type(fitted.own).concatenate(tables)


def _update_final_states(fitted: FittedModel, results: SubjectResults, series: EncodedSeries) -> SubjectResults:
    """Return `results` with the states at the end of `series`, by the filter with which `fitted` was trained."""
    if isinstance(results, LinearResults):
        return update_final_states(fitted, results, series)
    if not isinstance(results, StateSpaceResults):
        states = estimate_final_states(fitted.model, series, to_float32_tensor(results.code), results.gain)
        return attrs.evolve(results, final_state=states)
    weights = FlatWeights.from_model(fitted.model)
    statistics = KalmanFilter(weights, series).run(weights.expand_codes(results.code), results.noise, scores=False)
    factors = statistics.compute_final_state_factors(fitted.model.problem.latent)
    return attrs.evolve(results, final_state=statistics.final_states.astype(np.float32), final_state_factor=factors)


def _validate_result_size(series_count: int, sample_count: int, channel_count: int) -> None:
    value_count = series_count * sample_count * channel_count
    if value_count > MAX_RESULT_VALUES:
        raise OptionError(
            f"The result would hold {value_count:,} values, and the limit is {MAX_RESULT_VALUES:,}.",
            fix="request fewer steps or subjects.",
        )
