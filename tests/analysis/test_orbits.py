import numpy as np
import pytest

import hdsr_core
from hdsr_core import analysis


@pytest.mark.parametrize(("inputs", "u"), [("mean", 0), ({"dose": 4}, 0.5)])
def test_fixed_points_match_analytic_henon_solutions(henon_factory, inputs, u):
    table = analysis.fixed_points(henon_factory(1.4), inputs=inputs).loc["0"]
    x = np.sort(np.roots([1.4, 0.7, -1 - u]))[::-1]
    spectral_radii = np.array([abs(np.roots([1, 2.8 * root, -0.3])).max() for root in x])
    np.testing.assert_allclose(table["volts"], 100 + 10 * x, rtol=1e-5)
    np.testing.assert_allclose(table["growth"], np.log(spectral_radii) / 0.5, rtol=1e-4)
    np.testing.assert_allclose(table["frequency"], [1, 0], atol=1e-9)  # a negative eigenvalue at dt = 0.5 s is 1 Hz
    assert not table["stable"].any()
    assert list(table["unstable_directions"]) == [1, 1]


def test_stable_two_cycle_appears_after_period_doubling(henon_factory):
    model = henon_factory(0.2, 0.6)
    assert list(analysis.fixed_points(model).xs(0, level="orbit")["stable"]) == [True, False]
    table = analysis.cycles(model, 2)
    assert list(table.index) == [("1", 0, 0), ("1", 0, 1)]
    assert table["stable"].all()
    np.testing.assert_allclose(table["volts"], 100 + 10 * np.sort(np.roots([0.36, -0.42, -0.11])), rtol=1e-5)


@pytest.mark.parametrize(("period", "orbit_count"), [(3, 0), (4, 1), (6, 2), (7, 4)])
def test_chaotic_henon_map_has_known_cycle_counts(henon_factory, period, orbit_count):
    assert len(analysis.cycles(henon_factory(1.4), period, starts=512)) == period * orbit_count


def test_fixed_point_of_delay_model_matches_simulation_and_data_frequency(oscillator_model, oscillator_cohort):
    assert oscillator_model.fitted.model.state_size > 1
    table = analysis.fixed_points(oscillator_model, ["000", "001"]).xs(0, level="orbit")
    np.testing.assert_allclose(
        2 * np.pi * table["frequency"], oscillator_cohort.labels["frequency"].iloc[:2], rtol=0.15
    )
    generated = oscillator_model.generate(500, noise=False)
    np.testing.assert_allclose(table.iloc[:, 0], [generated[name][-1, 0] for name in table.index], atol=1e-4)


def test_unknown_subject_raises_data_error(oscillator_model):
    with pytest.raises(hdsr_core.DataError, match="no subject 'unknown'"):
        analysis.fixed_points(oscillator_model, "unknown")
