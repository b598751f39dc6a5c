"""Selection of channels and labels, and sentinel masking, for formats whose reader builds the cohort directly."""

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.bands import transform_bands
from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import OptionError
from hdsr_core.ingestion.column_names import find_name
from hdsr_core.ingestion.missing_values import find_sentinels, mask_sentinels
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.tables.roles.labels import find_identifying_labels
from hdsr_core.utils.formatting import format_names

MAX_SCANNED_VALUES = 2**22  # The maximum number of values of a memory map that are searched for sentinels.


def select_channels(cohort: Cohort, channels: tuple[str, ...] | None) -> Cohort:
    """Return `cohort` with only `channels`, in this order, or unchanged if `channels` is None."""
    if channels is None:
        return cohort
    if not channels:
        raise OptionError("There must be at least one channel.")
    names = [find_name(name, cohort.channels, "channel") for name in channels]
    values = cohort.values[:, list(map(cohort.channels.index, names))]
    bands = transform_bands(cohort, lambda band: select_channels(band, channels))
    return attrs.evolve(cohort, values=values, channels=names, **bands)


def mask_cohort_sentinels(cohort: Cohort, missing: tuple[str, ...] | None) -> Cohort:
    """Return `cohort` with NaN for the codes in `missing` and for detected sentinels; see `find_sentinels`.

    Without declared codes, only evenly spaced samples of a memory map are searched.
    """
    should_subsample = isinstance(cohort.values, np.memmap) and not missing
    stride = cohort.values.size // MAX_SCANNED_VALUES + 1
    scanned = np.array(cohort.values[::stride]) if should_subsample else cohort.values
    sentinels, notes = find_sentinels(dict(zip(cohort.channels, scanned.T, strict=True)), missing)
    if not sentinels:
        return cohort
    values = np.array(cohort.values)
    for name, column in zip(cohort.channels, values.T, strict=True):
        column[:] = mask_sentinels(column, sentinels.get(name, []))
    return attrs.evolve(cohort, values=values, notes=(*cohort.notes, *notes))


def drop_identifying_labels(cohort: Cohort, options: ReadOptions) -> Cohort:
    """Return `cohort` without the labels that may identify a person, unless `options` names its labels."""
    if options.label_names is not None:
        return cohort
    labels, notes = exclude_identifying_labels(cohort.labels)
    return attrs.evolve(cohort, labels=labels, notes=(*cohort.notes, *notes)) if notes else cohort


def exclude_identifying_labels(labels: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return `labels`, which has a row per subject, without the columns that may identify a person, and the notes."""
    names = find_identifying_labels({str(name): column.to_numpy() for name, column in labels.items()}, len(labels))
    note = f"Left out {format_names(names)}, which may identify a person. Name it with --labels to keep it."
    return labels.drop(columns=names), [note] if names else []
