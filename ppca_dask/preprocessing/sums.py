"""Weighted sums over each feature's observed samples: all that steps learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import as_slice
from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.blocks.slabs import keep_only
from ppca_dask.engine.tile import Tile
from ppca_dask.storage.calls import Calls

SLAB = 2**17


@dataclass(frozen=True)
class Wanted:
    """For each row u of `values`, `Σ uᵢ xᵢⱼ`; and for each row v of `counts`, `Σ vᵢ`."""

    values: sparse.csc_array
    counts: sparse.csc_array
    dtypes: tuple[Any, Any] = (np.float64, np.float64)

    def nbytes(self, width: int) -> int:
        designs = zip((self.values, self.counts), self.dtypes, strict=True)
        return width * sum(u.shape[0] * np.dtype(dtype).itemsize for u, dtype in designs)


@dataclass(frozen=True)
class Sums:
    """What was wanted, with a column for each feature, and the range of each feature's values."""

    wanted: Wanted
    values: np.ndarray
    counts: np.ndarray
    low: np.ndarray
    high: np.ndarray
    live: np.ndarray | None
    """Which rows hold anything, if every feature that is seen at all is seen in all of those."""

    def means(self) -> np.ndarray:
        """Each of `values` over its count, in place. NaN where there is no data."""
        with np.errstate(invalid="ignore"):
            means = np.divide(self.values, self.counts, out=self.values, casting="same_kind")
        # So a constant's mean is exact, and leaves no rounding for `scale` to blow up.
        return np.clip(means, self.low, self.high, out=means, casting="same_kind")


@dataclass(frozen=True)
class Tally:
    """The sums over some tiles. Each table has only the rows that those tiles add to."""

    shape: tuple[int, int]
    rows: np.ndarray
    """Those that hold anything."""
    columns: np.ndarray
    seen: np.ndarray
    low: np.ndarray
    high: np.ndarray
    tables: list[tuple[int, np.ndarray, np.ndarray]]
    """Each one's full height, its rows, and its sums."""
    is_total: bool = False

    @classmethod
    def of(cls, tile: Tile, parameters: tuple[list[Wanted], int]) -> "Tally":
        wants, width = parameters
        if isinstance(tile.values, Calls):
            return cls._of_calls(tile, wants, width)
        designs, tables, count = [], [], len(tile.columns)
        for wanted in wants:
            for design, dtype in zip((wanted.values, wanted.counts), wanted.dtypes, strict=True):
                used, part = rows_in_use(design[:, as_slice(tile.rows)])
                designs.append(dense_if_full(part))
                tables.append((design.shape[0], used, np.empty((len(used), count), dtype)))
        totals = [design.sum(axis=1)[:, None] for design in designs]
        live, seen = np.zeros(len(tile.rows), bool), np.empty(count, int)
        low, high = np.empty((2, count))
        values = tile.values.tocsc() if sparse.issparse(tile.values) else tile.values
        for columns in column_slabs(tile):
            slab = np.array(tile.holding(values[:, columns]).dense(), np.float64, order="C")
            low[columns] = np.fmin.reduce(slab, initial=np.inf)
            high[columns] = np.fmax.reduce(slab, initial=-np.inf)
            observed, held = ~np.isnan(slab), low[columns] <= high[columns]
            # Where every column is full or empty, as sea and land are, the mask is not needed.
            plain = np.count_nonzero(observed) == len(slab) * np.count_nonzero(held)
            if not plain:
                keep_only(slab, observed)
                mask = observed.astype(np.float64)
            live |= held.any() if plain else observed.any(axis=1)
            seen[columns] = len(slab) * held if plain else mask.sum(axis=0)
            for at, (design, (_, _, table)) in enumerate(zip(designs, tables, strict=True)):
                with np.errstate(invalid="ignore"):  # Infinity is refused in the end.
                    sums = (totals[at] if plain else design @ mask) if at % 2 else design @ slab
                table[:, columns] = np.where(held, sums, 0)
        shape = wants[0].values.shape[1], width
        return cls(shape, tile.rows[live], tile.columns, seen, low, high, tables)

    @classmethod
    def _of_calls(cls, tile: Tile, wants: list[Wanted], width: int) -> "Tally":
        """Calls stay packed only for steps that want plain sums, which a block has at hand."""
        weights = wants[0].counts[:, as_slice(tile.rows)].toarray()[0]
        even = (weights == 1).all()
        block = prepare(
            tile.values, tile.rows, tile.columns, FLOAT64, None, None if even else weights
        )
        count, mean = block.count, block.mean
        tables = [(1, np.arange(1), sums[None]) for sums in (count * mean, count)] * len(wants)
        shape, unseen = (wants[0].values.shape[1], width), np.zeros(len(count), int)
        return cls(shape, tile.rows[block.live], block.columns, unseen, mean, mean, tables)

    def __add__(self, other: "Tally") -> "Tally":
        return self._empty_total()._take(self)._take(other)

    def __iadd__(self, other: "Tally") -> "Tally":
        return self.total()._take(other)

    def total(self) -> "Tally":
        """With every row and column, and with `rows` as flags."""
        return self if self.is_total else self._empty_total()._take(self)

    def _empty_total(self) -> "Tally":
        n, d = self.shape
        tables = [(k, np.arange(k), np.zeros((k, d), part.dtype)) for k, _, part in self.tables]
        ends = np.full(d, np.inf), np.full(d, -np.inf)
        return Tally(
            self.shape, np.zeros(n, bool), np.arange(d), np.zeros(d, int), *ends, tables, True
        )

    def _take(self, other: "Tally") -> "Tally":
        columns = as_slice(other.columns)
        self.rows[other.rows] = True
        self.seen[columns] += other.seen
        self.low[columns] = np.minimum(self.low[columns], other.low)
        self.high[columns] = np.maximum(self.high[columns], other.high)
        for (_, _, table), (_, used, part) in zip(self.tables, other.tables, strict=True):
            for row, sums in zip(used, part, strict=True):
                table[row, columns] += sums
        return self

    def sums(self, wants: list[Wanted]) -> list[Sums]:
        total = self.total()
        if (total.low == -np.inf).any() or (total.high == np.inf).any():
            raise ValueError(
                "The data contains infinity. Replace it with NaN to have it treated as missing."
            )
        live = total.rows if np.isin(total.seen, (0, total.rows.sum())).all() else None
        tables = iter(table for _, _, table in total.tables)
        return [Sums(w, next(tables), next(tables), total.low, total.high, live) for w in wants]


def rows_in_use(design: sparse.sparray) -> tuple[np.ndarray, sparse.csr_array]:
    """The numbers of the rows that hold anything, and those rows."""
    design = sparse.csr_array(design)
    used = np.flatnonzero(np.diff(design.indptr))
    return used, design[used]


def dense_if_full(design: sparse.csr_array) -> Any:
    """BLAS is quicker, and with no zeros it spreads no NaN that a sparse product would not."""
    return design.toarray() if design.nnz == design.shape[0] * design.shape[1] else design


def column_slabs(tile: Tile) -> list[slice]:
    """Runs of columns that stay in cache."""
    step = max(8, SLAB // max(len(tile.rows), 1))
    return [slice(left, left + step) for left in range(0, len(tile.columns), step)]
