import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core import DataError, OptionError
from hdsr_core.metrics import state_space
from hdsr_core.metrics.state_space import compute_state_space_divergence


def compute_reference_divergence(true, generated, bins):
    true, generated = (series[~np.isnan(series).any(axis=1)] for series in (true, generated))
    p, q = (
        (np.histogramdd(series, bins, [(-1, 1)] * true.shape[1])[0] + 1e-5)
        / (len(series) + 1e-5 * bins ** true.shape[1])
        for series in (true, generated)
    )
    return (p * np.log(p / q)).sum()


@given(channels=st.integers(1, 5), missing_fraction=st.sampled_from([0, 0.2]), seed=st.integers(0, 99))
def test_divergence_matches_numpy_histograms(channels, missing_fraction, seed):
    rng = np.random.default_rng(seed)
    true = rng.uniform(-1, 1, (400, channels))
    generated = rng.normal(0, 0.7, (300, channels))
    true[rng.random(true.shape) < missing_fraction] = generated[rng.random(generated.shape) < missing_fraction] = np.nan
    true[:2] = [[-1], [1]]
    if channels <= 3:
        expected = compute_reference_divergence(true, generated, 30)
    else:
        pairs = itertools.combinations(range(channels), 2)
        expected = np.mean([compute_reference_divergence(true[:, pair], generated[:, pair], 20) for pair in pairs])
    assert compute_state_space_divergence(true, generated) == pytest.approx(expected, rel=1e-5)
    assert compute_state_space_divergence(true, generated, bins=5, joint=True) == pytest.approx(
        compute_reference_divergence(true, generated, 5), rel=1e-5
    )


def test_out_of_range_samples_count_toward_total_mass():
    true = np.random.default_rng(0).random((1000, 2))
    half_out_of_range = np.vstack([true, true + 5, true * np.inf])[:2000]
    assert compute_state_space_divergence(true, true) == 0
    assert compute_state_space_divergence(true, half_out_of_range) == pytest.approx(np.log(2), abs=1e-4)
    assert compute_state_space_divergence(true, half_out_of_range, direction="generated-true") > 5


def test_constant_channel_is_excluded():
    true, generated = np.random.default_rng(0).random((2, 500, 2))
    true[:, 1] = 3
    assert compute_state_space_divergence(true, generated) == compute_state_space_divergence(
        true[:, 0], generated[:, 0]
    )
    assert np.isnan(compute_state_space_divergence(true[:, 1], generated[:, 1]))


def test_invalid_arguments_raise_errors():
    series = np.random.default_rng(0).random((50, 10))
    with pytest.raises(DataError, match="channels"):
        compute_state_space_divergence(series, series.T)
    for options in ({"joint": True}, {"bins": 1}, {"direction": "both"}):
        with pytest.raises(OptionError):
            compute_state_space_divergence(series, series, **options)


def test_sample_of_pairs_approximates_all_pairs(monkeypatch):
    rng = np.random.default_rng(0)
    true, generated = rng.standard_normal((2, 500, 70)) * rng.uniform(0.7, 1.3, (2, 1, 70))
    sampled = state_space.compute_state_space_divergence(true, generated)
    monkeypatch.setattr(state_space, "MAX_PAIR_COUNT", 70**2)
    assert sampled != (expected := state_space.compute_state_space_divergence(true, generated))
    assert sampled == pytest.approx(expected, rel=0.02)
