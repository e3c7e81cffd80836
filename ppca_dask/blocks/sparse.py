"""A block held as a sparse matrix. It is centred implicitly, so its zeros stay unstored."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block, refuse_infinity
from ppca_dask.blocks.compressed import (
    Shifted,
    at_entries,
    column_lengths,
    lines_of,
    once_each,
    only_columns,
    with_entries,
)
from ppca_dask.blocks.masks import FewGaps, Mask, sparse_bytes
from ppca_dask.blocks.rounding import FLOAT64, in_range

_LEAST_SPREAD = 0.01  # of a column's squares; with less left by centring, float32 would cancel
# What one multiplication costs, against one by BLAS, if one side is sparse and if both are.
_HALF_SPARSE, _ALL_SPARSE = 12, 350


@dataclass(frozen=True)
class SparseBlock(Block):
    values: Any
    """CSR or CSC."""
    plain_squares: np.ndarray
    """Each column's sum of squares in A."""

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return (self.values @ vectors.astype(self.dtype, copy=False).T).T

    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.astype(self.dtype, copy=False) @ self.values

    def squares_times(self, vector: np.ndarray) -> np.ndarray:
        return _squared(self.values) @ vector

    def _column_squares(self) -> np.ndarray:
        return self.plain_squares

    def _column_products(self) -> np.ndarray:
        return _inner_products(self.values)

    def _row_products(self, factor: np.ndarray | None) -> np.ndarray:
        return _inner_products((self.values if factor is None else _by(self.values, factor, 1)).T)

    def rows_of_a(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.values[rows].toarray()

    def _zeroed(self, hidden: Any, mask: Mask) -> Self:
        values = self.values - type(self.values)(self.values.multiply(hidden.astype(bool)))
        return replace(self, mask=mask, values=values, plain_squares=_squared(values).sum(axis=0))

    def _value_bytes(self) -> int:
        return sparse_bytes(self.values) + self.plain_squares.nbytes


def prepare_sparse(
    raw: Any,
    rows: range | np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray | None,
    dtype: np.dtype = FLOAT64,
) -> SparseBlock:
    raw, origin = (raw.stored, raw.base) if isinstance(raw, Shifted) else (raw, 0)
    origin, raw = origin + np.zeros(len(columns)), once_each(raw)
    values = with_entries(raw, raw.data.astype(FLOAT64, copy=False))
    mask, seen = FewGaps(), np.full(len(columns), float(len(rows)))
    each = np.ones(len(rows)) if weights is None else weights
    if np.isnan(sums := each @ values).any():
        values, mask, seen = _without_gaps(values)
        kept, sums = seen > 0, each @ values
        columns, origin, seen = columns[kept], origin[kept], seen[kept]
    count = seen
    if weights is not None:
        # The gaps' weight is taken off the total, which must not round the rest away.
        count = np.maximum(mask.t_times(weights[None])[0], seen * weights.min(initial=np.inf))
    refuse_infinity(squares := each @ _squared(values))

    def resolved() -> np.ndarray:
        return squares - sums**2 / count >= _LEAST_SPREAD * squares

    # A column with no zeros may sit on a large offset, and shifting it costs no sparsity.
    if not resolved().all() and (full := column_lengths(values) == seen).any():
        shift = sums / count * full
        values = with_entries(values, values.data - at_entries(values, shift, axis=1))
        origin, sums, squares = origin + shift, each @ values, each @ _squared(values)
    if weights is not None:
        values = _by(values, np.sqrt(weights), axis=0)
    if dtype != FLOAT64 and resolved().all() and in_range(np.sqrt(squares / count), squares.sum()):
        values = with_entries(values, values.data.astype(dtype))
    return SparseBlock(rows, columns, mask, weights, origin, count, sums / count, values, squares)


def _without_gaps(values: Any) -> tuple[Any, FewGaps, np.ndarray]:
    """The columns that hold anything, with zeros for NaN; their mask; and every column's count."""
    missing = np.isnan(values.data)
    gaps, values = (
        with_entries(values, data).copy()
        for data in (missing.astype(np.float32), np.where(missing, 0, values.data))
    )
    values.eliminate_zeros()
    seen = values.shape[0] - gaps.sum(axis=0, dtype=np.float64)
    values, gaps = values[:, seen > 0], gaps[:, seen > 0]
    live = gaps.sum(axis=1, dtype=np.float64) < gaps.shape[1]
    gaps = sparse.csr_array(gaps * live[:, None])
    gaps.eliminate_zeros()
    return values, FewGaps(None if live.all() else live, gaps if gaps.nnz else None), seen


def _squared(values: Any) -> Any:
    return with_entries(values, np.square(values.data, dtype=np.float64))


def _by(values: Any, factor: np.ndarray, axis: int) -> Any:
    return with_entries(values, values.data * at_entries(values, factor, axis))


def _inner_products(matrix: Any) -> np.ndarray:
    """`AᵀA` as a dense array. The fullest columns go to BLAS, as many as make it quickest."""
    (n, width), lengths, matrix = matrix.shape, column_lengths(matrix), matrix.tocsr()
    order = np.argsort(-lengths, kind="stable")
    # For each number of dense columns: the entries that a row has in the rest.
    dense = np.arange(width + 1)
    rest = (matrix.nnz - np.append(0, lengths[order].cumsum())) / max(n, 1)
    k = int(np.argmin(dense**2 / 2 + _HALF_SPARSE * dense * rest + _ALL_SPARSE * rest**2))
    chosen = np.sort(order[:k])
    full, thin = matrix[:, chosen], only_columns(matrix, np.sort(order[k:]))
    among, beside = np.zeros((k, k), matrix.dtype), np.zeros((width, k), matrix.dtype)
    step = max(1024, 2 * k)
    for top in range(0, n if k else 0, step):
        rows = slice(top, top + step)
        slab = lines_of(full, (rows, slice(0, k))).toarray()
        others = lines_of(thin, (rows, slice(0, width)))
        among += slab.T @ slab
        if others.nnz:
            beside += others.T @ slab
    if k == width:
        return among
    total, beside[chosen] = (thin.T.tocsr() @ thin).toarray(), among
    total[chosen], total[:, chosen] = beside.T, beside
    return total
