"""SPSS and Stata data sets, through pyreadstat."""

from pathlib import Path
from typing import final

from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import TABLE_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.tables.table import Table
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.imports import import_optional


def _read_data_set(path: Path, function_name: str, options: ReadOptions) -> Table:
    """Return the table in `path`, with NaN for its declared missing values. Labelled values keep their numbers."""
    read_file = getattr(import_optional("pyreadstat", "readstat"), function_name)
    _, metadata = read_file(path, metadataonly=True, user_missing=True, encoding=options.encoding)
    declared_bytes = 8.0 * (metadata.number_rows or 0) * metadata.number_columns
    check_expansion_ratio(declared_bytes, path.stat().st_size, "The table")
    frame, _ = read_file(path, dates_as_pandas_datetime=True, encoding=options.encoding)
    if not metadata.missing_ranges:
        return Table(frame)
    return Table(frame, (f"Applied the declared missing values of {format_names(metadata.missing_ranges)}.",))


@final
class SpssReader(Reader):
    """Reads a table. User-defined missing values and ranges are missing."""

    suffixes = (".sav", ".zsav")
    options = TABLE_OPTIONS | {"encoding"}

    def read(self, path: Path, options: ReadOptions) -> Table:
        return _read_data_set(path, "read_sav", options)


@final
class StataReader(Reader):
    """Reads a table. The values . and .a to .z are missing."""

    suffixes = (".dta",)
    options = TABLE_OPTIONS | {"encoding"}

    def read(self, path: Path, options: ReadOptions) -> Table:
        return _read_data_set(path, "read_dta", options)
