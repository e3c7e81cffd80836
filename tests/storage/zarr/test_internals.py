"""If one of these fails, zarr has moved something that storage/zarr/internals.py relies on."""

import re
import subprocess
import sys
from pathlib import Path

import zarr
from zarr.storage import MemoryStore, WrapperStore

import ppca_dask
from ppca_dask.storage.zarr.internals import innermost, one_chunk, sync


def test_sync_runs_a_coroutine_of_a_store():
    array = zarr.create_array({}, shape=3, dtype="f4")
    assert sync(array.store.exists("zarr.json")) is True


def test_a_wrapper_gives_up_its_store():
    store = MemoryStore()
    assert innermost(WrapperStore(WrapperStore(store))) is store


def test_metadata_can_be_cut_down_to_one_chunk():
    array = zarr.create_array({}, shape=(9, 9), chunks=(2, 3), shards=(4, 9), dtype="f4")
    metadata = one_chunk(array.metadata, (2, 3), array.metadata.codecs[0].codecs)
    assert (metadata.shape, metadata.chunks, metadata.shards) == ((2, 3), (2, 3), None)


def test_no_other_module_uses_zarrs_private_names():
    private = re.compile(r"\bzarr\.core\b|(from|import) zarr\S*\._|\._store\b|\._async_array\b")
    files = Path(ppca_dask.__file__).parent.rglob("*.py")
    found = {
        f"{file.parent.name}/{file.name}" for file in files if private.search(file.read_text())
    }
    assert found == {"zarr/internals.py"}


def test_paths_and_limits_need_neither_zarr_nor_dask():
    code = (
        "import sys; from ppca_dask.storage import chunk_grid, limits, locations, redaction;"
        "sys.exit(bool({'dask', 'zarr'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
