"""Part of the matrix on its way from a reader to a block, and the steps that change it."""

import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block, as_slice
from ppca_dask.blocks.prepare import prepare


@dataclass(frozen=True)
class Tile:
    """Dense or sparse values, with NaN for missing. If writeable, they are nobody else's."""

    values: Any
    rows: np.ndarray
    columns: np.ndarray
    """Where each row, and each column, stands in the whole matrix."""

    def holding(self, values: Any) -> "Tile":
        return Tile(values, self.rows, self.columns)

    def pick(self, table: np.ndarray) -> np.ndarray:
        """This tile's part of a table that has a row for each of the matrix's columns."""
        return table[as_slice(self.columns)]

    def dense(self) -> np.ndarray:
        return self.values.toarray() if hasattr(self.values, "toarray") else self.values

    def output(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """The dense values, and where to write new ones: over them, if that is allowed."""
        values = self.dense()
        ours = values.flags.writeable and values.dtype == dtype
        return values, values if ours else np.empty_like(values, dtype)


class Change:
    """A preprocessing step that has learnt all it needs, and knows the data's rows."""

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        """The tile after the step. It may be overwritten, and may lose columns."""
        raise NotImplementedError

    def undo(self, tile: Tile) -> np.ndarray:
        """The values that the step would turn into the tile's. They may be overwritten."""
        raise ValueError(f"The step {type(self).__name__.strip('_')} cannot be undone.")

    def undo_deviation(self, tile: Tile, deviation: np.ndarray) -> np.ndarray:
        """The standard deviation before the step, given the mean and deviation after it."""
        raise ValueError(f"The step {type(self).__name__.strip('_')} cannot be undone for errors.")

    def correct(self, sums: Any) -> Any:
        """Sums that were taken before the step, as they are after it; None if that is unknown."""
        return None

    def unlearning(self, sample: Tile, hidden: np.ndarray) -> "Change | None":
        """What makes the data as if the step had not seen a sample's hidden entries, if that tells.

        Entries that it cannot do without are taken out of `hidden`.
        """
        return None


class Filter(Change):
    """A step that leaves every value that it keeps as it is."""

    def undo(self, tile: Tile) -> np.ndarray:
        return tile.values

    def undo_deviation(self, tile: Tile, deviation: np.ndarray) -> np.ndarray:
        return deviation

    def correct(self, sums: Any) -> Any:
        return sums


@dataclass(frozen=True)
class Steps:
    """All that happens to a tile between its reader and its block."""

    changes: tuple[Change, ...] = ()
    nbytes: float = 0
    keep_sparse: bool = True
    weights: np.ndarray | None = None
    """How many times each sample counts. Those that count for nothing are dropped."""
    fingerprint: int = 0
    """Differs if the same values would be changed in another way."""
    kept: np.ndarray | None = None
    """The numbers of the columns that the changes leave, if those are few."""
    keep_packed: bool = True

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        if self.weights is not None and not (counted := self.weights[tile.rows] > 0).all():
            tile = replace(tile, values=tile.values[counted], rows=tile.rows[counted])
        for change in self.changes:
            tile = change.apply(tile, dtype)
        return tile

    def block(self, tile: Tile, dtype: np.dtype) -> Block:
        tile = self.apply(tile, dtype)
        weights = None if self.weights is None else self.weights[tile.rows]
        return prepare(tile.values, tile.rows, tile.columns, dtype, weights=weights)

    def undo(self, mean: Tile, deviation: Any = None) -> tuple[np.ndarray, Any]:
        """Predictions, and any standard deviations, in the input's own terms."""
        for change in reversed(self.changes):
            deviation = None if deviation is None else change.undo_deviation(mean, deviation)
            mean = mean.holding(change.undo(mean))
        return mean.values, deviation


def warn(message: str) -> None:
    """From a step. On a cluster's worker, only its own `warn` reaches the user."""
    sys.modules.get("distributed", warnings).warn(message, UserWarning)
