import numpy as np
import pytest

import hdsr_core
from hdsr_core import Cohort, StorageError

OPTIONS = {"check": False, "progress": False}


def simulate_trials(unit_count, seed):
    """Return the counts of 8 trials that follow one of two time-locked responses, (trials, steps, units)."""
    rng = np.random.default_rng(seed)
    response = np.where(np.arange(8)[:, None] % 2, 1, -1) * np.sin(np.arange(20) / 3)
    return list(rng.poisson(2 * np.exp(response[..., None] * np.linspace(-0.5, 1, unit_count))).astype(float))


DATA = Cohort.from_arrays({"a": simulate_trials(8, 0), "b": simulate_trials(9, 1)})


def fit_model(data=DATA):
    trainer = {"updates": 4, "drives": 2}
    likelihood = {"a/x0": "negative-binomial"}
    model = hdsr_core.build({"name": "latent-field", "latent": 1, "degree": 1}, trainer=trainer, likelihood=likelihood)
    return model.fit(data, **OPTIONS)


def test_warm_start_continues_from_the_fitted_loss_and_its_checkpoint_identifies_the_weights(tmp_path):
    model = fit_model()
    settings, losses = model.settings, model.history["loss"]
    model.fit(DATA, warm_start=True, checkpoint=tmp_path / "checkpoint", **OPTIONS)
    assert model.history["loss"].iloc[1] < losses.iloc[-1] < losses.iloc[1]
    assert model.settings == settings and model.fitted.latent_population.declared == ("a/x0",)
    with pytest.raises(StorageError, match="checkpoint"):
        fit_model(DATA.split(0.1)[0]).fit(DATA, warm_start=True, checkpoint=tmp_path / "checkpoint", **OPTIONS)


@pytest.mark.parametrize("data", [DATA.select("b"), {"c": [trial[:15] for trial in simulate_trials(7, 2)]}])
def test_warm_start_takes_the_channels_of_its_data(data, tmp_path):
    fit_model().fit(data, warm_start=True, **OPTIONS).save(tmp_path / "model.hdsr")
    model = hdsr_core.load(tmp_path / "model.hdsr")
    counts = DATA["b"][:, 8:] if isinstance(data, Cohort) else np.concatenate(data["c"])
    assert np.corrcoef(model.estimate_observations(data).values.ravel(), counts.ravel())[0, 1] > 0.5
