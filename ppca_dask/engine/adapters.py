"""Find the stored array behind a Dask array, to read it faster and more safely than Dask does."""

import copy
from typing import Any

import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph

from ppca_dask.engine import dask_arrays as da
from ppca_dask.engine.stored import reader_of
from ppca_dask.storage.reader import Box, Chunks, Reader
from ppca_dask.storage.zarr.reader import ZarrReader

_PLAIN_READS = ("from-zarr", "open_dataset")


class _Sliced(Reader):
    """Anything that NumPy slices can read, cut into the chunks that its user chose."""

    def __init__(self, array: Any, chunks: Chunks, dtype: np.dtype) -> None:
        self._array, self.chunks, self.dtype = array, chunks, dtype
        self.shape = tuple(array.shape)
        self.density = array.density if isinstance(array, Reader) else None

    def __getstate__(self) -> dict[str, Any]:
        # Every task carries a reader, and none needs the list of chunks, which may be long.
        return {name: value for name, value in vars(self).items() if name != "chunks"}

    def read(self, box: Box) -> Any:
        if isinstance(self._array, Reader):
            return self._array.read(box)
        return read_only(np.asarray(self._array[box]))


class _ZarrStandIn:
    """Takes a Zarr array's place inside xarray's wrappers."""

    def __init__(self, array: zarr.Array) -> None:
        self._reader = ZarrReader(array)
        self.shape, self.oindex, self.vindex = array.shape, array.oindex, array.vindex

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._reader[key]


def read_only(values: Any) -> Any:
    """A view that tells later steps to copy before they write."""
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
    return values


def direct_reader(array: da.Array) -> Reader | None:
    """A Reader for a Dask array that does nothing but read a store."""
    if (ours := reader_of(array)) is not None:
        return ours
    if not array.name.startswith(_PLAIN_READS):
        return None
    graph = array.__dask_graph__()
    name = f"original-{array.name}"
    if not isinstance(graph, HighLevelGraph) or set(graph.layers) != {array.name, name}:
        return None
    stored = with_our_reader(graph.layers[name][name])
    if getattr(stored, "shape", None) != array.shape:
        return None
    if isinstance(stored, Reader) and stored.chunks == array.chunks:
        return stored
    return _Sliced(stored, array.chunks, array.dtype)


def with_our_reader(stored: Any) -> Any:
    """The same array with any Zarr array inside it read by a ZarrReader.

    That is several times faster, and raises where Zarr would read an unreachable store as
    fill values. xarray keeps the array at the end of a chain of lazy wrappers.
    """
    if isinstance(stored, zarr.Array):
        return ZarrReader(stored)
    if not type(stored).__module__.startswith("xarray."):
        return stored
    wrapper = copy.copy(stored)
    if isinstance(inner := getattr(stored, "_array", None), zarr.Array):
        if inner.dtype.kind in "biuf":
            wrapper._array = _ZarrStandIn(inner)
    elif hasattr(stored, "array"):
        wrapper.array = with_our_reader(stored.array)
    return wrapper
