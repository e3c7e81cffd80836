"""What a low-rank fit leaves of a block's observed entries."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.masks import FewGaps
from ppca_dask.blocks.slabs import column_squares, keep_only


def residual(block: Block, left: np.ndarray, right: np.ndarray) -> "Formed | Implied":
    """`A − leftᵀ right` where the block is observed, and 0 elsewhere."""
    left, right = left.astype(block.dtype, copy=False), right.astype(block.dtype, copy=False)
    if isinstance(block.mask, FewGaps):
        return Implied(block, left * block.live, right, block.mask.in_gaps(left, right))
    observed = block.mask.observed
    values = (right.T @ left).T if observed.flags.f_contiguous else left.T @ right
    np.subtract(block.rows_of_a(slice(None)), values, out=values)
    keep_only(values, observed)
    return Formed(values, left)


@dataclass(frozen=True)
class Formed:
    """Thin matrices hold one vector per row, as a block's do."""

    values: np.ndarray
    left: np.ndarray

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return (self.values @ vectors.astype(self.values.dtype, copy=False).T).T

    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.astype(self.values.dtype, copy=False) @ self.values

    def sums(self) -> np.ndarray:
        """`t_times` of the fit's own `left`, stacked on each column's sum of squares."""
        squares = column_squares(self.values).astype(self.values.dtype)
        return np.vstack([self.t_times(self.left), squares])


@dataclass(frozen=True)
class Implied:
    """With few gaps it is never formed: it is A, less the fit, plus the fit in the gaps."""

    block: Block
    left: np.ndarray
    right: np.ndarray
    patch: sparse.sparray

    def times(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(self.block.dtype, copy=False)
        fit = vectors @ self.right.T @ self.left
        return self.block.times(vectors) - fit + (self.patch @ vectors.T).T

    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(self.block.dtype, copy=False)
        fit = vectors @ self.left.T @ self.right
        return self.block.t_times(vectors) - fit + vectors @ self.patch

    def sums(self) -> np.ndarray:
        block, right = self.block, self.right
        plain = block.t_times(self.left)
        fit = self.left @ self.left.T @ right
        squares = block.squares + block.count * block.offset**2 - (self.patch**2).sum(axis=0)
        squares -= np.einsum("kc,kc->c", right, 2 * plain - fit, dtype=np.float64)
        squares = np.maximum(squares, 0).astype(block.dtype)
        return np.vstack([plain - fit + self.left @ self.patch, squares])
