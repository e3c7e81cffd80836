"""A model as a climate index: its region, its signs, its scale and its combined fields."""

import warnings
from itertools import chain

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ppca_dask import PPCA, FactorAnalysis, load
from ppca_dask.preprocessing import Anomalies, Detrend, KeepFeatures
from tests.inference.dense import counting

TIME = pd.date_range("2000-01-01", periods=72, freq="MS")


def globe(step=30, name="sst", seed=0, size=1.0):
    """Three patterns in noise, a seasonal cycle and a mean of 15."""
    lat, lon = np.arange(-60.0, 61, step), np.arange(0.0, 360, step)
    modes = np.random.default_rng(0).normal(size=(72, 3)) * [0.5, 0.3, 0.2]
    rng = np.random.default_rng(seed + 1)
    x = (
        modes @ rng.normal(size=(3, lat.size * lon.size))
        + np.sin(np.arange(72) * np.pi / 6)[:, None]
    )
    x = 15 + size * (x + 0.1 * rng.normal(size=x.shape)).reshape(72, lat.size, lon.size)
    return xr.DataArray(x, {"time": TIME, "lat": lat, "lon": lon}, name=name)


SST = globe()


@pytest.fixture(scope="module")
def regional(tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "model"
    region = SST.sel(lat=[-30, 0, 30], lon=[300, 330, 0, 30])
    steps = [Anomalies(), Detrend()]
    PPCA(2, weights="coslat", preprocess=steps).fit(region[:48]).save(path)
    return load(path), region


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 11), *[st.booleans()] * 4)
def test_a_saved_model_finds_its_region(regional, roll, west, reverse, transposed, lazy):
    model, region = regional
    x = SST.roll(lon=roll, roll_coords=True)
    x = x.assign_coords(lon=((x["lon"] + 180) % 360 - 180).astype("f4")) if west else x
    x = x[:, ::-1] if reverse else x
    x = x.T if transposed else x
    x = x.chunk(lon=5, time=30) if lazy else x
    assert_allclose(model.project(x), model.project(region), atol=1e-10)
    assert model.reconstruct(x).sizes == region.sizes
    counts = model.match(x)
    assert (counts.matched, counts.unused) == (region[0].size, SST[0].size - region[0].size)


def test_a_field_without_the_whole_region_is_refused(regional):
    with pytest.raises(ValueError, match="10 points along 'lon'"):
        regional[0].project(SST[..., :10])


@pytest.mark.parametrize("mesh", [False, True])
def test_a_region_of_a_grid_without_labels(mesh):
    lat, lon = (c.values for c in xr.broadcast(SST["lat"], SST["lon"]))
    coords = {"lat": (("y", "x"), lat + lon / 50), "lon": (("y", "x"), lon)}
    x = xr.DataArray(SST.values, coords, ("time", "y", "x"))
    x = (
        x.stack(cell=("y", "x"), create_index=False).drop_vars(["y", "x"], errors="ignore")
        if mesh
        else x
    )
    region = x[:, ::3] if mesh else x[:, 1:4, 2:7]
    model = PPCA(2).fit(region)
    shifted = x.assign_coords(lon=(x["lon"] - 360).astype("f4"))
    assert_allclose(model.project(shifted), model.project(region))


@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
@pytest.mark.parametrize("rotation", [None, "varimax"])
def test_scores_at_unit_variance(estimator, rotation):
    model = estimator(3, rotation=rotation, tol=1e-9).fit(SST)
    assert_allclose(
        np.cov(model.transform(SST, unit_variance=True).T, ddof=0), np.eye(3), atol=1e-4
    )
    if estimator is PPCA:
        scores = model.project(SST)
        assert_allclose(model.project(SST, unit_variance=True), scores / scores.std("time"))


ANOMALIES = (SST.groupby("time.month") - SST.groupby("time.month").mean()).drop_vars("month")


@pytest.mark.parametrize("method", ["transform", "project", "impute", "reconstruct"])
def test_raw_values_for_a_model_of_anomalies_are_called_out(method):
    apply = getattr(PPCA(2).fit(ANOMALIES), method)
    with pytest.warns(UserWarning, match="standard deviations from the mean"):
        apply(SST[0])
    with counting() as calls:
        lazy = apply(SST.chunk(time=10, lat=2))
    assert not calls
    with pytest.warns(UserWarning, match="standard deviations from the mean") as caught:
        lazy.compute(scheduler="sync")
    assert len(caught) == 1


def test_one_variable_in_other_units_is_named():
    both = xr.Dataset({"sst": SST, "air": SST[:, 0, :4].rename(lon="station").drop_vars("lat")})
    with pytest.warns(UserWarning, match="The variable 'air'"):
        PPCA(2).fit(both).transform(both.assign(air=both["air"] + 273.15))


def test_unusual_weather_is_not_called_out():
    calm = ANOMALIES.where(ANOMALIES["lat"] < 60, 1e-4 * ANOMALIES)
    model, spread = PPCA(2).fit(calm), float(calm.std())
    event = calm[0] + 8 * model.regression_maps()[0].drop_vars("component")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for x in (event, calm + 5 * spread, calm[3], calm.where(calm["lon"] > 0, 1e3)):
            model.project(x)
            model.project(x.chunk(lat=1)).compute()


def results(model, x):
    turning = [model.components_, model.loadings_, model.regression_maps(), model.project(x)]
    turning += [model.correlation_maps(), model.transform(x), model.transform(x, True)]
    staying = [model.reconstruct(x, 1), model.score_samples(x), *model.impute(x, True, local=False)]
    staying += [model.inverse_transform(model.transform(x)), model.explained_variance_]
    return turning, staying


@pytest.mark.parametrize(
    "model",
    [PPCA(3), PPCA(3, rotation="varimax"), FactorAnalysis(3, tol=1e-2), PPCA(3, prior=None)],
    ids=repr,
)
def test_flip_holds_for_every_result_and_is_saved(model, tmp_path):
    seen = np.random.default_rng(0).random(SST.shape) > 0.1
    seen[5:, 0, 0] = False
    x = SST.where(seen).drop_vars(["time", "lat", "lon"])
    turning, staying = results(model.fit(x), x)
    assert model.flip([1, 2]).flip(2) is model
    model.save(tmp_path / "model")
    signs = xr.DataArray([1, -1, 1], dims="component")
    expected = [before * signs for before in turning] + staying
    for flipped in (model, load(tmp_path / "model")):
        for found, wanted in zip(chain(*results(flipped, x)), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-9)
    with pytest.raises(ValueError, match="from 0 to 2"):
        model.flip(3)


@pytest.mark.parametrize("rotation", [None, "varimax"])
def test_flip_holds_for_later_batches(rotation, tmp_path):
    PPCA(2, rotation=rotation).partial_fit(ANOMALIES[:60]).flip(0).save(tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(ANOMALIES[60:66]).partial_fit(ANOMALIES[66:])
    whole = PPCA(2, rotation=rotation).fit(ANOMALIES).flip(0)
    for name in ("components_", "loadings_"):
        assert_allclose(getattr(model, name), getattr(whole, name), atol=1e-6)


@pytest.mark.parametrize("x", [SST, SST.values], ids=["xarray", "numpy"])
def test_attributes_cannot_be_written_into(x):
    model = PPCA(2, rotation="varimax").fit(x)
    for name in ("components", "loadings", "mean", "explained_variance", "rotated_variance_ratio"):
        with pytest.raises(ValueError, match=r"read-only|view"):
            getattr(model, f"{name}_")[0] *= -1
        with pytest.raises(AttributeError):
            setattr(model, f"{name}_", 0)


def test_variances_are_labelled():
    model = PPCA(3, rotation="varimax").fit(SST)
    scores = model.project(SST)
    xr.testing.assert_allclose(scores.var("time"), model.explained_variance_)
    for name in ("explained_variance_ratio_", "rotated_variance_", "shrinkage_"):
        assert list(getattr(model, name)["component"]) == [0, 1, 2]
    shares = {"explained": (scores, model.components_), "rotated": (model.transform(SST),)}
    for name, labelled in shares.items():
        expected = [f"{share:.1%}" for share in getattr(model, f"{name}_variance_ratio_").values]
        assert all(x["component"].variance_shares.split() == expected for x in labelled)
    assert model.eigenvalue_errors().dims == ("component",)
    assert type(PPCA(3).fit(SST.values).explained_variance_) is np.ndarray


SLP = globe(20, "slp", 1, size=300)


def combined(fields):
    """Eigenvalues and scores, each field weighted by area and divided by its overall spread."""
    parts = []
    for x in fields:
        area = np.cos(np.deg2rad(x["lat"]))
        spread = np.sqrt(x.var("time").weighted(area).mean())
        parts.append(((x - x.mean("time")) * np.sqrt(area) / spread).values.reshape(72, -1))
    u, s, _ = np.linalg.svd(np.nan_to_num(np.hstack(parts)), full_matrices=False)
    return s[:3] ** 2 / 72, abs(u * s)[:, :3]


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_fields_on_different_grids_scaled_by_their_spread(solver):
    fields = [SST.where(SST["lon"] > 30), SLP]
    variance, scores = combined(fields)
    lazy = [fields[0].chunk(lat=2), fields[1].T.chunk(time=20)]
    model = PPCA(3, weights="coslat", scale="variable", solver=solver, tol=1e-10).fit(lazy)
    assert_allclose(model.explained_variance_, variance)
    assert_allclose(abs(model.project(fields)), scores, atol=1e-6)
    for result in (model.components_, model.regression_maps(), model.reconstruct(fields)):
        assert [(x.name, x.sizes["lat"]) for x in result] == [("sst", 5), ("slp", 7)]


def test_batches_and_a_padded_dataset_scale_alike():
    variance, _ = combined([SST, SLP])
    model = PPCA(3, weights="coslat", scale="variable")
    for part in (slice(30), slice(30, None)):
        model.partial_fit([SST[part], SLP[part]])
    assert_allclose(model.explained_variance_, variance)
    padded = xr.merge([SST, SLP], join="outer")
    found = PPCA(3, weights=np.sqrt(np.cos(np.deg2rad(padded["lat"]))), scale="variable").fit(
        padded
    )
    assert_allclose(found.explained_variance_, variance)


@pytest.mark.parametrize("names", [("sst", "slp"), (None, None), ("t", "t")])
def test_a_list_of_fields_is_saved(names, tmp_path):
    fields = [x.copy() for x in (SST, SLP)]
    fields[0].name, fields[1].name = names
    steps = [KeepFeatures([SST["lon"] > 30, None]), Anomalies()]
    fitted = PPCA(2, weights=[1, 0.01], preprocess=steps).fit([fields[0][:, 1:], fields[1]])
    fitted.save(tmp_path / "model")
    model = load(tmp_path / "model")
    for found, expected in zip(model.components_, fitted.components_, strict=True):
        xr.testing.assert_identical(found, expected)
    given = fields[::-1] if names[0] == "sst" else fields
    xr.testing.assert_allclose(model.transform(given), fitted.transform(fields))
    assert model.to_dataset().attrs["ppca_dask_format"] == 3
    assert PPCA(2).fit(SST).to_dataset().attrs["ppca_dask_format"] == 2


def test_series_in_a_list_are_variables():
    series = [SST[:, 0, at].drop_vars(["lat", "lon"]).rename(f"at{at}") for at in range(3)]
    for arrays in (series, [SLP, series[0]]):
        flat = np.column_stack([x.values.reshape(72, -1) for x in arrays])
        expected = np.linalg.eigvalsh(np.cov(flat.T, ddof=0))[-1]
        assert_allclose(PPCA(1).fit(arrays).explained_variance_, [expected])
    assert PPCA(1).fit(list(SST[:9, 0])).n_samples_ == 9


def test_fields_at_other_times_are_refused():
    with pytest.raises(ValueError, match="need the same samples"):
        PPCA(2).fit([SST[1:], SLP[:-1]])
