"""The part of preprocessing that is specific to cohorts with exact times."""

import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import EVENT
from hdsr_core.errors import OptionError
from hdsr_core.preprocessing.encoded_series import MAX_INTERVAL
from hdsr_core.preprocessing.options import ResolvedPreprocess

_NEUTRAL_OPTIONS = {"season": 0, "smooth": 0, "stride": 1, "embed": 1}
"""The options that count samples, with the value that disables each."""


def validate_exact_time_options(cohort: Cohort, options: ResolvedPreprocess) -> None:
    """Raise OptionError if one of `options` does not suit the sampling of `cohort`, exact or on a grid."""
    if options.log and not cohort.has_exact_times:
        raise OptionError("`log` needs exact times.", fix="read the data with `sampling='exact'`, or leave out `log`.")
    for name, neutral_value in _NEUTRAL_OPTIONS.items():
        if cohort.has_exact_times and getattr(options, name) != neutral_value:
            raise OptionError(
                f"`{name}` is {getattr(options, name):g}, but it counts samples, and these are unevenly spaced.",
                fix=f"leave out `{name}`, or put the samples on a grid with --dt (`read(..., dt=)`).",
            )


def find_event_inputs(cohort: Cohort) -> tuple[int, ...]:
    """Return the indices of the inputs that act as impulses. On a grid there is none."""
    kinds = dict(cohort.schema.input_kinds) if cohort.has_exact_times else {}
    return tuple(index for index, name in enumerate(cohort.input_names) if kinds.get(name) == EVENT)


def encode_intervals(
    cohort: Cohort, reset_mask: NDArray[np.bool_]
) -> tuple[NDArray[np.float64] | None, NDArray[np.bool_]]:
    """Return `EncodedSeries.intervals`, and `reset_mask`, (samples,), with a reset after each excessive interval."""
    if not cohort.has_exact_times:
        return None, reset_mask
    intervals = np.diff(cohort.times, prepend=np.inf) / cohort.schema.dt
    reset_mask = reset_mask | (intervals <= 0) | (intervals > MAX_INTERVAL)
    return np.where(reset_mask, 1.0, intervals), reset_mask
