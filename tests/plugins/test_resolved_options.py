import pytest

from hdsr_core import OptionError, Problem
from hdsr_plugins.models.rnn import RNN
from hdsr_plugins.models.shplrnn.model import ShallowPLRNN


@pytest.mark.parametrize("model_class", [RNN, ShallowPLRNN])
def test_weights_require_only_hidden_to_be_resolved(model_class):
    problem = Problem(channels=2)
    with pytest.raises(OptionError, match="`hidden` is None"):
        model_class().weights(problem)
    assert model_class(hidden=5).weights(problem)["A"].shape == (2, 2)
