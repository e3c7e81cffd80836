"""What a tile's observed entries say about each of its samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.compressed import Shifted
from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.rounding import FLOAT32, FLOAT64
from ppca_dask.blocks.slabs import keep_only, slabs
from ppca_dask.engine.matrix import fits_float32
from ppca_dask.engine.tile import Filter, Tile
from ppca_dask.maths import packed
from ppca_dask.maths.prediction import Clues, Predictor

_FLOAT32_ENTRIES = 2**18  # smaller tiles cost too little for float32 to matter


@dataclass(frozen=True)
class Evidence:
    """Sums over each sample's observed features. The last axis is the sample, or has length 1."""

    clues: Clues
    seen: np.ndarray
    """Whether the sample has any of the model's features."""
    misfit: np.ndarray
    """If asked for, three rows: `Σ (x − μ)² / ψ`, `Σ ln 2πψ` and the number of entries."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.clues + other.clues, self.seen | other.seen, self.misfit + other.misfit
        )

    def solve(self, prior_weight: float = 1.0, invert: bool = False) -> packed.Solution:
        return self.clues.solution(prior_weight, invert)

    def unless_masked(self, per_sample: np.ndarray) -> np.ndarray:
        """With the samples' axis moved first, and NaN for a sample that has nothing observed."""
        result = per_sample if self.seen.all() else np.where(self.seen, per_sample, np.nan)
        return np.ascontiguousarray(np.moveaxis(result, -1, 0))


@dataclass(frozen=True)
class Weighing:
    """Finds the evidence in a tile."""

    table: np.ndarray
    """For each feature: μ, 1/ψ (zero to ignore the feature) and w."""
    misfit: bool = False
    exact: bool = False
    """Whether float32 would round the noise away."""
    bare: bool = False
    """With no prior to steady it, a sample with gaps would magnify float32's rounding."""

    @classmethod
    def of(
        cls, mean: np.ndarray, precision: np.ndarray, loadings: np.ndarray, **options: bool
    ) -> "Weighing":
        return cls(np.column_stack([np.nan_to_num(mean), precision, loadings.T]), **options)

    def __call__(self, tile: Tile) -> Evidence:
        values, table = tile.values, tile.pick(self.table)
        single = fits_float32(values.dtype) and np.prod(values.shape) > _FLOAT32_ENTRIES
        dtype = FLOAT32 if single and not (self.misfit or self.exact) else FLOAT64
        if found := self._if_complete(values, table, dtype):
            return found
        dtype = FLOAT64 if self.bare else dtype
        block = prepare(values, tile.rows, tile.columns, dtype, origin=table[:, 0])
        mine = block.pick(self.table.T)
        centre, precision, loadings = mine[0], mine[1], mine[2:].astype(block.dtype, order="C")
        misfit = _misfit(block, centre, precision) if self.misfit else np.zeros(1)
        used = (precision > 0)[None].astype(np.float32)
        seen = block.live if used.all() else block.mask.times(used)[0][0] > 0
        return Evidence(Predictor(centre, loadings, precision).clues(block), seen, misfit)

    def _if_complete(self, values: Any, table: np.ndarray, dtype: np.dtype) -> Evidence | None:
        """With no gaps, the samples share one precision, and need no mask or copy of the tile."""
        centre, precision, loadings = table[:, 0], table[:, 1], table[:, 2:]
        slope, sums = loadings * precision[:, None], None
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(values, np.ndarray):
                origin = centre.astype(dtype)
                sums = _shifted_sums(values, origin, slope, precision, self.misfit)
            elif (sparse.issparse(values) or isinstance(values, Shifted)) and not self.misfit:
                shifted = values if isinstance(values, Shifted) else Shifted(values, np.zeros(1))
                origin, linear = shifted.base, shifted.stored @ slope
                sums = (linear.T, np.empty(0)) if np.isfinite(linear).all() else None
        if sums is None:
            return None
        (linear, squares), misfit = sums, np.zeros(1)
        linear += ((origin - centre) @ slope)[:, None]
        if self.misfit:
            misfit = np.stack(np.broadcast_arrays(squares, *_constants(precision).sum(axis=1)))
        clues = Clues(linear, packed.pack(slope.T @ loadings)[:, None], np.empty(0, int))
        return Evidence(clues, np.array([precision.any()]), misfit)


@dataclass(frozen=True)
class RefuseGaps(Filter):
    """For data whose NaN may not be gaps at all."""

    used: np.ndarray
    objection: str

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        missing = np.isnan(tile.dense()[:, tile.pick(self.used)])
        if (missing.any(axis=1) & ~missing.all(axis=1)).any():
            raise ValueError(f"The data has scattered missing values. {self.objection}")
        return tile


def _shifted_sums(
    raw: np.ndarray, origin: np.ndarray, slope: np.ndarray, precision: np.ndarray, squared: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's `Σ y slope` and, if asked, `Σ y² precision`; or None at the first gap that counts.

    `y = raw − origin` has the origin's type, and never leaves the cache.
    """
    linear, squares = np.zeros((slope.shape[1], len(raw))), np.zeros(len(raw) * squared)
    slope, used = slope.astype(origin.dtype, order="C"), precision > 0
    every = used.all()
    for rows, columns, fold in slabs(raw, raw.flags.c_contiguous):
        given, shift = raw[rows, columns], np.tile(origin[columns], fold)
        slab = np.subtract(given.reshape(-1, len(shift)), shift, dtype=origin.dtype)
        slab = slab.reshape(given.shape)
        if not every:
            keep_only(slab, used[columns])
        if not np.isfinite(part := slab @ slope[columns]).all():
            return None
        linear[:, rows] += part.T
        if squared:
            squares[rows] += np.square(slab, out=slab) @ precision[columns]
    return (linear, squares) if np.isfinite(squares).all() else None


def _constants(precision: np.ndarray) -> np.ndarray:
    """What an observed entry of each feature adds to the last two rows of the misfit."""
    return np.stack([np.log(2 * np.pi / np.where(precision, precision, 2 * np.pi)), precision > 0])


def _misfit(block: Block, centre: np.ndarray, precision: np.ndarray) -> np.ndarray:
    shift = block.origin - centre
    (masked,) = block.mask.times(np.vstack([precision * shift**2, _constants(precision)]))
    sums = np.array(np.broadcast_to(masked, (3, block.n_rows)))
    sums[0] += block.squares_times(precision)
    if shift.any():
        sums[0] += block.times((2 * precision * shift)[None])[0]
    return sums
