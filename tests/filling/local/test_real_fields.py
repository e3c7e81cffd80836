import numpy as np
import pytest
import xarray as xr
from scipy.spatial import KDTree

from ppca_dask import PPCA
from tests.filling.local.fields import rmse

# Those of kriging each gap from its own 36 nearest observations.
ERRORS = {"alboran": 0.3, "storm": 1.672, "era5": 0.61, "log_chlorophyll": 0.095, "stations": 0.924}


@pytest.mark.parametrize("name", ERRORS)
def test_the_error_and_its_map(name, data_dir):
    case = xr.load_dataset(data_dir / "fill" / f"{name}.nc")
    truth = case.truth.where(case.seen.notnull().any("time"))
    filled, std = PPCA().fit(case.seen).impute(case.seen, return_std=True)
    assert rmse(filled, truth, case.seen) <= ERRORS[name]

    lat, lon = (np.radians(c.broadcast_like(truth[0]).values.ravel()) for c in (case.lat, case.lon))
    points = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    known, wanted, inside = (
        x.values.reshape(len(x), -1)
        for x in (case.seen.notnull(), truth.notnull(), abs(filled - truth) <= 1.96 * std)
    )
    wanted &= ~known
    pairs = zip(known, wanted, strict=True)
    distances = np.concatenate([KDTree(points[k]).query(points[w])[0] for k, w in pairs])
    assert 0.93 <= inside[wanted].mean() <= 0.97
    for third in np.array_split(inside[wanted][np.argsort(distances)], 3):
        assert 0.9 <= third.mean() <= 0.98


def test_an_empty_month_beats_linear_interpolation(data_dir):
    truth = xr.load_dataset(data_dir / "ersst.nc").sst.squeeze(drop=True)[:, ::2, ::2]
    seen = truth.where(truth.time != truth.time[40])
    filled = PPCA().fit(seen).impute(seen)
    assert rmse(filled, truth, seen) < rmse((truth[39] + truth[41]) / 2, truth[40], seen[40])
