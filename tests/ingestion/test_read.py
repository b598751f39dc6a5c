"""`read` on real tables, compared with pandas, and behaviour that all formats share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read

ITEMS_2013 = ["opgewkt_", "onplplez", "pieker", "angstig_", "somber__", "ontspann"]
ITEMS_2016 = ["KWAAD", "DEPRE", "DROEV", "ANGST", "ONTSP", "BLIJ"]
ITEMS_DIARY = [
    "afraid",
    "active",
    "alert",
    "nervous",
    "attentive",
    "determined",
    "hostile",
    "inspired",
    "ashamed",
    "upset",
]


@pytest.mark.parametrize(
    ("name", "delimiter", "keys", "channels", "labels"),
    [
        ("ema/bringmann2013.txt", ",", ["subjno", "st_period", "dayno", "beepno"], ITEMS_2013, ["informat04", "neur"]),
        ("ema/bringmann2016.csv", ";", ["ID"], ITEMS_2016, []),
        ("ema/fried2021.csv", ",", ["ID", "Day", "beepvar"], [f"Q{i}" for i in range(1, 19)], []),
        ("ema/rowland2020.csv", ",", ["subjno", "dayno", "beep"], [f"emo{i}_m" for i in range(1, 9)], ["group"]),
        ("ema/wright_daily_diary.csv", ";", ["id", "day"], ITEMS_DIARY, []),
        ("formats/cgm_5_subjects.csv", ",", ["id", "time"], ["gl"], []),
    ],
)
def test_real_long_tables_match_pandas(real_data, name, delimiter, keys, channels, labels):
    cohort = read(real_data / name)
    table = pd.read_csv(real_data / name, sep=delimiter, na_values=["9999"])
    expected = table.groupby(keys)[channels].mean() if len(keys) > 1 else table[channels]
    assert (list(cohort.channels), list(cohort.labels), len(cohort)) == (channels, labels, table[keys[0]].nunique())
    assert_array_equal(pd.DataFrame(cohort.values).dropna(how="all"), expected.dropna(how="all"))


def test_table_with_extra_key_columns_requires_trial_and_pivot(real_data):
    path = real_data / "formats/seaborn_fmri.csv"
    with pytest.raises(DataError, match="--trial event,region"):
        read(path)
    expected = (
        pd.read_csv(path)
        .query("subject == 's3'")
        .pivot(index=["event", "timepoint"], columns="region", values="signal")
    )
    assert_array_equal(read(path, trial="event", pivot="region")["s3"], expected)


def test_real_wide_table_matches_pandas(real_data):
    path = real_data / "pulse_waves/PWs_AorticRoot_P_sample.csv"
    assert_array_equal(np.asarray(read(path))[..., 0], pd.read_csv(path, index_col=0))


def test_empty_pivot_column_is_rejected():
    rows = pd.DataFrame({"time": [0, 1, 2], "item": [None] * 3, "value": [1.0, 3.0, 2.0]})
    with pytest.raises(DataError, match="'item'"):
        read(rows, pivot="item")


@pytest.mark.parametrize(
    ("name", "text", "unnamed"),
    [
        ("a.csv", "t1,t2,t3,t4\n1,5,2,4\n3,1,4,2\n", True),
        ("a.csv", "id,t1,t2,t3,t4\n0,1,5,2,4\n1,3,1,4,2\n", False),
        ("a.ts", "@data\n1,5,2\n3,1,4\n", True),
        ("a.ts", "@timeStamps true\n@data\n(0,1),(1,5)\n(0,3),(1,1)\n", True),
    ],
)
def test_subjects_without_ids_are_marked_unnamed(name, text, unnamed, tmp_path):
    (tmp_path / name).write_text(text)
    cohort = read(tmp_path / name)
    assert (cohort.subjects, cohort.unnamed) == (("0", "1"), unnamed)


def test_error_location_gains_the_file_path_once(tmp_path):
    path = tmp_path / "a.ts"
    path.write_text("@data\n1,x,3\n")
    with pytest.raises(DataError) as raised:
        read(path)
    assert raised.value.where == f"line 2, in {path}"
    assert str(raised.value) == f"{raised.value.cause}\n  where: line 2, in {path}"
