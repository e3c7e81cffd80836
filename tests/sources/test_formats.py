"""Which files a path names, and what they are taken for."""

import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from ppca_dask import open_data
from ppca_dask.sources import formats
from tests.s3_fixture import s3, s3_server  # noqa: F401
from tests.sources.test_opening import climate

VCF = b"##fileformat=VCFv4.2\n"


def zipped():
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("data_0.nc", "CDF")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.vcf", VCF, "VCF.*vcf2zarr"),
        ("a.vcf.gz", gzip.compress(VCF, mtime=0), "VCF.*vcf2zarr"),
        ("a.nc", b"", "empty.*download it again"),
        ("a.csv", b"", "empty"),
        ("a.nc", b"\n<!DOCTYPE html><title>Log in</title>", "a web page.*login"),
        ("a.nc", b'<?xml version="1.0"?><Error>AccessDenied', "a web page or a server's error"),
        ("a.nc", zipped(), "a zip file. Unpack"),
        ("a.nc.gz", gzip.compress(b"CDF\1", mtime=0), "compressed. Unpack"),
        ("a.nc", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("zarr.json", b'{"zarr_format": 3}', "JSON.*store's folder"),
        ("a.xlsx", zipped(), "an Excel workbook"),
        ("a.bin", b"\x80\x04N.", "a pickle"),
        ("a.dat", bytes(range(50)), "in no known format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_named_for_what_it_is(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: it is .*{said}"):
        open_data(tmp_path / name)


def day(path, number, value):
    path.parent.mkdir(exist_ok=True, parents=True)
    coords = {"time": pd.date_range("2000", periods=9)[[number]], "x": [0, 1]}
    xr.DataArray(np.full((1, 2), value), coords, name="v").to_netcdf(path)
    return path


def test_the_one_bad_file_of_many_is_named(tmp_path):
    day(tmp_path / "0.nc", 0, 1.0)
    (tmp_path / "1.nc").write_text("<html>Too many requests</html>")
    with pytest.raises(ValueError, match=r"1\.nc: it is a web page"):
        open_data(tmp_path / "*.nc")


def test_netcdf_is_known_by_its_bytes_and_needs_no_zarr_module_of_ours(tmp_path):
    code = (
        "import sys, ppca_dask; ppca_dask.open_data(sys.argv[1]);"
        "sys.exit(any(f'ppca_dask.sources.{m}' in sys.modules for m in ('zarr', 'vcf', 'anndata')))"
    )
    file = day(tmp_path / "download.csv", 0, 1.0)
    assert subprocess.run([sys.executable, "-c", code, file]).returncode == 0


def test_a_format_is_one_module_and_one_row(tmp_path, monkeypatch):
    (tmp_path / "counts.py").write_text(
        "import xarray\n"
        "def open_counts(files, wanted, name):\n"
        "    return xarray.Dataset({'v': ('x', list(files[0].fs.cat_file(files[0].path)))})"
    )
    package = sys.modules["ppca_dask.sources"]
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    row = formats.FileFormat("counts", suffixes="cnt", opener="counts:open_counts")
    monkeypatch.setattr(formats, "FILE_FORMATS", (*formats.FILE_FORMATS, row))
    (tmp_path / "a.cnt").write_bytes(bytes([4, 5]))
    assert_array_equal(open_data(tmp_path / "a.cnt"), [4, 5])


@pytest.fixture(params=["absolute", "relative", "s3"])
def lookalikes(request, tmp_path, monkeypatch):
    """Opens paths among files whose names, as patterns, would match their neighbours instead."""
    for folder, value in ("run[1]", 1.0), ("run1", -1.0):
        day(tmp_path / folder / "a0.nc", 0, value)
        day(tmp_path / folder / "a[0].nc", 1, 2 * value)
        (value * climate().drop_vars("zone")).to_zarr(tmp_path / folder / "m[1].zarr")
    day(tmp_path / "run[1]/b1.nc", 2, 3.0)
    root, options = f"{tmp_path}/run[1]/", None
    if request.param == "relative":
        monkeypatch.chdir(root)
        root = ""
    elif request.param == "s3":
        bucket = request.getfixturevalue("s3")
        for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            bucket.fs.pipe_file(f"{bucket.url}/{file.relative_to(tmp_path)}", file.read_bytes())
        root, options = f"{bucket.url}/run[1]/", bucket.options
    return lambda path: open_data(
        [root + entry for entry in path] if isinstance(path, list) else root + path, None, options
    )


def test_a_path_is_no_pattern_unless_it_was_given_as_one(lookalikes):
    for path, expected in [
        ("*.nc", [1, 2, 3]),
        ("[ab][01].nc", [1, 3]),
        ("a[[]*.nc", [2]),
        ("a[0].nc", [2]),
        (["a[0].nc", "b*.nc"], [2, 3]),
    ]:
        assert_array_equal(lookalikes(path)[:, 0], expected)
    for path in "m[1].zarr", "m[1].zarr/sst":
        assert_array_equal(lookalikes(path), climate().sst)
    with pytest.raises(FileNotFoundError, match=r"b\[1\]\.nc does not exist"):
        lookalikes(["a0.nc", "b[1].nc"])
    with pytest.raises(ValueError, match="is a folder"):
        lookalikes(["a0.nc", "m[1].zarr"])
