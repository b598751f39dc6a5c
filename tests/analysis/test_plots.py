import io

import attrs
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import hdsr_core
from hdsr_core import Cohort
from hdsr_core.analysis import plots

INVALID_MATHTEXT = "a$_$b"  # drawing raises if this is parsed as mathtext


@pytest.fixture(scope="module")
def data():
    phase = 2 * np.pi * np.arange(400)[:, None] / 20 + [0, 1]
    x = np.sin(phase) + 0.05 * np.random.default_rng(0).normal(size=(10, 400, 2))
    return hdsr_core.Cohort.from_arrays(
        x, subjects=[INVALID_MATHTEXT, *"bcdefghij"], channels=[INVALID_MATHTEXT, "y"], dt=0.5
    )


@pytest.fixture(scope="module")
def model(data):
    return hdsr_core.build(trainer={"dynamics": "stochastic", "updates": 40}, features=2).fit(data, check=False)


@pytest.fixture
def ax():
    return Figure(figsize=(3, 2)).subplots()


def render_texts(ax):
    ax.figure.savefig(io.BytesIO(), format="raw")
    return {text.get_text() for text in ax.figure.findobj(Text)}


@pytest.mark.parametrize("plot", [plots.series, plots.attractor, plots.spectrum])
def test_plot_uses_given_axes_and_literal_names(plot, data, model, ax):
    assert plot(data, model.generate(300), ax=ax) is ax
    assert {INVALID_MATHTEXT, "true", "generated"} <= render_texts(ax)


def test_series_selects_subject_and_channel(data, model, ax):
    simulation = model.generate(50)
    true, generated = plots.series(data, simulation, "c", "y", steps=30, ax=ax).lines
    np.testing.assert_array_equal(true.get_xydata(), np.c_[np.arange(30) / 2, data["c"][:30, 1]])
    np.testing.assert_array_equal(generated.get_ydata(), simulation["c"][:30, 1])


def test_unnamed_array_takes_names_of_generated_cohort(data, model, ax):
    true = plots.series(np.asarray(data), model.generate(5), "c", "y", ax=ax).lines[0]
    np.testing.assert_array_equal(true.get_ydata(), data["c"][:, 1])


def test_spectrum_peaks_at_frequency_in_data_units(data, ax):
    frequency, power = plots.spectrum(data, data, ax=ax).lines[0].get_data()
    assert frequency[power.argmax()] == pytest.approx(0.1)


def test_attractor_of_one_channel_uses_delay_embedding(data, ax):
    (line,) = plots.attractor(data, None, channels="y", ax=ax).lines
    assert ax.get_ylabel() == "y, lag 4"
    np.testing.assert_array_equal(line.get_xdata()[:-4], line.get_ydata()[4:])


def test_forecast_draws_context_mean_and_interval(data, model, ax):
    prediction = model.forecast(data.split(0.5)[0], 10)
    true, mean = plots.forecast(data, prediction, past=6, ax=ax).lines
    np.testing.assert_allclose(true.get_xydata(), np.c_[np.arange(-5, 11) / 2, data[INVALID_MATHTEXT][194:210, 0]])
    np.testing.assert_allclose(mean.get_xydata(), np.c_[np.arange(1, 11) / 2, prediction[INVALID_MATHTEXT][:, 0]])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == prediction.upper[INVALID_MATHTEXT][:, 0].max()
    assert "interval" in render_texts(ax)


def test_feature_map_matches_labels_by_name_and_keeps_unlabeled_subjects(model, ax):
    plots.feature_map(model, pd.Series({"c": "_x", "b": INVALID_MATHTEXT}, name=INVALID_MATHTEXT + "!"), ax=ax)
    assert {"_x", INVALID_MATHTEXT, INVALID_MATHTEXT + "!", "missing"} <= render_texts(ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), model.features.loc[["c"]])
    assert len(ax.collections[2].get_offsets()) == 8


def test_continuous_label_gets_color_scale(model, ax):
    plots.feature_map(model, pd.Series(np.arange(10.0), name=INVALID_MATHTEXT), features="f2", ax=ax)
    assert {INVALID_MATHTEXT, "f2", "rank"} <= render_texts(ax)
    np.testing.assert_array_equal(ax.collections[-1].get_array(), np.arange(10))


def test_bifurcation_plot_marks_diverged_positions(ax):
    diagram = pd.DataFrame({"position": [0, 0, 1], "value": [1, 2, np.nan], "kind": ["peak", "peak", "diverged"]})
    diagram.attrs["channel"] = INVALID_MATHTEXT
    peaks, diverged = plots.bifurcation(diagram, ax=ax).lines
    assert list(peaks.get_ydata()) == [1, 2]
    assert list(diverged.get_xdata()) == [1]
    assert {INVALID_MATHTEXT, "diverged"} <= render_texts(ax)


def test_plot_creates_axes_by_default(model):
    from matplotlib import pyplot

    ax = plots.training_curve(model)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), model.history["error"].reset_index())
    pyplot.close(ax.figure)


def test_invalid_arguments_raise_descriptive_errors(data, model, ax):
    with pytest.raises(hdsr_core.DataError, match="no channel 'z'"):
        plots.series(data, data, channel="z", ax=ax)
    with pytest.raises(hdsr_core.DataError, match="no subject"):
        plots.series(data, attrs.evolve(data, subjects=list("klmnopqrst")), ax=ax)
    with pytest.raises(hdsr_core.DataError, match="no prediction interval"):
        plots.forecast(data, data, ax=ax)
    with pytest.raises(hdsr_core.DataError, match="3 values for 10"):
        plots.feature_map(model, [1, 2, 3], ax=ax)
    with pytest.raises(hdsr_core.OptionError, match="no feature 'f9'"):
        plots.feature_map(model, features=["f1", "f9"], ax=ax)


def test_plots_use_exact_times():
    times = np.random.default_rng(0).exponential(0.05, 1000).cumsum()
    true = Cohort.from_arrays([np.sin(2 * np.pi * times)], times=[times])
    generated = Cohort.from_arrays([np.sin(2 * np.pi * 0.02 * np.arange(2500))], dt=0.02)
    np.testing.assert_allclose(plots.series(true, generated).lines[0].get_xdata(), times - times[0], atol=1e-9)
    for line in plots.spectrum(true, generated).lines:
        assert line.get_xdata()[line.get_ydata().argmax()] == pytest.approx(1, abs=0.03)
    true_line, generated_line = plots.attractor(true, generated).lines
    correlations = [np.corrcoef(line.get_xydata().T)[0, 1] for line in (true_line, generated_line)]
    assert correlations[0] == pytest.approx(correlations[1], abs=0.03)
    head, tail = true.split(0.01)
    ax = plots.forecast(head, attrs.evolve(tail, lower=tail, upper=tail))
    np.testing.assert_allclose(ax.lines[1].get_xdata(), tail.times - head.times[-1])
    assert ax.lines[0].get_xdata()[-1] == 0
