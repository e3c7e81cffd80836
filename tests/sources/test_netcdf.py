import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, open_data
from tests.sources.test_opening import DIMS, climate, is_bare_read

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
    [({"chunksizes": (7, 100, 100)}, (7, 200, 1000)), ({"contiguous": True}, (2, 1000, 1000))],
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


def written(path, values, dtype, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", 1)
        file.createDimension("cell", len(values))
        variable = file.createVariable("x", dtype, ("time", "cell"))
        variable[:] = values
        variable.setncatts(attrs)
    return path


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_masked_entries_without_a_declared_fill_value_are_gaps(tmp_path, dtype):
    path = written(tmp_path / "a.nc", np.ma.masked_array([1, 2, 3], [0, 1, 0]), dtype)
    assert_array_equal(open_data(path)[0], [1, np.nan, 3])


@pytest.mark.parametrize(
    ("stored", "dtype", "attrs", "expected"),
    [
        ([0, 100, 250], "u1", {"valid_range": np.uint8([0, 100])}, [0, 100, np.nan]),
        ([-7, 4, 8], "i2", {"valid_min": np.int16(0), "scale_factor": 0.5}, [np.nan, 2, 4]),
        ([-999, 280, 1e20], "f4", {"valid_range": [200.0, 400]}, [np.nan, 280, np.nan]),
        ([98, 99, -888, 250.5], "f4", {"valid_range": [200, 400]}, [np.nan] * 3 + [250.5]),
        ([-99.9, 5], "f8", {"valid_min": 0.0, "missing_value": -99.9}, [np.nan, 5]),
        ([-1.8, 5], "f8", {"valid_range": np.float32([-1.8, 45])}, [-1.8, 5]),
        (
            [5, 100, 250],
            "u1",
            {"valid_range": [0, 100], "scale_factor": 0.125},
            [0.625, 12.5, np.nan],
        ),
        ([-7, 4, 8], "i2", {"valid_min": 0, "scale_factor": 0.5}, [np.nan, 2, 4]),
        ([1, -6, -1], "i2", {"valid_max": np.int16(-6), "_Unsigned": "true"}, [1, 65530, np.nan]),
        # A range in unpacked units.
        (
            [-9998, 999, 5],
            "i2",
            {"valid_range": [0.0, 500], "scale_factor": 0.5},
            [np.nan, 499.5, 2.5],
        ),
        ([1, 2, 300], "i2", {"valid_range": "0 to 100"}, [1, 2, 300]),
    ],
)
def test_valid_ranges(tmp_path, stored, dtype, attrs, expected):
    path = written(tmp_path / "a.nc", stored, dtype, **attrs)
    xr.load_dataset(path, decode_cf=False).to_zarr(tmp_path / "a.zarr")
    for source in (path, tmp_path / "a.zarr"):
        assert_array_equal(open_data(source)[0], expected)
        assert not open_data(source).attrs


@pytest.mark.parametrize(
    ("stored", "dtype", "attrs"),
    [
        ([-1.5, 0, 3], "f4", {"valid_range": [200.0, 400]}),
        ([-99.9, 999, 5], "f8", {"valid_min": 0.0}),
        ([150.02, 280.5], "f4", {"valid_range": np.uint16([7500, 65535])}),
        ([-237, 100], "i2", {"valid_range": np.float32([-1.8, 45]), "scale_factor": 0.01}),
        ([999, 5], "i2", {"valid_range": [0, 500], "scale_factor": 0.5}),
    ],
    ids=["anomalies", "a fraction", "unpacked since", "packed anomalies", "either units"],
)
def test_values_that_contradict_their_range_are_refused(tmp_path, stored, dtype, attrs):
    with pytest.raises(ValueError, match=r"'x' of .*a\.nc holds .* outside its valid_range"):
        open_data(written(tmp_path / "a.nc", stored, dtype, **attrs)).compute()


def test_the_range_of_a_real_field_holds_for_it_and_not_for_its_anomalies(data_dir, tmp_path):
    sst = xr.load_dataset(data_dir / "ersst.nc").sst[:12].drop_encoding()
    assert_array_equal(open_data(data_dir / "ersst.nc")[:12], sst)
    (sst - sst.mean("time")).assign_attrs(sst.attrs).to_netcdf(tmp_path / "anomalies.nc")
    with pytest.raises(ValueError, match=r"valid_range .* of -1\.8 to 45"):
        PPCA(1).fit(open_data(tmp_path / "anomalies.nc"))


def test_imputed_values_are_not_masked_by_the_packed_range(tmp_path):
    packed = {"dtype": "u2", "scale_factor": 0.02, "_FillValue": 0}
    field = climate()
    field["sst"].attrs["valid_range"] = np.uint16([7500, 65535])
    field.to_netcdf(tmp_path / "a.nc", encoding={"sst": packed})
    sst = open_data(tmp_path / "a.nc")
    PPCA(1).fit(sst).impute(sst).to_netcdf(tmp_path / "b.nc")
    with netCDF4.Dataset(tmp_path / "a.nc") as a, netCDF4.Dataset(tmp_path / "b.nc") as b:
        assert_allclose(b["sst"][:].filled(np.nan), a["sst"][:].filled(np.nan), rtol=1e-12)


def test_files_in_different_units_are_refused(tmp_path):
    field = climate()
    field.isel(time=slice(3)).to_netcdf(tmp_path / "a.nc")
    field = field.isel(time=slice(3, None))
    field["sst"].attrs["units"] = "degF"
    field.to_netcdf(tmp_path / "b.nc")
    with pytest.raises(ValueError, match=r"'sst' in different units.*degF"):
        open_data(tmp_path / "*.nc")


@pytest.mark.parametrize("opener", [netCDF4.Dataset, h5py.File])
def test_a_variable_of_an_open_file_is_not_fitted_with_its_fill_values(tmp_path, opener):
    climate().to_netcdf(tmp_path / "a.nc", encoding={"sst": {"_FillValue": -999.0}})
    with opener(tmp_path / "a.nc") as file, pytest.raises(TypeError, match="open_data"):
        PPCA(1).fit(file["sst"])
