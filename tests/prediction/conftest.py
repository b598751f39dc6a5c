import numpy as np
import pytest


@pytest.fixture(scope="module")
def offsets():
    """(subjects, 1, 1): a distinct mean for each subject of `x`."""
    return 100.0 * np.arange(6)[:, None, None]


@pytest.fixture(scope="module")
def x(autoregressive, offsets):
    return autoregressive() + offsets


@pytest.fixture(scope="module")
def model(x, quick_fit):
    return quick_fit(x)
