"""Weights and scale: the diagonal D that turns the input into the analysed data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppca_dask.maths.moments import ColumnStats, RowStats

_FEW_VALUES = 7


@dataclass(frozen=True)
class Scaling:
    """How each feature's factor follows from its statistics."""

    weights: np.ndarray
    scale: str | None = None
    ploidy: float = 2

    def part(self, columns: np.ndarray) -> "Scaling":
        return replace(self, weights=self.weights[columns])

    def by_variable(self, stats: ColumnStats, widths: list[int]) -> "Scaling":
        """With each variable over the root of its features' mean variance, as they are weighted."""
        variable = np.repeat(np.arange(len(widths)), widths)
        area = self.weights**2 * (stats.count > 0)
        total = np.bincount(variable, area * stats.variance * stats.varies)
        inverse = _inverse_root(total, total > 0) * np.sqrt(np.bincount(variable, area))
        return replace(self, weights=self.weights * inverse[variable])

    def factor(self, rows: RowStats, stats: ColumnStats) -> np.ndarray:
        """D, which is zero for a feature that is left out."""
        if self.scale is None:
            return self.weights * (stats.count > 0)
        if self.scale == "std":
            return self.weights * _inverse_deviation(stats, rows)
        frequency = stats.mean / self.ploidy
        if np.any((frequency < -1e-6) | (frequency > 1 + 1e-6)):
            raise ValueError(
                f'scale="binomial" needs dosages from 0 to the ploidy ({self.ploidy:g}), but '
                f"feature means run from {stats.mean.min():g} to {stats.mean.max():g}. Use "
                'scale="std", or give the DataArray a "ploidy" attribute.'
            )
        variance = self.ploidy * frequency * (1 - frequency)
        return self.weights * _inverse_root(variance, stats.varies & (variance > 0))


@dataclass(frozen=True)
class Census:
    """What the first pass learns about the data, and the factors that follow."""

    rows: RowStats
    stats: ColumnStats
    factor: np.ndarray

    @classmethod
    def take(cls, rows: RowStats, stats: ColumnStats, scaling: Scaling) -> "Census":
        return cls(rows, stats, scaling.factor(rows, stats))

    @property
    def n_samples(self) -> int:
        return self.rows.count

    @property
    def weight(self) -> float:
        """Of all the samples: the n of every formula."""
        return self.rows.weight

    @cached_property
    def fitted(self) -> np.ndarray:
        return self.factor > 0

    @cached_property
    def passive(self) -> np.ndarray:
        """The features that vary but have no weight: they follow the fit, and have no say in it."""
        return self.stats.varies & ~self.fitted

    @cached_property
    def n_features(self) -> int:
        return int(self.fitted.sum())

    @cached_property
    def variance(self) -> np.ndarray:
        """Of each analysed feature."""
        return self.stats.variance * self.factor**2

    @cached_property
    def total_variance(self) -> float:
        return float(self.variance.sum())

    @cached_property
    def n_gaps(self) -> int:
        return self.n_samples * int(np.count_nonzero(self.stats.count)) - self.rows.entries

    @property
    def gap_fraction(self) -> float:
        return self.n_gaps / (self.n_gaps + self.rows.entries)

    @property
    def log_jacobian(self) -> float:
        """What turns a log-likelihood of the analysed data into one in the input's units."""
        return float(self.stats.count[self.fitted] @ np.log(self.factor[self.fitted]))

    def check(self) -> None:
        """Refuse data that no model describes."""
        if not self.n_samples:
            raise ValueError(
                "Nothing is observed: every entry of the data is missing, or has zero weight. "
                "Check its fill value, and any mask, selection or sample_weight."
            )
        if self.n_samples == 1:
            raise ValueError(
                "A fit needs at least 2 samples, but only 1 sample holds any data. "
                "Check sample_dims, and any sample_weight."
            )
        if not np.any(self.stats.varies & self.fitted):
            raise ValueError(
                "The data has no variance to analyse: every feature is constant, "
                "is observed only once, or has zero weight. Check the variable and sample_dims."
            )


def _inverse_deviation(stats: ColumnStats, rows: RowStats) -> np.ndarray:
    """1 / standard deviation, or 0 if constant. One that is seldom seen takes the typical value."""
    varies = stats.varies
    inverse = _inverse_root(stats.variance, varies)
    if varies.any() and (once := ~varies & seldom_seen(stats, rows)).any():
        inverse[once] = np.median(inverse[varies])
    return inverse


def seldom_seen(stats: ColumnStats, rows: RowStats, times: int = _FEW_VALUES) -> np.ndarray:
    """Features with so few values, and so many gaps, that they may be all alike by chance."""
    few = min(times * rows.unit, max(rows.weight / 2, rows.unit))
    return (stats.count > 0) & (stats.count <= few * (1 + 1e-9))


def _inverse_root(variance: np.ndarray, where: np.ndarray) -> np.ndarray:
    return where / np.sqrt(np.where(where, variance, 1))
