"""A replayed update gives the same loss and gradients as an eager one."""

from unittest import mock

import attrs
import numpy as np
import pytest
import torch

import hdsr_core
from hdsr_core.runtime.replay import record_operations
from hdsr_core.training import gradient_evaluator
from hdsr_plugins.trainers.gtf import GTF

pytestmark = pytest.mark.usefixtures("short_fits")


def fit_with_recorder(values, recorder, *, trainer=None, **settings):
    trainer = {"dynamics": "deterministic", "updates": 60, "batch": 3, "window": 5} | (trainer or {})
    with mock.patch.object(gradient_evaluator, "record_operations", recorder):
        return hdsr_core.build(**settings, trainer=trainer, features=2).fit(values, check=False, progress=False)


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": name} for name in ("shplrnn", "rnn", "lstm")),
        {"model": "mno", "trainer": {"name": "dissipative"}},
        {"model": {"diagonal": True, "clipped": True, "latent": 8}},
        *({"hier": name} for name in ("outer", "mlp", "independent")),
        {"drift": True},
        {"trainer": {"dynamics": "stochastic"}},
        {"trainer": {"optimiser": "radam", "variance": "learned", "forcing": 0.2}},
    ],
    ids=str,
)
def test_each_replayed_update_equals_eager_update_for_built_in_components(settings, waves):
    values = waves(4, 90)
    values[1, ::9, 0] = np.nan
    errors = []

    def record_and_compare(function, row_count):
        replay = record_operations(function, row_count)

        def compare_with_eager_update():
            with torch.random.fork_rng(devices=[]):
                expected = [array.copy() for array in function()]
            actual = replay()
            errors.append(
                [abs(a - b).max(initial=0) / abs(b).max(initial=1e-30) for a, b in zip(actual, expected, strict=True)]
            )
            return actual

        return compare_with_eager_update

    fit_with_recorder(values, record_and_compare, **settings)
    # The interpreter and torch round differently, so now and then one sample falls on the other side of a ReLU's kink.
    update_errors = np.max(errors, 1)
    assert np.quantile(update_errors, 0.95) < 1e-4
    assert update_errors.max() < 1e-2


def test_subclass_of_replayable_component_is_called_for_every_update(waves):
    progress_values = []

    @attrs.frozen(kw_only=True)
    class LoggingTrainer(GTF):
        def loss(self, rows, batch, progress):
            progress_values.append(progress)
            return GTF.loss(self, rows, batch, progress)

    trainer = LoggingTrainer(dynamics="deterministic", updates=20)
    hdsr_core.build(trainer=trainer, model={"latent": 2}, features=2).fit(waves(4, 90), check=False)
    assert progress_values == [update / 20 for update in range(20)]
