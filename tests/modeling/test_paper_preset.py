"""The `paper` preset has the parameter counts of Table 1 in Brenner et al. (2025), at the sizes of its Table 5."""

import numpy as np
import pytest

import hdsr_core

LORENZ63_SIZE = 64, 3  # subjects and channels
LORENZ96_SIZE = 20, 10

LORENZ96_EXCESS = 30
"""Both Lorenz-96 totals in the paper exceed the count from its equations by this number. For the hierarchy, those give
5 * (10 + 2 * 10 * 200 + 10 + 200) shared parameters, and 20 * (5 + 10) subject-specific ones."""


@pytest.mark.parametrize(
    ("cohort_size", "overrides", "total", "shared"),
    [
        (LORENZ63_SIZE, {}, 6912, 6336),
        (LORENZ63_SIZE, {"model": {"hidden": 30}, "hier": "independent"}, 14016, 0),
        (LORENZ96_SIZE, {"model": {"hidden": 200}, "features": 5}, 21430 - LORENZ96_EXCESS, 21130 - LORENZ96_EXCESS),
        (LORENZ96_SIZE, {"model": {"hidden": 100}, "hier": "independent"}, 42630 - LORENZ96_EXCESS, 0),
    ],
)
def test_parameter_counts_match_paper(cohort_size, overrides, total, shared):
    subject_count, channel_count = cohort_size
    data = np.random.default_rng(0).standard_normal((subject_count, 40, channel_count)).cumsum(1)
    model = hdsr_core.build(preset="paper", trainer={"updates": 1}, **overrides).fit(data, check=False, progress=False)
    assert model.parameter_counts == {"total": total, "shared": shared}
