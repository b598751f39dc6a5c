"""`infer` for new subjects, and `at` for virtual subjects."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from hdsr_core import DataError, OptionError


@pytest.fixture(scope="module")
def model(waves, quick_fit):
    return quick_fit(waves(6), "deterministic", updates=200, model={"hidden": 16})


def test_new_subject_gets_the_features_of_the_fitted_subject_with_its_frequency(model, waves):
    inferred = model.infer(waves(6, 150, seed=1))
    np.testing.assert_allclose(inferred.features["f1"], model.features["f1"], atol=0.15 * model.features["f1"].std())
    assert (inferred.feature_errors["f1"] > model.feature_errors["f1"]).all()  # it has fewer samples
    assert not inferred.diagnostics["flagged"].any()


def test_infer_and_at_do_not_modify_the_model(model, waves, tmp_path):
    model.save(tmp_path / "before.hdsr")
    model.infer(waves(2, seed=1)).generate(3)
    model.at([1, 0]).generate(3)
    model.forecast(waves(6, 50), 3)
    model.save(tmp_path / "after.hdsr")
    assert (tmp_path / "before.hdsr").read_bytes() == (tmp_path / "after.hdsr").read_bytes()


@pytest.mark.parametrize("dynamics", ["stochastic", "deterministic"])
def test_inferred_subject_is_independent_of_other_subjects(dynamics, quick_fit):
    noise = np.random.default_rng(0).standard_normal((8, 400, 1))
    x = np.stack(
        [lfilter([1], [1, 0, 0, 0, 0, -a], e, axis=0) for a, e in zip(np.linspace(0.3, 0.9, 8), noise, strict=True)]
    )
    model = quick_fit(x, dynamics, model={"hidden": 8})
    alone = model.infer({"a": x[0, :20]})
    together = model.infer({"b": 100 * x[1], "a": x[0, :20], "c": x[2, :3]})
    for name in ("features", "feature_errors", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(together, name).loc[["a"]], getattr(alone, name), rtol=1e-3, atol=1e-5)


def test_out_of_distribution_subjects_are_flagged(model, waves, autoregressive):
    outliers = {"fast": waves(1, frequency=1.0)[0], "rough": 0.3 * autoregressive()[5]}
    inferred = model.infer({"similar": waves(1, frequency=0.22)[0]} | outliers)
    assert inferred.diagnostics["flagged"].to_dict() == {"similar": False, "fast": True, "rough": True}
    assert "fast" in inferred.summary()


def test_new_subject_with_three_samples_gets_a_note_and_large_standard_errors(model, waves):
    inferred = model.infer({"brief": waves(1, 3)[0]})
    assert "poorly determined: subject 'brief'" in inferred.summary()
    assert inferred.feature_errors["f1"].item() > 5 * model.feature_errors["f1"].max()


def test_infer_requires_shared_weights(autoregressive, quick_fit):
    with pytest.raises(OptionError, match="share no weights"):
        quick_fit(autoregressive(), hier="independent").infer(autoregressive())


@pytest.mark.parametrize("hier", ["linear", "outer", "mlp"])
def test_virtual_subject_at_fitted_features_equals_the_fitted_subject(hier, autoregressive, quick_fit):
    model = quick_fit(autoregressive(), hier=hier)
    virtual = model.at(model.features)
    assert virtual.subjects == model.subjects
    np.testing.assert_allclose(virtual.features, model.features, atol=1e-5)
    np.testing.assert_allclose(virtual.generate(20).values, model.generate(20).values, atol=1e-3)


def test_virtual_subject_between_two_subjects_has_an_intermediate_frequency(model):
    trajectory = model.at(model.features.loc[["0", "5"]].mean()).generate(300, noise=False).values
    assert abs(np.diff(np.unwrap(np.arctan2(*trajectory.T))).mean()) == pytest.approx(0.22, abs=0.005)


def test_distant_virtual_subject_stays_bounded(autoregressive, quick_fit):
    trajectory = abs(quick_fit(autoregressive()).at([100, 0]).generate(2000, noise=False).values)
    assert trajectory.max() < 1.5 * trajectory[:20].max()


@pytest.mark.parametrize("points", [[1, 2, 3], [np.nan, 0], [], "s3", pd.DataFrame({"f1": [0]}), [1e200, 0]], ids=str)
def test_invalid_feature_points_are_rejected(points, model):
    with pytest.raises(DataError):
        model.at(points)
