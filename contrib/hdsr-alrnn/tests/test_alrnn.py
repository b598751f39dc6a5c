import inspect
from pathlib import Path

import pytest
import torch
from hdsr_alrnn.model import ALRNN

from hdsr_core import OptionError, Problem
from hdsr_core.testing import conformance

test_conformance = conformance("model", "alrnn")


def test_relu_applies_only_to_last_coordinates():
    w = {"A": torch.full((1, 3), 0.5), "W": torch.eye(3)[None], "C": torch.ones(1, 3, 1), "h": torch.ones(1, 3)}
    next_state = ALRNN(relus=2).step(w, torch.tensor([[[-2.0, -2.0, 2.0]]]), torch.tensor([[[10.0]]]))
    assert next_state.flatten().tolist() == [8, 10, 14]


def test_more_relus_than_latent_dimensions_are_rejected():
    with pytest.raises(OptionError, match="too few for 16"):
        ALRNN(latent=3).resolve(Problem(channels=3))


def test_tutorial_code_block_equals_model_source():
    tutorial = Path(__file__).parents[3] / "docs" / "plugins.md"
    assert f"```python\n{Path(inspect.getfile(ALRNN)).read_text()}```" in tutorial.read_text(encoding="utf-8")
