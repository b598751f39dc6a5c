"""Conversion of an xarray `DataArray` or `Dataset` to a cohort, by the names of its dimensions."""

import json
import math
from typing import Any

import attrs
import cattrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.data.array_input import to_real_array
from hdsr_core.data.bands import BAND_FIELDS, attach_bands
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import convert_to_exact_times
from hdsr_core.data.native_format import INPUT_PREFIX
from hdsr_core.data.schema import CohortSchema, decode_schema_record, make_default_names
from hdsr_core.data.xarray_export import SAMPLE_TIME, SCHEMA_ATTRIBUTE
from hdsr_core.errors import DataError
from hdsr_core.ingestion import column_names
from hdsr_core.ingestion.column_names import filter_names, find_name
from hdsr_core.ingestion.options import ARRAY_OPTIONS, AXIS_NAMES, ReadOptions
from hdsr_core.ingestion.postprocessing import drop_identifying_labels, mask_cohort_sentinels, select_channels
from hdsr_core.ingestion.sampling import read_as_table, reject_exact_sampling
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.ragged import find_run_starts

XARRAY_OPTIONS = ARRAY_OPTIONS - {"variable"} | {"gap"}
_AXIS_PATTERNS = {
    "t": (*column_names.TIME_PATTERNS, column_names.COUNTER_PATTERN),
    "s": column_names.SUBJECT_PATTERNS,
    "r": (rf"{column_names.TRIAL_PATTERN}|(trial|epoch|sweep)s?",),
    "c": (r"(ch|chan|channel|variable|feature|region|roi|unit|neuron|electrode|sensor|item)s?",),
}

type Dimensions = dict[str, str]
"""The name of the dimension for each key of `AXIS_NAMES` that the data have."""


def build_cohort_from_xarray(data: Any, options: ReadOptions) -> Cohort:
    """Build a cohort from a `DataArray`, or from the variables of a `Dataset` that have a time dimension.

    An evenly spaced numeric time coordinate gives `dt` and the start. Any other follows the rules for a table's time.
    """
    options.reject_unsupported(XARRAY_OPTIONS, "an xarray object")
    is_dataset = hasattr(data, "data_vars")
    dimensions = _assign_dimensions(data, options, is_dataset)
    variables = {str(name): value for name, value in (data.variables if is_dataset else data.coords.variables).items()}
    input_variables = _find_input_variables(variables, options)
    if is_dataset:
        series = {
            str(name): value.variable
            for name, value in data.data_vars.items()
            if dimensions["t"] in value.dims and value.dtype.kind in "biuf" and name not in input_variables
        }
    else:
        series = {"" if data.name is None else str(data.name): data.variable}
    if not series:
        raise DataError(f"No numeric variable has the dimension {dimensions['t']!r}.", fix="name another with `time`.")
    values, channels = _stack_variables(data, series, dimensions)
    named_inputs = {name.removeprefix(INPUT_PREFIX): variables[name] for name in input_variables}
    inputs, input_names = _stack_variables(data, named_inputs, dimensions) if named_inputs else (None, None)

    is_exported = {SAMPLE_TIME, "trial"} <= set(variables) and SCHEMA_ATTRIBUTE in data.attrs and "r" not in dimensions
    sample_times = _arrange_variable(data, variables[SAMPLE_TIME], dimensions)[:, 0, :, 0] if is_exported else None
    cohort = Cohort.from_arrays(
        _split_series(values, sample_times),
        subjects=_get_coordinate(data, dimensions.get("s", "subject")),
        channels=channels,
        inputs=None if inputs is None else _split_series(inputs, sample_times),
        input_names=input_names,
        input_kind=None if is_exported else options.input_kind,
        labels=_collect_labels(variables, dimensions, options),
    )
    cohort = mask_cohort_sentinels(
        cohort if is_exported else drop_identifying_labels(cohort, options), options.missing or ()
    )
    if sample_times is not None:
        cohort = _restore_segments(cohort, data, variables, dimensions, sample_times)
    else:
        if (trials := _get_coordinate(data, dimensions.get("r"))) is not None:
            cohort = attrs.evolve(cohort, trials=np.tile(trials, len(cohort)), starts=np.zeros(len(cohort.owners)))
        cohort = _assign_times(cohort, data, dimensions["t"], options)
    band_values = {
        name: np.concatenate(_split_series(_arrange_variable(data, variables[name], dimensions), sample_times))
        for name in BAND_FIELDS
        if is_exported and name in variables and dimensions["t"] in variables[name].dims
    }
    roles = ", ".join(f"{name!r} as {AXIS_NAMES[axis]}" for axis, name in dimensions.items())
    notes = (f"Used the dimensions {roles}.", *cohort.notes)
    return attrs.evolve(select_channels(attach_bands(cohort, band_values), options.channels), notes=notes)


def _find_input_variables(variables: dict[str, Any], options: ReadOptions) -> list[str]:
    """Return the variables that `options.inputs` names; by default, those whose names begin with `INPUT_PREFIX`."""
    if options.inputs is None:
        return [name for name in variables if name.startswith(INPUT_PREFIX)]
    available = {name.removeprefix(INPUT_PREFIX): name for name in variables}
    matches = []
    for name in options.inputs:
        levels = [other for other in variables if other.startswith(f"{INPUT_PREFIX}{name}=")]
        matches += levels or [available[find_name(name, available, "variable")]]
    return matches


def _split_series(array: NDArray[Any], sample_times: NDArray[Any] | None) -> Any:
    """Convert (subjects, trials, time, columns) for `Cohort.from_arrays`. A NaN in `sample_times` marks padding."""
    if sample_times is not None:
        return [samples[~np.isnan(times)] for samples, times in zip(array[:, 0], sample_times, strict=True)]
    return list(map(list, array)) if array.shape[1] > 1 else array[:, 0]


def _assign_dimensions(data: Any, options: ReadOptions, is_dataset: bool) -> Dimensions:
    """Return the role of each dimension: from `options`, else from its name, else from its position."""
    names = list(map(str, data.dims))
    if options.axes is not None:
        if len(options.axes) != len(names):
            raise DataError(f"`axes` names {len(options.axes)} axes for the dimensions {format_names(names)}.")
        return dict(zip(options.axes, names, strict=True))
    requested = {"s": options.subject, "r": options.trial, "t": options.time}
    dimensions = {axis: find_name(given[0], names, "dimension") for axis, given in requested.items() if given}
    for axis, patterns in _AXIS_PATTERNS.items():
        unassigned = [name for name in names if name not in dimensions.values()]
        matches = [name for pattern in patterns for name in filter_names(pattern, unassigned)]
        if axis == "t":
            matches += [name for name in unassigned if data[name].dtype.kind in "Mm"]
        if matches:
            dimensions.setdefault(axis, matches[0])
    unassigned = [name for name in names if name not in dimensions.values()]
    if not is_dataset:
        positional = dict(zip({1: "t", 2: "st", 3: "stc"}.get(len(names), ""), names, strict=False))
        if positional and dimensions.items() <= positional.items():
            return positional
    free_axes = [axis for axis in ("sc" if is_dataset else "cs") if axis not in dimensions]
    if "t" not in dimensions or len(unassigned) > min(len(free_axes), 1):
        raise DataError(
            f"The roles of the dimensions {format_names(names)} are ambiguous.",
            fix="rename them to subject, trial, time and channel, or pass their order to `read` as `axes`.",
        )
    return dimensions | dict(zip(free_axes, unassigned, strict=False))


def _get_coordinate(data: Any, name: str | None) -> NDArray[Any] | None:
    """Return the values of the coordinate `name` as a vector, or None if there is no such coordinate."""
    return np.atleast_1d(data[name].to_numpy()) if name is not None and name in list(data.coords) else None


def _arrange_variable(data: Any, variable: Any, dimensions: Dimensions) -> NDArray[Any]:
    """Return a view of `variable` as (subjects, trials, time, columns), broadcast over the first three."""
    sizes = {
        dimensions.get(axis, f"\0{axis}"): data.sizes[dimensions[axis]] if axis in dimensions else 1 for axis in "srtc"
    }
    if "c" in dimensions and dimensions["c"] not in variable.dims:
        sizes[dimensions["c"]] = 1
    return np.asarray(variable.to_base_variable().set_dims(sizes).to_numpy())


def _stack_variables(data: Any, variables: dict[str, Any], dimensions: Dimensions) -> tuple[NDArray[Any], list[str]]:
    """Return `variables` side by side, (subjects, trials, time, columns), and the names of the columns."""
    arrays = []
    names: list[str] = []
    for name, variable in variables.items():
        arrays.append(to_real_array(_arrange_variable(data, variable, dimensions), f"values of {name!r}"))
        has_channel_axis = dimensions.get("c") in variable.dims
        coordinate = _get_coordinate(data, dimensions["c"] if has_channel_axis else None)
        if coordinate is None and "c" not in dimensions and len(variables) == 1 and not name:
            coordinate = _get_coordinate(data, "channel")  # A scalar, after the selection of one channel.
        levels = make_default_names(arrays[-1].shape[-1]) if coordinate is None else map(str, coordinate)
        if name and not has_channel_axis:
            names.append(name)
        else:
            names += [f"{name}_{level}" if len(variables) > 1 else level for level in levels]
    return np.concatenate(arrays, axis=-1) if len(arrays) > 1 else arrays[0], names


def _collect_labels(variables: dict[str, Any], dimensions: Dimensions, options: ReadOptions) -> dict[str, Any]:
    """Return the variables whose only dimension is the subject, or those of them that `options.labels` names."""
    subject = dimensions.get("s")
    candidates = [name for name, variable in variables.items() if variable.dims == (subject,) and name != subject]
    if options.label_names is not None:
        candidates = [find_name(name, candidates, "label") for name in options.label_names]
    return {name: variables[name].to_numpy() for name in candidates}


def _assign_times(cohort: Cohort, data: Any, dimension: str, options: ReadOptions) -> Cohort:
    """Return `cohort`, whose trials start at index 0 of `dimension`, on the time axis of that coordinate."""
    times = _get_coordinate(data, dimension)
    if times is None or options.time == ():
        reject_exact_sampling(options)
        return attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, dt=options.dt or 1.0))
    if times.dtype.kind == "m":
        times = times / np.timedelta64(1, "s")
    if times.dtype.kind in "iuf" and options.gap is None and options.sampling != "exact":
        dt = float(f"{(float(times[-1]) - float(times[0])) / (len(times) - 1):.12g}") if len(times) > 1 else 1.0
        is_even = dt > 0 and np.allclose(times, times[0] + dt * np.arange(len(times)), rtol=0, atol=0.01 * dt)
        if is_even and math.isclose(options.dt or dt, dt):
            return attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, dt=dt), starts=cohort.starts + times[0])
    index = pd.Index(times) if times.dtype.kind in "iuf" else data.indexes[dimension]
    return read_as_table(cohort, index[cohort.times.astype(np.int64)], options)


def _restore_segments(
    cohort: Cohort, data: Any, variables: dict[str, Any], dimensions: Dimensions, sample_times: NDArray[Any]
) -> Cohort:
    """Return `cohort` with the schema, trials and gaps that `Cohort.to_xarray` stored. `data` may be a slice."""
    schema = cattrs.structure(decode_schema_record(json.loads(data.attrs[SCHEMA_ATTRIBUTE])), CohortSchema)
    is_sample = ~np.isnan(sample_times)
    times = sample_times[is_sample]
    owners = np.nonzero(is_sample)[0]
    trials = _arrange_variable(data, variables["trial"], dimensions)[:, 0, :, 0][is_sample]
    is_trial_start = find_run_starts(owners, trials)
    if schema.sampling == "exact":
        first_rows = np.flatnonzero(is_trial_start | (np.diff(times, prepend=np.inf) <= 0))
        return convert_to_exact_times(_set_segments(cohort, first_rows, times, trials, schema), schema.dt)
    steps = np.rint(np.diff(times, prepend=times[0]) / schema.dt)
    stride = steps[~is_trial_start & (steps > 0)].min(initial=np.inf)
    if 1 < stride < np.inf and schema.clock in ("numbers", "stamps"):
        schema = attrs.evolve(schema, dt=schema.dt * stride)
        steps /= stride
    return _set_segments(cohort, np.flatnonzero(is_trial_start | (steps != 1)), times, trials, schema)


def _set_segments(
    cohort: Cohort, first_rows: IntArray, times: NDArray[Any], trials: NDArray[Any], schema: CohortSchema
) -> Cohort:
    """Return `cohort` with segments that start at `first_rows`. `times` and `trials` are (samples,)."""
    return attrs.evolve(
        cohort,
        offsets=np.append(first_rows, len(times)),
        owners=cohort.bounds.searchsorted(first_rows, "right") - 1,
        trials=trials[first_rows],
        starts=times[first_rows],
        exact_times=times if schema.sampling == "exact" else None,
        schema=schema,
    )
