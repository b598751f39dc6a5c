"""Made-up files in the layouts of common exports, each with the values that it must give."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import DataError, read

EXPORTS = Path(__file__).parent / "exports"
GLUCOSE = "Historic Glucose mg/dL"


def test_bare_quote_is_part_of_its_cell():
    cohort = read(EXPORTS / "bare_quote.tsv")
    assert list(cohort.lengths) == [40, 40]
    assert_array_equal(cohort.values, pd.read_csv(EXPORTS / "bare_quote.tsv", sep="\t", quoting=3)[["x"]])


def test_blank_rows_of_a_single_column_are_missing():
    assert_array_equal(
        read(EXPORTS / "single_column_blanks.xlsx").values[:, 0], [1.5, 2.5, np.nan, np.nan, 5.5, 6.5, 7.25, 1]
    )


def test_merged_cell_names_the_subject_of_all_its_rows():
    cohort = read(EXPORTS / "merged_subject_cells.xlsx")
    assert (list(cohort.lengths), cohort["a"][1, 0]) == ([40, 40], -0.132)


def test_elapsed_time_continues_past_24_hours():
    assert_array_equal(read(EXPORTS / "elapsed_over_24_hours.xls").times, 3600 * np.arange(60))


def test_gmt_offset_is_east_of_greenwich():
    assert str(read(EXPORTS / "gmt_offset.csv").to_frame()["time"][0]) == "2024-06-01 12:00:00+02:00"


def test_zone_names_distinguish_the_repeated_hour():
    cohort = read(EXPORTS / "zone_names_clock_change.csv")
    assert (cohort.schema.dt, len(cohort.owners)) == (300, 1)
    assert_array_equal(cohort.values, pd.read_csv(EXPORTS / "zone_names_clock_change.csv")[["x"]])


def test_point_that_may_separate_thousands_requires_decimal():
    with pytest.raises(DataError, match="--decimal"):
        read(EXPORTS / "thousands_separator.csv")
    values = read(EXPORTS / "thousands_separator.csv", decimal=",").values
    assert (values[0, 0], values.min()) == (8536, 980)


def test_unnamed_index_levels_are_subject_and_time():
    path = EXPORTS / "unnamed_multiindex_panel.parquet"
    frame = pd.read_parquet(path)
    for cohort in (read(path), read(frame)):
        assert cohort.subjects == ("a", "b", "c")
        assert_array_equal(np.asarray(cohort), frame.to_numpy().reshape(3, 10, 1))


def test_rows_of_other_record_types_do_not_set_the_step():
    cohort = read(EXPORTS / "libreview.csv", channels=GLUCOSE)
    assert cohort.schema.dt == 900
    assert_array_equal(cohort.values, pd.read_csv(EXPORTS / "libreview.csv", skiprows=1)[[GLUCOSE]][:96])
    assert not any("Averaged" in note for note in cohort.notes)


def test_channels_in_rows_of_their_own_do_not_set_the_step():
    cohort = read(EXPORTS / "libreview.csv")
    assert cohort.schema.dt == 900
    assert_array_equal(cohort.values[:, :1], read(EXPORTS / "libreview.csv", channels=GLUCOSE).values)
    assert list(np.flatnonzero(~np.isnan(cohort.values[:, 2]))) == [16, 56]


def test_zeros_in_the_first_and_last_dose_rows_may_be_placeholders():
    times = np.tile(np.arange(25), 3)
    is_dose = times % 12 == 0
    table = pd.DataFrame({"id": np.repeat([1, 2, 3], 25), "time": times, "level": (2 + np.sin(times)) * ~is_dose})
    with pytest.raises(DataError, match="placeholder"):
        read(table.assign(dose=100 * is_dose), inputs="dose")


def test_meals_are_events_or_held_as_declared():
    options = {"channels": GLUCOSE, "inputs": "Carbohydrates (grams)"}
    with pytest.raises(DataError, match=r"--input-kind event.*--input-kind held"):
        read(EXPORTS / "libreview.csv", **options)
    events = read(EXPORTS / "libreview.csv", input_kind="event", **options).inputs[:, 0]
    assert_array_equal(events, 40 * np.eye(96)[16] + 65 * np.eye(96)[56])
    held = read(EXPORTS / "libreview.csv", input_kind="held", **options).inputs[:, 0]
    assert_array_equal(held, np.repeat([0, 40, 65], [16, 40, 40]))


def test_zero_in_a_dose_row_is_not_a_measurement():
    path = EXPORTS / "nonmem_dose_rows_dv_zero.csv"
    cohort = read(path, channels="DV", inputs="AMT")
    assert_array_equal(cohort["1"][[0, 12], 0], [np.nan, 1.9])
    assert_array_equal(cohort.inputs[:25, 0], 100 * np.isin(np.arange(25), [0, 12]))
    assert read(path, inputs=["AMT", "WT"])["1"][12, 0] == 1.9
    for channels in ("DV", None):
        with pytest.raises(DataError, match=r"(?s)placeholder.*data rows 14, 40, 66"):
            read(path, channels=channels)


def test_arrival_times_of_packets_require_row_order():
    with pytest.raises(DataError, match=r"--time none --dt 0\.004"):
        read(EXPORTS / "openbci_gui.txt")
    frame = pd.read_csv(EXPORTS / "openbci_gui.txt", skiprows=4, skipinitialspace=True)
    with pytest.raises(DataError, match=r"--time none --dt 4\.01 "):
        read(frame.assign(Timestamp=frame["Timestamp"] - frame["Timestamp"][0]))
    cohort = read(EXPORTS / "openbci_gui.txt", time="none")
    assert (cohort.channels, cohort.values.shape) == (("EXG Channel 0", "EXG Channel 1"), (600, 2))
    assert_array_equal(cohort.values[1], [4962.25, -1200.34])


def test_unix_seconds_are_timestamps_with_nights():
    sliders = ["happy_sliderNeutralPos", "sad_sliderNegPos"]
    options = {"subject": "connectionId", "time": "timeStampSent"}
    cohort = read(EXPORTS / "mpath_export.csv", channels=sliders, **options)
    assert read(EXPORTS / "mpath_export.csv", **options).digest() == cohort.digest()
    assert (np.asarray(cohort).shape, len(cohort.owners)) == ((3, 31, 2), 18)
    assert_array_equal(cohort.values, pd.read_csv(EXPORTS / "mpath_export.csv", sep=";")[sliders])


def test_baseline_rows_give_labels_of_repeated_records():
    cohort = read(EXPORTS / "redcap_repeating.csv")
    assert (cohort.subjects, cohort.channels) == (("1", "2", "3"), ("mood", "pain"))
    assert list(cohort.lengths) == [14] * 3
    assert (list(cohort.labels["age"]), list(cohort.labels["sex"])[:2]) == ([37, 44, 51], [1, 0])


def test_description_rows_below_the_header_are_skipped():
    path = EXPORTS / "qualtrics_three_header_rows.csv"
    cohort = read(path, subject="participant", time="StartDate", channels=["Q1", "Q2"])
    assert cohort.subjects == ("P01", "P02", "P03")
    expected = pd.read_csv(path, skiprows=[1, 2]).sort_values(["participant", "StartDate"])[["Q1", "Q2"]]
    assert_array_equal(np.asarray(cohort), expected.to_numpy().reshape(3, 14, 2))


def test_stacked_headers_name_the_channels():
    cohort = read(EXPORTS / "deeplabcut_three_header_rows.csv")
    assert cohort.channels == tuple(f"{part}_{axis}" for part in ("nose", "tail") for axis in ("x", "y", "likelihood"))
    assert list(cohort.lengths) == [40]
    assert_allclose(cohort.values[0], [292.06, 199.22, 0.935, 261.87, 230.63, 0.996])


def test_frames_and_subframes_are_one_segment_below_a_row_of_units():
    cohort = read(EXPORTS / "vicon_devices_subframes.csv", subject="none", time=["Frame", "Sub Frame"])
    assert (cohort.channels, list(cohort.offsets)) == (("EMG1", "EMG2"), [0, 60])
    assert_array_equal(cohort.values[[0, -1]], [[-0.00387, 0.00508], [0.00749, -0.00853]])
