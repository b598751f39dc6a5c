import attrs
import numpy as np
import pytest

from hdsr_core import Cohort
from hdsr_core.preprocessing.defaults import resolve_preprocessing_defaults
from hdsr_core.preprocessing.options import Preprocess, ResolvedPreprocess


def resolve_options(data, dynamics, **requested):
    cohort = data if isinstance(data, Cohort) else Cohort.from_arrays(data)
    return resolve_preprocessing_defaults(cohort, Preprocess(**requested))[dynamics]


def test_stride_exceeds_one_only_for_long_oversampled_series(waves):
    assert resolve_options(waves(2, 5000, frequency=0.2), "deterministic").stride == 1
    assert resolve_options(waves(2, 500, frequency=0.01), "deterministic").stride == 1
    assert 7 <= resolve_options(waves(2, 5000, frequency=0.01), "deterministic").stride <= 11


def test_season_is_detected_only_if_all_subjects_share_the_period(waves, autoregressive):
    noise = autoregressive(8, 600)
    assert resolve_options(noise + 4 * np.sin(2 * np.pi * np.arange(600) / 24)[:, None], "stochastic").season == 24
    assert resolve_options(noise, "stochastic").season == 0
    assert resolve_options(waves(8, 600, frequency=0.3), "stochastic").season == 0


@pytest.mark.parametrize("is_correlated", [True, False])
def test_breaks_are_bridged_if_samples_correlate_across_them(is_correlated, autoregressive):
    days = autoregressive(6, 600, 1).reshape(6, 100, 6, 1)
    if not is_correlated:
        days = days[:, np.random.default_rng(0).permutation(100)]
    cohort = attrs.evolve(Cohort.from_arrays([list(subject) for subject in days]), trials=["0"] * 600)
    assert resolve_options(cohort, "stochastic").bridge == is_correlated


def test_unequal_amplitudes_select_per_subject_scaling(waves):
    amplitudes = np.array([1, 1, 1, 100])[:, None, None]
    assert resolve_options(waves(), "deterministic").standardise == "cohort"
    assert resolve_options(waves() * amplitudes, "deterministic").standardise == "centre"


@pytest.mark.parametrize("dynamics", ["deterministic", "stochastic"])
def test_requested_options_are_kept(dynamics, waves):
    requested = {"standardise": "subject", "season": 3, "stride": 2, "bridge": True, "input_lag": 0}
    assert resolve_options(waves(), dynamics, **requested) == ResolvedPreprocess(**requested)


def test_equal_trial_length_is_no_season():
    trials = np.random.default_rng(0).uniform(3, 6, (6, 15, 1, 1)) * 0.5 ** np.arange(12)[:, None]
    cohort = Cohort.from_arrays([list(subject_trials) for subject_trials in trials])
    assert resolve_preprocessing_defaults(cohort, Preprocess())["stochastic"].season == 0
