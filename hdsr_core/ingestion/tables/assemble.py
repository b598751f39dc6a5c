"""The pipeline that converts a table to a cohort."""

from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.bands import BAND_FIELDS, attach_bands
from hdsr_core.data.cohort import Cohort
from hdsr_core.data.exact_times import convert_to_exact_times
from hdsr_core.data.imputation import EVENT, fill_missing_inputs
from hdsr_core.data.validation import validate_cohort
from hdsr_core.errors import DataError
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.tables.reshaping.date_parts import merge_date_parts
from hdsr_core.ingestion.tables.reshaping.pivot import pivot_channels
from hdsr_core.ingestion.tables.reshaping.wide import melt_wide_table
from hdsr_core.ingestion.tables.roles.column_roles import ColumnRoles, assign_roles
from hdsr_core.ingestion.tables.roles.input_kinds import mask_blank_levels, resample_inputs, resolve_input_kinds
from hdsr_core.ingestion.tables.rows.exact_sampling import select_time_grid
from hdsr_core.ingestion.tables.rows.placeholder_rows import mask_placeholder_rows
from hdsr_core.ingestion.tables.rows.resampling import RowMask, TimeGrid, build_time_grid, resample_columns
from hdsr_core.ingestion.tables.rows.row_index import RowIndex, build_row_index, validate_duplicate_times
from hdsr_core.ingestion.tables.table import ColumnArrays, ColumnNames, ParsedTable, Table
from hdsr_core.utils.array_types import IntArray
from hdsr_core.utils.formatting import format_count, format_names

MAX_MISSING_TIME_FRACTION = 0.1  # of the rows that have a channel value
MIN_PRIMARY_ROW_FRACTION = 2 / 3  # likewise


def build_cohort_from_table(raw_table: Table, options: ReadOptions) -> Cohort:
    """Determine the role of each column, and assign the rows to a regular time grid or to exact times.

    Args:
        raw_table: The table, in long or wide form.
        options: The user's options. Whatever they leave as None is detected.

    Returns:
        The cohort. Its `notes` report each decision.

    Raises:
        DataError: If the table is invalid, or ambiguous without a further option.
        OptionError: If the options conflict with each other or with the table.
    """
    table = _convert_to_long_form(ParsedTable(raw_table, options))
    rows = build_row_index(table)
    roles = assign_roles(table, rows)
    _check_dropped_rows(table, rows, roles.channels or roles.inputs)
    has_duplicate_times = rows.is_duplicate_time.any()
    if roles.channels and (roles.inputs or has_duplicate_times):
        roles = roles._replace(channels=mask_placeholder_rows(table, rows, roles.channels, roles.inputs))
    has_channel = _find_channel_rows(rows, roles.channels)
    if has_duplicate_times:
        validate_duplicate_times(table, rows if has_channel is None else rows.select(np.flatnonzero(has_channel)))

    input_kinds = resolve_input_kinds(table, rows, roles.inputs, has_channel)
    inputs = mask_blank_levels(table, roles.inputs, input_kinds)

    subject_starts = np.flatnonzero(rows.is_subject_start)
    subjects = _format_ids(table, rows, rows.subject_columns, subject_starts)

    def get_subject_name(row: int) -> str:
        return subjects[np.searchsorted(subject_starts, row, side="right") - 1]

    primary_rows, sparse_channels = _split_sparse_channels(rows, roles.channels)
    anchor_rows = has_channel if primary_rows is None else primary_rows
    build_regular_grid = partial(
        build_time_grid, rows, options, get_subject_name, anchor_rows, inputs | sparse_channels
    )
    primary_channels = {name: values for name, values in roles.channels.items() if name not in sparse_channels}
    grid = select_time_grid(rows, options, primary_channels, build_regular_grid)
    bytes_per_row = 8.0 * (len(roles.channels) + len(roles.inputs))
    check_expansion_ratio(
        bytes_per_row * grid.sample_count, bytes_per_row * rows.row_count, "The time grid", "check --dt and --gap."
    )

    cohort = Cohort(
        values=resample_columns(roles.channels, rows, grid),
        offsets=grid.offsets,
        owners=np.cumsum(rows.is_subject_start[grid.first_rows]) - 1,
        subjects=subjects,
        unnamed=table.has_generated_subject_ids or not rows.subject_columns,
        channels=roles.channels,
        inputs=resample_inputs(table, inputs, input_kinds, rows, grid),
        input_names=roles.inputs,
        labels=pd.DataFrame(roles.labels, index=subjects),
        trials=_format_ids(table, rows, rows.trial_columns, grid.first_rows),
        starts=grid.start_times,
        exact_times=grid.exact_times,
        schema=attrs.evolve(
            rows.schema,
            dt=grid.dt,
            input_kinds=tuple(input_kinds.items()),
            disabled_roles=tuple(role for role in ("time", "trial") if getattr(options, role) == ()),
        ),
        notes=[*_describe_roles(rows, roles), *table.notes, *_describe_grid(rows, grid, has_channel, options)],
    )
    validate_cohort(cohort)
    if cohort.has_exact_times:
        cohort = convert_to_exact_times(cohort, max_gap=options.gap)
    if not cohort.channels:
        _check_initial_inputs(cohort)
    cohort = fill_missing_inputs(cohort)
    return _extract_forecast_band(cohort) if options.channels is None else cohort


def _convert_to_long_form(table: ParsedTable) -> ParsedTable:
    """Return `table` with one row per sample and one column per channel."""
    table = merge_date_parts(table)
    table = melt_wide_table(table)
    return pivot_channels(table) if table.options.pivot else table


def _find_channel_rows(rows: RowIndex, channels: ColumnArrays) -> RowMask | None:
    """Return a mask of the sorted rows that have a value of any channel, or None if all or none of them have."""
    if not channels:
        return None
    is_empty: Any = True
    for values in channels.values():
        is_empty = is_empty & np.isnan(values)
        if not is_empty.any():
            return None
    has_channel = rows.reorder(~is_empty)
    return has_channel if has_channel.any() and not has_channel.all() else None


def _split_sparse_channels(rows: RowIndex, channels: ColumnArrays) -> tuple[RowMask | None, ColumnArrays]:
    """Find the channels that have rows of their own, such as occasional scans between a sensor's regular samples.

    Returns:
        A mask of the sorted rows that have any other channel, and the sparse channels. It is (None, {}) unless those
        rows include every subject, and are at least `MIN_PRIMARY_ROW_FRACTION` of the rows with a channel value.
    """
    if len(channels) < 2 or not all(np.isnan(values).any() for values in channels.values()):
        return None, {}
    masks = {name: ~np.isnan(values) for name, values in channels.items()}
    densest_mask = max(masks.values(), key=np.count_nonzero)
    sparse_channels = {name: channels[name] for name, mask in masks.items() if not (mask & densest_mask).any()}
    if not 0 < len(sparse_channels) < len(channels):
        return None, {}
    is_primary = rows.reorder(np.logical_or.reduce([masks[name] for name in masks if name not in sparse_channels]))
    has_channel = rows.reorder(np.logical_or.reduce(list(masks.values())))
    includes_all_subjects = np.logical_or.reduceat(is_primary, np.flatnonzero(rows.is_subject_start)).all()
    if includes_all_subjects and MIN_PRIMARY_ROW_FRACTION * has_channel.sum() <= is_primary.sum() < has_channel.sum():
        return is_primary, sparse_channels
    return None, {}


def _format_ids(table: ParsedTable, rows: RowIndex, names: ColumnNames, sorted_rows: IntArray) -> list[str]:
    """Return the id that the columns `names` give each of `sorted_rows`, or "0" for each if `names` is empty."""
    if not names:
        return ["0"] * len(sorted_rows)
    return table.format_keys(names, rows.get_table_indices(sorted_rows))


def _check_dropped_rows(table: ParsedTable, rows: RowIndex, columns: ColumnArrays) -> None:
    """Check the rows that have values in `columns`, but that `rows` omits because a key is missing.

    A missing subject or trial is an error. A missing time adds a note, unless it affects several rows and more than
    `MAX_MISSING_TIME_FRACTION` of them.
    """
    if rows.row_count == len(table.frame):
        return
    has_values = np.logical_or.reduce([~np.isnan(values) for values in columns.values()])
    is_dropped = has_values.copy()
    is_dropped[rows.order] = False
    if not is_dropped.any():
        return
    for name in rows.subject_columns + rows.trial_columns:
        lacks_id = is_dropped & (table.get_categories(name).codes < 0)
        if lacks_id.any():
            raise DataError(
                f"There are values but no {name!r} in {format_count(lacks_id.sum(), 'row')}.",
                where=f"data row {lacks_id.argmax() + 1}",
                fix="fill it in on every row, or delete those rows.",
            )
    dropped_count = is_dropped.sum()
    first_location = f"data row {is_dropped.argmax() + 1}"
    if dropped_count > max(MAX_MISSING_TIME_FRACTION * has_values.sum(), 1):
        raise DataError(
            f"{dropped_count:,} rows have values but no {format_names(rows.time_columns)}.",
            where=first_location,
            fix="fill it in, name another --time, or use the row order with --time none.",
        )
    table.notes.append(
        f"Left out {format_count(dropped_count, 'row')} with values but no time, the first at {first_location}."
    )


def _check_initial_inputs(cohort: Cohort) -> None:
    """Raise if a held input begins blank in a table of future inputs, which continues series that it does not show."""
    kinds = dict(cohort.schema.input_kinds)
    for name, first_values in zip(cohort.input_names, cohort.inputs[cohort.bounds[:-1]].T, strict=True):
        if kinds.get(name) != EVENT and np.isnan(first_values).any():
            raise DataError(
                f"The held input {name!r} has no value in the first row.",
                where=f"subject {cohort.subjects[np.isnan(first_values).argmax()]!r}",
                fix="give the value with which it starts.",
            )


def _extract_forecast_band(cohort: Cohort) -> Cohort:
    """Return `cohort` with its bands set if its channels are those of a written forecast, else unchanged.

    A written forecast has all channels, then each with the suffix "_lower", with "_upper", and optionally "_median".
    """
    for fields in (BAND_FIELDS, BAND_FIELDS[:2]):
        names = cohort.channels[: len(cohort.channels) // (1 + len(fields))]
        if cohort.channels == (*names, *(f"{name}_{field}" for field in fields for name in names)):
            mean, *bands = (values.copy() for values in np.hsplit(cohort.values, 1 + len(fields)))
            note = f"Used the _{', _'.join(fields[:-1])} and _{fields[-1]} columns as a forecast band."
            cohort = attrs.evolve(cohort, values=mean, channels=names, notes=(*cohort.notes, note))
            return attach_bands(cohort, dict(zip(fields, bands, strict=True)))
    return cohort


def _describe_roles(rows: RowIndex, roles: ColumnRoles) -> list[str]:
    """Return notes that list the columns of each role."""
    columns_by_role = {
        "subject": rows.subject_columns,
        "trial": rows.trial_columns,
        "time": rows.time_columns,
        "channels": tuple(roles.channels),
        "inputs": tuple(roles.inputs),
        "labels": tuple(roles.labels),
    }
    assignments = [f"{format_names(names)} as {role}" for role, names in columns_by_role.items() if names]
    notes = [f"Used {'; '.join(assignments)}."]
    if not rows.subject_columns:
        notes.append("Treated all rows as one subject. If each column is a subject, add --axes time,subjects.")
    if not rows.time_columns:
        notes.append("Used the row order as time, since there is no time column.")
    return notes


def _describe_grid(rows: RowIndex, grid: TimeGrid, has_channel: RowMask | None, options: ReadOptions) -> list[str]:
    """Return notes on exact times, averaged rows, missing samples and added segments."""
    missing_count = grid.sample_count - rows.row_count + grid.merged_row_count
    break_count = len(grid.start_times) - int(np.count_nonzero(rows.is_trial_start))
    notes = []
    if grid.exact_times is not None and options.sampling is None:
        notes.append("Kept each sample's own time, since they are uneven. --dt STEP puts them on a grid.")
    averaged_count = grid.merged_row_count
    if has_channel is not None and grid.sample_indices is not None:
        averaged_count = int(np.count_nonzero(np.diff(grid.sample_indices[has_channel]) == 0))
    if averaged_count:
        notes.append(f"Averaged {format_count(averaged_count, 'row')} with another row of the same sample.")
    if missing_count:
        notes.append(f"Treated {format_count(missing_count, 'sample')} without a row as missing.")
    if break_count:
        notes.append(f"Started {format_count(break_count, 'new segment')} after a night or a long gap.")
    return notes
