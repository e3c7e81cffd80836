"""NetCDF outputs are valid CF, keep what describes the cells, and read back alike."""

import json
import shutil
import subprocess
import tracemalloc

import dask
import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from numpy.testing import assert_array_equal

from ppca_dask import PPCA, load, open_data
from ppca_dask.cli import main
from ppca_dask.outputs.netcdf import write_netcdf
from ppca_dask.preprocessing import Anomalies, Detrend
from tests.outputs import cf_files
from tests.s3_fixture import s3, s3_server  # noqa: F401

GRIDS = {"regular": "CF-1.8", "rotated": "CF-1.7", "stations": "CF-1.6"}
KINDS = ("model", "scores", "filled")


def run(*words):
    assert main([*map(str, words), "-q"]) == 0


@pytest.fixture(scope="module", params=GRIDS)
def folder(request, tmp_path_factory):
    """An input, and each kind of output."""
    folder = tmp_path_factory.mktemp(request.param)
    given = cf_files.write(folder / "input.nc", request.param, GRIDS[request.param])
    model, scores = folder / "model.nc", folder / "scores.nc"
    run("fit", given, "-k", 2, "--detrend", "-o", model, "--scores", scores, "--covariance")
    run("impute", model, given, "-o", folder / "filled.nc")
    return folder


def test_outputs_pass_the_checker(folder):
    if not (checker := shutil.which("compliance-checker")):
        pytest.skip("IOOS's compliance-checker is not on the PATH")
    files = [folder / f"{kind}.nc" for kind in ("input", *KINDS)]
    versions = [xr.open_dataset(file).Conventions.lower().replace("-", ":") for file in files]
    for version in set(versions):
        chosen = [file for file, own in zip(files, versions, strict=True) if own == version]
        command = [checker, "-t", version, "-f", "json_new", "-o", "-", *chosen]
        done = subprocess.run(command, capture_output=True, text=True)
        reports = json.loads(done.stdout).items()
        assert len(reports) == len(chosen)
        for file, report in reports:
            checks = report[version]["high_priorities"] + report[version]["medium_priorities"]
            assert [check["msgs"] for check in checks if len(set(check["value"])) > 1] == [], file


@pytest.mark.parametrize("kind", KINDS)
def test_netcdf4_reads_what_xarray_does(folder, kind):
    expected = xr.load_dataset(folder / f"{kind}.nc", decode_times=False)
    with netCDF4.Dataset(folder / f"{kind}.nc") as root:
        assert set(root.variables) == set(expected.variables)
        for name, variable in root.variables.items():
            assert_array_equal(np.ma.filled(variable[...], np.nan), expected[name])
        assert root.Conventions.startswith("CF-1.")
        assert "ppca-dask" in root.history.splitlines()[0]


def test_what_describes_the_cells_is_kept(folder):
    given, model, scores, filled = (xr.load_dataset(folder / f"{k}.nc") for k in ("input", *KINDS))
    assert set(filled.variables) == {*given.variables, "tas_std"}
    assert filled.history.endswith("\nmade")
    assert filled.Conventions == scores.Conventions == given.Conventions
    assert scores.scores.units == filled.tas_std.units == "K"
    for name in (name for name in given.variables if name.endswith("_bnds")):
        for output in filled, scores if name == "time_bnds" else model:
            assert output[name.removesuffix("_bnds")].bounds == name
            assert_array_equal(output[name], given[name])
    for key in {"grid_mapping", "cell_measures"} & set(given.tas.attrs):
        name = given.tas.attrs[key].split()[-1]
        for output, variable in (filled, "tas"), (filled, "tas_std"), (model, "components"):
            assert output[variable].attrs[key] == given.tas.attrs[key]
            assert given[name].attrs.items() <= output[name].attrs.items()


def test_a_model_is_the_same_from_netcdf_as_from_zarr(folder, tmp_path):
    (model := load(folder / "model.nc")).save(tmp_path / "model.zarr")
    load(tmp_path / "model.zarr").save(tmp_path / "again.nc")
    first, again = xr.load_dataset(folder / "model.nc"), xr.load_dataset(tmp_path / "again.nc")
    xr.testing.assert_identical(first, again.assign_attrs(first.attrs))
    data = open_data(folder / "input.nc")
    fitted = PPCA(2, preprocess=[Detrend()]).fit(data)
    xr.testing.assert_identical(model.to_dataset(), fitted.to_dataset())
    xr.testing.assert_identical(model.impute(data), fitted.impute(data))


@pytest.mark.parametrize("grid", ["regular", "rotated"])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_bounds_follow_a_selection_from_joined_files(tmp_path, grid, calendar):
    whole = xr.load_dataset(cf_files.write(tmp_path / "whole", grid, calendar=calendar))
    for number, steps in enumerate([range(20, 36), range(20)]):
        cf_files.write(tmp_path / f"{number}.nc", grid, steps=steps, calendar=calendar)
    picked = dict(zip(whole.tas.dims, [slice(15, 30, 2), [1, 3], slice(2, None)], strict=True))
    write_netcdf(open_data(tmp_path / "?.nc").isel(picked), tmp_path / "part.nc")
    found = xr.load_dataset(tmp_path / "part.nc")
    for name in "time_bnds", "lat_bnds", "lon_bnds":
        xr.testing.assert_equal(found[name].variable, whole.isel(picked)[name].variable)


def test_bounds_turn_with_their_labels_and_are_dropped_where_untrue(tmp_path):
    data = open_data(cf_files.write(tmp_path / "input.nc", "regular"))
    moved = data.isel(lat=slice(None, None, -1))
    moved = moved.assign_coords(lon=moved.lon.copy(data=moved.lon.values + 1))
    write_netcdf(PPCA(1).fit(moved).mean_, tmp_path / "mean.nc")
    found = xr.load_dataset(tmp_path / "mean.nc")
    assert found.lat_bnds[0].values.tolist() == [40, 20]
    assert "lon_bnds" not in found
    assert "bounds" not in found.lon.attrs


def test_cell_areas_in_another_file_stay_named(tmp_path):
    values, attrs = np.random.default_rng(0).normal(size=(9, 4)), {"cell_measures": "area: cells"}
    xr.DataArray(values, dims=("time", "x"), name="tas", attrs=attrs).to_netcdf(tmp_path / "in.nc")
    data = open_data(tmp_path / "in.nc")
    write_netcdf(PPCA(1).fit(data).impute(data), tmp_path / "out.nc")
    found = xr.load_dataset(tmp_path / "out.nc")
    assert (found.external_variables, found.tas.cell_measures) == ("cells", "area: cells")
    assert "external_variables" not in found.tas.attrs


def tables():
    values = np.random.default_rng(0).normal(size=(40, 4))
    time = xr.date_range("2000", periods=40, freq="MS")
    labels = {"ids": ("x", [2**60, 1, 2, 3]), "sea": ("x", [True, False, True, True])}
    odd = xr.DataArray(values, {"time": time, "x": ["é", "", "a b", "c"], **labels}, ("time", "x"))
    yield values, None
    yield pd.DataFrame(values, columns=["a", "=b", "c/d", "e"]), None
    yield odd.rename("t 2m"), [Anomalies()]
    yield xr.Dataset({"a": odd, "b-2": odd.cumsum("time"), "b_2": odd**2}), None


@pytest.mark.parametrize(("data", "steps"), list(tables()))
def test_any_model_survives_netcdf(tmp_path, data, steps):
    (model := PPCA(2, preprocess=steps).fit(data)).save(tmp_path / "model.nc")
    again = load(tmp_path / "model.nc")
    xr.testing.assert_identical(again.to_dataset(), model.to_dataset())
    assert_array_equal(again.transform(data), model.transform(data))


def test_only_a_model_replaces_a_model(tmp_path):
    data = open_data(given := cf_files.write(tmp_path / "input.nc", "regular")).compute()
    model, path = PPCA(1).fit(data + 0), tmp_path / "model.nc"
    model.save(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.save(path)
    model.save(path, overwrite=True)
    with pytest.raises(FileExistsError, match="is a saved model"):
        write_netcdf(data, path, overwrite=True)
    with pytest.raises((FileExistsError, ValueError), match=r"is not a saved model|the input"):
        model.save(given, overwrite=True)
    with pytest.raises(ValueError, match="NetCDF of something else"):
        load(given)


def test_a_damaged_model_is_refused(tmp_path):
    model = PPCA(1).fit(np.random.default_rng(0).normal(size=(9, 50)))
    model.save(path := tmp_path / "model.nc")
    content = path.read_bytes()
    path.write_bytes(content.replace(model.mean_[7].tobytes(), bytes(8)))
    with pytest.raises(OSError, match="Cannot read the variable"):
        load(path)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(ValueError, match="truncated"):
        load(path)


def test_a_model_is_saved_to_a_url(s3):  # noqa: F811
    model, url = PPCA(1).fit(np.eye(4) + np.arange(4) * np.eye(4)), f"{s3.url}/model.nc"
    model.save(url, storage_options=s3.options)
    with pytest.raises(FileExistsError):
        model.save(url, storage_options=s3.options)
    assert_array_equal(load(url, s3.options).components_, model.components_)


def test_a_lazy_result_is_never_held_whole(tmp_path):
    values = da.arange(8_000_000, chunks=100_000, dtype="f4").reshape(-1, 1000)
    tracemalloc.start()
    with dask.config.set(num_workers=2):
        write_netcdf(xr.DataArray(values, dims=("time", "x"), name="v"), tmp_path / "v.nc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4
    assert_array_equal(xr.load_dataarray(tmp_path / "v.nc")[::997], values[::997])


def test_worker_processes_take_turns(tmp_path):
    data = open_data(cf_files.write(tmp_path / "input.nc", "regular")).chunk(time=2)
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=2, **local):
        write_netcdf(data, tmp_path / "copy.nc")
    xr.testing.assert_equal(open_data(tmp_path / "copy.nc"), data)


def test_scores_on_a_map_have_their_components_first(tmp_path):
    data = open_data(cf_files.write(tmp_path / "input.nc", "regular"))
    scores = PPCA(2, sample_dims=("lat", "lon")).fit_transform(data)
    write_netcdf(scores, tmp_path / "scores.nc")
    found = xr.load_dataset(tmp_path / "scores.nc").scores
    xr.testing.assert_equal(found, scores.transpose("component", ...))


def test_a_list_of_results_on_different_grids_shares_a_file(tmp_path):
    fine = open_data(cf_files.write(tmp_path / "input.nc", "regular"))
    patterns = PPCA(2).fit([fine, fine[:, ::2].rename("coarse")]).components_
    write_netcdf(patterns, tmp_path / "patterns.nc")
    found = xr.load_dataset(tmp_path / "patterns.nc")
    assert_array_equal(found.coarse, patterns[1])
    assert found[found.coarse_lat.bounds].values.tolist() == [[-40, -20], [0, 20]]
    assert found.coarse.cell_measures == "area: coarse_area"
