"""Clusters on loopback, data to fit on them, and ways to look inside them."""

import logging
import time

import dask
import numpy as np
import zarr
from distributed import LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone

from ppca_dask.engine.stream import Stream


def local_cluster(**options):
    defaults = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    return LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        **defaults | options,
    )


def low_rank(n, d, gaps=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x = (rng.standard_normal((n, 3)) * [4, 3, 2]) @ rng.standard_normal((3, d))
    x += 5 + rng.standard_normal((n, d))
    x[rng.random((n, d)) < gaps] = np.nan
    return x


def stored(path, values, chunks):
    return zarr.create_array(path, data=values, chunks=chunks, overwrite=True, compressors=None)


def on_threads(estimator, x):
    with dask.config.set(scheduler="threads"):
        return clone(estimator).fit(x)


def assert_same_model(actual, expected):
    """To rounding, which holds if both were cut into the same strips."""
    assert actual.report_.solver == expected.report_.solver
    assert actual.n_iter_ == expected.n_iter_
    for name in ("explained_variance_", "noise_variance_", "log_likelihood_", "mean_", "loadings_"):
        assert_allclose(values(getattr(actual, name)), values(getattr(expected, name)), 1e-8, 1e-9)


def values(result):
    return np.asarray(
        result.to_stacked_array("all", []) if hasattr(result, "data_vars") else result
    )


def until(condition):
    """Wait for a message in flight. The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def task_keys(client):
    return client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


def holdings(client, prefix):
    """For each worker, the sizes of the results that it holds under keys with this prefix."""

    def look(dask_scheduler):
        return {
            address: {
                task.key: task.nbytes for task in worker.has_what if task.prefix.name == prefix
            }
            for address, worker in dask_scheduler.workers.items()
        }

    return client.run_on_scheduler(look)


def after_each_pass(monkeypatch, action):
    """Call `action(number)`, counting from 1, as each pass of a fit ends."""
    reduce, passes = Stream.reduce, []

    def watched(*arguments):
        passes.append(None)
        result = reduce(*arguments)
        action(len(passes))
        return result

    monkeypatch.setattr(Stream, "reduce", watched)
