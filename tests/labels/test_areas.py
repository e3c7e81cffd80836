"""`weights="coslat"` weights by area, or says why it cannot."""

import numpy as np
import pytest
import xarray as xr
from eofs.standard import Eof
from numpy.testing import assert_allclose

from ppca_dask import PPCA, load
from ppca_dask.cli import main

LAT, LON = np.arange(-85.0, 90, 10), np.arange(0.0, 360, 15)
GAUSSIAN = np.rad2deg(np.arcsin(np.polynomial.legendre.leggauss(32)[0]))


def field(lat, lon, dims=None):
    """Noise on a grid of two axes or, given `dims`, at these positions."""
    coords = {"lat": (dims or "lat", lat), "lon": (dims or "lon", lon)}
    shape = np.shape(lat) if dims else (len(lat), len(lon))
    values = np.random.default_rng(0).normal(size=(12, *shape))
    return xr.DataArray(values, coords, ("time", *(dims or ("lat", "lon"))), "sst")


def meshed(lat, lon):
    return field(*np.meshgrid(lat, lon, indexing="ij"), ("y", "x"))


def displaced_pole():
    """A plain grid, tilted by 30°. Its cells keep the areas that they had."""
    phi, lam = np.deg2rad(np.meshgrid(LAT, LON, indexing="ij"))
    x, y, z = np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)
    x, z = 0.75**0.5 * x - 0.5 * z, 0.5 * x + 0.75**0.5 * z
    return field(np.rad2deg(np.arcsin(z)), np.rad2deg(np.arctan2(y, x)), ("y", "x"))


def reduced_gaussian():
    rows = [(lat, round(64 * np.cos(np.deg2rad(lat)))) for lat in GAUSSIAN]
    points = [(lat, 360 * at / count) for lat, count in rows for at in range(count)]
    return field(*np.transpose(points), ("values",))


def stations(count, seed=0):
    lat, lon = np.random.default_rng(seed).uniform([30, -120], [50, -70], (count, 2)).T
    return field(lat, lon, ("station",))


def assert_weighted_by(model, data, weights):
    weights = weights.broadcast_like(data[0]).transpose(*data.dims[1:]).values
    expected = Eof(data.values, weights=weights, ddof=0).eigenvalues(3)
    assert_allclose(model.explained_variance_, expected, 1e-6)


def root_of(area, data):
    """The largest weight is the one that the cosine would give."""
    return np.sqrt(area / area.max() * np.cos(np.deg2rad(data["lat"])).max())


EVEN = {
    "regular": lambda: field(LAT, LON),
    "Gaussian": lambda: field(GAUSSIAN, LON),
    "Gaussian, without the tropics": lambda: field(GAUSSIAN[abs(GAUSSIAN) > 8], LON),
    "half cells at the poles": lambda: field(np.r_[-89, -86:87:4, 89], LON),
    "fine, in float32": lambda: field(
        np.float32(60 + np.arange(20) / 500), np.float32(359 + np.arange(20) / 500)
    ),
    "rounded": lambda: field((np.arange(40) / 12).round(2), (np.arange(40) / 24).round(2)),
    "across the seam": lambda: field(LAT, LON[(LON <= 45) | (LON >= 285)]),
    "picked rows": lambda: field([10.0, 20, 35, 80], [0.0, 5, 10, 15, 20, 35]),
    "short lists": lambda: field([10.0, 25, 30, 47], [0.0, 7, 31, 44]),
    "one meridian": lambda: field(LAT, [10.0]),
    "zonal means": lambda: field(LAT, LON).mean("lon"),
    "2-D coordinates": lambda: meshed(GAUSSIAN, LON),
    "stacked": lambda: field(LAT, LON).stack(cell=["lat", "lon"]),
    "stacked, without land": lambda: field(LAT, LON).stack(cell=["lat", "lon"])[:, 7::5],
    "a few stations": lambda: stations(5),
    "stations": lambda: stations(300),
    "stations with catchments": lambda: stations(50).assign_coords(area=("station", range(50))),
    "a transect": lambda: field(np.linspace(0, 60, 40), np.linspace(0, 30, 40), ("station",)),
}
UNEVEN = {
    "curvilinear": (displaced_pole, "curvilinear"),
    "stacked curvilinear": (lambda: displaced_pole().stack(cell=["y", "x"]), "mesh"),
    "reduced Gaussian": (reduced_gaussian, "mesh"),
    "Mercator": (
        lambda: field(np.rad2deg(np.arctan(np.sinh(np.linspace(-2, 2, 20)))), LON),
        "unevenly",
    ),
    "equal areas": (
        lambda: field(np.rad2deg(np.arcsin(np.linspace(-0.95, 0.95, 20))), LON),
        "unevenly",
    ),
    "finer tropics": (lambda: field(np.r_[-60:-10:10, -10:10:2, 10:61:10], LON), "unevenly"),
    "finer tropics, in 2-D": (lambda: meshed(np.r_[-60:-10:10, -10:10:2], LON), "unevenly"),
    "stretched longitudes": (lambda: field(LAT, np.cumsum(1.15 ** np.arange(15))), "unevenly"),
}


@pytest.mark.parametrize("name", EVEN)
def test_the_cosine_serves_even_grids_and_stations(name):
    data = EVEN[name]()
    model = PPCA(3, weights="coslat").fit(data)
    assert_weighted_by(model, data, np.sqrt(np.cos(np.deg2rad(data["lat"].astype(float)))))


def test_real_stations_keep_the_cosine(data_dir):
    with xr.open_dataset(data_dir / "fill" / "stations.nc") as real:
        data = field(real["lat"].values, real["lon"].values, ("station",))
    model = PPCA(3, weights="coslat").fit(data)
    assert_weighted_by(model, data, np.sqrt(np.cos(np.deg2rad(data["lat"]))))


@pytest.mark.parametrize("name", UNEVEN)
def test_other_grids_need_their_areas(name):
    make, cause = UNEVEN[name]
    data = make()
    with pytest.raises(ValueError, match=f"{cause}.*cell_area"):
        PPCA(3, weights="coslat").fit(data)
    area = np.random.default_rng(1).uniform(1e9, 9e9, data.shape[1:])
    data = data.assign_coords(a=(data.dims[1:], area, {"standard_name": "cell_area"}))
    assert_weighted_by(PPCA(3, weights="coslat").fit(data), data, root_of(data["a"], data))


@pytest.mark.parametrize("rows", [slice(None), [0, 1, 2, 15, 16]])
def test_a_regular_grid_gives_the_same_with_its_areas(rows):
    data = field(LAT[rows], LON)
    cosine = np.cos(np.deg2rad(data["lat"]))
    model = PPCA(3, weights="coslat").fit(data.assign_coords(areacella=1e12 * cosine))
    assert_weighted_by(model, data, np.sqrt(cosine))


@pytest.mark.parametrize("seed", range(20))
def test_scattered_cells_never_pass_for_a_regular_grid(seed):
    data = stations(12, seed)
    with pytest.raises(ValueError, match="mesh"):
        PPCA(3, weights="coslat").fit(data.assign_attrs(cell_measures="area: in_another_file"))
    data = data.assign_coords(cell_area=("station", np.arange(1, 13)))
    assert_weighted_by(PPCA(3, weights="coslat").fit(data), data, root_of(data["cell_area"], data))


def test_a_rotated_pole_has_its_own_cosine():
    data = displaced_pole().assign_coords(
        y=("y", LAT, {"standard_name": "grid_latitude"}),
        x=("x", LON, {"standard_name": "grid_longitude"}),
    )
    model = PPCA(3, weights="coslat").fit(data)
    assert_weighted_by(model, data, np.sqrt(np.cos(np.deg2rad(data["y"]))))


def test_the_areas_that_cell_measures_names(tmp_path):
    data = displaced_pole().assign_attrs(cell_measures="volume: v area: size")
    size = xr.DataArray(np.cos(np.deg2rad(LAT))[:, None] + 0 * LON, dims=("y", "x"))
    data[:, :3, :4] = size[:3, :4] = np.nan
    path, saved = tmp_path / "tos.nc", tmp_path / "model.zarr"
    xr.Dataset({"sst": data, "size": 1e9 * size, "v": size**2}).to_netcdf(path)
    with xr.open_dataset(path, decode_coords="all") as opened:
        models = [PPCA(3, weights="coslat").fit(opened["sst"])]
    assert main(["fit", str(path), "-k", "3", "--weights", "coslat", "-o", str(saved)]) == 0
    for model in (*models, load(saved)):
        assert_weighted_by(model, data, root_of(size, data))
