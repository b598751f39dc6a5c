"""Training on the device matches training on the CPU. Without a GPU, it runs uncaptured in Triton's interpreter."""

import contextlib
import gc
import types
from unittest import mock

import attrs
import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hdsr_core
from hdsr_core.modeling.config import FitPlan
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.training import optimiser
from hdsr_core.training.initialization import TrainingData
from hdsr_core.training.state import describe_parameter_axes


@pytest.fixture
def loop_factory(waves, triton_device):
    """A function that returns two loops of seven updates with the same initial state: on the CPU and on the device."""
    from hdsr_core.training.gpu.graphs import GraphPool
    from hdsr_core.training.gpu.updater import GraphUpdater

    def create_loops(components, capture_graph=None, **options):
        x = waves(3, 120)
        x[0, ::7, 0] = np.nan
        trainer = {"dynamics": "deterministic", "updates": 7, "batch": 2, "window": 6} | options
        config = hdsr_core.build(**{"model": {"hidden": 8}} | components, trainer=trainer, features=2).config
        if triton_device.type == "cuda":
            graph_pool = GraphPool(triton_device)
        else:
            graph_pool = types.SimpleNamespace(
                device=triton_device, enter_device=contextlib.nullcontext, capture_graph=lambda function: None
            )
        graph_pool.capture_graph = capture_graph or graph_pool.capture_graph
        training_data = TrainingData.from_cohort(hdsr_core.Cohort.from_arrays(x), Preprocess(standardise="cohort"))
        plan = FitPlan(config=config)
        host_loop, device_loop = (training_data.create_loop(*training_data.resolve_plan(plan), 0) for _ in range(2))
        device_loop = attrs.evolve(device_loop, updater=GraphUpdater(graph_pool, device_loop.updater))
        device_loop.run_probe_updates()
        return host_loop, device_loop

    with configure_execution():
        yield create_loops


@pytest.mark.parametrize(
    "components",
    [
        {"hier": "linear"},
        {"hier": "independent", "obs": "hier-linear"},
        {"model": {"name": "rnn", "hidden": 4}, "drift": {"hidden": 2}},
    ],
    ids=["default", "independent", "generic"],
)
def test_device_round_matches_cpu_round(components, loop_factory):
    # Plain Adam, since the first covariances are rank-deficient, so their eigenvectors depend on rounding.
    host_loop, device_loop = loop_factory(components, optimiser="adam", forcing=0.9, forcing_end=0.05)
    initial_state = host_loop.state.copy()
    assert list(host_loop.run_rounds()) == list(device_loop.run_rounds()) == [7]
    assert not np.allclose(initial_state.codes[:, 0], host_loop.state.codes[:, 0], atol=0.01)
    for name, array in attrs.asdict(device_loop.state, recurse=False).items():
        np.testing.assert_allclose(array, getattr(host_loop.state, name), rtol=0.01, atol=2e-3, err_msg=name)


def test_basis_update_uses_covariances_downloaded_in_advance(loop_factory):
    from hdsr_core.training.gpu import updater

    host_loop, device_loop = loop_factory({})
    covariances = []
    update_eigenbases = optimiser.update_eigenbases

    def record_covariances(axes, bases):
        covariances.append(bases[1].copy())
        return update_eigenbases(axes, bases)

    with (
        mock.patch.multiple(optimiser, BASIS_UPDATE_INTERVAL=6, update_eigenbases=record_covariances),
        mock.patch.object(updater, "BASIS_LOOKAHEAD_UPDATES", 2),
    ):
        list(host_loop.run_rounds())
        list(device_loop.run_rounds())
    at_three, at_six, _, early = covariances  # covariances change at every third update
    np.testing.assert_allclose(early, at_three, atol=1e-3 * abs(at_three).max())
    assert not np.allclose(early, at_six, atol=1e-3 * abs(at_three).max())
    expected = np.stack([host_loop.state.bases[0], early])
    update_eigenbases(describe_parameter_axes(host_loop.model)[0], expected)
    assert np.array_equal(device_loop.state.bases[0], expected[0])


def collect_storages(values):
    return {StorageWeakRef(value.untyped_storage()) for value in values if type(value) is torch.Tensor}


def test_graph_inputs_stay_alive_after_capture(loop_factory):
    preexisting = set()
    used = set()

    class StorageTracker(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            used.update(collect_storages(tree_leaves((args, kwargs))))
            return function(*args, **kwargs or {})

    def capture_graph(run_update):
        preexisting.update(collect_storages(gc.get_objects()))
        with StorageTracker():
            result = run_update()
        return lambda: result

    _, device_loop = loop_factory({}, capture_graph)
    gc.collect()
    assert not device_loop.updater.graph_capture_failed
    assert {storage.expired() for storage in preexisting & used} == {False}
