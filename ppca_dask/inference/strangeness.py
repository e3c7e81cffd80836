"""Call out data that lies far from all that a model was fitted on, as its tiles go by."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppca_dask.engine.tile import Filter, Tile, warn

# Half of a field's entries must be this many deviations out. A strong El Niño, or 2 K of warming,
# stays within that; raw sea temperatures lie 20 to 60 from their anomalies.
_FAR = 10
_ROWS, _COLUMNS, _FEWEST = 4, 512, 4  # entries that are looked at in each tile


@dataclass(frozen=True)
class WatchMean(Filter):
    """A last step, which changes nothing, and warns once."""

    mean: np.ndarray
    deviation: np.ndarray
    widths: Sequence[int]
    names: Sequence[str]
    """The widths and names are the variables', whose features stand side by side."""
    told: set[int] = field(default_factory=set)

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        if not isinstance(tile.values, np.ndarray):
            return tile
        rows, some = _some(len(tile.rows), _ROWS), _some(len(tile.columns), _COLUMNS)
        values, columns = tile.values[rows, some], tile.columns[some]
        mean, deviation = self.mean[columns], self.deviation[columns]
        distance = abs(values - mean)
        if not (distance > _FAR * deviation).any():
            return tile
        ends = np.cumsum(self.widths)
        variable = np.searchsorted(ends, columns, "right")
        for number in {*variable.tolist()} - self.told:
            # A feature that hardly varies, such as the sea under ice, is held to a typical spread.
            typical = _typical(self.deviation[ends[number] - self.widths[number] : ends[number]])
            seen = np.isfinite(distance) & (variable == number)
            sizes = (distance / np.maximum(deviation, typical))[seen]
            if len(sizes) >= _FEWEST and (far := np.median(sizes)) > _FAR:
                self.told.add(number)
                theirs, ours = values[seen].mean(), np.broadcast_to(mean, seen.shape)[seen].mean()
                warn(
                    f"{self.names[number]} is about {far:.0f} standard deviations from the mean of "
                    f"the training data: where that averaged {ours:.3g}, after any preprocessing, "
                    f"this averages {theirs:.3g}. Check its units, and give the model what it was "
                    "fitted on: raw values or anomalies. A model with the step Anomalies takes raw "
                    "values."
                )
        return tile


def _typical(deviation: np.ndarray) -> float:
    some = deviation[_some(len(deviation), 8 * _COLUMNS)]
    return float(np.median(some[some > 0])) if some.any() else np.inf


def _some(length: int, most: int) -> slice:
    return slice(None, None, length // most + 1)
