import numpy as np
import pytest
from matplotlib.figure import Figure

import hdsr_core
from hdsr_core.analysis import plots
from hdsr_core.analysis.flow_slices import compute_flow_slice


def test_states_are_drawn_with_their_bands(lorenz_field):
    model, data = lorenz_field
    subject = data.subjects[3]
    ax = plots.states(model, data, subject, ["z2", "z0"], steps=50, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), model.estimate_states(data)[subject][:50, 2])
    assert len(ax.lines) == len(ax.collections) == 2
    with pytest.raises(hdsr_core.OptionError, match="no coordinate 'z7'"):
        plots.states(model, data, coordinates="z7")


def test_the_flow_field_of_an_oscillation_is_a_rotation_in_the_units_of_the_data(waves, quick_fit):
    x = waves() * [1, 10] + [0, 50]
    model = quick_fit(x, "deterministic")
    flow = compute_flow_slice(model.fitted, 0, [0, 1], "mean")
    indices = [abs(axis - value).argmin() for axis, value in zip(flow.axes, (1, 50), strict=True)]
    np.testing.assert_allclose(flow.rates[*indices] / [1, 10], [-0.02, -0.2], atol=0.04)
    ax = plots.flow_field(model, data=x, ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == model.channels
    np.testing.assert_allclose(ax.lines[0].get_xydata() / [1, 10], x[0] / [1, 10], atol=0.15)
    assert "rate of change of x1" in plots.flow_field(model, "2", "x1", ax=Figure().subplots()).get_ylabel()
