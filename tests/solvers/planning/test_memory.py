"""What a fit holds, as the system counts it, against its plan and its limit."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

from ppca_dask import PPCA, FactorAnalysis, open_data
from ppca_dask.preprocessing import Anomalies, Detrend
from tests.memory import peak_growth
from tests.solvers.helpers import field, svd_fit, with_gaps


@pytest.mark.parametrize(
    ("model", "shape", "chunks", "gaps"),
    [
        (PPCA(5, solver="covariance"), (60_000, 200), (2000, 200), 0),
        (PPCA(5, solver="gram"), (300, 40_000), (300, 1500), 0),
        (PPCA(5, solver="krylov"), (4000, 3000), (150, 3000), 0),
        (PPCA(5, solver="krylov"), (4000, 3000), (500, 500), 0),
        (PPCA(5, solver="em"), (3000, 4000), (3000, 150), 0),
        (PPCA(5, tol=0.05), (60_000, 200), (2000, 200), 0.2),
        (PPCA(5, tol=0.05), (300, 40_000), (300, 1500), 0.2),
        (PPCA(3, tol=0.05), (150, 70_000), (150, 2000), 0.2),
        (PPCA(5, tol=0.05), (600, 20_000), (20, 20_000), 0.2),
        (FactorAnalysis(5, tol=0.05), (4000, 3000), (150, 3000), 0),
    ],
)
@pytest.mark.parametrize("graph", [False, True])
def test_a_fit_stays_within_its_limit(model, shape, chunks, gaps, graph, tmp_path):
    x = with_gaps(field(*shape, rank=5), gaps).astype(np.float32)
    array = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=chunks, compressors=None)
    source = da.from_zarr(array) + 1 if graph else array
    with dask.config.set(num_workers=2):
        planned = model.set_params(memory_limit="40MB").plan(source).memory
    peak = peak_growth(lambda: model.fit(source))[0]
    assert peak < planned <= 40e6 < x.nbytes


def test_chunks_that_distant_strips_share_are_not_held(tmp_path):
    x = field(40_000, 100, rank=5)
    source = da.from_zarr(zarr.create_array(tmp_path, data=x, chunks=(500, 100), compressors=None))
    model = PPCA(3, memory_limit="12MB")
    assert peak_growth(lambda: model.fit(da.concatenate([source, -source])))[0] < 12e6
    np.testing.assert_allclose(model.explained_variance_, svd_fit(np.vstack([x, -x]), 3)[0])


@pytest.mark.parametrize("steps", [None, [Anomalies("dayofyear"), Detrend()]])
@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_a_fit_with_room_to_spare_keeps_to_its_plan(solver, steps, tmp_path):
    time = xr.date_range("1950", periods=20_000, freq="D")
    x = xr.DataArray(field(20_000, 600, rank=5).astype("f4"), {"time": time}, ("time", "cell"))
    x.chunk(time=1000).to_dataset(name="x").to_zarr(tmp_path, encoding={"x": {"compressors": None}})
    source, model = open_data(tmp_path), PPCA(5, solver=solver, preprocess=steps)
    with dask.config.set(num_workers=2):
        planned = model.plan(source).memory
    assert planned / 10 < peak_growth(lambda: model.fit(source))[0] < planned
