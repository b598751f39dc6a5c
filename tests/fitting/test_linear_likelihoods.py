"""Default fits of channels that are not Gaussian, and every result of such a model."""

import attrs
import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from scipy.special import ndtr

import hdsr_core
from hdsr_core import DataError, OptionError, analysis, build
from hdsr_core.components.likelihoods.continuous import LogNormal
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.selection.holdout import HoldoutSplit
from hdsr_core.selection.link_baseline import predict_with_link_baseline

INERTIA = 0.7
THRESHOLDS = [-0.3, 0.5, 1.2, 1.8]


def simulate_latent(rng, shape):
    return lfilter([np.sqrt(1 - INERTIA**2)], [1, -INERTIA], rng.standard_normal(shape), axis=1)


def simulate_mixed_cohort(seed):
    """Return a rating, a count, rain, a log-normal channel, rare events and a real channel."""
    rng = np.random.default_rng(seed)
    latent = np.moveaxis(simulate_latent(rng, (12, 250, 6)), 2, 0)
    channels = {
        "mood": 1.0 + np.digitize(latent[0], THRESHOLDS),
        "visits": rng.poisson(np.exp(0.8 * latent[1] - 0.3)),
        "rain": 20 * (latent[2] - 1.3).clip(0),
        "dose": np.exp(latent[3]),
        "event": latent[4] > 1.6,
        "level": latent[5],
    }
    return hdsr_core.Cohort.from_arrays(np.stack(list(channels.values()), 2), channels=list(channels))


@pytest.fixture(scope="module")
def data():
    return simulate_mixed_cohort(0)


@pytest.fixture(scope="module")
def model(data):
    return build(model="var").fit(data)


def assert_on_supports(cohort):
    mood, visits, rain, dose, event, _ = cohort.values.T
    assert np.isin(mood, [1, 2, 3, 4, 5]).all()
    assert np.isin(event, [0, 1]).all()
    assert (visits % 1 == 0).all()
    assert min(visits.min(), rain.min()) >= 0
    assert dose.min() > 0


def replace_value(cohort, channel, value):
    values = cohort.values.copy()
    values[cohort.bounds[1] - 30 : cohort.bounds[1] : 2, cohort.channels.index(channel)] = value
    return attrs.evolve(cohort, values=values)


def test_each_channel_gets_the_likelihood_of_its_support(model):
    names = {channel: spec["name"] for channel, spec in model.settings["likelihood"].items()}
    assert names == {
        "mood": "ordinal",
        "visits": "poisson",
        "rain": "gaussian",
        "dose": "lognormal",
        "event": "bernoulli",
    }
    assert "rating from 1 to 5, ordinal (mood); count, poisson (visits)" in model.summary()
    assert "Outliers" not in model.summary()


def test_inertia_is_that_of_the_predictors(model):
    weights = np.mean([np.diagonal(model.weights(subject)["W"]) for subject in model.subjects], 0)
    np.testing.assert_allclose(weights, INERTIA, atol=0.1)


def test_generated_series_have_the_support_and_the_mean_of_the_data(model, data):
    generated = model.generate(3000, seed=0)
    assert_on_supports(generated)
    np.testing.assert_allclose(generated.values.mean(0)[:4], data.values.mean(0)[:4], rtol=0.1)
    assert generated.values[:, 4].mean() == pytest.approx(ndtr(-1.6), rel=0.25)  # about 80 runs of events were seen


def test_forecast_quantiles_lie_on_the_support_and_cover_the_data(model, data):
    context, future = data.split(0.08)
    forecast = model.forecast(context, 20, level=0.8)
    for band in (forecast.lower, forecast.upper, forecast.median):
        assert_on_supports(band)
    is_covered = (forecast.lower.values <= future.values) & (future.values <= forecast.upper.values)
    assert is_covered.mean(0).min() > 0.68
    np.testing.assert_allclose(forecast.values[19::20].mean(0)[:5], data.values.mean(0)[:5], rtol=0.2)


def test_forecast_of_a_subject_does_not_depend_on_the_others(model, data):
    alone = model.forecast(data.select(data.subjects[3:4]), 3)
    together = model.forecast(data, 3)
    for name in ("lower", "upper"):
        np.testing.assert_allclose(np.asarray(getattr(alone, name))[0], np.asarray(getattr(together, name))[3], 1e-4)


def test_one_step_expectations_are_unbiased_and_beat_the_mean(model):
    fresh = simulate_mixed_cohort(1)
    predicted = model.estimate_observations(fresh, method="predictor")
    assert (np.square(predicted.values - fresh.values).mean(0) < 0.95 * fresh.values.var(0)).all()
    assert (abs((predicted.values - fresh.values).mean(0)) < 0.08 * fresh.values.std(0)).all()
    assert predicted.lower.values[:, 0].min() >= 1


def test_log_likelihood_is_a_normalised_probability(model, data):
    subject = data.select(data.subjects[:1]).split(0.9)[0]

    def compute_total(rating):
        values = subject.values.copy()
        values[-1] = rating, *5 * [np.nan]
        return model.compute_log_likelihood(attrs.evolve(subject, values=values))["log_likelihood"].item()

    assert sum(np.exp(compute_total(rating) - compute_total(np.nan)) for rating in range(1, 6)) == pytest.approx(
        1, 0.01
    )


@pytest.mark.parametrize(("channel", "value"), [("mood", 7), ("event", 2), ("rain", -5)])
def test_detected_support_widens(model, data, channel, value):
    changed = replace_value(data.select(data.subjects[:1]), channel, value)
    generated = model.infer(changed).generate(4000, seed=0).values[:, data.channels.index(channel)]
    assert (generated * np.sign(value) >= abs(value)).any()
    assert np.isfinite(model.forecast(changed, 2).values).all()


def test_declared_support_refuses_other_values(data):
    ratings = attrs.evolve(data, values=data.values[:, :1], channels=["mood"])
    declared = build(likelihood="ordinal").fit(ratings, check=False)
    with pytest.raises(DataError, match="7 is outside the support"):
        declared.infer(replace_value(ratings, "mood", 7))
    with pytest.raises(OptionError, match="merges several"):
        build(likelihood="ordinal", preprocess={"stride": 2}).fit(ratings)


def test_stored_model_gives_the_same_results(model, data, tmp_path):
    model.save(tmp_path / "model.hdsr")
    loaded = hdsr_core.load(tmp_path / "model.hdsr")
    assert loaded.summary() == model.summary()
    np.testing.assert_array_equal(loaded.generate(20, seed=1).values, model.generate(20, seed=1).values)
    np.testing.assert_array_equal(loaded.forecast(data, 2).values, model.forecast(data, 2).values)


def test_module_equals_noise_free_generation(model):
    start = np.array([4.0, 2, 0, 1.5, 1, -0.5])
    x = torch.tensor(start, requires_grad=True)
    following = model.to_module("0")(x)
    expected = np.asarray(model.generate(2, start=start, noise=False))[0, 1]
    np.testing.assert_allclose(following.detach(), expected, rtol=1e-3, atol=1e-4)
    assert 0 < torch.autograd.grad(following[3], x)[0][3] < 1


def test_impulse_is_in_the_units_of_the_data(model):
    response = analysis.simulate_intervention(model, "0", steps=6, impulse={"dose": 2})
    change = response.values[:, 3]
    assert change[0] == pytest.approx(2, rel=0.15)
    assert (np.diff(change) < 0).all()
    with pytest.raises(OptionError, match="off the support"):
        analysis.simulate_intervention(model, "0", steps=2, impulse={"mood": 5})


def test_link_baseline_predicts_the_mean_of_log_normal_values():
    latent = simulate_latent(np.random.default_rng(0), (10, 2000, 1))
    cohort = hdsr_core.Cohort.from_arrays(np.exp(latent))
    split = HoldoutSplit.from_cohort(cohort, Preprocess(), {"x0": LogNormal(shift=0)})
    steps = np.flatnonzero(split.test.loss_mask)
    expected = np.exp(INERTIA * latent.ravel()[steps - 1] + (1 - INERTIA**2) / 2)
    assert abs(predict_with_link_baseline(split)[steps, 0] / expected - 1).mean() < 0.05


def test_log_link_is_rejected_if_many_zeros_would_inflate_its_means():
    rng = np.random.default_rng(0)
    activity = rng.poisson(rng.gamma(1.5, 12, (8, 500, 1))) * (rng.random((8, 500, 1)) < 0.4)
    generated = build(model="var").fit(1.0 * activity, check=False).generate(2000, seed=0).values
    np.testing.assert_allclose([generated.mean(), generated.std()], [activity.mean(), activity.std()], rtol=0.15)


def test_default_keeps_rare_events():
    events = 1.0 * (np.random.default_rng(0).random((20, 300, 1)) < 0.02)
    assert build().fit(events).generate(5000, seed=0).values.mean() == pytest.approx(events.mean(), rel=0.1)


def test_heavy_tail_ignores_outliers_and_follows_a_shift():
    rng = np.random.default_rng(0)
    values = simulate_latent(rng, (12, 250, 1))
    values[rng.random(values.shape) < 0.004] = 80
    model = build(model="var").fit(values, check=False)
    assert model.settings["likelihood"]["x0"]["name"] == "student-t"
    assert model.weights("0")["W"][0, 0] == pytest.approx(INERTIA, abs=0.06)
    assert (model.compute_log_likelihood(values)["observation_count"] == 250).all()
    shifted = values.clip(max=3) + 8 * (np.arange(250) >= 240)[:, None]
    assert model.forecast(shifted, 1).values.min() > 4


def test_teacher_forcing_results_stay_on_the_support(data):
    ratings = np.asarray(data)[:4, :100, :1]
    settings = {"model": "shplrnn", "trainer": {"updates": 20, "dynamics": "stochastic"}}
    generated = build(**settings).fit(ratings, check=False).generate(200, seed=0)
    assert np.isin(generated.values, [1, 2, 3, 4, 5]).all()
    unconfined = build(**settings, likelihood="gaussian").fit(ratings, check=False).generate(200, seed=0)
    assert unconfined.values.min() < 1


def test_order_spans_a_long_irregular_cycle():
    rng = np.random.default_rng(0)
    values = lfilter([1], np.r_[1, -0.3, np.zeros(38), -0.6], rng.standard_normal((8, 900, 1)), axis=1)[:, 400:]
    assert 40 <= build(model="var").fit(values, check=False).settings["model"]["delays"] <= 44


def test_checkpoint_with_missing_values_resumes(data, tmp_path):
    ratings = np.asarray(data)[:, :60, :2].copy()
    ratings[:, ::7] = np.nan
    settings = {"model": "var", "likelihood": {"x0": "ordinal", "x1": "poisson"}}
    first, second = (build(**settings).fit(ratings, check=False, checkpoint=tmp_path / "state") for _ in range(2))
    np.testing.assert_array_equal(first.forecast(ratings, 1).values, second.forecast(ratings, 1).values)


def test_fit_with_fewer_samples_than_weights_does_not_diverge():
    counts = 1.0 * np.random.default_rng(0).poisson(1, (1, 5, 12))
    early, late = np.split(build().fit(counts).generate(2000, seed=0).values, 2)
    assert late.std() < 2 * early.std()


def test_level_of_ratings_does_not_change_the_mean_jacobian():
    rng = np.random.default_rng(0)
    latent = simulate_latent(rng, (20, 150, 2)) + np.linspace(-2, 2, 20)[:, None, None] * [1, 0]
    latent[:, 1:, 1] += 0.5 * (latent[:, :-1, 0] - latent[..., 0].mean(1, keepdims=True))
    model = build(model="var").fit(1.0 * np.digitize(latent, THRESHOLDS), check=False)
    couplings = analysis.mean_jacobian(model).to_numpy().reshape(20, 2, 2)[:, 1, 0]
    assert couplings.min() > 0.6 * couplings.max() > 0
