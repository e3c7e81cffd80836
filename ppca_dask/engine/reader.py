"""A stored array that reads any box of itself, without a Dask graph."""

from abc import ABC, abstractmethod
from typing import Any
from uuid import uuid4

import numpy as np
from scipy import sparse

from ppca_dask.engine import dask_arrays as da

Box = tuple[slice, ...]
"""One slice per axis, each with an explicit start and stop and no step."""

Chunks = tuple[tuple[int, ...], ...]
"""The sizes of the chunks along each axis, as Dask writes them."""

READ_PREFIX = "read-chunk"


class Reader(ABC):
    """A chunked array in a store. Readers are pickled to workers, so they stay small."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: Chunks
    density: float | None = None
    """The fraction of entries stored, if `read` returns sparse blocks."""

    @abstractmethod
    def read(self, box: Box) -> Any:
        """Return the box as a fresh array, which the caller may overwrite."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        """Read dense values by integers and slices, which is how Dask asks for them."""
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        wanted = [range(size)[index] for size, index in zip(self.shape, key, strict=True)]
        box = tuple(_span(indices) for indices in wanted)
        values = self.read(box)
        dense = values.toarray() if sparse.issparse(values) else values
        return dense[tuple(0 if isinstance(i, int) else slice(None, None, i.step) for i in wanted)]

    def lazy(self, native: bool = False, chunks: Chunks | None = None) -> da.Array:
        """Wrap as a Dask array: of dense blocks, or of whatever `read` returns if `native`."""
        # A new name each time: a cluster must never serve chunks of a store since rewritten.
        return da.from_array(
            self,
            chunks=chunks or self.chunks,
            name=f"{READ_PREFIX}-{uuid4().hex}",
            asarray=False,
            fancy=False,
            getitem=_read_native if native else None,
            meta=np.empty((0,) * self.ndim, self.dtype),
        )


def _span(indices: int | range) -> slice:
    if isinstance(indices, int):
        return slice(indices, indices + 1)
    if not indices:
        return slice(0, 0)
    return slice(min(indices[0], indices[-1]), max(indices[0], indices[-1]) + 1)


def _read_native(reader: Reader, box: Box) -> Any:
    return reader.read(box)
