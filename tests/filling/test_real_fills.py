"""Fills of real fields, under gaps of real shapes."""

import numpy as np
import pytest
import xarray as xr

from ppca_dask import PPCA, FactorAnalysis, open_data
from ppca_dask.preprocessing import Log
from tests.filling.made import clouds, covered, rmse, scored, table

CASES = [
    ("alboran", 3),
    *((name, q) for name in ("storm", "era5", "log_chlorophyll", "stations") for q in (3, 10, 25)),
]


@pytest.mark.parametrize(("name", "q"), CASES)
def test_intervals_cover_what_they_claim(name, q, data_dir):
    case = xr.load_dataset(data_dir / "fill" / f"{name}.nc")
    seen, truth = case["seen"].values, case["truth"].values
    assert 0.93 <= covered(PPCA(q).fit(seen), seen, truth) <= 0.97


@pytest.mark.parametrize(
    ("name", "step", "share"),
    [("ersst", 3, 0.4), ("pacific_sst", 1, 0.3), ("storm_pressure", 1, 0.2)],
)
def test_intervals_hold_under_clouds_on_labelled_fields(name, step, share, data_dir):
    truth = open_data(data_dir / f"{name}.nc")[:, ::step, ::step].load()
    seen = truth.where(~clouds(truth.shape, share, 3))
    model = PPCA(10).fit(seen)
    assert 0.93 <= covered(model, seen, truth) <= 0.97
    error = rmse(model.impute(seen), truth, scored(seen, truth))
    assert error < 0.8 * model.validation_.baseline_rmse


@pytest.mark.parametrize("q", [5, 10])
def test_chlorophyll_is_filled_sanely(q, data_dir):
    x = open_data(data_dir / "chlorophyll.nc").load()
    model = PPCA(q, preprocess=[Log()]).fit(x)
    assert model.validation_.rmse < model.validation_.baseline_rmse
    filled = model.impute(x)
    assert x.min() / 2 < filled.min() < filled.max() < 2 * x.max()

    seen = x.where(~clouds(x.shape, 0.2, 2))
    filled, hidden = PPCA(q, preprocess=[Log()]).fit(seen).impute(seen), scored(seen, x)
    means = np.log(seen).mean("time").broadcast_like(x).transpose(*x.dims)
    assert rmse(np.log(filled), np.log(x), hidden) < 0.8 * rmse(means, np.log(x), hidden)


def test_short_station_records_get_no_wild_anomalies(data_dir):
    seen = xr.load_dataset(data_dir / "fill" / "stations.nc")["seen"]
    months = np.arange(seen.sizes["time"]) % 12
    anomalies = seen.values.copy()
    for month in range(12):
        anomalies[months == month] -= seen[months == month].mean("time").values
    filled = PPCA().fit(anomalies).impute(anomalies)
    # No fill is further from its month's regional mean than an observation ever was.
    regional = np.nanmean(anomalies, axis=1, keepdims=True)
    assert np.nanmax(np.abs(filled - regional)) <= np.nanmax(np.abs(anomalies - regional))


def test_area_weights_do_not_harm_the_fill_near_the_pole():
    x, truth = table(200, 90, noise=0.5)
    coords = {"time": range(200), "lat": np.linspace(0, 90, 15), "lon": range(6)}
    field = xr.DataArray(x.reshape(200, 15, 6), coords)
    polar = np.isnan(x) & (np.arange(90) >= 78)
    plain, weighted = (PPCA(3, weights=w).fit(field).impute(field, True) for w in (None, "coslat"))
    errors = [rmse(filled.values.reshape(x.shape), truth, polar) for filled, _ in (plain, weighted)]
    assert errors[1] < 1.03 * errors[0]
    xr.testing.assert_allclose(weighted[1], plain[1], rtol=0.1)


def test_a_feature_that_is_seen_once_has_wide_intervals():
    x, truth = table()
    x[:, 3], x[9, 3] = np.nan, truth[9, 3]
    std = FactorAnalysis(3).fit(x).impute(x, return_std=True)[1]
    assert np.delete(std[:, 3], 9).min() > 1
