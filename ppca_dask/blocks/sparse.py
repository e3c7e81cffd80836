"""A block held as a sparse matrix. Most of its columns cannot be shifted, so it is float64."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block, refuse_infinity
from ppca_dask.blocks.masks import FewGaps, Mask, sparse_bytes

_SLAB = 2**22
# Above this density, BLAS on dense slabs beats a sparse-by-sparse product.
_DENSE_ENOUGH = 0.03


@dataclass(frozen=True)
class SparseBlock(Block):
    values: Any
    """CSR or CSC."""

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return (self.values @ vectors.T).T

    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.values

    def squares_times(self, vector: np.ndarray) -> np.ndarray:
        return self._squared() @ vector

    def _column_squares(self) -> np.ndarray:
        return self._squared().sum(axis=0)

    def _column_products(self) -> np.ndarray:
        return _inner_products(self.values)

    def _row_products(self, factor: np.ndarray | None) -> np.ndarray:
        return _inner_products((self.values if factor is None else self.values * factor).T)

    def rows_of_a(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.values[rows].toarray()

    def _zeroed(self, hidden: Any, mask: Mask) -> Self:
        gone = type(self.values)(self.values.multiply(hidden.astype(bool)))
        return replace(self, mask=mask, values=self.values - gone)

    def _value_bytes(self) -> int:
        return sparse_bytes(self.values)

    def _squared(self) -> Any:
        values = self.values
        return type(values)((values.data**2, values.indices, values.indptr), shape=values.shape)


def prepare_sparse(
    raw: Any, rows: range | np.ndarray, columns: np.ndarray, weights: np.ndarray | None
) -> SparseBlock:
    values = (sparse.csc_array if raw.format == "csc" else sparse.csr_array)(raw)
    values = values.astype(np.float64, copy=True)
    values.sum_duplicates()
    mask, seen = FewGaps(), np.full(len(columns), float(len(rows)))
    missing = np.isnan(values.data)
    if missing.any():
        gaps = values.copy()
        gaps.data = missing.astype(np.float32)
        gaps.eliminate_zeros()
        values.data[missing] = 0
        seen = seen - gaps.sum(axis=0, dtype=np.float64)
        kept = seen > 0
        values, gaps, columns, seen = values[:, kept], gaps[:, kept], columns[kept], seen[kept]
        live = gaps.sum(axis=1, dtype=np.float64) < len(columns)
        gaps = sparse.csr_array(gaps * live[:, None])
        gaps.eliminate_zeros()
        mask = FewGaps(None if live.all() else live, gaps if gaps.nnz else None)
    refuse_infinity(values.data @ values.data)
    values.eliminate_zeros()

    count, each = seen, np.ones(len(rows)) if weights is None else weights
    if weights is not None:
        # The gaps' weight is taken off the total, which must not round the rest away.
        count = np.maximum(mask.t_times(weights[None])[0], seen * weights.min(initial=np.inf))
    # A column with no zeros may sit on a large offset, and shifting it costs no sparsity.
    origin = np.zeros(len(columns))
    if (full := _column_lengths(values) == seen).any():
        origin = each @ values / count * full
        values.data -= _at_entries(values, origin, axis=1)
    offset = each @ values / count
    if weights is not None:
        values.data *= _at_entries(values, np.sqrt(weights), axis=0)
    return SparseBlock(rows, columns, mask, weights, origin, count, offset, values)


def _column_lengths(values: Any) -> np.ndarray:
    if values.format == "csc":
        return np.diff(values.indptr)
    return np.bincount(values.indices, minlength=values.shape[1])


def _at_entries(values: Any, vector: np.ndarray, axis: int) -> np.ndarray:
    """A vector along one axis, with a number for each stored entry."""
    compressed = axis == (values.format == "csc")
    return vector.repeat(np.diff(values.indptr)) if compressed else vector[values.indices]


def _inner_products(matrix: Any) -> np.ndarray:
    """`AᵀA` as a dense array."""
    rows, width = matrix.shape
    if matrix.nnz < _DENSE_ENOUGH * rows * width:
        return (matrix.T @ matrix).toarray()
    matrix = matrix.tocsr()
    total = np.zeros((width, width))
    step = max(256, _SLAB // max(width, 1))
    for top in range(0, rows, step):
        total += _own_products(matrix[top : top + step].toarray())
    return total


def _own_products(slab: np.ndarray) -> np.ndarray:
    return slab.T @ slab
