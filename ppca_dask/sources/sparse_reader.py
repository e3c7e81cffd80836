"""Read a CSR or CSC matrix: one that is stored as three arrays, or one in memory."""

from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.compressed import lines_of
from ppca_dask.storage.chunk_grid import regular_chunks
from ppca_dask.storage.limits import check_labels, check_stored
from ppca_dask.storage.reader import Box, Chunks, Reader

_DENSE_BLOCK_BYTES = 64 * 2**20
_MOST_ENTRIES = 10**6  # stored in a chunk, so that a small memory limit is no obstacle


class SparseReader(Reader):
    """Sparse blocks of a matrix compressed along `axis`: 0 for CSR, 1 for CSC."""

    def __init__(
        self,
        data: Reader,
        indices: Reader,
        indptr: Reader,
        shape: tuple[int, int],
        axis: int,
        name: str,
    ) -> None:
        self._data, self._indices, self._indptr = data, indices, indptr
        self._axis, self._name = axis, name
        self.shape = shape
        # SciPy has no sparse half precision.
        self.dtype = np.dtype(np.float32) if data.dtype == np.float16 else data.dtype
        if indptr.shape != (shape[axis] + 1,) or data.ndim != 1 or data.shape != indices.shape:
            raise ValueError(
                f"{name} claims the shape {shape}, but its data, indices and indptr have the "
                f"shapes {data.shape}, {indices.shape} and {indptr.shape}. Restore or rewrite it."
            )
        self.chunks = _chunks(shape, axis, self.dtype, data.shape[0], name)
        # Memory is planned by the fullest chunk: cells and genes differ widely in their counts.
        check_labels(indptr.shape, indptr.dtype.itemsize, f"The indptr of {name}")
        pointers = indptr.read((slice(0, shape[axis] + 1),))
        fullest = np.diff(pointers[np.cumsum([0, *self.chunks[axis]])]).max()
        self.density = float(np.clip(fullest, 1, max(1, self.chunk_entries))) / max(
            1, self.chunk_entries
        )

    def read(self, box: Box) -> sparse.csr_array | sparse.csc_array:
        lines, across = box[self._axis], box[1 - self._axis]
        pointers = self._indptr.read((slice(lines.start, lines.stop + 1),))
        ends_early = lines.stop == self.shape[self._axis] and pointers[-1] != self._data.shape[0]
        in_order = (pointers[1:] >= pointers[:-1]).all()
        # SciPy does not check these, and would read and write out of bounds.
        if ends_early or not in_order or pointers[0] < 0 or pointers[-1] > self._data.shape[0]:
            raise self._corrupt("indptr")
        if across.stop - across.start == self.shape[1 - self._axis]:
            block = self._lines(pointers)
        else:
            # What is cut away must not be held all at once.
            step = max(1, self.chunks[self._axis][0])
            runs = (pointers[at : at + step + 1] for at in range(0, len(pointers) - 1 or 1, step))
            block = sparse.vstack([_between(self._lines(run), across) for run in runs], "csr")
        return block.T if self._axis else block

    def _lines(self, pointers: np.ndarray) -> sparse.csr_array:
        width, start, stop = self.shape[1 - self._axis], int(pointers[0]), int(pointers[-1])
        entries = (slice(start, stop),)
        indices = self._indices.read(entries)
        if indices.size and not 0 <= indices.min() <= indices.max() < width:
            raise self._corrupt("indices")
        values = self._data.read(entries).astype(self.dtype, copy=False)
        # One array of int64 would make SciPy widen the other.
        kind = sparse.get_index_dtype(maxval=max(width, stop - start))
        parts = values, indices.astype(kind, copy=False), (pointers - pointers[0]).astype(kind)
        return sparse.csr_array(parts, shape=(len(pointers) - 1, width))

    def _corrupt(self, part: str) -> OSError:
        return OSError(
            f"The {part} of the sparse matrix {self._name} are out of range or out of order. "
            "It is corrupt: restore or rewrite it."
        )


def _between(lines: sparse.csr_array, columns: slice) -> sparse.csr_array:
    """`lines[:, columns]`, several times as fast when few are taken."""
    kept = np.flatnonzero((lines.indices >= columns.start) & (lines.indices < columns.stop))
    pointers = np.searchsorted(kept, lines.indptr).astype(lines.indptr.dtype)
    parts = lines.data[kept], lines.indices[kept] - columns.start, pointers
    return sparse.csr_array(parts, shape=(lines.shape[0], columns.stop - columns.start))


class InMemory(Reader):
    """A SciPy matrix, which xarray cannot label as it is."""

    def __init__(self, matrix: Any) -> None:
        self.in_memory = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
        self.shape, self.dtype = matrix.shape, matrix.dtype
        self.chunks = _chunks(
            self.shape, int(matrix.format == "csc"), self.dtype, matrix.nnz, "The matrix"
        )
        self.density = matrix.nnz / max(1, prod(self.shape))

    def read(self, box: Box) -> Any:
        return lines_of(self.in_memory, box)


def _chunks(shape: tuple[int, ...], axis: int, dtype: np.dtype, stored: int, name: str) -> Chunks:
    """Small enough to be made dense, which is how users see the blocks."""
    lines = _DENSE_BLOCK_BYTES // (max(1, shape[1 - axis]) * max(4, dtype.itemsize))
    lines = max(1, min(lines, _MOST_ENTRIES * shape[axis] // max(1, stored)))
    chunk_shape = list(shape)
    chunk_shape[axis] = min(lines, shape[axis])
    check_stored(shape, chunk_shape, dtype.itemsize, name)
    return regular_chunks(shape, chunk_shape)
