"""Results are written to NetCDF and read with netCDF4, which applies ranges as it reads."""

import copy
import re
from functools import partial

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, load, open_data
from ppca_dask.cli import main

STALE = {"valid_range", "valid_min", "valid_max", "actual_range", "unpacked_valid_range"}
PACKING = {"scale_factor", "add_offset", "missing_value", "precision", "least_significant_digit"}
REFERENCES = [
    *("bounds", "climatology", "grid_mapping", "ancillary_variables"),
    *("cell_measures", "coordinates", "formula_terms"),
]
OPENERS = {
    "open_data": lambda path: open_data(path, variable="air"),
    "xarray": lambda path: xr.load_dataset(path).air,
    "xarray, all coordinates": lambda path: xr.load_dataset(path, decode_coords="all").air,
    "xarray, no coordinates": lambda path: xr.load_dataset(path, decode_coords=False)[["air"]],
    "xarray, lazily": lambda path: xr.load_dataset(path).chunk(time=9)[["air"]],
}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "air.nc"
    rng = np.random.default_rng(0)
    stored = 28_000 + 300 * rng.normal(size=(30, 2, 4)).cumsum(2)
    stored[rng.random(stored.shape) < 0.1] = 0
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in {"time": 30, "lev": 2, "y": 4, "nv": 2}.items():
            file.createDimension(dim, size)

        def add(name, dims, values, dtype="f8", **attrs):
            variable = file.createVariable(name, dtype, dims)
            variable[...] = values
            variable.setncatts(attrs)

        time = {"units": "days since 2000-01-01", "actual_range": [0.0, 29.0]}
        add("time", ("time",), np.arange(30), climatology="time_bnds", **time)
        add("time_bnds", ("time", "nv"), np.arange(30)[:, None] + [0, 1])
        add("lev", ("lev",), [0.9, 0.5], formula_terms="sigma: lev ps: ps ptop: ptop")
        add("ps", ("time", "y"), 1e5)
        add("ptop", (), 1e3)
        add("y", ("y",), np.arange(4), bounds="y_bnds", axis="Y")
        add("y_bnds", ("y", "nv"), np.arange(4)[:, None] + [-0.5, 0.5])
        latitude = {"scale_factor": 0.01, "valid_range": np.array([1000, 9000], "i2")}
        add("lat", ("y",), [1000, 2000, 3000, 4000], "i2", units="degrees_north", **latitude)
        add("crs", (), 0, "i4", grid_mapping_name="latitude_longitude")
        add("cell_area", ("y",), 1.0, grid_mapping="crs")
        add("quality", ("time", "lev", "y"), 1, "i1")
        add(
            *("air", ("time", "lev", "y"), stored, "u2"),
            scale_factor=0.01,
            add_offset=0.0,
            missing_value=np.uint16(0),
            valid_range=np.array([7500, 65535], "u2"),
            unpacked_valid_range=[75.0, 655.35],
            actual_range=[270.0, 290.0],
            precision=2,
            least_significant_digit=1,
            units="K",
            comment="as measured",
            level=850,
            coordinates="lat",
            grid_mapping="crs: lat",
            cell_measures="area: cell_area",
            ancillary_variables="quality",
        )
    return path


def written(result, path):
    """Write a result, check all its attributes, and give its values as netCDF4 reads them."""
    result.to_netcdf(path)
    with netCDF4.Dataset(path) as file:
        for name, variable in file.variables.items():
            attrs = set(variable.ncattrs())
            assert not attrs & STALE, name
            assert variable.dtype.kind != "f" or not attrs & PACKING, name
            for key in attrs.intersection(REFERENCES):
                words = re.findall(r"\w+\b(?!:)", variable.getncattr(key))
                assert words, (name, key)
                assert set(words) <= set(file.variables), (name, key)
        return {
            name: np.ma.filled(v[...].astype(float), np.nan) for name, v in file.variables.items()
        }


@pytest.mark.filterwarnings("ignore:saving variable lat")
@pytest.mark.parametrize("opener", OPENERS)
def test_every_result_is_described_truly(packed, tmp_path, opener):
    x = OPENERS[opener](packed)
    untouched = copy.deepcopy(x)
    model = PPCA(2, tol=1e-3).fit(x)
    model.save(tmp_path / "model.zarr")
    filled, std = model.impute(x, return_std=True)
    check = partial(written, path=tmp_path / "result.nc")

    with netCDF4.Dataset(packed) as file:
        observed = file["air"][...]
    read = check(filled)["air"]
    assert np.isfinite(read).all()
    assert_allclose(read[~observed.mask], observed.compressed(), rtol=1e-12)
    for result in (
        *(std, model.reconstruct(x), model.impute(x.isel(time=3))),
        *(model.transform(x), model.project(x.isel(time=3)), model.score_samples(x)),
        *(model.components_, model.mean_, model.regression_maps(), model.sample(2)),
        *(model.inverse_transform(model.transform(x)), model.to_dataset()),
        xr.load_dataset(tmp_path / "model.zarr").drop_attrs(deep=False),
        load(tmp_path / "model.zarr").components_,
    ):
        assert all(np.isfinite(values).all() for values in check(result).values())
    xr.testing.assert_identical(x, untouched)
    assert x.time.encoding == untouched.time.encoding


def test_the_command_line_describes_its_outputs_truly(packed, tmp_path):
    model, scores, filled = (str(tmp_path / f"{name}.zarr") for name in ("m", "s", "f"))
    data = [str(packed), "--variable", "air"]
    assert main(["fit", *data, "--n-components", "2", "--output", model, "--scores", scores]) == 0
    assert main(["impute", model, *data, "--output", filled]) == 0
    for store in model, scores, filled:
        stored = xr.load_dataset(store).drop_attrs(deep=False)
        read = written(stored, tmp_path / "result.nc")
        assert all(np.isfinite(values).all() for values in read.values())
    assert_array_equal(read["air"], stored.air)
    assert_allclose(read["lat"], [10, 20, 30, 40])


def test_what_is_true_is_kept(packed):
    dataset = xr.load_dataset(packed).set_coords(["crs", "cell_area", "quality"])
    dataset.air.attrs["cell_measures"] = "volume: cell_volume area: cell_area"
    dataset.air.attrs["ancillary_variables"] = "error quality"
    dataset.quality.attrs["flag_values"] = 1
    filled = PPCA(2, tol=1e-3).fit(dataset.air).impute(dataset.air)
    assert filled.attrs == {
        "units": "K",
        "comment": "as measured",
        "level": 850,
        "grid_mapping": "crs: lat",
        "cell_measures": "area: cell_area",
        "ancillary_variables": "quality",
    }
    assert filled.y.attrs == {"axis": "Y"}
    assert filled.quality.attrs == {"flag_values": 1}
    assert filled.time.encoding["units"] == "days since 2000-01-01"
