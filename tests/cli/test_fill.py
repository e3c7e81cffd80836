import numpy as np
import pytest
import xarray as xr

from ppca_dask import PPCA
from ppca_dask.preprocessing import KeepFeatures, Log
from tests.filling.local.fields import clouded, eddies


@pytest.fixture
def cloudy(run):
    seen = clouded(eddies(24, (10, 12))).assign_attrs(units="degC")
    seen[:, 5, 5] = np.nan
    data = seen.to_dataset().assign(sea=(seen.lat > -7).broadcast_like(seen.lon).astype("i1"))
    data.to_netcdf("in.nc")
    return data


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_fill_writes_what_impute_gives(run, cloudy, output, tmp_path):
    said = run(f"fill in.nc --variable sst --mask sea --log --output {output} --figure fill.png")
    model = PPCA("cv", preprocess=[KeepFeatures(where=cloudy.sea), Log()]).fit(cloudy.sst)
    filled, std = model.impute(cloudy.sst, return_std=True)
    written = xr.load_dataset(output)
    xr.testing.assert_allclose(written.sst, filled, atol=1e-3)
    xr.testing.assert_allclose(written.sst_std, std, atol=1e-3)
    assert written.sst[:, 5, 5].notnull().all()
    assert written.sst.units == written.sst_std.units == "degC"
    assert f"RMSE {model.validation_.rmse:.4g}"[:-1] in said.out
    assert "95% intervals cover" in said.out
    assert (tmp_path / "fill.png").read_bytes().startswith(b"\x89PNG")


def test_fill_replaces_neither_its_input_nor_an_output(run, cloudy, tmp_path):
    before = (tmp_path / "in.nc").read_bytes()
    run("fill in.nc --variable sst --output in.nc --overwrite", status=1)
    (tmp_path / "out.nc").write_text("mine")
    assert "overwrite" in run("fill in.nc --variable sst --output out.nc", status=1).err
    assert (tmp_path / "in.nc").read_bytes() == before
    assert (tmp_path / "out.nc").read_text() == "mine"


def test_stations_are_filled_and_drawn(run, cloudy):
    stations = cloudy.sst.stack(station=["lat", "lon"]).reset_index("station")
    stations.assign_coords(station=[f"s{k}" for k in range(120)]).to_netcdf("stations.nc")
    run("fill stations.nc -k 2 --output out.nc --figure fill.svg")
    written = xr.load_dataset("out.nc")
    assert written.station[3] == "s3"
    assert written.sst.isnull().sum() == 24


def test_variables_on_different_grids_are_filled_and_drawn(run, cloudy, tmp_path):
    cloudy[["sst"]].to_netcdf("fine.nc")
    cloudy.sst[:, ::2, ::2].rename("coarse").to_netcdf("coarse.nc")
    both = "fine.nc coarse.nc --variable sst --variable coarse"
    run(f"fill {both} -k 2 --output out.nc --figure fill.svg")
    assert xr.load_dataset("out.nc").coarse.notnull().all()
    assert "sst at time" in (tmp_path / "fill.svg").read_text()


def test_fill_counts_the_gaps_that_anomalies_leave(run):
    time = xr.date_range("2001", periods=48, freq="MS")
    values = np.random.default_rng(0).normal(size=(48, 3)).repeat(2, axis=1)
    values[::12, 0] = values[3::12, 1] = values[5, 2] = values[:, 5] = np.nan
    xr.DataArray(values, {"time": time, "site": range(6)}, name="t").to_netcdf("in.nc")
    assert "gaps among 8 entries stay NaN" in run("fill in.nc --anomalies -k 2 -o out.nc").err
    assert xr.load_dataset("out.nc").t[:, :5].isnull().sum() == 8
