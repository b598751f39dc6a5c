"""R data frames."""

import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import rdata
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read
from hdsr_core.ingestion import limits

NA_INTEGER = -(2**31)


def serialize_vector(values, **attributes):
    """Return R's XDR serialization of a vector of one type, or of a list of serialized vectors."""
    type_code = {float: 14, int: 13, str: 16, bytes: 19}[type(values[0])]
    encoded = struct.pack(">ii", type_code | (0x300 if attributes else 0), len(values))
    for value in values:
        if isinstance(value, str):
            encoded += struct.pack(">ii", 0x40009, len(value)) + value.encode()
        else:
            encoded += value if type_code == 19 else struct.pack(">d" if type_code == 14 else ">i", value)
    for name, value in attributes.items():
        encoded += struct.pack(">iiii", 0x402, 1, 0x40009, len(name)) + name.encode() + serialize_vector(value)
    return encoded + (struct.pack(">i", 254) if attributes else b"")


def write_tibble(path, **columns):
    attributes = {"names": list(columns), "class": ["tbl_df", "tbl", "data.frame"], "row.names": [NA_INTEGER, -4]}
    frame = serialize_vector(list(columns.values()), **attributes)
    path.write_bytes(gzip.compress(b"X\n" + struct.pack(">iii", 2, 0x40300, 0x20300) + frame))
    return path


def test_factors_dates_and_declared_missing_values_are_converted(tmp_path):
    path = write_tibble(
        tmp_path / "a.rds",
        id=serialize_vector([2] * 4, levels=["ann", "bob"], **{"class": ["factor"]}),
        date=serialize_vector([19723.0, 19724.0, 19725.0, 19726.0], **{"class": ["Date"]}),
        mood=serialize_vector(
            [1.0, 8.0, 95.0, 2.0],
            na_values=[8.0],
            na_range=[90.0, 99.0],
            **{"class": ["haven_labelled_spss", "double"]},
        ),
        steps=serialize_vector([5, NA_INTEGER, 3, 9]),
    )
    cohort = read(path)
    assert (cohort.subjects, str(cohort.to_frame()["date"][0].date())) == (("bob",), "2024-01-01")
    assert_array_equal(cohort.values.T, [[1, np.nan, np.nan, 2], [5, np.nan, 3, 9]])


def test_timestamps_keep_their_time_zone(tmp_path):
    times = [1704067200.0 + 600 * index for index in range(4)]
    path = write_tibble(
        tmp_path / "a.rds",
        time=serialize_vector(times, tzone=["Europe/Berlin"], **{"class": ["POSIXct", "POSIXt"]}),
        x=serialize_vector([0.5, 2.5, 1.5, 0.1]),
    )
    assert read(path).to_frame()["time"][1].isoformat() == "2024-01-01T01:10:00+01:00"


def test_one_of_several_data_frames_is_selected_by_name(tmp_path):
    frames = {"a": pd.DataFrame({"x": [1.5, 0.5, 4.0]}), "b": pd.DataFrame({"x": [3.5, 2.5, 7.0]})}
    rdata.write_rda(tmp_path / "a.RData", frames)
    with pytest.raises(DataError, match="--variable a"):
        read(tmp_path / "a.RData")
    assert read(tmp_path / "a.RData", variable="b").values[0, 0] == 3.5
    assert read(tmp_path / "a.RData", variable="*").subjects == ("a", "b")


def test_decompression_stops_at_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNCHECKED_BYTES", 2**10)
    (tmp_path / "a.rds").write_bytes(gzip.compress(bytes(2**20)))
    with pytest.raises(DataError, match="limit"):
        read(tmp_path / "a.rds")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_real_diary_matches_rdata(real_data):
    path = real_data / "formats/diary/fried2021.rds"
    cohort = read(path)
    expected = rdata.read_rds(path).query("subj_id == '1'")[list(cohort.channels)]
    assert (len(cohort), len(cohort.channels), cohort.schema.time) == (79, 18, ("dayvar", "beepvar"))
    assert_array_equal(cohort["1"], expected)
