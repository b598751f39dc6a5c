"""The tiled product equals numpy's, and writes nothing outside its output."""

import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hdsr_core.runtime.small_matmul import add_product


@numba.njit("void(f8[:, :], f8[:, :], f8[:, :])")
def subtract_twice_product(out, left, right):
    add_product(out, left, right, -2.0)


@settings(max_examples=100)
@given(row_count=st.integers(0, 9), column_count=st.integers(0, 35), term_count=st.integers(0, 5))
def test_product_of_views_matches_numpy(row_count, column_count, term_count):
    rng = np.random.default_rng(0)
    actual, left, right = rng.normal(size=(3, 40, 40))
    window = np.s_[1 : 1 + row_count, 2 : 2 + column_count]
    expected = actual.copy()
    expected[window] -= 2 * left[:row_count, :term_count] @ right[:term_count, :column_count]
    subtract_twice_product(actual[window], left.T[:term_count], right)
    assert_allclose(actual, expected, atol=1e-12)
