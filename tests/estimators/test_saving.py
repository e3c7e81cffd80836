"""A saved model gives identical results, whatever its labels."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, FactorAnalysis, load
from tests.inference.dense import draw
from tests.inputs.test_inputs import dataset, field, frame

X = draw(holes="masked")
RARE = draw(holes="gappy")
RARE[7:, 7] = np.nan


def along(labels, name="site", **others):
    coords = {key: (name, values) for key, values in others.items()}
    return xr.DataArray(X, {name: labels, **coords}, ("time", name))


LETTERS = list("abcdefghijkl")
DAYS = xr.date_range("2000", periods=12, calendar="360_day", use_cftime=True)
CASES = {
    "matrix": (PPCA(2, random_state=np.random.default_rng(0)), X),
    "3-D": (PPCA(2, sample_dims=1, weights=[1, 2, 3, 4]), X.reshape(-1, 3, 4).swapaxes(0, 1)),
    "frame": (PPCA(2, weights=pd.Series(range(12), LETTERS)), frame(X)),
    "field": (PPCA("mle", weights="coslat", rotation="varimax", memory_limit="1GB"), field(X)),
    "labelled weights": (PPCA(np.int64(2), weights=field(X)["lon"]), field(X)),
    "uncertainty": (PPCA(2, rotation="varimax"), field(RARE)),
    "factors": (FactorAnalysis(2, scale="std"), field(RARE)),
    "dataset": (PPCA(2, weights={"a": 2, "b": None, "c": 3}), dataset(RARE)),
    "odd variables": (PPCA(2), dataset(X).rename(a="mean", b="b/c", c=5)),
    "ensemble": (PPCA(2, sample_dims=["time", "lat"]), field(draw())),
    "multi-index": (PPCA(2), field(X).stack(cell=["lat", "lon"])),
    "dates": (PPCA(2, sample_dims="time"), along(DAYS, lead=pd.to_timedelta(range(12), "h"))),
    "numpy dates": (PPCA(2, sample_dims="time"), along(pd.date_range("2000", periods=12))),
    "text": (PPCA(2), along(["é", "", "nan", *LETTERS[3:]], kept=[True, False] * 6)),
    "categories": (
        PPCA(2),
        along(pd.CategoricalIndex(LETTERS), kind=pd.Categorical(["u", None] * 6, ["v", "u"], True)),
    ),
    "the model's names": (
        PPCA(2),
        along(range(12), "iteration", mean=range(12), input_mean=LETTERS, n_samples=range(12)),
    ),
    "no index": (PPCA(2), xr.DataArray(X, dims=("time", "rotation"))),
    "odd names": (PPCA(2), along(LETTERS, "a/b", **{"x y": range(12), "sample": range(12)})),
    "attributes": (PPCA(2), field(X).assign_attrs(long_name='"see https://example.org/a"')),
}


def everything(model, x):
    attributes = ("components_", "loadings_", "mean_", "noise_variance_", "explained_variance_")
    yield from (getattr(model, name) for name in attributes)
    yield from (model.explained_variance_ratio_, model.log_likelihood_, model.summary())
    yield from (*model.posterior(x), *model.impute(x, return_std=True), model.score_samples(x))
    yield from (model.project(x), model.reconstruct(x, 1), model.correlation_maps())
    yield from (model.sample(3, random_state=0), model.inverse_transform(model.transform(x)))


@pytest.mark.parametrize("name", CASES)
def test_identical_after_loading(name, tmp_path):
    model, x = CASES[name]
    model.fit(x).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.report_) == (type(model), model.report_)
    for ours, theirs in zip(everything(loaded, x), everything(model, x), strict=True):
        labelled = isinstance(ours, xr.DataArray | xr.Dataset)
        (xr.testing.assert_identical if labelled else assert_array_equal)(ours, theirs)
    assert_array_equal(
        getattr(loaded, "feature_names_in_", []), getattr(model, "feature_names_in_", [])
    )
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "model"), model.to_dataset())
    xr.testing.assert_identical(loaded.to_dataset(), model.to_dataset())
    assert_allclose(loaded.fit(x).explained_variance_, model.explained_variance_)


@pytest.mark.parametrize(
    "labels",
    [
        pd.interval_range(0, 12),
        pd.period_range("2000", periods=12, freq="M"),
        pd.date_range("2000", periods=12, tz="Europe/Paris"),
        np.array(LETTERS, "S"),
        pd.CategoricalIndex(pd.interval_range(0, 12)),
        np.array([1, *LETTERS[1:]], object),
    ],
    ids=["intervals", "periods", "time zone", "bytes", "bins", "mixed"],
)
def test_labels_that_zarr_lacks_still_match(labels, tmp_path):
    x = along(labels)
    model = PPCA(2, sample_dims="time").fit(x)
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").transform(x[:, ::-1]), model.transform(x))


def test_plain_xarray_finds_its_way(tmp_path):
    model = PPCA(2, weights="coslat").fit(field(X))
    model.save(tmp_path / "model")
    stored = xr.open_zarr(tmp_path / "model")
    xr.testing.assert_equal(stored["components"], model.components_)
    assert (stored["loadings"].attrs["units"], stored.attrs["estimator"]) == ("K", "PPCA")
    assert json.loads(stored.attrs["parameters"])["weights"] == "coslat"
    stored.to_netcdf(tmp_path / "model.nc")


def test_batches_continue_after_loading(tmp_path):
    PPCA(2, scale="std").partial_fit(field(X)[:30]).save(tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(field(X)[30:])
    xr.testing.assert_allclose(model.loadings_, PPCA(2, scale="std").fit(field(X)).loadings_)


def test_parameters_set_after_the_fit_do_not_describe_it(tmp_path):
    model = PPCA(2, weights=np.arange(12)).fit(X)
    summary = model.summary()
    model.set_params(weights=[1, 2], rotation="varimax").save(tmp_path / "model")
    assert model.summary() == summary
    assert load(tmp_path / "model").rotation is None
    assert_array_equal(load(tmp_path / "model").weights[:4], range(4))


def edit(path, **attributes):
    document = json.loads((path / "zarr.json").read_text())
    document["attributes"].update(attributes)
    (path / "zarr.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda path: (path / "loadings/c/0/0/0").unlink(), "loadings"),
        (lambda path: (path / "lat/c/0").unlink(), "lat"),
        (lambda path: (path / "n_samples/c").unlink(), "n_samples"),
        (lambda path: (path / "mean/c/0/0").write_bytes(b"short"), "mean"),
        (lambda path: shutil.rmtree(next(path.glob("*uncertainty_centre"))), "incomplete"),
        (lambda path: edit(path, ppca_dask_format=4), "format version 4.*Upgrade"),
        (lambda path: edit(path, ppca_dask_format="1"), "not a whole model"),
        (lambda path: edit(path, layout="{"), "not a whole model"),
        (lambda path: edit(path, estimator="os.system"), "not known"),
        (lambda path: edit(path, parameters='{"colour": 1}'), "not known"),
    ],
)
def test_damaged_and_newer_models_are_refused(damage, complaint, tmp_path):
    PPCA(2).fit(field(RARE)).save(tmp_path / "model")
    damage(tmp_path / "model")
    with pytest.raises((OSError, ValueError), match=complaint) as caught:
        load(tmp_path / "model")
    assert str(tmp_path / "model") in str(caught.value)
