"""The calls and commands of a model that was fitted on exact times."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import hdsr_core
from hdsr_core import Cohort
from hdsr_core.cli import main
from hdsr_core.errors import DataError


def compute_oscillation(times):
    return np.stack([np.sin(times), np.cos(times)], -1)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    times = rng.exponential(0.2, (3, 150)).cumsum(1)
    return Cohort.from_arrays(rng.normal(compute_oscillation(times), 0.01), times=times)


def fit_flow(data):
    settings = {"model": {"name": "vector-field", "degree": 1}, "trainer": {"dynamics": "deterministic"}}
    return hdsr_core.build(**settings).fit(data, check=False, progress=False)


@pytest.fixture(scope="module")
def model(data):
    return fit_flow(data)


def test_results_follow_the_oscillation_at_their_times(model, data):
    forecast = model.forecast(data, times=[0.01, 0.7, 9])
    assert_allclose(forecast.times.reshape(3, 3) - data.times[data.bounds[1:] - 1, None], [[0.01, 0.7, 9]] * 3)
    gridded_context = Cohort.from_arrays({"1": compute_oscillation(0.5 * np.arange(9))}, dt=0.5)
    for result in (forecast, model.forecast(gridded_context, 4), model.generate(30, noise=False)):
        assert_allclose(result.values, compute_oscillation(result.times), atol=0.04)
    with pytest.raises(DataError, match="have no times"):
        model.forecast(np.asarray(data), 3)


def test_flow_that_was_fitted_on_a_grid_is_integrated_between_its_steps():
    data = Cohort.from_arrays(
        np.random.default_rng(0).normal(compute_oscillation(0.25 * np.arange(100)), 0.01, (2, 100, 2)), dt=0.25
    )
    forecast = fit_flow(data).forecast(data, times=[0.1, 1.37])
    assert_allclose(forecast.values, compute_oscillation(np.tile([24.85, 26.12], 2)), atol=0.02)


def test_scores_use_the_times(model, data):
    assert (model.evaluate(data, noise=False)["d_h"] < 0.03).all()
    assert (model.evaluate(Cohort.from_arrays(np.asarray(data), dt=1.3), noise=False)["d_h"] > 0.5).all()


def test_command_forecasts_at_times(model, data, tmp_path):
    model.save(tmp_path / "model.hdsr")
    data.write(tmp_path / "data.csv")
    arguments = ["forecast", str(tmp_path / "model.hdsr"), str(tmp_path / "data.csv")]
    assert CliRunner().invoke(main, [*arguments, "--times", "0.3,2", "--out", tmp_path / "out.csv"]).exit_code == 0
    assert_allclose(
        pd.read_csv(tmp_path / "out.csv")["x0"], model.forecast(data, times=[0.3, 2]).values[:, 0], atol=1e-5
    )
    assert "not a list of numbers" in CliRunner().invoke(main, [*arguments, "--times", "1;2"]).output
    assert "exactly one of" in CliRunner().invoke(main, arguments).output
