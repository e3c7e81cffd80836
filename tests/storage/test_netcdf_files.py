"""Files that are cut short, and files that stay open."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from ppca_dask import open_data
from ppca_dask.cli import main
from ppca_dask.engine.stored import reader_of
from tests.memory import peak_growth

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
VALUES = np.arange(1, 36).reshape(7, 5)


def classic(path, file_format, records, dtypes):
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.history = "regridded; " * 301
        file.createDimension("time", None if records else 7)
        file.createDimension("cell", 5)
        file.createVariable("level", "i2", ()).weights = np.int16([1, 2, 3])
        for number, dtype in enumerate(dtypes):
            file.createVariable(f"x{number}", dtype, ("time", "cell"))[:] = VALUES
    return path


@pytest.mark.parametrize("file_format", CLASSIC)
@pytest.mark.parametrize("records", [False, True])
@pytest.mark.parametrize("dtypes", [["f8"], ["i2"], ["i1", "i2"], ["i2", "f4"]])
def test_a_classic_file_opens_only_if_its_last_value_is_whole(
    tmp_path, file_format, records, dtypes
):
    path = classic(tmp_path / "a.nc", file_format, records, dtypes)
    content, name = path.read_bytes(), f"x{len(dtypes) - 1}"
    last = VALUES[-1].astype(f">{dtypes[-1]}").tobytes()
    end = content.rindex(last) + len(last)
    path.write_bytes(content[:end])
    opened = open_data(path, name)
    assert_array_equal(opened, VALUES)
    path.write_bytes(content[: end - 1])
    with pytest.raises(OSError, match=r"a\.nc is truncated"):
        open_data(path, "x0")
    with pytest.raises(OSError, match=r"a\.nc is truncated"):
        opened.compute()


@pytest.mark.parametrize("file_format", [*CLASSIC, "NETCDF4"])
@pytest.mark.parametrize("length", [10, 1000, -100])
def test_the_command_refuses_a_cut_file(tmp_path, capsys, file_format, length):
    path = classic(tmp_path / "a.nc", file_format, True, ["f8"])
    path.write_bytes(path.read_bytes()[:length])
    assert main(["plan", str(path)]) == 1
    assert "truncated" in capsys.readouterr().err


def daily(folder, count):
    values = np.random.default_rng(0).normal(size=(count, 6))
    field = xr.DataArray(values, {"time": np.arange(count), "x": np.arange(6)}, name="sst")
    for day in range(count):
        field[day : day + 1].to_netcdf(folder / f"{day}.nc")
    return field


def test_many_files_make_a_small_reader_that_threads_can_share(tmp_path):
    field = daily(tmp_path, 60)
    pickled = pickle.dumps(reader_of(open_data(tmp_path / "*.nc").data))
    assert len(pickled) < 1500 + 60 * 40
    reader = pickle.loads(pickled)
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(reader.__getitem__, [slice(3, 50)] * 4):
            assert_array_equal(values, field[3:50])


def test_a_file_that_xarray_holds_open_is_read_and_stays_readable(data_dir):
    path = data_dir / "fill/stations.nc"
    with xr.open_dataset(path, cache=False) as theirs:
        for _ in range(3):
            xr.testing.assert_equal(open_data(path, "seen"), theirs.seen)


def test_a_file_that_has_shrunk_since_it_was_opened(tmp_path):
    field = xr.DataArray(VALUES, dims=("time", "x"), name="sst")
    field.to_netcdf(tmp_path / "a.nc")
    sst = open_data(tmp_path / "a.nc")
    field[:1].to_netcdf(tmp_path / "a.nc")
    with pytest.raises(OSError, match="changed since it was opened"):
        sst.compute()


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">i2", "<f4", ">f4", "<f8"])
@pytest.mark.parametrize("filters", [{}, {"shuffle": False}, {"fletcher32": True}])
def test_compressed_variables_however_little_of_them_was_written(tmp_path, dtype, filters):
    written = {"all": np.s_[:], "holes": np.s_[4:], "short": np.s_[:3], "none": np.s_[:0]}
    options = {"zlib": True, "chunksizes": (2, 3), "fill_value": 99, **filters}
    options["endian"] = "big" if dtype[0] == ">" else "little"
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        for dim, size in ("time", None), ("day", 7), ("cell", 5):
            file.createDimension(dim, size)
        for name, rows in written.items():
            dims = "day" if name == "none" else "time", "cell"
            file.createVariable(name, np.dtype(dtype), dims, **options)[rows] = -VALUES[rows]
    for name, rows in written.items():
        expected = np.full(VALUES.shape, np.nan)
        expected[rows] = -VALUES[rows]
        assert_array_equal(open_data(path, name), expected)
        assert_array_equal(open_data(path, name)[1:6, 2:4], expected[1:6, 2:4])


def test_inflating_a_chunk_takes_room_for_two_more(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 1000)).astype("f4")
    encoding = {"a": {"zlib": True, "complevel": 1, "chunksizes": values.shape}}
    xr.DataArray(values, name="a").to_netcdf(tmp_path / "a.nc", encoding=encoding)
    reader = reader_of(open_data(tmp_path / "a.nc").data)
    assert_array_equal(reader[:], values)
    assert peak_growth(lambda: reader[:])[0] < 3.1 * values.nbytes
