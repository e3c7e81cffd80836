"""Read HDF5 datasets with h5py, from files that are open only while they are read."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod

import h5py
import numpy as np
from isal import isal_zlib

from ppca_dask.storage.chunk_grid import (
    box_shape,
    chunks_in,
    grow_chunk,
    overlap,
    regular_chunks,
)
from ppca_dask.storage.limits import check_stored, require_real
from ppca_dask.storage.locations import Location, hiding_credentials
from ppca_dask.storage.reader import Box, Reader

_READ_AHEAD = 2**20
_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


@contextmanager
def opened(place: Location) -> Iterator[h5py.File]:
    with ExitStack() as stack:
        stack.enter_context(hiding_credentials(place.name, None))
        try:
            # Given a path, HDF5 would lock the file. Dask raises a task's error while other tasks
            # still read, and they must not stop the user from writing it again.
            stream = stack.enter_context(place.fs.open(place.path, block_size=_READ_AHEAD))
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
        self._inflates = _only_deflated(dataset)

    def read(self, box: Box) -> np.ndarray:
        values = np.empty(box_shape(box), self.dtype)
        with opened(self._place) as file:
            if (dataset := file[self._path]).shape != self.shape:
                raise OSError("it has changed since it was opened")
            if values.size and self._inflates:
                _inflate(dataset, box, values)
            elif values.size:
                dataset.read_direct(values, box)
        return values


def _only_deflated(dataset: h5py.Dataset) -> bool:
    """Whether it is gzip, perhaps shuffled, and every chunk has been written."""
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
    if filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]):
        return False
    grid = regular_chunks(dataset.shape, dataset.chunks)
    return dataset.id.get_num_chunks() == prod(map(len, grid))


def _inflate(dataset: h5py.Dataset, box: Box, out: np.ndarray) -> None:
    """HDF5 would do this under its lock, on one thread, and with a zlib half as fast."""
    shape, dtype, shuffled = dataset.chunks, dataset.dtype, dataset.shuffle
    for index in chunks_in(box, shape):
        place, inside = overlap(box, index, shape)
        corner = tuple(at * size for at, size in zip(index, shape, strict=True))
        skipped, stored = dataset.id.read_direct_chunk(corner)
        if skipped:  # HDF5 may pass over a filter for one chunk.
            within = (
                slice(at + s.start, at + s.stop) for at, s in zip(corner, inside, strict=True)
            )
            out[place] = dataset[tuple(within)]
            continue
        size, inflater = prod(shape) * dtype.itemsize, isal_zlib.decompressobj()
        chunk = np.frombuffer(inflater.decompress(stored, size + 1), np.uint8)
        if len(chunk) != size or not inflater.eof:
            raise OSError(f"the chunk of {dataset.name} at {corner} is damaged")
        if shuffled:
            chunk = np.stack(list(chunk.reshape(dtype.itemsize, -1)), axis=1)
        out[place] = chunk.view(dtype).reshape(shape)[inside]
