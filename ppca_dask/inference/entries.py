"""Results with a number for each entry: reconstructions, filled gaps and draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ppca_dask.blocks.slabs import keep_observed, keep_only
from ppca_dask.engine.matrix import float_type
from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.inference.evidence import Evidence, Weighing
from ppca_dask.inference.features import Arranged, Matched
from ppca_dask.inference.samples import classical_solution, classical_weighing, latent_weighing
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.subspace import reciprocal

_SLAB = 2**17
_FEW = 1 / 4  # of a tile's entries: picking more out costs as much as predicting them all
_WELL_SEEN = 16  # entries

Calibrate = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From predicted standard deviations, and their features' own, to ones that hold.

All are on the `common_scale`.
"""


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


def common_scale(model: LatentModel) -> np.ndarray:
    """(2, d): a factor that brings a feature in unusual units among the rest, and its spread then.

    A feature that is seldom seen may have an unusual spread by chance, and is left as it is.
    """
    spread, moved = model.deviation, model.deviation > 0
    usual = np.quantile(spread[moved], [0.05, 0.95])
    if model.uncertainty is not None:
        # A mean's variance is about the noise's over the number of entries.
        moved &= model.noise >= _WELL_SEEN * model.uncertainty.variance
    scale = np.divide(spread.clip(*usual), spread, out=np.ones_like(spread), where=moved)
    return np.stack([scale, spread * scale])


@dataclass(frozen=True)
class Wanted:
    """The fill, with or without its deviation; or bounds at `reach` deviations on either side."""

    with_std: bool
    reach: float | None = None

    @property
    def outputs(self) -> int:
        return 1 + self.with_std

    def as_observed(self, values: np.ndarray) -> list[np.ndarray]:
        """The outputs, for values with no gaps."""
        first = values.astype(float_type(values.dtype))
        second = np.zeros_like if self.reach is None else np.copy
        return [first, second(first)] if self.with_std else [first]

    def __call__(self, tile: Tile, mean: np.ndarray, deviation: Any, steps: Steps) -> list[Any]:
        """From a tile as it was read, and predictions after the steps, which are overwritten."""
        values = tile.dense()
        if self.reach is None:
            filled, deviation = steps.undo(tile.holding(mean), deviation)
            keep_observed(filled, values)
            if deviation is None:
                return [filled]
            keep_only(deviation, np.isnan(values))
            return [filled, deviation]
        # Every step keeps values in order, so a quantile before it is that of the one after it.
        deviation *= self.reach
        ends = mean - deviation, np.add(mean, deviation, out=mean)
        bounds = [steps.undo(tile.holding(end))[0] for end in ends]
        for bound in bounds:
            keep_observed(bound, values)
        return bounds


def imputation(matched: Matched, wanted: Wanted, calibration: Calibrate | None) -> list[list[Any]]:
    """For each of the wanted outputs, an array like each field."""
    imputer = Imputer.of(matched, wanted.with_std, calibration)
    finish = partial(Evidence.solve, invert=wanted.with_std)
    fill = partial(_filled, imputer, wanted)
    arrays = matched.compute(imputer.weighing, finish, fill=fill, outputs=wanted.outputs)
    count = len(matched.matrix.fields)
    return [arrays[start : start + count] for start in range(0, len(arrays), count)]


@dataclass(frozen=True)
class Imputer:
    """Predicts any entries of a sample from its observed ones, all as they are after the steps."""

    weighing: Weighing
    table: np.ndarray
    variance: "_Variance | None"

    @classmethod
    def of(
        cls, arranged: Arranged, with_std: bool, calibration: Calibrate | None = None
    ) -> "Imputer":
        table = linear_table(arranged.mean, arranged.signed(arranged.model.loadings))
        variance = _Variance.of(arranged, calibration) if with_std else None
        return cls(latent_weighing(arranged), table, variance)

    def posterior(self, tile: Tile) -> packed.Solution:
        """Of the z of each of the tile's samples. Its values may be overwritten."""
        return self.weighing(tile).solve(invert=self.variance is not None)

    def predict(self, tile: Tile, posterior: packed.Solution, room: float) -> tuple[Any, Any]:
        """The mean of each of the tile's entries, and its standard deviation or None."""
        mean = _predicted(self.table, tile, posterior.vectors.T).values
        return mean, self.variance and self.variance.deviation(tile, posterior, room)


def _predicted(table: np.ndarray, tile: Tile, scores: np.ndarray) -> Tile:
    return tile.holding(predict(scores, tile.pick(table), float_type(tile.values.dtype)))


def _reconstructed(
    table: np.ndarray, tile: Tile, scores: np.ndarray, steps: Steps, _: float
) -> list[np.ndarray]:
    return [steps.undo(_predicted(table, tile, scores))[0]]


def _filled(
    imputer: Imputer,
    wanted: Wanted,
    tile: Tile,
    posterior: packed.Solution,
    steps: Steps,
    room: float,
) -> list[np.ndarray]:
    """Where few rows or few columns have gaps, only those are predicted."""
    tile = tile.holding(tile.dense())
    gaps = np.isnan(tile.values)
    rows, columns = np.flatnonzero(gaps.any(axis=1)), np.flatnonzero(gaps.any(axis=0))
    if len(rows) * len(columns) > _FEW * gaps.size:
        del gaps
        return wanted(tile, *imputer.predict(tile, posterior, room), steps)
    results, box = wanted.as_observed(tile.values), np.ix_(rows, columns)
    if len(rows):
        part = Tile(tile.values[box], tile.rows[rows], tile.columns[columns])
        own = packed.Solution(*(x if x.shape[-1] == 1 else x[..., rows] for x in posterior))
        found = wanted(part, *imputer.predict(part, own, room), steps)
        for result, values in zip(results, found, strict=True):
            result[box] = values
    return results


@dataclass(frozen=True)
class _Variance:
    """A prediction's variance: `ψ + wᵀ Cov(z) w +` the spread of the coefficients themselves."""

    table: np.ndarray
    """For each feature: its column of `own` or −1, a constant, a shared spread, and w."""
    own: np.ndarray
    """For each rarely seen feature: its spread S, and `−2 S z̄`."""
    scales: np.ndarray
    calibration: Calibrate | None

    @classmethod
    def of(cls, matched: Arranged, calibration: Calibrate | None) -> "_Variance":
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
        table = np.vstack([*map(matched.unsigned, (number, constant, shared, model.loadings))])
        table[0] -= 1
        table[1] += 0 * matched.mean
        return cls(table.T, own, matched.unsigned(common_scale(model)).T, calibration)

    def deviation(self, tile: Tile, posterior: packed.Solution, room: float) -> np.ndarray:
        mean, covariance, log_det = posterior
        table, q = tile.pick(self.table), len(mean)
        result = np.empty(tile.values.shape, float_type(tile.values.dtype))
        second = packed.outer(mean) + covariance
        ones, trace = np.ones((1, mean.shape[1])), packed.pack(np.eye(q))[None] @ second
        left = np.concatenate([np.broadcast_to(covariance, second.shape), ones, trace]).T
        moments = np.concatenate([second, mean]).T if self.own.size else left[:, :0]
        # A sample with nothing observed gets its features' own spread, which needs no correcting.
        informed = np.broadcast_to(log_det > 0, len(left))[:, None]
        scale, spread = tile.pick(self.scales).T
        scale, spread = np.where(scale, scale, 1).astype(result.dtype), spread.astype(result.dtype)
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
                found = np.sqrt(variance, out=result[rows, columns], casting="same_kind")
                if self.calibration:
                    held = self.calibration(found * scale[columns], spread[columns])
                    np.divide(held, scale[columns], out=found, where=informed[rows])
        return result
