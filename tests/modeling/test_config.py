import attrs
import pytest

import hdsr_core
from hdsr_core import OptionError, Problem, Trainer
from hdsr_core.modeling.config import FitConfig


@attrs.frozen(kw_only=True)
class IncompleteTrainer(Trainer):
    def resolve(self, problem):
        return attrs.evolve(super().resolve(problem), code_rate=None)

    def loss(self, rows, batch, progress):
        return rows.misfit(batch, batch.gain)


@pytest.fixture
def config():
    preprocess = {"standardise": "cohort", "season": 0, "stride": 2, "bridge": True, "input_lag": 0}
    requested = hdsr_core.build(features=2, preprocess=preprocess).config
    return attrs.evolve(requested, trainer=requested.trainer.resolve(Problem(channels=2)))


def test_fit_names_the_trainer_option_that_resolve_leaves_at_none(waves):
    with pytest.raises(OptionError, match="`code_rate` of the trainer IncompleteTrainer is None"):
        hdsr_core.build(trainer=IncompleteTrainer(dynamics="stochastic")).fit(waves(3, 90), progress=False)


@pytest.mark.parametrize("name", ["dynamics", "updates", "window", "batch", "rate", "code_rate", "prior", "decay"])
def test_record_with_unresolved_trainer_option_is_rejected(name, config):
    record = config.to_record()
    record["trainer"]["options"][name] = None
    with pytest.raises(OptionError, match=f"`{name}` of the trainer"):
        FitConfig.from_record(record).to_resolved()


def test_resolution_keeps_preprocessing_values_and_their_order(config):
    resolved_options = config.to_resolved().to_record()["preprocess"]
    assert list(resolved_options.items()) == list(config.to_record()["preprocess"].items())
