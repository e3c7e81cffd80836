from argparse import ArgumentTypeError

import numpy as np
import pytest
import xarray as xr

from ppca_dask.cli.selection import subset
from ppca_dask.cli.values import label_selection, position_selection, storage_options

MONTHS = xr.date_range("2000-01", periods=24, freq="MS")
HOURS = xr.date_range("2000-01-01", periods=4, freq="6h")


def kept(labels, *selections, slices=()):
    """The positions that the flags keep, when `c` holds these labels."""
    data = xr.DataArray(np.arange(len(labels)), {"c": ("x", labels)}, "x").chunk(x=2)
    data = subset(data, [*map(label_selection, selections)], [*map(position_selection, slices)])
    assert data.chunks
    return data.values.tolist()


@pytest.mark.parametrize(
    ("labels", "selection", "positions"),
    [
        (MONTHS, "c=2000-11:2001-02", [10, 11, 12, 13]),
        (MONTHS, "c=2001", list(range(12, 24))),
        (MONTHS[::-1], "c=:2000-02", [22, 23]),
        (MONTHS, "c=2001-12,2000-01", [0, 23]),
        (xr.date_range("2000-02-29", periods=4, calendar="360_day"), "c=2000-02", [0, 1]),
        ([60.0, 20, -20, -60], "c=-20:20", [1, 2]),
        (np.float32([34.01, 34.03, 34.05]), "c=34.01:34.03", [0, 1]),
        ([100, 5_000_000, 7], "c=1e6:", [1]),
        (["1", "1", "2", "X", "10"], "c=X,1", [0, 1, 3]),
        (np.array(["b", "a"], np.dtypes.StringDType()), "c=a", [1]),
        (["1", "3", "9", "10", "22", "X"], "c=1:22", [0, 1, 2, 3, 4]),
        (["chr1", "chr3", "chr10", "chrX", "chr3"], "c=chr2:chr10", [1, 2, 4]),
        (["b", "a", "d"], "c=b:", [0, 2]),
        (["a", "b", "c"], "c=a, c", [0, 2]),
        (2**60 + np.arange(3), f"c={2**60 + 1}", [1]),
        (2**60 + np.arange(3), f"c={2**60 + 1}:", [1, 2]),
        ([1, 2, 3], "c=1.5:3.0", [1, 2]),
        ([True, False, True], "c=True", [0, 2]),
        (np.array([b"a", b"b"]), "c=b", [1]),
        (np.arange(4).astype("m8[h]").astype("m8[s]"), "c=1h:2h", [1, 2]),
        (np.arange(4).astype("m8[h]").astype("m8[s]"), "c=180min", [3]),
        (HOURS, "c=2000-01-01T06:00", [1]),
        (HOURS, "c=2000-01-01T06:00:2000-01-01T12:00:00", [1, 2]),
        (HOURS, "c=2000-01-01T12:2000-01-02", [2, 3]),
    ],
)
def test_labels(labels, selection, positions):
    assert kept(labels, selection) == positions


def test_a_list_in_a_file(tmp_path):
    (tmp_path / "keep.txt").write_bytes(b"c\r\n\r\n a\r\n")
    assert kept(["a", "b", "c"], f"c=@{tmp_path / 'keep.txt'}") == [0, 2]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\n", "is empty"), (b"\x81\x00\x8d", "Save it as UTF-8")]
)
def test_a_list_that_cannot_be_used(tmp_path, content, cause):
    (tmp_path / "keep.txt").write_bytes(content)
    with pytest.raises(ArgumentTypeError, match=cause):
        label_selection(f"c=@{tmp_path / 'keep.txt'}")


def test_storage_options_in_a_file_do_not_depend_on_the_locale(tmp_path):
    (tmp_path / "options.json").write_text('{"key": "café"}', encoding="utf-8-sig")
    assert storage_options(f"@{tmp_path / 'options.json'}") == {"key": "café"}


def test_positions_apply_after_labels():
    assert kept(np.arange(10), "c=2:", slices=["x=:-1:3"]) == [2, 5, 8]


@pytest.mark.parametrize(
    ("labels", "selection", "cause"),
    [
        (["a", "b"], "c=a,z", "1 of the labels are not in the store, such as 'z'"),
        (["a", "b"], "d=a", r"Choose among \['c'\]"),
        ([1, 2], "c=5:6", "leaves nothing"),
        ([1, 2], "c=low:high", "run from 1 to 2"),
        (MONTHS, "c=spring:", "run from 2000-01-01"),
        (MONTHS, "c=2000,2030", "2030"),
        (MONTHS, "c=01/02/2000:", "year first"),
        (["1:100", "1:200"], "c=1:200", "both a range and a label"),
        ([True, False], "c=yes", "neither true nor false"),
        (np.arange(4).astype("m8[h]").astype("m8[s]"), "c=1:3", "needs a unit"),
    ],
)
def test_mistakes(labels, selection, cause):
    with pytest.raises(ValueError, match=cause):
        kept(labels, selection)
