"""Forecasts at requested times, by a model that was fitted on a grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import Cohort
from hdsr_core.errors import DataError, OptionError


@pytest.fixture(scope="module")
def data(autoregressive):
    inputs = np.random.default_rng(1).integers(0, 3, (3, 80, 2))
    kinds = {"dose": "event", "rate": "held"}
    series = autoregressive(3, 80) + inputs
    return Cohort.from_arrays(series, inputs=inputs, input_names=kinds, input_kind=kinds, dt=0.1)


@pytest.fixture(scope="module")
def model(data, quick_fit):
    return quick_fit(data)


def test_whole_steps_select_from_the_horizon_under_the_same_inputs(model, data):
    context = data.select(["1"])
    rate = context.inputs[-1, 1]
    step_inputs = [[0, rate], [4, 7], [0, 7], [0, 7], [1, 2]]
    expected = model.forecast(context, 5, inputs=step_inputs)
    table = pd.DataFrame({"time": [8.1, 8.4, 9.0], "dose": [4, 1, 5], "rate": [7, 2, 3]})
    for inputs in ([[4, 7], [1, 2]], table):
        forecast = model.forecast(context, times=[0.2, 0.5], inputs=inputs)
        assert_allclose(forecast.times, [8.1, 8.4])
        assert_array_equal(forecast.values, expected.values[[1, 4]])
        assert_array_equal(forecast.upper.values, expected.upper.values[[1, 4]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of"),
        ({"horizon": 2, "times": [0.1, 0.2]}, "exactly one of"),
        ({"times": [0.2, 0.1]}, "entry 1 is 0.1"),
        ({"times": [0, 0.1]}, "entry 0 is 0"),
        ({"times": [0.1, np.nan]}, "entry 1 is nan"),
        ({"times": []}, "must be a vector"),
        ({"times": ["a", "b"]}, "must be a vector"),
        ({"times": [[0.1], [0.1, 0.2]]}, "not a vector"),
        ({"times": [0.1, 1e9]}, "the limit is"),
        ({"times": [0.1, 0.25]}, "steps of 0.1"),
    ],
)
def test_invalid_times_are_refused(model, data, arguments, message):
    with pytest.raises(OptionError, match=message):
        model.forecast(data, inputs=np.zeros((2, 2)), **arguments)


def test_inputs_must_match_the_times(model, data):
    with pytest.raises(DataError, match="exactly 2 rows"):
        model.forecast(data, times=[0.2, 0.5], inputs=np.zeros((5, 2)))
    with pytest.raises(DataError, match=r"must increase from 7\.9"):
        model.forecast(data, times=[0.2, 0.5], inputs=pd.DataFrame({"time": [0.2, 0.5], "dose": 1, "rate": 1}))


def test_context_with_exact_times_must_lie_on_the_grid(model, data):
    def create_context(times):
        inputs = [np.ones((3, 2))]
        return Cohort.from_arrays({"0": np.eye(3, 2)}, times=[times], inputs=inputs, input_names=data.input_names)

    assert_allclose(model.forecast(create_context([0, 0.1, 0.4]), 1, inputs=[[0, 0]]).times, [0.5])
    with pytest.raises(DataError, match="fitted on a grid"):
        model.forecast(create_context([0, 0.1, 0.43]), 1, inputs=[[0, 0]])
