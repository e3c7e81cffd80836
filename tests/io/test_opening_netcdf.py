import pickle

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from ppca_dask.io.opening import open_data
from tests.io.test_opening import DIMS, climate, is_bare_read

PACKED = {
    "dtype": "i2",
    "scale_factor": np.float32(0.01),
    "add_offset": np.float32(280),
    "_FillValue": -32768,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("file", "name"),
    [("pacific_sst.nc", "sst"), ("alboran_sst.nc", "SST"), ("storm_temperature.nc", "t")],
)
def test_real_files_match_the_netcdf_library(data_dir, file, name):
    data = open_data(data_dir / file)
    assert data.name == name
    with netCDF4.Dataset(data_dir / file) as plain:
        assert_array_equal(data.values, plain[name][:].filled(np.nan), strict=True)
    with xr.open_dataset(data_dir / file) as decoded:
        xr.testing.assert_identical(data, decoded[name])


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("encoding", [{}, PACKED])
def test_file_opens_as_in_xarray(tmp_path, file_format, encoding):
    climate().to_netcdf(tmp_path / "a[1].nc", format=file_format, encoding={"sst": encoding})
    sst = pickle.loads(pickle.dumps(open_data(tmp_path / "a[1].nc")))
    expected = xr.load_dataset(tmp_path / "a[1].nc").sst
    assert is_bare_read(sst)
    assert sst.dtype == expected.dtype
    xr.testing.assert_identical(sst, expected)


@pytest.mark.parametrize(
    ("storage", "first"),
    [({"chunksizes": (7, 100, 100)}, (7, 1000, 1000)), ({"contiguous": True}, (8, 1000, 1000))],
)
def test_chunks_are_multiples_of_the_files_and_unwritten_values_are_gaps(tmp_path, storage, first):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for dim, size in zip(DIMS, (100, 1000, 1000), strict=True):
            file.createDimension(dim, size)
        file.createVariable("x", "f4", DIMS, **storage)
    x = open_data(tmp_path / "a.nc")
    assert x.data.chunksize == first
    assert np.isnan(x[0, 0, :3].values).all()


@pytest.mark.parametrize("steps", [[[4, 5], [0, 1, 2], [3]], [2, 0, 1, 5, 4, 3]])
def test_files_are_combined_by_their_coordinates(tmp_path, steps):
    files = [tmp_path / f"{number}.nc" for number in range(len(steps))]
    for file, step in zip(files, steps, strict=True):
        climate().isel(time=step).to_netcdf(file)
    for source in tmp_path / "*.nc", files:
        xr.testing.assert_identical(open_data(source), climate().sst)


def test_variables_in_separate_files(tmp_path):
    climate().to_netcdf(tmp_path / "sst.nc")
    (-climate()).rename(sst="air").to_netcdf(tmp_path / "air.nc")
    with pytest.raises(ValueError, match="'air', 'sst'"):
        open_data(tmp_path / "*.nc")
    both = open_data(tmp_path / "*.nc", ["sst", "air"])
    assert_array_equal(both.air, -both.sst)
    assert_array_equal(open_data(tmp_path / "*.nc", "air"), both.air)


@pytest.mark.parametrize(
    "second",
    [
        climate().isel(time=[2, 3]),
        climate().isel(time=[0, 1, 2]),
        climate().isel(time=[3, 4]).assign_coords(lat=[1.0, 2.0, 3.0]),
    ],
    ids=["overlap", "copy", "another grid"],
)
def test_files_that_do_not_fit_together(tmp_path, second):
    climate().isel(time=[0, 1, 2]).to_netcdf(tmp_path / "a.nc")
    second.to_netcdf(tmp_path / "b.nc")
    with pytest.raises(ValueError, match="cannot be combined"):
        open_data(tmp_path / "*.nc")


def test_truncated_and_foreign_files(tmp_path):
    file = tmp_path / "a.nc"
    xr.Dataset({"x": (("t", "k"), np.ones((100, 100)))}).to_netcdf(file, format="NETCDF3_64BIT")
    file.write_bytes(file.read_bytes()[:-1000])
    with pytest.raises(OSError, match=r"a\.nc is truncated"):
        open_data(file)
    file.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a readable NetCDF file"):
        open_data(file)
