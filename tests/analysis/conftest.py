import attrs
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import hdsr_core
from hdsr_core import Cohort, DSRModel, Weight


@pytest.fixture(scope="session")
def oscillator_cohort():
    """24 noisy oscillators, slow or fast, with equal means and variances, so that only their dynamics differ."""
    rng = np.random.default_rng(0)
    is_fast = np.arange(24) % 2
    frequencies = 0.5 + 0.6 * is_fast + rng.uniform(-0.05, 0.05, 24)  # in radians per sample
    series = np.stack([lfilter([1], [1, -1.8 * np.cos(w), 0.81], rng.normal(size=400)) for w in frequencies])
    series = (series - series.mean(1, keepdims=True)) / series.std(1, keepdims=True)
    names = [f"{index:03}" for index in range(24)]
    labels = {"frequency": frequencies, "group": np.array(["slow", "fast"])[is_fast], "random": rng.normal(size=24)}
    return Cohort.from_arrays(series[..., None], subjects=names, labels=pd.DataFrame(labels, names))


@pytest.fixture(scope="session")
def oscillator_model(oscillator_cohort):
    model = hdsr_core.build(trainer={"dynamics": "stochastic", "updates": 100}, features=3)
    return model.fit(oscillator_cohort, check=False, progress=False)


@pytest.fixture(scope="session")
def model_editor():
    """A function that copies a model, replacing `columns` of its subject table and `fields` of its `FittedModel`."""

    def replace_fields(model, columns=None, **fields):
        subject_table = attrs.evolve(model.fitted.own, **(columns or {}))
        return hdsr_core.Estimator(model.config, attrs.evolve(model.fitted, own=subject_table, **fields))

    return replace_fields


@attrs.frozen(kw_only=True)
class HenonMap(DSRModel):
    """x' = 1 - a x² + 0.3 y + u and y' = x, with y unobserved. Known results for this map hold exactly."""

    def weights(self, problem):
        return {"a": Weight((1,), 0.1)}

    def state_size(self, problem):
        return 2

    def step(self, w, z, u):
        x = z[..., :1]
        y = z[..., 1:]
        return torch.cat([1 - w["a"][:, None] * x**2 + 0.3 * y + u, x], -1)


@pytest.fixture(scope="session")
def henon_factory(model_editor):
    """A function from values of a to Hénon maps, with volts = 100 + 10 x, dt = 0.5 s and u = (dose - 3) / 2."""
    series, doses = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 3, 60, 1))
    data = Cohort.from_arrays(series, channels=["volts"], inputs=doses, input_names=["dose"], dt=0.5)
    settings = {"trainer": {"dynamics": "deterministic", "updates": 2, "window": 4}, "preprocess": {"stride": 1}}
    model = hdsr_core.build(HenonMap(latent=2), features=1, **settings).fit(data, check=False, progress=False)
    preprocessor = attrs.evolve(model.fitted.preprocessor, input_mean=np.full(1, 3.0), input_std=np.full(1, 2.0))
    statistics = {"offset": 100.0, "mean": 100.0, "scale": 10.0, "std": 7.0}
    columns = {name: np.full((3, 1), value) for name, value in statistics.items()}
    columns |= {"final_state": np.zeros((3, 2), np.float32), "radius": np.full(3, 3.0)}
    model = model_editor(model, columns, preprocessor=preprocessor)
    a_at_0, a_at_1000 = (float(model.at([feature]).weights("0")["a"][0]) for feature in (0.0, 1000.0))
    return lambda *a_values: model.at([1000 * (a - a_at_0) / (a_at_1000 - a_at_0) for a in a_values])
