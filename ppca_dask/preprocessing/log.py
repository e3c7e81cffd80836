"""Take logarithms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ppca_dask.engine.tile import Change, Tile
from ppca_dask.preprocessing.step import Learnt, Step, renamed

if TYPE_CHECKING:
    from ppca_dask.preprocessing.data import Data


@dataclass(frozen=True)
class Log(Step):
    """Take the natural logarithm. Zero or less is an error, and a fill is the median."""

    def change(self, data: "Data", learnt: Learnt) -> Change:
        return _Logarithm()

    def describe(self, attrs: dict[str, Any]) -> dict[str, Any]:
        units = f" in {attrs['units']}" if "units" in attrs else ""
        return renamed(attrs, "logarithm of ", units, "units")


class _Logarithm(Change):
    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        values, out = tile.output(dtype)
        if np.fmin.reduce(values, axis=None, initial=1) <= 0:
            row, column = np.argwhere(values <= 0)[0]
            raise ValueError(
                f"Log needs positive values, but the data has {values[row, column]:g} at sample "
                f"{tile.rows[row]}, feature {tile.columns[column]}: there is no logarithm of zero "
                "or less. Mask such values with x.where(x > 0), or add a constant."
            )
        return tile.holding(np.log(values, out=out, dtype=dtype))

    def undo(self, tile: Tile) -> np.ndarray:
        return np.exp(tile.values, out=tile.values)

    def undo_deviation(self, tile: Tile, deviation: np.ndarray) -> np.ndarray:
        return log_normal_deviation(tile.values, deviation)


def log_normal_deviation(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """That of `exp(y)`, for a normal y."""
    variance = deviation**2
    return np.exp(mean + variance / 2) * np.sqrt(np.expm1(variance))
