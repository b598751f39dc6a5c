"""Property tests over combinations of the built-in components, cohort sizes and missing values."""

import tempfile
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import hdsr_core
from hdsr_core import Cohort, OptionError, SolverTrainer, registry
from hdsr_core.modeling.config import LATENT_COMPONENTS

pytestmark = pytest.mark.usefixtures("short_fits")

NO_SHRINKING = [Phase.generate]  # each example runs a fit, so shrinking would take minutes
GENERATED_STEP_COUNT = 12
FREQUENCIES = (1.1, 0.4, 0.9, 0.7, 1.0)
SOLVER_MODELS = {
    "kalman": {"name": "vector-field", "degree": 2, "knots": 3, "centres": 2},
    "linear-kalman": {"name": "var", "latent": None},
}
"""The options of the model that each solver trains."""


def list_builtin_names(kind):
    """Return the built-in names without those of the latent read-out estimator, which has tests of its own."""
    names = [entry.name for entry in registry.list_entries() if (entry.kind, entry.distribution) == (kind, "hdsr")]
    return [name for name in names if name == "random-effects" or name != LATENT_COMPONENTS[kind]]


SOLVER_NAMES = [
    name for name in list_builtin_names("trainer") if issubclass(registry.resolve_name("trainer", name), SolverTrainer)
]
MINIBATCH_TRAINER_NAMES = [name for name in list_builtin_names("trainer") if name not in SOLVER_NAMES]
MINIBATCH_MODEL_NAMES = [name for name in list_builtin_names("model") if name != "vector-field"]
"""The field runs with its solver only, because a search over minibatch fits of it takes minutes."""


@attrs.frozen
class Scenario:
    """A cohort of noisy sine waves with one frequency per subject, and the arguments of `build` to fit to it.

    The frequencies are high, so that even a one-dimensional model, which cannot oscillate, can lower its error.
    """

    build_options: dict
    lengths: list
    channels: int
    inputs: int
    missing: float
    gap_length: int
    seed: int

    def make_cohort(self, scale=1.0, offset=0.0, input_scale=1.0):
        rng = np.random.default_rng(self.seed)
        series = []
        inputs = []
        for subject, length in enumerate(self.lengths):
            phase = np.arange(length)[:, None] * FREQUENCIES[subject] + rng.uniform(0, 6)
            u = rng.standard_normal((length, self.inputs))
            x = np.sin(phase + 1.3 * np.arange(self.channels)) + 0.05 * u.sum(1, keepdims=True)
            x += 0.03 * rng.standard_normal(x.shape)
            x[1:][rng.random(x[1:].shape) < self.missing] = np.nan
            x[20 : 20 + self.gap_length] = np.nan
            series.append(x * scale + offset)
            inputs.append(u * input_scale)
        return Cohort.from_arrays(series, inputs=inputs if self.inputs else None)

    def fit_model(self, updates, data=None, **options):
        build_options = self.build_options | {
            "trainer": self.build_options["trainer"] | {"updates": updates, "window": 5, "batch": 4}
        }
        data = self.make_cohort() if data is None else data
        options = {"seed": self.seed} | options
        return hdsr_core.build(**build_options).fit(data, check=False, progress=False, **options)

    @property
    def is_supported(self):
        """False only for the identity read-out with fewer latent dimensions than channels."""
        return (
            self.build_options["obs"] != "identity"
            or (self.build_options["model"]["latent"] or self.channels) >= self.channels
        )

    def generate_series(self, model, input_scale=1.0, **options):
        inputs = input_scale * np.cos(np.arange(GENERATED_STEP_COUNT))[:, None] if self.inputs else None
        return np.asarray(model.generate(GENERATED_STEP_COUNT, inputs=inputs, **options))


def make_scenario_strategy(models, long_series_count=1, *, solver=None):
    """Return a strategy with `long_series_count` subjects of 100 to 128 samples, and 0 to 3 of 2 to 120.

    A solver supports only the identity read-out, and no drift.
    """

    def make_component_strategy(names, **options):
        return st.fixed_dictionaries({"name": st.sampled_from(names), **options})

    build_options = {
        "model": make_component_strategy(models, latent=st.none() | st.integers(1, 4)),
        "hier": st.sampled_from(list_builtin_names("hier")),
        "obs": st.sampled_from(list_builtin_names("obs")),
        "trainer": make_component_strategy(
            [solver] if solver else MINIBATCH_TRAINER_NAMES,
            dynamics=st.sampled_from(["deterministic", "stochastic", None]),
        ),
        "features": st.none() | st.integers(1, 4),
        "drift": st.booleans(),
    }
    if solver:
        build_options |= {
            "model": build_options["model"].map(lambda options: options | SOLVER_MODELS[solver]),
            "hier": st.just("random-effects"),
            "obs": st.just("identity"),
            "drift": st.just(False),
        }
    other_lengths = st.lists(st.integers(2, 120), max_size=3)
    return st.builds(
        Scenario,
        build_options=st.fixed_dictionaries(build_options),
        lengths=st.builds(
            list.__add__,
            st.lists(st.integers(100, 128), min_size=long_series_count, max_size=long_series_count),
            other_lengths,
        ),
        channels=st.integers(1, 3),
        inputs=st.integers(0, 1),
        missing=st.sampled_from([0.0, 0.1, 0.3]),
        gap_length=st.integers(0, 12),
        seed=st.integers(0, 999),
    )


def make_supported_strategy(solver):
    models = [SOLVER_MODELS[solver]["name"]] if solver else MINIBATCH_MODEL_NAMES
    return make_scenario_strategy(models, solver=solver).filter(lambda scenario: scenario.is_supported)


for_each_estimator = pytest.mark.parametrize("solver", [pytest.param(None, id="minibatch"), *SOLVER_NAMES])


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        *((name, None) for name in MINIBATCH_MODEL_NAMES),
        *((SOLVER_MODELS[name]["name"], name) for name in SOLVER_NAMES),
    ],
)
@settings(max_examples=4, phases=NO_SHRINKING)
@given(data=st.data())
def test_combination_learns_generates_and_round_trips_or_raises_option_error(name, solver, data):
    """Two long series are needed, because the linear initialization can already be optimal for a single subject."""
    scenario = data.draw(make_scenario_strategy([name], long_series_count=2, solver=solver))
    if not scenario.is_supported:
        with pytest.raises(OptionError, match=r"needs a latent dimension for each(.|\n)*fix: "):
            scenario.fit_model(60)
        return
    model = scenario.fit_model(10 if solver else 60)
    assert model.history["error"].iloc[-1] < model.history["error"].iloc[0]
    generated = scenario.generate_series(model)
    assert generated.shape == (len(scenario.lengths), GENERATED_STEP_COUNT, scenario.channels)
    assert np.isfinite(generated).all()

    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model.hdsr"))
        loaded = hdsr_core.load(Path(directory, "model.hdsr"))
    assert loaded.settings == model.settings
    np.testing.assert_array_equal(scenario.generate_series(loaded), generated)
    pd.testing.assert_frame_equal(loaded.features, model.features, check_exact=True)


@for_each_estimator
@settings(max_examples=6, phases=NO_SHRINKING)
@given(data=st.data())
def test_result_depends_on_seed_but_not_thread_count(solver, data):
    scenario = data.draw(make_supported_strategy(solver))
    first = scenario.fit_model(5)
    same_seed = scenario.fit_model(5, threads=2)
    pd.testing.assert_frame_equal(first.features, same_seed.features, check_exact=True)
    np.testing.assert_array_equal(scenario.generate_series(first, seed=3), scenario.generate_series(same_seed, seed=3))
    assert not np.array_equal(scenario.generate_series(first, seed=3), scenario.generate_series(first, seed=4))
    if not solver:  # a solver's seed may position only terms that it then prunes
        other_seed = scenario.fit_model(5, seed=scenario.seed + 1)
        assert not np.array_equal(scenario.generate_series(first, seed=3), scenario.generate_series(other_seed, seed=3))


@for_each_estimator
@settings(max_examples=8, phases=NO_SHRINKING)
@given(data=st.data())
def test_subject_features_affect_only_that_subjects_weights(solver, data):
    scenario = data.draw(make_supported_strategy(solver).filter(lambda scenario: len(scenario.lengths) > 1))
    model = scenario.fit_model(5)
    assume(not solver or model.features["f1"].any())  # a solver may prune all differences between subjects
    perturbed_features = model.features
    perturbed_subject = data.draw(st.sampled_from(model.subjects))
    perturbed_features.loc[perturbed_subject, "f1"] += 1
    original = model.at(model.features)
    perturbed = model.at(perturbed_features)
    for subject in model.subjects:
        before = original.weights(subject)
        after = perturbed.weights(subject)
        assert all(np.array_equal(before[name], after[name]) for name in before) == (subject != perturbed_subject)


@for_each_estimator
@settings(max_examples=8, phases=NO_SHRINKING)
@given(data=st.data(), exponents=st.tuples(*[st.integers(-9, 9)] * 4), offset=st.integers(-300, 300))
def test_fit_is_equivariant_under_affine_rescaling(solver, data, exponents, offset):
    """Each channel and the input have a separate scale. The tolerances allow for rounding that training amplifies.

    The vector field is only scaled: its monomials are taken about the data's zero, so its prior depends on an offset.
    """
    scenario = data.draw(make_supported_strategy(solver))
    offset = 0 if solver == "kalman" else offset
    scale = 10.0 ** np.array(exponents[: scenario.channels])
    input_scale = 10.0 ** exponents[3]
    original = scenario.fit_model(5)
    rescaled = scenario.fit_model(5, scenario.make_cohort(scale, offset * scale, input_scale))
    assert rescaled.settings == original.settings
    np.testing.assert_allclose(
        scenario.generate_series(rescaled, input_scale) / scale - offset, scenario.generate_series(original), atol=0.01
    )
    max_feature = np.abs(original.features).max(axis=None)
    np.testing.assert_allclose(rescaled.features, original.features, atol=0.02 * max_feature + 1e-6)
