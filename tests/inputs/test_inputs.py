"""Every method on every kind of input, against dense formulas."""

from functools import cache

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppca_dask import PPCA, FactorAnalysis
from tests.inference.dense import Dense, counting, draw

D, Q = 12, 2


def field(x):
    coords = {"time": np.arange(len(x)), "lat": [10.0, 0, -10], "lon": [0.0, 5, 10, 15]}
    return xr.DataArray(x.reshape(-1, 3, 4), coords, name="t", attrs={"units": "K"})


def dataset(x):
    variables = {"a": (("time", "y", "x"), x[:, :6].reshape(-1, 2, 3))}
    return xr.Dataset({**variables, "b": (("site", "time"), x[:, 6:11].T), "c": ("time", x[:, 11])})


def masked(x):
    return np.ma.masked_array(np.nan_to_num(x, nan=-999), np.isnan(x))


def frame(x):
    return pd.DataFrame(x, [f"s{i}" for i in range(len(x))], list("abcdefghijkl"))


def unknown(x):
    """After a filter, which leaves the last chunk empty."""
    padded = da.from_array(np.vstack([x, np.ones((5, D))]), ((31, len(x) - 29, 3), 7))
    return padded[da.arange(len(padded), chunks=padded.chunks[:1]) < len(x)]


def stored(x):
    return zarr.create_array(zarr.storage.MemoryStore(), data=x, chunks=(31, 7))


def opened(x, **options):
    store = zarr.storage.MemoryStore()
    field(x).to_zarr(store, encoding={"t": {"chunks": (31, 2, 4)}}, consolidated=False)
    return xr.open_zarr(store, consolidated=False, **options)["t"]


EAGER = {
    "numpy": lambda x: x,
    "numpy 3-D": lambda x: np.asfortranarray(x.reshape(-1, 3, 4)),
    "masked": masked,
    "pandas": frame,
    "nullable": lambda x: frame(x).astype("Float64"),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "dataarray": field,
    "time last": lambda x: field(x).transpose("lat", "lon", "time"),
    "file-backed": lambda x: opened(x, chunks=None),
    "dataset": dataset,
    "dataset of nullable columns": lambda x: frame(x).astype("Float64").to_xarray(),
}
LAZY = {
    "rows": lambda x: da.from_array(x, (31, -1)),
    "columns": lambda x: da.from_array(x, (-1, 4)),
    "uneven": lambda x: da.from_array(x, ((1, len(x) - 1), (4, 1, 0, 7))),
    "unknown": unknown,
    "masked blocks": lambda x: da.from_array(masked(x), (31, 7), asarray=False),
    "sparse blocks": lambda x: da.from_array(x, (31, 7)).map_blocks(sparse.csr_array),
    "zarr": stored,
    "from_zarr": lambda x: da.from_zarr(stored(x)),
    "chunked dataarray": lambda x: field(x).transpose("lat", "time", "lon").chunk(time=31, lat=2),
    "open_zarr": opened,
    "chunked dataset": lambda x: dataset(x).assign(a=dataset(x)["a"].chunk(time=31, y=1)),
}
INPUTS = {**EAGER, **LAZY}


def matrix(result):
    """Any result as a plain matrix, with its samples or components first."""
    if isinstance(result, xr.Dataset):
        return np.hstack([matrix(array) for array in result.values()])
    if isinstance(result, xr.DataArray):
        first = next(dim for dim in ("time", "index", "sample", "component") if dim in result.dims)
        result = result.transpose(first, ...)
    result = np.asarray(result)
    return result.reshape(len(result), -1)


@cache
def expected(estimator, holes):
    x = draw(q=Q, holes=holes)
    model = estimator(Q, prior=None).fit(x)
    return x, model, Dense.of(model).answers(x)


@pytest.mark.parametrize("holes", ["complete", "masked", "gappy"])
@pytest.mark.parametrize("estimator", [PPCA, FactorAnalysis])
@pytest.mark.parametrize("kind", INPUTS)
def test_every_method(kind, estimator, holes):
    x, plain, answers = expected(estimator, holes)
    data = INPUTS[kind](x)
    model = estimator(Q, prior=None).fit(data)
    exact = estimator is PPCA and holes != "gappy"
    assert model.log_likelihood_ == pytest.approx(
        plain.log_likelihood_, abs=1e-8 if exact else 0.02
    )
    assert_allclose(matrix(model.loadings_), plain.loadings_, atol=1e-9 if exact else 0.02)
    if not exact:
        flat = model._model
        mean, factor = flat.mean, np.ones(D)
        parts = matrix(model.loadings_), flat.noise, matrix(model.components_)
        answers = Dense(mean, *parts, factor).answers(x)

    with counting() as calls:
        results = dict(zip(("filled", "std"), model.impute(data, return_std=True), strict=True))
        results["transform"], results["project"] = model.transform(data), model.project(data)
        results["posterior"], results["covariance"] = model.posterior(data)
        results["reconstruct"] = model.reconstruct(data)
        results["density"] = model.score_samples(data)
        results["inverse"] = model.inverse_transform(results["transform"])
    assert not calls
    assert {dask.is_dask_collection(result) for result in results.values()} == {kind in LAZY}
    if isinstance(data, xr.DataArray):
        assert results["filled"].coords.identical(data.coords)
        assert (results["filled"].dims, results["filled"].attrs) == (data.dims, data.attrs)
    (results,) = dask.compute(results, scheduler="sync")

    inverse = model._model.mean + answers["transform"] @ matrix(model.loadings_)
    for name, answer in {**answers, "posterior": answers["transform"], "inverse": inverse}.items():
        assert_allclose(matrix(results[name]), matrix(answer), 1e-8, 1e-8, err_msg=name)
    seen = ~np.isnan(x)
    assert_array_equal(matrix(results["filled"])[seen], x[seen])
    assert np.nansum(answers["density"]) == pytest.approx(model.log_likelihood_, abs=1e-4)
    assert model.score(data) == pytest.approx(np.nanmean(answers["density"]))


@pytest.mark.parametrize("kind", INPUTS)
def test_batches_ranks_and_draws(kind):
    x, make = draw(n=80, q=Q, holes="masked"), INPUTS[kind]
    values = np.linalg.eigvalsh(np.cov(np.delete(x[1:], 4, 1).T, bias=True))[::-1]
    model = PPCA(Q).partial_fit(make(x[:40])).partial_fit(make(x[40:]))
    assert_allclose(model.explained_variance_, values[:Q], 1e-10)
    assert model.noise_variance_ == pytest.approx(values[Q:].mean())
    assert PPCA("mle").fit(make(x)).n_components_ == Q
    assert PPCA(values[:4].sum() / values.sum() - 1e-6).fit(make(x)).n_components_ == 4
    draws = model.sample(7, random_state=0)
    assert_array_equal(np.isnan(matrix(draws)), np.tile(np.arange(D) == 4, (7, 1)))
    assert np.isfinite(matrix(model.transform(draws))).all()


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f2", ">f4", ">f8"])
@pytest.mark.parametrize("kind", ["numpy", "numpy 3-D", "dataarray", "uneven", "zarr", "open_zarr"])
def test_any_type_of_number(kind, dtype):
    x = (draw().round().clip(0, 1 if dtype == "?" else 9) * 25).astype(dtype)
    plain, data = PPCA(Q).fit(x.astype(float)), INPUTS[kind](x)
    model = PPCA(Q).fit(data)
    assert_allclose(model.explained_variance_, plain.explained_variance_, 1e-5)
    assert_allclose(matrix(model.transform(data)), plain.transform(x.astype(float)), atol=1e-4)
    assert_array_equal(matrix(model.impute(data)), x)


def test_inputs_are_left_untouched():
    for make in (lambda x: x, field, frame, LAZY["rows"], dataset):
        x = draw(holes="gappy")
        model = PPCA(Q).fit(make(x))
        dask.compute(model.impute(make(x), True), model.project(make(x)), model.score(make(x)))
        assert_array_equal(x, draw(holes="gappy"))


def test_samples_along_another_axis_stay_there():
    x = draw(n=D)
    model, plain = PPCA(Q, sample_dims=np.int64(1)).fit(x.T), PPCA(Q).fit(x)
    scores = plain.transform(x)
    assert_allclose(model.transform(x.T), scores)
    assert_allclose(model.transform(xr.DataArray(x.T)), scores)
    assert_allclose(model.inverse_transform(scores), plain.inverse_transform(scores).T)
    assert_allclose(model.sample(3, 0), plain.sample(3, 0).T)
