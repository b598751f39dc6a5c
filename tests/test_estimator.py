"""`Estimator.fit`: accepted data, rejected arguments, reproducibility and isolation from global state."""

import contextlib
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

import hdsr_core
from hdsr_core import Cohort, DataError, FitError, OptionError, build
from hdsr_core.runtime import parallel


@pytest.fixture(scope="module")
def x(autoregressive):
    return autoregressive()


@pytest.fixture(scope="module")
def model(x, quick_fit):
    return quick_fit(x)


def replace_values(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def fit_with_selection(data):
    return build(trainer={"updates": 10, "batch": 4}).fit(data, progress=False)


@pytest.mark.parametrize("kind", ["list", "dict", "tensor", "cohort", "frame", "path", "text", "map", "fortran"])
def test_every_data_container_gives_the_same_model(kind, x, model, quick_fit, tmp_path):
    np.save(tmp_path / "x.npy", x)
    data = {
        "list": list(x),
        "dict": dict(enumerate(x)),
        "tensor": torch.tensor(x, requires_grad=True),
        "cohort": Cohort.from_arrays(x),
        "frame": Cohort.from_arrays(x).to_frame(),
        "path": tmp_path / "x.npy",
        "text": str(tmp_path / "x.npy"),
        "map": np.load(tmp_path / "x.npy", mmap_mode="r"),
        "fortran": np.asfortranarray(x),
    }[kind]
    pd.testing.assert_frame_equal(quick_fit(data).features, model.features)
    np.testing.assert_array_equal(model.forecast(data, 2).values, model.forecast(x, 2).values)


def test_integer_data_give_the_same_model_as_floats(x, quick_fit):
    integers = (10 * x).astype(np.int16)
    pd.testing.assert_frame_equal(quick_fit(integers).features, quick_fit(integers.astype(float)).features)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e100, 0), (1, 1e9), ([1e-6, 1e6], [0, -1e7])])
def test_fit_is_equivariant_to_scale_and_offset(scale, offset, x, model, quick_fit):
    other = quick_fit(x * scale + offset)
    np.testing.assert_allclose(other.features["f1"], model.features["f1"], atol=0.02 * model.features["f1"].std())
    np.testing.assert_allclose((other.generate(20).values - offset) / scale, model.generate(20).values, atol=0.05)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda x: [], "empty"),
        (lambda x: x[:, :0], "empty"),
        (lambda x: x * np.nan, "empty"),
        (lambda x: x * 0 + 3, "No series varies"),
        (lambda x: x[:, :1], "two samples"),
        (lambda x: replace_values(x, np.s_[2, 5, 1], np.inf), "infinite"),
        (lambda x: replace_values(x, np.s_[:, :, 1], np.nan), "'x1' is never observed"),
    ],
)
def test_data_without_dynamics_are_rejected_with_the_cause(transform, cause, x):
    with pytest.raises(DataError, match=cause):
        fit_with_selection(transform(x))


DEGENERATE_CASES = {
    "one subject": (lambda x: x[:1], ""),
    "three rows each": (lambda x: x[:, :3], "Fewer than 10 samples"),
    "a subject of three rows": (lambda x: [*x, x[0, :3]], "poorly determined: subject '6'"),
    "a subject never observed": (lambda x: replace_values(x, 4, np.nan), "poorly determined: subject '4'"),
    "a subject's channel never observed": (lambda x: replace_values(x, np.s_[3, :, 1], np.nan), "cohort: subject '3'"),
    "a channel that begins late": (lambda x: replace_values(x, np.s_[:, :170, 1], np.nan), ""),
    "series that vary late": (lambda x: replace_values(x, np.s_[:, :170], 0), ""),
    "a constant subject": (lambda x: replace_values(x, 0, 3), ""),
    "every other sample missing": (lambda x: replace_values(x, np.s_[:, ::2], np.nan), ""),
    "trials of two samples": (lambda x: [list(series.reshape(-1, 2, 2)) for series in x], ""),
}


@pytest.mark.parametrize("case", DEGENERATE_CASES)
def test_degenerate_data_fit_with_a_note(case, x):
    transform, note = DEGENERATE_CASES[case]
    data = Cohort.from_arrays(transform(x))
    model = fit_with_selection(data)
    assert model.subjects == data.subjects
    for values in (model.features, model.generate(20).values, model.forecast(data, 3).upper.values):
        assert np.isfinite(values).all(axis=None)
    assert note in model.summary()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: build(model="shplrn"),
        lambda x: build(features=0),
        lambda x: build(features=np.array([1, 2])),
        lambda x: build(preprocess={"strides": 2}),
        lambda x: build(preprocess={"lag": 2}),
        lambda x: build(drift={"hidden": 0}),
        lambda x: build(preset="papers"),
        lambda x: build().fit(x, seed=-1),
        lambda x: build().fit(x, threads=0),
        lambda x: build().fit(x, device="tpu"),
        lambda x: build(model={"latent": 1}).fit(x),
        lambda x: build(preprocess={"bounds": {"y": (0, 1)}}).fit(x),
        lambda x: build(preprocess={"input_lag": 1}, trainer={"updates": 2}).fit(x),
        lambda x: build(preprocess={"stride": 1000}, trainer={"updates": 2}).fit(x),
    ],
)
def test_invalid_option_is_rejected(call, x):
    with pytest.raises(OptionError):
        call(x)


def test_unfitted_estimator_raises_fit_error():
    with pytest.raises(FitError, match="not been fitted"):
        build().generate(3)


def test_diverging_fit_raises_fit_error(x):
    with pytest.raises(FitError, match="rate"):
        build(trainer={"rate": 1e6, "updates": 30, "dynamics": "stochastic"}).fit(x, check=False)


@contextlib.contextmanager
def set_default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def get_global_state():
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    return torch.get_default_dtype(), torch.get_num_threads(), np.geterr(), modes, generators


@pytest.mark.parametrize(
    "mode",
    [contextlib.nullcontext, set_default_float64, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
)
def test_fit_neither_modifies_nor_depends_on_global_state(mode, x, model, quick_fit):
    data = x.copy()
    with mode():
        before = get_global_state()
        other = quick_fit(data)
        features = other.infer(data).features
        generated = other.generate(5).values
        assert get_global_state() == before
    np.testing.assert_array_equal(data, x)
    np.testing.assert_array_equal(generated, model.generate(5).values)
    pd.testing.assert_frame_equal(features, model.infer(x).features, check_exact=True)


def test_fit_depends_on_the_seed_and_not_on_the_thread_count(x, monkeypatch):
    monkeypatch.setattr(parallel, "_THREAD_WORK_THRESHOLD", 1)  # so that even this small fit uses several threads

    def fit_features(**fit_options):
        estimator = build(trainer={"dynamics": "deterministic", "updates": 10, "batch": 7}, model={"hidden": 8})
        return estimator.fit(x, check=False, **fit_options).features

    assert fit_features(threads=1).equals(fit_features(threads=np.int64(3)))
    assert not fit_features(seed=1).equals(fit_features())


@pytest.mark.parametrize("fixture_name", ["autoregressive", "waves"])
def test_resolved_settings_reproduce_the_model(fixture_name, request):
    data = request.getfixturevalue(fixture_name)()
    first = fit_with_selection(data)
    second = build(**first.settings).fit(data, check=False)
    assert second.settings == first.settings
    np.testing.assert_array_equal(second.generate(10).values, first.generate(10).values)


def test_saved_model_round_trips(x, tmp_path):
    model = fit_with_selection(x)
    model.save(tmp_path / "m.hdsr")
    loaded = hdsr_core.load(tmp_path / "m.hdsr")
    assert (loaded.settings, loaded.check, loaded.summary()) == (model.settings, model.check, model.summary())
    for name in ("features", "feature_errors", "diagnostics", "history"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(model, name), check_exact=True)


def test_results_are_copies(model):
    generated = model.generate(5).values
    errors = model.feature_errors
    for value in model.weights(0).values():
        value[:] = 0
    errors.iloc[:] = -1
    np.testing.assert_array_equal(model.generate(5).values, generated)
    assert (model.feature_errors > 0).all(axis=None)


def test_one_long_series_does_not_inflate_the_memory_of_short_series(autoregressive, quick_fit, model):
    def measure_peak_memory(data):
        tracemalloc.start()
        try:
            quick_fit(data, updates=5).forecast(data, 2)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory([*autoregressive(100), *autoregressive(1, 20_000)]) < 2 * measure_peak_memory(
        autoregressive(200)
    )
