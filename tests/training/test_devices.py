"""Device selection and training on a GPU. The tests that need a GPU are skipped without one."""

from unittest import mock

import attrs
import numpy as np
import pytest
import torch

import hdsr_core
from hdsr_core import OptionError, build
from hdsr_core.serialization import container
from hdsr_core.training import devices
from hdsr_core.training.loop import TrainingLoop
from hdsr_core.training.updater import Updater
from hdsr_plugins.models.rnn import RNN
from hdsr_plugins.trainers.gtf import GTF

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
TRAINER = {"dynamics": "deterministic", "updates": 200, "batch": 8}


def fit_on_device(x, device, *, checkpoint=None, trainer=None, **components):
    model = build(**components, trainer=TRAINER | (trainer or {}), features=2)
    return model.fit(x, device=device, check=False, checkpoint=checkpoint, progress=False)


def force_gpu_selection():
    """Return a patch under which "auto" tries the GPU for any fit, even on a machine without one."""
    return mock.patch.multiple(devices, GPU_WORK_THRESHOLD=0, _find_unavailability_reason=lambda index: None)


@pytest.mark.parametrize("device", ["gpu", "mps", "cuda:x", "cuda:99", 0])
def test_unavailable_device_is_rejected_before_data_are_read(device):
    with pytest.raises(OptionError, match=str(device)):
        build().fit("absent.csv", device=device)


def test_auto_selects_cpu_for_small_fit_without_querying_cuda(waves):
    with mock.patch.object(torch.cuda, "is_available", side_effect=AssertionError):
        assert fit_on_device(waves(), "auto").features.equals(fit_on_device(waves(), torch.device("cpu")).features)


@pytest.mark.parametrize(("model", "expects_gpu"), [("shplrnn", False), ("rnn", True)])
def test_auto_has_lower_gpu_threshold_for_unfused_model(model, expects_gpu, waves):
    availability_check = mock.Mock(return_value="there is none")
    with mock.patch.multiple(devices, GPU_WORK_THRESHOLD=1e8, _find_unavailability_reason=availability_check):
        fit_on_device(
            waves(), "auto", model={"name": model, "latent": 2, "hidden": 20}, trainer={"updates": 40, "window": 16}
        )
    assert availability_check.called == expects_gpu


def test_gpu_failure_falls_back_to_cpu_only_under_auto(waves):
    failing_move = mock.patch.object(
        devices.DeviceSelector, "_move_to_gpu", side_effect=TypeError("can't convert to numpy")
    )
    with force_gpu_selection(), failing_move as move:
        assert fit_on_device(waves(), "auto").features.equals(fit_on_device(waves(), "cpu").features)
        assert move.called
        with pytest.raises(OptionError, match=r"cannot run on cuda\. TypeError: can't convert to numpy"):
            fit_on_device(waves(), "cuda")


@pytest.mark.parametrize(("factor", "is_selected"), [(1.001, True), (-1, False), (np.nan, False)])
def test_auto_selects_gpu_only_if_gradients_match_cpu(factor, is_selected, waves):
    updates_run = []

    class ScaledGradientUpdater(Updater):
        def run_updates(self, updates, *arguments):
            updates_run.extend(updates)
            return super().run_updates(updates, *arguments)

        def compute_gradients(self, codes, minibatch, progress, d_shared):
            result = super().compute_gradients(codes, minibatch, progress, d_shared)
            d_shared *= factor
            return result

    def replace_updater(_, loop):
        host = loop.updater
        return attrs.evolve(loop, updater=ScaledGradientUpdater(host.model, host.state, host.sample_count, host.frozen))

    with (
        force_gpu_selection(),
        mock.patch.object(devices.DeviceSelector, "_move_to_gpu", replace_updater),
    ):
        features = fit_on_device(waves(), "auto", model={"latent": 2}).features
    assert (len(updates_run) > TRAINER["updates"]) == is_selected
    assert features.equals(fit_on_device(waves(), "cpu", model={"latent": 2}).features) != is_selected


def write_partial_checkpoint(x, device, path, **options):
    """Interrupt a fit of 300 updates after 100, and return the options that resume it."""
    run_rounds = TrainingLoop.run_rounds

    def interrupt_rounds(loop):
        for update_count in run_rounds(loop):
            yield update_count
            if loop.model.config.trainer.updates == 300 and update_count == 100:
                raise KeyboardInterrupt

    options |= {"trainer": {"updates": 300}}
    with mock.patch.object(TrainingLoop, "run_rounds", interrupt_rounds), pytest.raises(KeyboardInterrupt):
        fit_on_device(x, device, checkpoint=path, **options)
    return options


def test_auto_resumes_on_recorded_device_and_notes_a_change(waves, tmp_path):
    path = tmp_path / "checkpoint"
    options = write_partial_checkpoint(waves(), "cpu", path, model={"latent": 2, "hidden": 8})
    header, arrays = container.read_container(path, "checkpoint")
    assert header["devices"] == ["cpu"]
    failing_move = mock.patch.object(devices.DeviceSelector, "_move_to_gpu", side_effect=RuntimeError)
    with force_gpu_selection(), failing_move as move:
        assert "Training ran on" not in fit_on_device(waves(), "auto", checkpoint=path, **options).summary()
        assert not move.called
        container.write_container(path, "checkpoint", header | {"devices": ["cuda"]}, arrays)
        with mock.patch.object(devices, "GPU_WORK_THRESHOLD", np.inf):
            assert "ran on cuda, then cpu" in fit_on_device(waves(), "auto", checkpoint=path, **options).summary()
        assert move.called
    container.write_container(path, "checkpoint", header | {"devices": ["tpu"]}, arrays)
    with pytest.raises(hdsr_core.StorageError, match="neither cpu nor cuda"):
        fit_on_device(waves(), "auto", checkpoint=path, **options)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_fit_ignores_and_restores_matmul_precision(device, waves):
    options = {"model": {"name": "rnn", "latent": 2, "hidden": 64}, "trainer": {"updates": 10}}
    expected = fit_on_device(waves(), device, **options).features
    torch.set_float32_matmul_precision("medium")
    try:
        assert fit_on_device(waves(), device, **options).features.equals(expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.fixture
def captures():
    """A list that records whether each graph capture succeeded."""
    from hdsr_core.training.gpu.graphs import GraphPool

    successes = []
    capture_graph = GraphPool.capture_graph

    def record_capture(self, function):
        replay = capture_graph(self, function)
        successes.append(replay is not None)
        return replay

    with mock.patch.object(GraphPool, "capture_graph", record_capture):
        yield successes


@needs_gpu
@pytest.mark.parametrize(
    "components",
    [
        *({"model": name} for name in ("shplrnn", "rnn", "lstm", "mno")),
        *({"hier": name} for name in ("outer", "mlp", "independent")),
        {"obs": "hier-linear"},
        {"drift": True},
        {"trainer": {"dynamics": "stochastic"}},
        {"trainer": {"optimiser": "radam", "variance": "learned", "forcing": 0.2}},
    ],
    ids=str,
)
def test_every_component_is_captured_and_converges_as_on_cpu(components, waves, captures, tmp_path):
    x = waves()
    x[1, ::9, 0] = np.nan
    cpu_rng_state = torch.get_rng_state()
    cuda_rng_state = torch.cuda.get_rng_state()
    model = fit_on_device(x, "cuda", **components)
    assert captures and all(captures)
    assert torch.equal(cpu_rng_state, torch.get_rng_state())
    assert torch.equal(cuda_rng_state, torch.cuda.get_rng_state())
    assert model.history["error"].iloc[-1] < 1.25 * fit_on_device(x, "cpu", **components).history["error"].iloc[-1]
    model.save(tmp_path / "m.hdsr")
    assert np.array_equal(hdsr_core.load(tmp_path / "m.hdsr").generate(20), model.generate(20))


@needs_gpu
@pytest.mark.parametrize(("replayable", "capture_count"), [(True, 1), (False, 6)])
def test_update_is_recaptured_each_round_unless_trainer_is_replayable(replayable, capture_count, waves, captures):
    with mock.patch.object(GTF, "replayable", replayable):
        model = fit_on_device(waves(), "cuda", model={"latent": 2})
    assert captures == [True] * capture_count
    assert model.history["error"].iloc[-1] < model.history["error"].iloc[0] / 2


@needs_gpu
@pytest.mark.parametrize("model", ["shplrnn", "mno"])
def test_auto_selects_gpu_for_large_fit(model, waves):
    with mock.patch.object(devices, "GPU_WORK_THRESHOLD", 0):
        assert fit_on_device(waves(), "auto", model=model).features.equals(
            fit_on_device(waves(), "cuda", model=model).features
        )


@needs_gpu
def test_linear_observation_model_with_many_channels_is_captured(autoregressive, captures):
    fit_on_device(autoregressive(channels=20), "cuda", obs="hier-linear", trainer={"batch": 32, "updates": 10})
    assert captures and all(captures)


@needs_gpu
@pytest.mark.parametrize("model", ["shplrnn", "mno"])
def test_resumed_gpu_fit_is_bit_identical(model, waves, tmp_path):
    options = write_partial_checkpoint(waves(), "cuda", tmp_path / "c", model=model)
    resumed = fit_on_device(waves(), "auto", checkpoint=tmp_path / "c", **options)
    assert resumed.features.equals(fit_on_device(waves(), "cuda", **options).features)


def build_device_unaware_model(transform):
    """Return an RNN that applies `transform`, which is not written for a GPU, to each next state."""

    @attrs.frozen(kw_only=True)
    class DeviceUnawareRNN(RNN):
        def step(self, w, z, u):
            return transform(RNN.step(self, w, z, u))

    hdsr_core.register("device-unaware", DeviceUnawareRNN)
    return DeviceUnawareRNN()


@needs_gpu
def test_component_without_device_arguments_is_captured(waves, captures):
    fit_on_device(waves(), "cuda", model=build_device_unaware_model(lambda z: z @ torch.eye(z.shape[-1])))
    assert captures and all(captures)


@needs_gpu
def test_component_that_branches_on_tensor_runs_uncaptured(waves, captures):
    model = fit_on_device(
        waves(), "cuda", model=build_device_unaware_model(lambda z: z if z.isfinite().all() else z.nan_to_num())
    )
    assert captures and not any(captures)
    assert model.history["error"].iloc[-1] < model.history["error"].iloc[0] / 2
