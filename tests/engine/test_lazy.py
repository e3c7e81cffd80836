"""A lazy result keeps to the memory limit while it is written."""

import numpy as np
import pytest
import xarray as xr
import zarr

from ppca_dask import PPCA, open_data, write_netcdf
from tests.memory import peak_growth


@pytest.mark.parametrize("chunks", [(500, 4000), (2000, 1000)])
def test_a_chunk_that_was_split_to_fit_is_not_put_together_again(chunks, tmp_path):
    values = np.random.default_rng(0).random((2000, 4000), np.float32)
    values[100::3, ::50] = np.nan
    data = xr.DataArray(values, dims=("time", "x"), name="v")
    encoding = {"v": {"chunks": chunks, "compressors": None}}
    data.to_zarr(tmp_path / "in.zarr", encoding=encoding, consolidated=False)
    model = PPCA(2, memory_limit="32MB").fit(data[:100])
    filled, std = model.impute(open_data(tmp_path / "in.zarr"), return_std=True, local=False)
    used, _ = peak_growth(lambda: write_netcdf([filled, std], tmp_path / "out.nc", overwrite=True))
    assert used < 32e6
    assert all(len(set(sizes[:-1])) <= 1 and sizes[-1] <= sizes[0] for sizes in filled.chunks)
    with xr.open_dataset(tmp_path / "out.nc") as written:
        expected = model.impute(data[::37], local=False)
        xr.testing.assert_allclose(written["v"][::37], expected)


def test_derived_chunks_that_were_split_do_not_wait_for_many_threads(tmp_path):
    values = np.random.default_rng(0).random((1200, 4000), np.float32)
    zarr.create_array(tmp_path, data=values, chunks=(200, 4000), compressors=None)
    model = PPCA(2, memory_limit="14MB").fit(values[:20])
    total = model.reconstruct(open_data(tmp_path) * 2).sum(dtype=float)
    used, found = peak_growth(lambda: total.compute(num_workers=16))
    assert used < 14e6
    assert float(found) == pytest.approx(model.reconstruct(2 * values).sum(dtype=float))
