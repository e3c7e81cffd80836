"""Features in rungs from coarse to fine, each regressed on its nearest in the coarser rungs.

This is Vecchia's approximation. It gives a dense covariance a sparse inverse factor, which
every sample shares whatever its gaps.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ppca_dask.filling.local.settings import Settings

_PARENTS, _FEWER_PARENTS = 14, 10
_LARGE = 2**15  # features, beyond which time and memory matter more than the last 2% of error
_BESIDE = 5
_GROWTH = 1.3  # of the number of features with each rung
_GOLDEN = (5**0.5 - 1) / 2
_BATCH = 2048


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
            distances, parents[rung] = _nearest(apart[: rung.start], apart, rung, m, far)
            widths[number] = np.median(distances[:, 0]).clip(1, far)
        beside = _nearest(apart, apart, slice(0, d), _BESIDE, far)[1]
        smoother = _rows(np.full(beside.shape, 1 / _BESIDE, np.float32), beside)
        return cls(order, rungs, points[order], parents, widths, smoother)

    def regress(
        self, settings: Settings, directions: np.ndarray, nugget: np.ndarray
    ) -> list["Rung"]:
        """For features with these unit loadings, and this variance of their own besides 1."""
        d, m = self.parents.shape
        weights, left = np.empty((d, m), np.float32), np.empty(d, np.float32)
        diagonal = np.arange(m + 1)
        for start in range(0, d, _BATCH):
            batch = slice(start, start + _BATCH)
            own = np.arange(*batch.indices(d))[:, None]
            family = np.hstack([self.parents[batch], own])
            squares = np.zeros((len(own), m + 1, m + 1), np.float32)
            for axis in self.points.T:
                offset = (axis[family] - axis[own]).astype(np.float32)
                squares += (offset[:, :, None] - offset[:, None]) ** 2
            unit = directions[family]
            k = settings.in_space(np.sqrt(squares), unit @ unit.transpose(0, 2, 1).copy())
            if (absent := (family == own) & (diagonal < m)).any():
                k[absent[:, :, None] | absent[:, None]] = 0
            k[:, diagonal, diagonal] = 1 + nugget[family]
            weights[batch] = np.linalg.solve(k[:, :m, :m], k[:, :m, m:])[..., 0]
            left[batch] = k[:, m, m] - np.einsum("bm,bm->b", weights[batch], k[:, m, :m])
        down = _rows(weights, self.parents)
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


def separated(points: np.ndarray, layers: np.ndarray) -> tuple[np.ndarray, float]:
    """With the layers moved apart; and a distance that is greater than any within a layer."""
    far = float(np.linalg.norm(np.ptp(points, axis=0))) + 1
    return np.column_stack([points, 2 * far * layers]), far


def spread_out(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A path through the points, and places on it such that any first few are evenly spread."""
    turns = np.argsort((np.arange(len(points)) * _GOLDEN + 0.5) % 1)
    return KDTree(points, leafsize=2).indices, turns


def _nearest(
    among: np.ndarray, points: np.ndarray, which: slice, count: int, far: float
) -> tuple[np.ndarray, np.ndarray]:
    distances, found = KDTree(among).query(points[which], count, distance_upper_bound=far)
    own = np.arange(which.start, which.stop)[:, None]
    return distances, np.where(found < len(among), found, own).astype(np.int32)


def _rows(weights: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
    d, m = columns.shape
    starts = np.arange(d + 1, dtype=np.int32) * m
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (d, d))
