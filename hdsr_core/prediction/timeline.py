"""The times at which future samples are simulated, with the inputs at each."""

from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import GRID_TOLERANCE, count_whole_steps
from hdsr_core.data.imputation import EVENT
from hdsr_core.data.schema import TIME_OF_DAY_INPUTS, CohortSchema, encode_time_of_day
from hdsr_core.errors import DataError, OptionError
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.alignment import get_required_inputs
from hdsr_core.prediction.future_inputs import coerce_future_inputs, is_shared_series, read_timed_inputs
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.validation import validate_integer

MAX_HORIZON_SAMPLES = 100_000

type Schedule = tuple[FloatArray, FloatArray]
"""One subject's inputs, as increasing offsets, (rows,), and the values at each, (rows, inputs)."""


@attrs.frozen(kw_only=True, eq=False)
class Timeline:
    """The samples to simulate for each subject. Besides the requested ones, they include those where an input acts.

    Attributes:
        origins: (subjects,), the time from which `offsets` count.
        offsets: (subjects, samples), increasing, in the data's time unit.
        inputs: (subjects, samples, inputs), in the data's units.
        origin_inputs: (subjects, inputs), the inputs at `origins`.
        result_indices: (subjects, results), the requested samples; None if all are.
        is_on_grid: Whether the samples are the successive steps of a model that was fitted on a grid.
    """

    origins: FloatArray
    offsets: FloatArray
    inputs: FloatArray
    origin_inputs: FloatArray
    result_indices: IntArray | None
    is_on_grid: bool

    def select_results(self, array: FloatArray) -> FloatArray:
        """Return the requested samples of `array`, (subjects, samples, ...)."""
        return array if self.result_indices is None else array[np.arange(len(array))[:, None], self.result_indices]

    def build_cohort(self, fitted: FittedModel, subjects: tuple[str, ...], values: FloatArray) -> Cohort:
        """Return the requested samples of `values`, (subjects, samples, channels), with their times and inputs."""
        offsets = self.select_results(self.offsets)
        subject_count, sample_count = offsets.shape
        is_even = np.allclose(np.diff(offsets[0]), fitted.schema.dt, GRID_TOLERANCE, 0)
        return Cohort(
            values=self.select_results(values).reshape(offsets.size, -1),
            offsets=np.arange(subject_count + 1) * sample_count,
            owners=np.arange(subject_count),
            subjects=subjects,
            channels=fitted.channels,
            schema=fitted.schema,
            inputs=self.select_results(self.inputs).reshape(offsets.size, len(fitted.input_names)),
            input_names=fitted.input_names,
            starts=self.origins + offsets[:, 0],
            exact_times=None if is_even else (self.origins[:, None] + offsets).ravel(),
        )


def resolve_forecast_offsets(horizon: Any, times: Any, schema: CohortSchema) -> FloatArray:
    """Return the offsets, (samples,), that one of the arguments `horizon` and `times` of `Estimator.forecast` gives."""
    if (horizon is None) == (times is None):
        raise OptionError(
            "A forecast needs exactly one of `horizon` and `times`.",
            fix="give a number of samples as `horizon`, or offsets from the last sample as `times`.",
        )
    if times is not None:
        return _validate_times(times, schema)
    return schema.dt * np.arange(1, validate_integer("horizon", horizon, 1, MAX_HORIZON_SAMPLES) + 1)


def _validate_times(times: Any, schema: CohortSchema) -> FloatArray:
    """Return the argument `times` of `Estimator.forecast` as increasing, positive offsets, (samples,)."""
    fix = "give increasing offsets from each subject's last sample, such as [0.5, 1, 4]."
    try:
        array = np.atleast_1d(times)
        if array.ndim == 1 and schema.clock == "stamps" and array.dtype.kind in "mO":
            index = pd.Index(array.tolist() if array.dtype.kind == "O" else array)
            array = np.asarray(index.total_seconds() if isinstance(index, pd.TimedeltaIndex) else index)
    except (TypeError, ValueError) as error:
        raise OptionError(f"`times` is not a vector of numbers: {error}", fix=fix) from error
    if array.dtype.kind not in "iuf" or array.ndim != 1 or not 0 < len(array) <= MAX_HORIZON_SAMPLES:
        raise OptionError(
            f"`times` must be a vector of 1 to {MAX_HORIZON_SAMPLES:,} numbers, "
            f"but has the shape {array.shape} and the type {array.dtype}.",
            fix=fix,
        )
    offsets: FloatArray = array.astype(np.float64)
    is_invalid = ~np.isfinite(offsets)
    if not is_invalid.any():
        is_invalid = np.diff(offsets, prepend=0) <= 0
    if is_invalid.any():
        index = is_invalid.argmax()
        raise OptionError(f"`times` must be positive and increasing, but entry {index} is {offsets[index]:g}.", fix=fix)
    if offsets[-1] > MAX_HORIZON_SAMPLES * schema.dt:
        raise OptionError(
            f"`times` reaches {offsets[-1]:g}, and the limit is {MAX_HORIZON_SAMPLES:,} intervals of {schema.dt:g}.",
            fix=fix,
        )
    if schema.clock not in ("numbers", "stamps") and count_whole_steps(offsets, 1) is None:
        raise OptionError(f"`times` must be whole numbers, since the model's clock is {schema.clock!r}.")
    return offsets


def build_timeline(
    fitted: FittedModel,
    subjects: tuple[str, ...],
    origins: FloatArray,
    origin_inputs: FloatArray,
    offsets: FloatArray,
    user_inputs: Any,
    *,
    has_requested_times: bool = False,
) -> Timeline:
    """Return the timeline that contains `offsets`, (results,), from each subject's time in `origins`.

    Args:
        origin_inputs: (subjects, inputs), the inputs until `user_inputs` change them.
        user_inputs: As for `coerce_future_inputs`, with one row per offset. If the model was fitted on exact times, or
            with `has_requested_times`, a table or cohort with times has rows at any times from `origins` on.
    """
    columns = [fitted.input_names.index(name) for name in get_required_inputs(fitted)]
    is_on_grid = fitted.schema.sampling == "grid"
    timed_inputs = read_timed_inputs(fitted, user_inputs) if has_requested_times or not is_on_grid else None
    origin_inputs = np.array(origin_inputs)
    result_indices = None
    if timed_inputs is not None:
        schedules = _extract_schedules(fitted, timed_inputs, subjects, origins, offsets)
    else:
        rows = coerce_future_inputs(fitted, user_inputs, subjects, len(offsets), is_strict=has_requested_times)
        schedules = [(offsets, subject_rows) for subject_rows in rows]
    if timed_inputs is None and not has_requested_times:
        all_offsets = np.broadcast_to(offsets, (len(subjects), len(offsets)))
    else:
        all_offsets, is_on_grid = _merge_offsets(fitted, offsets, schedules)
        tolerance = GRID_TOLERANCE * fitted.schema.dt * is_on_grid
        result_indices = np.array([row.searchsorted(offsets - tolerance) for row in all_offsets])
        rows = _sample_schedules(fitted, schedules, origin_inputs[:, columns], all_offsets, tolerance)
        origin_inputs[:, columns] = rows[:, 0]
        rows = rows[:, 1:]
    inputs = np.empty((*all_offsets.shape, len(fitted.input_names)))
    inputs[..., columns] = rows
    if len(columns) < len(fitted.input_names):
        clock_columns = [fitted.input_names.index(name) for name in TIME_OF_DAY_INPUTS]
        inputs[..., clock_columns] = encode_time_of_day(fitted.schema, origins[:, None] + all_offsets)
    return Timeline(
        origins=origins,
        offsets=all_offsets,
        inputs=inputs,
        origin_inputs=origin_inputs,
        result_indices=result_indices,
        is_on_grid=is_on_grid,
    )


def _extract_schedules(
    fitted: FittedModel, table: Cohort, subjects: tuple[str, ...], origins: FloatArray, offsets: FloatArray
) -> list[Schedule]:
    """Return each subject's rows of `table`, up to the last of `offsets`. A single unnamed series applies to all."""
    is_shared = is_shared_series(table, subjects)
    times = fitted.schema.convert_times(table.times, table.schema)
    tolerance = GRID_TOLERANCE * fitted.schema.dt
    anchors = np.append(0, offsets)
    schedules = []
    for subject, origin in zip(subjects, origins, strict=True):
        if not (is_shared or subject in table):
            raise DataError(f"There are no inputs for subject {subject!r}.", fix="give inputs for every subject.")
        index = 0 if is_shared else table.index(subject)
        rows = slice(*table.bounds[index : index + 2])
        row_offsets = times[rows] - origin
        if (row_offsets < -tolerance).any() or (np.diff(row_offsets) <= 0).any():
            raise DataError(
                f"The times of `inputs` must increase from {origin:.12g}, where the simulation starts, "
                f"but they begin with {times[rows][0]:.12g}.",
                where=f"subject {subject!r}",
                fix="give times on the axis of the data, or leave out the time column and give one row per sample.",
            )
        nearest = anchors[anchors.searchsorted(row_offsets - tolerance).clip(max=len(offsets))]
        row_offsets = np.where(abs(row_offsets - nearest) <= tolerance, nearest, row_offsets)  # undoes rounding errors
        is_used = row_offsets <= offsets[-1]
        schedules.append((row_offsets[is_used], table.inputs[rows][is_used]))
    return schedules


def _merge_offsets(fitted: FittedModel, offsets: FloatArray, schedules: list[Schedule]) -> tuple[FloatArray, bool]:
    """Return offsets, (subjects, samples), that include `offsets` and those of `schedules`, and `is_on_grid`."""
    dt = fitted.schema.dt
    unions = [np.union1d(offsets, times[times > 0]) for times, _ in schedules]
    if fitted.schema.sampling == "grid":
        steps = count_whole_steps(np.concatenate(unions), dt)
        if steps is not None and steps.min() > 0:
            return np.tile(dt * np.arange(1, steps.max() + 1), (len(schedules), 1)), True
        _validate_continuous_time(fitted)
    sample_count = max(map(len, unions))
    padded = [np.append(union, union[-1] + dt * np.arange(1, sample_count - len(union) + 1)) for union in unions]
    return np.array(padded), False


def _validate_continuous_time(fitted: FittedModel) -> None:
    """Raise OptionError unless a model that was fitted on a grid can be integrated over fractions of its step.

    It must be a deterministic flow, since process noise and events were fitted as amounts per step.
    """
    config = fitted.model.config
    options = fitted.preprocessor.options
    polynomial = (
        config.model.describe_polynomial(fitted.build_rows([0]).w) if config.model.supports_exact_times else None
    )
    is_flow = polynomial is not None and not polynomial.is_discrete and fitted.model.problem.deterministic
    counts_samples = options.averaging_delay or options.season or options.embed > 1
    if is_flow and not counts_samples and EVENT not in dict(fitted.schema.input_kinds).values():
        return
    raise OptionError(
        f"The model works in steps of {fitted.schema.dt:g}, but `times`, or the times of `inputs`, lie between them.",
        fix=f"give multiples of {fitted.schema.dt:g}, or fit the data with `sampling='exact'`.",
    )


def _sample_schedules(
    fitted: FittedModel, schedules: list[Schedule], origin_values: FloatArray, offsets: FloatArray, tolerance: float
) -> FloatArray:
    """Return the inputs at offset 0 and at `offsets`, (subjects, 1 + samples, inputs).

    A held input keeps its last value. An event is 0 except within `tolerance` of its own time.
    """
    kinds = dict(fitted.schema.input_kinds)
    is_event: NDArray[np.bool_] = np.array([kinds.get(name) == EVENT for name in get_required_inputs(fitted)], bool)
    samples = np.empty((len(schedules), 1 + offsets.shape[1], len(is_event)))
    for subject, (times, values) in enumerate(schedules):
        times = np.append(0, times)
        sample_offsets = np.append(0, offsets[subject])
        sources = times.searchsorted(sample_offsets + tolerance, "right") - 1
        is_later = sample_offsets > times[sources] + tolerance
        samples[subject] = np.where(
            is_later[:, None] & is_event, 0, np.vstack([origin_values[subject], values])[sources]
        )
    return samples
