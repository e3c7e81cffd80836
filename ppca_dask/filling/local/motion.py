"""The flow that carries patterns along, as a window's fill shows it.

If `x[t] = ρ S x[t − 1] + e[t]`, where S looks one step upstream, then
`y[t] = x[t] − (S − I) Σ ρᵏ x[t − k]`, over k ≥ 1, follows `y[t] = ρ y[t − 1] + e[t]`: it stands
still. So it is y that is given the covariance in time.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import sparse

from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.ladder import (
    SYSTEMS,
    Ladder,
    batches,
    distances,
    separated,
    weighted_sums,
)
from ppca_dask.filling.local.settings import TINY, Settings, matern, normal

_AROUND = 9  # features that give a slope, or a value between them
_LENGTH, _NUGGET = 8, 1e-4  # of the covariance that interpolates
_SMOOTHINGS = 20  # over which the flow is taken to be the same
_ROUNDS = 2
_RIDGE = 0.03  # of the trace: holds still what the data leave open, such as a flow along a front
_FILLED = np.float32(0.1)  # the weight of a filled value, beside an observed one


@dataclass(frozen=True)
class Motion:
    """Values are float32, (features, samples), and are changed in place."""

    change: sparse.csr_array
    """S − I"""
    memory: np.ndarray
    """(earlier, later): ρᵏ"""

    @classmethod
    def of(
        cls,
        settings: Settings,
        features: Features,
        values: np.ndarray,
        gaps: np.ndarray,
        times: np.ndarray,
        ladder: Ladder,
    ) -> "Motion":
        """By Lucas and Kanade's method: each change in time is regressed on the slope in space."""
        times, order = times / settings.step, np.argsort(times)
        ahead = np.empty(len(times))
        ahead[order] = np.diff(times[order], append=np.inf)
        lag = times - times[:, None]
        memory = (lag > 0) * ahead.clip(0, 1)[:, None] * settings.motion ** lag.clip(1)
        pairs = np.flatnonzero(abs(ahead[order] - 1) < 0.5)
        before, after = order[pairs], order[pairs + 1]

        ground, d = _Ground.of(features), len(values)
        flow, shift = np.zeros((d, 3), np.float32), sparse.eye_array(d, dtype="f4", format="csr")
        beside, mean = ground.around(flow), values.mean(axis=1, keepdims=True)
        for _ in range(_ROUNDS):
            carried, sums = shift @ (values[:, before] - mean), np.empty((d, 12), np.float32)
            for at in batches(d, SYSTEMS):
                slope = ground.slopes(beside[at]) @ carried[beside[at]]
                missed = carried[at] - (values[at, after] - mean[at])
                left = missed[:, None] + flow[at, None] @ slope
                weight = (1 - gaps[at, before]) * (1 - gaps[at, after]) + _FILLED
                sums[at] = (slope * weight[:, None] @ np.hstack([slope, left]).mT).reshape(-1, 12)
            sums = ladder.smoothed(sums, _SMOOTHINGS)
            flow = _ridge(*np.split(sums.reshape(d, 3, 4), [3], axis=2))[..., 0]
            shift = ground.shift(flow)
        return cls(shift - sparse.eye_array(d, dtype="f4"), normal(memory))

    def stilled(self, values: np.ndarray) -> np.ndarray:
        """y, from x."""
        values -= self.change @ (values @ self.memory)
        return values

    def transposed(self, values: np.ndarray) -> None:
        """A gradient with respect to x, from that to y."""
        values -= (self.change.T @ values) @ self.memory.T


@dataclass(frozen=True)
class _Ground:
    """Slopes and values between features, wherever those lie."""

    tree: "scipy.spatial.KDTree"
    """Of the points, with their layers moved apart on a fourth axis."""
    far: float

    @classmethod
    def of(cls, features: Features) -> "_Ground":
        points, far = separated(features.points, features.layers)
        return cls(scipy.spatial.KDTree(points), far)

    def around(self, flow: np.ndarray) -> np.ndarray:
        """For each feature, those nearest to one step upstream; itself, where there are too few."""
        upstream = self.tree.data - np.pad(flow, ((0, 0), (0, 1)))
        found = self.tree.query(upstream, _AROUND, distance_upper_bound=self.far)[1]
        return np.where(found < self.tree.n, found, np.arange(self.tree.n)[:, None]).astype("i4")

    def slopes(self, sets: np.ndarray) -> np.ndarray:
        """(sets, 3, _AROUND): the weights that fit a plane to each set of features."""
        points = self.tree.data[sets, :3]
        offsets = points - points.mean(axis=1, keepdims=True)
        return _ridge(offsets.mT @ offsets, offsets.mT)

    def shift(self, flow: np.ndarray) -> sparse.csr_array:
        near, points = self.around(flow), self.tree.data[:, :3]
        weights = np.empty(near.shape, np.float32)
        for at in batches(len(near), SYSTEMS):
            offsets = (points[near[at]] - (points[at] - flow[at])[:, None]) / _LENGTH
            among = matern(distances(offsets), 1) + _NUGGET * np.eye(_AROUND)
            towards = matern(np.linalg.norm(offsets, axis=2, keepdims=True), 1) + TINY
            found = np.linalg.solve(among, towards)[..., 0]
            weights[at] = found / found.sum(axis=1, keepdims=True)
        return weighted_sums(weights, near)


def _ridge(squares: np.ndarray, products: np.ndarray) -> np.ndarray:
    ridge = _RIDGE * np.linalg.trace(squares)[:, None, None] + TINY
    return np.linalg.solve(squares + ridge * np.eye(3), products).astype(np.float32)
