import numpy as np
import pytest
import xarray as xr

from ppca_dask import PPCA, write_netcdf

VALUES = np.random.default_rng(0).normal(size=(20, 6))
FIELD = xr.DataArray(VALUES, {"lat": np.arange(6.0)}, ("time", "lat"), attrs={"units": "K"})


@pytest.mark.parametrize(
    ("settings", "unit_variance", "units"),
    [
        ({"weights": "coslat"}, False, ["K", "(K)^2"]),
        ({}, True, ["1", "1"]),
        ({"scale": "std"}, False, ["1", "1"]),
        ({"weights": np.arange(1, 7)}, False, [None, None]),
    ],
)
def test_written_scores_have_their_units(settings, unit_variance, units, tmp_path):
    results = PPCA(2, **settings).fit(FIELD).project(FIELD, True, unit_variance=unit_variance)
    write_netcdf(results, tmp_path / "index.nc")
    assert [x.attrs.get("units") for x in xr.load_dataset(tmp_path / "index.nc").values()] == units
