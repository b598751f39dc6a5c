"""The reader of Parquet files."""

import json
from pathlib import Path
from typing import Any, final

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.native_format import HEADER_KEY
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import READ_OPTION_NAMES, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.readers.native import decode_cohort, extract_stored_arrays
from hdsr_core.ingestion.tables.table import Table
from hdsr_core.utils.imports import import_optional


@final
class ParquetReader(Reader):
    """Reads any Parquet table. A file from `Cohort.write` stores its column roles, and is restored exactly."""

    suffixes = (".parquet", ".pq")

    def read(self, path: Path, options: ReadOptions) -> Cohort | Table:
        """Return the stored cohort if `Cohort.write` made the file and no option is set, and else the raw table."""
        parquet = import_optional("pyarrow.parquet", "parquet")
        with parquet.ParquetFile(path) as file:
            declared_bytes = 8.0 * file.metadata.num_rows * file.metadata.num_columns
            check_expansion_ratio(declared_bytes, path.stat().st_size, "The table")
            frame = _convert_decimals(file.read()).to_pandas()
            header = (file.schema_arrow.metadata or {}).get(HEADER_KEY.encode())
        has_options = any(getattr(options, name) is not None for name in READ_OPTION_NAMES if name != "sampling")
        if has_options or not header:
            return Table(frame)
        arrays = extract_stored_arrays(frame, json.loads(header))
        return Table(frame) if arrays is None else decode_cohort(arrays, options)


def _convert_decimals(table: Any) -> Any:
    """Return the pyarrow `table` with its fractional decimal columns as float64. Whole ones may be long ids."""
    pyarrow = import_optional("pyarrow", "parquet")
    for index, field in enumerate(table.schema):
        if pyarrow.types.is_decimal(field.type) and field.type.scale > 0:
            # A direct cast does not round to the nearest float.
            table = table.set_column(index, field.name, table.column(index).cast("string").cast("float64"))
    return table
