import numpy as np
import pytest

import hdsr_core
from hdsr_core import analysis


def test_nuisance_share_is_zero_for_equal_statistics(oscillator_model):
    assert (analysis.nuisance_share(oscillator_model) == 0).all(axis=None)


def test_nuisance_share_detects_feature_equal_to_mean(oscillator_model, model_editor):
    shares = analysis.nuisance_share(
        model_editor(oscillator_model, {"mean": oscillator_model.features[["f1"]].to_numpy()})
    )
    assert shares.loc["f1", ["mean", "all"]].min() > 0.99
    assert shares.loc["f1", ["spread", "length"]].max() == 0
    assert shares.loc["f2"].max() < 0.1


def test_nuisance_share_does_not_overfit_with_more_channels_than_subjects(oscillator_model, model_editor):
    means = np.random.default_rng(0).normal(size=(24, 60))
    assert analysis.nuisance_share(model_editor(oscillator_model, {"mean": means}))["mean"].max() < 0.3


def test_virtual_subjects_raise_data_error(oscillator_model):
    with pytest.raises(hdsr_core.DataError, match="Virtual"):
        analysis.nuisance_share(oscillator_model.at(np.zeros((6, 3))))
