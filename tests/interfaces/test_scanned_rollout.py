"""A rollout in the interpreter equals the loop over `step` in torch."""

from typing import ClassVar
from unittest import mock

import attrs
import pytest
import torch

from hdsr_core import Drive, Problem
from hdsr_core.runtime.scan import Scan
from hdsr_plugins.models.lstm import LSTM
from hdsr_plugins.models.mno import MNO
from hdsr_plugins.models.rnn import RNN


def build_arguments(model, row_count, lane_count, *, is_forced):
    """Return weights of which one is shared by all rows, a start state, and a drive with noise or with forcing."""
    rng = torch.Generator().manual_seed(0)
    problem = Problem(channels=2, latent=3, inputs=1, delays=2)

    def draw_tensor(*shape):
        return torch.randn(row_count, *shape, generator=rng)

    w = {name: 0.3 * draw_tensor(*spec.shape) for name, spec in model.weights(problem).items()}
    w["V"] = w["V"][:1].expand_as(w["V"])
    series = draw_tensor(9, lane_count, 2).mT
    drive = Drive(inputs=draw_tensor(9, 1, lane_count), state_bound=torch.full((row_count,), 2.0), noise=series)
    if is_forced:
        drive = attrs.evolve(
            drive,
            noise=None,
            targets=series.where(series < 1, torch.nan),
            gain=draw_tensor(lane_count).sigmoid(),
            restart=(draw_tensor(9, lane_count) > 1).float(),
        )
    return w, draw_tensor(model.state_size(problem), lane_count), drive


def compare_with_torch(model, arguments):
    """Assert that both rollouts agree, and return whether the interpreter ran one."""
    with mock.patch.object(Scan, "run", autospec=True, side_effect=Scan.run) as run_scan:
        actual = model.rollout(*arguments)
    with mock.patch.object(type(model), "replayable", False):
        torch.testing.assert_close(actual, model.rollout(*arguments), rtol=1e-4, atol=1e-5)
    return run_scan.called


@pytest.mark.parametrize("model_type", [LSTM, RNN, MNO])
@pytest.mark.parametrize(("row_count", "lane_count", "is_forced"), [(3, 16, True), (1, 1, False), (30, 5, False)])
def test_built_in_models_are_scanned(model_type, row_count, lane_count, is_forced):
    model = model_type(latent=3, hidden=6)
    assert compare_with_torch(model, build_arguments(model, row_count, lane_count, is_forced=is_forced))


@pytest.mark.parametrize("transform", [torch.sin, lambda z: z - z[0] / 2, lambda z: z if z.isfinite().all() else -z])
def test_step_that_the_interpreter_cannot_run_by_row_stays_in_torch(transform):
    @attrs.frozen(kw_only=True)
    class TransformedRNN(RNN):
        replayable: ClassVar[bool] = True

        def step(self, w, z, u):
            return transform(RNN.step(self, w, z, u))

    model = TransformedRNN(latent=3, hidden=6)
    assert not compare_with_torch(model, build_arguments(model, 3, 2, is_forced=True))


def test_rollout_supports_function_transforms():
    model = RNN(latent=3, hidden=6)
    w, start, drive = build_arguments(model, 3, 2, is_forced=False)

    def compute_states(start):
        return model.rollout(w, start, drive)[0]

    with torch.no_grad():
        torch.testing.assert_close(torch.func.vmap(compute_states)(start[None])[0], compute_states(start))
        assert torch.func.jvp(compute_states, (start,), (start,))[1].any()
