"""Selection and ordering of a cohort's channels and inputs, to match those that a model was fitted to."""

from typing import TYPE_CHECKING

import attrs
import numpy as np

from hdsr_core.data.bands import transform_bands
from hdsr_core.data.schema import TIME_OF_DAY_INPUTS, encode_time_of_day, make_default_names
from hdsr_core.errors import DataError
from hdsr_core.utils.array_types import FloatArray

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort


def match_columns(cohort: Cohort, channels: tuple[str, ...], input_names: tuple[str, ...]) -> Cohort:
    """Return `cohort` with exactly `channels` and `input_names`, in this order.

    An input may be among the cohort's channels, as in a table that was read without `inputs`. Time-of-day inputs
    that the cohort lacks are computed from its times.
    """
    if (cohort.channels, cohort.input_names) == (channels, input_names):
        return cohort
    available_channels = _resolve_default_names(cohort.channels, channels, "x", "channels")
    recorded_inputs = tuple(name for name in input_names if name not in TIME_OF_DAY_INPUTS)
    available_inputs = cohort.input_names
    if not set(recorded_inputs) <= set(available_channels):
        available_inputs = _resolve_default_names(available_inputs, recorded_inputs, "u", "inputs")
    columns = dict(zip(available_channels + available_inputs, [*cohort.values.T, *cohort.inputs.T], strict=True))
    if any(name in input_names and name not in columns for name in TIME_OF_DAY_INPUTS):
        columns |= zip(TIME_OF_DAY_INPUTS, encode_time_of_day(cohort.schema, cohort.times).T, strict=True)

    def stack_columns(names: tuple[str, ...], kind: str) -> FloatArray:
        selected = [_find_column(cohort, columns, name, kind) for name in names]
        return np.stack(selected, axis=1, dtype=cohort.values.dtype) if selected else cohort.inputs[:, :0]

    return attrs.evolve(
        cohort,
        values=cohort.values if available_channels == channels else stack_columns(channels, "channel"),
        inputs=cohort.inputs if available_inputs == input_names else stack_columns(input_names, "input"),
        channels=channels,
        input_names=input_names,
        **transform_bands(cohort, lambda band: band.match(channels)),
    )


def _resolve_default_names(
    actual: tuple[str, ...], expected: tuple[str, ...], prefix: str, kind: str
) -> tuple[str, ...]:
    """Return `expected` if `actual` holds as many default names (`prefix` and an index), and otherwise `actual`."""
    if not actual or actual != make_default_names(len(actual), prefix) or set(actual) == set(expected):
        return actual
    if len(actual) == len(expected):
        return expected
    if set(actual) < set(expected):
        return actual  # `_find_column` then names the missing column in its error.
    raise DataError(
        f"The data have {len(actual)} unnamed {kind}, but {len(expected)} are needed: {', '.join(expected)}."
    )


def _find_column(cohort: Cohort, columns: dict[str, FloatArray], name: str, kind: str) -> FloatArray:
    """Return the column `name`, (samples,): an exact match, a unique case-insensitive one, or a numeric label."""
    if name in columns:
        return columns[name]
    matches = [other for other in columns if other.casefold() == name.casefold()]
    if len(matches) == 1:
        return columns[matches[0]]
    labels = cohort.labels
    if name in labels and labels[name].dtype.kind in "iufb":  # A column that is constant per subject becomes a label.
        return np.repeat(labels[name].to_numpy(float, na_value=np.nan), cohort.lengths)
    column, separator, _ = name.partition("=")
    if separator and kind == "input" and any(other.startswith(f"{column}=") for other in cohort.input_names):
        return np.zeros(len(cohort.values))  # A level of a text input that does not occur in these data.
    raise DataError(
        f"The {kind} {name!r} is not in the data, which have {', '.join(map(repr, columns))}.",
        fix=f"add it, or name it with --{kind}s if it was left out.",
    )
