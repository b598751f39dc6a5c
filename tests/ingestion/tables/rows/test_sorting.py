import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hdsr_core.ingestion.tables.rows.sorting import sort_rows
from hdsr_core.utils.ragged import find_run_starts

TIME_VALUES = {
    "ties": [0.0, -0.0, 1, 2, 3],
    "one time": [7.0],
    "too close to pack": [*(1e-9 * np.arange(50)), 1e12],
    "extremes": [-1.7e308, -1, 5e-324, 0, 1.7e308],
}


@pytest.mark.parametrize("case", TIME_VALUES)
@pytest.mark.parametrize("valid_fraction", [1, 0.7])
def test_order_matches_stable_lexsort(case, valid_fraction):
    rng = np.random.default_rng(0)
    group_codes = rng.choice([1, 2, 900], 500)
    times = rng.choice(TIME_VALUES[case], 500)
    is_valid = rng.random(500) < valid_fraction
    expected = np.lexsort((times, group_codes))
    expected = expected[is_valid[expected]]
    actual = sort_rows(group_codes, times, is_valid)
    assert_array_equal(actual.order, expected)
    assert_array_equal(actual.times, times[expected])
    assert_array_equal(actual.is_group_start, find_run_starts(group_codes[expected]))
