"""Channels that are modelled by their logarithm, because their noise grows in proportion to their level."""

from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.preprocessing.subject_table import SubjectStatistics
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import suggest_name

MIN_LOG_LIKELIHOOD_GAIN = 0.15
"""A channel gets a log scale if that raises the Gaussian log-likelihood of its increments by this much per value."""

MIN_DISTINCT_VALUES = 30
"""A channel with fewer is a rating or a small count, and keeps its scale."""

_FLOOR_FRACTION = 0.1
_MAX_EXPONENT = 700.0


@attrs.frozen(eq=False)
class LogScale:
    """The transformation that the option `log` sets. Channels are the last axis of all arrays.

    Attributes:
        floors: (channels,), the value that smaller ones count as; NaN for a channel that keeps its scale.
    """

    floors: FloatArray

    @classmethod
    def from_options(cls, options: Preprocess, channels: Sequence[str]) -> LogScale:
        """Return the transformation of `channels`. Raise OptionError for an unknown name or an invalid floor."""
        floors = options.log or {}
        for name, floor in floors.items():
            if name not in channels:
                raise OptionError(f"`log` names {name!r}, which is not a channel.", fix=suggest_name(name, channels))
            if not 0 < floor < np.inf:
                raise OptionError(f"`log` gives {name!r} the floor {floor}.", fix="give a positive, finite number.")
        return cls(np.array([floors.get(name, np.nan) for name in channels]))

    @property
    def mask(self) -> NDArray[np.bool_]:
        """(channels,), True where a channel has a log scale."""
        return ~np.isnan(self.floors)

    def transform(self, values: FloatArray) -> FloatArray:
        """Return `values`, which are in the data's units, on the model's scale."""
        return np.where(self.mask, np.log(np.maximum(values, self.floors)), values) if self.mask.any() else values

    def invert(self, values: FloatArray) -> FloatArray:
        """Return `values`, which are on the model's scale, in the data's units."""
        return np.where(self.mask, np.exp(np.minimum(values, _MAX_EXPONENT)), values) if self.mask.any() else values

    def compute_slopes(self, statistics: SubjectStatistics) -> FloatArray:
        """Return the data's units per model unit at each subject's mean, (subjects, channels)."""
        return np.asarray(statistics.scale * np.where(self.mask, self.invert(statistics.mean), 1))

    def format_names(self, channels: Sequence[str]) -> tuple[str, ...]:
        """Return the names of the model's coordinates, such as `log(x)`."""
        return tuple(f"log({name})" if is_log else name for name, is_log in zip(channels, self.mask, strict=True))


def select_log_channels(cohort: Cohort) -> dict[str, float]:
    """Return the option `log` for the positive channels of `cohort` whose increments are more Gaussian in their log."""
    segments = np.repeat(np.arange(len(cohort.owners)), np.diff(cohort.offsets))
    floors = {}
    for name, column in zip(cohort.channels, cohort.values.T, strict=True):
        is_observed = ~np.isnan(column)
        values = column[is_observed].astype(np.float64)
        is_pair = np.diff(segments[is_observed]) == 0
        if min(len(np.unique(values)), is_pair.sum()) < MIN_DISTINCT_VALUES or values.min() <= 0:
            continue
        logs = np.log(values)
        rms, log_rms = (np.sqrt(np.square(np.diff(each)[is_pair]).mean()) for each in (values, logs))
        if rms > log_rms * np.exp(logs[1:][is_pair].mean() + MIN_LOG_LIKELIHOOD_GAIN):
            floors[name] = float(f"{_FLOOR_FRACTION * values.min():.2g}")
    return floors
