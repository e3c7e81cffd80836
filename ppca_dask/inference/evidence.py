"""What a tile's observed entries say about each of its samples."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.masks import FewGaps
from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.rounding import FLOAT32, FLOAT64
from ppca_dask.blocks.slabs import shifted_times
from ppca_dask.engine.matrix import fits_float32
from ppca_dask.engine.tile import Filter, Tile
from ppca_dask.maths import packed
from ppca_dask.maths.prediction import Clues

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
        precisions, rows = _precisions(block, loadings * np.sqrt(precision), room)
        return Evidence(Clues(block.times(slope) + shift, precisions, rows), count[0] > 0, misfit)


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


def _if_complete(values: np.ndarray, table: np.ndarray, dtype: np.dtype) -> Evidence | None:
    """With no gaps, the samples share one precision, and need no mask or copy of the tile."""
    centre, precision, loadings = table[:, 0], table[:, 1], table[:, 2:].T
    slope, origin = loadings * precision, centre.astype(dtype)
    if (linear := shifted_times(values, origin, slope, precision > 0)) is None:
        return None
    linear += (slope @ (origin - centre))[:, None]
    clues = Clues(linear, packed.pack(slope @ loadings.T)[:, None], np.empty(0, int))
    return Evidence(clues, np.array([precision.any()]), np.zeros(1))


def _precisions(block: Block, scaled: np.ndarray, room: float) -> tuple[np.ndarray, np.ndarray]:
    """`Σ v vᵀ` over each row's observed features, for the columns v of `scaled`, as in `Clues`."""
    mask, rows = block.mask, np.arange(block.n_rows)
    if isinstance(mask, FewGaps):
        gappy = False if mask.gaps is None else mask.gaps.count_nonzero(axis=1) > 0
        apart = np.flatnonzero(~block.live | gappy)
        if mask.gaps is None or len(apart) <= block.n_rows / 2:
            rows = apart
            mask = mask if mask.gaps is None else FewGaps(block.live[rows], mask.gaps[rows])
    sums = np.zeros((packed.size(len(scaled)), len(rows) + 1))
    sums[:, -1] = packed.pack(scaled @ scaled.T)
    if isinstance(mask, FewGaps) and mask.gaps is None:
        return sums, rows
    if len(scaled) * scaled.nbytes <= room:
        sums[:, :-1] = mask.times(packed.outer(scaled))[0]
        return sums, rows
    for at, row in enumerate(scaled):
        sums[packed.size(at) : packed.size(at + 1), :-1] = mask.times(scaled[: at + 1] * row)[0]
    return sums, rows


def _misfit(block: Block, centre: np.ndarray, precision: np.ndarray) -> np.ndarray:
    shift = block.origin - centre
    logs = np.log(2 * np.pi / np.where(precision, precision, 2 * np.pi))
    (masked,) = block.mask.times(np.stack([precision * shift**2, logs, precision > 0]))
    sums = np.array(np.broadcast_to(masked, (3, block.n_rows)))
    sums[0] += block.squares_times(precision) + block.times((2 * precision * shift)[None])[0]
    return sums
