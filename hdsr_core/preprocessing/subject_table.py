"""Typed tables with one row per subject. A column's declaration drives its validation and its interpolation."""

import enum
from collections.abc import Sequence
from typing import Any, Literal, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.utils.array_types import FloatArray, IntArray


class Constraint(enum.Enum):
    """The values that an array may hold. Each member's value is its description in error messages."""

    ANY = "numbers"
    FINITE = "finite"
    FINITE_FLOAT32 = "finite as float32"
    NON_NEGATIVE = "finite and not negative"
    POSITIVE = "finite and positive"
    UNIT_INTERVAL = "between 0 and 1"


type Interpolation = Literal["nearest", "linear", "geometric", "zero", "nan"]


@attrs.frozen
class ColumnSpec:
    """The declaration of one column.

    Attributes:
        dimensions: The shape of one row. A string names a size that depends on the model, such as "channels".
        constraint: The values that the column may hold.
        dtype_kinds: The allowed values of `numpy.dtype.kind`.
        interpolation: How a virtual subject gets its value from the nearest fitted subjects.
    """

    dimensions: tuple[str | int, ...]
    constraint: Constraint
    dtype_kinds: str
    interpolation: Interpolation


def declare_column(
    *dimensions: str | int,
    constraint: Constraint = Constraint.FINITE,
    dtype_kinds: str = "f",
    interpolation: Interpolation = "nearest",
) -> Any:
    """Return an attrs field for a column of a `SubjectTable`; see `ColumnSpec`."""
    return attrs.field(metadata={ColumnSpec: ColumnSpec(dimensions, constraint, dtype_kinds, interpolation)})


@attrs.frozen(kw_only=True, eq=False)
class SubjectTable:
    """Base class of tables whose fields are arrays with the subject as their first axis."""

    @classmethod
    def get_column_specs(cls) -> dict[str, ColumnSpec]:
        """Return the declaration of each column, by name."""
        return {field.name: field.metadata[ColumnSpec] for field in attrs.fields(cls)}

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return the rows of all `tables`, in order."""
        return cls(**{name: np.concatenate([table[name] for table in tables]) for name in cls.get_column_specs()})

    def __len__(self) -> int:
        return len(self[attrs.fields(type(self))[0].name])

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Return the column `name`."""
        return self.get_columns()[name]

    def get_columns(self) -> dict[str, NDArray[Any]]:
        """Return all columns, by name."""
        return attrs.asdict(self, recurse=False)

    def select_rows(self, indices: Any) -> Self:
        """Return the rows at `indices`: an integer array, a list or a slice."""
        return type(self)(**{name: column[indices] for name, column in self.get_columns().items()})


@attrs.frozen(kw_only=True, eq=False)
class SubjectStatistics(SubjectTable):
    """The per-subject parameters of preprocessing. Values are in the data's units, except `seasonal_profile`.

    Attributes:
        offset: With `scale`, the standardisation: model value = (value - offset) / scale.
        central_range: The lower and upper end of the bulk of each channel's values.
        outlier_threshold: How far outside `central_range` a sample must jump to be an outlier.
        outlier_count: The samples that were treated as missing for that reason.
        is_constant: 1 for a channel that this subject never varies, and 0 otherwise.
        white_noise_std: The standard deviation of the uncorrelated noise of single samples.
        mean: Each channel's mean, and `std` its standard deviation.
        amplitude: One standard deviation for all channels, relative to a typical subject's.
        observation_count: The observed samples of each channel.
        seasonal_profile: The mean standardised value at each phase of the season; one row of zeros without a season.
    """

    offset: FloatArray = declare_column("channels", interpolation="linear")
    scale: FloatArray = declare_column("channels", constraint=Constraint.POSITIVE, interpolation="geometric")
    central_range: FloatArray = declare_column(2, "channels", constraint=Constraint.ANY)
    outlier_threshold: FloatArray = declare_column("channels", constraint=Constraint.ANY)
    outlier_count: IntArray = declare_column(constraint=Constraint.NON_NEGATIVE, dtype_kinds="i", interpolation="zero")
    is_constant: FloatArray = declare_column("channels", constraint=Constraint.UNIT_INTERVAL)
    white_noise_std: FloatArray = declare_column("channels", constraint=Constraint.NON_NEGATIVE, interpolation="linear")
    mean: FloatArray = declare_column("channels", interpolation="linear")
    std: FloatArray = declare_column("channels", constraint=Constraint.NON_NEGATIVE, interpolation="linear")
    amplitude: FloatArray = declare_column(constraint=Constraint.POSITIVE, interpolation="geometric")
    observation_count: FloatArray = declare_column(
        "channels", constraint=Constraint.NON_NEGATIVE, dtype_kinds="fi", interpolation="zero"
    )
    seasonal_profile: FloatArray = declare_column("phases", "channels", interpolation="linear")
