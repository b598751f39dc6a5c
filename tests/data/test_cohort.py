import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hdsr_core import Cohort, DataError
from hdsr_core.data.schema import CohortSchema
from hdsr_core.ingestion.coercion import coerce_to_cohort

trial_lengths = st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=4)


def make_ragged_cohort(lengths):
    rng = np.random.default_rng(0)
    series = [[rng.normal(size=(n, 2)) for n in trials] for trials in lengths]
    inputs = [[trial[:, :1] + 1 for trial in trials] for trials in series]
    return Cohort.from_arrays(series, channels=["a", "b"], inputs=inputs, labels={"n": range(len(lengths))}, dt=0.5)


@given(trial_lengths, st.floats(0.05, 0.95))
def test_split_head_and_tail_concatenate_to_the_original(lengths, share):
    cohort = make_ragged_cohort(lengths)
    head, tail = cohort.split(share)
    for subject in cohort:
        assert_array_equal(np.concatenate([head[subject], tail[subject]]), cohort[subject])
        times = [subset.select([subject]).times for subset in (head, tail, cohort)]
        assert_array_equal(np.concatenate(times[:2]), times[2])
        assert len(head[subject]) > 0
    assert_array_equal(tail.inputs[:, 0], tail.values[:, 0] + 1)


def test_split_counts_observed_samples():
    head, tail = coerce_to_cohort([np.array([1, 2, 3, np.nan, np.nan, np.nan, 4, np.nan])]).split(0.25)
    assert_array_equal(tail.values[:, 0], [4, np.nan])
    assert len(head.values) == 6


@given(trial_lengths, st.randoms())
def test_select_reorders_values_and_labels_together(lengths, random):
    cohort = make_ragged_cohort(lengths)
    order = random.sample(cohort.subjects, len(cohort))
    selected = cohort.select(order)
    assert list(selected.labels["n"]) == list(map(int, order))
    assert all(np.array_equal(selected[subject], cohort[subject]) for subject in order)
    assert selected.select(cohort.subjects).digest() == cohort.digest()


def test_cohort_holds_a_read_only_copy_of_the_source_array():
    array = np.ones((2, 3, 1))
    cohort = coerce_to_cohort(array)
    array[:] = 2
    assert cohort.values.max() == 1
    with pytest.raises(ValueError, match="read-only"):
        cohort[0][0] = 5
    assert cohort.digest() != coerce_to_cohort(array).digest()


def test_nan_padding_is_stripped_and_restored_by_asarray():
    array = np.arange(12.0).reshape(2, 3, 2)
    array[0, 1:] = np.nan
    assert list(coerce_to_cohort(array).lengths) == [1, 3]
    assert_array_equal(np.asarray(coerce_to_cohort(array)), array)


def test_short_subjects_are_stored_without_padding():
    assert coerce_to_cohort([np.ones(1000), *[np.ones(10)] * 50]).values.size == 1500


def test_columns_match_by_name_or_else_by_position():
    cohort = make_ragged_cohort([[4]])
    assert_array_equal(cohort.match(["b", "a"]).values, cohort.values[:, ::-1])
    assert_array_equal(cohort.match(["a"], ["b"]).inputs, cohort.values[:, 1:])
    with pytest.raises(DataError, match="channel 'c' is not in the data"):
        cohort.match(["a", "c"])
    assert coerce_to_cohort(np.ones((1, 4, 2))).match(["p", "q"]).channels == ("p", "q")
    with pytest.raises(DataError, match="3 unnamed channels"):
        coerce_to_cohort(np.ones((1, 4, 3))).match(["x0", "x1"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"p": [1.0, np.inf]}, r"(?s)infinite.*subject 'p'.*sample 1"),
        ([], "empty"),
        (np.ones((0, 3, 2)), "empty"),
        (np.full((2, 3), np.nan), "empty"),
        (np.array([["a", "b"]]), "text"),
        (np.ones((2, 3), complex), "complex"),
        ([[np.ones((3, 2)), np.ones((3, 1))]], "2 columns in the first series"),
        (np.ones(5), "shape"),
        (None, "shape"),
    ],
)
def test_invalid_data_raise_data_error(data, message):
    with pytest.raises(DataError, match=message):
        coerce_to_cohort(data)


def test_masked_entries_become_nan_and_integers_stay_exact():
    assert_array_equal(coerce_to_cohort([np.ma.array([1, 2, 3], mask=[0, 1, 0])]).values[:, 0], [1, np.nan, 3])
    assert coerce_to_cohort(np.array([[2**24 + 1, 0]], np.int32)).values[0, 0] == 2**24 + 1


def test_html_summary_escapes_names():
    assert "<b>" not in coerce_to_cohort({"<b>": [1.0, 2.0]})._repr_html_()


def make_small_cohort(schema):
    cohort = Cohort.from_arrays(
        {"p": [np.array([[0.5, 1], [1.5, -2]]), np.array([[3.0, 4]])], "q": np.array([[5, 6.25], [7, 8]])},
        channels=["a", "b"],
        inputs=[[np.array([0.0, 1]), np.array([1.0])], np.array([1.0, 0])],
        input_names=["cue"],
    )
    return attrs.evolve(cohort, schema=schema)


@pytest.mark.parametrize(
    ("schema_fields", "expected"),
    [
        ({}, "312c023709b7fac428b1cd7908998d65787e8068d55122793714576db331b1a0"),
        (
            {"dt": 60, "subject": ("id",), "clock": "stamps", "zone": "Europe/Berlin", "missing": ("-99",)},
            "c8773695b370edcd8532192b175b0faef7b07f1c3d2a5f5fe455e7a99575df45",
        ),
    ],
    ids=["default schema", "timestamps"],
)
def test_digest_equals_that_of_version_0_1_0(schema_fields, expected):
    """A checkpoint stores the digest of its data, and is rejected if the digest changes."""
    assert make_small_cohort(CohortSchema(**schema_fields)).digest() == expected


def test_new_schema_field_changes_the_digest_only_when_it_differs_from_its_default():
    @attrs.frozen(kw_only=True)
    class ExtendedSchema(CohortSchema):
        time_unit: str = "s"

    expected = make_small_cohort(CohortSchema(dt=0.5)).digest()
    assert make_small_cohort(ExtendedSchema(dt=0.5)).digest() == expected
    assert make_small_cohort(ExtendedSchema(dt=0.5, time_unit="ms")).digest() != expected
