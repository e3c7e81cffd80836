"""Lazy results hold a few chunks at a time, however the store is cut."""

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA, open_data
from tests.inference.dense import draw
from tests.inference.stores import CountingStore
from tests.memory import peak_growth


@pytest.fixture(scope="module")
def wide():
    x = draw(n=500, d=200, holes="gappy").astype("f4")
    return np.tile(x, (2, 50)), PPCA(3).fit(np.tile(x[:20], 50))


def computed(path):
    return open_data(path) * 1


@pytest.mark.parametrize(
    ("chunks", "opener"),
    [((1000, 200), open_data), ((1000, 200), computed), ((16, 10_000), dask.array.from_zarr)],
)
def test_results_stream(wide, chunks, opener, tmp_path, monkeypatch):
    x, model = wide
    model.set_params(memory_limit=x.nbytes // 2)
    zarr.create_array(tmp_path, data=x, chunks=chunks, compressors=None)
    data = opener(tmp_path)
    lazy_results = *model.impute(data, True), model.reconstruct(data), model.transform(data)
    corners = [result[:2, :200] for result in lazy_results]
    eager = *model.impute(x[:2], True), model.reconstruct(x[:2]), model.transform(x[:2])
    for corner, expected in zip(dask.compute(*corners), eager, strict=True):
        assert_allclose(corner, expected[:, :200], 1e-4, 1e-4)
    peak, _ = peak_growth(
        lambda: dask.compute(*(dask.array.asarray(result).sum() for result in lazy_results))
    )
    assert peak < x.nbytes / 2


def test_sums_of_very_tall_chunks_are_bounded(tmp_path, monkeypatch):
    x = draw(n=100_000, d=16, holes="gappy").astype("f4")
    model = PPCA(12, tol=0.1, memory_limit="40MB").fit(x[:500])
    stored = zarr.create_array(tmp_path, data=x, chunks=(len(x), 4))
    peak, total = peak_growth(lambda: np.nansum(model.transform(stored)).compute())
    assert total == pytest.approx(np.nansum(model.transform(x)), rel=1e-4)
    assert peak < 8 * len(x) * (12 * 13 // 2)  # One tile's sums, were it left whole.


def test_nothing_is_read_until_asked_and_then_once():
    store, x = CountingStore(), draw(holes="gappy")
    xr.DataArray(x, dims=("time", "site"), name="sst").chunk(time=20, site=5).to_zarr(store)
    model = PPCA(2).fit(xr.DataArray(x, dims=("time", "site")))
    data = open_data(store)
    store.reads.clear()
    both = model.impute(data, return_std=True)
    assert not store.reads
    dask.compute(both)
    assert list(store.reads.values()) == [1] * 9


@pytest.fixture(scope="module")
def many_components():
    x = np.random.default_rng(0).normal(size=(130, 10_000))
    return PPCA(120).fit(x).set_params(memory_limit="120MB"), x[:5]


@pytest.mark.parametrize("method", ["transform", "project", "score", "reconstruct", "impute"])
@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_many_components_keep_to_the_limit(many_components, method, holes, container):
    """A table of every pair of loadings would take 580 MB."""
    model, x = many_components
    given = np.where(holes & (x > 1), np.nan, x)
    options = {"return_std": True} if method == "impute" else {}
    peak, found = peak_growth(lambda: getattr(model, method)(container(given), **options))
    assert peak < 120e6
    if method == "transform":
        seen = ~np.isnan(given[0])
        w = model.loadings_[:, seen]
        precision = w @ w.T + model.noise_variance_ * np.eye(120)
        expected = np.linalg.solve(precision, w @ (given[0] - model.mean_)[seen])
        assert_allclose(found[0], expected, atol=1e-9)


def test_chunks_that_cannot_fit_are_refused_before_they_are_read():
    model = PPCA(2, memory_limit="50MB").fit(draw())
    with pytest.raises(MemoryError, match="chunks of 96 MB needs 192 MB"):
        model.transform(zarr.create_array({}, shape=(10**6, 12), chunks=(10**6, 12), dtype="f8"))


@pytest.mark.parametrize("share", [0.01, 0.2])
def test_many_threads_do_not_multiply_the_tables_beyond_the_limit(share):
    rng = np.random.default_rng(0)
    x = rng.random((64, 15_000), np.float32)
    model = PPCA(10, memory_limit="40MB").fit(x)
    x[rng.random(x.shape) < share] = np.nan
    with dask.config.set(num_workers=16):
        scores = model.transform(dask.array.from_array(np.tile(x, (4, 1)), (1, -1)))
    peak, found = peak_growth(lambda: scores.compute(num_workers=16))
    assert peak < 40e6
    assert_allclose(found[:64], model.transform(x), atol=1e-4)
