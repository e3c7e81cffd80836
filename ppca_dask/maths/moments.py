"""Sufficient statistics that merge: Σx and Σxxᵀ, in a centred form that does not cancel."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppca_dask.blocks.block import Block, add_outer


class Summed:
    """A dataclass of sums, which adds field by field."""

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(mine + theirs for mine, theirs in pairs))


@dataclass(frozen=True)
class RowStats(Summed):
    """Of the samples that hold any data."""

    count: int
    weight: float
    squared_weight: float
    entries: int

    @classmethod
    def of(cls, weights: np.ndarray, entries: int) -> "RowStats":
        """From weights that are zero for the other samples."""
        weights = weights.astype(np.float64, copy=False)
        count = int(np.count_nonzero(weights))
        return cls(count, float(weights.sum()), float(weights @ weights), entries)

    @property
    def unit(self) -> float:
        """The weight that stands for one sample: 1, unless the weights are too small for counts."""
        return min(1.0, self.squared_weight / self.weight) if self.count else 1.0

    @property
    def size(self) -> float:
        """How many samples they count as: `Σ w`, but at least the effective `(Σ w)² / Σ w²`."""
        return self.weight / self.unit


@dataclass(frozen=True)
class ColumnStats:
    """For each feature: its observed weight, its mean, and its centred sum of squares."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, block: Block, width: int | None = None) -> "ColumnStats":
        """A block's statistics: for its own columns, or spread over `width` features."""
        parts = block.count, block.mean, block.squares
        return cls(*(parts if width is None else (block.spread(part, width) for part in parts)))

    @property
    def variance(self) -> np.ndarray:
        return _share(self.squares, self.count)

    @property
    def varies(self) -> np.ndarray:
        """By more than the rounding of its mean."""
        return self.variance > (8 * np.finfo(np.float64).eps * self.mean) ** 2

    def between(self, other: "ColumnStats") -> np.ndarray:
        """The vector whose outer product is the scatter between two groups' means."""
        weight = self.count * _share(other.count, self.count + other.count)
        return (other.mean - self.mean) * np.sqrt(weight)

    def __add__(self, other: "ColumnStats") -> "ColumnStats":
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * _share(other.count, count)
        return ColumnStats(count, mean, self.squares + other.squares + self.between(other) ** 2)


@dataclass(frozen=True)
class Moments:
    """The column statistics of `n_samples` samples, and their scatter `Σ (x − μ)(x − μ)ᵀ`."""

    n_samples: int
    stats: ColumnStats
    scatter: np.ndarray
    counted: RowStats | None = None
    """May be left out if the samples are complete."""

    @property
    def rows(self) -> RowStats:
        if self.counted:
            return self.counted
        n, weight = self.n_samples, float(self.stats.count.max())
        return RowStats(n, weight, weight**2 / n, n * int(np.count_nonzero(self.stats.count)))

    @classmethod
    def of(cls, block: Block, width: int) -> "Moments":
        scatter = block.scatter()
        if len(block.columns) < width:
            scatter, part = np.zeros((width, width)), scatter
            scatter[np.ix_(block.columns, block.columns)] = part
        # σ² is the trace less the leading eigenvalues, so both must come from the scatter.
        count, mean = (block.spread(part, width) for part in (block.count, block.mean))
        stats = ColumnStats(count, mean, scatter.diagonal().copy())
        rows = RowStats.of(block.live_weights, block.n_entries)
        return cls(rows.count, stats, scatter, rows)

    def __add__(self, other: "Moments") -> "Moments":
        return self._joined(other, self.scatter + other.scatter)

    def __iadd__(self, other: "Moments") -> "Moments":
        return self._joined(other, np.add(self.scatter, other.scatter, out=self.scatter))

    def _joined(self, other: "Moments", scatter: np.ndarray) -> "Moments":
        between = self.stats.between(other.stats)
        add_outer(scatter, between, between)
        rows = self.rows + other.rows
        return Moments(rows.count, self.stats + other.stats, scatter, rows)

    def reordered(self, order: np.ndarray) -> "Moments":
        stats = ColumnStats(*(part[order] for part in vars(self.stats).values()))
        return replace(self, stats=stats, scatter=self.scatter[np.ix_(order, order)])

    def __sizeof__(self) -> int:
        return self.scatter.nbytes


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)
