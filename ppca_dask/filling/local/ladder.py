"""Features in rungs from coarse to fine, each regressed on its nearest in the coarser rungs.

This is Vecchia's approximation. It gives a dense covariance a sparse inverse factor, which
every sample shares whatever its gaps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy
from scipy import sparse

from ppca_dask.filling.holdout import GOLDEN
from ppca_dask.filling.local.settings import Settings

_PARENTS, _FEWER_PARENTS = 14, 10
_LARGE = 2**15  # features, beyond which time and memory matter more than the last 2% of error
_BESIDE = 5
_GROWTH = 1.3  # of the number of features with each rung
SYSTEMS = 256
"""Features whose small matrices are made and solved together: they stay in the cache."""


@dataclass(frozen=True)
class Ladder:
    """Everything but `order` numbers the features as they stand on the ladder."""

    order: np.ndarray
    rungs: list[slice]
    points: np.ndarray
    parents: np.ndarray
    """(d, m). A feature's own number stands for none."""
    widths: np.ndarray
    """How far apart each rung's features are."""
    smoother: sparse.csr_array
    """The mean over a feature and those beside it."""

    @classmethod
    def of(cls, points: np.ndarray, layers: np.ndarray) -> "Ladder":
        """Features in different layers are never neighbours."""
        d = len(points)
        if not points.shape[1]:
            none, same = np.zeros((d, 0), np.int32), sparse.eye_array(d, dtype="f4", format="csr")
            return cls(np.arange(d), [slice(0, d)], points, none, np.ones(1), same)
        apart, far = separated(points, layers)
        edges = [0, 1]
        while edges[-1] < d:
            edges.append(min(d, int(edges[-1] * _GROWTH) + 1))
        rungs = [slice(*ends) for ends in pairwise(edges)]
        path, turns = spread_out(apart)
        # Within a rung, neighbours in space stay neighbours in memory.
        order = path[np.concatenate([np.sort(turns[rung]) for rung in rungs])]
        apart = apart[order]
        m = _PARENTS if d <= _LARGE else _FEWER_PARENTS
        parents, widths = np.zeros((d, m), np.int32), np.full(len(rungs), far)
        for number, rung in enumerate(rungs[1:], 1):
            away, parents[rung] = _nearest(apart[: rung.start], apart, rung, m, far)
            widths[number] = np.median(away[:, 0]).clip(1, far)
        beside = _nearest(apart, apart, slice(0, d), _BESIDE, far)[1]
        smoother = weighted_sums(np.full(beside.shape, 1 / _BESIDE, np.float32), beside)
        return cls(order, rungs, points[order], parents, widths, smoother)

    def smoothed(self, values: np.ndarray, times: int) -> np.ndarray:
        for _ in range(times):
            values = self.smoother @ values
        return values

    def octaves(self) -> tuple[np.ndarray, np.ndarray]:
        """The few widths that stand for all the rungs', and which of them each rung has."""
        powers, kinds = np.unique(np.log2(self.widths).round(), return_inverse=True)
        return 2**powers, kinds

    def regress(
        self, settings: Settings, directions: np.ndarray, nugget: np.ndarray
    ) -> list["Rung"]:
        """For features with these unit loadings, and this variance of their own besides 1."""
        d, m = self.parents.shape
        weights, left = np.empty((d, m), np.float32), np.empty(d, np.float32)
        diagonal = np.arange(m + 1)
        for batch in batches(d, SYSTEMS):
            own = np.arange(batch.start, batch.stop)[:, None]
            family = np.hstack([self.parents[batch], own])
            apart, unit = distances(self.points[family] - self.points[own]), directions[family]
            k = settings.in_space(apart, unit @ unit.transpose(0, 2, 1).copy())
            if (absent := (family == own) & (diagonal < m)).any():
                k[absent[:, :, None] | absent[:, None]] = 0
            k[:, diagonal, diagonal] = 1 + nugget[family]
            weights[batch] = np.linalg.solve(k[:, :m, :m], k[:, :m, m:])[..., 0]
            left[batch] = k[:, m, m] - np.einsum("bm,bm->b", weights[batch], k[:, m, :m])
        down = weighted_sums(weights, self.parents)
        up = sparse.csr_array(down.T)
        return [Rung(r, down[r], up[r], 1 / left[r, None]) for r in self.rungs]


@dataclass(frozen=True)
class Rung:
    features: slice
    down: sparse.csr_array
    """The weights of these features' parents."""
    up: sparse.csr_array
    """The weights that these features have as parents."""
    precision: np.ndarray
    """Of each feature's innovation: what its parents leave unexplained."""

    def innovations(self, values: np.ndarray) -> np.ndarray:
        return values[self.features] - self.down @ values


def distances(offsets: np.ndarray) -> np.ndarray:
    """Float32 (sets, m, m), between the points of each of (sets, m, axes)."""
    squares = np.zeros((*offsets.shape[:2], offsets.shape[1]), np.float32)
    for axis in np.ascontiguousarray(offsets.transpose(2, 0, 1), np.float32):
        squares += (axis[:, :, None] - axis[:, None]) ** 2
    return np.sqrt(squares, out=squares)


def batches(count: int, size: int = 4096) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def separated(points: np.ndarray, layers: np.ndarray) -> tuple[np.ndarray, float]:
    """With the layers moved apart; and a distance that is greater than any within a layer."""
    far = float(np.linalg.norm(np.ptp(points, axis=0))) + 1
    return np.column_stack([points, 2 * far * layers]), far


def spread_out(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A path through the points, and places on it such that any first few are evenly spread."""
    turns = np.argsort((np.arange(len(points)) * GOLDEN + 0.5) % 1)
    return scipy.spatial.KDTree(points, leafsize=2).indices, turns


def _nearest(
    among: np.ndarray, points: np.ndarray, which: slice, count: int, far: float
) -> tuple[np.ndarray, np.ndarray]:
    away, found = scipy.spatial.KDTree(among).query(points[which], count, distance_upper_bound=far)
    own = np.arange(which.start, which.stop)[:, None]
    return away, np.where(found < len(among), found, own).astype(np.int32)


def weighted_sums(weights: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    """The square matrix that has these weights in these columns of each row."""
    d, m = columns.shape
    starts = np.arange(d + 1, dtype=np.int32) * m
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (d, d))
