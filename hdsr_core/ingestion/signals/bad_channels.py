"""Channels that a recording marks as bad. They are missing there, so that all recordings keep the same channels."""

from collections.abc import Collection

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import select_channels
from hdsr_core.utils.formatting import format_names


def mask_bad_channels(cohort: Cohort, bad_channels: Collection[str]) -> Cohort:
    """Return `cohort` with NaN in `bad_channels`."""
    names = [name for name in cohort.channels if name in bad_channels]
    if not names:
        return cohort
    if len(names) == len(cohort.channels):
        raise DataError(f"Every channel is marked as bad: {format_names(names)}.", fix="leave this recording out.")
    return attrs.evolve(
        cohort,
        values=np.where(np.isin(cohort.channels, names), np.nan, cohort.values),
        notes=(*cohort.notes, f"Treated {format_names(names)} as missing where marked as bad."),
    )


def drop_empty_channels(cohort: Cohort, options: ReadOptions) -> Cohort:
    """Return `cohort` without its all-NaN channels, unless `options` names the channels or further files follow."""
    if options.channels is not None or options.one_subject:
        return cohort
    candidates = np.flatnonzero(np.isnan(cohort.values[0]))
    empty = [cohort.channels[index] for index in candidates if np.isnan(cohort.values[:, index]).all()]
    if not empty:
        return cohort
    cohort = select_channels(cohort, tuple(name for name in cohort.channels if name not in empty))
    return attrs.evolve(cohort, notes=(*cohort.notes, f"Left out {format_names(empty)}: no valid sample."))
