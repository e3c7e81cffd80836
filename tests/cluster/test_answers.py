"""A cluster gives the answers that threads give."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from ppca_dask import PPCA, FactorAnalysis, open_data
from ppca_dask.engine import cluster
from ppca_dask.engine.matrix import COLUMNS, ROWS
from tests.cluster.support import (
    after_each_pass,
    assert_same_model,
    local_cluster,
    low_rank,
    on_threads,
    stored,
    task_keys,
    until,
    values,
)
from tests.s3_fixture import s3, s3_server  # noqa: F401

SHAPES = {ROWS: ((3000, 60), (250, 60)), COLUMNS: ((60, 3000), (60, 250))}


def check(client, estimator, x):
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    model = clone(estimator).fit(x)
    assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before
    assert_same_model(model, on_threads(estimator, x))
    return model


@pytest.fixture
def field(tmp_path):
    x = low_rank(240, 600).reshape(240, 20, 30)
    x[:, :3, :4] = np.nan
    time = xr.date_range("2000-01", periods=240, freq="MS")
    coords = {"time": time, "lat": np.linspace(-60, 60, 20), "lon": np.arange(30)}
    xr.DataArray(x, coords, name="sst").chunk(time=24, lat=10).to_zarr(tmp_path / "sst.zarr")
    return open_data(tmp_path / "sst.zarr")


@pytest.mark.parametrize(
    ("estimator", "side", "gaps"),
    [
        (PPCA(3, solver="covariance"), ROWS, 0),
        (PPCA(3, solver="gram"), COLUMNS, 0),
        *((PPCA(3, solver=name), side, 0) for name in ("krylov", "em") for side in SHAPES),
        *((PPCA(3, prior=prior), side, 0.1) for prior in ("auto", None) for side in SHAPES),
        *((FactorAnalysis(3), side, gaps) for gaps in (0, 0.1) for side in SHAPES),
    ],
    ids=str,
)
def test_solvers(client, tmp_path, estimator, side, gaps):
    shape, chunks = SHAPES[side]
    x = stored(tmp_path / "x", low_rank(*shape, gaps), chunks)
    cut = estimator.plan(x).schedule.cut
    assert (cut.side, cut.count) == (side, 2)
    check(client, estimator, x)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_sparse_blocks(client, solver):
    x = da.from_array(np.where((x := low_rank(12000, 80)) > 12, x, 0), chunks=(3000, 80))
    x = x.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0)))
    check(client, PPCA(3, solver=solver), x)


def test_dataset(client, field):
    both = xr.Dataset({"sst": field, "zonal": (field**2).mean("lon").compute()})
    check(client, PPCA(3, weights="coslat", scale="std"), both)


def test_anomalies(client, field):
    seasons = field[:72].groupby("time.season")
    check(client, PPCA(3, solver="krylov"), seasons - seasons.mean())


def test_mean_removed_in_the_graph(client, field):
    check(client, PPCA(3, solver="krylov"), field - field.mean("time"))


@pytest.mark.parametrize("derive", [lambda x: x, lambda x: x[:, ::2] - x[:, ::2].mean(0)])
def test_persisted_array_is_used_and_left_alone(client, derive):
    x = da.from_array(low_rank(6000, 60), chunks=(500, 60))
    kept = x.persist()
    estimator = PPCA(3, solver="krylov")
    assert_same_model(clone(estimator).fit(derive(kept)), on_threads(estimator, derive(x)))
    until(lambda: set(task_keys(client)) >= set(kept.dask))
    assert_allclose(kept.compute(), x.compute(scheduler="threads"))


@pytest.mark.parametrize("derive", [lambda x: x, lambda x: x + 1], ids=["read", "graph"])
def test_split_strips(client, tmp_path, derive):
    values = low_rank(20000, 60)
    x = derive(da.from_zarr(stored(tmp_path / "x", values, (20000, 3))))
    estimator = PPCA(3, solver="covariance", memory_limit="8MB")
    assert estimator.plan(x).schedule.cut.rereads > 1
    assert_same_model(estimator.fit(x), clone(estimator).fit(derive(values)))


def test_a_pass_in_several_graphs(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_REGIONS_PER_GRAPH", 1)
    check(client, PPCA(3), stored(tmp_path / "x", low_rank(60, 3000, 0.1), (60, 250)))


def test_methods(client, field):
    gappy = field.where(np.random.default_rng(1).random(field.shape) > 0.1)
    model = PPCA(3, weights="coslat").fit(gappy)

    def results():
        lazy = [
            *model.posterior(gappy),
            *model.impute(gappy, return_std=True),
            model.project(gappy),
            model.reconstruct(gappy),
            model.score_samples(gappy),
            model.inverse_transform(model.transform(gappy)),
            model.sample(50, random_state=0, chunks=20),
        ]
        return [*dask.compute(*lazy), model.score(gappy)]

    with dask.config.set(scheduler="threads"):
        expected = results()
    for actual, wanted in zip(results(), expected, strict=True):
        assert_allclose(values(actual), values(wanted), 1e-10, 1e-12)


def test_partial_fit(client):
    x = low_rank(6000, 60)
    model = PPCA(3)
    for half in np.split(x, 2):
        model.partial_fit(da.from_array(half, chunks=(500, 60)))
    assert_same_model(model, PPCA(3, solver="covariance").fit(x))


def test_data_in_memory_stays_here(client):
    with get_task_stream(client) as stream:
        PPCA(3).fit_transform(low_rank(3000, 60))
    assert not stream.data


def test_object_store(client, field, s3):  # noqa: F811
    url = f"{s3.url}/sst.zarr"
    with dask.config.set(scheduler="threads"):
        field.drop_encoding().to_zarr(url, storage_options=s3.options)
    estimator = PPCA(3, solver="krylov")
    model = clone(estimator).fit(open_data(url, storage_options=s3.options))
    assert_same_model(model, on_threads(estimator, field))


def test_two_fits_at_once(client, tmp_path, monkeypatch):
    data = [stored(tmp_path / f"{i}", low_rank(3000, 60, 0.1, i), (250, 60)) for i in range(2)]
    expected = [on_threads(PPCA(3), x) for x in data]
    both = Barrier(2, timeout=60)
    after_each_pass(monkeypatch, lambda _: meet(both))
    met = []

    def meet(barrier):
        # Each waits for the other after its first two passes, with blocks in the cache.
        if len(met) < 4:
            met.append(None)
            barrier.wait()

    with ThreadPoolExecutor(2) as pool:
        for model, wanted in zip(pool.map(lambda x: PPCA(3).fit(x), data), expected, strict=True):
            assert_same_model(model, wanted)


def test_fits_that_are_themselves_tasks(client, tmp_path):
    x = stored(tmp_path / "x", low_rank(3000, 60), (250, 60))
    futures = client.map(lambda q: PPCA(q).fit(x), [2, 3])
    for q, model in zip([2, 3], client.gather(futures), strict=True):
        assert_same_model(model, on_threads(PPCA(q), x))


def test_workers_in_this_process(tmp_path):
    x = stored(tmp_path / "x", low_rank(3000, 60, 0.1), (250, 60))
    with local_cluster(processes=False, memory_limit=None) as workers, Client(workers) as client:
        assert PPCA(3).plan(x).schedule.in_flight == 2
        check(client, PPCA(3), x)


def test_adaptive_cluster_with_no_workers_yet(tmp_path):
    x = stored(tmp_path / "x", low_rank(3000, 60), (250, 60))
    with local_cluster(n_workers=0, memory_limit="1GB") as workers, Client(workers):
        workers.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        assert PPCA(3).plan(x).memory_limit < 1e9
        assert_same_model(PPCA(3).fit(x), on_threads(PPCA(3), x))
