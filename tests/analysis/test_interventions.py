import io

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import hdsr_core
from hdsr_core.analysis import simulate_intervention
from hdsr_core.cli import main

TRANSITION = np.array([[0.6, 0.0], [3.0, 0.4]])
INPUT_EFFECT = np.array([0.5, 0.0])
LEVELS = np.array([5.0, -40.0])

ESTIMATORS = {
    "var": {"model": "var"},
    "shplrnn": {"trainer": {"dynamics": "stochastic", "updates": 30, "batch": 8}, "features": 2},
    "vector-field": {
        "model": {"name": "vector-field", "degree": 1, "discrete": True},
        "trainer": {"dynamics": "stochastic"},
    },
}


@pytest.fixture(scope="module", params=ESTIMATORS)
def model(request):
    """A fit of a VAR(1) process whose channels differ in level and scale, and whose first has an input."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(10, 2, (4, 600, 1))
    x = rng.normal(0, [1, 10], (4, 600, 2)) + (inputs - 10) * INPUT_EFFECT
    for t in range(1, x.shape[1]):
        x[:, t] += x[:, t - 1] @ TRANSITION.T
    data = hdsr_core.Cohort.from_arrays(x + LEVELS, inputs=inputs, channels=["stress", "mood"], input_names=["dose"])
    return hdsr_core.build(**ESTIMATORS[request.param]).fit(data, check=False, progress=False)


def compute_response(impulse, steps):
    return np.array([np.linalg.matrix_power(TRANSITION, step) @ impulse for step in range(steps)])


@pytest.mark.parametrize(("name", "effect"), [("stress", [1, 0]), ("dose", INPUT_EFFECT)])
def test_an_impulse_follows_the_powers_of_the_transition(model, name, effect):
    response = simulate_intervention(model, "1", steps=8, impulse={name: 2}, level=0.99)
    expected = compute_response(2 * np.array(effect), 8)
    np.testing.assert_allclose(response.values / [1, 10], expected / [1, 10], atol=0.12)
    assert ((response.lower.values <= expected + 1e-4) & (expected - 1e-4 <= response.upper.values)).mean() > 0.7
    assert 0.02 < (response.upper.values - response.lower.values)[1, 0] < 0.6


def test_a_clamp_holds_its_channel_and_moves_the_others(model):
    response = simulate_intervention(model, "1", steps=20, clamp={"stress": 7})
    course = model.generate(20, inputs=np.full(20, 10), noise=False)["1"]
    np.testing.assert_allclose(course[:, 0] + response.values[:, 0], 7, atol=0.1)
    assert response.values[-1, 1] == pytest.approx(2 * 3 / (1 - 0.4), rel=0.25)


def test_a_clamped_input_reaches_its_steady_state(model):
    response = simulate_intervention(model, "1", steps=20, clamp={"dose": 12})
    np.testing.assert_allclose(response.inputs, 2, atol=0.1)
    np.testing.assert_allclose(response.values[-1], np.linalg.solve(np.eye(2) - TRANSITION, 2 * INPUT_EFFECT), 0.25)


def test_common_random_numbers_cancel_in_a_chaotic_flow(lorenz_field):
    model, data = lorenz_field
    response = simulate_intervention(model, data.subjects[-1], steps=50, impulse={data.channels[0]: 0})
    assert not (response.values.any() or response.lower.values.any() or response.upper.values.any())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Neither"),
        ({"impulse": {"stres": 1}}, "stress"),
        ({"impulse": {"stress": np.nan}}, "one number"),
        ({"clamp": 3}, "dict"),
        ({"impulse": {"dose": 1}, "clamp": {"dose": 1}}, "both"),
    ],
)
def test_invalid_interventions_are_rejected(model, arguments, message):
    with pytest.raises(hdsr_core.OptionError, match=message):
        simulate_intervention(model, "1", steps=3, **arguments)


def test_the_command_prints_the_response(model, tmp_path):
    model.save(tmp_path / "model.hdsr")
    arguments = ["intervene", str(tmp_path / "model.hdsr"), "--subject", "1", "--steps", "3", "--impulse"]
    result = CliRunner().invoke(main, [*arguments, "stress=2"])
    expected = simulate_intervention(model, "1", steps=3, impulse={"stress": 2})
    np.testing.assert_allclose(pd.read_csv(io.StringIO(result.stdout))[["stress", "mood"]], expected.values, atol=1e-6)
    assert "NAME=VALUE" in CliRunner().invoke(main, [*arguments, "stress"]).output


def test_a_dose_at_exact_times_is_an_impulse():
    rng = np.random.default_rng(0)
    intervals = rng.exponential(1, (3, 80)) + 0.05
    doses = 2.0 * (rng.random((3, 80, 1)) < 0.1)
    x = np.zeros(doses.shape)
    for t in range(1, x.shape[1]):
        x[:, t] = np.exp(-0.3 * intervals[:, t, None]) * (x[:, t - 1] + doses[:, t - 1])
    times = list(intervals.cumsum(1))
    data = hdsr_core.Cohort.from_arrays(list(rng.normal(x, 0.03)), times=times, inputs=list(doses), input_kind="event")
    model = hdsr_core.build(model={"name": "vector-field", "degree": 1}).fit(data, check=False, progress=False)
    expected = np.exp(-0.3 * data.schema.dt * np.arange(1, 4))
    response = simulate_intervention(model, "0", steps=4, impulse={"u0": 1})
    np.testing.assert_allclose(response.values[:, 0], [0, *expected], atol=0.03)
    assert model.to_module("0")(torch.zeros(1), torch.ones(1)).item() == pytest.approx(expected[0], abs=0.03)
