import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

from hdsr_core import read
from hdsr_core.ingestion.coercion import coerce_to_cohort

VALUES = np.random.default_rng(0).normal(size=12)
IDS = np.repeat([3, 4], 6)
STEPS = np.tile(np.arange(6), 2)
RATINGS = [3, 1, 4, 1, 5, 2, 2, 1, 5, 3, 5, 4]


@pytest.mark.parametrize(
    "key_columns",
    [
        {"id": IDS.tolist(), "t": STEPS.tolist()},
        {"ID": pd.Series(IDS)},
        {"patient": torch.tensor(IDS)},
        {"mouse": IDS[::-1], "day": STEPS[::-1]},
        {"t": np.arange(12) / 10},
        {"time": range(12)},
        {"alias": list("aaaaaabbbbbb"), "when": np.datetime64("2024-01-01") + STEPS},
    ],
)
def test_dict_of_columns_is_read_as_table(key_columns):
    columns = {**key_columns, "x": VALUES}
    cohort = coerce_to_cohort(columns)
    assert cohort.channels == ("x",)
    assert cohort.digest() == read(columns).digest() == read(pd.DataFrame(columns)).digest()


@pytest.mark.parametrize("names", [("a", "b"), ("patient", "control"), ("day", "night"), ("s", "t"), (1, 2)])
@pytest.mark.parametrize("values", [VALUES, RATINGS, [*RATINGS[1:], None]])
def test_dict_of_single_channel_subjects_is_not_read_as_table(names, values):
    cohort = coerce_to_cohort(dict.fromkeys(names, values))
    assert cohort.subjects == tuple(map(str, names))
    assert_array_equal(cohort[names[1]][:, 0], np.array(values, float))


def test_series_are_aligned_by_index():
    frame = pd.DataFrame({"id": IDS, "t": STEPS, "x": VALUES})
    assert read({"id": frame["id"], "t": frame["t"], "x": frame["x"].sort_values()}).digest() == read(frame).digest()
