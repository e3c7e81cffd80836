"""Work on the stored entries of CSR and CSC matrices. They may be the user's, so none changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.storage.reader import Box

_KINDS = {"csr": sparse.csr_array, "csc": sparse.csc_array}


@dataclass(frozen=True)
class Shifted:
    """A sparse matrix plus a constant for each column, as centring leaves one."""

    stored: Any
    base: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    def __getitem__(self, key: Any) -> "Shifted":
        return Shifted(self.stored[key], self.base[key[1]] if isinstance(key, tuple) else self.base)

    def toarray(self) -> np.ndarray:
        return np.add(dense := self.stored.toarray(), self.base, out=dense, casting="same_kind")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.toarray(), dtype)


def compressed(matrix: Any) -> Any:
    """As a CSR or CSC array."""
    kind = _KINDS.get(getattr(matrix, "format", ""), sparse.csr_array)
    return matrix if type(matrix) is kind else kind(matrix)


def once_each(matrix: Any) -> Any:
    """With no entry stored twice, which any function but a sum would get wrong."""
    matrix = compressed(matrix)
    # Adding nothing joins them six times as fast as sorting would.
    nothing = type(matrix)(matrix.shape, dtype=matrix.dtype)
    return matrix if matrix.has_canonical_format else matrix + nothing


def with_entries(matrix: Any, data: np.ndarray) -> Any:
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def at_entries(matrix: Any, vector: np.ndarray, axis: int) -> np.ndarray:
    """A vector along one axis, as a fresh array with a number for each stored entry."""
    if axis == (matrix.format == "csc"):
        return vector.repeat(np.diff(matrix.indptr))
    return vector.take(matrix.indices)


def column_lengths(matrix: Any) -> np.ndarray:
    if matrix.format == "csc":
        return np.diff(matrix.indptr)
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def only_columns(matrix: Any, columns: np.ndarray) -> Any:
    """Of the same shape, with the entries of these ascending columns alone."""
    part = matrix[:, columns]
    if part.format == "csr":
        layout = columns.astype(part.indices.dtype)[part.indices], part.indptr
    else:
        layout = part.indices, part.indptr[columns.searchsorted(np.arange(matrix.shape[1] + 1))]
    return type(part)((part.data, *layout), shape=matrix.shape)


def lines_of(matrix: Any, box: Box) -> Any:
    """`matrix[box]`, without looking at each entry of the lines that are taken whole."""
    axis = int(matrix.format == "csc")
    lines, across, width = box[axis], box[1 - axis], matrix.shape[1 - axis]
    if across.stop - across.start != width:
        return matrix[box]
    pointers = matrix.indptr[lines.start : lines.stop + 1]
    taken = slice(pointers[0], pointers[-1])
    parts = matrix.data[taken].copy(), matrix.indices[taken].copy(), pointers - pointers[0]
    block = sparse.csr_array(parts, shape=(len(pointers) - 1, width))
    return block.T if axis else block
