import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core import Cohort, DataError, OptionError
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.preprocessing.preprocessor import Preprocessor

BASE_OPTIONS = Preprocess(standardise="none", season=0, stride=1, bridge=False, input_lag=0)

OPTIONS = st.fixed_dictionaries(
    {
        "standardise": st.sampled_from(["cohort", "subject", "centre", "none"]),
        "smooth": st.sampled_from([0.0, 1.5]),
        "stride": st.integers(1, 4),
        "embed": st.integers(1, 3),
    }
)


def fit_encoder(cohort, **options):
    """Return a function that encodes any cohort of the same subjects with the statistics of `cohort`."""
    preprocessor = Preprocessor.fit(cohort, attrs.evolve(BASE_OPTIONS, **options))
    statistics = preprocessor.compute_subject_statistics(cohort)
    return lambda other=cohort: preprocessor.encode(other, statistics)[0]


def encode_subject(values, **options):
    return fit_encoder(Cohort.from_arrays([values]), **options)().values


@given(options=OPTIONS, season=st.sampled_from([0, 7]), first_changed=st.integers(5, 55))
def test_encoding_is_causal(options, season, first_changed, autoregressive):
    values = autoregressive(1, 60)
    changed_values = values.copy()
    changed_values[:, first_changed:] += 1
    encode = fit_encoder(Cohort.from_arrays(values), season=season, **options)
    original = encode()
    changed = encode(Cohort.from_arrays(changed_values))
    assert np.array_equal((original.values == changed.values).all(1), original.source_indices < first_changed)


@given(options=OPTIONS)
def test_trials_are_encoded_independently(options, autoregressive):
    first_trial, second_trial, replacement = autoregressive(3, 21)
    encode = fit_encoder(Cohort.from_arrays([[first_trial, second_trial]]), bridge=True, **options)
    original = encode()
    changed = encode(Cohort.from_arrays([[replacement, second_trial]]))
    in_second_trial = original.source_indices >= 21
    assert np.array_equal(original.values[in_second_trial], changed.values[in_second_trial])
    assert np.flatnonzero(original.reset_mask).tolist() == [0, in_second_trial.argmax()]


@pytest.mark.parametrize("standardise", ["cohort", "subject", "centre", "none"])
@pytest.mark.parametrize("season", [0, 5])
def test_decode_inverts_encode_samples(standardise, season, autoregressive):
    values = autoregressive(3, 40) * [1, 30] + 7
    cohort = Cohort.from_arrays(values)
    preprocessor = Preprocessor.fit(cohort, attrs.evolve(BASE_OPTIONS, standardise=standardise, season=season))
    statistics = preprocessor.compute_subject_statistics(cohort)
    phases = np.array([0, 3, 9])
    encoded = preprocessor.encode_samples(values[:, 0], statistics, phases)
    decoded = preprocessor.decode(encoded[:, None], statistics, phases, cohort.channels)
    np.testing.assert_allclose(decoded[:, 0], values[:, 0])


def test_each_standardisation_gives_its_documented_moments(autoregressive):
    values = autoregressive(2, 500)
    values[1] = values[0] * [2, 3] + 5

    def compute_moments(standardise):
        encoded = fit_encoder(Cohort.from_arrays(values), standardise=standardise)().values.reshape(values.shape)
        return encoded.mean(1), encoded.std(1), encoded.std((0, 1))

    means, stds, pooled_std = compute_moments("cohort")
    np.testing.assert_allclose([means.mean(0), pooled_std, stds[1] / stds[0]], [[0, 0], [1, 1], [2, 3]], atol=1e-4)
    means, stds, _ = compute_moments("subject")
    np.testing.assert_allclose([means, stds - 1], 0, atol=1e-4)
    means, stds, _ = compute_moments("centre")
    np.testing.assert_allclose(means, 0, atol=1e-4)
    assert (stds[1, 1] / stds[0, 1]) / (stds[1, 0] / stds[0, 0]) == pytest.approx(3 / 2)


def test_stride_averages_observed_values_in_blocks_aligned_with_trial_end():
    assert encode_subject(np.array([1, 2, 4, np.nan, 6, 7, 9]), stride=2)[:, 0].tolist() == [1, 3, 6, 8]


def test_delay_embedding_pads_with_first_sample():
    assert encode_subject(np.arange(1.0, 6), embed=2, lag=2).tolist() == [[1, 1], [2, 1], [3, 1], [4, 2], [5, 3]]


def test_trim_zeros_masks_only_leading_zeros():
    encoded = encode_subject(np.array([0.0, 0, 2, 0, 1]), trim_zeros=True)
    np.testing.assert_array_equal(encoded[:, 0], [np.nan, np.nan, 2, 0, 1])


def test_outlier_is_masked_unless_drop_wild_is_false(autoregressive):
    values = autoregressive(1, 500, 1)[0]
    values[70] = 100
    assert np.flatnonzero(np.isnan(encode_subject(values))).tolist() == [70]
    assert encode_subject(values, drop_wild=False)[70] == 100


def test_outlier_removal_keeps_recurring_spikes_of_two_samples(autoregressive):
    values = 0.05 * autoregressive(1, 1000, 1)[0]
    values[50::100] += 2
    values[51::100] += 1.5
    assert not np.isnan(encode_subject(values)).any()


def test_outlier_removal_keeps_spikes_of_one_sample_only_if_periodic(autoregressive):
    periodic, irregular = 0.05 * autoregressive(2, 1000, 1)
    periodic[[90, 200, 310, 400, 520, 610, 730, 820, 940]] += 2
    irregular_indices = [90, 110, 310, 340, 350, 610, 730, 760, 990]
    irregular[irregular_indices] += 2
    assert not np.isnan(encode_subject(periodic)).any()
    assert np.flatnonzero(np.isnan(encode_subject(irregular))).tolist() == irregular_indices


def test_outlier_removal_keeps_rare_ratings_and_drops_out_of_range_values():
    ratings = np.random.default_rng(0).integers(0, 8, (6, 200)).astype(float)
    ratings[0, 5:50:5] = np.arange(10, 100, 10)
    ratings[1, 70] = 100
    ratings[2, 90] = 1000
    values = fit_encoder(Cohort.from_arrays(ratings))().values
    assert np.flatnonzero(np.isnan(values)).tolist() == [2 * 200 + 90]


def test_missing_inputs_are_filled_within_each_trial():
    trials = [[np.arange(3.0)] * 2]
    inputs = [[np.array([1, np.nan, 1]), np.array([np.nan, 3, np.nan])]]
    filled_inputs = fit_encoder(Cohort.from_arrays(trials, inputs=inputs))().inputs[:, 0]
    assert np.sign(filled_inputs).tolist() == [-1, -1, -1, -1, 1, 1]  # never backwards


def test_out_of_bounds_error_names_value_subject_and_channel():
    with pytest.raises(DataError, match=r"(?s)value 9 .*subject 'b', 'x0'"):
        fit_encoder(Cohort.from_arrays({"a": np.arange(5), "b": np.array([9, 1])}), bounds=(0, 5))


def test_reversed_bounds_are_rejected():
    with pytest.raises(OptionError, match="lower one first"):
        fit_encoder(Cohort.from_arrays([np.arange(5.0)]), bounds=(5, 0))
