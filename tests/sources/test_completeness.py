"""Nothing that belongs to the data is left behind: no file, no coordinate and no value."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, open_data
from ppca_dask.cli import main


def field(name="sst"):
    coords = {"time": xr.date_range("2000", periods=6), "lat": [0.1, 10.1], "lon": [0, 5, 10, 15]}
    values = np.random.default_rng(0).normal(size=(6, 2, 4))
    return xr.DataArray(values, coords, name=name)


def undated(step):
    start = str(step["time"].values)
    return step.drop_vars("time").to_dataset().assign_attrs(time_coverage_start=start)


SPLITS = {
    "runs": lambda x: [x[:2], x[2:4], x[4:]],
    "steps": list,
    "steps dated by an attribute": lambda x: [undated(step) for step in x],
    "tiles": lambda x: [x[..., :1], x[..., 1:2], x[..., 2:]],
}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("odd", [0, 1, -1])
def test_a_file_that_lacks_the_variable_is_an_error(tmp_path, capsys, split, odd):
    parts = SPLITS[split](field())
    parts[odd] = SPLITS[split](field("SST"))[odd]
    for number, part in enumerate(parts):
        part.to_netcdf(tmp_path / f"{number}.nc")
    cause = f"{odd % len(parts)}.nc has no variable 'sst'"
    with pytest.raises(ValueError, match=cause):
        open_data(tmp_path / "*.nc", "sst")
    output = str(tmp_path / "model.zarr")
    assert main(["fit", str(tmp_path / "*.nc"), "--variable", "sst", "-o", output]) != 0
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("split", SPLITS)
def test_files_of_other_variables_are_passed_over(tmp_path, split):
    wind = field("wind").assign_coords(lat=field()["lat"].astype("f4"))
    for number, part in enumerate([*SPLITS[split](field()), wind[:3], wind[3:]]):
        part.to_netcdf(tmp_path / f"{number}.nc")
    field("mask")[0].drop_vars("time").to_netcdf(tmp_path / "mask.nc")
    xr.testing.assert_equal(open_data(tmp_path / "*.nc", "sst"), field())
    assert open_data(tmp_path / "*.nc", "mask").dims == ("lat", "lon")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zarr_subgroup_inherits_its_coordinates(tmp_path, zarr_format):
    tree = xr.DataTree.from_dict({"/": field().coords.to_dataset(), "a/b": field().to_dataset()})
    tree.to_zarr(tmp_path, zarr_format=zarr_format, consolidated=False)
    for source in (tmp_path, "a/b/sst"), (tmp_path / "a/b",), (tmp_path / "a/b/sst",):
        xr.testing.assert_equal(open_data(*source), tree["a/b"].to_dataset()["sst"])
    coarse = field()[..., :2].drop_vars(["time", "lat", "lon"])
    coarse.to_zarr(tmp_path, group="coarse", zarr_format=zarr_format, consolidated=False)
    assert set(open_data(tmp_path / "coarse").coords) == {"time", "lat"}


def test_values_that_rounding_puts_outside_their_range_are_kept(tmp_path):
    values = np.float32([[-1e-9, 100.00002], [-1, 101]])
    xr.DataArray(values, attrs={"valid_range": np.float32([0, 100])}).to_netcdf(tmp_path / "a.nc")
    assert_array_equal(open_data(tmp_path / "a.nc"), [values[0], [np.nan] * 2])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("coded", [False, True])
def test_an_array_is_masked_by_the_codes_that_it_declares(lazy, dtype, coded):
    raw = (100 * field()).astype(dtype).assign_attrs(_FillValue=-999, missing_value=1e20)
    raw[0, 0, 0] = -999 if coded else 0
    decoded = raw.where(raw != -999).drop_attrs()
    given = raw.chunk(time=2) if lazy else raw
    model, expected = PPCA(1).fit(given), PPCA(1).fit(decoded)
    assert_allclose(model.explained_variance_, expected.explained_variance_, 1e-3)
    assert_allclose(expected.impute(given), expected.impute(decoded), 1e-4)
