import pytest
import torch

from hdsr_core import Weight
from hdsr_core.components.hierarchizers.outer import Outer

SPECS = {"W": Weight((5, 40)), "h": Weight((40,))}


@pytest.mark.parametrize("features", [1, 2, 5, 8])
def test_subject_difference_has_full_rank_for_any_feature_count(features):
    rng = torch.Generator().manual_seed(0)
    W = Outer().expand(SPECS, Outer().init(SPECS, features, rng), torch.randn(2, features, generator=rng))["W"]
    assert torch.linalg.matrix_rank(W[0] - W[1]) == 5


def test_each_feature_adds_row_count_plus_column_count_parameters():
    specs = {"W": SPECS["W"]}
    rng = torch.Generator().manual_seed(0)
    parameter_counts = [sum(p.numel() for p in Outer().init(specs, features, rng).values()) for features in (6, 7)]
    assert parameter_counts[1] - parameter_counts[0] == 5 + 40
