import attrs
import numpy as np
import pytest

import hdsr_core
from hdsr_core import analysis
from hdsr_core.analysis import linearization


@pytest.mark.parametrize("max_dense_size", [2, 1], ids=["dense Jacobians", "vector-Jacobian products"])
def test_lyapunov_spectrum_matches_known_henon_exponents(henon_factory, monkeypatch, max_dense_size):
    monkeypatch.setattr(linearization, "_MAX_DENSE_STATE_SIZE", max_dense_size)
    row = analysis.lyapunov_spectrum(henon_factory(1.4), steps=5000).iloc[0]
    assert row["lambda1"] == pytest.approx(0.419 / 0.5, rel=0.03)
    assert row["lambda1"] + row["lambda2"] == pytest.approx(np.log(0.3) / 0.5, rel=1e-4)
    assert 0 < row["error"] < 0.03
    assert not row["diverged"]


def test_lyapunov_exponents_scale_inversely_with_stride(henon_factory, model_editor):
    model = henon_factory(0.2)
    options = attrs.evolve(model.fitted.preprocessor.options, stride=4)
    strided_model = model_editor(model, preprocessor=attrs.evolve(model.fitted.preprocessor, options=options))
    exponent = analysis.lyapunov_spectrum(model, steps=200)["lambda1"].item()
    strided_exponent = analysis.lyapunov_spectrum(strided_model, steps=200)["lambda1"].item()
    assert exponent == pytest.approx(4 * strided_exponent)
    assert exponent == pytest.approx(analysis.fixed_points(model)["growth"].iloc[0], rel=1e-3)


def test_diverged_trajectory_gives_nan(henon_factory):
    table = analysis.lyapunov_spectrum(henon_factory(0.2, 2.5), steps=200)
    assert list(table["diverged"]) == list(table["lambda1"].isna()) == [False, True]
    assert analysis.mean_jacobian(henon_factory(2.5), "0", steps=200).isna().all(axis=None)


@pytest.fixture(scope="module")
def coupled_model():
    """A model of a VAR(2) process in which `cause` drives `effect` at lag 2. `effect` is scaled by 100."""
    x = np.random.default_rng(0).normal(size=(6, 1500, 2))
    for t in range(2, 1500):
        x[:, t] += x[:, t - 1] * [0.7, 0.3] + x[:, t - 2, :1] * [0, 0.5]
    data = hdsr_core.Cohort.from_arrays(x * [1, 100] + 50, channels=["cause", "effect"], dt=0.25)
    return hdsr_core.build(trainer={"dynamics": "stochastic", "updates": 50}).fit(data, check=False, progress=False)


def test_mean_jacobian_sums_lags_in_data_units(coupled_model):
    jacobian = analysis.mean_jacobian(coupled_model, "0")
    np.testing.assert_allclose(jacobian.to_numpy() / [[1, 0.01], [100, 1]], [[0.7, 0], [0.5, 0.3]], atol=0.07)
    assert jacobian.loc["effect", "cause"] > 40
    np.testing.assert_allclose(analysis.mean_jacobian(coupled_model, "0", rate=True), (jacobian - np.eye(2)) / 0.25)


def test_result_of_subject_is_independent_of_other_subjects(coupled_model):
    np.testing.assert_allclose(
        analysis.mean_jacobian(coupled_model).loc["4"], analysis.mean_jacobian(coupled_model, 4), rtol=1e-4
    )
    spectra = analysis.lyapunov_spectrum(coupled_model, count=2)
    assert spectra.loc["4", "lambda1"] == pytest.approx(
        analysis.lyapunov_spectrum(coupled_model, 4)["lambda1"].item(), rel=1e-3
    )
    assert spectra["lambda1"].median() == pytest.approx(np.log(0.7) / 0.25, rel=0.25)


@pytest.mark.parametrize("obs", ["identity", "linear"])
def test_jacobian_at_fixed_point_predicts_response_to_perturbation(obs):
    x = np.random.default_rng(0).normal(size=(2, 200, 2)) * [1, 30]
    model = hdsr_core.build({"delays": 1}, obs=obs, trainer={"dynamics": "deterministic", "updates": 30})
    model.fit(x, check=False, progress=False)
    fixed_point = model.generate(2000, noise=False)["0"][-1]
    perturbations = np.diag([0.01, 0.3])
    next_values = [model.generate(2, start=start, noise=False)["0"][1] for start in fixed_point + perturbations]
    responses = (np.array(next_values) - fixed_point).T
    jacobian = analysis.mean_jacobian(model, "0").to_numpy()
    np.testing.assert_allclose(jacobian @ perturbations / [[0.01], [0.3]], responses / [[0.01], [0.3]], atol=0.02)
    assert abs(np.diag(jacobian)).max() > 0.1


def test_chain_rule_through_a_linear_readout_gives_the_same_jacobian(monkeypatch):
    x = np.random.default_rng(0).standard_normal((2, 40, 6))
    settings = {"model": {"latent": 2, "delays": 2}, "trainer": {"dynamics": "stochastic", "updates": 2}}
    model = hdsr_core.build(obs="linear", **settings).fit(x, check=False, progress=False)
    with monkeypatch.context() as patch:
        patch.delattr(linearization, "_compute_observation_jacobians")
        actual = linearization.mean_jacobian(model, steps=50)
    monkeypatch.setattr(linearization, "_find_affine_maps", lambda batch, states: None)
    np.testing.assert_allclose(actual, linearization.mean_jacobian(model, steps=50), atol=1e-5, equal_nan=False)
