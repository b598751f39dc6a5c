import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """A long table of 3 subjects and 24 samples, with a continuous channel x and a rating y."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.repeat(["a", "b", "c"], 24), "time": np.tile(np.arange(24), 3)})
    return frame.assign(x=rng.normal(size=72), y=rng.integers(1, 8, 72))
