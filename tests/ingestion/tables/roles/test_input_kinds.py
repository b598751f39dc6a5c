"""Inputs that are events or are held, and rows that have inputs but no measurements."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from hdsr_core import Cohort, DataError, OptionError, read
from hdsr_core.cli import main

NAN = np.nan


@pytest.fixture
def log():
    """Measurements at 0 to 9, and further rows with doses and changes of a rate."""
    measurements = pd.DataFrame({"time": np.arange(10.0), "x": 2 + np.sin(np.arange(10))})
    entries = pd.DataFrame({"time": [2, 2.2, 6.9], "dose": [5, 3, 1], "rate": [2, 4, 0]})
    return pd.concat([measurements, entries])


def test_events_of_one_sample_are_summed_and_a_held_input_takes_the_last(log):
    cohort = read(log, inputs=["dose", "rate"], input_kind={"Dose": "event", "rate": "held"})
    assert_array_equal(cohort.inputs.T, [[0, 0, 8, 0, 0, 0, 0, 1, 0, 0], [0, 0, 4, 4, 4, 4, 4, 0, 0, 0]])
    assert_array_equal(cohort.values[:, 0], log["x"][:10])


def test_flag_takes_kinds_by_name_and_the_question_names_the_rest(log, tmp_path):
    log.to_csv(tmp_path / "a.csv", index=False)
    arguments = ["inspect", str(tmp_path / "a.csv"), "--inputs", "dose,rate", "--input-kind"]
    assert "--input-kind rate=held" in CliRunner().invoke(main, [*arguments, "dose=event"]).output
    assert (
        "of 'dose' with 0, as between events" in CliRunner().invoke(main, [*arguments, "dose=event,rate=held"]).output
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "dose", "input_kind": "pulse"}, "must be 'event' or 'held'"),
        ({"inputs": "dose", "input_kind": ["event", "held"]}, "must be 'event' or 'held'"),
        ({"inputs": "dose", "input_kind": {"rate": "held"}}, "no input 'rate'"),
        ({"input_kind": "held"}, "without --inputs"),
    ],
)
def test_invalid_input_kind_raises(log, options, message):
    with pytest.raises((DataError, OptionError), match=message):
        read(log, **options)


def test_input_in_every_row_shows_its_kind(table):
    table = table.assign(dose=5 * (table["time"] % 6 == 2), light=table["time"] // 2 % 2).drop(index=3)
    assert_array_equal(read(table, inputs=["dose", "light"]).inputs[2:4], [[5, 1], [0, 1]])


def test_held_text_continues_through_blanks(table):
    table["stage"] = table["time"].map({1: "wake", 3: "sleep"})
    assert_array_equal(read(table, inputs="stage", input_kind="held").inputs[:5].T, [[0, 0, 0, 1, 1], [0, 1, 1, 0, 0]])


def test_arrays_are_never_filled_backwards():
    series = [[np.arange(4.0), np.arange(2.0)]]
    inputs = [[np.array([NAN, 3, NAN, 4]), np.array([NAN, NAN])]]
    assert_array_equal(Cohort.from_arrays(series, inputs=inputs).inputs[:, 0], [0, 3, 3, 4, 0, 0])
    assert_array_equal(Cohort.from_arrays(series, inputs=inputs, input_kind="event").inputs[:, 0], [0, 3, 0, 4, 0, 0])


def test_zeros_only_at_doses_require_a_decision(table):
    table["dose"] = 10 * (table["time"] % 8 == 4)
    table["y"] = table["y"].mask(table["dose"] > 0, 0)
    with pytest.raises(DataError, match=r"(?s)placeholder.*data rows 5, 13"):
        read(table, channels="y", inputs="dose")
    assert read(table, channels="y", inputs="dose", missing="none").values[4, 0] == 0


def test_empty_rows_set_neither_step_nor_phase_nor_extent():
    values = np.sin(np.arange(8))
    measurements = pd.DataFrame({"time": 100 + 15 * np.arange(8), "x": values})
    for empty_times in ([91, 107, 133, 134, 215], np.arange(100, 206), measurements["time"]):
        cohort = read(pd.concat([measurements, pd.DataFrame({"time": empty_times})]))
        assert_array_equal(cohort.times, measurements["time"])
        assert_array_equal(cohort.values[:, 0], values)


def test_empty_rows_on_the_grid_are_missing_samples():
    values = np.where(np.isin(np.arange(16), [1, 4, 6, 10, 12, 14]), np.sin(np.arange(16)), NAN)
    assert_array_equal(read(pd.DataFrame({"time": np.arange(16), "x": values})).values[:, 0], values)
