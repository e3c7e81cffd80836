"""Results with a number for each entry: reconstructions, filled gaps and draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ppca_dask.blocks.slabs import keep_observed, keep_only
from ppca_dask.engine.matrix import float_type
from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.inference.evidence import Evidence
from ppca_dask.inference.features import Matched
from ppca_dask.inference.samples import classical_solution, classical_weighing, latent_weighing
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.subspace import reciprocal

_SLAB = 2**17


def linear_table(mean: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """For each feature: μ, then w."""
    return np.column_stack([mean, loadings.T])


def predict(scores: np.ndarray, table: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """`μ + z · w`, from a `linear_table`."""
    result = scores.astype(dtype, copy=False) @ table[:, 1:].T.astype(dtype)
    result += table[:, 0].astype(dtype)
    return result


def draw_table(model: LatentModel) -> np.ndarray:
    """A `linear_table`, then the noise's standard deviation, then the feature's number."""
    extra = np.sqrt(model.noise), np.arange(len(model.mean))
    return np.column_stack([linear_table(model.mean, model.loadings), *extra])


def draw(normal: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Samples from q + 1 standard normal numbers each: z, and one that seeds the noise."""
    seed = normal[:1, -1].view(np.uint64).tolist() + table[:1, -1].astype(int).tolist()
    result = np.random.default_rng(seed).standard_normal((len(normal), len(table)))
    result *= table[:, -2]
    result += predict(normal[:, :-1], table[:, :-2])
    return result


def reconstruction(matched: Matched, chosen: Sequence[int]) -> list[Any]:
    """The classical reconstruction from the chosen components, as rotated."""
    model = matched.model
    root = np.sqrt(model.eigenvalues)
    # Rotation acts on the standardised scores. Keeping every component changes nothing.
    turn = model.rotation[list(chosen)]
    keep = np.eye(model.q)
    if len(turn) < model.q:
        keep = reciprocal(root)[:, None] * (turn.T @ turn) * root
    patterns = keep @ model.patterns
    table = linear_table(matched.mean, matched.signed(patterns))
    fill = partial(_reconstructed, table)
    return matched.compute(classical_weighing(matched), classical_solution, fill=fill, outputs=1)


def imputation(matched: Matched, with_std: bool) -> list[list[Any]]:
    """The fields with their gaps filled and, if asked for, their standard deviations."""
    table = linear_table(matched.mean, matched.signed(matched.model.loadings))
    fill = partial(_filled, table, _Variance.of(matched) if with_std else None)
    finish = partial(Evidence.solve, invert=with_std)
    arrays = matched.compute(latent_weighing(matched), finish, fill=fill, outputs=1 + with_std)
    count = len(matched.matrix.fields)
    return [arrays[start : start + count] for start in range(0, len(arrays), count)]


def _predicted(table: np.ndarray, tile: Tile, scores: np.ndarray) -> Tile:
    return tile.holding(predict(scores, tile.pick(table), float_type(tile.values.dtype)))


def _reconstructed(
    table: np.ndarray, tile: Tile, scores: np.ndarray, steps: Steps, _: float
) -> list[np.ndarray]:
    return [steps.undo(_predicted(table, tile, scores))[0]]


def _filled(
    table: np.ndarray,
    variance: "_Variance | None",
    tile: Tile,
    posterior: packed.Solution,
    steps: Steps,
    room: float,
) -> list[np.ndarray]:
    values = tile.dense()
    deviation = variance.deviation(tile, posterior, room) if variance else None
    filled, deviation = steps.undo(_predicted(table, tile, posterior.vectors.T), deviation)
    keep_observed(filled, values)
    if deviation is None:
        return [filled]
    keep_only(deviation, np.isnan(values))
    return [filled, deviation]


@dataclass(frozen=True)
class _Variance:
    """A prediction's variance: `ψ + wᵀ Cov(z) w +` the spread of the coefficients themselves."""

    table: np.ndarray
    """For each feature: its column of `own` or −1, a constant, a shared spread, and w."""
    own: np.ndarray
    """For each rarely seen feature: its spread S, and `−2 S z̄`."""

    @classmethod
    def of(cls, matched: Matched) -> "_Variance":
        model, doubt = matched.model, matched.model.uncertainty
        constant, (shared, number) = model.noise.copy(), np.zeros((2, len(model.noise)))
        own = np.zeros((0, 0))
        if doubt is not None:
            constant += doubt.variance
            shared = doubt.shared
            lever = packed.times(doubt.covariance, doubt.centre)
            own = np.concatenate([packed.doubled(doubt.covariance), -2 * lever])
            number[doubt.features] = np.arange(own.shape[1]) + 1
            constant[doubt.features] += np.einsum("qr,qr->r", lever, doubt.centre)
        table = matched.unsigned(np.vstack([number, constant, shared, model.loadings]))
        table[0] -= 1
        table[1] += 0 * matched.mean
        return cls(table.T, own)

    def deviation(self, tile: Tile, posterior: packed.Solution, room: float) -> np.ndarray:
        mean, covariance, _ = posterior
        table, q = tile.pick(self.table), len(mean)
        result = np.empty(tile.values.shape, float_type(tile.values.dtype))
        second = packed.outer(mean) + covariance
        ones, trace = np.ones((1, mean.shape[1])), packed.pack(np.eye(q))[None] @ second
        left = np.concatenate([np.broadcast_to(covariance, second.shape), ones, trace]).T
        moments = np.concatenate([second, mean]).T if self.own.size else left[:, :0]
        width = int(np.clip(room / (32 * len(second)), 1, min(len(table), 4096)))
        step = max(64, _SLAB // width)
        for start in range(0, len(table), width):
            columns = slice(start, start + width)
            part = table[columns].T
            right = np.concatenate([packed.doubled(packed.outer(part[3:])), part[1:3]])
            rare = np.flatnonzero(part[0] >= 0)
            own = self.own[:, part[0, rare].astype(np.intp)]
            for top in range(0, len(left), step):
                rows = slice(top, top + step)
                variance = left[rows] @ right
                if len(rare):
                    variance[:, rare] += moments[rows] @ own
                np.abs(variance, out=variance)
                np.sqrt(variance, out=result[rows, columns], casting="same_kind")
        return result
