"""One pass that keeps of each sample what a bootstrap needs: its scores, and what they leave.

What they leave is folded into fewer columns, by adding features together at random with random
signs, which keeps lengths and angles on average. With a column for each feature it is exact.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import as_slice
from ppca_dask.engine.tile import Tile
from ppca_dask.inference.evidence import Weighing
from ppca_dask.inference.features import Arranged
from ppca_dask.inference.samples import latent_weighing

_SLAB = 2**18


@dataclass(frozen=True)
class Part:
    """Some rows and columns of a table of this shape. Parts add up to the whole."""

    shape: tuple[int, ...]
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    is_total: bool = False

    def __add__(self, other: "Part") -> "Part":
        return replace(self, is_total=False).__iadd__(other)

    def __iadd__(self, other: "Part") -> "Part":
        total = self.total()
        rows, columns = as_slice(other.rows), as_slice(other.columns)
        scattered = not (isinstance(rows, slice) or isinstance(columns, slice))
        total.values[np.ix_(other.rows, other.columns) if scattered else (rows, columns)] += (
            other.values
        )
        return total

    def total(self) -> "Part":
        if self.is_total:
            return self
        rows, columns = map(np.arange, self.shape[:2])
        whole = Part(self.shape, rows, columns, np.zeros(self.shape, self.values.dtype), True)
        return whole.__iadd__(self)


@dataclass(frozen=True)
class Sketch:
    """Every table has a row for each of the data's features."""

    mean: np.ndarray
    factor: np.ndarray
    """Weights and scale, with a random sign."""
    axes: np.ndarray
    """(d, q), with those signs."""
    column: np.ndarray
    """Where each feature is folded to."""
    width: int
    folded_axes: np.ndarray
    """(q, width)."""
    filler: Weighing
    """Of the model that predicts the gaps."""
    latent: np.ndarray | None = None
    """Each sample's z in that model, where a tile has too few of the features to tell."""
    directions: np.ndarray | None = None
    """(folded columns, width): if given, only the folded values' scores on these are kept."""

    @classmethod
    def of(cls, model: Arranged, gaps: Arranged, width: int, rng: np.random.Generator) -> "Sketch":
        fitted, components = model.model.fitted, model.model.components
        column, signs = np.zeros(len(fitted), np.intp), rng.choice([-1.0, 1.0], len(fitted))
        count = fitted.sum()
        column[fitted] = np.arange(count) if width == count else rng.permutation(count) % width
        axes = components * signs
        return cls(
            mean=np.nan_to_num(model.mean),
            factor=model.signed(model.model.factor * signs),
            axes=np.ascontiguousarray(model.unsigned(axes).T),
            column=model.unsigned(column).astype(np.intp),
            width=width,
            folded_axes=np.array([np.bincount(column, axis, width) for axis in axes]),
            filler=latent_weighing(gaps),
        )

    def along(self, directions: np.ndarray) -> "Sketch":
        folded_axes, width = self.folded_axes @ directions, directions.shape[1]
        return replace(self, directions=directions, folded_axes=folded_axes, width=width)

    @property
    def nbytes(self) -> int:
        tables = self.axes, self.filler.table, self.directions
        return sum(table.nbytes for table in tables if table is not None) + 3 * self.mean.nbytes

    def __call__(self, tile: Tile, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The counts of values and scores, (rows, 1 + q); the folded values; and their columns."""
        used = as_slice(np.flatnonzero(tile.pick(self.factor)))
        tables = self.mean, self.factor, self.axes, self.column, self.filler.table
        mean, factor, axes, column, filler = (tile.pick(table)[used] for table in tables)
        columns, place = np.unique(column, return_inverse=True)
        fold = None
        if not np.array_equal(columns, column):
            fold = sparse.csr_array((np.ones(len(place)), (place, np.arange(len(place)))))
        directions = None
        if self.directions is not None:
            directions, columns = self.directions[columns], np.arange(self.width)
        head = np.empty((len(tile.rows), 1 + axes.shape[1]))
        folded = np.empty((len(tile.rows), len(columns)), dtype)
        step = max(1, _SLAB // max(len(tile.columns), 1))
        for top in range(0, len(tile.rows), step):
            rows = slice(top, top + step)
            slab = Tile(tile.values[rows], tile.rows[rows], tile.columns)
            x = slab.dense()[:, used] - mean
            gaps = np.isnan(x)
            head[rows, 0] = len(mean) - gaps.sum(axis=1)
            if gaps.any():
                fills = self._latent(slab) @ filler[:, 2:].T + (filler[:, 0] - mean)
                np.copyto(x, fills, where=gaps)
            x *= factor
            head[rows, 1:] = x @ axes
            x = x if fold is None else (fold @ x.T).T
            folded[rows] = x if directions is None else x @ directions
        return head, folded, columns

    def _latent(self, slab: Tile) -> np.ndarray:
        if self.latent is not None:
            return self.latent[slab.rows]
        return self.filler(slab.holding(np.array(slab.dense()))).solve().vectors.T

    def residual(self, head: np.ndarray, folded: np.ndarray) -> np.ndarray:
        """Take the components out of whole rows, in place."""
        step = max(1, _SLAB // self.width)
        for top in range(0, len(head), step):
            folded[top : top + step] -= head[top : top + step, 1:] @ self.folded_axes
        return folded
