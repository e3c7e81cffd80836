"""Each fault strikes at a chosen point of the fit, and never after a chosen time."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr
import zarr
from distributed import Client, Event
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

from ppca_dask import PPCA, open_data
from ppca_dask.engine import cluster
from tests.cluster.support import (
    after_each_pass,
    assert_same_model,
    holdings,
    local_cluster,
    low_rank,
    on_threads,
    stored,
    task_keys,
    until,
)

OPENERS = {
    "open_data": open_data,
    "from_zarr": lambda path: da.from_zarr(path / "x"),
    "open_zarr": lambda path: xr.open_zarr(path)["x"],
    "derived": lambda path: 2 * xr.open_zarr(path)["x"],
    "zarr": lambda path: zarr.open_array(path / "x", mode="r"),
}


@pytest.fixture
def gappy():
    return low_rank(3000, 60, 0.1)


@pytest.fixture
def scatter_everything(monkeypatch):
    monkeypatch.setattr(cluster, "_SCATTER_BYTES", 0)


def kill(client, workers, notice=True):
    """Their nannies start new ones."""
    for pid in client.run(os.getpid, workers=workers).values():
        psutil.Process(pid).kill()
    if notice:
        until(lambda: not set(workers) & set(client.nthreads()))


def holders(client, prefix):
    return [worker for worker, held in holdings(client, prefix).items() if held]


def gated(values, reached, gate):
    """An array whose chunks announce that they are being read, and then wait."""

    def read(chunk):
        reached.set()
        gate.wait()
        return chunk

    return da.from_array(values, chunks=(250, -1)).map_blocks(read, meta=values[:0, :0])


def write(path, values):
    labelled = xr.DataArray(values, dims=("time", "site"), name="x").chunk(time=250)
    with dask.config.set(scheduler="threads"):
        labelled.to_zarr(path, mode="w", encoding={"x": {"_FillValue": None}})


def test_worker_killed_with_cached_blocks(client, tmp_path, gappy, monkeypatch):
    x = stored(tmp_path / "x", gappy, (250, 60))
    expected, killed = on_threads(PPCA(3), x), []

    def strike(_):
        if not killed and (victims := holders(client, "cached-block")):
            killed.append(kill(client, victims[:1], notice=False))

    after_each_pass(monkeypatch, strike)
    assert_same_model(PPCA(3).fit(x), expected)
    assert killed


@pytest.mark.usefixtures("scatter_everything")
def test_parameters_lost_before_their_tasks_arrive(client, tmp_path, gappy, monkeypatch):
    x = stored(tmp_path / "x", gappy, (250, 60))
    scatter, sent = Client.scatter, []

    def lose_the_third(*arguments):
        sent.append(None)
        futures = scatter(*arguments)
        if len(sent) == 3:
            kill(client, list(client.who_has(list(futures.values())).popitem()[1]))
        return futures

    monkeypatch.setattr(Client, "scatter", lose_the_third)
    assert_same_model(PPCA(3).fit(x), on_threads(PPCA(3), x))
    assert len(sent) > 3


@pytest.mark.usefixtures("scatter_everything")
@pytest.mark.parametrize("progress", [False, True])
def test_parameters_lost_in_the_middle_of_a_pass(client, gappy, progress):
    reached, gate = Event(client=client), Event(client=client)
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(PPCA(3, progress=progress).fit, gated(gappy, reached, gate))
        try:
            assert reached.wait(60)
            kill(client, holders(client, "parameters"))
        finally:
            gate.set()
        assert_same_model(fit.result(), on_threads(PPCA(3), da.from_array(gappy, (250, -1))))


@pytest.mark.usefixtures("scatter_everything")
def test_parameters_lost_every_time(client, gappy, monkeypatch):
    def hang_up(*_):
        raise ConnectionResetError

    monkeypatch.setattr(Client, "scatter", hang_up)
    with pytest.raises(RuntimeError, match="workers keep dying"):
        PPCA(3).fit(da.from_array(gappy))


def test_worker_added_takes_a_share(tmp_path, monkeypatch):
    x = stored(tmp_path / "x", low_rank(40000, 60, 0.1), (1000, 60))
    estimator = PPCA(3, memory_limit="20MB")

    def grow(number):
        if number == 2:
            workers.scale(2)
            client.wait_for_workers(2)

    with local_cluster(n_workers=1) as workers, Client(workers) as client:
        expected = clone(estimator).fit(x)
        after_each_pass(monkeypatch, grow)
        assert_same_model(estimator.fit(x), expected)
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert len(counts) == 2
        assert all(counts.values())


@pytest.mark.parametrize("progress", [False, True])
def test_interrupt(client, gappy, progress):
    reached, gate = Event(client=client), Event(client=client)
    x = gated(gappy, reached, gate)

    def interrupt():
        if reached.wait(60):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A shell starts background jobs with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        # `kept` holds the traceback, as a notebook does.
        with pytest.raises(KeyboardInterrupt) as kept:
            PPCA(3, solver="em", progress=progress).fit(x)
        until(lambda: not task_keys(client))
    finally:
        gate.set()
        signal.signal(signal.SIGINT, handler)
    assert kept.tb is not None
    assert_same_model(PPCA(3).fit(x), on_threads(PPCA(3), da.from_array(gappy, (250, -1))))


def test_failure_frees_the_cache(client, tmp_path, gappy):
    with pytest.raises(ValueError, match="cannot model") as kept:
        PPCA(3, solver="krylov").fit(stored(tmp_path / "x", gappy, (250, 60)))
    until(lambda: not task_keys(client))
    assert kept.tb is not None


def test_failed_task_frees_everything(client, gappy):
    def read(chunk, block_id):
        if block_id == (7, 0):
            raise OSError("bad disk")
        return chunk

    x = da.from_array(gappy, (250, -1)).map_blocks(read, meta=gappy[:0, :0])
    with pytest.raises(OSError, match="bad disk") as kept:
        PPCA(3, solver="em", progress=True).fit(x - da.nanmean(x, 0))
    until(lambda: not task_keys(client))
    assert kept.tb is not None


@pytest.mark.parametrize("opener", OPENERS)
def test_store_rewritten_between_fits(client, tmp_path, opener):
    path, estimator = tmp_path / "x.zarr", PPCA(3, solver="krylov")
    write(path, low_rank(3000, 60))
    x = OPENERS[opener](path)
    clone(estimator).fit(x)
    # The user's own futures keep the old chunks on the workers, under the array's own keys.
    stale = x.persist() if hasattr(x, "persist") else None
    np.asarray(stale)
    write(path, low_rank(3000, 60, seed=1))
    assert_same_model(clone(estimator).fit(x), on_threads(estimator, OPENERS[opener](path)))


@pytest.mark.parametrize("opener", OPENERS)
def test_store_that_workers_cannot_see(client, tmp_path, opener):
    # One path, which leads each process into its own working directory.
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("needs /proc")
    write(tmp_path / "private.zarr", low_rank(3000, 60))
    with contextlib.chdir(tmp_path):
        x = OPENERS[opener](Path("/proc/self/cwd/private.zarr"))
        on_threads(PPCA(3), x)
        with pytest.raises(FileNotFoundError, match="not visible"):
            PPCA(3).fit(x)


def test_blas_limits_are_restored(client, tmp_path, gappy):
    def limits():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    x = stored(tmp_path / "x", gappy, (250, 60))
    PPCA(3).fit(x)  # Loads every library.
    client.run(lambda: threadpool_limits(2, "blas") and None)
    try:
        before = client.run(limits), limits()
        PPCA(3).fit(x)
        assert (client.run(limits), limits()) == before
    finally:
        client.run(lambda: threadpool_limits(1, "blas") and None)
