import dask.array as da
import numpy as np
import pytest
import xarray as xr

from ppca_dask import PPCA, regress


@pytest.mark.parametrize(("shape", "chunks"), [((30_000, 4), (7000, -1)), ((100, 3000), (70, 900))])
def test_workers_give_what_one_process_does(client, shape, chunks):
    x = np.random.default_rng(0).standard_normal(shape) / np.arange(1, shape[1] + 1)
    model, lazy = PPCA(2).fit(x), da.from_array(x, chunks)
    xr.testing.assert_allclose(model.bootstrap(lazy, 10, 5), model.bootstrap(x, 10, 5))
    found = regress(lazy, model.project(lazy)).compute()
    xr.testing.assert_allclose(found, regress(x, model.project(x)))
