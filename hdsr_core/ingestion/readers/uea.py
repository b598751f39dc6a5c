"""The .ts format of the UEA and UCR archives."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import final

import attrs
import numpy as np
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.schema import make_default_names
from hdsr_core.errors import DataError
from hdsr_core.ingestion.limits import check_expansion_ratio
from hdsr_core.ingestion.options import ReadOptions
from hdsr_core.ingestion.postprocessing import mask_cohort_sentinels, select_channels
from hdsr_core.ingestion.readers.base import Reader
from hdsr_core.ingestion.tables.assemble import build_cohort_from_table
from hdsr_core.ingestion.tables.cell_parsing import is_number
from hdsr_core.ingestion.tables.table import Table

_REGULAR_CASE_OPTIONS = frozenset({"channels", "missing", "dt", "encoding"})
_TOKEN = re.compile(r"\(([^(),]*),([^(),]*)\)|(:|[^\s,:]+)")  # A (time,value) pair, a colon, or any other text.


@final
class UeaReader(Reader):
    """Reads one case per line, with colons between channels. A case is a subject, and its class or target a label."""

    suffixes = (".ts",)
    options = _REGULAR_CASE_OPTIONS | {"gap", "date_format"}

    def read(self, path: Path, options: ReadOptions) -> Cohort:
        tags: dict[str, str] = {}
        cases = {}
        labels = []
        with path.open(encoding=options.encoding or "utf-8-sig") as file:
            for line_number, line in enumerate(map(str.strip, file), start=1):
                if line.startswith("@"):
                    tag, value, *_ = [*line[1:].lower().split(), "", ""]
                    tags[tag] = value
                elif line and line[0] not in "#%":
                    if "true" in (tags.get("classlabel"), tags.get("targetlabel")):
                        line, _, label = line.rpartition(":")
                        labels.append(label.strip())
                    if "data" not in tags or not line:
                        raise DataError("Expected a case below a line '@data'.", where=f"line {line_number}")
                    cases[line_number] = line
        read_cases = _read_timestamped_cases if tags.get("timestamps") == "true" else _read_regular_cases
        cohort = read_cases(cases, options)
        table = {"target": np.array(labels, float)} if tags.get("targetlabel") == "true" else {"class": labels}
        notes = ("Read each case as a subject.", *cohort.notes)
        return attrs.evolve(cohort, labels=pd.DataFrame(table if labels else None), notes=notes, unnamed=True)


def _read_regular_cases(cases: dict[int, str], options: ReadOptions) -> Cohort:
    """Build a cohort from evenly sampled `cases`, which are keyed by line number."""
    options.reject_unsupported(_REGULAR_CASE_OPTIONS, "cases without timestamps")
    series = [_parse_regular_case(case.split(":"), line_number) for line_number, case in cases.items()]
    cohort = Cohort.from_arrays(series, dt=1.0 if options.dt is None else options.dt)
    return mask_cohort_sentinels(select_channels(cohort, options.channels), options.missing)


def _read_timestamped_cases(cases: dict[int, str], options: ReadOptions) -> Cohort:
    """Build a cohort from `cases` of (time,value) pairs, which are assigned to a regular grid like a table's rows."""
    records = [
        (subject_index, *observation)
        for subject_index, (line_number, case) in enumerate(cases.items())
        for observation in _parse_timestamped_case(case, line_number)
    ]
    long = pd.DataFrame(records, columns=["subject", "channel", "time", "value"])
    if long.empty:
        raise DataError("The data are empty: no case has a value.")
    channels = make_default_names(long["channel"].max() + 1)
    long["repeat"] = long.groupby(["subject", "channel", "time"]).cumcount()
    row_keys = ["subject", "time", "repeat"]
    wide_bytes = 8.0 * long.groupby(row_keys).ngroups * len(channels)
    check_expansion_ratio(wide_bytes, sum(map(len, cases.values())), "The cases")
    wide = long.pivot(index=row_keys, columns="channel", values="value").reindex(columns=range(len(channels)))
    frame = wide.set_axis(channels, axis=1).droplevel("repeat").reset_index()
    table_options = attrs.evolve(options, subject="subject", time="time", channels=options.channels or channels)
    return build_cohort_from_table(Table(frame, decimal="."), table_options)


def _parse_timestamped_case(case: str, line_number: int) -> Iterator[tuple[int, str, float]]:
    """Yield the channel index, time and value of each pair in `case`. A colon within a pair belongs to its time."""
    channel_index = 0
    for time, value, other_text in _TOKEN.findall(case):
        if other_text == ":":
            channel_index += 1
        elif other_text or not (is_number(value.strip()) or value.strip().lower() in ("?", "nan")):
            cause = f"A case is malformed: {other_text or value!r} is not a (time,value) pair."
            raise DataError(cause, where=f"line {line_number}")
        else:
            yield channel_index, time.strip(), float(value.replace("?", "nan"))


def _parse_regular_case(fields: list[str], line_number: int) -> np.ndarray:
    """Parse one comma-separated field per channel to (time, channels). Shorter channels are padded with NaN."""
    try:
        channels = [np.array(field.replace("?", "nan").split(","), dtype=float) for field in fields]
    except ValueError as error:
        raise DataError(f"A case is malformed: {error}.", where=f"line {line_number}") from error
    max_length = max(map(len, channels))
    check_expansion_ratio(8.0 * max_length * len(channels), sum(map(len, fields)), f"The case in line {line_number}")
    padded = [np.pad(channel, (0, max_length - len(channel)), constant_values=np.nan) for channel in channels]
    return np.stack(padded, axis=1)
