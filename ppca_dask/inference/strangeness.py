"""Call out data that lies far from all that a model was fitted on, as its tiles go by."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppca_dask.engine.tile import Filter, Tile

# Half of a field's entries must be this many deviations out. The strongest El Niño takes a region
# to 4, and a century's warming to 6; raw temperatures are 30 from their anomalies.
_FAR = 10
_ROWS, _COLUMNS, _FEWEST = 4, 512, 4  # entries that are looked at in each tile


@dataclass(frozen=True)
class WatchMean(Filter):
    """A last step, which changes nothing, and warns once."""

    table: np.ndarray
    """For each feature: μ, a standard deviation, and its variable's number."""
    names: Sequence[str]
    told: set[int] = field(default_factory=set)

    @classmethod
    def of(
        cls, mean: np.ndarray, deviation: np.ndarray, widths: Sequence[int], names: Sequence[str]
    ) -> "WatchMean":
        """A feature that hardly varies, such as the sea under ice, is held to a typical spread."""
        parts = np.split(deviation, np.cumsum(widths)[:-1])
        spread = np.concatenate([np.maximum(part, _typical(part)) for part in parts])
        return cls(np.column_stack([mean, spread, np.repeat(range(len(widths)), widths)]), names)

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        if not isinstance(tile.values, np.ndarray):
            return tile
        rows, columns = _some(len(tile.rows), _ROWS), _some(len(tile.columns), _COLUMNS)
        values = tile.values[rows, columns]
        mean, spread, variable = self.table[tile.columns[columns]].T
        distance = abs(values - mean) / spread
        for number in {int(number) for number in variable[(distance > _FAR).any(axis=0)]}:
            seen = np.isfinite(distance) & (variable == number)
            enough = seen.sum() >= _FEWEST and number not in self.told
            if enough and (far := np.median(distance[seen])) > _FAR:
                self.told.add(number)
                theirs, ours = values[seen].mean(), np.broadcast_to(mean, seen.shape)[seen].mean()
                _warn(
                    f"{self.names[number]} is about {far:.0f} standard deviations from the mean of "
                    f"the training data: where that averaged {ours:.3g}, after any preprocessing, "
                    f"this averages {theirs:.3g}. Check its units, and give the model what it was "
                    "fitted on: raw values or anomalies. A model with the step Anomalies takes raw "
                    "values."
                )
        return tile


def _typical(deviation: np.ndarray) -> float:
    varying = deviation[deviation > 0]
    return float(np.median(varying[_some(len(varying), _COLUMNS)])) if len(varying) else np.inf


def _some(length: int, most: int) -> slice:
    return slice(None, None, length // most + 1)


def _warn(message: str) -> None:
    """On a cluster's worker, only its own `warn` reaches the user."""
    sys.modules.get("distributed", warnings).warn(message, UserWarning)
