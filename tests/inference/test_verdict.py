"""The three answers of the verdict, and the check of each subject's free run."""

import attrs
import numpy as np
import pandas as pd
import pytest

import hdsr_core
from hdsr_core import Cohort, Estimator
from hdsr_core.inference.verdict import compare_with_baseline
from hdsr_core.modeling.fitted_model import HoldoutResult
from hdsr_core.prediction.free_runs import add_free_run_check
from hdsr_core.runtime.parallel import configure_execution


def make_holdout(error=1.0, uncertainty=0.01, **fields):
    return HoldoutResult(error=error, baseline_error=1, uncertainty=uncertainty, baseline="AR", samples=99, **fields)


def check_free_runs(model, data):
    """Return the verdict's table for the subjects of `model` against other `data`, without fitting them again."""
    with configure_execution():
        return Estimator(model.config, add_free_run_check(model.fitted, data)).verdict.free_runs


@pytest.fixture(scope="module")
def model(autoregressive, quick_fit):
    return quick_fit(autoregressive(), updates=100)


@pytest.mark.parametrize(
    ("error", "uncertainty", "expected"),
    [
        (0.8, 0.01, "better"),
        (0.8, 0.15, "undetermined"),
        (1.0, 0.1, "undetermined"),
        (0.99, 0.0, "equal"),
        (1.02, 0.01, "equal"),
        (1.1, 0.01, "worse"),
        (0.937 / 0.847, 0.06, "undetermined"),
        (2e4, 2e4, "worse"),  # one diverged subject makes the standard error as large as the difference
    ],
)
def test_predictions_are_equal_only_if_interval_is_within_margin(error, uncertainty, expected):
    assert compare_with_baseline(make_holdout(error, uncertainty)) == expected


@pytest.mark.parametrize(
    ("gain", "uncertainty", "expected"),
    [(None, None, "untested"), (0.1, 0.01, "detected"), (0.1, 0.05, "not detected"), (0.005, 1e-4, "not detected")],
)
def test_nonlinearity_is_stored_and_does_not_follow_from_prediction(model, tmp_path, gain, uncertainty, expected):
    holdout = make_holdout(0.5, nonlinear_gain=gain, nonlinear_gain_uncertainty=uncertainty)
    original = Estimator(model.config, attrs.evolve(model.fitted, check=holdout))
    original.save(tmp_path / "model.hdsr")
    verdict = hdsr_core.load(tmp_path / "model.hdsr").verdict
    assert (verdict.prediction, verdict.nonlinearity) == ("better", expected)
    assert verdict.prediction_interval == pytest.approx((-0.5196, -0.4804))
    pd.testing.assert_frame_equal(verdict.free_runs, original.verdict.free_runs)


def test_fitted_subjects_match_their_data(model):
    assert model.verdict.free_runs["matches"].all()
    assert "Free runs: 6 of 6 subjects match" in model.summary()


def test_wrong_spread_and_wrong_spectrum_are_flagged_with_their_reason(model, autoregressive):
    values = autoregressive()
    values[0] *= 2
    values[1] /= 2
    values[5] = np.random.default_rng(0).permutation(values[5])
    table = check_free_runs(model, Cohort.from_arrays(values))
    assert table["flagged"].tolist() == [True, True, False, False, False, True]
    np.testing.assert_allclose(np.exp(table["spread"].iloc[:2]), [0.5, 2], rtol=0.2)
    assert [reason.split()[0] for reason in table.loc[table["flagged"], "reason"]] == ["spread", "spread", "frequency"]


def test_free_runs_follow_inputs_trials_and_gaps(quick_fit):
    """Each trial decays from its own initial value, so one run across trials would have too little spread."""
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((4, 8, 20, 1))
    values = 0.5 * inputs + 0.1 * rng.standard_normal(inputs.shape)
    values[:, :, 0] = rng.uniform(-8, 8, (4, 8, 1))
    for step in range(1, 20):
        values[:, :, step] += 0.7 * values[:, :, step - 1]
    values[:, :, 9:12] = np.nan
    data = Cohort.from_arrays(list(map(list, values)), inputs=list(map(list, inputs)))
    table = quick_fit(data, updates=200).verdict.free_runs
    assert table["matches"].all()
    assert (table["spread"].abs() < 0.15).all()
    assert (table["spread_error"] < 0.05).all()


def test_inferred_subject_without_samples_is_flagged_and_short_one_is_untested(model, autoregressive):
    values = autoregressive()
    inferred = model.infer({"empty": np.full((50, 2), np.nan), "short": values[0, :8], "full": values[1]})
    table = inferred.verdict.free_runs
    assert table["reason"].tolist() == ["no samples", "", ""]
    assert table["tested"].tolist() == [False, False, True]
    assert inferred.diagnostics["flagged"].tolist() == [True, False, False]
    assert "empty: no samples" in inferred.summary()
    alone = model.infer({"full": values[1]}).verdict.free_runs
    pd.testing.assert_frame_equal(alone, table.loc[["full"]], rtol=1e-2, atol=1e-3)


def test_virtual_subjects_are_neither_tested_nor_flagged(model):
    assert not model.at(model.features).verdict.free_runs[["tested", "flagged"]].any(axis=None)


def test_chaotic_subjects_match_their_data(lorenz_field):
    assert lorenz_field[0].verdict.free_runs["matches"].all()
