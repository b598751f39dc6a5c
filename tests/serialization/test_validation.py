"""Files with a valid checksum and invalid content."""

import copy

import numpy as np
import pytest

import hdsr_core
from hdsr_core.serialization import container

FIT_OPTIONS = {"check": False, "progress": False}


def make_cohort():
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(steps, 2)).cumsum(0) for steps in (60, 40, 50, 1)]
    series[1][:, 0] = np.nan
    series[2][:, 1] = 3.0
    return hdsr_core.Cohort.from_arrays(series, inputs=[rng.normal(size=(len(x), 1)) for x in series])


def build_estimator(trainer):
    components = {"hier": "mlp"} if trainer == "gtf" else {"model": {"degree": 2, "knots": 3, "discrete": False}}
    return hdsr_core.build(**components, trainer={"name": trainer, "dynamics": "stochastic", "updates": 5}, features=2)


for_both_trainers = pytest.mark.parametrize("trainer", ["gtf", "kalman"])
for_kalman = pytest.mark.parametrize("trainer", ["kalman"])


@pytest.fixture
def trainer():
    return "gtf"


@pytest.fixture(scope="module")
def stored_by_trainer(tmp_path_factory):
    files = {}
    for trainer in ("gtf", "kalman"):
        directory = tmp_path_factory.mktemp(trainer)
        model = build_estimator(trainer).fit(make_cohort(), checkpoint=directory / "checkpoint", **FIT_OPTIONS)
        model.save(directory / "model")
        files[trainer] = {kind: container.read_container(directory / kind, kind) for kind in ("model", "checkpoint")}
    return files


@pytest.fixture
def stored(stored_by_trainer, trainer):
    return stored_by_trainer[trainer]


@pytest.fixture
def open_modified(stored, tmp_path, trainer):
    def open_file(kind, entries=(), arrays=()):
        header, stored_arrays = copy.deepcopy(stored[kind])
        for path, value in dict(entries).items():
            *parents, last = path.split(".")
            node = header
            for parent in parents:
                node = node[parent]
            node[last] = value
        stored_arrays = {name: array for name, array in (stored_arrays | dict(arrays)).items() if array is not None}
        container.write_container(tmp_path / "file", kind, header, stored_arrays)
        if kind == "model":
            return hdsr_core.load(tmp_path / "file")
        return build_estimator(trainer).fit(make_cohort(), checkpoint=tmp_path / "file", **FIT_OPTIONS)

    return open_file


@for_both_trainers
def test_valid_files_open_with_degenerate_subjects(open_modified, tmp_path):
    model = open_modified("model")
    assert model.features.equals(open_modified("checkpoint").features)
    for derived in (model.at([0.1, 0.2]), model.infer(make_cohort().select(["3"]))):
        derived.save(tmp_path / "derived")
        assert hdsr_core.load(tmp_path / "derived").features.equals(derived.features)


@for_both_trainers
@pytest.mark.parametrize("kind", ["model", "checkpoint"])
@pytest.mark.parametrize(
    "change",
    [lambda x: None, lambda x: x[..., None], lambda x: np.pad(x, (0, 1)), lambda x: np.zeros(x.shape, np.float16)],
    ids=["missing", "rank", "size", "dtype"],
)
def test_missing_or_malformed_array_is_rejected(stored, open_modified, kind, change):
    for name, array in stored[kind][1].items():
        with pytest.raises(hdsr_core.StorageError):
            open_modified(kind, arrays={name: change(array)})


@for_both_trainers
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_weights_are_rejected(stored, open_modified, value):
    weight_prefixes = ("initial/", "shared", "regression/past", "own/code", "codes", "view/", "ranges/", "solver/")
    for kind, (_, arrays) in stored.items():
        for name in (name for name in arrays if name.startswith(weight_prefixes)):
            with pytest.raises(hdsr_core.StorageError, match="must be finite"):
                open_modified(kind, arrays={name: np.full_like(arrays[name], value)})


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("model", {"chosen.model.options.hidden": 16384, "chosen.model.options.latent": 4096, "problem.latent": 4096}),
        ("model", {"chosen.model.options.hidden": 10**12}),
        ("model", {"chosen.model.options.latent": 3}),
        ("model", {"chosen.hier.options.hidden": 1024, "chosen.features": 256}),
        ("model", {"chosen.preprocess.season": 7}),
        ("model", {"chosen.preprocess.embed": 2}),
        ("model", {"chosen.preprocess.bounds": [1, 0]}),
        ("model", {"chosen.drift": {}}),
        ("model", {"chosen.features": None}),
        ("model", {"chosen.trainer.options.window": None}),
        ("model", {"problem.channels": 10**9}),
        ("model", {"problem.delays": 10**9}),
        ("model", {"problem.subjects": 0}),
        ("model", {"problem.step": "a"}),
        ("model", {"subjects": ["a", "a", "b", "c"]}),
        ("model", {"subjects": "abcd"}),
        ("model", {"notes": [1]}),
        ("model", {"check": 0}),
        ("model", {"layout.clock": "counters"}),
        ("model", {"layout.clock": "stamps", "layout.zone": "Nowhere/Town"}),
        ("checkpoint", {"plan.delays": 10**9}),
        ("checkpoint", {"plan.unobserved": -1}),
        ("checkpoint", {"plan.caution": "a"}),
        ("checkpoint", {"recipe.trainer.options.updates": 6}),
        ("checkpoint", {"recipe.model.options.hidden": 16384, "recipe.model.options.latent": 500}),
    ],
)
def test_settings_inconsistent_with_the_arrays_are_rejected(open_modified, kind, entries):
    with pytest.raises(hdsr_core.StorageError, match="damaged"):
        open_modified(kind, entries)


@for_kalman
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("posterior/weight_indices", lambda x: x + 10**6),
        ("posterior/weight_indices", lambda x: x - 10**6),
        ("posterior/weight_indices", lambda x: np.append(x[:-1], 2 * 16)),  # the first of the field's constants
        ("posterior/weight_indices", lambda x: x[::-1]),
        ("posterior/weight_indices", lambda x: x.astype(float)),
        ("posterior/code_indices", lambda x: np.append(x, 10**6)),
        ("posterior/mean", lambda x: x * np.nan),
        ("posterior/covariance", lambda x: x + np.inf),
        ("posterior/process_variance", np.negative),
        ("own/process_variance", np.zeros_like),
        ("own/observation_variance", np.negative),
        ("own/final_state_factor", lambda x: x + 1e300),
        ("ranges/minima", lambda x: x + 100),
        ("ranges/increments", np.negative),
        ("solver/mean_variance", lambda x: x - 1e6),
        ("solver/process_variance", np.negative),
        ("solver/schedule", lambda x: x + 100),
        ("solver/schedule", lambda x: x - 0.5),
    ],
)
def test_invalid_values_of_the_kalman_estimator_are_rejected_before_filtering(
    stored, open_modified, monkeypatch, name, change
):
    monkeypatch.delattr(hdsr_core.KalmanFilter, "run")
    kind = "checkpoint" if name.startswith("solver/") else "model"
    with pytest.raises(hdsr_core.StorageError, match="damaged"):
        open_modified(kind, arrays={name: change(stored[kind][1][name])})


@for_kalman
@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("model", {"chosen.model.options.degree": 3}),
        ("model", {"chosen.model.options.knots": None}),
        ("model", {"chosen.model.options.substeps": 10**9}),
        ("model", {"chosen.model.options.latent": 4096, "problem.latent": 4096}),
        ("model", {"chosen.hier.options.factors": 0}),
        ("model", {"chosen.drift": {}}),
        ("model", {"chosen.trainer.name": "gtf"}),
        ("checkpoint", {"recipe.model.options.degree": 3}),
        ("checkpoint", {"recipe.model.options.latent": 4096}),
        ("checkpoint", {"plan.unobserved": 3}),
    ],
)
def test_settings_inconsistent_with_a_solvers_arrays_are_rejected(open_modified, kind, entries):
    with pytest.raises(hdsr_core.StorageError):
        open_modified(kind, entries)
