import os
import shutil
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from ppca_dask import open_data
from ppca_dask.outputs.stores import write_store
from tests.memory import peak_growth
from tests.outputs.test_stores import VALUES, small

PLANNED = """
import dask.array as da, numpy as np, xarray as xr
from ppca_dask import PPCA
from ppca_dask.outputs.stores import write_store

values = np.random.default_rng(0).normal(size=(30, 8))
x = xr.DataArray(da.from_array(values - 1, chunks=((3, 20, 7), 5)) + 1, dims=("time", "cell"))
assert not isinstance(x.data, da.core.Array)
for number, lazy in enumerate([x, PPCA(2).fit(x).impute(x)]):
    write_store(lazy.to_dataset(name="x"), f"{number}.zarr", "imputed")
    np.testing.assert_allclose(xr.open_zarr(f"{number}.zarr", chunks=None).x, values, atol=1e-12)
"""


def test_lazy_results_are_written_under_query_planning(tmp_path):
    planning = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", PLANNED], cwd=tmp_path, env=planning, check=True)


def test_a_task_that_cannot_see_the_folder_is_an_error(tmp_path):
    def elsewhere(block):
        shutil.rmtree(*tmp_path.iterdir())
        return block

    dataset = small().chunk()
    dataset["x"].data = dataset.x.data.map_blocks(elsewhere, meta=VALUES[:0])
    with pytest.raises(FileNotFoundError, match="not visible from this process"):
        write_store(dataset, tmp_path / "a.zarr", "imputed")
    assert not os.listdir(tmp_path)


def test_lazy_coordinates_stay_coordinates(tmp_path):
    dataset = small().assign_coords(depth=(("time", "cell"), -VALUES), height=2.0).chunk(time=5)
    write_store(dataset, tmp_path / "a.zarr", "imputed")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a.zarr"), dataset)
    xr.testing.assert_equal(open_data(tmp_path / "a.zarr"), dataset.x)


def test_a_lazy_result_is_written_a_few_chunks_at_a_time(tmp_path):
    x = da.random.default_rng(0).random((5000, 1000), chunks=(125, -1))
    dataset = xr.Dataset({"x": (("time", "cell"), x), "y": (("time", "cell"), 2 * x)})
    peak, _ = peak_growth(
        lambda: write_store(dataset, tmp_path / "a.zarr", "imputed", overwrite=True)
    )
    assert peak < x.nbytes / 2
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "a.zarr").y, 2 * x)
