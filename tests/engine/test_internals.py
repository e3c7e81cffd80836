"""Other libraries' private names: each still does what we rely on, and is used in one file."""

import re
import subprocess
import sys
from pathlib import Path

import dask.array
import numpy as np
import xarray as xr
import zarr
from scipy import sparse

import ppca_dask
from ppca_dask.engine import dask_internals
from ppca_dask.storage import xarray_internals

NUMPY_ONLY = """
import sys, numpy as np
from ppca_dask import PPCA
x = np.random.default_rng(0).normal(size=(3000, 100))
PPCA(3).fit(x).transform(x)
x[::7, ::3] = np.nan
PPCA(3).fit(x).impute(x, return_std=True)
print(*[m for m in sys.modules if m in ("dask", "distributed", "zarr")])
print(*[m for m in sys.modules if "ppca" in m and "internals" in m])
"""


def test_a_fit_in_memory_imports_none_of_them():
    assert subprocess.check_output([sys.executable, "-c", NUMPY_ONLY], text=True).split() == []


def test_they_are_used_nowhere_else():
    private = re.compile(
        r"(dask|distributed|xarray|zarr)(\.\w+)*\._[a-z]|zarr\.core|xarray\.(core|backends)"
        r"|(?<!self)\._(meta|in_memory|array|store)\b|collection_annotations|_data_producer"
    )
    files = Path(ppca_dask.__file__).parent.rglob("*.py")
    users = {file.name for file in files if private.search(file.read_text())}
    assert users == {"dask_internals.py", "xarray_internals.py", "internals.py"}


def test_dask_describes_its_layers():
    held = dask.array.from_array(np.zeros((10, 4)), (5, 4))
    graph = (total := (held + 1).sum(axis=0)).dask
    sizes = dask_internals.layer_sizes(graph)
    assert (sizes[held.name], sizes[total.name]) == ((320, 160), (32, 32))
    assert [name for name in graph.layers if dask_internals.holds_values(graph, name)] == [
        held.name
    ]
    blocks = held.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0)))
    assert sparse.issparse(dask_internals.empty_block(blocks))
    assert dask_internals.as_tasks({"a": 1, "b": (abs, "a")})["b"]({"a": -2}) == 2
    assert dask_internals.reading_task("a", int).data_producer
    assert not dask_internals.inside_a_task()


def test_the_zarr_array_is_found_behind_dask_and_xarray(tmp_path):
    xr.DataArray(np.ones((4, 3)), name="x").to_zarr(tmp_path)
    assert isinstance(dask_internals.source_of(dask.array.from_zarr(tmp_path / "x")), zarr.Array)
    opened, found = xr.open_zarr(tmp_path)["x"].data, []
    xarray_internals.with_stored_array(dask_internals.source_of(opened), found.append)
    dask_internals.with_sources((opened + 1).dask, found.append)
    assert isinstance(found[0], zarr.Array)
    assert found[1:] == [dask_internals.source_of(opened)]
    unread = xr.open_zarr(tmp_path, chunks=None)["x"]
    assert not xarray_internals.is_loaded(unread.variable)
    assert xarray_internals.is_loaded(unread.load().variable)
