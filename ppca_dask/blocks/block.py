"""A block of samples × features, shifted so that its products do not cancel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.masks import Mask, stored_bytes
from ppca_dask.blocks.slabs import column_squares

_SLAB = 2**22
# Above this density, BLAS on dense slabs beats a sparse-by-sparse product.
_DENSE_ENOUGH = 0.03


@dataclass(frozen=True)
class Block:
    """Part of the data, as `x = values + origin` where observed; `values` is 0 elsewhere.

    Columns with nothing observed are dropped, and the arrays below have one entry for each
    of the rest. Thin matrices hold one vector per row.
    """

    values: np.ndarray | sparse.csr_array | sparse.csc_array
    mask: Mask
    columns: np.ndarray
    """Where each column stands in the whole matrix."""
    origin: np.ndarray
    count: np.ndarray
    offset: np.ndarray
    """The mean of `values` over the observed entries."""

    @cached_property
    def squares(self) -> np.ndarray:
        """Each column's sum of squares about its mean."""
        if isinstance(self.values, np.ndarray):
            return self._about_mean(column_squares(self.values))
        return self._about_mean(self._squared().sum(axis=0))

    def _about_mean(self, squares: np.ndarray) -> np.ndarray:
        centred = squares - self.count * self.offset**2
        # What is left of a constant column is rounding, which `scale` must not blow up.
        return np.where(centred > 1e-11 * squares, centred, 0)

    def _squared(self) -> sparse.sparray:
        values: Any = self.values
        return type(values)((values.data**2, values.indices, values.indptr), shape=values.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def live(self) -> np.ndarray:
        """Which rows hold anything. A fresh array, since merging may overwrite it."""
        return np.ones(self.n_rows, bool) if self.mask.live is None else self.mask.live.copy()

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    def __sizeof__(self) -> int:
        return stored_bytes(self.values) + self.mask.nbytes + 40 * len(self.columns)

    def pick(self, per_feature: np.ndarray) -> np.ndarray:
        """This block's entries of an array whose last axis spans the whole matrix."""
        where = as_slice(self.columns)
        return per_feature[..., where] if isinstance(where, slice) else per_feature.take(where, -1)

    def spread(self, per_column: np.ndarray, width: int) -> np.ndarray:
        """The inverse of `pick`, with zeros elsewhere."""
        if per_column.shape[-1] == len(self.columns) == width:
            return per_column
        whole = np.zeros((*per_column.shape[:-1], width), per_column.dtype)
        whole[..., self.columns] = per_column
        return whole

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """`values · v` for each v: (k, columns) to (k, rows)."""
        return (self.values @ vectors.astype(self.dtype, copy=False).T).T

    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        """`valuesᵀ · u` for each u: (k, rows) to (k, columns)."""
        return vectors.astype(self.dtype, copy=False) @ self.values

    def centred_times(self, vectors: np.ndarray) -> np.ndarray:
        """`times` for the values less their column means."""
        return self.times(vectors) - np.outer(vectors @ self.offset.astype(self.dtype), self.live)

    def centred_t_times(self, vectors: np.ndarray) -> np.ndarray:
        """`t_times` for the values less their column means."""
        product = self.t_times(vectors)
        add_outer(product, -(vectors @ self.live), self.offset)
        return product

    def squares_times(self, weights: np.ndarray) -> np.ndarray:
        """Each row's weighted sum of squared values."""
        if isinstance(self.values, np.ndarray):
            return np.einsum("ij,ij,j->i", self.values, self.values, weights)
        return self._squared() @ weights

    def scatter(self) -> np.ndarray:
        """`Σ (x − mean)(x − mean)ᵀ`, in float64."""
        scatter = _inner_products(self.values).astype(np.float64, copy=False)
        sums = self.offset * np.sqrt(self.count)
        squares = self._about_mean(scatter.diagonal())
        add_outer(scatter, -sums, sums)
        np.fill_diagonal(scatter, squares)
        return scatter

    def gram(self, factor: np.ndarray) -> np.ndarray:
        """`A Aᵀ`, for A the values with each column multiplied by its factor."""
        if not len(factor) or factor.min() == factor.max() == 1:
            return _inner_products(self.values.T)
        # Factors may be of any size; what is multiplied must stay within float32's range.
        unit = float(np.max(factor * np.sqrt(self.squares))) or 1.0
        scaled = self.values * (factor / unit).astype(self.dtype)
        return np.multiply(_inner_products(scaled.T), unit**2, dtype=np.float64)


def as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Ascending indices as a slice where they have no holes, which needs no copy."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add `left rightᵀ` in place, without a temporary of the matrix's size."""
    left, right = left.astype(matrix.dtype), right.astype(matrix.dtype)
    step = max(1, 2**16 // max(len(right), 1))
    for top in range(0, len(left), step):
        matrix[top : top + step] += left[top : top + step, None] * right


def _inner_products(matrix: np.ndarray | sparse.sparray) -> np.ndarray:
    """`AᵀA` as a dense array. NumPy sees that both sides are one array, and uses syrk."""
    if isinstance(matrix, np.ndarray):
        return matrix.T @ matrix
    rows, width = matrix.shape
    if matrix.nnz < _DENSE_ENOUGH * rows * width:
        return (matrix.T @ matrix).toarray()
    matrix = matrix.tocsr()
    total = np.zeros((width, width))
    step = max(256, _SLAB // max(width, 1))
    for top in range(0, rows, step):
        total += _inner_products(matrix[top : top + step].toarray())
    return total
