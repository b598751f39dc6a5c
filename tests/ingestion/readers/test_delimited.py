import gzip
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdsr_core import DataError, read

HEADER = "subject,time,group,x,y"
ROWS = [
    f"{subject},{t},{group},{t * t % 7 - 2.25},{1000.5 + t % 3}"
    for subject, group in (("007", "NA"), ("NA", "b"))
    for t in range(6)
]
CSV_TEXT = "\n".join([HEADER, *ROWS]) + "\n"
FORMAT_VARIANTS = {
    "semicolons and decimal commas": CSV_TEXT.replace(",", ";").replace(".", ","),
    "thousands": CSV_TEXT.replace(",", ";").replace(".", ",").replace(";100", ";1.00"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CSV_TEXT),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "spaces": CSV_TEXT.replace(",", "   "),
    "padding": CSV_TEXT.replace(",", " , "),
    "byte-order mark and CRLF": "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
    "blank rows": "\n" + CSV_TEXT.replace("\n", "\n\n,,,,\n"),
    "title": "Mood study, wave 2\nExported,2024-01-01,,,\n\n" + CSV_TEXT,
    "totals": CSV_TEXT + "Total,,,3.5,12018\n",
    "repeated header": "\n".join([HEADER, *ROWS[:6], HEADER, *ROWS[6:]]),
    "upper-case header": CSV_TEXT.replace(HEADER, HEADER.upper()),
    "reversed rows": "\n".join([HEADER, *ROWS[::-1]]),
    "row names": "\n".join([HEADER, *(f'"{i + 1}",{row}' for i, row in enumerate(ROWS))]),
    "trailing delimiter": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "minus sign": CSV_TEXT.replace("-", "\N{MINUS SIGN}"),
}


@pytest.fixture
def text_writer(tmp_path):
    def write_file(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_equal_cohorts(variant, text_writer):
    cohort = read(text_writer(FORMAT_VARIANTS[variant]))
    assert cohort.subjects == ("007", "NA")
    assert [name.lower() for name in cohort.channels] == ["x", "y"]
    assert cohort.labels.to_numpy().tolist() == [["NA"], ["b"]]
    assert_array_equal(cohort.values, [list(map(float, row.split(",")[3:])) for row in ROWS])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CSV_TEXT + "NA,6,b,1,5,2\n", "more cells"),
        (CSV_TEXT + 'NA,6,"b,1,5\n', "do not form a table"),
        (CSV_TEXT + "NA,6,b,inf,5\n", "infinite"),
        (CSV_TEXT.replace("x,y", "x,x"), "both named 'x'"),
        (CSV_TEXT.replace(".5\n", ".5 kg\n"), "'1000.5 kg' is not a number"),
        ("id;t;x\na;0;1,234\na;1;2,345\n", "--decimal"),
    ],
)
def test_malformed_or_ambiguous_table_raises_with_file_name(text, message, text_writer):
    with pytest.raises(DataError, match=rf"(?s)(?=.*{message})(?=.*data\.csv)"):
        read(text_writer(text))


def test_single_column_keeps_decimal_commas_and_blank_lines(text_writer):
    assert_array_equal(read(text_writer("x\n1,5\n2,5\n\n3,25\n")).values[:, 0], [1.5, 2.5, np.nan, 3.25])


def test_numeric_ids_keep_their_spelling(text_writer):
    assert read(text_writer("id,x\n007,1.5\n007,2.5\n7,0.5\n7,3\n1.10,2\n1.10,1\n")).subjects == ("1.10", "007", "7")


def test_float_ids_are_formatted_as_integers(text_writer):
    assert read(text_writer("id,x\n1.0,1.5\n1.0,2.5\n12.0,0.5\n12.0,3\n")).subjects == ("1", "12")


def test_file_names_can_identify_trials(text_writer, tmp_path):
    text_writer(CSV_TEXT, "first.csv")
    text_writer(CSV_TEXT, "second.csv")
    assert list(read(tmp_path, trial="file").trials) == ["first", "second"] * 2


def test_timestamps_parse_identically_without_pyarrow_strings(text_writer):
    path = text_writer("id,at,x\n007,2024-01-01 10:00,1.5\n007,2024-01-01 10:05,2.5\n")
    with pd.option_context("mode.string_storage", "python"):
        without_arrow = read(path)
    assert (without_arrow.schema.dt, without_arrow.digest()) == (300, read(path).digest())


def test_non_utf8_file_requires_encoding_option(text_writer):
    path = text_writer(CSV_TEXT.replace("007", "Zoë"), encoding="cp1252")
    with pytest.raises(DataError, match="--encoding"):
        read(path)
    assert "Zoë" in read(path, encoding="cp1252")


def test_gzip_and_headerless_files_are_read(text_writer, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV_TEXT.encode()))
    assert read(tmp_path / "a.csv.gz").digest() == read(text_writer(CSV_TEXT)).digest()
    assert_array_equal(read(text_writer("0.5 2\n1.5 1\n0.25 7\n")).values, [[0.5, 2], [1.5, 1], [0.25, 7]])


def test_side_table_is_excluded_from_channels_and_labels(text_writer):
    side_cells = [",id,score", ",007,3", ",NA,5", *[",,"] * 10]
    cohort = read(text_writer("\n".join(map(str.__add__, [HEADER, *ROWS], side_cells, strict=True))))
    assert (cohort.channels, list(cohort.labels)) == (("x", "y"), ["group"])


def test_directory_or_glob_gives_one_subject_per_file(text_writer, tmp_path):
    text_writer("t,x,y\n0,1.5,7\n1,2.5,5\n", "s10.csv")
    text_writer("Y;X;T\n3;0,5;0\n9;4,5;1\n", "s2.csv")
    labels_path = text_writer("id,age\ns2,20\ns10,30\n", "people.csv")
    for source in (tmp_path, tmp_path / "s*.csv"):
        cohort = read(source, labels=labels_path).match(["x", "y"])
        assert_array_equal(np.asarray(cohort), [[[0.5, 3], [4.5, 9]], [[1.5, 7], [2.5, 5]]])
        assert cohort.labels["age"].to_dict() == {"s2": 20, "s10": 30}
    with pytest.raises(DataError, match="different columns"):
        read(tmp_path)
    with pytest.raises(DataError, match=r"did you mean 's2\.csv'"):
        read(tmp_path / "s2.cvs")


@pytest.mark.parametrize("notes", [{2: '"tired'}, {2: '"tired', 5: 'rested"'}, {350: '"tired', 390: 'said "fine"'}])
def test_unbalanced_quote_is_literal_with_tabs_and_raises_with_commas(notes, text_writer):
    lines = ["t,note,x", *(f"{index},{notes.get(index, '')},{index % 7}.5" for index in range(400))]
    text = "\n".join(lines) + "\n"
    assert_array_equal(read(text_writer(text.replace(",", "\t"), "a.tsv")).values[:, 0], np.arange(400) % 7 + 0.5)
    with pytest.raises(DataError, match="quotation mark"):
        read(text_writer(text))


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_quoted_cell_may_contain_line_breaks(delimiter, text_writer):
    text = 't|x|note\n0|1.5|"tired, cold,\nand, sadly, wet"\n1|2.5|\n2|0.5|\n'.replace("|", delimiter)
    assert_array_equal(read(text_writer(text)).values[:, 0], [1.5, 2.5, 0.5])


@pytest.mark.parametrize(
    "text",
    [
        "t,x\n0,8.536\n1,980\n2,1.200\n",
        "t;x\n0;8.536\n1;2.980\n2;1.200\n",
        "t,x\n" + "".join(f"{t},{8 + t % 2}.536\n" for t in range(400)) + "400,980\n",
    ],
    ids=["integer", "semicolons", "late integer"],
)
def test_point_before_three_digits_requires_decimal(text, text_writer):
    with pytest.raises(DataError, match="--decimal"):
        read(text_writer(text))
    assert read(text_writer(text), decimal=",").values[0, 0] == 8536
    assert read(text_writer(text), decimal=".").values[0, 0] == 8.536
