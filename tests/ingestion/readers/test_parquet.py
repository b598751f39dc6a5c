"""Parquet files."""

from decimal import Decimal

import numpy as np
import pandas as pd

from hdsr_core import read

SERIES = np.random.default_rng(0).normal(size=(4, 30, 3))


def test_columns_of_lists_and_dicts_are_excluded(tmp_path):
    table = pd.DataFrame(
        {"id": ["a"] * 3, "x": SERIES[0, :3, 0], "tags": [["u"], [], None], "more": [{"k": 1}, {"k": 2}, None]}
    )
    table.to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").digest() == read(table).digest() == read(table[["id", "x"]]).digest()


def test_decimals_are_numbers_whatever_the_decimal_mark(tmp_path):
    frame = pd.DataFrame({"x": [Decimal("5.065"), None, Decimal("1.250")], "y": ["0,5", "1,5", "0,25"]})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        np.testing.assert_array_equal(read(source).values.T, [[5.065, np.nan, 1.25], [0.5, 1.5, 0.25]])
