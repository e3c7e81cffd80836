"""Subtract from each feature a fitted function of the sample, such as its month or its time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import as_slice
from ppca_dask.engine.tile import Change, Tile
from ppca_dask.preprocessing.sums import Sums, column_slabs, dense_if_full, rows_in_use

_ROUNDING = 1e-13


@dataclass(frozen=True)
class Removal(Change):
    """`x − designᵀ table`, for a design (k, samples) and a table (k, features)."""

    design: sparse.csc_array
    table: np.ndarray
    averaged: sparse.csc_array | None = None
    counts: np.ndarray | None = None
    """If the table holds means of these very samples: each one's weight in them, and the totals."""

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        values, out = tile.output(dtype)
        for columns, fitted in self._fitted(tile):
            np.subtract(values[:, columns], fitted, out=out[:, columns], casting="same_kind")
        return tile.holding(out)

    def undo(self, tile: Tile) -> np.ndarray:
        for columns, fitted in self._fitted(tile):
            tile.values[:, columns] += fitted
        return tile.values

    def undo_deviation(self, tile: Tile, deviation: np.ndarray) -> np.ndarray:
        for columns, fitted in self._fitted(tile):
            deviation[:, columns][np.isnan(fitted)] = np.nan
        return deviation

    def correct(self, sums: Sums) -> Sums | None:
        """Sums that were taken before the step, as they are after it. Gaps make that unknown."""
        if sums.live is None:
            return None
        cross = sparse.csr_array(sums.wanted.values * sums.live @ self.design.T)
        seen = sums.low <= sums.high
        size = np.nan_to_num(np.maximum(-sums.low, sums.high), posinf=0, neginf=0)
        reach = abs(sums.wanted.values).sum(axis=1)
        for row in range(len(sums.values)):
            mine = cross[[row]]
            after = sums.values[row].astype(np.float64)
            for group, weight in zip(mine.indices, mine.data, strict=True):
                after -= np.multiply(self.table[group], weight, dtype=np.float64)
            if np.isnan(after[seen]).any():
                return None
            # What the step explains wholly must leave no rounding for the next to fit.
            rounding = max(_ROUNDING, np.finfo(sums.values.dtype).eps) * reach[row] * size
            sums.values[row] = np.where(np.abs(after) > rounding, after, 0)
        unbounded = np.where(seen, np.inf, -np.inf)
        return replace(sums, low=-unbounded, high=unbounded)

    def unlearning(self, sample: Tile, hidden: np.ndarray) -> "Removal | None":
        """Anomalies from a mean of few values add up to zero, which gives a hidden one away."""
        if self.averaged is None or self.counts is None:
            return None
        used, weights = rows_in_use(self.averaged[:, sample.rows])
        shift = np.zeros((len(used), hidden.shape[1]), self.table.dtype)
        for at, group in enumerate(used):
            rows, each = weights[[at]].indices, weights[[at]].data
            left = self.counts[group] - each @ hidden[rows]
            hidden[rows] &= (enough := left > 1e-4 * self.counts[group])
            lost = each @ np.where(hidden[rows], sample.values[rows], 0)
            np.divide(-lost, left, out=shift[at], where=enough, casting="same_kind")
        return Removal(self.design[used], shift)

    def _fitted(self, tile: Tile) -> Iterator[tuple[slice, np.ndarray]]:
        used, design = rows_in_use(self.design[:, as_slice(tile.rows)])
        design = dense_if_full(sparse.csr_array(design.T, dtype=self.table.dtype))
        for columns in column_slabs(tile):
            where = as_slice(tile.columns[columns])
            rows = used if isinstance(where, slice) else used[:, None]
            yield columns, design @ self.table[rows, where]
