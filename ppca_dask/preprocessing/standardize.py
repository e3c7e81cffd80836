"""Give each feature zero mean and unit variance, and clip what lies far out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import refuse_infinity
from ppca_dask.blocks.compressed import Shifted, once_each, with_entries
from ppca_dask.engine.tile import Change, Tile
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.step import Learnt, Scan, Step, check_positive, renamed
from ppca_dask.preprocessing.sums import SLAB
from ppca_dask.preprocessing.survey import Survey


@dataclass(frozen=True)
class Standardize(Step):
    """Subtract each feature's mean and divide by its standard deviation, as scanpy's `scale` does.

    The variance has divisor n − 1, and a constant feature is only centred.

    Parameters
    ----------
    clip : float, optional
        Values further from the mean than this many standard deviations, on either side, are set to
        that limit.
    """

    clip: float | None = None

    keeps_sparse = True

    def __post_init__(self) -> None:
        check_positive("clip", self.clip)

    def scans(self, data: Data, before: Step | None) -> int:
        return 1

    def study(self, data: Data, scan: Scan, before: Learnt) -> Learnt:
        survey = Survey(data.width, data.weights)
        stats = scan(survey, None)
        return Learnt({"mean": stats.mean, "deviation": np.sqrt(survey.variance(stats))})

    def change(self, data: Data, learnt: Learnt) -> Change:
        deviation = learnt.tables["deviation"]
        limit = np.inf if self.clip is None else float(self.clip)
        return _Standardize(learnt.tables["mean"], np.where(deviation > 0, deviation, 1), limit)

    def describe(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return renamed(attrs, "", ", standardised", "units")


@dataclass(frozen=True)
class _Standardize(Change):
    mean: np.ndarray
    deviation: np.ndarray
    limit: float

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        mean, deviation = tile.pick(self.mean), tile.pick(self.deviation)
        if not sparse.issparse(tile.values):
            values, out = tile.output(dtype)
            return tile.holding(self._standard(values, mean, deviation, out))
        # Every zero of a column becomes the same number, so only the rest need be stored.
        values = once_each(tile.values)
        zero = self._standard(np.zeros(len(mean)), mean, deviation, np.empty(len(mean)))
        columns = values.tocoo(copy=False).col if values.format == "csc" else values.indices
        entries = np.empty(len(columns), dtype)
        for start in range(0, len(entries), SLAB):
            part = slice(start, start + SLAB)
            at = columns[part].astype(np.intp)
            standard = self._standard(values.data[part], mean[at], deviation[at], np.empty(len(at)))
            np.subtract(standard, zero[at], out=entries[part], casting="same_kind")
        return tile.holding(Shifted(with_entries(values, entries), zero))

    def _standard(self, values: Any, mean: Any, deviation: Any, out: np.ndarray) -> np.ndarray:
        np.subtract(values, mean, out=out, casting="same_kind")
        out /= deviation.astype(out.dtype, copy=False)
        if self.limit < np.inf:
            refuse_infinity(np.fmax.reduce(np.abs(out), axis=None, initial=0))
            np.clip(out, -self.limit, self.limit, out=out)
        return out

    def undo(self, tile: Tile) -> np.ndarray:
        values = np.multiply(tile.values, tile.pick(self.deviation), out=tile.values)
        return np.add(values, tile.pick(self.mean), out=values)

    def undo_deviation(self, tile: Tile, deviation: np.ndarray) -> np.ndarray:
        return np.multiply(deviation, tile.pick(self.deviation), out=deviation)
