import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import hdsr_core
from hdsr_core import analysis
from hdsr_core.cli import main

NOISE_STD = np.tile([1.0, 2.0], 6)


@pytest.fixture(scope="module")
def model(autoregressive):
    trainer = {"dynamics": "stochastic", "updates": 150, "batch": 12, "prior": 10}
    estimator = hdsr_core.build({"linear": True}, trainer=trainer, features=3, noise_features="size")
    return estimator.fit(autoregressive(12, 400) * NOISE_STD[:, None, None], check=False, progress=False)


def test_loadings_times_features_give_each_subjects_couplings_and_noise(model):
    loadings = analysis.compute_feature_loadings(model)
    assert loadings["describes"].groupby("feature").first().tolist() == ["dynamics", "dynamics", "noise"]
    differences = model.features @ loadings["loading"].unstack("feature").T
    jacobians = analysis.mean_jacobian(model, steps=10).to_numpy().reshape(12, 4)
    assert_allclose(differences["temporal"], jacobians - jacobians.mean(0), atol=1e-4)
    assert_allclose(differences["temporal", "x0", "x0"], np.linspace(-0.3, 0.3, 12), atol=0.1)
    assert_allclose(differences["noise", "x0", "x0"], np.log(NOISE_STD / np.sqrt(2)), atol=0.08)


def test_level_loading_of_the_lorenz_system_follows_rho(lorenz_field):
    model, data = lorenz_field
    slope = np.polyfit(model.features["f1"], data.labels["rho"], 1)[0]
    loadings = analysis.compute_feature_loadings(model)["loading"]
    assert loadings["f1", "level", "z", "z"] == pytest.approx(slope, rel=0.2)  # the mean of z is about rho - 4


def test_command_prints_the_loadings(model, tmp_path):
    model.save(tmp_path / "model.hdsr")
    result = CliRunner().invoke(main, ["loadings", str(tmp_path / "model.hdsr")])
    table = pd.read_csv(io.StringIO(result.stdout), index_col=[0, 1, 2, 3])
    pd.testing.assert_frame_equal(table, analysis.compute_feature_loadings(model))
