"""What a tile's observed entries say about each of its samples."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.rounding import FLOAT32, FLOAT64
from ppca_dask.blocks.slabs import shifted_times
from ppca_dask.engine.matrix import fits_float32
from ppca_dask.engine.tile import Change, Tile
from ppca_dask.maths import packed

_FLOAT32_ENTRIES = 2**18  # smaller tiles cost too little for float32 to matter


@dataclass(frozen=True)
class Evidence:
    """Sums over each sample's observed features. The last axis is the sample, or has length 1."""

    precision: np.ndarray
    """`Σ w wᵀ / ψ`, packed."""
    linear: np.ndarray
    """`Σ w (x − μ) / ψ`."""
    seen: np.ndarray
    """Whether the sample has any of the model's features."""
    misfit: np.ndarray
    """`Σ (x − μ)² / ψ + ln 2πψ`, if asked for."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(*map(np.add, vars(self).values(), vars(other).values()))

    def solve(self, prior_weight: float = 1.0, invert: bool = False) -> packed.Solution:
        """The posterior, under a standard normal prior of this weight."""
        prior = packed.pack(prior_weight * np.eye(len(self.linear)))
        return packed.solve(self.precision + prior[:, None], self.linear, invert)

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

    def __call__(self, tile: Tile, room: float) -> Evidence:
        values, table = tile.values, tile.pick(self.table)
        single = fits_float32(values.dtype) and np.prod(values.shape) > _FLOAT32_ENTRIES
        dtype = FLOAT32 if single and not (self.misfit or self.exact) else FLOAT64
        plain = isinstance(values, np.ndarray) and not self.misfit
        if plain and (found := _if_complete(values, table, dtype)):
            return found
        dtype = FLOAT64 if self.bare else dtype
        block = prepare(values, tile.rows, tile.columns, dtype, origin=table[:, 0])
        mine = block.pick(self.table.T)
        centre, precision, loadings = mine[0], mine[1], mine[2:]
        slope = loadings * precision
        used = (precision > 0)[None].astype(np.float64)
        shift, count = block.mask.times(slope * (block.origin - centre), used)
        misfit = _misfit(block, centre, precision) if self.misfit else np.zeros(1)
        matrices = _precision(block, loadings * np.sqrt(precision), room)
        return Evidence(matrices, block.times(slope) + shift, count[0] > 0, misfit)


@dataclass(frozen=True)
class RefuseGaps(Change):
    """For data whose NaN may not be gaps at all."""

    used: np.ndarray
    objection: str

    def apply(self, tile: Tile, dtype: np.dtype) -> Tile:
        missing = np.isnan(tile.dense()[:, tile.pick(self.used)])
        if (missing.any(axis=1) & ~missing.all(axis=1)).any():
            raise ValueError(f"The data has scattered missing values. {self.objection}")
        return tile


def _if_complete(values: np.ndarray, table: np.ndarray, dtype: np.dtype) -> Evidence | None:
    """With no gaps, the samples share one precision, and need no mask or copy of the tile."""
    centre, precision, loadings = table[:, 0], table[:, 1], table[:, 2:].T
    slope, origin = loadings * precision, centre.astype(dtype)
    if (linear := shifted_times(values, origin, slope, precision > 0)) is None:
        return None
    linear += (slope @ (origin - centre))[:, None]
    shared = packed.pack(slope @ loadings.T)[:, None]
    return Evidence(shared, linear, np.array([precision.any()]), np.zeros(1))


def _precision(block: Block, scaled: np.ndarray, room: float) -> np.ndarray:
    """`Σ v vᵀ` over each row's observed features, for the columns v of `scaled`."""
    if block.mask.complete:
        shared = packed.pack(scaled @ scaled.T)[:, None]
        return shared if block.live.all() else shared * block.live
    products: Iterable[np.ndarray] = (scaled[: at + 1] * row for at, row in enumerate(scaled))
    if len(scaled) * scaled.nbytes <= room:
        products = [packed.outer(scaled)]
    return np.concatenate([block.mask.times(part)[0] for part in products])


def _misfit(block: Block, centre: np.ndarray, precision: np.ndarray) -> np.ndarray:
    shift = block.origin - centre
    constant = precision * shift**2 + np.log(2 * np.pi / np.where(precision, precision, 2 * np.pi))
    linear = block.times((2 * precision * shift)[None])[0]
    return block.squares_times(precision) + linear + block.mask.times(constant[None])[0][0]
