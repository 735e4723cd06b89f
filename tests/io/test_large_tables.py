"""Tables that are longer than the rows from which their layout is settled."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fracdask as fd
from fracdask.io.tables.table_reader import number_column, read_table

TABLE = pd.DataFrame(np.random.default_rng(0).random((900, 3)), columns=["red", "nir", "tree"])


@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (";", ","), ("\t", ","), ("|", ".")]
)
def test_numbers_are_exact_under_a_title_and_over_a_total(tmp_path, separator, decimal):
    text = TABLE.to_csv(sep=separator, decimal=decimal, index=False)
    (tmp_path / "plots.csv").write_text(f"June\n\n{text}Total{separator}1{separator}2\n")
    with pytest.warns(fd.Notice, match="left out row 904"):
        assert_array_equal(read_table(tmp_path / "plots.csv"), TABLE)


def with_row(tmp_path, row):
    lines = TABLE.to_csv(index=False).splitlines()
    lines[700] = row
    (tmp_path / "plots.csv").write_text("\n".join(lines))
    return tmp_path / "plots.csv"


def test_late_gaps_and_percent_signs_are_read(tmp_path):
    table = read_table(with_row(tmp_path, "n/a,-,45%"))
    assert_array_equal(table.loc[701], [np.nan, np.nan, 0.45])
    assert_array_equal(table.drop(701), TABLE.drop(699))


def test_a_late_typo_is_named_by_its_row(tmp_path):
    with pytest.raises(fd.InputError, match="row 701: '0.2o'"):
        number_column(read_table(with_row(tmp_path, "0.1,0.2o,0.3")), "nir")


@pytest.mark.parametrize("row", ["0,1,0.2,0.3", "0,1,0,2,0,3", "0.1,0.2,0.3,,7"])
def test_a_late_row_with_too_many_cells_is_refused(tmp_path, row):
    with pytest.raises(fd.InputError, match="701"):
        read_table(with_row(tmp_path, row))


def test_grouped_thousands_after_many_small_whole_numbers(tmp_path):
    rows = [f"{height};0,25" for height in range(300)]
    (tmp_path / "plots.csv").write_text("\n".join(["height;tree", *rows, "1.250;0,5"]))
    assert read_table(tmp_path / "plots.csv")["height"].tolist() == [*range(300), 1250]


@pytest.mark.parametrize(
    "text",
    [
        'Plots of "June"\n\nname,code,tree\n"a, b",1.1,0.5\n\n c ,1.10,1e-1\nNA,01,+1\n',
        '\ufeff"name","tree"\r\n"6"" pine",0.5\r\n"",0.25',
        '"the\nname",450\n1,0.5\n2,0.25\n',
        'name;tree\n "a;b";0,5\n\'=c;0,25\n',
        'name,tree\n"a\nb",0.5\nc,0.25\n',
        "name,tree\ra,0.5\rb,0.25\r",
    ],
)
def test_both_parsers_read_the_same(tmp_path, text):
    (tmp_path / "arrow.csv").write_bytes(text.encode())
    (tmp_path / "pandas.csv").write_bytes(text.lstrip("\ufeff").encode("utf-16"))
    pd.testing.assert_frame_equal(
        read_table(tmp_path / "arrow.csv"), read_table(tmp_path / "pandas.csv", encoding="utf-16")
    )


def test_an_unclosed_quote_swallows_no_rows(tmp_path):
    (tmp_path / "plots.csv").write_text('tree,name\n0.1,a\n0.2,"b\n0.3,c\n')
    with pytest.raises(fd.InputError, match="cannot be read"):
        read_table(tmp_path / "plots.csv")
