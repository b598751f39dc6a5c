import pytest
import torch
from torch.nn.functional import normalize

from hdsr_core import build, simulate


def compute_returned_fraction(model, weight):
    """Return the fraction of states at ten times the data's radius that return to the data.

    It iterates `step`, since the state bound of a rollout would reset the states of any model.
    """
    data = simulate("lorenz63", subjects=2, steps=400).train
    trainer = {"name": "dissipative", "dynamics": "deterministic", "updates": 200, "window": 8, "batch": 2}
    estimator = build(model, trainer=trainer | {"weight": weight}).fit(data, check=False, progress=False)
    rows = estimator.fitted.build_rows([0, 1])
    directions = normalize(torch.randn(2, 100, 3, generator=torch.Generator().manual_seed(0)), p=torch.inf, dim=2)
    z = rows.state(10 * rows.problem.radius * directions)
    for _ in range(500):
        z = rows.step(z)
    return (rows.observe(z).abs().amax(2) < 1.5 * rows.problem.radius).float().mean()


@pytest.mark.parametrize("model", ["mno", "shplrnn", "rnn"])
def test_distant_states_return_to_data(model):
    assert compute_returned_fraction(model, 1.0) == 1


def test_distant_states_do_not_all_return_without_penalty():
    assert compute_returned_fraction("mno", 0.0) < 0.9


def test_dissipative_is_default_trainer_of_mno():
    assert build("mno").config.to_settings()["trainer"]["name"] == "dissipative"
