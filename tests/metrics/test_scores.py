import numpy as np
import pandas as pd
import pytest

from hdsr_core import simulate
from hdsr_core.metrics.scores import Protocol, compute_floor, score_trajectory, summarise_scores
from hdsr_core.metrics.spectra import compute_spectral_distance
from hdsr_core.metrics.state_space import compute_state_space_divergence


def sample_noise(steps, seed=0):
    return np.random.default_rng(seed).standard_normal((steps, 3))


@pytest.mark.parametrize(
    ("name", "expected_d_stsp", "expected_d_h"), [("lorenz63-grid", 0.10, 0.040), ("lorenz96", 0.025, 0.072)]
)
def test_floors_match_benchmark_values(name, expected_d_stsp, expected_d_h):
    simulation = simulate(name)
    floors = pd.DataFrame(
        [compute_floor(simulation.test[subject], simulation.second[subject]) for subject in simulation.test.subjects]
    )
    np.testing.assert_allclose(floors.median(), [expected_d_stsp, expected_d_h], rtol=0.2)


def test_long_series_drops_transient_and_uses_default_bins():
    true = sample_noise(60_000)
    generated = sample_noise(60_000, seed=1)
    scored_pair = true[1000:50_000], generated[1000:50_000]
    assert score_trajectory(true, generated) == {
        "d_stsp": compute_state_space_divergence(*scored_pair),
        "d_h": compute_spectral_distance(*scored_pair),
        "diverged": False,
        "note": "",
    }
    paper_scores = score_trajectory(true, generated, Protocol(steps=10_000, drop=0, bins=5, direction="generated-true"))
    assert paper_scores["d_stsp"] == compute_state_space_divergence(
        true[:10_000], generated[:10_000], bins=5, direction="generated-true"
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e6])
def test_diverged_trajectory_gets_worst_scores(value):
    generated = sample_noise(500, seed=1)
    generated[-1] = value
    assert score_trajectory(sample_noise(500), generated) == {"d_stsp": 20, "d_h": 1, "diverged": True, "note": ""}


def test_scores_discriminate_models_on_short_series_with_missing_values():
    true = np.where(sample_noise(400, seed=2) > 1, np.nan, sample_noise(400))
    white_noise_scores = score_trajectory(true, sample_noise(400, seed=1))
    random_walk_scores = score_trajectory(true, sample_noise(400, seed=1).cumsum(axis=0))
    floors = compute_floor(true)
    for name in ("d_stsp", "d_h"):
        assert white_noise_scores[name] < 2 * floors[f"floor_{name}"] < random_walk_scores[name]
    assert score_trajectory(true, true)["diverged"] is False


@pytest.mark.parametrize(
    ("true", "reason"),
    [
        (sample_noise(0), "too short"),
        (sample_noise(60), "too short"),
        (sample_noise(500) * np.nan, "too short"),
        (np.ones((500, 3)), "rest"),
        (5 + sample_noise(20_000) * np.exp(-np.arange(20_000) / 2000)[:, None], "rest"),
    ],
)
def test_unscorable_series_gives_nan_and_note(true, reason):
    result = score_trajectory(true, sample_noise(len(true), seed=1))
    assert reason in result["note"]
    assert np.isnan([result["d_stsp"], result["d_h"], *compute_floor(true).values()]).all()


def test_summary_counts_diverged_and_excludes_unscored_subjects():
    frame = pd.DataFrame({"d_stsp": [1, 2, 20, np.nan], "d_h": [0.1, 0.2, 1, np.nan], "diverged": [0, 0, 1, 0]})
    summary = summarise_scores(frame.assign(floor_d_stsp=[0.1, 0.2, 0.3, 9]))
    expected = {"subjects": 4, "scored": 3, "diverged": 1, "d_stsp": 2, "d_stsp_p90": 16.4, "floor_d_stsp": 0.2}
    assert summary == pytest.approx({**expected, "d_h": 0.2, "d_h_p90": 0.84, "floor_d_h": np.nan}, nan_ok=True)
