"""R data frames in .rds and .RData files, through rdata, which parses the file and evaluates nothing in it."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from hdsr_core.errors import DataError
from hdsr_core.ingestion.column_names import find_name, format_flag
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import TABLE_OPTIONS, ReadOptions
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.signals.recording import collect_warnings
from hdsr_core.ingestion.tables.table import Table, stack_tables
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.imports import import_optional

_OPENERS_BY_MAGIC: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_BLOCK_BYTES = 2**24
_SECONDS_BY_UNIT = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}

type Attributes = Mapping[str, Any]


@final
class RDataReader(Reader):
    """Reads the only data frame of a file, or the one that `variable` names. With "*", each is a subject."""

    suffixes = (".rds", ".rda", ".rdata")
    options = TABLE_OPTIONS | {"variable", "encoding"}

    def read(self, path: Path, options: ReadOptions) -> Table:
        rdata = import_optional("rdata", "r")
        constructors = {**rdata.conversion.DEFAULT_CLASS_MAP, **_COLUMN_CONSTRUCTORS}
        with collect_warnings([]):  # rdata warns of each class without a constructor, such as a tibble's.
            parsed = rdata.parser.parse_data(_decompress_file(path), extension=path.suffix.lower())
            content = rdata.conversion.convert(parsed, constructors, default_encoding=options.encoding)
        frames = dict(_iterate_frames(content, ""))
        if not frames:
            raise DataError("The file contains no data frame.", fix="save the data with saveRDS(as.data.frame(x)).")
        if options.variable == "*":
            return stack_tables({name.rpartition("$")[2]: Table(frame) for name, frame in frames.items()}, options)
        if options.variable is not None:
            return Table(frames[find_name(options.variable, frames, "data frame")])
        if len(frames) > 1:
            raise DataError(
                f"The file contains several data frames: {format_names(frames)}.",
                fix=f"add {format_flag('variable', list(frames)[:1])} or another, "
                "or --variable '*' if each is one subject.",
            )
        return Table(next(iter(frames.values())))


def _decompress_file(path: Path) -> bytearray:
    """Return the uncompressed bytes of `path`, within the limit of `check_expansion_ratio`, which rdata lacks."""
    with path.open("rb") as file:
        open_file = _OPENERS_BY_MAGIC.get(file.read(2), open)
    content = bytearray()
    with open_file(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            content += block
            check_expansion_ratio(len(content), path.stat().st_size, "The file")
    return content


def _iterate_frames(value: Any, name: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the data frames in nested lists, named as in R: "list$entry"."""
    if isinstance(value, pd.DataFrame):
        frame = value.rename(columns=str)
        for index, dtype in enumerate(frame.dtypes):
            if dtype == np.float64:
                frame.isetitem(index, _to_floats(frame.iloc[:, index].to_numpy()))
        yield name, frame
    elif isinstance(value, Mapping | list):
        for key, entry in value.items() if isinstance(value, Mapping) else enumerate(value, start=1):
            yield from _iterate_frames(entry, f"{name}${key}" if name else str(key))


def _to_floats(values: Any) -> np.ndarray:
    """Return `values` as floats. R's NA is masked or a signalling NaN, and becomes a quiet NaN."""
    numbers = np.ma.filled(np.ma.asarray(values, float), np.nan)
    return np.where(np.isnan(numbers), np.nan, numbers)


def _convert_dates(values: Any, _: Attributes) -> Any:
    return pd.to_datetime(_to_floats(values), unit="D").array


def _convert_timestamps(values: Any, attributes: Attributes) -> Any:
    """Convert POSIXct to timestamps in its time zone, or in UTC if it has none."""
    zone = str(np.ravel(attributes.get("tzone", ""))[0]) or "UTC"
    return pd.to_datetime(_to_floats(values), unit="s", utc=True).round("us").tz_convert(zone).array


def _convert_durations(values: Any, attributes: Attributes) -> Any:
    return pd.to_timedelta(_to_floats(values) * _SECONDS_BY_UNIT[str(attributes["units"][0])], unit="s").array


def _convert_times_of_day(values: Any, _: Attributes) -> Any:
    return pd.Series(pd.to_datetime(_to_floats(values), unit="s")).dt.strftime("%H:%M:%S").array


def _convert_integer64(values: Any, _: Attributes) -> Any:
    """Convert bit64's integers, whose bits are stored as doubles, with the minimum as NA."""
    integers = np.ascontiguousarray(values, np.float64).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def _mask_declared_values(values: Any, attributes: Attributes) -> Any:
    """Replace the user-defined missing values of a column that haven imported from SPSS."""
    is_missing = np.isin(values, attributes.get("na_values", []))
    if values.dtype.kind not in "iuf":
        return np.where(is_missing, np.array(None), values)
    numbers = _to_floats(values)
    lower, upper = attributes.get("na_range", (np.inf, -np.inf))
    return np.where(is_missing | ((lower <= numbers) & (numbers <= upper)), np.nan, numbers)


_COLUMN_CONSTRUCTORS: dict[str, Callable[[Any, Attributes], Any]] = {
    "Date": _convert_dates,
    "POSIXct": _convert_timestamps,
    "hms": _convert_times_of_day,
    "difftime": _convert_durations,
    "integer64": _convert_integer64,
    "haven_labelled_spss": _mask_declared_values,
}
