"""What a low-rank fit leaves of a block's observed entries."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.masks import FewGaps
from ppca_dask.blocks.slabs import by_columns, keep_only


def residual(block: Block, left: np.ndarray, right: np.ndarray) -> "Formed | Implied":
    """`A − leftᵀ right` where the block is observed, and 0 elsewhere."""
    left, right = left.astype(block.dtype, copy=False), right.astype(block.dtype, copy=False)
    if isinstance(block.mask, FewGaps):
        return Implied(block, left * block.live, right, block.mask.in_gaps(left, right))
    return Formed(block, left, right)


@dataclass(frozen=True)
class Formed:
    """Made a slab at a time, which stays in cache. Thin matrices hold one vector per row."""

    block: Block
    left: np.ndarray
    right: np.ndarray

    def times(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(self.block.dtype, copy=False)
        product = np.zeros((len(vectors), self.block.n_rows))
        for rows, columns, slab in self._slabs():
            product[:, rows] += vectors[:, columns] @ slab.T
        return product

    def t_times(self, vectors: np.ndarray, squares: bool = False) -> np.ndarray:
        vectors, count = vectors.astype(self.block.dtype, copy=False), len(vectors)
        product = np.zeros((count + squares, len(self.block.columns)), vectors.dtype)
        for rows, columns, slab in self._slabs():
            product[:count, columns] += vectors[:, rows] @ slab
            if squares:
                product[-1, columns] += np.einsum("ij,ij->j", slab, slab)
        return product

    def sums(self, *vectors: np.ndarray) -> np.ndarray:
        """`t_times` of any vectors and of the fit's own `left`, on each column's sum of squares."""
        return self.t_times(np.vstack([*vectors, self.left]), squares=True)

    def _slabs(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        for rows, columns, values, observed in self.block.slabs():
            left, right = self.left[:, rows], self.right[:, columns]
            slab = (right.T @ left).T if by_columns(observed) else left.T @ right
            np.subtract(values, slab, out=slab)
            keep_only(slab, observed)
            yield rows, columns, slab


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

    def sums(self, *vectors: np.ndarray) -> np.ndarray:
        block, right = self.block, self.right
        every, count = np.vstack([*vectors, self.left], dtype=block.dtype), len(self.left)
        plain, fit = block.t_times(every), every @ self.left.T @ right
        squares = block.squares + block.count * block.offset**2 - (self.patch**2).sum(axis=0)
        squares -= np.einsum("kc,kc->c", right, 2 * plain[-count:] - fit[-count:], dtype=np.float64)
        squares = np.maximum(squares, 0).astype(block.dtype)
        return np.vstack([plain - fit + every @ self.patch, squares])
