"""Sufficient statistics that merge: Σx and Σxxᵀ, in a centred form that does not cancel."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.block import Block, add_outer


@dataclass(frozen=True)
class ColumnStats:
    """For each feature: how often it is observed, its mean, and its centred sum of squares."""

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
        return self.squares / np.maximum(self.count, 1)

    def between(self, other: "ColumnStats") -> np.ndarray:
        """The vector whose outer product is the scatter between two groups' means."""
        weight = self.count * other.count / np.maximum(self.count + other.count, 1)
        return (other.mean - self.mean) * np.sqrt(weight)

    def __add__(self, other: "ColumnStats") -> "ColumnStats":
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * (other.count / np.maximum(count, 1))
        return ColumnStats(count, mean, self.squares + other.squares + self.between(other) ** 2)


@dataclass(frozen=True)
class Moments:
    """The column statistics of `n_samples` samples, and their scatter `Σ (x − μ)(x − μ)ᵀ`."""

    n_samples: int
    stats: ColumnStats
    scatter: np.ndarray

    @classmethod
    def of(cls, block: Block, width: int) -> "Moments":
        scatter = block.scatter()
        if len(block.columns) < width:
            scatter, part = np.zeros((width, width)), scatter
            scatter[np.ix_(block.columns, block.columns)] = part
        # σ² is the trace less the leading eigenvalues, so both must come from the scatter.
        count, mean = (block.spread(part, width) for part in (block.count, block.mean))
        stats = ColumnStats(count, mean, scatter.diagonal().copy())
        return cls(int(block.live.sum()), stats, scatter)

    def __add__(self, other: "Moments") -> "Moments":
        return self._joined(other, self.scatter + other.scatter)

    def __iadd__(self, other: "Moments") -> "Moments":
        return self._joined(other, np.add(self.scatter, other.scatter, out=self.scatter))

    def _joined(self, other: "Moments", scatter: np.ndarray) -> "Moments":
        between = self.stats.between(other.stats)
        add_outer(scatter, between, between)
        return Moments(self.n_samples + other.n_samples, self.stats + other.stats, scatter)

    def reordered(self, order: np.ndarray) -> "Moments":
        stats = ColumnStats(*(part[order] for part in vars(self.stats).values()))
        return Moments(self.n_samples, stats, self.scatter[np.ix_(order, order)])

    def __sizeof__(self) -> int:
        return self.scatter.nbytes
