import attrs
import numpy as np
import pytest

import hdsr_core


def test_teacher_forcing_continues_from_the_fitted_weights(waves, quick_fit, tmp_path):
    model = quick_fit(waves(), "deterministic")
    previous = attrs.evolve(model)
    weights = previous.weights("0")
    options = {"warm_start": True, "progress": False, "checkpoint": tmp_path / "checkpoint"}
    model.fit(waves(5, seed=1), **options)
    assert len(model.subjects) == 5
    assert model.history["error"].iloc[0] < 1.1 * previous.history["error"].iloc[-1] < previous.history["error"].iloc[0]
    np.testing.assert_array_equal(previous.weights("0")["A"], weights["A"])
    assert previous.fit(waves(5, seed=1), **options).features.equals(model.features)
    with pytest.raises(hdsr_core.StorageError, match="warm_start"):
        model.fit(waves(5, seed=1), **options)
    with pytest.raises(hdsr_core.DataError, match="channel"):
        model.fit(waves()[..., :1], warm_start=True)


def test_the_kalman_trainer_continues_from_the_fitted_weights(lorenz_field):
    previous, data = lorenz_field
    model = attrs.evolve(previous).fit(data, warm_start=True, progress=False)
    assert model.history["error"].max() < 1.05 * previous.history["error"].iloc[-1]
    assert len(model.history) < len(previous.history)
    terms = [hdsr_core.analysis.estimate_coefficients(each).index.tolist() for each in (model, previous)]
    assert terms[0] == terms[1]


def test_the_linear_model_is_refitted_to_further_subjects(autoregressive):
    x = autoregressive()
    model = hdsr_core.build(model="var").fit(x[:4], check=False, progress=False)
    model.fit(x, warm_start=True, progress=False)
    inertia = [model.weights(subject)["W"][0, 0] for subject in model.subjects]
    np.testing.assert_allclose(inertia, np.linspace(0.3, 0.9, 6), atol=0.2)
