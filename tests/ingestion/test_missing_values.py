import numpy as np
import pytest

from hdsr_core import DataError
from hdsr_core.ingestion.missing_values import find_sentinels

LIKERT = np.tile(np.arange(1.0, 8), 30)
SLIDER = np.tile(np.arange(101.0), 3)


@pytest.mark.parametrize(
    ("values", "codes"),
    [(LIKERT, [99]), (LIKERT, [-9, -9]), (SLIDER, [-99]), (SLIDER, [9999, -999]), (LIKERT - 4, [-99, -98, -98, -98])],
)
def test_code_far_outside_the_value_range_is_detected_and_noted(values, codes):
    sentinels, notes = find_sentinels({"x": np.append(values, codes)}, None)
    assert set(sentinels["x"]) == set(codes)
    assert f"Treated {min(codes)} as missing in 'x'." in notes


@pytest.mark.parametrize("values", [SLIDER, np.arange(-1500.0, 12000), np.repeat([96.0, 97, 98, 99], 50)])
def test_code_within_the_value_range_is_not_a_sentinel(values):
    assert find_sentinels({"x": values}, None) == ({}, [])


@pytest.mark.parametrize("values", [np.append(np.arange(40.0, 600), 999), np.append(np.arange(20000.0), [9999] * 50)])
def test_ambiguous_code_requires_the_missing_option(values):
    with pytest.raises(DataError, match="--missing=999"):
        find_sentinels({"x": values}, None)
    assert find_sentinels({"x": values}, ()) == ({}, [])
    assert find_sentinels({"x": values}, (f"{values[-1]:g}",)) == ({"x": [values[-1]]}, [])


def test_code_rounded_by_float32_is_detected():
    assert find_sentinels({"x": np.append(LIKERT, -999.9).astype(np.float32)}, None)[0] == {"x": [-999.9]}


@pytest.mark.parametrize("code", [888, -66, 997])
def test_single_value_that_is_not_all_nines_requires_the_missing_option(code):
    with pytest.raises(DataError, match=f"--missing={code}"):
        find_sentinels({"x": np.append(SLIDER, code)}, None)
