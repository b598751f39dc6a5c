"""Matching of new data to a fitted model's channels, sampling interval and subjects."""

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import convert_to_exact_times, convert_to_grid
from hdsr_core.data.imputation import HELD, fill_missing_inputs
from hdsr_core.data.schema import MONTHLY_CLOCKS, TIME_OF_DAY_INPUTS, CohortSchema, make_default_names
from hdsr_core.data.units import convert_units
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.ingestion.library_objects import has_own_time_axis
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.latent_alignment import match_readout_channels

_DT_RELATIVE_TOLERANCE = 0.02


def get_required_inputs(fitted: FittedModel) -> list[str]:
    """Return the inputs that data must contain: all but the time of day, which is computed from their clock."""
    return [name for name in fitted.input_names if name not in TIME_OF_DAY_INPUTS]


def get_schema_read_options(schema: CohortSchema) -> dict[str, Any]:
    """Return keywords for `read`: the key columns that were named or disabled, missing-value codes and time unit."""
    roles = ("subject", "trial", "time")
    options: dict[str, Any] = {role: getattr(schema, role) for role in roles if getattr(schema, role) != (role,)}
    options |= dict.fromkeys(schema.disabled_roles, ())
    options["missing"] = schema.missing
    if schema.clock not in MONTHLY_CLOCKS:
        options["sampling"] = schema.sampling
    if schema.clock == "stamps" and schema.sampling == "grid":
        options["dt"] = schema.dt
    elif schema.clock == "numbers" and not schema.is_sample_index:
        options["date_format"] = "none"
    return options


def get_model_read_options(fitted: FittedModel) -> dict[str, Any]:
    """Return the keywords with which `read` parses a file as it parsed the model's training data."""
    options = get_schema_read_options(fitted.schema)
    if inputs := get_required_inputs(fitted):
        options["inputs"] = list(dict.fromkeys(name.partition("=")[0] for name in inputs))
        options["input_kind"] = _get_column_kinds(fitted)
    if fitted.channels != make_default_names(len(fitted.channels)):
        options["channels"] = fitted.channels
    return options


def _get_column_kinds(fitted: FittedModel) -> dict[str, str] | None:
    """Return the kind of each input column. A numeric one is held by default; a text column has no default."""
    inputs = get_required_inputs(fitted)
    kinds = {name: HELD for name in inputs if "=" not in name}
    kinds |= {name.partition("=")[0]: kind for name, kind in fitted.schema.input_kinds if name in inputs}
    return kinds or None


def read_for_model(fitted: FittedModel, read: Callable[..., Cohort]) -> Cohort:
    """Call `read` with `get_model_read_options`. For a latent model, data that lack a channel keep their own."""
    options = get_model_read_options(fitted)
    try:
        return read(**options)
    except DataError, OptionError:
        if fitted.latent_population is None or not options.pop("channels", None):
            raise
    return read(**options)


def align_cohort(fitted: FittedModel, data: Any, *, keeps_new_channels: bool = True) -> Cohort:
    """Return `data`, of any subjects, as a cohort with the model's channels, inputs and sampling interval.

    Args:
        keeps_new_channels: See `match_readout_channels`. Only a latent model accepts other channels.
    """
    cohort = read_for_model(fitted, partial(coerce_to_cohort, data))
    cohort = convert_units(cohort, fitted.schema.units)
    if cohort.has_exact_times or fitted.schema.sampling == "exact":
        cohort = _align_exact_times(cohort, fitted, is_unlabelled=_is_unlabelled_array(data))
    else:
        cohort = _align_time_axis(cohort, fitted.schema, is_unlabelled=_is_unlabelled_array(data))
    if fitted.latent_population is None:
        cohort = cohort.match(fitted.channels, fitted.input_names)
    else:
        cohort = match_readout_channels(fitted, cohort, keeps_new=keeps_new_channels)
    return attrs.evolve(cohort, schema=attrs.evolve(cohort.schema, input_kinds=fitted.schema.input_kinds))


def align_known_subjects(fitted: FittedModel, data: Any) -> Cohort:
    """Return `align_cohort` for subjects of the model, matched by name or, for a whole array or list, by position."""
    cohort = align_cohort(fitted, data, keeps_new_channels=False)
    is_unlabelled = _is_unlabelled_array(data)
    period = fitted.preprocessor.options.season
    if is_unlabelled and cohort.lengths.min() < period:
        raise DataError(
            f"The model has a season of {period} samples, whose phase is unknown in a shorter series without times.",
            fix=f"give at least {period} samples of each subject, or a table with times.",
        )
    has_default_names = cohort.subjects == make_default_names(len(fitted.subjects), "")
    if has_default_names and (is_unlabelled or set(cohort.subjects).isdisjoint(fitted.subjects)):
        return attrs.evolve(cohort, subjects=fitted.subjects, labels=cohort.labels.set_axis(list(fitted.subjects)))
    if cohort.unnamed and len(cohort) != len(fitted.subjects):
        raise DataError(
            f"There are {len(cohort)} series without names, and the model has {len(fitted.subjects)} subjects.",
            fix=f"give all of them in order, or name them: by a dict such as {{{fitted.subjects[-1]!r}: series}}, "
            "by `Cohort.select`, or in a table. For new subjects, use `infer` first.",
        )
    return cohort


def restore_trailing_samples(cohort: Cohort, data: Any) -> Cohort:
    """Return `cohort` with the final rows of NaN that were stripped as padding, if `data` is an array or a tensor."""
    if not (_is_unlabelled_array(data) and hasattr(data, "shape")):
        return cohort
    length = math.prod(data.shape) // (len(cohort) * len(cohort.channels))
    padding_indices = np.repeat(cohort.bounds[1:], length - cohort.lengths)
    if not len(padding_indices) or cohort.input_names or cohort.has_exact_times:
        return cohort
    values = np.insert(cohort.values, padding_indices, np.nan, 0)
    return attrs.evolve(cohort, values=values, inputs=values[:, :0], offsets=np.arange(len(cohort) + 1) * length)


def _is_unlabelled_array(data: Any) -> bool:
    """Return True for in-memory arrays or lists of them, which carry neither subject names nor times."""
    return not (isinstance(data, Cohort | Mapping | pd.DataFrame | str | os.PathLike) or has_own_time_axis(data))


def _align_exact_times(cohort: Cohort, fitted: FittedModel, *, is_unlabelled: bool) -> Cohort:
    """Return `cohort` with the model's kind of sampling and its `dt`, where one of the two has exact times."""
    schema = fitted.schema
    if is_unlabelled:
        raise DataError(
            "The model was fitted to unevenly spaced samples, but these data have no times.",
            fix="give a table with a time column, or `Cohort.from_arrays(..., times=)`.",
        )
    if cohort.schema.clock != schema.clock:
        raise DataError(
            f"The model's clock is {schema.clock!r} and the data's is {cohort.schema.clock!r}.",
            fix="give times of the same kind as in the training data.",
        )
    if schema.clock == "counters":  # a short table may lack some of a day's beeps
        widened = attrs.evolve(cohort.schema, beeps=schema.beeps, first_beep=schema.first_beep)
        cohort = attrs.evolve(cohort, schema=widened, exact_times=widened.convert_times(cohort.times, cohort.schema))
    if schema.sampling == "exact":
        return convert_to_exact_times(cohort, schema.dt, np.inf if cohort.has_exact_times else None)
    gridded = convert_to_grid(cohort, schema.dt)
    if gridded is None:
        raise DataError(
            f"The samples are unevenly spaced, but the model was fitted on a grid with dt={schema.dt:g}.",
            fix=f"read the data with dt={schema.dt:g}, or fit with `sampling='exact'`.",
        )
    return fill_missing_inputs(
        attrs.evolve(gridded, schema=attrs.evolve(gridded.schema, input_kinds=schema.input_kinds))
    )


def _align_time_axis(cohort: Cohort, model_schema: CohortSchema, *, is_unlabelled: bool) -> Cohort:
    """Return `cohort` on the model's time grid. Raise DataError if its clock or sampling interval is incompatible."""
    schema = cohort.schema
    model_dt = model_schema.dt
    if schema.clock == model_schema.clock == "counters":  # a short table may lack some of a day's beeps
        days, beeps = np.divmod(cohort.starts, schema.beeps)
        shift = schema.first_beep - model_schema.first_beep
        is_beep_subrange = shift >= 0 and shift + schema.beeps <= model_schema.beeps
        if is_beep_subrange and (beeps + np.diff(cohort.offsets) <= schema.beeps).all():
            widened = attrs.evolve(schema, beeps=model_schema.beeps, first_beep=model_schema.first_beep)
            return attrs.evolve(cohort, schema=widened, starts=days * model_schema.beeps + beeps + shift)
    if is_unlabelled or (schema.is_sample_index and len(cohort.values) > len(cohort.owners)):
        return attrs.evolve(cohort, schema=model_schema, starts=cohort.starts * model_dt)
    clocks = (schema.clock, model_schema.clock)
    if "stamps" in clocks and any(clock in MONTHLY_CLOCKS for clock in clocks):
        raise DataError(
            f"The model's clock is {model_schema.clock!r} and the data's is {schema.clock!r}: "
            "only one of them counts calendar months.",
            fix=f"read the data with dt={model_dt:g}."
            if model_schema.clock == "stamps"
            else f"give {model_schema.clock}.",
        )
    if np.diff(cohort.offsets).max() < 2:  # single samples have no sampling interval
        return attrs.evolve(cohort, schema=attrs.evolve(schema, dt=model_dt))
    if abs(schema.dt / model_dt - 1) <= _DT_RELATIVE_TOLERANCE or model_schema.is_sample_index:
        return cohort
    gap_fix = "add empty rows for them" if schema.clock in MONTHLY_CLOCKS else f"read the data with dt={model_dt:g}"
    raise DataError(
        f"The data's sampling interval is dt={schema.dt:g}, but the model was fitted with dt={model_dt:g}.",
        fix=f"if samples are missing in between, {gap_fix}; otherwise fit a model at the data's interval.",
    )
