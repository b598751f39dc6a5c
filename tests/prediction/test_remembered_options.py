"""A model reads further tables with the input kinds and the time options of its training data."""

import attrs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import hdsr_core
from hdsr_core.prediction.alignment import align_cohort

KINDS = {"dose": "event", "rate": "held"}


@pytest.fixture(scope="module")
def table():
    """Rows in the order of their recording, with a time column that decreases."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.repeat(["a", "b"], 60), "time": np.tile(np.arange(60)[::-1], 2)})
    sparse = np.where(np.arange(120) % 10 == 3, rng.uniform(1, 2, 120), np.nan)
    return frame.assign(x=rng.normal(size=120), dose=sparse, rate=np.roll(sparse, 2))


@pytest.fixture(scope="module")
def data(table):
    return hdsr_core.read(table, time="none", inputs=list(KINDS), input_kind=KINDS)


@pytest.fixture(scope="module")
def loaded_model(data, quick_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.hdsr"
    quick_fit(data, updates=5).save(path)
    return hdsr_core.load(path)


def test_model_remembers_row_order_and_input_kinds(loaded_model, table, data):
    aligned = align_cohort(loaded_model.fitted, table)
    assert_array_equal(aligned.values, table[["x"]])
    assert_array_equal(aligned.inputs, data.inputs)


def test_model_without_stored_kinds_holds_its_inputs(loaded_model, table):
    fitted = attrs.evolve(loaded_model.fitted, schema=attrs.evolve(loaded_model.fitted.schema, input_kinds=()))
    assert_array_equal(align_cohort(fitted, table).inputs, table.groupby("id")[list(KINDS)].ffill().fillna(0))


def test_blank_future_inputs_are_filled_by_kind(loaded_model, tmp_path):
    future = pd.DataFrame({"dose": [np.nan, 2, np.nan, np.nan], "rate": [1, np.nan, 3, np.nan]})
    future.to_csv(tmp_path / "future.csv", index=False)
    expected = loaded_model.generate(4, inputs=[[0, 1], [2, 1], [0, 3], [0, 3]]).values
    for inputs in (future, tmp_path / "future.csv"):
        assert_array_equal(loaded_model.generate(4, inputs=inputs).values, expected)
    with pytest.raises(hdsr_core.DataError, match="'rate' has no value in the first row"):
        loaded_model.generate(3, inputs=future[1:])


def test_model_of_numeric_times_does_not_convert_them(table, quick_fit):
    table = table[["id", "x"]].assign(time=1_700_000_000_000 + 1000 * table["time"])
    model = quick_fit(hdsr_core.read(table, date_format="none"), updates=5)
    assert model.forecast(table, 1).times[0] == 1_700_000_060_000
