"""Excel workbooks."""

import numpy as np
import pandas as pd
import pytest
import xlwt
from numpy.testing import assert_array_equal

from hdsr_core import read

SERIES = np.random.default_rng(0).normal(size=(4, 30, 3))


@pytest.fixture
def table():
    table = pd.DataFrame({"id": np.repeat(["007", "NA"], 15), "x": SERIES[0, :, 0]})
    table["when"] = np.tile(pd.date_range("2024-01-01", periods=15, freq="5min"), 2)
    return table


def test_xlsx_and_parquet_files_match_the_data_frame(table, tmp_path):
    table["x"] = table["x"].round(6)
    table.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame(["About this study"]).to_excel(book, sheet_name="Notes", index=False, header=False)
        table.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
        book.sheets["Data"]["A1"] = "Title"
    assert read(tmp_path / "a.xlsx").digest() == read(tmp_path / "a.parquet").digest() == read(table).digest()


def test_xls_file_matches_the_data_frame(table, tmp_path):
    book = xlwt.Workbook()
    timestamp_style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for name, hidden in (("Data", 0), ("Draft", 1)):
        sheet = book.add_sheet(name)
        sheet.visibility = hidden
        sheet.write(0, 0, "Title")
        for row, cells in enumerate([table.columns, *table.to_numpy()], start=2):
            for column, cell in enumerate(cells, start=1):
                if (row, column) != (6, 2):
                    sheet.write(row, column, cell, timestamp_style if column == 3 else xlwt.Style.default_style)
    book.save(tmp_path / "a.xls")
    table.loc[3, "x"] = np.nan
    assert read(tmp_path / "a.xls").digest() == read(tmp_path / "a.xls", variable="draft").digest()
    assert read(tmp_path / "a.xls").digest() == read(table).digest()


@pytest.mark.parametrize("marks", [",.", ".,"])
def test_text_columns_share_one_decimal_mark(marks, tmp_path):
    decimal, thousands = marks
    table = pd.DataFrame(
        {"x": [f"{i}{decimal}5" for i in (0, 3, 1)], "y": [f"8{thousands}315", 560, f"7{thousands}624"]}
    )
    table.to_excel(tmp_path / "a.xlsx", index=False)
    for source in (table, tmp_path / "a.xlsx"):
        assert_array_equal(read(source).values, [[0.5, 8315], [3.5, 560], [1.5, 7624]])


def test_merged_cells_of_an_xls_file_apply_to_all_their_rows(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    sheet.write_merge(0, 0, 0, 1, "Title")
    for row, cell in enumerate(["x", 1.5, 0.5, 2.5, 3.5, 0.25], start=1):
        sheet.write(row, 0, cell)
    sheet.write(1, 1, "id")
    sheet.write_merge(2, 4, 1, 1, "a")
    sheet.write_merge(5, 6, 1, 1, "b")
    book.save(tmp_path / "a.xls")
    assert_array_equal(read(tmp_path / "a.xls")["b"][:, 0], [3.5, 0.25])
