import dask
import dask.array as da
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from ppca_dask import PPCA
from ppca_dask.blocks.block import Block


def test_tasks_and_blas_share_the_cores(monkeypatch):
    def limits():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen, scatter = [], Block.scatter
    monkeypatch.setattr(Block, "scatter", lambda block: seen.append(limits()) or scatter(block))
    x = da.from_array(np.random.default_rng(0).normal(size=(8000, 40)), (1000, -1))
    with dask.config.set(num_workers=2), threadpool_limits(2, "blas"):
        PPCA(2, solver="covariance").fit(x)
        assert limits() == {2}
    assert seen == [{1}, {1}]
