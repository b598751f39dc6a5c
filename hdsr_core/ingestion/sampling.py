"""The options `sampling`, `dt` and `gap` for sources that are not tables, by the rules for a table's time column."""

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import convert_to_exact_times
from hdsr_core.errors import DataError
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.tables.assemble import build_cohort_from_table
from hdsr_core.ingestion.tables.table import Table


def apply_sampling(cohort: Cohort, options: ReadOptions) -> Cohort:
    """Return `cohort` with exact times or on a grid, if `options` require one of them."""
    if options.sampling == "exact" and not cohort.has_exact_times:
        return convert_to_exact_times(cohort)
    if not (options.requires_grid and cohort.has_exact_times):
        return cohort
    schema = cohort.schema
    has_timestamps = schema.clock == "stamps"
    times = schema.to_timestamps(cohort.times) if has_timestamps else pd.Index(cohort.times)
    table_options = ReadOptions(
        dt=options.dt, gap=options.gap, sampling="grid", date_format=None if has_timestamps else "none"
    )
    gridded = read_as_table(cohort, times, table_options)
    schema = attrs.evolve(schema, dt=gridded.schema.dt, utc_offset=gridded.schema.utc_offset)
    return attrs.evolve(gridded, schema=schema, notes=(*cohort.notes, *gridded.notes[1:]))


def reject_exact_sampling(options: ReadOptions) -> None:
    """Raise DataError if `options` require exact times. It is called for a source without any time axis."""
    if options.sampling == "exact":
        raise DataError("Exact times are needed, but the data have no times.", fix="add them, or give --dt.")


def read_as_table(cohort: Cohort, times: pd.Index, options: ReadOptions) -> Cohort:
    """Return `cohort` as it is read from a table whose time column is `times`, (samples,)."""
    frame = pd.DataFrame(np.hstack([cohort.values, cohort.inputs]), columns=[*cohort.channels, *cohort.input_names])
    frame.insert(0, "time", times)
    frame.insert(0, "trial", np.repeat(cohort.trials, np.diff(cohort.offsets)))
    frame.insert(0, "subject", np.repeat(np.array(cohort.subjects, dtype=object), cohort.lengths))
    table_options = attrs.evolve(
        options,
        subject="subject",
        trial="trial",
        time="time",
        channels=cohort.channels,
        inputs=cohort.input_names or None,
        input_kind=dict(cohort.schema.input_kinds) or options.input_kind,
        labels=None,
        axes=None,
        missing=(),
    )
    resampled = build_cohort_from_table(Table(frame), table_options).select(cohort.subjects)
    return attrs.evolve(resampled, labels=cohort.labels, unnamed=cohort.unnamed)
