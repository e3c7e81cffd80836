"""What travels between the client and the workers, and what the workers hold."""

import pickle
import sys
import warnings
from contextlib import nullcontext
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.utils import key_split
from distributed import Client, Future, get_task_stream

from ppca_dask import PPCA, FactorAnalysis, open_data
from ppca_dask.engine.cluster import ClusterExecutor
from ppca_dask.engine.stream import Stream
from tests.cluster.support import (
    after_each_pass,
    assert_same_model,
    holdings,
    local_cluster,
    low_rank,
    on_threads,
    stored,
    until,
)


def spy(monkeypatch, owner, name, record):
    """Collect `record(result, *arguments)` for each call of a method."""
    method, records = getattr(owner, name), []

    def watched(*arguments, **options):
        result = method(*arguments, **options)
        records.append(record(result, *arguments))
        return result

    monkeypatch.setattr(owner, name, watched)
    return records


def test_workers_do_not_import_scikit_learn(client, tmp_path):
    for shape in ((3000, 60), (60, 3000)):
        stored(tmp_path / "x", low_rank(*shape, 0.1), (30, 30))
        for estimator in (PPCA(3), FactorAnalysis(3)):
            estimator.fit(open_data(tmp_path / "x"))
    loaded = client.run(lambda: {"sklearn", "ppca_dask"} & set(sys.modules))
    assert set.union(*loaded.values()) == {"ppca_dask"}


def test_the_client_receives_only_totals_and_the_samples_to_hold_out(client, tmp_path, monkeypatch):
    x = stored(tmp_path / "x", low_rank(20000, 60, 0.1), (500, 60))
    sizes = spy(monkeypatch, Future, "result", lambda value, _: len(pickle.dumps(value)))
    model = PPCA(3).fit(x)
    assert len(sizes) > model.n_iter_
    *totals, held_out = sorted(sizes)
    assert max(totals) < 2 * 60 * 60 * 8
    assert held_out < 1.1 * 2048 * 60 * 8


def test_large_parameters_are_scattered_once_a_pass(client, tmp_path, monkeypatch):
    x = stored(tmp_path / "x", low_rank(20, 100_000, 0.02), (20, 10_000))
    scattered = spy(monkeypatch, Client, "scatter", lambda _, __, data: len(pickle.dumps(data)))
    counts = []
    after_each_pass(monkeypatch, lambda _: counts.append(len(scattered)))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Sending large graph")
        model = PPCA(3, tol=0.1).fit(x)
    assert max(scattered) > 10e6
    assert set(np.diff(counts)[-model.n_iter_ :]) == {1}


def test_task_names(client, tmp_path):
    x = stored(tmp_path / "x", low_rank(3000, 60, 0.1), (250, 60))
    with get_task_stream(client) as stream:
        PPCA(3, progress=True).fit(x)
    names = {key_split(task["key"]) for task in stream.data}
    passes = {"covariance", "hold out", "start", "em", "expected", "likelihood"}
    assert names - {"parameters"} == passes | {"cached-block", "merge", "progress"}


def test_a_full_cache_spares_the_store(client, tmp_path, monkeypatch):
    x = stored(tmp_path / "x", low_rank(3000, 60), (250, 60))
    expected = on_threads(estimator := PPCA(3, solver="em", tol=1e-9), x)
    after_each_pass(monkeypatch, lambda number: number == 1 and x.__setitem__(..., 0))
    assert_same_model(estimator.fit(x), expected)
    assert estimator.report_.passes == 1 < estimator.n_iter_


def test_blocks_with_gaps_stay_cached(client, tmp_path):
    x = stored(tmp_path / "x", low_rank(8000, 150, 0.3).astype("float32"), (500, 150))
    model = PPCA(3, tol=1e-5).fit(x)
    assert model.report_.passes <= 2 < model.n_iter_


@pytest.mark.parametrize("lopsided", [False, True])
def test_a_partial_cache_stays_within_each_workers_limit(client, tmp_path, monkeypatch, lopsided):
    x = stored(tmp_path / "x", low_rank(40000, 60), (1000, 60))
    estimator, follow = PPCA(3, solver="em", tol=1e-6, memory_limit="8MB"), Stream.follow
    limit, held = x.nbytes / 5, []
    monkeypatch.setattr(
        Stream, "follow", lambda s, plan: follow(s, replace(plan, cache_bytes=limit))
    )

    def cached():
        return [sum(sizes.values()) for sizes in holdings(client, "cached-block").values()]

    def look(_):
        until(lambda: max(cached()) <= limit)
        held.append(sum(cached()))

    after_each_pass(monkeypatch, look)
    with dask.annotate(workers=min(client.nthreads())) if lopsided else nullcontext():
        assert estimator.fit(x).report_.passes > 1
    assert max(held) > limit / 2


class Captured(Exception):
    pass


@pytest.mark.parametrize(
    "opener",
    [open_data, lambda path: da.from_zarr(path / "x"), lambda path: xr.open_zarr(path)["x"]],
    ids=["open_data", "from_zarr", "open_zarr"],
)
def test_tasks_stay_small_with_very_many_chunks(client, tmp_path, monkeypatch, opener):
    group = zarr.open_group(tmp_path / "x.zarr", mode="w")
    shape, chunks = (100_000 * 1000, 50), (1000, 50)
    group.create_array("x", shape=shape, chunks=chunks, dtype="f4", dimension_names=("time", "at"))
    zarr.consolidate_metadata(group.store)

    def capture(_, graph, keys):
        raise Captured(graph)

    monkeypatch.setattr(ClusterExecutor, "compute", capture)
    with pytest.raises(Captured) as caught:
        PPCA(3).fit(opener(tmp_path / "x.zarr"))
    graph = caught.value.args[0]
    assert max(len(pickle.dumps(task)) for task in list(graph.values())[::20]) < 10_000
    assert len(pickle.dumps(graph)) < 1000 * len(graph)


def test_several_workers_are_seeded_with_the_parameters(tmp_path, monkeypatch):
    monkeypatch.setattr("ppca_dask.engine.cluster._SCATTER_BYTES", 0)
    x = stored(tmp_path / "x", low_rank(3000, 60), (250, 60))
    scatter, seeds = Client.scatter, []

    def watched(client, data, **where):
        seeds.append(len(where["workers"]))
        return scatter(client, data, **where)

    monkeypatch.setattr(Client, "scatter", watched)
    with local_cluster(n_workers=4) as cluster, Client(cluster):
        model = PPCA(3, solver="krylov").fit(x)
    assert set(seeds) == {2}
    expected = np.linalg.eigvalsh(np.cov(x[:].T, bias=True))[:-4:-1]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-6)
