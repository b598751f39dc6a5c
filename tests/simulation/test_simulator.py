import numpy as np
import pytest

from hdsr_core import OptionError, simulate

SUBJECT_AND_CHANNEL_COUNTS = {
    "lorenz63-grid": (64, 3),
    "lorenz96": (20, 10),
    "lorenz63": (10, 3),
    "roessler": (10, 3),
    "chua": (10, 3),
    "lorenz63-blind": (40, 3),
    "lorenz63-drift": (1, 3),
    "mixed": (30, 3),
    "pulses": (10, 2),
}


@pytest.mark.parametrize("name", SUBJECT_AND_CHANNEL_COUNTS)
def test_cohort_has_expected_shape_and_is_determined_by_seed(name):
    simulation = simulate(name, test_steps=50)
    subjects, channels = SUBJECT_AND_CHANNEL_COUNTS[name]
    assert np.shape(simulation.train) == (subjects, 1000, channels)
    assert np.shape(simulation.test) == np.shape(simulation.second) == (subjects, 50, channels)
    assert np.isfinite(simulation.train.values).all()
    np.testing.assert_array_equal(simulate(name).train, simulation.train)
    assert not np.array_equal(simulate(name, seed=1).train, simulation.train)


def test_labels_are_true_parameters():
    grid = simulate("lorenz63-grid", steps=2).train.labels
    assert {name: sorted(set(grid[name])) for name in grid} == {
        "rho": [21, 51, 81, 111],
        "sigma": [8, 9, 10, 11],
        "beta": [1, 2, 3, 4],
    }
    assert not grid.duplicated().any()
    mixed = simulate("mixed", steps=2, subjects=4).train.labels
    assert list(mixed["system"]) == ["lorenz63", "lorenz63", "roessler", "chua"]
    overridden = simulate("lorenz63", parameters={"rho": np.array([5, 10])}, noise=0, steps=5000).train
    np.testing.assert_allclose(
        np.asarray(overridden)[:, -1, 2], overridden.labels["rho"] - 1, rtol=1e-4
    )  # the fixed point


def test_test_series_continues_training_series():
    short = simulate("lorenz63", steps=60, shortest=20, noise=0, test_steps=10)
    full = simulate("lorenz63", steps=70, noise=0).train
    assert len(set(short.train.lengths)) > 1
    for subject in full.subjects:
        concatenated = np.vstack([short.train[subject], short.test[subject]])
        np.testing.assert_array_equal(concatenated, full[subject][: len(concatenated)])


@pytest.mark.parametrize(("noise_of", "relative_std"), [("deviation", 0.05), ("variance", 0.05**0.5)])
def test_noise_is_relative_to_each_series_std(noise_of, relative_std):
    clean = np.asarray(simulate("mixed", noise=0).train)
    noise = np.asarray(simulate("mixed", noise_of=noise_of).train) - clean
    np.testing.assert_allclose(noise.std(axis=1) / clean.std(axis=1), relative_std, rtol=0.1)


def test_missing_and_channels_options_leave_observed_values_unchanged():
    full = np.asarray(simulate("lorenz63").train)[..., [2, 0]]
    masked = simulate("lorenz63", channels=["z", 0], missing=0.3, test_steps=9)
    is_observed = ~np.isnan(masked.train)
    assert masked.train.channels == masked.test.channels == ("z", "x")
    assert is_observed.mean() == pytest.approx(0.7, abs=0.02)
    np.testing.assert_array_equal(np.asarray(masked.train)[is_observed], full[is_observed])
    assert np.isfinite(masked.test.values).all()


def test_blind_cohort_is_standardised_per_subject():
    blind = simulate("lorenz63-blind", test_steps=3000)
    np.testing.assert_allclose(np.mean(blind.train, axis=1), 0, atol=1e-4)
    np.testing.assert_allclose(np.std(blind.train, axis=1), 1, atol=1e-4)
    assert np.std(blind.test, axis=1).mean() == pytest.approx(1, abs=0.2)


def test_drifting_series_correlates_with_rho_path():
    drifting = simulate("lorenz63-drift", steps=10_000)
    rho = drifting.path.values[:, 0]
    z = drifting.train.values[:, 2]
    np.testing.assert_allclose(rho[[0, 5000, -1]], [28, 68, 28], atol=0.01)
    assert np.corrcoef(rho.reshape(20, -1).mean(axis=1), z.reshape(20, -1).mean(axis=1))[0, 1] > 0.99


def test_input_affects_next_sample_and_is_redrawn_for_test_series():
    driven = simulate("pulses", noise=0, subjects=1, test_steps=1000)
    jerk = np.diff(driven.train.values[:, 1], n=2) / 0.1
    assert np.corrcoef(jerk, np.diff(driven.train.inputs[:-1, 0]))[0, 1] > 0.8
    assert not np.array_equal(driven.train.inputs, driven.test.inputs)
    np.testing.assert_array_equal(driven.test.inputs, driven.second.inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps"),
        ({"missing": 1}, "missing"),
        ({"noise": np.nan}, "noise"),
        ({"shortest": 2000}, "shortest"),
        ({"channels": ["w"]}, "no channel 'w'"),
        ({"channels": 1}, "ambiguous"),
        ({"channels": ["x", 0]}, "each once"),
        ({"parameters": {"roh": 3}}, "did you mean 'rho'"),
        ({"parameters": {"rho": [1, 2]}, "subjects": 3}, "one value per subject"),
        ({"parameters": {"rho": []}}, "one value per subject"),
        ({"parameters": {"rho": np.inf}}, "too fast"),
        ({"parameters": {"beta": -20}}, "infinity"),
        ({"parameters": 3}, "parameters"),
        ({"subjects": 10**6}, "at most"),
    ],
)
def test_invalid_option_raises_descriptive_error(options, message):
    with pytest.raises(OptionError, match=message):
        simulate("lorenz63", **options)
