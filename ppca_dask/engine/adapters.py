"""Read the store behind another library's Dask array, faster and more safely than Dask does."""

import sys
from typing import Any

import numpy as np

from ppca_dask.engine import dask_internals as da
from ppca_dask.engine.stored import is_annotated, reader_of
from ppca_dask.storage.reader import Box, Chunks, Reader, read_only
from ppca_dask.storage.xarray_internals import with_stored_array


class _Sliced(Reader):
    """Anything that NumPy slices can read, cut into the chunks that its user chose."""

    def __init__(self, array: Any, chunks: Chunks, dtype: np.dtype) -> None:
        self._array, self.chunks, self.dtype = array, chunks, dtype
        self.shape = tuple(array.shape)

    def __getstate__(self) -> dict[str, Any]:
        # Every task carries a reader, and none needs the list of chunks, which may be long.
        return {name: value for name, value in vars(self).items() if name != "chunks"}

    def read(self, box: Box) -> Any:
        if isinstance(self._array, Reader):
            return self._array.read(box)
        return read_only(np.asarray(self._array[box]))


class _ZarrStandIn:
    """Takes a Zarr array's place inside xarray's wrappers."""

    def __init__(self, array: Any, reader: Reader) -> None:
        self._reader = reader
        self.shape, self.oindex, self.vindex = array.shape, array.oindex, array.vindex

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._reader[key]


def direct_reader(array: da.Array) -> Reader | None:
    """A Reader for a Dask array that does nothing but read a store."""
    if (ours := reader_of(array)) is not None:
        return ours
    if (source := da.source_of(array)) is None or is_annotated(array):
        return None
    return _Sliced(with_our_reader(source), array.chunks, array.dtype)


def with_our_reader(source: Any) -> Any:
    """The same array with any Zarr array inside it read by a ZarrReader.

    That is faster, and raises where Zarr would read an unreachable store as fill values.
    """
    if (zarr := sys.modules.get("zarr")) is None:
        return source
    from ppca_dask.storage.zarr.reader import ZarrReader

    def stand_in(array: Any) -> Any:
        numeric = isinstance(array, zarr.Array) and array.dtype.kind in "biuf"
        return _ZarrStandIn(array, ZarrReader(array)) if numeric else array

    if isinstance(source, zarr.Array):
        return ZarrReader(source)
    return with_stored_array(source, stand_in)
