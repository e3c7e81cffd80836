"""Which variable is the data, and which are its labels."""

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, load, open_data
from ppca_dask.cli import main
from tests.sources.test_opening import DIMS, climate


@pytest.fixture(params=["a.nc", "a.zarr"])
def stored(request, tmp_path):
    def store(dataset):
        path = tmp_path / request.param
        dataset.to_netcdf(path) if path.suffix == ".nc" else dataset.to_zarr(path, mode="w")
        return path

    return store


def test_an_ancillary_variable_is_not_the_data(stored):
    rain = ("time", "station"), np.ones((4, 3)), {"ancillary_variables": "flags"}
    dataset = xr.Dataset({"rain": rain, "flags": (("time", "station", "test"), np.ones((4, 3, 2)))})
    assert open_data(stored(dataset)).name == "rain"
    assert open_data(stored(dataset), "flags").shape == (4, 3, 2)


def test_variables_that_name_each_other_are_both_candidates(stored):
    dataset = climate().assign(error=climate().sst.assign_attrs(ancillary_variables="sst"))
    dataset["sst"].attrs["ancillary_variables"] = "error"
    with pytest.raises(ValueError, match="could be the data"):
        open_data(stored(dataset))


def test_cell_measures_are_coordinates_and_their_kind_hides_nothing(stored):
    cells = np.arange(12.0).reshape(3, 4)
    area = DIMS, climate().sst.values, {"cell_measures": "area: cell_area volume: elsewhere"}
    opened = open_data(stored(xr.Dataset({"area": area, "cell_area": (DIMS[1:], cells)})))
    assert (opened.name, opened.attrs) == ("area", area[2] | {"external_variables": "elsewhere"})
    assert_array_equal(opened.coords["cell_area"], cells)


def test_latitudes_that_no_attribute_lists_give_the_same_weights(stored):
    clean = climate().sst.reset_coords(drop=True)
    dataset = clean.to_dataset().swap_dims(lat="latitude", time="record").reset_coords()
    opened = open_data(stored(dataset.transpose("latitude", ...)))
    assert_array_equal(opened.lat, clean.lat)
    ours, expected = (PPCA(2, weights="coslat").fit(x) for x in (opened, clean))
    assert_allclose(ours.explained_variance_, expected.explained_variance_, rtol=1e-5)


def era5():
    sst = climate().sst
    final = sst.time < sst.time[4]
    layers = xr.concat([sst.where(final), sst.where(~final)], "expver")
    return layers.assign_coords(expver=[1, 5]).transpose("time", ...)


def test_the_layers_of_era5_are_merged(stored, tmp_path):
    path = stored(era5())
    xr.testing.assert_identical(open_data(path), climate().sst)
    assert main(["fit", str(path), "-k", "2", "-o", str(tmp_path / "m.zarr")]) == 0
    expected = PPCA(2).fit(climate().sst).explained_variance_
    assert_allclose(load(tmp_path / "m.zarr").explained_variance_, expected, rtol=1e-5)


def test_layers_that_are_not_or_cannot_be_merged_are_refused(stored):
    with pytest.raises(ValueError, match="'expver'"):
        PPCA(1).fit(era5())
    with pytest.raises(ValueError, match=r"'expver' .* different values"):
        open_data(stored(era5().fillna(0))).compute()


@pytest.mark.parametrize(
    ("dims", "samples"),
    [
        (("location", "year"), "year"),
        (("member", "year", "lat", "lon"), "year"),
        (("station", "water_year"), "water_year"),
        (("lat", "season"), "season"),
        (("Month", "time"), "time"),
        (("lead_month", "init_date"), "init_date"),
        (("hour", "sample"), "sample"),
        (("gene", "yearling"), "gene"),
    ],
)
def test_periods_are_time(dims, samples):
    x = xr.DataArray(np.random.default_rng(0).normal(size=(4,) * len(dims)), dims=dims)
    assert PPCA(1).fit(x).project(x).dims == (samples, "component")


def test_two_periods_are_ambiguous():
    with pytest.raises(ValueError, match="looks like time"):
        PPCA(1).fit(xr.DataArray(np.ones((3, 4, 5)), dims=("year", "month", "x")))


def grouped(path, field):
    """Coordinates above the data's group, and beside it."""
    field.coords.to_dataset()[["lat", "lon"]].reset_coords(drop=True).to_netcdf(path)
    inner = field.reset_coords(drop=True).drop_vars(["lat", "lon"])
    inner.to_netcdf(path, mode="a", group="Grid")
    return path


def test_groups_are_listed_and_opened_by_path(tmp_path):
    expected = climate().sst.reset_coords(drop=True)
    path = grouped(tmp_path / "a.nc", climate())
    xr.testing.assert_identical(open_data(path), expected)
    (-expected).to_netcdf(path, mode="a", group="Grid/night")
    with pytest.raises(ValueError, match="'Grid/sst', 'Grid/night/sst'"):
        open_data(path)
    for name in "Grid/sst", "/Grid/sst":
        xr.testing.assert_identical(open_data(path, name), expected)
    assert list(open_data(path, ["Grid/sst", "Grid/night/sst"])) == ["Grid_sst", "Grid_night_sst"]
    model = str(tmp_path / "m.zarr")
    assert main(["fit", str(path), "--variable", "Grid/sst", "-k", "1", "-o", model]) == 0
    assert load(model).n_samples_ == 6


def test_groups_of_remote_files_are_joined(tmp_path):
    memory = fsspec.filesystem("memory")
    for start in 0, 3:
        path = grouped(tmp_path / "a.nc", climate().isel(time=slice(start, start + 3)))
        memory.pipe_file(f"/{tmp_path.name}/{start}.nc", path.read_bytes())
    joined = open_data(f"memory://{tmp_path.name}/*.nc", "Grid/sst")
    xr.testing.assert_identical(joined, climate().sst.reset_coords(drop=True))


@pytest.mark.parametrize("remote", [False, True])
def test_plain_hdf5(tmp_path, remote):
    values = np.arange(16.0).reshape(4, 4)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["swath/lat"] = values + 1
        file["run/x"] = values.astype(">f4")
        file["run/x"].attrs["_FillValue"] = np.float32(3)
        file["run/note"] = "text"
    if remote:
        fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/a.h5", path.read_bytes())
        path = f"memory://{tmp_path.name}/a.h5"
    opened = open_data(path)
    assert len(set(opened.dims)) == 2
    assert_array_equal(opened, np.where(values == 3, np.nan, values))


@pytest.mark.parametrize(("months", "samples"), [(12, "station"), (30, "month")])
def test_stations_with_one_cycle_each_are_the_samples(months, samples):
    x = xr.DataArray(np.random.default_rng(0).normal(size=(9, months)), dims=("station", "month"))
    assert PPCA(1).fit(x).sample_dims_ == (samples,)
