from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from ppca_dask import PPCA
from ppca_dask.blocks.block import Block
from ppca_dask.engine.threads import as_task


def limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_tasks_and_blas_share_the_cores(monkeypatch):
    seen, scatter = [], Block.scatter
    monkeypatch.setattr(Block, "scatter", lambda block: seen.append(limits()) or scatter(block))
    x = da.from_array(np.random.default_rng(0).normal(size=(8000, 40)), (1000, -1))
    with dask.config.set(num_workers=2), threadpool_limits(2, "blas"):
        PPCA(2, solver="covariance").fit(x)
        assert limits() == {2}
    assert seen == [{1}, {1}]


def test_the_limit_may_be_set_by_one_thread_and_lifted_by_another():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        for first, second in [(a, b), (b, a)]:
            early, late = as_task(), as_task()
            first.submit(early.__enter__).result()
            second.submit(late.__enter__).result()
            first.submit(early.__exit__, None, None, None).result()
            assert second.submit(limits).result() == {1}
            second.submit(late.__exit__, None, None, None).result()
            assert limits() == {2}
        with threadpool_limits(1, "blas"):
            assert limits() == {1}, "the user can no longer limit BLAS"
