"""A longitude is the same place after adding 360."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from ppca_dask import PPCA

LAT = [-20.1, 0.1, 20.3]
GRIDS = {
    "whole numbers": np.arange(0, 360, 30),
    "fractions": np.arange(0.1, 360, 30),
    "a small region at the seam": np.r_[0:0.55:0.1, 359.5:359.95:0.1],
}


def field(lon):
    values = np.random.default_rng(0).normal(size=(20, len(LAT), len(lon)))
    return xr.DataArray(values, {"lat": LAT, "lon": lon}, ("time", "lat", "lon"))


def centred(data):
    """From −180 to 180, and rounded to float32."""
    return data.assign_coords(lon=((data["lon"] + 180) % 360 - 180).astype("f4")).sortby("lon")


def in_two_dimensions(data):
    lat, lon = xr.broadcast(data["lat"], data["lon"])
    coords = {"lat": (("y", "x"), lat.values), "lon": (("y", "x"), lon.values)}
    return xr.DataArray(data.values, coords, ("time", "y", "x"))


FORMS = {
    "dimensions": lambda data: data,
    "2-D": in_two_dimensions,
    "no index": lambda data: data.swap_dims(lon="x").drop_indexes("lon", errors="ignore"),
    "stacked": lambda data: data.stack(cell=["lat", "lon"]),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("grid", GRIDS)
def test_data_and_weights_in_the_other_convention(grid, form, reverse):
    data = field(GRIDS[grid])
    one, other = (FORMS[form](x) for x in (data, centred(data))[:: -1 if reverse else 1])
    model = PPCA(3, weights=abs(other[0])).fit(one)
    flat = (one * abs(one[0])).values.reshape(20, -1)
    left, singular, _ = np.linalg.svd(flat - flat.mean(0))
    assert_allclose(abs(model.project(other)), abs(left[:, :3] * singular[:3]), atol=1e-9)
    gappy = other.where(other > -1.5)
    xr.testing.assert_identical(model.impute(gappy).where(gappy.notnull()), gappy)


def test_a_series_of_weights_in_the_other_convention():
    data = field(GRIDS["fractions"]).isel(lat=0)
    model = PPCA(3, weights=abs(centred(data)[0]).to_series()).fit(data)
    flat = (data * abs(data[0])).values
    expected = np.linalg.eigvalsh(np.cov(flat.T, bias=True))[::-1][:3]
    assert_allclose(model.explained_variance_, expected)


@pytest.mark.parametrize("form", FORMS)
def test_other_longitudes_are_refused(form):
    data = field(GRIDS["fractions"])
    moved = centred(data.assign_coords(lon=data["lon"] + 1))
    with pytest.raises(ValueError, match=r"'lon' differs|are not among"):
        PPCA(3).fit(FORMS[form](data)).project(FORMS[form](moved))


def test_other_coordinates_do_not_go_round():
    data = field(GRIDS["fractions"])
    with pytest.raises(ValueError, match="labels along 'depth'"):
        PPCA(3).fit(data.rename(lon="depth")).project(centred(data).rename(lon="depth"))
