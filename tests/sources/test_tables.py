"""CSV, TSV and Parquet, however they were saved."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from ppca_dask import PPCA, open_data
from ppca_dask.preprocessing import Detrend

CLEAN = "name,a,µ b,kind\nJosé,1.5,-2,x\n007,,3000.25,y z\nNA,0.125,7,x\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VALUES = [[1.5, -2], [np.nan, 3000.25], [0.125, 7]]


def opened(folder, content, variable=None, name="t.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return open_data(folder / name, variable)


def each_line(change):
    return "".join(f"{change(line)}\n" for line in CLEAN.splitlines())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        SEMICOLONS,
        f"sep=;\n{SEMICOLONS};;;\n",
        f"Results of 2024,,,\n,,,\n# made by hand, twice\n{CLEAN},,,\n\n",
        CLEAN.replace("\n007", "\n\n,,,\n007"),
        CLEAN.replace(",,", ",#N/A,").replace("-2", "−2"),
        CLEAN.replace(",,", ", . ,"),
        CLEAN.replace("3000.25", '"3,000.25"') + "Total,1.625,3005.25,\n",
        SEMICOLONS.replace("3000", "3.000"),
        SEMICOLONS.replace("3000", "3\xa0000"),
        each_line(lambda line: f"{line},,"),
        each_line(lambda line: f",{line}"),
        each_line(lambda line: line.replace(",", " , ")),
        each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    ],
    ids=range(18),
)
def test_text_is_read_alike_however_it_was_saved(tmp_path, content):
    labels = {"name": ["José", "007", "NA"], "feature": ["a", "µ b"]}
    expected = xr.DataArray(VALUES, labels).assign_coords(kind=("name", ["x", "y z", "x"]))
    xr.testing.assert_equal(opened(tmp_path, content), expected)


@pytest.mark.parametrize(
    ("content", "features", "dim"),
    [
        ("3,1,2\n4,5,6\n", ["column_1", "column_2", "column_3"], "sample"),
        ("0,1,2\n3,1,2\n4,5,6\n", ["0", "1", "2"], "sample"),
        (",1990,1995,2005\n0,3,1,2\n1,4,5,6\n", ["1990", "1995", "2005"], "sample"),
        ("a b c\nr1 3 1 2\nr2 4 5 6\n", ["a", "b", "c"], "sample"),
        ("a,b,c\n3,1,2,\n4,5,6,\n", ["a", "b", "c"], "sample"),
        ("a,Subject ID,b,c\n3,10,1,2\n4,11,5,6\n", ["a", "b", "c"], "Subject ID"),
        ("date,72503,10384,3772\n2020-01-31,3,1,2\n2020-02-29,4,5,6\n", None, "date"),
    ],
)
def test_headers_and_row_names(tmp_path, content, features, dim):
    data = opened(tmp_path, content)
    assert data.values.tolist() == [[3, 1, 2], [4, 5, 6]]
    assert data.dims == (dim, "feature")
    assert data.feature.values.tolist() == features if features else data.date.dt.month[1] == 2


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a,b\n1,2\n3,oops\n5,6\n", "Line 3 of .* has 'oops' in the column 'b'"),
        ('a,b\n1,"1,234"\n3,"2,345"\n', "Line 2 of .* has '1,234'"),
        ("a,b\n1,5%\n3,7%\n", "Line 2 of .* has '5%'"),
        ("a;b\n1,5;1.234\n3,5;2\n", "Line 2 of .* has '1.234'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 of .* has 2 cells"),
        ("a,b\n1,2\n4,5,6\n6,7\n", "Line 3 of .* has 3 cells"),
        ("a,b\n1,ND\n2,ND\n3,0.4\n4,ND\n5,0.7\n", "Line 2 of .* has 'ND'"),
        ("a,b,a\n1,2,3\n", "two columns called 'a'"),
        ("5.1,3.5,1.4\n4.9,3.0,1.4\n", "could be the names of the columns or the first sample"),
        ("a,b\nx,y\n", "no column of numbers"),
        ("a,b\n", "no column of numbers"),
        ('a,b\n1,"2\n3,4\n', "not a readable table"),
    ],
)
def test_what_is_doubtful_is_an_error(tmp_path, content, said):
    with pytest.raises(ValueError, match=said):
        opened(tmp_path, content)


@pytest.mark.parametrize("last", ["", ",,\n", "Total,4,6\n"])
def test_dates_beside_rows_that_are_left_out(tmp_path, last):
    data = opened(tmp_path, f"day,a,b\n2024-01-31,1,2\n,,\n2024-02-01,3,4\n{last}")
    assert data["day"].dt.dayofyear.values.tolist() == [31, 32]


@pytest.mark.parametrize("name", ["Веги", "父暗", "Ωmega", "µg", "Łódź"])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, name):
    data = opened(tmp_path, f"id,a\n2431 {name},1\nNA19835,2\n")
    assert data["id"].values.tolist() == [f"2431 {name}", "NA19835"]


def test_columns_are_chosen_by_name(tmp_path):
    data = opened(tmp_path, "id,chromosome,a,b\n1,1,5,6\n2,X,7,8\n3,2,9,0\n", ["b", "id"])
    assert {name: array.values.tolist() for name, array in data.items()} == {
        "b": [6, 8, 0],
        "id": [1, 2, 3],
    }
    assert data.a.values.tolist() == [5, 7, 9]


def test_a_measurement_that_is_not_chosen_names_no_rows_and_keeps_its_digits(tmp_path):
    data = opened(tmp_path, f"code,a,b\n{2**60 + 1},1,2\n7,3,4\n", ["a", "b"])
    assert data.a.dims == ("sample",)
    assert data.code.values.tolist() == [2**60 + 1, 7]


def test_a_column_that_turns_out_to_hold_text(tmp_path):
    data = opened(tmp_path, "a,plot,b,run\n1,01,2,1_1\n3,01,4,1_2\n5,x,Null,1_3\n7,y,8,1_4\n")
    assert_array_equal(data, [[1, 2], [3, 4], [5, np.nan], [7, 8]])
    assert data["plot"].values.tolist() == ["01", "01", "x", "y"]
    assert data["run"].values[0] == "1_1"


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=st.floats(width=64)),
    st.sampled_from([(",", "."), ("\t", "."), (";", ",")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_every_number_is_read_exactly(tmp_path_factory, values, marks, quoting):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    frame = pd.DataFrame(values).add_prefix("x")
    frame.to_csv(path, sep=marks[0], decimal=marks[1], quoting=quoting, index_label="id")
    assert_array_equal(open_data(path), values)


@pytest.mark.filterwarnings("error")
def test_text_far_below_numbers(tmp_path):
    header, row = ",".join(f"x{j}" for j in range(600)), "1," * 599
    data = opened(tmp_path, f"{header}\n" + f"{row}2.5\n" * 1100 + f"{row}−3\n")
    assert data[-2:, -1].values.tolist() == [2.5, -3]


@pytest.mark.parametrize("decimals", [1, 7, 13, 14, 15, 16])
def test_short_numbers_are_exact_too(tmp_path, decimals):
    texts = [f"{x:.{decimals}f}" for x in np.random.default_rng(0).uniform(1, 10, 2000)]
    data = opened(tmp_path, "a,b\n" + "".join(f"{text},1\n" for text in texts))
    assert data[:, 0].values.tolist() == list(map(float, texts))


def test_files_are_joined_and_may_be_compressed(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_array_equal(open_data(tmp_path / "*.csv.gz"), VALUES * 2)
    (tmp_path / "c.csv.gz").write_bytes(gzip.compress(CLEAN.replace("a,µ", "c,µ").encode()))
    with pytest.raises(ValueError, match="their columns differ"):
        open_data(tmp_path / "*.csv.gz")
    with pytest.raises(ValueError, match=r"Cannot unpack .*d\.csv\.gz"):
        opened(tmp_path, gzip.compress(CLEAN.encode())[:-9], name="d.csv.gz")


def test_parquet_is_lazy_and_keeps_its_index(tmp_path):
    frame = pd.DataFrame(
        {"a": np.arange(10.0), "kind": pd.Categorical(list("xy") * 5), "n": [None, *range(9)]},
        pd.date_range("2000", periods=10, name="day"),
    ).astype({"n": "Int32"})
    frame[:7].to_parquet(tmp_path / "0.parquet", row_group_size=3)
    frame[7:].to_parquet(tmp_path / "1.parquet")
    data = open_data(tmp_path / "*.parquet")
    assert data.chunks[0] == (3, 3, 1, 3)
    assert_array_equal(data.day, frame.index)
    assert_array_equal(data.kind, frame.kind)
    assert_array_equal(data[2:9], frame[["a", "n"]][2:9].to_numpy(float, na_value=np.nan))
    (tmp_path / "1.parquet").write_bytes((tmp_path / "1.parquet").read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"1\.parquet is not a readable Parquet"):
        open_data(tmp_path / "*.parquet")


@pytest.mark.parametrize(
    ("name", "labels", "elapsed"),
    [
        ("year", "1990 1991 1995 1996 2003", [0, 1, 5, 6, 13]),
        ("time", "0,0 0,5 2 2,25 10", [0, 0.5, 2, 2.25, 10]),
        ("date", "20240130 20240131 20240201 20240301 20240302", [0, 1, 2, 31, 32]),
    ],
)
def test_times_that_look_like_numbers_serve_a_trend(tmp_path, name, labels, elapsed):
    values = np.random.default_rng(0).integers(0, 99, (5, 3))
    rows = [";".join(map(str, [at, *row])) for at, row in zip(labels.split(), values, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join([f"{name};a;b;c", *rows]))
    model = PPCA(1, preprocess=[Detrend()]).fit(open_data(tmp_path / "t.csv"))
    rest = values - np.vander(elapsed, 2) @ np.polyfit(elapsed, values, 1)
    assert float(model.explained_variance_[0]) == pytest.approx(np.linalg.norm(rest, 2) ** 2 / 5)
