"""Write a Dataset's chunks, and hand back the metadata that will make them a store."""

import asyncio
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numcodecs import Zstd
from zarr.abc.buffer import Buffer
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from ppca_dask.outputs.blockwise import chunk_shape, write_blocks
from ppca_dask.storage.chunk_grid import Index, whole
from ppca_dask.storage.locations import Location
from ppca_dask.storage.targets import ROOT_KEY

_ZSTD: dict[str, Any] = {"level": 1, "checksum": True}
_COMPRESSORS = [ZstdCodec(**_ZSTD)]


def write_chunks(dataset: xr.Dataset, place: Location) -> tuple[dict[str, bytes], int]:
    """Write every chunk below `place`. Return the metadata, unwritten, and the number of chunks.

    Without its metadata a half-written array cannot be opened, so it never reads as fill values.
    """
    metadata: dict[str, Any] = {}
    store = _WithheldMetadata(place, metadata)
    numbers = {
        str(name): variable
        for name, variable in dataset.variables.items()
        if variable.dtype.kind in "iufc" and variable.size and name not in dataset.dims
    }
    labels = dataset.drop_vars(numbers).reset_coords().compute()
    for variable in labels.variables.values():
        variable.encoding.update(
            chunks=chunk_shape(variable), compressors=_COMPRESSORS, _FillValue=None
        )
    labels.to_zarr(store, mode="w-", zarr_format=3, consolidated=False, write_empty_chunks=True)
    # The numbers go round `to_zarr`. It fails under Dask's query planning, and it holds several
    # copies of an array that is in memory.
    writes = [_write(store, place, name, variable) for name, variable in numbers.items()]
    if lazy := [write for write in writes if write is not None]:
        import dask

        dask.compute(lazy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        group = zarr.consolidate_metadata(store)
    count = sum(array.nchunks for array in group.array_values())
    return {key: value.to_bytes() for key, value in metadata.items()}, count


def put(place: Location, key: str, value: bytes | memoryview) -> None:
    """Write one file below a place. A local place must exist already."""
    if place.is_local:
        if not Path(place.path).is_dir():
            raise FileNotFoundError(
                f"The folder for {place.name} is not visible from this process. On a cluster, "
                "write to a file system or an object store that every worker shares."
            )
        # Never the place itself, which a task that outlives a failed write would bring back.
        for folder in reversed(Path(key).parents[:-1]):
            Path(place.path, folder).mkdir(exist_ok=True)
    place.fs.pipe_file(place / key, value if place.is_local else bytes(value))


class _WithheldMetadata(MemoryStore):
    """Keeps metadata in memory, and passes chunks on to a place."""

    def __init__(self, place: Location, metadata: dict[str, Any]) -> None:
        super().__init__(metadata)
        self._place = place

    def set_sync(self, key: str, value: Buffer) -> None:
        if key.endswith(ROOT_KEY):
            super().set_sync(key, value)
        else:
            put(self._place, key, value.as_numpy_array().data)

    async def set(self, key: str, value: Buffer, byte_range: Any = None) -> None:
        await asyncio.to_thread(self.set_sync, key, value)


def _write(store: MemoryStore, place: Location, name: str, variable: xr.Variable) -> Any:
    """Write a variable or, if it is lazy, return the Dask array whose computation does."""
    array = zarr.create_array(
        store,
        name=name,
        shape=variable.shape,
        dtype=variable.dtype.newbyteorder("="),
        chunks=chunk_shape(variable),
        compressors=_COMPRESSORS,
        fill_value=np.nan if variable.dtype.kind == "f" else None,
        dimension_names=list(map(str, variable.dims)),
        attributes=variable.attrs,
    )
    return write_blocks(variable, partial(_put_chunk, place, name, array.chunks, array.dtype))


def _put_chunk(
    place: Location, name: str, shape: Index, dtype: Any, index: Index, block: np.ndarray
) -> None:
    """What zarr's pipeline would store, without its copies and its event loop."""
    dtype = dtype.newbyteorder("<")
    if block.shape != shape:
        chunk = np.full(shape, np.nan if dtype.kind == "f" else 0, dtype)
        chunk[whole(block.shape)] = block
        block = chunk
    encoded = Zstd(**_ZSTD).encode(np.ascontiguousarray(block, dtype))
    put(place, "/".join([name, "c", *map(str, index)]), encoded)
