import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core import Cohort
from hdsr_core.preprocessing.subsampling import extract_excerpts


@given(lengths=st.lists(st.lists(st.integers(1, 90), min_size=1, max_size=5), min_size=2, max_size=4))
def test_excerpts_span_each_series_and_keep_its_times_inputs_and_breaks(lengths):
    trial_values = iter(np.split(np.arange(sum(map(sum, lengths)), dtype=float), np.cumsum(np.concatenate(lengths))))
    series = [[next(trial_values) for _ in trials] for trials in lengths]
    cohort = Cohort.from_arrays(series, inputs=series, dt=0.5, labels={"trials": list(map(len, lengths))})
    shortened = extract_excerpts(cohort, 2 * 48, np.arange(1, len(cohort)))
    source_indices = shortened.values[:, 0].astype(int)

    assert shortened.subjects == cohort.subjects[1:]
    assert shortened.labels.equals(cohort.labels[1:])
    np.testing.assert_array_equal(shortened.lengths, np.minimum(cohort.lengths[1:], 48))
    np.testing.assert_array_equal(source_indices[shortened.bounds[:-1]], cohort.bounds[1:-1])
    np.testing.assert_array_equal(source_indices[shortened.bounds[1:] - 1], cohort.bounds[2:] - 1)
    np.testing.assert_array_equal(shortened.times, cohort.times[source_indices])
    np.testing.assert_array_equal(shortened.inputs, shortened.values)
    discontinuities = np.flatnonzero((np.diff(source_indices) > 1) | np.isin(source_indices[1:], cohort.offsets)) + 1
    assert (np.diff(source_indices) > 0).all()
    assert np.isin(discontinuities, shortened.offsets).all()
    assert (shortened.trials[1:] != shortened.trials[:-1])[shortened.owners[1:] == shortened.owners[:-1]].all()


def test_cohort_within_the_value_limit_is_returned_unchanged():
    cohort = Cohort.from_arrays(np.ones((3, 64, 2)))
    assert extract_excerpts(cohort, 128) is cohort
