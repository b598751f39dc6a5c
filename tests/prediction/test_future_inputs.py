"""Inputs for future samples: their accepted forms, their validation and their timing."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from hdsr_core import Cohort, DataError


@pytest.fixture(scope="module", params=[0, 1])
def input_study(request, quick_fit):
    """A model of an AR(1) response to pulses, its lag, its 260 training samples, and 40 further inputs and values."""
    rng = np.random.default_rng(1)
    pulses = 5.0 * (rng.random((6, 300, 1)) < 0.1)
    y = lfilter([0] * request.param + [1], [1, -0.7], pulses + rng.normal(0, 0.05, pulses.shape), axis=1)
    data = Cohort.from_arrays(y[:, :260], inputs=pulses[:, :260])
    return quick_fit(data, updates=100), request.param, data, pulses[:, 260:], y[:, 260:]


def test_response_to_unseen_inputs_has_the_correct_lag(input_study):
    model, lag, data, pulses, truth = input_study
    assert model.settings["preprocess"]["input_lag"] == lag
    for result in (
        model.forecast(data, 40, inputs=pulses),
        model.generate(40, inputs=dict(enumerate(pulses)), noise=False),
        model.generate(40, inputs=pulses, start=truth[:, 0], noise=False),
    ):
        assert np.sqrt(np.mean((np.asarray(result) - truth) ** 2)) < 0.3 * truth.std()


def test_later_input_does_not_affect_earlier_samples(input_study):
    model, lag, *_ = input_study
    without_pulse, with_pulse = (np.asarray(model.generate(12, inputs=size * np.eye(12)[6])) for size in (0, 5))
    assert np.array_equal(without_pulse[:, : 6 + lag], with_pulse[:, : 6 + lag])
    assert (with_pulse[:, 6 + lag] > without_pulse[:, 6 + lag] + 3).all()


def test_missing_or_unexpected_inputs_are_rejected(input_study, model):
    with_inputs, _, data, pulses, _ = input_study
    for call in (
        lambda: with_inputs.generate(5),
        lambda: with_inputs.generate(50, inputs=pulses),
        lambda: with_inputs.generate(5, inputs=pulses * np.nan),
        lambda: with_inputs.forecast(data, 5),
        lambda: with_inputs.forecast(np.asarray(data), 5, inputs=pulses),
        lambda: with_inputs.evaluate(np.asarray(data)),
        lambda: with_inputs.infer(np.asarray(data)),
        lambda: model.generate(5, inputs=np.zeros(5)),
    ):
        with pytest.raises(DataError, match="input"):
            call()


def test_input_file_without_subjects_applies_to_numbered_subjects(x, quick_fit, tmp_path):
    model = quick_fit(Cohort.from_arrays(x[..., :1], inputs=x[..., 1:]))
    (tmp_path / "inputs.csv").write_text("u0\n0.5\n2.5\n1.5\n")
    expected = model.generate(3, inputs=[0.5, 2.5, 1.5]).values
    np.testing.assert_array_equal(model.generate(3, inputs=tmp_path / "inputs.csv").values, expected)
    input_table = pd.DataFrame({"subject": 5, "time": [0, 1, 2], "u0": [0.5, 2.5, 1.5]})
    with pytest.raises(DataError, match="no inputs for subject '4'"):
        model.forecast(Cohort.from_arrays(x[..., :1], inputs=x[..., 1:]).select([4]), 3, inputs=input_table)


def test_input_tables_are_matched_by_column_name(quick_fit):
    u = np.random.default_rng(0).standard_normal((3, 200, 2))
    x = lfilter([1], [1, -0.5], u @ [[2.0], [-1.0]] + 0.1 * np.roll(u[..., :1], 50, 1), axis=1)
    model = quick_fit(Cohort.from_arrays(x, inputs=u, input_names=["u", "v"]))
    swapped = pd.DataFrame({"v": [0.0, 0.0], "u": [3.0, 1.0]})
    expected = model.generate(2, inputs=[[3, 0], [1, 0]]).values
    long = pd.concat([swapped.assign(subject=name, time=[0, 1]) for name in model.subjects])
    for inputs in (dict.fromkeys(model.subjects, swapped), long):
        np.testing.assert_array_equal(model.generate(2, inputs=inputs).values, expected)
