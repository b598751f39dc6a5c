"""Generated trajectories and forecasts: of the correct subject, at the correct times, in the data's units."""

import numpy as np
import pandas as pd
import pytest

import hdsr_core
from hdsr_core import Cohort, DataError, HDSRError, OptionError


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_generate_continues_each_series_and_depends_on_the_seed(model, offsets):
    generated = model.generate(50)
    assert np.array_equal(generated.times[:50], np.arange(200, 250))
    assert abs(np.asarray(generated) - offsets).max() < 12
    assert np.array_equal(generated.values, model.generate(50).values)
    assert not np.array_equal(generated.values, model.generate(50, seed=1).values)
    assert np.array_equal(model.generate(9, noise=False).values, model.generate(9, noise=False, seed=1).values)


@pytest.mark.parametrize("steps", [1, 5])
def test_start_is_the_first_generated_row(steps, x, model):
    shuffled = pd.DataFrame(x[:, 7], columns=["x0", "x1"]).iloc[::-1, ::-1]
    for start in (x[:, 7], shuffled):
        generated = np.asarray(model.generate(steps, start=start))
        assert generated.shape == (6, steps, 2)
        np.testing.assert_array_equal(generated[:, 0], x[:, 7])


@pytest.mark.parametrize("start_value", [1e3, -1e30])
def test_distant_start_stays_bounded(start_value, model, offsets):
    assert abs(np.asarray(model.generate(200, start=np.full((6, 2), start_value))) - offsets)[:, 1:].max() < 30


@pytest.mark.parametrize("start", [np.zeros((5, 2)), np.zeros((6, 1)), np.full((6, 2), np.nan), "here"])
def test_invalid_start_is_rejected(start, model):
    with pytest.raises(DataError, match="start"):
        model.generate(3, start=start)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: model.generate(0),
        lambda model, x: model.generate(2.5),
        lambda model, x: model.generate(10**12),
        lambda model, x: model.forecast(x, 0),
        lambda model, x: model.forecast(x, 3, level=90),
        lambda model, x: model.evaluate(x, binz=3),
    ],
)
def test_invalid_arguments_are_rejected(call, model, x):
    with pytest.raises(OptionError):
        call(model, x)


def test_forecast_of_a_subject_is_independent_of_other_subjects(model, x):
    together = model.forecast(x[:, :150], 4)
    alone = model.forecast({"4": x[4, :150]}, 4)
    assert np.array_equal(alone.times, np.arange(150, 154))
    np.testing.assert_allclose(alone["4"], together["4"], atol=1e-4)
    np.testing.assert_allclose(alone.upper["4"], together.upper["4"], atol=1e-4)


def test_single_sample_is_a_valid_context(model):
    high, low = (model.forecast({"5": np.full((1, 2), 500.0 + shift)}, 1).values for shift in (3, -3))
    assert (high > 501).all() and (low < 499).all()


def test_interval_widens_with_level_and_horizon(model, x):
    def compute_interval_width(context, level):
        forecast = model.forecast({"5": context}, 10, level=level)
        assert (forecast.lower.values <= forecast.values).all() and (forecast.values <= forecast.upper.values).all()
        return forecast.upper.values - forecast.lower.values

    assert (compute_interval_width(x[5], 0.5) < compute_interval_width(x[5], 0.9)).all()
    assert (compute_interval_width(x[5], 0.9)[0] < compute_interval_width(x[5], 0.9)[-1]).all()


def test_earlier_trial_does_not_affect_the_forecast(x, quick_fit):
    model = quick_fit([list(series.reshape(-1, 20, 2)) for series in x], model={"delays": 4})
    first, second = (model.forecast({"5": [x[5, start : start + 50], x[5, -2:]]}, 3).values for start in (0, 50))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_results_respect_declared_bounds(autoregressive, quick_fit):
    x = autoregressive().clip(-1, 1)
    model = quick_fit(x, preprocess={"bounds": {"x0": (-1, 1)}}, likelihood="gaussian")
    forecast = model.forecast(x, 20, level=0.99)
    for result in (model.generate(300), model.at([0, 0]).generate(300), forecast.lower, forecast.upper):
        assert abs(result.values[:, 0]).max() == 1 < abs(result.values[:, 1]).max()
    with pytest.raises(DataError, match="bounds"):
        model.forecast(2 * x, 1)
    with pytest.raises(HDSRError, match="bounds"):
        model.generate(2, start=np.full((6, 2), 5))


def test_constant_channel_stays_constant_unless_the_context_varies(autoregressive, quick_fit):
    x = autoregressive()
    x[0, :150, 1] = 3
    model = quick_fit(x[:, :150])
    for estimator in (model, model.at(model.features)):
        assert set(estimator.generate(20)["0"][:, 1]) == {3}
    forecast = model.forecast(x, 1)
    assert forecast.lower["0"][0, 1] < forecast.upper["0"][0, 1]


@pytest.mark.parametrize(("fixture_name", "dynamics"), [("autoregressive", "stochastic"), ("waves", "deterministic")])
def test_generated_std_matches_amplitudes_that_differ_a_hundredfold(fixture_name, dynamics, request, quick_fit):
    x = request.getfixturevalue(fixture_name)(6) * np.array([1, 1, 1, 100, 100, 0.01])[:, None, None]
    generated = np.asarray(quick_fit(x, dynamics, updates=100, model={"hidden": 16}).generate(2000))
    np.testing.assert_allclose(generated.std((1, 2)), x.std((1, 2)), rtol=0.4)


@pytest.mark.parametrize("outlier_count", [1, 5])
def test_outliers_are_treated_as_missing(outlier_count, x, quick_fit):
    with_outliers = x.copy()
    with_gaps = x.copy()
    with_outliers[0, 50 : 50 + outlier_count, 0] = 1e6
    with_gaps[0, 50 : 50 + outlier_count, 0] = np.nan
    model = quick_fit(with_outliers)
    assert f"{outlier_count} in total" in model.summary()
    np.testing.assert_allclose(model.generate(50).values, quick_fit(with_gaps).generate(50).values, atol=0.01)


PREPROCESSING_OPTIONS = [
    {"standardise": "subject"},
    {"standardise": "centre"},
    {"stride": 4},
    {"embed": 3, "lag": 2},
    {"smooth": 2},
    {"trim_zeros": True, "drop_wild": False, "bounds": (0, 99)},
]


@pytest.mark.parametrize("options", PREPROCESSING_OPTIONS, ids=str)
def test_preprocessing_is_stored_reapplied_and_inverted(options, waves, quick_fit, tmp_path):
    x = 50 + 3 * waves(4, 420)
    data = Cohort.from_arrays(x[:, :400], dt=0.5)
    truth = x[:, 400:]
    model = quick_fit(data, "deterministic", updates=150, model={"hidden": 16}, preprocess=options)
    model.save(tmp_path / "m.hdsr")
    loaded = hdsr_core.load(tmp_path / "m.hdsr")
    np.testing.assert_array_equal(loaded.generate(9).values, model.generate(9).values)
    for result in (
        loaded.forecast(data, 20),
        loaded.generate(20, noise=False),
        loaded.infer(data).forecast(data, 20),
        loaded.at(model.features).generate(20, noise=False),
    ):
        assert np.array_equal(result.times[:20], 200 + 0.5 * np.arange(20))
        assert compute_rms(np.asarray(result) - truth) < 0.25  # a shift by one sample gives 0.45


@pytest.mark.parametrize("context", [np.s_[:, :480], np.s_[:, 420:480]], ids=["whole", "tail"])
def test_season_is_detected_and_continued_in_phase(context, autoregressive, quick_fit):
    x = 0.2 * autoregressive(4, 504, 1) + 5 * np.sin(2 * np.pi * np.arange(504) / 24)[:, None]
    model = quick_fit(x[:, :480])
    assert model.settings["preprocess"]["season"] == 24
    for result in (model.forecast(x[context], 24), model.generate(24, noise=False)):
        assert compute_rms(np.asarray(result) - x[:, 480:]) < 0.5


@pytest.mark.parametrize("short_index", [0, 2, 5])
def test_subject_with_an_empty_tail_counts_as_unobserved(short_index, x, model, quick_fit, offsets):
    series = [values[:1] if index == short_index else values for index, values in enumerate(x)]
    head, tail = Cohort.from_arrays(series).split(0.6)
    assert tail.lengths[short_index] == 0
    assert "0 observed samples" in model.evaluate(tail)["note"].iloc[short_index]
    forecast = model.forecast(tail, 1)
    assert forecast.times[short_index] == head.times[head.bounds[short_index]] + 1
    assert abs(np.asarray(forecast) - offsets).max() < 12
    for fitted in (model.infer(tail), quick_fit(tail)):
        assert list(fitted.diagnostics["samples"]) == list(tail.lengths)
