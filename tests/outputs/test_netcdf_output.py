import dask.array as da
import numpy as np
import pytest
import xarray as xr

from ppca_dask import PPCA
from ppca_dask.outputs.netcdf import write_netcdf


def test_labels_and_attributes_survive(tmp_path):
    times = xr.date_range("2001", periods=3, calendar="noleap", use_cftime=True)
    attrs = {"units": "K", "range": [1, 2.5], "checked": True, "notes": {"by": "é"}}
    array = xr.DataArray(
        da.ones((3, 2), chunks=1), {"time": times, "site": ["a", "b"]}, attrs=attrs
    )
    write_netcdf(array.to_dataset(name="x"), tmp_path / "x.nc")
    found = xr.load_dataset(tmp_path / "x.nc").x
    xr.testing.assert_equal(found, array)
    assert (found.units, found.range.tolist(), found.checked) == ("K", [1, 2.5], "true")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail(block):
        raise ValueError("unreadable")

    (path := tmp_path / "x.nc").write_text("old")
    lazy = da.ones(4, chunks=2).map_blocks(fail, meta=np.empty(0))
    with pytest.raises(ValueError, match="unreadable"):
        write_netcdf(xr.Dataset({"x": ("t", lazy)}), path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_filled_dataset_is_written_beside_its_deviations(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 20, 4))
    values[1, 3, 2] = np.nan
    data = xr.Dataset({name: (("time", "x"), x) for name, x in zip("uv", values, strict=True)})
    filled, std = PPCA(1).fit(data).impute(data, return_std=True)
    write_netcdf((filled, std), tmp_path / "a.nc")
    found = xr.load_dataset(tmp_path / "a.nc")
    xr.testing.assert_equal(found[["u", "v"]], filled)
    xr.testing.assert_equal(found[found.v.ancillary_variables], std.v)
