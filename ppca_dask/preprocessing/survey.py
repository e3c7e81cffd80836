"""Each feature's mean and variance, from a pass that keeps sparse values sparse."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.tile import Tile
from ppca_dask.maths.moments import ColumnStats

SURVEY_BYTES = 160  # for each feature: the total, a tile's part, and what merges them


@dataclass(frozen=True)
class Survey:
    """Called on a tile, it gives statistics that add up."""

    width: int
    weights: np.ndarray | None

    def __call__(self, tile: Tile, _: None = None) -> ColumnStats:
        weights = None if self.weights is None else self.weights[tile.rows]
        block = prepare(tile.values, tile.rows, tile.columns, FLOAT64, weights=weights)
        return ColumnStats.of(block, self.width)

    def variance(self, stats: ColumnStats) -> np.ndarray:
        """With divisor n − 1, as scanpy has it. It is exactly 0 for a constant."""
        weights = np.ones(1) if self.weights is None else self.weights
        one = min(1, weights @ weights / weights.sum())
        return stats.varies * stats.squares / np.where(stats.count > one, stats.count - one, np.inf)
