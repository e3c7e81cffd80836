"""The E-step: from each sample's observed entries to the posterior of its z."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.maths import packed
from ppca_dask.maths.moments import Summed


@dataclass(frozen=True)
class Gaussian:
    """A normal distribution over q numbers."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def standard(cls, q: int) -> "Gaussian":
        return cls(np.zeros(q), np.eye(q))

    @classmethod
    def from_sums(cls, weight: float, first: np.ndarray, second: np.ndarray) -> "Gaussian":
        mean = first / weight
        covariance = second / weight - np.outer(mean, mean)
        rounding = 1e-14 * np.trace(second) / weight + 1e-300
        return cls(mean, covariance + rounding * np.eye(len(mean)))

    def beyond(self, earlier: "Gaussian", momentum: float) -> "Gaussian":
        """Further along the way from `earlier`, by a path that stays positive definite."""
        root = np.linalg.cholesky(self.covariance)
        growth, axes = np.linalg.eigh(root.T @ earlier.precision @ root)
        root = root @ axes * growth.clip(0.1, 10) ** (momentum / 2)
        return Gaussian(self.mean + momentum * (self.mean - earlier.mean), root @ root.T)

    @cached_property
    def precision(self) -> np.ndarray:
        # Through the factor, so that it is symmetric however far its variances spread.
        root = np.linalg.inv(np.linalg.cholesky(self.covariance))
        return root.T @ root

    @property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.covariance)[1])


@dataclass(frozen=True)
class FeatureTerms:
    """What one observed entry of each feature says about z; the last axis is the feature.

    It adds `quadratic` to the posterior precision, and `slope (x − centre) − intercept`
    to the precision times the mean. For complete data `quadratic` may be just their sum.
    """

    centre: np.ndarray
    slope: np.ndarray
    quadratic: np.ndarray
    intercept: np.ndarray

    def of(self, block: Block) -> "FeatureTerms":
        centre, slope, intercept = map(block.pick, (self.centre, self.slope, self.intercept))
        summed = self.quadratic.shape[1] < len(self.centre)
        quadratic = self.quadratic if summed else block.pick(self.quadratic)
        return FeatureTerms(centre, slope, quadratic, intercept)


@dataclass(frozen=True)
class RowSums:
    """For each sample, the terms summed over its observed features.

    `precision` is packed, and has one column if all the samples observe the same features.
    """

    precision: np.ndarray
    linear: np.ndarray

    @classmethod
    def of(cls, block: Block, terms: FeatureTerms) -> "RowSums":
        """From terms for the block's own columns."""
        intercept = terms.intercept - terms.slope * (block.origin - terms.centre)
        precision, constant = block.mask.times(
            terms.quadratic, intercept.astype(terms.quadratic.dtype)
        )
        linear = block.unweighted(block.times(terms.slope)).astype(np.float64, copy=False)
        linear -= constant
        return cls(precision, linear)

    def __add__(self, other: "RowSums") -> "RowSums":
        precision = np.add(self.precision, other.precision, dtype=np.float64)
        return RowSums(precision, self.linear + other.linear)

    def with_prior(self, prior: Gaussian, divisor: float = 1.0) -> "RowSums":
        """The posterior's natural parameters, if every noise variance is `divisor` times more."""
        inverse = prior.precision
        precision = np.multiply(self.precision, 1 / divisor, dtype=np.float64)
        precision += packed.pack(inverse)[:, None]
        return RowSums(precision, self.linear / divisor + (inverse @ prior.mean)[:, None])


@dataclass(frozen=True)
class LatentTotals(Summed):
    """Sums over samples: their number, `E[z]`, `E[z zᵀ]`, and z's part of the log-evidence."""

    count: float
    first: np.ndarray
    second: np.ndarray
    evidence: float
    doubt: np.ndarray | float = 0.0
    """`Cov z`, where it is needed."""


def expect(
    sums: RowSums, weights: np.ndarray, prior: Gaussian, divisor: float, dtype: np.dtype, lean: bool
) -> tuple[np.ndarray, LatentTotals]:
    """Each sample's packed `E[z zᵀ]` stacked on its `E[z]`, times its weight, and their totals.

    If `lean`, the first is left out: without gaps, its total serves every feature.
    """
    (q, n), shared = sums.linear.shape, sums.precision.shape[1] == 1
    moments = np.empty((q if lean else packed.size(q) + q, n), dtype)
    first, second, evidence = np.zeros(q), np.zeros((q, q)), 0.0
    empty = prior.mean @ prior.precision @ prior.mean + prior.log_det
    for batch in packed.batches(n, isqrt(2 * q) if lean and shared else q):
        precision, weight = sums.precision if shared else sums.precision[:, batch], weights[batch]
        natural = RowSums(precision, sums.linear[:, batch]).with_prior(prior, divisor)
        mean, covariance, log_det = packed.solve(natural.precision, natural.linear, invert=True)
        moments[-q:, batch] = weighed = mean * weight
        first += mean @ weight
        second += weighed @ mean.T + packed.unpack(
            covariance @ ([weight.sum()] if shared else weight)
        )
        if not lean:
            own = packed.outer(mean)
            own += covariance
            np.multiply(own, weight, out=moments[:-q, batch], casting="same_kind")
        fit = np.einsum("qb,qb->b", mean, natural.linear)
        evidence += (fit - log_det - empty) @ weight / 2
    return moments, LatentTotals(weights.sum(), first, (second + second.T) / 2, evidence)


def column_sums(block: Block, moments: np.ndarray, q: int, centre: np.ndarray) -> np.ndarray:
    """Over each column's observed entries: `Σ E[z zᵀ]`, `Σ E[z]` and `Σ (x − centre) E[z]`.

    The first is left out if the moments are only `E[z]`.
    """
    sums = np.empty((len(moments) + q, len(block.columns)), moments.dtype)
    sums[:-q] = block.mask.t_times(moments)
    cross = block.t_times(block.unweighted(moments[-q:]))
    sums[-q:] = cross + sums[-2 * q : -q] * (block.origin - centre)
    return sums
