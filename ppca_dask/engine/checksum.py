"""An exact fingerprint of a matrix: `Σ hash(xᵢⱼ) rᵢ cⱼ` modulo 2⁶⁴, which tiles can share out."""

from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.engine.tile import Tile

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


def checksum(tile: Tile, _: None) -> int:
    """One tile's part of the sum. Zero adds nothing, so sparse and dense data agree."""
    values: Any = tile.values if sparse.issparse(tile.values) else tile.dense()
    rows = _scrambled(2 * tile.rows.astype(np.uint64) + 1) | 1
    columns = _scrambled(2 * tile.columns.astype(np.uint64) + 2) | 1
    if sparse.issparse(values):
        entries = values.tocoo()
        return int((_hashed(entries.data) * rows[entries.row]) @ columns[entries.col])
    step = max(1, 2**17 // len(columns))
    return sum(
        int(rows[top : top + step] @ (_hashed(values[top : top + step]) @ columns))
        for top in range(0, len(rows), step)
    )


def _hashed(values: np.ndarray) -> np.ndarray:
    # Adding zero makes −0 into 0, and every NaN must have the same bits.
    values = np.add(values, 0.0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    return _scrambled(values.view(np.uint64))


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    numbers = (numbers ^ (numbers >> 32)) * _MULTIPLIER
    return numbers ^ (numbers >> 29)
