"""The posterior of z under a given model, in memory that does not grow as d q².

Only a sample with gaps has a precision of its own, so a few gaps cost next to nothing.
"""

from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block, as_slice
from ppca_dask.blocks.masks import FewGaps, along_samples
from ppca_dask.blocks.residual import Formed, Implied, residual
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.moments import ColumnStats
from ppca_dask.maths.posterior import Gaussian, LatentTotals
from ppca_dask.maths.subspace import reciprocal

_SLAB = 2**18
_BY_ROWS_FROM = 40  # components


@dataclass(frozen=True)
class Posteriors:
    """Of some samples, which are the last axis."""

    mean: np.ndarray
    covariances: np.ndarray
    """Packed: the distinct ones."""
    which: np.ndarray
    """Each sample's column of `covariances`."""

    def total(self, weights: np.ndarray) -> np.ndarray:
        """`Σ weight Cov z`."""
        shares = np.bincount(self.which, weights, self.covariances.shape[1])
        return packed.unpack(self.covariances @ shares)


@dataclass(frozen=True)
class Clues:
    """Sums over each sample's observed features. They add over strips of columns."""

    linear: np.ndarray
    """`Σ w (x − μ) / ψ`."""
    precisions: np.ndarray
    """`Σ w wᵀ / ψ`, packed: for each of `rows`, and last for all the others."""
    rows: np.ndarray

    @property
    def which(self) -> np.ndarray:
        which = np.full(self.linear.shape[1], len(self.rows))
        which[self.rows] = np.arange(len(self.rows))
        return which

    def __iadd__(self, other: "Clues") -> "Clues":
        if not np.array_equal(self.rows, other.rows):
            return self + other
        np.add(self.linear, other.linear, out=self.linear)
        np.add(self.precisions, other.precisions, out=self.precisions)
        return self

    def __add__(self, other: "Clues") -> "Clues":
        if np.array_equal(self.rows, other.rows):
            return Clues(self.linear + other.linear, self.precisions + other.precisions, self.rows)
        rows = np.union1d(self.rows, other.rows)
        mine, theirs = (
            each.precisions.take(np.append(each.which[rows], -1), axis=1) for each in (self, other)
        )
        return Clues(self.linear + other.linear, mine + theirs, rows)

    def evidence(self, weights: np.ndarray) -> float:
        """z's part of the log-likelihood, under a standard prior."""
        mean, _, log_det = self.solution()
        return float((np.einsum("qn,qn->n", mean, self.linear) - log_det) @ weights / 2)

    def solution(self, prior_weight: float = 1.0, invert: bool = False) -> packed.Solution:
        """Under a standard prior of this weight. What all the samples share is given once."""
        (q, n), rows = self.linear.shape, as_slice(self.rows)
        precisions = self.precisions + packed.pack(prior_weight * np.eye(q))[:, None]
        if not len(self.rows):
            return packed.solve(precisions, self.linear, invert)
        own = packed.solve(precisions[:, :-1], self.linear[:, rows], invert)
        if len(self.rows) == n:
            return own
        shared = packed.solve(precisions[:, -1:], self.linear, invert)
        whole = [np.broadcast_to(x, (*x.shape[:-1], n)).copy() for x in shared]
        for result, part in zip(whole, own, strict=True):
            result[..., rows] = part
        return packed.Solution(*whole)

    def solve(
        self, weights: np.ndarray, prior: Gaussian | None = None, penalty: np.ndarray | float = 0
    ) -> tuple[Posteriors, LatentTotals]:
        """Under the prior, by default standard, with `penalty` added to each precision."""
        prior, which = prior or Gaussian.standard(len(self.linear)), self.which
        linear = self.linear + (prior.precision @ prior.mean)[:, None]
        precisions = self.precisions + packed.pack(prior.precision + penalty)[:, None]
        rows = as_slice(self.rows)
        mean, common, log_det = packed.solve(precisions[:, -1:], linear, invert=True)
        mean[:, rows], own, log_dets = packed.solve(precisions[:, :-1], linear[:, rows], True)
        posteriors = Posteriors(mean, np.hstack([own, common]), which)
        fit = np.einsum("qn,qn->n", mean, linear) - np.append(log_dets, log_det)[which]
        fit -= prior.mean @ prior.precision @ prior.mean + prior.log_det
        doubt = posteriors.total(weights)
        second = (mean * weights) @ mean.T + doubt
        totals = LatentTotals(weights.sum(), mean @ weights, second, fit @ weights / 2, doubt)
        return posteriors, totals


@dataclass(frozen=True)
class Predictor:
    """`x = μ + w · z + ε` for some features, which are the last axis, in the input's units."""

    mean: np.ndarray
    loadings: np.ndarray
    precision: np.ndarray
    """`1 / ψ`, or zero for a feature that has no say in z."""

    @classmethod
    def of(cls, model: LatentModel, dtype: np.dtype) -> "Predictor":
        precision = reciprocal(model.noise) * model.fitted
        return cls(np.nan_to_num(model.mean), model.loadings.astype(dtype, copy=False), precision)

    def part(self, block: Block) -> "Predictor":
        """For the block's own columns, as the other methods need it."""
        return Predictor(*map(block.pick, vars(self).values()))

    def constant(self, stats: ColumnStats) -> float:
        """The part of the log-likelihood of the observed entries that z has no say in."""
        used = self.precision > 0
        squares = stats.squares + stats.count * (stats.mean - self.mean) ** 2
        constant = stats.count[used] @ np.log(2 * np.pi / self.precision[used])
        return -float(squares @ self.precision + constant) / 2

    def clues(self, block: Block) -> Clues:
        mask, root = block.mask, np.sqrt(self.precision).astype(block.dtype)
        shift = (block.origin - self.mean).astype(block.dtype)
        linear = block.unweighted(block.times(self.loadings * root * root)).astype(np.float64)
        q, size = len(linear), packed.size(len(linear))
        if isinstance(mask, FewGaps):
            rows, sums = _less_gaps(mask, block.live, self.loadings * root, shift * root)
        elif q >= _BY_ROWS_FROM:
            both = np.vstack([self.loadings, shift], dtype=np.float64) * root
            rows, sums = np.arange(block.n_rows), _row_by_row(block, both)
        else:
            rows, sums = np.arange(block.n_rows), np.zeros((size + q, block.n_rows + 1))
            step = max(1, _SLAB // max(size, min(block.n_rows, 512)))
            for left in range(0, len(root), step):
                part = slice(left, left + step)
                terms = packed.outer(np.vstack([self.loadings[:, part], shift[part]]) * root[part])
                sums[:, :-1] += mask.columns(part).times(terms[:-1])[0]
        linear += sums[size:, -1:]
        linear[:, as_slice(rows)] += sums[size:, :-1] - sums[size:, -1:]
        return Clues(linear, sums[:size], rows)

    def residual(self, block: Block, scores: np.ndarray) -> Formed | Implied:
        """`√weight (x − μ − w · z)` where observed. Its `sums` are of `r z`, r and r²."""
        left = np.vstack([scores, np.ones(block.n_rows)]) * block.ones
        shift = (self.mean - block.origin).astype(self.loadings.dtype)
        return residual(block, left, np.vstack([self.loadings, shift]))


def _row_by_row(block: Block, both: np.ndarray) -> np.ndarray:
    """Packed `Σ v vᵀ` less its last entry, over what each row has or lacks, whichever is less."""
    vectors, whole = np.ascontiguousarray(both.T), packed.pack(both @ both.T)[:-1]
    places = packed.pack(np.arange(len(both) ** 2).reshape(len(both), -1))[:-1]
    sums, step = np.zeros((block.n_rows + 1, len(whole))), max(4, 8 * _SLAB // len(vectors))
    for top in range(0, block.n_rows, step):
        for observed, total in zip(
            block.observed(slice(top, top + step)), sums[top:], strict=False
        ):
            most = 2 * np.count_nonzero(observed) > len(observed)
            some = vectors.compress(observed != most, axis=0)
            (some.T @ some).take(places, out=total, mode="wrap")
            if most:
                np.subtract(whole, total, out=total)
    return sums.T


def _less_gaps(
    mask: FewGaps, live: np.ndarray, scaled: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows with gaps; and for each, then for a whole row, packed `Σ v vᵀ` on `Σ v shift`."""
    # In float64, since a gap may take most of the whole sum away.
    both = np.vstack([scaled, shift], dtype=np.float64)
    whole = packed.pack(both @ both.T)[:-1]
    rows = np.flatnonzero(~live if mask.gaps is None else ~live | (mask.gaps.sum(axis=1) > 0))
    if mask.gaps is None:
        return rows, np.outer(whole, np.append(live[rows], True))
    # If most rows have gaps, all are listed, so that the strips' sums add as they stand.
    rows = np.arange(len(live)) if len(rows) > len(live) / 2 else rows
    gaps = (mask.gaps if len(rows) == len(live) else mask.gaps[rows]).tocsc()
    columns = np.flatnonzero(np.diff(gaps.indptr))
    starts, step = np.append(gaps.indptr[columns], gaps.indptr[-1]), max(1, 4 * _SLAB // len(whole))

    def lost(left: int) -> np.ndarray:
        part, ends = columns[left : left + step], starts[left : left + step + 1]
        mine = gaps.data[ends[0] : ends[-1]], gaps.indices[ends[0] : ends[-1]], ends - ends[0]
        terms = packed.outer(both.take(part, axis=1))[:-1]
        return along_samples(sparse.csc_array(mine, (len(rows) + 1, len(part)))) @ terms.T

    sums = reduce(iadd, map(lost, range(0, len(columns), step)))
    np.subtract(whole, sums, out=sums)
    sums[:-1][~live[rows]] = 0
    return rows, sums.T
