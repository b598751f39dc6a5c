"""Subjects, sessions and runs in file names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read
from hdsr_core.ingestion.files.naming import identify_files

SERIES = np.random.default_rng(0).normal(size=(2, 2, 30, 3)).round(3)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("sub-1_ses-a_run-1.csv sub-1_ses-b_run-1.csv", [("sub-1", "ses-a"), ("sub-1", "ses-b")]),
        ("sub-1/sub-1_task-a_eeg.edf sub-2/sub-2_task-a_eeg.edf", [("sub-1", None), ("sub-2", None)]),
        ("P1_run1.csv P1_run2.csv P2_run1.csv", [("P1", "run1"), ("P1", "run2"), ("P2", "run1")]),
        ("P1_Session_1_x.csv P1_Session_2_x.csv", [("P1_x", "Session_1"), ("P1_x", "Session_2")]),
        ("ann/ses1/x.csv ann/ses2/x.csv bob/ses1/x.csv", [("ann", "ses1"), ("ann", "ses2"), ("bob", "ses1")]),
        ("sub-1_rest.csv sub-2_rest.csv", [("sub-1_rest", None), ("sub-2_rest", None)]),
        ("simulation_run1.csv simulation_run2.csv", [("simulation_run1", None), ("simulation_run2", None)]),
        ("run1.csv run2.csv", [("run1", None), ("run2", None)]),
        ("a/x.csv b/x.csv", [("a", None), ("b", None)]),
    ],
)
def test_names_give_subjects_and_trials(names, expected):
    assert identify_files(list(map(Path, names.split())), group_trials=True) == expected


def test_two_versions_of_one_run_are_rejected():
    with pytest.raises(DataError, match="same subject, session and run"):
        identify_files([Path(f"sub-1/sub-1_desc-{name}_timeseries.tsv") for name in "ab"], group_trials=True)


@pytest.mark.parametrize("suffix", [".tsv", ".npy"])
def test_runs_are_the_trials_of_their_subject(suffix, tmp_path):
    for subject, run in np.ndindex(2, 2):
        path = tmp_path / f"sub-0{subject}/func/sub-0{subject}_task-rest_run-{run}_desc-confounds_timeseries{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".npy":
            np.save(path, SERIES[subject, run])
        else:
            pd.DataFrame(SERIES[subject, run], columns=list("abc")).to_csv(path, sep="\t", index=False)
    pattern = tmp_path / f"sub-*/func/*{suffix}"
    cohort = read(pattern)
    assert (cohort.subjects, list(cohort.trials)) == (("sub-00", "sub-01"), ["run-0", "run-1"] * 2)
    assert_array_equal(cohort, SERIES.reshape(2, 60, 3))
    assert read(path).subjects == ("sub-01",)
    assert len(read(pattern, trial="none")) == 4


def test_runs_combine_with_the_subject_and_trial_columns_of_the_tables(tmp_path):
    for run in range(2):
        table = pd.DataFrame({"id": "ann", "trial": np.repeat([1, 2], 15), "x": SERIES[0, run, :, 0]})
        table.to_csv(tmp_path / f"P1_run{run}.csv", index=False)
    cohort = read(tmp_path)
    assert (cohort.subjects, cohort.channels, list(np.diff(cohort.offsets))) == (("ann",), ("x",), [15] * 4)
    assert_array_equal(cohort.values[:, 0], SERIES[0, :, :, 0].ravel())


def test_link_without_a_target_is_an_error(tmp_path):
    np.save(tmp_path / "s1.npy", SERIES[0, 0])
    (tmp_path / "s2.npy").symlink_to("absent.npy")
    with pytest.raises(DataError, match=r"'s2\.npy' is a link"):
        read(tmp_path)
