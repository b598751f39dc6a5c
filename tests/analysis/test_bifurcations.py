import numpy as np
import pytest

import hdsr_core
from hdsr_core import analysis
from hdsr_core.analysis.bifurcations import find_peaks


def test_henon_map_has_known_period_doublings(henon_factory):
    table = analysis.bifurcation(henon_factory(0.2, 2.2), "0", "1", points=11, marks="samples")
    value_counts = table.groupby("position")["value"].agg(lambda values: values.round(2).nunique())
    assert list(value_counts.iloc[:5]) == [1, 2, 2, 2, 4]  # doublings at a = 0.3675, 0.9125 and 1.026
    assert value_counts.iloc[6] > 50
    kinds = table.groupby("position")["kind"].first()
    assert list(kinds.iloc[[0, 1, -1]]) == ["rest", "sample", "diverged"]
    assert table["value"].iloc[0] == pytest.approx(100 + 10 * np.roots([0.2, 0.7, -1]).max(), rel=1e-5)


def test_endpoints_accept_subject_names_or_feature_vectors(henon_factory):
    model = henon_factory(0.5, 0.8)
    from_names = analysis.bifurcation(model, "0", "1", points=3, steps=200)
    from_points = analysis.bifurcation(model, model.features.iloc[0], model.features.to_numpy()[1], points=3, steps=200)
    np.testing.assert_allclose(from_names["value"], from_points["value"], rtol=1e-5)
    assert set(from_names["kind"]) == {"peak"}
    assert from_names.attrs["channel"] == "volts"
    with pytest.raises(hdsr_core.DataError, match="did you mean 'volts'"):
        analysis.bifurcation(model, "0", "1", channel="volt")


def test_find_peaks_interpolates_between_samples():
    np.testing.assert_allclose(find_peaks(np.sin(0.47 * np.arange(300))), np.ones(23), atol=2e-3)
