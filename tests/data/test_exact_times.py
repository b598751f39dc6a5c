"""Cohorts in which each sample has its own time."""

import pickle

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hdsr_core
from hdsr_core import Cohort
from hdsr_core.data.exact_times import convert_to_exact_times, convert_to_grid
from hdsr_core.errors import DataError, OptionError
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.preprocessing.defaults import resolve_preprocessing_defaults
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.preprocessing.subsampling import extract_excerpts
from hdsr_core.training.initialization import TrainingData


@pytest.fixture
def cohort():
    """Three subjects, whose first channel equals the time."""
    rng = np.random.default_rng(0)
    times = {name: rng.exponential(0.5, count).cumsum() for name, count in (("a", 200), ("b", 1), ("c", 40))}
    series = {name: np.column_stack([values, np.sin(values)]) for name, values in times.items()}
    return Cohort.from_arrays(series, times=times)


def test_derived_cohorts_keep_each_samples_time(cohort):
    derived = [cohort.select(["c", "a"]), *cohort.split(0.3), extract_excerpts(cohort, 64), cohort.match(["x0", "x1"])]
    for result in (cohort, *derived, pickle.loads(pickle.dumps(cohort))):
        assert result.has_exact_times
        assert result.schema.dt == pytest.approx(0.5 * np.log(2), rel=0.2)
        assert_array_equal(result.times, result.values[:, 0])


def test_empty_tail_is_padded_at_the_time_of_the_last_sample(cohort):
    padded = coerce_to_cohort(cohort.split(0.3)[1])
    assert_allclose(padded.select("b").times, cohort.select("b").times)


def test_digest_depends_on_times(cohort):
    times = cohort.times.copy()
    times[5] = (times[5] + times[6]) / 2
    assert attrs.evolve(cohort, exact_times=times).digest() != cohort.digest()


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_native_formats_keep_times(cohort, tmp_path, suffix):
    cohort.write(tmp_path / f"cohort{suffix}")
    assert hdsr_core.read(tmp_path / f"cohort{suffix}").digest() == cohort.digest()


def test_evenly_spaced_times_give_a_grid():
    cohort = Cohort.from_arrays(np.ones((2, 30)), times=5 + 0.1 * np.arange(30))
    assert (cohort.has_exact_times, cohort.schema.dt, cohort.starts.tolist()) == (False, 0.1, [5, 5])
    assert convert_to_grid(convert_to_exact_times(cohort), 0.1).digest() == cohort.digest()


@pytest.mark.parametrize(
    ("times", "message"),
    [([0, 2, 2], "2 follows 2"), ([0, 2, 1], "1 follows 2"), ([0, np.nan, 1], "time nan"), ([0, 1], "same subjects")],
)
def test_invalid_times_are_refused(times, message):
    with pytest.raises(DataError, match=message):
        Cohort.from_arrays([[1, 2, 3]], times=[times])


def test_only_a_gap_that_is_long_for_its_subject_starts_a_segment():
    times = [[0, 1, 2.5, 3, 4, 90, 91, 1e6, 1e6 + 1, 1e6 + 2], [0, 200, 450]]
    cohort = Cohort.from_arrays([np.ones(10), np.ones(3)], times=times)
    assert cohort.offsets.tolist() == [0, 7, 10, 13]


def test_channels_sampled_just_after_one_another_do_not_shorten_the_typical_interval():
    values = np.where(np.tile(np.eye(3), (10, 1)), 1.0, np.nan)
    cohort = Cohort.from_arrays([values], times=[(np.arange(10)[:, None] + [0, 1e-4, 2e-4]).ravel()])
    assert (cohort.schema.dt, len(cohort.owners)) == (1, 1)


def test_inputs_belong_to_the_interval_that_follows_their_row():
    inputs = [np.array([[4, 1], [np.nan, np.nan], [np.nan, 3], [np.nan, np.nan]])]
    cohort = Cohort.from_arrays(
        [[1, 3, 2, 4]], times=[[0, 2, 3, 7]], inputs=inputs, input_kind={"u0": "event", "u1": "held"}
    )
    series = TrainingData.from_cohort(cohort, resolve_preprocessing_defaults(cohort, Preprocess())["stochastic"]).series
    assert_allclose(series.intervals, [1, 1, 0.5, 2])
    assert series.event_inputs == (0,)
    assert_allclose(series.inputs[1:], [[1, -1], [0, -1], [0, 1]])
    assert_array_equal(series.select_subject(0).intervals, series.intervals)


@pytest.mark.parametrize("name", ["season", "smooth", "stride", "embed"])
def test_preprocessing_that_counts_samples_is_refused(cohort, name):
    with pytest.raises(OptionError, match=f"`{name}` is 2"):
        TrainingData.from_cohort(cohort, Preprocess(**{name: 2}))


def test_discrete_time_model_asks_for_dt(cohort):
    with pytest.raises(OptionError, match="--dt"):
        hdsr_core.build(model="shplrnn").fit(cohort)
