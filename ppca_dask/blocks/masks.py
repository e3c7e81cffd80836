"""Products with a block's mask O, where O[i, j] is 1 if the entry is observed.

Thin matrices hold one vector per row: `times` maps (k, columns) to (k, rows), and
`t_times` maps back. A result that is the same for every row or column has length one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

_SLAB = 2**19


@dataclass(frozen=True)
class FewGaps:
    """A mask that is nearly full: the full sum, less a sparse correction."""

    live: np.ndarray | None = None
    """Which rows hold anything, or None if all do."""
    gaps: sparse.csr_array | sparse.csc_array | None = None
    """Ones at the missing entries of the live rows."""

    @property
    def complete(self) -> bool:
        return self.gaps is None

    @property
    def nbytes(self) -> int:
        return 0 if self.gaps is None else stored_bytes(self.gaps)

    def times(self, *factors: np.ndarray) -> list[np.ndarray]:
        products = []
        for factor in factors:
            product = factor.sum(axis=1, keepdims=True, dtype=np.float64)
            if self.gaps is not None:
                product = product - (self.gaps @ factor.T).T
            products.append(product if self.live is None else product * self.live)
        return products

    def t_times(self, factor: np.ndarray) -> np.ndarray:
        kept = factor if self.live is None else factor[:, self.live]
        product = kept.sum(axis=1, keepdims=True, dtype=np.float64)
        if self.gaps is None:
            return product
        return (product - (self.gaps.T @ factor.T).T).astype(factor.dtype, copy=False)


@dataclass(frozen=True)
class ManyGaps:
    """A mask held as booleans, and turned into numbers a slab at a time."""

    live: np.ndarray | None
    observed: np.ndarray
    complete = False

    @property
    def nbytes(self) -> int:
        return self.observed.nbytes

    def times(self, *factors: np.ndarray) -> list[np.ndarray]:
        return _mask_products(factors, self.observed.T)

    def t_times(self, factor: np.ndarray) -> np.ndarray:
        return _mask_products([factor], self.observed)[0]


Mask = FewGaps | ManyGaps


def stored_bytes(matrix: np.ndarray | sparse.sparray) -> int:
    if isinstance(matrix, np.ndarray):
        return matrix.nbytes
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes


def _mask_products(
    factors: tuple[np.ndarray, ...] | list[np.ndarray], mask: np.ndarray
) -> list[np.ndarray]:
    """`factor @ mask` for each factor. Sums over many slabs are kept in float64."""
    inner, outer = mask.shape
    dtype = factors[0].dtype
    depth = min(inner, max(1024, _SLAB // max(outer, 1))) or 1
    width = max(1, _SLAB // depth)
    kept = dtype if depth >= inner else np.float64
    products = [np.zeros((len(factor), outer), kept) for factor in factors]
    for top in range(0, inner, depth):
        for left in range(0, outer, width):
            slab = mask[top : top + depth, left : left + width].astype(dtype)
            for factor, product in zip(factors, products, strict=True):
                product[:, left : left + width] += factor[:, top : top + depth] @ slab
    return products
