"""Keep the genes that vary most for their mean."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd
from scipy import sparse

from ppca_dask.blocks.compressed import once_each, with_entries
from ppca_dask.engine.tile import Change, Tile
from ppca_dask.maths.moments import ColumnStats
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.keep_features import Dropping
from ppca_dask.preprocessing.log_normalize import LogNormalize
from ppca_dask.preprocessing.step import Learnt, Scan, Step
from ppca_dask.preprocessing.survey import Survey

_BINS = 20
_LEAST_MEAN = 1e-12  # stands for a mean of zero, as in scanpy
_TIE = 1e-9  # scores that differ by rounding alone must not be told apart by the chunks
_LARGEST_LOGARITHM = 88  # of a float32


@dataclass(frozen=True)
class HighlyVariable(Step):
    """Keep the n features of log-normalised data that scanpy's `highly_variable_genes` keeps.

    That is its default flavour, "seurat". Any that tie with the last are kept too, and one that is
    constant never is.
    """

    n: int

    keeps_sparse = True

    def __post_init__(self) -> None:
        if isinstance(self.n, bool) or not (isinstance(self.n, Integral) and self.n > 0):
            raise ValueError(f"n={self.n!r} must be a number of genes, such as 2000.")

    @property
    def most_kept(self) -> int:
        return int(self.n)

    def scans(self, data: Data, before: Step | None) -> int:
        return int(not isinstance(before, LogNormalize))

    def study(self, data: Data, scan: Scan, before: Learnt) -> Learnt:
        survey = Survey(data.width, data.weights)
        stats = before.notes.get("unlogged") or scan(_unlogged, survey)
        seen, scores = stats.count > 0, np.full(data.width, np.nan)
        if (variance := survey.variance(stats)).any():
            scores[seen] = _scores(stats.mean[seen], variance[seen])
        if not len(ranked := np.sort(scores[~np.isnan(scores)])):
            raise ValueError(
                "HighlyVariable finds no feature that varies about a positive mean. It needs "
                "log-normalised data that has not been scaled."
            )
        return Learnt({"kept": scores >= ranked[-min(self.n, len(ranked))] - _TIE})

    def change(self, data: Data, learnt: Learnt) -> Change:
        return Dropping(learnt.tables["kept"])


def _unlogged(tile: Tile, survey: Survey) -> ColumnStats:
    values = once_each(tile.values) if sparse.issparse(tile.values) else tile.dense()
    entries = values.data if sparse.issparse(values) else values
    if (most := np.fmax.reduce(entries, axis=None, initial=0)) > _LARGEST_LOGARITHM:
        raise ValueError(
            f"HighlyVariable needs logarithms, but the data has the value {most:g}, as raw counts "
            "do. Put LogNormalize before it (--log-normalize on the command line)."
        )
    entries = np.expm1(entries, dtype=np.float64)
    return survey(
        tile.holding(with_entries(values, entries) if sparse.issparse(values) else entries)
    )


def _scores(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each gene's log dispersion, standardised among the genes of a like mean, or NaN."""
    mean = np.where(mean == 0, _LEAST_MEAN, mean)
    dispersion = pd.Series(np.log(np.where((variance > 0) & (mean > 0), variance / mean, np.nan)))
    bins = dispersion.groupby(pd.cut(np.log1p(mean), _BINS, labels=False))
    centre, spread = bins.transform("mean"), bins.transform("std")
    # A gene that is alone in its bin scores 1, and a bin of equals has no scores.
    scores = (dispersion - centre) / spread.where(spread > _TIE)
    return scores.mask(spread.isna() & dispersion.notna(), 1).to_numpy()
