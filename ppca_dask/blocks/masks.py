"""Products with a block's mask O, where O[i, j] is 1 if the entry is observed.

Thin matrices hold one vector per row: `times` maps (k, columns) to (k, rows), and
`t_times` maps back. A result that is the same for every row or column has length one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ppca_dask.blocks import decoding
from ppca_dask.blocks.slabs import by_columns, keep_only
from ppca_dask.storage.calls import Calls

_SLAB, _TALL = 2**19, 2**15
FEW_GAPS = 0.03  # below this fraction, a sparse correction beats a dense mask product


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
        return 0 if self.gaps is None else sparse_bytes(self.gaps)

    @property
    def n_gaps(self) -> int:
        return 0 if self.gaps is None else self.gaps.nnz

    def rows(self, rows: slice | np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        live = (np.ones(shape[0], bool) if self.live is None else self.live)[rows, None]
        if self.gaps is None:
            return np.broadcast_to(live, (len(live), shape[1]))
        return ~self.gaps[rows].astype(bool).toarray() & live

    def in_gaps(self, left: np.ndarray, right: np.ndarray) -> sparse.sparray:
        """The matrix `leftᵀ right` in the gaps, and zero elsewhere."""
        if self.gaps is None:
            return sparse.csr_array((left.shape[1], right.shape[1]), dtype=left.dtype)
        rows, columns = self.gaps.tocoo(copy=False).coords
        values, step = np.empty(len(rows), left.dtype), max(1, _SLAB // 8 // len(left))
        left, right = np.ascontiguousarray(left.T), np.ascontiguousarray(right.T)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            pairs = left.take(rows[part], axis=0), right.take(columns[part], axis=0)
            np.einsum("gk,gk->g", *pairs, out=values[part])
        return type(self.gaps)((values, self.gaps.indices, self.gaps.indptr), self.gaps.shape)

    def clear(self, values: np.ndarray) -> None:
        """Zero what is not observed."""
        if self.gaps is not None:
            values[self.gaps.tocoo().coords] = 0
        if self.live is not None:
            values[~self.live] = 0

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
    n_gaps: int
    complete = False

    @property
    def nbytes(self) -> int:
        return self.observed.nbytes

    def rows(self, rows: slice | np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        return self.observed[rows]

    def columns(self, part: slice) -> "ManyGaps":
        """Enough of these columns' mask to multiply by."""
        return ManyGaps(None, self.observed[:, part], 0)

    def clear(self, values: np.ndarray) -> None:
        keep_only(values, self.observed)

    def times(self, *factors: np.ndarray) -> list[np.ndarray]:
        return _mask_products(factors, self.observed.T)

    def t_times(self, factor: np.ndarray) -> np.ndarray:
        return _mask_products([factor], self.observed)[0]


@dataclass(frozen=True)
class PackedGaps:
    """The mask that a block's packed calls hold in themselves."""

    live: np.ndarray | None
    calls: Calls
    n_gaps: int
    complete, nbytes = False, 0

    def rows(self, rows: slice | np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        return self.calls[rows].decoded(decoding.OBSERVED, bool)

    def columns(self, part: slice) -> "PackedGaps":
        return PackedGaps(None, self.calls[:, part], 0)

    def times(self, *factors: np.ndarray) -> list[np.ndarray]:
        product = decoding.times(self.calls, decoding.OBSERVED, np.concatenate(factors))
        return np.split(product, np.cumsum([len(factor) for factor in factors[:-1]], dtype=int))

    def t_times(self, factor: np.ndarray) -> np.ndarray:
        return decoding.t_times(self.calls, decoding.OBSERVED, factor)


Mask = FewGaps | ManyGaps | PackedGaps


def hide(mask: Mask, hidden: sparse.sparray) -> Mask:
    """With more gaps. Rows that were live stay so."""
    n_rows, width = hidden.shape
    live = np.ones(n_rows, bool) if mask.live is None else mask.live
    if isinstance(mask, PackedGaps):
        calls = mask.calls.without(*hidden.nonzero())
        n_gaps = decoding.code_counts(calls)[0][1].sum() - np.count_nonzero(~live) * width
        return PackedGaps(mask.live, calls, int(n_gaps))
    if isinstance(mask, ManyGaps):
        observed = mask.observed.copy(order="K")
        observed[hidden.nonzero()] = False
        return ManyGaps(mask.live, observed, int(live.sum()) * width - np.count_nonzero(observed))
    gaps = hidden.astype(bool).multiply(live[:, None])
    gaps = gaps if mask.gaps is None else gaps + mask.gaps
    gaps = sparse.csr_array(gaps != 0, dtype=np.float32)
    return FewGaps(mask.live, gaps if gaps.nnz else None)


def zero_gaps(
    values: np.ndarray, weights: np.ndarray | None
) -> tuple[FewGaps | ManyGaps, np.ndarray]:
    """Set NaN to zero. Return the mask, and the weight that is observed in each column."""
    n_rows, width = values.shape
    missing = np.isnan(values)
    dead = missing.all(axis=1)
    live = ~dead if dead.any() else None
    n_live = n_rows - int(dead.sum())
    n_gaps = int(np.count_nonzero(missing)) - (n_rows - n_live) * width
    mask: FewGaps | ManyGaps
    if not n_gaps:
        mask = FewGaps(live)
        count = np.full(width, float(n_live if weights is None else weights[~dead].sum()))
    elif n_gaps <= FEW_GAPS * values.size and weights is None:
        # Not with weights: taking a heavy row off the full sum would round the light ones away.
        missing[dead] = False
        gaps = _ones_at(missing.T).T if by_columns(missing) else _ones_at(missing)
        mask, count = FewGaps(live, gaps), n_live - gaps.sum(axis=0, dtype=np.float64)
    else:
        mask = ManyGaps(live, np.logical_not(missing, out=missing), n_gaps)
        each = np.ones(n_rows, np.float32) if weights is None else weights
        count = mask.t_times(each[None])[0].astype(np.float64)
    mask.clear(values)
    return mask, count


def _ones_at(flags: np.ndarray) -> sparse.csr_array:
    n_rows, width = flags.shape
    where = np.flatnonzero(flags)
    starts = np.searchsorted(where, np.arange(n_rows + 1) * width)
    index = np.int32 if flags.size < 2**31 else np.int64
    ones = np.ones(len(where), np.float32)
    return sparse.csr_array(
        (ones, (where % width).astype(index), starts.astype(index)), shape=flags.shape
    )


def along_samples(gaps: sparse.csc_array) -> sparse.csr_array | sparse.csc_array:
    """By rows, if those are so many that products by columns would jump about out of cache."""
    return gaps.tocsr() if gaps.shape[0] > _TALL else gaps


def sparse_bytes(matrix: sparse.sparray) -> int:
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
