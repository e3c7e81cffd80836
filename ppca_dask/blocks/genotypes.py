"""A block held as packed calls. They cannot be shifted, so each product takes the means off."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ppca_dask.blocks import decoding
from ppca_dask.blocks.block import Block
from ppca_dask.blocks.decoding import COUNTED, OBSERVED, SQUARED
from ppca_dask.blocks.masks import FEW_GAPS, FewGaps, Mask, PackedGaps, along_samples
from ppca_dask.blocks.slabs import keep_only
from ppca_dask.storage.calls import Calls

_LEAST_DEPTH = 512  # of the slabs whose inner products are added up


@dataclass(frozen=True)
class GenotypeBlock(Block):
    calls: Calls
    precision: np.dtype
    about_origin: np.ndarray
    """Each column's sum of squares."""

    @property
    def dtype(self) -> np.dtype:
        return self.precision

    def times(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(self.dtype, copy=False)
        product = decoding.times(self.calls, self._meanings, vectors)
        means = vectors * self.origin.astype(self.dtype)
        if (gaps := self._listed_gaps) is not None:
            product += (gaps @ means.T).T
        product -= means.sum(axis=1, keepdims=True, dtype=np.float64).astype(self.dtype)
        return self._weighted(product if self.mask.live is None else product * self.mask.live)

    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        vectors = self._weighted(vectors.astype(self.dtype, copy=False))
        vectors = vectors if self.mask.live is None else vectors * self.mask.live
        product = decoding.t_times(self.calls, self._meanings, vectors)
        sums = vectors.sum(axis=1, keepdims=True, dtype=np.float64).astype(self.dtype)
        if (gaps := self._listed_gaps) is not None:
            sums = sums - (gaps.T @ vectors.T).T
        product -= sums * self.origin.astype(self.dtype)
        return product

    @property
    def _listed_gaps(self) -> Any:
        return self.mask.gaps if isinstance(self.mask, FewGaps) else None

    @property
    def _meanings(self) -> decoding.Meanings:
        """A gap must stand for the origin. One that is listed is put right after the product."""
        return COUNTED if isinstance(self.mask, FewGaps) else self.origin

    def _weighted(self, per_row: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        if self.weights is None:
            return per_row
        return per_row * np.sqrt(self.weights[rows]).astype(self.dtype)

    def squares_times(self, vector: np.ndarray) -> np.ndarray:
        product = np.zeros(self.n_rows)
        for rows, columns, values, _ in self.slabs():
            product[rows] += np.square(values, dtype=np.float64) @ vector[columns]
        return product

    def _column_squares(self) -> np.ndarray:
        return self.about_origin

    def _column_products(self) -> np.ndarray:
        total = np.zeros((len(self.columns),) * 2)
        for rows in _runs(self.n_rows, len(total)):
            slab = self.rows_of_a(rows)
            total += slab.T @ slab
        return total

    def _row_products(self, factor: np.ndarray | None) -> np.ndarray:
        total = np.zeros((self.n_rows,) * 2, self.dtype)
        for columns in _runs(len(self.columns), len(total)):
            slab = self._part(slice(None), columns)
            if factor is not None:
                slab *= factor[columns]
            total += slab @ slab.T
        return total

    def rows_of_a(self, rows: slice | np.ndarray) -> np.ndarray:
        return self._part(rows, slice(None))

    def slabs(self) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
        counts = decoding.pieces(self.calls, COUNTED, self.dtype)
        flags = decoding.pieces(self.calls, OBSERVED, np.dtype(bool))
        for (rows, columns, values), (_, _, observed) in zip(counts, flags, strict=True):
            values, observed = (x.T[: self.n_rows - rows.start] for x in (values, observed))
            yield rows, columns, self._shifted(values, observed, rows, columns), observed

    def _part(self, rows: slice | np.ndarray, columns: slice) -> np.ndarray:
        calls = self.calls[rows, columns]
        values, observed = calls.decoded(COUNTED, self.dtype), calls.decoded(OBSERVED, bool)
        return self._shifted(values, observed, rows, columns)

    def _shifted(self, values: np.ndarray, observed: np.ndarray, rows: Any, columns: slice) -> Any:
        """Part of A, from its dosages."""
        values -= self.origin[columns].astype(self.dtype)
        keep_only(values, observed)
        return self._weighted(values.T, rows).T

    def _zeroed(self, hidden: Any, mask: Mask) -> Self:
        calls = (
            mask.calls if isinstance(mask, PackedGaps) else self.calls.without(*hidden.nonzero())
        )
        sums = _power_sums(calls, decoding.code_counts(calls)[0], self.weights)
        return replace(self, mask=mask, calls=calls, about_origin=_squares(sums, self.origin))

    def _value_bytes(self) -> int:
        return self.calls.bits.nbytes + self.about_origin.nbytes


def prepare_genotypes(
    calls: Calls,
    rows: range | np.ndarray,
    columns: np.ndarray,
    dtype: np.dtype,
    weights: np.ndarray | None,
) -> GenotypeBlock:
    counts, live = decoding.code_counts(calls)
    if not (kept := counts[1] < calls.n_rows).all():
        calls, counts, columns = calls[:, kept], counts[:, kept], columns[kept]
    gaps = counts[1] - np.count_nonzero(~live)
    n_gaps, some = int(gaps.sum()), None if live.all() else live
    mask: Mask
    if not n_gaps:
        mask = FewGaps(some)
    elif n_gaps <= FEW_GAPS * calls.size and weights is None:
        mask = FewGaps(some, along_samples(decoding.gaps_of(calls, live, gaps)))
    else:
        mask = PackedGaps(some, calls, n_gaps)
    sums = _power_sums(calls, counts, weights)
    mean = sums[1] / sums[0]
    return GenotypeBlock(
        rows, columns, mask, weights, mean, sums[0], 0 * mean, calls, dtype, _squares(sums, mean)
    )


def _power_sums(calls: Calls, counts: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """`Σ weight xᵏ` over each variant's calls, for k of 0, 1 and 2."""
    powers = OBSERVED, COUNTED, SQUARED
    if weights is None:
        return np.array(powers, np.float64) @ counts
    each = weights[None].astype(np.float64)
    return np.vstack([decoding.t_times(calls, meanings, each) for meanings in powers])


def _squares(sums: np.ndarray, origin: np.ndarray) -> np.ndarray:
    squares = sums[2] - origin * (2 * sums[1] - origin * sums[0])
    return np.where(squares > 1e-13 * sums[2], squares, 0)


def _runs(length: int, across: int) -> list[slice]:
    step = max(_LEAST_DEPTH, 2**20 // max(across, 1))
    return [slice(start, start + step) for start in range(0, length, step)]
