"""A reader as the Dask array that users are given, which still knows its reader."""

from typing import Any
from uuid import uuid4

import numpy as np

from ppca_dask.engine import dask_internals as da
from ppca_dask.storage.chunk_grid import regular_chunks
from ppca_dask.storage.reader import Positions, Reader, Selection

_MOST_CHUNKS_ALONG = 10**6


class StoredArray(da.Array):
    """Selecting from it gives another. Any other operation gives an ordinary Dask array."""

    reader: Reader
    read_as: str
    """Its name while it holds what the reader does. Assigning to it gives it another."""

    def __getitem__(self, key: Any) -> Any:
        reader = reader_of(self)
        if reader is None or (positions := _positions(key, self.shape)) is None:
            return super().__getitem__(key)
        if tuple(map(len, positions)) == self.shape:
            return self
        part = Selection(reader, positions)
        # As Dask has them: even along an axis that was picked from.
        chunks = [
            sizes if isinstance(taken, range) else regular_chunks([len(taken)], [max(sizes)])[0]
            for taken, sizes in zip(positions, part.chunks, strict=True)
        ]
        return lazy(part, chunks)

    def copy(self) -> da.Array:
        reader = reader_of(self)
        return super().copy() if reader is None else _stored(self, reader)

    def __reduce__(self) -> Any:
        reader = reader_of(self)
        return super().__reduce__() if reader is None else (lazy, (reader, self.chunks))


def lazy(reader: Reader, chunks: Any = None) -> StoredArray:
    """The reader as a Dask array of dense blocks."""
    # A new name each time: a cluster must never serve chunks of a store since rewritten.
    name, meta = f"read-chunk-{uuid4().hex}", np.empty((0,) * reader.ndim, reader.dtype)
    array = da.from_array(
        reader,
        tuple(map(_few, chunks or reader.chunks)),
        name,
        asarray=False,
        fancy=False,
        meta=meta,
    )
    return _stored(array, reader)


def reader_of(array: Any) -> Reader | None:
    """The reader behind an array that `lazy` made, if nothing but selecting was done to it."""
    as_read = isinstance(array, StoredArray) and array.read_as == array.name
    return array.reader if as_read and not is_annotated(array) else None


def is_annotated(array: da.Array) -> bool:
    """Whether `dask.annotate` has said how its tasks must run, which a reader would not know."""
    return any(layer.annotations for layer in array.dask.layers.values())


def _few(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Dask takes a hundred bytes for each chunk along an axis, so very many are joined."""
    step = len(sizes) // _MOST_CHUNKS_ALONG + 1
    starts = range(0, len(sizes), step)
    return sizes if step == 1 else tuple(sum(sizes[start : start + step]) for start in starts)


def _stored(array: da.Array, reader: Reader) -> StoredArray:
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    stored = StoredArray(array.dask, array.name, array.chunks, meta=meta)
    stored.reader, stored.read_as = reader, array.name
    return stored


def _positions(key: Any, shape: tuple[int, ...]) -> list[Positions] | None:
    """What the key takes along each axis, if it keeps every axis and the order along it."""
    key = key if isinstance(key, tuple) else (key,)
    key = key[:-1] if key and key[-1] is Ellipsis else key
    if len(key) > len(shape) or sum(not isinstance(index, slice) for index in key) > 1:
        return None
    found: list[Positions] = list(map(range, shape))
    for axis, index in enumerate(key):
        if isinstance(index, slice) and (index.step or 1) > 0:
            found[axis] = range(shape[axis])[index]
        elif isinstance(index, np.ndarray) and index.ndim == 1 and index.dtype.kind in "biu":
            found[axis] = np.arange(shape[axis])[index]
            if (np.diff(found[axis]) <= 0).any():
                return None
        else:
            return None
    return found
