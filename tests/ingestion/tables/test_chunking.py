import numpy as np
import pandas as pd
import pytest

from hdsr_core import read
from hdsr_core.ingestion.tables import chunking


@pytest.mark.parametrize("kept_fraction", [1, 0.9])
def test_cohort_is_independent_of_block_size(kept_fraction, tmp_path, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    table["id"] = np.repeat(["007", "7", "NA", "s10", "s2"], 40)
    table["when"] = np.tile(pd.date_range("2024-01-01", periods=40, freq="5min"), 5)
    table.sample(frac=kept_fraction, random_state=0).to_csv(tmp_path / "a.csv", index=False)
    expected = read(tmp_path / "a.csv")
    monkeypatch.setattr(chunking, "BLOCK_ROW_COUNT", 7)
    assert read(tmp_path / "a.csv").digest() == expected.digest()
    assert expected.subjects == ("007", "7", "NA", "s2", "s10")
