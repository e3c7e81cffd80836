"""Bring every cell's counts to one total, and take logarithms."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import refuse_infinity
from ppca_dask.blocks.compressed import at_entries, compressed, once_each, with_entries
from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.tile import Change, Steps, Tile, warn
from ppca_dask.maths.moments import ColumnStats
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.keep_features import Dropping
from ppca_dask.preprocessing.log import log_normal_deviation
from ppca_dask.preprocessing.step import Learnt, Scan, Step, check_positive, renamed
from ppca_dask.preprocessing.survey import Survey

_RAW_COUNTS = 'Open the raw counts, which are often the layer "counts" or "raw/X"'
_NOT_COUNTS = "LogNormalize needs counts, but the data holds small fractions, as logarithms are."
_LARGEST_LOGARITHM = 16  # of a cell's total

_Counted = list[tuple[np.ndarray, np.ndarray]]
"""Row numbers, each beside `_counts` for a part of those rows."""


@dataclass(frozen=True)
class LogNormalize(Step):
    """Scale each sample to a total of `target`, then take `log(1 + x)`.

    That is scanpy's `normalize_total` and `log1p`. A sample that lacks some features has its total
    made up by the share that those had in training.

    Parameters
    ----------
    target : float, optional
        By default, the median total of the training samples that have any counts.
    """

    target: float | None = None

    keeps_sparse = True

    def __post_init__(self) -> None:
        check_positive("target", self.target)

    @property
    def exact_in_batches(self) -> bool:
        return self.target is not None

    def scans(self, data: Data, before: Step | None) -> int:
        return 1 if data.whole_rows else 2

    def study(self, data: Data, scan: Scan, before: Learnt) -> Learnt:
        even, survey = np.full(data.width, 1 / data.width), Survey(data.width, data.weights)
        known = None if data.whole_rows else _depths(scan(_counted, even), data.n_rows)
        stats, counted, like_counts = scan(_profile, (survey, even, known))
        parts = np.bincount(np.concatenate([rows for rows, _ in counted]))
        if known is None and parts.max(initial=0) > 1:
            # Little memory has cut the rows after all, so their totals are known only now.
            known = _depths(counted, data.n_rows)
            stats, counted, like_counts = scan(_profile, (survey, even, known))
        if not stats.mean.any():
            raise ValueError("LogNormalize needs counts, but every value is zero or missing.")
        if not like_counts:
            warnings.warn(f"{_NOT_COUNTS} {_RAW_COUNTS}, or leave the step out.", stacklevel=2)
        shares, totals = stats.mean / stats.mean.sum(), _depths(counted, data.n_rows)
        if gappy := any(counts[1].any() for _, counts in counted):
            totals = _depths(scan(_counted, shares), data.n_rows)
        target = self.target or _median(totals, data.weights)
        notes: dict[str, Any] = {"totals": totals}
        if not gappy:
            mean, squares = stats.mean * target, stats.squares * target**2
            notes["unlogged"] = ColumnStats(stats.count, mean, squares)
        return Learnt(
            {"share": shares}, {"target": float(target), "counts": bool(like_counts)}, notes
        )

    def change(self, data: Data, learnt: Learnt) -> Change:
        shares, totals = learnt.tables["share"], learnt.notes.get("totals")
        if not shares.any():
            raise ValueError("The data has none of the features that held counts in training.")
        # Features that the model does not know had no part in its totals.
        known = np.ones(data.width, bool) if data.features is None else data.features >= 0
        if totals is None and not data.whole_rows:
            with data.stream(Steps((*data.earlier, Dropping(known)))) as stream:
                counted = stream.scan("totals", _counted, shares)
            totals = _depths(counted, data.n_rows, shares.sum())
        given = learnt.facts["target"], shares, totals, Dropping(known)
        if learnt.notes:
            return _Rehearsed(*given)
        return _LogNormalize(*given, expects_counts=learnt.facts["counts"])

    def describe(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return renamed(attrs, "", ", log-normalised", "units")


@dataclass(frozen=True)
class _LogNormalize(Change):
    target: float
    shares: np.ndarray
    totals: np.ndarray | None
    """None if tiles hold whole rows, and so their own."""
    counted: Dropping
    wanted: Dropping | None = None
    expects_counts: bool = False

    def before(self, dropping: Dropping) -> Change:
        """The same, but sparing the logarithms of features that are dropped next."""
        return replace(self, wanted=dropping)

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        if self.expects_counts and _like_logarithms(tile):
            warn(f"{_NOT_COUNTS} The model was fitted on counts. {_RAW_COUNTS}.")
        if self.totals is None:
            tile = self.counted.apply(tile, dtype)
            if not np.isclose(present := self.shares.sum(), tile.pick(self.shares).sum(), 1e-9, 0):
                raise ValueError("LogNormalize needs room for whole samples. Raise memory_limit.")
            totals = _depth(_counts(tile, self.shares), present)
        else:
            totals = self.totals[tile.rows]
        tile = self.wanted.apply(tile, dtype) if self.wanted else tile
        if sparse.issparse(tile.values):
            tile = tile.holding(once_each(tile.values))
        scaled = _scaled(tile, totals, self.target, dtype)
        entries = scaled.values.data if sparse.issparse(scaled.values) else scaled.values
        np.log1p(entries, out=entries)
        return scaled


class _Rehearsed(_LogNormalize):
    """For the training data, whose totals are at hand to score held-out entries as counts."""

    totals: np.ndarray

    def undo(self, tile: Tile) -> np.ndarray:
        return np.expm1(tile.values) * self.totals[tile.rows, None] / self.target

    def undo_deviation(self, tile: Tile, deviation: np.ndarray) -> np.ndarray:
        factor = self.totals[tile.rows, None] / self.target
        return log_normal_deviation(tile.values, deviation) * factor


def _scaled(tile: Tile, totals: np.ndarray, target: float, dtype: Any) -> Tile:
    """A cell with no counts stays as it is."""
    factor = (target / np.where(totals > 0, totals, 1)).astype(dtype)
    if not sparse.issparse(tile.values):
        values, out = tile.output(dtype)
        return tile.holding(np.multiply(values, factor[:, None], out=out, casting="same_kind"))
    entries = at_entries(values := compressed(tile.values), factor, axis=0)
    np.multiply(entries, values.data, out=entries, casting="same_kind")
    return tile.holding(with_entries(values, entries))


def _counts(tile: Tile, shares: np.ndarray) -> np.ndarray:
    """For each row: its total, and the share of the features that are missing in it."""
    values = compressed(tile.values) if sparse.issparse(tile.values) else tile.dense()
    entries = values.data if sparse.issparse(values) else values
    if (least := np.fmin.reduce(entries, axis=None, initial=0)) < 0:
        raise ValueError(
            f"LogNormalize needs counts, but the data has the value {least:g}, as scaled data "
            f"does. {_RAW_COUNTS}."
        )
    # SciPy adds floats in their own type, which is exact for counts and quick.
    totals = values.sum(axis=1, dtype=None if sparse.issparse(values) else np.float64)
    if np.isfinite(totals).all():
        return np.stack([totals, np.zeros(len(totals))])
    seen, gaps = np.where(np.isnan(entries), 0, entries), np.isnan(entries)
    refuse_infinity(seen)
    if sparse.issparse(values):
        seen, gaps = with_entries(values, seen), with_entries(values, gaps)
    return np.stack([seen.sum(axis=1, dtype=np.float64), gaps @ tile.pick(shares)])


def _depth(counts: np.ndarray, present: float) -> np.ndarray:
    """The totals that rows would have with every feature, given the share that the data has."""
    seen = present - counts[1]
    return counts[0] / np.where(seen > 1e-12, seen, 1)


def _counted(tile: Tile, shares: np.ndarray) -> _Counted:
    return [(tile.rows, _counts(tile, shares))]


def _depths(counted: _Counted, n_rows: int, present: float = 1) -> np.ndarray:
    counts = np.zeros((2, n_rows))
    for rows, part in counted:
        counts[:, rows] += part
    return _depth(counts, present)


def _profile(
    tile: Tile, parameters: tuple[Survey, np.ndarray, Any]
) -> tuple[ColumnStats, _Counted, int]:
    """Statistics of each feature's share of the total; the totals; and 1 if these are counts."""
    survey, even, known = parameters
    counts = _counts(tile, even)
    totals = _depth(counts, 1) if known is None else known[tile.rows]
    like_counts = counts[0].any() and not _like_logarithms(tile)
    return survey(_scaled(tile, totals, 1, FLOAT64)), [(tile.rows, counts)], int(like_counts)


def _like_logarithms(tile: Tile) -> bool:
    """Whether its first entries are small, and not whole numbers."""
    stored = sparse.issparse(tile.values)
    some = compressed(tile.values).data[:4096] if stored else tile.dense()[:64]
    some = some[some > 0].astype(np.float64)
    return bool(some.max(initial=0) <= _LARGEST_LOGARITHM and (some % 1).any())


def _median(totals: np.ndarray, weights: np.ndarray | None) -> float:
    """Of the totals above zero, each as often as its weight says."""
    weights = np.ones(len(totals)) if weights is None else weights
    totals, weights = totals[totals > 0], weights[totals > 0]
    low, high = (
        sign * np.quantile(sign * totals, 0.5, weights=weights, method="inverted_cdf")
        for sign in (1, -1)
    )
    return (low + high) / 2
