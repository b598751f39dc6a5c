import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, OptionError, read


def test_only_measurements_become_channels(table):
    table = table.assign(
        n=np.arange(72),
        weekday=table["time"] % 7,
        before=table.groupby("id")["y"].shift(),
        sent=pd.date_range("2024-01-01", periods=72).astype(str),
        comment=[f"note {i % 5}" for i in range(72)],
        age=np.where(table["time"] == 0, np.repeat([30, 40, 50], 24), np.nan),
        arm=np.repeat(["None", "NA", "drug"], 24),
    )
    cohort = read(table.sample(frac=1, random_state=0))
    assert cohort.channels == ("x", "y")
    assert cohort.labels.to_dict("list") == {"age": [30, 40, 50], "arm": ["None", "NA", "drug"]}
    assert all(repr(name) in " ".join(cohort.notes) for name in table.columns)


def test_slow_channel_is_not_detected_as_lagged_copy(table):
    assert read(table.assign(y=table["time"] // 12, z=table["time"] // 13)).channels == ("x", "y", "z")


def test_invalid_cell_in_numeric_column_raises_unless_declared_missing(table):
    table = table.assign(x=table["x"].astype(object).mask(table.index == 5, "refused"))
    with pytest.raises(DataError, match="--missing refused"):
        read(table)
    assert_array_equal(read(table, missing="refused").values[:, 0], pd.to_numeric(table["x"], errors="coerce"))


def test_inputs_are_forward_filled_and_text_is_one_hot_encoded(table):
    table = table.assign(cue=np.where(table["time"] % 2, "on", "off")).drop(index=3)
    cohort = read(table, inputs=["Y", "cue"])
    assert (cohort.channels, cohort.input_names) == (("x",), ("y", "cue=off", "cue=on"))
    assert_array_equal(cohort.inputs[3], cohort.inputs[2])


def test_label_table_is_joined_by_id(table, tmp_path):
    (tmp_path / "people.csv").write_text("ID;age;zip\nc;50;007\na;-99;010\nz;31;020\n")
    cohort = read(table, labels=[tmp_path / "people.csv", "age", "zip"])
    assert_array_equal(cohort.labels["age"], [np.nan, np.nan, 50])
    assert cohort.labels.loc["c", "zip"] == "007"
    assert "The labels have no row for 'b'." in cohort.notes
    by_period = read(table.assign(half=table["time"] // 12), subject=["id", "half"], labels=tmp_path / "people.csv")
    assert by_period.labels.loc["c/1", "age"] == 50
    with pytest.raises(DataError, match="No subject is in the labels"):
        read(table, labels=pd.DataFrame({"id": [1, 2], "age": [3, 4]}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chanels": "x"}, "did you mean 'channels'"),
        ({"channels": "xx"}, "no column 'xx'"),
        ({"variable": "x"}, "does not apply"),
        ({"labels": "x"}, "changes within a subject"),
        ({"channels": "x", "inputs": "x"}, "also has another role"),
        ({"axes": "up,down"}, "not an order of axes"),
        ({"dt": -1}, "positive"),
        ({"reader": "csv"}, "does not apply"),
    ],
)
def test_invalid_option_raises(table, options, message):
    with pytest.raises((DataError, OptionError), match=message):
        read(table, **options)


def test_clocks_serial_numbers_and_empty_columns_are_not_channels():
    indices = np.arange(600)
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.normal(size=600),
        "total": rng.integers(1, 9, 600).cumsum(),
        "n": indices % 256,
        "Packet No": 3 * indices % 100,
        "received": 1_700_000_000 + indices // 3,
        "elapsed time": rng.uniform(1, 2, 600).cumsum(),
        "spare": np.nan,
    }
    assert read(pd.DataFrame({"time": indices, **columns})).channels == ("x", "total")


def test_identifying_text_is_a_label_only_on_request(table):
    by_subject = {
        "contact": ["ann@example.org", "bo@example.org", "bo@example.org"],
        "Nachname": ["Abel", "Berg", "Cole"],
        "diet": ["vegan", "vegan", "mixed"],
        "group": ["low", "middle", "high"],
    }
    table = table.assign(**{name: np.repeat(values, 24) for name, values in by_subject.items()})
    assert list(read(table).labels) == ["diet", "group"]
    assert "Abel" not in " ".join(read(table).notes)
    assert list(read(table, labels="Nachname").labels["Nachname"]) == by_subject["Nachname"]
    assert list(read(table[:24].rename(columns={"Nachname": "Surname"})).labels) == ["diet", "group"]


def test_identifying_column_of_a_label_file_is_joined_only_on_request(table, tmp_path):
    people = pd.DataFrame({"id": table["id"].unique(), "age": [30, 40, 50], "contact": ["a@b.org", "c@d.org", None]})
    path = str(tmp_path / "people.csv")
    people.assign(date_of_birth="1990-01-01").to_csv(path, index=False)
    cohort = read(table, labels=path)
    assert list(cohort.labels) == ["age"] and "'contact', 'date_of_birth', which may identify" in " ".join(cohort.notes)
    assert list(read(table, labels=[path, "contact"]).labels) == ["contact"]
    assert list(read(table, labels=people).labels) == ["age", "contact"]


def test_counter_with_a_blank_baseline_row_is_not_a_channel(table):
    assert read(table.assign(instance=table["time"].where(table["time"] > 0))).channels == ("x", "y")
