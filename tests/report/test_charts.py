import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core.report.charts import Axis, Chart


@given(st.lists(st.floats(-1e12, 1e12, width=64).map(lambda x: round(x, 12)), min_size=1, max_size=4))
def test_tick_positions_match_their_labels(values):
    axis = Axis.from_values("", np.array(values))
    assert axis.low < min(values) <= max(values) < axis.high
    assert 1 <= len(axis.compute_ticks()) <= 6
    for position, label in axis.compute_ticks():
        assert position == pytest.approx(100 * axis.normalize_values(float(label.replace(",", ""))), abs=0.01)


def test_path_breaks_at_nan_and_marks_isolated_sample():
    chart = Chart.from_curves(
        Axis("", 0, 4), Axis("", 1, 100, is_logarithmic=True), a=(np.arange(5), np.array([1, 10, np.nan, 100, np.nan]))
    )
    assert chart.paths == {"a": "M0 1000L250 500M750 0m-2 0h4"}
