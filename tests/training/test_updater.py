"""An update meets the requirements of a CUDA graph. The test uses torch's meta device, whose tensors have no data."""

import numpy as np
import pytest
import torch

import hdsr_core
from hdsr_core.modeling.config import FitPlan
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.registry import list_entries, resolve_name
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.training.initialization import TrainingData
from hdsr_core.training.minibatches import Minibatch, sample_minibatches
from hdsr_core.training.updater import Updater

COMPONENT_SETTINGS = [
    {entry.kind: entry.name}
    for entry in list_entries()
    if entry.kind not in ("reader", "likelihood")  # neither takes part in an update
    and "hdsr" in entry.distribution
    and not issubclass(resolve_name(entry.kind, entry.name), hdsr_core.SolverTrainer)  # a solver has no update
]
META_DEVICE = torch.device("meta")


@pytest.mark.parametrize("dynamics", ["deterministic", "stochastic"])
@pytest.mark.parametrize("settings", [*COMPONENT_SETTINGS, {"drift": True}, {"preset": "paper"}], ids=str)
def test_update_reads_no_tensor_value_and_stays_on_its_device(settings, dynamics, waves):
    values = waves(3, 80)
    values[0, ::7, 0] = np.nan
    trainer = {"name": settings.get("trainer", "gtf"), "dynamics": dynamics, "batch": 2, "window": 2}
    config = hdsr_core.build(**settings | {"trainer": trainer}, features=2).config
    with configure_execution():
        training_data = TrainingData.from_cohort(hdsr_core.Cohort.from_arrays(values), Preprocess(standardise="cohort"))
        loop = training_data.create_loop(*training_data.resolve_plan(FitPlan(config=config)), 0)
        minibatch = sample_minibatches(loop.model, loop.series, loop.state, loop.gains, 1, np.random.default_rng(0))[0]
        minibatch = Minibatch.from_tensors({name: value.to(META_DEVICE) for name, value in minibatch.tensors.items()})
        parameters = torch.tensor(loop.state.shared[0], device=META_DEVICE)
        row_codes = torch.tensor(loop.state.codes[:2, 0], device=META_DEVICE)
        updater = Updater(loop.model.bind_flat_parameters(parameters), loop.state, 1, False)
        with META_DEVICE, updater.enable_gradients(0):
            progress = torch.empty(()) if config.trainer.replayable else 0.5
            loss, code_gradient = updater.compute_gradients(
                row_codes, minibatch, progress, torch.empty_like(parameters)
            )
    assert (loss.device, loss.shape) == (META_DEVICE, ())
    assert (code_gradient.device, code_gradient.shape) == (META_DEVICE, row_codes.shape)
