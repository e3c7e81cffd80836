"""Fields as climate scientists keep them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, FactorAnalysis, load, open_data
from tests.inference.dense import counting, draw
from tests.inference.stores import CountingStore
from tests.memory import peak_growth

LAT = np.array([90, 60.1, 20.2, -30.3, -90], "f4")
ROOT_COSINE = np.sqrt(np.cos(np.deg2rad(LAT.astype(float)))) * (abs(LAT) < 90)


def ocean(holes="masked", n=48):
    """The first step is lost, and the first two longitudes are land."""
    values = draw(n, 30, holes=holes).reshape(n, 5, 6)
    values[:, :, :2] = np.nan
    coords = {"time": pd.date_range("2000", periods=n, freq="MS"), "lat": LAT, "lon": range(6)}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K", "long_name": "SST"})


def eigenvalues(values, weights=1.0, q=3):
    flat = (np.asarray(values, float) * weights).reshape(len(values), -1)
    flat = flat[~np.isnan(flat).all(1)]
    flat = flat[:, ~np.isnan(flat).all(0)]
    return np.linalg.svd(flat - flat.mean(0), compute_uv=False)[:q] ** 2 / len(flat)


def curvilinear(sst):
    lat, lon = xr.broadcast(sst["lat"], sst["lon"])
    coords = {"phi": (("y", "x"), lat.values, {"standard_name": "latitude"})}
    coords["nav_lon"] = (("x", "y"), lon.values.T)
    return sst.drop_vars(["lat", "lon"]).rename(lat="y", lon="x").assign_coords(coords)


def calendar(sst):
    days = xr.date_range("2000", periods=48, freq="MS", calendar="360_day", use_cftime=True)
    return sst.assign_coords(time=days).rename(time="when").T


SPELLINGS = {
    "plain": lambda sst: sst,
    "Time last": lambda sst: sst.drop_vars("time").rename(time="Time", lat="latitude").T,
    "valid_time": lambda sst: sst.rename(time="valid_time").transpose("lon", "valid_time", "lat"),
    "360-day": calendar,
    "ascending": lambda sst: sst.sortby("lat"),
    "by units": lambda sst: sst.assign_coords(lat=("lat", LAT, {"units": "degrees_N"})).rename(
        lat="j"
    ),
    "curvilinear": curvilinear,
    "stacked": lambda sst: sst.stack(cell=["lat", "lon"]),
    "bounds": lambda sst: xr.Dataset(
        {"sst": sst, "edges": (("time", "side"), np.ones((48, 2)))}
    ).assign_coords(time=sst["time"].assign_attrs(bounds="edges")),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_coslat_finds_time_and_latitude(name):
    model = PPCA(3, weights="coslat").fit(
        SPELLINGS[name](ocean()).chunk(2 if name == "plain" else -1)
    )
    assert_allclose(model.explained_variance_, eigenvalues(ocean(), ROOT_COSINE[:, None]), 1e-10)
    assert (model.n_samples_, model.n_features_fitted_) == (47, 12)


def test_cell_areas_are_matched_by_label_and_may_be_missing_over_land():
    sst = ocean()
    area = xr.DataArray(np.arange(1.0, 31).reshape(5, 6), sst[0].drop_vars("time").coords)
    given = area.where(sst.notnull().any("time")).T[::-1, ::-1]
    given = given.assign_coords(lat=given["lat"].astype(float).round(4)).chunk()
    model = PPCA(3, weights=given).fit(sst)
    assert_allclose(model.explained_variance_, eigenvalues(sst, area.values), 1e-10)
    with pytest.raises(ValueError, match="NaN at 5 features that hold data"):
        PPCA(3, weights=area.where(area["lon"] != 3)).fit(sst)


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram"])
@pytest.mark.parametrize("opener", [open_data, lambda store: xr.open_zarr(store)["sst"]])
def test_weighted_masked_fit_reads_each_chunk_once(solver, opener):
    store = CountingStore()
    ocean().chunk(time=12, lon=2).to_zarr(store)
    data = opener(store)
    store.reads.clear()
    model = PPCA(3, weights="coslat", scale="std", solver=solver).fit(data)
    assert list(store.reads.values()) == [1] * 12
    assert model.report_.passes == 1


def test_ensemble_members_are_samples():
    members = [ocean(n=48)[part].drop_vars("time") for part in (slice(24), slice(24, None))]
    ensemble = xr.concat(members, pd.Index(["r1", "r2"], name="member"))
    ensemble = ensemble.transpose("time", "lat", "member", "lon").chunk(time=10, member=1, lon=3)
    model, plain = PPCA(3, sample_dims=("member", "time")).fit(ensemble), PPCA(3).fit(ocean())
    scores = model.transform(ensemble)
    assert scores.dims == ("member", "time", "component")
    assert_allclose(scores.values.reshape(48, 3), plain.transform(ocean()), atol=1e-10)
    assert_allclose(model.reconstruct(ensemble).sel(member="r2"), plain.reconstruct(ocean())[24:])
    assert_allclose(model.transform(ensemble.sel(member="r2")), scores.sel(member="r2"))
    assert model.inverse_transform(scores).dims == ("member", "time", "lat", "lon")


@pytest.mark.parametrize("grouped", [True, False])
def test_lazy_anomalies_stream(tmp_path, monkeypatch, grouped):
    x = draw(96, 50) + np.arange(96)[:, None] % 2 * 10
    values = np.tile(x.astype("f4")[:, None], (2500, 1))
    coords = {"season": ("time", np.arange(96) % 2)}
    stored = xr.DataArray(values, coords, ("time", "member", "cell"), "sst").chunk(time=2)
    stored.to_zarr(tmp_path, encoding={"sst": {"compressors": None}})
    sst = open_data(tmp_path)
    if grouped:
        anomalies = sst.groupby("season") - sst.groupby("season").mean()
        x = x - np.tile([x[::2].mean(0), x[1::2].mean(0)], (48, 1))
    else:
        anomalies = sst - sst.mean("time")
    model = PPCA(3, memory_limit="24MB", sample_dims=("time", "member"))
    expected = eigenvalues(x)
    peak, _ = peak_growth(lambda: model.fit(anomalies))
    assert_allclose(model.explained_variance_, expected, 1e-5)
    assert peak < 24e6 == values.nbytes / 2
    with counting() as calls:
        lazy = model.project(anomalies)
    assert not calls
    peak, scores = peak_growth(lazy.compute)
    assert_allclose(scores.var(["time", "member"]), expected, 1e-5)
    assert peak < values.nbytes / 2


def test_variables_on_different_grids():
    sst = ocean()
    wind = xr.DataArray(draw(48, 7, seed=1).T, {"station": list("abcdefg"), "time": sst["time"]})
    wind[:, 0] = np.nan
    both = xr.Dataset({"sst": sst.chunk(time=10), "wind": wind.chunk(time=7, station=3)})
    model = PPCA(3, weights={"sst": "coslat", "wind": 0.5}).fit(both)
    flat = np.hstack([(sst.values * ROOT_COSINE[:, None]).reshape(48, -1), wind.values.T / 2])
    assert_allclose(model.explained_variance_, eigenvalues(flat), 1e-10)
    assert model.components_["wind"].dims == ("component", "station")
    assert model.loadings_["sst"].attrs == {"long_name": "loadings of SST", "units": "K"}
    shuffled = both[["wind", "sst"]].isel(station=slice(None, None, -1)).transpose("lon", ...)
    xr.testing.assert_allclose(model.transform(shuffled), model.transform(both))
    with pytest.raises(ValueError, match=r"\['sst', 'wind'\], but the data holds \['sst'\]"):
        model.transform(sst)


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
def test_new_data_is_matched_by_label(estimator, tmp_path):
    sst = ocean("gappy")
    estimator(2, weights=np.arange(1, 7), rotation="varimax").fit(sst).save(tmp_path / "m")
    model = load(tmp_path / "m")
    sst["time"] = sst["time"] + pd.Timedelta(days=9000)
    new = sst[:, ::-1].roll(lon=2, roll_coords=True).T.chunk(lon=4, time=30)
    for name in ("transform", "project", "score_samples"):
        xr.testing.assert_allclose(getattr(model, name)(new), getattr(model, name)(sst))
    ours = *model.impute(new, True), model.reconstruct(new, 1)
    for found, expected in zip(
        ours, (*model.impute(sst, True), model.reconstruct(sst, 1)), strict=True
    ):
        xr.testing.assert_allclose(found, expected.reindex_like(new).T)
    doubles = sst.assign_coords(lat=LAT.astype(float).round(3))
    xr.testing.assert_allclose(model.transform(doubles[5]), model.transform(sst)[5])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda sst: sst[:, 1:], "4 points along 'lat', but the model was fitted on 5"),
        (lambda sst: sst.assign_coords(lon=sst["lon"] + 0.5), "labels along 'lon'.*0.5"),
        (lambda sst: sst.rename(lat="latitude"), r"lacks \('lat',\)"),
        (lambda sst: sst.isel(lon=[0, 1, 2, 3, 4, 4]), "repeats labels along 'lon'"),
    ],
)
def test_another_grid_is_refused(change, complaint):
    with pytest.raises(ValueError, match=complaint):
        PPCA(2).fit(ocean()).transform(change(ocean()))


def test_grids_without_an_index():
    sst = curvilinear(ocean())
    with pytest.raises(ValueError, match="'phi' differs"):
        PPCA(2).fit(sst).transform(sst[:, ::-1])
    stations = xr.DataArray(
        draw(), {"name": ("station", list("abcdefghijkl"))}, ("time", "station")
    )
    model = PPCA(2).fit(stations)
    assert_allclose(model.transform(stations[:, ::-1]), model.transform(stations))


def test_large_labels_do_not_pass_for_their_neighbours():
    x = xr.DataArray(draw(), {"time": range(60), "northing": 5e6 + np.arange(12)})
    with pytest.raises(ValueError, match="labels along 'northing'"):
        PPCA(2).fit(x).transform(x.assign_coords(northing=x["northing"] + 0.4))


def test_duplicate_labels_match_only_in_the_same_order():
    x = xr.DataArray(draw(), {"time": [0] * 60, "gene": list("aabcdefghijk")})
    model = PPCA(2).fit(x)
    assert_array_equal(model.impute(x), x)
    assert_allclose(model.transform(x), PPCA(2).fit_transform(draw()))
    with pytest.raises(ValueError, match="'a' occur twice"):
        model.transform(x[:, ::-1])


def test_other_units_are_refused():
    with pytest.raises(ValueError, match="'degC', but the model was fitted on data in 'K'"):
        PPCA(2).fit(ocean()).transform(ocean().assign_attrs(units="degC"))


def test_rotation_and_maps():
    sst = ocean()
    plain = PPCA(3, weights=np.arange(1, 7)).fit(sst)
    model = PPCA(3, weights=np.arange(1, 7), rotation="varimax").fit(sst)
    assert model.score(sst) == pytest.approx(plain.score(sst))
    assert model.rotated_variance_.sum() == pytest.approx(plain.explained_variance_.sum())
    scores = model.transform(sst)
    maps = model.regression_maps()
    assert (maps.attrs["units"], "units" in model.correlation_maps().attrs) == ("K", False)
    assert_allclose(((maps * np.arange(1, 7)) ** 2).sum(["lat", "lon"]), model.rotated_variance_)
    parts = [model.reconstruct(sst, k) - model.mean_ for k in range(3)]
    xr.testing.assert_allclose(sum(parts) + model.mean_, plain.reconstruct(sst))
    series = (parts[1] / maps[1])[:, 2, 3]
    assert series.std() == pytest.approx(1)
    assert_allclose(xr.corr(series, sst, "time"), model.correlation_maps()[1])
    one = model.mean_ + scores.sel(component=1) * model.loadings_[1]
    assert_allclose(model.inverse_transform(scores.sel(component=1)), one.transpose(*sst.dims))


PACKING = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 3.0, "_FillValue": -999}
OPENERS = {
    "open_data": open_data,
    "xarray": lambda path: xr.open_zarr(path)["sst"],
    "zarr": lambda path: zarr.open_array(path / "sst"),
    "dask": lambda path: da.from_zarr(path / "sst"),
}


def quarters():
    return (ocean() * 4).round() / 4


@pytest.mark.parametrize(
    ("zarr_format", "encoding", "openers"),
    [
        (2, {}, OPENERS),
        (2, {"order": "F", "dtype": "f4"}, OPENERS),
        (3, {"shards": (24, 5, 6)}, OPENERS),
        (2, PACKING, ["open_data", "xarray", "zarr"]),
        (3, PACKING, ["open_data", "xarray", "zarr"]),
        (3, {"_FillValue": -1e30}, ["open_data", "xarray", "zarr"]),
    ],
)
def test_the_same_values_give_the_same_model(tmp_path, zarr_format, encoding, openers):
    encoding = {"chunks": (12, 5, 2), **encoding}
    order = encoding.pop("order", "C")
    with zarr.config.set({"array.order": order}):
        quarters().to_zarr(tmp_path, zarr_format=zarr_format, encoding={"sst": encoding})
    for name in openers:
        model = PPCA(3).fit(OPENERS[name](tmp_path))
        assert_allclose(model.explained_variance_, eigenvalues(quarters()), 1e-5, err_msg=name)


def test_packed_files_by_glob(tmp_path):
    for year, part in quarters().groupby("time.year"):
        part.to_netcdf(tmp_path / f"{year}.nc", encoding={"sst": PACKING})
    with xr.open_mfdataset(str(tmp_path / "*.nc")) as theirs:
        for data in (open_data(tmp_path / "*.nc"), theirs):
            assert_allclose(PPCA(3).fit(data).explained_variance_, eigenvalues(quarters()), 1e-5)
    with xr.open_dataarray(tmp_path / "2001.nc", mask_and_scale=False) as raw:  # noqa: SIM117
        with pytest.raises(ValueError, match=r"scale_factor.*not applied"):
            PPCA(3).fit(raw)


def test_zeros_are_never_taken_for_gaps(tmp_path):
    x = draw().round().clip(0)
    group = zarr.open_group(tmp_path, zarr_format=2)
    attributes = {"_ARRAY_DIMENSIONS": ["time", "cell"]}
    group.create_array("sst", data=x, chunks=(20, 5), fill_value=0, attributes=attributes)
    for name in ("zarr", "dask", "open_data"):
        model = PPCA(3).fit(OPENERS[name](tmp_path))
        assert_allclose(model.explained_variance_, eigenvalues(x))
    theirs = xr.open_zarr(tmp_path, consolidated=False)["sst"]
    with pytest.raises(ValueError, match="made NaN of every zero"):
        PPCA(3).fit(theirs)
    with pytest.raises(ValueError, match="made NaN of every zero"):
        model.impute(theirs).compute()


def test_xarrays_stores_are_not_read_as_fill_values_once_gone(tmp_path):
    ocean().chunk(time=12).to_zarr(tmp_path / "a")
    opened = [OPENERS[name](tmp_path / "a") for name in OPENERS]
    model = PPCA(2).fit(ocean())
    (tmp_path / "a").rename(tmp_path / "b")
    for data in (*opened, opened[1] + 1):
        for call in (PPCA(2).fit, lambda x: model.transform(x).compute()):
            with pytest.raises(OSError, match=str(tmp_path / "a")):
                call(data)


@pytest.mark.parametrize("chunk", [20, 48])
def test_a_climatology_of_many_groups_is_not_held_whole(tmp_path, chunk):
    """Forty-eight steps a year, in chunks that hold part of a year, or one of each group."""
    step = np.arange(48 * 15) % 48
    x = draw(len(step), 50) + step[:, None]
    values = np.tile(x.astype("f4"), 600)
    stored = xr.DataArray(values, {"step": ("time", step)}, ("time", "cell"), "sst")
    stored.chunk(time=chunk).to_zarr(tmp_path, encoding={"sst": {"compressors": None}})
    grouped = open_data(tmp_path).groupby("step")
    model = PPCA(3, memory_limit="50MB", solver="em")
    anomalies = grouped - grouped.mean()
    peak, _ = peak_growth(lambda: model.fit(anomalies))
    expected = eigenvalues(x - x.reshape(15, 48, -1).mean(axis=0)[step])
    assert_allclose(model.explained_variance_, 600 * expected, 1e-4)
    assert peak < 50e6 < 0.6 * values.nbytes
