"""Climate indices, from Python and from the shell, against xarray followed by xeofs."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from xeofs.single import EOF

from ppca_dask import PPCA, load, open_data
from ppca_dask.cli.values import months
from ppca_dask.preprocessing import Anomalies, Detrend


@pytest.fixture(scope="module")
def ersst(data_dir):
    return data_dir / "ersst.nc"


@pytest.fixture(scope="module")
def raw(ersst):
    return xr.load_dataset(ersst).sst.astype(np.float64)


def anomalies(field, base):
    return (field.groupby("time.month") - base.groupby("time.month").mean()).drop_vars("month")


def first_mode(training, field):
    """The index with unit variance in the training period, as xeofs gives it."""
    model = EOF(3, use_coslat=True, solver="full").fit(training, "time")
    return model.transform(field).sel(mode=1) / model.scores().sel(mode=1).std()


def assert_same_index(found, expected):
    assert_allclose(found * np.sign(np.dot(found, expected)), expected, rtol=0, atol=1e-6)


def test_enso_is_extended_from_the_saved_model(run, ersst, raw):
    sst = open_data(ersst)
    tropics = sst.sel(time=slice("2010", "2018"), lat=slice(20, -20), lon=slice(120, 280))
    steps = [Anomalies("month", base=("2010", "2017"))]
    PPCA(3, weights="coslat", preprocess=steps).fit(tropics).save("python.nc")
    index = load("python.nc").project(sst, unit_variance=True).sel(component=0)

    box = "--select time=2010:2018 --select lat=-20:20 --select lon=120:280"
    run("fit", ersst, box, "-k 3 --weights coslat --base-period 2010:2017 -o enso.nc")
    run("transform enso.nc", ersst, "--unit-variance -o index.csv")

    field = anomalies(raw, raw.sel(time=slice("2010", "2017")))
    region = field.sel(lat=slice(20, -20), lon=slice(120, 280))
    expected = first_mode(region.sel(time=slice("2010", "2018")), region)
    assert_same_index(index, expected)
    assert_same_index(pd.read_csv("index.csv")["PC1"], expected)
    nino = field.sel(lat=slice(5, -5), lon=slice(190, 240)).mean(["lat", "lon"])
    assert abs(xr.corr(index, nino)) > 0.9


def test_the_north_pacific_mode_has_no_trend(run, ersst, raw):
    pacific = open_data(ersst).sel(lat=slice(70, 20), lon=slice(110, 260))
    model = PPCA(3, weights="coslat", preprocess=[Anomalies(), Detrend()]).fit(pacific)
    index = model.project(pacific, unit_variance=True).sel(component=0)

    box = "--select lat=20:70 --select lon=110:-100"
    run("fit", ersst, box, "-k 3 --weights coslat --anomalies --detrend --flip 1 -o pdo.nc")
    run("transform pdo.nc", ersst, "--unit-variance -o index.nc")

    field = anomalies(raw, raw).sel(lat=slice(70, 20), lon=slice(110, 260))
    field -= xr.polyval(field.time, field.fillna(0).polyfit("time", 1).polyfit_coefficients)
    assert_same_index(index, first_mode(field, field))
    assert_allclose(xr.load_dataset("index.nc").scores.sel(component=0), -index, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DJF", [12, 1, 2]),
        ("jjas", [6, 7, 8, 9]),
        ("11:2", [11, 12, 1, 2]),
        ("01,3-4", [1, 3, 4]),
        ("MAM,SON", [3, 4, 5, 9, 10, 11]),
    ],
)
def test_months(text, expected):
    assert months(text) == expected


@pytest.mark.parametrize("text", ["J", "13", "DJM", "1,"])
def test_what_names_no_months_is_refused(run, text):
    assert "expected months" in run("plan x.nc --season", text, status=2).err


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_model_of_one_season_scores_that_season(run, fields, calendar):
    time = xr.date_range("2000", periods=24, freq="MS", calendar=calendar)
    (sst := fields.sst.assign_coords(time=time)).to_netcdf("sst.nc")
    run("fit sst.nc --season NDJFM --anomalies -k 2 -o m.nc")
    assert "1, 2, 3, 11, 12" in run("transform m.nc sst.nc -o s.nc").out
    winter = sst[sst.time.dt.month.isin([11, 12, 1, 2, 3])]
    expected = PPCA(2, preprocess=[Anomalies()]).fit_transform(winter)
    xr.testing.assert_allclose(xr.load_dataset("s.nc").scores, expected)


def test_variables_on_grids_of_their_own(run, fields):
    coarse = fields.cloudy[:20, :3, ::2].assign_coords(lat=[55.0, 35, 15])
    coarse.to_netcdf("cloudy.nc")
    fields.sst.to_netcdf("sst.nc")
    with pytest.raises(ValueError, match="'time' differs"):
        open_data("*.nc", ["sst", "cloudy"])
    given = "sst.nc cloudy.nc --select time=2000:2001-06"
    both = "--variable sst --variable cloudy --select lat=10:60"
    run(f"fit {given} {both} --scale variable --weights coslat -k 2 -o model.zarr")
    run(f"impute model.zarr {given} -o filled.nc4")
    parts = [fields.sst[:18, :3], coarse[:18]]
    model = PPCA(2, scale="variable", weights="coslat").fit(parts)
    assert_allclose(load("model.zarr").explained_variance_, model.explained_variance_)
    filled = xr.load_dataset("filled.nc4")
    assert filled.cloudy.dims == ("time", "cloudy_lat", "cloudy_lon")
    assert_allclose(filled.cloudy, model.impute(parts)[1])
    fields.sst[:20].to_netcdf("sst.nc")
    assert_array_equal(open_data("*.nc", ["sst", "cloudy"])[1].lat, coarse.lat)


def test_a_file_of_one_step_extends_the_index(run, fields):
    fields["sst"][:-1].to_netcdf("past.nc")
    fields["sst"][-1].to_netcdf("latest.nc")
    run("fit past.nc -k 2 -o model.nc")
    run("transform model.nc latest.nc -o index.csv")
    found = pd.read_csv("index.csv", index_col="time", parse_dates=True)
    assert_array_equal(found.index, fields["time"][-1:])
    assert_allclose(found, load("model.nc").transform(fields["sst"][-1:]))
