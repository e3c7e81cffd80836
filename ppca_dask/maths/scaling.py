"""Weights and scale: the diagonal D that turns the input into the analysed data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppca_dask.maths.moments import ColumnStats

_ROUNDING = 8 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class Scaling:
    """How each feature's factor follows from its statistics."""

    weights: np.ndarray
    scale: str | None = None
    ploidy: float = 2

    def part(self, columns: np.ndarray) -> "Scaling":
        return replace(self, weights=self.weights[columns])

    def factor(self, stats: ColumnStats) -> np.ndarray:
        """D, which is zero for a feature that is left out."""
        if self.scale is None:
            return self.weights * (stats.count > 0)
        if self.scale == "std":
            return self.weights * inverse_deviation(stats)
        frequency = stats.mean / self.ploidy
        if np.any((frequency < -1e-6) | (frequency > 1 + 1e-6)):
            raise ValueError(
                f'scale="binomial" needs dosages from 0 to the ploidy ({self.ploidy:g}), but '
                f"feature means run from {stats.mean.min():g} to {stats.mean.max():g}. Use "
                'scale="std", or give the DataArray a "ploidy" attribute.'
            )
        variance = self.ploidy * frequency * (1 - frequency)
        return self.weights * _inverse_root(variance, _varies(stats) & (variance > 0))


@dataclass(frozen=True)
class Census:
    """What the first pass learns about the data, and the factors that follow."""

    n_samples: int
    stats: ColumnStats
    factor: np.ndarray

    @classmethod
    def take(cls, n_samples: int, stats: ColumnStats, scaling: Scaling) -> "Census":
        return cls(n_samples, stats, scaling.factor(stats))

    @cached_property
    def fitted(self) -> np.ndarray:
        return self.factor > 0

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
        count = self.stats.count
        return int((self.n_samples - count[count > 0]).sum())

    @property
    def gap_fraction(self) -> float:
        return self.n_gaps / (self.n_gaps + self.stats.count.sum())

    @property
    def excess(self) -> np.ndarray:
        """What to take off the diagonal of the analysed covariance, if gaps are set to the mean.

        That shrinks a covariance twice, but a variance only once. Left in, the difference
        passes for components along single features, which EM is slow to be rid of.
        """
        seen = self.stats.count / self.n_samples
        return self.variance * seen * (1 - seen)

    @property
    def log_jacobian(self) -> float:
        """What turns a log-likelihood of the analysed data into one in the input's units."""
        return float(self.stats.count[self.fitted] @ np.log(self.factor[self.fitted]))

    def check(self) -> None:
        """Refuse data that no model describes."""
        if not self.n_samples:
            raise ValueError(
                "Nothing is observed: every entry of the data is missing. "
                "Check its fill value, and any mask or selection."
            )
        if self.n_samples == 1:
            raise ValueError(
                "A fit needs at least 2 samples, but only 1 sample holds any data. "
                "Check sample_dims."
            )
        if not np.any(_varies(self.stats) & self.fitted):
            raise ValueError(
                "The data has no variance to analyse: every feature is constant, "
                "is observed only once, or has zero weight. Check the variable and sample_dims."
            )


def inverse_deviation(stats: ColumnStats) -> np.ndarray:
    """1 / standard deviation, or 0 if constant. A feature seen once takes the typical value."""
    varies = _varies(stats)
    inverse = _inverse_root(stats.variance, varies)
    if varies.any() and (once := stats.count == 1).any():
        inverse[once] = np.median(inverse[varies])
    return inverse


def _varies(stats: ColumnStats) -> np.ndarray:
    return stats.variance > (_ROUNDING * stats.mean) ** 2


def _inverse_root(variance: np.ndarray, where: np.ndarray) -> np.ndarray:
    return where / np.sqrt(np.where(where, variance, 1))
