import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core import LANES
from hdsr_core.filtering import kernels
from hdsr_core.preprocessing.encoded_series import EncodedSeries


@given(
    lengths=st.lists(st.integers(1, 270), min_size=1, max_size=3),
    step_count=st.integers(1, 40),
    input_count=st.integers(0, 2),
    seed=st.integers(0, 99),
)
def test_numba_kernels_match_torch_implementations(lengths, step_count, input_count, seed):
    rng = np.random.default_rng(seed)
    total_length = sum(lengths)
    values = rng.standard_normal((total_length, 3), np.float32)
    series = EncodedSeries(
        values=np.where(values > 1, np.float32("nan"), values),
        inputs=rng.standard_normal((total_length, input_count), np.float32),
        subject_offsets=np.cumsum([0, *lengths]),
        reset_mask=rng.random(total_length) < 0.1,
        loss_mask=rng.random(total_length) < 0.9,
        source_indices=np.arange(total_length),
    )
    subject_indices = rng.integers(len(series), size=4)
    starts = rng.integers(-200, 200, (4, LANES))
    loss_stops = rng.integers(200, size=4)
    arguments = series, subject_indices, starts, loss_stops, step_count, torch.device("cpu")
    actual = kernels.gather_windows(*arguments)
    torch.testing.assert_close(actual, kernels.gather_windows_in_torch(*arguments), rtol=0, atol=0, equal_nan=True)

    errors = actual[1]
    thresholds = rng.random((4, 3), np.float32)
    assert np.allclose(kernels.sum_errors(errors, thresholds), kernels.sum_errors_in_torch(errors, thresholds), 1e-5)
