"""Write a Dataset's chunks, and hand back the metadata that will make them a store."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numcodecs import Zstd
from xarray.backends import ZarrStore
from xarray.backends.common import ArrayWriter
from zarr.codecs import BytesCodec, ZstdCodec
from zarr.storage import MemoryStore

from ppca_dask.engine import dask_arrays as da
from ppca_dask.storage.chunk_grid import chunks_in, grow_chunk, overlap, whole
from ppca_dask.storage.locations import Location
from ppca_dask.storage.reader import Box
from ppca_dask.storage.targets import ROOT_KEY

_ZSTD_LEVEL = 1


def write_chunks(dataset: xr.Dataset, place: Location) -> dict[str, bytes]:
    """Write every chunk below `place`, and return the metadata documents, unwritten.

    Without its metadata a half-written array cannot be opened, so it never reads as fill values.
    """
    numbers = {
        name: variable
        for name, variable in dataset.variables.items()
        if variable.dtype.kind in "iufc" and variable.size and name not in dataset.dims
    }
    documents = _skeleton(dataset, set(numbers))
    metadata = {key: value for key, value in documents.items() if key.endswith(ROOT_KEY)}
    for key in documents.keys() - metadata.keys():
        put(place, key, documents[key])

    lazy, writers = [], []
    for name, variable in numbers.items():
        writer = _ChunkWriter(place, str(name), _chunk_shape(variable), variable.dtype)
        if variable.chunks is not None:
            # One block for each stored chunk, so that no two tasks write to the same one.
            lazy.append(variable.data.rechunk(writer.chunk_shape, method="tasks"))
            writers.append(writer)
        else:
            values, box = variable.values, whole(variable.shape)
            for index in chunks_in(box, writer.chunk_shape):
                part, _ = overlap(box, index, writer.chunk_shape)
                writer[part] = values[part]
    if lazy:
        da.store(lazy, writers, lock=False)  # type: ignore[arg-type]
    return metadata


def put(place: Location, key: str, value: bytes) -> None:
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
    place.fs.pipe_file(place / key, value)


@dataclass(frozen=True)
class _ChunkWriter:
    """Encodes whole chunks in the calling thread, as the skeleton's metadata describes them."""

    place: Location
    name: str
    chunk_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __setitem__(self, box: Box, block: Any) -> None:
        chunk = np.asarray(block, self.dtype.newbyteorder("<"), order="C")
        if chunk.shape != self.chunk_shape:
            padding = zip(self.chunk_shape, chunk.shape, strict=True)
            chunk = np.pad(chunk, [(0, stored - given) for stored, given in padding])
        index = (part.start // step for part, step in zip(box, self.chunk_shape, strict=True))
        key = "/".join([self.name, "c", *map(str, index)])
        put(self.place, key, Zstd(_ZSTD_LEVEL, checksum=True).encode(chunk.reshape(-1)))


def _chunk_shape(variable: xr.Variable) -> tuple[int, ...]:
    if variable.chunks is not None:
        return tuple(max(1, *sizes) for sizes in variable.chunks)
    return grow_chunk((1,) * variable.ndim, variable.shape, variable.dtype.itemsize)


def _skeleton(dataset: xr.Dataset, left_out: set[Any]) -> dict[str, bytes]:
    """Have xarray write all metadata, and the values of all but `left_out`, into memory."""
    skeleton = dataset.copy()
    encoding = {}
    for name, variable in dataset.variables.items():
        encoding[name] = {
            **variable.encoding,
            "chunks": _chunk_shape(variable),
            "compressors": [ZstdCodec(level=_ZSTD_LEVEL, checksum=True)],
            "_FillValue": None,
        }
        if name in left_out:
            dtype = variable.dtype.newbyteorder("=")
            skeleton.variables[name].data = da.empty(variable.shape, dtype=dtype, chunks=-1)
            encoding[name]["serializer"] = BytesCodec(endian="little")
        else:
            skeleton.variables[name].load()
    contents: dict[str, Any] = {}
    store = MemoryStore(contents)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        backend = ZarrStore.open_group(store, "w-", zarr_format=3, write_empty=True)
        # The writer only collects what is lazy. `to_zarr` would go on to build a graph of it.
        skeleton.dump_to_store(backend, writer=ArrayWriter(), encoding=encoding)
        zarr.consolidate_metadata(store)
    return {key: value.to_bytes() for key, value in contents.items()}
