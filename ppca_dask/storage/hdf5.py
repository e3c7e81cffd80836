"""Read HDF5 datasets with h5py, from files that are open only while they are read."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import islice
from math import prod
from operator import mul
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from ppca_dask.storage.chunk_grid import (
    Index,
    box_shape,
    chunks_in,
    grow_chunk,
    offset,
    overlap,
    regular_chunks,
)
from ppca_dask.storage.limits import check_stored, require_real
from ppca_dask.storage.locations import Location, hiding_credentials
from ppca_dask.storage.reader import Box, Reader

_BATCH_BYTES = 2**19  # of small chunks, which would each make the threads trade their locks
_SLACK = 100  # bytes by which zlib may lengthen a small chunk
_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


@contextmanager
def opened(place: Location) -> Iterator[h5py.File]:
    with ExitStack() as stack:
        stack.enter_context(hiding_credentials(place.name, None))
        try:
            # Given a path, HDF5 would lock the file. Dask raises a task's error while other tasks
            # still read, and they must not stop the user from writing it again.
            stream = stack.enter_context(place.open())
            # Without a cache, chunks go straight to their place in the result.
            yield stack.enter_context(h5py.File(stream, "r", rdcc_nbytes=0))
        except (OSError, KeyError, RuntimeError, isal_zlib.error) as error:  # type: ignore[misc]
            raise OSError(
                f"Cannot read {place.name} ({error}). Check that the file is whole, that no "
                "program is writing it, and that every worker can see it."
            ) from None


class Hdf5Reader(Reader):
    """A dataset of numbers, in whole multiples of the file's own chunks."""

    def __init__(self, place: Location, dataset: h5py.Dataset) -> None:
        self._place, self._path = place, dataset.name
        what = f"{dataset.name.lstrip('/')} of {place.name}"
        require_real(dataset.dtype, what)
        self.shape, self.dtype = dataset.shape, dataset.dtype.newbyteorder("=")
        chunk = grow_chunk(dataset.chunks or (1,) * self.ndim, self.shape, self.dtype.itemsize)
        check_stored(self.shape, chunk, self.dtype.itemsize, what)
        self.chunks = regular_chunks(self.shape, chunk)

    def read(self, box: Box) -> np.ndarray:
        with opened(self._place) as file:
            if (dataset := file[self._path]).shape != self.shape:
                raise OSError("it has changed since it was opened")
            return read_box(dataset, box)


def read_box(dataset: h5py.Dataset, box: Box, aside: Callable[[], Any] = nullcontext) -> np.ndarray:
    """In native byte order. The work that needs no HDF5 is done in the context `aside`."""
    out = np.empty(box_shape(box), dataset.dtype.newbyteorder("="))
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
    if not out.size:
        return out
    if filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]):
        dataset.read_direct(out, box)
        return out
    # HDF5 would inflate under its lock, on one thread, and with a zlib half as fast.
    shape, dtype = dataset.chunks, dataset.dtype
    size, wanted = prod(shape) * dtype.itemsize, chunks_in(box, shape)

    def read_batch(batch: list[Index]) -> None:
        places, stored = [], []
        for index in batch:
            place, inside = overlap(box, index, shape)
            stored.append(_stored(dataset, tuple(map(mul, index, shape)), size))
            if stored[-1] is None:
                out[place] = dataset[offset(place, box)]
            else:
                places.append((place, inside))
        with aside():
            chunks = np.frombuffer(b"".join([_inflated(x, size) for x in stored if x]), np.uint8)
            stored.clear()
            if _SHUFFLE in filters:
                chunks = _unshuffled(chunks.reshape(-1, dtype.itemsize, prod(shape)))
            values = chunks.view(dtype).reshape(-1, *shape)
            for (place, inside), chunk in zip(places, values, strict=True):
                out[place] = chunk[inside]

    while batch := list(islice(wanted, max(1, _BATCH_BYTES // (size + _SLACK)))):
        read_batch(batch)
    return out


def _stored(dataset: h5py.Dataset, corner: Index, size: int) -> memoryview | None:
    """A chunk's bytes; None if it is absent, or if HDF5 passed over a filter for it."""
    # h5py would allocate any size at all for a chunk of a dataset that was never written.
    room = np.empty(size + size // 100 + _SLACK, np.uint8)
    try:
        skipped, stored = dataset.id.read_direct_chunk(corner, out=room)
    except (OSError, RuntimeError, ValueError):
        return None
    return None if skipped or not stored else stored


def _inflated(stored: Any, size: int) -> bytes:
    inflater = isal_zlib.decompressobj()
    if len(chunk := inflater.decompress(stored, size + 1)) != size or not inflater.eof:
        raise OSError("one of its chunks is damaged")
    return chunk


def _unshuffled(planes: np.ndarray) -> np.ndarray:
    """From (chunks, byte of a value, values). Shifts are faster than a transpose."""
    highest, *others = planes.swapaxes(0, 1)[::-1]
    words = highest.astype(f"<u{planes.shape[1]}")
    for plane in others:
        words <<= 8
        words |= plane
    return words
