import pytest
import torch

from hdsr_core import Problem
from hdsr_plugins.models.lstm import LSTM
from hdsr_plugins.models.mno import MNO
from hdsr_plugins.models.rnn import RNN


@pytest.mark.parametrize(("model_class", "has_memory"), [(RNN, True), (LSTM, True), (MNO, False)])
def test_step_depends_on_history_only_in_recurrent_models(model_class, has_memory):
    problem = Problem(channels=2)
    rng = torch.Generator().manual_seed(0)
    model = model_class(hidden=5).resolve(problem)
    w = {name: torch.randn(1, *spec.shape, generator=rng) for name, spec in model.weights(problem).items()}
    u = torch.zeros(1, 2, 0)
    state = model.step(w, model.initial(torch.randn(1, 2, 2, generator=rng), model.state_size(problem)), u)
    state[..., :2] = 0.5
    first_lane, second_lane = model.step(w, state, u)[0, :, :2]
    assert torch.allclose(first_lane, second_lane) != has_memory


def test_lstm_cell_matches_torch():
    rng = torch.Generator().manual_seed(0)
    model = LSTM(hidden=3).resolve(Problem(channels=2))
    W, b, z, h, cell = (torch.randn(shape, generator=rng) for shape in [(12, 5), (12,), (4, 2), (4, 3), (4, 3)])
    forget_gate, input_gate, output_gate, candidate = torch.column_stack([W, b]).chunk(4)
    reordered = torch.cat([input_gate, forget_gate, candidate / 2, output_gate])

    expected = torch.lstm_cell(z, (h, cell), reordered[:, :2], reordered[:, 2:5], reordered[:, 5], torch.zeros(12))
    memory = torch.cat([h, cell], 1)[None]
    _, next_memory = model.compute_hidden({"W": W[None], "b": b[None]}, z[None], memory, torch.zeros(1, 4, 0))

    torch.testing.assert_close(torch.cat(next_memory), torch.stack(expected))
