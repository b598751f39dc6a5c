from unittest import mock

import attrs
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from scipy.signal import lfilter

import hdsr_core
from hdsr_core import Cohort, DataError, OptionError, StorageError, analysis
from hdsr_core.report.trajectories import generate_trajectory_pairs
from hdsr_core.selection.latent_search import suits_latent_readout
from hdsr_core.serialization import container
from hdsr_core.training.latent.solver import VariationalSolver

DT = 0.02
FREQUENCIES = {"slow": 1.5, "fast": 2.5}


def simulate_session(frequency, unit_count, seed):
    """Return spike counts, (trials, steps, units), from a latent limit cycle, and their rates."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(0.3, 1.5, 14) * np.exp(2j * np.pi * rng.random(14))
    states = []
    for _ in range(50):
        states.append(np.column_stack([z.real, z.imag]))
        z = z * (1.06 - 0.06 * abs(z) ** 2) * np.exp(1j * (2 * np.pi * frequency * DT + rng.normal(0, 0.03, 14)))
    rates = np.exp(np.stack(states, 1) @ rng.normal(0, 0.7, (2, unit_count)) + rng.uniform(-1, 0.5, unit_count))
    return rng.poisson(rates).astype(float), rates


SESSIONS = {name: simulate_session(FREQUENCIES[name], 16 + 3 * seed, seed) for seed, name in enumerate(FREQUENCIES)}
DATA = Cohort.from_arrays({name: list(counts) for name, (counts, _) in SESSIONS.items()}, dt=DT)


def build_quickly(latent=2, updates=4, **options):
    trainer = {"updates": updates, "drives": 0} | options.pop("trainer", {})
    return hdsr_core.build({"name": "latent-field", "latent": latent, "degree": 1}, trainer=trainer, **options)


def simulate_predictors(channel_count, shape=(4, 80), seed=0):
    """Return (subjects, steps, channels): mixtures of a sine and a cosine."""
    rng = np.random.default_rng(seed)
    phases = 0.3 * np.arange(shape[1]) + rng.uniform(0, 6, (shape[0], 1))
    return np.sin(phases[..., None] + np.linspace(0, 5, channel_count))


@pytest.fixture(scope="module")
def model():
    return hdsr_core.build().fit(DATA, progress=False)


def test_default_finds_each_sessions_frequency_around_an_unstable_point(model):
    assert model.settings["model"] == {"name": "latent-field", "latent": 2, "degree": 3}
    points = analysis.fixed_points(model, starts=8).xs(0, level="orbit")
    np.testing.assert_allclose(points["frequency"], list(FREQUENCIES.values()), rtol=0.05)
    assert (points["unstable_directions"] == 2).all()
    assert model.verdict.prediction == "better" and not model.diagnostics["flagged"].any()


def test_rates_are_recovered_and_other_sessions_channels_are_missing(model):
    counts, rates = SESSIONS["fast"]
    estimates = model.estimate_observations({"fast": list(counts)})
    assert np.isnan(estimates.values[:, :16]).all()
    mean, lower, upper = (
        each.values[:, 16:].reshape(rates.shape) for each in (estimates, estimates.lower, estimates.upper)
    )
    assert ((mean - rates) ** 2).mean() < 0.1 * rates.var((0, 1)).mean()
    assert 0.6 < ((lower < rates) & (rates < upper)).mean() < 0.97


def test_generated_and_forecast_values_are_counts_with_the_datas_mean(model):
    values = model.generate(600)["slow"][:, :16]
    assert (values >= 0).all() and (values % 1 == 0).all()
    assert values.mean() == pytest.approx(SESSIONS["slow"][0].mean(), rel=0.1)
    counts, rates = SESSIONS["slow"]
    forecast = model.forecast({"slow": counts[:2, :40]}, 10)
    assert np.corrcoef(forecast.values[:, :16].ravel(), rates[1, 40:].ravel())[0, 1] > 0.95
    assert (forecast.lower.values[:, :16] >= 0).all() and (forecast.upper.values[:, :16] % 1 == 0).all()


def test_filter_and_predictor_ignore_later_samples(model):
    trial = SESSIONS["slow"][0][0]
    changed = np.concatenate([trial[:30], trial[30:][::-1] + 1])
    for method, stop in (("filter", 30), ("predictor", 31)):
        first, second = (model.estimate_states({"slow": x}, method=method).values for x in (trial, changed))
        np.testing.assert_allclose(first[:stop], second[:stop], atol=1e-9)
        assert abs(first[stop] - second[stop]).max() > 1e-4


@pytest.mark.parametrize("trials_are_subjects", [False, True])
def test_new_session_with_other_neurons_gets_its_frequency_under_frozen_dynamics(model, trials_are_subjects):
    counts = simulate_session(2.2, 22, 7)[0]
    inferred = model.infer(counts if trials_are_subjects else [counts])
    assert len(inferred.channels) == 22
    assert inferred.fitted.model.initial["model/W"].equal(model.fitted.model.initial["model/W"])
    assert analysis.fixed_points(inferred, "0", starts=8)["frequency"].iloc[0] == pytest.approx(2.2, rel=0.05)


def test_saved_model_gives_the_same_results_and_damage_is_refused(model, tmp_path):
    model.save(tmp_path / "model.hdsr")
    loaded = hdsr_core.load(tmp_path / "model.hdsr")
    assert loaded.summary() == model.summary() and loaded.check == model.check
    np.testing.assert_array_equal(loaded.generate(20).values, model.generate(20).values)
    header, arrays = container.read_container(tmp_path / "model.hdsr", "model")
    container.write_container(tmp_path / "bad.hdsr", "model", header, {**arrays, "latent/drives": np.zeros((1, 1, 5))})
    with pytest.raises(StorageError, match="drives"):
        hdsr_core.load(tmp_path / "bad.hdsr")


def test_other_neurons_under_known_names_are_detected():
    trained = build_quickly(updates=8).fit([list(SESSIONS["slow"][0])], check=False, progress=False)
    counts, rates = simulate_session(1.5, 16, 8)
    inferred = trained.infer([list(counts)])
    assert "treated as new ones" in inferred.summary()
    assert np.corrcoef(inferred.estimate_observations([list(counts)]).values.ravel(), rates.ravel())[0, 1] > 0.9


def test_mixed_likelihoods_stay_on_their_supports():
    rng = np.random.default_rng(0)
    x = simulate_predictors(6)
    noise = rng.normal(0, 0.3, x.shape)
    columns = {
        "real": 1e4 + 50 * (x + noise)[..., 0],
        "count": rng.poisson(np.exp(5 + 2 * x[..., 1])),
        "binary": (x + noise)[..., 2] > 0.5,
        "rating": (3 + 2 * (x + noise)[..., 3]).round().clip(1, 5),
        "positive": np.exp(1.5 * (x + noise)[..., 4]),
        "rain": np.maximum((x + noise)[..., 5], 0),
    }
    data = Cohort.from_arrays(np.stack(list(columns.values()), 2), channels=columns)
    model = build_quickly(updates=15, likelihood={"count": "negative-binomial"}).fit(data, check=False, progress=False)
    names = {channel: spec["name"] for channel, spec in model.settings["likelihood"].items()}
    assert [names.get(channel, names["*"]) for channel in list(columns)[:5]] == [
        "gaussian",
        "negative-binomial",
        "bernoulli",
        "ordinal",
        "lognormal",
    ]
    values = model.generate(500).values
    assert set(values[:, 2]) == {0, 1} and set(values[:, 3]) == {1, 2, 3, 4, 5} and values[:, 4].min() > 0
    assert (values[:, 5] == 0).mean() == pytest.approx(0.5, abs=0.1)
    assert (abs(values.mean(0) - data.values.mean(0)) < 0.2 * data.values.std(0)).all()

    outside = data.values.copy()
    outside[5, 2] = 2  # an inferred support accepts it
    assert np.isfinite(model.compute_log_likelihood(attrs.evolve(data, values=outside))["log_likelihood"]).all()
    assert (
        model.infer(attrs.evolve(data, values=outside))
        .fitted.latent_population.likelihoods.likelihoods[2]
        .support.upper
        >= 2
    )
    outside[5, 1] = 0.5
    with pytest.raises(DataError, match=r"0.5 is outside(.|\n)*'count'"):
        model.forecast(attrs.evolve(data, values=outside), 3)


def test_drives_predict_the_time_locked_response_of_each_condition():
    rng = np.random.default_rng(0)
    response = np.where(np.arange(40)[:, None] % 2, 1, -1) * np.where(np.arange(24) < 12, 1.0, -1.0)
    rates = np.exp(response[..., None] * np.linspace(-1, 1, 10))
    counts = rng.poisson(rates)
    model = build_quickly(1, 10, trainer={"drives": 2}).fit([list(counts)], check=False, progress=False)
    for trial in (0, 1):
        forecast = model.forecast([counts[trial, :6]], 18)
        assert np.corrcoef(forecast.values[8:].ravel(), rates[trial, 14:].ravel())[0, 1] > 0.9


def test_interrupted_fit_resumes_to_the_same_model_and_settings_reproduce_it(tmp_path):
    counts = np.random.default_rng(0).poisson(np.exp(simulate_predictors(8)))
    expected = build_quickly().fit(counts, check=False, progress=False)
    run_round = VariationalSolver.run_round

    def interrupt_third_round(solver, remaining_count):
        if remaining_count == 2:
            raise KeyboardInterrupt
        return run_round(solver, remaining_count)

    options = {"check": False, "progress": False, "checkpoint": tmp_path / "checkpoint"}
    with mock.patch.object(VariationalSolver, "run_round", interrupt_third_round), pytest.raises(KeyboardInterrupt):
        build_quickly().fit(counts, **options)
    repeated = hdsr_core.build(**expected.settings).fit(counts, check=False, progress=False)
    for model in (build_quickly().fit(counts, **options), repeated):
        np.testing.assert_array_equal(model.fitted.own.code, expected.fitted.own.code)
        assert model.history.equals(expected.history)


def test_default_leaves_other_data_to_the_other_estimators():
    rng, config = np.random.default_rng(0), hdsr_core.build().config
    with_gaps = np.where(rng.random((5, 50, 20)) < 0.6, np.nan, rng.normal(size=(5, 50, 20)))
    for values in (with_gaps, rng.integers(1, 6, (5, 50, 18)), rng.poisson(3, (5, 50, 2))):
        assert not suits_latent_readout(Cohort.from_arrays(values), config)


def test_unsupported_options_are_refused():
    with pytest.raises(OptionError, match=r"preprocess\.stride"):
        build_quickly(preprocess={"stride": 2}).fit(DATA)
    with pytest.raises(OptionError, match="needs a BasisModel"):
        hdsr_core.build(model="rnn", trainer="variational").fit(DATA)


def test_module_equals_generation_and_has_its_derivatives(model):
    start = np.asarray(DATA)[:, 3]
    module = model.to_module("fast")
    states = [module.encode(torch.tensor(start[1]))]
    for expected in model.generate(4, start=start, noise=False)["fast"][1:]:
        states.append(module.step(states[-1]))
        np.testing.assert_allclose(module.decode(states[-1]).detach(), expected, rtol=1e-4)
    assert torch.autograd.gradcheck(lambda z: module.decode(module.step(z))[16:], states[1].detach().requires_grad_())
    module(torch.tensor(DATA["fast"][:5])).nansum().backward()
    assert module.weights["W"].grad.abs().min() > 0 and module.observation_weights["C"].grad.isfinite().all()


def test_mean_jacobian_ignores_other_sessions_channels(model):
    jacobian = analysis.mean_jacobian(model, "slow", steps=50).to_numpy()
    assert np.isnan(jacobian[16:]).all() and np.isnan(jacobian[:, 16:]).all()
    np.testing.assert_allclose(np.sort(abs(np.linalg.eigvals(jacobian[:16, :16])))[-2:], 1, atol=0.1)


def test_intervention_on_a_neuron_sets_its_mean_within_the_states_range(model):
    index = SESSIONS["slow"][1].std((0, 1)).argmax()
    name = model.channels[index]
    response = analysis.simulate_intervention(model, "slow", steps=3, impulse={name: 0.5})
    assert response.values[0, index] == pytest.approx(0.5, abs=0.01) and np.isnan(response.values[:, 16:]).all()
    assert response.lower.values[2, index] < response.values[2, index] < response.upper.values[2, index]
    held = analysis.simulate_intervention(model, "slow", steps=3, clamp={name: 2})
    undisturbed = model.generate(3, noise=False)["slow"][:, index]
    np.testing.assert_allclose(held.values[:, index] + undisturbed, 2, atol=0.05 * undisturbed.max())
    for clamp, message in (({name: 0}, "only means from"), ({"fast/x0": 1}, "does not have")):
        with pytest.raises(OptionError, match=message):
            analysis.simulate_intervention(model, "slow", steps=2, clamp=clamp)


def test_gaussian_model_has_the_true_input_response_and_an_exact_module_gradient():
    rng = np.random.default_rng(0)
    inputs, loadings = rng.normal(size=(1, 400, 1)), np.array([1.0, -2.0, 0.5])
    values = lfilter([1], [1, -0.7], inputs + rng.normal(0, 0.3, inputs.shape), 1) * loadings
    data = Cohort.from_arrays(values + rng.normal(0, 0.3, values.shape), inputs=inputs)
    model = build_quickly(1, 12).fit(data, check=False, progress=False)
    response = analysis.simulate_intervention(model, "0", steps=4, impulse={"u0": 1})
    np.testing.assert_allclose(response.values, np.outer(0.7 ** np.arange(4), loadings), atol=0.08)
    assert torch.autograd.gradcheck(model.to_module("0"), torch.tensor(values[0, 5], requires_grad=True))


def test_subjects_with_sparse_spikes_keep_features_whose_errors_grow_with_gaps():
    rng = np.random.default_rng(0)
    frequencies = np.linspace(0.2, 0.6, 16)
    noise = 0.37 * rng.normal(size=(16, 100, 2)) @ [1, 1j]
    z = np.array([lfilter([1], [1, -0.93 * np.exp(1j * f)], own) for f, own in zip(frequencies, noise, strict=True)])
    counts = rng.poisson(0.2 * np.exp((0.7 * z[..., None] * np.exp(0.5j * np.arange(12))).real)).astype(float)
    counts[8, 5:-1] = np.nan
    model = build_quickly(updates=20, features=1).fit(counts, check=False, progress=False)
    features, errors = model.features["f1"], model.feature_errors["f1"]
    assert abs(np.corrcoef(features, frequencies)[0, 1]) > 0.8
    assert 0.5 * errors.median() < features.std() < 3 * errors.median() and errors.idxmax() == "8"


def test_report_and_plots_show_each_sessions_own_channels(model):
    pair = generate_trajectory_pairs(model, DATA, ["fast"])["fast"]
    assert pair.true.shape[1] == 6 and np.isfinite([pair.true, pair.generated]).all()
    ax = analysis.plots.attractor(DATA, model.generate(20), "fast", ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("fast/x0", "fast/x18")


def test_short_new_session_keeps_the_count_support(model):
    values = model.infer([simulate_session(2, 22, 7)[0][0, :10]]).generate(20).values
    assert (values >= 0).all() and (values % 1 == 0).all()
